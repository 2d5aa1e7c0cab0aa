"""Statement nodes, and the functions that hold them.

Statements compare by identity, so that each can be mapped to its own line of CUDA.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from kernelviz.hardware.limits import BLOCK_AXES, THREAD_AXES, Dim3
from kernelviz.ir.expr import Buffer, Call, Expr, Extent, Size, Var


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
    alignment: int = 16  # of a shared buffer, in bytes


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
class Do:
    """Makes a call for its effect."""

    call: Call


@dataclass(frozen=True, slots=True, eq=False)
class Comment:
    """Our own words for the reader. Never holds a user's text."""

    text: str


Stmt: TypeAlias = Let | Allocate | Store | VectorLoad | VectorStore | For | If | Barrier | Do | Comment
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
    double_buffered: Mapping[Buffer, Var] = field(default_factory=dict)  # each with the loop that alternates its halves
    prefetches: bool = False  # then its global loads must stay where they are written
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


def statements(body: Body) -> list[Stmt]:
    """Every statement, parents first."""
    found: list[Stmt] = []
    for stmt in body:
        found.append(stmt)
        if isinstance(stmt, (For, If)):
            found += statements(nested(stmt))
    return found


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
    if type(stmt) is Let:
        return (stmt.value,)
    if type(stmt) is For:
        return stmt.start, stmt.stop
    if type(stmt) is Store:
        return (*stmt.indices, stmt.value)
    if type(stmt) is If:
        return (stmt.condition,)
    if type(stmt) is VectorLoad:
        return stmt.index, stmt.condition
    if type(stmt) is VectorStore:
        return (stmt.index, *stmt.values)
    if type(stmt) is Do:
        return (stmt.call,)
    return (stmt.initial,) if type(stmt) is Allocate and stmt.initial else ()


def map_own_expressions(stmt: Stmt, change: Callable[[Expr], Expr]) -> Stmt:
    old = expressions(stmt)
    new = tuple(map(change, old))
    if all(map(operator.is_, old, new)):
        return stmt
    if type(stmt) is Let:
        return Let(stmt.var, new[0])
    if type(stmt) is For:
        return For(stmt.var, new[0], new[1], stmt.body, stmt.unroll, stmt.is_vector)
    if type(stmt) is Store:
        return Store(stmt.buffer, new[:-1], new[-1])
    if type(stmt) is If:
        return If(new[0], stmt.body, stmt.otherwise)
    if type(stmt) is VectorLoad:
        return VectorLoad(stmt.target, stmt.buffer, *new)
    if type(stmt) is VectorStore:
        return VectorStore(stmt.buffer, new[0], new[1:])
    if type(stmt) is Do:
        assert type(new[0]) is Call
        return Do(new[0])
    assert type(stmt) is Allocate
    return replace(stmt, initial=new[0])


def map_statements(body: Body, change: Callable[[Stmt], Stmt]) -> Body:
    """Apply `change` to every statement, children first."""

    def visit(inner: Body) -> Body:
        return tuple([change(map_bodies(stmt, visit) if isinstance(stmt, (For, If)) else stmt) for stmt in inner])

    return visit(body)
