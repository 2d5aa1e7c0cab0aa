"""How one `__global__` function is launched."""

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

# Each is an int or, until a call gives the scalar arguments, a C expression of them such as "(n + 255) / 256".
Extents = tuple[Any, Any, Any]


@dataclass(frozen=True)
class Launch:
    """One launch. `grid` and `block` are (x, y, z)."""

    name: str
    grid: Extents
    block: Extents
    shared_bytes: int = 0  # dynamic shared memory, passed at launch
    arguments: tuple[str, ...] = ()  # the kernel's parameters that this function takes, in order
    cluster: Dim3 = ONE_BLOCK  # blocks along (x, y, z) that run together
    cooperative: bool = False  # whether it has a grid barrier, so that all its blocks must be resident
    bounds: LaunchBounds = field(default=NO_BOUNDS, compare=False, repr=False)

    @property
    def is_known(self) -> bool:
        """Whether every extent is a number."""
        return not any(isinstance(extent, str) for extent in (*self.grid, *self.block))

    @property
    def blocks(self) -> int:
        return self._product(self.grid)

    @property
    def threads(self) -> int:
        """Threads in one block."""
        return self._product(self.block)

    @property
    def blocks_together(self) -> int:
        """How many blocks may wait for each other, and so cannot be run apart."""
        return self.blocks if self.cooperative else math.prod(self.cluster)

    @property
    def attributes(self) -> LaunchAttributes:
        return LaunchAttributes(self.bounds, None if self.cluster == ONE_BLOCK else self.cluster, self.cooperative)

    def declaring(self, attributes: LaunchAttributes) -> Launch:
        cluster = attributes.cluster or ONE_BLOCK
        return replace(self, cluster=cluster, cooperative=attributes.cooperative, bounds=attributes.bounds)

    def check_attributes(self, loops: Mapping[str, str] | None = None) -> None:
        """Raise LaunchError if the extents that are known break the bounds or leave a cluster partial."""
        if not any(isinstance(extent, str) for extent in self.block):
            check_threads_within(self.bounds, self.name, self.block)
        check_whole_clusters(self.grid, self.cluster, loops)

    def _product(self, extents: Extents) -> int:
        if unknown := [extent for extent in extents if isinstance(extent, str)]:
            raise ArgumentError(
                f"The shape of {self.name} depends on its arguments: {unknown[0]}. Give them with with_args()."
            )
        return int(math.prod(extents))

    def __str__(self) -> str:
        shared = f", {self.shared_bytes}" if self.shared_bytes else ""
        grid, block = (", ".join(map(str, extents)) for extents in (self.grid, self.block))
        notes = f", in clusters of {self.cluster}" * (self.cluster != ONE_BLOCK) + ", cooperative" * self.cooperative
        return f"{self.name}<<<({grid}), ({block}){shared}>>>{notes}"


def extent_comment(axis: str, extent: object) -> str:
    """Other programs search for this text, spacing included."""
    return f"// [thread_extent] {axis} = {extent}"
