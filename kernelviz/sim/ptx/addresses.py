"""The layout of the simulator's 64-bit generic addresses.

The high bits of an address number a range of 2 ** 44 bytes. Each buffer starts in the middle of a range of its own, so
an index that is out of bounds, on either side, still identifies its buffer and never reaches another one.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from kernelviz.sim.machine.lanes import Batch, Lanes, Mask, both

RANGE_BITS = 44
_MIDDLE = 1 << RANGE_BITS - 1
PAST_ANY_BUFFER = -_MIDDLE  # a mask of the bits that no valid offset has
# An address in the .shared state space has 32 bits: a range number below SHARED_RANGES, then a 24-bit offset.
_WINDOW_BITS = 24
_WINDOW_MIDDLE = 1 << _WINDOW_BITS - 1
SHARED_RANGES = 1 << 32 - _WINDOW_BITS - 1
RESERVED_SHARED = SHARED_RANGES - 1  # where cooperative groups keep their scratch space, from sm_80 on


@functools.lru_cache(maxsize=4096)
def start_of(number: int) -> np.int64:
    """Return the generic address of the buffer in range `number`."""
    return np.int64((number << RANGE_BITS) + _MIDDLE)


def split(address: int) -> tuple[int, int]:
    """Return the number of an address's range, and its byte offset from the start of the buffer there."""
    return address >> RANGE_BITS, (address & (1 << RANGE_BITS) - 1) - _MIDDLE


def shared_to_generic(address: Any) -> Any:
    """Convert addresses in the .shared state space to generic addresses, as `cvta.shared` does."""
    short = address.astype(np.int64) & 0xFFFFFFFF
    return (short >> _WINDOW_BITS << RANGE_BITS) + (short & (1 << _WINDOW_BITS) - 1) + (_MIDDLE - _WINDOW_MIDDLE)


def generic_to_shared(address: Any) -> Any:
    """Convert generic addresses to addresses in the .shared state space, as `cvta.to.shared` does."""
    return (address >> RANGE_BITS << _WINDOW_BITS) + (address & (1 << RANGE_BITS) - 1) - (_MIDDLE - _WINDOW_MIDDLE)


def by_range(address: Lanes, mask: Mask, batch: Batch) -> Iterator[tuple[int, Lanes, Mask]]:
    """Yield the range number, the byte offsets and the threads, for each range that the threads in `mask` address."""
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
