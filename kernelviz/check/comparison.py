"""Compare the elements that a kernel wrote with the expected ones, and report the result."""

from __future__ import annotations

import math
import numbers
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from kernelviz.check.expectation import ByAlgorithm, ByFunction
from kernelviz.check.tolerance import difference
from kernelviz.check.widened_runs import ArrayPart, CheckedRun, Member, member_of, with_complex_as_struct
from kernelviz.errors import ArgumentError, WrongResultError, counted
from kernelviz.ir.bits import packed_type
from kernelviz.sim.machine.lanes import Array

Status: TypeAlias = Literal["ok", "sampled", "unchecked"]

_COMPARED_AT_ONCE = 2**20
_NEAR_MISS_RATIO = 30  # of a wrong element's difference to the allowed one
_NEAR_MISS_SIZE = 1e-6  # what a float32 formula may lose where terms near 1 cancel

_UNINFORMATIVE = (
    "Every element of {} is NaN in the reference too, or could round to anything, so it shows nothing. Give "
    "with_args() other inputs."
)


@dataclass(frozen=True, repr=False)
class CheckResult:
    """The result of a check that found nothing wrong. A wrong value raises WrongResultError instead.

    The result is true only if `status` is "ok".

    Attributes:
        device: The name of the GPU that ran the kernel, or None for the simulator.
        blocks: The number of blocks that ran, over all launches.
        total_blocks: The number of blocks that the launches have.
        elements: The number of elements that were compared.
        max_error: The largest difference from the reference, or NaN if nothing was compared.
        status: "ok" if the kernel matches its reference, "sampled" if too few blocks ran to tell, or "unchecked" if no
            values could be compared.
        allowed: The difference that was allowed at the element with the largest one.
        max_error_at: The element with the largest difference, such as "C[3, 5]".
        note: What was left out of the check, and why.

    Example:
        >>> result = kv.examples.vector_add(1000).build().check()
        >>> result.status, result.blocks, result.elements
        ('ok', 4, 1000)
    """

    device: str | None
    blocks: int
    total_blocks: int
    elements: int
    max_error: float
    status: Status = "ok"
    allowed: float = math.nan
    max_error_at: str = ""
    note: str = ""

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
    """A tolerance that the user gave: an element may differ by `atol + rtol * abs(expected)`."""

    rtol: float
    atol: float


def given_tolerance(rtol: Any, atol: Any) -> GivenTolerance | None:
    """Return the tolerance for `rtol=` and `atol=`, or None if neither is given. A missing one is 0."""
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
    is_written: Array | None = None  # for each position; None if all were written, or if that cannot be seen
    starts_undefined: bool = False  # then an element that was never written is wrong, whatever it holds
    is_intermediate: bool = False


class Evidence(NamedTuple):
    """The outputs of one run, with what is expected of them. It has no outputs if nothing can be compared."""

    run: CheckedRun
    status: Status  # what the run shows if every output matches
    note: str = ""
    outputs: Iterable[Output] = ()
    expectation: ByAlgorithm | ByFunction | None = None


class _Difference(NamedTuple):
    size: float
    allowed: float
    element: str


def compare(runs: Iterable[Evidence], tolerance: GivenTolerance | None, total_blocks: int) -> CheckResult:
    """Compare each output of each run with its expectation. Raise WrongResultError at the first that is wrong."""
    device = None
    status: Status = "ok"
    blocks = 0
    elements = 0
    differences: list[_Difference] = []
    uninformative = []
    notes = []
    for run, run_status, note, outputs, expectation in runs:
        device = run.device
        blocks += sum(map(len, run.blocks.values()))
        notes.append(note)
        if run_status != "ok":
            status = run_status
        for output in (output for output in outputs if len(output.positions)):
            assert expectation
            structs = output._replace(values=with_complex_as_struct(output.values))
            members = list(_members(structs.values.dtype))
            found = [one for member in members for one in _compare_member(structs, member, expectation, tolerance)]
            differences += found
            elements += len(output.positions) * len(members)
            if not found and not output.is_intermediate:
                uninformative.append(output.name)
    if uninformative:
        status = "unchecked" if status == "ok" else status
        notes.insert(0, _UNINFORMATIVE.format(uninformative[0]))
    size, allowed, element = max(differences, key=lambda one: one.size, default=(math.nan, math.nan, ""))
    note = " ".join(filter(None, dict.fromkeys(notes)))
    return CheckResult(device, blocks, total_blocks, elements, size, status, allowed, element, note)


