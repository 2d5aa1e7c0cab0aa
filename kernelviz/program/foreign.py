"""A program made from CUDA source."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

from kernelviz.cuda.compile import nvrtc
from kernelviz.cuda.compile.device_code import DeviceCode
from kernelviz.cuda.launch import Launch
from kernelviz.cuda.read.source_needs import features_mentioned
from kernelviz.errors import ArgumentError, LaunchError, SourceError, counted, suggest
from kernelviz.hardware.attributes import why_unreachable
from kernelviz.hardware.devices import DEFAULT_SHARED_BYTES, Device
from kernelviz.hardware.features import Feature, require_features
from kernelviz.hardware.limits import AXES, check_extents, check_shared_bytes
from kernelviz.program import signature
from kernelviz.program.compiled import CompiledCode
from kernelviz.program.launch_rules import check_attributes
from kernelviz.program.launch_shape import LaunchShape
from kernelviz.program.program import Layout, Parameter, Program
from kernelviz.program.source_shape import SourceShape
from kernelviz.sim.machine.sources import GivenArray
from kernelviz.sim.ptx.debug_info import Field
from kernelviz.sim.ptx.image import Symbol


class ForeignProgram(Program):
    """`is_described` says that `declared` came from a saved record, so that `save` must write it again."""

    read_from: tuple[Any, ...]  # the arguments of `read_program`, with which the explorer reads it again

    def __init__(
        self,
        source: str,
        device_code: DeviceCode,
        shapes: Sequence[SourceShape],
        declared: Sequence[Parameter],
        device: Device | None,
        saved_builds: Mapping[str, Any] | None,
        saved_features: Collection[Feature],
        *,
        is_described: bool,
        compiles: bool,
    ) -> None:
        self.source = source
        self.device = device
        self.device_code = device_code
        compile = partial(device_code.compile, tuple(shape.name for shape in shapes))
        text = "\n".join(device_code.live.values())
        self.code = CompiledCode(
            compile, device, text, device_code.defines, saved_builds, saved_features, features_mentioned(text)
        )
        self.code.is_wanted = compiles
        if device:
            declared_features = (feature for shape in shapes for feature in shape.attributes.features)
            require_features(() if "__CUDA_ARCH__" in text else declared_features, device.capability, device.name)
            self.code.check_device(device)
        self._shapes = list(shapes)
        self.declared = declared
        self.is_described = is_described
        self._static_shared: dict[str, int] = {}
        if self.code.is_available:
            self._shapes = [self._as_compiled(shape) for shape in shapes]
            self._check_scalars_exist()
        for launch in self.launches({}):
            # Such source compiles and runs, so it is not refused as a schedule would be.
            if compiles and (why := why_unreachable(launch.bounds, device)):
                warnings.warn(f"{launch.name}: {why}", stacklevel=4)

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        if not self.code.is_available:
            raise SourceError(
                f"Running CUDA source needs NVRTC, NVIDIA's compiler library, which is not installed. "
                f"{nvrtc.HOW_TO_INSTALL} "
                "On a Mac, load a file that was saved on such a machine with kernel.save(path, ptx=True), "
                "and keep its .ptx.json file beside it; that PTX fits only the unchanged source."
            )
        compiled = [
            parameter
            for shape in self._shapes
            for name, field in zip(shape.arguments, self._fields(shape.name), strict=True)
            for _, parameter in signature.members_of(name, field.type)
        ]
        image = self.code.image()
        variables = [
            Parameter(name, symbol.dtype, "variable", symbol.shape, GivenArray.of(image.initial_value(symbol)))
            for name, symbol in self._variables.items()
        ]
        return (*signature.combine(compiled, self.declared), *variables)

    def launches(self, scalars: Mapping[str, Any]) -> tuple[Launch, ...]:
        launches = tuple(shape.resolve(scalars) for shape in self._shapes)
        for launch in launches:
            extents = zip(AXES, (*launch.grid, *launch.block), strict=True)
            check_extents({axis: extent for axis, extent in extents if not isinstance(extent, str)})
            check_shared_bytes(self.shared_bytes(launch), self.device)
            check_attributes(launch, self.shared_bytes(launch), self.device, self.code)
        return launches

    def shared_bytes(self, launch: Launch) -> int:
        return self._static_shared.get(launch.name, 0) + launch.shared_bytes

    def launch_shapes(self) -> Sequence[LaunchShape]:
        return self._shapes

    def layouts(self, launch: Launch) -> list[Layout]:
        fields = self._fields(launch.name)
        return [signature.layout_of(name, field.type) for name, field in zip(launch.arguments, fields, strict=True)]

    def variable_symbols(self) -> Mapping[str, str]:
        return {name: symbol.variable.name for name, symbol in self._variables.items()}

    def record(self, scalars: Mapping[str, Any]) -> dict[str, Any]:
        if missing := [name for shape in self._shapes for name in shape.scalars_needed if name not in scalars]:
            raise ArgumentError(
                f"The launch shape is a Python function of {missing[0]}, which a file cannot hold. Write it as a "
                f"[thread_extent] comment, or fix its value first: kernel.with_args({missing[0]}=...).save(path)."
            )
        record = super().record(scalars)
        for entry, shape, launch in zip(record["launches"], self._shapes, self.launches(scalars), strict=True):
            for what, comments in shape.replaces.items():
                entry |= {what: getattr(launch, what), f"{what}_replaces": comments}
            entry |= {f"{part}_for": values for part, values in shape.holds_only_for(scalars).items()}
            if not self.is_described:
                del entry["arguments"]  # the source has them, and may be edited
        numbers = {name: value for name, value in scalars.items() if isinstance(value, int | float | None)}
        return {**record, "scalars": numbers, "defines": self.device_code.defines, "headers": self.device_code.headers}

    def _fields(self, kernel: str) -> list[Field]:
        return self.code.image().debug.parameters(self.code.symbol(kernel))

    @cached_property
    def _variables(self) -> dict[str, Symbol]:
        """The source's own `__constant__` and `__device__` variables, which a caller may set by name."""
        image = self.code.image()
        taken = {name for shape in self._shapes for name in shape.arguments}
        return {
            symbol.name: symbol
            for shape in self._shapes
            for symbol in image.symbols_of(self.code.symbol(shape.name))
            if symbol.variable.space != "shared" and symbol.name not in taken
            if any(
                not (f.type.is_const or f.type.holds_pointers) for f in image.debug.variables_in(symbol.variable.name)
            )
        }

    def _as_compiled(self, shape: SourceShape) -> SourceShape:
        image = self.code.image()
        symbol = self.code.symbol(shape.name)
        names = tuple(field.name for field in self._fields(shape.name))
        if shape.has_given_names:
            if len(shape.arguments) != len(names):
                raise SourceError(
                    f"{shape.name} takes {counted(len(names), 'parameter')}, but a comment lists "
                    f"{len(shape.arguments)}: {', '.join(shape.arguments)}. Correct or delete that comment."
                )
            names = shape.arguments
        static = self._static_shared[shape.name] = image.static_shared_bytes(symbol)
        if static > DEFAULT_SHARED_BYTES:
            raise LaunchError(
                f"{shape.name} declares {static:,} bytes of shared memory, but every GPU stops static arrays at "
                f"{DEFAULT_SHARED_BYTES:,}. Use smaller tiles, or `extern __shared__` with shared_bytes= and device=."
            )
        return replace(shape, arguments=names, attributes=image.attributes(symbol))

    def _check_scalars_exist(self) -> None:
        scalars = [parameter.name for parameter in self.parameters if parameter.role == "scalar"]
        for shape in self._shapes:
            for name in shape.scalars_used:
                if name not in scalars:
                    raise SourceError(
                        f"The launch shape of {shape.name} uses {name}, which is not a scalar parameter. "
                        f"{suggest(name, scalars, 'scalars')}"
                    )
