"""Rates against the roof that a GPU's bandwidth and arithmetic make."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from kernelviz.errors import ArgumentError
from kernelviz.hardware.devices import DEVICES, find_device, look_up
from kernelviz.scenes.charts import bars, style
from kernelviz.scenes.charts.quantity import Quantity, choose_quantity, number_text
from kernelviz.scenes.charts.runs import ChartRow, Runs, settings, shortened
from kernelviz.sweeps.estimates import DEFAULT_DEVICE

_MOST_LABELS = 12
_LABEL_HEIGHT = 0.065  # of the axes


class _Roof(NamedTuple):
    name: str
    gb_per_s: float
    gflop_per_s: float
    tensor_gflop_per_s: float | None = None


class _Point(NamedTuple):
    intensity: float
    gflop_per_s: float
    label: str
    run: ChartRow


def draw(runs: Runs, device: str | None, peaks: Any, ax: Axes | None) -> Figure:
    times = choose_quantity(runs, "time_ms") if any(run.device for run in runs.all) else None
    cards, lacking = _cards(runs, device, peaks)
    usable = [run for run in runs.all if run.amount("bytes_moved") and not run.failure]
    shown = [run for run in usable if (run.amount("time_ms") if times else run.baseline is None)]
    if not shown:
        raise ArgumentError(
            "A roofline needs rows that did not fail, and their bytes_moved: a table from kv.sweep, results of "
            "Kernel.time(), or a kernel with its arguments."
        )
    notes = [
        times.provenance if times else "",
        f"no peak rates are known for {' or '.join(lacking)}: give peaks=" * bool(lacking),
    ]
    if not any(run.amount("flops") for run in shown):
        return _draw_bandwidth(runs, times, cards, notes, ax)
    points = _measured(runs, shown, times) if times else _at_best(runs, shown, cards[0])
    ax = style.prepared(ax, style.HEIGHT + 0.6)
    roofs = dict.fromkeys(_roof_over(point.run, card) for card in cards for point in points)
    _draw_roofs(ax, list(roofs), points)
    devices = list(dict.fromkeys(point.run.device for point in points))
    for point in points:
        colour = style.COLOURS[devices.index(point.run.device) % len(style.COLOURS)]
        look: dict[str, Any] = (
            {"marker": "D", "color": style.INK} if point.run.baseline else {"marker": "o", "color": colour}
        )
        look |= {"markeredgecolor": "white"} if times else {"markerfacecolor": "white", "markeredgewidth": 2}
        ax.plot(*point[:2], markersize=9, zorder=3, **look)
    _label(ax, sorted(points, key=lambda point: -point.gflop_per_s)[:_MOST_LABELS])
    notes += [f"the fastest {_MOST_LABELS} are named" * (len(points) > _MOST_LABELS), _left_out(runs, shown, times)]
    caveat = "" if times else "Not a measurement, as nothing was timed: each point is the best that the roof allows"
    return style.finish(ax, _title(cards), notes, caveat)


def _title(cards: Sequence[_Roof]) -> str:
    return f"Roofline of {' and '.join(card.name for card in cards)}" if cards else "Roofline"


def _cards(runs: Runs, device: str | None, peaks: Any) -> tuple[list[_Roof], list[str]]:
    """The roofs to draw, and the GPUs that gave times but have none."""
    timers = list(dict.fromkeys(run.device for run in runs.all if run.device))
    if peaks is not None:
        try:
            gb_per_s, gflop_per_s = map(float, peaks)
        except (TypeError, ValueError):
            gb_per_s = gflop_per_s = 0
        if not (0 < gb_per_s < math.inf and 0 < gflop_per_s < math.inf):
            raise ArgumentError(f"peaks= is (GB/s, GFLOP/s), such as (3350, 67000), not {peaks!r}.")
        return [_Roof(shortened(str(device or next(iter(timers), "the given GPU"))), gb_per_s, gflop_per_s)], []
    estimated = [str(run.cells["estimated_for"]) for run in runs.all if "estimated_for" in run.cells]
    wanted = [find_device(device).name] if device is not None else [] if timers else estimated[:1] or [DEFAULT_DEVICE]
    if wanted and not _listed_roof(wanted[0]):
        raise ArgumentError(
            f"No peak rates are known for {wanted[0]!r}. Give peaks=(GB/s, GFLOP/s), or as device= a card that has "
            f"them, such as {' or '.join(map(repr, _cards_like(wanted[0])))}."
        )
    cards = dict.fromkeys(filter(None, map(_listed_roof, [*wanted, *timers])))
    return list(cards), [name for name in timers if not _listed_roof(name)]


def _listed_roof(name: str) -> _Roof | None:
    device = look_up(name)
    return _Roof(device.name, *device.peaks) if device and device.peaks else None


def _cards_like(name: str) -> list[str]:
    """Return a few cards with known rates: the variants that share this name, or else those of its capability."""
    listed = [card for card in DEVICES.values() if card.peaks]
    device = look_up(name)
    variants = [card.name for card in listed if device and card.family == device.family]
    relatives = [card.name for card in listed if device and card.capability == device.capability]
    return variants or relatives[:3] or [DEFAULT_DEVICE]


def _roof_over(run: ChartRow, card: _Roof) -> _Roof:
    """Return the roof as this run sees it. Without a rate for tensor cores, its name says that it is not theirs."""
    if not run.cells.get("tensor_cores"):
        return card
    if card.tensor_gflop_per_s is None:
        return card._replace(name=f"{card.name} without tensor cores")
    return card._replace(name=f"{card.name} tensor cores", gflop_per_s=card.tensor_gflop_per_s)


def _rate(run: ChartRow, column: str) -> float:
    """Billions a second. Not read from the table, so that `flops` can be filled in for CUDA source."""
    return (run.amount(column) or 0) / (run.amount("time_ms") or math.inf) / 1e6


def _intensity(run: ChartRow) -> float:
    return (run.amount("flops") or 0) / (run.amount("bytes_moved") or math.inf)


def _measured(runs: Runs, shown: Sequence[ChartRow], times: Quantity) -> list[_Point]:
    rates = {run: _rate(run, "flops") for run in shown if run.amount("flops")}
    return [
        _Point(_intensity(run), rate, f"{runs.label(run)}: {number_text(rate, 'GFLOP/s')}{times.mark(run)}", run)
        for run, rate in rates.items()
    ]


def _at_best(runs: Runs, shown: Sequence[ChartRow], card: _Roof) -> list[_Point]:
    """Schedules of one algorithm share a point."""
    groups = defaultdict(list)
    for run in shown:
        if run.amount("flops"):
            groups[_intensity(run), _roof_over(run, card)].append(run)
    points = []
    for (intensity, roof), group in groups.items():
        rate = min(roof.gflop_per_s, intensity * roof.gb_per_s)
        shared = [knob for knob in runs.varied if len({run.text(knob) for run in group}) == 1]
        name = runs.label(group[0]) if len(group) == 1 else shortened(settings(group[0], shared)) or f"all {len(group)}"
        points.append(_Point(intensity, rate, f"{name}: at most {number_text(rate, 'GFLOP/s')}", group[0]))
    return points


def _draw_roofs(ax: Axes, cards: Sequence[_Roof], points: Sequence[_Point]) -> None:
    xs = [*(point.intensity for point in points), *(card.gflop_per_s / card.gb_per_s for card in cards)]
    left, right = min(xs) / 10, max(xs) * 30
    ys = [*(point.gflop_per_s for point in points), *(card.gflop_per_s for card in cards)]
    bottom = min([min(ys) / 2.5, *(left * card.gb_per_s for card in cards)])
    ax.set(xscale="log", yscale="log", xlim=(left, right), ylim=(bottom, max(ys) * 2))
    entries: list[tuple[Any, str]] = []
    for number, card in enumerate(cards):
        corners = np.array([left, card.gflop_per_s / card.gb_per_s, right])
        heights = np.minimum(corners * card.gb_per_s, card.gflop_per_s)
        (roof,) = ax.plot(corners, heights, color=style.INK, linewidth=2, linestyle=("-", "--", ":", "-.")[number % 4])
        ax.fill_between(corners, heights, bottom, color=style.COLOURS[0], alpha=0.05, linewidth=0)
        entries.append((roof, f"{card.name}, listed: {card.gb_per_s:,.0f} GB/s and {card.gflop_per_s:,.0f} GFLOP/s"))
    ax.grid(color=style.FAINT)
    style.name_axis(ax.xaxis, "Operations a byte, with each array moved once (FLOP/byte)")
    style.name_axis(ax.yaxis, "Arithmetic (GFLOP/s)")
    style.number_axis(ax.xaxis, "FLOP/byte")
    style.number_axis(ax.yaxis, "GFLOP/s")
    style.add_legend(ax, entries)


def _label(ax: Axes, highest_first: Sequence[_Point]) -> None:
    """Labels stand to the right and under the roof, each pushed down until it clears those near it."""
    to_axes = ax.transScale + ax.transLimits
    placed: list[tuple[float, float]] = []
    for number, point in enumerate(highest_first):
        x, y = to_axes.transform(point[:2])
        below = [other_y - _LABEL_HEIGHT for other_x, other_y in placed if abs(other_x - x) < 0.35]
        room_for_the_rest = _LABEL_HEIGHT * (len(highest_first) - number - 0.5)
        height = min([max(y - 0.05, room_for_the_rest), *below])
        placed.append((x, height))
        ax.annotate(
            point.label,
            point[:2],
            (x + 0.04, height),
            textcoords="axes fraction",
            va="center",
            size=style.SIZE - 1,
            color=style.INK,
            parse_math=False,
            arrowprops={"arrowstyle": "-", "color": style.MUTED, "linewidth": 0.7, "relpos": (0, 0.5), "shrinkB": 5},
        )


def _left_out(runs: Runs, shown: Sequence[ChartRow], times: Quantity | None) -> str:
    drawn = {run for run in shown if run.amount("flops")}
    reasons = Counter(
        run.failure or ("not timed" if times and not run.device else "with no counted arithmetic")
        for run in runs.kernels
        if run not in drawn
    )
    return f"not shown: {', '.join(f'{count} {why}' for why, count in reasons.items())}" * bool(reasons)


def _draw_bandwidth(
    runs: Runs, times: Quantity | None, cards: Sequence[_Roof], notes: Sequence[str], ax: Axes | None
) -> Figure:
    """With no arithmetic, only the roof's slope is left."""
    rows = []
    for run in runs.all if times else runs.kernels:
        rate = None if run.failure else _rate(run, "bytes_moved") if times else cards[0].gb_per_s
        if not rate:
            rows.append(bars.Bar(run, None, run.failure or "not timed"))
        else:
            text = f"{number_text(rate, 'GB/s')} GB/s"
            rows.append(bars.Bar(run, rate, text + times.mark(run) if times else f"at most {text}"))
    ax = bars.axes_for(rows, ax)
    reach = max((card.gb_per_s for card in cards), default=0)
    labels = bars.draw_bars(ax, runs, rows, is_measured=times is not None, reach=reach)
    for card in cards:
        ax.axvline(card.gb_per_s, color=style.INK, linewidth=2, zorder=1)
    style.name_axis(ax.xaxis, "Bandwidth, with each array moved once (GB/s)")
    style.number_axis(ax.xaxis, "GB/s")
    roofs = " and ".join(f"{card.name}'s listed {card.gb_per_s:,.0f} GB/s" for card in cards)
    notes = [*notes, "no arithmetic is counted" + f", so the roof is {roofs}" * bool(cards)]
    caveat = "" if times else "Not a measurement, as nothing was timed: each bar is the best that the roof allows"
    return style.finish(ax, "Bandwidth against the roof", notes, caveat, labels)
