"""The elements of one tensor that a block, a warp or a thread reads or writes."""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np

from kernelviz.analysis.touches import Touches, distinct_of
from kernelviz.cuda.launch import Launch
from kernelviz.errors import counted
from kernelviz.hardware.warp import SECTOR_BYTES, WARP_SIZE
from kernelviz.scenes.block import thread_names
from kernelviz.scenes.scene import (
    ACCENT,
    CLEAR,
    FAULT,
    GREY,
    NEUTRAL,
    Box,
    CellKind,
    Cells,
    LegendEntry,
    Mark,
    Panel,
    Text,
    faded,
    if_it_fits,
    text_width,
    warp_colour,
)
from kernelviz.scenes.selection import Selection
from kernelviz.scenes.ticks import TOP, add_column_ticks, add_row_ticks
from kernelviz.sim.machine.lanes import Array, coordinates_text

_MAX_WIDTH = 235
_MIN_WIDTH = 160
_MAX_HEIGHT = 150
_MAX_SIDE = 64  # rows and columns drawn
_MAP = 24  # the side of the map of the whole tensor
_LEAST_MARK = 9  # the side of a patch of the chosen thread's elements
_MOST_ENLARGED = 16  # more patches than this would merge
_UNTOUCHED = "#8a94a018"


def tensor_panel(
    launch: Launch, touches: Touches, selection: Selection, outlined: Collection[int] = (), faulty: Collection[int] = ()
) -> Panel:
    """`outlined` elements are those of the request that is drawn, and `faulty` ones have findings."""
    name = touches.buffer
    shape = touches.shape or (1,)
    verb = "writes" if touches.is_write else "reads"
    is_chosen = selection.covers(touches.threads)
    count = len(distinct_of(touches.elements[is_chosen]))
    amount = f"{counted(count, 'byte')} of {touches.packs}" if touches.packs else counted(count, "element")
    caption = f"{_who(launch, selection)} {verb} {'at least ' * (not touches.is_complete)}{amount}"
    panel = Panel(f"{name}, {'written' if touches.is_write else 'read'}", caption, _MIN_WIDTH)
    if not len(touches.elements):
        return panel

    chosen = [selection.element[1]] if selection.element and selection.element[0] == name else []
    has_rows = len(shape) > 1 or touches.width is not None
    row_length = touches.width.elements if touches.width else shape[-1] if has_rows else WARP_SIZE
    wanted = [element for element in (*chosen, *faulty) if element in touches.elements]
    focus = wanted[0] if wanted else int(touches.elements[is_chosen if count else slice(None)].min())
    rows, columns = _window(touches, row_length, focus)
    kinds, table = _kinds(launch, touches, is_chosen, rows, columns, row_length)
    table[rows[:, None] * row_length + columns >= math.prod(shape)] = -1
    cells = panel.cells = _lay_out(panel, touches, rows, columns, row_length)._replace(
        kinds=kinds, table=table.tolist()
    )
    _label_owners(panel, cells, launch)
    if np.count_nonzero(table > 0) < len(touches.distinct):
        panel.caption += "; part is drawn"

    if selection.thread is not None:
        own = np.isin(rows[:, None] * row_length + columns, touches.elements[is_chosen])
        _mark_thread(panel, cells, own, selection.thread, launch)
    marks: dict[int, Mark] = {
        **dict.fromkeys(outlined if selection.thread is None else (), "axis"),  # it would bury a thread's elements
        **dict.fromkeys(faulty, "alert"),
        **dict.fromkeys(chosen, "chosen"),
    }
    row_at, column_at = ({index: at for at, index in enumerate(side.tolist())} for side in (rows, columns))
    for element, mark in marks.items():
        row, column = divmod(element, row_length)
        if row in row_at and column in column_at:
            x, y = cells.x + column_at[column] * cells.width, cells.y + row_at[row] * cells.height
            panel.boxes.append(Box(x, y, cells.width, cells.height, FAULT if mark == "alert" else CLEAR, mark=mark))
    if touches.width:
        panel.legend.append(LegendEntry(f"rows guessed from {touches.width.evidence}: the array is flat"))
    if touches.packs:
        panel.legend.append(LegendEntry("a cell: one byte, two values"))
    if any(box.mark == "axis" for box in panel.boxes):
        panel.legend.append(LegendEntry("one request (see Memory)", (CLEAR,), "axis"))
    if any(box.mark == "alert" for box in panel.boxes):
        panel.legend.append(LegendEntry("in a finding", (FAULT,), "alert"))
    if any(kind.fill == GREY for kind in kinds):
        panel.legend.append(LegendEntry("several warps", (GREY,)))
    if (table == 0).any():
        panel.legend.append(LegendEntry(kinds[0].tip, (_UNTOUCHED,)))
    if touches.space != "shared" and math.prod(shape) > len(rows) * len(columns):
        _add_map(panel, touches, row_length if has_rows else shape[0])
    return panel


