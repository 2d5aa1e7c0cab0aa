"""Measured times as bars, each with the GPU that measured it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from kernelviz.scenes.scene import ACCENT, WARP_COLOURS, Box, LegendEntry, Line, Panel, Text, text_width

_WIDTH, _ROW, _LABEL_CHARACTERS = 860, 24, 60


class TimedRun(NamedTuple):
    label: str
    median_ms: float
    spread_ms: float
    device: str


def _time_text(ms: float) -> str:
    return f"{ms:,.0f} ms" if ms >= 100 else f"{ms:.3g} ms"


def timings_panel(runs: Sequence[TimedRun]) -> Panel:
    if not runs:
        return Panel("Timings", "Nothing was timed: a time comes only from a GPU.", _WIDTH)
    devices = list(dict.fromkeys(run.device for run in runs))
    panel = Panel("Timings", f"measured on {' and '.join(devices)}; shorter is faster", _WIDTH, len(runs) * _ROW + 20)
    labels = [run.label[:_LABEL_CHARACTERS] + "…" * (len(run.label) > _LABEL_CHARACTERS) for run in runs]
    left = max(text_width(label, 10) for label in labels) + 16
    longest = max(run.median_ms + run.spread_ms / 2 for run in runs) or 1
    scale, bottom = (_WIDTH - left - 70) / longest, len(runs) * _ROW
    magnitude = 10 ** math.floor(math.log10(longest))
    tick = next(step * magnitude for step in (0.2, 0.5, 1, 2) if longest / (step * magnitude) <= 6)
    for count in range(int(longest / tick) + 1):
        x = left + count * tick * scale
        panel.lines.append(Line(x, bottom, x, bottom + 4, "grid"))
        panel.texts.append(Text(x, bottom + 12, _time_text(count * tick)))
    panel.lines.append(Line(left, bottom, left + longest * scale, bottom, "grid"))
    fastest = min(runs, key=lambda run: run.median_ms)
    for position, (run, label) in enumerate(zip(runs, labels, strict=True)):
        y = (position + 0.5) * _ROW
        fill = (
            ACCENT
            if run is fastest and len(devices) == 1
            else WARP_COLOURS[devices.index(run.device) % len(WARP_COLOURS)]
        )
        tip = f"{run.label}: {run.median_ms:.4g} ms on {run.device}, spread {run.spread_ms:.2g} ms"
        low, high = (left + max(run.median_ms + side * run.spread_ms / 2, 0) * scale for side in (-1, 1))
        panel.boxes.append(Box(left, y - 8, run.median_ms * scale, 16, fill, tip=tip))
        panel.lines.append(Line(low, y, high, y, "rule"))
        panel.texts += [
            Text(left - 8, y, label, "end", "code"),
            Text(high + 6, y, _time_text(run.median_ms), "start", "plain"),
        ]
    panel.legend.append(LegendEntry("bar: the median; line: the width of the middle half of the runs"))
    if len(devices) > 1:
        panel.legend += [LegendEntry(name, (WARP_COLOURS[n % len(WARP_COLOURS)],)) for n, name in enumerate(devices)]
    return panel
