"""Compare the elements that a kernel left with those expected, and say what was found."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from kernelviz.check.rounding import Member, member_of, with_complex_as_struct
from kernelviz.check.tolerance import ByAlgorithm, ByFunction
from kernelviz.errors import ArgumentError, WrongResultError, counted
from kernelviz.ir.bits import packed_type
from kernelviz.sim.machine.lanes import Array

Status: TypeAlias = Literal["ok", "sampled", "unchecked"]

_COMPARED_AT_ONCE = 2**20
_NEAR = 30  # times what an element was allowed
_SMALL = 1e-6  # what a float32 formula may lose where terms near 1 cancel


@dataclass(frozen=True, repr=False)
class CheckResult:
    """A check that found nothing wrong. It is true only if `status` is "ok". A difference raises WrongResultError.

    "sampled" means that only some blocks ran, and "unchecked" that no values could be compared.
    """

    device: str | None  # the GPU that ran the kernel, or None for the simulator
    blocks: int
    total_blocks: int
    elements: int  # how many were compared
    max_error: float  # the largest difference
    status: Status = "ok"
    allowed: float = math.nan  # at the element with the largest difference
    max_error_at: str = ""  # that element, such as "C[3, 5]"
    note: str = ""  # what was left out, and why

    def __bool__(self) -> bool:
        return self.status == "ok"

    def __repr__(self) -> str:
        return " ".join(self._sentences())

    def _repr_html_(self) -> str:
        from kernelviz.scenes.code import verdict_html

        heading, *details = self._sentences()
        return verdict_html(heading, " ".join(details), is_good=bool(self))

    def _sentences(self) -> Iterator[str]:
        ran = f"on {self.device or 'the simulator'}: {self.blocks:,} of {counted(self.total_blocks, 'block')}"
        if self.status == "ok":
            yield f"Matches NumPy {ran}, {counted(self.elements, 'element')}."
            if self.blocks < self.total_blocks:
                yield "The schedule is large, so its blocks were sampled."
        elif self.status == "unchecked":
            yield f"Ran {ran}. The values are unchecked."
        else:
            yield f"Only sampled {ran}. The rest are unchecked."
            if self.elements:
                yield f"Nothing is wrong in the {counted(self.elements, 'element')} that the sample wrote."
        if self.max_error_at and self.status != "unchecked":
            at = f", at {self.max_error_at}" if self.max_error else ""
            yield f"The largest difference is {self.max_error:.2g}{at}, where {self.allowed:.2g} was allowed."
        if self.note:
            yield self.note


class GivenTolerance(NamedTuple):
    """The user's own: an element may be `atol + rtol * abs(expected)` away."""

    rtol: float
    atol: float


def given_tolerance(rtol: Any, atol: Any) -> GivenTolerance | None:
    """Return None if neither is given. If one is, the other is 0."""
    if rtol is None and atol is None:
        return None
    return GivenTolerance(_tolerance_number(rtol, "rtol"), _tolerance_number(atol, "atol"))


def _tolerance_number(value: Any, name: str) -> float:
    number = value.item() if getattr(value, "shape", None) == () else value
    if number is None:
        return 0.0
    if isinstance(number, bool) or not isinstance(number, numbers.Real) or not 0 <= float(number) < math.inf:
        raise ArgumentError(f"{name}= takes a finite number that is 0 or more, such as 1e-3, not {value!r}.")
    return float(number)


class Output(NamedTuple):
    """Elements of an array, as a run left them."""

    name: str
    shape: tuple[int, ...]
    positions: Array | range  # row-major and ascending
    values: Array
    is_written: Array | None = None  # for each of them; None if all were, or if that cannot be seen
    starts_undefined: bool = False  # then an element that was never written is wrong, whatever it holds
    is_intermediate: bool = False


class _Difference(NamedTuple):
    size: float
    allowed: float
    element: str


