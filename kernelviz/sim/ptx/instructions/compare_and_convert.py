"""PTX's comparison instructions (`setp`, `set` and `slct`) and its conversion instruction (`cvt`)."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from kernelviz.ir import dtypes
from kernelviz.ir.float_formats import E8M0, FORMATS, TF32, Format
from kernelviz.ir.operations import convert
from kernelviz.sim.machine.float_rules import conversion_has_gpu_nans, flush_subnormal, gpu_nans
from kernelviz.sim.machine.lanes import where
from kernelviz.sim.ptx.instructions import rounding
from kernelviz.sim.ptx.instructions.float_ops import element_type, half_at, on_both_halves, pack_halves, saturate
from kernelviz.sim.ptx.instructions.semantics import (
    F32,
    F64,
    PRED,
    S32,
    TYPES,
    U32,
    Modifiers,
    Semantics,
    Type,
    Unsupported,
    instruction,
    signed,
    unsigned,
)
from kernelviz.sim.ptx.read.parser import Pair

_ORDERED: dict[str, Any] = {
    "eq": operator.eq,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
    "lo": operator.lt,
    "ls": operator.le,
    "hi": operator.gt,
    "hs": operator.ge,
    "ne": lambda a, b: (a < b) | (a > b),
    "num": lambda a, b: ~(np.isnan(a) | np.isnan(b)),
}
# An unordered comparison is true where an operand is NaN, so each is the negation of an ordered one.
_UNORDERED = {"equ": "ne", "neu": "eq", "ltu": "ge", "leu": "gt", "gtu": "le", "geu": "lt", "nan": "num"}
_COMBINE = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_INTEGER_ROUNDING: dict[str, Any] = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_PAIR_TYPES = {
    "e4m3x2": dtypes.FLOAT8_E4M3FN,
    "e5m2x2": dtypes.FLOAT8_E5M2,
    "ue8m0x2": dtypes.FLOAT8_E8M0FNU,
    "e2m3x2": dtypes.FLOAT6_E2M3FN,
    "e3m2x2": dtypes.FLOAT6_E3M2FN,
    "e2m1x2": dtypes.FLOAT4_E2M1FN,
}
_TF32_SPARE_BITS = 13  # the low bits of a float32 that tf32 does not use


def _comparison(m: Modifiers) -> Callable[[Any, Any], Any]:
    name = m.need(*_ORDERED, *_UNORDERED)
    if name == "ne" and not m.is_float:
        return operator.ne
    compare = _ORDERED.get(name) or (lambda a, b: ~_ORDERED[_UNORDERED[name]](a, b))
    return (lambda a, b: compare(flush_subnormal(a), flush_subnormal(b))) if m.take("ftz") else compare


@instruction("setp")
def _set_predicate(m: Modifiers) -> Semantics:
    compare = _comparison(m)
    combiner = m.take(*_COMBINE)
    sets_two = isinstance(m.operands[0], Pair)
    if not (combiner or sets_two):
        return Semantics(compare, (m.type, m.type), PRED)

    def set_both(a: Any, b: Any, *other: Any) -> Any:
        if m.is_packed:
            results = [compare(*(half_at(x, shift, element_type(m)) for x in (a, b))) for shift in (0, 16)]
        else:
            results = [compare(a, b), ~compare(a, b)]
        if combiner:
            results = [_COMBINE[combiner](result, *other) for result in results]
        return tuple(results) if sets_two else results[0]

    sources = (m.type, m.type, PRED) if combiner else (m.type, m.type)
    return Semantics(set_both, sources, PRED, PRED if sets_two else None)


@instruction("set")
def _set_number(m: Modifiers) -> Semantics:
    compare = _comparison(m)
    result_name = m.type_names[0]
    if result_name[0] in "su":
        true: Any = ~unsigned(element_type(m) if m.is_packed else TYPES[result_name]).type(0)
    else:
        true = TYPES[result_name.removesuffix("x2")].type(1)

    def choose(a: Any, b: Any) -> Any:
        return where(compare(a, b), true, true.dtype.type(0))

    function = on_both_halves(choose, element_type(m)) if m.is_packed else choose
    return Semantics(function, (m.type, m.type), TYPES[result_name])


@instruction("slct")
def _select_by_sign(m: Modifiers) -> Semantics:
    dtype = TYPES[m.type_names[0]]
    return Semantics(lambda a, b, c: where(c >= 0, a, b), (dtype, dtype, m.type), dtype)


@instruction("cvt")
def _convert(m: Modifiers) -> Semantics:
    if m.take("pack"):
        return _pack_integers(m)
    if m.take("tf32"):
        encode = _encoder(m, TF32, m.need("rn", "rna", "rz"))
        return Semantics(lambda a: encode(a).astype(U32) << _TF32_SPARE_BITS, (F32,), U32)
    if pair := m.take(*_PAIR_TYPES):
        is_target = m.suffixes.index(pair) < m.suffixes.index(m.type_name)
        return _to_pair(m, _PAIR_TYPES[pair]) if is_target else _from_pair(m, _PAIR_TYPES[pair])
    if len(m.type_names) != 2:
        raise Unsupported
    target_name = m.type_names[0]
    source = m.type
    target = TYPES[target_name.removesuffix("x2")]
    is_to_float = target_name[0] not in "su"
    saturates = m.take("sat")
    flushes = m.take("ftz")
    if not is_to_float and not m.is_float:
        if saturates:
            low = max(np.iinfo(source).min, np.iinfo(target).min)
            high = min(np.iinfo(source).max, np.iinfo(target).max)
            return Semantics(lambda a: np.clip(a, low, high).astype(target), (source,), target)
        kept = signed(target) if target.itemsize >= 4 else target  # a narrow result's sign decides how it is extended
        return Semantics(lambda a: a.astype(kept), (source,), target)

    to_integer = _INTEGER_ROUNDING.get(m.take(*_INTEGER_ROUNDING) or "")
    mode = m.take(*rounding.MODES) or "rn"
    is_relu = m.take("relu")
    stays_finite = m.take("satfinite")
    has_gpu_nans = bool(to_integer) or conversion_has_gpu_nans(source, target)

    def convert_one(a: Any) -> Any:
        if flushes and source == F32:
            a = flush_subnormal(a)
        if to_integer:
            a = to_integer(a)
        if not is_to_float:
            return convert(a, target)
        result = convert(a, target) if mode == "rn" else rounding.round_to(target, mode, *_as_float64(a))
        if has_gpu_nans:
            result = gpu_nans(result, a)
        if stays_finite:
            result = where(np.isinf(result), np.copysign(ml_dtypes.finfo(target).max, result), result)
        if is_relu:
            result = _relu(result)
        if flushes and target == F32:
            result = flush_subnormal(result)
        return saturate(result) if saturates else result

    if target_name.endswith("x2"):
        return Semantics(lambda a, b: pack_halves(convert_one(a), convert_one(b)), (F32, F32), U32)
    return Semantics(convert_one, (source,), target)


def _as_float64(a: Any) -> tuple[Any, Any]:
    """Return the nearest float64 and its rounding error, which is zero except for a 64-bit integer."""
    if a.dtype.kind not in "iu" or a.dtype.itemsize < 8:
        return a.astype(F64), 0.0
    return rounding.exact_sum((a >> 32).astype(F64) * 2.0**32, (a & 0xFFFFFFFF).astype(F64))


def _relu(a: Any) -> Any:
    return where(np.signbit(a) & ~np.isnan(a), a.dtype.type(0), a)


def _pair_layout(dtype: dtypes.DType) -> tuple[int, Type]:
    """Return the bits that each element of a packed pair takes, and the pair's type. 6 bits are padded to 8."""
    return (4, TYPES["u8"]) if dtype.bits == 4 else (8, TYPES["u16"])


