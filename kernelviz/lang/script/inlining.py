"""Inline a call's temporary into the statement that uses it, where C would still make the call once and in order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection
from functools import partial

from kernelviz.ir.calls import Vote
from kernelviz.ir.dtypes import INDEX
from kernelviz.ir.expr import Call, Expr, Load, Op, Select, Shuffle, Var, children, substitute, walk
from kernelviz.ir.stmt import Body, Do, For, Let, Stmt, While, expressions, map_bodies, map_own_expressions, nodes
from kernelviz.ir.subscripts import Indices, is_call_of


def inline_calls(body: Body, temporaries: Collection[Var]) -> Body:
    """Return `body` with each of `temporaries` inlined where that is safe, and the unused ones left as bare calls."""
    uses = Counter(node for node in nodes(body) if isinstance(node, Var))

    def visit(inner: Body) -> Body:
        kept: list[Stmt] = []  # in reverse order
        for original in reversed(inner):
            stmt = map_bodies(original, visit)
            if isinstance(stmt, Let) and stmt.var in temporaries:
                if not uses[stmt.var] and isinstance(stmt.value, Call):
                    stmt = Do(stmt.value)
                elif uses[stmt.var] == 1 and kept and _can_inline_into(kept[-1], stmt):
                    kept[-1] = map_own_expressions(kept[-1], partial(substitute, values={stmt.var: stmt.value}))
                    continue
            kept.append(stmt)
        return tuple(reversed(kept))

    return visit(body)


def _can_inline_into(stmt: Stmt, let: Let) -> bool:
    """Return whether the call in `let` can move into `stmt`, although C evaluates operands in no fixed order."""
    exprs = expressions(stmt)
    if isinstance(stmt, For | While) or not any(_is_always_evaluated(let.var, expr) for expr in exprs):
        return False
    leaves_memory_alone = isinstance(let.value, Shuffle) or (
        isinstance(let.value, Call) and isinstance(let.value.what, Vote)
    )
    other_nodes = [node for expr in exprs for node in walk(expr) if let.var not in walk(node)]
    return not any(
        isinstance(node, Shuffle | Call) or (isinstance(node, Load) and node.indices and not leaves_memory_alone)
        for node in other_nodes
        if not is_call_of(Indices, node)
    )


def _is_always_evaluated(var: Var, expr: Expr) -> bool:
    """Return whether `expr` evaluates `var` unconditionally, and not in an index, which may be copied or cancelled."""
    if expr is var:
        return True
    short_circuits = isinstance(expr, Select) or (isinstance(expr, Op) and expr.name in ("and", "or"))
    evaluated = children(expr)[:1] if short_circuits else children(expr)
    return expr.dtype is not INDEX and any(_is_always_evaluated(var, child) for child in evaluated)
