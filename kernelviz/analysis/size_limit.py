"""Find how large a size can grow before a launch exceeds a limit."""

from __future__ import annotations

import bisect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelviz.cuda.launch import Launch
from kernelviz.errors import ArgumentError, LaunchError
from kernelviz.hardware.limits import AXES, AXIS_LIMITS, MAX_THREADS_PER_BLOCK, as_dim3
from kernelviz.hardware.occupancy import residency
from kernelviz.ir.expr import MAX_SIZE
from kernelviz.program.limits import residency_of
from kernelviz.program.program import Program

_MostResident = Callable[[Launch], int]  # how many blocks of a launch can be resident at once

_ORDERS = ("xyz", "xzy", "yxz", "zyx", "yzx", "zxy")  # those that move fewer axes come first, and win a tie


@dataclass(frozen=True, repr=False)
class SizeLimit:
    """The largest size that launches, and the limit that stops the next. `max_size` returns it.

    Attributes:
        value: The largest size that launches.
        axis: What stops the next size: an axis such as "blockIdx.z", "threads per block", "resident blocks", or
            "type" for the size's C type. It is None if nothing does.
        launch: The position of the launch that exceeds the limit, or None.
        best_order: The order of the grid's axes that reaches furthest. "zyx" swaps the extents on x and z.
        best_value: The largest size that launches with that order.

    Example:
        >>> limit = kv.max_size(lambda n: ((1, n), 128))
        >>> limit.value, limit.axis, limit.best_order
        (65535, 'blockIdx.y', 'yxz')
    """

    value: int
    axis: str | None
    launch: int | None
    best_order: str
    best_value: int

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
    """Return the largest size at which some launches stay within a GPU's limits.

    Args:
        launches: A function from a size to `(grid, block)`, a `Launch`, or a list of those. No extent may shrink as
            the size grows.

    Raises:
        ArgumentError: If `launches` is not such a function.
        LaunchError: If not even size 1 launches.

    Example:
        >>> kv.max_size(lambda n: (1, (n, n))).value
        32
    """
    if not callable(launches):
        raise ArgumentError(
            "max_size takes a function such as `lambda n: ((n + 127) // 128, 128)`. A kernel has its own."
        )
    return _size_limit(launches, lambda launch: residency(None, launch.threads, 0, launch.shared_bytes).blocks)


def max_size_of(program: Program, name: str, others: Mapping[str, Any]) -> SizeLimit:
    """Return the largest value of the scalar `name` at which `program` launches, given the `others`."""
    shapes = program.launch_shapes()

    def launches(size: int) -> list[Launch]:
        # The search starts at 1, where an extent such as n / 32 is 0.
        return [shape.resolve({**others, name: size}, least=None) for shape in shapes]

    def most_resident(launch: Launch) -> int:
        return residency_of(launch, program.shared_bytes(launch), program.device, program.code).blocks

    types = [p.dtype for p in program.parameters if p.name == name] if program.knows_parameters else []
    return _size_limit(
        launches, most_resident, min([MAX_SIZE, *(int(np.iinfo(t).max) for t in types if t.kind in "iu")])
    )


def _size_limit(function: Callable[[int], Any], most_resident: _MostResident, type_limit: int = MAX_SIZE) -> SizeLimit:
    def obstacle(size: int, order: str) -> tuple[int, str] | None:
        for position, launch in enumerate(_as_launches(function(size))):
            if limit := _exceeded_limit(launch, order, most_resident):
                return position, limit
        return None

    def largest(order: str) -> int:
        def fails(size: int) -> bool:
            return obstacle(size, order) is not None

        # Doubling first keeps the function away from sizes far past its limit, where it may be slow.
        high = next((2**power for power in range(MAX_SIZE.bit_length()) if fails(2**power)), None)
        return MAX_SIZE if high is None else bisect.bisect_left(range(high + 1), True, lo=high // 2 + 1, key=fails) - 1

    reach = {order: min(largest(order), type_limit) for order in _ORDERS}
    value = reach["xyz"]
    best = max(_ORDERS, key=reach.__getitem__)
    position, axis = obstacle(value + 1, "xyz") or (None, "type" if value < MAX_SIZE else None)
    if not value:
        raise LaunchError(f"No size launches: even at 1, {axis} is above its limit.")
    return SizeLimit(value, axis, position, best, reach[best])


def _as_launches(result: Any) -> list[Launch]:
    if isinstance(result, Launch):
        return [result]
    if isinstance(result, list):
        return [launch for one in result for launch in _as_launches(one)]
    if not isinstance(result, tuple) or len(result) != 2:
        raise ArgumentError(f"The function must return (grid, block), a Launch, or a list of those, not {result!r}.")
    return [Launch("", as_dim3(result[0], "grid", least=None), as_dim3(result[1], "block", least=None))]


def _exceeded_limit(launch: Launch, order: str, most_resident: _MostResident) -> str | None:
    """Return the name of the first limit that a launch exceeds, with its grid's axes in this order."""
    in_whole_clusters = [extent + -extent % size for extent, size in zip(launch.grid, launch.cluster, strict=True)]
    grid = as_dim3(in_whole_clusters, "grid", least=None)
    extents = (*(grid["xyz".index(axis)] for axis in order), *launch.block)
    for axis, extent in zip(AXES, extents, strict=True):
        if extent > AXIS_LIMITS[axis]:
            return axis
    if math.prod(launch.block) > MAX_THREADS_PER_BLOCK:
        return "threads per block"
    if launch.cooperative and math.prod(grid) > most_resident(launch):
        return "resident blocks"
    return None
