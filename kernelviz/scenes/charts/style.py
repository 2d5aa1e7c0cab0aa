"""The style that all the charts share. It is sized for a slide, and suits readers with red-green colour blindness."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Annotation
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter
from matplotlib.transforms import Bbox

from kernelviz.errors import ArgumentError
from kernelviz.scenes.charts.quantity import number_text
from kernelviz.scenes.charts.runs import shortened
from kernelviz.scenes.screen import ScreenFigure

# Okabe and Ito's colours. Their vermilion is kept for failures and caveats.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#332288", "#8c6d31", "#000000")
MARKERS = "osD^vP<>"
INK = "#1c2026"
MUTED = "#59616c"
FAINT = "#e3e6ea"
ALERT = "#b84a00"
SIZE = 12  # of the font

_WIDTH = 9.0  # inches
_CHARACTERS_PER_INCH = 10.5


class Chart(ScreenFigure):
    screen_dpi = 80
    sharpness = 2

    def __repr__(self) -> str:
        return f"<Figure: {self.get_label()}>"


def new_chart(height: float) -> Chart:
    return Chart(figsize=(_WIDTH, height), facecolor="white", layout=ConstrainedLayoutEngine(w_pad=0.15, h_pad=0.12))


def styled_axes(ax: Axes | None, height: float = 5) -> Axes:
    """Return `ax` in the charts' style. If it is None, return the axes of a new chart that is `height` inches tall."""
    if ax is None:
        ax = new_chart(height).add_subplot(facecolor="white")
    elif not isinstance(ax, Axes):
        raise ArgumentError(f"ax= takes one matplotlib Axes, not {type(ax).__name__}.")
    for side, spine in ax.spines.items():
        spine.set(color=MUTED, visible=side in ("left", "bottom"))
    ax.tick_params(which="both", color=MUTED, labelcolor=INK, labelsize=SIZE)
    ax.set_axisbelow(True)
    return ax


def write(
    ax: Axes, text: str, at: tuple[float, float], offset: tuple[float, float] = (0, 0), **style: Any
) -> Annotation:
    """Write `text` at `offset` points from `at`, and return its artist. A `$` does not start mathematics."""
    defaults = {"size": SIZE, "color": INK, "va": "center", "annotation_clip": False, "parse_math": False}
    return ax.annotate(text, at, offset, **{**defaults, "textcoords": "offset points", **style})


def name_axis(axis: Axis, text: str) -> None:
    axis.set_label_text(text, size=SIZE, color=INK, parse_math=False)


def knob_axis(axis: Axis, knob: str, ticks: Mapping[str, float], room: float) -> None:
    """Label an axis with a knob's values at their places. They slant if they need more than `room` characters."""
    labels = [shortened(text, 24) for text in ticks]
    slant: dict[str, Any] = {"rotation": 30, "ha": "right"} if len(labels) * max(map(len, labels)) > room else {}
    axis.set_ticks(list(ticks.values()), labels, parse_math=False, **slant)
    name_axis(axis, shortened(knob))


def number_axis(axis: Axis, name: str, unit: str) -> None:
    """Name an axis, and give it ticks that are plain numbers, even on a logarithmic scale."""
    name_axis(axis, name)
    if axis.get_scale() == "log":
        low, high = axis.get_view_interval()
        steps = (1, 2, 5) if high > 6 * low else (1, 1.5, 2, 3, 4, 5, 7)
        axis.set_major_locator(LogLocator(subs=(1,) if high > 500 * low else steps))
        axis.set_minor_formatter(NullFormatter())
    axis.set_major_formatter(FuncFormatter(lambda value, _: number_text(value, unit, axis.get_view_interval()[1])))


def add_legend(ax: Axes, entries: Sequence[tuple[Artist, str]]) -> None:
    """Add a legend below the axes, where it covers nothing, in as many columns as fit."""
    if not entries:
        return
    handles, labels = zip(*entries, strict=True)
    widths = np.array([len(label) + 7 for label in labels])
    columns = max(
        count
        for count in range(1, len(labels) + 1)
        if count == 1 or sum(column.max() for column in np.array_split(widths, count)) <= _characters(ax)
    )
    # matplotlib drops a label that starts with an underscore, so the words go in afterwards.
    below: dict[str, Any] = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 4}
    legend = ax.legend(handles, [" "] * len(labels), ncols=columns, frameon=False, fontsize=SIZE - 1, **below)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False, color=INK)


def finish(ax: Axes, title: str, notes: Sequence[str], caveat: str = "", beside: Sequence[Artist] = ()) -> Figure:
    """Write the title, the caveat and the notes that are not empty above the axes, and return the figure.

    They line up with the left edge of the y axis's labels, and of the artists `beside` the axes.
    """

    def left_edge(renderer: Any) -> Bbox:
        boxes = [ax.bbox, ax.yaxis.get_tightbbox(renderer), *(label.get_window_extent(renderer) for label in beside)]
        return Bbox.union([box for box in boxes if box is not None])

    note = ". ".join(part[0].upper() + part[1:] for part in notes if part)
    parts: list[tuple[str, float, dict[str, Any]]] = [
        (note and f"{note}.", SIZE - 1, {"color": MUTED}),
        (caveat and f"{caveat}.", SIZE - 1, {"color": ALERT, "weight": "bold"}),
        (title, SIZE + 4, {"weight": "bold"}),
    ]
    above = 10.0
    for text, size, style in parts:
        width = _characters(ax) * SIZE / size * (0.9 if "weight" in style else 1)
        if lines := textwrap.wrap(text, max(20, int(width)), max_lines=6):
            where = {"xycoords": (left_edge, "axes fraction"), "va": "bottom"}
            write(ax, "\n".join(lines), (0, 1), (0, above), size=size, **where, **style)
            above += len(lines) * size * 1.25 + 4
    figure = ax.figure.figure  # the whole figure, even if the axes are in a subfigure
    if isinstance(figure, Chart):
        figure.set_label(title)
    return figure


def _characters(ax: Axes) -> float:
    """Return about how many characters fit across the chart."""
    inches = _WIDTH if isinstance(ax.figure, Chart) else ax.bbox.width / ax.figure.dpi
    return inches * _CHARACTERS_PER_INCH
