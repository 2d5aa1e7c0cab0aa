"""Floats that carry their own rounding error.

In a widened run, each float has its usual bits and a residual of the same size. Code that moves the bits through
registers, shuffles and memory moves the residual too. Any other code sees a plain array and drops the residual, which
only lets that one rounding take effect.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from kernelviz.sim.machine.lanes import Lanes

_HALF_SCALE = 2.0**10  # without it, most residuals of float16 would be subnormal


class _Remainder:
    """A float's rounding error, known as the float64 `exact` of the whole number, as `residual` bits, or as both."""

    def __init__(self, rounded: Lanes, exact: Lanes | None = None, residual: Lanes | None = None) -> None:
        self.rounded = rounded
        self.exact = exact
        if residual is not None:
            self.residual = residual

    @cached_property
    def residual(self) -> Lanes:
        assert self.exact is not None
        return residual_between(self.rounded, self.exact)


class Widened(np.ndarray[Any, Any]):
    """The lanes of a value that has a residual. Arithmetic on it gives a plain array."""

    remainder: _Remainder | None = None

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return np.asarray(array)[()]

    def view(self, dtype: Any) -> Widened:  # type: ignore[override]
        same_bits: Widened = np.ndarray.view(self, dtype)
        same_bits.remainder = self.remainder
        return same_bits


def has_residual(value: object) -> bool:
    return _remainder_of(value) is not None


def _remainder_of(value: object) -> _Remainder | None:
    return value.remainder if type(value) is Widened else None


def rounded_from(exact: Lanes, dtype: np.dtype[Any]) -> Lanes:
    """Return the float64 `exact` rounded to `dtype`, with its rounding error attached unless it overflows."""
    if dtype.itemsize == 8:
        return exact
    rounded = np.atleast_2d(exact).astype(dtype)
    if np.count_nonzero(overflows := np.isinf(rounded)):
        exact = np.where(overflows, rounded.astype(np.float64), exact)
    return _attach(rounded, _Remainder(rounded, exact))


def with_residual(value: Lanes, residual: Lanes) -> Lanes:
    """Return `value` with `residual` attached. They have the same size, and may be viewed as any type."""
    rounded = np.atleast_2d(np.asarray(value))
    return _attach(rounded, _Remainder(rounded, residual=residual))


def residual_of(value: Lanes) -> Lanes:
    """Return the bits of the residual of `value`, viewed as its type. A plain value's residual is zero."""
    remainder = _remainder_of(value)
    return remainder.residual.view(value.dtype) if remainder else np.zeros((), value.dtype)[()]


def exact_of(value: Lanes) -> Lanes:
    """Return the float64 that a float and its residual, if it has one, stand for."""
    if (remainder := _remainder_of(value)) is None:
        return np.asarray(value).astype(np.float64)[()]
    if remainder.exact is not None and remainder.rounded.dtype == value.dtype:
        return remainder.exact
    return sum_of(np.asarray(value), residual_of(value))


def residual_between(rounded: Lanes, exact: Lanes) -> Lanes:
    """Return the scaled difference between the float64 `exact` and `rounded`, in the type of `rounded`."""
    error = (exact - rounded.astype(np.float64)) * _scale(rounded.dtype)
    return np.where(np.isfinite(error), error, 0).astype(rounded.dtype)


def sum_of(rounded: Lanes, residual: Lanes) -> Lanes:
    """Return the float64 sum of a float and its residual."""
    whole = rounded.astype(np.float64)
    # Adding 0 would take the sign from -0.
    return np.where(residual == 0, whole, whole + residual.astype(np.float64) / _scale(rounded.dtype))


def moved(function: Callable[..., Lanes], *values: Lanes) -> Lanes:
    """Return `function(*values)` with the residuals moved in the same way. `function` must only move bits."""
    result = function(*values)
    if not any(map(has_residual, values)):
        return result
    return with_residual(result, function(*map(residual_of, values)))


def _attach(rounded: Lanes, remainder: _Remainder) -> Widened:
    value = np.ndarray.view(rounded, Widened)
    value.remainder = remainder
    return value


def _scale(dtype: np.dtype[Any]) -> float:
    return _HALF_SCALE if dtype == np.float16 else 1.0
