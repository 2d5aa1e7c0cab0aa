"""Bound the rounding error of any correct kernel, one operation at a time.

Each float operation may be off by a few ulps (units in the last place) of its type, and those errors are carried
through the formula. This is for results from a GPU, whose launch may be too large for the simulator to repeat.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from kernelviz.ir.bits import BitCall
from kernelviz.ir.dtypes import BOOL, FLOAT8_E8M0FNU, FLOAT16, DType
from kernelviz.ir.expr import COMPARISONS, Call, Op
from kernelviz.ir.operations import MATH, OPERATIONS, convert
from kernelviz.sim.machine.float_rules import extreme
from kernelviz.sim.machine.lanes import Array

_SHORT_SUM = 64  # a sum of up to this many terms is allowed its worst case
_EXACT_OPERATIONS = {"neg", "abs", "min", "max", "floor", "ceil", "trunc", "rint"}
_LIBRARY_ULPS = 4  # CUDA's math functions are not correctly rounded
_CALL_ULPS = 16  # a user's function rounds several times, and so does its NumPy version


class Estimate(NamedTuple):
    """A value, and how far from it a correct kernel may be. An error that is the int 0 means that it is exact."""

    value: Any
    error: Any = 0


def is_exact(estimate: Estimate) -> bool:
    return type(estimate.error) is int


def estimate_sum(chunks: Iterable[Estimate], count: int, dtype: DType, truncates: bool) -> Estimate:
    """Return the sum of each row of terms, with a bound for any order of adding. A row has `count` terms in all.

    `truncates` allows for tensor cores, which cut off the low bits of each term where an addition would round.
    """
    total: Any = working_type(dtype).type(0)
    error: Any = 0.0
    squares: Any = 0.0
    largest: Any = 0.0
    bias: Any = 0.0
    for values, errors in chunks:
        partial_sums = total + np.cumsum(values, axis=1, dtype=values.dtype)
        total = partial_sums[:, -1:]
        error = error + errors.sum(axis=1, keepdims=True)
        if dtype.is_float:
            squares = squares + np.einsum("ij,ij->i", values, values)[:, None]
            largest = np.maximum(largest, np.abs(partial_sums).max(axis=1, keepdims=True))
            if count > _SHORT_SUM:
                bias = bias + _rounding_bias(values, largest, dtype)
    if not dtype.is_float:
        return Estimate(total, error)
    # Each addition rounds a partial sum. Apart from their bias, the roundings add up like a random walk.
    roundings = count / 2 if count <= _SHORT_SUM else 2 * math.sqrt(count)
    if truncates:
        roundings += count  # up to an ulp each, and all towards zero
    drift = roundings * largest + 8 * math.sqrt(count) * np.sqrt(squares)
    limits = ml_dtypes.finfo(dtype.numpy)
    drift = np.where(largest > np.maximum(np.abs(total), float(limits.max)), np.inf, drift)  # a partial sum overflows
    error = error + np.where(np.isfinite(total), bias + drift * float(limits.eps), 0.0)
    return _rounded(Estimate(total, error), dtype, 1)


def _rounding_bias(terms: Array, largest: Array, dtype: DType) -> Any:
    """Return how far the terms' roundings lean one way, when each is added to a sum as large as `largest`.

    Equal terms all round alike, and tiny ones all vanish. Varied terms have next to no bias.
    """
    ulp = np.ldexp(float(ml_dtypes.finfo(dtype.numpy).eps), np.frexp(largest)[1] - 1)
    bias: Any = 0.0
    for spacing in (ulp, ulp / 2):
        places = terms / spacing
        bias = bias + np.abs((np.rint(places) - places).sum(axis=1, keepdims=True)) * spacing
    return np.nan_to_num(bias)


def working_type(dtype: DType) -> np.dtype[Any]:
    """Return the type in which the reference computes values of `dtype`."""
    return np.dtype(np.float64) if dtype.is_float else dtype.numpy


def numpy_function(expr: Op) -> Any:
    if expr.name in ("min", "max") and expr.dtype.is_float:
        return partial(extreme, expr.name)
    return partial(_cast, dtype=expr.dtype) if expr.name == "cast" else OPERATIONS[expr.name]


def estimate_operation(expr: Op, args: list[Estimate]) -> Estimate:
    """Return an operation's value, with its arguments' errors carried through and its own rounding added."""
    name = expr.name
    source = expr.args[0].dtype
    function = numpy_function(expr)
    value = function(*(arg.value for arg in args))
    error: Any = 0
    if not all(map(is_exact, args)):
        error = _carried_error(expr, function, args, value)
        for arg in args:
            if not is_exact(arg) and np.isinf(arg.error).any():
                error = np.where(np.isinf(arg.error), np.inf, error)
    if expr.dtype.is_integer and np.any(undefined := _is_undefined(expr, args)):
        error = np.where(undefined, np.inf, error)
    is_widening = name == "cast" and source.is_float and source.itemsize < expr.dtype.itemsize
    is_widening = is_widening and (source, expr.dtype) != (FLOAT8_E8M0FNU, FLOAT16)
    if not expr.dtype.is_float or expr.dtype.is_small_float or name in _EXACT_OPERATIONS or is_widening:
        return Estimate(value, error)
    if name == "cast" and is_exact(args[0]) and source.itemsize <= 4:
        return Estimate(convert(value, expr.dtype.numpy).astype(np.float64))  # one rounding, the same everywhere
    return _rounded(Estimate(value, error), expr.dtype, _LIBRARY_ULPS if name in (*MATH, "//", "%") else 1)


def _cast(value: Any, dtype: DType) -> Any:
    """Convert a value. A one-byte float is so coarse that it is rounded here, and not allowed for as an error."""
    if dtype.is_small_float:
        return convert(value, dtype.numpy).astype(np.float64)
    if dtype.is_integer and dtype.is_narrow and value.dtype.kind == "f":
        value = np.where(np.isnan(value), 0.0, value)  # it stands for a narrow float, whose NaN gives 0
    return convert(value, working_type(dtype))


def estimate_call(call: Call, args: list[Estimate]) -> Estimate:
    """Return a call's value and error. Its code is unknown, so both ends of each argument's range are tried."""

    def value_at(*values: Any) -> Any:
        own = (np.asarray(value).astype(arg.dtype.numpy) for value, arg in zip(values, call.args, strict=True))
        return np.asarray(call.what.compute(*own)).astype(working_type(call.dtype))

    middle = [arg.value for arg in args]
    moves_bits = isinstance(call.what, BitCall)
    value = value_at(*middle)
    error: Any = 0
    for position, arg in enumerate(args):
        is_float = call.args[position].dtype.is_float
        if moves_bits and is_float and np.isnan(arg.value).any():
            error = np.where(np.isnan(arg.value), np.inf, error)  # NaN has many codes
        if is_exact(arg):
            continue
        moved: Any = np.inf
        if is_float:
            ends = (
                value_at(*middle[:position], end, *middle[position + 1 :])
                for end in (arg.value - arg.error, arg.value + arg.error)
            )
            moved = np.maximum(*(_change(end, value) for end in ends))
            if moves_bits:  # float64 cannot tell neighbouring 64-bit codes apart, and the codes jump at zero
                moved = np.where(_may_be_zero(arg), np.inf, moved + (2**11 if call.dtype.itemsize == 8 else 0))
        error = error + np.where(np.isinf(arg.error), np.inf, np.where(arg.error > 0, moved, 0.0))
    if moves_bits or not call.dtype.is_float:
        return Estimate(value, error)
    return _rounded(Estimate(value, error), call.dtype, 1 if call.dtype.is_small_float else _CALL_ULPS)


def _change(other: Any, value: Any) -> Any:
    """Return how far `other` is from `value`, which is infinite where only one of them is NaN."""
    moved = np.abs(other.astype(np.float64) - value)
    is_same = (other == value) | ((other != other) & (value != value))
    # At the edge of a function's domain a correct kernel may give NaN.
    return np.where(is_same, 0.0, np.where(np.isnan(moved), np.inf, moved))


def _is_undefined(expr: Op, args: list[Estimate]) -> Any:
    """Return where C++ leaves an integer result undefined, so that a GPU need not agree with NumPy."""
    last = args[-1].value
    if expr.name == "cast" and expr.args[0].dtype.is_float and not expr.dtype.is_narrow:
        least, greatest = expr.dtype.limits
        return ~((np.trunc(last) >= float(least)) & (last < float(greatest + 1)))
    if expr.name in ("<<", ">>"):
        return (last < 0) | (last >= max(32, 8 * expr.dtype.itemsize))
    return expr.name in ("//", "%") and last == 0


def _carried_error(expr: Op, function: Any, args: list[Estimate], value: Any) -> Any:
    """Return how far the arguments' errors can move an operation's value. Infinity means any distance."""
    name = expr.name
    a = args[0]
    b = args[-1]
    if name in COMPARISONS:
        margin = a.error + b.error
        return ((np.abs(a.value.astype(np.float64) - b.value) <= margin) & (margin > 0)).astype(np.float64)
    if not expr.args[0].dtype.is_float:
        return np.where(a.error + b.error, np.inf, 0.0)
    if name in ("+", "-"):
        return a.error + b.error
    if name == "*":
        error = np.abs(a.value) * b.error + np.abs(b.value) * a.error + a.error * b.error
        if np.isfinite(value).all():
            return error
        return np.where(np.isfinite(value), error, np.where(_may_be_zero(a) | _may_be_zero(b), np.inf, 0.0))
    if name in ("sin", "cos"):
        return np.minimum(a.error, 2.0)

    ends = ([x.value] if is_exact(x) else [x.value - x.error, x.value + x.error] for x in args)
    corners = list(itertools.product(*ends))
    error = 0.0
    for corner in corners:
        error = np.maximum(error, _change(function(*corner), value))

    # Corners say nothing of a pole or a jump that lies between them.
    jumps: Any = False
    if name in ("/", "//", "%"):
        jumps = _may_be_zero(b)
    if name == "%":
        jumps = jumps | (np.ptp(np.broadcast_arrays(*(x // y for x, y in corners)), axis=0) > 0)
    elif name == "tan":
        jumps = np.abs(np.cos(a.value)) <= a.error
    elif name == "pow":
        jumps = (_may_be_zero(a) & (b.value < b.error)) | ((a.value < 0) & (b.error > 0))
    elif name == "cast" and expr.dtype in (BOOL, FLOAT8_E8M0FNU):
        jumps = _may_be_zero(a)
    return np.where(jumps, np.inf, error)


def _may_be_zero(estimate: Estimate) -> Any:
    return (np.abs(estimate.value) <= estimate.error) & (estimate.error > 0)


def _rounded(estimate: Estimate, dtype: DType, ulps: int) -> Estimate:
    """Return `estimate` with `ulps` more error, and with infinity where its value overflows `dtype`."""
    limits = ml_dtypes.finfo(dtype.numpy)
    value = estimate.value
    magnitude = np.abs(estimate.value)
    error = magnitude * (ulps * float(limits.eps)) + (ulps * float(limits.smallest_subnormal) + estimate.error)
    if not np.max(magnitude + error) <= float(limits.max):
        overflows = magnitude - np.nan_to_num(error, posinf=np.inf) > float(limits.max)
        is_borderline = ~overflows & np.isfinite(value) & (magnitude + error > float(limits.max))
        value = np.where(overflows, np.copysign(np.inf, value), value)
        is_unknown = is_borderline | np.isinf(estimate.error)
        error = np.where(is_unknown, np.inf, np.where(np.isfinite(value), error, 0.0))
    return Estimate(value, error)
