"""The launch axes of one function. Every stage in it shares them, so each thread is counted once."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

from kernelviz.errors import LaunchError, ScheduleError, counted
from kernelviz.hardware.limits import AXIS_LIMITS, BLOCK_AXES, THREAD_AXES, check_extents
from kernelviz.hardware.warp import FULL_MASK, WARP_SIZE
from kernelviz.ir.dtypes import INDEX, UINT32
from kernelviz.ir.expr import Const, Expr, Interval, LaunchIndex, Select, Var, op
from kernelviz.ir.extents import is_constant, largest
from kernelviz.ir.linear import row_major
from kernelviz.ir.stmt import Binding, Let
from kernelviz.schedule.plan import Fuse, Loop, Plan, Split, Stage, reduce_loops, spatial_loops
from kernelviz.schedule.tensor_cores import LANE_AXIS, check_surroundings, is_tensorized


class LaunchAxes:
    """The block and thread axes that the stages of one function bind.

    Attributes:
        bindings: The loop that decides the extent of each axis.
        vars: The variable of each axis.
        thread_axes: The thread axes that have more than one thread, with x first.
        preamble: The declarations of `lane` and of any mask, which start the function.
        present_lanes: The mask of the lanes that the thread's warp has.
        narrow_shuffles: Whether a shuffle within a group of lanes passes a `width`, as `build(shuffle="width")` asks.
    """

    def __init__(self, plan: Plan, stages: Sequence[Stage], narrow_shuffles: bool) -> None:
        """The first of `stages` is the launched stage, and the others are attached inside it."""
        self._plan = plan
        self.narrow_shuffles = narrow_shuffles
        self.bindings: dict[str, Binding] = {}
        for stage in stages:
            for loop in stage.loops:
                if loop.binding and (is_constant(loop.extent) or not stage.attachment):
                    name = plan.loop_name(stage, loop.name)
                    self.bindings.setdefault(loop.binding, Binding(name, loop.extent, loop.is_reduction))
        for stage in filter(is_tensorized, stages):
            check_surroundings(plan, stage)
            self.bindings[LANE_AXIS] = Binding(plan.loop_name(stage, stage.loops[-3].name), WARP_SIZE, False)
        self._has_tensor_cores = is_tensorized(stages[0])
        self._check_limits(stages[0])
        self.vars = {
            axis: LaunchIndex(axis, INDEX, Interval(0, min(largest(binding.extent), AXIS_LIMITS[axis]) - 1))
            for axis, binding in self.bindings.items()
        }
        self.thread_axes = [axis for axis in THREAD_AXES if axis in self.bindings and self.extent(axis) > 1]
        self.block_vars = {self.vars[axis] for axis in BLOCK_AXES if axis in self.vars}
        self.threads = self.count(self.thread_axes)
        self.lane = Var("lane", INDEX, Interval(0, min(self.threads, WARP_SIZE) - 1))
        self.preamble = [Let(self.lane, op("%", self.number(self.thread_axes), WARP_SIZE))]
        self.present_lanes = self._mask_of_present_lanes()
        if not isinstance(self.present_lanes, Const):
            self.preamble.append(Let(Var("mask", UINT32), self.present_lanes))
            self.present_lanes = self.preamble[-1].var

    def extent(self, axis: str) -> int:
        return int(self.bindings[axis].extent)

    def count(self, axes: Iterable[str]) -> int:
        return math.prod(map(self.extent, axes))

    def number(self, axes: Sequence[str]) -> Expr:
        """Return a thread's linear number over some axes, which are given with x first."""
        return row_major(tuple(self.vars[axis] for axis in reversed(axes)), tuple(map(self.extent, reversed(axes))))

    def _mask_of_present_lanes(self) -> Expr:
        last_lanes = self.threads % WARP_SIZE
        if self.threads < WARP_SIZE or not last_lanes:
            return Const(2 ** min(self.threads, WARP_SIZE) - 1, UINT32)
        in_full_warp = op("<", self.number(self.thread_axes), self.threads - last_lanes)
        return Select(in_full_warp, Const(FULL_MASK, UINT32), Const(2**last_lanes - 1, UINT32))

    def check_agreement(self, stage: Stage) -> None:
        """Raise ScheduleError if a bound loop of `stage` does not have the extent of its axis."""
        for loop in stage.loops:
            if not loop.binding:
                continue
            name = self._plan.loop_name(stage, loop.name)
            first = self.bindings.get(loop.binding)
            if first is None:
                raise ScheduleError(
                    f"Loop {name!r} is the only one on {loop.binding}, and its extent follows from its readers. "
                    "Split it by the number of threads that you want, and bind that part."
                )
            if self._has_tensor_cores and loop.binding == LANE_AXIS and loop.extent != WARP_SIZE:
                raise ScheduleError(
                    f"Loop {name!r} is bound to {LANE_AXIS}, which tensorize gives to the 32 lanes of a warp. "
                    "Use split(..., 32), and bind the inner part."
                )
            if first.extent != loop.extent:
                raise ScheduleError(
                    f"{loop.binding} has two extents: {first.extent} from loop {first.loop!r} and {loop.extent} from "
                    f"loop {name!r}. They are the same threads, so split {name!r} to match: "
                    f"split(..., {first.extent}), and bind the inner part."
                )

    def spread(self, stage: Stage, axes: Sequence[str], vector: int) -> Stage:
        """Return `stage` with its spatial loops spread over the threads of `axes`, `vector` elements at a time."""
        spatial = tuple(spatial_loops(stage.loops))
        if not spatial:
            return stage
        stage = replace(stage, loops=(*spatial, *reduce_loops(stage.loops)))
        if len(spatial) > 1:
            stage = stage.with_relation(Fuse.of(spatial))
        split = Split.of(stage.loops[0], (None, *map(self.extent, reversed(axes)), vector))
        stage = stage.with_relation(split)
        for part, axis in zip(split.parts[1:], reversed(axes), strict=False):
            stage = stage.with_loop(part, binding=axis)
        return stage.with_loop(split.parts[-1], is_vector=True)

    def unused_by(self, stage: Stage) -> tuple[Loop, ...]:
        """Return a loop for each thread axis that `stage` does not bind."""
        used = {LANE_AXIS if loop.tensor_core else loop.binding for loop in stage.loops}
        return tuple(Loop(axis, self.extent(axis), False, axis) for axis in self.thread_axes if axis not in used)

    def _check_limits(self, root: Stage) -> None:
        known = {axis: binding for axis, binding in self.bindings.items() if is_constant(binding.extent)}
        check_extents(
            {axis: binding.extent for axis, binding in known.items()},
            {axis: binding.loop for axis, binding in self.bindings.items()},
            threads_only=[axis for axis, binding in known.items() if binding.is_reduction],
        )
        threads = self.count(axis for axis in THREAD_AXES if axis in known)
        limits = self._plan.thread_range
        if limits and not limits[0] <= threads <= limits[1]:
            loops = " × ".join(f"{known[a].extent} on {known[a].loop!r}" for a in THREAD_AXES if a in known)
            raise LaunchError(
                f"A block of {root.name} has {counted(threads, 'thread')} "
                f"({loops or 'no loop is bound to a thread axis'}), but the schedule requires {limits[0]} to "
                f"{limits[1]}. Change the loops on thread axes, or the range."
            )
