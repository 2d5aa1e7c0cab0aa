"""A roofline chart: the rates that kernels reach, under the roof that a GPU's bandwidth and arithmetic make."""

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
from kernelviz.scenes.charts.runs import ChartRow, Runs, shortened
from kernelviz.sweeps.estimates import DEFAULT_DEVICE

_MAX_LABELS = 12
_LABEL_HEIGHT = 0.065  # as a fraction of the axes


class _Roof(NamedTuple):
    name: str
    gb_per_s: float
    gflop_per_s: float
    tensor_gflop_per_s: float | None = None


class _Point(NamedTuple):
    intensity: float  # FLOP/byte
    gflop_per_s: float
    label: str
    run: ChartRow


def draw(runs: Runs, device: str | None, peaks: Any, ax: Axes | None) -> Figure:
    times = choose_quantity(runs, "time_ms") if any(run.device for run in runs.all) else None
    cards, unlisted = _cards(runs, device, peaks)
    usable = [run for run in runs.all if run.amount("bytes_moved") and not run.failure]
    shown = [run for run in usable if (run.amount("time_ms") if times else run.baseline is None)]
    if not shown:
        raise ArgumentError(
            "A roofline needs rows that did not fail, and their bytes_moved: a table from kv.sweep, results of "
            "Kernel.time(), or a kernel with its arguments."
        )
    notes = [times.provenance] if times else []
    if unlisted:
        notes.append(f"no peak rates are known for {' or '.join(unlisted)}: give peaks=")
    if not any(run.amount("flops") for run in shown):
        return _draw_bandwidth(runs, times, cards, notes, ax)
    shown = [run for run in shown if run.amount("flops")]
    points = [_measured(runs, run, times) for run in shown] if times else _at_best(runs, shown, cards[0])
    ax = style.styled_axes(ax, 5.6)
    roofs = dict.fromkeys(_roof_over(point.run, card) for card in cards for point in points)
    _draw_roofs(ax, list(roofs), points)
    devices = list(dict.fromkeys(point.run.device for point in points))
    for point in points:
        colour = style.COLOURS[devices.index(point.run.device) % len(style.COLOURS)]
        look: dict[str, Any] = (
            {"markeredgecolor": "white"} if times else {"markerfacecolor": "white", "markeredgewidth": 2}
        )
        (marker,) = ax.plot(*point[:2], marker="o", color=colour, markersize=9, zorder=3, **look)
        if point.run.baseline:
            marker.set(marker="D", color=style.INK)
    _label(ax, sorted(points, key=lambda point: -point.gflop_per_s)[:_MAX_LABELS])
    if len(points) > _MAX_LABELS:
        notes.append(f"the fastest {_MAX_LABELS} are named")
    notes.append(_left_out(runs, set(shown), times))
    title = f"Roofline of {' and '.join(card.name for card in cards)}" if cards else "Roofline"
    caveat = "" if times else "Not a measurement, as nothing was timed: each point is the best that the roof allows"
    return style.finish(ax, title, notes, caveat)


def _cards(runs: Runs, device: str | None, peaks: Any) -> tuple[list[_Roof], list[str]]:
    """Return the roofs to draw, and the names of the GPUs that measured times but have no listed peak rates."""
    timed_on = list(dict.fromkeys(run.device for run in runs.all if run.device))
    if peaks is not None:
        try:
            gb_per_s, gflop_per_s = map(float, peaks)
        except (TypeError, ValueError):
            gb_per_s = gflop_per_s = 0
        if not (0 < gb_per_s < math.inf and 0 < gflop_per_s < math.inf):
            raise ArgumentError(f"peaks= must be (GB/s, GFLOP/s), such as (3350, 67000), not {peaks!r}.")
        return [_Roof(shortened(str(device or next(iter(timed_on), "the given GPU"))), gb_per_s, gflop_per_s)], []
    wanted = [] if device is None else [find_device(device).name]
    if not (wanted or timed_on):
        estimated = [str(run.cells["estimated_for"]) for run in runs.all if "estimated_for" in run.cells]
        wanted = estimated[:1] or [DEFAULT_DEVICE]
    if wanted and not _listed_roof(wanted[0]):
        raise ArgumentError(
            f"No peak rates are known for {wanted[0]!r}. Give peaks=(GB/s, GFLOP/s), or as device= a card that has "
            f"them, such as {' or '.join(map(repr, _cards_like(wanted[0])))}."
        )
    cards = dict.fromkeys(filter(None, map(_listed_roof, [*wanted, *timed_on])))
    return list(cards), [name for name in timed_on if not _listed_roof(name)]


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
    """Return the roof that applies to a run. For one that uses tensor cores, it has their rate if that is known."""
    if not run.cells.get("tensor_cores"):
        return card
    if card.tensor_gflop_per_s is None:
        return card._replace(name=f"{card.name} without tensor cores")
    return card._replace(name=f"{card.name} tensor cores", gflop_per_s=card.tensor_gflop_per_s)


