"""A quantity against one knob: a line for each setting of the others, and for each GPU."""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kernelviz.errors import ArgumentError
from kernelviz.scenes.charts import style
from kernelviz.scenes.charts.quantity import Quantity
from kernelviz.scenes.charts.runs import ChartRow, Runs, settings, shortened
from kernelviz.sweeps.estimates import short_name

_MOST_TICKS = 12
_MOST_LABELLED_POINTS = 12
_WIDE_RANGE = 30  # past this ratio, a linear axis hides the small values

Entries = list[tuple[Artist, str]]


def draw(runs: Runs, quantity: Quantity, knob: str, ax: Axes | None) -> Figure:
    series = _series(runs, quantity, knob)
    if len(series) > len(style.COLOURS):
        raise ArgumentError(
            f"The other knobs would make {len(series)} lines, and the limit is {len(style.COLOURS)}. Choose some rows "
            "of the table, or name a second knob with y= for a heat map."
        )
    ax = style.prepared(ax, style.HEIGHT + 0.5)
    places = _lay_out_knob(ax, runs, knob)
    entries: Entries = []
    has_spread = False
    for number, (label, members) in enumerate(series.items()):
        members.sort(key=lambda run: places[run.text(knob)])
        xs = [places[run.text(knob)] for run in members]
        colour = style.COLOURS[number]
        ys = np.array([quantity.of(run) for run in members], float)  # a failure leaves a gap
        look: dict[str, Any] = {"linestyle": "--", "markerfacecolor": "white"} if quantity.caveat else {}
        (line,) = ax.plot(
            xs, ys, color=colour, linewidth=2, marker=style.MARKERS[number], markersize=7, clip_on=False, **look
        )
        usual_mark = Counter(quantity.mark(run) for run in members if run.device).most_common(1)
        in_legend = usual_mark[0][0] if label and usual_mark else None
        entries += [(line, label + (in_legend or ""))] * bool(label)
        halves = np.array([run.amount("spread_ms") or 0 for run in members]) / 2
        if quantity.column == "time_ms" and halves.any():
            ax.errorbar(xs, ys, (np.minimum(halves, ys), halves), fmt="none", ecolor=colour, capsize=4)
            has_spread = True
        _label_points(ax, quantity, members, xs, halves, in_legend, is_alone=len(series) == 1)
    entries += _draw_references(ax, runs, quantity, knob, places)
    _scale_values(ax, quantity)
    entries += _mark_gaps(ax, runs, quantity, knob, places)
    style.add_legend(ax, entries)
    notes = [quantity.provenance, "medians, with whiskers as long as the interquartile range" * has_spread]
    return style.finish(ax, f"{quantity.name} against {knob}", notes, quantity.caveat)


def _series(runs: Runs, quantity: Quantity, knob: str) -> dict[str, list[ChartRow]]:
    others = [other for other in runs.varied if other != knob]
    devices = list(dict.fromkeys(run.device for run in runs.kernels if run.device)) if quantity.origins else []
    series = defaultdict(list)
    for run in runs.kernels:
        for device in [None] if len(devices) < 2 else [run.device] if run.device else devices:
            series[", ".join(filter(None, [settings(run, others), device]))].append(run)
    return {
        shortened(label, 80): members
        for label, members in series.items()
        if any(quantity.of(run) is not None for run in members)
    }


def _lay_out_knob(ax: Axes, runs: Runs, knob: str) -> dict[str, float]:
    """Returns where each value stands. Values that grow by factors, as tiles do, are spaced by factors."""
    texts = runs.values(knob)
    places = dict(zip(texts, map(float, itertools.count()), strict=False))
    if runs.is_numeric(knob):
        numbers = {run.text(knob): float(run.cells[knob]) for run in runs.kernels}
        linear = np.array([numbers[text] for text in texts])
        grows = len(texts) > 2 and linear[0] > 0 and _unevenness(np.log(linear)) < _unevenness(linear)
        places = dict(zip(texts, np.log(linear) if grows else linear, strict=True))
    first, last = places[texts[0]], places[texts[-1]]
    least_gap = (last - first) / (1.5 * _MOST_TICKS) * (len(texts) > _MOST_TICKS)
    ticks = texts[:1]
    for text in texts[1:]:
        ticks += [text] * bool(places[text] - places[ticks[-1]] >= least_gap)
    labels = [shortened(text, 24) for text in ticks]
    slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if len(labels) * max(map(len, labels)) > 75 else {}
    ax.set_xticks([places[text] for text in ticks], labels, parse_math=False, **slant)
    margin = (last - first) * 0.06 or 1
    ax.set_xlim(first - margin, last + margin)
    style.name_axis(ax.xaxis, shortened(knob))
    return places


