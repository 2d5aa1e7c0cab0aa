"""Trace a script's statements. Between launches they run as plain Python, and within a launch each emits IR."""

from __future__ import annotations

import ast
import itertools
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kernelviz.errors import AlgorithmError
from kernelviz.ir.dtypes import BOOL, DType, as_dtype
from kernelviz.ir.expr import TRUE, Const, Expr, op
from kernelviz.ir.stmt import For, If, Jump, JumpKind, PythonLine, Stmt, While
from kernelviz.lang.script.arrays import Array
from kernelviz.lang.script.expressions import compiled
from kernelviz.lang.script.loops import Range, ThreadBinding, counter_of
from kernelviz.lang.script.source import ScriptSource
from kernelviz.lang.script.tracing import MAX_STATEMENTS, Tracer
from kernelviz.lang.script.variables import Variables
from kernelviz.lang.value import Value, expr_of

_UPDATES: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
    ast.LShift: operator.lshift,
    ast.RShift: operator.rshift,
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
    ast.BitXor: operator.xor,
    ast.MatMult: operator.matmul,
}


class StatementTracer:
    """An interpreter of one function's statements, with a subclass for scripts and one for device functions.

    A method that traces statements returns the jump that every thread took out of them, or None.
    """

    def __init__(self, source: ScriptSource, tracer: Tracer) -> None:
        self.source = source
        self.tracer = tracer
        self.variables = Variables(source, tracer)
        self.inside: list[str] = []  # innermost last: "if", "loop", "python loop" or "bound loop"

    def bound_loop(self, node: ast.For, binding: ThreadBinding) -> JumpKind | None:
        """Trace a loop over `kv.thread_binding`."""
        raise NotImplementedError

    def returned(self, value: Any) -> Expr | None:
        """Return the IR for the value of a `return` statement, or None if it has no value."""
        raise NotImplementedError

    def run(self, nodes: list[ast.stmt]) -> JumpKind | None:
        """Trace statements in order, until one of them jumps."""
        tracer = self.tracer
        for node in nodes:
            with self.source.locating_errors(node):
                tracer.statement = node
                tracer.assigned_name = ""
                self._count_statement()
                if tracer.body is not None:
                    tracer.emit(self.source.line_of(node))
                    self.variables.declare_hoisted(node)
                if jump := self._statement(node):
                    return jump
        return None

    def value(self, node: ast.expr, is_condition: bool = False) -> Any:
        """Evaluate an expression, or its truth if `is_condition`."""
        return eval(compiled(node, self.source.file, is_condition), self.variables)

    @contextmanager
    def block(self, node: ast.stmt, kind: str) -> Iterator[None]:
        """Enter the body of `node`, which within a launch has a scope of its own."""
        self.inside.append(kind)
        if self.tracer.body is None:
            yield
        else:
            with self.variables.block(node, kind):
                yield
        self.inside.pop()

    def _count_statement(self) -> None:
        self.tracer.unit.statements_run += 1
        if self.tracer.unit.statements_run > MAX_STATEMENTS:
            raise AlgorithmError(
                f"The script exceeds the limit of {MAX_STATEMENTS:,} statements here. A loop between launches, or over "
                "a Python list, is unrolled when the script is built: check that it ends, or use range inside a launch."
            )

    def _statement(self, node: ast.stmt) -> JumpKind | None:
        match node:
            case ast.Expr(value):
                self.value(value)
            case ast.Assign(targets, value):
                self._assign(targets, value)
            case ast.AnnAssign(ast.Name(name) as target, annotation, value):
                self._declare(name, target, as_dtype(self.value(annotation)), value)
            case ast.AugAssign():
                self._update(node)
            case ast.If():
                return self._if(node)
            case ast.For() | ast.While() if node.orelse:
                raise AlgorithmError(
                    "A loop in a script cannot have an `else`. Keep a variable that says how it ended."
                )
            case ast.For():
                return self._for(node)
            case ast.While():
                return self._while(node)
            case ast.Return(value):
                result = self.returned(None if value is None else self.value(value))
                if self.tracer.body is not None:
                    self.tracer.emit(Jump("return", result))
                return "return"
            case ast.Break() | ast.Continue():
                return self._leave_loop("break" if isinstance(node, ast.Break) else "continue")
            case ast.Assert(test, message):
                if not self._static_condition(test, "`assert`"):
                    raise AlgorithmError(f"The assertion fails. {self.value(message) if message else ''}".strip())
            case ast.Raise(error) if error and not {"if", "loop"} & set(self.inside):
                raise self.value(error)
            case ast.Pass():
                pass
            case _:
                hint = " Define it outside, with @kv.device_function." if isinstance(node, ast.FunctionDef) else ""
                raise AlgorithmError(
                    f"A script cannot have this kind of statement.{hint} It has assignments, calls, `if`, `for`, "
                    "`while`, `break`, `continue` and `return`."
                )
        return None

    def _static_condition(self, test: ast.expr, what: str) -> bool:
        """Evaluate a condition that must be known when the script is built."""
        outcome = self.value(test, is_condition=True)
        if not isinstance(outcome, bool):
            raise AlgorithmError(f"{what} is decided when the script is built, so it cannot depend on {outcome}.")
        return outcome

    # Assignments.

    def _assign(self, targets: list[ast.expr], node: ast.expr) -> None:
        first = targets[0]
        self.tracer.assigned_name = first.id if isinstance(first, ast.Name) else ""
        value = self.value(node)
        if self.tracer.body is not None and (len(targets) > 1 or _reads_what_it_sets(first, node)):
            value = self.variables.snapshot(value, "next")  # as in `a, b = b, a`
        for target in targets:
            self._bind(target, value, self.variables.assign)

    def _bind(self, target: ast.expr, value: Any, to_name: Callable[[str, Any, ast.AST], None]) -> None:
        """Assign `value` to a name (through `to_name`), to an element, or to a tuple of such targets."""
        match target:
            case ast.Name(name):
                to_name(name, value, target)
            case ast.Subscript(container, key):
                self._checked_container(container)[self.value(key)] = value
            case ast.Tuple(parts) | ast.List(parts):
                items = list(value)
                if len(items) != len(parts):
                    raise AlgorithmError(f"There are {len(parts)} names here for {len(items)} values.")
                for part, item in zip(parts, items, strict=True):
                    self._bind(part, item, to_name)
            case _:
                raise AlgorithmError("A script can assign to a name, or to an element of an array.")

    def _checked_container(self, node: ast.expr) -> Any:
        container = self.value(node)
        if self.tracer.body is not None and not isinstance(container, Array):
            raise AlgorithmError(f"A thread cannot change a Python {type(container).__name__}. Use kv.local.")
        return container

    def _declare(self, name: str, target: ast.Name, dtype: DType, value: ast.expr | None) -> None:
        if value:
            self.variables.assign(name, self.value(value), target, dtype)
        else:
            self.variables.declare(name, None, dtype, None)

    def _update(self, node: ast.AugAssign) -> None:
        combine = _UPDATES[type(node.op)]
        target = node.target
        if isinstance(target, ast.Subscript):
            container = self._checked_container(target.value)
            key = self.value(target.slice)
            operand = self.value(node.value)
            container[key] = combine(container[key], operand)
        elif isinstance(target, ast.Name):
            self.variables.assign(target.id, combine(self.variables[target.id], self.value(node.value)), target)
        else:
            self._bind(target, None, self.variables.assign)

    # Branches and loops.

    def _if(self, node: ast.If) -> JumpKind | None:
        tracer = self.tracer
        outcome: bool | Value
        if tracer.body is None:
            outcome = self._static_condition(node.test, "An `if` between launches")
        else:
            outcome = self.value(node.test, is_condition=True)
        if not isinstance(outcome, Value):
            return self.run(node.body if outcome else node.orelse)
        condition = expr_of(outcome)
        sides = []
        tracer.emit(If(condition, ()))  # checked now, before its branches store anything
        for nodes, assumed in ((node.body, condition), (node.orelse, op("not", condition))):
            with tracer.nested(assuming=assumed) as body, self.block(node, "if"):
                self.run(nodes)
            sides.append(without_unused_line_marks(body))
        assert tracer.body
        tracer.body[-1] = If(condition, *sides)
        return None

    def _for(self, node: ast.For) -> JumpKind | None:
        tracer = self.tracer
        iterable = self.value(node.iter)
        if isinstance(iterable, range) and tracer.body is not None:
            iterable = Range(iterable.start, iterable.stop, iterable.step) if iterable else ()
        if not isinstance(iterable, Range | ThreadBinding):
            return self._unrolled_loop(node, iter(iterable))
        if not isinstance(node.target, ast.Name):
            raise AlgorithmError("This loop yields one number in each iteration, so it takes one name.")
        if isinstance(iterable, ThreadBinding):
            return self.bound_loop(node, iterable)
        if tracer.body is None:
            raise AlgorithmError("A loop between launches is unrolled when the script is built, so it needs numbers.")
        var, start, stop, step = counter_of(tracer, node.target.id, iterable.terms)
        tracer.emit(For(var, start, stop, (), step=step))
        tracer.invalidate_reads()
        in_range = op(">" if isinstance(step, Const) and step.value < 0 else "<", var, stop)
        with tracer.nested(var, assuming=in_range) as body, self.block(node, "loop"):
            self.variables.bind_loop_variable(var.name, Value(var))
            self.run(node.body)
        tracer.body[-1] = For(var, start, stop, without_unused_line_marks(body), iterable.unroll, step=step)
        return None

    def _while(self, node: ast.While) -> JumpKind | None:
        tracer = self.tracer
        if tracer.body is None:
            return self._unrolled_loop(
                node, iter(lambda: self._static_condition(node.test, "A `while` between launches"), False)
            )
        tracer.invalidate_reads()
        with tracer.nested() as body:
            outcome = self.value(node.test, is_condition=True)
            condition = Const(outcome, BOOL) if isinstance(outcome, bool) else expr_of(outcome)
            tracer.emit(If(op("not", condition), (Jump("break"),)))
            if len(body) == 1:
                body.clear()
            else:  # the condition makes a call, which must be made again in each iteration
                condition = TRUE
            with self.block(node, "loop"):
                self.run(node.body)
        tracer.body.append(While(condition, without_unused_line_marks(body)))
        return None

    def _unrolled_loop(self, node: ast.For | ast.While, items: Iterator[Any]) -> JumpKind | None:
        """Trace a loop over Python values, by tracing its body once for each of them."""
        for item in items:
            self._count_statement()
            with self.block(node, "python loop"):
                if isinstance(node, ast.For):
                    self._bind(node.target, item, lambda name, value, _: self._bind_loop_variable(name, value))
                jump = self.run(node.body)
            if jump in ("break", "return"):
                return None if jump == "break" else jump
        return None

    def _bind_loop_variable(self, name: str, value: Any) -> None:
        self.variables.bind_loop_variable(
            name, value if self.tracer.body is None else self.variables.snapshot(value, name)
        )

    def _leave_loop(self, kind: JumpKind) -> JumpKind:
        loop = next(enclosing for enclosing in reversed(self.inside) if enclosing != "if")
        if loop == "bound loop":
            raise AlgorithmError(f"Each iteration of a bound loop is its own thread. Use `return` for `{kind}`.")
        if loop == "loop":
            self.tracer.emit(Jump(kind))
        elif self.inside[-1] == "if":
            raise AlgorithmError(f"A loop over Python values is unrolled, so a thread cannot `{kind}` it. Use range.")
        return kind


def without_unused_line_marks(body: list[Stmt]) -> tuple[Stmt, ...]:
    """Return `body` without the `PythonLine` marks of the lines that emitted no statement."""
    return tuple(
        stmt
        for stmt, after in itertools.zip_longest(body, body[1:])
        if not (isinstance(stmt, PythonLine) and isinstance(after, PythonLine | None))
    )


def _reads_what_it_sets(target: ast.expr, value: ast.expr) -> bool:
    """Return whether an assignment to several targets may overwrite a value before it has been read."""
    if not isinstance(target, ast.Tuple | ast.List):
        return False
    set_names, read_names = ({n.id for n in ast.walk(side) if isinstance(n, ast.Name)} for side in (target, value))
    return bool(set_names & read_names) or any(isinstance(part, ast.Subscript) for part in target.elts)
