"""The picture of a grid of blocks. Only its edges and the chosen block are drawn, so any size takes the same time."""

from __future__ import annotations

import math
from collections.abc import Collection

from kernelviz.cuda.launch import Extents, Launch
from kernelviz.errors import counted
from kernelviz.hardware.attributes import ONE_BLOCK
from kernelviz.hardware.limits import BLOCK_AXES
from kernelviz.scenes.labels import TABLE_TOP, add_axis_names, add_column_ticks, add_row_ticks, if_it_fits, text_width
from kernelviz.scenes.scene import ACCENT, GREY, NEUTRAL, Box, Mark, Panel, pale
from kernelviz.sim.machine.lanes import coordinates, coordinates_text, place_in_cluster

_WIDTH = 180
_MAX_HEIGHT = 170
_BLOCKS_PER_ROW = 10
_NUMBER_WORDS = {6: "six", 7: "seven", 8: "eight", 9: "nine", 10: "ten"}
_SAME_CLUSTER = GREY + "88"
_AXIS_NAMES = ("blockIdx.x →", "blockIdx.y ↓")

_Indices = list[int | None]  # the indices that are drawn along an axis, with None for each gap
_Squares = list[tuple[int | None, float, float, float]]  # a block, or None in a gap, with its x, y and side


def shape_text(extents: Extents) -> str:
    """Return a shape such as "32 × 8", without the trailing extents of 1."""
    used = max((axis + 1 for axis, extent in enumerate(extents) if extent != 1), default=1)
    expression = "({})" if used > 1 else "{}"
    return " × ".join(expression.format(e) if isinstance(e, str) else f"{e:,}" for e in extents[:used])


def unknown_shape_panel(title: str, extents: Extents, noun: str) -> Panel:
    """Return a few boxes and an ellipsis, for a grid or a block whose extents are still expressions."""
    panel = Panel(title, f"{shape_text(extents)} {noun}: the number depends on the arguments", _WIDTH, TABLE_TOP + 20)
    panel.boxes += [Box(20 * n, TABLE_TOP, 20, 20, NEUTRAL) for n in range(4)]
    panel.add_text(90, TABLE_TOP + 10, "…", style="plain")
    return panel


