"""What each element of a checked kernel should be, and how far from that a correct kernel may land.

A difference is put down to rounding only if taking the rounding away takes the difference away too.
`docs/tolerance.md` describes the steps.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import ml_dtypes
import numpy as np

from kernelviz.check.reference import Estimate, Reference
from kernelviz.check.rounding import Elements, Member, Run, WidenedRuns, member_of
from kernelviz.check.user_reference import FLOATS, UserReference, WideResults, widened_type
from kernelviz.ir.algorithm import definition_of
from kernelviz.ir.expr import Buffer
from kernelviz.ir.operations import convert
from kernelviz.run.work import terms_per_element
from kernelviz.sim.machine.float_rules import NANS
from kernelviz.sim.machine.lanes import Array
from kernelviz.sim.machine.sources import ArraySource
from kernelviz.sim.machine.widening import Jitter

_LAST_PLACES = 2  # that a float32 or a float64 may be off, once anything has rounded
_LAST_PLACES_OF_OTHER_ORDER = 16
_SHARE_UNEXPLAINED = 2.0**-6  # of the rounding that a widened run takes away; its residuals round too
_OTHER_ORDER_GAIN = 8
_MOST_JITTERED_RUNS = 12
_FRUITLESS_RUNS = 4  # in a row that explain no further element, before giving up
_NEAR_MISS = 4  # times what an element is allowed so far; such a one is worth more runs
_HOPELESS = 1000  # times an element's rounding
_MANY_ELEMENTS = 2**16
# The simulator's work for a GPU's launch. Past the first it is done only to avoid blame, and past the second never.
_QUICK_REPEAT = 2_000_000
_LONGEST_REPEAT = 32_000_000
_BOUNDED_AT_ONCE = 256
_MOST_JITTERED_RESULTS = 2**23  # that a schedule's run may compute before the algorithm's bound replaces the jitter
_LONGEST_BOUNDED_SUM = 2**13
_LOST_BESIDE_ONE = 2.0**-46  # what float64 may lose in a formula whose terms are near 1 and cancel
_ERROR_OF_TF32 = 2.0**-8  # as a share of a typical sum of products
_LARGEST_COUNT = 2**24  # up to here, float32 holds every integer


class ByAlgorithm:
    """Expects what NumPy makes of a schedule's algorithm.

    `outputs` are the tensors to compare, by name. `given` holds the contents of those that they are computed from.
    """

    def __init__(self, run: Run, outputs: Mapping[str, Buffer], given: Mapping[str, ArraySource]) -> None:
        self._run = run
        self._outputs = outputs
        self._exact = Reference(given, has_bounds=False)
        self._bounded = Reference(given, run.call.program.uses_tensor_cores)
        self._repeats = WidenedRuns(run)

    def values(self, name: str, member: Member, positions: Array) -> Array:
        """Return the expected values of the array `name` at these row-major positions."""
        return np.asarray(self._exact.at(self._outputs[name], positions).value)

    def estimate(self, name: str, member: Member, positions: Array, actual: Array) -> Estimate:
        """Return the expected values at these positions, where the run left `actual`, and what each is allowed."""
        if self._run.device:
            return self._bounded.at(self._outputs[name], positions)
        with np.errstate(all="ignore"):
            expected = _as_stored(self.values(name, member, positions), actual.dtype)
            place = Elements(name, member, positions)
            jitter = Jitter(0, doubts_constants=False)
            allowed = _measured(self._repeats, place, jitter, _Elements(actual, expected))
            wrong = np.flatnonzero(~_is_within(actual, expected, allowed))
        # Where the algorithm itself overflows, or reads the bits of a NaN, no schedule can do better.
        for start in range(0, len(wrong), _BOUNDED_AT_ONCE):
            chosen = wrong[start : start + _BOUNDED_AT_ONCE]
            value, error = self._bounded.at(self._outputs[name], positions[chosen])
            is_excused = np.isposinf(error) | _is_within(actual[chosen], value, 0)
            expected[chosen[is_excused]], allowed[chosen[is_excused]] = value[is_excused], error[is_excused]
            if not is_excused.any():
                break
        return Estimate(expected, allowed)

    def advice(self, name: str, member: Member) -> str:
        """Return what may explain a near miss in this array, other than a mistake in the kernel."""
        return ""


class ByFunction:
    """Expects what the user's `reference=` returns."""

    def __init__(self, run: Run, reference: UserReference) -> None:
        self._run = run
        self._reference = reference
        self._repeats = WidenedRuns(run)

    def values(self, name: str, member: Member, positions: Array) -> Array:
        """Return the expected values of the array `name` at these row-major positions."""
        return _at(self._reference.as_given, Elements(name, member, positions))

    def estimate(self, name: str, member: Member, positions: Array, actual: Array) -> Estimate:
        """Return the expected values at these positions, where the run left `actual`, and what each is allowed."""
        place = Elements(name, member, positions)
        with np.errstate(all="ignore"):
            as_given = _as_stored(self.values(*place), actual.dtype)
            if _is_within(actual, as_given, 0).all():
                return Estimate(as_given)
            precise = _at(self._reference.in_float64.arrays, place)
            own_type = _type_of_arithmetic(precise, as_given)
            elements = _beside_reference(actual, as_given, precise, own_type)
            jitter = self._jitter(rounds_in_float32=bool(own_type) or self._reference.in_float64.mixes_types)
            allowed = self._allowed(place, jitter, elements)
            if actual.dtype == np.float64 and elements.are_all_close(allowed):
                # Float64 copies cannot show the rounding of a float64 reference, as in a long np.cumsum.
                finer = _at(self._reference.in_long_double.arrays, place).astype(np.float64)
                allowed = allowed + 2 * _distance(finer, elements.expected)
            if actual.dtype.kind in "iu" and not self._takes_floats:
                # Counting in floats beyond what they can count is a mistake, although rounding is how it goes wrong.
                allowed = np.where(np.abs(elements.expected.astype(np.float64)) > _LARGEST_COUNT, 0, allowed)
            return Estimate(elements.expected, allowed)

    def advice(self, name: str, member: Member) -> str:
        """Return what may explain a near miss in this array, other than a mistake in the kernel."""
        results = self._reference.in_float64.arrays, self._reference.as_given
        with np.errstate(all="ignore"):
            own_type = _type_of_arithmetic(*(member_of(arrays[name], member) for arrays in results))
        if not own_type:
            return ""
        return (
            f"The reference's result is rounded to {own_type}, so the difference may be its own. Have it work in "
            "float64, or give check() an rtol=."
        )

    def _jitter(self, *, rounds_in_float32: bool) -> Jitter:
        jitter = Jitter(0)
        if rounds_in_float32:
            jitter = Jitter(0, gain_of_single=_OTHER_ORDER_GAIN, is_other_order=True, most_fraction_bits=23)
        if self._run.device:
            gain = 2 * _OTHER_ORDER_GAIN
            jitter = jitter._replace(gain_of_narrow=4, gain_of_single=gain, is_other_order=True, is_gpu=True)
        return jitter

    def _allowed(self, place: Elements, jitter: Jitter, elements: _Elements) -> Array:
        # A double's bound says nothing of a reference that rounds in float32.
        is_bounded = not (elements.actual.itemsize == 8 and jitter.most_fraction_bits < 52)
        repeats = self._repeats
        bound = self._bound_of(place.name) if is_bounded else None
        if not self._run.device or (repeats.work <= _QUICK_REPEAT and repeats.widened(place) is not None):
            return _measured(repeats, place, jitter, elements, bound)
        # A GPU's large launch: be quick about what surely passes, and measure the rest before blaming it.
        rough = elements.margin + self._unmeasured(place, elements.expected, elements.actual.dtype)
        allowed = np.maximum(np.where(self._is_count(place, elements), 0, rough), elements.unseen)
        if repeats.work <= _LONGEST_REPEAT and len(doubtful := np.flatnonzero(elements.beyond(allowed))):
            place = place._replace(positions=place.positions[doubtful])
            measured = _measured(repeats, place, jitter, elements.only(doubtful), bound)
            allowed[doubtful] = np.maximum(allowed[doubtful], measured)
        return np.asarray(allowed)

    def _bound_of(self, name: str) -> Callable[[Array], Estimate] | None:
        """A schedule's bound at some positions of an output, unless it is loose enough to hide a term of a sum."""
        algorithm = self._run.call.program.algorithm
        if not (algorithm and self._run.call.program.is_legal_by_construction):
            return None
        tensor = next((tensor for tensor in algorithm.outputs if tensor.name == name), None)
        if tensor is None or any(map(_has_loose_bound, algorithm.computed)):
            return None
        inputs = {n: a.source for n, a in self._run.call.arrays.items() if a.parameter.role == "input"}
        return partial(
            Reference(inputs, bool(self._run.device) and self._run.call.program.uses_tensor_cores).at, tensor
        )

    @cached_property
    def _takes_floats(self) -> bool:
        arrays = self._run.call.arrays.values()
        scalars = self._run.call.scalars.values()
        types = [*(array.contents.dtype for array in arrays), *(np.asarray(scalar).dtype for scalar in scalars)]
        return any(widened_type(dtype, np.float32) != widened_type(dtype) for dtype in types)

    # A GPU's launch that is too large to repeat on the simulator.

    def _is_count(self, place: Elements, elements: _Elements) -> Array:
        """Whether each is a whole number on all sides, from whole inputs, and so small that no order would round it."""
        actual = elements.actual
        expected = elements.expected
        if actual.dtype not in NANS:
            return np.zeros(len(actual), bool)
        is_small = np.abs(expected) <= min(2 / float(ml_dtypes.finfo(actual.dtype).eps), _LARGEST_COUNT)
        is_count = is_small & _is_whole(expected) & _is_whole(actual) & (expected == self.values(*place))
        inputs = (array.source for array in self._run.call.arrays.values())
        are_whole = is_count.any() and all(_is_whole(array.whole()).all() for array in inputs if array.dtype in NANS)
        return np.asarray(is_count & are_whole)

    def _unmeasured(self, place: Elements, expected: Array, dtype: np.dtype[Any]) -> Array:
        """Allow half the digits of the result, and of each input."""
        if dtype not in FLOATS:
            return np.zeros(len(expected))
        others = self._on_disturbed_inputs
        size = np.nan_to_num(np.abs(expected), posinf=0)
        spread = 2 * np.max([0 * size, *(_distance(_at(other.arrays, place), expected) for other in others)], axis=0)
        if dtype.itemsize == 1:
            return np.asarray(spread + _last_place(expected, dtype))
        share = _half_of_digits(dtype)
        if not others or np.array_equal(others[0].arrays[place.name], self._reference.in_float64.arrays[place.name]):
            size = size + np.median(size)  # the reference ignores its arguments, and shows nothing of the terms
            share = max(share, _ERROR_OF_TF32 * self._run.call.program.uses_tensor_cores)
        return np.asarray(spread + share * size)

    @cached_property
    def _on_disturbed_inputs(self) -> list[WideResults]:
        types = [array.contents.dtype for array in self._run.call.arrays.values()]
        types += [np.dtype(np.float16)] if self._run.call.program.uses_tensor_cores else []
        share = max(_half_of_digits(dtype) for dtype in (*types, np.dtype(np.float64)) if dtype in NANS)
        return list(filter(None, (self._reference.on_copies(np.float64, share, seed) for seed in range(4))))


