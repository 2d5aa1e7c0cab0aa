"""Code with annotations on its lines, such as findings and memory costs, and its picture for a figure."""

from __future__ import annotations

import difflib
import functools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from kernelviz.program.python_source import PythonSource, quotation
from kernelviz.scenes.code import COLOURS, Pieces, highlighted_lines
from kernelviz.scenes.labels import text_width, wrapped
from kernelviz.scenes.scene import ACCENT, ALERT, NARROW_WIDTH, Box, Panel
from kernelviz.scenes.traffic import MarginNote
from kernelviz.sim.machine.findings import Finding

CODE_ROW = 14
_LEFT = 30
_HANGING_INDENT = 4  # in characters, for the later rows of a wrapped line
_MAX_ROWS = 12  # of one wrapped line
_CHARACTER_WIDTH = 6.02  # of the monospace font
_AFTER_SPACE = re.compile(r"(?<= )\S")
_AFTER_PUNCTUATION = re.compile(r"(?<=[^\w.]).")
_CHANGED = "#e0a800"

_OTHER_SIDES = {"race": "The other side of the race at {}.", "unfinished-copy": "This copy is still in flight at {}."}


@dataclass(frozen=True)
class Listing:
    """Code to show, with annotations. Its lines are numbered from 1."""

    text: str
    heading: str
    language: str = "cuda"
    chosen: int | None = None
    lit: Collection[int] = ()  # the lines to highlight
    changed: Collection[int] = ()  # the lines that the last edit changed
    margins: Mapping[int, Sequence[MarginNote]] = field(default_factory=dict)
    notes: Mapping[int, str] = field(default_factory=dict)  # text about findings, shown under a line
    lit_means: str = "uses the chosen loop"  # the legend for the highlighted lines
    numbers: Sequence[str] = ()  # shown in place of 1, 2, 3...


@functools.lru_cache(maxsize=4)
def _opcodes(old: str, new: str) -> Sequence[tuple[str, int, int, int, int]]:
    """Return difflib's edits from `old` to `new`. They ignore indentation, so that a new loop's body is unchanged."""
    before, after = ([line.strip() for line in text.split("\n")] for text in (old, new))
    return difflib.SequenceMatcher(None, before, after).get_opcodes()


def changed_lines(old: str, new: str) -> list[int]:
    """Return the numbers of the lines of `new` that are not in `old`."""
    return [n + 1 for what, _, _, first, stop in _opcodes(old, new) if what != "equal" for n in range(first, stop)]


def moved_line(line: int, old: str, new: str) -> int | None:
    """Return the number in `new` of a line of `old`, even if it was rewritten, or None if it was deleted."""
    for _, start, end, first, stop in _opcodes(old, new):
        if start < line <= end:
            return max(first + 1, stop - (end - line)) if stop > first else None
    return None


def moved_margins(margins: Mapping[int, Sequence[MarginNote]], old: str, new: str) -> dict[int, Sequence[MarginNote]]:
    """Return the margins of `old`, on the lines where `new` has them."""
    return {now: notes for line, notes in margins.items() if (now := moved_line(line, old, new))}


def listing_panel(listing: Listing, max_lines: int = 400, is_coloured: bool = True) -> Panel:
    """Return the picture of a listing's first `max_lines` lines. It is quicker to draw if it is not coloured."""
    lines = highlighted_lines(listing.text.expandtabs(4), listing.language)
    caption = f"The first {max_lines} of {len(lines):,} lines." if len(lines) > max_lines else ""
    lines = lines[:max_lines]
    if not is_coloured:
        lines = [[("", "".join(text for _, text in pieces))] for pieces in lines]
    title, _, others = listing.heading.partition("\n")
    panel = Panel(title, f"{others}\n{caption}".strip(), NARROW_WIDTH)
    for number, pieces in enumerate(lines, 1):
        top = panel.height
        label = listing.numbers[number - 1] if number <= len(listing.numbers) else str(number)
        panel.add_text(_LEFT - 9, top + CODE_ROW / 2, label, "end")
        end = add_code(panel, pieces, _LEFT)
        _add_margin(panel, listing.margins.get(number, ()), end)
        height = panel.height - top
        if number in listing.notes or number in listing.lit or number == listing.chosen:
            panel.boxes.append(Box(0, top, panel.width, height, (ALERT if number in listing.notes else ACCENT) + "24"))
        if number in listing.changed:
            panel.boxes.append(Box(_LEFT - 6, top, 3, height, _CHANGED))
        for note in listing.notes.get(number, "").splitlines():
            first_sentence = note.partition(". ")[0]
            for row in wrapped(first_sentence, panel.width - _LEFT, 9.5):
                panel.add_text(_LEFT, panel.height + CODE_ROW / 2, row, "start", "alert")
                panel.height += CODE_ROW
    return panel


def _add_margin(panel: Panel, notes: Sequence[MarginNote], code_end: float) -> None:
    """Write a line's costs to the right of its last row, or under it if they do not fit there."""
    colour = ALERT if any(note.is_wasteful for note in notes) else ""
    for row in wrapped(", ".join(note.text for note in notes), panel.width - _LEFT, 9):
        if code_end + 12 + text_width(row) > panel.width:
            panel.height += CODE_ROW
        panel.add_text(panel.width - 2, panel.height - CODE_ROW / 2, row, "end", colour=colour)
        code_end = panel.width


def add_code(panel: Panel, pieces: Pieces, x: float) -> float:
    """Add a line of code at the foot of a panel, in as many rows as it needs. Return the x where its last row ends."""
    kinds = [kind for kind, text in pieces for _ in text]
    line = "".join(text for _, text in pieces)
    end = x
    for indent, start, stop in _rows_of(line, int((panel.width - x) / _CHARACTER_WIDTH)):
        # Each colour is one text, with spaces where the others go. A text for each token would be slow to draw.
        for kind in dict.fromkeys(kinds[start:stop]):
            text = " " * indent + "".join(line[at] if kinds[at] == kind else " " for at in range(start, stop))
            if text.strip():
                panel.add_text(x, panel.height + CODE_ROW / 2, text.rstrip(), "start", "code", COLOURS.get(kind, ""))
        panel.height += CODE_ROW
        end = x + (indent + stop - start) * _CHARACTER_WIDTH
    if stop < len(line):
        panel.add_text(x, panel.height + CODE_ROW / 2, f"… and {len(line) - stop:,} more characters", "start")
        panel.height += CODE_ROW
    return end


def _rows_of(line: str, columns: int) -> list[tuple[int, int, int]]:
    """Return each row's indent, start and stop. A row ends at a space if it can, and otherwise between names."""
    margin = len(line) - len(line.lstrip())
    rows: list[tuple[int, int, int]] = []
    indent = start = 0
    while len(line) - start > columns - indent and len(rows) < _MAX_ROWS:
        limit = start + columns - indent
        window = (line, max(start, margin) + 1, limit + 1)
        breaks = list(_AFTER_SPACE.finditer(*window)) or list(_AFTER_PUNCTUATION.finditer(*window))
        stop = breaks[-1].start() if breaks else limit
        rows.append((indent, start, stop))
        indent = min(margin + _HANGING_INDENT, columns // 3)
        start = stop
    return rows if len(rows) == _MAX_ROWS else [*rows, (indent, start, len(line))]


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
