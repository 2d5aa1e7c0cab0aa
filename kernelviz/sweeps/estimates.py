"""The columns that need no GPU and no simulation: registers, occupancy and the roofline's lower bound."""

from __future__ import annotations

from kernelviz.api.kernel import Kernel
from kernelviz.api.work import Work
from kernelviz.errors import ArgumentError, LaunchError, SourceError, suggest
from kernelviz.hardware.devices import DEVICES, find_device
from kernelviz.hardware.peaks import card_names, find_card, limits_of

DEFAULT_DEVICE = "T4"  # the GPU that a learner is most likely to be lent


def checked_device(device: object) -> str | None:
    if device is None:
        return None
    if limits_of(name := str(device).strip()) is None:
        known = dict.fromkeys([*card_names(), *DEVICES])
        raise ArgumentError(f"Unknown device {device!r}. {suggest(device, known, 'devices')}")
    return name


def default_device(*kernels: Kernel) -> str:
    """`DEFAULT_DEVICE`, or if that lacks what the kernels use, the oldest GPU that has it."""
    own = (kernel._program.code.capability for kernel in kernels if not kernel._program.device)
    built_for = (feature.capability for kernel in kernels for feature in kernel._program.code.features)
    needed = max([find_device(DEFAULT_DEVICE).capability, *own, *built_for])
    return next(name for name, device in DEVICES.items() if device.capability >= needed)


def short_name(device: str) -> str:
    known = find_card(device) or limits_of(device)
    return known.name if known else device


def resources_on(kernel: Kernel, device: str) -> dict[str, float]:
    """Empty where NVRTC is missing or cannot compile for the device. Raises LaunchError if no block fits."""
    if (limits := limits_of(device)) is None:
        return {}
    try:
        found = kernel.resources(limits.name)
    except SourceError:
        return {}
    if not found.occupancy.blocks_per_sm:
        raise LaunchError(
            f"No block of {found.name} fits on {short_name(device)}, for want of {found.occupancy.limiter}: a thread "
            f"takes {found.registers} registers, and a block {found.shared_bytes:,} bytes of shared memory. "
            "Use a smaller block or smaller tiles."
        )
    return {"registers": found.registers, "spill_bytes": found.spill_bytes, "occupancy": found.occupancy.fraction}


def lower_bound_ms(work: Work, device: str, tensor_cores: bool = False) -> float | None:
    card = find_card(device)
    card = card.on_tensor_cores() if card and tensor_cores else card
    return card.lower_bound_ms(work.bytes_moved, work.flops) if card and work.bytes_moved is not None else None