@dataclass(frozen=True)
class _Elements:
    """What a run left beside what was expected. `margin` is how far the expected values may be off themselves."""

    actual: Array
    expected: Array
    margin: Any = 0.0

    def beyond(self, allowed: Any) -> Array:
        """Whether each is further off than `allowed`."""
        return ~_is_within(self.actual, self.expected, allowed)

    def only(self, chosen: Array) -> _Elements:
        margin = np.broadcast_to(self.margin, self.actual.shape)
        return _Elements(self.actual[chosen], self.expected[chosen], margin[chosen])

    def are_all_close(self, allowed: Array) -> bool:
        """Whether some are beyond `allowed`, but each of those still has the first half of its digits."""
        half = _half_of_digits(self.actual.dtype) * np.abs(self.expected) + _LOST_BESIDE_ONE
        return bool(self.beyond(allowed).any() and not self.beyond(_HOPELESS * allowed + half).any())

    @cached_property
    def unseen(self) -> Array:
        """What each is allowed before anything is measured."""
        return np.asarray(self.margin + _allowed_unseen(self.expected, self.actual))


def _beside_reference(actual: Array, as_given: Array, precise: Array, own_type: np.dtype[Any] | None) -> _Elements:
    """Expect the `precise` result, from float64 copies, except where the kernel has the result `as_given` exactly."""
    expected = _as_stored(precise, actual.dtype)
    # Where the reference's own rounding is all that it gives, as for sin(pi), some is left in float64 too.
    # In the tail of 1 + erf(x), float32 has lost every digit, and float64 many more than its usual share.
    own_rounding = _distance(expected, as_given)
    margin = np.maximum(own_rounding * 2.0**-20, np.minimum(2 * own_rounding, _LOST_BESIDE_ONE))
    if own_type:
        margin = margin + _last_place(expected, own_type) * ~_is_short(expected, own_type)
    return _Elements(actual, np.where(_is_within(actual, as_given, 0), as_given, expected), margin)


