"""A program that kernelviz lowered and printed."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from kernelviz.api.compiled import CompiledCode
from kernelviz.api.launch_rules import check_module
from kernelviz.api.program import Parameter, Program, Role
from kernelviz.cuda.launch import Launch
from kernelviz.cuda.nvrtc import compile_cuda
from kernelviz.cuda.printer import Module, launch_of
from kernelviz.errors import ArgumentError, KernelvizError, LaunchError
from kernelviz.hardware.devices import Device
from kernelviz.hardware.features import require_features
from kernelviz.hardware.limits import check_extents
from kernelviz.ir.algorithm import Algorithm, definition_of
from kernelviz.ir.expr import Buffer
from kernelviz.ir.extents import number_or_text, sizes_in
from kernelviz.ir.specialize import Specializer
from kernelviz.ir.stmt import Function, statements
from kernelviz.lang.reads import check_tensor
from kernelviz.sim.seeded import seeded_input


class BuiltProgram(Program):
    algorithm: Algorithm
    module: Module

    def __init__(self, algorithm: Algorithm, module: Module, device: Device | None) -> None:
        self.algorithm, self.module, self.device, self.source = algorithm, module, device, module.source
        if device:
            require_features(module.features, device.capability, device.name)
        check_module(module, device, self.code)

    @cached_property
    def code(self) -> CompiledCode:  # type: ignore[override]
        return CompiledCode(
            partial(compile_cuda, self.source), self.device, self.source, {}, features=self.module.features
        )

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

    def launches(self, scalars: Mapping[str, Any]) -> tuple[Launch, ...]:
        return self.module.launches

    def for_sizes(self, scalars: Mapping[str, Any]) -> Program:
        sizes = {size.name: scalars.get(size.name, 0) for size in self.algorithm.sizes}
        if not sizes or not sizes.keys() <= scalars.keys():
            return self
        specializer = Specializer(sizes)
        sized = copy.copy(self)
        vars(sized).pop("parameters", None)
        sized.code, sized.algorithm = self.code, specializer.algorithm(self.algorithm)
        functions = tuple(map(specializer.function, self.module.functions))
        given = ", ".join(f"{name} = {value}" for name, value in sizes.items())
        _check_sized(sized.algorithm, functions, given)
        launches = tuple(launch_of(f, launch.name) for f, launch in zip(functions, self.module.launches, strict=True))
        old, new = ([s for f in group for s in statements(f.body)] for group in (self.module.functions, functions))
        line_of = {stmt: self.module.line_of[original] for stmt, original in zip(new, old, strict=True)}
        sized.module = replace(self.module, functions=functions, launches=launches, line_of=line_of)
        try:
            check_module(sized.module, self.device, self.code)
        except LaunchError as error:
            raise LaunchError(f"With {given}, {error}") from None
        return sized

    @property
    def _is_symbolic(self) -> bool:
        return bool(sizes_in(extent for b in (*self.algorithm.inputs, *self.algorithm.computed) for extent in b.shape))


def _parameter(buffer: Buffer, role: Role, algorithm: Algorithm) -> Parameter:
    name, dtype = buffer.name, buffer.dtype.numpy
    shape: tuple[Any, ...] = tuple(map(number_or_text, buffer.shape))
    return Parameter(name, dtype, role, shape, seeded_input(name, dtype, shape, algorithm) if role == "input" else None)


def _check_sized(algorithm: Algorithm, functions: Sequence[Function], sizes: str) -> None:
    try:
        for buffer in algorithm.computed:
            if empty := [axis.var.name for axis in definition_of(buffer).all_axes if axis.extent < 1]:
                raise ArgumentError(f"loop {empty[0]!r} of {buffer.name} would be empty. Use a larger size.")
            check_tensor(buffer.name, buffer)
        for bindings in (function.bindings for function in functions):
            check_extents(
                {axis: binding.extent for axis, binding in bindings.items()},
                {axis: binding.loop for axis, binding in bindings.items()},
                threads_only=[axis for axis, binding in bindings.items() if binding.is_reduction],
            )
    except KernelvizError as error:
        raise type(error)(f"With {sizes}, {error}") from None
