"""Labels along the edges of a table of cells."""

from __future__ import annotations

from collections.abc import Sequence

from kernelviz.scenes.scene import Panel, Text, text_width

TOP = 28  # room for an axis name and its ticks


def add_column_ticks(panel: Panel, columns: Sequence[int | None], left: float, cell: float) -> None:
    """Label the last column, and as many others as have room."""
    labelled = [(left + (p + 0.5) * cell, str(index)) for p, index in enumerate(columns) if index is not None]
    widest = max(text_width(text) for _, text in labelled[:-1] or labelled) + 5
    stride = next(n for n in (1, 2, 4, 8, 16, 32, 64, 128) if n * cell >= widest or n == 128)
    last_x, last_text = labelled[-1]
    clear_of_last = last_x - (text_width(last_text) + widest) / 2
    for x, text in [*(tick for tick in labelled[:-1:stride] if tick[0] <= clear_of_last), labelled[-1]]:
        panel.texts.append(Text(x, TOP - 7, text))


def add_row_ticks(panel: Panel, labels: Sequence[str], left: float, top: float, cell: float) -> None:
    stride = next(n for n in (1, 2, 4, 8, 16, 32, 64) if n * cell >= 10 or n == 64)
    for position, label in list(enumerate(labels))[::stride]:
        panel.texts.append(Text(left - 4, top + (position + 0.5) * cell, label, "end"))


def add_axis_names(panel: Panel, names: Sequence[str], lit: str | None) -> None:
    """Along the top. The one that starts with `lit` stands out."""
    x = 0.0
    for name in names:
        panel.texts.append(Text(x, 6, name, "start", "strong" if lit and name.startswith(lit) else "tick"))
        x += text_width(name) + 8
