"""Give every access one index: its row-major position."""

from __future__ import annotations

from dataclasses import replace

from kernelviz.ir.expr import Buffer, Expr, Load, loads, map_children
from kernelviz.ir.linear import row_major
from kernelviz.ir.stmt import For, Function, Stmt, Store, map_own_expressions, map_statements


def flatten_indices(function: Function) -> Function:
    return replace(function, body=map_statements(function.body, _flatten_statement))


def _position(buffer: Buffer, indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
    is_variable = buffer.scope == "local" and not buffer.shape
    return () if is_variable else (row_major(indices, buffer.shape),)


def _flatten_loads(expr: Expr) -> Expr:
    if not loads(expr):
        return expr
    node = map_children(expr, _flatten_loads)
    return Load(node.buffer, _position(node.buffer, node.indices)) if isinstance(node, Load) else node


def _flatten_statement(stmt: Stmt) -> Stmt:
    stmt = stmt if type(stmt) is For else map_own_expressions(stmt, _flatten_loads)
    return Store(stmt.buffer, _position(stmt.buffer, stmt.indices), stmt.value) if isinstance(stmt, Store) else stmt