def _rate(run: ChartRow, column: str) -> float:
    """Return a column's amount in billions per second. It is computed here, so that a user can fill in `flops`."""
    return (run.amount(column) or 0) / (run.amount("time_ms") or math.inf) / 1e6


def _intensity(run: ChartRow) -> float:
    return (run.amount("flops") or 0) / (run.amount("bytes_moved") or math.inf)


def _measured(runs: Runs, run: ChartRow, times: Quantity) -> _Point:
    rate = _rate(run, "flops")
    return _Point(_intensity(run), rate, f"{runs.label(run)}: {number_text(rate, 'GFLOP/s')}{times.mark(run)}", run)


def _at_best(runs: Runs, shown: Sequence[ChartRow], card: _Roof) -> list[_Point]:
    """Return points on the roof, for runs with no times. Schedules of one algorithm share a point."""
    groups = defaultdict(list)
    for run in shown:
        groups[_intensity(run), _roof_over(run, card)].append(run)
    points = []
    for (intensity, roof), group in groups.items():
        rate = min(roof.gflop_per_s, intensity * roof.gb_per_s)
        shared = [knob for knob in runs.varied if len({run.text(knob) for run in group}) == 1]
        group_name = shortened(", ".join(group[0].settings(shared))) or f"all {len(group)}"
        name = runs.label(group[0]) if len(group) == 1 else group_name
        points.append(_Point(intensity, rate, f"{name}: at most {number_text(rate, 'GFLOP/s')}", group[0]))
    return points


def _draw_roofs(ax: Axes, cards: Sequence[_Roof], points: Sequence[_Point]) -> None:
    xs = [*(point.intensity for point in points), *(card.gflop_per_s / card.gb_per_s for card in cards)]
    left = min(xs) / 10
    right = max(xs) * 30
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
    style.number_axis(ax.xaxis, "Operations per byte, with each array moved once (FLOP/byte)", "FLOP/byte")
    style.number_axis(ax.yaxis, "Arithmetic (GFLOP/s)", "GFLOP/s")
    style.add_legend(ax, entries)


def _label(ax: Axes, highest_first: Sequence[_Point]) -> None:
    """Write each point's label below it and to its right, pushed down until it clears the labels near it."""
    to_axes = ax.transScale + ax.transLimits
    placed: list[tuple[float, float]] = []
    for number, point in enumerate(highest_first):
        x, y = to_axes.transform(point[:2])
        below = [other_y - _LABEL_HEIGHT for other_x, other_y in placed if abs(other_x - x) < 0.35]
        room_for_the_rest = _LABEL_HEIGHT * (len(highest_first) - number - 0.5)
        height = min([max(y - 0.05, room_for_the_rest), *below])
        placed.append((x, height))
        leader = {"arrowstyle": "-", "color": style.MUTED, "linewidth": 0.7, "relpos": (0, 0.5), "shrinkB": 5}
        look = {"textcoords": "axes fraction", "size": style.SIZE - 1, "arrowprops": leader}
        style.write(ax, point.label, point[:2], (x + 0.04, height), **look)


def _left_out(runs: Runs, drawn: set[ChartRow], times: Quantity | None) -> str:
    """Return a note that counts the kernels that are not drawn, by their reason, or "" if all are drawn."""
    reasons = Counter(
        run.failure or ("not timed" if times and not run.device else "with no counted arithmetic")
        for run in runs.kernels
        if run not in drawn
    )
    return f"not shown: {', '.join(f'{count} {why}' for why, count in reasons.items())}" if reasons else ""


def _draw_bandwidth(
    runs: Runs, times: Quantity | None, cards: Sequence[_Roof], notes: Sequence[str], ax: Axes | None
) -> Figure:
    """Draw each run's bandwidth as a bar against the peak. It stands in for a roofline if there is no arithmetic."""
    rows = []
    for run in runs.all if times else runs.kernels:
        rate = _rate(run, "bytes_moved") if times else cards[0].gb_per_s
        if run.failure or not rate:
            rows.append(bars.Bar(run, None, run.failure or "not timed"))
        else:
            text = f"{number_text(rate, 'GB/s')} GB/s"
            rows.append(bars.Bar(run, rate, text + times.mark(run) if times else f"at most {text}"))
    reach = max((card.gb_per_s for card in cards), default=0)
    ax, labels = bars.draw_bars(ax, runs, rows, is_measured=times is not None, reach=reach)
    for card in cards:
        ax.axvline(card.gb_per_s, color=style.INK, linewidth=2, zorder=1)
    style.number_axis(ax.xaxis, "Bandwidth, with each array moved once (GB/s)", "GB/s")
    roofs = " and ".join(f"{card.name}'s listed {card.gb_per_s:,.0f} GB/s" for card in cards)
    notes = [*notes, f"no arithmetic is counted, so the roof is {roofs}" if cards else "no arithmetic is counted"]
    caveat = "" if times else "Not a measurement, as nothing was timed: each bar is the best that the roof allows"
    return style.finish(ax, "Bandwidth against the roof", notes, caveat, labels)
