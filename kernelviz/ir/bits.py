"""Intrinsics that move bits: reinterpreting a value, and packing 4-bit integers two to a byte."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelviz.ir.dtypes import DTYPES, PAIR_OF, DType
from kernelviz.ir.expr import Intrinsic


@dataclass(frozen=True)
class BitCall(Intrinsic):
    """A pure call that moves bits without rounding. `dtype` is the type of the values that it returns or packs."""

    dtype: DType
    is_pure = True


@dataclass(frozen=True)
class Reinterpret(BitCall):
    """The bits of a value of type `source`, read as `dtype`."""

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
    """A conversion from int32 to int4 or uint4, which either saturates or keeps the low four bits."""

    saturates: bool

    def compute(self, *arrays: Any) -> Any:
        return low_four_bits(np.clip(arrays[0], *self.dtype.limits) if self.saturates else arrays[0], self.dtype)

    def python(self, kv_name: str, argument_texts: Sequence[str]) -> str:
        return f'{argument_texts[0]}.astype("{self.dtype}")'


@dataclass(frozen=True)
class Unpack(BitCall):
    """One 4-bit value from a byte. Its arguments are the byte, and 0 for the low half or 1 for the high half."""

    def compute(self, *arrays: Any) -> Any:
        byte, half = arrays
        return low_four_bits(byte >> (half * 4).astype(np.uint8), self.dtype)


@dataclass(frozen=True)
class Pack(BitCall):
    """A byte made of two 4-bit values. Its arguments are the low half and then the high half."""

    def compute(self, *arrays: Any) -> Any:
        low, high = (half.astype(np.uint8) & 15 for half in arrays)
        return low | high << 4


def low_four_bits(integers: Any, dtype: DType) -> Any:
    """Return the low four bits of each integer, sign-extended if `dtype` is int4."""
    return (integers.astype(np.uint8) << 4).view(dtype.numpy) >> 4


def packed_type(dtype: np.dtype[Any]) -> DType | None:
    """Return int4 or uint4 if `dtype` marks the bytes of a 4-bit tensor, and otherwise None."""
    return DTYPES.get(dtype.metadata.get("pair_of", "")) if dtype.metadata else None


def pack(values: Any, dtype: DType) -> Any:
    """Return an array of 4-bit values as bytes, each of which holds two neighbours along the last axis."""
    halves = values.astype(np.int8)
    return Pack(dtype).compute(halves[..., 0::2], halves[..., 1::2]).view(PAIR_OF[dtype].numpy)


def unpack(array: Any, dtype: np.dtype[Any]) -> Any:
    """Return a 4-bit tensor's bytes as an ml_dtypes array of values. An array of any other `dtype` is unchanged."""
    if (half := packed_type(dtype)) is None:
        return array
    halves = Unpack(half).compute(array[..., None], np.arange(2))
    return halves.reshape(*array.shape[:-1], -1).astype(half.name)