def _compare_member(
    output: Output, member: Member, expectation: ByAlgorithm | ByFunction, tolerance: GivenTolerance | None
) -> list[_Difference]:
    """Compare one number of each element, a chunk at a time. Return the largest difference in each chunk.

    A chunk has none if each of its expected values is NaN, or is allowed any difference.
    """
    largest = []
    wrong_count = 0
    first_wrong = ""
    for start in range(0, len(output.positions), _COMPARED_AT_ONCE):
        chunk = slice(start, start + _COMPARED_AT_ONCE)
        positions = _as_array(output.positions[chunk])
        part = ArrayPart(output.name, member, positions)
        actual = member_of(output.values[chunk], member)
        expected, allowed = _expected_and_allowed(expectation, tolerance, part, actual)
        size = difference(actual, expected)
        is_wrong = ~((size == 0) | (size <= allowed) | np.isposinf(allowed))
        is_written = np.ones(len(positions), bool) if output.is_written is None else output.is_written[chunk]
        if output.starts_undefined:
            is_wrong |= ~is_written
        wrong_count += int(is_wrong.sum())
        if not first_wrong and is_wrong.any():
            at = is_wrong.argmax()
            first_wrong = _element_text(output, positions[at], member)
            first_wrong += _mistake_text(output, actual[at], expected[at], allowed[at], is_written[at])
            is_near_miss = allowed[at] > 0 and size[at] < max(_NEAR_MISS_RATIO * allowed[at], _NEAR_MISS_SIZE)
            if is_near_miss and is_written[at] and tolerance is None and (advice := expectation.advice(part)):
                first_wrong += f" {advice}"
        is_informative = (expected == expected) & ~np.isposinf(allowed)
        at = np.where(is_informative, size, -1).argmax()
        if is_informative[at]:
            element = _element_text(output, positions[at], member)
            largest.append(_Difference(float(size[at]), float(allowed[at]), element))
    if first_wrong:
        unit = " These are its bytes, each with two 4-bit values." if packed_type(output.values.dtype) else ""
        raise WrongResultError(
            f"{output.name}{_member_text(member)} differs from NumPy in {wrong_count:,} of "
            f"{counted(len(output.positions), 'element')}. The first is {first_wrong}{unit}"
        )
    return largest


def _expected_and_allowed(
    expectation: ByAlgorithm | ByFunction, tolerance: GivenTolerance | None, part: ArrayPart, actual: Array
) -> tuple[Array, Array]:
    """Return the expected value of each element, and the difference that it is allowed."""
    if tolerance is None:
        expected, allowed = expectation.estimate(part, actual)
    else:
        expected = expectation.values(part)
        size = np.abs(expected.astype(np.float64))
        allowed = tolerance.atol + tolerance.rtol * np.where(np.isfinite(size), size, 0)
    return expected, np.broadcast_to(allowed, actual.shape)


def _mistake_text(output: Output, actual: Any, expected: Any, allowed: float, is_written: bool) -> str:
    """Return what follows the name of a wrong element in the message."""
    has_spare_digits = expected.dtype == np.float64 and actual.dtype.itemsize <= 4 and actual.dtype.kind not in "iu"
    wanted = float(f"{expected:.9g}") if has_spare_digits else expected
    if actual.dtype.kind == "f":
        actual = float(str(actual))  # the same digits, laid out as the expected value is: 4194303.0, not 4.194303e+06
    if is_written:
        within = f", to within {allowed:.2g}" if allowed and math.isfinite(expected) else ""
        return f" = {actual!s}, where {wanted!s} was expected{within}."
    holds = "" if output.starts_undefined else f" is still {actual!s}, and"
    return f", which was never written. It{holds} should be {wanted!s}."


def _members(dtype: np.dtype[Any]) -> Iterator[Member]:
    """Yield the path to each number in an element of this type."""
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
