"""Code with what the views know about each line, and the same as a panel for figures."""

from __future__ import annotations

import difflib
import functools
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

from kernelviz.scenes.code import COLOURS, Pieces, highlighted_lines
from kernelviz.scenes.scene import ACCENT, ALERT, NARROW_WIDTH, Box, Panel, Text, text_width, wrapped
from kernelviz.scenes.traffic import MarginNote
from kernelviz.sim.machine.findings import Finding

_ROW = 14
_LEFT = 30
_HANG = 4  # the further indent of a line's later rows
_MOST_ROWS = 12  # of one line
_CHARACTER = 6.02  # of the monospace font
_AFTER_SPACE = re.compile(r"(?<= )\S")
_AFTER_MARK = re.compile(r"(?<=[^\w.]).")
CHANGED = "#e0a800"

_OTHER_SIDES = {"race": "The other side of the race at {}.", "unfinished-copy": "This copy is still in flight at {}."}


@dataclass(frozen=True)
class Listing:
    """Lines count from 1."""

    text: str
    heading: str
    language: str = "cuda"
    chosen: int | None = None
    lit: Collection[int] = ()  # those of the chosen loop
    changed: Collection[int] = ()
    margins: Mapping[int, Sequence[MarginNote]] = field(default_factory=dict)
    notes: Mapping[int, str] = field(default_factory=dict)  # findings
    lit_means: str = "uses the chosen loop"
    numbers: Sequence[str] = ()  # shown in place of 1, 2, 3...


@functools.lru_cache(maxsize=4)
def _opcodes(old: str, new: str) -> Sequence[tuple[str, int, int, int, int]]:
    """Indentation is left out, so that wrapping lines in a loop does not change them."""
    before, after = ([line.strip() for line in text.split("\n")] for text in (old, new))
    return difflib.SequenceMatcher(None, before, after).get_opcodes()


def changed_lines(old: str, new: str) -> list[int]:
    return [n + 1 for what, _, _, first, stop in _opcodes(old, new) if what != "equal" for n in range(first, stop)]


def moved_line(line: int, old: str, new: str) -> int | None:
    """Where a line of `old` is in `new`, even if it was rewritten. None if it is gone."""
    for _, start, end, first, stop in _opcodes(old, new):
        if start < line <= end:
            return max(first + 1, stop - (end - line)) if stop > first else None
    return None


def moved_margins(margins: Mapping[int, Sequence[MarginNote]], old: str, new: str) -> dict[int, Sequence[MarginNote]]:
    """Return the margins of `old`, on the lines where `new` has them."""
    return {now: notes for line, notes in margins.items() if (now := moved_line(line, old, new))}


def listing_panel(listing: Listing, most: int = 400, is_coloured: bool = True) -> Panel:
    """Of a long text, the first `most` lines."""
    lines = highlighted_lines(listing.text.expandtabs(4), listing.language)
    caption = f"The first {most} of {len(lines):,} lines." if len(lines) > most else ""
    lines = lines[:most]
    if not is_coloured:
        lines = [[("", "".join(text for _, text in pieces))] for pieces in lines]
    title, _, others = listing.heading.partition("\n")
    panel = Panel(title, f"{others}\n{caption}".strip(), NARROW_WIDTH)
    for number, pieces in enumerate(lines, 1):
        top = panel.height
        label = listing.numbers[number - 1] if number <= len(listing.numbers) else str(number)
        panel.texts.append(Text(_LEFT - 9, top + _ROW / 2, label, "end"))
        end = add_code(panel, pieces, _LEFT)
        _add_margin(panel, listing.margins.get(number, ()), end)
        height = panel.height - top
        if number in listing.notes or number in listing.lit or number == listing.chosen:
            panel.boxes.append(Box(0, top, panel.width, height, (ALERT if number in listing.notes else ACCENT) + "24"))
        if number in listing.changed:
            panel.boxes.append(Box(_LEFT - 6, top, 3, height, CHANGED))
        openings = (note.partition(". ")[0] for note in listing.notes.get(number, "").splitlines())
        for note in (row for opening in openings for row in wrapped(opening, panel.width - _LEFT, 9.5)):
            panel.texts.append(Text(_LEFT, panel.height + _ROW / 2, note, "start", "alert"))
            panel.height += _ROW
    return panel


def _add_margin(panel: Panel, notes: Sequence[MarginNote], code_end: float) -> None:
    """Write a line's costs to the right of its last row, or under it if they do not fit there."""
    colour = ALERT if any(note.is_wasteful for note in notes) else ""
    for row in wrapped(", ".join(note.text for note in notes), panel.width - _LEFT, 9):
        if code_end + 12 + text_width(row) > panel.width:
            panel.height += _ROW
        panel.texts.append(Text(panel.width - 2, panel.height - _ROW / 2, row, "end", colour=colour))
        code_end = panel.width


def add_code(panel: Panel, pieces: Pieces, x: float) -> float:
    """Add a line of code at the foot of a panel, in as many rows as it needs. Return the x where its last row ends."""
    kinds = [kind for kind, text in pieces for _ in text]
    line = "".join(text for _, text in pieces)
    end = x
    for indent, start, stop in _rows_of(line, int((panel.width - x) / _CHARACTER)):
        # One text for each colour, with spaces where the others show: far fewer to draw than one for each token.
        for own in dict.fromkeys(kinds[start:stop]):
            text = " " * indent + "".join(line[at] if kinds[at] == own else " " for at in range(start, stop))
            if text.strip():
                panel.texts.append(
                    Text(x, panel.height + _ROW / 2, text.rstrip(), "start", "code", COLOURS.get(own, ""))
                )
        panel.height += _ROW
        end = x + (indent + stop - start) * _CHARACTER
    if stop < len(line):
        panel.texts.append(Text(x, panel.height + _ROW / 2, f"… and {len(line) - stop:,} more characters", "start"))
        panel.height += _ROW
    return end


def _rows_of(line: str, columns: int) -> list[tuple[int, int, int]]:
    """Return each row's indent, start and stop. A row ends at a space if it can, and otherwise between names."""
    margin = len(line) - len(line.lstrip())
    rows: list[tuple[int, int, int]] = []
    indent = start = 0
    while len(line) - start > columns - indent and len(rows) < _MOST_ROWS:
        limit = start + columns - indent
        window = line[: limit + 1]
        first = max(start, margin) + 1
        breaks = (
            [found.start() for found in pattern.finditer(window, first)] for pattern in (_AFTER_SPACE, _AFTER_MARK)
        )
        stop = next((found[-1] for found in breaks if found), limit)
        rows.append((indent, start, stop))
        indent = min(margin + _HANG, columns // 3)
        start = stop
    return rows if len(rows) == _MOST_ROWS else [*rows, (indent, start, len(line))]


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
