"""Rounding to the floats that NumPy lacks, as CUDA does it. ml_dtypes has these types, but rounds by other rules."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from kernelviz.ir import dtypes

_ROUNDINGS: dict[str, Any] = {"rn": np.rint, "rna": lambda x: np.floor(x + 0.5), "rz": np.floor, "rp": np.ceil}


class Format(NamedTuple):
    """A floating-point format.

    `largest`, `infinity` and `nan` are bit patterns. A format with no infinity or NaN lists what replaces it.
    """

    exponent_bits: int
    mantissa_bits: int
    largest: int
    infinity: int
    nan: int

    @property
    def is_signed(self) -> bool:
        """False only for e8m0, which is just an exponent: it has no sign and no zero."""
        return self.mantissa_bits > 0

    def encode(self, value: Any, mode: str = "rn", *, saturates: bool = True) -> Any:
        """Return the bit pattern of each number, rounded once. `mode` is the PTX rounding mode for its magnitude."""
        wide = as_float64(value)
        least = 1 + self.is_signed - 2 ** (self.exponent_bits - 1)  # the exponent of the smallest normal number
        size = np.fmin(np.abs(wide), 2.0**200)  # above every format's largest value
        exponent = np.frexp(np.maximum(size, 2.0**least))[1] - 1
        steps = _ROUNDINGS[mode](np.ldexp(size, self.mantissa_bits - exponent)).astype(np.int64)
        # A mantissa that rounds up to the next power of two carries into the exponent by itself.
        code = np.maximum(((exponent - least).astype(np.int64) << self.mantissa_bits) + steps - (not self.is_signed), 0)
        stays_finite = saturates | ((mode == "rz") & np.isfinite(wide))
        code = np.where(code > self.largest, np.where(stays_finite, self.largest, self.infinity), code)
        sign = (np.signbit(wide) & self.is_signed).astype(np.int64) << (self.exponent_bits + self.mantissa_bits)
        return np.where(np.isnan(wide), self.nan, code | sign)[()]


E8M0 = Format(8, 0, 0xFE, 0xFF, 0xFF)
TF32 = Format(8, 10, 0x3FBFF, 0x3FC00, 0x3FFFF)
FORMATS = {
    dtypes.BFLOAT16.numpy: Format(8, 7, 0x7F7F, 0x7F80, 0x7FFF),
    dtypes.FLOAT8_E4M3FN.numpy: Format(4, 3, 0x7E, 0x7F, 0x7F),
    dtypes.FLOAT8_E5M2.numpy: Format(5, 2, 0x7B, 0x7C, 0x7F),
    dtypes.FLOAT8_E8M0FNU.numpy: E8M0,
    dtypes.FLOAT6_E2M3FN.numpy: Format(2, 3, 0x1F, 0x1F, 0x1F),
    dtypes.FLOAT6_E3M2FN.numpy: Format(3, 2, 0x1F, 0x1F, 0x1F),
    dtypes.FLOAT4_E2M1FN.numpy: Format(2, 1, 0x7, 0x7, 0x7),
}


def round_as_cuda(value: Any, target: np.dtype[Any]) -> Any:
    """Return `value` as CUDA's constructor of `target` converts it: one-byte floats saturate, and e8m0 rounds up."""
    form = FORMATS[target]
    code = form.encode(value, "rp" if form is E8M0 else "rn", saturates=target.itemsize == 1)
    return code.astype(f"u{target.itemsize}").view(target)


def as_float64(value: Any) -> Any:
    """Return `value` as float64, such that rounding it again to a narrower float is correct.

    A 64-bit integer that float64 cannot hold is rounded to odd: its last kept bit records whether any were lost.
    """
    if value.dtype.kind in "iu" and value.dtype.itemsize == 8:
        odd = np.where(value & 0x7FF != 0, (value >> 12 << 12) | 0x800, value)
        value = np.where(np.abs(value.astype(np.float64)) >= 2.0**53, odd, value)
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return value.astype(np.float64)
