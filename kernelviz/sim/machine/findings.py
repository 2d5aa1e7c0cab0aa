"""The bugs that the simulator reports, and the rules that leave one finding for each bug."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

Kind = Literal[
    "race",
    "out-of-bounds",
    "misaligned",
    "uninitialized",
    "divergent-barrier",
    "shuffle",
    "step-limit",
    "assert",
    "tensor-core",
    "unfinished-copy",
    "division-by-zero",
    "constant-store",
]

# After one of these, an array lacks what the skipped store would have written.
_SKIPS_STORES = ("out-of-bounds", "misaligned", "tensor-core", "unfinished-copy")


@dataclass(frozen=True)
class Finding:
    """A bug that the simulator found in a kernel.

    Each bug is reported once for its line, at the first thread that showed it. `Trace.findings` and
    `KernelFault.findings` are lists of these.

    Args:
        kind: The kind of bug, such as "race", "out-of-bounds" or "uninitialized".
        line: The line of the kernel's CUDA source, counted from 1.
        message: What happened, and how to fix it.
        threads: The (block number, thread number) of each thread that the message names.
        buffer: The name of the array involved, if there is one.
        element: A flat index into `buffer`.
        other_line: The line of the other access of a race, of an unfinished copy, or where an undefined value arose.
        python_line: For a script, the line of its file or cell that `line` comes from.

    Example:
        >>> @kv.script
        ... def fill(x: kv.array(31)):
        ...     for i in kv.thread_binding(32, "threadIdx.x"):
        ...         x[i] = 1
        >>> finding = fill.simulate(strict=False).findings[0]
        >>> finding.kind, finding.buffer, finding.threads
        ('out-of-bounds', 'x', ((0, 31),))
    """

    kind: Kind
    line: int
    message: str
    threads: tuple[tuple[int, int], ...] = ()
    buffer: str | None = None
    element: int | None = None
    other_line: int | None = None
    python_line: int | None = None

    @property
    def place(self) -> str:
        """The line as the kernel's author counts it: "line 7" of CUDA source, or "Python line 9" of a script."""
        return f"line {self.line}" if self.python_line is None else f"Python line {self.python_line}"

    def __str__(self) -> str:
        return f"{self.kind} at {self.place}: {self.message}"


def root_causes(findings: Sequence[Finding]) -> list[Finding]:
    """Return `findings`, in order, without those that would disappear if another were fixed."""
    return [
        finding
        for position, finding in enumerate(findings)
        if not any(_is_consequence(finding, earlier) for earlier in findings[:position])
        and not any(_is_read_too_early(finding, other) for other in findings)
    ]


def _is_read_too_early(finding: Finding, other: Finding) -> bool:
    """Return whether `finding` is an uninitialised read that `other`, a race with the first write, explains."""
    return finding.kind == "uninitialized" and other.kind == "race" and finding.buffer == other.buffer


def _is_consequence(finding: Finding, earlier: Finding) -> bool:
    """Return whether `finding` only repeats the `earlier` finding, or is caused by the same bug."""
    same_buffer = finding.buffer is not None and finding.buffer == earlier.buffer
    match finding.kind, earlier.kind:
        case "uninitialized", "uninitialized":
            return same_buffer or (finding.buffer, finding.other_line) == (earlier.buffer, earlier.other_line)
        case "uninitialized", _:
            return same_buffer and earlier.kind in _SKIPS_STORES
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
