"""Correctly rounded float arithmetic in all four modes, which CUDA's math library leans on.

Each operation gives its nearest float64 and the sign of what that lost; `round_to` does the rest.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from fractions import Fraction
from typing import Any

import numpy as np

from kernelviz.sim.machine.lanes import where
from kernelviz.sim.ptx.semantics import F32, F64, U64, Type, unsigned

MODES = ("rn", "rz", "rm", "rp")
_SINGLE_SHIFT, _TIE = np.uint64(35), np.uint64(2**63)  # the 29 bits that float32 lacks, when they are a half
_OVERFLOW = 2**1024 - 2**970


def exact_sum(a: Any, b: Any) -> tuple[Any, Any]:
    total = a + b
    b_share = total - a
    return total, (a - (total - b_share)) + (b - b_share)


def exact_product(a: Any, b: Any) -> tuple[Any, Any]:
    def halves(x: Any) -> tuple[Any, Any]:
        scaled = x * (2.0**27 + 1)
        high = scaled - (scaled - x)
        return high, x - high

    (a_high, a_low) = halves(a)
    (b_high, b_low) = halves(b)
    product = a * b
    lost = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    return product, lost


def exact_fma(a: Any, b: Any, c: Any) -> tuple[Any, Any]:
    product, lost_in_product = exact_product(a, b)
    total, lost_in_sum = exact_sum(product, c)
    correction = _to_odd(*exact_sum(lost_in_sum, lost_in_product))
    result, lost = exact_sum(total, correction)
    return where(np.isfinite(total) & (correction != 0), result, total), lost


def exact_quotient(a: Any, b: Any) -> tuple[Any, Any]:
    quotient = a / b
    return quotient, exact_fma(-quotient, b, a)[0] * np.sign(b)


def exact_root(a: Any) -> tuple[Any, Any]:
    root = np.sqrt(a)
    return root, exact_fma(-root, root, a)[0]


def single_fma(a: Any, b: Any, c: Any) -> Any:
    """float32's, to nearest. The product is exact in float64, and rounding twice errs only from a tie."""
    product = a.astype(F64) * b
    total = product + c
    if np.count_nonzero(total.view(U64) << _SINGLE_SHIFT == _TIE):
        total = _to_odd(*exact_sum(product, c.astype(F64)))
    return total.astype(F32)


def mend_overflow(function: Callable[..., Fraction], operands: list[Any], value: Any, lost: Any) -> tuple[Any, Any]:
    """Redo, in fractions, the lanes whose finite operands overflowed float64 on the way."""
    if np.isfinite(lost).all():
        return value, lost
    value, lost, *operands = (np.array(a) for a in np.broadcast_arrays(value, lost, *operands))
    for place in map(tuple, np.argwhere(~np.isfinite(lost) & np.isfinite(operands).all(axis=0))):
        with suppress(ZeroDivisionError):
            exact = function(*(Fraction(operand[place]) for operand in operands))
            if abs(exact) >= _OVERFLOW:
                value[place], lost[place] = (np.inf, -1) if exact > 0 else (-np.inf, 1)
            else:
                nearest = value[place] = float(exact)
                lost[place] = (exact > nearest) - (exact < nearest)
    return value[()], lost[()]


def _to_odd(value: Any, lost: Any) -> Any:
    """An inexact float64 moved to its odd neighbour, from which a second rounding is right."""
    bits = value.view(U64)
    must_move = (np.abs(lost) > 0) & (bits & 1 == 0) & np.isfinite(value)
    return where(must_move, where((lost < 0) == np.signbit(value), bits + 1, bits - 1), bits).view(F64)


def round_to(dtype: Type, mode: str, value: Any, lost: Any = 0.0) -> Any:
    if mode == "rn":
        return (value if dtype == F64 else _to_odd(value, lost)).astype(dtype)
    nearest = value.astype(dtype)
    excess = nearest.astype(F64) - value
    excess = where(np.abs(excess) > 0, excess, -lost)
    is_negative = np.signbit(value)
    wants_lower = ~is_negative if mode == "rz" else np.bool_(mode == "rm")
    must_move = where(wants_lower, excess > 0, excess < 0)
    # The neighbouring float is one away in the bits: further from zero, or nearer.
    bits = nearest.view(unsigned(dtype))
    return where(must_move, where(wants_lower == is_negative, bits + 1, bits - 1), bits).view(dtype)
