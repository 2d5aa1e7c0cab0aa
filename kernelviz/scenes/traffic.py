"""What each line of a block costs in memory: as a table, and in the code's margin."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from kernelviz.errors import counted
from kernelviz.scenes.memory import unit_of
from kernelviz.scenes.scene import ACCENT, ALERT, CLEAR, Box, LegendEntry, Panel, Text, shortened, text_width
from kernelviz.sim.record.counters import Site, Totals

_ROW, _BAR = 18, 5  # the last: pixels for a sector or wavefront
_COUNTS = (("requests", 60), ("sectors", 124), ("wavefronts", 196), ("conflicts", 260))  # where each ends
_BARS_AT = 280
_BARS_WIDTH = 186
_ACCESS_AT = 40
_LONGEST_NAME = 200  # pixels
_MAX_ROWS = 24


class MarginNote(NamedTuple):
    text: str
    is_wasteful: bool
    tip: str


def waste(totals: Totals) -> float:
    """The most wasteful request, as a multiple of the least that it could cost."""
    assert totals.worst
    return totals.worst.cost / totals.worst.least_cost


def count_text(count: float, uncertainty: float) -> str:
    """Return an exact count in full, and one from a sample as "≈ 250,000", with only its first two digits."""
    return f"≈ {float(f'{count:.2g}'):,.0f}" if uncertainty else f"{count:,.0f}"


def cost_text(site: Site, totals: Totals) -> str:
    each = f"{totals.cost / totals.requests:.3g}"
    return f"{each} {unit_of(site.space)}{'s' * (each != '1')}"


def totals_text(site: Site, totals: Totals, is_complete: bool) -> str:
    counts = [counted(totals.requests, "request"), counted(totals.cost, unit_of(site.space))]
    counts += [counted(totals.conflicts, "bank conflict")] * (site.space == "shared")
    where = "this block" if is_complete else "the start of this block"
    return f"{site.op} of {site.buffer} in {where}: {', '.join(counts)}"


def margin_notes(totals: Mapping[Site, Totals], is_complete: bool) -> dict[int, list[MarginNote]]:
    notes: dict[int, list[MarginNote]] = {}
    for site, own in totals.items():
        text = f"{shortened(site.buffer, _LONGEST_NAME, 9)}: {cost_text(site, own)}"
        notes.setdefault(site.line, []).append(MarginNote(text, waste(own) > 1, totals_text(site, own, is_complete)))
    return notes


def traffic_panel(totals: Mapping[Site, Totals], line: int | None, is_complete: bool) -> Panel:
    caption = "Counted in this block" + ("" if is_complete else ", which is too long to simulate to its end")
    caption += ", for the source as written. The compiler may merge or hoist accesses."
    kept = sorted(totals, key=lambda site: (site.line != line, -waste(totals[site])))[:_MAX_ROWS]
    shown = [site for site in totals if site in kept]
    if len(shown) < len(totals):
        caption += f" These are the {_MAX_ROWS} most wasteful of {len(totals)}."
    rows = {site: totals[site] for site in shown}
    wide, narrow = (_table(rows, line, is_complete, is_narrow) for is_narrow in (False, True))
    wide.caption = caption
    return wide.or_narrow(narrow)


def _table(totals: Mapping[Site, Totals], line: int | None, is_complete: bool, is_narrow: bool) -> Panel:
    """In the narrow layout, an access has its counts under its name."""
    names = {site: f"{site.space} {site.op} of {shortened(site.buffer, 2 * _LONGEST_NAME, 10)}" for site in totals}
    left = _ACCESS_AT + (0 if is_narrow else max([200, *(text_width(name, 10) for name in names.values())]))
    drop = 13 if is_narrow else 0  # from a name down to its counts
    bars_at = left + _BARS_AT
    panel = Panel("Memory traffic by line", "", bars_at + _BARS_WIDTH, (_ROW + drop) * (len(totals) + 1))
    panel.texts += [Text(26, _ROW / 2, "line", "end"), Text(_ACCESS_AT, _ROW / 2, "access", "start")]
    panel.texts += [Text(left + x, _ROW / 2 + drop, name, "end") for name, x in _COUNTS]
    panel.texts.append(Text(bars_at, _ROW / 2 + drop, "most wasteful request", "start"))
    for row, (site, own) in enumerate(totals.items(), 1):
        assert own.worst
        least = own.worst.least_cost
        cost = own.worst.cost
        top = row * (_ROW + drop)
        fill = ACCENT + "26" if site.line == line else CLEAR
        tip = totals_text(site, own, is_complete)
        panel.boxes.append(Box(0, top, panel.width, _ROW + drop, fill, tip=tip, pick=f"line {site.line}"))
        y = top + _ROW / 2
        panel.texts += [Text(26, y, f"{site.line:,}", "end", "code"), Text(_ACCESS_AT, y, names[site], "start", "code")]
        y += drop
        panel.boxes.append(Box(bars_at, y - 5, least * _BAR, 10, ACCENT))
        if cost > least:
            panel.boxes.append(Box(bars_at + least * _BAR, y - 5, (cost - least) * _BAR, 10, ALERT))
        cells = [f"{count:,}" for count in (own.requests, own.sectors, own.wavefronts, own.conflicts)]
        for column in (1,) if site.space == "shared" else (2, 3):
            cells[column] = "–"
        panel.texts += [Text(left + x, y, text, "end", "code") for (_, x), text in zip(_COUNTS, cells, strict=True)]
        panel.texts.append(Text(bars_at + cost * _BAR + 5, y, str(cost), "start", "code"))
    panel.legend += [LegendEntry("sectors or wavefronts that it needs", (ACCENT,)), LegendEntry("extra", (ALERT,))]
    return panel
