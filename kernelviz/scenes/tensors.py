"""The picture of the elements of one tensor that a block, a warp or a thread reads or writes."""

from __future__ import annotations

import math
from collections.abc import Collection

import numpy as np

from kernelviz.analysis.touches import Touches, distinct_of
from kernelviz.cuda.launch import Launch
from kernelviz.errors import counted
from kernelviz.hardware.warp import SECTOR_BYTES, WARP_SIZE
from kernelviz.scenes.block import thread_names
from kernelviz.scenes.labels import TABLE_TOP, add_column_ticks, add_row_ticks, if_it_fits, text_width
from kernelviz.scenes.scene import (
    ACCENT,
    CLEAR,
    FAULT,
    GREY,
    NEUTRAL,
    Box,
    CellKind,
    Cells,
    Mark,
    Panel,
    faded,
    warp_colour,
)
from kernelviz.scenes.selection import Selection
from kernelviz.sim.machine.lanes import Array

_MAX_WIDTH = 235
_MIN_WIDTH = 160
_MAX_HEIGHT = 150
_MAX_SIDE = 64  # the most rows, and the most columns, that are drawn
_MAP_SIDE = 24  # of the small map of the whole tensor
_MIN_PATCH_SIDE = 9  # a smaller patch of the chosen thread's elements is enlarged to this
_MAX_ENLARGED = 16  # more enlarged patches than this would run together
_UNTOUCHED = "#8a94a018"


def tensor_panel(
    launch: Launch, touches: Touches, selection: Selection, requested: Collection[int], faulty: Collection[int]
) -> Panel:
    """Return the picture of the elements that a block reads or writes in one tensor, coloured by warp.

    It outlines the `requested` elements, which the memory picture shows, and the `faulty` ones, which findings name.
    """
    name = touches.buffer
    shape = touches.shape or (1,)
    is_selected = selection.covers(touches.threads)
    selected = touches.elements[is_selected]
    title = f"{name}, written" if touches.is_write else f"{name}, read"
    panel = Panel(title, _caption(launch, touches, selection, len(distinct_of(selected))), _MIN_WIDTH)
    if not len(touches.elements):
        return panel

    chosen = [selection.element[1]] if selection.element and selection.element[0] == name else []
    full_row = touches.width.elements if touches.width else shape[-1]
    row_length = full_row if touches.width or len(shape) > 1 else WARP_SIZE
    wanted = [element for element in (*chosen, *faulty) if element in touches.elements]
    focus = wanted[0] if wanted else int((selected if len(selected) else touches.elements).min())
    rows, columns = _window(touches, row_length, focus)
    drawn = rows[:, None] * row_length + columns
    kinds, table = _cell_kinds(launch, touches, is_selected, drawn)
    table[drawn >= math.prod(shape)] = -1
    cells = _lay_out(panel, touches, rows, columns, row_length)._replace(kinds=kinds, table=table.tolist())
    panel.cells = cells
    if np.count_nonzero(table > 0) < len(touches.distinct):
        panel.caption += "; part is drawn"

    _add_thread_numbers(panel, cells, launch)
    marks: dict[int, Mark] = {}
    if selection.thread is None:  # a request's outlines would hide a thread's
        marks = dict.fromkeys(requested, "axis")
    else:
        _outline_thread(panel, cells, np.isin(drawn, selected), selection.thread, launch)
    marks |= dict.fromkeys(faulty, "alert")
    marks |= dict.fromkeys(chosen, "chosen")
    row_at, column_at = ({index: at for at, index in enumerate(side.tolist())} for side in (rows, columns))
    for element, mark in marks.items():
        row, column = divmod(element, row_length)
        if row in row_at and column in column_at:
            corner = cells.corner(row_at[row], column_at[column])
            panel.boxes.append(Box(*corner, cells.width, cells.height, FAULT if mark == "alert" else CLEAR, mark=mark))

    if touches.width:
        panel.add_legend(f"rows guessed from {touches.width.evidence}: the array is flat")
    if touches.packs:
        panel.add_legend("a cell: one byte, two values")
    panel.add_legend_if_drawn("one request (see Memory)", CLEAR, mark="axis")
    panel.add_legend_if_drawn("in a finding", FAULT, mark="alert")
    if any(kind.fill == GREY for kind in kinds):
        panel.add_legend("several warps", GREY)
    if (table == 0).any():
        panel.add_legend(kinds[0].tip, _UNTOUCHED)
    if touches.space != "shared" and math.prod(shape) > drawn.size:
        _add_map(panel, touches, full_row)
    return panel


def _caption(launch: Launch, touches: Touches, selection: Selection, count: int) -> str:
    who = "the block" if selection.warp is None else f"warp {selection.warp}"
    if selection.thread is not None:
        who = f"thread {thread_names(launch.block)[selection.thread]}"
    verb = "writes" if touches.is_write else "reads"
    amount = f"{counted(count, 'byte')} of {touches.packs}" if touches.packs else counted(count, "element")
    return f"{who} {verb} {amount}" if touches.is_complete else f"{who} {verb} at least {amount}"


