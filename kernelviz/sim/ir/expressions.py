"""Turn the expressions of lowered IR into closures, each of which computes a value for a whole group of threads."""

from __future__ import annotations

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np

from kernelviz.ir.expr import Buffer, Call, Const, Expr, Load, Op, Select, Shuffle, Var, variables, walk
from kernelviz.ir.operations import OPERATIONS, convert, evaluate
from kernelviz.sim.flow.graph import Registers
from kernelviz.sim.flow.scheduler import Scheduler
from kernelviz.sim.machine import float_rules, index_checks, poison
from kernelviz.sim.machine.lanes import Lanes, Mask, narrowed, uniform
from kernelviz.sim.machine.poison import Poisoned, RegisterValue
from kernelviz.sim.machine.widening import widened_operation

Evaluate = Callable[[Registers, Mask], RegisterValue]  # computes an expression for the threads in the mask
EvaluateDefined = Callable[[Registers, Mask], Lanes]

_NO_OFFSET = uniform(0, np.intp)
_MOST_REMEMBERED_OFFSETS = 1024


class ExpressionCompiler(ABC):
    """Compiles the expressions of one function. Its variables are in registers, and its arrays in `buffers`."""

    def __init__(self, scheduler: Scheduler[Any], buffers: dict[Buffer, Any], arrays: Mapping[Buffer, Buffer]) -> None:
        """`arrays` has the caller's array for each array parameter of a device function."""
        self.scheduler = scheduler
        self.machine = scheduler.machine
        self.buffers = buffers
        self._arrays = arrays
        self.names: list[Hashable] = []  # of each register: a variable, or (array, position) for a loaded vector
        self._slots: dict[Hashable, int] = {}  # of the names in scope
        self._slots_read: set[int] = set()  # by the statement that is being compiled

    @abstractmethod
    def _call(self, call: Call | Shuffle, line: int) -> Evaluate: ...

    def array(self, buffer: Buffer) -> Buffer:
        """Return the key in `buffers` of the array that this function calls `buffer`."""
        return self._arrays.get(buffer, buffer)

    def slot(self, name: Hashable) -> int:
        """Return the slot of the register called `name`, which is made when it is first used."""
        return self._slots[name] if name in self._slots else self.declare(name)

    def declare(self, name: Hashable) -> int:
        """Return the slot of a new register, which hides any earlier one of that name."""
        self._slots[name] = len(self.names)
        self.names.append(name)
        return self._slots[name]

    def expr(self, expr: Expr, line: int) -> Evaluate:
        match expr:
            case Const():
                number = expr.dtype.numpy.type(expr.value)
                if number != number and number.itemsize == 2:
                    number = float_rules.NANS[number.dtype]
                return lambda _r, _mask: number
            case Var():
                return self._register(self.slot(expr))
            case Load():
                return self._load(expr, line)
            case Select():
                return self._select(expr, line)
            case Call() | Shuffle():
                return self._call(expr, line)
            case Op("and" | "or", (a, b)) if _does_more_than_compute(b):
                return short_circuit(OPERATIONS[expr.name], self.expr(a, line), self.expr(b, line))
            case Op():
                return self._operation(expr, line)
        raise AssertionError(f"{type(expr).__name__} should have been lowered")

    def position(self, buffer: Buffer, indices: tuple[Expr, ...], line: int) -> Evaluate:
        """Compile an element's place: its index in a global or shared array, or its byte offset in a local one."""
        if not indices:
            return lambda _r, _mask: _NO_OFFSET
        (index,) = indices
        if buffer.scope != "local":
            return self.expr(index, line)
        offset = Op("*", (index, Const(buffer.dtype.itemsize, index.dtype)), index.dtype)
        return self.expr(offset, line) if _does_more_than_compute(offset) else self._remembered(offset, line)

    def defined(self, value: Evaluate, use: str, line: int) -> EvaluateDefined:
        """Return `value` with a check that it is not undefined. `use` says what a thread does with it."""
        machine = self.machine
        return lambda r, mask: machine.defined(value(r, mask), mask, use, line)

    def _register(self, slot: int) -> Evaluate:
        self._slots_read.add(slot)
        return lambda r, _mask: r[slot]

    def _remembered(self, offset: Expr, line: int) -> Evaluate:
        """Compile `offset` with a cache of the results that all threads share, since a register tile repeats a few."""
        compute = self.expr(offset, line)
        used = variables(offset)
        if not used:
            constant = compute([], None)
            return lambda _r, _mask: constant
        if any(var.dtype.is_float for var in used):  # 0.0 and -0.0 would be one key
            return compute
        key_of = operator.itemgetter(*map(self.slot, used))
        known: dict[Any, RegisterValue] = {}

        def run(r: Registers, mask: Mask) -> RegisterValue:
            try:
                return known[key_of(r)]
            except TypeError:  # an array, which differs between threads, has no hash
                return compute(r, mask)
            except KeyError:
                result = compute(r, mask)
                if len(known) < _MOST_REMEMBERED_OFFSETS:
                    known[key_of(r)] = result
                return result

        return run

    def _operation(self, expr: Op, line: int) -> Evaluate:
        target = expr.dtype.numpy
        if _is_multiply_add(expr) and not self.machine.widening:
            return self._multiply_add(expr, line)
        function: Callable[..., Lanes]
        function = (lambda value: convert(value, target)) if expr.name == "cast" else OPERATIONS[expr.name]
        function = float_rules.as_on_gpu(expr.name, function, expr.args[0].dtype.numpy, target)
        if self.machine.widening:
            function = widened_operation(self.machine.widening, expr, function)
        first = self.expr(expr.args[0], line)
        if len(expr.args) == 1:
            return lambda r, mask: poison.apply(function, first(r, mask))
        second = (self._divisor if index_checks.may_divide_by_zero(expr) else self.expr)(expr.args[1], line)

        def run(r: Registers, mask: Mask) -> RegisterValue:
            a, b = first(r, mask), second(r, mask)
            return poison.apply(function, a, b) if type(a) is Poisoned or type(b) is Poisoned else function(a, b)

        return run

    def _divisor(self, expr: Expr, line: int) -> Evaluate:
        value = self.expr(expr, line)

        def run(r: Registers, mask: Mask) -> RegisterValue:
            divisor = value(r, mask)
            index_checks.check_divisor(self.machine, divisor, mask, line)
            return divisor

        return run

    def _multiply_add(self, expr: Op, line: int) -> Evaluate:
        addend, product = expr.args
        assert isinstance(product, Op)
        total, a, b = (self.expr(arg, line) for arg in (addend, *product.args))
        return lambda r, mask: poison.apply(float_rules.multiply_add, total(r, mask), a(r, mask), b(r, mask))

    def _load(self, expr: Load, line: int) -> Evaluate:
        if (expr.buffer, 0) in self._slots:
            return self._register(self._slots[expr.buffer, int(evaluate(expr.indices[0], {}))])
        buffer = self.array(expr.buffer)
        buffers = self.buffers
        machine = self.machine
        dtype = expr.dtype.numpy
        position = self.position(buffer, expr.indices, line)
        if buffer.scope == "local":
            return lambda r, mask: buffers[buffer].load(position(r, mask), dtype, mask, line)
        return lambda r, mask: machine.load(buffers[buffer], position(r, mask), dtype, mask, line)[0]

    def _select(self, expr: Select, line: int) -> Evaluate:
        """Compile `condition ? a : b`. Each thread computes only its own side, under a mask and with no branch."""
        condition, if_true, if_false = (self.expr(e, line) for e in (expr.condition, expr.if_true, expr.if_false))

        def run(r: Registers, mask: Mask) -> RegisterValue:
            verdict = condition(r, mask)
            yes = narrowed(mask, poison.plain(verdict))
            no = narrowed(mask, ~poison.plain(verdict))
            if yes is False or no is False:
                side = if_true if no is False else if_false
                return poison.apply(lambda value, _: value, side(r, mask), verdict)
            return poison.select(verdict, if_true(r, yes), if_false(r, no))

        return run


def short_circuit(combine: Callable[..., Lanes], first: Evaluate, second: Evaluate) -> Evaluate:
    """Return `&&` or `||` of two closures. Only the threads whose result `first` leaves open compute `second`."""

    def run(r: Registers, mask: Mask) -> RegisterValue:
        verdict = first(r, mask)
        is_open = poison.plain(verdict) if combine is operator.and_ else ~poison.plain(verdict)
        if type(verdict) is Poisoned:
            is_open = is_open | (verdict.origin != 0)
        undecided = narrowed(mask, is_open)
        return verdict if undecided is False else poison.apply(combine, verdict, second(r, undecided))

    return run


def _is_multiply_add(expr: Op) -> bool:
    is_float_sum = expr.name == "+" and expr.dtype.numpy == np.float32
    return is_float_sum and isinstance(expr.args[1], Op) and expr.args[1].name == "*"


def _does_more_than_compute(expr: Expr) -> bool:
    """Return whether `expr` may access memory, make a call or have a finding."""
    return any(isinstance(node, Load | Shuffle | Call) or index_checks.may_divide_by_zero(node) for node in walk(expr))
