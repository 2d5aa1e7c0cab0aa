"""Repeat a run with wider floats, which shows how much it rounded on its data. See `docs/tolerance.md`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from kernelviz.errors import KernelvizError, SimulationLimitError
from kernelviz.run.call import KernelCall
from kernelviz.run.sampling import BUDGET, Cost, measure_cost
from kernelviz.run.simulation import simulate
from kernelviz.run.trace import SimulationResult
from kernelviz.sim.machine.float_rules import NANS
from kernelviz.sim.machine.lanes import Array
from kernelviz.sim.machine.machine import Options
from kernelviz.sim.machine.widened import sum_of
from kernelviz.sim.machine.widening import Jitter, Widening

# The path from an array's element to a number in it: names of a struct's fields, and positions in a field that is an
# array. It is empty for an array of numbers.
Member: TypeAlias = tuple[str | int, ...]

_MOST_GROWTH = 4  # the factor by which jitter may multiply a run's float operations
_GPU_BUDGET = 20_000_000  # the most work in one batch, when the simulator repeats a GPU's run


class CheckedRun(NamedTuple):
    """A run that is being checked. `simulate(call, blocks, options)` repeats it."""

    call: KernelCall
    blocks: Mapping[int, Sequence[int]]  # by the position of their launch
    device: str | None = None  # the GPU that ran it, or None for the simulator


class ArrayPart(NamedTuple):
    """The same member of each of some elements of an array."""

    name: str
    member: Member
    positions: Array


class WidenedRuns:
    """Repeats a run on the simulator, when first asked to, and keeps what each repeat wrote."""

    def __init__(self, run: CheckedRun) -> None:
        self._run = run
        self._results: dict[Options, SimulationResult] = {}
        self._has_failed = False
        self._plain = Options(check=False, budget=_GPU_BUDGET if run.device else None)
        self._widened = replace(self._plain, is_widened=True)

    def widened(self, part: ArrayPart) -> Array | None:
        """Return a widened run's values as float64s, or None if it fails or has no floats to round."""
        return self._values(part, self._widened)

    def jittered(self, part: ArrayPart, jitter: Jitter) -> Array | None:
        """Return a jittered run's values, or None if it fails. The widened run must have succeeded."""
        most = _MOST_GROWTH * self._widening.operations + 1000
        return self._values(part, replace(self._widened, jitter=jitter._replace(most_operations=most)))

    def plain(self, part: ArrayPart) -> Array | None:
        """Return the simulator's values with the kernel's own types, or None if that run fails."""
        return self._values(part, self._plain)

    @property
    def float_results(self) -> int:
        """The number of floats that the widened run computed, which is the cost of a jittered run."""
        return self._widening.results

    @cached_property
    def work(self) -> float:
        """The simulator's work for a run of every block, estimated from the first block of each launch."""
        total = 0.0
        for position, launch in enumerate(self._run.call.launches):
            try:
                cost = measure_cost(self._run.call, position, BUDGET)
            except SimulationLimitError:
                return math.inf
            except KernelvizError:  # alone, the block may lack what an earlier launch leaves
                cost = Cost(0)
            total += cost.of(launch, launch.blocks)
        return total

    @property
    def _widening(self) -> Widening:
        widening = self._results[self._widened].widening
        assert widening
        return widening

    def _values(self, part: ArrayPart, options: Options) -> Array | None:
        if options not in self._results and not self._has_failed:
            self._repeat(options)
        if options not in self._results:
            return None
        result = self._results[options]
        elements = (result.widening or Widening(None)).elements(result.buffers[part.name], part.positions)
        rounded, residual = (member_of(with_complex_as_struct(array), part.member) for array in elements)
        return np.asarray(sum_of(rounded, residual) if rounded.dtype in NANS else rounded.astype(np.float64))

    def _repeat(self, options: Options) -> None:
        """Run again with these options. Other rounding can lead to a fault, and such a run is discarded."""
        try:
            result = simulate(self._run.call, self._run.blocks, options)
        except KernelvizError:
            self._has_failed = True
            return
        has_no_floats = result.widening is not None and not result.widening.operations
        self._has_failed = bool(result.findings or result.is_cut_short or has_no_floats)
        if not self._has_failed:
            self._results[options] = result


def member_of(elements: Array, member: Member) -> Array:
    """Return one number of each struct in the flat array `elements`."""
    for step in member:
        elements = elements[step] if isinstance(step, str) else elements[:, step]
    return elements


def with_complex_as_struct(array: Array) -> Array:
    """Return a flat array with any complex numbers viewed as structs, so each part is compared alone."""
    if array.dtype.kind != "c":
        return array
    return np.ascontiguousarray(array).view([("real", array.real.dtype), ("imag", array.real.dtype)])
