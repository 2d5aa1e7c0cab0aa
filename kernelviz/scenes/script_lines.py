"""A script's Python as one listing, and the lines of CUDA that each of its rows becomes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from kernelviz.program.python_source import PythonSource, quotation
from kernelviz.scenes.listing import Listing, finding_notes
from kernelviz.sim.machine.findings import Finding


class ScriptLines:
    """The Python of a script and then of its device functions, as the rows of one listing.

    A row is labelled with its line number in its own file or cell. `rows` maps each line of CUDA to its row.
    """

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
        self.rows = {cuda: offsets[line.function] + line.number for cuda, line in self._origins.items()}

    def listing(self, chosen: int | None, findings: Sequence[Finding]) -> Listing:
        """Return the Python with `findings` under their rows. The row that became the CUDA line `chosen` is marked."""
        return Listing(
            "\n".join(self._texts),
            "Python",
            "python",
            self.rows.get(chosen or 0),
            notes=finding_notes(findings, self._described, self.rows.get),
            numbers=self._numbers,
        )

    def with_lit_lines(self, cuda: Listing) -> Listing:
        """Return the CUDA, highlighting each line that comes from the same line of Python as its chosen line."""
        chosen_row = self.rows.get(cuda.chosen or 0)
        if chosen_row is None:
            return cuda
        lit = [line for line, row in self.rows.items() if row == chosen_row]
        return replace(cuda, lit=lit, lit_means=f"from Python line {self._numbers[chosen_row - 1]}")

    def _described(self, finding: Finding) -> str:
        """Return a finding's message without its quotation of the Python, which the listing already shows."""
        origin = self._origins.get(finding.line)
        return f"{finding.kind}: {finding.message.removesuffix(quotation(origin) if origin else '')}"
