"""How large a size can grow before its launch passes a limit."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kernelviz.cuda.launch import Launch
from kernelviz.errors import ArgumentError, LaunchError
from kernelviz.hardware.limits import AXES, AXIS_LIMITS, MAX_THREADS_PER_BLOCK, Dim3, as_dim3
from kernelviz.ir.expr import MAX_SIZE

_Shapes = list[tuple[Dim3, Dim3]]


@dataclass(frozen=True, repr=False)
class SizeLimit:
    value: int  # the largest size that launches
    axis: str | None  # what stops the next: an axis, "threads per block", or None if nothing does
    launch: int | None  # the position of the launch that it stops
    best_order: str  # "zyx" puts on x the extent that is now on z, and on z the one that is now on x
    best_value: int  # the largest size with that order

    def __repr__(self) -> str:
        if self.axis is None:
            return "No launch limit stops this size."
        text = f"The largest size that launches is {self.value:,}: {self.axis} stops the next."
        moves = [f"{old} to {new}" for new, old in zip("xyz", self.best_order, strict=True) if old != new]
        if not moves:
            return f"{text} No order of the grid's axes reaches further."
        return f"{text} Moving the grid's {' and '.join(moves)} reaches {self.best_value:,}."


def max_size(launches: Callable[[int], Any]) -> SizeLimit:
    """The largest n for which `launches(n)` fits. Its extents must not shrink as n grows.

    The function returns `(grid, block)`, a `Launch`, or a list of those; of several, the worst decides.
    """
    if not callable(launches):
        raise ArgumentError(
            "max_size takes a function such as `lambda n: ((n + 127) // 128, 128)`. A kernel has its own."
        )

    def shapes(size: int) -> _Shapes:
        return _as_shapes(launches(size))

    orders = sorted(map("".join, itertools.permutations("xyz")), key=lambda order: sum(map(str.__ne__, order, "xyz")))
    reach = {order: _largest(shapes, order) for order in orders}
    value, best = reach["xyz"], max(orders, key=reach.__getitem__)
    position, axis = _obstacle(shapes(value + 1), "xyz") or (None, None)
    if not value:
        raise LaunchError(f"No size launches: even at 1, {axis} is above its limit.")
    return SizeLimit(value, axis, position, best, reach[best])


def _as_shapes(result: Any) -> _Shapes:
    if isinstance(result, Launch):
        return [(result.grid, result.block)]
    if isinstance(result, list):
        return [shape for one in result for shape in _as_shapes(one)]
    if not isinstance(result, tuple) or len(result) != 2:
        raise ArgumentError(f"The function must return (grid, block), a Launch, or a list of those, not {result!r}.")
    return [(as_dim3(result[0], "grid", least=None), as_dim3(result[1], "block", least=None))]


def _obstacle(shapes: _Shapes, order: str) -> tuple[int, str] | None:
    for position, (grid, block) in enumerate(shapes):
        extents = (*(grid["xyz".index(axis)] for axis in order), *block)
        for axis, extent in zip(AXES, extents, strict=True):
            if extent > AXIS_LIMITS[axis]:
                return position, axis
        if math.prod(block) > MAX_THREADS_PER_BLOCK:
            return position, "threads per block"
    return None


def _largest(shapes: Callable[[int], _Shapes], order: str) -> int:
    def fails(size: int) -> bool:
        return _obstacle(shapes(size), order) is not None

    # Doubling first keeps the function away from sizes far past its limit, where it may be slow.
    high = next((2**power for power in range(MAX_SIZE.bit_length()) if fails(2**power)), None)
    return MAX_SIZE if high is None else bisect.bisect_left(range(high + 1), True, lo=high // 2 + 1, key=fails) - 1
