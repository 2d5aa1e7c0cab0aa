"""The primitives that reshape, reorder and place loops."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace

from kernelviz.errors import ScheduleError, suggest, whole_number
from kernelviz.hardware.limits import AXES, BLOCK_AXES
from kernelviz.ir.dtypes import INT64
from kernelviz.schedule.plan import Fuse, Loop, Plan, Split, Stage

MAX_UNROLL = 4096
MAX_LOOPS = 64


def split_factors(factors: object) -> tuple[int | None, ...]:
    """A split's argument as one entry for each new loop, with None for the one that is worked out."""
    if not isinstance(factors, Iterable) or isinstance(factors, str):
        return None, whole_number(factors, "A split factor", ScheduleError)
    entries = [None if f is None else whole_number(f, "A split factor", ScheduleError) for f in factors]
    if len(entries) < 2 or entries.count(None) > 1:
        raise ScheduleError(
            f"A split takes an int, or a list of two or more factors with at most one None, such as [None, 16, 4]; "
            f"it got {entries}."
        )
    return tuple(entries)


def split(plan: Plan, name: str, factors: tuple[int | None, ...]) -> Plan:
    stage, loop = plan.find(name)
    _check_plain(loop, "split")
    given = math.prod(factor for factor in factors if factor)
    if None not in factors and given < loop.extent:
        raise ScheduleError(
            f"The factors {list(factors)} cover {given} of the {loop.extent} iterations of loop {name!r}. "
            "Raise one, or put None for one and it is worked out."
        )
    parts = tuple(
        Loop(f"{loop.name}_{position}", factor or -(-loop.extent // given), loop.is_reduction)
        for position, factor in enumerate(factors)
    )
    return plan.with_stage(_replace_loops(stage, (loop,), parts, Split(loop, parts)))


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
        _check_plain(loop, "fuse")
    whole = Loop("_".join(loop.name for loop in parts), math.prod(loop.extent for loop in parts), parts[0].is_reduction)
    return plan.with_stage(_replace_loops(stage, parts, (whole,), Fuse(parts, whole)))


def reorder(plan: Plan, *names: str) -> Plan:
    # Every order is legal: points are independent, and reductions may be combined in any order.
    if not names:
        raise ScheduleError("reorder takes the loops to arrange, outermost first; it got none.")
    stage, moved = _find_in_one_stage(plan, names, "reorder")
    in_new_order = iter(moved)
    return plan.with_stage(replace(stage, loops=tuple(next(in_new_order) if x in moved else x for x in stage.loops)))


def launch_axis(axis: object) -> str:
    """The axis in CUDA's spelling."""
    for known in AXES:
        if known.lower() == str(axis).strip().lower():
            return known
    raise ScheduleError(f"Unknown axis {axis!r}. {suggest(axis, AXES, 'axes')}")


def bind(plan: Plan, name: str, axis: str) -> Plan:
    stage, loop = plan.find(name)
    _check_plain(loop, "bind")
    if loop.is_reduction and axis in BLOCK_AXES:
        raise ScheduleError(
            f"Cannot bind reduce loop {name!r} to {axis}: blocks cannot wait for each other, so they would overwrite "
            f"each other's results. Bind it to a thread axis, or use rfactor({name!r}) to give each block a partial "
            "result that a second launch combines."
        )
    if holder := next((other for other in stage.loops if other.binding == axis), None):
        raise ScheduleError(
            f"Cannot bind {name!r} to {axis}, which loop {holder.name!r} already has: the two would always be equal, "
            "so only the diagonal would be computed. Use another axis, or fuse the loops first."
        )
    return plan.with_stage(stage.with_loop(loop, replace(loop, binding=axis)))


def unroll(plan: Plan, name: str, count: int | None = None) -> Plan:
    stage, loop = plan.find(name)
    if loop.binding:
        raise ScheduleError(f"Cannot unroll loop {name!r}: it is bound to {loop.binding}, so it is not a serial loop.")
    if (copies := min(count or loop.extent, loop.extent)) > MAX_UNROLL:
        raise ScheduleError(
            f"Unrolling loop {name!r} would copy its body {copies} times, above the limit of {MAX_UNROLL}. "
            f"Give a count, as in unroll({name!r}, 8), or split it first."
        )
    return plan.with_stage(stage.with_loop(loop, replace(loop, unroll=min(count or 0, MAX_UNROLL))))


def _check_plain(loop: Loop, action: str) -> None:
    if loop.binding or loop.unroll is not None:
        state = f"bound to {loop.binding}" if loop.binding else "marked for unrolling"
        way_out = "Remove that step." if action == "bind" else f"Move the {action} before that step."
        raise ScheduleError(f"Cannot {action} loop {loop.name!r}: it is already {state}. {way_out}")


def _find_in_one_stage(plan: Plan, names: tuple[str, ...], action: str) -> tuple[Stage, tuple[Loop, ...]]:
    found = [plan.find(name) for name in names]
    stages, loops = list(dict.fromkeys(stage for stage, _ in found)), tuple(loop for _, loop in found)
    if len(stages) > 1:
        raise ScheduleError(f"{action} works within one stage, but got loops of {stages[0].name} and {stages[1].name}.")
    if repeated := [loop for loop in loops if loops.count(loop) > 1]:
        raise ScheduleError(f"{action} is given loop {repeated[0].name!r} twice.")
    return stages[0], loops


def _replace_loops(stage: Stage, old: tuple[Loop, ...], new: tuple[Loop, ...], relation: Split | Fuse) -> Stage:
    taken = {loop.name for loop in stage.loops}
    taken |= {loop.name for earlier in stage.relations for loop in (earlier.whole, *earlier.parts)}
    if clashes := [loop.name for loop in new if loop.name in taken]:
        raise ScheduleError(
            f"This would make a loop {clashes[0]!r}, but {stage.name} already has that name. Rename the lambda's "
            "arguments or the reduce axes so that none is another's name plus a suffix."
        )
    first = stage.loops.index(old[0])
    loops = stage.loops[:first] + new + stage.loops[first + len(old) :]
    if len(loops) > MAX_LOOPS or not INT64.holds(0, math.prod(loop.extent for loop in loops)):
        raise ScheduleError(f"{stage.name} would pass the limits of {MAX_LOOPS} loops and 2**63 iterations in all.")
    return replace(stage, loops=loops, relations=(*stage.relations, relation))
