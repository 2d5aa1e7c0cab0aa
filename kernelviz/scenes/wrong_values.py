"""The picture of which elements of an output are right, wrong or never written."""

from __future__ import annotations

import math

import numpy as np

from kernelviz.errors import counted
from kernelviz.hardware.warp import WARP_SIZE
from kernelviz.scenes.labels import TABLE_TOP, add_column_ticks, add_row_ticks, if_it_fits
from kernelviz.scenes.scene import NEUTRAL, WARP_COLOURS, Box, Panel, pale
from kernelviz.sim.machine.lanes import Array

_MAX_ROWS = 8
_LEFT = 44
_CELL_WIDTH = 24
_CELL_HEIGHT = 16
_RIGHT = pale(WARP_COLOURS[0])
_WRONG = WARP_COLOURS[1]


def wrong_values_panel(name: str, actual: Array, expected: Array) -> Panel:
    """Return the picture of the part of `actual` around its first wrong element.

    A NaN stands for an element that was never written. A one-dimensional array is drawn in rows of 32.
    """
    row_length = actual.shape[-1] if actual.ndim > 1 else WARP_SIZE
    is_wrong = (actual != expected).ravel()
    values = actual.ravel()
    row, column = divmod(int(is_wrong.argmax()), row_length)
    rows = range(row // _MAX_ROWS * _MAX_ROWS, math.ceil(values.size / row_length))[:_MAX_ROWS]
    columns = range(column // WARP_SIZE * WARP_SIZE, min(row_length, values.size))[:WARP_SIZE]
    caption = f"{is_wrong.sum():,} of {counted(values.size, 'element')} wrong"
    if len(rows) * len(columns) < values.size:
        caption += "; part is drawn"
    width = max(_LEFT + len(columns) * _CELL_WIDTH, 320)
    panel = Panel(f"{name}, as the kernel left it", caption, width, is_alert=True)
    for y, x in np.ndindex(len(rows), len(columns)):
        index = rows[y] * row_length + columns[x]
        if index >= values.size:
            break
        place = (_LEFT + x * _CELL_WIDTH, TABLE_TOP + y * _CELL_HEIGHT, _CELL_WIDTH, _CELL_HEIGHT)
        if np.isnan(values[index]):
            panel.boxes.append(Box(*place, NEUTRAL, mark="cross"))
        else:
            label = if_it_fits(f"{values[index]:g}", _CELL_WIDTH, _CELL_HEIGHT)
            panel.boxes.append(Box(*place, _WRONG if is_wrong[index] else _RIGHT, label))
    add_column_ticks(panel, columns, _LEFT, _CELL_WIDTH)
    add_row_ticks(panel, [str(n if actual.ndim > 1 else n * row_length) for n in rows], _LEFT, _CELL_HEIGHT)
    panel.add_legend_if_drawn("right", _RIGHT)
    panel.add_legend_if_drawn("wrong", _WRONG)
    panel.add_legend_if_drawn("never written", NEUTRAL)
    return panel
