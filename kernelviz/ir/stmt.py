"""Statement nodes, and the functions that hold them.

Statements compare by identity, so that each can be mapped to its own line of CUDA.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TypeAlias

from kernelviz.hardware.limits import BLOCK_AXES, THREAD_AXES, Dim3
from kernelviz.ir.expr import Buffer, Expr, Extent, Size, Var


@dataclass(frozen=True, slots=True, eq=False)
class Let:
    """Names a value for the rest of the enclosing body."""

    var: Var
    value: Expr


@dataclass(frozen=True, slots=True, eq=False)
class Allocate:
    """Declares a shared or local buffer for the rest of the enclosing body. A scalar can start at `initial`."""

    buffer: Buffer
    initial: Expr | None = None
    dynamic_offset: int | None = None  # bytes into dynamic shared memory


@dataclass(frozen=True, slots=True, eq=False)
class Store:
    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr


@dataclass(frozen=True, slots=True, eq=False)
class VectorLoad:
    """Declares the local array `target`, and fills it in one access from `index` on: with zeros unless `condition`."""

    target: Buffer
    buffer: Buffer
    index: Expr
    condition: Expr


@dataclass(frozen=True, slots=True, eq=False)
class VectorStore:
    buffer: Buffer
    index: Expr
    values: tuple[Expr, ...]


@dataclass(frozen=True, slots=True, eq=False)
class For:
    """Runs `var` from `start` up to, but not including, `stop`."""

    var: Var
    start: Expr
    stop: Expr
    body: Body
    unroll: int | None = None  # 0 unrolls it whole; None leaves it to the compiler
    is_vector: bool = False


@dataclass(frozen=True, slots=True, eq=False)
class If:
    condition: Expr
    body: Body
    otherwise: Body = ()


@dataclass(frozen=True, slots=True, eq=False)
class Barrier:
    """`__syncthreads()`."""


@dataclass(frozen=True, slots=True, eq=False)
class Comment:
    """Our own words for the reader. Never holds a user's text."""

    text: str


Stmt: TypeAlias = Let | Allocate | Store | VectorLoad | VectorStore | For | If | Barrier | Comment
Body: TypeAlias = tuple[Stmt, ...]


@dataclass(frozen=True, slots=True)
class Binding:
    """The loop that a launch axis stands for."""

    loop: str
    extent: Extent
    is_reduction: bool


@dataclass(frozen=True, slots=True, eq=False)
class Function:
    """One `__global__` function. It writes `output`, its last parameter."""

    name: str
    parameters: tuple[Buffer, ...]
    bindings: Mapping[str, Binding]
    body: Body
    sizes: tuple[Size, ...] = ()  # further parameters, after the buffers
    private: frozenset[Buffer] = frozenset()  # shared buffers of which each thread reads only what it wrote
    dynamic_shared_bytes: int = 0

    @property
    def output(self) -> Buffer:
        return self.parameters[-1]

    @property
    def grid(self) -> Dim3:
        return self._extents(BLOCK_AXES)

    @property
    def block(self) -> Dim3:
        return self._extents(THREAD_AXES)

    @property
    def threads(self) -> int:
        return math.prod(self.block)

    def allocations(self, scope: str) -> list[Buffer]:
        return [s.buffer for s in statements(self.body) if isinstance(s, Allocate) and s.buffer.scope == scope]

    def _extents(self, axes: tuple[str, ...]) -> Dim3:
        x, y, z = (self.bindings[axis].extent if axis in self.bindings else 1 for axis in axes)
        return x, y, z


def statements(body: Body) -> Iterator[Stmt]:
    """Every statement, parents first."""
    for stmt in body:
        yield stmt
        if isinstance(stmt, For | If):
            yield from statements(nested(stmt))


def nested(stmt: For | If) -> Body:
    return stmt.body + stmt.otherwise if isinstance(stmt, If) else stmt.body


def map_bodies(stmt: Stmt, change: Callable[[Body], Body]) -> Stmt:
    if isinstance(stmt, If):
        return If(stmt.condition, change(stmt.body), change(stmt.otherwise))
    return (
        For(stmt.var, stmt.start, stmt.stop, change(stmt.body), stmt.unroll, stmt.is_vector)
        if isinstance(stmt, For)
        else stmt
    )


def expressions(stmt: Stmt) -> tuple[Expr, ...]:
    """The statement's own expressions, without those of its body."""
    match stmt:
        case Let():
            return (stmt.value,)
        case Store():
            return (*stmt.indices, stmt.value)
        case VectorLoad():
            return stmt.index, stmt.condition
        case VectorStore():
            return (stmt.index, *stmt.values)
        case For():
            return stmt.start, stmt.stop
        case If():
            return (stmt.condition,)
        case Allocate(initial=initial) if initial is not None:
            return (initial,)
    return ()


def map_own_expressions(stmt: Stmt, change: Callable[[Expr], Expr]) -> Stmt:
    match stmt:
        case Let():
            return Let(stmt.var, change(stmt.value))
        case Store():
            return Store(stmt.buffer, tuple(map(change, stmt.indices)), change(stmt.value))
        case VectorLoad():
            return VectorLoad(stmt.target, stmt.buffer, change(stmt.index), change(stmt.condition))
        case VectorStore():
            return VectorStore(stmt.buffer, change(stmt.index), tuple(map(change, stmt.values)))
        case For():
            return For(stmt.var, change(stmt.start), change(stmt.stop), stmt.body, stmt.unroll, stmt.is_vector)
        case If():
            return If(change(stmt.condition), stmt.body, stmt.otherwise)
        case Allocate(initial=initial) if initial is not None:
            return replace(stmt, initial=change(initial))
    return stmt


def map_statements(body: Body, change: Callable[[Stmt], Stmt]) -> Body:
    """Apply `change` to every statement, children first."""
    return tuple(change(map_bodies(stmt, lambda inner: map_statements(inner, change))) for stmt in body)
