"""How a selection changes: by a click, from code, and when the kernel is rebuilt under it."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from kernelviz.analysis.inspection import busiest_launch
from kernelviz.analysis.source_map import launch_of_line, launch_of_loop
from kernelviz.errors import ArgumentError, is_sequence, position_in, suggest, whole_number
from kernelviz.hardware.warp import WARP_SIZE, warps_in
from kernelviz.scenes.linked import LinkedViews
from kernelviz.scenes.listing import moved_line
from kernelviz.scenes.selection import Selection
from kernelviz.sim.flow.launcher import choose_blocks
from kernelviz.sim.machine.lanes import coordinates

PARTS = ("launch", "loop", "block", "warp", "thread", "line", "element", "step")  # in the order that they apply


def selected(views: LinkedViews, part: str, value: Any) -> Selection:
    """With one part chosen, or cleared by None, and the parts that follow from it."""
    now = views.selection
    match part:
        case "launch":
            return _in_launch(now, position_in(value or 0, len(views.kernel.launches), "launch"))
        case "block":
            known = replace(views.launch, block=(1, 1, 1))
            (block,) = choose_blocks([0 if value is None else value], known)
            return replace(now, block=block, warp=None, thread=None, element=None, step=None)
        case "warp":
            warp = None if value is None else position_in(value, warps_in(views.launch.threads), "warp")
            return replace(now, warp=warp, thread=None, element=None, step=None)
        case "thread":
            return _with_thread(replace(now, element=None), None if value is None else _thread(views, value))
        case _ if value is None:
            return replace(now, **{part: None})  # type: ignore[arg-type]
        case "loop":
            if not views.schedule:
                raise ArgumentError("Only a schedule has loops to choose. This is a kernel.")
            name = views.schedule.plan.full_name(value)
            position = launch_of_loop(views.schedule.plan, name)
            return replace(_in_launch(now, position), loop=name)
        case "line":
            return _with_line(views, whole_number(value, "line", ArgumentError))
        case "element":
            return _with_element(views, value)
    if not (steps := views.warp_steps):
        raise ArgumentError("The chosen warp does not shuffle, or is not simulated yet: call wait() first.")
    step = position_in(value, len(steps), "step")
    return replace(now, step=step, line=steps[step].line)


def carried_over(old: LinkedViews | None, new: LinkedViews) -> Selection:
    """As much of the old selection as the new kernel has. An edge block stays at the edge."""
    launches = new.kernel.launches
    if old is None or len(launches) != len(old.kernel.launches):
        loop = old.selection.loop if old and new.schedule and old.selection.loop in new.schedule.loops else None
        position = busiest_launch(new.kernel.call)
        return Selection(launch_of_loop(new.schedule.plan, loop) if loop and new.schedule else position, loop=loop)
    was = old.selection
    launch = launches[old.selection.launch]
    if not (launch.is_known and old.launch.is_known):
        return Selection(was.launch)
    before = zip(coordinates(was.block, old.launch.grid), old.launch.grid, launch.grid, strict=True)
    (block,) = choose_blocks([[-1 if 0 < at == end - 1 else min(at, now - 1) for at, end, now in before]], launch)
    return Selection(
        was.launch,
        block,
        was.warp if (was.warp or 0) < warps_in(launch.threads) else None,
        was.thread if (was.thread or 0) < launch.threads else None,
        was.loop if new.schedule and was.loop in new.schedule.loops else None,
        was.line and moved_line(was.line, old.kernel.source, new.kernel.source),
    )


def _in_launch(now: Selection, position: int) -> Selection:
    return now if position == now.launch else Selection(position)


def _with_thread(now: Selection, thread: int | None) -> Selection:
    warp = None if thread is None else thread // WARP_SIZE
    return replace(now, thread=thread, warp=warp, step=now.step if warp == now.warp else None)


def _thread(views: LinkedViews, value: Any) -> int:
    shape = views.launch.block
    if not is_sequence(value):
        return position_in(value, views.launch.threads, "thread")
    if not 1 <= len(given := list(value)) <= 3:
        raise ArgumentError(f"A thread is a number or (x, y, z), not {value!r}.")
    x, y, z = (position_in(at, end, f"threadIdx.{d}") for at, end, d in zip([*given, 0, 0], shape, "xyz", strict=False))
    return int((z * shape[1] + y) * shape[0] + x)


def _with_line(views: LinkedViews, line: int) -> Selection:
    if line > (count := len(views.kernel.source.splitlines())):
        raise ArgumentError(f"There is no line {line}: the source has {count}.")
    if (position := launch_of_line(views.kernel.call, line)) not in (None, views.selection.launch):
        return Selection(position or 0, line=line)
    steps = [number for number, step in enumerate(views.warp_steps) if step.line == line]
    return replace(views.selection, line=line, step=steps[0] if steps else None)


def _with_element(views: LinkedViews, value: Any) -> Selection:
    """An element that one thread touches chooses that thread too."""
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise ArgumentError(f'An element is a tensor and an index, such as ("A", (3, 5)), not {value!r}.')
    name = getattr(value[0], "name", value[0])
    index = value[1]
    shapes = {one.buffer: one.shape or (1,) for one in views.touches}
    if name not in shapes:
        raise ArgumentError(
            f"The block is not known to touch {name!r}; wait() first. {suggest(name, shapes, 'tensors')}"
        )
    shape = shapes[name]
    if not is_sequence(index):
        flat = position_in(index, math.prod(shape), f"element of {name}")
    elif len(parts := list(index)) == len(shape):
        flat = int(np.ravel_multi_index([position_in(p, n, "index") for p, n in zip(parts, shape, strict=True)], shape))
    else:
        raise ArgumentError(f"{name} has shape {shape}, so it has no element {index!r}.")
    chosen = replace(views.selection, element=(name, flat))
    threads = replace(views, selection=chosen).element_threads
    return _with_thread(chosen, threads[0] if len(threads) == 1 else None)
