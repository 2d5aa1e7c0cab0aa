"""Correctly rounded float arithmetic in PTX's four rounding modes, which CUDA's math library depends on.

NumPy only rounds to nearest. So each `exact_` function returns the nearest float64 together with an error, whose sign
is that of the exact result minus that float64. `round_to` then rounds the pair in any mode.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from typing import Any

import numpy as np

from kernelviz.sim.machine.lanes import where
from kernelviz.sim.ptx.instructions.semantics import F32, F64, U64, Type, unsigned

MODES = ("rn", "rz", "rm", "rp")  # to nearest even, towards zero, towards minus infinity, towards plus infinity
_DROPPED_BITS_SHIFT = np.uint64(35)  # leaves only the 29 bits of a float64 that a float32 lacks
_TIE = np.uint64(2**63)  # the value of those bits halfway between two float32s
_OVERFLOW = 2**1024 - 2**970  # the least magnitude that rounds to a float64 infinity


def exact_sum(a: Any, b: Any) -> tuple[Any, Any]:
    """Return `a + b` and its rounding error, by Knuth's two-sum algorithm."""
    total = a + b
    b_share = total - a
    return total, (a - (total - b_share)) + (b - b_share)


def exact_product(a: Any, b: Any) -> tuple[Any, Any]:
    """Return `a * b` and its rounding error, by Dekker's algorithm."""

    def halves(x: Any) -> tuple[Any, Any]:
        scaled = x * (2.0**27 + 1)
        high = scaled - (scaled - x)
        return high, x - high

    a_high, a_low = halves(a)
    b_high, b_low = halves(b)
    product = a * b
    error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    return product, error


def exact_fma(a: Any, b: Any, c: Any) -> tuple[Any, Any]:
    """Return `a * b + c`, rounded once, and a number with the sign of its rounding error."""
    product, product_error = exact_product(a, b)
    total, sum_error = exact_sum(product, c)
    correction = _to_odd(*exact_sum(sum_error, product_error))
    result, error = exact_sum(total, correction)
    return where(np.isfinite(total) & (correction != 0), result, total), error


def exact_quotient(a: Any, b: Any) -> tuple[Any, Any]:
    """Return `a / b`, and a number with the sign of its rounding error."""
    quotient = a / b
    return quotient, exact_fma(-quotient, b, a)[0] * np.sign(b)


def exact_root(a: Any) -> tuple[Any, Any]:
    """Return the square root of `a`, and a number with the sign of its rounding error."""
    root = np.sqrt(a)
    return root, exact_fma(-root, root, a)[0]


def single_fma(a: Any, b: Any, c: Any) -> Any:
    """Return `a * b + c` for float32s, rounded once to nearest.

    The product is exact in float64. Rounding to float64 and then to float32 can be wrong only if the first gives a tie.
    """
    product = a.astype(F64) * b
    total = product + c
    if np.count_nonzero(total.view(U64) << _DROPPED_BITS_SHIFT == _TIE):
        total = _to_odd(*exact_sum(product, c.astype(F64)))
    return total.astype(F32)


def fix_overflow(function: Callable[..., Fraction], operands: list[Any], value: Any, error: Any) -> tuple[Any, Any]:
    """Return `value` and `error`, recomputed with fractions wherever finite operands overflowed float64."""
    if np.isfinite(error).all():
        return value, error
    value, error, *operands = (np.array(a) for a in np.broadcast_arrays(value, error, *operands))
    for place in map(tuple, np.argwhere(~np.isfinite(error) & np.isfinite(operands).all(axis=0))):
        with suppress(ZeroDivisionError):
            exact = function(*(Fraction(operand[place]) for operand in operands))
            if abs(exact) >= _OVERFLOW:
                value[place], error[place] = (np.inf, -1) if exact > 0 else (-np.inf, 1)
            else:
                nearest = value[place] = float(exact)
                error[place] = (exact > nearest) - (exact < nearest)
    return value[()], error[()]


def _to_odd(value: Any, error: Any) -> Any:
    """Round to odd: move an inexact, even float64 to its odd neighbour, so that rounding it again is correct."""
    bits = value.view(U64)
    must_move = (np.abs(error) > 0) & (bits & 1 == 0) & np.isfinite(value)
    return where(must_move, where((error < 0) == np.signbit(value), bits + 1, bits - 1), bits).view(F64)


def round_to(dtype: Type, mode: str, value: Any, error: Any = 0.0) -> Any:
    """Round to `dtype` the exact result that a float64 `value` and its `error` describe."""
    if mode == "rn":
        return (value if dtype == F64 else _to_odd(value, error)).astype(dtype)
    nearest = value.astype(dtype)
    excess = nearest.astype(F64) - value
    excess = where(np.abs(excess) > 0, excess, -error)
    is_negative = np.signbit(value)
    wants_lower = ~is_negative if mode == "rz" else np.bool_(mode == "rm")
    must_move = where(wants_lower, excess > 0, excess < 0)
    # Adding 1 to a float's bits gives the next float away from zero, and subtracting 1 the next towards it.
    bits = nearest.view(unsigned(dtype))
    return where(must_move, where(wants_lower == is_negative, bits + 1, bits - 1), bits).view(dtype)
