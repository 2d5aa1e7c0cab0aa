"""The notes that findings put under lines of code."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from kernelviz.sim.machine.findings import Finding

_OTHER_SIDES = {"race": "The other side of the race at {}.", "unfinished-copy": "This copy is still in flight at {}."}


def finding_notes(
    findings: Sequence[Finding],
    describe: Callable[[Finding], str],
    row_of: Callable[[int], int | None] = lambda line: line,
) -> dict[int, str]:
    """Return the note under each row of a listing. `row_of` gives the row for a line of CUDA, if it has one."""
    notes: dict[int | None, list[str]] = {}
    for finding in findings:
        notes.setdefault(row_of(finding.line), []).append(describe(finding))
    for finding in findings:
        if finding.kind in _OTHER_SIDES and finding.other_line:
            notes.setdefault(row_of(finding.other_line), [_OTHER_SIDES[finding.kind].format(finding.place)])
    return {row: "\n".join(dict.fromkeys(texts)) for row, texts in notes.items() if row}
