"""Draw panels with matplotlib."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import to_rgba

from kernelviz.scenes.labels import LABEL_SIZE, text_width, wrapped
from kernelviz.scenes.scene import ACCENT, ALERT, NARROW_WIDTH, NEUTRAL, Box, Cells, LegendEntry, Line, Panel
from kernelviz.scenes.screen import KEEPS_COLOUR, ScreenFigure

_DPI = 96
_POINTS_PER_PIXEL = 72 / _DPI
_MARGIN = 4
_GAP = 20
_LINE_HEIGHT = 15
_ROW_GAP = 10
_BACKING = "#ffffff99"  # invisible on a white page, and light enough for dark text on a dark page
_INK = "#1c2026"
_MUTED = "#626a75"
_TEXT_STYLES: dict[str, dict[str, Any]] = {
    "tick": {"size": 9, "color": _MUTED},
    "plain": {"size": 10.5, "color": _INK},
    "code": {"size": 10, "color": _INK, "family": "monospace"},
    "strong": {"size": 9, "color": ACCENT, "weight": "bold"},
    "alert": {"size": 9, "color": ALERT, "weight": "bold"},
}
_LINE_STYLES = {
    "arrow": (_INK, 1.1),
    "thin arrow": (_MUTED, 0.6),
    "faint arrow": ("#1c202626", 0.8),
    "alert arrow": (ALERT, 0.8),
    "rule": (_INK, 1.5),
    "grid": (_MUTED, 0.8),
}
_OUTLINES = {"axis": (_INK, 0.8), "absent": ("#8a94a066", 0.6), "chosen": (_INK, 2), "alert": (ALERT, 2.4)}
_ALIGNMENTS = {"start": "left", "middle": "center", "end": "right"}


class PanelFigure(ScreenFigure):
    """A figure of panels. It is laid out for a narrow notebook cell, and is shown larger where there is room."""

    screen_dpi = 1.25 * _DPI
    sharpness = 1.25

    def _repr_png_(self) -> tuple[bytes, dict[str, Any]]:
        png, options = super()._repr_png_()
        width = self.get_figwidth() * _DPI
        if width > 1.1 * NARROW_WIDTH:  # it would be illegible if it were shrunk, so JupyterLab is told to scroll it
            options = {"width": round(width), "unconfined": True}
        return png, options

    def __repr__(self) -> str:
        return f"<Figure: {', '.join(ax.get_label() for ax in self.axes)}>"  # type: ignore[misc]


def draw(*groups: Sequence[Panel]) -> PanelFigure:
    """Return a figure of the panels. Each group starts a new row, and wraps onto further rows if it is too wide."""
    rows = [row for group in groups for row in _rows([panel.in_narrow_layout() for panel in group])]
    headers = [_header_height(row) for row in rows]
    bodies = [max(_footer_top(panel) + _text_height(panel.footer, panel) for panel in row) for row in rows]
    height = sum(headers) + sum(bodies) + _ROW_GAP * (len(rows) + 0.5)
    width = max(sum(_width(panel) + _GAP for panel in row) for row in rows) - _GAP + 2 * _MARGIN
    figure = PanelFigure(figsize=(width / _DPI, height / _DPI), dpi=_DPI, facecolor="white")
    bottom: float = height
    for row, header, body in zip(rows, headers, bodies, strict=True):
        bottom -= _ROW_GAP + header + body
        left: float = _MARGIN
        for panel in row:
            place = (left / width, bottom / height, panel.width / width, (header + body) / height)
            ax = figure.add_axes(place, label=panel.title, xlim=(0, panel.width), ylim=(body, -header))
            ax.set_axis_off()
            _write_words(ax, panel, header)
            _draw_panel(ax, panel)
            left += _width(panel) + _GAP
    return figure


def _write_words(ax: Axes, panel: Panel, header: float) -> None:
    y = 7 - header
    for text in _title_lines(panel):
        _write(ax, 0, y, text, "start", size=12.5, color=ALERT if panel.is_alert else _INK, weight="bold")
        y += _LINE_HEIGHT + 2
    for text in _lines(panel.caption, panel):
        _write(ax, 0, y, text, "start", size=11, color=_INK if panel.is_prose else _MUTED)
        y += _LINE_HEIGHT
    for number, text in enumerate(_lines(panel.footer, panel)):
        _write(ax, 0, _footer_top(panel) + (number + 0.6) * _LINE_HEIGHT, text, "start", size=11, color=_INK)


def _header_height(row: Sequence[Panel]) -> float:
    """Return the height of a row's titles and captions. Prose is not counted, as it may run down beside pictures."""

    def room(panel: Panel) -> float:
        caption = 0 if panel.is_prose else _text_height(panel.caption, panel)
        return 5 + (_LINE_HEIGHT + 2) * len(_title_lines(panel)) + caption

    return max(map(room, row))


