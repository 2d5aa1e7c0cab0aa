"""A program made from CUDA source."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from kernelviz.cuda.compile import nvrtc
from kernelviz.cuda.launch import Launch
from kernelviz.cuda.read import saved
from kernelviz.cuda.read.scanner import integer_constants
from kernelviz.cuda.read.source_needs import features_mentioned
from kernelviz.errors import ArgumentError, LaunchError, SourceError, counted, suggest
from kernelviz.hardware.attributes import unreachable_bounds_warning
from kernelviz.hardware.devices import DEFAULT_SHARED_BYTES, optional_device, require_features
from kernelviz.hardware.limits import AXES, check_extents, check_shared_bytes
from kernelviz.program import signature
from kernelviz.program.compiled import CompiledCode
from kernelviz.program.launch_shape import LaunchShape
from kernelviz.program.limits import check_attributes
from kernelviz.program.parameters import Parameter, ParameterLayout
from kernelviz.program.program import Program, SourceOrigin
from kernelviz.program.record import SavedRecord, parameter_entries
from kernelviz.sim.machine.sources import GivenArray
from kernelviz.sim.ptx.image import Symbol
from kernelviz.sim.ptx.read.debug_info import CVariable


def cuda_program(
    source: str,
    origin: SourceOrigin,
    record: SavedRecord,
    shapes: Sequence[LaunchShape],
    declared: Sequence[Parameter],
    *,
    compiles: bool,
) -> CudaProgram:
    """Return the program of the kernels that `shapes` name, compiled if possible, with its launches checked."""
    options, device_code = origin
    names = tuple(shape.name for shape in shapes)
    builds = None
    if options.path and not nvrtc.is_available():
        builds = saved.read_ptx(options.path, device_code.fingerprint(names))
    device = optional_device(options.device) or record.device
    text = "\n".join(device_code.live.values())
    compile = partial(device_code.compile, names)
    mentioned = features_mentioned(text)
    code = CompiledCode(compile, device, text, device_code.defines, builds, record.features, mentioned, compiles)
    if device:
        if "__CUDA_ARCH__" not in text:  # otherwise an attribute may apply only to newer GPUs
            features = (feature for shape in shapes for feature in shape.attributes.features)
            require_features(features, device.capability, device.name)
        code.check_device(device)
    program = CudaProgram(
        source=source,
        device=device,
        code=code,
        origin=origin,
        shapes=[_as_compiled(shape, code) for shape in shapes] if code.is_available else shapes,
        static_shared_bytes={name: _static_shared_bytes(name, code) for name in names},
        declared=declared,
        has_saved_parameters=bool(record.parameters),
    )
    if code.is_available:
        _check_scalars_exist(program)
    for launch in program.launches({}):
        # Such source compiles and runs, so it gets a warning where a schedule would get an error.
        if compiles and (warning := unreachable_bounds_warning(launch.bounds, device)):
            warnings.warn(f"{launch.name}: {warning}", stacklevel=5)
    return program


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CudaProgram(Program):
    """A program that was read from CUDA source. Its types come from the compiler, and its shapes from comments."""

    origin: SourceOrigin
    shapes: Sequence[LaunchShape]
    static_shared_bytes: Mapping[str, int]  # by kernel
    declared: Sequence[Parameter]  # the arrays whose shapes a comment gives
    has_saved_parameters: bool  # whether `declared` came from a saved record, which saving must write again

    @cached_property
    def parameters(self) -> tuple[Parameter, ...]:
        if not self.code.is_available:
            raise SourceError(
                "Running CUDA source needs NVRTC, NVIDIA's compiler library, which is not installed. "
                f"{nvrtc.HOW_TO_INSTALL} "
                "On a Mac, load a file that was saved on such a machine with kernel.save(path, ptx=True), "
                "and keep its .ptx.json file beside it; that PTX fits only the unchanged source."
            )
        compiled = [
            parameter
            for shape in self.shapes
            for name, field in zip(shape.arguments, _c_parameters(shape.name, self.code), strict=True)
            for _, parameter in signature.members_of(name, field.type)
        ]
        image = self.code.image()
        variables = [
            Parameter(name, symbol.dtype, "variable", symbol.shape, GivenArray.of(image.initial_value(symbol)))
            for name, symbol in self._variables.items()
        ]
        return (*signature.merge_parameters(compiled, self.declared), *variables)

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

    def layouts(self, launch: Launch) -> list[ParameterLayout]:
        fields = _c_parameters(launch.name, self.code)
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
            for part, comments in shape.replaced_comments.items():
                entry |= {part: getattr(launch, part), f"{part}_replaces": comments}
            entry |= {f"{part}_for": values for part, values in shape.scalars_to_record(scalars).items()}
            if not self.has_saved_parameters:
                del entry["arguments"]  # the source has them, and may be edited
        numbers = {name: value for name, value in scalars.items() if isinstance(value, int | float | None)}
        device_code = self.origin.device_code
        record |= {"scalars": numbers, "defines": device_code.defines, "headers": device_code.headers}
        if self.has_saved_parameters:
            record["parameters"] = parameter_entries(self.declared)
        return device_code.source_as_read, record

    @cached_property
    def _variables(self) -> dict[str, Symbol]:
        """The source's own `__constant__` and `__device__` variables, which a caller may set by name."""
        image = self.code.image()
        taken = {name for shape in self.shapes for name in shape.arguments}

        def can_be_set(symbol: Symbol) -> bool:
            types = (variable.type for variable in image.debug.variables_in(symbol.variable.name))
            return symbol.variable.space != "shared" and any(not (t.is_const or t.holds_pointers) for t in types)

        symbols = (symbol for shape in self.shapes for symbol in image.symbols_of(self.code.symbol(shape.name)))
        return {symbol.name: symbol for symbol in symbols if symbol.name not in taken and can_be_set(symbol)}


def _c_parameters(kernel: str, code: CompiledCode) -> list[CVariable]:
    return code.image().debug.parameters(code.symbol(kernel))


def _as_compiled(shape: LaunchShape, code: CompiledCode) -> LaunchShape:
    """Return `shape` with the parameter names and the attributes that the compiler reports."""
    names = tuple(field.name for field in _c_parameters(shape.name, code))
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
