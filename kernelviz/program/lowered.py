"""A program that kernelviz lowered and printed, from a schedule or from a script.

It has two texts with the same line numbers. Users see the plain CUDA. The debug build is compiled from a second text,
which marks each index that may be out of range for its axis, so that the PTX engine can check it.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from kernelviz.cuda.compile import nvrtc, subscripts
from kernelviz.cuda.launch import Launch
from kernelviz.cuda.print.printer import Module, launch_of, print_module
from kernelviz.cuda.read.extents import read_extents
from kernelviz.cuda.read.scanner import clean_source
from kernelviz.errors import ArgumentError, KernelvizError, SourceError
from kernelviz.hardware.devices import Device, require_features
from kernelviz.hardware.limits import check_extents
from kernelviz.ir.calls import Invoke, UserFunction
from kernelviz.ir.expr import Call, Shuffle, Size
from kernelviz.ir.specialize import Specializer
from kernelviz.ir.stmt import Function, Stmt, nodes, statements
from kernelviz.ir.subscripts import has_checks, without_checks
from kernelviz.program.compiled import CompiledCode
from kernelviz.program.limits import check_module
from kernelviz.program.program import Program
from kernelviz.program.record import parameter_entries
from kernelviz.sim.data_flow import Graph, Use
from kernelviz.sim.flow.launcher import Engine
from kernelviz.sim.ir.engine import IrEngine
from kernelviz.sim.ir.value_flow import describe_function
from kernelviz.sim.machine.machine import Machine


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LoweredProgram(Program):
    """A program whose source was printed from lowered IR, so that the IR engine can run it with no compiler."""

    module: Module
    symbolic_sizes: Sequence[Size]
    unsized: LoweredProgram | None = None  # the general program that `for_sizes` made this one from
    is_rewritten: bool = False

    allows_aliasing = False  # the printed CUDA declares its inputs `__restrict__`

    @classmethod
    def of(cls, module: Module, sizes: Sequence[Size], device: Device | None, **fields: Any) -> Self:
        """Return the program of a printed module. Raises LaunchError if `device` could not run it."""
        if device:
            require_features(module.features, device.capability, device.name)
        code = _compiled(module, device)
        check_module(module, device, code)
        return cls(source=module.source, device=device, code=code, module=module, symbolic_sizes=sizes, **fields)

    @property
    def knows_parameters(self) -> bool:
        return True

    @property
    def argument_order(self) -> list[str]:
        return [parameter.name for parameter in self.parameters if parameter.role != "intermediate"]

    @property
    def sizes(self) -> Sequence[str]:
        return [size.name for size in self.symbolic_sizes]

    def for_sizes(self, scalars: Mapping[str, Any]) -> Program:
        general = self.unsized or self
        if not set(self.sizes) <= scalars.keys():
            return general
        sizes = {name: scalars[name] for name in self.sizes}
        if sizes == self.size_values:
            return self
        try:
            return _specialized(general, sizes)
        except KernelvizError as error:
            given = ", ".join(f"{name} = {value}" for name, value in sizes.items())
            raise type(error)(f"With {given}, {error}") from None

    @abstractmethod
    def with_sized_arrays(self, specializer: Specializer) -> Self:
        """Return this program with numbers in the shapes of its parameters. Its module is left as it is."""

    def launches(self, scalars: Mapping[str, Any]) -> tuple[Launch, ...]:
        return self.module.launches

    def shared_bytes(self, launch: Launch) -> int:
        names = [own.name for own in self.module.launches]
        return self.module.functions[names.index(launch.name)].shared_bytes

    def check_resources(self, scalars: Mapping[str, Any]) -> None:
        # Printed CUDA declares `__launch_bounds__`, has no constant memory, and had its local arrays counted already.
        if not self._prefers_ir:
            super().check_resources(scalars)

    def has_shuffle(self, position: int) -> bool:
        return super().has_shuffle(position) if self.why_not_ir else _has_shuffle(self.module.functions[position])

    def shared_shapes(self, position: int) -> dict[str, tuple[int, ...]]:
        tiles = self.module.functions[position].allocations("shared")
        return {tile.name: tuple(extent for extent in tile.shape if extent > 1) for tile in tiles}

    def value_uses(self, values: Mapping[str, Any]) -> list[Use]:
        if self.why_not_ir:
            return super().value_uses(values)
        graph = Graph({**self.size_values, **values})
        for function in self.module.functions:
            describe_function(graph, function, self.module.line_of)
        return graph.uses()

    @property
    def why_not_ir(self) -> str | None:
        if self.is_rewritten:
            return "its source was rewritten"
        name = self._function_without_numpy
        return f"{name} is written in CUDA, and has no numpy= function" if name else None

    @property
    def _function_without_numpy(self) -> str | None:
        """The name of the first of the user's CUDA functions that NumPy cannot compute in its place."""
        return next((one.name for one in self.module.user_functions if not (one.is_pure and one.numpy)), None)

    @property
    def _prefers_ir(self) -> bool:
        """Whether the IR engine is the default. A user's CUDA function runs as itself wherever it can be compiled."""
        return not self.why_not_ir and not (self.module.user_functions and self.code.is_available)

    def engine(
        self, position: int, launch: Launch, machine: Machine, values: Mapping[str, Any], kind: str | None = None
    ) -> Engine:
        if kind == "ir" or (kind is None and self._prefers_ir):
            return IrEngine(self.module.functions[position], self.module.line_of, machine, values)
        return super().engine(position, launch, machine, values)

    def rewritten(self, hook: Callable[[str], str]) -> Program:
        if self.unsized:
            return self.unsized.rewritten(hook)
        if not callable(hook):
            raise ArgumentError(f"rewrite_source takes a function from text to text, not {type(hook).__name__}.")
        text = hook(self.source)
        if not isinstance(text, str):
            raise ArgumentError(f"The function must return the new source, but returned {type(text).__name__}.")
        source = clean_source(text)
        if changed := sorted(name for name, *_ in _declared_launches(self.source) ^ _declared_launches(source)):
            raise SourceError(
                f"The new source changes the name, the parameters or the launch of {changed[0]}, which would still be "
                "launched as before. Keep its signature and its [thread_extent] comments, "
                "or give the text to kv.from_cuda."
            )
        module = replace(self.module, source=source, python_lines={})
        code = _compiled(module, self.device)
        python = self.python and replace(self.python, lines={})
        return replace(self, source=source, code=code, module=module, python=python, is_rewritten=True)

    def saved_form(self, scalars: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        source, record = super().saved_form(scalars)
        return source, {**record, "parameters": parameter_entries(self.parameters)}


def _specialized(general: LoweredProgram, sizes: Mapping[str, int]) -> LoweredProgram:
    """Return the program with these values for its symbolic sizes. Raises if a launch would be past a limit."""
    specializer = Specializer(sizes)
    module = general.module
    functions = tuple(map(specializer.function, module.functions))
    sized = general.with_sized_arrays(specializer)
    for function in functions:
        bindings = function.bindings
        check_extents(
            {axis: binding.extent for axis, binding in bindings.items()},
            {axis: binding.loop for axis, binding in bindings.items()},
            threads_only=[axis for axis, binding in bindings.items() if binding.is_reduction],
        )
    launches = tuple(launch_of(f, launch.name) for f, launch in zip(functions, module.launches, strict=True))
    old = [stmt for function in module.functions for stmt in statements(function.body)]
    new = [stmt for function in functions for stmt in statements(function.body)]
    moved = {stmt: module.line_of[was] for stmt, was in zip(new, old, strict=True) if was in module.line_of}
    module = replace(module, functions=functions, launches=launches, line_of={**module.line_of, **moved})
    check_module(module, general.device, general.code)
    size_values = {name: np.int64(value) for name, value in sizes.items()}
    return replace(sized, module=module, size_values=size_values, unsized=general)


def _declared_launches(source: str) -> set[tuple[Any, ...]]:
    """Return what the source declares about each launch, in a form that can be compared."""
    return {
        (one.name, one.grid, one.block, one.cluster, one.cooperative, one.arguments) for one in read_extents(source)
    }


def _has_shuffle(function: Function) -> bool:
    """Return whether a function, or a device function that it calls, contains a shuffle."""
    own = nodes(function.body)
    called = {node.what.name for node in own if isinstance(node, Call) and isinstance(node.what, Invoke)}
    routines = (replace(one, routines=function.routines) for one in function.routines if one.name in called)
    return any(isinstance(node, Shuffle) for node in own) or any(map(_has_shuffle, routines))


def _compiled(module: Module, device: Device | None) -> CompiledCode:
    return CompiledCode(partial(_compile, module), device, module.source, {}, features=module.features)


def print_lowered(functions: Sequence[Function], user_functions: Sequence[UserFunction]) -> Module:
    """Return a module whose text is the plain CUDA, and whose functions keep their checks for the IR engine."""
    if not any(map(has_checks, functions)):
        return print_module(functions, user_functions)
    module = print_module([without_checks(function) for function in functions], user_functions)
    pairs = zip(_statements_of(functions), _statements_of(module.functions), strict=True)
    line_of = {checked: module.line_of[plain] for checked, plain in pairs if plain in module.line_of}
    return replace(module, functions=tuple(functions), line_of=line_of)


def _compile(module: Module, arch: str, options: Sequence[str]) -> nvrtc.Compiled:
    """Compile a module. Its debug build uses the text with marked indices, if it has any."""
    is_checked = "-G" in options and any(map(has_checks, module.functions))
    # Text that a user has rewritten no longer follows from the functions.
    if not is_checked or module.source != print_lowered(module.functions, module.user_functions).source:
        return nvrtc.compile_cuda(module.source, arch, options)
    marked = print_module(module.functions, module.user_functions)
    lines = marked.source.split("\n")
    first = min(marked.line_of, key=marked.line_of.__getitem__)
    # The marked text may have more helper functions at its top, so restore the plain text's line numbers.
    lines.insert(marked.line_of[first] - 1, f"#line {module.line_of[first]}")
    flags = [*options, f"--pre-include={subscripts.HEADER}"]
    return nvrtc.compile_cuda("\n".join(lines), arch, flags, headers=[subscripts.header()])


def _statements_of(functions: Sequence[Function]) -> list[Stmt]:
    """Return the statements of the functions, after those of the device functions that they share."""
    return [stmt for function in (*functions[0].routines, *functions) for stmt in statements(function.body)]
