"""Statement nodes, and the functions that hold them.

Statements compare by identity, so that each can be mapped to its own line of CUDA.

Statements record which of a schedule's loops they come from, and every pass keeps that record (see `loops_of`). A `For`
or a `Let` has it on its variable. A statement that stands for a loop's iterations without a `For`, such as a vector
access, has it in `loops`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

from kernelviz.hardware.attributes import LaunchAttributes
from kernelviz.hardware.limits import BLOCK_AXES, THREAD_AXES, Dim3
from kernelviz.ir.dtypes import DType
from kernelviz.ir.expr import TRUE, Buffer, Call, Const, Expr, Extent, LoopId, Size, Var, walk

JumpKind = Literal["return", "break", "continue"]
_ONE = Const(1)


@dataclass(frozen=True, slots=True, eq=False)
class Let:
    """A declaration of `var`, which has `value` for the rest of the enclosing body."""

    var: Var
    value: Expr


@dataclass(frozen=True, slots=True, eq=False)
class Allocate:
    """A declaration of a shared or local buffer, for the rest of the enclosing body. A scalar may be initialised."""

    buffer: Buffer
    initial: Expr | None = None
    dynamic_offset: int | None = None  # bytes into dynamic shared memory
    alignment: int = 16  # of a shared buffer, in bytes


@dataclass(frozen=True, slots=True, eq=False)
class Store:
    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr
    loops: tuple[LoopId, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class VectorLoad:
    """One wide load from `index` into the new local array `target`. Where `condition` fails, it gives zeros."""

    target: Buffer
    buffer: Buffer
    index: Expr
    condition: Expr
    is_aligned: bool = True  # whether that is proved, since a script may use any index
    loops: tuple[LoopId, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class VectorStore:
    """One wide store of `values` to consecutive elements from `index`."""

    buffer: Buffer
    index: Expr
    values: tuple[Expr, ...]
    loops: tuple[LoopId, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class For:
    """A loop of `var` from `start` up to, but not including, `stop`. Only a constant `step` may be negative."""

    var: Var
    start: Expr
    stop: Expr
    body: Body
    unroll: int | None = None  # 0 unrolls it whole; None leaves it to the compiler
    is_vector: bool = False
    step: Expr = _ONE

    @property
    def counts_down(self) -> bool:
        return type(self.step) is Const and self.step.value < 0


@dataclass(frozen=True, slots=True, eq=False)
class While:
    condition: Expr
    body: Body


@dataclass(frozen=True, slots=True, eq=False)
class Jump:
    kind: JumpKind
    value: Expr | None = None  # what a device function returns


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
    """A call that is made for its effect."""

    call: Call
    loops: tuple[LoopId, ...] = ()


@dataclass(frozen=True, slots=True, eq=False)
class Comment:
    """A comment in the printed CUDA. It never holds a user's text."""

    text: str


@dataclass(frozen=True, slots=True, eq=False)
class PythonLine:
    """A marker of the line of a script that the statements after it come from. It is not printed."""

    function: str
    number: int  # in its file or cell
    text: str


Nest: TypeAlias = For | While | If
Stmt: TypeAlias = Let | Allocate | Store | VectorLoad | VectorStore | Nest | Jump | Barrier | Do | Comment | PythonLine
NESTS = (For, While, If)
Body: TypeAlias = tuple[Stmt, ...]


@dataclass(frozen=True, slots=True)
class Binding:
    """The loop that is bound to a component of `blockIdx` or `threadIdx`."""

    loop: str
    extent: Extent
    is_reduction: bool


@dataclass(frozen=True, slots=True, eq=False)
class Function:
    """A `__global__` function, or a script's device function, which has no `bindings`.

    Its C parameters are the buffers, the scalars and then the sizes. A schedule's function writes only its last buffer.
    """

    name: str
    parameters: tuple[Buffer, ...]
    bindings: Mapping[str, Binding]
    body: Body
    sizes: tuple[Size, ...] = ()
    private: frozenset[Buffer] = frozenset()  # shared buffers of which each thread reads only what it wrote
    double_buffered: Mapping[Buffer, Var] = field(default_factory=dict)  # each with the loop that alternates its halves
    prefetches: bool = False  # if so, its global loads must not be moved
    dynamic_shared_bytes: int = 0
    written: frozenset[str] | None = None  # the buffers that a script's function writes
    scalars: tuple[Var, ...] = ()
    result: DType | None = None
    routines: tuple[Function, ...] = ()  # the script's device functions, each before those that call it
    pipelined: frozenset[Buffer] = frozenset()  # those of `double_buffered` whose stages cp.async fills
    attributes: LaunchAttributes = field(default_factory=LaunchAttributes)

    @property
    def output(self) -> Buffer:
        return self.parameters[-1]

    @property
    def is_script(self) -> bool:
        return self.written is not None

    def writes(self, buffer: Buffer) -> bool:
        return buffer is self.output if self.written is None else buffer.name in self.written

    @property
    def grid(self) -> Dim3:
        return self._extents(BLOCK_AXES)

    @property
    def block(self) -> Dim3:
        return self._extents(THREAD_AXES)

    @property
    def threads(self) -> int:
        return math.prod(self.block)

    @property
    def shared_bytes(self) -> int:
        """The shared memory of one block, whether static or dynamic."""
        return self.dynamic_shared_bytes or sum(buffer.nbytes for buffer in self.allocations("shared"))

    def allocations(self, scope: str) -> list[Buffer]:
        return [s.buffer for s in statements(self.body) if isinstance(s, Allocate) and s.buffer.scope == scope]

    def _extents(self, axes: tuple[str, ...]) -> Dim3:
        x, y, z = (self.bindings[axis].extent if axis in self.bindings else 1 for axis in axes)
        return x, y, z


