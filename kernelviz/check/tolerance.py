"""Measure how far from its expected value each element of a correct kernel may be.

A difference is put down to rounding only if taking the rounding away takes the difference away too.
`docs/tolerance.md` describes the steps. An ulp is a unit in the last place.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np

from kernelviz.check.error_bounds import Estimate
from kernelviz.check.user_reference import FLOATS
from kernelviz.check.widened_runs import ArrayPart, WidenedRuns
from kernelviz.ir.operations import convert
from kernelviz.sim.machine.float_rules import NANS
from kernelviz.sim.machine.lanes import Array
from kernelviz.sim.machine.widening import Jitter

BOUNDED_AT_ONCE = 256  # elements whose error bound is computed before looking whether more are needed
_ULPS = 2  # how far off a float32 or a float64 may be, once anything has rounded
_ULPS_IN_OTHER_ORDER = 16
_WIDENED_ERROR_SHARE = 2.0**-6  # a widened run keeps this share of the rounding, since its residuals round too
_MOST_JITTERED_RUNS = 12
_MOST_FRUITLESS_RUNS = 4  # consecutive jittered runs that explain no further element
_NEAR_MISS_RATIO = 4  # an element within this multiple of its allowance is worth more runs
_HOPELESS_RATIO = 1000  # no jitter explains a difference of this multiple of an element's rounding
_MANY_ELEMENTS = 2**16
_MOST_JITTERED_RESULTS = 2**23  # for a schedule that computes more floats, the algorithm's bound replaces the jitter
_LOST_NEAR_ONE = 2.0**-46  # what float64 may lose in a formula whose terms are near 1 and cancel

Bound = Callable[[Array], Estimate]  # an algorithm's error bound at some positions of one output


@dataclass(frozen=True)
class ValuePairs:
    """Actual values, each with its expected value. `margin` is how far off the expected values may be themselves."""

    actual: Array
    expected: Array
    margin: Any = 0.0

    def beyond(self, allowed: Any) -> Array:
        """Return whether each pair differs by more than `allowed`."""
        return ~is_within(self.actual, self.expected, allowed)

    def only(self, chosen: Array) -> ValuePairs:
        margin = np.broadcast_to(self.margin, self.actual.shape)
        return ValuePairs(self.actual[chosen], self.expected[chosen], margin[chosen])

    def are_near_misses(self, allowed: Array) -> bool:
        """Return whether some pairs differ by more than `allowed`, but all agree in the first half of their digits."""
        half = half_of_digits(self.actual.dtype) * np.abs(self.expected) + _LOST_NEAR_ONE
        return bool(self.beyond(allowed).any() and not self.beyond(_HOPELESS_RATIO * allowed + half).any())

    @cached_property
    def least_allowed(self) -> Array:
        """The difference that needs no measuring: any kernel must round a number that its type cannot hold."""
        expected = self.expected
        dtype = self.actual.dtype
        if dtype not in FLOATS:
            return np.asarray(self.margin + np.zeros(len(expected)))
        allowed = finite_difference(convert(expected, dtype), expected)
        if dtype.itemsize >= 4:
            allowed = np.where(looks_exact(expected, dtype), allowed, _ULPS * ulp(expected, dtype))
        if dtype.itemsize > 1:
            # A subnormal result may be flushed, or come out as 0 from 1 / infinity.
            tiny = float(ml_dtypes.finfo(dtype).smallest_normal)
            is_subnormal = (expected != 0) & (np.abs(expected) < tiny) & ((self.actual == 0) | (dtype != np.float16))
            allowed = np.where(is_subnormal, tiny, allowed)
        return np.asarray(self.margin + allowed)


def pair_with_function(actual: Array, as_given: Array, in_float64: Array, own_type: np.dtype[Any] | None) -> ValuePairs:
    """Pair `actual` with a user's reference: with its result `as_given` where they are equal, or else `in_float64`.

    `own_type` is the narrower type in which the reference rounds even on float64 copies, if it has one.
    """
    # Where the reference gives nothing but its own rounding, as for sin(pi), some of that is left in float64 too.
    # In the tail of 1 + erf(x), float32 has lost every digit, and float64 many more than its usual share.
    own_rounding = finite_difference(in_float64, as_given)
    margin = np.maximum(own_rounding * 2.0**-20, np.minimum(2 * own_rounding, _LOST_NEAR_ONE))
    if own_type:
        margin = margin + np.where(looks_exact(in_float64, own_type), 0, ulp(in_float64, own_type))
    return ValuePairs(actual, np.where(is_within(actual, as_given, 0), as_given, in_float64), margin)


class _Allowance:
    """The difference that each element is allowed, once a widened run has given the values `wide`.

    Where `wide` is the expected value, the kernel's `rounding` explains the whole difference, and is allowed.
    `spread` is how far other roundings could move an element. It starts at 0, and grows with each jittered run.
    If the actual values came from a GPU, `simulated` has the simulator's values for the same elements.
    """

    def __init__(self, pairs: ValuePairs, wide: Array, jitter: Jitter, simulated: Array | None) -> None:
        self.pairs = pairs
        self.wide = wide
        # A GPU's result is not the one that was widened. Only as much as the simulator shows is surely rounding.
        self._most_rounding = math.inf if simulated is None else 2 * finite_difference(simulated, wide)
        self.rounding = finite_difference(pairs.actual, wide)
        self.spread = np.zeros(len(wide))
        self._margin = pairs.margin
        if (dtype := pairs.actual.dtype) in NANS:
            ulps = _ULPS_IN_OTHER_ORDER if jitter.is_other_order else _ULPS
            slack = ulps * ulp(pairs.expected, np.dtype(f"f{max(dtype.itemsize, 4)}"))
            self._margin = self._margin + np.where(self.rounding > 0, slack + _WIDENED_ERROR_SHARE * self.rounding, 0)

    def total(self) -> Array:
        near = self._margin + self.spread
        rounding = np.minimum(self.rounding, self._most_rounding + 4 * self.spread)
        is_explained = is_within(self.wide, self.pairs.expected, near)
        return np.asarray(np.maximum(self.pairs.least_allowed, near + np.where(is_explained, rounding, 0)))

    def is_hopeless(self) -> bool:
        """Return whether so many elements are so far off that no further jitter can explain them."""
        pairs = self.pairs
        allowed = self.total()
        if pairs.actual.dtype not in NANS:
            return False
        scale = allowed + self.rounding + ulp(pairs.expected, pairs.actual.dtype)
        return bool(2 * pairs.beyond(_HOPELESS_RATIO * scale).sum() > pairs.beyond(allowed).sum() > 16)


def measure_allowed(
    repeats: WidenedRuns, part: ArrayPart, jitter: Jitter, pairs: ValuePairs, bound: Bound | None = None
) -> Array:
    """Return the difference that each pair is allowed. The run is repeated only as often as is needed to decide."""
    wide = repeats.widened(part) if pairs.beyond(pairs.least_allowed).any() else None
    if wide is None:
        return pairs.least_allowed
    simulated = repeats.plain(part) if jitter.is_gpu else None
    allowance = _Allowance(pairs, wide, jitter, wide if jitter.is_gpu and simulated is None else simulated)
    if bound and repeats.float_results > _MOST_JITTERED_RESULTS:
        return _with_bound(allowance, bound, part.positions)
    return _with_jitter(allowance, lambda seed: repeats.jittered(part, jitter._replace(seed=seed)))


def _with_jitter(allowance: _Allowance, jittered: Callable[[int], Array | None]) -> Array:
    """Add jittered runs, each from another seed, until every element is explained or more runs seem useless."""
    pairs = allowance.pairs
    last_wrong = len(pairs.actual) + 1
    fruitless = 0
    for seed in range(_MOST_JITTERED_RUNS):
        allowed = allowance.total()
        wrong = int(pairs.beyond(allowed).sum())
        fruitless = 0 if wrong < last_wrong else fruitless + 1
        last_wrong = wrong
        if not wrong or (fruitless >= _MOST_FRUITLESS_RUNS and pairs.beyond(_NEAR_MISS_RATIO * allowed).any()):
            break
        is_cheap_first_run = seed == 0 and len(pairs.actual) < _MANY_ELEMENTS
        if not is_cheap_first_run and allowance.is_hopeless():
            # Be generous, so that an element that is only rounded is not named first.
            return np.asarray(allowed + 4 * np.maximum(allowance.spread, allowance.rounding))
        moved = jittered(seed)
        if moved is None:
            if pairs.actual.dtype in NANS:
                allowance.spread += _ULPS_IN_OTHER_ORDER * ulp(pairs.expected, pairs.actual.dtype)
            break
        allowance.spread = np.maximum(allowance.spread, finite_difference(moved, allowance.wide))
    return allowance.total()


def _with_bound(allowance: _Allowance, bound: Bound, positions: Array) -> Array:
    """Take the spread from a schedule's algorithm. Unlike a run, that costs only for the unexplained elements."""
    pairs = allowance.pairs
    wrong = np.flatnonzero(pairs.beyond(allowance.total()))
    start = 0
    count = BOUNDED_AT_ONCE
    while len(chosen := wrong[start : start + count]):
        allowance.spread[chosen] = bound(positions[chosen]).error
        if pairs.beyond(allowance.total())[chosen].any():
            break  # one wrong element decides the result
        start += count
        count *= 2
    return allowance.total()


