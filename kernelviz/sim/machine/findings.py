"""What the simulator reports."""

from __future__ import annotations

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


@dataclass(frozen=True)
class Finding:
    """A fault in a kernel. Each is reported once for its line, at the first thread that showed it."""

    kind: Kind
    line: int  # of the kernel's source, from 1
    message: str
    threads: tuple[tuple[int, int], ...] = ()  # (block number, thread number) of those named in the message
    buffer: str | None = None
    element: int | None = None  # a flat index into `buffer`
    other_line: int | None = None  # the other side of a race, an unfinished copy, or where an undefined value came from
    python_line: int | None = None  # of a script: the line in its file or cell that `line` comes from

    @property
    def place(self) -> str:
        """The line, as its author counts it: "line 7" of CUDA, or "Python line 9" of a script."""
        return f"line {self.line}" if self.python_line is None else f"Python line {self.python_line}"

    def __str__(self) -> str:
        return f"{self.kind} at {self.place}: {self.message}"
