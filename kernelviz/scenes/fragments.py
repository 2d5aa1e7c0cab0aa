"""Tensor cores, lane by lane: who holds which element of A, B and C, and who gives `ldmatrix` which row."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from kernelviz.errors import ArgumentError, counted, suggest
from kernelviz.hardware.fragments import INPUTS, ROW_BYTES, Family, Fragment, Multiplication, shapes_for
from kernelviz.hardware.warp import BANK_BYTES, BANKS, WARP_SIZE
from kernelviz.scenes.scene import NARROW_WIDTH, WARP_COLOURS, Box, Panel, Text, pale, text_width, wrapped
from kernelviz.sim.machine.lanes import Array
from kernelviz.sim.record.tensor_core_log import LdmatrixCall, MultiplyCall, TileCall

UNSPECIFIED = (
    "NVIDIA does not say which lane holds which element of a WMMA fragment, and it varies between GPUs. This is the "
    "simulator's stand-in, which follows mma.sync: do not write code that depends on it."
)
_SHARED_LINES = (
    "Four neighbouring lanes share a row of A and of C, and a column of B. No lane has a whole row, so all 32 must "
    "make the call together."
)
_CALLS_SHOWN = 6
_REGISTER_COLOURS = tuple(WARP_COLOURS[n] for n in (0, 1, 3, 7, 5, 2, 4, 6))  # the first four are the least alike
_CELL = 17
_ROW = 16
_TICKS = 18
_HEAD = 32
_LEAST_WIDTH = NARROW_WIDTH
_LEAST_MATRIX = 120
_ENTRY = 130
_MATRIX, _ROW_NAME, _BANKS = 208, 44, 34  # widths in the picture of ldmatrix


@dataclass(frozen=True)
class Warp:
    """The warp that is drawn, and its chosen lane. With no number it is any warp, and nothing can be clicked."""

    number: int | None = None
    lane: int | None = None

    @property
    def threads(self) -> slice:
        return slice((self.number or 0) * WARP_SIZE, ((self.number or 0) + 1) * WARP_SIZE)

    def box(self, place: tuple[float, float, float, float], lane: int, colour: str, tip: str) -> Box:
        thread = self.threads.start + lane
        is_chosen = lane == self.lane
        fill = colour if self.lane is None or is_chosen else pale(colour)
        pick = None if self.number is None else f"thread {thread}"
        return Box(*place, fill, str(lane), tip, thread, pick, "chosen" if is_chosen else "")


def tile_call_panels(
    calls: Sequence[TileCall], warp: Warp, shapes: Mapping[str, tuple[int, ...]], line: int | None = None
) -> list[Panel]:
    """A panel for each kind of call, multiplications first. Of several lines that are alike, `line` or the first."""
    kinds: dict[object, TileCall] = {}
    for call in sorted(calls, key=lambda call: call.line != line):
        if call.active[warp.threads].any():
            kind = call.what if isinstance(call, MultiplyCall) else (call.region, call.matrices, call.is_transposed)
            kinds.setdefault(kind, call)
    panels = [
        multiplication_panel(call.what, warp, call)
        if isinstance(call, MultiplyCall)
        else ldmatrix_panel(call.matrices, call.is_transposed, warp, call, shapes.get(call.region.name))
        for call in sorted(kinds.values(), key=lambda call: (call.line != line, isinstance(call, LdmatrixCall)))
    ]
    return panels[:_CALLS_SHOWN] or [Panel("Tensor cores", f"Warp {warp.number} does not use them.", _LEAST_WIDTH)]


def instruction_panel(name: str, dtype: str, lane: int | None) -> Panel:
    """For an instruction by its name, with no kernel."""
    wanted = re.sub(r"\s|\.sync|\.aligned", "", name.lower())
    warp = Warp(lane=lane)
    if found := re.fullmatch(r"ldmatrix(?:\.x([124]))?(\.trans)?", wanted):
        return ldmatrix_panel(int(found[1] or 4), bool(found[2]), warp)
    if dtype not in INPUTS:
        raise ArgumentError(f"Tensor cores take {', '.join(INPUTS)} here, not {dtype}.")
    inputs = INPUTS[dtype]
    known = {str(shape): Multiplication.of("mma", shape, inputs) for shape in shapes_for("mma", inputs)}
    known |= {family: Multiplication.of(family, shapes_for(family, inputs)[0], inputs) for family in get_args(Family)}
    if not (what := known.get(wanted.removeprefix("mma."))):
        hint = suggest(name, [*known, "ldmatrix.x1", "ldmatrix.x2", "ldmatrix.x4", "ldmatrix.x4.trans"], "instructions")
        raise ArgumentError(f"Unknown instruction {name!r} for {dtype}. {hint}")
    return multiplication_panel(what, warp)


def multiplication_panel(what: Multiplication, warp: Warp, call: MultiplyCall | None = None) -> Panel:
    """A, B and C side by side, with one lane's registers listed under each."""
    wide = _multiplication(what, warp, call, math.inf)
    return wide.or_narrow(_multiplication(what, warp, call, NARROW_WIDTH))