def _encoder(m: Modifiers, float_format: Format, mode: str) -> Callable[[Any], Any]:
    """Return a function from floats to their bits in a small format, which applies `.satfinite` and `.relu`."""
    saturates = bool(m.take("satfinite"))
    is_relu = bool(m.take("relu"))
    return lambda a: float_format.encode(_relu(a) if is_relu else a, mode, saturates=saturates)


def _to_pair(m: Modifiers, dtype: dtypes.DType) -> Semantics:
    """Return the conversion of two floats to a packed pair of 8-bit, 6-bit or 4-bit floats."""
    float_format = FORMATS[dtype.numpy]
    shift, register = _pair_layout(dtype)
    encode = _encoder(m, float_format, m.need("rz", "rp") if float_format is E8M0 else m.need("rn", "rz"))

    def pair(high: Any, low: Any) -> Any:
        return (encode(high) << shift | encode(low)).astype(register)

    if m.type_name == "f32":
        return Semantics(pair, (F32, F32), register)
    half = element_type(m)
    return Semantics(lambda a: pair(half_at(a, 16, half), half_at(a, 0, half)), (U32,), register)


def _from_pair(m: Modifiers, dtype: dtypes.DType) -> Semantics:
    """Return the conversion of a packed pair of 8-bit, 6-bit or 4-bit floats to two 16-bit floats."""
    shift, register = _pair_layout(dtype)
    m.need("rn")
    values = np.arange(2**dtype.bits, dtype=np.uint8).view(dtype.numpy).astype(F32)
    codes = (_relu(values) if m.take("relu") else values).astype(element_type(m)).view(np.uint16)
    table = np.where(np.isnan(values), 0x7FFF, codes).astype(U32)
    mask = 2**dtype.bits - 1
    return Semantics(lambda a: table[a >> shift & mask] << 16 | table[a & mask], (register,), U32)


def _pack_integers(m: Modifiers) -> Semantics:
    """Return `cvt.pack`, which saturates two integers into the low bits, and shifts any third operand above them."""
    m.need("sat")
    name = m.take("s4", "u4", "s2", "u2") or m.type_names[0]
    bits = int(name[1:])
    if bits > 16:
        raise Unsupported
    low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if name[0] == "s" else (0, 2**bits - 1)

    def pack(a: Any, b: Any, *above: Any) -> Any:
        first, second = ((np.clip(x, low, high) & 2**bits - 1).astype(U32) for x in (a, b))
        return (first << bits | second) | (above[0] << 2 * bits if above else 0)

    return Semantics(pack, (S32, S32, U32) if bits < 16 else (S32, S32), U32)
