"""Avoid reporting findings that are caused by the random values of arrays which a call leaves out.

Integers that are used directly as indices are drawn in range. Where a finding's address, divisor or condition depends
on seeded values in some other way, the caller is asked for those arrays.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernelviz.errors import ArgumentError
from kernelviz.ir.expr import Interval
from kernelviz.program.program import Program
from kernelviz.program.seeded_inputs import seeded_indices
from kernelviz.sim.data_flow import Form, Memory, Term, Use
from kernelviz.sim.machine.findings import Finding
from kernelviz.sim.machine.index_checks import names_an_axis
from kernelviz.sim.machine.sources import ArraySource, SeededRandom

Values = Mapping[str, Any]  # an `ArraySource` for each array, and a number for each scalar

_ADDRESS_FINDINGS = ("out-of-bounds", "misaligned", "race", "uninitialized", "unfinished-copy")
# For each other kind of finding: the use of a value that causes it, and what a message calls that value.
_VALUE_FINDINGS = {
    "division-by-zero": ("divide", "a divisor"),
    "step-limit": ("repeat", "the end of the loop"),
    "assert": ("assert", "a condition"),
}


@dataclass(frozen=True)
class _Indexing:
    """An access whose index has an array's element as a term."""

    use: Use
    memory: Memory
    term: Term

    @property
    def steps(self) -> set[int]:
        """The strides, in bytes, of the address's other terms."""
        form = self.use.form
        return {*form.strides, *(term.factor for term in form.terms if term != self.term)}

    @property
    def values(self) -> Interval:
        """The range of values that keep the index on its axis, or within its part of a flat array."""
        shape = self.memory.shape
        factor = self.term.factor
        offset = self.use.form.constant
        rows = [self.memory.element_size * math.prod(shape[axis:]) for axis in range(len(shape))]
        whole = self.memory.element_size * math.prod(shape)
        span = min((step for step in (*rows, *self.steps) if factor < step < whole), default=whole)
        within = offset if offset < 0 else offset % max(span, 1)
        return Interval(max(-(within // factor), 0), (span - within - 1) // factor)


def indices_in_range(program: Program, values: Values) -> dict[str, ArraySource]:
    """Return new contents, by name, for the seeded arrays that the program uses as indices."""
    seeded = {name: value for name, value in values.items() if isinstance(value, SeededRandom)}
    # An algorithm's inputs are seeded from its formulas.
    if program.algorithm or not any(source.dtype.kind in "iu" for source in seeded.values()):
        return {}
    uses = program.value_uses(values)
    divisors = {array for use in uses if use.action == "divide" for array in use.form.arrays}
    changed: dict[str, ArraySource] = {}
    for name, indexings in _indexings(uses).items():
        low = max(indexing.values.low for indexing in indexings)
        high = min(np.iinfo(seeded[name].dtype).max, *(indexing.values.high for indexing in indexings))
        if low <= high:
            bounds = Interval(max(low, min(1, high)) if name in divisors else low, high)
            changed[name] = seeded_indices(seeded[name], bounds, are_distinct=bool(_scattered_to(indexings)))
    return changed


def findings_to_report(program: Program, values: Values, findings: Sequence[Finding]) -> list[Finding]:
    """Return the findings that seeded values do not explain.

    Raises ArgumentError, naming the arrays to pass, if every finding may be due to seeded values.
    """
    is_seeded = any(isinstance(value, SeededRandom) for value in values.values())
    if not is_seeded or not any(finding.kind in (*_ADDRESS_FINDINGS, *_VALUE_FINDINGS) for finding in findings):
        return list(findings)
    uses = program.value_uses(values)
    causes = [_seeded_causes(finding, uses, values) for finding in findings]
    if findings[0].kind == "step-limit" and causes[0]:  # still a finding: the loop is endless on these values
        hint = f"The loop depends on the seeded values of {', '.join(sorted(causes[0]))}: it may end on real ones."
        return [replace(findings[0], message=f"{findings[0].message}\n{hint}")]
    if own := [finding for finding, arrays in zip(findings, causes, strict=True) if not arrays]:
        return own
    names = [name for name in values if name in causes[0]]
    _, part = _VALUE_FINDINGS.get(findings[0].kind, (None, "an address"))
    raise ArgumentError(
        f"The kernel needs real values for {', '.join(names)}: {part} on {findings[0].place} depends on them, and "
        "the seeded random ones do not suit it. Pass them to this call, or once with with_args(). "
        f"With the seeded values: {findings[0].message}"
    )


def _indexings(uses: Sequence[Use]) -> dict[str, list[_Indexing]]:
    """Return the accesses that use an array's elements directly as indices, by the name of that array."""
    found: dict[str, list[_Indexing]] = defaultdict(list)
    for use in uses:
        for term in use.form.terms if use.is_access else ():
            if term.array not in use.form.mixed:
                found[term.array] += [_Indexing(use, memory, term) for memory in use.form.memories]
    return {name: indexings for name, indexings in found.items() if indexings}


def _scattered_to(indexings: Sequence[_Indexing]) -> set[Memory]:
    """Return the memories in which the indices only choose where to store, so that equal ones would collide."""
    stored = {indexing.memory for indexing in indexings if indexing.use.action == "store"}
    return stored - {indexing.memory for indexing in indexings if indexing.use.action != "store"}


def _seeded_causes(finding: Finding, uses: Sequence[Use], values: Values) -> set[str]:
    """Return the names of the seeded arrays whose values could alone have caused `finding`."""
    if finding.kind in _VALUE_FINDINGS:
        site = _VALUE_FINDINGS[finding.kind][0], finding.line
        return {array for use in uses if (use.action, use.line) == site for array in use.form.arrays}
    if finding.kind not in _ADDRESS_FINDINGS:
        return set()
    # An undefined value comes from the read at its other line, unless a seeded index misled the stores before that.
    lines = {finding.line, finding.other_line}
    accesses = [
        use
        for use in uses
        if use.is_access and _may_address(use.form, finding.buffer)
        if use.line in lines or (finding.kind, use.action) == ("uninitialized", "store")
    ]
    causes = {array for use in accesses for array in use.form.mixed | use.form.deciding}
    for name, indexings in _indexings(accesses).items():
        if any(_is_due_to_values(finding, indexing, indexings, values[name]) for indexing in indexings):
            causes.add(name)
    return causes


def _may_address(form: Form, buffer: str | None) -> bool:
    return buffer is None or any(memory.name == buffer for memory in form.memories)


def _is_due_to_values(
    finding: Finding, indexing: _Indexing, together: Sequence[_Indexing], source: SeededRandom
) -> bool:
    """Return whether other values of an array that is used directly as an index could avoid the finding."""
    factor = indexing.term.factor
    memory = indexing.memory
    if factor in indexing.steps:  # such as `X[starts[t] + j]`, where the range of `starts` is not that of an axis
        return True
    if finding.kind == "out-of-bounds":
        # No one range suits an array that indexes two tables, as in `id < n ? A[id] : B[id - n]`.
        is_in_range = Interval(int(source.low), int(source.high) - 1).within(*indexing.values)
        return not is_in_range or (not names_an_axis(finding) and any(step < factor for step in indexing.steps))
    if finding.kind == "race":
        # Where there are more indices than places, as in a histogram, an update that is not atomic races on any data.
        could_be_distinct = source.size <= indexing.values.high - indexing.values.low + 1
        is_collision = all(other.use.action != "atomic" for other in together) and finding.line == finding.other_line
        return is_collision and (could_be_distinct or memory in _scattered_to(together))
    return finding.kind == "misaligned" or (finding.kind == "uninitialized" and indexing.use.action != "atomic")
