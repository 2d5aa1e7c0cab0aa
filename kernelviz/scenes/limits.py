"""Pictures of a launch against the hardware: each extent beside its limit, and the occupancy of a multiprocessor."""

from __future__ import annotations

import math
from typing import NamedTuple

from kernelviz.api.kernel import Kernel
from kernelviz.cuda.launch import Launch
from kernelviz.errors import SourceError, counted
from kernelviz.hardware.attributes import ONE_BLOCK, PORTABLE_CLUSTER_BLOCKS, unreachable_bounds_warning
from kernelviz.hardware.devices import Device, find_device
from kernelviz.hardware.limits import limit_rows
from kernelviz.hardware.occupancy import Occupancy, blocks_by_limit, most_registers, occupancy, residency
from kernelviz.hardware.warp import warps_in
from kernelviz.scenes.scene import ACCENT, ALERT, CLEAR, GREY, NEUTRAL, Box, Panel, pale
from kernelviz.sweeps.estimates import default_device

_WIDTH = 430
_ROW = 19
_LEFT = 112
_BAR_WIDTH = 160
_SLOT_WIDTH = 19
_SLOT_HEIGHT = 15
_SLOTS_PER_ROW = 16
_BLOCK_FILLS = (ACCENT + "aa", pale(ACCENT))  # they alternate, so that neighbouring blocks differ


class Usage(NamedTuple):
    """The resources that one block takes from a multiprocessor."""

    threads: int
    shared_bytes: int
    registers: int | None = None  # of each thread; None until NVRTC has compiled the kernel
    spill_bytes: int = 0
    why_unknown: str = "Compiling, to count registers…"

    def occupancy(self, device: Device) -> Occupancy:
        return occupancy(device, self.threads, self.registers or 0, self.shared_bytes)


def estimating_device(chosen: Device | None, *kernels: Kernel) -> Device:
    """Return the GPU for which to compute occupancy: `chosen`, or else a default that can run `kernels`."""
    return chosen or find_device(default_device(*kernels))


def declared_usage(kernel: Kernel, position: int) -> Usage:
    """Return the resources of a kernel's launch at `position`, as far as they are known without compiling."""
    launch = kernel.launches[position]
    return Usage(launch.threads, kernel.call.program.shared_bytes(launch))


def compiled_usage(kernel: Kernel, position: int, device: Device) -> Usage:
    """Return the resources of a kernel's launch at `position`, with its registers if it compiles for `device`."""
    try:
        found = kernel.resources(device.name, position)
    except SourceError as error:
        return declared_usage(kernel, position)._replace(why_unknown=f"Registers are not counted. {error}")
    return Usage(kernel.launches[position].threads, found.shared_bytes, found.registers, found.spill_bytes)


def limits_panel(launch: Launch, shared_bytes: int, device: Device | None, axis: str | None = None) -> Panel:
    """Return a bar for each extent of a launch against its limit, with the bar of `axis` highlighted."""
    whose = f"on {device.name}" if device else "that all GPUs share"
    panel = Panel("Launch limits", f"Each bar compares the launch with the limit {whose}.", _WIDTH)
    for name, used, limit in limit_rows(launch.grid, launch.block, shared_bytes, device):
        _add_bar(panel, name, used, limit, is_chosen=name == axis)
    panel.add_legend("in use; the three grid axes are on a log scale", ACCENT)
    return panel


