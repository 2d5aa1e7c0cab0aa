"""How one `__global__` function is launched."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from kernelviz.errors import ArgumentError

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

    def _product(self, extents: Extents) -> int:
        if unknown := [extent for extent in extents if isinstance(extent, str)]:
            raise ArgumentError(
                f"The shape of {self.name} depends on its arguments: {unknown[0]}. Give them with with_args()."
            )
        return int(math.prod(extents))

    def __str__(self) -> str:
        shared = f", {self.shared_bytes}" if self.shared_bytes else ""
        grid, block = (", ".join(map(str, extents)) for extents in (self.grid, self.block))
        return f"{self.name}<<<({grid}), ({block}){shared}>>>"


def extent_comment(axis: str, extent: object) -> str:
    """Other programs search for this text, spacing included."""
    return f"// [thread_extent] {axis} = {extent}"
