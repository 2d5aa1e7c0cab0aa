"""The table of GPUs and compute capabilities."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from kernelviz.errors import ArgumentError, suggest

KIB = 1024
DEFAULT_SHARED_BYTES = 48 * KIB
LOCAL_BYTES_PER_THREAD = 512 * KIB


@dataclass(frozen=True)
class Device:
    """A compute capability's limits, under the name of a GPU that has it."""

    name: str
    capability: int  # 90 is 9.0
    warps_per_sm: int
    blocks_per_sm: int
    shared_bytes_per_sm: int
    shared_bytes_per_block: int  # after opting in
    multiprocessors: int  # for a bare capability, those of the largest GPU that has it

    @property
    def arch(self) -> str:
        return f"sm_{self.capability}"

    @property
    def reserved_shared_bytes(self) -> int:
        """What the driver takes from shared memory for each block."""
        return KIB if self.capability >= 80 else 0

    @property
    def shared_allocation_unit(self) -> int:
        return 128 if self.capability >= 80 else 256


_CAPABILITIES = {
    capability: Device(f"sm_{capability}", capability, warps, blocks, per_sm * KIB, per_block * KIB, sms)
    for capability, warps, blocks, per_sm, per_block, sms in (
        (70, 64, 32, 96, 96, 80),
        (75, 32, 16, 64, 64, 72),
        (80, 64, 32, 164, 163, 108),
        (86, 48, 16, 100, 99, 84),
        (89, 48, 24, 100, 99, 142),
        (90, 64, 32, 228, 227, 132),
        (100, 64, 32, 228, 227, 148),
        (120, 48, 24, 100, 99, 188),
    )
}
_PRODUCTS = {  # capability, multiprocessors
    "V100": (70, 80),
    "T4": (75, 40),
    "A100": (80, 108),
    "RTX 3090": (86, 82),
    "L4": (89, 58),
    "RTX 4090": (89, 128),
    "H100": (90, 132),
    "H200": (90, 132),
    "B200": (100, 148),
}
DEVICES = {
    **{
        name: replace(_CAPABILITIES[capability], name=name, multiprocessors=sms)
        for name, (capability, sms) in _PRODUCTS.items()
    },
    **{device.name: device for device in _CAPABILITIES.values()},
}


def _spelling(name: str) -> str:
    return re.sub(r"nvidia|geforce|tesla|[\s_-]", "", name.lower())


def find_device(device: str | Device) -> Device:
    """Look up "T4", "rtx 4090", "sm_90" and the like."""
    if isinstance(device, Device):
        return device
    for name, known in DEVICES.items():
        if _spelling(name) == _spelling(str(device)):
            return known
    raise ArgumentError(f"Unknown device {device!r}. {suggest(device, DEVICES, 'devices')}")


def optional_device(device: str | Device | None) -> Device | None:
    """As `find_device`, where None stands for the limits that all GPUs share."""
    return None if device is None else find_device(device)
