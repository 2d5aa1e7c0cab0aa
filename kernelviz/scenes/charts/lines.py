"""A chart of a quantity against one knob, with a line for each setting of the other knobs and for each GPU."""

from __future__ import annotations

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kernelviz.errors import ArgumentError
from kernelviz.scenes.charts import style
from kernelviz.scenes.charts.quantity import Quantity
from kernelviz.scenes.charts.runs import ChartRow, Runs, shortened
from kernelviz.sweeps.estimates import short_name

_MAX_TICKS = 12
_MAX_LABELLED_POINTS = 12
_LOG_SCALE_RATIO = 30  # over a wider range, a linear axis hides the small values

_LegendEntries = list[tuple[Artist, str]]


def draw(runs: Runs, quantity: Quantity, knob: str, ax: Axes | None) -> Figure:
    series = _series(runs, quantity, knob)
    if len(series) > len(style.COLOURS):
        raise ArgumentError(
            f"The other knobs would make {len(series)} lines, and the limit is {len(style.COLOURS)}. Choose some rows "
            "of the table, or name a second knob with y= for a heat map."
        )
    ax = style.styled_axes(ax, 5.5)
    places = _lay_out_knob(ax, runs, knob)
    entries: _LegendEntries = []
    spread_note = ""
    for number, (label, members) in enumerate(series.items()):
        members.sort(key=lambda run: places[run.text(knob)])
        xs = [places[run.text(knob)] for run in members]
        colour = style.COLOURS[number]
        ys = np.array([quantity.of(run) for run in members], float)  # a failure leaves a gap
        look: dict[str, Any] = {"linestyle": "--", "markerfacecolor": "white"} if quantity.caveat else {}
        marker = style.MARKERS[number]
        (line,) = ax.plot(xs, ys, color=colour, linewidth=2, marker=marker, markersize=7, clip_on=False, **look)
        usual_mark = ""  # the legend has it, so that the points need not
        if label:
            usual_mark = statistics.mode([quantity.mark(run) for run in members if run.device] or [""])
            entries.append((line, label + usual_mark))
        halves = np.array([run.spread_ms / 2 if quantity.column == "time_ms" else 0 for run in members])
        if halves.any():
            ax.errorbar(xs, ys, (np.minimum(halves, ys), halves), fmt="none", ecolor=colour, capsize=4)
            spread_note = "medians, with whiskers as long as the interquartile range"
        _label_points(ax, quantity, members, xs, ys + halves, usual_mark, is_alone=len(series) == 1)
    entries += _draw_references(ax, runs, quantity, knob, places)
    _scale_values(ax, quantity)
    entries += _mark_gaps(ax, runs, quantity, knob, places)
    style.add_legend(ax, entries)
    return style.finish(ax, f"{quantity.name} against {knob}", [quantity.provenance, spread_note], quantity.caveat)


def _series(runs: Runs, quantity: Quantity, knob: str) -> dict[str, list[ChartRow]]:
    """Return the rows of each line, by its label. A row with no time belongs to the line of every GPU."""
    others = [other for other in runs.varied if other != knob]
    devices = list(dict.fromkeys(run.device for run in runs.kernels if run.device)) if quantity.origins else []
    series = defaultdict(list)
    for run in runs.kernels:
        if len(devices) < 2:
            series[", ".join(run.settings(others))].append(run)
        else:
            for device in [run.device] if run.device else devices:
                series[", ".join([*run.settings(others), device])].append(run)
    return {
        shortened(label, 80): members
        for label, members in series.items()
        if any(quantity.of(run) is not None for run in members)
    }


def _lay_out_knob(ax: Axes, runs: Runs, knob: str) -> dict[str, float]:
    """Label the x axis, and return the x of each value. Values such as 8, 16, 32 get a logarithmic spacing."""
    texts = runs.values(knob)
    places = {text: float(position) for position, text in enumerate(texts)}
    if runs.is_numeric(knob):
        numbers = {run.text(knob): float(run.cells[knob]) for run in runs.kernels}
        linear = np.array([numbers[text] for text in texts])
        grows = len(texts) > 2 and linear[0] > 0 and _unevenness(np.log(linear)) < _unevenness(linear)
        places = dict(zip(texts, np.log(linear) if grows else linear, strict=True))
    first = places[texts[0]]
    last = places[texts[-1]]
    min_gap = (last - first) / (1.5 * _MAX_TICKS) if len(texts) > _MAX_TICKS else 0
    ticks = texts[:1]
    for text in texts[1:]:
        if places[text] - places[ticks[-1]] >= min_gap:
            ticks.append(text)
    style.knob_axis(ax.xaxis, knob, {text: places[text] for text in ticks}, room=75)
    margin = (last - first) * 0.06 or 1
    ax.set_xlim(first - margin, last + margin)
    return places


