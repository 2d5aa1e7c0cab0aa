"""The output elements that one block writes, coloured by the warp that owns them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from kernelviz.cuda.launch import Launch
from kernelviz.errors import counted
from kernelviz.hardware.warp import WARP_SIZE
from kernelviz.scenes.grid import TOP, add_column_ticks, add_row_ticks
from kernelviz.scenes.scene import NEUTRAL, Box, LegendEntry, Panel, Text, if_it_fits, text_width, warp_colour
from kernelviz.sim.footprint import Footprint
from kernelviz.sim.lanes import Array, coordinates_text

_WIDTH, _MAX_HEIGHT = 320, 300
_MAX_SIDE = 64  # rows and columns drawn
_NOBODY, _OUTSIDE, _SEVERAL = -1, -2, -3
_SEVERAL_FILL = "#8a94a0"


def elements_panel(launch: Launch, footprint: Footprint) -> Panel:
    name, shape = footprint.buffer, footprint.shape or (1,)
    count = len(np.unique(footprint.elements))
    caption = f"this block writes {'' if footprint.is_complete else 'more than '}{counted(count, 'element')}"
    panel = Panel(f"Output {name}", caption, _WIDTH)
    if not count:
        return panel
    row_length = shape[-1] if len(shape) > 1 else WARP_SIZE
    row_of, column_of = np.divmod(footprint.elements, row_length)
    # Large thread tiles stay legible at half the size.
    side = 2 * _MAX_SIDE if np.ptp(row_of) >= _MAX_SIDE and count >= 16 * launch.threads else _MAX_SIDE
    rows = _window(row_of, side)
    columns = _window(column_of[np.isin(row_of, rows)], side)
    is_shown = np.isin(row_of, rows) & np.isin(column_of, columns)
    owners = np.where(rows[:, None] * row_length + columns < np.prod(shape, dtype=np.int64), _NOBODY, _OUTSIDE)
    cells = np.searchsorted(rows, row_of[is_shown]), np.searchsorted(columns, column_of[is_shown])
    owners[cells] = footprint.threads[is_shown]
    has_rival = owners[cells] != footprint.threads[is_shown]
    owners[cells[0][has_rival], cells[1][has_rival]] = _SEVERAL
    if not is_shown.all():
        panel.caption += f"; {np.count_nonzero((owners >= 0) | (owners == _SEVERAL)):,} are shown"

    is_one_row = len(shape) == 1 and len(rows) == 1
    labels = [""] if is_one_row else [_row_label(int(row), shape) for row in rows]
    ticks = columns + rows[0] * row_length if is_one_row else columns
    left = max(map(text_width, labels)) + 8
    room = _WIDTH - left - text_width(str(ticks[-1])) / 2
    width, height = min(28, room / len(columns)), min(28, _MAX_HEIGHT / len(rows))
    width, height = min(width, max(1.5 * height, 16)), min(height, max(width, 16 if len(rows) < 20 else 0))
    heading = "index →" if is_one_row else "index, 32 to a row" if len(shape) == 1 else "column →   row ↓"
    has_gaps = any(np.any(np.diff(side) > 1) for side in (rows, columns))
    panel.texts.append(Text(0, 7, heading + ("   (with gaps)" if has_gaps else ""), "start"))
    add_column_ticks(panel, ticks.tolist(), left, width)
    add_row_ticks(panel, labels, left, TOP, height)

    def element(row: int, column: int) -> str:
        index = labels[row] + ", " if len(shape) > 1 else ""
        return f"{name}[{index}{columns[column] + (0 if index else rows[row] * row_length)}]"

    for owner, row, column, tall, wide in _rectangles(owners):
        place = (left + column * width, TOP + row * height, wide * width, tall * height)
        which = element(row, column) + (f" to {element(row + tall - 1, column + wide - 1)}" if tall * wide > 1 else "")
        if owner == _NOBODY:
            panel.boxes.append(Box(*place, NEUTRAL, tip="not written by this block"))
        elif owner == _SEVERAL:
            panel.boxes.append(Box(*place, _SEVERAL_FILL, tip=f"{which}: several threads"))
        elif owner != _OUTSIDE:
            label = str(owner) if if_it_fits(str(launch.threads - 1), *place[2:]) else ""
            tip = f"{which}: thread {coordinates_text(owner, launch.block)}, warp {owner // WARP_SIZE}"
            panel.boxes.append(Box(*place, warp_colour(owner // WARP_SIZE), label, tip, owner))
    panel.height = TOP + len(rows) * height
    numbers = "; number: its thread" if any(box.label for box in panel.boxes) else ""
    panel.legend.append(LegendEntry(f"colour: the warp that writes it{numbers}"))
    if has_rival.any():
        panel.legend.append(LegendEntry("several threads write it", (_SEVERAL_FILL,)))
    if (owners == _NOBODY).any():
        panel.legend.append(LegendEntry("not this block's", (NEUTRAL,)))
    return panel


def _window(used: Array, side: int) -> Array:
    """The rows or columns to draw: the whole span if it fits, or else the first that are used."""
    low, high = int(used.min()), int(used.max())
    return np.arange(low, high + 1) if high - low < side else np.unique(used)[:side]


def _row_label(row: int, shape: tuple[int, ...]) -> str:
    return str(row * WARP_SIZE) if len(shape) == 1 else ", ".join(map(str, np.unravel_index(row, shape[:-1])))


def _rectangles(owners: Array) -> Iterator[list[int]]:
    """[owner, row, column, height, width] for each patch that one thread owns."""
    growing: dict[tuple[int, int, int], list[int]] = {}
    for row, line in enumerate(owners):
        starts = np.flatnonzero(np.diff(line, prepend=line[0] - 1)).tolist()
        grown = {}
        for start, stop, owner in zip(starts, [*starts[1:], len(line)], line[starts].tolist(), strict=True):
            patch = growing.pop((owner, start, stop), None) or [owner, row, start, 0, stop - start]
            patch[3] += 1
            grown[owner, start, stop] = patch
        yield from growing.values()
        growing = grown
    yield from growing.values()