def attributes_panel(launch: Launch, usage: Usage, chosen: Device | None, compiled_for: Device) -> Panel | None:
    """Return bars for a launch's bounds, cluster and cooperative grid against their limits, or None if it has none.

    `chosen` is the GPU that the user named, if any, and `compiled_for` is the one for which `usage` was counted.
    """
    panel = Panel("Launch attributes", "", _WIDTH)
    bounds = launch.bounds
    declared = [str(bounds)] if bounds.threads else []
    notes = []
    if bounds.threads and (bounds.threads != launch.threads or bounds.min_blocks):
        _add_bar(panel, "threads in a block", launch.threads, bounds.threads)
    if bounds.threads and bounds.min_blocks:
        if warning := unreachable_bounds_warning(bounds, compiled_for):
            notes.append(warning)
            panel.is_alert = chosen is not None
        else:
            most = most_registers(compiled_for, bounds.threads, bounds.min_blocks)
            if usage.registers:
                _add_bar(panel, "registers", usage.registers, most)
            notes.append(
                f"To fit {counted(bounds.min_blocks, 'block')} on a multiprocessor of {compiled_for.name}, "
                f"a thread gets at most {most} registers."
            )
    if launch.cluster != ONE_BLOCK:
        declared.append(f"__cluster_dims__{launch.cluster}")
    if launch.cluster != ONE_BLOCK or bounds.max_cluster:
        _add_bar(panel, "blocks in a cluster", math.prod(launch.cluster), bounds.max_cluster or PORTABLE_CLUSTER_BLOCKS)
    if launch.cooperative:
        declared.append("a cooperative launch")
        # Registers are counted for one GPU, so they are ignored if the kernel may run on any.
        registers = (usage.registers or 0) if chosen else 0
        room = residency(chosen, usage.threads, registers, usage.shared_bytes)
        _add_bar(panel, "resident blocks", launch.blocks, room.blocks)
        held = room.blocks_per_sm if registers else f"at most {room.blocks_per_sm}"
        notes.append(
            f"The grid barrier needs every block to be resident, which means on the GPU at the same time, and "
            f"{room.gpu} holds {held} on each of its {room.multiprocessors} multiprocessors."
        )
    panel.caption = ", ".join(declared)
    panel.footer = " ".join(notes)
    return panel if panel.boxes else None


def _add_bar(panel: Panel, name: str, used: int, limit: int, is_chosen: bool = False) -> None:
    """Add a row at the foot of a panel, with a bar that shows how much of `limit` is used."""
    top = panel.height
    panel.height += _ROW
    panel.add_text(_LEFT - 8, top + _ROW / 2, name, "end", "strong" if is_chosen else "plain")
    panel.boxes.append(Box(_LEFT, top + 4, _BAR_WIDTH, _ROW - 8, NEUTRAL, mark="axis" if is_chosen else ""))
    if used > limit:
        panel.boxes.append(Box(_LEFT, top + 4, _BAR_WIDTH, _ROW - 8, ALERT))
    elif used:
        share = math.log(used) / math.log(limit) if name.startswith("blockIdx") else used / limit
        panel.boxes.append(Box(_LEFT, top + 4, max(2, share * _BAR_WIDTH), _ROW - 8, ACCENT))
    panel.add_text(_LEFT + _BAR_WIDTH + 8, top + _ROW / 2, f"{used:,} of {limit:,}", "start", "plain")


def occupancy_text(usage: Usage, device: Device) -> str:
    """Return the occupancy as a percentage, which is only an upper bound until the registers are counted."""
    percentage = f"{usage.occupancy(device).fraction:.0%}"
    return f"at most {percentage}" if usage.registers is None else percentage


def grid_occupancy_text(usage: Usage, device: Device, blocks: int) -> str:
    """Return the occupancy that a grid of this many blocks reaches, or "" if it fills every multiprocessor."""
    fit = usage.occupancy(device)
    capacity = fit.blocks_per_sm * device.multiprocessors
    if blocks >= capacity:
        return ""
    share = fit.fraction * blocks / capacity
    return "under 1%" if share < 0.01 else f"{share:.0%}"


def _explain_small_grid(usage: Usage, device: Device, blocks: int) -> str:
    """Return sentences on how much of the GPU a grid of this many blocks leaves empty, or "" if it fills the GPU."""
    reached = grid_occupancy_text(usage, device, blocks)
    if not reached:
        return ""
    count = device.multiprocessors
    capacity = usage.occupancy(device).blocks_per_sm * count
    if blocks < count:
        spread = f"so {count - blocks} of the {count} multiprocessors would have nothing to do"
    else:
        spread = f"which is at most {math.ceil(blocks / count)} on each of the {count} multiprocessors"
    return (
        f"It takes {capacity:,} blocks to reach that occupancy. This grid has only {blocks:,}, {spread}. "
        f"Over the whole GPU it fills {reached} of the warp slots."
    )


