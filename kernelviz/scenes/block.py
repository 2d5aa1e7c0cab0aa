"""The picture of one block's threads, coloured by warp."""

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
from kernelviz.scenes.labels import TABLE_TOP, add_axis_names, add_column_ticks, add_row_ticks, if_it_fits, text_width
from kernelviz.scenes.scene import CLEAR, FAULT, NEUTRAL, Box, Mark, Panel, faded, pale, warp_colour
from kernelviz.scenes.selection import Selection
from kernelviz.sim.machine.lanes import Array, coordinates, coordinates_text

_WIDTH = 300
_MAX_HEIGHT = 150
_WARPS_PER_ROW = 16
_WARP_BUTTON = 16
_AXIS_NAMES = ("threadIdx.x →", "threadIdx.y ↓")


class Activity(NamedTuple):
    """What the threads of a block do. Each array has an entry for each thread."""

    is_busy: Array
    writes: Array  # the number of elements of global memory that the thread writes
    is_complete: bool  # False if the counts stop before the block's end
    printing: Collection[int] = ()  # the threads that print

    def describe(self, thread: int) -> str:
        if not self.is_busy[thread]:
            return "idle"
        is_printing = thread in self.printing
        if not self.writes[thread]:
            return "prints" if is_printing else "writes no output"
        amount = counted(int(self.writes[thread]), "element")
        writes = f"writes {amount}" if self.is_complete else f"writes at least {amount}"
        return f"prints, and {writes}" if is_printing else writes


class _ThreadLayout(NamedTuple):
    corners: list[tuple[float, float]]  # of each thread's box, and then of each lane that a partial warp lacks
    width: float  # of one box
    height: float


@functools.lru_cache(maxsize=16)
def thread_names(shape: Dim3) -> list[str]:
    """Return the coordinates of each thread in a block of this shape, as text."""
    return [coordinates_text(thread, shape) for thread in range(math.prod(shape))]


def block_panel(
    launch: Launch,
    selection: Selection,
    activity: Activity | None = None,
    axis: str | None = None,
    touching: Collection[int] = (),
    faulty: Collection[int] = (),
) -> Panel:
    """Return the picture of the selected block.

    It outlines the threads along `axis`, the threads `touching` the chosen element, and the `faulty` threads, which
    findings name.
    """
    shape = launch.block
    threads = launch.threads
    panel = Panel(f"Block {coordinates_text(selection.block, launch.grid)}", _caption(launch, activity), _WIDTH)
    corners, width, height = _lay_out(panel, shape, axis)
    is_busy = activity.is_busy.tolist() if activity else [True] * threads
    is_labelled = if_it_fits(str(threads - 1), width, height)
    marks = _marks(shape, selection, axis, touching, faulty)
    has_pale_thread = False
    for thread, name in enumerate(thread_names(shape)):
        warp, lane = divmod(thread, WARP_SIZE)
        fill = warp_colour(warp)
        if not is_busy[thread]:
            fill = NEUTRAL
        elif activity and not activity.writes[thread] and thread not in activity.printing:
            fill = pale(fill)
            has_pale_thread = True
        if selection.warp not in (None, warp) and thread not in marks:
            fill = faded(fill)
        elif marks.get(thread) == "alert":
            fill = FAULT
        tip = f"thread {name}: warp {warp}, lane {lane}"
        if activity:
            tip += f"; {activity.describe(thread)}"
        label = str(thread) if is_labelled and is_busy[thread] and fill != FAULT else ""
        mark = marks.get(thread, "" if is_busy[thread] else "cross")
        panel.boxes.append(Box(*corners[thread], width, height, fill, label, tip, thread, f"thread {thread}", mark))
    for corner in corners[threads:]:
        panel.boxes.append(Box(*corner, width, height, CLEAR, tip="a lane with no thread", mark="absent"))
    panel.height = corners[-1][1] + height
    _add_warp_buttons(panel, threads, selection.warp)

    panel.add_legend("a warp: 32 threads that run together")
    if has_pale_thread:
        panel.add_legend("writes no output", pale(warp_colour(0)))
    if not all(is_busy):
        panel.add_legend("idle", NEUTRAL, mark="cross")
    if len(corners) > threads:
        panel.add_legend("no thread", CLEAR, mark="absent")
    if touching:
        panel.add_legend("touches the element", CLEAR, mark="chosen")
    if faulty:
        panel.add_legend("in a finding", FAULT, mark="alert")
    if axis in THREAD_AXES:
        panel.add_legend(f"along {axis}", CLEAR, mark="axis")
    return panel


