"""Hold a launch to its attributes: its bounds, whole clusters, and room for all of a cooperative grid."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

from kernelviz.cuda.compile import nvrtc
from kernelviz.cuda.launch import Launch
from kernelviz.cuda.print.printer import Module
from kernelviz.errors import LaunchError, SourceError
from kernelviz.hardware.attributes import NO_BOUNDS, why_unreachable
from kernelviz.hardware.devices import Device
from kernelviz.hardware.occupancy import MAX_REGISTERS_PER_THREAD
from kernelviz.hardware.residency import Residency, residency
from kernelviz.program.compiled import CompiledCode
from kernelviz.program.resource_limits import check_local_arrays


def check_module(module: Module, device: Device | None, code: CompiledCode) -> None:
    for function, launch in zip(module.functions, module.launches, strict=True):
        check_local_arrays(function, launch.name)
        if function.attributes.bounds != NO_BOUNDS or function.attributes.cluster or launch.cooperative:
            loops = {axis: binding.loop for axis, binding in function.bindings.items()}
            check_attributes(launch, function.shared_bytes, device, code, loops)
            if why := why_unreachable(launch.bounds, device):
                raise LaunchError(why)


def check_attributes(
    launch: Launch, shared_bytes: int, device: Device | None, code: CompiledCode, loops: Mapping[str, str] | None = None
) -> None:
    """`shared_bytes` are a block's static and dynamic ones together."""
    launch.check_attributes(loops)
    if not (launch.cooperative and launch.is_known):
        return
    # Compiling takes a second, which a grid that fits however many registers it has can be spared.
    if launch.blocks > residency(device, launch.threads, MAX_REGISTERS_PER_THREAD, shared_bytes).blocks:
        residency_of(launch, shared_bytes, device, code).check(launch.name, launch.blocks)


def residency_of(launch: Launch, shared_bytes: int, device: Device | None, code: CompiledCode) -> Residency:
    registers = 0
    if device and code.is_wanted and nvrtc.is_available():
        with suppress(SourceError):  # this NVRTC may not know the device
            registers = code.usage(launch.name, device)[0]
    return residency(device, launch.threads, registers, shared_bytes)
