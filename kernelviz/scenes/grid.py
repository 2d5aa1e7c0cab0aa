"""The grid of blocks. One of any size takes the same time: only its edges and the chosen block are drawn."""

from __future__ import annotations

import math
from collections.abc import Collection

from kernelviz.cuda.launch import Extents, Launch
from kernelviz.errors import counted
from kernelviz.hardware.attributes import ONE_BLOCK
from kernelviz.hardware.limits import BLOCK_AXES
from kernelviz.scenes.scene import (
    ACCENT,
    GREY,
    NEUTRAL,
    Box,
    LegendEntry,
    Line,
    Panel,
    Text,
    if_it_fits,
    pale,
    text_width,
)
from kernelviz.scenes.ticks import TOP, add_axis_names, add_column_ticks, add_row_ticks
from kernelviz.sim.machine.lanes import coordinates, coordinates_text, place_in_cluster

_WIDTH = 180
_MAX_HEIGHT = 170
_PER_ROW = 10
_ROW_WORDS = {6: "six", 7: "seven", 8: "eight", 9: "nine", 10: "ten"}
_SAME_CLUSTER = GREY + "88"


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
    grid = launch.grid
    chosen = coordinates(block, launch.grid)
    total = f" = {launch.blocks:,}" if launch.blocks not in grid else ""
    panel = Panel("Grid", f"{shape_text(grid)}{total} block{'s' * (launch.blocks > 1)}", _WIDTH)
    fixed = [d for d in range(3) if BLOCK_AXES[d] != axis]
    own_cluster = place_in_cluster(block, grid, launch.cluster)[0]

    for number, x, y, cell in _lay_out(panel, launch, block, axis):
        if number is None:
            panel.texts.append(Text(x + cell / 2, y + cell / 2, "·"))
            continue
        is_lit = all(coordinates(number, grid)[d] == chosen[d] for d in fixed)
        fill = ACCENT if number == block else pale(ACCENT) if is_lit else NEUTRAL
        tip = f"block {coordinates_text(number, grid)}"
        pick = f"block {number}"
        label = ""
        if launch.cluster != ONE_BLOCK:
            cluster, rank = place_in_cluster(number, grid, launch.cluster)
            tip += f": {_place_text(launch, number)}"
            panel.lines += _cluster_edges(launch, number, x, y, cell)
            if cluster == own_cluster:
                fill = fill if is_lit else _SAME_CLUSTER
                label = if_it_fits(str(rank), cell, cell)
        panel.boxes.append(Box(x, y, cell, cell, fill, label, tip, None, pick, "alert" if number in faulty else ""))
    panel.legend.append(LegendEntry("the block shown", (ACCENT,)))
    if launch.cluster != ONE_BLOCK:
        panel.legend += [LegendEntry("its cluster, by rank", (_SAME_CLUSTER,)), LegendEntry("a cluster", mark="rule")]
    panel.footer = _togetherness(launch, block)
    if faulty:
        panel.legend.append(LegendEntry("in a finding", (NEUTRAL,), "alert"))
    if axis in BLOCK_AXES:
        panel.legend.append(LegendEntry(f"along {axis}", (pale(ACCENT),)))
    return panel


