"""Simplify every expression, and drop the guards and indices that nothing needs."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from kernelviz.ir.bounds import Facts
from kernelviz.ir.dtypes import INDEX
from kernelviz.ir.expr import FALSE, TRUE, Var, has_effects, op, variables
from kernelviz.ir.simplify import simplify
from kernelviz.ir.stmt import (
    NESTS,
    Body,
    For,
    Function,
    If,
    Let,
    Stmt,
    While,
    expressions,
    map_bodies,
    map_own_expressions,
)


def simplify_statements(function: Function) -> Function:
    return replace(function, body=_simplified(function.body, Facts()))


def drop_unused_indices(function: Function) -> Function:
    return replace(function, body=_without_unused(function.body, set()))


def _simplified(body: Body, facts: Facts) -> Body:
    result: list[Stmt] = []
    for original in body:
        stmt = map_own_expressions(original, lambda expr: simplify(expr, facts))
        if isinstance(stmt, (For, While)):
            result.append(map_bodies(stmt, lambda inner: _simplified(inner, facts)))
        elif not isinstance(stmt, If):
            result.append(stmt)
        elif stmt.condition in (TRUE, FALSE):
            result += _simplified(stmt.body if stmt.condition == TRUE else stmt.otherwise, facts)
        else:
            result.append(_simplified_if(stmt, facts))
    return tuple(result)


def _simplified_if(stmt: If, facts: Facts) -> If:
    body = _simplified(stmt.body, facts.assuming(stmt.condition))
    if stmt.otherwise:
        return If(stmt.condition, body, _simplified(stmt.otherwise, facts.assuming(op("not", stmt.condition))))
    if len(body) == 1 and isinstance(body[0], If) and not body[0].otherwise:
        return If(op("and", stmt.condition, body[0].condition), body[0].body)
    return If(stmt.condition, body)


def _without_unused(body: Body, used: set[Var]) -> Body:
    """Drop unused `Let`s, and add to `used` the outer variables that `body` reads."""
    kept: list[Stmt] = []
    for stmt in reversed(body):
        if isinstance(stmt, Let):
            if stmt.var not in used and (stmt.var.dtype is INDEX or not has_effects(stmt.value)):
                continue
            used.discard(stmt.var)
        elif isinstance(stmt, NESTS):
            stmt = map_bodies(stmt, partial(_without_unused_inside, used=used))  # noqa: PLW2901
        used.update(var for expr in expressions(stmt) for var in variables(expr))
        kept.append(stmt)
    return tuple(reversed(kept))


def _without_unused_inside(body: Body, used: set[Var]) -> Body:
    inside: set[Var] = set()
    kept = _without_unused(body, inside)
    used |= inside
    return kept
