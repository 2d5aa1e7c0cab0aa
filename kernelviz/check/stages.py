"""Run one launch of a built kernel alone, with NumPy standing in for the launches before it."""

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
from kernelviz.run.arguments import Arguments, ArrayArgument, arrays_of
from kernelviz.run.call import KernelCall
from kernelviz.run.sampling import Cost
from kernelviz.run.work import terms_per_element
from kernelviz.sim.ir.steps import count_steps, trip_count
from kernelviz.sim.machine import pace
from kernelviz.sim.machine.lanes import Array
from kernelviz.sim.machine.sources import ArraySource, GivenArray

_CHEAP_ELEMENT = 8  # values; an element of so few costs no more than the kernel's own load of it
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
    note: str = ""  # how its program differs from the kernel that is being checked

    @property
    def output(self) -> Buffer:
        return _function(self.call.program, self.position).output


class StageInputs:
    """Gives each launch of a schedule its arguments. NumPy spends about `budget` on the tensors of earlier launches.

    A tensor that would cost more has stand-in values, and the launch is held to what it should make of those. If its
    output `is_compared`, the partial sums of an rfactor stay true, since the algorithm does not know of them.
    """

    def __init__(self, call: KernelCall, budget: float = math.inf, *, is_compared: bool = False) -> None:
        self._is_compared = is_compared
        self._program = call.program
        self._arrays = call.arrays
        self._reference = Reference(input_sources(call.arguments), has_bounds=False)
        self._values = budget * sampling.VALUES_PER_STEP
        self._values_of_each = self._values / len(call.launches)

    def call_for(self, position: int, program: Program | None = None) -> KernelCall:
        """Return a call on which the launch at `position` can run alone. `program` replaces the schedule's own."""
        program = program or self._program
        return KernelCall(program, self._arguments_of(_function(program, position)))

    def _arguments_of(self, function: Function) -> Arguments:
        # The reference may reach inputs that the function does not read, as after rfactor.
        inputs = {name: array for name, array in self._arrays.items() if array.parameter.role == "input"}
        contents = {name: array.source for name, array in inputs.items()}
        read = [buffer for buffer in function.parameters[:-1] if buffer.definition]
        partial_sums = _partial_sums(self._program, function) if self._is_compared else []
        contents |= {buffer.name: self._computed(buffer) for buffer in read if buffer not in partial_sums}
        for buffer in partial_sums:
            contents[buffer.name] = _FromReference(
                buffer.dtype.numpy, buffer.shape, Reference({**contents}, has_bounds=False), buffer
            )
        contents[function.output.name] = ArraySource(function.output.dtype.numpy, function.output.shape)
        return {name: ArrayArgument(self._arrays[name].parameter, source) for name, source in contents.items()}

    def _computed(self, buffer: Buffer) -> ArraySource:
        dtype = buffer.dtype.numpy
        each = values_per_element(buffer)
        if each <= _CHEAP_ELEMENT or _values_of_whole(buffer) <= self._values:
            return _FromReference(dtype, buffer.shape, self._reference, buffer)
        spare = self._values_of_each - _VALUES_PER_LOOKUP * _tree_size(buffer, (), lambda _: 1)
        if (count := min(int(spare // each), _MOST_REPEATED, buffer.size)) > 0:
            return _Repeated(dtype, buffer.shape, self._reference, buffer, count)
        if buffer.dtype.is_float:
            return seeded_input(buffer.name, dtype, buffer.shape, self._program.algorithm)
        return GivenArray.of(np.broadcast_to(np.ones((), dtype), buffer.shape))  # fit for an index and for a divisor


@dataclass(frozen=True, eq=False)
class _FromReference(ArraySource):
    """An earlier stage's tensor, worked out only where it is read."""

    reference: Reference
    buffer: Buffer
    is_costly: ClassVar[bool] = True

    def read(self, positions: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray(self.reference.element(self.buffer, positions).value.astype(self.dtype))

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


def input_sources(arguments: Arguments) -> dict[str, ArraySource]:
    return {name: a.source for name, a in arrays_of(arguments).items() if a.parameter.role == "input"}


def values_per_element(buffer: Buffer, given: Collection[Buffer] = ()) -> int:
    """Return about how many numbers NumPy combines for one element, starting from the inputs and those `given`."""
    return _tree_size(buffer, given, terms_per_element)


def _tree_size(buffer: Buffer, given: Collection[Buffer], weight: Callable[[Buffer], int]) -> int:
    """The size of a tensor's formula with those of the tensors that it reads written out, each times its `weight`."""
    known: dict[Buffer, int] = {}

    def count(tensor: Buffer) -> int:
        if tensor not in known:
            read = [load.buffer for load in loads(definition_of(tensor).body)]
            from_others = sum(count(other) for other in read if other.definition and other not in given)
            known[tensor] = weight(tensor) * (1 + from_others)
        return known[tensor]

    return count(buffer)


def _values_of_whole(buffer: Buffer, given: Collection[Buffer] = ()) -> int:
    """For every element of a tensor, and of each that it is computed from."""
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
        own = program
        note = ""
        full_cost = _cost(program, position)
        is_slow = full_cost.of_smallest_sample(launch) > share * sampling.PATIENCE
        if is_limited and is_slow and (shortened := _with_short_sums(program, position, share)):
            own = shortened
            note = (
                f"A block of {launch.name} would take long to check, so its sums were cut to at most "
                f"{_longest_reduction(shortened):,} terms."
            )
        cost = _cost(own, position)
        own_launch = own.launches({})[position]
        least_work += cost.of_smallest_sample(own_launch)
        if is_limited and least_work > sampling.LONG_BUDGET:
            can_wait = full_cost.of_smallest_sample(launch) <= pace.MAX_WORK
            steps = count_steps(_function(program, position).body)
            raise SimulationLimitError(
                f"Each thread of {launch.name} takes about {steps:,} steps, too many to check in a few "
                "seconds. Bind more loops to blocks and threads, or use a smaller size."
                + (' check(blocks="sample") takes the time.' if can_wait else "")
            )
        blocks = sampling.sample_blocks(own_launch, cost, share).blocks
        stages.append(StageSample(inputs.call_for(position, own), position, blocks, note))
    return stages


def _function(program: Program, position: int) -> Function:
    assert program.module
    return program.module.functions[position]


def _cost(program: Program, position: int) -> Cost:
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
    """The most that one thread makes."""
    total = 0
    for stmt in body:
        read = [load.buffer for expr in expressions(stmt) for load in loads(expr)]
        read += [stmt.buffer] if isinstance(stmt, VectorLoad) else []
        total += sum(buffer.size > _LARGE_ARRAY for buffer in read)
        if isinstance(stmt, For | If):
            total += trip_count(stmt) * _loads_of_large_arrays(nested(stmt))
    return total


def _partial_sums(program: Program, function: Function) -> list[Buffer]:
    """The tensors that the function reads and that the schedule has added to the algorithm, as rfactor does."""
    assert program.algorithm
    names = [tensor.name for tensor in program.algorithm.computed]
    return [buffer for buffer in function.parameters[:-1] if buffer.definition and buffer.name not in names]


def _longest_reduction(program: Program) -> int:
    """Return the extent of the algorithm's longest reduce axis, or 0 if there is none."""
    assert program.algorithm
    reductions = (definition_of(buffer).reduction for buffer in program.algorithm.computed)
    return max((axis.extent for reduction in reductions if reduction for axis in reduction.axes), default=0)


def _with_short_sums(program: Program, position: int, budget: float) -> Program | None:
    """The same steps on sums that are short enough for two blocks of a launch to fit `budget`."""
    launch = program.launches({})[position]
    longest = _longest_reduction(program)
    if longest <= _SHORTEST_SUM:
        return None
    excess = _cost(program, position).of_smallest_sample(launch) / budget
    terms = max(_SHORTEST_SUM, int(longest / excess))
    while True:
        shortened = program.with_short_reductions(terms)
        if not shortened:
            return None
        launch = shortened.launches({})[position]
        if _cost(shortened, position).of_smallest_sample(launch) <= budget or terms < 2 * _SHORTEST_SUM:
            return shortened
        terms = max(_SHORTEST_SUM, terms // 4)