def _who(launch: Launch, selection: Selection) -> str:
    if selection.thread is not None:
        return f"thread {coordinates_text(selection.thread, launch.block)}"
    return "the block" if selection.warp is None else f"warp {selection.warp}"


def _window(touches: Touches, row_length: int, focus: int) -> tuple[Array, Array]:
    """The rows and columns to draw, with the element `focus` among them."""

    def side(used: Array, wanted: int, unit: int, end: int) -> Array:
        low, high = int(used.min()) // unit * unit, min(-(-(int(used.max()) + 1) // unit) * unit, end)
        if high - low <= _MAX_SIDE:
            return np.arange(low, high)
        distinct = distinct_of(np.sort(used, kind="stable"))
        first = int(np.searchsorted(distinct, wanted)) // _MAX_SIDE * _MAX_SIDE
        return distinct[first : first + _MAX_SIDE]

    rows = side(touches.distinct // row_length, focus // row_length, 1, 2**62)
    # Whole sectors, so that the unused neighbours of a strided access show.
    unit = max(1, SECTOR_BYTES // touches.element_size) if touches.space == "global" else row_length
    in_rows = touches.distinct[slice(*np.searchsorted(touches.distinct, (rows[[0, -1]] + [0, 1]) * row_length))]
    return rows, side(in_rows % row_length, focus % row_length, unit, min(row_length, math.prod(touches.shape)))


def _kinds(
    launch: Launch, touches: Touches, is_chosen: Array, rows: Array, columns: Array, row_length: int
) -> tuple[list[CellKind], Array]:
    """A kind for each set of threads that touch a cell, and each cell's kind. The first is for no threads."""
    drawn = (rows[:, None] * row_length + columns).ravel()
    starts, stops = (np.searchsorted(touches.elements, drawn, side) for side in ("left", "right"))
    counts = stops - starts
    cell = np.repeat(np.arange(len(drawn)), counts)
    shown = np.arange(len(cell)) + (stops - np.cumsum(counts))[cell]  # the positions of the cells' pairs
    threads = touches.threads[shown]
    size = len(rows) * len(columns)
    own = is_chosen[shown]
    first, last, own_first, own_last = (np.full(size, start) for start in (launch.threads, -1, launch.threads, -1))
    np.minimum.at(first, cell, threads)
    np.maximum.at(last, cell, threads)
    np.minimum.at(own_first, cell[own], threads[own])
    np.maximum.at(own_last, cell[own], threads[own])
    facts = (counts, first, last + 1, own_first, own_last + 1)
    radices = (launch.threads + 1,) * 5
    distinct, positions = np.unique(np.ravel_multi_index(facts, radices)[counts > 0], return_inverse=True)
    kinds = [CellKind(_UNTOUCHED, "not this block" if touches.is_complete else "not reached in the simulation")]
    for count, low, stop, own_low, own_stop in np.transpose(np.unravel_index(distinct, radices)).tolist():
        kinds.append(_kind(launch, count, low, stop - 1, own_low, own_stop - 1))
    table = np.zeros(size, np.int64)
    table[counts > 0] = positions + 1
    return kinds, table.reshape(len(rows), len(columns))


def _kind(launch: Launch, count: int, first: int, last: int, own_first: int, own_last: int) -> CellKind:
    one = thread_names(launch.block)[first]
    other = thread_names(launch.block)[last]
    warps = f"warp {first // WARP_SIZE}" if first // WARP_SIZE == last // WARP_SIZE else "several warps"
    tip = f"thread {one}, {warps}" if count == 1 else f"{count} threads from {one} to {other}, {warps}"
    low, high = (thread // WARP_SIZE for thread in ((first, last) if own_last < 0 else (own_first, own_last)))
    fill = warp_colour(low) if low == high else GREY
    return CellKind(faded(fill) if own_last < 0 else fill, tip, first if count == 1 else None)


def _lay_out(panel: Panel, touches: Touches, rows: Array, columns: Array, row_length: int) -> Cells:
    is_flat = len(touches.shape) < 2
    starts = (rows * row_length).tolist()
    if is_flat:
        labels = list(map(str, starts))
        described = [(f"{touches.buffer}[", start, start) for start in starts]
    else:
        labels = [", ".join(map(str, np.unravel_index(row, touches.shape[:-1]))) for row in rows.tolist()]
        described = [(f"{touches.buffer}[{text}, ", 0, start) for text, start in zip(labels, starts, strict=True)]
    is_one_row = is_flat and len(rows) == 1
    ticks = (columns + starts[0] * is_one_row).tolist()
    left = 0 if is_one_row else max(map(text_width, labels)) + 8
    overhang = text_width(str(ticks[-1])) / 2
    width, height = min(20, (_MAX_WIDTH - left - overhang) / len(columns)), min(20, _MAX_HEIGHT / len(rows))
    width, height = min(width, max(height, 11)), min(height, max(width, 14 if len(rows) <= 8 else 0))
    heading = "index →" if is_one_row else f"index, {row_length:,} to a row" if is_flat else "column →   row ↓"
    if touches.width and not is_one_row:
        heading += " (a guess)"
    has_gaps = any(np.any(np.diff(side) > 1) for side in (rows, columns))
    panel.texts.append(Text(0, 6, heading + "   (with gaps)" * has_gaps, "start"))
    add_column_ticks(panel, ticks, left, width)
    if not is_one_row:
        add_row_ticks(panel, labels, left, TOP, height)
    panel.width, panel.height = max(_MIN_WIDTH, left + len(columns) * width + overhang), TOP + len(rows) * height
    return Cells(left, TOP, width, height, [], [], described, columns.tolist(), f"element {touches.buffer}")


def _label_owners(panel: Panel, cells: Cells, launch: Launch) -> None:
    if not if_it_fits(str(launch.threads - 1), cells.width, cells.height):
        return
    for row, line in enumerate(cells.table):
        for column, position in enumerate(line):
            if position >= 0 and (kind := cells.kinds[position]).link is not None and len(kind.fill) == len(GREY):
                x, y = cells.x + column * cells.width, cells.y + row * cells.height
                panel.boxes.append(Box(x, y, cells.width, cells.height, kind.fill, str(kind.link)))
    if panel.boxes:
        panel.legend.append(LegendEntry("number: the thread"))


def _mark_thread(panel: Panel, cells: Cells, own: Array, thread: int, launch: Launch) -> None:
    """Outline the cells where `own` is true. A few small ones are drawn larger, or the eye would miss them."""
    if not (patches := _patches(own)):
        return
    least = _LEAST_MARK if len(patches) <= _MOST_ENLARGED else 0
    colour = warp_colour(thread // WARP_SIZE)
    is_enlarged = False
    for row, column, down, across in patches:
        width, height = across * cells.width, down * cells.height
        wider = max(least - width, 0)
        taller = max(least - height, 0)
        x, y = cells.x + column * cells.width - wider / 2, cells.y + row * cells.height - taller / 2
        fill = colour if wider or taller else CLEAR
        panel.boxes.append(Box(x, y, width + wider, height + taller, fill, mark="chosen"))
        is_enlarged |= fill != CLEAR
    label = f"thread {coordinates_text(thread, launch.block)}"
    panel.legend.insert(0, LegendEntry(f"{label}, enlarged" if is_enlarged else label, (colour,), "chosen"))


def _patches(own: Array) -> list[tuple[int, int, int, int]]:
    """Rectangles that cover the true cells, each as its first row, its first column, its height and its width."""
    patches: list[tuple[int, int, int, int]] = []
    above: dict[tuple[int, int], int] = {}  # the patch that each run of the last row is part of
    for row, line in enumerate(own):
        edges = np.flatnonzero(np.diff(line, prepend=False, append=False)).tolist()
        runs = {}
        for start, stop in zip(edges[::2], edges[1::2], strict=True):
            if (position := above.get((start, stop))) is None:
                position = len(patches)
                patches.append((row, start, 1, stop - start))
            else:
                top = patches[position][0]
                patches[position] = (top, start, row + 1 - top, stop - start)
            runs[start, stop] = position
        above = runs
    return patches


def _add_map(panel: Panel, touches: Touches, row_length: int) -> None:
    """Where the block's elements lie in the whole tensor."""
    height_in_rows = math.prod(touches.shape) // row_length
    scale = _MAP / max(row_length, height_in_rows)
    width, height = (2 * _MAP, 8) if height_in_rows == 1 else (max(8, n * scale) for n in (row_length, height_in_rows))
    top = panel.height + 7 + (_MAP - height) / 2

    def stretch(used: Array, whole: int, room: float) -> tuple[float, float]:
        length = max(3.5, (int(used.max()) + 1 - int(used.min())) / whole * room)
        return min(int(used.min()) / whole * room, room - length), length

    row_of, column_of = np.divmod(touches.distinct, row_length)
    (x, wide) = stretch(column_of, row_length, width)
    (y, tall) = stretch(row_of, height_in_rows, height)
    tip = f"rows {row_of.min():,} to {row_of.max():,}, columns " * (height_in_rows > 1)
    tip += f"{column_of.min():,} to {column_of.max():,}"
    panel.boxes += [Box(0, top, width, height, NEUTRAL, tip=tip), Box(x, top + y, wide, tall, ACCENT, tip=tip)]
    size = " × ".join(f"{extent:,}" for extent in ((height_in_rows, row_length) if touches.width else touches.shape))
    whose = "the block's part" if touches.is_complete else "the simulated part"
    panel.texts += [
        Text(width + 7, top + height / 2 + offset, text, "start") for offset, text in ((-5, whose), (6, f"of {size}"))
    ]
    panel.height = top + height / 2 + 13
