"""Fill the columns that need no GPU and no simulation: registers, occupancy and the roofline's lower bound."""

from __future__ import annotations

from kernelviz.api.kernel import Kernel
from kernelviz.errors import LaunchError, SourceError
from kernelviz.hardware.devices import find_device, look_up, well_known_device
from kernelviz.run.work import Work

DEFAULT_DEVICE = "T4"  # the GPU that a learner is most likely to have, as on Colab


def default_device(*kernels: Kernel) -> str:
    """Return `DEFAULT_DEVICE`, or the oldest well-known GPU that can run the kernels if that one cannot."""
    own = (kernel.call.program.code.capability for kernel in kernels if not kernel.call.program.device)
    built_for = (feature.capability for kernel in kernels for feature in kernel.call.program.code.features)
    needed = max([find_device(DEFAULT_DEVICE).capability, *own, *built_for])
    found = well_known_device(lambda device: device.capability >= needed)
    return found.name if found else f"sm_{needed}"


def short_name(device: str) -> str:
    """Return the device table's name for a GPU, or the given name if the table lacks that GPU."""
    known = look_up(device)
    return known.name if known else device


def is_same_gpu(name: str, wanted: str | None) -> bool:
    """Return whether the GPU that the driver calls `name` is `wanted`: that card, its family or its architecture."""
    if wanted is None:
        return False
    known = look_up(name)
    return short_name(wanted) in ((known.name, known.family, known.arch) if known else (name,))


def resources_on(kernel: Kernel, device: str) -> dict[str, float]:
    """Return a kernel's registers, spills and occupancy by column name, or {} if NVRTC cannot compile for `device`.

    Raises LaunchError if no block fits on a multiprocessor.
    """
    limits = look_up(device)
    if limits is None:
        return {}
    try:
        found = kernel.resources(limits.name)
    except SourceError:
        return {}
    if not found.occupancy.blocks_per_sm:
        raise LaunchError(
            f"No block of {found.name} fits on {short_name(device)}, limited by {found.occupancy.limiter}: "
            f"a thread takes {found.registers} registers, and a block {found.shared_bytes:,} bytes of shared memory. "
            "Use a smaller block or smaller tiles."
        )
    return {"registers": found.registers, "spill_bytes": found.spill_bytes, "occupancy": found.occupancy.fraction}


def lower_bound_ms(work: Work, device: str, tensor_cores: bool) -> float | None:
    """Return the least time that a GPU's listed rates allow, or None if a rate that it needs is not known."""
    known = look_up(device)
    if not (known and known.peaks) or work.bytes_moved is None:
        return None
    peaks = known.peaks
    gflop_per_s = peaks.tensor_gflop_per_s if tensor_cores else peaks.gflop_per_s
    if gflop_per_s is None:
        return None
    return max(work.bytes_moved / peaks.gb_per_s, (work.flops or 0) / gflop_per_s) / 1e6
