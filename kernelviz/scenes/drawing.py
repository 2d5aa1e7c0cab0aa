"""Draw panels with matplotlib."""

from __future__ import annotations

import io
import textwrap
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.figure import Figure

from kernelviz.scenes.scene import ACCENT, Box, Line, Panel, text_width

_DPI = 96
_POINTS_PER_PIXEL = 72 / _DPI
_MARGIN, _GAP, _LINE = 12, 24, 15
_INK, _MUTED = "#1c2026", "#626a75"
_TEXT_STYLES: dict[str, dict[str, Any]] = {
    "tick": {"size": 9, "color": _MUTED},
    "plain": {"size": 11, "color": _INK},
    "code": {"size": 10, "color": _INK, "family": "monospace"},
}
_LINE_STYLES = {
    "arrow": (_INK, 1.1),
    "thin arrow": (_MUTED, 0.6),
    "faint arrow": ("#1c202626", 0.8),
    "rule": (_INK, 1.5),
    "grid": (_MUTED, 0.8),
}
_ALIGNMENTS = {"start": "left", "middle": "center", "end": "right"}


class PanelFigure(Figure):
    """A figure that pyplot does not know of, so it shows once and is freed with its variable."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        picture = io.BytesIO()
        self.savefig(picture, format="png", dpi=1.5 * _DPI)
        return picture.getvalue(), {"width": round(self.get_figwidth() * _DPI)}

    def __repr__(self) -> str:
        return f"<Figure: {', '.join(ax.get_label() for ax in self.axes)}>"  # type: ignore[misc]


def draw(panels: Sequence[Panel]) -> PanelFigure:
    """The panels side by side."""
    captions = [textwrap.wrap(panel.caption, int(panel.width / text_width("n", 10))) for panel in panels]
    header = 22 + _LINE * max(map(len, captions))
    height = header + max(panel.height + 8 + (_LINE + 2) * len(_legend_rows(panel)) for panel in panels) + 2 * _MARGIN
    width = sum(panel.width + _GAP for panel in panels) - _GAP + 2 * _MARGIN
    figure = PanelFigure(figsize=(width / _DPI, height / _DPI), dpi=_DPI, facecolor="white")
    left: float = _MARGIN
    for panel, caption in zip(panels, captions, strict=True):
        ax = figure.add_axes((left / width, 0, panel.width / width, 1), label=panel.title)
        ax.set(xlim=(0, panel.width), ylim=(height - header - _MARGIN, -header - _MARGIN))
        ax.set_axis_off()
        _write(ax, 0, 7 - header, panel.title, "start", size=13, color=_INK, weight="bold")
        for row, text in enumerate(caption):
            _write(ax, 0, 24 - header + row * _LINE, text, "start", size=11, color=_MUTED)
        _draw_panel(ax, panel)
        left += panel.width + _GAP
    return figure


def _draw_panel(ax: Axes, panel: Panel) -> None:
    boxes, lines = list(panel.boxes), list(panel.lines)
    for row, entries in enumerate(_legend_rows(panel)):
        y = panel.height + 16 + row * (_LINE + 2)
        for x, position in entries:
            entry = panel.legend[position]
            mark: Any = entry.mark
            boxes += [Box(x + 11 * n, y - 5, 11, 11, fill, mark=mark) for n, fill in enumerate(entry.fills)]
            lines += [Line(x, y, x + 20, y, mark)] if "arrow" in mark else []
            _write(ax, x + _swatch_width(panel, position), y, entry.label, "start", size=10, color=_MUTED)
    _draw_boxes(ax, boxes)
    for style, (colour, thickness) in _LINE_STYLES.items():
        segments = [part for line in lines if line.style == style for part in _segments(line)]
        ax.add_collection(
            LineCollection(segments, colors=colour, linewidths=thickness * _POINTS_PER_PIXEL, clip_on=False)
        )
    for text in panel.texts:
        _write(ax, text.x, text.y, text.text, text.anchor, **_TEXT_STYLES[text.style])


def _draw_boxes(ax: Axes, boxes: list[Box]) -> None:
    corners = [
        [(b.x, b.y), (b.x + b.width, b.y), (b.x + b.width, b.y + b.height), (b.x, b.y + b.height)] for b in boxes
    ]
    ax.add_collection(
        PolyCollection(corners, facecolors=[b.fill for b in boxes], edgecolors="white", linewidths=0.6, clip_on=False)
    )
    chosen = [points for points, box in zip(corners, boxes, strict=True) if box.mark == "chosen"]
    ax.add_collection(PolyCollection(chosen, facecolors="none", edgecolors=ACCENT, linewidths=1.2, clip_on=False))
    crosses = [
        [(b.x + b.width * x, b.y + b.height * 0.25), (b.x + b.width * (1 - x), b.y + b.height * 0.75)]
        for b in boxes
        if b.mark == "cross"
        for x in (0.25, 0.75)
    ]
    ax.add_collection(LineCollection(crosses, colors=_MUTED, linewidths=0.6, clip_on=False))
    for box in boxes:
        if box.label:
            _write(ax, box.x + box.width / 2, box.y + box.height / 2, box.label, "middle", size=8.5, color=_INK)


def _segments(line: Line) -> list[list[tuple[float, float]]]:
    start, tip = complex(line.x1, line.y1), complex(line.x2, line.y2)
    paths = [[start, tip]]
    if "arrow" in line.style:
        back = (start - tip) / abs(start - tip) * 5
        paths.append([tip + back * (1 + 0.5j), tip, tip + back * (1 - 0.5j)])
    return [[(point.real, point.imag) for point in path] for path in paths]


def _swatch_width(panel: Panel, position: int) -> float:
    entry = panel.legend[position]
    return 25 if "arrow" in entry.mark else 11 * len(entry.fills) + (4 if entry.fills else 0)


def _legend_rows(panel: Panel) -> list[list[tuple[float, int]]]:
    """The x and the position of each legend entry, wrapped into rows."""
    rows: list[list[tuple[float, int]]] = []
    x = panel.width
    for position, entry in enumerate(panel.legend):
        width = _swatch_width(panel, position) + text_width(entry.label, 9) + 14
        if x + width > panel.width:
            rows.append([])
            x = 0
        rows[-1].append((x, position))
        x += width
    return rows


def _write(ax: Axes, x: float, y: float, text: str, anchor: str, size: float, **style: Any) -> None:
    ax.text(
        x,
        y,
        text,
        ha=_ALIGNMENTS[anchor],
        va="center_baseline",
        size=size * _POINTS_PER_PIXEL,
        parse_math=False,
        **style,
    )
