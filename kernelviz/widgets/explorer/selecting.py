"""How the selection changes: when one part of it is set, and when an edit replaces the kernel."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from kernelviz.analysis.inspection import busiest_launch
from kernelviz.analysis.source_map import launch_of_line, launch_of_loop
from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.errors import ArgumentError, is_sequence, position_in, suggest, whole_number
from kernelviz.hardware.warp import WARP_SIZE, warps_in
from kernelviz.scenes.linked import LinkedViews
from kernelviz.scenes.listing import moved_line
from kernelviz.scenes.selection import Selection
from kernelviz.sim.flow.launcher import choose_blocks
from kernelviz.sim.machine.lanes import coordinates

# When several parts are set at once, they are applied in this order.
SELECTION_PARTS = ("launch", "loop", "block", "warp", "thread", "line", "element", "step")


def selection_with(views: LinkedViews, part: str, value: Any) -> Selection:
    """Return the selection with one part set, or cleared by None, and with the parts that depend on it updated."""
    selection = views.selection
    match part:
        case "launch":
            return _with_launch(selection, position_in(value or 0, len(views.kernel.launches), "launch"))
        case "block":
            grid_only = replace(views.launch, block=(1, 1, 1))  # the block's extents may still be unknown
            (block,) = choose_blocks([0 if value is None else value], grid_only)
            return replace(selection, block=block, warp=None, thread=None, element=None, step=None)
        case "warp":
            warp = None if value is None else position_in(value, warps_in(views.launch.threads), "warp")
            return replace(selection, warp=warp, thread=None, element=None, step=None)
        case "thread":
            thread = None if value is None else _thread_number(views, value)
            return _with_thread(replace(selection, element=None), thread)
        case _ if value is None:
            return replace(selection, **{part: None})  # type: ignore[arg-type]
        case "loop":
            if not views.schedule:
                raise ArgumentError("A kernel has no loops to select. Explore its schedule instead.")
            name = views.schedule.plan.full_name(value)
            return replace(_with_launch(selection, launch_of_loop(views.schedule.plan, name)), loop=name)
        case "line":
            return _with_line(views, whole_number(value, "line", ArgumentError))
        case "element":
            return _with_element(views, value)
    steps = views.warp_steps
    if not steps:
        raise ArgumentError("The selected warp does not shuffle, or is not simulated yet: call wait() first.")
    step = position_in(value, len(steps), "step")
    return replace(selection, step=step, line=steps[step].line)


def carried_over(old: LinkedViews | None, kernel: Kernel, schedule: Schedule | None) -> Selection:
    """Return as much of the old selection as exists in a new kernel. A block at the grid's edge stays at the edge."""
    if old is None:
        return Selection(busiest_launch(kernel.call))
    selection = old.selection
    loop = selection.loop if schedule and selection.loop in schedule.loops else None
    if len(kernel.launches) != len(old.kernel.launches):
        position = launch_of_loop(schedule.plan, loop) if schedule and loop else busiest_launch(kernel.call)
        return Selection(position, loop=loop)
    launch = kernel.launches[selection.launch]
    if not (launch.is_known and old.launch.is_known):
        return Selection(selection.launch)
    axes = zip(coordinates(selection.block, old.launch.grid), old.launch.grid, launch.grid, strict=True)
    block_index = [-1 if 0 < index == old_extent - 1 else min(index, extent - 1) for index, old_extent, extent in axes]
    (block,) = choose_blocks([block_index], launch)
    return Selection(
        selection.launch,
        block,
        selection.warp if (selection.warp or 0) < warps_in(launch.threads) else None,
        selection.thread if (selection.thread or 0) < launch.threads else None,
        loop,
        selection.line and moved_line(selection.line, old.kernel.source, kernel.source),
    )


def _with_launch(selection: Selection, position: int) -> Selection:
    return selection if position == selection.launch else Selection(position)


def _with_thread(selection: Selection, thread: int | None) -> Selection:
    warp = None if thread is None else thread // WARP_SIZE
    return replace(selection, thread=thread, warp=warp, step=selection.step if warp == selection.warp else None)


def _thread_number(views: LinkedViews, value: Any) -> int:
    """Return the linear number of a thread that is given as a number or as (x, y, z)."""
    shape = views.launch.block
    if not is_sequence(value):
        return position_in(value, views.launch.threads, "thread")
    indices = list(value)
    if not 1 <= len(indices) <= 3:
        raise ArgumentError(f"A thread is a number or (x, y, z), not {value!r}.")
    x, y, z = map(position_in, [*indices, 0, 0], shape, ("threadIdx.x", "threadIdx.y", "threadIdx.z"))
    return int((z * shape[1] + y) * shape[0] + x)


def _with_line(views: LinkedViews, line: int) -> Selection:
    """Return the selection with a line selected, and with its launch and its first shuffle."""
    count = len(views.kernel.source.splitlines())
    if line > count:
        raise ArgumentError(f"There is no line {line}: the source has {count}.")
    launch = launch_of_line(views.kernel.call, line)
    if launch is not None and launch != views.selection.launch:
        return Selection(launch, line=line)
    step = next((number for number, step in enumerate(views.warp_steps) if step.line == line), None)
    return replace(views.selection, line=line, step=step)


def _with_element(views: LinkedViews, value: Any) -> Selection:
    """Return the selection with an element selected, and with its thread if only one accesses it."""
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise ArgumentError(f'An element is a tensor and an index, such as ("A", (3, 5)), not {value!r}.')
    tensor, index = value
    name = getattr(tensor, "name", tensor)
    shapes = {access.buffer: access.shape or (1,) for access in views.touches}
    if name not in shapes:
        known = suggest(name, shapes, "tensors")
        raise ArgumentError(f"The block does not access {name!r}, or is not simulated yet: call wait() first. {known}")
    shape = shapes[name]
    if not is_sequence(index):
        flat = position_in(index, math.prod(shape), f"element of {name}")
    elif len(parts := list(index)) == len(shape):
        flat = int(np.ravel_multi_index([position_in(p, n, "index") for p, n in zip(parts, shape, strict=True)], shape))
    else:
        raise ArgumentError(f"{name} has shape {shape}, so it has no element {index!r}.")
    selection = replace(views.selection, element=(name, flat))
    threads = replace(views, selection=selection).element_threads
    return _with_thread(selection, threads[0] if len(threads) == 1 else None)
