"""A program that kernelviz lowered and printed, from a schedule or from a script."""

from __future__ import annotations

import copy
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from kernelviz.cuda.launch import Launch
from kernelviz.cuda.print.printer import Module, launch_of
from kernelviz.errors import KernelvizError
from kernelviz.hardware.devices import Device
from kernelviz.hardware.features import require_features
from kernelviz.hardware.limits import check_extents
from kernelviz.ir.expr import Size
from kernelviz.ir.specialize import Specializer
from kernelviz.ir.stmt import statements
from kernelviz.program.compiled import CompiledCode
from kernelviz.program.launch_rules import check_module
from kernelviz.program.program import Program
from kernelviz.program.row_checks import compile_printed


class PrintedProgram(Program):
    module: Module

    def __init__(self, module: Module, sizes: Sequence[Size], device: Device | None) -> None:
        self.module = module
        self.sizes = sizes
        self.device = device
        self.source = module.source
        opaque = [f.name for f in module.user_functions if not (f.is_pure and f.numpy)]
        self.why_not_ir = opaque[0] + " is written in CUDA, and has no numpy= function" if opaque else None
        if device:
            require_features(module.features, device.capability, device.name)
        check_module(module, device, self.code)

    @cached_property
    def code(self) -> CompiledCode:  # type: ignore[override]
        compile = partial(compile_printed, self.module)
        return CompiledCode(compile, self.device, self.source, {}, features=self.module.features)

    def launches(self, scalars: Mapping[str, Any]) -> tuple[Launch, ...]:
        return self.module.launches

    def shared_bytes(self, launch: Launch) -> int:
        names = [own.name for own in self.module.launches]
        return self.module.functions[names.index(launch.name)].shared_bytes

    def with_source(self, source: str) -> Self:
        """The same parameters and launches, with other text. Only its PTX can tell what that does."""
        rewritten = copy.copy(self)
        del rewritten.code
        rewritten.source = source
        rewritten.why_not_ir = "its source was rewritten"
        rewritten.module = replace(self.module, source=source, python_lines={})
        return rewritten

    def for_sizes(self, scalars: Mapping[str, Any]) -> Program:
        sizes = {size.name: scalars.get(size.name, 0) for size in self.sizes}
        if not sizes or not sizes.keys() <= scalars.keys():
            return self
        specializer = Specializer(sizes)
        module = self.module
        sized = copy.copy(self)
        vars(sized).pop("parameters", None)
        sized.code = self.code
        functions = tuple(map(specializer.function, module.functions))
        sized.size_values = {name: np.int64(value) for name, value in sizes.items()}
        try:
            sized._specialize(specializer)
            for bindings in (function.bindings for function in functions):
                check_extents(
                    {axis: binding.extent for axis, binding in bindings.items()},
                    {axis: binding.loop for axis, binding in bindings.items()},
                    threads_only=[axis for axis, binding in bindings.items() if binding.is_reduction],
                )
            launches = tuple(launch_of(f, launch.name) for f, launch in zip(functions, module.launches, strict=True))
            old, new = ([s for f in group for s in statements(f.body)] for group in (module.functions, functions))
            moved = {stmt: module.line_of[was] for stmt, was in zip(new, old, strict=True) if was in module.line_of}
            sized.module = replace(module, functions=functions, launches=launches, line_of={**module.line_of, **moved})
            check_module(sized.module, self.device, self.code)
        except KernelvizError as error:
            given = ", ".join(f"{name} = {value}" for name, value in sizes.items())
            raise type(error)(f"With {given}, {error}") from None
        return sized

    @abstractmethod
    def _specialize(self, specializer: Specializer) -> None:
        """Put the numbers into what `parameters` comes from."""
