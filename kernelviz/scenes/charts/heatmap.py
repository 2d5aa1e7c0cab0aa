"""A heat map of a quantity over two knobs."""

from __future__ import annotations

import math
from collections import defaultdict

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.colors import LogNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from kernelviz.errors import ArgumentError
from kernelviz.scenes.charts import style
from kernelviz.scenes.charts.quantity import Quantity
from kernelviz.scenes.charts.runs import ChartRow, Runs
from kernelviz.scenes.screen import KEEPS_COLOUR

_MAX_CELLS = 100_000
# With more columns or rows than these, a number does not fit in a cell.
_MAX_LABELLED_COLUMNS = 12
_MAX_LABELLED_ROWS = 20
_MAX_CROSSED_CELLS = 2500
_LOG_SCALE_RATIO = 8


def draw(runs: Runs, quantity: Quantity, x: str, y: str, ax: Axes | None) -> Figure:
    columns, rows = ({text: n for n, text in enumerate(runs.values(knob))} for knob in (x, y))
    if len(columns) * len(rows) > _MAX_CELLS:
        raise ArgumentError(f"{x} and {y} make more than {_MAX_CELLS:,} cells, which is the limit. Plot fewer rows.")
    groups = defaultdict(list)
    for run in runs.kernels:
        groups[rows[run.text(y)], columns[run.text(x)]].append(run)
    cells = {place: quantity.best(group) or group[0] for place, group in groups.items()}
    ax = style.styled_axes(ax, max(3.8, min(2.3 + 0.6 * len(rows), 8.5)))
    shades = _paint(ax, quantity, cells, (len(rows), len(columns)))
    has_numbers = len(columns) <= _MAX_LABELLED_COLUMNS and len(rows) <= _MAX_LABELLED_ROWS
    size = style.SIZE - 3 if len(columns) > 8 else style.SIZE
    for (row, column), run in cells.items():
        text = quantity.text(run, with_unit=False)
        if has_numbers and (row, column) in shades:
            colour = "white" if shades[row, column] < 0.55 else "black"
            style.write(ax, text, (column, row), color=colour, size=size, ha="center", gid=KEEPS_COLOUR)
        elif has_numbers or (run.failure and len(cells) <= _MAX_CROSSED_CELLS):
            text = text.replace(" ", "\n") if has_numbers else "×"
            colour = style.ALERT if run.failure else style.MUTED
            style.write(ax, text, (column, row), color=colour, size=size - 2, ha="center", gid=KEEPS_COLOUR)
    best = quantity.best(list(cells.values()))
    is_varied = len({quantity.of(run) for run in cells.values()} - {None}) > 1
    if best and is_varied and not quantity.caveat:
        for place, run in cells.items():
            if quantity.of(run) == quantity.of(best):
                ax.add_patch(_square(*place)).set(
                    fill=False, edgecolor=style.INK, linewidth=2.5, clip_on=False, zorder=4
                )
    style.knob_axis(ax.xaxis, x, _evenly_thinned(columns, _MAX_LABELLED_COLUMNS), room=65)
    style.knob_axis(ax.yaxis, y, _evenly_thinned(rows, _MAX_LABELLED_ROWS), room=math.inf)
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0, pad=6)

    notes = [quantity.provenance]
    if any(len(group) > 1 for group in groups.values()):
        others = " and ".join(knob for knob in runs.varied if knob not in (x, y))
        notes.append(f"each cell is the best over {others or 'its rows'}")
    notes += [f"baseline {runs.label(run)}: {quantity.text(run)}" for run in runs.baselines[:4] if quantity.of(run)]
    if not has_numbers and len(shades) < len(cells):
        notes.append("grey cells failed or have no number")
    return style.finish(ax, f"{quantity.name} by {y} and {x}", notes, quantity.caveat)


def _square(row: int, column: int) -> Rectangle:
    return Rectangle((column - 0.5, row - 0.5), 1, 1)


def _evenly_thinned(ticks: dict[str, int], most: int) -> dict[str, int]:
    return dict(list(ticks.items())[:: math.ceil(len(ticks) / most)])


def _paint(
    ax: Axes, quantity: Quantity, cells: dict[tuple[int, int], ChartRow], shape: tuple[int, int]
) -> dict[tuple[int, int], float]:
    """Colour the cells, brighter where better. Return the brightness, from 0 to 1, of each cell with a number."""
    amounts = {place: amount for place, run in cells.items() if (amount := quantity.of(run)) is not None}
    blanks = [_square(*place) for place in cells.keys() - amounts.keys()]
    gap = 2 if max(shape) <= 30 else 0
    ax.add_collection(PatchCollection(blanks, facecolor="#f0f1f3", edgecolor="white", linewidth=gap))
    ax.set(xlim=(-0.5, shape[1] - 0.5), ylim=(shape[0] - 0.5, -0.5))
    if not amounts:
        return {}
    grid = np.full(shape, np.nan)
    for place, amount in amounts.items():
        grid[place] = amount
    low = min(amounts.values())
    high = max(amounts.values())
    norm = LogNorm(low, high) if low > 0 and high > _LOG_SCALE_RATIO * low else Normalize(low, high)
    edges = (np.arange(count + 1) - 0.5 for count in reversed(shape))
    colours = "viridis" if quantity.more_is_better else "viridis_r"
    mesh = ax.pcolormesh(*edges, grid, cmap=colours, norm=norm, edgecolors="white", linewidth=gap, gid=KEEPS_COLOUR)
    scale = ax.figure.colorbar(mesh, cax=ax.inset_axes((1.02, 0, 0.025, 1)))
    scale.ax.spines[:].set_visible(False)
    scale.ax.tick_params(which="both", color=style.MUTED, labelcolor=style.INK, labelsize=style.SIZE - 1)
    style.number_axis(scale.ax.yaxis, quantity.axis_label, quantity.unit)
    shares = np.asarray(norm(np.array(list(amounts.values()))))
    return dict(zip(amounts, shares if quantity.more_is_better else 1 - shares, strict=True))
