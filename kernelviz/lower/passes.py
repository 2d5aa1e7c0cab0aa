"""The passes of lowering, in order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from kernelviz.hardware.devices import Device
from kernelviz.ir.stmt import Function
from kernelviz.lower.async_stores import make_stores_asynchronous
from kernelviz.lower.barriers import place_barriers
from kernelviz.lower.c_integers import choose_c_integers
from kernelviz.lower.flatten import flatten_indices, flatten_script_indices, settle_index_checks
from kernelviz.lower.function import build_function
from kernelviz.lower.narrow_floats import widen_narrow_floats
from kernelviz.lower.shared_memory import fit_shared_memory
from kernelviz.lower.tensorize import prepare_wmma_tiles
from kernelviz.lower.tidy import drop_unused_indices, simplify_statements
from kernelviz.lower.vectorize import vectorize
from kernelviz.schedule.loops import check_attributes_have_launches
from kernelviz.schedule.plan import Plan
from kernelviz.schedule.tensor_cores import is_tensorized

PASSES = (
    place_barriers,
    flatten_indices,
    simplify_statements,
    vectorize,
    make_stores_asynchronous,
    settle_index_checks,
    drop_unused_indices,
    choose_c_integers,
    widen_narrow_floats,
)
SCRIPT_PASSES = (
    flatten_script_indices,
    simplify_statements,
    settle_index_checks,
    drop_unused_indices,
    choose_c_integers,
    widen_narrow_floats,
)


def lower(plan: Plan, device: Device | None, narrow_shuffles: bool = True) -> tuple[Function, ...]:
    """One function for each stage that is not attached to another, checked against the device's limits."""
    check_attributes_have_launches(plan)
    functions = []
    for stage in plan.stages:
        if not stage.attachment:
            function = build_function(plan, stage, narrow_shuffles)
            function = fit_shared_memory(prepare_wmma_tiles(function) if is_tensorized(stage) else function, device)
            if stage.name in plan.attributes:
                function = replace(function, attributes=plan.attributes[stage.name])
            for run_pass in PASSES:
                function = run_pass(function)
            functions.append(function)
    return tuple(functions)


def lower_script(functions: Sequence[Function], device: Device | None) -> tuple[Function, ...]:
    """A script has its own barriers and vectors, so it needs only the last passes."""

    def finish(function: Function) -> Function:
        for run_pass in SCRIPT_PASSES:
            function = run_pass(function)
        return function

    routines = tuple(map(finish, functions[0].routines))
    return tuple(replace(finish(fit_shared_memory(function, device)), routines=routines) for function in functions)