def _unevenness(places: np.ndarray) -> float:
    gaps = np.diff(places)
    return float(gaps.std() / gaps.mean())


def _label_points(
    ax: Axes, quantity: Quantity, runs: list[ChartRow], xs: list[float], ys: np.ndarray, usual_mark: str, is_alone: bool
) -> None:
    """Write above each point its number, if its line `is_alone` and has room, or else a mark that is not the usual."""
    best = quantity.best(runs)
    for run, x, y in zip(runs, xs, ys, strict=True):
        text = quantity.mark(run)
        if is_alone and (len(runs) <= _MAX_LABELLED_POINTS or run is best):
            text = quantity.text(run, with_unit=False)
        if text not in ("", usual_mark) and quantity.of(run) is not None:
            weight = "bold" if run is best and not quantity.caveat else "normal"
            behind = {"facecolor": "white", "edgecolor": "none", "pad": 1, "alpha": 0.8}
            style.write(ax, text, (x, y), (0, 14), ha="center", size=style.SIZE - 1, weight=weight, bbox=behind)


def _draw_references(
    ax: Axes, runs: Runs, quantity: Quantity, knob: str, places: Mapping[str, float]
) -> _LegendEntries:
    """Draw the baselines, and the lower bound if it is for the GPU that measured the times. Return legend entries."""
    others = [other for other in runs.varied if other != knob]
    curves: dict[str, dict[float, float]] = defaultdict(dict)
    for run in runs.baselines:
        if (amount := quantity.of(run)) is not None:
            label = ", ".join([str(run.baseline), *run.settings(others)])
            at = [places[text] for text in places if knob not in run.cells or text == run.text(knob)]
            curves[shortened(label) + quantity.mark(run)].update(dict.fromkeys(at, amount))
    entries: _LegendEntries = []
    for (label, curve), dashes in zip(curves.items(), itertools.cycle(("--", "-.", (0, (8, 3))))):
        entries.append((_draw_curve(ax, curve, color=style.INK, linestyle=dashes), label))
    bounds = {
        (places[run.text(knob)], run.amount("lower_bound_ms") or 0, short_name(run.device))
        for run in runs.kernels
        if run.device and short_name(run.device) == run.cells.get("estimated_for") and "lower_bound_ms" in run.cells
    }
    curve = {x: y for x, y, _ in bounds}
    cards = {card for _, _, card in bounds}
    if quantity.column == "time_ms" and len(cards) == 1 and len(curve) == len(bounds):  # one curve serves every line
        line = _draw_curve(ax, curve, color=style.MUTED, linestyle=":")
        entries.append((line, f"lower bound for {cards.pop()}, not measured"))
    return entries


def _draw_curve(ax: Axes, curve: Mapping[float, float], *, color: str, linestyle: object) -> Artist:
    xs = sorted(curve)
    marker = "_" if len(xs) == 1 else ""
    ys = [curve[x] for x in xs]
    return ax.plot(xs, ys, color=color, linestyle=linestyle, linewidth=1.4, marker=marker, zorder=1)[0]


def _scale_values(ax: Axes, quantity: Quantity) -> None:
    low, high = ax.dataLim.intervaly
    if not math.isfinite(high):
        ax.set_yticks([])
        return
    if low > 0 and high > _LOG_SCALE_RATIO * low:
        room = (high / low) ** 0.12
        ax.set(yscale="log", ylim=(low / room, high * room))
    else:
        ax.set_ylim(min(0, 1.15 * low), 1.15 * max(high, 0) or 1)
    ax.grid(axis="y", color=style.FAINT)
    style.number_axis(ax.yaxis, quantity.axis_label, quantity.unit)


def _mark_gaps(ax: Axes, runs: Runs, quantity: Quantity, knob: str, places: Mapping[str, float]) -> _LegendEntries:
    """Mark the rows with no number along the x axis, stacked by their reason. Return legend entries."""
    gaps = defaultdict(list)
    for run in runs.kernels:
        if quantity.of(run) is None:
            gaps[quantity.text(run), bool(run.failure)].append(places[run.text(knob)])
    entries: _LegendEntries = []
    kinds_at: dict[float, int] = defaultdict(int)
    for ((label, is_failure), found), marker in zip(gaps.items(), itertools.cycle("XP*hpd")):
        xs = sorted(set(found))
        heights = [0.04 + 0.055 * kinds_at[x] for x in xs]
        kinds_at.update({x: kinds_at[x] + 1 for x in xs})
        (marks,) = ax.plot(xs, heights, "x", color=style.MUTED, markersize=10, transform=ax.get_xaxis_transform())
        if is_failure:
            marks.set(color=style.ALERT, marker=marker)
        entries.append((marks, shortened(label)))
    return entries
