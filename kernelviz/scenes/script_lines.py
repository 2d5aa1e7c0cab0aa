"""A script's Python as one listing, and the lines of CUDA that each of its rows becomes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from kernelviz.program.python_source import PythonSource, quotation
from kernelviz.scenes.listing import Listing, finding_notes
from kernelviz.sim.machine.findings import Finding


class ScriptLines:
    """The script comes first, then its device functions. Each row has the number that it has in its file or cell."""

    def __init__(self, python: PythonSource) -> None:
        self._origins = python.lines
        self._texts: list[str] = []
        self._numbers: list[str] = []
        offsets: dict[str, int] = {}
        for name, first_line, text in python.functions:
            offsets[name] = len(self._texts) + 1 - first_line
            lines = text.rstrip("\n").split("\n")
            self._texts += [*lines, ""]
            self._numbers += [*map(str, range(first_line, first_line + len(lines))), ""]
        # By the line of CUDA.
        self.rows = {cuda: offsets[line.function] + line.number for cuda, line in self._origins.items()}

    def listing(self, chosen: int | None, findings: Sequence[Finding]) -> Listing:
        """`chosen` is a line of CUDA."""
        return Listing(
            "\n".join(self._texts),
            "Python",
            "python",
            self.rows.get(chosen or 0),
            notes=finding_notes(findings, self._described, self.rows.get),
            numbers=self._numbers,
        )

    def with_lit_lines(self, cuda: Listing) -> Listing:
        """Return the CUDA with every line lit that comes from the same Python as its chosen line."""
        if (row := self.rows.get(cuda.chosen or 0)) is None:
            return cuda
        lit = [line for line, own in self.rows.items() if own == row]
        return replace(cuda, lit=lit, lit_means=f"from Python line {self._numbers[row - 1]}")

    def _described(self, finding: Finding) -> str:
        origin = self._origins.get(finding.line)
        return f"{finding.kind}: {finding.message.removesuffix(quotation(origin) if origin else '')}"
