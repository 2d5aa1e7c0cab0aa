"""`Program`: the one interface to a kernel's code, whoever wrote it."""

from __future__ import annotations

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from kernelviz.cuda.compile.device_code import DeviceCode
from kernelviz.cuda.launch import Launch
from kernelviz.cuda.print.printer import Module
from kernelviz.errors import ArgumentError
from kernelviz.hardware.devices import Device
from kernelviz.hardware.fragments import multiplies_on_tensor_cores
from kernelviz.hardware.occupancy import occupancy
from kernelviz.ir.algorithm import Algorithm
from kernelviz.program.compiled import CompiledCode, Resources
from kernelviz.program.launch_shape import LaunchShape
from kernelviz.program.limits import check_compiled
from kernelviz.program.parameters import Parameter, ParameterLayout, sizes_of
from kernelviz.program.python_source import PythonSource
from kernelviz.sim.data_flow import Graph, Node, Use
from kernelviz.sim.flow.launcher import Engine
from kernelviz.sim.machine.machine import Machine
from kernelviz.sim.machine.sources import ArraySource
from kernelviz.sim.ptx.engine import PtxEngine
from kernelviz.sim.ptx.value_flow import describe_kernel


class SourceOptions(NamedTuple):
    """CUDA text, the file that it came from, and the options of `kv.from_cuda`."""

    text: str
    path: Path | None = None
    grid: Any = None
    block: Any = None
    name: str | None = None
    shared_bytes: Any = 0
    device: str | None = None
    defines: Mapping[str, Any] | None = None
    include_dirs: Any = ()


