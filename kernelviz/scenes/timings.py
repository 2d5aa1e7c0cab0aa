"""Bars for the explorer's runs and sweeps. A time is always shown with the name of the GPU that measured it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kernelviz.gpu.timing import Timing
from kernelviz.scenes.labels import text_width, wrapped
from kernelviz.scenes.scene import ACCENT, CLEAR, GREY, NARROW_WIDTH, Box, Panel
from kernelviz.scenes.traffic import count_text
from kernelviz.sweeps.counting import with_levelled_counts
from kernelviz.sweeps.table import PASSING

_ROW = 20
_MAX_LABEL_WIDTH = 230
_LABEL_LINE = 12


class _PanelBar(NamedTuple):
    label: str
    value: float | None
    text: str  # written at the end of the bar
    spread: float = 0
    tip: str = ""


def time_text(ms: float) -> str:
    return f"{ms:,.0f} ms" if ms >= 100 else f"{ms:.3g} ms"


def runs_panel(runs: Sequence[tuple[str, Timing]], first: int, current: int | None) -> Panel:
    """Return a bar for each labelled time. The runs are numbered from `first`, and a click on one chooses "run n"."""
    devices = list(dict.fromkeys(timing.device for _, timing in runs))
    bars = []
    for label, timing in runs:
        where = f" on {timing.device}" if len(devices) > 1 else ""
        bars.append(
            _PanelBar(label, timing.median_ms, time_text(timing.median_ms) + where, timing.spread_ms, repr(timing))
        )
    panel = _bars_panel("Runs", f"Measured on {' and '.join(devices)}. Shorter is faster.", bars, "run", first, current)
    panel.add_legend("bar: the median; line: the middle half of the runs")
    return panel


def sweep_panels(
    name: str, labels: Sequence[str], rows: Mapping[int, Mapping[str, Any]], current: int | None
) -> list[Panel]:
    """Return bars of time, sectors and bank conflicts against the values of the control `name`.

    `labels` has each value as text, and `rows` has the results so far by position. A click chooses "point n".
    """
    rows = dict(zip(rows, with_levelled_counts(list(rows.values())), strict=True))

    def panel(title: str, caption: str, column: str) -> Panel:
        bars = [_bar_of(f"{name} = {label}", rows.get(position), column) for position, label in enumerate(labels)]
        return _bars_panel(title, caption, bars, "point", 0, current)

    timed = [row for row in rows.values() if row["time_ms"] is not None]
    panels = []
    basis = "Counted on the simulator."
    if uncertainty := max((row["count_uncertainty"] or 0 for row in rows.values()), default=0):
        basis += f" ≈ marks a count from sampled blocks, which may be {math.ceil(100 * uncertainty)}% off."
    if timed:
        origins = " and ".join(dict.fromkeys(f"{row['timed']} on {row['device']}" for row in timed))
        panels.append(panel(f"Time against {name}", f"{origins[0].upper()}{origins[1:]}.", "time_ms"))
    else:
        basis += " Not a time: that needs a GPU."
    panels.append(panel(f"Global sectors against {name}", basis, "sectors"))
    if any(row["conflicts"] for row in rows.values()):
        panels.append(panel(f"Bank conflicts against {name}", basis, "conflicts"))
    return panels


def _bar_of(label: str, row: Mapping[str, Any] | None, column: str) -> _PanelBar:
    if row is None:
        return _PanelBar(label, None, "…")
    value = row[column]
    if value is None:
        return _PanelBar(label, None, "–" if row["status"] in PASSING else row["status"], tip=row["reason"] or "")
    if column != "time_ms":
        return _PanelBar(label, value, count_text(value, row["count_uncertainty"] or 0))
    note = "" if row["status"] == "ok" else f" ({row['status']})"
    return _PanelBar(label, value, time_text(value) + note, row["spread_ms"], f"{time_text(value)} on {row['device']}")


def _bars_panel(
    title: str, caption: str, bars: Sequence[_PanelBar], pick: str, first: int, current: int | None
) -> Panel:
    panel = Panel(title, caption, NARROW_WIDTH)
    labels = [wrapped(bar.label, _MAX_LABEL_WIDTH, 10) or [""] for bar in bars]
    left = max(text_width(line, 10) for label in labels for line in label) + 14
    room = max(60, NARROW_WIDTH - left - max(text_width(bar.text, 10.5) for bar in bars) - 8)
    scale = room / (max((bar.value or 0) + bar.spread / 2 for bar in bars) or 1)
    for number, (bar, label) in enumerate(zip(bars, labels, strict=True), first):
        top = panel.height
        is_current = number == current
        height = _ROW + _LABEL_LINE * (len(label) - 1)
        panel.height += height
        y = top + height / 2
        end = left + ((bar.value or 0) + bar.spread / 2) * scale
        tip = f"{bar.label}: {bar.tip or bar.text}"
        background = ACCENT + "1c" if is_current else CLEAR
        panel.boxes.append(Box(0, top, panel.width, height, background, tip=tip, pick=f"{pick} {number}"))
        if bar.value is not None:
            panel.boxes.append(Box(left, y - 7, max(bar.value * scale, 1.5), 14, ACCENT if is_current else GREY))
        if bar.spread:
            panel.add_line(max(left, end - bar.spread * scale), y, end, y, "rule")
        for row, line in enumerate(label):
            panel.add_text(left - 8, top + _ROW / 2 + row * _LABEL_LINE, line, "end", "code")
        panel.add_text(end + 6, y, bar.text, "start", "plain")
    panel.add_legend("the current kernel", ACCENT)
    panel.add_legend("another kernel: choose it to go there", GREY)
    return panel
