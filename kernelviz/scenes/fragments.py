"""Pictures of tensor cores, lane by lane: which lane holds each element of A, B and C, and what `ldmatrix` loads."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple, get_args

import numpy as np

from kernelviz.errors import ArgumentError, counted, suggest
from kernelviz.hardware.fragments import INPUTS, ROW_BYTES, Family, Fragment, Multiplication, shapes_for
from kernelviz.hardware.warp import BANK_BYTES, BANKS, WARP_SIZE
from kernelviz.scenes.labels import text_width, wrapped
from kernelviz.scenes.scene import NARROW_WIDTH, WARP_COLOURS, Box, Panel, pale
from kernelviz.sim.machine.lanes import Array
from kernelviz.sim.record.tensor_core_log import LdmatrixCall, MultiplyCall, TileCall

_FOOTERS = {
    "wmma": "NVIDIA does not say which lane holds which element of a WMMA fragment, and it varies between GPUs. The "
    "simulator uses this layout, which follows mma.sync: do not write code that depends on it.",
    "mma": "Four neighbouring lanes share a row of A and of C, and a column of B. No lane has a whole row, so all 32 "
    "must make the call together.",
}
_MAX_PANELS = 6
_REGISTER_COLOURS = tuple(WARP_COLOURS[n] for n in (0, 1, 3, 7, 5, 2, 4, 6))  # the first four differ the most
_CELL = 17
_ROW = 16
_TICKS_WIDTH = 18
_HEADING = 32
_MIN_MATRIX_WIDTH = 120
_REGISTER_ENTRY_WIDTH = 130
# Positions within the column that one matrix of an ldmatrix takes.
_RECEIVERS_LEFT = 34
_RECEIVERS_WIDTH = 120
_BANKS_LEFT = 158
_COLUMN_WIDTH = 208


class ShownWarp(NamedTuple):
    """The warp that is drawn, and its chosen lane. With no `number` it stands for any warp, and cannot be clicked."""

    number: int | None = None
    lane: int | None = None

    @property
    def threads(self) -> slice:
        first = (self.number or 0) * WARP_SIZE
        return slice(first, first + WARP_SIZE)

    def box(self, place: tuple[float, float, float, float], lane: int, colour: str, tip: str) -> Box:
        """Return a box with the number of `lane`. It is pale if another lane is chosen."""
        thread = self.threads.start + lane
        fill = colour if self.lane in (None, lane) else pale(colour)
        pick = None if self.number is None else f"thread {thread}"
        return Box(*place, fill, str(lane), tip, thread, pick, "chosen" if lane == self.lane else "")


def tile_call_panels(
    calls: Sequence[TileCall], warp: ShownWarp, shapes: Mapping[str, tuple[int, ...]], line: int | None
) -> list[Panel]:
    """Return a panel for each kind of tensor-core call that a warp makes.

    The calls on `line` come first, and then the multiplications. `shapes` has the shape of each shared buffer.
    """
    by_kind: dict[object, TileCall] = {}
    for call in sorted(calls, key=lambda call: call.line != line):
        if call.active[warp.threads].any():
            kind = call.what if isinstance(call, MultiplyCall) else (call.region, call.matrices, call.is_transposed)
            by_kind.setdefault(kind, call)
    ordered = sorted(by_kind.values(), key=lambda call: (call.line != line, isinstance(call, LdmatrixCall)))
    panels = [
        _multiplication_panel(call.what, warp, call)
        if isinstance(call, MultiplyCall)
        else _ldmatrix_panel(call.matrices, call.is_transposed, warp, call, shapes.get(call.region.name))
        for call in ordered[:_MAX_PANELS]
    ]
    return panels or [Panel("Tensor cores", f"Warp {warp.number} does not use tensor cores.", NARROW_WIDTH)]


def instruction_panel(name: str, dtype: str, lane: int | None) -> Panel:
    """Return the picture of the instruction called `name`, for inputs of `dtype`. It needs no kernel."""
    wanted = re.sub(r"\s|\.sync|\.aligned", "", name.lower())
    warp = ShownWarp(lane=lane)
    if found := re.fullmatch(r"ldmatrix(?:\.x([124]))?(\.trans)?", wanted):
        return _ldmatrix_panel(int(found[1] or 4), bool(found[2]), warp)
    if dtype not in INPUTS:
        raise ArgumentError(f"For tensor cores, dtype must be one of {', '.join(INPUTS)}, not {dtype}.")
    inputs = INPUTS[dtype]
    known = {str(shape): Multiplication.of("mma", shape, inputs) for shape in shapes_for("mma", inputs)}
    known |= {family: Multiplication.of(family, shapes_for(family, inputs)[0], inputs) for family in get_args(Family)}
    what = known.get(wanted.removeprefix("mma."))
    if not what:
        hint = suggest(name, [*known, "ldmatrix.x1", "ldmatrix.x2", "ldmatrix.x4", "ldmatrix.x4.trans"], "instructions")
        raise ArgumentError(f"Unknown instruction {name!r} for {dtype}. {hint}")
    return _multiplication_panel(what, warp)


def _multiplication_panel(what: Multiplication, warp: ShownWarp, call: MultiplyCall | None = None) -> Panel:
    """Return A, B and C side by side, with one lane's registers listed under each. `call` adds their values."""
    title = f"{what.name}: {what.a} × {what.b} into {what.d}"
    if call:
        title += f", at line {call.line} in warp {warp.number}"
    caption = "Each number is the lane that holds those elements, and each colour one of its registers."
    a, b, _, c = what.fragments
    values = [elements[warp.threads] for elements in call.elements] if call else [None] * 3
    k_scale = 1 / max(1, a.per_register // 2)  # four 8-bit elements take the room of two 16-bit ones
    cell_sizes = ((_CELL * k_scale, _ROW), (_CELL, _ROW * k_scale), (_CELL, _ROW))
    tallest = max(fragment.extents[0] * height for fragment, (_, height) in zip((a, b, c), cell_sizes, strict=True))

    def laid_out(max_width: float) -> Panel:
        panel = Panel(title, caption, NARROW_WIDTH, footer=_FOOTERS[what.family])
        x = 0.0
        y: float = _HEADING
        for fragment, elements, cell, sign in zip((a, b, c), values, cell_sizes, ("", "×", "adds to"), strict=True):
            ticks = _TICKS_WIDTH * (2 if fragment.role == "b" else 1)
            width = max(fragment.extents[1] * cell[0], _MIN_MATRIX_WIDTH)
            if sign:
                gap = text_width(sign, 10.5) + 14
                if x + gap + ticks + width + 4 > max_width:
                    x = 0
                    y = panel.height + 8 + _HEADING
                panel.add_text(x + gap / 2 + 4, y + tallest / 2, sign, style="plain")
                x += gap
            x += ticks
            _add_matrix(panel, fragment, warp, elements, x, y, *cell)
            _list_registers(panel, fragment, warp.lane or 0, x, y + tallest + 16, width)
            x += width
            panel.width = max(panel.width, x + 4)
        return panel

    return laid_out(math.inf).with_narrow(laid_out(NARROW_WIDTH))


def _colour(register: int) -> str:
    return _REGISTER_COLOURS[register % len(_REGISTER_COLOURS)]


def _range_text(first: int, count: int) -> str:
    return str(first) if count == 1 else f"{first}–{first + count - 1}"


def _register_contents(fragment: Fragment, lane: int) -> list[tuple[int, int, str]]:
    """Return the first row and column in each of a lane's registers, and a name for its elements: "A[1, 2–3]"."""
    contents = []
    for places in fragment.places[lane].reshape(fragment.registers, -1):
        rows, columns = np.divmod(places, fragment.extents[1])
        ranges = (_range_text(indices[0], indices[-1] - indices[0] + 1) for indices in (rows, columns))
        contents.append((int(rows[0]), int(columns[0]), f"{fragment.role.upper()}[{', '.join(ranges)}]"))
    return contents


def _add_matrix(
    panel: Panel, fragment: Fragment, warp: ShownWarp, values: Array | None, x: float, y: float, *cell: float
) -> None:
    """Draw a matrix with a box for each register of each lane. `cell` is the width and height of one element."""
    width, height = cell
    rows, columns = fragment.extents
    count = fragment.per_register
    across, down = (1, count) if fragment.role == "b" else (count, 1)
    for lane in range(WARP_SIZE):
        for register, (row, column, name) in enumerate(_register_contents(fragment, lane)):
            tip = f"lane {lane} holds {name} in register {register}"
            if values is not None:
                tip += ": " + ", ".join(f"{float(value):.5g}" for value in values[lane, register * count :][:count])
                if fragment.role == "c":
                    tip += " after the first call"
            place = (x + column * width, y + row * height, across * width, down * height)
            panel.boxes.append(warp.box(place, lane, _colour(register), tip))
    panel.add_text(x, y - 23, f"{fragment.role.upper()}: {rows} × {columns}", "start", "plain")
    for column in range(0, columns, across):
        panel.add_text(x + (column + across / 2) * width, y - 7, _range_text(column, across))
    for row in range(0, rows, down):
        panel.add_text(x - 4, y + (row + down / 2) * height, _range_text(row, down), "end")


def _list_registers(panel: Panel, fragment: Fragment, lane: int, x: float, y: float, width: float) -> None:
    """List what each of a lane's registers holds, which also explains the colours."""
    columns = max(1, int(width // _REGISTER_ENTRY_WIDTH))
    rows = math.ceil(fragment.registers / columns)
    panel.add_text(x, y, f"Lane {lane}'s registers", "start", "plain")
    for register, (_, _, name) in enumerate(_register_contents(fragment, lane)):
        left = x + register // rows * _REGISTER_ENTRY_WIDTH
        middle = y + (register % rows + 1) * _ROW + 2
        panel.boxes.append(Box(left, middle - 6, 20, 13, _colour(register), f"r{register}", f"register {register}"))
        panel.add_text(left + 25, middle, name, "start", "code")
    panel.height = max(panel.height, y + (rows + 0.5) * _ROW + 2)


def _ldmatrix_panel(
    count: int,
    transposed: bool,
    warp: ShownWarp,
    call: LdmatrixCall | None = None,
    shape: tuple[int, ...] | None = None,
) -> Panel:
    """Return each of `count` 8 × 8 matrices, with the lane that gives each row's address and the lanes that get it.

    `call` adds the addresses and banks of a simulated call. `shape` is that of the buffer that it reads.
    """
    title = f"ldmatrix.x{count}.trans" if transposed else f"ldmatrix.x{count}"
    caption = (
        f"Each row is {ROW_BYTES} adjacent bytes of shared memory. The lane on its left gives its address, and the "
        "lanes in it receive its elements."
    )
    targets = [f"row {lane % 8}" for lane in range(WARP_SIZE)]
    banks = []
    footer = ""
    if call:
        title += f" from {call.region.name}, at line {call.line} in warp {warp.number}"
        offsets = call.offsets[warp.threads].tolist()[: 8 * count]
        targets = [_element_name(call, offset, shape) for offset in offsets]
        banks = [_first_banks(offsets[8 * matrix :][:8]) for matrix in range(count)]
        wavefronts = sum(max(sharing for _, sharing in rows) for rows in banks)
        footer = f"{counted(wavefronts, 'wavefront')}: "
        if wavefronts == count:
            footer += "the eight rows of each matrix are in different banks."
        else:
            footer += f"{count} would do, but rows of one matrix share banks. Pad the rows of {call.region.name} "
            footer += f"so that their length is an odd multiple of {ROW_BYTES} bytes."

    def laid_out(per_row: int) -> Panel:
        panel = Panel(title, caption, max(min(count, per_row) * _COLUMN_WIDTH, NARROW_WIDTH), footer=footer)
        y: float = _HEADING
        for matrix in range(count):
            if matrix and matrix % per_row == 0:
                y = panel.height + 10 + _HEADING
            x = matrix % per_row * _COLUMN_WIDTH
            _add_loaded_matrix(panel, warp, matrix, transposed, targets, x, y)
            bottom = y + 8 * _ROW + 2
            if call:
                _add_banks(panel, banks[matrix], x + _BANKS_LEFT, y)
                for line in wrapped(f"from {targets[8 * matrix]}", _COLUMN_WIDTH - 10, 10):
                    panel.add_text(x, bottom + 8, line, "start", "code")
                    bottom += 14
            panel.height = max(panel.height, bottom)
        return panel

    return laid_out(4).with_narrow(laid_out(2))


def _add_loaded_matrix(
    panel: Panel, warp: ShownWarp, matrix: int, transposed: bool, targets: Sequence[str], x: float, y: float
) -> None:
    """Draw one matrix of an `ldmatrix`. `targets` names what each lane's address points at."""
    left = x + _RECEIVERS_LEFT
    panel.add_text(left, y - 23, f"into register {matrix}", "start", "plain")
    panel.add_text(x + 12, y - 7, "gives")
    panel.add_text(left, y - 7, "receive", "start")
    parts = 8 if transposed else 4
    width = _RECEIVERS_WIDTH / parts
    for row in range(8):
        giver = 8 * matrix + row
        top = y + row * _ROW
        tip = f"lane {giver} gives the address of {targets[giver]}"
        panel.boxes.append(warp.box((x, top, 24, _ROW), giver, "#b8bfc9", tip))
        for part in range(parts):
            lane = 4 * part + row // 2 if transposed else 4 * row + part
            which = f"element {part}" if transposed else f"bytes {_range_text(4 * part, 4)}"
            tip = f"lane {lane} receives {which} of lane {giver}'s row, in register {matrix}"
            panel.boxes.append(warp.box((left + part * width, top, width, _ROW), lane, _colour(matrix), tip))


def _first_banks(offsets: Sequence[int]) -> list[tuple[int, int]]:
    """Return the first bank of the row at each byte offset, with the number of different rows that start there."""
    bank_of = {offset: offset // BANK_BYTES % BANKS for offset in offsets}
    sharing = Counter(bank_of.values())
    return [(bank_of[offset], sharing[bank_of[offset]]) for offset in offsets]


def _add_banks(panel: Panel, first_banks: Sequence[tuple[int, int]], x: float, y: float) -> None:
    panel.add_text(x, y - 7, "banks", "start")
    for row, (first, sharing) in enumerate(first_banks):
        text = f"{first}–{(first + 3) % BANKS}"
        panel.add_text(x, y + (row + 0.5) * _ROW, text, "start", "alert" if sharing > 1 else "tick")


def _element_name(call: LdmatrixCall, offset: int, shape: tuple[int, ...] | None) -> str:
    element = offset // call.region.dtype.itemsize
    if not shape or not 0 <= element < math.prod(shape):
        return call.region.element_text(element)
    return call.region.name + "".join(f"[{index}]" for index in np.unravel_index(element, shape))
