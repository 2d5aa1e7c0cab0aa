"""Give every access one index: its row-major position.

Where an index may leave its axis, the position keeps the indices with it for the simulator. Those of an algorithm
are proved in range when it is described, unless they come from data.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from kernelviz.ir.dtypes import INT64
from kernelviz.ir.expr import TRUE, Buffer, Call, Expr, Intrinsic, Load, loads, map_children, op, rewrite, variables
from kernelviz.ir.extents import as_expr
from kernelviz.ir.linear import Sum, row_major
from kernelviz.ir.stmt import (
    For,
    Function,
    Stmt,
    Store,
    VectorLoad,
    VectorStore,
    map_own_expressions,
    map_statements,
    nodes,
)
from kernelviz.ir.subscripts import CheckedPosition, Indices, is_call_of
from kernelviz.lang.packed import element_shape
from kernelviz.lang.script.indexing import position_of


@dataclass(frozen=True)
class UnprovedPosition(Intrinsic):
    """A position whose indices may leave their axes.

    Its arguments are the position, the indices, and for each axis but the first, the condition that all `count`
    elements are within that axis. The simplifier makes those conditions true where it can.
    """

    buffer: Buffer
    count: int

    @property
    def is_pure(self) -> bool:
        return True


def flatten_indices(function: Function) -> Function:
    return replace(function, body=map_statements(function.body, _flatten_statement))


def flatten_script_indices(function: Function) -> Function:
    return replace(function, body=map_statements(function.body, _flatten_script_statement))


def settle_index_checks(function: Function) -> Function:
    """Drop the checks that the simplifier has proved, and give the rest their final form."""
    if not any(is_call_of(UnprovedPosition, node) for node in nodes(function.body)):
        return function
    body = map_statements(function.body, lambda stmt: map_own_expressions(stmt, lambda e: rewrite(e, _settled)))
    return replace(function, body=body)


def _position(buffer: Buffer, indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
    if buffer.scope == "local" and not buffer.shape:
        return ()
    position = row_major(indices, buffer.shape)
    return (_with_check(position, buffer, indices, 1) if any(map(loads, indices[1:])) else position,)


def _flatten_loads(expr: Expr) -> Expr:
    if not loads(expr):
        return expr
    node = map_children(expr, _flatten_loads)
    return Load(node.buffer, _position(node.buffer, node.indices)) if isinstance(node, Load) else node


def _flatten_statement(stmt: Stmt) -> Stmt:
    if type(stmt) is For:
        return stmt
    stmt = map_own_expressions(stmt, _flatten_loads)
    if isinstance(stmt, Store):
        return Store(stmt.buffer, _position(stmt.buffer, stmt.indices), stmt.value, stmt.loops)
    return stmt


def _script_position(buffer: Buffer, index: Expr, count: int = 1) -> Expr:
    if not (type(index) is Call and isinstance(what := index.what, Indices)):
        return index
    *outer, last = index.args
    if what.is_packed:
        byte = op("//", position_of(index.args, element_shape(buffer)), 2)
        return _with_check(byte, buffer, (*outer, op("//", last, 2)), count)
    position = (Sum.of(position_of(index.args, buffer.shape)) + what.offset).to_expr()
    return _with_check(position, buffer, (*outer, op("+", last, what.offset)), count)


def _flatten_script_statement(stmt: Stmt) -> Stmt:
    def flatten(node: Expr) -> Expr:
        if type(node) is Load and node.indices and is_call_of(Indices, node.indices[0]):
            return Load(node.buffer, (_script_position(node.buffer, node.indices[0]),))
        return node

    stmt = map_own_expressions(stmt, lambda expr: rewrite(expr, flatten))
    if isinstance(stmt, Store) and stmt.indices:
        return replace(stmt, indices=(_script_position(stmt.buffer, stmt.indices[0]),))
    if isinstance(stmt, VectorLoad | VectorStore):
        count = stmt.target.size if isinstance(stmt, VectorLoad) else len(stmt.values)
        return replace(stmt, index=_script_position(stmt.buffer, stmt.index, count))
    return stmt


def _with_check(position: Expr, buffer: Buffer, indices: tuple[Expr, ...], count: int) -> Expr:
    lasts = (*indices[1:-1], op("+", indices[-1], count - 1))
    conditions = [
        op("and", op(">=", first, 0), op("<", last, as_expr(extent)))
        for first, last, extent in zip(indices[1:], lasts, buffer.shape[1:], strict=True)
    ]
    return Call(UnprovedPosition(buffer, count), (position, *indices, *conditions), INT64)


def _settled(node: Expr) -> Expr:
    """Return an `UnprovedPosition` as a plain position if it is proved, and otherwise as a `CheckedPosition`."""
    if not (type(node) is Call and isinstance(what := node.what, UnprovedPosition)):
        return node
    buffer = what.buffer
    rank = len(buffer.shape)
    position = node.args[0]
    indices = node.args[1 : rank + 1]
    conditions = node.args[rank + 1 :]
    axes = tuple(axis for axis, condition in enumerate(conditions, 1) if condition != TRUE)
    # A variable that cancels out of the position may not be declared in the CUDA.
    if not axes or not {var for index in indices for var in variables(index)} <= set(variables(position)):
        return position
    extents = map(as_expr, buffer.shape[1:])
    return Call(CheckedPosition(axes, what.count), (position, Load(buffer, ()), *indices, *extents), INT64)
