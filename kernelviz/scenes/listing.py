"""Code with what the views know about each line, and the same as a panel for figures."""

from __future__ import annotations

import difflib
import functools
import textwrap
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from kernelviz.scenes.code import COLOURS, Pieces, highlighted_lines
from kernelviz.scenes.scene import ACCENT, ALERT, Box, Panel, Text, text_width
from kernelviz.scenes.traffic import MarginNote

_ROW, _LEFT, _COLUMNS = 14, 30, 130
_CHARACTER = 6.02  # of the monospace font
CHANGED = "#e0a800"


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


def listing_panel(listing: Listing, most: int = 400, is_coloured: bool = True) -> Panel:
    """Of a long text, the first `most` lines."""
    lines = highlighted_lines(listing.text.expandtabs(4), listing.language)
    caption = f"The first {most} of {len(lines):,} lines." if len(lines) > most else ""
    lines = lines[:most]
    if not is_coloured:
        lines = [[("", "".join(text for _, text in pieces))] for pieces in lines]
    columns = min(_COLUMNS, max((sum(len(text) for _, text in pieces) for pieces in lines), default=0))
    margins = {number: ", ".join(note.text for note in notes) for number, notes in listing.margins.items()}
    margin_at = _LEFT + columns * _CHARACTER + 12
    title, _, others = listing.heading.partition("\n")
    panel = Panel(title, f"{others}\n{caption}".strip(), margin_at + max(map(text_width, margins.values()), default=0))
    for number, pieces in enumerate(lines, 1):
        top = panel.height
        y, panel.height = top + _ROW / 2, top + _ROW
        if number in listing.notes or number in listing.lit or number == listing.chosen:
            panel.boxes.append(Box(0, top, panel.width, _ROW, (ALERT if number in listing.notes else ACCENT) + "24"))
        if number in listing.changed:
            panel.boxes.append(Box(_LEFT - 6, top, 3, _ROW, CHANGED))
        panel.texts += [Text(_LEFT - 9, y, str(number), "end"), *code_texts(pieces, _LEFT, y, _COLUMNS)]
        if number in margins:
            is_wasteful = any(note.is_wasteful for note in listing.margins[number])
            panel.texts.append(Text(margin_at, y, margins[number], "start", colour=ALERT * is_wasteful))
        openings = (note.partition(". ")[0] for note in listing.notes.get(number, "").splitlines())
        for note in (row for opening in openings for row in textwrap.wrap(opening, max(columns, 40))):
            panel.texts.append(Text(_LEFT, panel.height + _ROW / 2, note, "start", "alert"))
            panel.height += _ROW
    return panel


def code_texts(pieces: Pieces, x: float, y: float, columns: int) -> list[Text]:
    """One for each colour, with spaces where the others show: far fewer to draw than one for each token."""
    texts = []
    for own in dict.fromkeys(kind for kind, _ in pieces):
        line = "".join(text if kind == own else " " * len(text) for kind, text in pieces)
        line = line if len(line) <= columns else line[: columns - 1] + "…"
        if line.strip():
            texts.append(Text(x, y, line.rstrip(), "start", "code", COLOURS.get(own, "")))
    return texts