def _window(touches: Touches, row_length: int, focus: int) -> tuple[Array, Array]:
    """Return the rows and the columns to draw, which include the element `focus`."""

    def indices(used: Array, wanted: int, multiple: int, end: int) -> Array:
        start = int(used.min()) // multiple * multiple
        stop = min((int(used.max()) // multiple + 1) * multiple, end)
        if stop - start <= _MAX_SIDE:
            return np.arange(start, stop)
        distinct = distinct_of(np.sort(used, kind="stable"))
        first = int(np.searchsorted(distinct, wanted)) // _MAX_SIDE * _MAX_SIDE
        return distinct[first : first + _MAX_SIDE]

    rows = indices(touches.distinct // row_length, focus // row_length, 1, 2**62)
    first, stop = np.searchsorted(touches.distinct, [rows[0] * row_length, (rows[-1] + 1) * row_length])
    used_columns = touches.distinct[first:stop] % row_length
    # Whole sectors are drawn, to show the unused neighbours of a strided access.
    multiple = max(1, SECTOR_BYTES // touches.element_size) if touches.space == "global" else row_length
    return rows, indices(used_columns, focus % row_length, multiple, min(row_length, math.prod(touches.shape)))


def _cell_kinds(launch: Launch, touches: Touches, is_selected: Array, drawn: Array) -> tuple[list[CellKind], Array]:
    """Return the kinds of cell, and the position among them of each element in `drawn`. Kind 0 is for no thread.

    Cells are of one kind if they agree in their number of threads, their first and last thread, and their first and
    last selected thread.
    """
    starts, stops = (np.searchsorted(touches.elements, drawn.ravel(), side) for side in ("left", "right"))
    counts = stops - starts
    # `cell` and `pairs` have an entry for each (element, thread) pair of `touches` that is drawn.
    cell = np.repeat(np.arange(drawn.size), counts)
    pairs = np.arange(len(cell)) + (stops - np.cumsum(counts))[cell]
    threads = touches.threads[pairs]
    facts = [counts]
    for subset in (slice(None), is_selected[pairs]):
        first = np.full(drawn.size, launch.threads)
        stop = np.zeros(drawn.size, np.int64)
        np.minimum.at(first, cell[subset], threads[subset])
        np.maximum.at(stop, cell[subset], threads[subset] + 1)
        facts += [first, stop]
    # Packing the facts into one integer makes `unique` fast.
    radices = (launch.threads + 1,) * len(facts)
    distinct, positions = np.unique(np.ravel_multi_index(facts, radices)[counts > 0], return_inverse=True)
    kinds = [CellKind(_UNTOUCHED, "not this block" if touches.is_complete else "not reached in the simulation")]
    for count, start, end, selected_start, selected_end in np.transpose(np.unravel_index(distinct, radices)).tolist():
        kinds.append(_cell_kind(launch, count, range(start, end), range(selected_start, selected_end)))
    table = np.zeros(drawn.size, np.int64)
    table[counts > 0] = positions + 1
    return kinds, table.reshape(drawn.shape)


def _cell_kind(launch: Launch, count: int, threads: range, selected: range) -> CellKind:
    """Return the kind of a cell that `count` of `threads` touch. Its selected threads, if any, decide its colour."""
    names = thread_names(launch.block)
    first = threads[0]
    who = f"thread {names[first]}" if count == 1 else f"{count} threads from {names[first]} to {names[threads[-1]]}"
    warps = f"warp {first // WARP_SIZE}" if _is_in_one_warp(threads) else "several warps"
    colouring = selected or threads
    fill = warp_colour(colouring[0] // WARP_SIZE) if _is_in_one_warp(colouring) else GREY
    return CellKind(fill if selected else faded(fill), f"{who}, {warps}", first if count == 1 else None)


def _is_in_one_warp(threads: range) -> bool:
    return threads[0] // WARP_SIZE == threads[-1] // WARP_SIZE


def _lay_out(panel: Panel, touches: Touches, rows: Array, columns: Array, row_length: int) -> Cells:
    """Size `panel` and write its axes. Return its cells, which have no kinds yet."""
    starts = (rows * row_length).tolist()
    is_flat = len(touches.shape) < 2
    if is_flat:
        heading = f"index, {row_length:,} to a row"
        labels = list(map(str, starts))
        row_names = [(f"{touches.buffer}[", start, start) for start in starts]
    else:
        heading = "column →   row ↓"
        labels = [", ".join(map(str, np.unravel_index(row, touches.shape[:-1]))) for row in rows.tolist()]
        row_names = [(f"{touches.buffer}[{text}, ", 0, start) for text, start in zip(labels, starts, strict=True)]
    is_one_row = is_flat and len(rows) == 1
    if is_one_row:
        heading = "index →"
    elif touches.width:
        heading += " (a guess)"
    if any(np.any(np.diff(side) > 1) for side in (rows, columns)):
        heading += "   (with gaps)"
    ticks = (columns + starts[0] if is_one_row else columns).tolist()
    left = 0 if is_one_row else max(map(text_width, labels)) + 8
    overhang = text_width(str(ticks[-1])) / 2
    max_width = min(20, (_MAX_WIDTH - left - overhang) / len(columns))
    max_height = min(20, _MAX_HEIGHT / len(rows))
    # Cells stay nearly square.
    width = min(max_width, max(max_height, 11))
    height = min(max_height, max(max_width, 14 if len(rows) <= 8 else 0))
    panel.add_text(0, 6, heading, "start")
    add_column_ticks(panel, ticks, left, width)
    if not is_one_row:
        add_row_ticks(panel, labels, left, height)
    panel.width = max(_MIN_WIDTH, left + len(columns) * width + overhang)
    panel.height = TABLE_TOP + len(rows) * height
    return Cells(left, TABLE_TOP, width, height, [], [], row_names, columns.tolist(), f"element {touches.buffer}")


def _add_thread_numbers(panel: Panel, cells: Cells, launch: Launch) -> None:
    """Write a thread's number in each cell that only that thread touches, if it is selected and the cells have room."""
    if not if_it_fits(str(launch.threads - 1), cells.width, cells.height):
        return
    for row, positions in enumerate(cells.table):
        for column, position in enumerate(positions):
            kind = cells.kinds[max(position, 0)]
            if kind.link is not None and kind.fill != faded(kind.fill):
                corner = cells.corner(row, column)
                panel.boxes.append(Box(*corner, cells.width, cells.height, kind.fill, str(kind.link)))
    if panel.boxes:
        panel.add_legend("number: the thread")


def _outline_thread(panel: Panel, cells: Cells, is_touched: Array, thread: int, launch: Launch) -> None:
    """Outline the cells that a thread touches. If they are few and small, enlarge them so that they are noticed."""
    patches = _patches(is_touched)
    if not patches:
        return
    min_side = _MIN_PATCH_SIDE if len(patches) <= _MAX_ENLARGED else 0
    colour = warp_colour(thread // WARP_SIZE)
    is_enlarged = False
    for row, column, rows, columns in patches:
        x, y = cells.corner(row, column)
        width = columns * cells.width
        height = rows * cells.height
        wider = max(min_side - width, 0)
        taller = max(min_side - height, 0)
        fill = colour if wider or taller else CLEAR
        panel.boxes.append(Box(x - wider / 2, y - taller / 2, width + wider, height + taller, fill, mark="chosen"))
        is_enlarged |= fill != CLEAR
    label = f"thread {thread_names(launch.block)[thread]}"
    panel.add_legend(f"{label}, enlarged" if is_enlarged else label, colour, mark="chosen")
    panel.legend.insert(0, panel.legend.pop())


def _patches(is_covered: Array) -> list[tuple[int, int, int, int]]:
    """Return rectangles that cover the true cells, each as its first row, first column, height and width."""
    patches: list[tuple[int, int, int, int]] = []
    above: dict[tuple[int, int], int] = {}  # for each run of true cells in the previous row, the position of its patch
    for row, line in enumerate(is_covered):
        edges = np.flatnonzero(np.diff(line, prepend=False, append=False)).tolist()
        runs = {}
        for start, stop in zip(edges[::2], edges[1::2], strict=True):
            position = above.get((start, stop))
            if position is None:
                position = len(patches)
                patches.append((row, start, 1, stop - start))
            else:
                top = patches[position][0]
                patches[position] = (top, start, row + 1 - top, stop - start)
            runs[start, stop] = position
        above = runs
    return patches


def _add_map(panel: Panel, touches: Touches, row_length: int) -> None:
    """Add a small map that shows where the block's elements lie in the whole tensor."""

    def start_and_length(used: Array, extent: int, pixels: float) -> tuple[float, float]:
        length = max(3.5, (int(used.max()) + 1 - int(used.min())) / extent * pixels)
        return min(int(used.min()) / extent * pixels, pixels - length), length

    rows = math.prod(touches.shape) // row_length
    scale = _MAP_SIDE / max(row_length, rows)
    width = 2 * _MAP_SIDE if rows == 1 else max(8, row_length * scale)
    height = 8 if rows == 1 else max(8, rows * scale)
    top = panel.height + 7 + (_MAP_SIDE - height) / 2
    row_of, column_of = np.divmod(touches.distinct, row_length)
    x, part_width = start_and_length(column_of, row_length, width)
    y, part_height = start_and_length(row_of, rows, height)
    tip = f"{column_of.min():,} to {column_of.max():,}"
    if rows > 1:
        tip = f"rows {row_of.min():,} to {row_of.max():,}, columns {tip}"
    panel.boxes.append(Box(0, top, width, height, NEUTRAL, tip=tip))
    panel.boxes.append(Box(x, top + y, part_width, part_height, ACCENT, tip=tip))
    size = " × ".join(f"{extent:,}" for extent in ((rows, row_length) if touches.width else touches.shape))
    middle = top + height / 2
    panel.add_text(width + 7, middle - 5, "the block's part" if touches.is_complete else "the simulated part", "start")
    panel.add_text(width + 7, middle + 6, f"of {size}", "start")
    panel.height = middle + 13
