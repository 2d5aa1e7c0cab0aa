"""The GPU that estimates are for, where none was chosen."""

from __future__ import annotations

from kernelviz.api.kernel import Kernel
from kernelviz.hardware.devices import DEVICES, find_device
from kernelviz.sweeps.estimates import DEFAULT_DEVICE


def default_device(*kernels: Kernel) -> str:
    """`DEFAULT_DEVICE`, or if that lacks what the kernels use, the oldest GPU that has it."""
    own = (kernel._program.code.capability for kernel in kernels if not kernel._program.device)
    built_for = (feature.capability for kernel in kernels for feature in kernel._program.code.features)
    needed = max([find_device(DEFAULT_DEVICE).capability, *own, *built_for])
    return next(name for name, device in DEVICES.items() if device.capability >= needed)