def finite_difference(a: Array, b: Array) -> Array:
    """Return the absolute differences, with 0 for any that is not finite."""
    return np.asarray(np.nan_to_num(np.abs(a.astype(np.float64) - b.astype(np.float64)), nan=0, posinf=0))


def looks_exact(values: Array, dtype: np.dtype[Any]) -> Array:
    """Return whether `dtype` holds each value with so few bits after the point that it is likely exact."""
    wide = values.astype(np.float64)
    return np.asarray((wide.astype(dtype) == wide) & (np.rint(256 * wide) == 256 * wide) & (np.abs(wide) < 2.0**53))


def difference(actual: Array, expected: Array) -> Array:
    """Return the absolute differences: 0 where both are NaN or the same infinity, and NaN where one is NaN."""
    are_integers = actual.dtype.kind in "iub" and expected.dtype.kind in "iub"
    with np.errstate(all="ignore"):
        got = actual.astype(np.float64)
        wanted = expected.astype(np.float64, copy=False)
        if are_integers:  # distinct 64-bit integers can be equal as floats
            return np.where(actual == expected, 0, np.maximum(np.abs(got - wanted), 1))
        return np.where((got == wanted) | (np.isnan(got) & np.isnan(wanted)), 0, np.abs(got - wanted))


def is_within(actual: Array, expected: Array, allowed: Any) -> Array:
    """Return whether each pair is equal, is two NaNs, or differs by at most `allowed`."""
    size = difference(actual, expected)
    return np.asarray((size == 0) | (size <= allowed))


def ulp(values: Array, dtype: np.dtype[Any]) -> Array:
    """Return an upper bound on the gap between neighbouring floats of `dtype`, at each value."""
    limits = ml_dtypes.finfo(dtype)
    size = np.nan_to_num(np.abs(values.astype(np.float64)), posinf=0)
    return np.asarray(np.maximum(size, float(limits.smallest_normal)) * float(limits.eps))


def half_of_digits(dtype: np.dtype[Any]) -> float:
    """Return the relative error that changes only the later half of a float's digits."""
    return float(float(ml_dtypes.finfo(dtype).eps) ** 0.5 / 4)
