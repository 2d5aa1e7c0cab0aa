"""How large a size can grow before its launch passes a limit."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kernelviz.cuda.launch import Launch
from kernelviz.errors import ArgumentError, LaunchError
from kernelviz.hardware.attributes import ONE_BLOCK
from kernelviz.hardware.limits import AXES, AXIS_LIMITS, MAX_THREADS_PER_BLOCK, Dim3, as_dim3
from kernelviz.hardware.occupancy import residency
from kernelviz.ir.expr import MAX_SIZE
from kernelviz.program.limits import residency_of
from kernelviz.program.program import Program


class _Shape(NamedTuple):
    grid: Dim3
    block: Dim3
    cluster: Dim3 = ONE_BLOCK
    most_blocks: float = math.inf  # that can be resident, if it is cooperative


_Shapes = list[_Shape]
_Room = Callable[[Launch], float]


@dataclass(frozen=True, repr=False)
class SizeLimit:
    value: int  # the largest size that launches
    axis: str | None  # what stops the next: an axis, "threads per block", "resident blocks", "type", or None
    launch: int | None  # the position of the launch that it stops
    best_order: str  # "zyx" puts on x the extent that is now on z, and on z the one that is now on x
    best_value: int  # the largest size with that order

    def __repr__(self) -> str:
        if self.axis is None:
            return "No launch limit stops this size."
        if self.axis == "type":
            return f"The largest size that launches is {self.value:,}: its C type holds no more."
        obstacle = "the limit on resident blocks" if self.axis == "resident blocks" else self.axis
        text = f"The largest size that launches is {self.value:,}: {obstacle} stops the next."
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
    return _size_limit(launches, lambda launch: residency(None, launch.threads, 0, launch.shared_bytes).blocks)


def max_size_of(program: Program, name: str, others: Mapping[str, Any]) -> SizeLimit:
    """As `max_size`, for one scalar of `program`, whose device and code decide how many blocks can be resident."""
    shapes = program.launch_shapes()

    def launches(size: int) -> list[Launch]:
        # The search starts at 1, where an extent such as n / 32 is 0.
        return [shape.resolve({**others, name: size}, least=None) for shape in shapes]

    def room(launch: Launch) -> int:
        return residency_of(launch, program.shared_bytes(launch), program.device, program.code).blocks

    types = [p.dtype for p in program.parameters if p.name == name] if program.knows_parameters else []
    return _size_limit(launches, room, min([MAX_SIZE, *(int(np.iinfo(t).max) for t in types if t.kind in "iu")]))


def _size_limit(launches: Callable[[int], Any], room: _Room, most: int = MAX_SIZE) -> SizeLimit:
    """`room` says how many blocks of a cooperative launch can be resident, and `most` what the size's type holds."""

    def shapes(size: int) -> _Shapes:
        return _as_shapes(launches(size), room)

    orders = sorted(map("".join, itertools.permutations("xyz")), key=lambda order: sum(map(str.__ne__, order, "xyz")))
    reach = {order: min(_largest(shapes, order), most) for order in orders}
    value = reach["xyz"]
    best = max(orders, key=reach.__getitem__)
    position, axis = _obstacle(shapes(value + 1), "xyz") or (None, "type" if value < MAX_SIZE else None)
    if not value:
        raise LaunchError(f"No size launches: even at 1, {axis} is above its limit.")
    return SizeLimit(value, axis, position, best, reach[best])


def _as_shapes(result: Any, room: _Room) -> _Shapes:
    if isinstance(result, Launch):
        return [_Shape(result.grid, result.block, result.cluster, room(result) if result.cooperative else math.inf)]
    if isinstance(result, list):
        return [shape for one in result for shape in _as_shapes(one, room)]
    if not isinstance(result, tuple) or len(result) != 2:
        raise ArgumentError(f"The function must return (grid, block), a Launch, or a list of those, not {result!r}.")
    return [_Shape(as_dim3(result[0], "grid", least=None), as_dim3(result[1], "block", least=None))]


def _obstacle(shapes: _Shapes, order: str) -> tuple[int, str] | None:
    for position, (blocks, block, cluster, most_blocks) in enumerate(shapes):
        grid = as_dim3([extent + -extent % size for extent, size in zip(blocks, cluster, strict=True)], "grid", None)
        extents = (*(grid["xyz".index(axis)] for axis in order), *block)
        for axis, extent in zip(AXES, extents, strict=True):
            if extent > AXIS_LIMITS[axis]:
                return position, axis
        if math.prod(block) > MAX_THREADS_PER_BLOCK:
            return position, "threads per block"
        if math.prod(grid) > most_blocks:
            return position, "resident blocks"
    return None


def _largest(shapes: Callable[[int], _Shapes], order: str) -> int:
    def fails(size: int) -> bool:
        return _obstacle(shapes(size), order) is not None

    # Doubling first keeps the function away from sizes far past its limit, where it may be slow.
    high = next((2**power for power in range(MAX_SIZE.bit_length()) if fails(2**power)), None)
    return MAX_SIZE if high is None else bisect.bisect_left(range(high + 1), True, lo=high // 2 + 1, key=fails) - 1