def _place_text(launch: Launch, block: int) -> str:
    cluster, rank = place_in_cluster(block, launch.grid, launch.cluster)
    x, y, z = (extent // size for extent, size in zip(launch.grid, launch.cluster, strict=True))
    return f"rank {rank} in cluster {coordinates_text(cluster, (x, y, z))}"


def _togetherness(launch: Launch, block: int) -> str:
    sentences = []
    if launch.cluster != ONE_BLOCK:
        clusters = counted(launch.blocks // math.prod(launch.cluster), "cluster")
        sentences.append(f"{clusters} of {shape_text(launch.cluster)} blocks.")
        sentences.append(f"Block {coordinates_text(block, launch.grid)} has {_place_text(launch, block)}.")
    return " ".join(sentences + ["Cooperative: all blocks run at once."] * launch.cooperative)


def _cluster_edges(launch: Launch, block: int, x: float, y: float, cell: float) -> list[Line]:
    """The sides of a block's box that are on its cluster's outline."""
    (width, height, _), (column, row, _) = launch.cluster, coordinates(block, launch.grid)
    upright = [x + side * cell for side in (0, 1) if (column + side) % width == 0]
    level = [y + side * cell for side in (0, 1) if (row + side) % height == 0]
    return [
        *(Line(at, y, at, y + cell, "rule") for at in upright),
        *(Line(x, at, x + cell, at, "rule") for at in level),
    ]


_Places = list[tuple[int | None, float, float, float]]  # a block, or None for a gap; its x, y and side


def _shown(extent: int, room: int, chosen: int) -> list[int | None]:
    """At most `room` places along an axis: the first ones, the chosen one and the last, with None for each gap."""
    if extent <= room:
        return list(range(extent))
    if room - 2 <= chosen < extent - 1:
        return [*range(max(room - 4, 0)), None, chosen, None, extent - 1]
    return [*range(room - 2), None, extent - 1]


def _shown_in_clusters(extent: int, room: int, chosen: int, size: int) -> list[int | None]:
    """As `_shown`, with no cluster cut by a gap. That may take more than `room`."""
    places: list[int | None] = []
    for cluster in _shown(extent // size, max(room // size, 3), chosen // size):
        places += [None] if cluster is None else range(cluster * size, (cluster + 1) * size)
    return places


def _rows_and_columns(launch: Launch, block: int, room: int) -> tuple[list[int | None], list[int | None]]:
    chosen = coordinates(block, launch.grid)
    rows, columns = (_shown_in_clusters(launch.grid[d], room, chosen[d], launch.cluster[d]) for d in (1, 0))
    return rows, columns


def _lay_out(panel: Panel, launch: Launch, block: int, axis: str | None) -> _Places:
    grid = launch.grid
    if grid[1] == grid[2] == 1:
        return _lay_out_line(panel, grid[0], _PER_ROW - _PER_ROW % launch.cluster[0], block, axis)
    if grid[2] > 1:
        return _lay_out_layers(panel, launch, block, axis)
    rows, columns = _rows_and_columns(launch, block, 10)
    left = text_width(str(grid[1] - 1)) + 8
    cell = min(22, (_WIDTH - left - text_width(str(grid[0] - 1)) / 2) / len(columns), _MAX_HEIGHT / len(rows))
    add_axis_names(panel, ["blockIdx.x →", "blockIdx.y ↓"], axis)
    add_column_ticks(panel, columns, left, cell)
    add_row_ticks(panel, ["" if y is None else str(y) for y in rows], left, TOP, cell)
    panel.height = TOP + len(rows) * cell
    return _layer(grid, 0, rows, columns, left, TOP, cell)


def _layers_shown(extent: int, chosen: int, cluster: int) -> list[int]:
    """Up to four values of z: the chosen block's, then its cluster's, then the grid's ends."""
    first = chosen - chosen % cluster
    wanted = dict.fromkeys([chosen, *range(first, first + cluster), 0, extent - 1, 1, 2])
    return sorted([z for z in wanted if z < extent][:4])


def _lay_out_layers(panel: Panel, launch: Launch, block: int, axis: str | None) -> _Places:
    """Two layers to a row."""
    grid = launch.grid
    gap = 12
    heading = 16
    layers = _layers_shown(grid[2], coordinates(block, grid)[2], launch.cluster[2])
    rows, columns = _rows_and_columns(launch, block, 6)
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


def _lay_out_line(panel: Panel, blocks: int, per_row: int, chosen: int, axis: str | None) -> _Places:
    """A one-dimensional grid, wrapped like text. A row holds whole clusters."""
    rows = _shown(-(-blocks // per_row), 6, chosen // per_row)
    left = text_width(str(blocks - 1)) + 8
    cell = min(18, (_WIDTH - left) / per_row)
    add_axis_names(panel, ["blockIdx.x" + f", {_ROW_WORDS[per_row]} to a row" * (blocks > per_row)], axis)
    add_column_ticks(panel, range(min(blocks, per_row)), left, cell)
    add_row_ticks(panel, ["" if row is None else str(row * per_row) for row in rows], left, TOP, cell)
    panel.height = TOP + len(rows) * cell
    return [
        (None if row is None else row * per_row + column, left + column * cell, TOP + position * cell, cell)
        for position, row in enumerate(rows)
        for column in range(per_row if row is None else min(per_row, blocks - row * per_row))
    ]
