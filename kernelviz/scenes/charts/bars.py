"""A chart with a bar for each run: its time or another quantity, or its speed as a share of the baseline's."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Annotation
from matplotlib.ticker import PercentFormatter

from kernelviz.errors import ArgumentError
from kernelviz.scenes.charts import style
from kernelviz.scenes.charts.quantity import Quantity
from kernelviz.scenes.charts.runs import ChartRow, Runs, shortened

_MAX_BARS = 100
_BASELINE_COLOUR = "#9aa1ab"


class Bar(NamedTuple):
    run: ChartRow
    length: float | None  # None if the run has no number
    text: str  # written at the end of the bar
    spread: float = 0


def draw(runs: Runs, quantity: Quantity, ax: Axes | None) -> Figure:
    is_time = quantity.column == "time_ms"
    if is_time and any(quantity.of(run) and runs.baseline_of(run) for run in runs.kernels):
        return _draw_against_baseline(runs, quantity, ax)
    shown = [run for run in runs.all if not (run.baseline and quantity.caveat)]
    bars = [Bar(run, quantity.of(run), quantity.text(run), run.spread_ms if is_time else 0) for run in shown]
    ax, labels = draw_bars(ax, runs, bars, is_measured=not quantity.caveat)
    style.number_axis(ax.xaxis, quantity.axis_label, quantity.unit)
    title = quantity.name + (f" by {' and '.join(runs.varied)}" if runs.is_sweep and runs.varied else "")
    return style.finish(ax, title, [quantity.provenance, _whisker_note(bars)], quantity.caveat, labels)


def _draw_against_baseline(runs: Runs, quantity: Quantity, ax: Axes | None) -> Figure:
    bars = []
    names = []
    for run in runs.all:
        time_ms = quantity.of(run)
        baseline = runs.baseline_of(run)
        if time_ms and baseline:
            share = (baseline.amount("time_ms") or 0) / time_ms
            percent = f"{share:.1%}" if share < 0.1 else f"{share:.0%}"
            bars.append(Bar(run, share, f"{percent}  ({quantity.text(run)})", share * run.spread_ms / time_ms))
            names.append(shortened(str(baseline.baseline)))
        else:
            why = ", with no baseline on that GPU" if time_ms else ""
            bars.append(Bar(run, None, quantity.text(run) + why))
    name = " or ".join(dict.fromkeys(names))
    ax, labels = draw_bars(ax, runs, bars, is_measured=True)
    ax.axvline(1, color=style.MUTED, linestyle="--", linewidth=1, zorder=1)
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    style.name_axis(ax.xaxis, f"Time of {name} ÷ time of this row")
    return style.finish(ax, f"Speed as a share of {name}", [quantity.provenance, _whisker_note(bars)], "", labels)


def draw_bars(
    ax: Axes | None, runs: Runs, bars: Sequence[Bar], *, is_measured: bool, reach: float = 0
) -> tuple[Axes, list[Annotation]]:
    """Draw `bars` on an axis that goes at least as far as `reach`. Return the axes, and the labels of the rows.

    The bars are hatched unless they are measured.
    """
    if len(bars) > _MAX_BARS:
        raise ArgumentError(
            f"{len(bars):,} rows are too many for bars, whose limit is {_MAX_BARS}. Plot some of them, such as "
            'table.nsmallest(20, "time_ms"), or name two knobs with x= and y=.'
        )
    ax = style.styled_axes(ax, max(2.6, 1.9 + len(bars) * (0.44 if len(bars) <= 10 else 0.3)))
    devices = list(dict.fromkeys(bar.run.device for bar in bars if bar.run.device))
    labels = []
    for row, (run, length, text, spread) in enumerate(bars):
        where = ("axes fraction", "data")
        labels.append(style.write(ax, runs.label(run), (0, row), (-8, 0), xycoords=where, ha="right"))
        if length is None:
            colour = style.ALERT if run.failure else style.MUTED
            style.write(ax, f"× {text}" if run.failure else text, (0, row), (6, 0), color=colour)
            continue
        if is_measured:
            colour = style.COLOURS[devices.index(run.device) % len(style.COLOURS) if run.device else 0]
            ax.barh(row, length, 0.68, color=_BASELINE_COLOUR if run.baseline else colour)
        else:
            ax.barh(row, length, 0.68, color="white", edgecolor=style.COLOURS[0], hatch="///")
        if length and spread:
            ax.plot([max(0, length - spread / 2), length + spread / 2], [row, row], color=style.INK, linewidth=1.6)
        behind = {"facecolor": "white", "edgecolor": "none", "pad": 1.5}
        style.write(ax, text, (max(0, length + spread / 2), row), (6, 0), bbox=behind)
    lengths = [bar.length + bar.spread / 2 for bar in bars if bar.length is not None]
    ax.set_xlim(min([0, *lengths]), 1.04 * max([reach, *lengths]) or 1)
    ax.set(ylim=(max(len(bars), 1) - 0.4, -0.6), yticks=[])
    ax.grid(axis="x", color=style.FAINT)
    ax.xaxis.set_visible(bool(lengths))
    ax.spines["bottom"].set_visible(bool(lengths))
    ax.spines["left"].set_visible(bool(bars))
    return ax, labels


def _whisker_note(bars: Sequence[Bar]) -> str:
    return "medians, with a line as long as the interquartile range" if any(bar.spread for bar in bars) else ""