class SourceOrigin(NamedTuple):
    """How a program was read from CUDA source, so that it can be read again with other options."""

    options: SourceOptions
    device_code: DeviceCode


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Program(ABC):
    """A kernel's code, parameters and launches, without any arguments.

    The methods here need nothing but PTX. A new kind of program defines the three abstract members, sets whichever
    optional parts it has, and overrides a method only where it knows more than its PTX shows. Code outside this
    package asks a program through these members, and never tests its class.
    """

    source: str
    device: Device | None
    code: CompiledCode

    # The optional parts.
    module: Module | None = None  # the lowered IR that the source was printed from
    algorithm: Algorithm | None = None  # the formulas that it is meant to compute
    python: PythonSource | None = None  # the Python that its author wrote
    origin: SourceOrigin | None = None  # the CUDA source and the options that it was read from

    size_values: Mapping[str, np.int64] = field(default_factory=dict)  # set by `for_sizes`

    allows_aliasing: ClassVar[bool] = True  # whether an array that is written may be passed for two parameters

    # Parameters.

    @property
    @abstractmethod
    def parameters(self) -> tuple[Parameter, ...]:
        """The arrays and scalars of all the launches. Raises SourceError unless `knows_parameters`."""

    @property
    def knows_parameters(self) -> bool:
        """Whether the parameters can be listed, which may need a compiler."""
        return self.code.is_available

    @property
    def argument_order(self) -> list[str]:
        """The names of the arguments that can be passed by position."""
        # A struct that holds pointers is one argument, a dict, but has a parameter for each field: "A.rows".
        names = (p.name.split(".")[0] for p in self.parameters if p.role not in ("intermediate", "variable"))
        return list(dict.fromkeys(names))

    @property
    def sizes(self) -> Sequence[str]:
        """The names of the symbolic sizes."""
        return sizes_of(self.parameters) if self.knows_parameters else ()

    def for_sizes(self, scalars: Mapping[str, Any]) -> Program:
        """Return this program specialised to the sizes in `scalars`, or its general form if any is missing."""
        return self

    @property
    def general(self) -> Program:
        """This program with its sizes left symbolic."""
        return self.for_sizes({})

    def layouts(self, launch: Launch) -> list[ParameterLayout]:
        """Return the layout of each C parameter of a launch."""
        return [ParameterLayout(8, {0: name}) for name in launch.arguments]

    def variable_symbols(self) -> Mapping[str, str]:
        """Return the PTX symbol of each parameter that is a `__constant__` or `__device__` variable."""
        return {}

    # Launches.

    @abstractmethod
    def launches(self, scalars: Mapping[str, Any]) -> tuple[Launch, ...]:
        """Return the launches, checked against the limits. An extent that needs a missing scalar stays as text."""

    def launch_shapes(self) -> Sequence[LaunchShape]:
        """Return the launches as functions of the scalars, which are not checked against any limit."""
        return [
            LaunchShape(x.name, x.grid, x.block, x.shared_bytes, x.arguments, x.attributes) for x in self.launches({})
        ]

    @abstractmethod
    def shared_bytes(self, launch: Launch) -> int:
        """Return a block's static and dynamic shared memory together."""

    def resources(self, launch: Launch, device: Device) -> Resources:
        """Return the registers, spills, shared memory and occupancy of a launch, as compiled for `device`."""
        registers, spill_bytes, static_bytes = self.code.usage(launch.name, device)
        shared_bytes = static_bytes + launch.shared_bytes
        fit = occupancy(device, launch.threads, registers, shared_bytes)
        return Resources(launch.name, registers, spill_bytes, shared_bytes, fit)

    def check_resources(self, scalars: Mapping[str, Any]) -> None:
        """Raise LaunchError if no GPU would load the code, or if the program's own device could not launch it."""
        if self.code.is_available:
            for launch in self.launches(scalars):
                check_compiled(launch, self.device, self.code)

    # What is known without running it.

    @property
    def has_reference(self) -> bool:
        """Whether NumPy can compute the program's algorithm."""
        return False

    @property
    def is_legal_by_construction(self) -> bool:
        """Whether the source comes from steps that were each checked, so that a sample of blocks is enough."""
        return False

    @property
    def static_module(self) -> Module | None:
        """The lowered IR, if its loop counts and its results can be computed with no simulation."""
        return None

    @property
    def uses_tensor_cores(self) -> bool:
        """Whether the source multiplies matrices on tensor cores."""
        return multiplies_on_tensor_cores(self.source)

    def thread_steps(self, position: int) -> int | None:
        """Return the steps that one thread takes in the launch at `position`, or None if only a run can tell."""
        return None

    def has_shuffle(self, position: int) -> bool:
        """Return whether the code of the launch at `position` contains a warp shuffle."""
        symbol = self.code.symbol(self.launch_shapes()[position].name)
        return any("shfl." in function.text for function in self.code.image().functions_of(symbol))

    def shared_shapes(self, position: int) -> dict[str, tuple[int, ...]]:
        """Return the shapes of the shared arrays that the source of the launch at `position` declares flat."""
        return {}

    def integer_constants(self) -> dict[str, int]:
        """Return the named integers that the author defined, such as `#define TILE 16`."""
        return {}

    def value_uses(self, values: Mapping[str, Any]) -> list[Use]:
        """Return where the arguments reach an address, a divisor or a condition. An array is an `ArraySource`."""
        values = {**self.size_values, **values}
        graph = Graph(values)
        if not self.code.is_available:
            return []

        def nodes(name: str, value: Any, offset: int) -> Iterator[tuple[int, Node]]:
            if isinstance(value, np.void) and value.dtype.fields:
                for member, (_, within, *_) in value.dtype.fields.items():
                    yield from nodes(name, value[member], offset + within)
            else:
                yield offset, graph.argument(name) if isinstance(value, ArraySource) else graph.number(value)

        scalars = {name: value.item() for name, value in values.items() if isinstance(value, np.generic)}
        for launch in self.launches(scalars):
            parameters = [
                dict(node for offset, name in layout.members.items() for node in nodes(name, values.get(name), offset))
                for layout in self.layouts(launch)
            ]
            kernel = self.code.symbol(launch.name)
            describe_kernel(graph, self.code.image(), kernel, launch, parameters, self.variable_symbols())
        return graph.uses()

    # Running it.

    @property
    def why_not_ir(self) -> str | None:
        """The reason that the IR engine cannot run this program, or None if it can."""
        return "this kernel came from CUDA source, so it has no IR"

    @property
    def can_simulate(self) -> bool:
        """Whether either engine can run this program with the compilers that are installed."""
        return not self.why_not_ir or self.code.is_available

    def engine(
        self, position: int, launch: Launch, machine: Machine, values: Mapping[str, Any], kind: str | None = None
    ) -> Engine:
        """Return the engine for the launch at `position`. An array among `values` is a `GlobalBuffer`.

        `kind` is "ir", "ptx", or None for the engine that suits the program.
        """
        values = {**self.size_values, **values}
        parameters = [
            dict(part for offset, name in layout.members.items() for part in _flattened(values[name], offset))
            for layout in self.layouts(launch)
        ]
        machine.variables.update({symbol: values[name] for name, symbol in self.variable_symbols().items()})
        image = self.code.image_to_widen() if machine.widening else self.code.image(optimize=not machine.options.check)
        return PtxEngine(image, self.code.symbol(launch.name), launch, machine, parameters, self.source)

    def undefined_arrays(self, positions: Iterable[int], unfilled: Collection[str]) -> set[str]:
        """Return the arrays that start undefined when the launches at `positions` run.

        `unfilled` names the arrays that neither the caller nor an earlier launch has given values.
        """
        return {p.name for p in self.parameters if p.role == "intermediate" and p.name in unfilled}

    def cubin(self, arch: str) -> tuple[bytes, list[str]]:
        """Return the machine code, and each launch's symbol in it."""
        return self.code.cubin(arch, [launch.name for launch in self.launches({})])

    # Changing and storing it.

    def rewritten(self, hook: Callable[[str], str]) -> Program:
        """Return this program with `hook(source)` as its source."""
        raise ArgumentError("This kernel came from CUDA source. Change that text, and give it to kv.from_cuda.")

    def for_device(self, device: Device | None) -> Program:
        """Return this program built again for another device. Only a script keeps what that needs."""
        raise ArgumentError("Only a script can be built again. Pass device= where this kernel is made.")

    def with_short_reductions(self, terms: int) -> Program | None:
        """Return this program with at most `terms` in each reduction, or None if it cannot be built that way."""
        return None

    @property
    def fingerprint(self) -> str:
        """A hash of everything that is compiled. Stored times and saved PTX are keyed by it."""
        return hashlib.sha256(self.source.encode()).hexdigest()

    def saved_form(self, scalars: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        """Return the text of a saved file, and the fields of the comment from which `read_program` restores it."""
        launches = [
            {"name": launch.name, "arguments": launch.arguments, "shared_bytes": launch.shared_bytes}
            for launch in self.launches(scalars)
        ]
        return self.source, {"device": self.device and self.device.name, "launches": launches}


def _flattened(value: Any, offset: int) -> Iterator[tuple[int, Any]]:
    """Yield each number or buffer in an argument, with its byte offset."""
    if isinstance(value, np.ndarray):
        for position, element in enumerate(value.flat):
            yield from _flattened(element, offset + position * value.itemsize)
    elif isinstance(value, np.void) and value.dtype.fields:
        for name, (_, within, *_) in value.dtype.fields.items():
            yield from _flattened(value[name], offset + within)
    else:
        yield offset, value.view(np.uint8) if isinstance(value, np.bool_) else value
