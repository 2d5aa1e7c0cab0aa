"""What each element of a checked kernel should be, and how far from that it may be. See `docs/tolerance.md`.

`ByAlgorithm` and `ByFunction` have the same three methods, which are all that the comparison uses.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import ml_dtypes
import numpy as np

from kernelviz.check.error_bounds import Estimate
from kernelviz.check.reference import Reference
from kernelviz.check.stages import input_sources
from kernelviz.check.tolerance import (
    BOUNDED_AT_ONCE,
    Bound,
    ValuePairs,
    finite_difference,
    half_of_digits,
    is_within,
    looks_exact,
    measure_allowed,
    pair_with_function,
    ulp,
)
from kernelviz.check.user_reference import FLOATS, UserReference, WideResults, widened_type
from kernelviz.check.widened_runs import ArrayPart, CheckedRun, WidenedRuns, member_of
from kernelviz.ir.algorithm import definition_of
from kernelviz.ir.expr import Buffer
from kernelviz.ir.operations import convert
from kernelviz.run.work import terms_per_element
from kernelviz.sim.machine.float_rules import NANS
from kernelviz.sim.machine.lanes import Array
from kernelviz.sim.machine.sources import ArraySource
from kernelviz.sim.machine.widening import Jitter

_OTHER_ORDER_GAIN = 8  # how much larger the jitter is where the reference adds in an order of its own
# Limits on the simulator's work for repeating a GPU's launch.
_QUICK_REPEAT = 2_000_000  # a longer one is repeated only for elements that would otherwise be called wrong
_LONGEST_REPEAT = 32_000_000  # a longer one is never repeated
_LONGEST_BOUNDED_SUM = 2**13
_ERROR_OF_TF32 = 2.0**-8  # as a share of a typical sum of products
_LARGEST_COUNT = 2**24  # float32 holds every integer up to this


class ByAlgorithm:
    """Expects what NumPy makes of a schedule's algorithm.

    `outputs` are the tensors to compare, by name. `given` holds the contents of those that they are computed from.
    """

    def __init__(self, run: CheckedRun, outputs: Mapping[str, Buffer], given: Mapping[str, ArraySource]) -> None:
        self._run = run
        self._outputs = outputs
        self._exact = Reference(given, has_bounds=False)
        self._bounded = Reference(given, run.call.program.uses_tensor_cores)
        self._repeats = WidenedRuns(run)

    def values(self, part: ArrayPart) -> Array:
        """Return the expected values."""
        return np.asarray(self._exact.at(self._outputs[part.name], part.positions).value)

    def estimate(self, part: ArrayPart, actual: Array) -> Estimate:
        """Return the expected values, and the difference from `actual` that each is allowed."""
        tensor = self._outputs[part.name]
        if self._run.device:
            return self._bounded.at(tensor, part.positions)
        with np.errstate(all="ignore"):
            expected = _as_stored(self.values(part), actual.dtype)
            jitter = Jitter(0, doubts_constants=False)
            allowed = measure_allowed(self._repeats, part, jitter, ValuePairs(actual, expected))
            wrong = np.flatnonzero(~is_within(actual, expected, allowed))
        # Where the algorithm itself overflows, or reads the bits of a NaN, no schedule can do better.
        for start in range(0, len(wrong), BOUNDED_AT_ONCE):
            chosen = wrong[start : start + BOUNDED_AT_ONCE]
            value, error = self._bounded.at(tensor, part.positions[chosen])
            is_excused = np.isposinf(error) | is_within(actual[chosen], value, 0)
            expected[chosen[is_excused]] = value[is_excused]
            allowed[chosen[is_excused]] = error[is_excused]
            if not is_excused.any():
                break
        return Estimate(expected, allowed)

    def advice(self, part: ArrayPart) -> str:
        """Return what may explain a near miss in this array, other than a mistake in the kernel."""
        return ""


class ByFunction:
    """Expects what the user's `reference=` returns."""

    def __init__(self, run: CheckedRun, reference: UserReference) -> None:
        self._run = run
        self._reference = reference
        self._repeats = WidenedRuns(run)

    def values(self, part: ArrayPart) -> Array:
        """Return the expected values."""
        return _at(self._reference.as_given, part)

    def estimate(self, part: ArrayPart, actual: Array) -> Estimate:
        """Return the expected values, and the difference from `actual` that each is allowed."""
        with np.errstate(all="ignore"):
            as_given = _as_stored(self.values(part), actual.dtype)
            if is_within(actual, as_given, 0).all():
                return Estimate(as_given)
            precise = _at(self._reference.in_float64.arrays, part)
            own_type = _type_of_arithmetic(precise, as_given)
            pairs = pair_with_function(actual, as_given, _as_stored(precise, actual.dtype), own_type)
            jitter = self._jitter(rounds_in_float32=bool(own_type) or self._reference.in_float64.mixes_types)
            allowed = self._allowed(part, jitter, pairs)
            if actual.dtype == np.float64 and pairs.are_near_misses(allowed):
                # Float64 copies cannot show the rounding of a float64 reference, as in a long np.cumsum.
                finer = _at(self._reference.in_long_double.arrays, part).astype(np.float64)
                allowed = allowed + 2 * finite_difference(finer, pairs.expected)
            if actual.dtype.kind in "iu" and not self._takes_floats:
                # Counting in floats past their exact integers is a mistake, although it goes wrong by rounding.
                allowed = np.where(np.abs(pairs.expected.astype(np.float64)) > _LARGEST_COUNT, 0, allowed)
            return Estimate(pairs.expected, allowed)

    def advice(self, part: ArrayPart) -> str:
        """Return what may explain a near miss in this array, other than a mistake in the kernel."""
        results = self._reference.in_float64.arrays, self._reference.as_given
        with np.errstate(all="ignore"):
            own_type = _type_of_arithmetic(*(member_of(arrays[part.name], part.member) for arrays in results))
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

    def _allowed(self, part: ArrayPart, jitter: Jitter, pairs: ValuePairs) -> Array:
        # The bound for a float64 output says nothing of a reference that rounds in float32.
        has_bound = not (pairs.actual.itemsize == 8 and jitter.most_fraction_bits < 52)
        bound = self._bound_of(part.name) if has_bound else None
        repeats = self._repeats
        if not self._run.device or (repeats.work <= _QUICK_REPEAT and repeats.widened(part) is not None):
            return measure_allowed(repeats, part, jitter, pairs, bound)
        # For a GPU's large launch, a rough tolerance passes most elements, and only the rest are measured.
        rough = pairs.margin + self._rough_tolerance(part, pairs.expected, pairs.actual.dtype)
        allowed = np.maximum(np.where(self._is_count(part, pairs), 0, rough), pairs.least_allowed)
        doubtful = np.flatnonzero(pairs.beyond(allowed))
        if repeats.work <= _LONGEST_REPEAT and len(doubtful):
            part = part._replace(positions=part.positions[doubtful])
            measured = measure_allowed(repeats, part, jitter, pairs.only(doubtful), bound)
            allowed[doubtful] = np.maximum(allowed[doubtful], measured)
        return np.asarray(allowed)

    def _bound_of(self, name: str) -> Bound | None:
        """Return a schedule's error bound for one output, or None if it is loose enough to hide a term of a sum."""
        program = self._run.call.program
        if not (program.algorithm and program.is_legal_by_construction):
            return None
        tensor = next((tensor for tensor in program.algorithm.outputs if tensor.name == name), None)
        if tensor is None or any(map(_has_loose_bound, program.algorithm.computed)):
            return None
        truncates = bool(self._run.device) and program.uses_tensor_cores
        return partial(Reference(input_sources(self._run.call), truncates).at, tensor)

    @cached_property
    def _takes_floats(self) -> bool:
        arrays = self._run.call.arrays.values()
        scalars = self._run.call.scalars.values()
        types = [*(array.contents.dtype for array in arrays), *(np.asarray(scalar).dtype for scalar in scalars)]
        return any(widened_type(dtype, np.float32) != widened_type(dtype) for dtype in types)

    # A GPU's launch that is too large to repeat on the simulator.

    def _is_count(self, part: ArrayPart, pairs: ValuePairs) -> Array:
        """Return whether each value is a whole number from whole inputs, too small for any order to round it."""
        actual = pairs.actual
        expected = pairs.expected
        if actual.dtype not in NANS:
            return np.zeros(len(actual), bool)
        is_small = np.abs(expected) <= min(2 / float(ml_dtypes.finfo(actual.dtype).eps), _LARGEST_COUNT)
        is_count = is_small & _is_whole(expected) & _is_whole(actual) & (expected == self.values(part))
        inputs = (array.source for array in self._run.call.arrays.values())
        are_whole = is_count.any() and all(_is_whole(array.whole()).all() for array in inputs if array.dtype in NANS)
        return np.asarray(is_count & are_whole)

    def _rough_tolerance(self, part: ArrayPart, expected: Array, dtype: np.dtype[Any]) -> Array:
        """Return the difference that the later half of the digits makes, in the result and in each input."""
        if dtype not in FLOATS:
            return np.zeros(len(expected))
        others = self._on_disturbed_inputs
        size = np.nan_to_num(np.abs(expected), posinf=0)
        spread = 2 * np.max(
            [0 * size, *(finite_difference(_at(other.arrays, part), expected) for other in others)], axis=0
        )
        if dtype.itemsize == 1:
            return np.asarray(spread + ulp(expected, dtype))
        share = half_of_digits(dtype)
        if not others or np.array_equal(others[0].arrays[part.name], self._reference.in_float64.arrays[part.name]):
            size = size + np.median(size)  # the reference ignores its arguments, and shows nothing of the terms
            if self._run.call.program.uses_tensor_cores:
                share = max(share, _ERROR_OF_TF32)
        return np.asarray(spread + share * size)

    @cached_property
    def _on_disturbed_inputs(self) -> list[WideResults]:
        types = [array.contents.dtype for array in self._run.call.arrays.values()]
        if self._run.call.program.uses_tensor_cores:
            types.append(np.dtype(np.float16))
        share = max(half_of_digits(dtype) for dtype in (*types, np.dtype(np.float64)) if dtype in NANS)
        return list(filter(None, (self._reference.on_copies(np.float64, share, seed) for seed in range(4))))


