"""The forms of `cvt` for tf32, for pairs of small floats, and for packing integers."""

from __future__ import annotations

from typing import Any

import numpy as np

from kernelviz.ir import dtypes
from kernelviz.ir.float_formats import E8M0, FORMATS, TF32
from kernelviz.sim.machine.lanes import where
from kernelviz.sim.ptx.semantics import F32, S32, TYPES, U32, Modifiers, Semantics, Unsupported

_PAIRS = {
    "e4m3x2": dtypes.FLOAT8_E4M3FN,
    "e5m2x2": dtypes.FLOAT8_E5M2,
    "ue8m0x2": dtypes.FLOAT8_E8M0FNU,
    "e2m3x2": dtypes.FLOAT6_E2M3FN,
    "e3m2x2": dtypes.FLOAT6_E3M2FN,
    "e2m1x2": dtypes.FLOAT4_E2M1FN,
}
_TF32_SPARE_BITS = 13


def packed_conversion(m: Modifiers) -> Semantics | None:
    """None for any other `cvt`."""
    if m.take("pack"):
        return _pack_integers(m)
    if m.take("tf32"):
        mode = m.need("rn", "rna", "rz")
        saturates = bool(m.take("satfinite"))
        is_relu = bool(m.take("relu"))

        def to_tf32(a: Any) -> Any:
            return TF32.encode(relu(a) if is_relu else a, mode, saturates=saturates).astype(U32) << _TF32_SPARE_BITS

        return Semantics(to_tf32, (F32,), U32)
    if name := m.take(*_PAIRS):
        is_target = m.suffixes.index(name) < m.suffixes.index(m.type_name)
        return (_to_pair if is_target else _from_pair)(m, _PAIRS[name])
    return None


def relu(a: Any) -> Any:
    return where(np.signbit(a) & ~np.isnan(a), a.dtype.type(0), a)


def _layout(dtype: dtypes.DType) -> tuple[int, np.dtype[Any]]:
    """The bits between a pair's two codes, and its register. A 6-bit code is padded to a byte."""
    return (4, TYPES["u8"]) if dtype.bits == 4 else (8, TYPES["u16"])


def _to_pair(m: Modifiers, dtype: dtypes.DType) -> Semantics:
    form = FORMATS[dtype.numpy]
    (shift, register) = _layout(dtype)
    mode = m.need("rz", "rp") if form is E8M0 else m.need("rn", "rz")
    saturates = bool(m.take("satfinite"))
    is_relu = bool(m.take("relu"))

    def pair(*high_and_low: Any) -> Any:
        high, low = (form.encode(relu(a) if is_relu else a, mode, saturates=saturates) for a in high_and_low)
        return (high << shift | low).astype(register)

    if m.type_name == "f32":
        return Semantics(pair, (F32, F32), register)
    half = TYPES[m.type_name.removesuffix("x2")]
    return Semantics(lambda a: pair(*((a >> s).astype(np.uint16).view(half) for s in (16, 0))), (U32,), register)


def _from_pair(m: Modifiers, dtype: dtypes.DType) -> Semantics:
    (shift, register) = _layout(dtype)
    half = TYPES[m.type_name.removesuffix("x2")]
    m.need("rn")
    values = np.arange(2**dtype.bits, dtype=np.uint8).view(dtype.numpy).astype(F32)
    codes = (relu(values) if m.take("relu") else values).astype(half).view(np.uint16)
    table = np.where(np.isnan(values), 0x7FFF, codes).astype(U32)
    mask = 2**dtype.bits - 1
    return Semantics(lambda a: table[a >> shift & mask] << 16 | table[a & mask], (register,), U32)


def _pack_integers(m: Modifiers) -> Semantics:
    """Two saturated integers in the low bits. A third operand is shifted up above them."""
    m.need("sat")
    name = m.take("s4", "u4", "s2", "u2") or m.type_names[0]
    if (bits := int(name[1:])) > 16:
        raise Unsupported
    low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if name[0] == "s" else (0, 2**bits - 1)

    def pack(a: Any, b: Any, *above: Any) -> Any:
        first, second = ((np.clip(x, low, high) & 2**bits - 1).astype(U32) for x in (a, b))
        return (first << bits | second) | (above[0] << 2 * bits if above else 0)

    return Semantics(pack, (S32, S32) + (U32,) * (bits < 16), U32)
