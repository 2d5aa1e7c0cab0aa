"""What a script's statements and builtins write their IR into."""

from __future__ import annotations

import ast
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from kernelviz.errors import AlgorithmError
from kernelviz.hardware.attributes import LaunchAttributes
from kernelviz.hardware.limits import THREAD_AXES
from kernelviz.ir.algorithm import unused_name
from kernelviz.ir.bounds import Facts
from kernelviz.ir.calls import Invoke, Printf, SyncWarp
from kernelviz.ir.dtypes import INDEX, DType
from kernelviz.ir.expr import (
    Buffer,
    Call,
    Expr,
    LaunchIndex,
    Load,
    Size,
    Var,
    loads,
    substitute,
    variables,
    walk,
)
from kernelviz.ir.stmt import (
    Allocate,
    Barrier,
    Binding,
    Function,
    Let,
    Stmt,
    Store,
    VectorLoad,
    VectorStore,
    expressions,
)
from kernelviz.lang.script.source import Source
from kernelviz.lang.typing_rules import check_index_arithmetic, check_size
from kernelviz.lang.value import IS_IN_SCRIPT, Value

MAX_STATEMENTS = 50_000
_current: ContextVar[Tracer | None] = ContextVar("tracer", default=None)


class Retrace(BaseException):
    """Something was learnt that changes earlier statements, so the function is run again from its start."""


@dataclass
class Learnt:
    """What earlier runs of one function found out, by the node that it applies to."""

    changing: set[ast.AST] = field(default_factory=set)  # first assignments of names that are assigned again
    types: dict[object, DType] = field(default_factory=dict)  # of variables that had to widen
    declared_before: dict[ast.AST, dict[str, DType]] = field(default_factory=dict)  # names that outlive a statement
    blocks: dict[int, dict[str, Binding]] = field(default_factory=dict)  # of each launch that has a warp buffer


@dataclass
class Unit:
    """What a script shares with the device functions that it calls."""

    learnt: dict[object, Learnt]  # by device function and argument types
    routines: dict[object, Function] = field(default_factory=dict)  # likewise
    sources: dict[Source, None] = field(default_factory=dict)
    printing: set[str] = field(default_factory=set)  # the routines that print
    calling: list[object] = field(default_factory=list)
    statements_run: int = 0


@dataclass
class OpenLaunch:
    number: int
    bindings: dict[str, Binding] = field(default_factory=dict)
    indices: dict[str, LaunchIndex] = field(default_factory=dict)
    open_axes: list[str] = field(default_factory=list)
    writes: dict[frozenset[str], ast.stmt] = field(default_factory=dict)  # the first under each set of axes
    attributes: LaunchAttributes = field(default_factory=LaunchAttributes)
    needs_block_shape: bool = False


