"""Calls that move bits: reinterpreting a value, and 4-bit integers two to a byte."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelviz.ir.dtypes import DTYPES, PAIR_OF, DType
from kernelviz.ir.expr import Intrinsic


@dataclass(frozen=True)
class BitCall(Intrinsic):
    """It rounds nothing. `dtype` is the type of the values that it gives, or packs."""

    dtype: DType

    @property
    def is_pure(self) -> bool:
        return True


@dataclass(frozen=True)
class Reinterpret(BitCall):
    source: DType

    @property
    def kept_bits(self) -> int:
        return min(self.source.bits, self.dtype.bits)

    def compute(self, *arrays: Any) -> Any:
        code = arrays[0].view(f"u{self.source.itemsize}")
        if self.dtype in PAIR_OF:
            return low_four_bits(code, self.dtype)
        return (code & (2**self.kept_bits - 1)).view(self.dtype.numpy)

    def python(self, kv_name: str, argument_texts: Sequence[str]) -> str:
        return f'{argument_texts[0]}.reinterpret("{self.dtype}")'


@dataclass(frozen=True)
class ToFourBits(BitCall):
    """An int32 as an int4 or a uint4: the nearest that there is, or else its low bits."""

    saturates: bool

    def compute(self, *arrays: Any) -> Any:
        return low_four_bits(np.clip(arrays[0], *self.dtype.limits) if self.saturates else arrays[0], self.dtype)

    def python(self, kv_name: str, argument_texts: Sequence[str]) -> str:
        return f'{argument_texts[0]}.astype("{self.dtype}")'


@dataclass(frozen=True)
class Unpack(BitCall):
    """Takes a byte, and 0 for its low half or 1 for its high half."""

    def compute(self, *arrays: Any) -> Any:
        byte, half = arrays
        return low_four_bits(byte >> (half * 4).astype(np.uint8), self.dtype)


@dataclass(frozen=True)
class Pack(BitCall):
    """Takes a byte's low half, and then its high half."""

    def compute(self, *arrays: Any) -> Any:
        low, high = (half.astype(np.uint8) & 15 for half in arrays)
        return low | high << 4


def low_four_bits(integers: Any, dtype: DType) -> Any:
    return (integers.astype(np.uint8) << 4).view(dtype.numpy) >> 4


def packed_type(dtype: np.dtype[Any]) -> DType | None:
    """int4 or uint4, if `dtype` is that of a 4-bit tensor's bytes."""
    return DTYPES.get(dtype.metadata.get("pair_of", "")) if dtype.metadata else None


def pack(values: Any, dtype: DType) -> Any:
    """The bytes that hold an array of 4-bit values, with neighbours along its last axis in one."""
    halves = values.astype(np.int8)
    return Pack(dtype).compute(halves[..., 0::2], halves[..., 1::2]).view(PAIR_OF[dtype].numpy)


def unpack(array: Any, dtype: np.dtype[Any]) -> Any:
    """An array of `dtype` as its user sees it: a 4-bit tensor's bytes become their values, as ml_dtypes has them."""
    if (half := packed_type(dtype)) is None:
        return array
    halves = Unpack(half).compute(array[..., None], np.arange(2))
    return halves.reshape(*array.shape[:-1], -1).astype(half.name)
