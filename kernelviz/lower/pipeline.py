"""The passes of lowering, in order."""

from __future__ import annotations

from kernelviz.hardware.devices import Device
from kernelviz.hardware.limits import check_extents, check_shared_bytes
from kernelviz.ir.stmt import Function
from kernelviz.lower.barriers import place_barriers
from kernelviz.lower.c_integers import choose_c_integers
from kernelviz.lower.flatten import flatten_indices
from kernelviz.lower.loop_nest import build_function
from kernelviz.lower.narrow_floats import widen_narrow_floats
from kernelviz.lower.tidy import tidy
from kernelviz.schedule.plan import Plan, Stage

PASSES = (place_barriers, flatten_indices, tidy, choose_c_integers, widen_narrow_floats)


def lower(plan: Plan, device: Device | None) -> tuple[Function, ...]:
    """One function for each stage, checked against the device's limits."""
    functions = []
    for stage in plan.stages:
        _check_launch_shape(plan, stage)
        function = build_function(plan, stage)
        for run_pass in PASSES:
            function = run_pass(function)
        check_shared_bytes(sum(buffer.nbytes for buffer in function.allocations("shared")), device)
        functions.append(function)
    return tuple(functions)


def _check_launch_shape(plan: Plan, stage: Stage) -> None:
    bound = {loop.binding: loop for loop in stage.loops if loop.binding}
    check_extents(
        {axis: loop.extent for axis, loop in bound.items()},
        {axis: plan.loop_name(stage, loop.name) for axis, loop in bound.items()},
        threads_only=[axis for axis, loop in bound.items() if loop.is_reduction],
    )
