"""A quantity over two knobs."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PatchCollection
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from kernelviz.errors import ArgumentError
from kernelviz.scenes.charts import style
from kernelviz.scenes.charts.quantity import Quantity
from kernelviz.scenes.charts.runs import ChartRow, Runs, shortened
from kernelviz.scenes.screen import KEEPS_COLOUR

_MOST_CELLS = 100_000
_MOST_WRITTEN = (12, 20)  # columns and rows, past which no number fits in a cell
_WIDE_RANGE = 8


def draw(runs: Runs, quantity: Quantity, x: str, y: str, ax: Axes | None) -> Figure:
    columns, rows = ({text: n for n, text in enumerate(runs.values(knob))} for knob in (x, y))
    if len(columns) * len(rows) > _MOST_CELLS:
        raise ArgumentError(f"{x} and {y} make more than {_MOST_CELLS:,} cells, which is the limit. Plot fewer rows.")
    groups = defaultdict(list)
    for run in runs.kernels:
        groups[rows[run.text(y)], columns[run.text(x)]].append(run)
    cells = {place: quantity.best(group) or group[0] for place, group in groups.items()}
    ax = style.prepared(ax, max(3.8, min(2.3 + 0.6 * len(rows), 8.5)))
    shades = _paint(ax, quantity, cells, (len(rows), len(columns)))
    is_written = len(columns) <= _MOST_WRITTEN[0] and len(rows) <= _MOST_WRITTEN[1]
    for (row, column), run in cells.items():
        text = quantity.text(run, with_unit=False) if is_written else "×" * bool(run.failure) * (len(cells) <= 2500)
        shade = shades.get((row, column))
        colour = style.ALERT if run.failure else style.MUTED if shade is None else "white" if shade < 0.55 else "black"
        if text:
            words = text.replace(" ", "\n") if shade is None else text
            size = style.SIZE - (len(columns) > 8) * 3 - (shade is None) * 2
            style.write(ax, words, (column, row), ha="center", color=colour, size=size, gid=KEEPS_COLOUR)
    best = quantity.best(list(cells.values()))
    is_telling = len({quantity.of(run) for run in cells.values()} - {None}) > 1
    for (row, column), run in cells.items():
        if best and is_telling and quantity.of(run) == quantity.of(best) and not quantity.caveat:
            outline: dict[str, Any] = {
                "fill": False,
                "edgecolor": style.INK,
                "linewidth": 2.5,
                "clip_on": False,
                "zorder": 4,
            }
            ax.add_patch(Rectangle((column - 0.5, row - 0.5), 1, 1, **outline))
    _name_values(ax.xaxis, x, list(columns), _MOST_WRITTEN[0])
    _name_values(ax.yaxis, y, list(rows), _MOST_WRITTEN[1])
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0, pad=6)
    others = " and ".join(knob for knob in runs.varied if knob not in (x, y)) or "its rows"
    notes = [
        quantity.provenance,
        f"each cell is the best over {others}" * any(len(group) > 1 for group in groups.values()),
        *(f"baseline {runs.label(run)}: {quantity.text(run)}" for run in runs.baselines[:4] if quantity.of(run)),
        "grey cells failed or have no number" * (not is_written and len(shades) < len(cells)),
    ]
    return style.finish(ax, f"{quantity.name} by {y} and {x}", notes, quantity.caveat)


def _paint(
    ax: Axes, quantity: Quantity, cells: dict[tuple[int, int], ChartRow], shape: tuple[int, int]
) -> dict[tuple[int, int], float]:
    """Better is brighter. Returns the brightness of each cell that has a number, from 0 to 1."""
    amounts = {place: amount for place, run in cells.items() if (amount := quantity.of(run)) is not None}
    blanks = [Rectangle((column - 0.5, row - 0.5), 1, 1) for row, column in cells.keys() - amounts.keys()]
    gap = 2 if max(shape) <= 30 else 0
    ax.add_collection(PatchCollection(blanks, facecolor="#f0f1f3", edgecolor="white", linewidth=gap))
    ax.set(xlim=(-0.5, shape[1] - 0.5), ylim=(shape[0] - 0.5, -0.5))
    if not amounts:
        return {}
    grid = np.full(shape, np.nan)
    for place, amount in amounts.items():
        grid[place] = amount
    low, high = min(amounts.values()), max(amounts.values())
    norm = LogNorm(low, high) if low > 0 and high > _WIDE_RANGE * low else Normalize(low, high)
    edges = (np.arange(count + 1) - 0.5 for count in reversed(shape))
    colours = "viridis" if quantity.more_is_better else "viridis_r"
    mesh = ax.pcolormesh(*edges, grid, cmap=colours, norm=norm, edgecolors="white", linewidth=gap, gid=KEEPS_COLOUR)
    scale = ax.figure.colorbar(mesh, cax=ax.inset_axes((1.02, 0, 0.025, 1)))
    scale.ax.spines[:].set_visible(False)
    scale.ax.tick_params(which="both", color=style.MUTED, labelcolor=style.INK, labelsize=style.SIZE - 1)
    style.name_axis(scale.ax.yaxis, quantity.axis_label)
    style.number_axis(scale.ax.yaxis, quantity.unit)
    shares = np.asarray(norm(np.array(list(amounts.values()))))
    return dict(zip(amounts, shares if quantity.more_is_better else 1 - shares, strict=True))


def _name_values(axis: Axis, knob: str, texts: Sequence[str], most: int) -> None:
    places = range(0, len(texts), -(-len(texts) // most))
    labels = [shortened(texts[place], 24) for place in places]
    is_crowded = axis is axis.axes.xaxis and len(labels) * max(map(len, labels)) > 65
    slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if is_crowded else {}
    axis.set_ticks(places, labels, parse_math=False, **slant)
    style.name_axis(axis, shortened(knob))