def _title_lines(panel: Panel) -> list[str]:
    return wrapped(panel.title, _width(panel) + 1, 12.5) or [""]


def _footer_top(panel: Panel) -> float:
    if panel.is_prose:
        return _text_height(panel.caption, panel)
    return panel.height + 8 + (_LINE_HEIGHT + 2) * len(_legend_rows(panel))


def _width(panel: Panel) -> float:
    return max(panel.width, min(text_width(panel.title, 12.5), NARROW_WIDTH))


def _rows(panels: Sequence[Panel]) -> list[list[Panel]]:
    """Return the panels wrapped into rows that fit in `NARROW_WIDTH`."""
    rows: list[list[Panel]] = []
    for panel in panels:
        if not rows or sum(_width(other) + _GAP for other in rows[-1]) + _width(panel) > NARROW_WIDTH:
            rows.append([])
        rows[-1].append(panel)
    return rows


def _lines(text: str, panel: Panel) -> list[str]:
    return wrapped(text, panel.width, 9.5)


def _text_height(text: str, panel: Panel) -> float:
    return _LINE_HEIGHT * len(_lines(text, panel))


def _draw_panel(ax: Axes, panel: Panel) -> None:
    boxes = list(panel.boxes)
    lines = list(panel.lines)
    for row, entries in enumerate(_legend_rows(panel)):
        y = panel.height + 16 + row * (_LINE_HEIGHT + 2)
        for x, entry in entries:
            mark: Any = entry.mark
            boxes += [Box(x + 11 * n, y - 5, 11, 11, fill, mark=mark) for n, fill in enumerate(entry.fills)]
            if mark in _LINE_STYLES:
                lines.append(Line(x, y, x + 20, y, mark))
            _write(ax, x + _swatch_width(entry), y, entry.label, "start", size=10, color=_MUTED)
    if panel.cells:
        _fill(ax, list(_cell_boxes(panel.cells)), edgecolors="none", antialiased=False)
    _draw_boxes(ax, boxes)
    for style, (colour, thickness) in _LINE_STYLES.items():
        segments = [part for line in lines if line.style == style for part in _segments(line)]
        width = thickness * _POINTS_PER_PIXEL
        ax.add_collection(LineCollection(segments, colors=colour, linewidths=width, clip_on=False))
    for text in panel.texts:
        look = _TEXT_STYLES[text.style]
        _write(ax, text.x, text.y, text.text, text.anchor, **{**look, "color": text.colour or look["color"]})


def _cell_boxes(cells: Cells) -> Iterator[Box]:
    """Yield a box for each cell, with a gap on each side where the next cell is of another kind."""
    gap = 0.7 if min(cells.width, cells.height) >= 4 else 0  # between small cells, gaps would look uneven
    for row, line in enumerate(cells.table):
        below = cells.table[row + 1] if row + 1 < len(cells.table) else line
        for column, kind in enumerate(line):
            if kind >= 0:
                width = cells.width if line[column + 1 : column + 2] == [kind] else cells.width - gap
                height = cells.height if below[column] == kind else cells.height - gap
                yield Box(*cells.corner(row, column), width, height, cells.kinds[kind].fill)


def _fill(ax: Axes, boxes: Sequence[Box], **style: Any) -> None:
    if not boxes:
        return
    x, y, width, height = np.array([box[:4] for box in boxes]).T
    corners: Any = np.transpose([(x, y), (x + width, y), (x + width, y + height), (x, y + height)], (2, 0, 1))
    style.setdefault("facecolors", np.array([_rgba(box.fill) for box in boxes]))
    ax.add_collection(PolyCollection(corners, **style, clip_on=False), autolim=False)


