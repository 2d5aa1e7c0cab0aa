"""A widened run, which repeats a kernel with float arithmetic in float64 and with narrowing casts skipped.

It shows what the kernel would compute if it never rounded. With `Jitter`, each result is then moved at random by about
its rounding error, which shows how much another order of the same arithmetic could change the output.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast
from weakref import WeakKeyDictionary

import ml_dtypes
import numpy as np

from kernelviz.errors import SimulationLimitError
from kernelviz.ir.expr import COMPARISONS, Op
from kernelviz.ir.operations import OPERATIONS
from kernelviz.sim.machine.atomics import Update
from kernelviz.sim.machine.float_rules import NANS
from kernelviz.sim.machine.lanes import Array, Lanes, Mask, where
from kernelviz.sim.machine.memory import Region
from kernelviz.sim.machine.widened import exact_of, has_residual, residual_of, rounded_from, sum_of, with_residual

TF32_FRACTION_BITS = 10

_CONSTANT_ULPS = 2
_SPARE_BITS = 12  # a constant with this many low bits clear was not rounded when it was written down
_ABBREVIATED_DIGITS = 5  # a constant with this many digits may stand for a longer number, as 3.14159 does
_SHARE_OF_LAST_DIGIT = 0.75  # 3.141592 is cut off and still means pi, but 1.0001 does not mean 1
_EXACT_STEP = 2.0**-8


class Jitter(NamedTuple):
    """How a widened run disturbs its results. Each gain is a multiple of half a unit in the last place."""

    seed: int
    gain_of_narrow: float = 1  # for float16, bfloat16 and TF32
    gain_of_single: float = 1
    gain_of_double: float = 32  # the reference has no more digits than the kernel, so this covers its rounding too
    doubts_constants: bool = True  # whether the reference may mean 0.1 where the kernel has 0.1f
    # Whether it stands for arithmetic in another order, which may round where this kernel's happens not to.
    is_other_order: bool = False
    most_fraction_bits: int = 52  # 23 if that other arithmetic is in float32 even where the kernel's is not
    is_gpu: bool = False  # whether to add the errors of a GPU's approximate instructions and tensor cores
    most_operations: float = math.inf  # a loop that waits for a value to stop changing may never end under jitter

    def gain(self, fraction_bits: int) -> float:
        if fraction_bits > 23:
            return self.gain_of_double
        return self.gain_of_single if fraction_bits == 23 else self.gain_of_narrow


class Widening:
    """The arithmetic and the memory of one widened run."""

    def __init__(self, jitter: Jitter | None) -> None:
        self.jitter = jitter
        self.operations = 0
        self.results = 0  # of those operations, over all threads
        self._residuals: WeakKeyDictionary[Region, Region] = WeakKeyDictionary()
        seed = jitter.seed if jitter else 0
        # Consecutive seeds move each constant in opposite directions, so both outcomes of a tie are seen.
        self._multiplier = _multiplier(seed)
        self._multiplier_of_constants = _multiplier(seed // 2)
        self._direction = -1 if seed % 2 else 1

    # Arithmetic.

    def arithmetic(self, function: Callable[..., Lanes], dtype: np.dtype[Any], *operands: Lanes) -> Lanes:
        """Return `function` of the operands' exact values, as a widened value of `dtype`."""
        values = list(map(self._operand, operands))
        return rounded_from(self.disturbed(function(*values), dtype, operands=values), dtype)

    def result(self, exact: Lanes, dtype: np.dtype[Any], fraction_bits: int | None = None) -> Lanes:
        """Return `exact` as a widened value, where the kernel would round it to `dtype` or to `fraction_bits`."""
        return rounded_from(self.disturbed(exact, dtype, fraction_bits), dtype)

    def disturbed(
        self, exact: Lanes, dtype: np.dtype[Any], fraction_bits: int | None = None, operands: Sequence[Lanes] = ()
    ) -> Lanes:
        """Return the float64 `exact`, moved at random by about its rounding error in `dtype` if there is jitter."""
        self.operations += 1
        self.results += exact.size
        jitter = self.jitter
        if jitter is None:
            return exact
        if self.operations > jitter.most_operations:
            raise SimulationLimitError("The jittered run is far longer than the widened one.")
        limits = ml_dtypes.finfo(dtype)
        bits = min(fraction_bits or limits.nmant, jitter.most_fraction_bits)
        gain = jitter.gain(bits)
        is_exact = _fits(exact, bits)
        if operands and is_exact.any():
            is_exact = is_exact & ~_has_lost_digits(exact, operands, bits)
        if jitter.is_other_order and bits == 23:
            is_exact = is_exact & (np.rint(exact / _EXACT_STEP) == exact / _EXACT_STEP)
        size = np.maximum(np.abs(exact) * 2.0 ** -(bits + 1), float(limits.smallest_subnormal))
        # Equal terms all round one way. The widened run shows that, except in a double, which it cannot widen.
        return self._shifted(exact, np.where(is_exact, 0, gain * size), bias=1 / gain if bits > 23 else 0)

    def approximate(self, name: str, exact: Lanes) -> Lanes:
        """Return `exact` with the error of the GPU's approximate instruction `name`, if the jitter includes those."""
        if not (self.jitter and self.jitter.is_gpu):
            return exact
        # The PTX manual bounds some by an absolute error, and tanh by a relative one of 2 ** -11.
        size = np.maximum(np.abs(exact), 1) if name in ("sin", "cos", "tan", "log", "log2", "log10") else np.abs(exact)
        return self._shifted(exact, size * (2.0**-11 if name == "tanh" else 2.0**-21))

    def tensor_product(self, a: Array, b: Array, c: Array) -> Lanes:
        """Return `a @ b + c` for a tensor core. Jitter for another order adds the error of rounding each term."""
        exact = a @ b + c
        if not (self.jitter and self.jitter.is_other_order):
            return cast(Lanes, exact)
        size = np.where(exact == np.rint(exact), 0, np.sqrt((a * a) @ (b * b))) * 2.0**-23
        exact = self._shifted(exact, size * self.jitter.gain_of_single)
        # A GPU cuts off low bits there, so its errors are biased towards zero and add up.
        return np.where(size > 0, exact * (1 - 2.0**-22), exact) if self.jitter.is_gpu else exact

    def _operand(self, value: Lanes) -> Lanes:
        exact = exact_of(value)
        if not (self.jitter and self.jitter.doubts_constants) or value.dtype.itemsize == 8:
            return exact
        if not value.ndim:
            return self._moved_constant(exact, _uncertainty_of_constant(value.flat[0]))
        # A constant from a table or a branch varies by thread, so it is recognised by having no rounding error.
        if value.dtype.itemsize == 4 and (is_given := _fits(exact, 23) & ~_fits(exact, 23 - _SPARE_BITS)).any():
            return self._shifted(exact, np.where(is_given & (exact != np.rint(exact)), np.abs(exact) * 2.0**-22, 0))
        return exact

    def _moved_constant(self, exact: Lanes, uncertainty: float) -> Lanes:
        """Return the constant `exact`, moved up or down by its whole `uncertainty`."""
        return _plus(exact, np.sign(_noise(exact, self._multiplier_of_constants)) * (self._direction * uncertainty))

    def _shifted(self, exact: Lanes, most: Lanes, bias: float = 0) -> Lanes:
        """Return `exact`, moved at random by up to `most` either way, and upwards by `bias * most`."""
        share = _noise(exact, self._multiplier) * 2.0**-63
        return _plus(exact, (share + bias if bias else share) * most)

    # Memory.

    def read(self, region: Region, slots: Lanes, value: Lanes) -> Lanes:
        """Return `value`, which was read from `slots`, with the residual that is stored for them."""
        if region not in self._residuals:
            return value
        return with_residual(value, self._residuals_of(region).read(slots, _bits_type(value)))

    def write(self, region: Region, slots: Lanes, value: Lanes, mask: Mask) -> None:
        if has_residual(value) or region in self._residuals:
            residuals = self._residuals_of(region)
            residuals.refine(value.dtype.itemsize)
            residuals.write(slots, residual_of(value).view(_bits_type(value)), mask)

    def elements(self, region: Region, positions: Array) -> tuple[Array, Array]:
        """Return the elements of a global buffer at `positions`, and their residuals."""
        slots = region.slots(positions, region.dtype.itemsize)
        values = region.read(slots, region.dtype)
        if region not in self._residuals:
            return values, np.zeros_like(values)
        return values, self._residuals_of(region).read(slots, region.dtype)

    def _residuals_of(self, region: Region) -> Region:
        self._residuals[region] = region.twin(self._residuals.get(region))
        return self._residuals[region]

    def add_atomically(self, update: Update, dtype: np.dtype[Any], *arguments: Array) -> tuple[Array, Array]:
        """Return the old and new values of the atomic `update` on float64 values, with jitter in its terms."""
        addresses, current, terms = arguments
        found, left = update(addresses, current, terms, space="shared")
        if (disturbed := self.disturbed(left, dtype)) is left:
            return found, left
        return update(addresses, current, terms + np.nan_to_num(disturbed - left), space="shared")


