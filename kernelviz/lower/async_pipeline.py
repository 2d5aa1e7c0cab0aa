"""Shared copies with several stages: while a turn reads one stage, the later turns' are on their way.

    start turns 0 to stages - 2, a group each
    for each turn:
        wait for this turn's group
        barrier: all threads' copies have landed, and all are done with the last turn's stage
        start turn + stages - 1 in that stage, and commit
        work

The copies are plain stores here. `async_stores.py` makes them asynchronous, once their width is known.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from kernelviz.errors import ScheduleError
from kernelviz.ir.calls import COPY_SIZES, commit_copies, wait_for_copies
from kernelviz.ir.dtypes import INDEX
from kernelviz.ir.expr import Const, Expr, Interval, Load, Var, op
from kernelviz.ir.extents import as_expr, largest
from kernelviz.ir.stmt import Barrier, Body, Comment, For, If, Let, Stmt
from kernelviz.lower.async_stores import or_zero
from kernelviz.lower.placement import Placed
from kernelviz.lower.prefetch import for_turn


class Pipeline(NamedTuple):
    first: Body  # before the loop
    each_turn: Body  # before anything in the loop reads a copy


def check_can_be_asynchronous(copy: Placed) -> None:
    cache = copy.stage.cache
    name = copy.stage.name
    dtype = copy.target.dtype
    assert cache
    if not isinstance(or_zero(copy.value)[0], Load):
        raise ScheduleError(
            f"{name} is filled from a formula, but cp.async only moves bytes, or zeros. Give stages= to a copy of the "
            "tensor that the formula reads, or use prefetch=True, which passes through registers."
        )
    if dtype.itemsize >= COPY_SIZES[0]:
        return
    why = f"cp.async moves 4, 8 or 16 adjacent bytes, and an element of {name} ({dtype.name}) has {dtype.itemsize}"
    if cache.order and cache.order[-1] != len(cache.order) - 1:
        raise ScheduleError(
            f"{why}. With order={cache.order}, neighbours in the tensor are apart in the copy. Leave out order=, or "
            "use prefetch=True in place of stages=."
        )
    lanes = max((loop.extent for loop in copy.stage.loops if loop.is_vector), default=1)
    if lanes * dtype.itemsize < COPY_SIZES[0]:
        least, best = (size // dtype.itemsize for size in (COPY_SIZES[0], COPY_SIZES[-1]))
        raise ScheduleError(
            f"{why}. Fetch {least} to {best} at a time: pass vector={best}, or if you schedule the fetch loop, "
            "vectorize its innermost part."
        )


def pipeline(fetches: Mapping[Placed, Body], parent: Placed, hook: str, needs_barrier: bool) -> Pipeline:
    """`fetches` has each copy's code for the current turn of `hook`."""
    turn = parent.indices.loop_vars[hook]
    extent = parent.stage.loops[parent.stage.position(hook)].extent
    turns = as_expr(extent)
    name = f"{turn.name}_ahead"
    by_lead = {
        stages - 1: tuple(stmt for copy in copies for stmt in fetches[copy])
        for stages, copies in itertools.groupby(sorted(fetches, key=_stages), key=_stages)
    }
    shortest = min(by_lead)
    longest = max(by_lead)

    def first_turn(at: Expr, prefix: str) -> Body:
        guarded = (
            If(op("and", op("<", at, lead), op("<", at, turns)), for_turn(code, prefix, turn, at))
            for lead, code in by_lead.items()
        )
        return *guarded, commit_copies()

    if longest == 1:
        first = first_turn(Const(0), "first_")
    else:
        early = Var(name, INDEX, Interval(0, longest - 1))
        first = (For(early, Const(0), Const(longest), first_turn(early, ""), unroll=0),)

    starts: list[Stmt] = []
    for lead, code in by_lead.items():
        ahead = Var(name + f"_{lead}" * (len(by_lead) > 1), INDEX, Interval(lead, largest(extent) - 1 + lead))
        starts += [Let(ahead, op("+", turn, lead)), If(op("<", ahead, turns), for_turn(code, "", turn, ahead))]
    # A group is committed in every turn, so the one that a turn needs is always the same number from the newest.
    each_turn = (wait_for_copies(shortest - 1), *[Barrier()] * needs_barrier, *starts, commit_copies())

    notes = ["Start the first turn's copies." if longest == 1 else f"Start the first {longest} turns' copies."]
    if any(copy.stage.cache and copy.stage.cache.stages > _stages(copy) for copy in fetches):
        notes.append(f"The loop has only {extent} turns, so it has no use for more stages than that.")
    if shortest < longest:
        notes.append(f"A turn's copies share a group, so all are waited for as if they had {shortest + 1} stages.")
    return Pipeline((*map(Comment, notes), *first), each_turn)


def _stages(copy: Placed) -> int:
    return int(copy.target.buffer.shape[0])
