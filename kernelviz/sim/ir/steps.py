"""What lowered statements cost to simulate, in the steps of `pace.py`."""

from __future__ import annotations

import functools

from kernelviz.ir.bounds import Facts
from kernelviz.ir.expr import Call, Const, Expr, Load, Shuffle, Var, variables, walk
from kernelviz.ir.operations import evaluate
from kernelviz.ir.stmt import Body, For, If, PythonLine, Stmt, Store, VectorLoad, VectorStore, expressions, nested
from kernelviz.sim.machine.pace import ACCESS_STEPS


def count_steps(body: Body) -> int:
    """Return the most steps that one thread takes through the `body` of a schedule's function."""
    return sum(
        own_steps(stmt) + (trip_count(stmt) * count_steps(nested(stmt)) if isinstance(stmt, For | If) else 0)
        for stmt in body
    )


def trip_count(stmt: For | If) -> int:
    """Return the most times that the body of a loop or a branch runs."""
    if isinstance(stmt, If):
        return 1
    if not variables(stmt.start) and not variables(stmt.stop):
        return int(evaluate(stmt.stop, {}) - evaluate(stmt.start, {}))
    return Facts().bounds(stmt.var).high - Facts().bounds(stmt.var).low + 1


@functools.lru_cache(maxsize=1024)  # each run asks three times: for its limits, its memory and its basic blocks
def own_steps(stmt: Stmt) -> int:
    """Return the steps that a statement and its expressions take, without the statements nested in it."""
    return _cost(stmt) + sum(_cost(node) for expr in expressions(stmt) for node in walk(expr))


def _cost(node: Expr | Stmt) -> int:
    if isinstance(node, Load | Store | VectorLoad | VectorStore):
        if node.buffer.scope == "local":
            return 2
        return ACCESS_STEPS * (2 if isinstance(node, Load | VectorLoad) else 4)
    if isinstance(node, Call):
        return node.what.steps
    if isinstance(node, Shuffle):
        return 8 * ACCESS_STEPS
    return 0 if isinstance(node, Const | Var | PythonLine) else 1