def comparable(a: Lanes, b: Lanes) -> tuple[Lanes, Lanes]:
    """Return two float64s to compare in place of `a` and `b`. A copy that lost its residual equals its original."""
    a_residual = residual_of(a)
    b_residual = residual_of(b)
    is_copy = (a == b) & ((a_residual == 0) | (b_residual == 0))
    first = sum_of(np.asarray(a), a_residual)
    second = sum_of(np.asarray(b), b_residual)
    return first[()], where(is_copy, first, second)


def rounds_on_purpose(operands: Sequence[Lanes]) -> bool:
    """Return whether a sum has a constant too large to leave a fraction, which is a trick to round to an integer."""
    return any(
        not value.ndim and value.dtype.itemsize >= 4 and 1 <= abs(value) * np.finfo(value.dtype).eps < 2
        for value in operands
    )


def widened_operation(widening: Widening, expr: Op, usual: Callable[..., Lanes]) -> Callable[..., Lanes]:
    """Return the function for the IR operation `expr` in a widened run. `usual` is its function in other runs."""
    name = expr.name
    source = expr.args[0].dtype.numpy
    target = expr.dtype.numpy
    if name == "cast" and target in NANS and (source in NANS or source.kind in "iu"):
        return lambda value: widening.result(exact_of(value) if source in NANS else value.astype(np.float64), target)
    if source not in NANS:
        return usual
    if name == "cast":  # to an integer or a one-byte float, where the kernel means to round
        return lambda value: where(value != value, usual(value), usual(exact_of(value)))
    if name in COMPARISONS:
        return lambda a, b: usual(*comparable(a, b))
    if target not in NANS:
        return usual
    if name in ("neg", "abs", "min", "max", "floor", "ceil", "trunc", "rint"):
        return lambda *operands: rounded_from(OPERATIONS[name](*map(exact_of, operands)), target)

    def compute(*operands: Lanes) -> Lanes:
        if name in ("+", "-") and rounds_on_purpose(operands):
            return usual(*operands)
        return widening.arithmetic(OPERATIONS[name], target, *operands)

    return compute