def grid_panel(launch: Launch, chosen: int, axis: str | None = None, faulty: Collection[int] = ()) -> Panel:
    """Return the picture of a grid.

    It highlights the `chosen` block and those in line with it along `axis`, and outlines the `faulty` blocks, which
    findings name.
    """
    grid = launch.grid
    total = "" if launch.blocks in grid else f" = {launch.blocks:,}"
    noun = "blocks" if launch.blocks > 1 else "block"
    panel = Panel("Grid", f"{shape_text(grid)}{total} {noun}", _WIDTH)
    has_clusters = launch.cluster != ONE_BLOCK
    chosen_at = coordinates(chosen, grid)
    chosen_cluster, _ = place_in_cluster(chosen, grid, launch.cluster)
    other_dimensions = [d for d in range(3) if BLOCK_AXES[d] != axis]

    for block, x, y, side in _lay_out(panel, launch, chosen, axis):
        if block is None:
            panel.add_text(x + side / 2, y + side / 2, "·")
            continue
        fill = NEUTRAL
        label = ""
        tip = f"block {coordinates_text(block, grid)}"
        if has_clusters:
            cluster, rank = place_in_cluster(block, grid, launch.cluster)
            tip += f": {_rank_text(launch, block)}"
            _add_cluster_edges(panel, launch, block, x, y, side)
            if cluster == chosen_cluster:
                fill = _SAME_CLUSTER
                label = if_it_fits(str(rank), side, side)
        if block == chosen:
            fill = ACCENT
        elif all(coordinates(block, grid)[d] == chosen_at[d] for d in other_dimensions):
            fill = pale(ACCENT)
        mark: Mark = "alert" if block in faulty else ""
        panel.boxes.append(Box(x, y, side, side, fill, label, tip, pick=f"block {block}", mark=mark))

    panel.add_legend("the block shown", ACCENT)
    if has_clusters:
        panel.add_legend("its cluster, by rank", _SAME_CLUSTER)
        panel.add_legend("a cluster", mark="rule")
        clusters = counted(launch.blocks // math.prod(launch.cluster), "cluster")
        panel.footer = f"{clusters} of {shape_text(launch.cluster)} blocks. "
        panel.footer += f"Block {coordinates_text(chosen, grid)} has {_rank_text(launch, chosen)}."
    if launch.cooperative:
        panel.footer = f"{panel.footer} The grid is cooperative: all its blocks run at once.".lstrip()
    if faulty:
        panel.add_legend("in a finding", NEUTRAL, mark="alert")
    if axis in BLOCK_AXES:
        panel.add_legend(f"along {axis}", pale(ACCENT))
    return panel


def _rank_text(launch: Launch, block: int) -> str:
    cluster, rank = place_in_cluster(block, launch.grid, launch.cluster)
    x, y, z = (extent // size for extent, size in zip(launch.grid, launch.cluster, strict=True))
    return f"rank {rank} in cluster {coordinates_text(cluster, (x, y, z))}"


def _add_cluster_edges(panel: Panel, launch: Launch, block: int, x: float, y: float, side: float) -> None:
    """Draw the sides of a block's square that are on the outline of its cluster."""
    column, row, _ = coordinates(block, launch.grid)
    for edge in (0, 1):
        if (column + edge) % launch.cluster[0] == 0:
            panel.add_line(x + edge * side, y, x + edge * side, y + side, "rule")
    for edge in (0, 1):
        if (row + edge) % launch.cluster[1] == 0:
            panel.add_line(x, y + edge * side, x + side, y + edge * side, "rule")


def _indices_shown(extent: int, room: int, chosen: int) -> _Indices:
    """Return at most `room` entries for an axis: its first indices, the chosen one and the last."""
    if extent <= room:
        return list(range(extent))
    if room - 2 <= chosen < extent - 1:
        return [*range(room - 4), None, chosen, None, extent - 1]
    return [*range(room - 2), None, extent - 1]


def _blocks_shown(launch: Launch, chosen: int, dimension: int, room: int) -> _Indices:
    """Return the block indices to draw along one dimension. Clusters are kept whole, even if that exceeds `room`."""
    size = launch.cluster[dimension]
    chosen_cluster = coordinates(chosen, launch.grid)[dimension] // size
    indices: _Indices = []
    for cluster in _indices_shown(launch.grid[dimension] // size, max(room // size, 3), chosen_cluster):
        indices += [None] if cluster is None else range(cluster * size, (cluster + 1) * size)
    return indices


def _lay_out(panel: Panel, launch: Launch, chosen: int, axis: str | None) -> _Squares:
    """Write the axes of the grid on `panel`, and return the squares to draw."""
    grid = launch.grid
    if grid[1] == grid[2] == 1:
        return _lay_out_line(panel, launch, chosen, axis)
    add_axis_names(panel, _AXIS_NAMES, axis)
    if grid[2] > 1:
        return _lay_out_layers(panel, launch, chosen, axis)
    columns, rows = (_blocks_shown(launch, chosen, dimension, room=10) for dimension in (0, 1))
    left = text_width(str(grid[1] - 1)) + 8
    side = min(22, (_WIDTH - left - text_width(str(grid[0] - 1)) / 2) / len(columns), _MAX_HEIGHT / len(rows))
    add_column_ticks(panel, columns, left, side)
    add_row_ticks(panel, ["" if y is None else str(y) for y in rows], left, side)
    return _layer(grid, 0, rows, columns, left, TABLE_TOP, side)


def _layers_shown(extent: int, chosen: int, cluster_size: int) -> list[int]:
    """Return up to four values of z. The chosen block's has priority, then its cluster's, then the grid's ends."""
    first = chosen - chosen % cluster_size
    wanted = dict.fromkeys([chosen, *range(first, first + cluster_size), 0, extent - 1, 1, 2])
    return sorted([z for z in wanted if z < extent][:4])


def _lay_out_layers(panel: Panel, launch: Launch, chosen: int, axis: str | None) -> _Squares:
    """Lay out a three-dimensional grid as a few layers of equal z, with two layers in each row."""
    grid = launch.grid
    gap = 12
    heading = 16
    columns, rows = (_blocks_shown(launch, chosen, dimension, room=6) for dimension in (0, 1))
    pitch = (_WIDTH + gap) / 2
    side = min(18, (pitch - gap) / len(columns), (_MAX_HEIGHT / 2 - heading) / len(rows))
    squares: _Squares = []
    for position, z in enumerate(_layers_shown(grid[2], coordinates(chosen, grid)[2], launch.cluster[2])):
        left = position % 2 * pitch
        top = TABLE_TOP + position // 2 * (len(rows) * side + heading)
        panel.add_text(left, top - 6, f"z = {z:,}", "start", "strong" if axis == "blockIdx.z" else "tick")
        squares += _layer(grid, z, rows, columns, left, top, side)
        panel.height = top + len(rows) * side
    return squares


def _layer(grid: Extents, z: int, rows: _Indices, columns: _Indices, left: float, top: float, side: float) -> _Squares:
    squares: _Squares = []
    for row, y in enumerate(rows):
        for column, x in enumerate(columns):
            block = None if x is None or y is None else (z * grid[1] + y) * grid[0] + x
            squares.append((block, left + column * side, top + row * side, side))
    return squares


def _lay_out_line(panel: Panel, launch: Launch, chosen: int, axis: str | None) -> _Squares:
    """Lay out a one-dimensional grid, wrapped like text into rows of whole clusters."""
    blocks = launch.blocks
    per_row = _BLOCKS_PER_ROW - _BLOCKS_PER_ROW % launch.cluster[0]
    rows = _indices_shown(math.ceil(blocks / per_row), 6, chosen // per_row)
    left = text_width(str(blocks - 1)) + 8
    side = min(18, (_WIDTH - left) / per_row)
    name = f"blockIdx.x, {_NUMBER_WORDS[per_row]} to a row" if blocks > per_row else "blockIdx.x"
    add_axis_names(panel, [name], axis)
    add_column_ticks(panel, range(min(blocks, per_row)), left, side)
    add_row_ticks(panel, ["" if row is None else str(row * per_row) for row in rows], left, side)
    squares = _layer((per_row, 1, 1), 0, rows, list(range(per_row)), left, TABLE_TOP, side)
    return [square for square in squares if square[0] is None or square[0] < blocks]
