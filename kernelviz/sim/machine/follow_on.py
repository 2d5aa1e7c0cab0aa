"""Leave out the findings that only follow from another, so that a learner reads one for each fault."""

from __future__ import annotations

from collections.abc import Sequence

from kernelviz.sim.machine.findings import Finding

# After these, an array lacks what a dropped store would have put there.
_DROPS_ACCESSES = ("out-of-bounds", "misaligned", "tensor-core")


def without_follow_ons(findings: Sequence[Finding]) -> list[Finding]:
    """`findings`, in the order that they were made, without those that mending another would remove."""
    return [
        finding
        for position, finding in enumerate(findings)
        if not any(_follows(finding, earlier) for earlier in findings[:position])
        and not any(_is_read_too_early(finding, other) for other in findings)
    ]


def _is_read_too_early(finding: Finding, other: Finding) -> bool:
    """A read that races with the first write may come before it. The race is then found second."""
    return finding.kind == "uninitialized" and other.kind == "race" and finding.buffer == other.buffer


def _follows(finding: Finding, earlier: Finding) -> bool:
    same_buffer = finding.buffer is not None and finding.buffer == earlier.buffer
    match finding.kind, earlier.kind:
        case "uninitialized", "uninitialized":
            return same_buffer or (finding.buffer, finding.other_line) == (earlier.buffer, earlier.other_line)
        case "uninitialized", _:
            return same_buffer and earlier.kind in (*_DROPS_ACCESSES, "unfinished-copy")
        case "out-of-bounds", "out-of-bounds":
            return same_buffer and (finding.element, finding.threads) == (earlier.element, earlier.threads)
        case "race" | "unfinished-copy", "unfinished-copy":
            return same_buffer
        case "race", "divergent-barrier":
            return True
        case "divergent-barrier", "divergent-barrier":
            return finding.threads == earlier.threads
        case "shuffle", "shuffle":
            return finding.other_line is not None and finding.other_line in (earlier.line, earlier.other_line)
    return False
