"""What a kernel is made of, whoever wrote its CUDA."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from kernelviz.cuda.launch import Launch
from kernelviz.cuda.nvrtc import compile_cuda
from kernelviz.cuda.printer import Module
from kernelviz.hardware.devices import Device
from kernelviz.ir.algorithm import Algorithm
from kernelviz.sim.ir_engine import IrEngine
from kernelviz.sim.launcher import Engine
from kernelviz.sim.machine import Machine

Role = Literal["input", "output", "intermediate", "scalar"]


@dataclass(frozen=True)
class Parameter:
    name: str
    dtype: np.dtype[Any]
    role: Role
    shape: tuple[int, ...] | None = None  # None where only the argument can tell


class Program(ABC):
    source: str
    device: Device | None
    algorithm: Algorithm | None = None
    module: Module | None = None

    @property
    @abstractmethod
    def parameters(self) -> tuple[Parameter, ...]: ...

    @abstractmethod
    def launches(self, scalars: Mapping[str, Any]) -> tuple[Launch, ...]: ...

    @abstractmethod
    def engine(self, position: int, launch: Launch, machine: Machine, arguments: Mapping[str, Any]) -> Engine:
        """The engine for the launch at `position`. An array argument is a `GlobalBuffer`."""

    @abstractmethod
    def cubin(self, arch: str) -> tuple[bytes, list[str]]:
        """Machine code, and each launch's symbol in it."""


class BuiltProgram(Program):
    """A program that kernelviz lowered and printed."""

    algorithm: Algorithm
    module: Module

    def __init__(self, algorithm: Algorithm, module: Module, device: Device | None) -> None:
        self.algorithm, self.module, self.device, self.source = algorithm, module, device, module.source

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        algorithm = self.algorithm
        intermediates = tuple(buffer for buffer in algorithm.computed if buffer not in algorithm.outputs)
        groups: dict[Role, Any] = {
            "input": algorithm.inputs,
            "output": algorithm.outputs,
            "intermediate": intermediates,
        }
        return tuple(Parameter(b.name, b.dtype.numpy, role, b.shape) for role, group in groups.items() for b in group)

    def launches(self, scalars: Mapping[str, Any]) -> tuple[Launch, ...]:
        return self.module.launches

    def engine(self, position: int, launch: Launch, machine: Machine, arguments: Mapping[str, Any]) -> Engine:
        return IrEngine(self.module.functions[position], self.module.line_of, machine, arguments)

    def cubin(self, arch: str) -> tuple[bytes, list[str]]:
        return compile_cuda(self.source, arch).cubin, [launch.name for launch in self.module.launches]
