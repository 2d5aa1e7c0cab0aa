"""The threads of one block, coloured by warp."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from kernelviz.cuda.launch import Launch
from kernelviz.errors import counted
from kernelviz.hardware.limits import THREAD_AXES, Dim3
from kernelviz.hardware.warp import WARP_SIZE, warps_in
from kernelviz.scenes.grid import shape_text
from kernelviz.scenes.scene import (
    CLEAR,
    FAULT,
    NEUTRAL,
    Box,
    LegendEntry,
    Mark,
    Panel,
    Text,
    faded,
    if_it_fits,
    pale,
    text_width,
    warp_colour,
)
from kernelviz.scenes.selection import Selection
from kernelviz.scenes.ticks import TOP, add_axis_names, add_column_ticks, add_row_ticks
from kernelviz.sim.machine.lanes import Array, coordinates, coordinates_text

_WIDTH = 300
_MAX_HEIGHT = 150
_WARPS_PER_ROW = 16
_CHIP = 16


class Activity(NamedTuple):
    """For each thread."""

    is_busy: Array
    writes: Array  # how many elements of global memory
    is_complete: bool
    printing: Collection[int] = ()  # the threads that print


class _Layout(NamedTuple):
    places: list[tuple[float, float]]  # of each thread, then of each lane that a partial warp lacks
    width: float
    height: float


@functools.lru_cache(maxsize=16)
def thread_names(shape: Dim3) -> list[str]:
    return [coordinates_text(thread, shape) for thread in range(math.prod(shape))]


def block_panel(
    launch: Launch,
    selection: Selection,
    activity: Activity | None = None,
    axis: str | None = None,
    marked: Collection[int] = (),
    faulty: Collection[int] = (),
) -> Panel:
    """The threads along `axis` are lit. `marked` threads touch the chosen element, and `faulty` ones have findings."""
    shape = launch.block
    threads = launch.threads
    panel = Panel(f"Block {coordinates_text(selection.block, launch.grid)}", _caption(launch, activity), _WIDTH)
    places, width, height = _lay_out(panel, shape, axis)
    busy = activity.is_busy.tolist() if activity else [True] * threads
    writes = activity.writes.tolist() if activity else [1] * threads
    has_output = [bool(count or (activity and thread in activity.printing)) for thread, count in enumerate(writes)]
    more = "at least " if activity and not activity.is_complete else ""
    is_labelled = if_it_fits(str(threads - 1), width, height)
    marks = _marks(shape, selection, axis, marked, faulty)

    for thread, place in enumerate(places[:threads]):
        warp, lane = divmod(thread, WARP_SIZE)
        fill = NEUTRAL if not busy[thread] else warp_colour(warp) if has_output[thread] else pale(warp_colour(warp))
        if selection.warp not in (None, warp) and thread not in marks:
            fill = faded(fill)
        elif marks.get(thread) == "alert":
            fill = FAULT
        tip = f"thread {thread_names(shape)[thread]}: warp {warp}, lane {lane}"
        if activity:
            work = f"writes {more}{counted(writes[thread], 'element')}" if writes[thread] else "writes no output"
            if thread in activity.printing:
                work = f"prints, and {work}" if writes[thread] else "prints"
            tip += f"; {work if busy[thread] else 'idle'}"
        label = str(thread) if is_labelled and busy[thread] and fill != FAULT else ""
        mark = marks.get(thread, "" if busy[thread] else "cross")
        panel.boxes.append(Box(*place, width, height, fill, label, tip, thread, f"thread {thread}", mark))
    for place in places[threads:]:
        panel.boxes.append(Box(*place, width, height, CLEAR, tip="a lane with no thread", mark="absent"))
    panel.height = max(y for _, y in places) + height
    _add_warps(panel, threads, selection.warp)

    panel.legend.append(LegendEntry("a warp: 32 threads that run together"))
    is_any_pale = any(is_busy and not is_seen for is_busy, is_seen in zip(busy, has_output, strict=True))
    entries = (
        (is_any_pale, "writes no output", pale(warp_colour(0)), ""),
        (not all(busy), "idle", NEUTRAL, "cross"),
        (len(places) > threads, "no thread", CLEAR, "absent"),
        (marked, "touches the element", CLEAR, "chosen"),
        (faulty, "in a finding", FAULT, "alert"),
        (axis in THREAD_AXES, f"along {axis}", CLEAR, "axis"),
    )
    panel.legend += [LegendEntry(label, (fill,), mark) for is_used, label, fill, mark in entries if is_used]  # type: ignore[arg-type]
    return panel


def _caption(launch: Launch, activity: Activity | None) -> str:
    threads = launch.threads
    warps = warps_in(launch.threads)
    caption = f"{shape_text(launch.block)} thread{'s' * (threads > 1)} in {counted(warps, 'warp')}"
    if threads % WARP_SIZE:
        caption += f"{', the last' * (warps > 1)} with {threads % WARP_SIZE} of its 32 lanes"
    idle = np.count_nonzero(~activity.is_busy) if activity else 0
    return f"{caption}; {idle} idle" if idle else caption


def _marks(
    shape: Dim3, selection: Selection, axis: str | None, marked: Collection[int], faulty: Collection[int]
) -> dict[int, Mark]:
    marks: dict[int, Mark] = {}
    if axis in THREAD_AXES:
        dimension = THREAD_AXES.index(axis)
        start = selection.thread or (selection.warp or 0) * WARP_SIZE
        stride = math.prod(shape[:dimension])
        first = start - coordinates(start, shape)[dimension] * stride
        marks = dict.fromkeys(range(first, first + stride * shape[dimension], stride), "axis")
    chosen = [*marked, *([] if selection.thread is None else [selection.thread])]
    return {**marks, **dict.fromkeys(chosen, "chosen"), **dict.fromkeys(faulty, "alert")}


def _lay_out(panel: Panel, shape: Dim3, axis: str | None) -> _Layout:
    """In the block's own shape where that fits, so that warps are seen to wrap; otherwise a warp to a row."""
    x, y, z = shape
    if 1 < z <= 16 and x <= 32 and y <= 32:
        return _lay_out_layers(panel, shape, axis)
    is_own_shape = z == 1 and 1 < y <= 32 and x <= 64
    columns = x if is_own_shape else WARP_SIZE
    rows = -(-x * y * z // columns)
    labels = [str(row * (columns if y == z == 1 else 1)) for row in range(rows)]
    left = round(text_width(labels[-1])) + 8
    width, height = min(24, (_WIDTH - left) / columns), min(24, _MAX_HEIGHT / rows)
    # Eighths of a pixel are short to send.
    width, height = (int(side * 8) / 8 for side in (min(width, max(1.5 * height, 9)), min(height, max(width, 14))))
    wrapped = ["threadIdx.x" + ", a warp to a row" * (rows > 1)] if y == z == 1 else ["lane →", "warp ↓"]
    add_axis_names(panel, ["threadIdx.x →", "threadIdx.y ↓"] if is_own_shape else wrapped, axis)
    add_column_ticks(panel, range(columns), left, width)
    add_row_ticks(panel, labels, left, TOP, height)
    places = [(left + n % columns * width, TOP + n // columns * height) for n in range(rows * columns)]
    return _Layout(places, width, height)


def _lay_out_layers(panel: Panel, shape: Dim3, axis: str | None) -> _Layout:
    """A tile for each z, as many across as gives the largest cells."""
    x, y, z = shape
    gap = 8
    heading = 13

    def cell_for(across: int) -> float:
        down = -(-z // across)
        return min(20, (_WIDTH / across - gap) / x, (1.3 * _MAX_HEIGHT / down - heading) / y)

    across = max(range(1, 9), key=lambda count: (cell_for(count), count))
    cell = cell_for(across)
    add_axis_names(panel, ["threadIdx.x →", "threadIdx.y ↓", "threadIdx.z: tiles"], axis)
    places = []
    for layer in range(z):
        left, top = layer % across * max(x * cell + gap, 36), TOP + layer // across * (y * cell + heading)
        panel.texts.append(Text(left, top - 6, f"z = {layer}", "start"))
        places += [(left + n % x * cell, top + n // x * cell) for n in range(x * y)]
    return _Layout(places, cell, cell)


def _add_warps(panel: Panel, threads: int, chosen: int | None) -> None:
    """The key to the colours, which also chooses a warp."""
    top = panel.height + 9
    panel.texts.append(Text(0, top + _CHIP / 2, "warp", "start"))
    for warp in range(warps_in(threads)):
        row, column = divmod(warp, _WARPS_PER_ROW)
        tip = f"warp {warp}: threads {warp * WARP_SIZE} to {min(threads, (warp + 1) * WARP_SIZE) - 1}"
        place = (30 + column * (_CHIP + 0.5), top + row * (_CHIP + 0.5), _CHIP, _CHIP)
        mark: Mark = "chosen" if warp == chosen else ""
        panel.boxes.append(Box(*place, warp_colour(warp), str(warp), tip, None, f"warp {warp}", mark))
        panel.height = place[1] + _CHIP
