"""Compare values with their reference, and say what a check found."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from kernelviz.errors import WrongResultError, counted
from kernelviz.ir.bits import packed_type
from kernelviz.sim.lanes import Array
from kernelviz.sim.reference import Estimate


@dataclass(frozen=True, repr=False)
class CheckResult:
    """A check that passed. One that fails raises WrongResultError."""

    device: str | None  # the GPU that ran the kernel, or None for the simulator
    blocks: int
    total_blocks: int
    elements: int  # how many were compared
    max_error: float
    status: Literal["ok", "unchecked"] = "ok"  # "unchecked" if there was no reference to compare with

    def __repr__(self) -> str:
        which = f"{self.blocks:,} of {counted(self.total_blocks, 'block')}"
        where = self.device or "the simulator"
        if self.status == "unchecked":
            return (
                f"Ran on {where}: {which}. The values are unchecked; give with_args(..., reference=) a NumPy function."
            )
        return f"Matches NumPy on {where}: {which}, {counted(self.elements, 'element')}."


def compare(name: str, shape: tuple[int, ...], positions: Array, actual: Array, expected: Estimate) -> Array:
    """Each element's error. Raises if one is beyond what rounding explains."""
    with np.errstate(all="ignore"):
        is_integer = actual.dtype.kind in "iub" and expected.value.dtype.kind in "iub"
        got = actual if is_integer else actual.astype(np.float64)
        same = (got == expected.value) | ((got != got) & (expected.value != expected.value))
        # Distinct 64-bit integers can be equal as floats.
        error = np.where(same, 0, np.maximum(np.abs(got.astype(np.float64) - expected.value), float(is_integer)))
        wrong = ~(same | (error <= expected.error) | np.isposinf(expected.error))
    if wrong.any():
        first = int(wrong.argmax())
        index = ", ".join(str(i) for i in np.unravel_index(positions[first], shape)) if shape else "()"
        unit = " These are its bytes, each with two 4-bit values." * bool(packed_type(actual.dtype))
        raise WrongResultError(
            f"{name} differs from NumPy in {np.count_nonzero(wrong):,} of {counted(len(wrong), 'element')}. "
            f"The first is {name}[{index}] = {got[first]!s}, where {expected.value[first]!s} was expected, to within "
            f"{np.broadcast_to(expected.error, wrong.shape)[first]:.2g}.{unit}"
        )
    return error


def passed(device: str | None, blocks: int, total: int, errors: Iterable[Array]) -> CheckResult:
    parts = [(len(error), float(np.max(error, initial=0, where=np.isfinite(error)))) for error in errors]
    return CheckResult(device, blocks, total, sum(count for count, _ in parts), max(largest for _, largest in parts))
