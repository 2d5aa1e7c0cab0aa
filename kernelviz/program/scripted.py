"""The program that a script becomes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from kernelviz.hardware.devices import Device
from kernelviz.ir.calls import user_functions
from kernelviz.ir.expr import Buffer, Var
from kernelviz.ir.extents import number_or_text
from kernelviz.ir.specialize import Specializer
from kernelviz.ir.stmt import expressions, statements
from kernelviz.lang.script.kernels import TracedScript
from kernelviz.lower.passes import lower_script
from kernelviz.program.lowered import LoweredProgram, print_lowered
from kernelviz.program.parameters import Parameter, Role
from kernelviz.program.python_source import PythonSource
from kernelviz.program.seeded_inputs import seeded_input


def script_program(traced: TracedScript, device: Device | None) -> ScriptProgram:
    """Lower and print a traced script."""
    functions = (*traced.functions[0].routines, *traced.functions)
    exprs = (expr for function in functions for stmt in statements(function.body) for expr in expressions(stmt))
    module = print_lowered(lower_script(traced.functions, device), user_functions(exprs))
    python = PythonSource(traced.sources, module.python_lines)
    return ScriptProgram.of(module, traced.sizes, device, traced=traced, python=python)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ScriptProgram(LoweredProgram):
    """A program that was traced from a Python function."""

    traced: TracedScript

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        given = (*self.traced.parameters, *self.traced.scratch)
        sizes = (Parameter(name, np.dtype(np.int64), "scalar") for name in self.sizes)
        return (*map(self._parameter, given), *sizes)

    def _parameter(self, item: Buffer | Var) -> Parameter:
        name = item.name
        dtype = item.dtype.numpy
        traced = self.traced
        if isinstance(item, Var):
            return Parameter(name, dtype, "scalar")
        shape: tuple[Any, ...] = tuple(map(number_or_text, item.shape))
        is_written = any(function.writes(item) for function in traced.functions)
        role: Role = "intermediate" if item in traced.scratch else "output" if is_written else "input"
        is_seeded = role == "input" or (role == "output" and name in traced.read_first)
        return Parameter(name, dtype, role, shape, seeded_input(name, dtype, shape, None) if is_seeded else None)

    def for_device(self, device: Device | None) -> ScriptProgram:
        return script_program(self.traced, device)

    def with_sized_arrays(self, specializer: Specializer) -> Self:
        given = tuple(specializer.buffer(one) if isinstance(one, Buffer) else one for one in self.traced.parameters)
        scratch = tuple(map(specializer.buffer, self.traced.scratch))
        return replace(self, traced=replace(self.traced, parameters=given, scratch=scratch))
