"""Fit text into a picture: measure, shorten and wrap it, and label the edges of a table of cells."""

from __future__ import annotations

import textwrap
from collections.abc import Sequence

from kernelviz.scenes.scene import Panel

TABLE_TOP = 28  # leaves room for an axis name and its ticks
LABEL_SIZE = 8.5  # the font size of a box's label

_CHARACTER_WIDTH = 0.62  # as a fraction of the font size
_TICK_STRIDES = (1, 2, 4, 8, 16, 32, 64)


def text_width(text: str, size: float = 9) -> float:
    return len(text) * size * _CHARACTER_WIDTH


def if_it_fits(label: str, width: float, height: float) -> str:
    """Return `label` if a box of this size has room for it, and otherwise ""."""
    return label if text_width(label, LABEL_SIZE) + 2 <= width and height >= 10 else ""


def shortened(text: str, width: float, size: float) -> str:
    """Return `text`, cut off with an ellipsis if it is wider than `width` pixels."""
    room = int(width / text_width("n", size))
    return text if len(text) <= room else text[: room - 1] + "…"


def wrapped(text: str, width: float, size: float) -> list[str]:
    """Return the text as lines of at most `width` pixels. Only a word that is longer than a line is broken."""
    columns = max(1, int(width / text_width("n", size)))
    return [line for part in text.split("\n") for line in textwrap.wrap(part, columns, break_on_hyphens=False)]


def add_column_ticks(panel: Panel, columns: Sequence[int | None], left: float, cell: float) -> None:
    """Label the last column, and as many others as have room. A column that is None is a gap."""
    ticks = [(left + (place + 0.5) * cell, str(index)) for place, index in enumerate(columns) if index is not None]
    *earlier, (last_x, last_text) = ticks
    widest = max(text_width(text) for _, text in earlier or ticks) + 5
    stride = next((n for n in _TICK_STRIDES if n * cell >= widest), 128)
    for x, text in earlier[::stride]:
        if x <= last_x - (text_width(last_text) + widest) / 2:
            panel.add_text(x, TABLE_TOP - 7, text)
    panel.add_text(last_x, TABLE_TOP - 7, last_text)


def add_row_ticks(panel: Panel, labels: Sequence[str], left: float, cell: float) -> None:
    """Label as many rows as have room, and make the panel tall enough for all of them."""
    stride = next((n for n in _TICK_STRIDES if n * cell >= 10), 64)
    for row in range(0, len(labels), stride):
        panel.add_text(left - 4, TABLE_TOP + (row + 0.5) * cell, labels[row], "end")
    panel.height = TABLE_TOP + len(labels) * cell


def add_axis_names(panel: Panel, names: Sequence[str], chosen_axis: str | None) -> None:
    """Write `names` along the top of a panel, with emphasis on the one that starts with `chosen_axis`."""
    x = 0.0
    for name in names:
        panel.add_text(x, 6, name, "start", "strong" if chosen_axis and name.startswith(chosen_axis) else "tick")
        x += text_width(name) + 8