class Comparison:
    """Compares one output after another, and raises WrongResultError at the first that is wrong."""

    def __init__(self, tolerance: GivenTolerance | None) -> None:
        self._tolerance = tolerance
        self._elements = 0
        self._largest: _Difference | None = None
        self._untold: list[str] = []  # for each output that had nothing to compare, the reason

    def add(self, output: Output, expectation: ByAlgorithm | ByFunction) -> None:
        if not len(output.positions):
            return
        values = with_complex_as_struct(output.values)
        output = output._replace(values=values)
        telling = sum(self._compare(output, member, expectation) for member in _members(values.dtype))
        if not telling and not output.is_intermediate:
            self._untold.append(
                f"Every element of {output.name} is NaN in the reference too, or could round to anything, so it shows "
                "nothing. Give with_args() other inputs."
            )

    def result(self, device: str | None, blocks: int, total_blocks: int, status: Status, note: str = "") -> CheckResult:
        if self._untold and status == "ok":
            status = "unchecked"
        size, allowed, element = self._largest or _Difference(math.nan, math.nan, "")
        note = " ".join(filter(None, [*self._untold[:1], note]))
        return CheckResult(device, blocks, total_blocks, self._elements, size, status, allowed, element, note)

    def _compare(self, output: Output, member: Member, expectation: ByAlgorithm | ByFunction) -> int:
        """Compare one number of each element, and return how many of them were held to a value."""
        telling = 0
        wrong_count = 0
        first_wrong = ""
        for start in range(0, len(output.positions), _COMPARED_AT_ONCE):
            part = slice(start, start + _COMPARED_AT_ONCE)
            positions = _as_array(output.positions[part])
            actual = member_of(output.values[part], member)
            expected, allowed = self._expect(expectation, output.name, member, positions, actual)
            difference = _difference(actual, expected)
            is_wrong = ~((difference == 0) | (difference <= allowed) | np.isposinf(allowed))
            is_written = np.ones(len(positions), bool) if output.is_written is None else output.is_written[part]
            if output.starts_undefined:
                is_wrong |= ~is_written
            if not first_wrong and is_wrong.any():
                at = int(is_wrong.argmax())
                element = _element_text(output, positions[at], member)
                first_wrong = _mistake(
                    element, actual[at], expected[at], allowed[at], is_written[at], output.starts_undefined
                )
                is_near = is_written[at] and difference[at] < max(_NEAR * allowed[at], _SMALL) and allowed[at] > 0
                if is_near and self._tolerance is None and (advice := expectation.advice(output.name, member)):
                    first_wrong += f" {advice}"
            wrong_count += int(is_wrong.sum())
            is_telling = (expected == expected) & ~np.isposinf(allowed)
            telling += int(is_telling.sum())
            at = int(np.where(is_telling, difference, -1).argmax())
            if is_telling[at] and (self._largest is None or difference[at] > self._largest.size):
                element = _element_text(output, positions[at], member)
                self._largest = _Difference(float(difference[at]), float(allowed[at]), element)
        if first_wrong:
            unit = " These are its bytes, each with two 4-bit values." if packed_type(output.values.dtype) else ""
            raise WrongResultError(
                f"{output.name}{_member_text(member)} differs from NumPy in {wrong_count:,} of "
                f"{counted(len(output.positions), 'element')}. The first is {first_wrong}{unit}"
            )
        self._elements += len(output.positions)
        return telling

    def _expect(
        self, expectation: ByAlgorithm | ByFunction, name: str, member: Member, positions: Array, actual: Array
    ) -> tuple[Array, Array]:
        """The expected values, and the difference that each is allowed."""
        if self._tolerance is None:
            expected, allowed = expectation.estimate(name, member, positions, actual)
        else:
            expected = expectation.values(name, member, positions)
            size = np.abs(expected.astype(np.float64))
            allowed = self._tolerance.atol + self._tolerance.rtol * np.where(np.isfinite(size), size, 0)
        return expected, np.broadcast_to(allowed, positions.shape)


def _difference(actual: Array, expected: Array) -> Array:
    """0 where both are NaN or the same infinity, and NaN where only one is NaN."""
    are_integers = actual.dtype.kind in "iub" and expected.dtype.kind in "iub"
    with np.errstate(all="ignore"):
        got = actual.astype(np.float64)
        wanted = expected.astype(np.float64, copy=False)
        if are_integers:  # distinct 64-bit integers can be equal as floats
            return np.where(actual == expected, 0, np.maximum(np.abs(got - wanted), 1))
        return np.where((got == wanted) | (np.isnan(got) & np.isnan(wanted)), 0, np.abs(got - wanted))


def _mistake(element: str, actual: Any, expected: Any, allowed: float, is_written: bool, starts_undefined: bool) -> str:
    """What is wrong with one element."""
    has_spare_digits = expected.dtype == np.float64 and actual.dtype.itemsize <= 4 and actual.dtype.kind not in "iu"
    wanted = float(f"{expected:.9g}") if has_spare_digits else expected
    if actual.dtype.kind == "f":
        actual = float(str(actual))  # the same digits, laid out as the expected value is: 4194303.0, not 4.194303e+06
    if is_written:
        within = f", to within {allowed:.2g}" if allowed and math.isfinite(expected) else ""
        return f"{element} = {actual!s}, where {wanted!s} was expected{within}."
    holds = "" if starts_undefined else f" is still {actual!s}, and"
    return f"{element}, which was never written. It{holds} should be {wanted!s}."


def _members(dtype: np.dtype[Any]) -> Iterator[Member]:
    if dtype.names:
        for field in dtype.names:
            yield from ((field, *rest) for rest in _members(dtype[field]))
    elif dtype.shape:
        for index in np.ndindex(dtype.shape):
            yield from ((*index, *rest) for rest in _members(dtype.base))
    else:
        yield ()


def _as_array(positions: Array | range) -> Array:
    return np.arange(positions.start, positions.stop) if isinstance(positions, range) else positions


def _element_text(output: Output, position: int, member: Member) -> str:
    index = f"[{', '.join(map(str, np.unravel_index(position, output.shape)))}]" if output.shape else ""
    return f"{output.name}{index}{_member_text(member)}"


def _member_text(member: Member) -> str:
    return "".join(f".{step}" if isinstance(step, str) else f"[{step}]" for step in member)
