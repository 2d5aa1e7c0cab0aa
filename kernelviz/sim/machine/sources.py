"""The initial contents of a global buffer. A source can be read in part, so that a huge array costs little."""

from __future__ import annotations

import math
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from kernelviz.ir.bits import Pack, packed_type
from kernelviz.sim.machine.lanes import Array

_KEEP_WHOLE = 2**22
_CHUNK = 2**16  # small enough to stay in the CPU's cache


@dataclass(frozen=True, eq=False)
class ArraySource:
    """An array of zeros. Subclasses hold other values."""

    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_costly: ClassVar[bool] = False  # whether even a small one should be read only in part

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def read(self, positions: Array) -> Array:
        """Return the elements at the row-major `positions`."""
        return np.zeros(positions.shape, self.dtype)

    def whole(self) -> Array:
        """Return every element, as a flat array that the caller must not change."""
        return np.zeros(self.size, self.dtype)


@dataclass(frozen=True, eq=False)
class GivenArray(ArraySource):
    """The contents of a NumPy array."""

    array: Array

    @classmethod
    def of(cls, array: Array) -> GivenArray:
        return cls(array.dtype, array.shape, array)

    def read(self, positions: Array) -> Array:
        flat = self.array.reshape(-1) if self.array.flags.c_contiguous else self.array.flat
        return np.asarray(flat[positions])

    def whole(self) -> Array:
        return np.ascontiguousarray(self.array).reshape(-1)


@dataclass(frozen=True, eq=False)
class SeededRandom(ArraySource):
    """Random data in [low, high), where each element depends only on the name and its position."""

    name: str
    low: float
    high: float
    whole_numbers: bool = False
    skip_zero: bool = False

    def read(self, positions: Array) -> Array:
        return self._kept[positions] if self.size <= _KEEP_WHOLE else self._generate(positions)

    def whole(self) -> Array:
        return self._kept if self.size <= _KEEP_WHOLE else self._generate_all()

    @cached_property
    def _kept(self) -> Array:
        return self._generate_all()

    def _generate_all(self) -> Array:
        result = np.empty(self.size, self.dtype)
        for start in range(0, self.size, _CHUNK):
            result[start : start + _CHUNK] = self._generate(np.arange(start, min(start + _CHUNK, self.size)))
        return result

    def _generate(self, positions: Array) -> Array:
        if half := packed_type(self.dtype):
            pairs: Array = Pack(half).compute(*(self._numbers(2 * positions + n).astype(np.int8) for n in (0, 1)))
            return pairs.view(self.dtype).reshape(positions.shape)
        return self._numbers(positions).astype(self.dtype).reshape(positions.shape)

    def _numbers(self, positions: Array) -> Array:
        # The SplitMix64 mixing function: neighbouring positions give unrelated bits.
        seed = np.uint64(zlib.crc32(self.name.encode()) << 32)
        bits = (np.atleast_1d(positions).astype(np.uint64) + seed) * np.uint64(0x9E3779B97F4A7C15)
        for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(multiplier)
        values = self.low + (bits >> np.uint64(11)) * ((self.high - self.low) / 2**53)
        if self.whole_numbers:
            values = np.floor(values)
        if self.skip_zero:
            values[values == 0] = 1
        return np.asarray(values)
