"""Run a lowered function on the machine. Each node becomes a closure over whole batches of threads."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from kernelviz.errors import SimulationLimitError
from kernelviz.hardware.warp import SHUFFLE_INTRINSICS
from kernelviz.ir.expr import (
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
    Jump,
    Let,
    PythonLine,
    Stmt,
    Store,
    VectorLoad,
    VectorStore,
    While,
    ends_in_return,
    jumps_out_of,
    nested,
    nodes,
    statements,
)
from kernelviz.sim.flow.endless import report_endless
from kernelviz.sim.ir.calls import call_step
from kernelviz.sim.ir.calls.registry import Evaluate
from kernelviz.sim.ir.jumps import Jumps
from kernelviz.sim.ir.loops import LoopWatch, steering_buffers
from kernelviz.sim.ir.steps import count_steps, own_steps
from kernelviz.sim.machine import float_rules, index_checks, poison, warp_calls
from kernelviz.sim.machine.lanes import Lanes, Mask, both, narrowed
from kernelviz.sim.machine.local import LocalBuffer
from kernelviz.sim.machine.machine import Machine
from kernelviz.sim.machine.memory import SharedBuffer
from kernelviz.sim.machine.poison import Poisoned
from kernelviz.sim.machine.restart import Need, StartAgain
from kernelviz.sim.machine.widening import widened_operation

_Execute = Callable[[Mask], None]
Routine = Callable[[Sequence[Any], Sequence[Lanes], Mask], Lanes]  # takes the arrays and the scalars
_NO_OFFSET = np.intp(0)
_MOST_REMEMBERED_OFFSETS = 1024


class IrEngine:
    """Runs one function, a batch at a time."""

    def __init__(
        self, function: Function, line_of: Mapping[Stmt, int], machine: Machine, arguments: Mapping[str, Any]
    ) -> None:
        # A script's loops may depend on its data, so its work is known only once it has run.
        self.steps = None if function.is_script else count_steps(function.body)
        self._first_steps = sum(map(own_steps, statements(function.body))) if function.is_script else 0
        self.shared_bytes = function.shared_bytes
        self.local_bytes = sum(buffer.nbytes for buffer in function.allocations("local"))
        self.machine = machine
        self._line_of = line_of
        self._values: dict[Var, Lanes] = {var: arguments[var.name] for var in function.scalars}
        self.buffers: dict[Buffer, Any] = {buffer: arguments[buffer.name] for buffer in function.parameters}
        self.alive: Mask = None  # the threads that have not returned
        self._owners: dict[Buffer, Mask] = {}
        self._vectors: dict[Buffer, list[Lanes]] = {}
        self._axes: set[LaunchIndex] = set()
        self._shared = function.allocations("shared")
        calls = (node for part in (function, *function.routines) for node in nodes(part.body) if isinstance(node, Call))
        self._updated = {element.buffer for call in calls for element in call.pointed_at("update")}
        self._discarded: Expr | None = None
        self._jumps = Jumps()
        self._results: list[Lanes] = []  # of each device function that is running
        self._routines: dict[str, Routine] = {}
        self._is_in_routine = True
        for routine in function.routines:
            self._routines[routine.name] = self._routine(routine)
        self._is_in_routine = False
        self._body = self._block(function.body)

    def run_batch(self) -> None:
        batch = self.machine.batch
        self._values.update({axis: batch.axes[axis.name].astype(axis.dtype.numpy) for axis in self._axes})
        for buffer in self._shared:
            self.buffers[buffer] = SharedBuffer(buffer.name, buffer.dtype.numpy, (buffer.size,), buffer.nbytes, batch)
        self.alive = None
        self._jumps = Jumps()
        self.machine.steps += self._first_steps
        self._body(None)

    def routine(self, name: str) -> Routine:
        return self._routines[name]

    def discards(self, call: Call) -> bool:
        """Whether the call that is being turned into a closure is a statement, so that nothing uses its result."""
        return call is self._discarded

    def members(self, name: str, named: Expr, line: int) -> Evaluate:
        """The lane mask of a warp-wide call, checked."""
        machine = self.machine
        value = self.expr(named, line)

        def run(mask: Mask) -> Lanes:
            members = machine.defined(value(mask), mask, f"names the lanes of {name} with", line)
            warp_calls.check_members(machine, name, members, mask, self.alive, line)
            return members

        return run

    def _routine(self, function: Function) -> Routine:
        body = self._block(function.body)
        steps = sum(map(own_steps, statements(function.body)))
        variables = (*function.scalars, *function.sizes)
        nothing = function.result and function.result.numpy.type(0)

        def run(arrays: Sequence[Any], scalars: Sequence[Lanes], mask: Mask) -> Lanes:
            self.buffers.update(zip(function.parameters, arrays, strict=True))
            self._values.update(zip(variables, scalars, strict=True))
            self.machine.steps += steps
            self._results.append(nothing)
            with self._jumps.ending_here("return"):
                body(mask)
            return self._results.pop()

        return run

    def _block(self, body: Body) -> _Execute:
        steps = [self._statement(s, self._line_of[s]) for s in body if not isinstance(s, Comment | PythonLine)]

        def run(mask: Mask) -> None:
            for step in steps:
                step(mask)

        def run_until_all_have_left(mask: Mask) -> None:
            for step in steps:
                step(mask)
                if (mask := self._jumps.remaining(mask)) is False:
                    return

        return run_until_all_have_left if jumps_out_of(body) else run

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
                position = self.expr(index, line)
                values = [self.expr(expr, line) for expr in exprs]
                return lambda mask: self.machine.store(
                    self.buffers[buffer], position(mask), [v(mask) for v in values], mask, line
                )
            case For():
                return self._loop(stmt, line)
            case While():
                return self._while(stmt, line)
            case Jump():
                return self._jump(stmt, line)
            case If():
                return self._branch(stmt, line)
            case Do(call):
                self._discarded = call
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
        if buffer.scope != "local":
            return self.expr(index, line)
        offset = Op("*", (index, Const(buffer.dtype.itemsize, index.dtype)), index.dtype)
        return self.expr(offset, line) if _reaches_out(offset) else self._remembered(offset, line)

    def _remembered(self, offset: Expr, line: int) -> Evaluate:
        """A register tile asks for the same few offsets again and again, so keep those that all threads share."""
        compute = self.expr(offset, line)
        values = self._values
        variables = [node for node in walk(offset) if isinstance(node, Var)]
        known: dict[tuple[Any, ...], Lanes] = {}

        def run(mask: Mask) -> Lanes:
            key = tuple([values[var] for var in variables])
            for value in key:
                if not isinstance(value, np.integer):
                    return compute(mask)
            if (result := known.get(key)) is None:
                result = compute(mask)
                if len(known) < _MOST_REMEMBERED_OFFSETS:
                    known[key] = result
            return result

        return run

    def _store(self, stmt: Store, line: int) -> _Execute:
        buffer = stmt.buffer
        buffers = self.buffers
        position = self.position(buffer, stmt.indices, line)
        value = self.expr(stmt.value, line)
        if buffer.scope == "local":
            return lambda mask: buffers[buffer].store(
                position(mask), value(mask), mask, line, is_everyone=mask is self._owners.get(buffer, False)
            )
        return lambda mask: self.machine.store(buffers[buffer], position(mask), [value(mask)], mask, line)

    def _vector_load(self, stmt: VectorLoad, line: int) -> _Execute:
        position = self.expr(stmt.index, line)
        condition = self.expr(stmt.condition, line)
        dtype = stmt.target.dtype.numpy
        count = stmt.target.size
        self._vectors[stmt.target] = []

        def run(mask: Mask) -> None:
            verdict = condition(mask)
            values = [dtype.type(0)] * count
            if (taken := narrowed(mask, verdict)) is not False:
                loaded = self.machine.load(self.buffers[stmt.buffer], position(taken), dtype, taken, line, count)
                values = loaded if taken is mask else [poison.select(verdict, value, values[0]) for value in loaded]
            self._vectors[stmt.target] = values

        return run

    def _loop(self, stmt: For, line: int) -> _Execute:
        machine = self.machine
        var = stmt.var
        values = self._values
        turn = self._turn(stmt, line)
        bounds = [self.expr(bound, line) for bound in (stmt.start, stmt.stop)]
        stride = None if isinstance(stmt.step, Const) else self.expr(stmt.step, line)
        goes_on = operator.gt if stmt.counts_down else operator.lt
        dtype = var.dtype.numpy
        constant = dtype.type(stmt.step.value if isinstance(stmt.step, Const) else 0)
        has_jumps = bool(jumps_out_of(stmt.body))

        def run(mask: Mask) -> None:
            counter, end = (machine.defined(bound(mask), mask, "loops up to", line) for bound in bounds)
            step = machine.defined(stride(mask), mask, "steps by", line).astype(dtype) if stride else constant
            counter = counter.astype(dtype)
            if stride and not has_jumps and (stuck := both(mask, (step == 0) & goes_on(counter, end))).any():
                report_endless(machine, stuck, line)
            while (going := narrowed(mask, goes_on(counter, end))) is not False:
                values[var] = counter
                if (mask := turn(going)) is False:
                    return
                counter = counter + step

        return self._ending_jumps(stmt, run)

    def _while(self, stmt: While, line: int) -> _Execute:
        condition = self.expr(stmt.condition, line)
        turn = self._turn(stmt, line)
        steering = steering_buffers(stmt)

        def run(mask: Mask) -> None:
            watch = LoopWatch(self.machine, steering, self.buffers)
            while mask is not False:
                if watch.repeats(mask):
                    self._stop_endless(steering, mask, line)
                going = narrowed(mask, self.machine.defined(condition(mask), mask, "decides a loop with", line))
                mask = False if going is False else turn(going)

        return self._ending_jumps(stmt, run)

    def _stop_endless(self, steering: list[Buffer], mask: Mask, line: int) -> NoReturn:
        """This engine runs one statement at a time, so threads outside the loop stand still while it waits for them."""
        awaited = [self.buffers[buffer] for buffer in steering if buffer.scope != "local" and buffer in self._updated]
        if awaited and mask is not None and both(self.alive, ~mask).any():
            need = Need("switch between threads", self.machine.launch.name)
            if need not in self.machine.options.needs:
                raise StartAgain(need)
            raise SimulationLimitError(
                f"The loop at line {line} waits for another thread to change {awaited[0].name}, and the IR engine "
                "cannot switch to that thread. The PTX engine can, and it needs NVRTC."
            )
        report_endless(self.machine, mask, line, awaited)

    def _turn(self, loop: For | While, line: int) -> Callable[[Mask], Mask]:
        """Runs the body once, and gives the threads that are still in the loop."""
        body = self._block(loop.body)
        has_jumps = bool(jumps_out_of(loop.body))
        steps = sum(map(own_steps, statements(loop.body))) + (own_steps(loop) if isinstance(loop, While) else 1)

        def run(mask: Mask) -> Mask:
            body(mask)
            self.machine.spend(steps, mask, line)
            if not has_jumps:
                return mask
            self._jumps.end_turn()
            return self._jumps.remaining(mask)

        return run

    def _ending_jumps(self, loop: For | While, execute: _Execute) -> _Execute:
        def run(mask: Mask) -> None:
            with self._jumps.ending_here("break", "continue"):
                execute(mask)

        return run if jumps_out_of(loop.body) else execute

    def _jump(self, stmt: Jump, line: int) -> _Execute:
        value = stmt.value and self.expr(stmt.value, line)
        ends_thread = stmt.kind == "return" and not self._is_in_routine

        def run(mask: Mask) -> None:
            if value:
                result = value(mask)
                self._results[-1] = result if mask is None else poison.select(mask, result, self._results[-1])
            if ends_thread:
                self.alive = both(self.alive, ~self.machine.batch.active(mask))
            self._jumps.take(stmt.kind, mask)

        return run

    def _branch(self, stmt: If, line: int) -> _Execute:
        condition = self.expr(stmt.condition, line)
        while inner := _only_branch_in(stmt):  # an undefined outer condition matters only where the inner one holds
            condition = _short_circuit(operator.and_, condition, self.expr(inner.condition, self._line_of[inner]))
            stmt = inner
        inside = statements(nested(stmt))
        sides = [(self._block(body), side) for body, side in ((stmt.body, True), (stmt.otherwise, False)) if body]
        if ends_in_return(stmt.otherwise):  # first, or a barrier on the other side would miss those threads
            sides.reverse()
        assigned = {inner.buffer for inner in inside if isinstance(inner, Store | VectorStore)}
        is_decisive = (
            any(buffer.scope != "local" for buffer in assigned)
            or any(isinstance(inner, Barrier | Jump) for inner in inside)
            or any(isinstance(n, Shuffle) or (isinstance(n, Call) and not n.what.is_pure) for n in nodes(nested(stmt)))
        )

        def run(mask: Mask) -> None:
            verdict = condition(mask)
            if is_decisive:
                verdict = self.machine.defined(verdict, mask, "decides a store, barrier or shuffle with", line)
            for body, side in sides:
                if (taken := narrowed(mask, poison.plain(verdict) if side else ~poison.plain(verdict))) is not False:
                    body(taken)
            if type(verdict) is Poisoned:
                for buffer in assigned & self.buffers.keys():
                    self.buffers[buffer].taint(verdict.origin if mask is None else np.where(mask, verdict.origin, 0))

        return run

    def _barrier(self, mask: Mask, line: int) -> None:
        machine = self.machine
        if mask is not None and (missing := both(self.alive, mask.any(axis=1, keepdims=True) & ~mask)).any():
            machine.reporter.divergent_barrier(mask, missing, line, None)
        machine.barrier(mask)

    def expr(self, expr: Expr, line: int) -> Evaluate:
        match expr:
            case Const():
                number = expr.dtype.numpy.type(expr.value)
                if number != number and number.itemsize == 2:
                    number = float_rules.NANS[number.dtype]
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
            case Op("and" | "or", (a, b)) if _reaches_out(b):
                return _short_circuit(OPERATIONS[expr.name], self.expr(a, line), self.expr(b, line))
            case Op():
                return self._operation(expr, line)
        raise AssertionError(f"{type(expr).__name__} should have been lowered")

    def _operation(self, expr: Op, line: int) -> Evaluate:
        target = expr.dtype.numpy
        if _is_multiply_add(expr) and not self.machine.widening:
            return self._multiply_add(expr, line)
        function: Any = (lambda value: convert(value, target)) if expr.name == "cast" else OPERATIONS[expr.name]
        function = float_rules.as_on_gpu(expr.name, function, expr.args[0].dtype.numpy, target)
        if self.machine.widening:
            function = widened_operation(self.machine.widening, expr, function)
        first, *rest = (self.expr(arg, line) for arg in expr.args)
        if not rest:
            return lambda mask: poison.apply(function, first(mask))
        (second,) = rest
        if index_checks.may_divide_by_zero(expr):
            second = index_checks.as_divisor(self.machine, second, line)

        def run(mask: Mask) -> Lanes:
            a, b = first(mask), second(mask)
            return poison.apply(function, a, b) if type(a) is Poisoned or type(b) is Poisoned else function(a, b)

        return run

    def _multiply_add(self, expr: Op, line: int) -> Evaluate:
        total, product = expr.args
        assert isinstance(product, Op)
        operands = [self.expr(arg, line) for arg in (total, *product.args)]
        return lambda mask: poison.apply(float_rules.multiply_add, *[operand(mask) for operand in operands])

    def _load(self, expr: Load, line: int) -> Evaluate:
        buffer = expr.buffer
        buffers = self.buffers
        dtype = expr.dtype.numpy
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
            yes = narrowed(mask, poison.plain(verdict))
            no = narrowed(mask, ~poison.plain(verdict))
            if yes is False or no is False:
                return poison.apply(lambda value, _: value, if_true(mask) if no is False else if_false(mask), verdict)
            return poison.select(verdict, if_true(yes), if_false(no))

        return run

    def _shuffle(self, expr: Shuffle, line: int) -> Evaluate:
        machine = self.machine
        width = np.intp(expr.width)
        named = self.members(SHUFFLE_INTRINSICS[expr.mode], expr.mask, line)
        value = self.expr(expr.value, line)
        operand = self.expr(expr.operand, line)
        return lambda mask: warp_calls.shuffle(
            machine, expr.mode, named(mask), value(mask), operand(mask), width, mask, line
        )[0]


def _is_multiply_add(expr: Op) -> bool:
    is_float_sum = expr.name == "+" and expr.dtype.numpy == np.float32
    return is_float_sum and isinstance(expr.args[1], Op) and expr.args[1].name == "*"


def _only_branch_in(stmt: If) -> If | None:
    """The `if` that is all of this one's body, if neither has an `else`."""
    body = [inner for inner in stmt.body if not isinstance(inner, Comment | PythonLine)]
    if stmt.otherwise or len(body) != 1 or not isinstance(body[0], If) or body[0].otherwise:
        return None
    return body[0]


def _short_circuit(combine: Callable[..., Lanes], first: Evaluate, second: Evaluate) -> Evaluate:
    """`&&` or `||`: only the threads that `first` may leave open work out `second`."""

    def run(mask: Mask) -> Lanes:
        verdict = first(mask)
        is_open = poison.plain(verdict) if combine is operator.and_ else ~poison.plain(verdict)
        if type(verdict) is Poisoned:
            is_open = is_open | (verdict.origin != 0)
        if (going := narrowed(mask, is_open)) is False:
            return verdict
        return poison.apply(combine, verdict, second(going))

    return run


def _reaches_out(expr: Expr) -> bool:
    return any(isinstance(node, Load | Shuffle | Call) or index_checks.may_divide_by_zero(node) for node in walk(expr))
