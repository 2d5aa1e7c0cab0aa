"""Fetch a shared copy ahead of the iteration that reads it, so that the wait for memory overlaps the work.

`prefetch=True` loads the next iteration's elements into registers. `stages=` keeps several iterations' copies in
shared memory:

    start the copies of iterations 0 to stages - 2, each in its own group
    for each iteration:
        wait for this iteration's group
        barrier: all threads' copies have arrived, and all are done with the last iteration's stage
        start the copies of iteration + stages - 1 into that stage, and commit them
        work

The copies are plain stores here. `async_stores.py` makes them asynchronous, once their width is known.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

from kernelviz.errors import ScheduleError
from kernelviz.ir.calls import COPY_SIZES, commit_copies, wait_for_copies
from kernelviz.ir.dtypes import INDEX
from kernelviz.ir.expr import Const, Expr, Interval, Load, Var, op, substitute
from kernelviz.ir.extents import as_expr, largest
from kernelviz.ir.stmt import (
    Allocate,
    Barrier,
    Body,
    Comment,
    For,
    If,
    Let,
    Stmt,
    map_own_expressions,
    map_statements,
    statements,
)
from kernelviz.lower.async_stores import split_zero_fill
from kernelviz.lower.indices import name_prefix, store_to
from kernelviz.lower.placement import PlacedStage, unrolled, zero_outside
from kernelviz.lower.storage import local_buffer


def check_can_be_asynchronous(copy: PlacedStage) -> None:
    """Raise ScheduleError if cp.async cannot fill a copy."""
    cache = copy.stage.cache
    name = copy.stage.name
    dtype = copy.target.dtype
    assert cache
    if not isinstance(split_zero_fill(copy.value)[0], Load):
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
        least = COPY_SIZES[0] // dtype.itemsize
        best = COPY_SIZES[-1] // dtype.itemsize
        raise ScheduleError(
            f"{why}. Fetch {least} to {best} at a time: pass vector={best}, or if you schedule the fetch loop, "
            "vectorize its innermost part."
        )


def pipeline(
    fetches: Mapping[PlacedStage, Body], parent: PlacedStage, loop: str, needs_barrier: bool
) -> tuple[Body, Body]:
    """Return the code that goes before `loop`, and the code that starts each iteration, for copies with `stages=`.

    `fetches` has each copy's code for the current iteration.
    """
    var = parent.indices.loop_vars[loop]
    extent = parent.stage.loop(loop).extent
    stop = as_expr(extent)
    name = f"{var.name}_ahead"
    by_lead: dict[int, Body] = {}  # the fetches, by how many iterations ahead they run
    for copy in sorted(fetches, key=_stages):
        by_lead[_stages(copy) - 1] = by_lead.get(_stages(copy) - 1, ()) + fetches[copy]
    shortest = min(by_lead)
    longest = max(by_lead)

    def start_early(iteration: Expr, prefix: str) -> Body:
        guarded = (
            If(
                op("and", op("<", iteration, lead), op("<", iteration, stop)),
                _for_iteration(code, prefix, var, iteration),
            )
            for lead, code in by_lead.items()
        )
        return *guarded, commit_copies()

    if longest == 1:
        before = start_early(Const(0), "first_")
    else:
        early = Var(name, INDEX, Interval(0, longest - 1))
        before = (For(early, Const(0), Const(longest), start_early(early, ""), unroll=0),)

    # Every iteration commits a group, so the one that it needs is always the same number from the newest.
    inside: list[Stmt] = [wait_for_copies(shortest - 1)]
    if needs_barrier:
        inside.append(Barrier())
    for lead, code in by_lead.items():
        ahead = Var(f"{name}_{lead}" if len(by_lead) > 1 else name, INDEX, Interval(lead, largest(extent) - 1 + lead))
        inside += [Let(ahead, op("+", var, lead)), If(op("<", ahead, stop), _for_iteration(code, "", var, ahead))]

    notes = ["Start the first turn's copies." if longest == 1 else f"Start the first {longest} turns' copies."]
    if any(copy.stage.cache and copy.stage.cache.stages > _stages(copy) for copy in fetches):
        notes.append(f"The loop has only {extent} turns, so it has no use for more stages than that.")
    if shortest < longest:
        notes.append(f"A turn's copies share a group, so all are waited for as if they had {shortest + 1} stages.")
    return (*map(Comment, notes), *before), (*inside, commit_copies())


def _stages(copy: PlacedStage) -> int:
    return int(copy.target.buffer.shape[0])


def prefetch(copy: PlacedStage, var: Var) -> tuple[Body, Body, Body]:
    """Return the three parts of a copy with `prefetch=True`, under the loop over `var`.

    They load the first iteration's elements into registers, store the registers to shared memory at the start of
    each iteration, and load the next iteration's elements.
    """
    indices = copy.indices
    shape = tuple(loop.extent for loop in copy.serial_loops)
    loops = [unrolled(loop, math.prod(shape)) for loop in copy.serial_loops]
    registers = local_buffer(f"{name_prefix(copy.stage)}next", copy.target, shape)
    register = Load(registers, tuple(indices.loop_vars[loop.name] for loop in loops))
    load = indices.nest(
        indices.top, loops, (store_to(register, zero_outside(copy, copy.value), indices.lowered_loops),)
    )
    store = indices.nest(indices.top, loops, (store_to(copy.target, register, indices.lowered_loops),))
    first = _for_iteration(load, "first_", var, Const(0))
    return (Allocate(registers), *first), store, _for_iteration(load, "next_", var, op("+", var, 1))


def _for_iteration(body: Body, prefix: str, var: Var, value: Expr) -> Body:
    """Return `body` for the iteration in which `var` has this value, with `prefix` on its indices' names."""
    renamed = {s.var: replace(s.var, name=f"{prefix}{s.var.name}") for s in statements(body) if isinstance(s, Let)}

    def change(stmt: Stmt) -> Stmt:
        stmt = map_own_expressions(stmt, lambda expr: substitute(expr, {**renamed, var: value}))
        return Let(renamed[stmt.var], stmt.value) if isinstance(stmt, Let) else stmt

    return map_statements(body, change)
