"""The launch attributes that a kernel declares, `__launch_bounds__` and `__cluster_dims__`, and their rules."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kernelviz.errors import LaunchError, counted, is_sequence, whole_number
from kernelviz.hardware.devices import LARGEST_DEVICES, Device, Feature
from kernelviz.hardware.limits import BLOCK_AXES, MAX_THREADS_PER_BLOCK, Dim3, as_dim3
from kernelviz.hardware.warp import WARP_SIZE, warps_in

CLUSTERS = Feature("a thread-block cluster", 90)
CLUSTER_BOUND = Feature("the third argument of __launch_bounds__ (max_cluster)", 90)
PORTABLE_CLUSTER_BLOCKS = 8
ONE_BLOCK: Dim3 = (1, 1, 1)


class LaunchBounds(NamedTuple):
    """The arguments of `__launch_bounds__`."""

    threads: int | None = None  # the most threads in a block
    min_blocks: int | None = None  # how many blocks one multiprocessor should have registers for
    max_cluster: int | None = None  # the most blocks in a cluster

    def __str__(self) -> str:
        return f"__launch_bounds__({', '.join(str(argument) for argument in self if argument)})"


NO_BOUNDS = LaunchBounds()


@dataclass(frozen=True)
class LaunchAttributes:
    """A kernel's launch bounds and cluster shape, and whether it needs a cooperative launch."""

    bounds: LaunchBounds = NO_BOUNDS
    cluster: Dim3 | None = None
    cooperative: bool = False

    def __post_init__(self) -> None:
        if self.cluster and self.bounds.max_cluster:
            raise LaunchError(
                f"A kernel cannot have both a cluster of {self.cluster} and max_cluster={self.bounds.max_cluster}, the "
                "third argument of __launch_bounds__. max_cluster limits a cluster size that is chosen at launch, "
                "but __cluster_dims__ fixes the size. Drop one of the two."
            )

    @property
    def features(self) -> list[Feature]:
        if self.cluster:
            return [CLUSTERS]
        return [CLUSTER_BOUND] if self.bounds.max_cluster else []

    def bounds_for(self, threads: int) -> LaunchBounds:
        """Return the bounds for a block of `threads` threads, which is the thread bound unless one was set."""
        return self.bounds._replace(threads=self.bounds.threads or threads)


def as_bounds(threads: object, min_blocks: object, max_cluster: object) -> LaunchBounds:
    """Return a user's arguments as launch bounds. Raise LaunchError if no launch could satisfy them."""
    given = zip(LaunchBounds._fields, (threads, min_blocks, max_cluster), strict=True)
    bounds = LaunchBounds(*(None if n is None else whole_number(n, name, LaunchError) for name, n in given))
    if bounds.max_cluster and not bounds.min_blocks:
        raise LaunchError(
            f"max_cluster={bounds.max_cluster} is the third argument of __launch_bounds__, so it needs the second. "
            "Pass min_blocks too; min_blocks=1 is the weakest bound."
        )
    if (bounds.threads or 0) > MAX_THREADS_PER_BLOCK:
        raise LaunchError(
            f"A launch bound of {bounds.threads} threads is above the {MAX_THREADS_PER_BLOCK} that any block can have. "
            "Lower it, or leave it out to use the size of the block."
        )
    return bounds


def as_cluster(x: object, y: object = 1, z: object = 1) -> Dim3:
    """Return three extents, or one tuple of them, as a cluster shape. Raise LaunchError if it is too large."""
    cluster = as_dim3(x if is_sequence(x) and (y, z) == (1, 1) else (x, y, z), "the cluster")
    if math.prod(cluster) > PORTABLE_CLUSTER_BLOCKS:
        raise LaunchError(
            f"A cluster of {cluster} has {math.prod(cluster)} blocks, above the portable size of "
            f"{PORTABLE_CLUSTER_BLOCKS} that every GPU with clusters can launch. Use a smaller one."
        )
    return cluster


def check_threads_within(bounds: LaunchBounds, name: str, block: Dim3) -> None:
    if bounds.threads and math.prod(block) > bounds.threads:
        raise LaunchError(
            f"{name} is launched with {math.prod(block)} threads in a block {block}, but has "
            f"__launch_bounds__({bounds.threads}). Use a smaller block, or raise the bound."
        )


def unreachable_bounds_warning(bounds: LaunchBounds, device: Device | None) -> str | None:
    """Return a warning if `min_blocks` blocks cannot fit on a multiprocessor of `device` (of any GPU, if None)."""
    if not (bounds.threads and bounds.min_blocks):
        return None
    warps = warps_in(bounds.threads)

    def blocks_that_fit(gpu: Device) -> int:
        return min(gpu.blocks_per_sm, gpu.warps_per_sm // warps)

    gpu = device or max(LARGEST_DEVICES, key=blocks_that_fit)
    if bounds.min_blocks <= blocks_that_fit(gpu):
        return None
    return (
        f"{bounds} asks for {counted(bounds.min_blocks, 'block')} of {counted(bounds.threads, 'thread')} on one "
        f"multiprocessor, but a multiprocessor of {gpu.name if device else 'any GPU'} holds at most "
        f"{gpu.warps_per_sm * WARP_SIZE:,} threads and {gpu.blocks_per_sm} blocks, so the compiler ignores it. "
        f"Lower min_blocks to {blocks_that_fit(gpu)}, or use fewer threads."
    )


def check_whole_clusters(grid: Sequence[int | str], cluster: Dim3, loops: Mapping[str, str] | None = None) -> None:
    """Raise LaunchError if `grid` is not a multiple of `cluster`.

    An extent that is still an expression is skipped. `loops` names the loop on each axis, for the message.
    """
    for axis, extent, size in zip(BLOCK_AXES, grid, cluster, strict=True):
        if not isinstance(extent, str) and extent % size:
            named = f"{axis} (loop {loops[axis]!r})" if loops and axis in loops else axis
            near = " or ".join(f"{n * size:,}" for n in (extent // size, extent // size + 1) if n)
            raise LaunchError(
                f"{named} has extent {extent:,}, which is no multiple of the {size} blocks that a cluster of {cluster} "
                f"has along it. A grid holds only whole clusters: make the extent {near}, or change the cluster."
            )
