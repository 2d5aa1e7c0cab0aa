"""A program that kernelviz built from a schedule."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from kernelviz.cuda.print.printer import Module
from kernelviz.errors import ArgumentError, KernelvizError
from kernelviz.hardware.devices import Device
from kernelviz.ir.algorithm import Algorithm, definition_of
from kernelviz.ir.expr import Axis, Buffer, Expr, Reduce, rewrite
from kernelviz.ir.extents import number_or_text, sizes_in
from kernelviz.ir.specialize import Specializer
from kernelviz.lang.reads import check_tensor
from kernelviz.program.printed import PrintedProgram
from kernelviz.program.program import Parameter, Role
from kernelviz.program.seeded_inputs import seeded_input


class BuiltProgram(PrintedProgram):
    algorithm: Algorithm

    def __init__(
        self, algorithm: Algorithm, module: Module, device: Device | None, rebuild: Callable[[Algorithm], BuiltProgram]
    ) -> None:
        """`rebuild` applies the schedule's steps to another algorithm."""
        self.algorithm = algorithm
        self._rebuild = rebuild
        super().__init__(module, algorithm.sizes, device)
        self.has_reference = not self.why_not_ir

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        algorithm = self.algorithm
        outputs = [function.output for function in self.module.functions]
        groups: dict[Role, Any] = {
            "input": algorithm.inputs,
            "output": algorithm.outputs,
            "intermediate": [buffer for buffer in outputs if buffer not in algorithm.outputs],
        }
        concrete = Specializer(defaultdict(lambda: 1)).algorithm(algorithm) if self._is_symbolic else algorithm
        arrays = [_parameter(buffer, role, concrete) for role, group in groups.items() for buffer in group]
        return (*arrays, *(Parameter(size.name, np.dtype(np.int64), "scalar") for size in algorithm.sizes))

    @property
    def longest_reduction(self) -> int:
        """The extent of the longest reduce axis, or 0 if there is none."""
        reductions = (definition_of(buffer).reduction for buffer in self.algorithm.computed)
        return max((axis.extent for reduction in reductions if reduction for axis in reduction.axes), default=0)

    def with_short_reductions(self, terms: int) -> BuiltProgram | None:
        """Return the same steps on reduce axes of at most `terms`, or None if the steps do not suit those."""
        try:
            return self._rebuild(_Shortener(terms).algorithm(self.algorithm))
        except KernelvizError:
            return None

    def _specialize(self, specializer: Specializer) -> None:
        self.algorithm = specializer.algorithm(self.algorithm)
        for buffer in self.algorithm.computed:
            if empty := [axis.var.name for axis in definition_of(buffer).all_axes if axis.extent < 1]:
                raise ArgumentError(f"loop {empty[0]!r} of {buffer.name} would be empty. Use a larger size.")
            check_tensor(buffer.name, buffer)

    @property
    def _is_symbolic(self) -> bool:
        return bool(sizes_in(extent for b in (*self.algorithm.inputs, *self.algorithm.computed) for extent in b.shape))


class _Shortener(Specializer):
    """Cuts long reduce axes short. Each keeps its remainder by a power of two, so a ragged last tile stays ragged."""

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
