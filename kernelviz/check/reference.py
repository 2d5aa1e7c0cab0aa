"""Evaluate an unscheduled algorithm with NumPy, in float64, and if asked, bound any correct kernel's rounding error.

This shares nothing with lowering, so the two can check each other. For the bound, each float operation may be off by
a few units in the last place of its type, and those errors are carried through the formula. It is for results from a
GPU, whose launch may be too large for the simulator to measure its rounding.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from kernelviz.ir.algorithm import definition_of
from kernelviz.ir.bits import BitCall
from kernelviz.ir.dtypes import BOOL, FLOAT8_E8M0FNU, FLOAT16, DType
from kernelviz.ir.expr import COMPARISONS, Buffer, Call, Const, Expr, Load, Op, Reduce, Select, Var, variables
from kernelviz.ir.operations import MATH, OPERATIONS, convert
from kernelviz.run.work import terms_per_element
from kernelviz.sim.machine.float_rules import extreme
from kernelviz.sim.machine.lanes import Array
from kernelviz.sim.machine.pace import report_progress
from kernelviz.sim.machine.sources import ArraySource

_CHUNK = 2**17  # values in flight: small enough for the CPU's cache
_CHUNK_OF_PRODUCT = 2**20
_BLAS_SPEEDUP = 64
_REMEMBER_UP_TO = 2**24
_SHORT_SUM = 64  # up to here a sum is allowed its worst case
_EXACT = {"neg", "abs", "min", "max", "floor", "ceil", "trunc", "rint"}
_LIBRARY_ULPS = 4  # CUDA's math functions are not correctly rounded
_CALL_ULPS = 16  # a user's function rounds several times, and so does its NumPy twin


class Estimate(NamedTuple):
    """A value, and how far from it a correct kernel may be. An error of plain 0 means exact."""

    value: Any
    error: Any = 0


def _is_exact(estimate: Estimate) -> bool:
    return type(estimate.error) is int


class Reference:
    """`sources` gives the contents of the inputs, and of any computed tensor that is to be taken as given.

    Without `has_bounds`, nothing rounds or overflows, every error is 0, and products of matrices go to BLAS.
    `truncates` allows for tensor cores, which cut off the low bits of each term where an addition would round.
    """

    def __init__(self, sources: Mapping[str, ArraySource], truncates: bool = False, *, has_bounds: bool = True) -> None:
        self._has_bounds = has_bounds
        self._sources = sources
        self._truncates = truncates
        self._remembered: dict[Buffer, tuple[Array, Array, Array]] = {}

    def at(self, buffer: Buffer, positions: Array) -> Estimate:
        """A computed tensor's elements at these row-major positions."""
        definition = definition_of(buffer)
        value = np.empty(len(positions), _working_type(buffer.dtype))
        error = np.empty(len(positions))
        step = max(1, _CHUNK // terms_per_element(buffer))
        if definition.reduction and self._factors(definition.reduction):
            step = _CHUNK_OF_PRODUCT
        with np.errstate(all="ignore"):
            for start in range(0, len(positions), step):
                part = slice(start, start + step)
                indices = np.unravel_index(positions[part], buffer.shape) if buffer.shape else ()
                point = {axis.var: index[:, None] for axis, index in zip(definition.axes, indices, strict=True)}
                value[part, None], error[part, None] = self._evaluate(definition.body, point)
                report_progress(start / len(positions))
        return Estimate(value, error)

    def _evaluate(self, expr: Expr, point: Mapping[Var, Array]) -> Estimate:
        match expr:
            case Const():
                return Estimate(_working_type(expr.dtype).type(expr.value))
            case Var():
                return Estimate(point[expr])
            case Load():
                return self._load(expr, point)
            case Reduce() if factors := self._factors(expr):
                return Estimate(self._product(expr, factors, point))
            case Reduce():
                return self._reduce(expr, point)
            case Select():
                condition, a, b = (self._evaluate(e, point) for e in (expr.condition, expr.if_true, expr.if_false))
                value = np.where(condition.value, a.value, b.value)
                if all(map(_is_exact, (condition, a, b))):
                    return Estimate(value)
                gap = np.abs(a.value.astype(np.float64) - b.value)
                either = np.where(np.isnan(gap), np.inf, gap) + a.error + b.error
                return Estimate(value, np.where(condition.error, either, np.where(condition.value, a.error, b.error)))
            case Op() if not self._has_bounds:
                return Estimate(_function_of(expr)(*(self._evaluate(arg, point).value for arg in expr.args)))
            case Op():
                return _operation(expr, [self._evaluate(arg, point) for arg in expr.args])
            case Call():
                estimate = _call(expr, [self._evaluate(arg, point) for arg in expr.args])
                return estimate if self._has_bounds else Estimate(estimate.value)
        raise AssertionError(f"algorithms have no {type(expr).__name__}")

    def _load(self, load: Load, point: Mapping[Var, Array]) -> Estimate:
        buffer = load.buffer
        indices = [self._evaluate(index, point) for index in load.indices]
        position: Any = np.int64(0)
        for index, extent in zip(indices, buffer.shape, strict=True):
            # Both sides of a `where` are evaluated here, and the side that is not taken may be out of bounds.
            position = position * extent + np.clip(index.value, 0, extent - 1)
        if buffer.name in self._sources:
            element = Estimate(
                self._sources[buffer.name].read(np.asarray(position)).astype(_working_type(buffer.dtype))
            )
        else:
            element = self.element(buffer, np.asarray(position))
        for index in indices:
            if not _is_exact(index):
                element = Estimate(element.value, np.where(index.error, np.inf, element.error))
        return element

    def element(self, buffer: Buffer, positions: Array) -> Estimate:
        """As `at`, for positions of any shape that may repeat or be asked for again."""
        if buffer.size > _REMEMBER_UP_TO:
            distinct, back = np.unique(positions, return_inverse=True)
            value, error = (part[back].reshape(positions.shape) for part in self.at(buffer, distinct))
            return Estimate(value, error if self._has_bounds else 0)
        if buffer not in self._remembered:
            size = buffer.size
            self._remembered[buffer] = np.zeros(size, _working_type(buffer.dtype)), np.zeros(size), np.zeros(size, bool)
        value, error, known = self._remembered[buffer]
        missing = np.unique(positions[~known[positions]])
        value[missing], error[missing] = self.at(buffer, missing)
        known[missing] = True
        return Estimate(value[positions], error[positions] if self._has_bounds else 0)

    def _factors(self, reduction: Reduce) -> tuple[Expr, ...]:
        """The two factors of a sum of products, where BLAS may work it out."""
        term = reduction.source
        is_product = reduction.combiner == "sum" and isinstance(term, Op) and term.name == "*" and term.dtype.is_float
        return term.args if isinstance(term, Op) and is_product and not self._has_bounds else ()

    def _product(self, reduction: Reduce, factors: tuple[Expr, ...], point: Mapping[Var, Array]) -> Array:
        """Work out each factor once for each distinct row or column, and multiply the two matrices."""
        count = len(next(iter(point.values()))) if point else 1
        own = [[var for var in point if var in variables(factor)] for factor in factors]
        _, batch = _distinct([point[var] for var in own[0] if var in set(own[1])], count)
        total = np.empty((count, 1))
        if (batch.max() + 1) * _BLAS_SPEEDUP > count:
            return self._sum_in_pieces(reduction, point, np.arange(count))
        order = np.argsort(batch, kind="stable")
        for chosen in np.split(order, np.flatnonzero(np.diff(batch[order])) + 1):
            sides = [_distinct([point[var][chosen] for var in names], len(chosen)) for names in own]
            (rows, row_of), (columns, column_of) = sides
            if len(rows) * len(columns) > _BLAS_SPEEDUP * len(chosen):
                total[chosen] = self._sum_in_pieces(reduction, point, chosen)
                continue
            product = np.zeros((len(rows), len(columns)))
            for inner, length in _reduced_indices(reduction, max(1, _CHUNK_OF_PRODUCT // max(product.shape))):
                a, b = (
                    np.broadcast_to(
                        self._evaluate(factor, {var: point[var][chosen[firsts]] for var in names} | inner).value,
                        (len(firsts), length),
                    )
                    for factor, names, (firsts, _) in zip(factors, own, sides, strict=True)
                )
                product += np.ascontiguousarray(a) @ np.ascontiguousarray(b).T
                report_progress(0)
            total[chosen, 0] = product[row_of, column_of]
        return total

    def _sum_in_pieces(self, reduction: Reduce, point: Mapping[Var, Array], chosen: Array) -> Array:
        step = max(1, _CHUNK // math.prod(axis.extent for axis in reduction.axes))
        total = np.empty((len(chosen), 1))
        for start in range(0, len(chosen), step):
            piece = {var: index[chosen[start : start + step]] for var, index in point.items()}
            total[start : start + step] = self._reduce(reduction, piece).value
            report_progress(start / len(chosen))
        return total

    def _reduce(self, reduction: Reduce, point: Mapping[Var, Array]) -> Estimate:
        count = math.prod(axis.extent for axis in reduction.axes)
        total: Any = _working_type(reduction.dtype).type(reduction.identity.value)
        if reduction.combiner != "sum" and reduction.dtype.is_float:
            total = np.float64(np.nan)  # any number replaces it, so it stays only if every term is NaN
        error: Any = 0.0
        squares: Any = 0.0
        largest: Any = 0.0
        bias: Any = 0.0
        for inner, length in _reduced_indices(reduction, _CHUNK):
            term = self._evaluate(reduction.source, {**point, **inner})
            values, errors, _ = np.broadcast_arrays(term.value, term.error, np.empty((1, length), bool))
            if reduction.combiner != "sum":
                combine = OPERATIONS[reduction.combiner]
                total = combine(total, combine.reduce(values, axis=1, keepdims=True))  # type: ignore[attr-defined]
                error = np.fmax(error, np.fmax.reduce(errors, axis=1, keepdims=True))
                continue
            if not self._has_bounds:
                total = total + values.sum(axis=1, keepdims=True, dtype=values.dtype)
                continue
            partial_sums = total + np.cumsum(values, axis=1, dtype=values.dtype)
            total = partial_sums[:, -1:]
            error = error + errors.sum(axis=1, keepdims=True)
            if reduction.dtype.is_float:
                squares = squares + np.einsum("ij,ij->i", values, values)[:, None]
                largest = np.maximum(largest, np.abs(partial_sums).max(axis=1, keepdims=True))
                if count > _SHORT_SUM:
                    bias = bias + _rounding_bias(values, largest, reduction.dtype)
        if not self._has_bounds:
            return Estimate(total)
        if reduction.combiner != "sum" or not reduction.dtype.is_float:
            return Estimate(total, error)
        # Each addition rounds a partial sum. Apart from their bias, the roundings add up like a random walk.
        roundings = count / 2 if count <= _SHORT_SUM else 2 * math.sqrt(count)
        roundings += count * self._truncates  # up to a last place each, and all towards zero
        drift = roundings * largest + 8 * math.sqrt(count) * np.sqrt(squares)
        limits = ml_dtypes.finfo(reduction.dtype.numpy)
        drift = np.where(largest > np.maximum(np.abs(total), float(limits.max)), np.inf, drift)  # overflow on the way
        error = error + np.where(np.isfinite(total), bias + drift * float(limits.eps), 0.0)
        return _rounded(Estimate(total, error), reduction.dtype, 1)


def _reduced_indices(reduction: Reduce, step: int) -> Iterator[tuple[dict[Var, Array], int]]:
    """The values of a reduction's axes, as rows of up to `step` terms, each with its length."""
    extents = [axis.extent for axis in reduction.axes]
    for start in range(0, math.prod(extents), step):
        offsets = np.unravel_index(np.arange(start, min(start + step, math.prod(extents))), extents)
        yield (
            {a.var: offset[None, :] + a.start for a, offset in zip(reduction.axes, offsets, strict=True)},
            len(offsets[0]),
        )


def _distinct(indices: list[Array], count: int) -> tuple[Array, Array]:
    """The first of `count` points to have each combination of these indices, and each point's number among those."""
    key = np.zeros(count, np.int64)
    for index in indices:
        key = key * (index.max() + 1) + index[:, 0]
    _, firsts, numbers = np.unique(key, return_index=True, return_inverse=True)
    return firsts, numbers


def _rounding_bias(terms: Array, largest: Array, dtype: DType) -> Any:
    """How far the terms' roundings lean one way, when each is added to a sum as large as `largest`.

    Equal terms all round alike, and tiny ones all vanish. Varied terms have next to no bias.
    """
    last_place = np.ldexp(float(ml_dtypes.finfo(dtype.numpy).eps), np.frexp(largest)[1] - 1)
    bias: Any = 0.0
    for spacing in (last_place, last_place / 2):
        places = terms / spacing
        bias = bias + np.abs((np.rint(places) - places).sum(axis=1, keepdims=True)) * spacing
    return np.nan_to_num(bias)


def _working_type(dtype: DType) -> np.dtype[Any]:
    return np.dtype(np.float64) if dtype.is_float else dtype.numpy


def _function_of(expr: Op) -> Any:
    if expr.name in ("min", "max") and expr.dtype.is_float:
        return partial(extreme, expr.name)
    return partial(_cast, dtype=expr.dtype) if expr.name == "cast" else OPERATIONS[expr.name]


def _operation(expr: Op, args: list[Estimate]) -> Estimate:
    name = expr.name
    source = expr.args[0].dtype
    function = _function_of(expr)
    value = function(*(arg.value for arg in args))
    error: Any = 0
    if not all(map(_is_exact, args)):
        error = _carried_error(expr, function, args, value)
        for arg in args:
            if not _is_exact(arg) and np.isinf(arg.error).any():
                error = np.where(np.isinf(arg.error), np.inf, error)
    if expr.dtype.is_integer and np.any(undefined := _is_undefined(expr, args)):
        error = np.where(undefined, np.inf, error)
    is_widening = name == "cast" and source.is_float and source.itemsize < expr.dtype.itemsize
    is_widening = is_widening and (source, expr.dtype) != (FLOAT8_E8M0FNU, FLOAT16)
    if not expr.dtype.is_float or expr.dtype.is_small_float or name in _EXACT or is_widening:
        return Estimate(value, error)
    if name == "cast" and _is_exact(args[0]) and source.itemsize <= 4:
        return Estimate(convert(value, expr.dtype.numpy).astype(np.float64))  # one rounding, the same everywhere
    return _rounded(Estimate(value, error), expr.dtype, _LIBRARY_ULPS if name in (*MATH, "//", "%") else 1)


def _cast(value: Any, dtype: DType) -> Any:
    """A one-byte float is so coarse that its rounding is made here, and not allowed for as an error."""
    if dtype.is_small_float:
        return convert(value, dtype.numpy).astype(np.float64)
    if dtype.is_integer and dtype.is_narrow and value.dtype.kind == "f":
        value = np.where(np.isnan(value), 0.0, value)  # it stands for a narrow float, whose NaN gives 0
    return convert(value, _working_type(dtype))


def _call(call: Call, args: list[Estimate]) -> Estimate:
    """We cannot see inside a call, so an argument's error is carried by trying both ends of its range."""

    def value_at(*values: Any) -> Any:
        own = (np.asarray(value).astype(arg.dtype.numpy) for value, arg in zip(values, call.args, strict=True))
        return np.asarray(call.what.compute(*own)).astype(_working_type(call.dtype))

    middle = [arg.value for arg in args]
    moves_bits = isinstance(call.what, BitCall)
    value = value_at(*middle)
    error: Any = 0
    for position, arg in enumerate(args):
        is_float = call.args[position].dtype.is_float
        if moves_bits and is_float and np.isnan(arg.value).any():
            error = np.where(np.isnan(arg.value), np.inf, error)  # NaN has many codes
        if _is_exact(arg):
            continue
        moved: Any = np.inf
        if is_float:
            ends = (
                value_at(*middle[:position], end, *middle[position + 1 :])
                for end in (arg.value - arg.error, arg.value + arg.error)
            )
            moved = np.maximum(*(_distance(end, value) for end in ends))
            if moves_bits:  # float64 cannot tell neighbouring 64-bit codes apart, and the codes jump at zero
                moved = np.where(_may_be_zero(arg), np.inf, moved + 2**11 * (call.dtype.itemsize == 8))
        error = error + np.where(np.isinf(arg.error), np.inf, np.where(arg.error > 0, moved, 0.0))
    if moves_bits or not call.dtype.is_float:
        return Estimate(value, error)
    return _rounded(Estimate(value, error), call.dtype, 1 if call.dtype.is_small_float else _CALL_ULPS)


def _distance(other: Any, value: Any) -> Any:
    moved = np.abs(other.astype(np.float64) - value)
    is_same = (other == value) | ((other != other) & (value != value))
    # At the edge of a function's domain a correct kernel may give NaN.
    return np.where(is_same, 0.0, np.where(np.isnan(moved), np.inf, moved))


def _is_undefined(expr: Op, args: list[Estimate]) -> Any:
    """Where C++ leaves an integer result open, so that a GPU need not agree with the simulator."""
    last = args[-1].value
    if expr.name == "cast" and expr.args[0].dtype.is_float and not expr.dtype.is_narrow:
        least, greatest = expr.dtype.limits
        return ~((np.trunc(last) >= float(least)) & (last < float(greatest + 1)))
    if expr.name in ("<<", ">>"):
        return (last < 0) | (last >= max(32, 8 * expr.dtype.itemsize))
    return expr.name in ("//", "%") and last == 0


def _carried_error(expr: Op, function: Any, args: list[Estimate], value: Any) -> Any:
    """How far the arguments' errors can move an operation's value. Infinity means that it can be anything."""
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

    ends = ([x.value] if _is_exact(x) else [x.value - x.error, x.value + x.error] for x in args)
    corners = list(itertools.product(*ends))
    error = 0.0
    for corner in corners:
        error = np.maximum(error, _distance(function(*corner), value))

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
