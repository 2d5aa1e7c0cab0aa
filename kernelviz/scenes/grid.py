"""The grid of blocks, and the threads of one block."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from kernelviz.cuda.launch import Extents, Launch
from kernelviz.errors import counted
from kernelviz.hardware.warp import WARP_SIZE, warps_in
from kernelviz.scenes.scene import (
    ACCENT,
    NEUTRAL,
    Box,
    LegendEntry,
    Panel,
    Text,
    if_it_fits,
    pale,
    text_width,
    warp_colour,
)
from kernelviz.sim.footprint import Footprint
from kernelviz.sim.lanes import coordinates, coordinates_text

_AddBlock = Callable[[int | None, float, float, float], None]

TOP = 30  # room for an axis name and its ticks
_GRID_WIDTH, _BLOCK_WIDTH, _MAX_HEIGHT = 220, 330, 300


def shape_text(extents: Extents) -> str:
    used = max((axis + 1 for axis, extent in enumerate(extents) if extent != 1), default=1)
    expression = "({})" if used > 1 else "{}"
    return " × ".join(expression.format(e) if isinstance(e, str) else f"{e:,}" for e in extents[:used])


def unknown_panel(title: str, extents: Extents, what: str) -> Panel:
    """For a grid or a block whose extents are still expressions: the first few, and no end."""
    panel = Panel(title, f"{shape_text(extents)} {what}: the number depends on the arguments", _GRID_WIDTH, TOP + 20)
    panel.boxes += [Box(20 * n, TOP, 20, 20, NEUTRAL) for n in range(4)]
    panel.texts.append(Text(90, TOP + 10, "…", style="plain"))
    return panel


def _shown(extent: int, room: int, chosen: int) -> list[int | None]:
    """At most `room` places along an axis: the first ones, the chosen one and the last, with None for each gap."""
    if extent <= room:
        return list(range(extent))
    if room - 2 <= chosen < extent - 1:
        return [*range(max(room - 4, 0)), None, chosen, None, extent - 1]
    return [*range(room - 2), None, extent - 1]


def add_column_ticks(panel: Panel, columns: list[int | None], left: float, cell: float) -> None:
    """Label the last column, and as many others as have room."""
    labelled = [(left + (p + 0.5) * cell, str(index)) for p, index in enumerate(columns) if index is not None]
    widest = max(text_width(text) for _, text in labelled[:-1] or labelled) + 5
    stride = next(n for n in (1, 2, 4, 8, 16, 32, 64, 128) if n * cell >= widest or n == 128)
    last_x, last_text = labelled[-1]
    clear_of_last = last_x - (text_width(last_text) + widest) / 2
    for x, text in [*(tick for tick in labelled[:-1:stride] if tick[0] <= clear_of_last), labelled[-1]]:
        panel.texts.append(Text(x, TOP - 7, text))


def add_row_ticks(panel: Panel, labels: list[str], left: float, top: float, cell: float) -> None:
    stride = next(n for n in (1, 2, 4, 8, 16, 32, 64) if n * cell >= 10 or n == 64)
    for position, label in list(enumerate(labels))[::stride]:
        panel.texts.append(Text(left - 4, top + (position + 0.5) * cell, label, "end"))


def grid_panel(launch: Launch, block: int) -> Panel:
    """A grid of any size takes the same time: only its edges and the chosen block are drawn."""
    grid, chosen = launch.grid, coordinates(block, launch.grid)
    total = f" = {launch.blocks:,}" if launch.blocks not in grid else ""
    panel = Panel("Grid", f"{shape_text(grid)}{total} block{'s' * (launch.blocks > 1)}", _GRID_WIDTH)

    def add(number: int | None, x: float, y: float, cell: float) -> None:
        if number is None:
            panel.texts.append(Text(x + cell / 2, y + cell / 2, "·"))
        else:
            fill, tip = ACCENT if number == block else NEUTRAL, f"block {coordinates_text(number, grid)}"
            panel.boxes.append(Box(x, y, cell, cell, fill, tip=tip, pick=f"block {number}"))

    if grid[1] == grid[2] == 1:
        _lay_out_line(panel, grid[0], block, add)
        return panel
    layers = _shown(grid[2], 4, chosen[2])
    rows, columns = _shown(grid[1], max(4, 16 // len(layers)), chosen[1]), _shown(grid[0], 16, chosen[0])
    left = text_width(str(grid[1] - 1)) + 8
    cell = min(
        26,
        (_GRID_WIDTH - left - text_width(str(grid[0] - 1)) / 2) / len(columns),
        _MAX_HEIGHT / len(rows) / len(layers),
    )
    panel.texts.append(Text(0, 7, "blockIdx.x →   blockIdx.y ↓", "start"))
    add_column_ticks(panel, columns, left, cell)
    top: float = TOP
    for z in layers:
        if grid[2] > 1:
            panel.texts.append(Text(left, top + 8, "⋮" if z is None else f"blockIdx.z = {z}", "start"))
            top += 16
        if z is None:
            continue
        add_row_ticks(panel, ["" if y is None else str(y) for y in rows], left, top, cell)
        for row, y in enumerate(rows):
            for column, x in enumerate(columns):
                number = None if x is None or y is None else (z * grid[1] + y) * grid[0] + x
                add(number, left + column * cell, top + row * cell, cell)
        top += len(rows) * cell
    panel.height = top
    return panel


def _lay_out_line(panel: Panel, blocks: int, chosen: int, add: _AddBlock) -> None:
    """A one-dimensional grid, wrapped like text."""
    per_row = 10
    rows = _shown(-(-blocks // per_row), 5, chosen // per_row)
    left = text_width(str(blocks - 1)) + 8
    cell = min(20, (_GRID_WIDTH - left) / per_row)
    panel.texts.append(Text(0, 7, "blockIdx.x, ten to a row", "start"))
    add_column_ticks(panel, list(range(min(blocks, per_row))), left, cell)
    add_row_ticks(panel, ["" if row is None else str(row * per_row) for row in rows], left, TOP, cell)
    for position, row in enumerate(rows):
        for column in range(per_row if row is None else min(per_row, blocks - row * per_row)):
            add(None if row is None else row * per_row + column, left + column * cell, TOP + position * cell, cell)
    panel.height = TOP + len(rows) * cell


def block_panel(launch: Launch, block: int, footprints: Sequence[Footprint], is_traced: bool = False) -> Panel:
    """Footprints that were traced tell which threads write, but not whether the others help or are idle."""
    shape, threads, warps = launch.block, launch.threads, warps_in(launch.threads)
    busy = footprints[0].busy if footprints else np.ones(threads, bool)
    is_known = is_traced or bool(footprints)
    owned = sum((np.bincount(f.threads, minlength=threads) for f in footprints), np.full(threads, int(not is_known)))
    more = "" if all(footprint.is_complete for footprint in footprints) else "at least "
    no_writes = "writes no output" if is_traced else "adds to another's element"
    idle = int(np.count_nonzero(~busy))
    caption = f"{shape_text(shape)} thread{'s' * (threads > 1)} in {counted(warps, 'warp')}"
    caption += f", the last with {counted(threads % WARP_SIZE, 'lane')}" if threads % WARP_SIZE and warps > 1 else ""
    panel = Panel(
        f"Block {coordinates_text(block, launch.grid)}", caption + (f"; {idle} idle" if idle else ""), _BLOCK_WIDTH
    )

    # A block that is too wide or too tall to draw in its own shape is drawn a warp to a row.
    by_warp = shape[0] > WARP_SIZE or shape[1] * shape[2] > 32
    columns = WARP_SIZE if by_warp else shape[0]
    rows = -(-threads // columns)
    if by_warp or shape[2] == 1:
        heading, labels = "lane →   warp ↓" if by_warp else "threadIdx.x →   threadIdx.y ↓", list(map(str, range(rows)))
    else:
        heading, labels = "threadIdx.x →   threadIdx.y, z ↓", [f"{r % shape[1]}, {r // shape[1]}" for r in range(rows)]
    left = max(map(text_width, labels)) + 8
    width, height = min(28, (_BLOCK_WIDTH - left) / columns), min(28, _MAX_HEIGHT / rows)
    width, height = min(width, 1.5 * height), min(height, max(width, 16))
    panel.texts.append(Text(0, 7, heading, "start"))
    add_column_ticks(panel, list(range(columns)), left, width)
    add_row_ticks(panel, labels, left, TOP, height)
    is_labelled = if_it_fits(str(threads - 1), width, height)
    for thread, (is_busy, count) in enumerate(zip(busy.tolist(), owned.tolist(), strict=True)):
        warp, lane = divmod(thread, WARP_SIZE)
        colour = warp_colour(warp)
        work = "idle" if not is_busy else f"writes {more}{counted(count, 'element')}" if count else no_writes
        panel.boxes.append(
            Box(
                *(left + thread % columns * width, TOP + thread // columns * height, width, height),
                NEUTRAL if not is_busy else colour if count else pale(colour),
                str(thread) if is_labelled and is_busy else "",
                f"thread {coordinates_text(thread, shape)}: warp {warp}, lane {lane}"
                + (f"; {work}" if is_known else ""),
                thread,
                f"warp {warp}",
                "" if is_busy else "cross",
            )
        )
    panel.height = TOP + rows * height
    panel.legend.append(
        LegendEntry(
            f"warps 0–{min(warps, 8) - 1}{', …' * (warps > 8)}" if warps > 1 else "warp 0",
            tuple(map(warp_colour, range(min(warps, 8)))),
        )
    )
    if (busy & (owned == 0)).any():
        panel.legend.append(LegendEntry(no_writes if is_traced else "helps, writes nothing", (pale(warp_colour(0)),)))
    if idle:
        panel.legend.append(LegendEntry("idle", (NEUTRAL,), "cross"))
    return panel
