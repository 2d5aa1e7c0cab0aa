"""Prepare each launch of a schedule to run alone, with NumPy standing in for the launches before it."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from kernelviz.check.reference import Reference
from kernelviz.errors import SimulationLimitError
from kernelviz.ir.algorithm import buffers_read, definition_of
from kernelviz.ir.expr import Buffer, loads
from kernelviz.ir.stmt import Body, For, Function, If, VectorLoad, expressions, nested
from kernelviz.program.program import Program
from kernelviz.program.seeded_inputs import seeded_input
from kernelviz.run import sampling
from kernelviz.run.arguments import ArrayArgument
from kernelviz.run.call import KernelCall
from kernelviz.run.sampling import Cost
from kernelviz.run.work import terms_per_element
from kernelviz.sim.ir.steps import count_steps, trip_count
from kernelviz.sim.machine import pace
from kernelviz.sim.machine.lanes import Array
from kernelviz.sim.machine.sources import ArraySource, GivenArray

_CHEAP_ELEMENT = 8  # an element computed from this many values costs no more than the kernel's own load of it
_MOST_REPEATED = 1021  # a prime, so that no usual stride meets the same value again
_VALUES_PER_LOOKUP = 4000  # what Python spends each time that one tensor's formula reads another tensor
_VALUES_TO_KEEP = 4  # what remembering an element costs
_SHORTEST_SUM = 16
# A sample does not hold a large array whole, so each load from one may have to fetch a page.
_LARGE_ARRAY = 2**24
_STEPS_PER_FETCH = 200
_MOST_SCATTERED_LOADS = 2**20


class StageSample(NamedTuple):
    """Some blocks of one launch, with arguments on which they can run alone."""

    call: KernelCall
    position: int
    blocks: Sequence[int]
    note: str = ""  # how the call's program differs from the kernel that is being checked

    @property
    def output(self) -> Buffer:
        return _function(self.call.program, self.position).output


class StageInputs:
    """Gives each launch of a schedule its arguments. NumPy spends about `budget` on earlier launches' tensors.

    A tensor that would cost more gets stand-in values, and the launch is checked on those. With `is_compared`, the
    partial sums of an rfactor always get their true values, since the algorithm does not know of them.
    """

    def __init__(self, call: KernelCall, budget: float = math.inf, *, is_compared: bool = False) -> None:
        self._is_compared = is_compared
        self._program = call.program
        self._parameters = {name: array.parameter for name, array in call.arrays.items()}
        self._inputs = input_sources(call)
        self._reference = Reference(self._inputs, has_bounds=False)
        self._most_values = budget * sampling.VALUES_PER_STEP
        self._values_per_launch = self._most_values / len(call.launches)

    def call_for(self, position: int, program: Program | None = None) -> KernelCall:
        """Return a call on which the launch at `position` can run alone. `program` replaces the schedule's own."""
        program = program or self._program
        function = _function(program, position)
        read = [buffer for buffer in function.parameters[:-1] if buffer.definition]
        partial_sums = _partial_sums(self._program, function) if self._is_compared else []
        # All inputs are given, since the reference may need one that the function does not read, as after rfactor.
        contents = self._inputs | {buffer.name: self._computed(buffer) for buffer in read if buffer not in partial_sums}
        for buffer in partial_sums:
            reference = Reference(dict(contents), has_bounds=False)
            contents[buffer.name] = _FromReference(buffer.dtype.numpy, buffer.shape, reference, buffer)
        contents[function.output.name] = ArraySource(function.output.dtype.numpy, function.output.shape)
        return KernelCall(program, {name: ArrayArgument(self._parameters[name], contents[name]) for name in contents})

    def _computed(self, buffer: Buffer) -> ArraySource:
        """Return the contents of an earlier launch's tensor: its true values, or stand-ins if those cost too much."""
        dtype = buffer.dtype.numpy
        element_cost = values_per_element(buffer)
        if element_cost <= _CHEAP_ELEMENT or _values_of_whole(buffer) <= self._most_values:
            return _FromReference(dtype, buffer.shape, self._reference, buffer)
        spare = self._values_per_launch - _VALUES_PER_LOOKUP * _tree_size(buffer, (), lambda _: 1)
        count = min(int(spare // element_cost), _MOST_REPEATED, buffer.size)
        if count > 0:
            return _Repeated(dtype, buffer.shape, self._reference, buffer, count)
        if buffer.dtype.is_float:
            return seeded_input(buffer.name, dtype, buffer.shape, self._program.algorithm)
        return GivenArray.of(np.broadcast_to(np.ones((), dtype), buffer.shape))  # 1 is a safe index and a safe divisor


@dataclass(frozen=True, eq=False)
class _FromReference(ArraySource):
    """An earlier stage's tensor, worked out only where it is read."""

    reference: Reference
    buffer: Buffer
    is_costly: ClassVar[bool] = True

    def read(self, positions: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray(self.reference.cached_at(self.buffer, positions).value.astype(self.dtype))

    def whole(self) -> Array:
        return self.read(np.arange(self.size))


@dataclass(frozen=True, eq=False)
class _Repeated(_FromReference):
    """`count` true elements of a tensor, over and over. Unlike random values, they are in the range that it has."""

    count: int

    def read(self, positions: Array) -> Array:
        return np.asarray(self._elements[positions % self.count])

    @cached_property
    def _elements(self) -> Array:
        return super().read(np.random.default_rng(0).choice(self.size, self.count, replace=False))


def input_sources(call: KernelCall) -> dict[str, ArraySource]:
    """Return the contents of each input array, by name."""
    return {name: array.source for name, array in call.arrays.items() if array.parameter.role == "input"}


def values_per_element(buffer: Buffer, given: Collection[Buffer] = ()) -> int:
    """Return about how many numbers NumPy combines for one element, starting from the inputs and those `given`."""
    return _tree_size(buffer, given, terms_per_element)


def _tree_size(buffer: Buffer, given: Collection[Buffer], weight: Callable[[Buffer], int]) -> int:
    """Return the size of a tensor's formula with the tensors that it reads inlined, each times its `weight`."""
    known: dict[Buffer, int] = {}

    def count(tensor: Buffer) -> int:
        if tensor not in known:
            read = [load.buffer for load in loads(definition_of(tensor).body)]
            from_others = sum(count(other) for other in read if other.definition and other not in given)
            known[tensor] = weight(tensor) * (1 + from_others)
        return known[tensor]

    return count(buffer)


def _values_of_whole(buffer: Buffer, given: Collection[Buffer] = ()) -> int:
    """Return about how many numbers NumPy combines for a whole tensor and all that it is computed from."""
    tensors = [buffer]
    for tensor in tensors:
        tensors += [other for other in buffers_read(tensor) if other.definition and other not in (*tensors, *given)]
    return sum(tensor.size * (terms_per_element(tensor) + _VALUES_TO_KEEP) for tensor in tensors)


def sampled_stages(call: KernelCall, budget: float, *, is_limited: bool) -> list[StageSample]:
    """Return a sample of each launch, which together cost about `budget`.

    With `is_limited`, a block that would take much longer has its sums cut short, or raises SimulationLimitError.
    """
    program = call.program
    launches = call.launches
    inputs = StageInputs(call, budget, is_compared=True)
    share = budget / len(launches)
    stages = []
    least_work = 0.0
    for position, launch in enumerate(launches):
        sampled_program = program
        note = ""
        full_cost = _cost(program, position)
        is_slow = full_cost.of_smallest_sample(launch) > share * sampling.BUDGET_STRETCH
        if is_limited and is_slow and (shortened := _with_short_sums(program, position, share)):
            sampled_program = shortened
            note = (
                f"A block of {launch.name} would take long to check, so its sums were cut to at most "
                f"{_longest_reduction(shortened):,} terms."
            )
        cost = _cost(sampled_program, position)
        sampled_launch = sampled_program.launches({})[position]
        least_work += cost.of_smallest_sample(sampled_launch)
        if is_limited and least_work > sampling.LONG_BUDGET:
            can_wait = full_cost.of_smallest_sample(launch) <= pace.MAX_WORK
            steps = count_steps(_function(program, position).body)
            raise SimulationLimitError(
                f"Each thread of {launch.name} takes about {steps:,} steps, too many to check in a few "
                "seconds. Bind more loops to blocks and threads, or use a smaller size."
                + (' check(blocks="sample") runs it however long it takes.' if can_wait else "")
            )
        blocks = sampling.sample_blocks(sampled_launch, cost, share).blocks
        stages.append(StageSample(inputs.call_for(position, sampled_program), position, blocks, note))
    return stages


def _function(program: Program, position: int) -> Function:
    assert program.module
    return program.module.functions[position]


def _cost(program: Program, position: int) -> Cost:
    """Return the cost of simulating one block of a launch, and of computing its reference."""
    function = _function(program, position)
    launch = program.launches({})[position]
    output = function.output
    partial_sums = _partial_sums(program, function)
    values = _values_of_whole(output, function.parameters)
    if values > sampling.BUDGET * sampling.VALUES_PER_STEP:  # NumPy does not keep the elements of so large a tensor
        values = output.size * values_per_element(output, function.parameters)
    steps = count_steps(function.body) + _STEPS_PER_FETCH * _loads_of_large_arrays(function.body)
    cost = Cost(steps, values * (1 + len(partial_sums)) / launch.blocks)
    if any(buffer.size > _LARGE_ARRAY for buffer in function.parameters[:-1]):
        return cost._replace(most_blocks=_MOST_SCATTERED_LOADS / cost.values)
    return cost


def _loads_of_large_arrays(body: Body) -> int:
    """Return the most loads from large arrays that one thread makes."""
    total = 0
    for stmt in body:
        read = [load.buffer for expr in expressions(stmt) for load in loads(expr)]
        if isinstance(stmt, VectorLoad):
            read.append(stmt.buffer)
        total += sum(buffer.size > _LARGE_ARRAY for buffer in read)
        if isinstance(stmt, For | If):
            total += trip_count(stmt) * _loads_of_large_arrays(nested(stmt))
    return total


def _partial_sums(program: Program, function: Function) -> list[Buffer]:
    """Return the tensors that `function` reads and that the schedule added to the algorithm, by rfactor."""
    assert program.algorithm
    names = [tensor.name for tensor in program.algorithm.computed]
    return [buffer for buffer in function.parameters[:-1] if buffer.definition and buffer.name not in names]


def _longest_reduction(program: Program) -> int:
    """Return the extent of the algorithm's longest reduce axis, or 0 if there is none."""
    assert program.algorithm
    reductions = (definition_of(buffer).reduction for buffer in program.algorithm.computed)
    return max((axis.extent for reduction in reductions if reduction for axis in reduction.axes), default=0)


def _with_short_sums(program: Program, position: int, budget: float) -> Program | None:
    """Return `program` with sums short enough for two blocks of a launch to fit `budget`, or None."""
    launch = program.launches({})[position]
    longest = _longest_reduction(program)
    if longest <= _SHORTEST_SUM:
        return None
    excess = _cost(program, position).of_smallest_sample(launch) / budget
    terms = max(_SHORTEST_SUM, int(longest / excess))
    while shortened := program.with_short_reductions(terms):
        launch = shortened.launches({})[position]
        if _cost(shortened, position).of_smallest_sample(launch) <= budget or terms < 2 * _SHORTEST_SUM:
            return shortened
        terms = max(_SHORTEST_SUM, terms // 4)
    return None
