"""Turn the stores that fill a pipeline's stages into `cp.async`, as wide as both their ends allow.

A store that cannot be one stays as it is. That is safe: it ends sooner than the copy would have.
"""

from __future__ import annotations

from dataclasses import replace

from kernelviz.ir.async_copies import COPY_SIZES, start_copy
from kernelviz.ir.expr import TRUE, Buffer, Const, Expr, Load, Select, all_of, conjuncts, constant, loads, op
from kernelviz.ir.simplify import simplify
from kernelviz.ir.stmt import Body, Comment, Do, Function, Stmt, Store, VectorLoad, VectorStore, expressions, map_bodies

_TOO_NARROW = "cp.async moves at least 4 aligned bytes, so this goes through a register, and the thread waits for it."


def make_stores_asynchronous(function: Function) -> Function:
    return replace(function, body=_visit(function.body, function.pipelined)) if function.pipelined else function


def or_zero(value: Expr) -> tuple[Expr, list[Expr]]:
    """What `value` is where it is not all zero bits, and the conditions for that."""
    conditions: list[Expr] = []
    while isinstance(value, Select) and _is_zero_bits(value.if_false):
        conditions += conjuncts(value.condition)
        value = value.if_true
    return value, conditions


def _is_zero_bits(value: Expr) -> bool:
    return value == constant(0, value.dtype) and not any(value.dtype.numpy.type(0).tobytes())


def _visit(body: Body, pipelined: frozenset[Buffer]) -> Body:
    vectors = {stmt.target: stmt for stmt in body if isinstance(stmt, VectorLoad)}
    result: list[Stmt] = []
    is_explained = has_copies = False
    for stmt in body:
        if not isinstance(stmt, Store | VectorStore) or stmt.buffer not in pipelined:
            result.append(map_bodies(stmt, lambda inner: _visit(inner, pipelined)))
        elif copies := _as_copies(stmt, vectors):
            result += copies
            has_copies = True
        else:
            result += [*[Comment(_TOO_NARROW)] * (not is_explained), stmt]
            is_explained = True
    if not has_copies:
        return tuple(result)
    read = {load.buffer for stmt in result for expr in expressions(stmt) for load in loads(expr)}
    replaced = {load.buffer for stmt in body for expr in expressions(stmt) for load in loads(expr)} - read
    return tuple(stmt for stmt in result if not (isinstance(stmt, VectorLoad) and stmt.target in replaced))


def _as_copies(store: Store | VectorStore, vectors: dict[Buffer, VectorLoad]) -> list[Do] | None:
    index, values = (
        (store.index, store.values) if isinstance(store, VectorStore) else (store.indices[0], (store.value,))
    )
    copies, first = [], 0
    while first < len(values):
        source, conditions = or_zero(values[first])
        if not isinstance(source, Load):
            return None
        width = 1
        if vector := vectors.get(source.buffer):
            # Each side is aligned to its own width, a power of two, so both are aligned to the narrower.
            width, (lane,) = min(len(values), vector.target.size), source.indices
            source = Load(vector.buffer, (simplify(op("+", vector.index, lane)),))
            conditions += conjuncts(vector.condition)
        if (nbytes := width * source.dtype.itemsize) not in COPY_SIZES:
            return None
        inside = all_of([condition for condition in dict.fromkeys(conditions) if condition != TRUE])
        copies.append(start_copy(Load(store.buffer, (simplify(op("+", index, Const(first))),)), source, nbytes, inside))
        first += width
    return copies
