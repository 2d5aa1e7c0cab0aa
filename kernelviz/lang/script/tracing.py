"""The tracer, into which a script's statements and builtins emit their IR."""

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
from kernelviz.lang.script.source import ScriptSource
from kernelviz.lang.typing_rules import check_index_arithmetic, check_size
from kernelviz.lang.value import IS_IN_SCRIPT, Value

MAX_STATEMENTS = 50_000
_current: ContextVar[Tracer | None] = ContextVar("tracer", default=None)


class Retrace(BaseException):
    """Raised when a new inference changes statements that were already traced, so that tracing starts again."""


@dataclass
class Inferences:
    """What earlier attempts at tracing one function have inferred, mostly keyed by syntax node."""

    reassigned: set[ast.AST] = field(default_factory=set)  # first assignments of names that are assigned again
    types: dict[object, DType] = field(default_factory=dict)  # the types of variables that had to be widened
    hoisted: dict[ast.AST, dict[str, DType]] = field(default_factory=dict)  # names to declare before a statement
    blocks: dict[int, dict[str, Binding]] = field(default_factory=dict)  # the axes of each launch with a warp array


@dataclass
class CompilationUnit:
    """The state that a script shares with the device functions that it calls."""

    inferred: dict[object, Inferences]  # by device function and argument types
    routines: dict[object, Function] = field(default_factory=dict)  # the traced device functions, by the same key
    sources: dict[ScriptSource, None] = field(default_factory=dict)
    printing: set[str] = field(default_factory=set)  # the names of the device functions that print
    call_stack: list[object] = field(default_factory=list)
    statements_run: int = 0


@dataclass
class OpenLaunch:
    """The launch that is being traced. `open_axes` are the axes of the bound loops around the current statement."""

    number: int
    bindings: dict[str, Binding] = field(default_factory=dict)
    indices: dict[str, LaunchIndex] = field(default_factory=dict)
    open_axes: list[str] = field(default_factory=list)
    writes: dict[frozenset[str], ast.stmt] = field(default_factory=dict)  # the first under each set of open axes
    attributes: LaunchAttributes = field(default_factory=LaunchAttributes)
    needs_block_shape: bool = False


