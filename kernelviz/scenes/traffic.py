"""What each line of code costs in memory requests, for one block: as a table, and as notes in the code's margin."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from kernelviz.errors import counted
from kernelviz.scenes.labels import shortened, text_width
from kernelviz.scenes.memory import unit_of
from kernelviz.scenes.scene import ACCENT, ALERT, CLEAR, Box, Panel
from kernelviz.sim.record.counters import Site, Totals

_ROW = 18
_UNIT_WIDTH = 5  # of the part of a bar that stands for one sector or wavefront
_COLUMN_ENDS = {"requests": 60, "sectors": 124, "wavefronts": 196, "conflicts": 260}
_BARS_LEFT = 280
_BARS_WIDTH = 186
_NAMES_LEFT = 40
_MAX_NAME_WIDTH = 200
_MAX_ROWS = 24


class MarginNote(NamedTuple):
    """The cost of one access, as it is written beside its line of code."""

    text: str
    is_wasteful: bool
    tip: str


def waste(totals: Totals) -> float:
    """Return the cost of a site's most wasteful request, as a multiple of the least that it could cost."""
    assert totals.worst
    return totals.worst.cost / totals.worst.least_cost


def count_text(count: float, uncertainty: float) -> str:
    """Return an exact count in full, and one from a sample as "≈ 250,000", with only its first two digits."""
    return f"≈ {float(f'{count:.2g}'):,.0f}" if uncertainty else f"{count:,.0f}"


def totals_text(site: Site, totals: Totals, is_complete: bool) -> str:
    """Return a phrase such as "load of X in this block: 8 requests, 256 sectors"."""
    counts = [counted(totals.requests, "request"), counted(totals.cost, unit_of(site.space))]
    if site.space == "shared":
        counts.append(counted(totals.conflicts, "bank conflict"))
    where = "this block" if is_complete else "the start of this block"
    return f"{site.op} of {site.buffer} in {where}: {', '.join(counts)}"


def margin_notes(by_site: Mapping[Site, Totals], is_complete: bool) -> dict[int, list[MarginNote]]:
    """Return the notes for each line of CUDA. A note has the average cost of a request at one site."""
    notes: dict[int, list[MarginNote]] = {}
    for site, totals in by_site.items():
        average = f"{totals.cost / totals.requests:.3g}"
        unit = unit_of(site.space) + ("" if average == "1" else "s")
        text = f"{shortened(site.buffer, _MAX_NAME_WIDTH, 9)}: {average} {unit}"
        note = MarginNote(text, waste(totals) > 1, totals_text(site, totals, is_complete))
        notes.setdefault(site.line, []).append(note)
    return notes


def traffic_panel(by_site: Mapping[Site, Totals], line: int | None, is_complete: bool) -> Panel:
    """Return a table with a row for each site, in which the rows of `line` are highlighted."""
    caption = "Counted in this block" + ("" if is_complete else ", which is too long to simulate to its end")
    caption += ", for the source as written. The compiler may merge accesses, or move them out of loops."
    if len(by_site) > _MAX_ROWS:
        caption += f" These are the {_MAX_ROWS} most wasteful of {len(by_site)}."
    kept = sorted(by_site, key=lambda site: (site.line != line, -waste(by_site[site])))[:_MAX_ROWS]
    rows = {site: totals for site, totals in by_site.items() if site in kept}
    wide, narrow = (_table(caption, rows, line, is_complete, is_narrow) for is_narrow in (False, True))
    return wide.with_narrow(narrow)


def _table(caption: str, rows: Mapping[Site, Totals], line: int | None, is_complete: bool, is_narrow: bool) -> Panel:
    """Return the table in one layout. In the narrow one, the counts of an access are under its name."""
    names = {site: f"{site.space} {site.op} of {shortened(site.buffer, 2 * _MAX_NAME_WIDTH, 10)}" for site in rows}
    left = _NAMES_LEFT + (0 if is_narrow else max([200, *(text_width(name, 10) for name in names.values())]))
    drop = 13 if is_narrow else 0  # from a name down to its counts
    bars_left = left + _BARS_LEFT
    panel = Panel("Memory traffic by line", caption, bars_left + _BARS_WIDTH, (_ROW + drop) * (len(rows) + 1))
    panel.add_text(26, _ROW / 2, "line", "end")
    panel.add_text(_NAMES_LEFT, _ROW / 2, "access", "start")
    for counter, end in _COLUMN_ENDS.items():
        panel.add_text(left + end, _ROW / 2 + drop, counter, "end")
    panel.add_text(bars_left, _ROW / 2 + drop, "most wasteful request", "start")
    for row, (site, totals) in enumerate(rows.items(), 1):
        top = row * (_ROW + drop)
        fill = ACCENT + "26" if site.line == line else CLEAR
        tip = totals_text(site, totals, is_complete)
        panel.boxes.append(Box(0, top, panel.width, _ROW + drop, fill, tip=tip, pick=f"line {site.line}"))
        y = top + _ROW / 2
        panel.add_text(26, y, f"{site.line:,}", "end", "code")
        panel.add_text(_NAMES_LEFT, y, names[site], "start", "code")
        y += drop
        not_counted = ("sectors",) if site.space == "shared" else ("wavefronts", "conflicts")
        for counter, end in _COLUMN_ENDS.items():
            text = "–" if counter in not_counted else f"{getattr(totals, counter):,}"
            panel.add_text(left + end, y, text, "end", "code")
        assert totals.worst
        needed = totals.worst.least_cost * _UNIT_WIDTH
        taken = totals.worst.cost * _UNIT_WIDTH
        panel.boxes.append(Box(bars_left, y - 5, needed, 10, ACCENT))
        if taken > needed:
            panel.boxes.append(Box(bars_left + needed, y - 5, taken - needed, 10, ALERT))
        panel.add_text(bars_left + taken + 5, y, str(totals.worst.cost), "start", "code")
    panel.add_legend("sectors or wavefronts that the request needs", ACCENT)
    panel.add_legend("extra ones that it takes", ALERT)
    return panel
