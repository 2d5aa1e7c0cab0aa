"""The passes of lowering, in order. Each takes a `Function` and returns one, and is known by its function's name."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from kernelviz.hardware.devices import Device
from kernelviz.ir.dtypes import INDEX
from kernelviz.ir.expr import Call
from kernelviz.ir.stmt import For, Function
from kernelviz.ir.subscripts import Indices
from kernelviz.ir.verify import Forbidden, InvalidIRError, is_single_valued, verify
from kernelviz.lower.async_stores import make_stores_asynchronous
from kernelviz.lower.barriers import place_barriers
from kernelviz.lower.c_types import choose_c_integers, needs_widening, widen_narrow_floats
from kernelviz.lower.flatten import UnprovedPosition, flatten_indices, flatten_script_indices, settle_index_checks
from kernelviz.lower.function import build_function
from kernelviz.lower.shared_memory import align_wmma_tiles, check_shared_memory, lay_out_dynamic_shared_memory
from kernelviz.lower.tidy import drop_unused_indices, simplify_statements
from kernelviz.lower.vectorize import vectorize
from kernelviz.schedule.loops import check_attributes_have_launches
from kernelviz.schedule.plan import Plan

Pass = Callable[[Function], Function]

PASSES: tuple[Pass, ...] = (
    align_wmma_tiles,
    lay_out_dynamic_shared_memory,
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
# A script has its own barriers, vectors and asynchronous copies, so it needs fewer passes.
SCRIPT_PASSES: tuple[Pass, ...] = (
    lay_out_dynamic_shared_memory,
    flatten_script_indices,
    simplify_statements,
    settle_index_checks,
    drop_unused_indices,
    choose_c_integers,
    widen_narrow_floats,
)

# What a pass removes, and no later pass may bring back.
_REMOVED_BY: dict[Pass, Forbidden] = {
    flatten_script_indices: Forbidden(
        "a script's unflattened indices", lambda node: type(node) is Call and isinstance(node.what, Indices)
    ),
    simplify_statements: Forbidden("a variable that can have only one value", is_single_valued),
    vectorize: Forbidden("a loop marked for vectorizing", lambda node: type(node) is For and node.is_vector),
    settle_index_checks: Forbidden(
        "an unsettled index check", lambda node: type(node) is Call and isinstance(node.what, UnprovedPosition)
    ),
    choose_c_integers: Forbidden("an index with no C type", lambda node: getattr(node, "dtype", None) is INDEX),
    widen_narrow_floats: Forbidden("an operation that CUDA lacks for a narrow float", needs_widening),
}


def lower(plan: Plan, device: Device | None, narrow_shuffles: bool = True) -> tuple[Function, ...]:
    """Return a function for each launch of `plan`. Raise LaunchError if one exceeds the limits of `device`."""
    check_attributes_have_launches(plan)
    functions = []
    for stage in plan.launched_stages:
        function = run_passes(build_function(plan, stage, narrow_shuffles), PASSES)
        check_shared_memory(function, device)
        functions.append(function)
    return tuple(functions)


def lower_script(functions: Sequence[Function], device: Device | None) -> tuple[Function, ...]:
    """Return a traced script's functions, lowered. Raise LaunchError if one exceeds the limits of `device`."""
    routines = tuple(run_passes(routine, SCRIPT_PASSES) for routine in functions[0].routines)
    lowered = tuple(replace(run_passes(function, SCRIPT_PASSES), routines=routines) for function in functions)
    for function in lowered:
        check_shared_memory(function, device)
    return lowered


def run_passes(function: Function, passes: Sequence[Pass]) -> Function:
    for run_pass in passes:
        function = run_pass(function)
    return function


def run_passes_verified(function: Function, passes: Sequence[Pass]) -> Function:
    """Run the passes, verifying the IR before the first and after each. The tests use this for `run_passes`."""
    is_flat = function.is_script  # a script's access has one index from the start, which wraps those that were written
    forbidden: list[Forbidden] = []
    _verify_at("before the first pass", function, is_flat, forbidden)
    for run_pass in passes:
        before = function
        function = run_pass(function)
        is_flat = is_flat or run_pass is flatten_indices
        if run_pass in _REMOVED_BY:
            forbidden.append(_REMOVED_BY[run_pass])
        if function is not before or run_pass in _REMOVED_BY:
            _verify_at(f"after {run_pass.__name__}", function, is_flat, forbidden)
    return function


def _verify_at(when: str, function: Function, is_flat: bool, forbidden: Sequence[Forbidden]) -> None:
    try:
        verify(function, is_flat=is_flat, forbidden=forbidden)
    except InvalidIRError as error:
        raise InvalidIRError(f"{function.name} is invalid {when}. {error}") from None
