"""Evaluate an unscheduled algorithm with NumPy, in float64, with a bound on a correct kernel's rounding error.

This shares nothing with lowering, so the two can check each other. Each float operation may be off by a
few units in the last place of its type; those errors are carried through the formula, so that the tolerance
fits the type, the length of a sum and any cancellation.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from kernelviz.ir.algorithm import definition_of
from kernelviz.ir.dtypes import DType
from kernelviz.ir.expr import COMPARISONS, Buffer, Const, Expr, Load, Op, Reduce, Select, Var
from kernelviz.ir.operations import MATH, OPERATIONS, convert
from kernelviz.sim.lanes import Array
from kernelviz.sim.pace import report_progress
from kernelviz.sim.sources import Source

_CHUNK = 2**17  # values in flight: small enough for the CPU's cache
_REMEMBER_UP_TO = 2**24
_EXACT = {"neg", "abs", "min", "max", "floor", "ceil", "trunc", "rint"}
_LIBRARY_ULPS = 4  # CUDA's math functions are not correctly rounded


class Estimate(NamedTuple):
    """A value, and how far from it a correct kernel may be. An error of plain 0 means exact."""

    value: Any
    error: Any = 0


def _is_exact(estimate: Estimate) -> bool:
    return type(estimate.error) is int


def terms_per_element(buffer: Buffer) -> int:
    reduction = definition_of(buffer).reduction
    return math.prod(axis.extent for axis in reduction.axes) if reduction else 1


class Reference:
    """`sources` gives the contents of the inputs, and of any computed tensor that is to be taken as given."""

    def __init__(self, sources: Mapping[str, Source]) -> None:
        self._sources = sources
        self._remembered: dict[Buffer, tuple[Array, Array, Array]] = {}

    def at(self, buffer: Buffer, positions: Array) -> Estimate:
        """A computed tensor's elements at these row-major positions."""
        definition = definition_of(buffer)
        value, error = np.empty(len(positions), _working_type(buffer.dtype)), np.empty(len(positions))
        step = max(1, _CHUNK // terms_per_element(buffer))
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
            case Reduce():
                return self._reduce(expr, point)
            case Select():
                condition, a, b = (self._evaluate(e, point) for e in (expr.condition, expr.if_true, expr.if_false))
                value = np.where(condition.value, a.value, b.value)
                if all(map(_is_exact, (condition, a, b))):
                    return Estimate(value)
                either = np.abs(a.value.astype(np.float64) - b.value) + a.error + b.error
                return Estimate(value, np.where(condition.error, either, np.where(condition.value, a.error, b.error)))
            case Op():
                return _operation(expr, [self._evaluate(arg, point) for arg in expr.args])
        raise AssertionError(f"algorithms have no {type(expr).__name__}")

    def _load(self, load: Load, point: Mapping[Var, Array]) -> Estimate:
        buffer, indices = load.buffer, [self._evaluate(index, point) for index in load.indices]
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
            return Estimate(*(part[back].reshape(positions.shape) for part in self.at(buffer, distinct)))
        if buffer not in self._remembered:
            size = buffer.size
            self._remembered[buffer] = np.zeros(size, _working_type(buffer.dtype)), np.zeros(size), np.zeros(size, bool)
        value, error, known = self._remembered[buffer]
        missing = np.unique(positions[~known[positions]])
        value[missing], error[missing] = self.at(buffer, missing)
        known[missing] = True
        return Estimate(value[positions], error[positions])

    def _reduce(self, reduction: Reduce, point: Mapping[Var, Array]) -> Estimate:
        extents = [axis.extent for axis in reduction.axes]
        count = math.prod(extents)
        total: Any = _working_type(reduction.dtype).type(reduction.identity.value)
        error: Any = 0.0
        squares: Any = 0.0
        largest: Any = 0.0
        for start in range(0, count, _CHUNK):
            offsets = np.unravel_index(np.arange(start, min(start + _CHUNK, count)), extents)
            inner = {a.var: offset[None, :] + a.start for a, offset in zip(reduction.axes, offsets, strict=True)}
            term = self._evaluate(reduction.source, {**point, **inner})
            values, errors, _ = np.broadcast_arrays(term.value, term.error, offsets[0][None, :])
            if reduction.combiner != "sum":
                combine = OPERATIONS[reduction.combiner]
                total = combine(total, combine.reduce(values, axis=1, keepdims=True))  # type: ignore[attr-defined]
                error = np.fmax(error, np.fmax.reduce(errors, axis=1, keepdims=True))
                continue
            partial_sums = total + np.cumsum(values, axis=1, dtype=values.dtype)
            total, error = partial_sums[:, -1:], error + errors.sum(axis=1, keepdims=True)
            if reduction.dtype.is_float:
                squares = squares + np.einsum("ij,ij->i", values, values)[:, None]
                largest = np.maximum(largest, np.abs(partial_sums).max(axis=1, keepdims=True))
        if reduction.combiner != "sum" or not reduction.dtype.is_float:
            return Estimate(total, error)
        # Each addition rounds a partial sum, and the roundings add up like a random walk. Equal terms all
        # round one way, so long sums also get a share that grows with their length.
        roundings = min(count, 2 * math.sqrt(count) + min(count, 2**16) / 8)
        drift = roundings * largest + 8 * math.sqrt(count) * np.sqrt(squares)
        return _rounded(
            Estimate(total, error + drift * float(ml_dtypes.finfo(reduction.dtype.numpy).eps)), reduction.dtype, 1
        )


def _working_type(dtype: DType) -> np.dtype[Any]:
    return np.dtype(np.float64) if dtype.is_float else dtype.numpy


def _operation(expr: Op, args: list[Estimate]) -> Estimate:
    name, target = expr.name, _working_type(expr.dtype)
    function: Any = (lambda x: convert(x, target)) if name == "cast" else OPERATIONS[name]
    value = function(*(arg.value for arg in args))
    error: Any = 0
    if not all(map(_is_exact, args)):
        a, b = args[0], args[-1]
        if name in COMPARISONS:
            margin = a.error + b.error
            error = ((np.abs(a.value.astype(np.float64) - b.value) <= margin) & (margin > 0)).astype(np.float64)
        elif not expr.args[0].dtype.is_float:
            error = np.where(a.error + b.error, np.inf, 0.0)
        elif name in ("+", "-"):
            error = a.error + b.error
        elif name == "*":
            error = np.abs(a.value) * b.error + np.abs(b.value) * a.error + a.error * b.error
        else:
            error = 0.0
            for corner in itertools.product(
                *([x.value] if _is_exact(x) else [x.value - x.error, x.value + x.error] for x in args)
            ):
                moved = np.abs(function(*corner).astype(np.float64) - value)
                # At the edge of a function's domain a correct kernel may give NaN.
                error = np.maximum(error, np.where(np.isnan(moved), np.inf, moved))
            if name == "/":
                error = np.where(np.abs(b.value) <= b.error, np.inf, error)
    source = expr.args[0].dtype
    is_widening = name == "cast" and source.is_float and source.itemsize < expr.dtype.itemsize
    if not expr.dtype.is_float or name in _EXACT or is_widening:
        return Estimate(value, error)
    if name == "cast" and _is_exact(args[0]) and source.itemsize <= 4:
        return Estimate(value.astype(expr.dtype.numpy).astype(np.float64))  # one rounding, the same everywhere
    return _rounded(Estimate(value, error), expr.dtype, _LIBRARY_ULPS if name in (*MATH, "//", "%") else 1)


def _rounded(estimate: Estimate, dtype: DType, ulps: int) -> Estimate:
    limits = ml_dtypes.finfo(dtype.numpy)
    value, magnitude = estimate.value, np.abs(estimate.value)
    error = magnitude * (ulps * float(limits.eps)) + (ulps * float(limits.smallest_subnormal) + estimate.error)
    if not np.max(magnitude + error) <= float(limits.max):
        overflows = magnitude - np.nan_to_num(error, posinf=np.inf) > float(limits.max)
        is_borderline = ~overflows & np.isfinite(value) & (magnitude + error > float(limits.max))
        value = np.where(overflows, np.copysign(np.inf, value), value)
        is_unknown = is_borderline | np.isinf(estimate.error) & np.isfinite(estimate.value)
        error = np.where(is_unknown, np.inf, np.where(np.isfinite(value), error, 0.0))
    return Estimate(value, error)
