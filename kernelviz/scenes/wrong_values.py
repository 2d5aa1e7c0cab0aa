"""Which elements of an output are right, wrong or unwritten."""

from __future__ import annotations

import numpy as np

from kernelviz.errors import counted
from kernelviz.hardware.warp import WARP_SIZE
from kernelviz.scenes.scene import NEUTRAL, WARP_COLOURS, Box, LegendEntry, Panel, if_it_fits, pale
from kernelviz.scenes.ticks import TOP, add_column_ticks, add_row_ticks
from kernelviz.sim.machine.lanes import Array

_ROWS = 8
_LEFT = 44
_WIDTH = 24
_HEIGHT = 16
_FILLS = {"right": pale(WARP_COLOURS[0]), "wrong": WARP_COLOURS[1], "never written": NEUTRAL}


def wrong_values_panel(name: str, actual: Array, expected: Array) -> Panel:
    """The part round the first wrong element. A vector is drawn in rows of 32, and NaN stands for unwritten."""
    row_length = actual.shape[-1] if actual.ndim > 1 else WARP_SIZE
    is_wrong = (actual != expected).ravel()
    values = actual.ravel()
    row, column = divmod(int(is_wrong.argmax()), row_length)
    rows = range(row // _ROWS * _ROWS, -(-values.size // row_length))[:_ROWS]
    columns = range(column // WARP_SIZE * WARP_SIZE, min(row_length, values.size))[:WARP_SIZE]
    caption = f"{is_wrong.sum():,} of {counted(values.size, 'element')} wrong"
    caption += "; part is drawn" * (len(rows) * len(columns) < values.size)
    width = max(_LEFT + len(columns) * _WIDTH, 320)
    panel = Panel(f"{name}, as the kernel left it", caption, width, TOP + len(rows) * _HEIGHT, is_alert=True)
    states = set()
    for y, x in np.ndindex(len(rows), len(columns)):
        if (at := rows[y] * row_length + columns[x]) < values.size:
            state = "never written" if np.isnan(values[at]) else "wrong" if is_wrong[at] else "right"
            place = (_LEFT + x * _WIDTH, TOP + y * _HEIGHT, _WIDTH, _HEIGHT)
            if state == "never written":
                panel.boxes.append(Box(*place, _FILLS[state], mark="cross"))
            else:
                panel.boxes.append(Box(*place, _FILLS[state], if_it_fits(f"{values[at]:g}", _WIDTH, _HEIGHT)))
            states.add(state)
    add_column_ticks(panel, columns, _LEFT, _WIDTH)
    add_row_ticks(panel, [str(n if actual.ndim > 1 else n * row_length) for n in rows], _LEFT, TOP, _HEIGHT)
    panel.legend += [LegendEntry(state, (fill,)) for state, fill in _FILLS.items() if state in states]
    return panel
