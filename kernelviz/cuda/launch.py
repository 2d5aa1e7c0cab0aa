"""How one `__global__` function is launched."""

from __future__ import annotations

import math
from dataclasses import dataclass

from kernelviz.hardware.limits import Dim3


@dataclass(frozen=True)
class Launch:
    """One launch. `grid` and `block` are (x, y, z)."""

    name: str
    grid: Dim3
    block: Dim3
    shared_bytes: int = 0  # dynamic shared memory, passed at launch
    arguments: tuple[str, ...] = ()  # the kernel's parameters that this function takes, in order

    @property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @property
    def threads(self) -> int:
        """Threads in one block."""
        return math.prod(self.block)

    def __str__(self) -> str:
        shared = f", {self.shared_bytes}" if self.shared_bytes else ""
        return f"{self.name}<<<{self.grid}, {self.block}{shared}>>>"


def extent_comment(axis: str, extent: object) -> str:
    """Other programs search for this text, spacing included."""
    return f"// [thread_extent] {axis} = {extent}"