class _Allowance:
    """What each element is allowed, once a widened run has left `wide` there.

    Where `wide` is the expected value, the kernel's `rounding` was all that stood between them, and is allowed.
    `spread` is how far other roundings could move an element. It starts at 0, and grows with each jittered run.
    If a GPU left the elements, `simulated` is what the simulator leaves in their place.
    """

    def __init__(self, elements: _Elements, wide: Array, jitter: Jitter, simulated: Array | None) -> None:
        self.elements = elements
        self.wide = wide
        # A GPU's result is not the one that was widened. Only as much as the simulator shows is surely rounding.
        self._most_rounding = math.inf if simulated is None else 2 * _distance(simulated, wide)
        self.rounding = _distance(elements.actual, wide)
        self.spread = np.zeros(len(wide))
        self._margin = elements.margin
        if (dtype := elements.actual.dtype) in NANS:
            places = _LAST_PLACES_OF_OTHER_ORDER if jitter.is_other_order else _LAST_PLACES
            slack = places * _last_place(elements.expected, np.dtype(f"f{max(dtype.itemsize, 4)}"))
            self._margin = self._margin + np.where(self.rounding > 0, slack + _SHARE_UNEXPLAINED * self.rounding, 0)

    def total(self) -> Array:
        near = self._margin + self.spread
        rounding = np.minimum(self.rounding, self._most_rounding + 4 * self.spread)
        is_explained = _is_within(self.wide, self.elements.expected, near)
        return np.asarray(np.maximum(self.elements.unseen, near + np.where(is_explained, rounding, 0)))

    def is_hopeless(self) -> bool:
        """Whether so many elements are so far off that luck in the jitter cannot be why."""
        elements = self.elements
        allowed = self.total()
        if elements.actual.dtype not in NANS:
            return False
        scale = allowed + self.rounding + _last_place(elements.expected, elements.actual.dtype)
        return bool(2 * elements.beyond(_HOPELESS * scale).sum() > elements.beyond(allowed).sum() > 16)