def _at(arrays: Mapping[str, Array], part: ArrayPart) -> Array:
    return member_of(arrays[part.name][part.positions], part.member)


def _has_loose_bound(tensor: Buffer) -> bool:
    reduction = definition_of(tensor).reduction
    if not (reduction and reduction.combiner == "sum" and reduction.dtype.is_float):
        return False
    return reduction.dtype.itemsize < 4 or terms_per_element(tensor) > _LONGEST_BOUNDED_SUM


def _as_stored(expected: Array, dtype: np.dtype[Any]) -> Array:
    """Return expected floats as float64s, with an infinity for each that overflows `dtype`."""
    if dtype not in FLOATS:
        return expected
    wide = expected.astype(np.float64)
    if expected.dtype == dtype:
        return wide
    stored = convert(wide, dtype).astype(np.float64)
    # A one-byte float is so coarse that its rounding is what the kernel is for.
    return np.where(np.isinf(stored) | (dtype.itemsize == 1), stored, wide)


def _type_of_arithmetic(on_float64: Array, as_given: Array) -> np.dtype[Any] | None:
    """Return the narrower type in which a reference rounds even when it is given float64s, or None."""
    if on_float64.dtype in NANS and on_float64.itemsize < 8:
        return on_float64.dtype
    single = np.dtype(np.float32)
    is_single = on_float64.dtype == np.float64 and np.array_equal(on_float64.astype(single), on_float64, equal_nan=True)
    is_unmoved = is_single and np.array_equal(on_float64, as_given, equal_nan=True)
    return single if is_unmoved and not looks_exact(on_float64, single).all() else None


def _is_whole(values: Array) -> Array:
    return np.asarray(values == np.rint(values))
