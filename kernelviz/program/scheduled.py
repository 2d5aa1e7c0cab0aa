"""The program that a schedule builds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from kernelviz.cuda.print.printer import Module
from kernelviz.errors import ArgumentError, KernelvizError
from kernelviz.hardware.devices import Device
from kernelviz.ir.algorithm import Algorithm, definition_of
from kernelviz.ir.calls import user_functions
from kernelviz.ir.expr import Axis, Buffer, Expr, Reduce, rewrite
from kernelviz.ir.extents import number_or_text, sizes_in
from kernelviz.ir.specialize import Specializer
from kernelviz.lang.reads import check_tensor
from kernelviz.lower.passes import lower
from kernelviz.program.lowered import LoweredProgram, print_lowered
from kernelviz.program.parameters import Parameter, Role
from kernelviz.program.program import Program
from kernelviz.program.seeded_inputs import seeded_input
from kernelviz.schedule.plan import Plan, Step
from kernelviz.schedule.steps import replay
from kernelviz.sim.ir.steps import count_steps


def scheduled_program(plan: Plan, device: Device | None, narrow_shuffles: bool) -> Program:
    """Lower and print the plan of a schedule."""
    algorithm = plan.algorithm
    called = user_functions(definition_of(buffer).body for buffer in algorithm.computed)
    module = print_lowered(lower(plan, device, narrow_shuffles), called)
    rebuild = partial(_rebuilt, plan.steps, device, narrow_shuffles)
    return ScheduledProgram.of(module, algorithm.sizes, device, algorithm=algorithm, rebuild=rebuild)


def _rebuilt(steps: Sequence[Step], device: Device | None, narrow_shuffles: bool, algorithm: Algorithm) -> Program:
    return scheduled_program(replay(algorithm, steps), device, narrow_shuffles)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ScheduledProgram(LoweredProgram):
    """A program that was lowered from an algorithm and the steps of a schedule."""

    algorithm: Algorithm
    rebuild: Callable[[Algorithm], Program]  # applies the same steps to another algorithm

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        algorithm = self.algorithm
        outputs = [function.output for function in self.module.functions]
        groups: dict[Role, Any] = {
            "input": algorithm.inputs,
            "output": algorithm.outputs,
            "intermediate": [buffer for buffer in outputs if buffer not in algorithm.outputs],
        }
        # Seeding needs numbers for the extents, so each symbolic size counts as 1.
        concrete = Specializer(defaultdict(lambda: 1)).algorithm(algorithm) if self._is_symbolic else algorithm
        arrays = [_parameter(buffer, role, concrete) for role, group in groups.items() for buffer in group]
        return (*arrays, *(Parameter(size.name, np.dtype(np.int64), "scalar") for size in algorithm.sizes))

    def with_sized_arrays(self, specializer: Specializer) -> Self:
        algorithm = specializer.algorithm(self.algorithm)
        for buffer in algorithm.computed:
            if empty := [axis.var.name for axis in definition_of(buffer).all_axes if axis.extent < 1]:
                raise ArgumentError(f"loop {empty[0]!r} of {buffer.name} would be empty. Use a larger size.")
            check_tensor(buffer.name, buffer)
        return replace(self, algorithm=algorithm)

    @property
    def has_reference(self) -> bool:
        return not self._function_without_numpy

    @property
    def is_legal_by_construction(self) -> bool:
        return not self.why_not_ir

    @property
    def static_module(self) -> Module | None:
        return self.module if self._prefers_ir else None

    def thread_steps(self, position: int) -> int | None:
        return count_steps(self.module.functions[position].body) if self._prefers_ir else None

    def undefined_arrays(self, positions: Iterable[int], unfilled: Collection[str]) -> set[str]:
        return {self.module.functions[position].output.name for position in positions}

    def with_short_reductions(self, terms: int) -> Program | None:
        try:
            return self.rebuild(_Shortener(terms).algorithm(self.algorithm))
        except KernelvizError:
            return None

    @property
    def _is_symbolic(self) -> bool:
        """Whether any tensor's shape still depends on a symbolic size."""
        return bool(sizes_in(extent for b in (*self.algorithm.inputs, *self.algorithm.computed) for extent in b.shape))


class _Shortener(Specializer):
    """A rewriter that shortens long reduce axes.

    Each extent keeps its remainder modulo a power of two, so that a partial last tile stays partial.
    """

    def __init__(self, terms: int) -> None:
        super().__init__({})
        self._terms = terms

    def expr(self, expr: Expr) -> Expr:
        def shorten(node: Expr) -> Expr:
            return replace(node, axes=tuple(map(self._shortened, node.axes))) if isinstance(node, Reduce) else node

        return rewrite(super().expr(expr), shorten)

    def _shortened(self, axis: Axis) -> Axis:
        if axis.extent <= self._terms:
            return axis
        unit = 1 << (self._terms.bit_length() - 2)
        return replace(axis, extent=self._terms - (self._terms - axis.extent) % unit)


def _parameter(buffer: Buffer, role: Role, algorithm: Algorithm) -> Parameter:
    name = buffer.name
    dtype = buffer.dtype.numpy
    shape: tuple[Any, ...] = tuple(map(number_or_text, buffer.shape))
    return Parameter(name, dtype, role, shape, seeded_input(name, dtype, shape, algorithm) if role == "input" else None)
