"""A program made from CUDA source."""

from __future__ import annotations

import warnings
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from kernelviz.cuda.compile import nvrtc
from kernelviz.cuda.launch import Launch
from kernelviz.cuda.read.scanner import integer_constants
from kernelviz.cuda.read.source_needs import features_mentioned
from kernelviz.errors import ArgumentError, LaunchError, SourceError, counted, suggest
from kernelviz.hardware.attributes import unreachable_bounds_warning
from kernelviz.hardware.devices import DEFAULT_SHARED_BYTES, Device, Feature, require_features
from kernelviz.hardware.limits import AXES, check_extents, check_shared_bytes
from kernelviz.program import signature
from kernelviz.program.compiled import CompiledCode
from kernelviz.program.launch_shape import LaunchShape
from kernelviz.program.limits import check_attributes
from kernelviz.program.parameters import Layout, Parameter
from kernelviz.program.program import Program, SourceOrigin
from kernelviz.sim.machine.sources import GivenArray
from kernelviz.sim.ptx.image import Symbol
from kernelviz.sim.ptx.read.debug_info import CVariable


def cuda_program(
    source: str,
    origin: SourceOrigin,
    shapes: Sequence[LaunchShape],
    declared: Sequence[Parameter],
    device: Device | None,
    saved_builds: Mapping[str, Any] | None,
    saved_features: Collection[Feature],
    *,
    has_saved_parameters: bool,
    compiles: bool,
) -> CudaProgram:
    """Compile the kernels that `shapes` name, if there is a compiler, and check their launches."""
    device_code = origin.device_code
    compile = partial(device_code.compile, tuple(shape.name for shape in shapes))
    text = "\n".join(device_code.live.values())
    mentioned = features_mentioned(text)
    code = CompiledCode(compile, device, text, device_code.defines, saved_builds, saved_features, mentioned, compiles)
    if device:
        declared_features = (feature for shape in shapes for feature in shape.attributes.features)
        require_features(() if "__CUDA_ARCH__" in text else declared_features, device.capability, device.name)
        code.check_device(device)
    program = CudaProgram(
        source=source,
        device=device,
        code=code,
        origin=origin,
        shapes=[_as_compiled(shape, code) for shape in shapes] if code.is_available else shapes,
        static_shared_bytes={shape.name: _static_shared_bytes(shape.name, code) for shape in shapes},
        declared=declared,
        has_saved_parameters=has_saved_parameters,
    )
    if code.is_available:
        _check_scalars_exist(program)
    for launch in program.launches({}):
        # Such source compiles and runs, so it is not refused as a schedule would be.
        if compiles and (why := unreachable_bounds_warning(launch.bounds, device)):
            warnings.warn(f"{launch.name}: {why}", stacklevel=5)
    return program


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CudaProgram(Program):
    """A program that was read from CUDA source. Its types come from the compiler, and its shapes from comments."""

    origin: SourceOrigin
    shapes: Sequence[LaunchShape]
    static_shared_bytes: Mapping[str, int]  # by kernel
    declared: Sequence[Parameter]  # by comments
    has_saved_parameters: bool  # whether `declared` came from a saved record, which saving must write again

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
            for shape in self.shapes
            for name, field in zip(shape.arguments, _fields(shape.name, self.code), strict=True)
            for _, parameter in signature.members_of(name, field.type)
        ]
        image = self.code.image()
        variables = [
            Parameter(name, symbol.dtype, "variable", symbol.shape, GivenArray.of(image.initial_value(symbol)))
            for name, symbol in self._variables.items()
        ]
        return (*signature.combine(compiled, self.declared), *variables)

    def launches(self, scalars: Mapping[str, Any]) -> tuple[Launch, ...]:
        launches = tuple(shape.resolve(scalars) for shape in self.shapes)
        for launch in launches:
            extents = zip(AXES, (*launch.grid, *launch.block), strict=True)
            check_extents({axis: extent for axis, extent in extents if not isinstance(extent, str)})
            check_shared_bytes(self.shared_bytes(launch), self.device)
            check_attributes(launch, self.shared_bytes(launch), self.device, self.code)
        return launches

    def shared_bytes(self, launch: Launch) -> int:
        return self.static_shared_bytes[launch.name] + launch.shared_bytes

    def launch_shapes(self) -> Sequence[LaunchShape]:
        return self.shapes

    def layouts(self, launch: Launch) -> list[Layout]:
        fields = _fields(launch.name, self.code)
        return [signature.layout_of(name, field.type) for name, field in zip(launch.arguments, fields, strict=True)]

    def variable_symbols(self) -> Mapping[str, str]:
        return {name: symbol.variable.name for name, symbol in self._variables.items()}

    def integer_constants(self) -> dict[str, int]:
        own = {name: int(match["value"]) for name, match in integer_constants(self.source).items()}
        return own | {name: int(text) for name, text in self.origin.device_code.defines.items() if text.isdecimal()}

    @property
    def fingerprint(self) -> str:
        return self.origin.device_code.fingerprint([shape.name for shape in self.shapes])  # with defines and headers

    def saved_form(self, scalars: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        if missing := [name for shape in self.shapes for name in shape.scalars_needed if name not in scalars]:
            raise ArgumentError(
                f"The launch shape is a Python function of {missing[0]}, which a file cannot hold. Write it as a "
                f"[thread_extent] comment, or fix its value first: kernel.with_args({missing[0]}=...).save(path)."
            )
        _, record = super().saved_form(scalars)
        for entry, shape, launch in zip(record["launches"], self.shapes, self.launches(scalars), strict=True):
            for what, comments in shape.replaces.items():
                entry |= {what: getattr(launch, what), f"{what}_replaces": comments}
            entry |= {f"{part}_for": values for part, values in shape.holds_only_for(scalars).items()}
            if not self.has_saved_parameters:
                del entry["arguments"]  # the source has them, and may be edited
        numbers = {name: value for name, value in scalars.items() if isinstance(value, int | float | None)}
        device_code = self.origin.device_code
        record |= {"scalars": numbers, "defines": device_code.defines, "headers": device_code.headers}
        if self.has_saved_parameters:
            record["parameters"] = signature.to_record(self.declared)
        return device_code.source_as_read, record

    @cached_property
    def _variables(self) -> dict[str, Symbol]:
        """The source's own `__constant__` and `__device__` variables, which a caller may set by name."""
        image = self.code.image()
        taken = {name for shape in self.shapes for name in shape.arguments}
        return {
            symbol.name: symbol
            for shape in self.shapes
            for symbol in image.symbols_of(self.code.symbol(shape.name))
            if symbol.variable.space != "shared" and symbol.name not in taken
            if any(
                not (f.type.is_const or f.type.holds_pointers) for f in image.debug.variables_in(symbol.variable.name)
            )
        }


def _fields(kernel: str, code: CompiledCode) -> list[CVariable]:
    return code.image().debug.parameters(code.symbol(kernel))


def _as_compiled(shape: LaunchShape, code: CompiledCode) -> LaunchShape:
    """Return `shape` with the parameter names and the attributes that the compiler reports."""
    names = tuple(field.name for field in _fields(shape.name, code))
    if shape.has_given_names:
        if len(shape.arguments) != len(names):
            raise SourceError(
                f"{shape.name} takes {counted(len(names), 'parameter')}, but a comment lists "
                f"{len(shape.arguments)}: {', '.join(shape.arguments)}. Correct or delete that comment."
            )
        names = shape.arguments
    return replace(shape, arguments=names, attributes=code.image().attributes(code.symbol(shape.name)))


def _static_shared_bytes(kernel: str, code: CompiledCode) -> int:
    """Return the bytes of a kernel's `__shared__` arrays, or 0 where there is no compiler to count them."""
    static = code.image().static_shared_bytes(code.symbol(kernel)) if code.is_available else 0
    if static > DEFAULT_SHARED_BYTES:
        raise LaunchError(
            f"{kernel} declares {static:,} bytes of shared memory, but every GPU stops static arrays at "
            f"{DEFAULT_SHARED_BYTES:,}. Use smaller tiles, or `extern __shared__` with shared_bytes= and device=."
        )
    return static


def _check_scalars_exist(program: CudaProgram) -> None:
    scalars = [parameter.name for parameter in program.parameters if parameter.role == "scalar"]
    for shape in program.shapes:
        for name in shape.scalars_used:
            if name not in scalars:
                raise SourceError(
                    f"The launch shape of {shape.name} uses {name}, which is not a scalar parameter. "
                    f"{suggest(name, scalars, 'scalars')}"
                )
