"""A batch of blocks that are simulated together, and the shape of the values that their threads hold.

A value (`Lanes`) is a NumPy scalar, or an array that broadcasts to (blocks, threads). A value that all blocks share has
one row, and one that all threads share has one column, so it is computed and checked only once. A `Mask` of active
threads is such a value of bools, or None for every thread. A place is a (row, thread) of the batch.
"""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any, Literal, TypeAlias, cast, overload

import numpy as np
import numpy.typing as npt

from kernelviz.hardware.attributes import ONE_BLOCK
from kernelviz.hardware.limits import AXES, Dim3
from kernelviz.hardware.warp import WARP_SIZE, warps_in

Array: TypeAlias = npt.NDArray[Any]
Lanes: TypeAlias = npt.NDArray[Any]  # a NumPy scalar serves as an array with no axes, and is typed as one
Mask: TypeAlias = Lanes | None
MaskOrEmpty: TypeAlias = Mask | Literal[False]  # False stands for no thread


def uniform(number: int, dtype: npt.DTypeLike = np.int64) -> Lanes:
    """Return a value that every thread shares."""
    return cast(Lanes, np.dtype(dtype).type(number))


_EVERY_THREAD = uniform(True, bool)


def coordinates(number: Any, extents: Dim3) -> tuple[Any, Any, Any]:
    """Return the (x, y, z) of a linear block or thread number."""
    return number % extents[0], number // extents[0] % extents[1], number // (extents[0] * extents[1])


def coordinates_text(number: int, extents: Dim3) -> str:
    """Return a block or thread number as text: "5" in one dimension, or "(5, 1)" in two."""
    used = max((axis + 1 for axis, extent in enumerate(extents) if extent > 1), default=1)
    return str(number) if used == 1 else str(coordinates(number, extents)[:used])


def place_in_cluster(block_number: Any, grid: Dim3, cluster: Dim3) -> tuple[Any, Any]:
    """Return the linear number of a block's cluster, and the block's rank in that cluster."""
    number = rank = 0
    for at, extent, size in zip(coordinates(block_number, grid)[::-1], grid[::-1], cluster[::-1], strict=True):
        number = number * (extent // size) + at // size
        rank = rank * size + at % size
    return number, rank


@overload
def both(mask: Mask, condition: Lanes) -> Lanes: ...
@overload
def both(mask: Mask, condition: Mask) -> Mask: ...
def both(mask: Mask, condition: Mask) -> Mask:
    """Return the mask of the threads that are in both masks."""
    if mask is None:
        return condition
    return mask if condition is None else mask & condition


def where(condition: npt.ArrayLike, a: npt.ArrayLike, b: npt.ArrayLike) -> Any:
    """Return `np.where(condition, a, b)`, as a scalar if all three are scalars."""
    return np.asarray(np.where(condition, a, b))[()]


def narrowed(mask: Mask, condition: Mask) -> MaskOrEmpty:
    """Return the threads of `mask` that meet `condition`: `mask` itself if all do, and False if none does."""
    if condition is None:
        return mask
    if not condition.ndim:
        return mask if condition else False
    if np.count_nonzero(condition) == condition.size:
        return mask
    remaining = both(mask, condition)
    return remaining if np.count_nonzero(remaining) else False


def rows_of(*values: Lanes | None) -> int:
    """Return the number of rows that `values` broadcast to, which is 1 if all blocks share them."""
    rows = 1
    for value in values:
        if value is not None and value.ndim and len(value) > rows:
            rows = len(value)
    return rows


class Batch:
    """Some blocks of a launch that are simulated together, after `first` others.

    It holds whole clusters. Each cluster's blocks are next to each other, in any order.
    """

    def __init__(
        self, grid: Dim3, block: Dim3, block_numbers: Array, first: int = 0, cluster: Dim3 = ONE_BLOCK
    ) -> None:
        self.grid = grid
        self.block = block
        self.cluster = cluster
        self.cluster_blocks = math.prod(cluster)
        self.block_numbers = block_numbers
        self.first = first
        self.blocks = len(block_numbers)
        self.threads = math.prod(block)
        self.shape = (self.blocks, self.threads)
        self.rows = np.arange(self.blocks)[:, None]
        self.thread = np.arange(self.threads)[None, :]
        self.lane = self.thread % WARP_SIZE

    @cached_property
    def axes(self) -> dict[str, Lanes]:
        """The value of each component of `blockIdx` and `threadIdx`, by name."""
        values = (*coordinates(self.block_numbers[:, None], self.grid), *coordinates(self.thread, self.block))
        return {
            axis: value.flat[0] if (value == value.flat[0]).all() else value
            for axis, value in zip(AXES, values, strict=True)
        }

    @cached_property
    def cluster_ranks(self) -> Array:
        """Each block's rank in its cluster."""
        return np.asarray(place_in_cluster(self.block_numbers[:, None], self.grid, self.cluster)[1])

    @cached_property
    def serial_numbers(self) -> Array:
        """A number for each thread, unique among all the simulated threads of the launch."""
        return (self.rows + self.first) * self.threads + self.thread

    def spread(self, value: Lanes, rows: int | None = None) -> Array:
        """Return `value` broadcast to a column for every thread, and to `rows` rows if that is given."""
        shape = (rows or rows_of(value), self.threads)
        return value if value.shape == shape else np.broadcast_to(value, shape)

    def active(self, mask: Mask, rows: int | None = None) -> Array:
        """Return `mask` as an array of bools with a column for every thread, and with `rows` rows if that is given."""
        return self.spread(_EVERY_THREAD if mask is None else mask, rows)

    def blocks_with(self, mask: Mask) -> Array:
        """Return, for each block, whether any of its threads is in `mask`."""
        return np.asarray(self.active(mask).any(axis=1, keepdims=True))

    def positions(self, mask: Mask) -> Array:
        """Return the flat positions in the batch of the threads in `mask`."""
        return np.flatnonzero(self.active(mask, self.blocks))

    def by_warp(self, value: Lanes, absent: Any) -> Array:
        """Return `value` with the shape (rows, warps, 32), and with `absent` in the lanes that a partial warp lacks."""
        full = self.spread(value)
        if missing := -self.threads % WARP_SIZE:
            full = np.concatenate([full, np.full((len(full), missing), absent, full.dtype)], axis=1)
        return full.reshape(len(full), warps_in(self.threads), WARP_SIZE)

    def by_thread(self, per_warp: Array) -> Array:
        """Return each warp's value repeated for each of its threads."""
        return per_warp[:, self.thread[0] // WARP_SIZE]

    def ballot(self, mask: Mask) -> Array:
        """Return, for each thread, a bit for each lane of its warp that is in `mask`."""
        bits = np.packbits(self.by_warp(self.active(mask), False), axis=2, bitorder="little")
        return self.by_thread(np.ascontiguousarray(bits).view("<u4")[:, :, 0])

    def first_of(self, mask: Mask) -> tuple[int, int]:
        """Return the (row, thread) of the first thread in `mask`."""
        return divmod(int(self.active(mask).argmax()), self.threads)

    def pick(self, value: Lanes, place: tuple[int, int]) -> Any:
        """Return the value of the one thread at `place`."""
        return self.spread(value, self.blocks)[place]

    def describe(self, place: tuple[int, int]) -> str:
        return describe_thread(int(self.block_numbers[place[0]]), place[1], self.grid, self.block)


def describe_thread(block_number: int, thread: int, grid: Dim3, block: Dim3) -> str:
    return f"thread {coordinates_text(thread, block)} of block {coordinates_text(block_number, grid)}"
