"""Evaluate an unscheduled algorithm with NumPy, in float64.

This shares no code with lowering, so the two can check each other.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kernelviz.check.error_bounds import (
    Estimate,
    estimate_call,
    estimate_operation,
    estimate_sum,
    is_exact,
    numpy_function,
    working_type,
)
from kernelviz.ir.algorithm import definition_of
from kernelviz.ir.expr import Buffer, Call, Const, Expr, Load, Op, Reduce, Select, Var, variables
from kernelviz.ir.operations import OPERATIONS
from kernelviz.run.work import terms_per_element
from kernelviz.sim.machine.lanes import Array
from kernelviz.sim.machine.pace import report_progress
from kernelviz.sim.machine.sources import ArraySource

_CHUNK = 2**17  # values that are computed at once, which is few enough for the CPU's cache
_CHUNK_OF_PRODUCT = 2**20
_BLAS_SPEEDUP = 64
_REMEMBER_UP_TO = 2**24  # the most elements in a tensor whose values are kept


class Reference:
    """Computes elements of an algorithm's tensors, each with a bound on a correct kernel's rounding error.

    `sources` gives the contents of the inputs, and of any computed tensor that is to be taken as given.
    `truncates` says that sums run on tensor cores. Without `has_bounds`, nothing rounds or overflows, every error is 0,
    and products of matrices go to BLAS.
    """

    def __init__(self, sources: Mapping[str, ArraySource], truncates: bool = False, *, has_bounds: bool = True) -> None:
        self._has_bounds = has_bounds
        self._sources = sources
        self._truncates = truncates
        self._remembered: dict[Buffer, tuple[Array, Array, Array]] = {}

    def at(self, buffer: Buffer, positions: Array) -> Estimate:
        """Return a computed tensor's elements at these row-major positions."""
        definition = definition_of(buffer)
        value = np.empty(len(positions), working_type(buffer.dtype))
        error = np.empty(len(positions))
        step = max(1, _CHUNK // terms_per_element(buffer))
        if definition.reduction and self._blas_factors(definition.reduction):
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
                return Estimate(working_type(expr.dtype).type(expr.value))
            case Var():
                return Estimate(point[expr])
            case Load():
                return self._load(expr, point)
            case Reduce() if factors := self._blas_factors(expr):
                return Estimate(self._matrix_product(expr, factors, point))
            case Reduce():
                return self._reduce(expr, point)
            case Select():
                condition, a, b = (self._evaluate(e, point) for e in (expr.condition, expr.if_true, expr.if_false))
                value = np.where(condition.value, a.value, b.value)
                if all(map(is_exact, (condition, a, b))):
                    return Estimate(value)
                gap = np.abs(a.value.astype(np.float64) - b.value)
                either = np.where(np.isnan(gap), np.inf, gap) + a.error + b.error
                return Estimate(value, np.where(condition.error, either, np.where(condition.value, a.error, b.error)))
            case Op() if not self._has_bounds:
                return Estimate(numpy_function(expr)(*(self._evaluate(arg, point).value for arg in expr.args)))
            case Op():
                return estimate_operation(expr, [self._evaluate(arg, point) for arg in expr.args])
            case Call():
                estimate = estimate_call(expr, [self._evaluate(arg, point) for arg in expr.args])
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
            values = self._sources[buffer.name].read(np.asarray(position))
            element = Estimate(values.astype(working_type(buffer.dtype)))
        else:
            element = self.cached_at(buffer, np.asarray(position))
        for index in indices:
            if not is_exact(index):
                element = Estimate(element.value, np.where(index.error, np.inf, element.error))
        return element

    def cached_at(self, buffer: Buffer, positions: Array) -> Estimate:
        """Return a computed tensor's elements, computing each only once. `positions` may have any shape."""
        if buffer.size > _REMEMBER_UP_TO:
            distinct, back = np.unique(positions, return_inverse=True)
            value, error = (part[back].reshape(positions.shape) for part in self.at(buffer, distinct))
            return Estimate(value, error if self._has_bounds else 0)
        if buffer not in self._remembered:
            size = buffer.size
            self._remembered[buffer] = np.zeros(size, working_type(buffer.dtype)), np.zeros(size), np.zeros(size, bool)
        value, error, known = self._remembered[buffer]
        missing = np.unique(positions[~known[positions]])
        value[missing], error[missing] = self.at(buffer, missing)
        known[missing] = True
        return Estimate(value[positions], error[positions] if self._has_bounds else 0)

    def _blas_factors(self, reduction: Reduce) -> tuple[Expr, ...]:
        """Return the two factors of a sum of products that BLAS may compute, or nothing for any other reduction."""
        match reduction.source:
            case Op("*", factors) if reduction.combiner == "sum" and reduction.dtype.is_float and not self._has_bounds:
                return factors
        return ()

    def _matrix_product(self, reduction: Reduce, factors: tuple[Expr, ...], point: Mapping[Var, Array]) -> Array:
        """Evaluate each factor once for each distinct row or column, and multiply the two matrices."""
        count = len(next(iter(point.values()))) if point else 1
        factor_vars = [[var for var in point if var in variables(factor)] for factor in factors]
        _, batch = _distinct([point[var] for var in factor_vars[0] if var in set(factor_vars[1])], count)
        total = np.empty((count, 1))
        if (batch.max() + 1) * _BLAS_SPEEDUP > count:
            return self._sum_in_pieces(reduction, point, np.arange(count))
        order = np.argsort(batch, kind="stable")
        for chosen in np.split(order, np.flatnonzero(np.diff(batch[order])) + 1):
            sides = [_distinct([point[var][chosen] for var in names], len(chosen)) for names in factor_vars]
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
                    for factor, names, (firsts, _) in zip(factors, factor_vars, sides, strict=True)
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
        dtype = reduction.dtype
        chunks = self._terms(reduction, point)
        if reduction.combiner == "sum":
            if not self._has_bounds:
                return Estimate(sum(values.sum(axis=1, keepdims=True, dtype=values.dtype) for values, _ in chunks))
            return estimate_sum(chunks, math.prod(axis.extent for axis in reduction.axes), dtype, self._truncates)
        combine: Any = OPERATIONS[reduction.combiner]
        # Any number replaces a NaN, so it stays only if every term is NaN.
        total = working_type(dtype).type(np.nan if dtype.is_float else reduction.identity.value)
        error: Any = 0.0
        for values, errors in chunks:
            total = combine(total, combine.reduce(values, axis=1, keepdims=True))
            error = np.fmax(error, np.fmax.reduce(errors, axis=1, keepdims=True))
        return Estimate(total, error if self._has_bounds else 0)

    def _terms(self, reduction: Reduce, point: Mapping[Var, Array]) -> Iterator[Estimate]:
        """Yield a reduction's terms a chunk at a time, with a row for each point."""
        for inner, length in _reduced_indices(reduction, _CHUNK):
            term = self._evaluate(reduction.source, {**point, **inner})
            values, errors, _ = np.broadcast_arrays(term.value, term.error, np.empty((1, length), bool))
            yield Estimate(values, errors)


def _reduced_indices(reduction: Reduce, step: int) -> Iterator[tuple[dict[Var, Array], int]]:
    """Yield the values of a reduction's axes for up to `step` terms at a time, with the number of those terms."""
    extents = [axis.extent for axis in reduction.axes]
    count = math.prod(extents)
    for start in range(0, count, step):
        terms = np.arange(start, min(start + step, count))
        offsets = zip(reduction.axes, np.unravel_index(terms, extents), strict=True)
        yield {axis.var: offset[None, :] + axis.start for axis, offset in offsets}, len(terms)


def _distinct(indices: list[Array], count: int) -> tuple[Array, Array]:
    """Group `count` points by these indices. Return each group's first point, and each point's group."""
    key = np.zeros(count, np.int64)
    for index in indices:
        key = key * (index.max() + 1) + index[:, 0]
    _, firsts, numbers = np.unique(key, return_index=True, return_inverse=True)
    return firsts, numbers
