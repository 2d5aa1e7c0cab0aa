"""The primitives that reshape, reorder and place loops."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

from kernelviz.errors import ScheduleError, is_sequence, suggest, whole_number
from kernelviz.hardware.attributes import LaunchAttributes, LaunchBounds
from kernelviz.hardware.limits import AXES, BLOCK_AXES, axis_called
from kernelviz.ir.dtypes import INT64
from kernelviz.ir.extents import c_text, is_constant, sizes_in
from kernelviz.schedule.plan import AS_NEEDED, Fuse, Loop, Plan, Split, Stage

MAX_UNROLL = 4096
MAX_LOOPS = 64
MAX_VECTOR_LANES = 64


def split_factors(factors: object) -> tuple[int | None, ...]:
    """Return a split's argument as one factor for each new loop, with None for the one to be worked out."""
    if not is_sequence(factors):
        return None, whole_number(factors, "A split factor", ScheduleError)
    entries = [None if f is None else whole_number(f, "A split factor", ScheduleError) for f in factors]
    if len(entries) < 2 or entries.count(None) > 1:
        raise ScheduleError(
            f"A split takes an int, or a list of two or more factors with at most one None, such as [None, 16, 4]; "
            f"it got {entries}."
        )
    return tuple(entries)


def split(plan: Plan, name: str, factors: tuple[int | None, ...]) -> Plan:
    stage, loop = _find_schedulable(plan, name)
    _check_can_reshape(plan, stage, loop, "split")
    relation = Split.of(loop, factors)
    if AS_NEEDED not in sizes_in([loop.extent]):
        relation.check_covers(name)
    return plan.with_stage(_with_relation(stage, relation))


def fuse(plan: Plan, *names: str) -> Plan:
    if len(names) < 2:
        raise ScheduleError(f"fuse takes two or more loops; it got {len(names)}.")
    stage, parts = _find_in_one_stage(plan, names, "fuse")
    first = stage.loops.index(parts[0])
    if stage.loops[first : first + len(parts)] != parts:
        raise ScheduleError(
            f"fuse needs loops that are directly nested, outermost first, but the order is "
            f"{', '.join(loop.name for loop in stage.loops)}. Use reorder to bring {' and '.join(names)} together."
        )
    if len({loop.is_reduction for loop in parts}) > 1:
        raise ScheduleError(
            f"Cannot fuse {' and '.join(map(repr, names))}: a reduce loop fuses only with other reduce loops."
        )
    for loop in parts:
        _check_can_reshape(plan, stage, loop, "fuse")
    return plan.with_stage(_with_relation(stage, Fuse.of(parts)))


def reorder(plan: Plan, *names: str) -> Plan:
    # Every order is legal: points are independent, and reductions may be combined in any order.
    if not names:
        raise ScheduleError("reorder takes the loops to arrange, outermost first; it got none.")
    stage, moved = _find_in_one_stage(plan, names, "reorder")
    for loop in moved:
        if loop.tensor_core and not all(other.tensor_core for other in moved):
            _check_unmarked(loop, "reorder")
    in_new_order = iter(moved)
    loops = tuple(next(in_new_order) if loop in moved else loop for loop in stage.loops)
    return plan.with_stage(replace(stage, loops=loops))


def launch_axis(axis: object) -> str:
    """Return an axis in CUDA's spelling. Raise ScheduleError if it is unknown."""
    if known := axis_called(axis):
        return known
    raise ScheduleError(f"Unknown axis {axis!r}. {suggest(axis, AXES, 'axes')}")


def bind(plan: Plan, name: str, axis: str) -> Plan:
    stage, loop = _find_schedulable(plan, name)
    _check_unmarked(loop, "bind")
    if loop.is_reduction and axis in BLOCK_AXES:
        raise ScheduleError(
            f"Cannot bind reduce loop {name!r} to {axis}: blocks cannot wait for each other, so they would overwrite "
            f"each other's results. Bind it to a thread axis, or use rfactor({name!r}) to give each block a partial "
            "result that a second launch combines."
        )
    _check_can_bind(stage, loop, name, axis)
    if holder := next((other for other in stage.loops if other.binding == axis), None):
        raise ScheduleError(
            f"Cannot bind {name!r} to {axis}, which loop {holder.name!r} already has: the two would always be equal, "
            "so only the diagonal would be computed. Use another axis, or fuse the loops first."
        )
    return plan.with_stage(stage.with_loop(loop, binding=axis))


def unroll(plan: Plan, name: str, count: int | None = None) -> Plan:
    stage, loop = _find_schedulable(plan, name)
    if loop.binding:
        raise ScheduleError(f"Cannot unroll loop {name!r}: it is bound to {loop.binding}, so it is not a serial loop.")
    if loop.is_vector or loop.tensor_core:
        raise ScheduleError(f"Cannot unroll loop {name!r}: it is already {loop.state}. Remove that step.")
    if not count and _is_symbolic(loop):
        raise ScheduleError(
            f"Cannot unroll all of loop {name!r}: its extent is not a constant. Give a count, or split it."
        )
    copies = min(count or loop.extent, loop.extent) if is_constant(loop.extent) else count or 1
    if copies > MAX_UNROLL:
        raise ScheduleError(
            f"Unrolling loop {name!r} would copy its body {copies} times, above the limit of {MAX_UNROLL}. "
            f"Give a count, as in unroll({name!r}, 8), or split it first."
        )
    return plan.with_stage(stage.with_loop(loop, unroll=min(count or 0, MAX_UNROLL)))


