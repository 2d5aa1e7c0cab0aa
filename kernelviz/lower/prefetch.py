"""A shared copy that is loaded a turn early, into registers, so that the wait for memory overlaps the work."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

from kernelviz.ir.expr import Const, Expr, Load, Var, op, substitute
from kernelviz.ir.extents import as_expr
from kernelviz.ir.stmt import Allocate, Body, If, Let, Stmt, Store, map_own_expressions, map_statements, statements
from kernelviz.lower.indices import name_prefix
from kernelviz.lower.placement import Placed, unrolled, zero_outside
from kernelviz.lower.storage import local_buffer


class Prefetch(NamedTuple):
    first: Body  # before the loop: loads for its first turn
    store: Body  # opens each turn: from registers to shared memory
    next: Body  # loads for the turn after


def unless_last_turn(parent: Placed, hook: str, body: Body) -> Body:
    turns = parent.stage.loops[parent.stage.position(hook)].extent
    return (If(op("<", op("+", parent.indices.loop_vars[hook], 1), as_expr(turns)), body),)


def prefetch(copy: Placed, parent: Placed) -> Prefetch:
    assert copy.hook is not None
    indices = copy.indices
    shape = tuple(loop.extent for loop in copy.serial_loops)
    loops = [unrolled(loop, math.prod(shape)) for loop in copy.serial_loops]
    registers = local_buffer(f"{name_prefix(copy.stage)}next", copy.target, shape)
    slot = tuple(indices.loop_vars[loop.name] for loop in loops)
    load = indices.nest(
        indices.top, loops, (Store(registers, slot, zero_outside(copy, copy.value), indices.lowered_loops),)
    )
    store = indices.nest(
        indices.top,
        loops,
        (Store(copy.target.buffer, copy.target.indices, Load(registers, slot), indices.lowered_loops),),
    )

    turn = parent.indices.loop_vars[copy.hook]
    first = for_turn(load, "first_", turn, Const(0))
    return Prefetch((Allocate(registers), *first), store, for_turn(load, "next_", turn, op("+", turn, 1)))


def for_turn(body: Body, prefix: str, turn: Var, value: Expr) -> Body:
    """`body` where `turn` has that value, and its indices have names of their own."""
    renamed = {s.var: replace(s.var, name=f"{prefix}{s.var.name}") for s in statements(body) if isinstance(s, Let)}

    def change(stmt: Stmt) -> Stmt:
        stmt = map_own_expressions(stmt, lambda expr: substitute(expr, {**renamed, turn: value}))
        return Let(renamed[stmt.var], stmt.value) if isinstance(stmt, Let) else stmt

    return map_statements(body, change)