def _caption(launch: Launch, activity: Activity | None) -> str:
    warps = warps_in(launch.threads)
    noun = "threads" if launch.threads > 1 else "thread"
    caption = f"{shape_text(launch.block)} {noun} in {counted(warps, 'warp')}"
    if lanes := launch.threads % WARP_SIZE:
        which = ", the last" if warps > 1 else ""
        caption += f"{which} with {lanes} of its 32 lanes"
    idle = np.count_nonzero(~activity.is_busy) if activity else 0
    return f"{caption}; {idle} idle" if idle else caption


def _marks(
    shape: Dim3, selection: Selection, axis: str | None, touching: Collection[int], faulty: Collection[int]
) -> dict[int, Mark]:
    """Return the outline of each thread that has one."""
    marks: dict[int, Mark] = {}
    if axis in THREAD_AXES:
        dimension = THREAD_AXES.index(axis)
        start = selection.thread or (selection.warp or 0) * WARP_SIZE
        stride = math.prod(shape[:dimension])
        first = start - coordinates(start, shape)[dimension] * stride
        marks = dict.fromkeys(range(first, first + stride * shape[dimension], stride), "axis")
    if selection.thread is not None:
        marks[selection.thread] = "chosen"
    return {**marks, **dict.fromkeys(touching, "chosen"), **dict.fromkeys(faulty, "alert")}


def _lay_out(panel: Panel, shape: Dim3, axis: str | None) -> _ThreadLayout:
    """Place the threads in the block's own shape, which shows how warps wrap. If that is too big, a row is a warp."""
    x, y, z = shape
    if 1 < z <= 16 and x <= 32 and y <= 32:
        return _lay_out_layers(panel, shape, axis)
    is_own_shape = z == 1 and 1 < y <= 32 and x <= 64
    is_one_dimensional = y == z == 1
    columns = x if is_own_shape else WARP_SIZE
    rows = math.ceil(x * y * z / columns)
    labels = [str(row * columns if is_one_dimensional else row) for row in range(rows)]
    left = round(text_width(labels[-1])) + 8
    max_width = min(24, (_WIDTH - left) / columns)
    max_height = min(24, _MAX_HEIGHT / rows)
    # Boxes stay nearly square. Whole eighths of a pixel keep the JSON short.
    width = int(min(max_width, max(1.5 * max_height, 9)) * 8) / 8
    height = int(min(max_height, max(max_width, 14)) * 8) / 8
    if is_one_dimensional:
        add_axis_names(panel, ["threadIdx.x, a warp to a row" if rows > 1 else "threadIdx.x"], axis)
    else:
        add_axis_names(panel, _AXIS_NAMES if is_own_shape else ["lane →", "warp ↓"], axis)
    add_column_ticks(panel, range(columns), left, width)
    add_row_ticks(panel, labels, left, height)
    corners = [(left + column * width, TABLE_TOP + row * height) for row in range(rows) for column in range(columns)]
    return _ThreadLayout(corners, width, height)


def _lay_out_layers(panel: Panel, shape: Dim3, axis: str | None) -> _ThreadLayout:
    """Place the threads of each z in a tile, with the number of tiles across that gives the largest boxes."""
    x, y, z = shape
    gap = 8
    heading = 13

    def side_for(across: int) -> float:
        down = math.ceil(z / across)
        return min(20, (_WIDTH / across - gap) / x, (1.3 * _MAX_HEIGHT / down - heading) / y)

    side, across = max((side_for(across), across) for across in range(1, 9))
    add_axis_names(panel, [*_AXIS_NAMES, "threadIdx.z: tiles"], axis)
    corners = []
    for layer in range(z):
        left = layer % across * max(x * side + gap, 36)
        top = TABLE_TOP + layer // across * (y * side + heading)
        panel.add_text(left, top - 6, f"z = {layer}", "start")
        corners += [(left + column * side, top + row * side) for row in range(y) for column in range(x)]
    return _ThreadLayout(corners, side, side)


def _add_warp_buttons(panel: Panel, threads: int, chosen: int | None) -> None:
    """Add a numbered box for each warp. It explains the warp's colour, and a click on it chooses the warp."""
    top = panel.height + 9
    pitch = _WARP_BUTTON + 0.5
    panel.add_text(0, top + _WARP_BUTTON / 2, "warp", "start")
    for warp in range(warps_in(threads)):
        row, column = divmod(warp, _WARPS_PER_ROW)
        tip = f"warp {warp}: threads {warp * WARP_SIZE} to {min(threads, (warp + 1) * WARP_SIZE) - 1}"
        place = (30 + column * pitch, top + row * pitch, _WARP_BUTTON, _WARP_BUTTON)
        mark: Mark = "chosen" if warp == chosen else ""
        panel.boxes.append(Box(*place, warp_colour(warp), str(warp), tip, pick=f"warp {warp}", mark=mark))
    panel.height = panel.boxes[-1].y + _WARP_BUTTON
