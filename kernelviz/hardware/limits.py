"""Check a launch against CUDA's limits, and suggest how to rebind one that is over them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from kernelviz.errors import LaunchError, is_sequence, whole_number
from kernelviz.hardware.devices import DEFAULT_SHARED_BYTES, Device, optional_device, well_known_device

Dim3 = tuple[int, int, int]

BLOCK_AXES = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
THREAD_AXES = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
AXES = BLOCK_AXES + THREAD_AXES
AXIS_LIMITS = dict(zip(AXES, (2**31 - 1, 65_535, 65_535, 1024, 1024, 64), strict=True))
MAX_THREADS_PER_BLOCK = 1024


def axis_called(name: object) -> str | None:
    """Return the axis that `name` means in any case and spacing, in CUDA's spelling, or None if there is none."""
    spelled = "".join(str(name).lower().split())
    return next((axis for axis in AXES if axis.lower() == spelled), None)


def as_dim3(shape: object, what: str, least: int | None = 1) -> Dim3:
    """Return an int, or a sequence of up to three, as (x, y, z). `what` names it in a LaunchError."""
    extents = list(shape) if is_sequence(shape) else [shape]
    if not 1 <= len(extents) <= 3:
        raise LaunchError(f"{what} needs 1 to 3 extents (x, y, z), not {len(extents)}: {shape!r}.")
    x, y, z = (whole_number(e, f"Each extent of {what}", LaunchError, least) for e in [*extents, 1, 1][:3])
    return x, y, z


def check_launch(grid: object, block: object, device: str | Device | None = None, shared_bytes: int = 0) -> None:
    """Check that a GPU can launch a grid and a block of these shapes.

    Args:
        grid: The number of blocks, as an int or a tuple (x, y, z).
        block: The number of threads in a block, as an int or a tuple (x, y, z).
        device: A GPU's name or compute capability, such as "A100" or "sm_86". The default checks against the limits
            that all GPUs share.
        shared_bytes: The static and dynamic shared memory of one block together, in bytes.

    Raises:
        LaunchError: The launch is over a limit. The message names the limit, and a shape that would fit.
        ArgumentError: The device is unknown.

    Example:
        >>> kv.check_launch(grid=(64, 64), block=(32, 32))
        >>> kv.check_launch(grid=1, block=256, device="A100", shared_bytes=100_000)
        >>> try:
        ...     kv.check_launch(grid=1, block=(1, 1, 128))
        ... except kv.LaunchError as error:
        ...     print(str(error).split(". ")[0])
        threadIdx.z has extent 128, above its limit of 64
    """
    check_extents(dict(zip(AXES, as_dim3(grid, "grid") + as_dim3(block, "block"), strict=True)))
    check_shared_bytes(whole_number(shared_bytes, "shared_bytes", LaunchError, 0), optional_device(device))


def limit_rows(
    grid: Sequence[Any], block: Sequence[Any], shared_bytes: int, device: Device | None
) -> list[tuple[str, Any, int]]:
    """Return (name, amount used, limit) for each limit on a launch. An amount may still be a C expression."""
    is_known = all(isinstance(extent, int) for extent in block)
    threads = math.prod(block) if is_known else " * ".join(f"({extent})" for extent in block if extent != 1)
    return [
        *((axis, extent, AXIS_LIMITS[axis]) for axis, extent in zip(AXES, (*grid, *block), strict=True)),
        ("threads in a block", threads, MAX_THREADS_PER_BLOCK),
        ("shared bytes", shared_bytes, device.shared_bytes_per_block if device else DEFAULT_SHARED_BYTES),
    ]


def check_extents(
    extents: Mapping[str, int], loops: Mapping[str, str] | None = None, threads_only: Collection[str] = ()
) -> None:
    """Raise LaunchError if the extent of an axis, or the size of the block, is over its limit.

    `loops` names the loop on each axis, for the message. Loops on the axes in `threads_only` cannot
    move to a block axis, so that is never suggested.
    """
    names = {axis: f"loop {loop!r}" for axis, loop in (loops or {}).items()}
    if problem := _first_problem(extents, names):
        raise LaunchError(f"{problem} {_suggest_fix(extents, names, threads_only)}")


def check_shared_bytes(shared_bytes: int, device: Device | None, by_buffer: str = "") -> None:
    """Raise LaunchError if a block cannot have this much shared memory. `by_buffer` itemises it for the message."""
    limit = device.shared_bytes_per_block if device else DEFAULT_SHARED_BYTES
    if shared_bytes <= limit:
        return
    whose = f"{device.name} allows {limit:,}" if device else f"the limit that all GPUs share is {limit:,}"
    roomier = well_known_device(lambda other: other.shared_bytes_per_block >= shared_bytes)
    other_device = f", or name a device that has room, such as device={roomier.name!r}" if roomier else ""
    itemised = f" ({by_buffer})" if by_buffer else ""
    raise LaunchError(
        f"A block needs {shared_bytes:,} bytes of shared memory{itemised}, but {whose}. "
        f"Use smaller tiles{other_device}."
    )


def _threads(extents: Mapping[str, int]) -> int:
    return math.prod(extents.get(axis, 1) for axis in THREAD_AXES)


def _axes_over_limit(extents: Mapping[str, int]) -> list[str]:
    return [axis for axis in AXES if extents.get(axis, 1) > AXIS_LIMITS[axis]]


def _first_problem(extents: Mapping[str, int], names: Mapping[str, str]) -> str | None:
    def named(axis: str) -> str:
        return f"{axis} ({names[axis]})" if axis in names else axis

    if too_long := _axes_over_limit(extents):
        axis = too_long[0]
        return f"{named(axis)} has extent {extents[axis]}, above its limit of {AXIS_LIMITS[axis]}."
    if _threads(extents) > MAX_THREADS_PER_BLOCK:
        factors = " × ".join(f"{extents[a]} on {named(a)}" for a in THREAD_AXES if extents.get(a, 1) > 1)
        return f"A block of {factors} has {_threads(extents)} threads, above the limit of {MAX_THREADS_PER_BLOCK}."
    return None


def _suggest_fix(extents: Mapping[str, int], names: Mapping[str, str], threads_only: Collection[str]) -> str:
    """Return advice: the least disruptive exchange of two axes that fits, or else a split."""

    def what(axis: str) -> str:
        return names.get(axis, f"the extent {extents.get(axis, 1)}")

    def in_use(axis: str) -> bool:
        return axis in names or extents.get(axis, 1) > 1

    def disruption(move: tuple[str, str]) -> tuple[bool, bool]:
        source, target = move
        return (source in BLOCK_AXES) != (target in BLOCK_AXES), in_use(target)

    at_fault = _axes_over_limit(extents) or sorted(THREAD_AXES, key=lambda axis: -extents.get(axis, 1))
    for source, target in sorted(itertools.product(at_fault, AXES), key=disruption):
        if any(a in threads_only and b in BLOCK_AXES for a, b in ((source, target), (target, source))):
            continue
        if _first_problem({**extents, source: extents.get(target, 1), target: extents.get(source, 1)}, {}):
            continue
        other = f" and {what(target)} on {source}" if in_use(target) else ""
        shrink = ", or with smaller extents" if source in THREAD_AXES else ""
        return f"It would fit with {what(source)} on {target}{other}{shrink}."
    axis = at_fault[0]
    room = AXIS_LIMITS[axis]
    if axis in THREAD_AXES:
        room = max(1, min(room, MAX_THREADS_PER_BLOCK * extents[axis] // _threads(extents)))
    return f"No single rebinding fits: split {what(axis)} so that at most {room} of it is on {axis}."