def occupancy_panel(usage: Usage, device: Device, blocks: int) -> Panel:
    """Return the picture of one multiprocessor's warp slots, and of the resources that limit its blocks.

    The title has the occupancy that a large grid would reach. The slots show what a grid of `blocks` blocks fills.
    """
    fit = usage.occupancy(device)
    limiter = fit.limiter if fit.fraction < 1 else None
    warps = warps_in(usage.threads)
    title = f"Occupancy on {device.name}: {occupancy_text(usage, device)}"
    if limiter:
        title += f", limited by {limiter}"
    caption = f"A multiprocessor holds {counted(fit.blocks_per_sm, 'block')} of {counted(warps, 'warp')} at once. "
    if fit.blocks_per_sm:
        caption += "More warps give it more to do while some wait for memory."
    else:
        caption += "So the kernel cannot launch."
    if usage.registers is None:
        caption += f" {usage.why_unknown}"
    elif usage.spill_bytes:
        caption += f" Each thread spills {usage.spill_bytes:,} bytes of registers to memory."
    footer = _explain_small_grid(usage, device, blocks)
    panel = Panel(title, caption, _WIDTH, footer=footer, is_alert=not fit.blocks_per_sm)

    resident = min(fit.blocks_per_sm, math.ceil(blocks / device.multiprocessors))
    panel.add_text(_LEFT - 8, _ROW / 2, f"{device.warps_per_sm} warp slots", "end", "plain")
    for slot in range(device.warps_per_sm):
        block, warp = divmod(slot, warps)
        row, column = divmod(slot, _SLOTS_PER_ROW)
        place = (_LEFT + column * _SLOT_WIDTH, row * _SLOT_HEIGHT, _SLOT_WIDTH, _SLOT_HEIGHT)
        if block < resident:
            panel.boxes.append(
                Box(*place, _BLOCK_FILLS[block % 2], str(block), f"warp {warp} of resident block {block}")
            )
        elif block < fit.blocks_per_sm:
            panel.boxes.append(Box(*place, CLEAR, tip="room for a warp, if the grid had more blocks", mark="axis"))
        else:
            panel.boxes.append(Box(*place, NEUTRAL, tip="an empty slot"))
    _add_resources(panel, usage, device, limiter)
    panel.add_legend("a warp, numbered by its block", *_BLOCK_FILLS)
    panel.add_legend_if_drawn("free, as the grid is small", CLEAR, mark="axis")
    panel.add_legend("empty", NEUTRAL)
    if limiter:
        panel.add_legend("what runs out first", ALERT)
    return panel


def _add_resources(panel: Panel, usage: Usage, device: Device, limiter: str | None) -> None:
    """Add a bar for each resource under the warp slots, with the number of blocks that it alone would allow."""
    needs = {
        "warps": f"{warps_in(usage.threads)} per block",
        "blocks": "the hardware's limit",
        "registers": f"{usage.registers} per thread",
        "shared memory": f"{usage.shared_bytes:,} bytes per block",
    }
    y = panel.boxes[-1].y + _ROW + 8
    for name, blocks in blocks_by_limit(device, usage.threads, usage.registers or 0, usage.shared_bytes).items():
        width = 90 * min(blocks, device.blocks_per_sm) / device.blocks_per_sm
        text = f"{needs[name]}: room for {counted(blocks, 'block')}"
        panel.add_text(_LEFT - 8, y, name, "end", "plain")
        panel.boxes.append(Box(_LEFT, y - 5, width, 10, ALERT if name == limiter else GREY))
        panel.add_text(_LEFT + 98, y, text, "start", "alert" if name == limiter else "tick")
        y += _ROW - 3
    panel.height = y - 6
