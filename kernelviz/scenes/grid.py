"""The grid of blocks. One of any size takes the same time: only its edges and the chosen block are drawn."""

from __future__ import annotations

from collections.abc import Collection

from kernelviz.cuda.launch import Extents, Launch
from kernelviz.hardware.limits import BLOCK_AXES
from kernelviz.scenes.scene import ACCENT, NEUTRAL, Box, LegendEntry, Panel, Text, pale, text_width
from kernelviz.scenes.ticks import TOP, add_axis_names, add_column_ticks, add_row_ticks
from kernelviz.sim.lanes import coordinates, coordinates_text

_WIDTH, _MAX_HEIGHT = 180, 170
_PER_ROW = 10


def shape_text(extents: Extents) -> str:
    used = max((axis + 1 for axis, extent in enumerate(extents) if extent != 1), default=1)
    expression = "({})" if used > 1 else "{}"
    return " × ".join(expression.format(e) if isinstance(e, str) else f"{e:,}" for e in extents[:used])


def unknown_panel(title: str, extents: Extents, what: str) -> Panel:
    """For a grid or a block whose extents are still expressions: the first few, and no end."""
    panel = Panel(title, f"{shape_text(extents)} {what}: the number depends on the arguments", _WIDTH, TOP + 20)
    panel.boxes += [Box(20 * n, TOP, 20, 20, NEUTRAL) for n in range(4)]
    panel.texts.append(Text(90, TOP + 10, "…", style="plain"))
    return panel


def grid_panel(launch: Launch, block: int, axis: str | None = None, faulty: Collection[int] = ()) -> Panel:
    """The blocks along `axis` from the chosen one are lit. `faulty` blocks have findings."""
    grid, chosen = launch.grid, coordinates(block, launch.grid)
    total = f" = {launch.blocks:,}" if launch.blocks not in grid else ""
    panel = Panel("Grid", f"{shape_text(grid)}{total} block{'s' * (launch.blocks > 1)}", _WIDTH)
    fixed = [d for d in range(3) if BLOCK_AXES[d] != axis]

    for number, x, y, cell in _lay_out(panel, grid, block, axis):
        if number is None:
            panel.texts.append(Text(x + cell / 2, y + cell / 2, "·"))
            continue
        is_lit = all(coordinates(number, grid)[d] == chosen[d] for d in fixed)
        fill = ACCENT if number == block else pale(ACCENT) if is_lit else NEUTRAL
        tip, pick = f"block {coordinates_text(number, grid)}", f"block {number}"
        panel.boxes.append(Box(x, y, cell, cell, fill, "", tip, None, pick, "alert" if number in faulty else ""))
    panel.legend.append(LegendEntry("the block shown", (ACCENT,)))
    if faulty:
        panel.legend.append(LegendEntry("in a finding", (NEUTRAL,), "alert"))
    if axis in BLOCK_AXES:
        panel.legend.append(LegendEntry(f"along {axis}", (pale(ACCENT),)))
    return panel


_Places = list[tuple[int | None, float, float, float]]  # a block, or None for a gap; its x, y and side


def _shown(extent: int, room: int, chosen: int) -> list[int | None]:
    """At most `room` places along an axis: the first ones, the chosen one and the last, with None for each gap."""
    if extent <= room:
        return list(range(extent))
    if room - 2 <= chosen < extent - 1:
        return [*range(max(room - 4, 0)), None, chosen, None, extent - 1]
    return [*range(room - 2), None, extent - 1]


def _lay_out(panel: Panel, grid: Extents, block: int, axis: str | None) -> _Places:
    if grid[1] == grid[2] == 1:
        return _lay_out_line(panel, grid[0], block, axis)
    if grid[2] > 1:
        return _lay_out_layers(panel, grid, block, axis)
    chosen = coordinates(block, grid)
    rows, columns = _shown(grid[1], 10, chosen[1]), _shown(grid[0], 10, chosen[0])
    left = text_width(str(grid[1] - 1)) + 8
    cell = min(22, (_WIDTH - left - text_width(str(grid[0] - 1)) / 2) / len(columns), _MAX_HEIGHT / len(rows))
    add_axis_names(panel, ["blockIdx.x →", "blockIdx.y ↓"], axis)
    add_column_ticks(panel, columns, left, cell)
    add_row_ticks(panel, ["" if y is None else str(y) for y in rows], left, TOP, cell)
    panel.height = TOP + len(rows) * cell
    return _layer(grid, 0, rows, columns, left, TOP, cell)


def _lay_out_layers(panel: Panel, grid: Extents, block: int, axis: str | None) -> _Places:
    """Up to four values of z, two to a row."""
    chosen, gap, heading = coordinates(block, grid), 12, 16
    layers = sorted(
        {0, min(1, grid[2] - 1), chosen[2] if 1 < chosen[2] < grid[2] - 1 else min(2, grid[2] - 1), grid[2] - 1}
    )
    rows, columns = _shown(grid[1], 6, chosen[1]), _shown(grid[0], 6, chosen[0])
    pitch = (_WIDTH + gap) / 2
    cell = min(18, (pitch - gap) / len(columns), (_MAX_HEIGHT / 2 - heading) / len(rows))
    add_axis_names(panel, ["blockIdx.x →", "blockIdx.y ↓"], axis)
    places: _Places = []
    for position, z in enumerate(layers):
        left, top = position % 2 * pitch, TOP + position // 2 * (len(rows) * cell + heading)
        panel.texts.append(Text(left, top - 6, f"z = {z:,}", "start", "strong" if axis == "blockIdx.z" else "tick"))
        places += _layer(grid, z, rows, columns, left, top, cell)
        panel.height = top + len(rows) * cell
    return places


def _layer(
    grid: Extents, z: int, rows: list[int | None], columns: list[int | None], left: float, top: float, cell: float
) -> _Places:
    return [
        (
            None if x is None or y is None else (z * grid[1] + y) * grid[0] + x,
            left + column * cell,
            top + row * cell,
            cell,
        )
        for row, y in enumerate(rows)
        for column, x in enumerate(columns)
    ]


def _lay_out_line(panel: Panel, blocks: int, chosen: int, axis: str | None) -> _Places:
    """A one-dimensional grid, wrapped like text."""
    rows = _shown(-(-blocks // _PER_ROW), 6, chosen // _PER_ROW)
    left = text_width(str(blocks - 1)) + 8
    cell = min(18, (_WIDTH - left) / _PER_ROW)
    add_axis_names(panel, ["blockIdx.x" + ", ten to a row" * (blocks > _PER_ROW)], axis)
    add_column_ticks(panel, range(min(blocks, _PER_ROW)), left, cell)
    add_row_ticks(panel, ["" if row is None else str(row * _PER_ROW) for row in rows], left, TOP, cell)
    panel.height = TOP + len(rows) * cell
    return [
        (None if row is None else row * _PER_ROW + column, left + column * cell, TOP + position * cell, cell)
        for position, row in enumerate(rows)
        for column in range(_PER_ROW if row is None else min(_PER_ROW, blocks - row * _PER_ROW))
    ]