def _measured(
    repeats: WidenedRuns,
    place: Elements,
    jitter: Jitter,
    elements: _Elements,
    bound: Callable[[Array], Estimate] | None = None,
) -> Array:
    """What each element is allowed. It takes only as many repeats of the run as are needed to settle them all."""
    if not elements.beyond(elements.unseen).any() or (wide := repeats.widened(place)) is None:
        return elements.unseen
    simulated = repeats.plain(place) if jitter.is_gpu else None
    allowance = _Allowance(elements, wide, jitter, wide if jitter.is_gpu and simulated is None else simulated)
    if bound and repeats.results > _MOST_JITTERED_RESULTS:
        return _with_bound(allowance, bound, place.positions)
    return _with_jitter(allowance, lambda seed: repeats.jittered(place, jitter._replace(seed=seed)))


def _with_jitter(allowance: _Allowance, jittered: Callable[[int], Array | None]) -> Array:
    """Add jittered runs, each from another seed, until every element is explained or more runs seem useless."""
    elements = allowance.elements
    fewest_wrong = len(elements.actual) + 1
    fruitless = 0
    for seed in range(_MOST_JITTERED_RUNS):
        allowed = allowance.total()
        wrong = int(elements.beyond(allowed).sum())
        fewest_wrong, fruitless = wrong, 0 if wrong < fewest_wrong else fruitless + 1
        if not wrong or (fruitless >= _FRUITLESS_RUNS and elements.beyond(_NEAR_MISS * allowed).any()):
            break
        is_worth_a_look = not seed and len(elements.actual) < _MANY_ELEMENTS
        if not is_worth_a_look and allowance.is_hopeless():
            # Be generous, so that an element that is only rounded is not named first.
            return np.asarray(allowed + 4 * np.maximum(allowance.spread, allowance.rounding))
        if (moved := jittered(seed)) is None:
            if elements.actual.dtype in NANS:
                allowance.spread += _LAST_PLACES_OF_OTHER_ORDER * _last_place(elements.expected, elements.actual.dtype)
            break
        allowance.spread = np.maximum(allowance.spread, _distance(moved, allowance.wide))
    return allowance.total()


