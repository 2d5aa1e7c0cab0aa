"""The launch configuration of one `__global__` function."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from kernelviz.errors import ArgumentError
from kernelviz.hardware.attributes import (
    NO_BOUNDS,
    ONE_BLOCK,
    LaunchAttributes,
    LaunchBounds,
    check_threads_within,
    check_whole_clusters,
)
from kernelviz.hardware.limits import Dim3

# Each is an int or, until the scalar arguments are known, a C expression of them such as "(n + 255) / 256".
Extents = tuple[Any, Any, Any]


@dataclass(frozen=True)
class Launch:
    """One launch of a `__global__` function: its grid, its block and its dynamic shared memory.

    `Kernel.launches` and `read_extents` return these. An extent is a number, or a string of C while it depends on a
    scalar argument that has no value yet.

    Args:
        name: The name of the function.
        grid: The number of blocks along (x, y, z).
        block: The number of threads in a block along (x, y, z).
        shared_bytes: The dynamic shared memory of each block, in bytes.
        arguments: The names of the kernel's parameters that this function takes, in order.
        cluster: The number of blocks in a thread-block cluster along (x, y, z).
        cooperative: Whether the function has a grid barrier, so that all its blocks must be resident at once.
        bounds: The arguments of its `__launch_bounds__`.

    Example:
        >>> launch = kv.Launch("add", grid=(4, 2, 1), block=(256, 1, 1))
        >>> launch.blocks, launch.threads
        (8, 256)
        >>> print(launch)
        add<<<(4, 2, 1), (256, 1, 1)>>>
    """

    name: str
    grid: Extents
    block: Extents
    shared_bytes: int = 0
    arguments: tuple[str, ...] = ()
    cluster: Dim3 = ONE_BLOCK
    cooperative: bool = False
    bounds: LaunchBounds = field(default=NO_BOUNDS, compare=False, repr=False)

    @property
    def is_known(self) -> bool:
        """Whether every extent is a number."""
        return not any(isinstance(extent, str) for extent in (*self.grid, *self.block))

    @property
    def blocks(self) -> int:
        """The number of blocks in the grid."""
        return self._product(self.grid)

    @property
    def threads(self) -> int:
        """The number of threads in one block."""
        return self._product(self.block)

    @property
    def blocks_together(self) -> int:
        """The number of blocks that may wait for one another: a cluster, or the whole of a cooperative grid."""
        return self.blocks if self.cooperative else math.prod(self.cluster)

    @property
    def attributes(self) -> LaunchAttributes:
        """The launch bounds, the cluster and the cooperative flag, as one value."""
        return LaunchAttributes(self.bounds, None if self.cluster == ONE_BLOCK else self.cluster, self.cooperative)

    def declaring(self, attributes: LaunchAttributes) -> Launch:
        """Return a copy of this launch with other launch attributes.

        Args:
            attributes: The launch bounds, cluster and cooperative flag, such as another launch's `attributes`.

        Returns:
            A launch with the same function, grid, block and shared memory.

        Example:
            >>> paired = kv.Launch("a", (4, 1, 1), (32, 1, 1), cluster=(2, 1, 1))
            >>> kv.Launch("b", (8, 1, 1), (32, 1, 1)).declaring(paired.attributes).cluster
            (2, 1, 1)
        """
        cluster = attributes.cluster or ONE_BLOCK
        return replace(self, cluster=cluster, cooperative=attributes.cooperative, bounds=attributes.bounds)

    def check_attributes(self, loops: Mapping[str, str] | None = None) -> None:
        """Check the extents that are numbers against the launch bounds and the cluster.

        Args:
            loops: The name of the loop that is bound to each axis, for the error's message.

        Raises:
            LaunchError: The block is larger than the bounds allow, or the grid is not a multiple of the cluster.

        Example:
            >>> kv.Launch("a", (4, 1, 1), (32, 1, 1), cluster=(2, 1, 1)).check_attributes()
        """
        if not any(isinstance(extent, str) for extent in self.block):
            check_threads_within(self.bounds, self.name, self.block)
        check_whole_clusters(self.grid, self.cluster, loops)

    def _product(self, extents: Extents) -> int:
        if unknown := [extent for extent in extents if isinstance(extent, str)]:
            raise ArgumentError(
                f"The shape of {self.name} depends on its arguments: {unknown[0]}. Pass them to with_args()."
            )
        return int(math.prod(extents))

    def __str__(self) -> str:
        shared = f", {self.shared_bytes}" if self.shared_bytes else ""
        grid, block = (", ".join(map(str, extents)) for extents in (self.grid, self.block))
        clusters = "" if self.cluster == ONE_BLOCK else f", in clusters of {self.cluster}"
        cooperative = ", cooperative" if self.cooperative else ""
        return f"{self.name}<<<({grid}), ({block}){shared}>>>{clusters}{cooperative}"


def extent_comment(axis: str, extent: object) -> str:
    """Return the comment that declares an axis's extent. Other programs search for it, so its spacing is fixed."""
    return f"// [thread_extent] {axis} = {extent}"
