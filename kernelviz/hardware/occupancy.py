"""How many blocks fit on one multiprocessor at once, and what stops more."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from kernelviz.errors import ArgumentError, LaunchError, counted, whole_number
from kernelviz.hardware.devices import LARGEST_DEVICES, Device, find_device
from kernelviz.hardware.limits import MAX_THREADS_PER_BLOCK
from kernelviz.hardware.warp import WARP_SIZE, warps_in

MAX_REGISTERS_PER_THREAD = 255
_REGISTERS_PER_SM = 65_536
_REGISTER_UNIT = 256  # a warp gets a multiple of this many
_PARTITIONS = 4  # of a multiprocessor's registers; a warp's are all in one


@dataclass(frozen=True)
class Occupancy:
    blocks_per_sm: int  # 0 means that the launch fails
    fraction: float  # of the warps that a multiprocessor can hold
    limiter: str  # "warps", "blocks", "registers" or "shared memory"; the first of these in a tie


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


def occupancy(device: str | Device, threads: int, registers: int = 0, shared_bytes: int = 0) -> Occupancy:
    """Theoretical occupancy for `threads` in a block, `registers` in a thread and `shared_bytes` in a block."""
    gpu = find_device(device)
    threads = whole_number(threads, "threads", ArgumentError)
    registers = whole_number(registers, "registers", ArgumentError, 0)
    limits = blocks_by_limit(gpu, threads, registers, whole_number(shared_bytes, "shared_bytes", ArgumentError, 0))
    limiter = min(limits, key=limits.__getitem__)
    return Occupancy(limits[limiter], limits[limiter] * warps_in(threads) / gpu.warps_per_sm, limiter)


def most_registers(gpu: Device, threads: int, blocks: int) -> int:
    """The most that a thread can have, if a multiprocessor is to have registers for `blocks` blocks."""
    counts = range(MAX_REGISTERS_PER_THREAD, 0, -1)
    return next((n for n in counts if blocks_by_limit(gpu, threads, n, 0)["registers"] >= blocks), 0)


def blocks_by_limit(gpu: Device, threads: int, registers: int, shared_bytes: int) -> dict[str, int]:
    """How many blocks each resource alone has room for."""
    warps = warps_in(threads)
    shared = shared_bytes + gpu.reserved_shared_bytes
    limits = {
        "warps": gpu.warps_per_sm // warps if threads <= MAX_THREADS_PER_BLOCK else 0,
        "blocks": gpu.blocks_per_sm,
    }
    if registers:
        limits["registers"] = _blocks_by_registers(gpu, warps, registers)
    if shared_bytes > gpu.shared_bytes_per_block:
        limits["shared memory"] = 0
    elif shared:
        limits["shared memory"] = gpu.shared_bytes_per_sm // _round_up(shared, gpu.shared_allocation_unit)
    return limits


def _blocks_by_registers(gpu: Device, warps: int, registers: int) -> int:
    per_warp = _round_up(WARP_SIZE * registers, _REGISTER_UNIT)
    if registers > MAX_REGISTERS_PER_THREAD or per_warp * _round_up(warps, _PARTITIONS) > gpu.registers_per_block:
        return 0
    partitions = 2 if gpu.capability == 60 else _PARTITIONS  # a P100 has two, but refuses a block as if it had four
    return partitions * (_REGISTERS_PER_SM // partitions // per_warp) // warps


class Residency(NamedTuple):
    blocks_per_sm: int
    multiprocessors: int
    gpu: str  # as a message says it
    limiter: str | None = None

    @property
    def blocks(self) -> int:
        return self.blocks_per_sm * self.multiprocessors

    def check(self, name: str, blocks: int) -> None:
        if blocks > self.blocks:
            limited = f", limited by {self.limiter}" if self.limiter else ""
            lighter = ", or ask for more blocks on each with min_blocks" * (self.limiter == "registers")
            raise LaunchError(
                f"{name} has a grid barrier, so all its {counted(blocks, 'block')} must be resident at once, but "
                f"{self.gpu} holds {self.blocks:,}: {self.blocks_per_sm} on each of {self.multiprocessors} "
                f"multiprocessors{limited}. Launch fewer blocks and let each loop over more of the work{lighter}."
            )


def residency(device: Device | None, threads: int, registers: int, shared_bytes: int) -> Residency:
    """With no device, that of the GPU that holds the most."""
    if device is None:
        each = (residency(gpu, threads, registers, shared_bytes) for gpu in LARGEST_DEVICES)
        return max(each, key=lambda found: found.blocks)._replace(gpu="the largest GPU")
    fit = occupancy(device, threads, registers, shared_bytes)
    gpu = f"the largest {device.name} GPU" if device.name == device.arch else device.name
    return Residency(fit.blocks_per_sm, device.multiprocessors, gpu, fit.limiter)
