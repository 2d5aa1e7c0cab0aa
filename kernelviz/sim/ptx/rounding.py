"""Correctly rounded float arithmetic in all four modes, which CUDA's math library leans on.

Each operation gives its nearest float64 and the sign of what that lost; `round_to` does the rest.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from kernelviz.sim.ptx.semantics import F64, Type, unsigned, where

MODES = ("rn", "rz", "rm", "rp")


def exact_sum(a: Any, b: Any) -> tuple[Any, Any]:
    total = a + b
    b_share = total - a
    return total, (a - (total - b_share)) + (b - b_share)


def exact_product(a: Any, b: Any) -> tuple[Any, Any]:
    def halves(x: Any) -> tuple[Any, Any]:
        scaled = x * (2.0**27 + 1)
        high = scaled - (scaled - x)
        return high, x - high

    (a_high, a_low), (b_high, b_low), product = halves(a), halves(b), a * b
    lost = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    return product, where(np.isfinite(lost), lost, 0.0)


def exact_fma(a: Any, b: Any, c: Any) -> tuple[Any, Any]:
    product, lost_in_product = exact_product(a, b)
    total, lost_in_sum = exact_sum(product, c)
    correction, lost_in_correction = exact_sum(lost_in_sum, lost_in_product)
    result, lost = exact_sum(total, correction)
    return where(np.isfinite(total) & (correction != 0), result, total), lost + lost_in_correction


def exact_quotient(a: Any, b: Any) -> tuple[Any, Any]:
    quotient = a / b
    return quotient, exact_fma(-quotient, b, a)[0] * np.sign(b)


def exact_root(a: Any) -> tuple[Any, Any]:
    root = np.sqrt(a)
    return root, exact_fma(-root, root, a)[0]


def round_to(dtype: Type, mode: str, value: Any, lost: Any = 0.0) -> Any:
    nearest = value.astype(dtype)
    if mode == "rn":
        return nearest
    excess = nearest.astype(F64) - value
    excess = where(excess != 0, excess, -lost)
    is_negative = np.signbit(value)
    wants_lower = ~is_negative if mode == "rz" else np.bool_(mode == "rm")
    must_move = where(wants_lower, excess > 0, excess < 0)
    # The neighbouring float is one away in the bits: further from zero, or nearer.
    bits = nearest.view(unsigned(dtype))
    return where(must_move, where(wants_lower == is_negative, bits + 1, bits - 1), bits).view(dtype)
