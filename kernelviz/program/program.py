"""What a kernel is made of, whoever wrote its CUDA."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from kernelviz.cuda.launch import Launch
from kernelviz.cuda.print.printer import Module
from kernelviz.hardware.devices import Device
from kernelviz.hardware.fragments import multiplies_on_tensor_cores
from kernelviz.ir.algorithm import Algorithm
from kernelviz.ir.expr import Size
from kernelviz.program.compiled import CompiledCode
from kernelviz.program.launch_shape import LaunchShape
from kernelviz.sim.flow.launcher import Engine
from kernelviz.sim.ir.engine import IrEngine
from kernelviz.sim.machine.machine import Machine
from kernelviz.sim.machine.sources import ArraySource
from kernelviz.sim.ptx.engine import PtxEngine

# An "output" is any array that may be written. A "variable" is `__constant__` or `__device__`.
Role = Literal["input", "output", "intermediate", "scalar", "variable"]


@dataclass(frozen=True)
class Parameter:
    name: str
    dtype: np.dtype[Any]
    role: Role
    shape: tuple[Any, ...] | None = None  # ints, or C expressions of scalars; None where only the argument can tell
    default: ArraySource | None = None
    takes_any_dtype: bool = False  # `void*`


class Layout(NamedTuple):
    """One C parameter: its size, and the named arguments at each byte offset. A struct with pointers has several."""

    nbytes: int
    members: Mapping[int, str]


class Program(ABC):
    source: str
    device: Device | None
    code: CompiledCode
    algorithm: Algorithm | None = None
    module: Module | None = None
    sizes: Sequence[Size] = ()  # of a printed program
    size_values: Mapping[str, np.int64] = {}  # once `for_sizes` has fixed them
    why_not_ir: str | None = "this kernel came from CUDA source, so it has no IR"
    has_reference = False  # whether NumPy can work out its algorithm

    @property
    def is_scheduled(self) -> bool:
        """Whether its loops and its results can be told from its algorithm and its IR, with no simulation."""
        return self.has_reference and self.default_engine == "ir"

    @property
    def is_legal_by_construction(self) -> bool:
        """Whether it is a schedule as we printed it. Each step was checked, so some blocks can vouch for the rest."""
        return self.has_reference and not self.why_not_ir

    @property
    def default_engine(self) -> str:
        """Where it can, a user's own CUDA function runs itself, and not the NumPy function that stands in for it."""
        has_own_cuda = self.module and self.module.user_functions and self.code.is_available
        return "ptx" if self.why_not_ir or has_own_cuda else "ir"

    @property
    @abstractmethod
    def parameters(self) -> tuple[Parameter, ...]: ...

    @abstractmethod
    def launches(self, scalars: Mapping[str, Any]) -> tuple[Launch, ...]:
        """With the extents that `scalars` are enough to work out, checked against the limits."""

    def launch_shapes(self) -> Sequence[LaunchShape]:
        return [
            LaunchShape(x.name, x.grid, x.block, x.shared_bytes, x.arguments, x.attributes) for x in self.launches({})
        ]

    @abstractmethod
    def shared_bytes(self, launch: Launch) -> int:
        """A block's static and dynamic shared memory together."""

    @property
    def uses_tensor_cores(self) -> bool:
        return multiplies_on_tensor_cores(self.source)

    def for_sizes(self, scalars: Mapping[str, Any]) -> Program:
        """This program with numbers in place of symbolic sizes, if `scalars` gives them all."""
        return self

    def layouts(self, launch: Launch) -> list[Layout]:
        return [Layout(8, {0: name}) for name in launch.arguments]

    def variable_symbols(self) -> Mapping[str, str]:
        """The PTX symbol of each parameter that is a variable."""
        return {}

    def record(self, scalars: Mapping[str, Any]) -> dict[str, Any]:
        """What a saved file needs beyond its source, in the form that `ForeignProgram` reads."""
        return {
            "device": self.device and self.device.name,
            "launches": [
                {"name": launch.name, "arguments": launch.arguments, "shared_bytes": launch.shared_bytes}
                for launch in self.launches(scalars)
            ],
        }

    def engine(
        self, position: int, launch: Launch, machine: Machine, values: Mapping[str, Any], kind: str | None = None
    ) -> Engine:
        """The engine for the launch at `position`. An array among `values` is a `GlobalBuffer`."""
        if self.module and (kind or self.default_engine) == "ir":
            return IrEngine(self.module.functions[position], self.module.line_of, machine, values)
        values = {**self.size_values, **values}
        parameters = [
            dict(field for offset, name in layout.members.items() for field in _fields(values[name], offset))
            for layout in self.layouts(launch)
        ]
        machine.variables.update({symbol: values[name] for name, symbol in self.variable_symbols().items()})
        image = self.code.image_to_widen() if machine.widening else self.code.image(optimize=not machine.options.check)
        return PtxEngine(image, self.code.symbol(launch.name), launch, machine, parameters, self.source)

    def cubin(self, arch: str) -> tuple[bytes, list[str]]:
        """Machine code, and each launch's symbol in it."""
        return self.code.cubin(arch, [launch.name for launch in self.launches({})])


def _fields(value: Any, offset: int) -> Iterator[tuple[int, Any]]:
    if isinstance(value, np.ndarray):
        for position, element in enumerate(value.flat):
            yield from _fields(element, offset + position * value.itemsize)
    elif isinstance(value, np.void) and value.dtype.fields:
        for name, (_, within, *_) in value.dtype.fields.items():
            yield from _fields(value[name], offset + within)
    else:
        yield offset, value.view(np.uint8) if isinstance(value, np.bool_) else value