def _with_bound(allowance: _Allowance, bound: Callable[[Array], Estimate], positions: Array) -> Array:
    """Take the spread from a schedule's algorithm. Unlike a run, that costs only for the unexplained elements."""
    elements = allowance.elements
    wrong = np.flatnonzero(elements.beyond(allowance.total()))
    start = 0
    count = _BOUNDED_AT_ONCE
    while len(chosen := wrong[start : start + count]):
        allowance.spread[chosen] = bound(positions[chosen]).error
        if elements.beyond(allowance.total())[chosen].any():
            break  # the verdict is settled
        start = start + count
        count = 2 * count
    return allowance.total()


def _has_loose_bound(tensor: Buffer) -> bool:
    reduction = definition_of(tensor).reduction
    if not (reduction and reduction.combiner == "sum" and reduction.dtype.is_float):
        return False
    return reduction.dtype.itemsize < 4 or terms_per_element(tensor) > _LONGEST_BOUNDED_SUM


def _at(arrays: Mapping[str, Array], place: Elements) -> Array:
    return member_of(arrays[place.name][place.positions], place.member)


def _distance(a: Array, b: Array) -> Array:
    """0 where it is not finite."""
    return np.asarray(np.nan_to_num(np.abs(a.astype(np.float64) - b.astype(np.float64)), nan=0, posinf=0))


def _allowed_unseen(expected: Array, actual: Array) -> Array:
    """What needs no measuring: a number that the type cannot hold must be rounded, whatever the kernel."""
    if (dtype := actual.dtype) not in FLOATS:
        return np.zeros(len(expected))
    allowed = _distance(convert(expected, dtype), expected)
    if dtype.itemsize == 1:
        return np.asarray(allowed)
    if dtype.itemsize >= 4:
        allowed = np.where(_is_short(expected, dtype), allowed, _LAST_PLACES * _last_place(expected, dtype))
    # A subnormal result may be flushed, or come out as 0 from 1 / infinity.
    tiny = float(ml_dtypes.finfo(dtype).smallest_normal)
    is_subnormal = (expected != 0) & (np.abs(expected) < tiny) & ((actual == 0) | (dtype != np.float16))
    return np.asarray(np.where(is_subnormal, tiny, allowed))


def _as_stored(expected: Array, dtype: np.dtype[Any]) -> Array:
    """Expected floats as float64s, with those that `dtype` cannot reach as it would store them."""
    if dtype not in FLOATS:
        return expected
    wide = expected.astype(np.float64)
    if expected.dtype == dtype:
        return wide
    stored = convert(wide, dtype).astype(np.float64)
    # A one-byte float is so coarse that its rounding is what the kernel is for.
    return np.where(np.isinf(stored) | (dtype.itemsize == 1), stored, wide)


def _type_of_arithmetic(on_float64: Array, as_given: Array) -> np.dtype[Any] | None:
    """The narrower type in which a reference rounds even when it is given float64s, if it has one."""
    if on_float64.dtype in NANS and on_float64.itemsize < 8:
        return on_float64.dtype
    single = np.dtype(np.float32)
    is_single = on_float64.dtype == np.float64 and np.array_equal(on_float64.astype(single), on_float64, equal_nan=True)
    is_unmoved = is_single and np.array_equal(on_float64, as_given, equal_nan=True)
    return single if is_unmoved and not _is_short(on_float64, single).all() else None


def _is_short(values: Array, dtype: np.dtype[Any]) -> Array:
    """Whether `dtype` holds each value with so few bits after the point that it is likely an exact result."""
    wide = values.astype(np.float64)
    return np.asarray((wide.astype(dtype) == wide) & (np.rint(256 * wide) == 256 * wide) & (np.abs(wide) < 2.0**53))


def _is_whole(values: Array) -> Array:
    return np.asarray(values == np.rint(values))


def _is_within(actual: Array, expected: Array, allowed: Any) -> Array:
    got = actual.astype(np.float64)
    wanted = expected.astype(np.float64)
    is_equal = (
        (actual == expected) if actual.dtype.kind in "iu" else (got == wanted) | (np.isnan(got) & np.isnan(wanted))
    )
    with np.errstate(invalid="ignore"):
        return np.asarray(is_equal | ((np.abs(got - wanted) <= allowed) & (np.asarray(allowed) > 0)))


def _last_place(values: Array, dtype: np.dtype[Any]) -> Array:
    limits = ml_dtypes.finfo(dtype)
    size = np.nan_to_num(np.abs(values.astype(np.float64)), posinf=0)
    return np.asarray(np.maximum(size, float(limits.smallest_normal)) * float(limits.eps))


def _half_of_digits(dtype: np.dtype[Any]) -> float:
    return float(float(ml_dtypes.finfo(dtype).eps) ** 0.5 / 4)
