"""Simplify every expression, and drop the guards and indices that nothing needs."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from kernelviz.ir.bounds import Facts
from kernelviz.ir.expr import FALSE, TRUE, Var, op, variables
from kernelviz.ir.simplify import simplify
from kernelviz.ir.stmt import Body, For, Function, If, Let, Stmt, expressions, map_bodies, map_own_expressions


def simplify_statements(function: Function) -> Function:
    return replace(function, body=_simplified(function.body, Facts()))


def drop_unused_indices(function: Function) -> Function:
    return replace(function, body=_without_unused(function.body, set()))


def _simplified(body: Body, facts: Facts) -> Body:
    result: list[Stmt] = []
    for original in body:
        stmt = map_own_expressions(original, lambda expr: simplify(expr, facts))
        if isinstance(stmt, For):
            result.append(map_bodies(stmt, lambda inner: _simplified(inner, facts)))
        elif not isinstance(stmt, If):
            result.append(stmt)
        elif stmt.condition != FALSE:
            inner = _simplified(stmt.body, facts.assuming(stmt.condition))
            if stmt.condition == TRUE:
                result += inner
            elif len(inner) == 1 and isinstance(inner[0], If):
                result.append(If(op("and", stmt.condition, inner[0].condition), inner[0].body))
            else:
                result.append(If(stmt.condition, inner))
    return tuple(result)


def _without_unused(body: Body, used: set[Var]) -> Body:
    """Drop unused `Let`s, and add to `used` the outer variables that `body` reads."""
    kept: list[Stmt] = []
    for stmt in reversed(body):
        if isinstance(stmt, Let):
            if stmt.var not in used:
                continue
            used.remove(stmt.var)
        elif isinstance(stmt, (For, If)):
            stmt = map_bodies(stmt, partial(_without_unused_inside, used=used))  # noqa: PLW2901
        used.update(var for expr in expressions(stmt) for var in variables(expr))
        kept.append(stmt)
    return tuple(reversed(kept))


def _without_unused_inside(body: Body, used: set[Var]) -> Body:
    inside: set[Var] = set()
    kept = _without_unused(body, inside)
    used |= inside
    return kept
