"""How many blocks can be resident at once, on one multiprocessor and on a whole GPU."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from kernelviz.errors import ArgumentError, LaunchError, counted, whole_number
from kernelviz.hardware.devices import LARGEST_DEVICES, Device, find_device
from kernelviz.hardware.limits import MAX_THREADS_PER_BLOCK
from kernelviz.hardware.warp import WARP_SIZE, warps_in

MAX_REGISTERS_PER_THREAD = 255
_REGISTERS_PER_SM = 65_536
_REGISTER_UNIT = 256  # a warp's registers are allocated in multiples of this
_PARTITIONS = 4  # of a multiprocessor's register file; each warp's registers are in one partition


@dataclass(frozen=True)
class Occupancy:
    """The theoretical occupancy of a kernel: how full its blocks can keep one multiprocessor (SM).

    Args:
        blocks_per_sm: The number of blocks that fit on a multiprocessor at once. With 0, the launch fails.
        fraction: The warps of those blocks, as a fraction of the most that a multiprocessor can hold.
        limiter: The resource that runs out first: "warps", "blocks", "registers" or "shared memory". In a tie, it is
            the first in that list.

    Example:
        >>> fit = kv.occupancy("T4", threads=256, shared_bytes=32 * 1024)
        >>> fit.blocks_per_sm, fit.fraction, fit.limiter
        (2, 0.5, 'shared memory')
    """

    blocks_per_sm: int
    fraction: float
    limiter: str


def _round_up(value: int, unit: int) -> int:
    return -(-value // unit) * unit


def occupancy(device: str | Device, threads: int, registers: int = 0, shared_bytes: int = 0) -> Occupancy:
    """Return how many blocks of a kernel fit on one multiprocessor at once, and which resource limits them.

    Args:
        device: A GPU's name or compute capability, such as "A100" or "sm_86".
        threads: The number of threads in a block.
        registers: The number of registers that each thread uses. With 0, registers are ignored.
        shared_bytes: The static and dynamic shared memory of one block together, in bytes.

    Returns:
        The theoretical `Occupancy`, as NVIDIA's occupancy calculator computes it.

    Raises:
        ArgumentError: The device is unknown, or a count is not a whole number in range.

    Example:
        >>> kv.occupancy("A100", threads=256, registers=64)
        Occupancy(blocks_per_sm=4, fraction=0.5, limiter='registers')
    """
    gpu = find_device(device)
    threads = whole_number(threads, "threads", ArgumentError)
    registers = whole_number(registers, "registers", ArgumentError, 0)
    limits = blocks_by_limit(gpu, threads, registers, whole_number(shared_bytes, "shared_bytes", ArgumentError, 0))
    limiter = min(limits, key=limits.__getitem__)
    return Occupancy(limits[limiter], limits[limiter] * warps_in(threads) / gpu.warps_per_sm, limiter)


def most_registers(gpu: Device, threads: int, blocks: int) -> int:
    """Return the most registers that a thread can use if `blocks` blocks are to fit on one multiprocessor."""
    counts = range(MAX_REGISTERS_PER_THREAD, 0, -1)
    return next((n for n in counts if blocks_by_limit(gpu, threads, n, 0)["registers"] >= blocks), 0)


def blocks_by_limit(gpu: Device, threads: int, registers: int, shared_bytes: int) -> dict[str, int]:
    """Return how many blocks would fit on a multiprocessor if each resource were the only limit."""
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
    """The number of blocks that can be resident on a whole GPU. A cooperative launch can have no more."""

    blocks_per_sm: int
    multiprocessors: int
    gpu: str  # its name, for messages
    limiter: str | None = None

    @property
    def blocks(self) -> int:
        return self.blocks_per_sm * self.multiprocessors

    def check(self, name: str, blocks: int) -> None:
        """Raise LaunchError if the `blocks` blocks of the kernel `name` cannot all be resident."""
        if blocks > self.blocks:
            limited = f", limited by {self.limiter}" if self.limiter else ""
            other_fix = ", or ask for more blocks on each with min_blocks" if self.limiter == "registers" else ""
            raise LaunchError(
                f"{name} has a grid barrier, so all its {counted(blocks, 'block')} must be resident at once, but "
                f"{self.gpu} holds {self.blocks:,}: {self.blocks_per_sm} on each of {self.multiprocessors} "
                f"multiprocessors{limited}. Launch fewer blocks and let each loop over more of the work{other_fix}."
            )


def residency(device: Device | None, threads: int, registers: int, shared_bytes: int) -> Residency:
    """Return how many such blocks can be resident on `device`, or if it is None on the GPU that holds the most."""
    if device is None:
        each = (residency(gpu, threads, registers, shared_bytes) for gpu in LARGEST_DEVICES)
        return max(each, key=lambda found: found.blocks)._replace(gpu="the largest GPU")
    fit = occupancy(device, threads, registers, shared_bytes)
    gpu = f"the largest {device.name} GPU" if device.name == device.arch else device.name
    return Residency(fit.blocks_per_sm, device.multiprocessors, gpu, fit.limiter)
