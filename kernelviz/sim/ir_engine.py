"""Run a lowered function on the machine. Each node becomes a closure over whole batches of threads."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from kernelviz.hardware.warp import SHUFFLE_INTRINSICS
from kernelviz.ir.bounds import Facts
from kernelviz.ir.expr import (
    FALSE,
    TRUE,
    Buffer,
    Call,
    Const,
    Expr,
    LaunchIndex,
    Load,
    Op,
    Select,
    Shuffle,
    Var,
    loads,
    variables,
    walk,
)
from kernelviz.ir.operations import OPERATIONS, convert, evaluate
from kernelviz.ir.stmt import (
    Allocate,
    Barrier,
    Body,
    Comment,
    Do,
    For,
    Function,
    If,
    Let,
    Stmt,
    Store,
    VectorLoad,
    VectorStore,
    expressions,
    nested,
    statements,
)
from kernelviz.sim import poison, warp_calls
from kernelviz.sim.calls import call_step
from kernelviz.sim.calls.registry import Evaluate
from kernelviz.sim.lanes import Lanes, Mask, narrowed
from kernelviz.sim.local import LocalBuffer
from kernelviz.sim.machine import Machine
from kernelviz.sim.memory import Region, SharedBuffer
from kernelviz.sim.pace import ACCESS_STEPS
from kernelviz.sim.poison import Poisoned

_Execute = Callable[[Mask], None]
_NO_OFFSET = np.intp(0)


def count_steps(body: Body) -> int:
    """The most steps that one thread takes through `body`."""
    return sum(
        _own_steps(stmt) + (trip_count(stmt) * count_steps(nested(stmt)) if isinstance(stmt, For | If) else 0)
        for stmt in body
    )


def trip_count(stmt: For | If) -> int:
    """The most times that its body runs."""
    if isinstance(stmt, If):
        return 1
    if not variables(stmt.start) and not variables(stmt.stop):
        return int(evaluate(stmt.stop, {}) - evaluate(stmt.start, {}))
    return Facts().bounds(stmt.var).high - Facts().bounds(stmt.var).low + 1


def _own_steps(stmt: Stmt) -> int:
    def cost(node: Expr | Stmt) -> int:
        if isinstance(node, Load | Store | VectorLoad | VectorStore):
            return (
                2 if node.buffer.scope == "local" else ACCESS_STEPS * (2 if isinstance(node, Load | VectorLoad) else 4)
            )
        if isinstance(node, Call):
            return node.what.steps
        return 8 * ACCESS_STEPS if isinstance(node, Shuffle) else int(not isinstance(node, Const | Var))

    return cost(stmt) + sum(cost(node) for expr in expressions(stmt) for node in walk(expr))


class IrEngine:
    """Runs one function, a batch at a time."""

    def __init__(
        self, function: Function, line_of: Mapping[Stmt, int], machine: Machine, arguments: Mapping[str, Region]
    ) -> None:
        self.steps: int | None = count_steps(function.body)
        self.shared_bytes = sum(buffer.nbytes for buffer in function.allocations("shared"))
        self.machine, self._line_of = machine, line_of
        self._values: dict[Var, Lanes] = {}
        self.buffers: dict[Buffer, Any] = {buffer: arguments[buffer.name] for buffer in function.parameters}
        self.alive: Mask = None  # the threads that have not returned
        self._owners: dict[Buffer, Mask] = {}
        self._vectors: dict[Buffer, list[Lanes]] = {}
        self._axes: set[LaunchIndex] = set()
        self._shared = function.allocations("shared")
        self._body = self._block(function.body)

    def run_batch(self) -> None:
        batch = self.machine.batch
        self._values.update({axis: batch.axes[axis.name].astype(axis.dtype.numpy) for axis in self._axes})
        for buffer in self._shared:
            self.buffers[buffer] = SharedBuffer(buffer.name, buffer.dtype.numpy, (buffer.size,), buffer.nbytes, batch)
        self._body(None)

    def _block(self, body: Body) -> _Execute:
        steps = [self._statement(stmt, self._line_of[stmt]) for stmt in body if not isinstance(stmt, Comment)]

        def run(mask: Mask) -> None:
            for step in steps:
                step(mask)

        return run

    def _statement(self, stmt: Stmt, line: int) -> _Execute:
        match stmt:
            case Let(var, expr):
                value = self.expr(expr, line)
                return lambda mask: self._values.__setitem__(var, value(mask))
            case Allocate():
                return self._allocate(stmt, line)
            case Store():
                return self._store(stmt, line)
            case VectorLoad():
                return self._vector_load(stmt, line)
            case VectorStore(buffer, index, exprs):
                position, values = self.expr(index, line), [self.expr(expr, line) for expr in exprs]
                return lambda mask: self.machine.store(
                    self.buffers[buffer], position(mask), [v(mask) for v in values], mask, line
                )
            case For():
                return self._loop(stmt, line)
            case If():
                return self._branch(stmt, line)
            case Do(call):
                return self.expr(call, line)
            case Barrier():
                return lambda mask: self._barrier(mask, line)
        raise AssertionError(f"cannot run {type(stmt).__name__}")

    def _allocate(self, stmt: Allocate, line: int) -> _Execute:
        buffer = stmt.buffer
        initial = stmt.initial and self._store(Store(buffer, (), stmt.initial), line)

        def run(mask: Mask) -> None:
            if buffer.scope == "local":
                self.buffers[buffer] = LocalBuffer(self.machine, buffer.name, buffer.nbytes, buffer.dtype.itemsize)
                self._owners[buffer] = mask
            if initial:
                initial(mask)

        return run

    def position(self, buffer: Buffer, indices: tuple[Expr, ...], line: int) -> Evaluate:
        """An index into a global or shared buffer, or a byte offset into a local one."""
        if not indices:
            return lambda _: _NO_OFFSET
        (index,) = indices
        scale = Const(buffer.dtype.itemsize, index.dtype)
        return self.expr(Op("*", (index, scale), index.dtype) if buffer.scope == "local" else index, line)

    def _store(self, stmt: Store, line: int) -> _Execute:
        buffer, buffers = stmt.buffer, self.buffers
        position, value = self.position(buffer, stmt.indices, line), self.expr(stmt.value, line)
        if buffer.scope == "local":
            return lambda mask: buffers[buffer].store(
                position(mask), value(mask), mask, line, is_everyone=mask is self._owners[buffer]
            )
        return lambda mask: self.machine.store(buffers[buffer], position(mask), [value(mask)], mask, line)

    def _vector_load(self, stmt: VectorLoad, line: int) -> _Execute:
        position, condition = self.expr(stmt.index, line), self.expr(stmt.condition, line)
        dtype, count = stmt.target.dtype.numpy, stmt.target.size
        self._vectors[stmt.target] = []

        def run(mask: Mask) -> None:
            verdict, values = condition(mask), [dtype.type(0)] * count
            if (taken := narrowed(mask, verdict)) is not False:
                loaded = self.machine.load(self.buffers[stmt.buffer], position(taken), dtype, taken, line, count)
                values = loaded if taken is mask else [poison.select(verdict, value, values[0]) for value in loaded]
            self._vectors[stmt.target] = values

        return run

    def _loop(self, stmt: For, line: int) -> _Execute:
        machine, var, values = self.machine, stmt.var, self._values
        start, stop, body = self.expr(stmt.start, line), self.expr(stmt.stop, line), self._block(stmt.body)
        steps = 1 + sum(_own_steps(inner) for inner in statements(stmt.body))

        def run(mask: Mask) -> None:
            counter, end = (machine.defined(bound(mask), mask, "loops up to", line) for bound in (start, stop))
            while (going := narrowed(mask, counter < end)) is not False:
                values[var] = counter
                body(going)
                machine.spend(steps, going, line)
                counter = counter + 1

        return run

    def _branch(self, stmt: If, line: int) -> _Execute:
        condition, body = self.expr(stmt.condition, line), self._block(stmt.body)
        otherwise, inside = self._block(stmt.otherwise), list(statements(nested(stmt)))
        assigned = {inner.buffer for inner in inside if isinstance(inner, Store | VectorStore)}
        has_effects = (
            any(buffer.scope != "local" for buffer in assigned)
            or any(isinstance(inner, Barrier | Do) for inner in inside)
            or any(isinstance(node, Shuffle) for inner in inside for e in expressions(inner) for node in walk(e))
        )

        def run(mask: Mask) -> None:
            verdict = condition(mask)
            if has_effects:
                verdict = self.machine.defined(verdict, mask, "decides a store, barrier or shuffle with", line)
            if (taken := narrowed(mask, poison.plain(verdict))) is not False:
                body(taken)
            if stmt.otherwise and (taken := narrowed(mask, ~poison.plain(verdict))) is not False:
                otherwise(taken)
            if type(verdict) is Poisoned:
                for buffer in assigned & self.buffers.keys():
                    self.buffers[buffer].taint(verdict.origin if mask is None else np.where(mask, verdict.origin, 0))

        return run

    def _barrier(self, mask: Mask, line: int) -> None:
        machine = self.machine
        if mask is not None and (missing := mask.any(axis=1, keepdims=True) & ~mask).any():
            machine.reporter.divergent_barrier(mask, missing, line, None)
        machine.barrier(mask)

    def expr(self, expr: Expr, line: int) -> Evaluate:
        match expr:
            case Const():
                number = expr.dtype.numpy.type(expr.value)
                return lambda _: number
            case Var():
                if isinstance(expr, LaunchIndex):
                    self._axes.add(expr)
                values = self._values
                return lambda _: values[expr]
            case Load():
                return self._load(expr, line)
            case Select():
                return self._select(expr, line)
            case Call():
                return call_step(expr, self, line)
            case Shuffle():
                return self._shuffle(expr, line)
            case Op("and", (a, b)) if loads(b):
                return self._select(Select(a, b, FALSE), line)
            case Op("or", (a, b)) if loads(b):
                return self._select(Select(a, TRUE, b), line)
            case Op():
                return self._operation(expr, line)
        raise AssertionError(f"{type(expr).__name__} should have been lowered")

    def _operation(self, expr: Op, line: int) -> Evaluate:
        target = expr.dtype.numpy
        function: Any = (lambda value: convert(value, target)) if expr.name == "cast" else OPERATIONS[expr.name]
        first, *rest = (self.expr(arg, line) for arg in expr.args)
        if not rest:
            return lambda mask: poison.apply(function, first(mask))
        (second,) = rest

        def run(mask: Mask) -> Lanes:
            a, b = first(mask), second(mask)
            return poison.apply(function, a, b) if type(a) is Poisoned or type(b) is Poisoned else function(a, b)

        return run

    def _load(self, expr: Load, line: int) -> Evaluate:
        buffer, buffers, dtype = expr.buffer, self.buffers, expr.dtype.numpy
        position = self.position(buffer, expr.indices, line)
        if buffer in self._vectors:
            lane = int(evaluate(expr.indices[0], {}))
            return lambda _: self._vectors[buffer][lane]
        if buffer.scope == "local":
            return lambda mask: buffers[buffer].load(position(mask), dtype, mask, line)
        return lambda mask: self.machine.load(buffers[buffer], position(mask), dtype, mask, line)[0]

    def _select(self, expr: Select, line: int) -> Evaluate:
        condition, if_true, if_false = (self.expr(e, line) for e in (expr.condition, expr.if_true, expr.if_false))

        def run(mask: Mask) -> Lanes:
            verdict = condition(mask)
            yes, no = narrowed(mask, poison.plain(verdict)), narrowed(mask, ~poison.plain(verdict))
            if yes is False or no is False:
                return poison.apply(lambda value, _: value, if_true(mask) if no is False else if_false(mask), verdict)
            return poison.select(verdict, if_true(yes), if_false(no))

        return run

    def _shuffle(self, expr: Shuffle, line: int) -> Evaluate:
        machine, width = self.machine, np.intp(expr.width)
        named, value, operand = (self.expr(e, line) for e in (expr.mask, expr.value, expr.operand))

        def run(mask: Mask) -> Lanes:
            members = machine.defined(named(mask), mask, "names a shuffle's lanes with", line)
            warp_calls.check_members(machine, SHUFFLE_INTRINSICS[expr.mode], members, mask, None, line)
            return warp_calls.shuffle(machine, expr.mode, members, value(mask), operand(mask), width, mask, line)[0]

        return run