_rgba = functools.cache(to_rgba)


def _draw_boxes(ax: Axes, boxes: list[Box]) -> None:
    _fill(ax, [_inset(box) for box in boxes], edgecolors="none", snap=False)
    # Labels are dark, so a translucent box with a label needs a light backing on a dark page. The other boxes of the
    # same colour get it too, so that they match.
    backed_fills = {box.fill for box in boxes if box.label and _rgba(box.fill)[3] < 1}
    backed = [box for box in boxes if box.fill in backed_fills and (box.label or box.fill != NEUTRAL)]
    _fill(ax, [_inset(box) for box in backed], facecolors=_BACKING, edgecolors="none", snap=False, zorder=0.5)
    for mark, (colour, thickness) in _OUTLINES.items():
        marked = [box for box in boxes if box.mark == mark]
        look: dict[str, Any] = {"facecolors": "none"}
        if mark == "chosen":  # it stays dark, and a light rim shows it on a dark page
            look["gid"] = KEEPS_COLOUR
            _fill(ax, marked, edgecolors="white", linewidths=(thickness + 2) * _POINTS_PER_PIXEL, zorder=0.5, **look)
        _fill(ax, marked, edgecolors=colour, linewidths=thickness * _POINTS_PER_PIXEL, **look)
    crosses = [
        [(b.x + b.width * x, b.y + b.height * 0.25), (b.x + b.width * (1 - x), b.y + b.height * 0.75)]
        for b in boxes
        if b.mark == "cross"
        for x in (0.25, 0.75)
    ]
    ax.add_collection(LineCollection(crosses, colors=_MUTED, linewidths=0.6, clip_on=False))
    for box in boxes:
        if box.label:
            # The explorer's page has the same rule for a label that fits only if it runs upwards.
            is_rotated = box.height > box.width and len(box.label) > 2 and text_width(box.label, LABEL_SIZE) > box.width
            rotation: dict[str, Any] = {"rotation": 90, "rotation_mode": "anchor"} if is_rotated else {}
            centre = (box.x + box.width / 2, box.y + box.height / 2)
            _write(ax, *centre, box.label, "middle", size=LABEL_SIZE, color=_INK, gid=KEEPS_COLOUR, **rotation)


def _inset(box: Box) -> Box:
    """Return the box shrunk a little, to leave a gap around it. White edges would glare on a dark page."""
    gap = min(0.8, box.width / 4, box.height / 4)
    return Box(box.x + gap / 2, box.y + gap / 2, box.width - gap, box.height - gap, box.fill)


def _segments(line: Line) -> list[list[tuple[float, float]]]:
    """Return the path of a line, and of its head if it is an arrow."""
    start = complex(line.x1, line.y1)
    tip = complex(line.x2, line.y2)
    paths = [[start, tip]]
    if "arrow" in line.style:
        back = (start - tip) / abs(start - tip) * 5
        paths.append([tip + back * (1 + 0.5j), tip, tip + back * (1 - 0.5j)])
    return [[(point.real, point.imag) for point in path] for path in paths]


def _swatch_width(entry: LegendEntry) -> float:
    if entry.mark in _LINE_STYLES:
        return 25
    return 11 * len(entry.fills) + 5 if entry.fills else 0


def _legend_rows(panel: Panel) -> list[list[tuple[float, LegendEntry]]]:
    """Return the legend's entries wrapped into rows, each with its x."""
    rows: list[list[tuple[float, LegendEntry]]] = []
    x = panel.width
    for entry in panel.legend:
        width = _swatch_width(entry) + text_width(entry.label, 9) + 14
        if x + width > panel.width:
            rows.append([])
            x = 0
        rows[-1].append((x, entry))
        x += width
    return rows


def _write(ax: Axes, x: float, y: float, text: str, anchor: str, size: float, **style: Any) -> None:
    points = size * _POINTS_PER_PIXEL
    ax.text(x, y, text, ha=_ALIGNMENTS[anchor], va="center_baseline", size=points, parse_math=False, **style)
