"""`@script`: a kernel written as a Python function."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, overload

import numpy as np

from kernelviz.api.kernel import Kernel
from kernelviz.hardware.devices import Device, optional_device
from kernelviz.ir.expr import Buffer, Var
from kernelviz.ir.extents import number_or_text
from kernelviz.ir.specialize import Specializer
from kernelviz.ir.stmt import expressions, statements
from kernelviz.ir.user_code import user_functions
from kernelviz.lang.script.kernels import TracedScript, trace_script
from kernelviz.lang.script.source import Source
from kernelviz.lower.passes import lower_script
from kernelviz.program.printed import PrintedProgram
from kernelviz.program.program import Parameter, Role
from kernelviz.program.row_checks import print_lowered
from kernelviz.program.seeded_inputs import seeded_input


class ScriptProgram(PrintedProgram):
    def __init__(self, traced: TracedScript, device: Device | None) -> None:
        self.traced = traced
        every = (*traced.functions[0].routines, *traced.functions)
        exprs = (expr for function in every for stmt in statements(function.body) for expr in expressions(stmt))
        module = print_lowered(lower_script(traced.functions, device), user_functions(exprs))
        super().__init__(module, traced.sizes, device)

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        given = (*self.traced.parameters, *self.traced.scratch)
        sizes = (Parameter(size.name, np.dtype(np.int64), "scalar") for size in self.sizes)
        return (*map(self._parameter, given), *sizes)

    def _parameter(self, item: Buffer | Var) -> Parameter:
        name = item.name
        dtype = item.dtype.numpy
        traced = self.traced
        if isinstance(item, Var):
            return Parameter(name, dtype, "scalar")
        shape = tuple(map(number_or_text, item.shape))
        is_written = any(function.writes(item) for function in traced.functions)
        role: Role = "intermediate" if item in traced.scratch else "output" if is_written else "input"
        is_seeded = role == "input" or (role == "output" and name in traced.read_first)
        return Parameter(name, dtype, role, shape, seeded_input(name, dtype, shape, None) if is_seeded else None)  # type: ignore[arg-type]

    def _specialize(self, specializer: Specializer) -> None:
        given = tuple(specializer.buffer(one) if isinstance(one, Buffer) else one for one in self.traced.parameters)
        scratch = tuple(map(specializer.buffer, self.traced.scratch))
        self.traced = replace(self.traced, parameters=given, scratch=scratch)


class Script(Kernel):
    """Comes from `@kv.script`. It is a `Kernel`, whose arguments are the function's parameters."""

    def __init__(self, traced: TracedScript, device: Device | None) -> None:
        super().__init__(ScriptProgram(traced, device))
        self._traced = traced

    def build(self, device: str | None = None) -> Script:
        """The same script and default arguments, held to the limits and features of another GPU."""
        built = Script(self._traced, optional_device(device))
        built._defaults = self._defaults
        built._reference = self._reference
        return built.with_args()


@overload
def script(function: Callable[..., None], /) -> Script: ...
@overload
def script(
    *, device: str | None = None, reference: Callable[..., Any] | None = None
) -> Callable[[Callable[..., None]], Script]: ...


def script(
    function: Callable[..., None] | None = None,
    /,
    *,
    device: str | None = None,
    reference: Callable[..., Any] | None = None,
) -> Any:
    """Make a kernel of a Python function, for what `compute` cannot say.

        @kv.script
        def double(X: kv.array(1000), Y: kv.array(1000)):
            for block in kv.thread_binding(4, "blockIdx.x"):
                for thread in kv.thread_binding(256, "threadIdx.x"):
                    i = block * 256 + thread
                    if i < 1000:
                        Y[i] = 2 * X[i]

    `device` is as in `Schedule.build`, and `reference` as in `Kernel.with_args`.
    """
    if function is None:
        return functools.partial(script, device=device, reference=reference)
    source = Source(function, "@kv.script", sys._getframe(1).f_locals)
    defaults = {name: p.default for name, p in source.signature.parameters.items() if p.default is not p.empty}
    return Script(trace_script(source), optional_device(device)).with_args(reference=reference, args=defaults)