def _unevenness(places: np.ndarray) -> float:
    gaps = np.diff(places)
    return float(gaps.std() / gaps.mean())


def _label_points(
    ax: Axes,
    quantity: Quantity,
    runs: Sequence[ChartRow],
    xs: Sequence[float],
    halves: np.ndarray,
    mark_in_legend: str | None,
    *,
    is_alone: bool,
) -> None:
    best = quantity.best(runs)
    for run, x, half in zip(runs, xs, halves * (quantity.column == "time_ms"), strict=True):
        if (y := quantity.of(run)) is None:
            continue
        is_spelled_out = is_alone and (len(runs) <= _MOST_LABELLED_POINTS or run is best)
        if (
            text := quantity.text(run, with_unit=False)
            if is_spelled_out
            else quantity.mark(run) * (quantity.mark(run) != mark_in_legend)
        ):
            weight = "bold" if run is best and not quantity.caveat else "normal"
            behind = {"facecolor": "white", "edgecolor": "none", "pad": 1, "alpha": 0.8}
            style.write(ax, text, (x, y + half), (0, 14), ha="center", size=style.SIZE - 1, weight=weight, bbox=behind)


def _draw_references(ax: Axes, runs: Runs, quantity: Quantity, knob: str, places: Mapping[str, float]) -> Entries:
    """The baselines, and the lower bound where it is for the GPU that gave the time."""
    others = [other for other in runs.varied if other != knob]
    curves: dict[str, dict[float, float]] = defaultdict(dict)
    for run in runs.baselines:
        if (amount := quantity.of(run)) is not None:
            label = ", ".join([str(run.baseline), *(settings(run, [k]) for k in others if k in run.cells)])
            at = [places[text] for text in places if knob not in run.cells or text == run.text(knob)]
            curves[shortened(label) + quantity.mark(run)].update(dict.fromkeys(at, amount))
    entries: Entries = []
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
    return ax.plot(
        xs, [curve[x] for x in xs], color=color, linestyle=linestyle, linewidth=1.4, marker=marker, zorder=1
    )[0]


def _scale_values(ax: Axes, quantity: Quantity) -> None:
    low, high = ax.dataLim.intervaly
    if not math.isfinite(high):
        ax.set_yticks([])
        return
    if low > 0 and high > _WIDE_RANGE * low:
        room = (high / low) ** 0.12
        ax.set(yscale="log", ylim=(low / room, high * room))
    else:
        ax.set_ylim(min(0, 1.15 * low), 1.15 * max(high, 0) or 1)
    ax.grid(axis="y", color=style.FAINT)
    style.name_axis(ax.yaxis, quantity.axis_label)
    style.number_axis(ax.yaxis, quantity.unit)


def _mark_gaps(ax: Axes, runs: Runs, quantity: Quantity, knob: str, places: Mapping[str, float]) -> Entries:
    """Rows with no number stand on the axis, each kind in a row of its own."""
    gaps = defaultdict(list)
    for run in runs.kernels:
        if quantity.of(run) is None:
            gaps[quantity.text(run), bool(run.failure)].append(places[run.text(knob)])
    entries: Entries = []
    kinds_at: dict[float, int] = defaultdict(int)
    for ((label, is_failure), found), marker in zip(gaps.items(), itertools.cycle("XP*hpd")):
        xs = sorted(set(found))
        heights = [0.04 + 0.055 * kinds_at[x] for x in xs]
        kinds_at.update({x: kinds_at[x] + 1 for x in xs})
        look: dict[str, Any] = (
            {"color": style.ALERT, "marker": marker} if is_failure else {"color": style.MUTED, "marker": "x"}
        )
        (marks,) = ax.plot(xs, heights, transform=ax.get_xaxis_transform(), linestyle="", markersize=10, **look)
        entries.append((marks, shortened(label)))
    return entries