def _multiplier(seed: int) -> Any:
    return np.random.default_rng(seed).integers(2**62, 2**63) | 1


def _noise(exact: Lanes, multiplier: Any) -> Lanes:
    """Return a random int64 for each number. Equal numbers get equal noise, so a value computed twice equals itself."""
    mixed = exact.view(np.int64) * multiplier
    mixed ^= mixed >> 32
    mixed *= multiplier
    return cast(Lanes, mixed)


def _plus(exact: Lanes, shift: Lanes) -> Lanes:
    """Return `exact + shift`, but leave infinities, NaNs and the sign of a zero unchanged."""
    return np.where(np.isfinite(shift) & (shift != 0), exact + shift, exact)[()]


def _fits(exact: Lanes, fraction_bits: int) -> Lanes:
    """Return whether a float64 fits in `fraction_bits`. One that uses its lowest bits never does, even as a double."""
    return cast(Lanes, exact.view(np.uint64) << np.uint64(12 + min(fraction_bits, 40)) == 0)


def _has_lost_digits(exact: Lanes, operands: Sequence[Lanes], fraction_bits: int) -> Lanes:
    """Return whether a result only looks exact because float64 rounds too, as 1 + 1e-17 and tanh(20.1) do."""
    has_long_operand = functools.reduce(np.logical_or, (~_fits(value, fraction_bits) for value in operands))
    cancels = len(operands) == 2 and np.abs(operands[0]) == np.abs(operands[1])  # as x / x does
    return cast(Lanes, has_long_operand & (exact != 0) & np.logical_not(cancels))


@functools.lru_cache(maxsize=1024, typed=True)
def _uncertainty_of_constant(value: Any) -> float:
    """Return how far the number that a kernel's author meant may be from the constant `value`."""
    limits = ml_dtypes.finfo(value.dtype)
    spare = min(_SPARE_BITS, limits.nmant // 2)
    if not np.isfinite(value) or value == np.rint(value) or not int(value.view(_bits_type(value))) % 2**spare:
        return 0.0
    digits, _, exponent = np.format_float_scientific(np.float32(value)).lstrip("-").replace(".", "").partition("e")
    last_digit = 10.0 ** (int(exponent) - len(digits) + 1) if len(digits) >= _ABBREVIATED_DIGITS else 0
    ulps = _CONSTANT_ULPS if value.itemsize == 4 else 0.5  # a narrower one was computed in float32, and rounded once
    return max(ulps * float(limits.eps) * abs(float(value)), _SHARE_OF_LAST_DIGIT * last_digit)


def _bits_type(value: Lanes) -> np.dtype[Any]:
    return np.dtype(f"u{value.dtype.itemsize}")
