"""Rewrite the stores that fill a pipeline's stages as `cp.async`, as wide as source and target both allow.

A store that cannot be asynchronous stays as it is. That is safe, since it ends sooner than the copy would have.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from kernelviz.ir.bounds import Facts
from kernelviz.ir.calls import COPY_SIZES, start_copy
from kernelviz.ir.dtypes import DType
from kernelviz.ir.expr import (
    TRUE,
    Buffer,
    Const,
    Expr,
    Load,
    Select,
    Var,
    all_of,
    conjuncts,
    constant,
    loads,
    op,
    substitute,
)
from kernelviz.ir.simplify import simplify
from kernelviz.ir.stmt import (
    Body,
    Comment,
    Do,
    Function,
    If,
    Let,
    Stmt,
    Store,
    VectorLoad,
    VectorStore,
    expressions,
    map_bodies,
)

_TOO_NARROW = "cp.async moves at least 4 aligned bytes, so this goes through a register, and the thread waits for it."
_NO_ZERO = "cp.async fills an edge with zero bits, which are not 0 in this type, so this goes through a register."


def make_stores_asynchronous(function: Function) -> Function:
    if not function.pipelined:
        return function
    return replace(function, body=_AsyncStoreRewriter(function.pipelined).body(function.body, Facts()))


def split_zero_fill(value: Expr) -> tuple[Expr, list[Expr]]:
    """Return the inner value of `inner if conditions else 0`, and the conditions. Any other value has none."""
    conditions: list[Expr] = []
    while isinstance(value, Select) and _is_zero_bits(value.if_false):
        conditions += conjuncts(value.condition)
        value = value.if_true
    return value, conditions


def _is_zero_bits(value: Expr) -> bool:
    return value == constant(0, value.dtype) and _has_zero(value.dtype)


def _has_zero(dtype: DType) -> bool:
    """Return whether zero bits mean 0. In float8_e8m0, a power of two, they do not."""
    return not any(dtype.numpy.type(0).tobytes())


class _AsyncStoreRewriter:
    def __init__(self, pipelined: frozenset[Buffer]) -> None:
        self._pipelined = pipelined
        self._lets: dict[Var, Expr] = {}
        self._vectors: dict[Buffer, VectorLoad] = {}

    def body(self, body: Body, facts: Facts) -> Body:
        result: list[Stmt] = []
        is_explained = False
        for stmt in body:
            if isinstance(stmt, Let):
                self._lets[stmt.var] = stmt.value
            elif isinstance(stmt, VectorLoad):
                self._vectors[stmt.target] = stmt
            if isinstance(stmt, If):
                inside = self.body(stmt.body, facts.assuming(stmt.condition))
                result.append(replace(stmt, body=inside, otherwise=self.body(stmt.otherwise, facts)))
            elif not isinstance(stmt, Store | VectorStore) or stmt.buffer not in self._pipelined:
                result.append(map_bodies(stmt, lambda inner: self.body(inner, facts)))
            elif copies := self._as_copies(stmt, facts):
                result += copies
            else:
                if not is_explained:
                    result.append(Comment(_TOO_NARROW if _has_zero(stmt.buffer.dtype) else _NO_ZERO))
                result.append(stmt)
                is_explained = True
        unused = _buffers_read(body) - _buffers_read(result)
        return tuple(stmt for stmt in result if not (isinstance(stmt, VectorLoad) and stmt.target in unused))

    def _as_copies(self, store: Store | VectorStore, facts: Facts) -> list[Do] | None:
        """Return the asynchronous copies that do what `store` does, or None if there are none."""
        index, values = (store.indices[0], (store.value,)) if isinstance(store, Store) else (store.index, store.values)
        copies = []
        first = 0
        while first < len(values):
            source, conditions = split_zero_fill(values[first])
            if not isinstance(source, Load):
                return None
            width = 1
            if vector := self._vectors.get(source.buffer):
                # Each side is aligned to its own width, a power of two, so both are aligned to the narrower.
                width = min(len(values), vector.target.size)
                (lane,) = source.indices
                source = Load(vector.buffer, (simplify(op("+", vector.index, lane)),))
                conditions += conjuncts(vector.condition)
            nbytes = width * source.dtype.itemsize
            if nbytes not in COPY_SIZES:
                return None
            needed = [c for c in dict.fromkeys(conditions) if simplify(substitute(c, self._lets), facts) != TRUE]
            target = Load(store.buffer, (simplify(op("+", index, Const(first))),))
            copies.append(replace(start_copy(target, source, nbytes, all_of(needed)), loops=store.loops))
            first += width
        return copies


def _buffers_read(body: Iterable[Stmt]) -> set[Buffer]:
    return {load.buffer for stmt in body for expr in expressions(stmt) for load in loads(expr)}
