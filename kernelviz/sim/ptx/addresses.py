"""The address space. Each buffer sits in the middle of its own vast range, so an overrun never reaches another."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from kernelviz.sim.machine.lanes import Batch, Lanes, Mask, both

RANGE_BITS = 44
_MIDDLE = 1 << RANGE_BITS - 1
PAST_ANY_BUFFER = -_MIDDLE  # the bits that an offset into a buffer never has
# `.shared` instructions take 32-bit addresses, so shared buffers have the first ranges and a compact form too.
_WINDOW_BITS = 24
_WINDOW_MIDDLE = 1 << _WINDOW_BITS - 1
SHARED_RANGES = 1 << 32 - _WINDOW_BITS - 1
RESERVED_SHARED = SHARED_RANGES - 1  # where cooperative groups keep their scratch space, from sm_80 on


@functools.lru_cache(maxsize=4096)
def start_of(number: int) -> np.int64:
    """The generic address of the buffer in range `number`."""
    return np.int64((number << RANGE_BITS) + _MIDDLE)


def split(address: int) -> tuple[int, int]:
    """The number of an address's range, and its offset from the start of the buffer there."""
    return address >> RANGE_BITS, (address & (1 << RANGE_BITS) - 1) - _MIDDLE


def shared_to_generic(address: Any) -> Any:
    short = address.astype(np.int64) & 0xFFFFFFFF
    return (short >> _WINDOW_BITS << RANGE_BITS) + (short & (1 << _WINDOW_BITS) - 1) + (_MIDDLE - _WINDOW_MIDDLE)


def generic_to_shared(address: Any) -> Any:
    return (address >> RANGE_BITS << _WINDOW_BITS) + (address & (1 << RANGE_BITS) - 1) - (_MIDDLE - _WINDOW_MIDDLE)


def by_range(address: Lanes, mask: Mask, batch: Batch) -> Iterator[tuple[int, Lanes, Mask]]:
    """(range number, byte offsets, threads) for each buffer that the threads in `mask` point into."""
    if not address.ndim:
        number = int(address) >> RANGE_BITS
        yield number, address - start_of(number), mask
        return
    numbers = address >> RANGE_BITS
    first = int(numbers.flat[0])
    if (numbers == first).all():
        yield first, address - start_of(first), mask
        return
    numbers, active = np.broadcast_arrays(numbers, batch.active(mask))
    distinct = np.unique(numbers[active]).tolist()
    for number in distinct:
        yield number, address - start_of(number), mask if len(distinct) == 1 else both(mask, numbers == number)
