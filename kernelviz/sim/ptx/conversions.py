"""Comparing and converting."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

from kernelviz.ir.operations import convert
from kernelviz.sim.machine.float_rules import conversion_has_gpu_nans, flush_subnormal, gpu_nans
from kernelviz.sim.machine.lanes import where
from kernelviz.sim.ptx import rounding
from kernelviz.sim.ptx.float_ops import element_type, on_both_halves, saturate
from kernelviz.sim.ptx.packed_conversions import packed_conversion, relu
from kernelviz.sim.ptx.parser import Pair
from kernelviz.sim.ptx.semantics import (
    F32,
    F64,
    PRED,
    TYPES,
    U32,
    Modifiers,
    Semantics,
    Unsupported,
    instruction,
    signed,
    unsigned,
)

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
# Each is true where an operand is NaN, so it is the opposite of an ordered comparison.
_UNORDERED = {"equ": "ne", "neu": "eq", "ltu": "ge", "leu": "gt", "gtu": "le", "geu": "lt", "nan": "num"}
_COMBINE = {"and": operator.and_, "or": operator.or_, "xor": operator.xor}
_TO_WHOLE: dict[str, Any] = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}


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
    has_two = isinstance(m.operands[0], Pair)
    is_packed = m.type_name.endswith("x2")
    if not (combiner or has_two):
        return Semantics(compare, (m.type, m.type), PRED)

    def set_both(a: Any, b: Any, *other: Any) -> Any:
        if is_packed:
            results = [compare(*((x >> s).astype(np.uint16).view(element_type(m)) for x in (a, b))) for s in (0, 16)]
        else:
            results = [compare(a, b), ~compare(a, b)]
        if combiner:
            results = [_COMBINE[combiner](result, *other) for result in results]
        return tuple(results) if has_two else results[0]

    return Semantics(set_both, (m.type, m.type) + (PRED,) * bool(combiner), PRED, PRED if has_two else None)


@instruction("set")
def _set_number(m: Modifiers) -> Semantics:
    compare = _comparison(m)
    result_name = m.type_names[0]
    is_packed = m.type_name.endswith("x2")
    if result_name[0] in "su":
        true: Any = ~unsigned(element_type(m) if is_packed else TYPES[result_name]).type(0)
    else:
        true = TYPES[result_name.removesuffix("x2")].type(1)

    def choose(a: Any, b: Any) -> Any:
        return where(compare(a, b), true, true.dtype.type(0))

    return Semantics(
        on_both_halves(choose, element_type(m)) if is_packed else choose, (m.type,) * 2, TYPES[result_name]
    )


@instruction("slct")
def _select_by_sign(m: Modifiers) -> Semantics:
    dtype = TYPES[m.type_names[0]]
    return Semantics(lambda a, b, c: where(c >= 0, a, b), (dtype, dtype, m.type), dtype)


@instruction("cvt")
def _convert(m: Modifiers) -> Semantics:
    if packed := packed_conversion(m):
        return packed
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
            low, high = max(np.iinfo(source).min, np.iinfo(target).min), min(np.iinfo(source).max, np.iinfo(target).max)
            return Semantics(lambda a: np.clip(a, low, high).astype(target), (source,), target)
        kept = signed(target) if target.itemsize >= 4 else target  # a narrow one is extended by its own sign
        return Semantics(lambda a: a.astype(kept), (source,), target)

    to_whole = _TO_WHOLE.get(m.take(*_TO_WHOLE) or "")
    mode = m.take(*rounding.MODES) or "rn"
    is_relu = m.take("relu")
    stays_finite = m.take("satfinite")
    has_gpu_nans = bool(to_whole) or conversion_has_gpu_nans(source, target)

    def one(a: Any) -> Any:
        if flushes and source == F32:
            a = flush_subnormal(a)
        if to_whole:
            a = to_whole(a)
        if not is_to_float:
            return convert(a, target)
        result = convert(a, target) if mode == "rn" else rounding.round_to(target, mode, *_as_float64(a))
        if has_gpu_nans:
            result = gpu_nans(result, a)
        if stays_finite:
            result = where(np.isinf(result), np.copysign(ml_dtypes.finfo(target).max, result), result)
        if is_relu:
            result = relu(result)
        if flushes and target == F32:
            result = flush_subnormal(result)
        return saturate(result) if saturates else result

    if target_name.endswith("x2"):
        return Semantics(
            lambda a, b: one(a).view(np.uint16).astype(U32) << 16 | one(b).view(np.uint16), (F32, F32), U32
        )
    return Semantics(one, (source,), target)


def _as_float64(a: Any) -> tuple[Any, Any]:
    """The nearest float64, and what it lost of a 64-bit integer."""
    if a.dtype.kind not in "iu" or a.dtype.itemsize < 8:
        return a.astype(F64), 0.0
    return rounding.exact_sum((a >> 32).astype(F64) * 2.0**32, (a & 0xFFFFFFFF).astype(F64))