class Tracer:
    """The state of one attempt at tracing a script or a device function.

    `body` is None between launches, where statements are plain Python. `launch` is None there and in device functions.
    """

    def __init__(self, unit: CompilationUnit, inferred: Inferences) -> None:
        self.unit = unit
        self.inferred = inferred
        self.body: list[Stmt] | None = None
        self.launch: OpenLaunch | None = None
        self.statement: ast.stmt | None = None
        self.assigned_name = ""  # the variable that the current statement assigns, if any
        self.facts = Facts()
        self.in_scope: set[Var | Buffer] = set()
        self.temporaries: set[Var] = set()
        self.scratch: list[Buffer] = []
        self.first_use: dict[Buffer, str] = {}
        self.written: set[Buffer] = set()
        self.prints = False
        self._formulas: dict[Var, Expr] = {}  # the definition of each named index
        self._varying: set[Var] = set()  # the loop counters that may differ between threads
        self._versions: Counter[Buffer] = Counter()  # increases whenever a buffer may have changed
        self._reads: dict[int, tuple[Load, int]] = {}  # each read by its id, with its buffer's version at the time

    @contextmanager
    def running(self) -> Iterator[None]:
        """Make this the tracer that builtins use, for the duration of the block."""
        token = _current.set(self)
        script_token = IS_IN_SCRIPT.set(True)
        try:
            yield
        finally:
            IS_IN_SCRIPT.reset(script_token)
            _current.reset(token)

    @contextmanager
    def nested(self, *declared: Var | Buffer, assuming: Expr | None = None) -> Iterator[list[Stmt]]:
        """Open a nested scope, and yield the list that collects its statements."""
        outer = self.body, self.facts, self.in_scope
        self.body = []
        self.in_scope = {*self.in_scope, *declared}
        self.facts = self.facts.assuming(assuming) if assuming else self.facts
        yield self.body
        self.body, self.facts, self.in_scope = outer

    def read(self, element: Load) -> Load:
        """Record that `element` is read here, so that `check` can catch a stale use of it, and return it."""
        if self.body is None:
            raise AlgorithmError(f"{element.buffer.name} is on the GPU, so it is used inside kv.thread_binding loops.")
        self._reads[id(element)] = element, self._versions[element.buffer]
        return element

    def emit(self, stmt: Stmt) -> None:
        """Check a statement, and append it to the current body."""
        if self.body is None:
            raise AlgorithmError("This runs on the GPU, so it belongs inside a kv.thread_binding loop.")
        for expr in expressions(stmt):
            self.check(expr)
        self.body.append(stmt)
        match stmt:
            case Let(var=declared) | Allocate(buffer=declared) | VectorLoad(target=declared):
                self.in_scope.add(declared)
        self._note_accesses(stmt)

    def named(self, expr: Expr, name: str) -> Var:
        """Emit a constant that holds the current value of `expr`, and return its variable."""
        self.check(expr)
        name = unused_name(name, {item.name for item in self.in_scope if item not in self.temporaries})
        var = Var(name, expr.dtype, self.facts.bounds(expr) if expr.dtype is INDEX else None)
        if expr.dtype is INDEX:
            self._formulas[var] = self.expanded(expr)
        self.emit(Let(var, expr))
        return var

    def result_of(self, call: Expr, name: str) -> Value:
        """Emit a call that must be made exactly once and at this point, and return its result."""
        var = self.named(call, name)
        self.temporaries.add(var)
        return Value(var)

    def check(self, expr: Expr) -> None:
        """Raise AlgorithmError if `expr` uses a name that is out of scope, or a read that may have become stale."""
        check_size(expr)
        check_index_arithmetic(expr)
        for node in walk(expr):
            used = node.buffer if isinstance(node, Load) else node
            if isinstance(used, Var | Buffer) and not isinstance(used, Size) and used not in self.in_scope:
                raise AlgorithmError(
                    f"{used.name or 'A tensor'} does not exist here: it belongs to another block or function. "
                    "Pass it as an argument, or assign it to a variable that is set before that block."
                )
            if id(node) not in self._reads:
                continue
            element, version = self._reads[id(node)]
            if version != self._versions[element.buffer]:
                raise AlgorithmError(
                    f"{element.buffer.name} may change between where it is read and where that value is used. "
                    "Assign the value to a variable first; in a helper function, add @kv.device_function."
                )

    def invalidate_reads(self, is_affected: Callable[[Buffer], bool] = lambda buffer: True) -> None:
        """Mark the earlier reads of the affected buffers as stale, as after a barrier or at the start of a loop."""
        self._versions.update(buffer for buffer in self.in_scope if isinstance(buffer, Buffer) and is_affected(buffer))

    def expanded(self, index: Expr) -> Expr:
        """Return `index` with each named index replaced by its definition in loop variables and launch indices."""
        return substitute(index, self._formulas)

    def is_uniform(self, index: Expr) -> bool:
        """Return whether an expanded index is provably the same in every thread of a block."""
        return not loads(index) and all(
            var.dtype is INDEX and var not in self._varying and var.name not in THREAD_AXES for var in variables(index)
        )

    def note_counter(self, var: Var, *bounds: Expr) -> None:
        """Record that a loop's counter may differ between threads, if any of its `bounds` may."""
        if not all(self.is_uniform(self.expanded(bound)) for bound in bounds):
            self._varying.add(var)

    def _note_accesses(self, stmt: Stmt) -> None:
        own = [node for expr in expressions(stmt) for node in walk(expr)]
        calls = [node for node in own if isinstance(node, Call)]
        targets = [element for call in calls for element in call.pointed_at("write", "update")]
        read = [node.buffer for node in own if isinstance(node, Load) and not any(node is t for t in targets)]
        written = [target.buffer for target in targets]
        if isinstance(stmt, Store | VectorStore):
            written.append(stmt.buffer)
        elif isinstance(stmt, VectorLoad):
            read.append(stmt.buffer)
        for buffer in read:
            self.first_use.setdefault(buffer, "read")
        for buffer in written:
            self.first_use.setdefault(buffer, "write")
        self.written.update(written)
        self._versions.update(written)
        if isinstance(stmt, Barrier) or any(isinstance(call.what, SyncWarp) for call in calls):
            self.invalidate_reads(lambda buffer: buffer.scope != "local")
        prints = any(
            isinstance(c.what, Printf) or (isinstance(c.what, Invoke) and c.what.name in self.unit.printing)
            for c in calls
        )
        self.prints |= prints
        if self.launch and self.statement and (prints or any(buffer.scope != "local" for buffer in written)):
            self.launch.writes.setdefault(frozenset(self.launch.open_axes), self.statement)


def current(what: str, *, on_host: bool = False) -> Tracer:
    """Return the tracer of the script being built, or raise an AlgorithmError that names the builtin `what`.

    The builtin must be inside a launch, unless `on_host` is true.
    """
    if (tracer := _current.get()) is None:
        raise AlgorithmError(f"{what} works only inside a function that has @kv.script above it.")
    if tracer.body is None and not on_host:
        raise AlgorithmError(f"{what} runs on the GPU, so it belongs inside a kv.thread_binding loop.")
    return tracer