def vectorize(plan: Plan, name: str) -> Plan:
    stage, loop = _find_schedulable(plan, name)
    _check_unmarked(loop, "vectorize")
    if _is_symbolic(loop) or (is_constant(loop.extent) and loop.extent > MAX_VECTOR_LANES):
        raise ScheduleError(
            f"Cannot vectorize loop {name!r}: its extent must be a constant of at most {MAX_VECTOR_LANES}, and one "
            f"access moves 16 bytes. Use split({name!r}, 4), and vectorize the inner part."
        )
    return plan.with_stage(stage.with_loop(loop, is_vector=True))


def require_threads(plan: Plan, low: int, high: int) -> Plan:
    if low > high:
        raise ScheduleError(
            f"require_threads takes the least and then the most threads in a block; it got {low}, {high}."
        )
    return replace(plan, thread_range=(low, high))


def launch_bounds(plan: Plan, stage: str | None = None, **bounds: int) -> Plan:
    return _with_attributes(plan, stage, bounds=LaunchBounds(**bounds))


def cluster(plan: Plan, x: int, y: int = 1, z: int = 1, stage: str | None = None) -> Plan:
    return _with_attributes(plan, stage, cluster=(x, y, z))


def check_attributes_have_launches(plan: Plan) -> None:
    """Raise ScheduleError if a stage has launch attributes but no launch, as after a later `compute_at`."""
    launched = [stage.name for stage in plan.launched_stages]
    if lost := [name for name in plan.attributes if name not in launched]:
        raise ScheduleError(
            f"{lost[0]} has no launch of its own, so it can have no launch bounds or cluster. "
            f"The stages that have one are: {', '.join(launched)}."
        )


def _with_attributes(plan: Plan, stage: str | None, **changes: Any) -> Plan:
    name = (plan.algorithm.outputs[-1] if stage is None else plan.find_tensor(stage)).name
    changed = replace(plan.attributes.get(name, LaunchAttributes()), **changes)
    plan = replace(plan, attributes={**plan.attributes, name: changed})
    check_attributes_have_launches(plan)
    return plan


def _find_schedulable(plan: Plan, name: str) -> tuple[Stage, Loop]:
    stage, loop = plan.find(name)
    if stage.cache and stage.cache.vector > 1:
        raise ScheduleError(
            f"Loop {name!r} is already scheduled by vector=. Leave that out, and use split and vectorize."
        )
    return stage, loop


def _is_symbolic(loop: Loop) -> bool:
    return any(size != AS_NEEDED for size in sizes_in([loop.extent]))


def _check_can_bind(stage: Stage, loop: Loop, name: str, axis: str) -> None:
    if axis not in BLOCK_AXES and _is_symbolic(loop):
        raise ScheduleError(
            f"Cannot bind {name!r} to {axis}: a block's size must be a constant, and this loop's extent is "
            f"{c_text(loop.extent)}. Use split({name!r}, 128), and bind the inner part."
        )
    if stage.attachment and axis in BLOCK_AXES:
        raise ScheduleError(
            f"Cannot bind {name!r} to {axis}: {stage.name} is computed inside one block. Use a thread axis."
        )
    if stage.cache and stage.cache.scope == "local":
        raise ScheduleError(f"Cannot bind {name!r}: each thread fills its own part of a local copy.")


def _check_can_reshape(plan: Plan, stage: Stage, loop: Loop, action: str) -> None:
    _check_unmarked(loop, action)
    attached = plan.attached_at(stage, loop)
    if attached or stage.write_back_at == loop.name:
        what = attached[0].name if attached else "a cache_write"
        raise ScheduleError(
            f"Cannot {action} loop {loop.name!r}: {what} is attached to it. Move the {action} before that step."
        )


def _check_unmarked(loop: Loop, action: str) -> None:
    if state := loop.state:
        way_out = "Remove that step." if action in ("bind", "vectorize") else f"Move the {action} before that step."
        raise ScheduleError(f"Cannot {action} loop {loop.name!r}: it is already {state}. {way_out}")


def _find_in_one_stage(plan: Plan, names: tuple[str, ...], action: str) -> tuple[Stage, tuple[Loop, ...]]:
    found = [plan.find(name) for name in names]
    stages = list(dict.fromkeys(stage for stage, _ in found))
    loops = tuple(loop for _, loop in found)
    if len(stages) > 1:
        raise ScheduleError(f"{action} works within one stage, but got loops of {stages[0].name} and {stages[1].name}.")
    if repeated := [loop.name for loop in loops if loops.count(loop) > 1]:
        raise ScheduleError(f"{action} is given loop {repeated[0]!r} twice.")
    return stages[0], loops


def _with_relation(stage: Stage, relation: Split | Fuse) -> Stage:
    taken = {loop.name for loop in stage.loops}
    taken |= {loop.name for earlier in stage.relations for loop in (earlier.whole, *earlier.parts)}
    if clashes := [loop.name for loop in relation.new_loops if loop.name in taken]:
        raise ScheduleError(
            f"This would make a loop {clashes[0]!r}, but {stage.name} already has that name. Rename the lambda's "
            "arguments or the reduce axes so that none is another's name plus a suffix."
        )
    stage = stage.with_relation(relation)
    iterations = math.prod(loop.extent for loop in stage.loops if is_constant(loop.extent))
    if len(stage.loops) > MAX_LOOPS or not INT64.holds(0, iterations):
        raise ScheduleError(f"{stage.name} would pass the limits of {MAX_LOOPS} loops and 2**63 iterations in all.")
    return stage
