"""Checks of integer arithmetic that both front ends make: an index is within its axis, and a divisor is not zero."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kernelviz.ir.expr import Const, Expr, Op
from kernelviz.sim.machine.findings import Finding
from kernelviz.sim.machine.lanes import Lanes, Mask, both
from kernelviz.sim.machine.local import LocalBuffer
from kernelviz.sim.machine.machine import Machine
from kernelviz.sim.machine.memory import Region
from kernelviz.sim.machine.poison import Poisoned, RegisterValue, plain

# An access with a reported index is moved this far before its buffer, so that it is skipped but stays aligned.
BEFORE_THE_BUFFER = 1024


class Subscript(NamedTuple):
    """An index along one axis of an array, with that axis's extent."""

    value: RegisterValue
    extent: Lanes
    axis: int
    is_inside: bool = False  # it indexes a part of the buffer, such as a struct's member


def outside_axis(index: RegisterValue, extent: Lanes, mask: Mask) -> Lanes | None:
    """Return the threads in `mask` whose int64 index is not in `range(extent)`, or None if there are none.

    An undefined index is skipped here, because the access reports it.
    """
    if type(index) is Poisoned:
        return outside_axis(index.value, extent, both(mask, index.origin == 0))
    if not index.ndim and not extent.ndim and 0 <= index.item() < extent.item():
        return None
    outside = index.view(np.uint64) >= extent.view(np.uint64)
    if not np.count_nonzero(outside):
        return None
    outside = both(mask, outside)
    return outside if outside.any() else None


def report_subscript(
    machine: Machine, buffer: Region | LocalBuffer, subscript: Subscript, offset: int, place: tuple[int, int], line: int
) -> None:
    """Report the index of the thread at `place`, which leads to `offset` bytes from the buffer's start."""
    index, extent = (int(machine.batch.pick(plain(value), place)) for value in (subscript.value, subscript.extent))
    array = f"an array inside {buffer.name}" if subscript.is_inside else buffer.name
    text = (
        f"uses index {index} on axis {subscript.axis} of {array}, whose extent is {extent}. "
        "Guard the access, or check its indices and their order."
    )
    size = buffer.element_size if isinstance(buffer, LocalBuffer) else buffer.dtype.itemsize
    machine.reporter.add("out-of-bounds", line, place, text, buffer=buffer.name, element=offset // size)


def names_an_axis(finding: Finding) -> bool:
    """Return whether `finding` is about an index outside one axis, not an address outside the whole array."""
    return finding.kind == "out-of-bounds" and " on axis " in finding.message


def check_divisor(machine: Machine, divisor: RegisterValue, mask: Mask, line: int) -> None:
    """Report an integer divisor that is 0 for a thread in `mask`. An undefined one only makes the result undefined."""
    if type(divisor) is Poisoned:
        mask = both(mask, divisor.origin == 0)
        divisor = divisor.value
    if (np.count_nonzero(divisor) == divisor.size) if divisor.ndim else divisor:
        return
    if (by_zero := both(mask, divisor == 0)).any():
        text = "divides an integer by zero. A GPU continues with an unspecified value: guard the division."
        machine.reporter.add("division-by-zero", line, machine.batch.first_of(by_zero), text)


def may_divide_by_zero(expr: Expr) -> bool:
    """Return whether `expr` is an integer quotient or remainder whose divisor is not a nonzero constant."""
    if type(expr) is not Op or expr.name not in ("//", "%", "quotient", "remainder") or expr.dtype.is_float:
        return False
    divisor = expr.args[1]
    return not (type(divisor) is Const and divisor.value)