def _multiplication(what: Multiplication, warp: Warp, call: MultiplyCall | None, room: float) -> Panel:
    """A matrix that would end past `room` starts a new row."""
    where = f", at line {call.line} in warp {warp.number}" if call else ""
    panel = Panel(
        f"{what.name}: {what.a} × {what.b} into {what.d}{where}",
        "Each number is the lane that holds those elements, and each colour one of its registers.",
        _LEAST_WIDTH,
        footer=UNSPECIFIED if what.family == "wmma" else _SHARED_LINES,
    )
    a, b, _, c = what.fragments
    values = [own[warp.threads] for own in call.elements] if call else [None] * 3
    along_k = 1 / max(1, a.per_register // 2)  # four bytes take the room of two halves
    cells = ((_CELL * along_k, _ROW), (_CELL, _ROW * along_k), (_CELL, _ROW))
    tallest = max(fragment.extents[0] * height for fragment, (_, height) in zip((a, b, c), cells, strict=True))
    lane = warp.lane or 0
    x = top = 0.0
    for fragment, own, cell, sign in zip((a, b, c), values, cells, ("", "×", "adds to"), strict=True):
        ticks = _TICKS * (2 if fragment.role == "b" else 1)
        width = max(fragment.extents[1] * cell[0], _LEAST_MATRIX)
        if sign:
            gap = text_width(sign, 10.5) + 14
            if x + gap + ticks + width + 4 > room:
                x = 0
                top = panel.height + 8
            panel.texts.append(Text(x + gap / 2 + 4, top + _HEAD + tallest / 2, sign, "middle", "plain"))
            x += gap
        x += ticks
        _add_matrix(panel, fragment, warp, own, (x, top + _HEAD, *cell))
        bottom = _add_holdings(panel, fragment, lane, (x, top + _HEAD + tallest + 16), width)
        x += width
        panel.height = max(panel.height, bottom)
        panel.width = max(panel.width, x + 4)
    return panel


def _colour(register: int) -> str:
    return _REGISTER_COLOURS[register % len(_REGISTER_COLOURS)]


def _span(first: int, count: int) -> str:
    return str(first) if count == 1 else f"{first}–{first + count - 1}"


def _runs(fragment: Fragment, lane: int) -> list[tuple[int, int, str]]:
    """For each of a lane's registers: the row and column of its first element, and a name for all of them."""
    found = []
    for places in fragment.places[lane].reshape(fragment.registers, -1):
        rows, columns = np.divmod(places, fragment.extents[1])
        spans = (_span(own[0], own[-1] - own[0] + 1) for own in (rows, columns))
        found.append((int(rows[0]), int(columns[0]), f"{fragment.role.upper()}[{', '.join(spans)}]"))
    return found


def _add_matrix(
    panel: Panel, fragment: Fragment, warp: Warp, values: Array | None, cell: tuple[float, float, float, float]
) -> None:
    (x, y, width, height) = cell
    (rows, columns) = fragment.extents
    run = fragment.per_register
    across, down = (1, run) if fragment.role == "b" else (run, 1)
    for lane in range(WARP_SIZE):
        for register, (row, column, name) in enumerate(_runs(fragment, lane)):
            tip = f"lane {lane} holds {name} in register {register}"
            if values is not None:
                numbers = ", ".join(f"{float(value):.5g}" for value in values[lane, register * run :][:run])
                tip += f": {numbers}" + " after the first call" * (fragment.role == "c")
            place = (x + column * width, y + row * height, across * width, down * height)
            panel.boxes.append(warp.box(place, lane, _colour(register), tip))
    title = f"{fragment.role.upper()}: {rows} × {columns}"
    panel.texts.append(Text(x, y - 23, title, "start", "plain"))
    panel.texts += [Text(x + (c + across / 2) * width, y - 7, _span(c, across)) for c in range(0, columns, across)]
    panel.texts += [Text(x - 4, y + (r + down / 2) * height, _span(r, down), "end") for r in range(0, rows, down)]


def _add_holdings(panel: Panel, fragment: Fragment, lane: int, at: tuple[float, float], width: float) -> float:
    """List one lane's registers, which is also the key to the colours. Gives the y under the list."""
    (x, y) = at
    columns = max(1, int(width // _ENTRY))
    rows = -(-fragment.registers // columns)
    panel.texts.append(Text(x, y, f"Lane {lane}'s registers", "start", "plain"))
    for register, (_, _, name) in enumerate(_runs(fragment, lane)):
        left = x + register // rows * _ENTRY
        middle = y + (register % rows + 1) * _ROW + 2
        panel.boxes.append(Box(left, middle - 6, 20, 13, _colour(register), f"r{register}", f"register {register}"))
        panel.texts.append(Text(left + 25, middle, name, "start", "code"))
    return y + (rows + 0.5) * _ROW + 2


def ldmatrix_panel(
    count: int, is_transposed: bool, warp: Warp, call: LdmatrixCall | None = None, shape: tuple[int, ...] | None = None
) -> Panel:
    """Each 8 × 8 matrix as it lies in shared memory: the lane that points at a row, and those that receive it."""
    wide, narrow = (_ldmatrix(count, is_transposed, warp, call, shape, per_row) for per_row in (4, 2))
    return wide.or_narrow(narrow)


def _ldmatrix(
    count: int, is_transposed: bool, warp: Warp, call: LdmatrixCall | None, shape: tuple[int, ...] | None, per_row: int
) -> Panel:
    name = f"ldmatrix.x{count}" + ".trans" * is_transposed
    panel = Panel(
        name + (f" from {call.region.name}, at line {call.line} in warp {warp.number}" if call else ""),
        f"Each row is {ROW_BYTES} adjacent bytes of shared memory. The lane on its left gives its address, and the "
        "lanes in it receive its elements.",
        max(min(count, per_row) * _MATRIX, _LEAST_WIDTH),
    )
    offsets = call.offsets[warp.threads].tolist() if call else None
    wavefronts = 0
    top = 0.0
    for matrix in range(count):
        if matrix and matrix % per_row == 0:
            top = panel.height + 10
        x = matrix % per_row * _MATRIX
        colour = _colour(matrix)
        panel.texts += [
            Text(x + _ROW_NAME - 10, top + 9, f"into register {matrix}", "start", "plain"),
            Text(x + 12, top + _HEAD - 7, "gives"),
            Text(x + _ROW_NAME - 10, top + _HEAD - 7, "receive", "start"),
        ]
        for row in range(8):
            lane = 8 * matrix + row
            y = top + _HEAD + row * _ROW
            target = _element_name(call, offsets[lane], shape) if call and offsets else f"row {row}"
            panel.boxes.append(
                warp.box((x, y, 24, _ROW), lane, "#b8bfc9", f"lane {lane} gives the address of {target}")
            )
            _add_receivers(panel, warp, (x + _ROW_NAME - 10, y), matrix, row, is_transposed, colour)
        bottom = top + _HEAD + 8 * _ROW + 2
        if call and offsets:
            own = offsets[8 * matrix :][:8]
            wavefronts += _add_banks(panel, own, x + _MATRIX - _BANKS - 16, top + _HEAD)
            for line in wrapped(f"from {_element_name(call, own[0], shape)}", _MATRIX - 10, 10):
                panel.texts.append(Text(x, bottom + 8, line, "start", "code"))
                bottom += 14
        panel.height = max(panel.height, bottom)
    if call:
        panel.footer = f"{counted(wavefronts, 'wavefront')}: " + (
            "the eight rows of each matrix are in different banks."
            if wavefronts == count
            else f"{count} would do, but rows of one matrix share banks. Pad the rows of {call.region.name} so that "
            f"their length is an odd multiple of {ROW_BYTES} bytes."
        )
    return panel


def _add_receivers(
    panel: Panel, warp: Warp, at: tuple[float, float], matrix: int, row: int, is_transposed: bool, colour: str
) -> None:
    parts = 8 if is_transposed else 4
    width = 120 / parts
    for part in range(parts):
        lane = 4 * part + row // 2 if is_transposed else 4 * row + part
        which = f"element {part}" if is_transposed else f"bytes {4 * part}–{4 * part + 3}"
        tip = f"lane {lane} receives {which} of lane {8 * matrix + row}'s row, in register {matrix}"
        panel.boxes.append(warp.box((at[0] + part * width, at[1], width, _ROW), lane, colour, tip))


def _add_banks(panel: Panel, offsets: Sequence[int], x: float, y: float) -> int:
    """Name each row's banks, and give the wavefronts that the eight rows take."""
    sharing = Counter(offset // BANK_BYTES % BANKS for offset in set(offsets))
    panel.texts.append(Text(x, y - 7, "banks", "start"))
    for row, offset in enumerate(offsets):
        first = offset // BANK_BYTES % BANKS
        text = f"{first}–{(first + 3) % BANKS}"
        panel.texts.append(Text(x, y + (row + 0.5) * _ROW, text, "start", "alert" if sharing[first] > 1 else "tick"))
    return max(sharing.values())


def _element_name(call: LdmatrixCall, offset: int, shape: tuple[int, ...] | None) -> str:
    element = offset // call.region.dtype.itemsize
    if not shape or not 0 <= element < np.prod(shape):
        return call.region.element_text(element)
    return call.region.name + "".join(f"[{index}]" for index in np.unravel_index(element, shape))
