"""A program that kernelviz built from a schedule."""

from __future__ import annotations

from collections import defaultdict
from functools import cached_property
from typing import Any

import numpy as np

from kernelviz.api.printed import PrintedProgram
from kernelviz.api.program import Parameter, Role
from kernelviz.cuda.printer import Module
from kernelviz.errors import ArgumentError
from kernelviz.hardware.devices import Device
from kernelviz.ir.algorithm import Algorithm, definition_of
from kernelviz.ir.expr import Buffer
from kernelviz.ir.extents import number_or_text, sizes_in
from kernelviz.ir.specialize import Specializer
from kernelviz.lang.reads import check_tensor
from kernelviz.sim.seeded import seeded_input


class BuiltProgram(PrintedProgram):
    algorithm: Algorithm

    def __init__(self, algorithm: Algorithm, module: Module, device: Device | None) -> None:
        self.algorithm = algorithm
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

    def _specialize(self, specializer: Specializer) -> None:
        self.algorithm = specializer.algorithm(self.algorithm)
        for buffer in self.algorithm.computed:
            if empty := [axis.var.name for axis in definition_of(buffer).all_axes if axis.extent < 1]:
                raise ArgumentError(f"loop {empty[0]!r} of {buffer.name} would be empty. Use a larger size.")
            check_tensor(buffer.name, buffer)

    @property
    def _is_symbolic(self) -> bool:
        return bool(sizes_in(extent for b in (*self.algorithm.inputs, *self.algorithm.computed) for extent in b.shape))


def _parameter(buffer: Buffer, role: Role, algorithm: Algorithm) -> Parameter:
    name, dtype = buffer.name, buffer.dtype.numpy
    shape: tuple[Any, ...] = tuple(map(number_or_text, buffer.shape))
    return Parameter(name, dtype, role, shape, seeded_input(name, dtype, shape, algorithm) if role == "input" else None)