class Tracer:
    """`body` is None between launches, where statements are plain Python. A device function has no `launch`."""

    def __init__(self, unit: Unit, learnt: Learnt) -> None:
        self.unit = unit
        self.learnt = learnt
        self.body: list[Stmt] | None = None
        self.launch: OpenLaunch | None = None
        self.statement: ast.stmt | None = None
        self.wanted_name = ""  # of the variable that the statement assigns
        self.facts = Facts()
        self.in_scope: set[Var | Buffer] = set()
        self.temporaries: set[Var] = set()
        self.scratch: list[Buffer] = []
        self.first_use: dict[Buffer, str] = {}
        self.written: set[Buffer] = set()
        self.prints = False
        self._formulas: dict[Var, Expr] = {}
        self._varying: set[Var] = set()
        self._versions: Counter[Buffer] = Counter()
        self._reads: dict[int, tuple[Load, int]] = {}

    @contextmanager
    def running(self) -> Iterator[None]:
        token = _current.set(self)
        script_token = IS_IN_SCRIPT.set(True)
        try:
            yield
        finally:
            IS_IN_SCRIPT.reset(script_token)
            _current.reset(token)

    @contextmanager
    def nested(self, *declared: Var | Buffer, assuming: Expr | None = None) -> Iterator[list[Stmt]]:
        """Gives the list that the statements in this block go into."""
        outer = self.body, self.facts, self.in_scope
        self.body = []
        self.in_scope = {*self.in_scope, *declared}
        self.facts = self.facts.assuming(assuming) if assuming else self.facts
        yield self.body
        self.body, self.facts, self.in_scope = outer

    def read(self, element: Load) -> Value:
        if self.body is None:
            raise AlgorithmError(f"{element.buffer.name} is on the GPU, so it is used inside kv.thread_binding loops.")
        self._reads[id(element)] = element, self._versions[element.buffer]
        return Value(element)

    def emit(self, stmt: Stmt) -> None:
        if self.body is None:
            raise AlgorithmError("This runs on the GPU, so it belongs inside a kv.thread_binding loop.")
        for expr in expressions(stmt):
            self.check(expr)
        self.body.append(stmt)
        if isinstance(stmt, Let | Allocate | VectorLoad):
            made = stmt.var if isinstance(stmt, Let) else stmt.buffer if isinstance(stmt, Allocate) else stmt.target
            self.in_scope.add(made)
        self._note_accesses(stmt)

    def named(self, expr: Expr, name: str) -> Value:
        """`expr`, worked out here and now."""
        self.check(expr)
        name = unused_name(name, {item.name for item in self.in_scope if item not in self.temporaries})
        var = Var(name, expr.dtype, self.facts.bounds(expr) if expr.dtype is INDEX else None)
        if expr.dtype is INDEX:
            self._formulas[var] = self.expanded(expr)
        self.emit(Let(var, expr))
        return Value(var)

    def result_of(self, call: Expr, name: str) -> Value:
        """The value of a call that must happen exactly once, in this place."""
        value = self.named(call, name)
        self.temporaries.update(variables(value._expr))
        return value

    def check(self, expr: Expr) -> None:
        """That `expr` still means here what it meant where it was written."""
        check_size(expr)
        check_index_arithmetic(expr)
        for node in walk(expr):
            used = node.buffer if isinstance(node, Load) else node
            if isinstance(used, Var | Buffer) and not isinstance(used, Size) and used not in self.in_scope:
                raise AlgorithmError(
                    f"{used.name or 'A tensor'} does not exist here: it belongs to another block or function. "
                    "Pass it as an argument, or assign it to a variable that is set before that block."
                )
            if id(node) in self._reads and self._reads[id(node)][1] != self._versions[self._reads[id(node)][0].buffer]:
                raise AlgorithmError(
                    f"{self._reads[id(node)][0].buffer.name} may change between where it is read and where that value "
                    "is used. Assign the value to a variable first; in a helper function, add @kv.device_function."
                )

    def forget_reads(self, is_affected: Callable[[Buffer], bool] = lambda buffer: True) -> None:
        self._versions.update(buffer for buffer in self.in_scope if isinstance(buffer, Buffer) and is_affected(buffer))

    def expanded(self, index: Expr) -> Expr:
        """In terms of loop variables and launch indices."""
        return substitute(index, self._formulas)

    def is_uniform(self, index: Expr) -> bool:
        """Whether an expanded index is the same in every thread of a block."""
        return not loads(index) and all(
            var.dtype is INDEX and var not in self._varying and var.name not in THREAD_AXES for var in variables(index)
        )

    def note_counter(self, var: Var, *bounds: Expr) -> None:
        if not all(self.is_uniform(self.expanded(bound)) for bound in bounds):
            self._varying.add(var)

    def _note_accesses(self, stmt: Stmt) -> None:
        own = [node for expr in expressions(stmt) for node in walk(expr)]
        calls = [node for node in own if isinstance(node, Call)]
        targets = [element for call in calls for element in call.pointed_at("write", "update")]
        read = [node.buffer for node in own if isinstance(node, Load) and not any(node is t for t in targets)]
        written = [t.buffer for t in targets] + ([stmt.buffer] if isinstance(stmt, Store | VectorStore) else [])
        for buffer in [*read, *([stmt.buffer] if isinstance(stmt, VectorLoad) else [])]:
            self.first_use.setdefault(buffer, "read")
        for buffer in written:
            self.first_use.setdefault(buffer, "write")
        self.written.update(written)
        self._versions.update(written)
        if isinstance(stmt, Barrier) or any(isinstance(call.what, SyncWarp) for call in calls):
            self.forget_reads(lambda buffer: buffer.scope != "local")
        prints = any(
            isinstance(c.what, Printf) or (isinstance(c.what, Invoke) and c.what.name in self.unit.printing)
            for c in calls
        )
        self.prints |= prints
        if self.launch and self.statement and (prints or any(buffer.scope != "local" for buffer in written)):
            self.launch.writes.setdefault(frozenset(self.launch.open_axes), self.statement)


def current(what: str, *, on_host: bool = False) -> Tracer:
    """The tracer of the running script, for the builtin `what`. With `on_host`, it may be between launches."""
    if (tracer := _current.get()) is None:
        raise AlgorithmError(f"{what} works only inside a function that has @kv.script above it.")
    if tracer.body is None and not on_host:
        raise AlgorithmError(f"{what} runs on the GPU, so it belongs inside a kv.thread_binding loop.")
    return tracer