def statements(body: Body) -> list[Stmt]:
    """Return every statement in `body`, with each loop or branch before the statements inside it."""
    found: list[Stmt] = []
    for stmt in body:
        found.append(stmt)
        if isinstance(stmt, NESTS):
            found += statements(nested(stmt))
    return found


def nested(stmt: Nest) -> Body:
    return stmt.body + stmt.otherwise if isinstance(stmt, If) else stmt.body


def loops_of(stmt: Stmt) -> tuple[LoopId, ...]:
    """Return the schedule's loops whose index `stmt` declares, or whose iterations it runs."""
    if isinstance(stmt, Let | For):
        return stmt.var.loops
    return stmt.loops if isinstance(stmt, Store | VectorLoad | VectorStore | Do) else ()


def map_bodies(stmt: Stmt, change: Callable[[Body], Body]) -> Stmt:
    if isinstance(stmt, If):
        return If(stmt.condition, change(stmt.body), change(stmt.otherwise))
    if isinstance(stmt, For):
        return For(stmt.var, stmt.start, stmt.stop, change(stmt.body), stmt.unroll, stmt.is_vector, stmt.step)
    return While(stmt.condition, change(stmt.body)) if isinstance(stmt, While) else stmt


def expressions(stmt: Stmt) -> tuple[Expr, ...]:
    """Return the expressions of `stmt` itself, without those of the statements inside it."""
    if type(stmt) is Let:
        return (stmt.value,)
    if type(stmt) is For:
        return (stmt.start, stmt.stop) if type(stmt.step) is Const else (stmt.start, stmt.stop, stmt.step)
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
    if type(stmt) is While:
        return (stmt.condition,)
    if type(stmt) is Jump:
        return (stmt.value,) if stmt.value else ()
    return (stmt.initial,) if type(stmt) is Allocate and stmt.initial else ()


def map_own_expressions(stmt: Stmt, change: Callable[[Expr], Expr]) -> Stmt:
    old = expressions(stmt)
    new = tuple(map(change, old))
    if all(map(operator.is_, old, new)):
        return stmt
    if type(stmt) is Let:
        return Let(stmt.var, new[0])
    if type(stmt) is For:
        return For(stmt.var, new[0], new[1], stmt.body, stmt.unroll, stmt.is_vector, (*new, stmt.step)[2])
    if type(stmt) is Store:
        return Store(stmt.buffer, new[:-1], new[-1], stmt.loops)
    if type(stmt) is If:
        return If(new[0], stmt.body, stmt.otherwise)
    if type(stmt) is VectorLoad:
        return VectorLoad(stmt.target, stmt.buffer, new[0], new[1], stmt.is_aligned, stmt.loops)
    if type(stmt) is VectorStore:
        return VectorStore(stmt.buffer, new[0], new[1:], stmt.loops)
    if type(stmt) is Do:
        assert type(new[0]) is Call
        return Do(new[0], stmt.loops)
    if type(stmt) is While:
        return While(new[0], stmt.body)
    if type(stmt) is Jump:
        return Jump(stmt.kind, new[0])
    assert type(stmt) is Allocate
    return replace(stmt, initial=new[0])


def map_statements(body: Body, change: Callable[[Stmt], Stmt]) -> Body:
    """Return `body` with `change` applied to every statement, innermost first."""

    def visit(inner: Body) -> Body:
        return tuple([change(map_bodies(stmt, visit) if isinstance(stmt, NESTS) else stmt) for stmt in inner])

    return visit(body)


def nodes(body: Body) -> list[Expr]:
    """Return every node of every expression in `body`."""
    return [node for stmt in statements(body) for expr in expressions(stmt) for node in walk(expr)]


def ends_in_return(body: Body) -> bool:
    """Return whether no path through `body` reaches its end."""
    match body[-1] if body else None:
        case If(_, taken, otherwise):
            return ends_in_return(taken) and ends_in_return(otherwise)
        case While(condition, inner):
            return condition == TRUE and "break" not in jumps_out_of(inner)
        case last:
            return isinstance(last, Jump) and last.kind == "return"


def jumps_out_of(body: Body) -> set[JumpKind]:
    """Return the kinds of jump by which control can leave `body`."""
    found: set[JumpKind] = {stmt.kind for stmt in body if isinstance(stmt, Jump)}
    for stmt in body:
        if isinstance(stmt, NESTS):
            inner = jumps_out_of(nested(stmt))
            found |= inner if isinstance(stmt, If) else inner & {"return"}
    return found
