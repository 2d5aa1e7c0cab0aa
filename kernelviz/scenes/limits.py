"""A launch against the hardware: each extent beside its limit, and how many blocks share a multiprocessor."""

from __future__ import annotations

import math
from typing import NamedTuple

from kernelviz.api.kernel import Kernel
from kernelviz.cuda.launch import Launch
from kernelviz.errors import SourceError, counted
from kernelviz.hardware.attributes import ONE_BLOCK, PORTABLE_CLUSTER_BLOCKS, unreachable_bounds_warning
from kernelviz.hardware.devices import Device, find_device
from kernelviz.hardware.limits import limit_rows
from kernelviz.hardware.occupancy import Occupancy, Residency, blocks_by_limit, most_registers, occupancy, residency
from kernelviz.hardware.warp import warps_in
from kernelviz.scenes.scene import ACCENT, ALERT, CLEAR, GREY, NEUTRAL, Box, LegendEntry, Panel, Text, pale
from kernelviz.sweeps.estimates import default_device

_WIDTH = 430
_ROW = 19
_LEFT = 112
_BAR = 160
_SLOT = 19
_SLOTS_PER_ROW = 16


class Usage(NamedTuple):
    """What one block takes from a multiprocessor."""

    threads: int
    shared_bytes: int
    registers: int | None = None  # until NVRTC has said
    spill_bytes: int = 0
    why_unknown: str = "Compiling, to count registers…"

    def occupancy(self, device: Device) -> Occupancy:
        return occupancy(device, self.threads, self.registers or 0, self.shared_bytes)

    def residency(self, device: Device | None) -> Residency:
        """Registers are counted for one GPU, so they say nothing where any may be meant."""
        return residency(device, self.threads, (self.registers or 0) if device else 0, self.shared_bytes)


def estimating_device(chosen: Device | None, *kernels: Kernel) -> Device:
    """Occupancy needs some GPU, even for a kernel that is built for all."""
    return chosen or find_device(default_device(*kernels))


def declared_usage(kernel: Kernel, position: int) -> Usage:
    """As far as is known without compiling."""
    launch = kernel.launches[position]
    return Usage(launch.threads, kernel.call.program.shared_bytes(launch))


def compiled_usage(kernel: Kernel, position: int, device: Device) -> Usage:
    try:
        found = kernel.resources(device.name, position)
    except SourceError as error:
        return declared_usage(kernel, position)._replace(why_unknown=f"Registers are not counted. {error}")
    return Usage(kernel.launches[position].threads, found.shared_bytes, found.registers, found.spill_bytes)


def limits_panel(launch: Launch, shared_bytes: int, device: Device | None, axis: str | None = None) -> Panel:
    rows = limit_rows(launch.grid, launch.block, shared_bytes, device)
    caption = f"on {device.name}" if device else "that all GPUs share"
    panel = Panel("Launch limits", f"Each extent against the limit {caption}.", _WIDTH, len(rows) * _ROW)
    for row, (name, used, limit) in enumerate(rows):
        share = math.log(used) / math.log(limit) if name.startswith("blockIdx") else used / limit
        _add_bar(panel, row, name, used, limit, share, name == axis)
    panel.legend.append(LegendEntry("in use; the three grid axes are on a log scale", (ACCENT,)))
    return panel


def attributes_panel(launch: Launch, usage: Usage, device: Device | None, gpu: Device) -> Panel | None:
    """The bounds, the cluster and a cooperative grid against their limits. None if it has nothing to add.

    `device` is the one that was chosen, if any, and `gpu` the one that `usage` was counted for.
    """
    bounds = launch.bounds
    rows = list[tuple[str, int, int]]()
    notes = list[str]()
    is_alert = False
    if bounds.threads and (bounds.threads != launch.threads or bounds.min_blocks):
        rows.append(("threads in a block", launch.threads, bounds.threads))
    if bounds.threads and bounds.min_blocks:
        if why := unreachable_bounds_warning(bounds, gpu):
            notes.append(why)
            is_alert = device is not None
        else:
            most = most_registers(gpu, bounds.threads, bounds.min_blocks)
            rows += [("registers", usage.registers, most)] if usage.registers else []
            blocks = counted(bounds.min_blocks, "block")
            notes.append(f"To fit {blocks} on a multiprocessor of {gpu.name}, a thread gets at most {most} registers.")
    if launch.cluster != ONE_BLOCK or bounds.max_cluster:
        rows.append(("blocks in a cluster", math.prod(launch.cluster), bounds.max_cluster or PORTABLE_CLUSTER_BLOCKS))
    if launch.cooperative:
        room = usage.residency(device)
        rows.append(("resident blocks", launch.blocks, room.blocks))
        notes.append(
            f"The grid barrier needs every block resident, and {room.gpu} holds "
            f"{'at most ' * (not (device and usage.registers))}{room.blocks_per_sm} on each of its "
            f"{room.multiprocessors} multiprocessors."
        )
    if not rows:
        return None
    declared = [str(bounds)] * bool(bounds.threads) + [f"__cluster_dims__{launch.cluster}"] * (
        launch.cluster != ONE_BLOCK
    )
    caption = ", ".join(declared + ["a cooperative launch"] * launch.cooperative)
    panel = Panel("Launch attributes", caption, _WIDTH, len(rows) * _ROW, footer=" ".join(notes), is_alert=is_alert)
    for row, (name, used, limit) in enumerate(rows):
        _add_bar(panel, row, name, used, limit, used / limit)
    return panel


def _add_bar(panel: Panel, row: int, name: str, used: int, limit: int, share: float, is_lit: bool = False) -> None:
    top = row * _ROW
    panel.texts.append(Text(_LEFT - 8, top + _ROW / 2, name, "end", "strong" if is_lit else "plain"))
    panel.boxes.append(Box(_LEFT, top + 4, _BAR, _ROW - 8, NEUTRAL, mark="axis" if is_lit else ""))
    if used:
        panel.boxes.append(
            Box(_LEFT, top + 4, max(2, min(share, 1) * _BAR), _ROW - 8, ALERT if used > limit else ACCENT)
        )
    panel.texts.append(Text(_LEFT + _BAR + 8, top + _ROW / 2, f"{used:,} of {limit:,}", "start", "plain"))


def occupancy_text(usage: Usage, device: Device) -> str:
    return f"{'at most ' * (usage.registers is None)}{usage.occupancy(device).fraction:.0%}"


def grid_occupancy_text(usage: Usage, device: Device, blocks: int) -> str:
    """Return the occupancy that a grid of this many blocks reaches, or "" if it fills every multiprocessor."""
    fit = usage.occupancy(device)
    places = fit.blocks_per_sm * device.multiprocessors
    if blocks >= places:
        return ""
    share = fit.fraction * blocks / places
    return "under 1%" if share < 0.01 else f"{share:.0%}"


def _about_the_grid(usage: Usage, device: Device, blocks: int) -> str:
    """Return what a grid that is too small leaves empty."""
    if not (reached := grid_occupancy_text(usage, device, blocks)):
        return ""
    count = device.multiprocessors
    places = usage.occupancy(device).blocks_per_sm * count
    if blocks < count:
        spread = f"so {count - blocks} of the {count} multiprocessors would have nothing to do"
    else:
        spread = f"which is at most {-(-blocks // count)} on each of the {count} multiprocessors"
    return (
        f"It takes {places:,} blocks to reach that occupancy. This grid has only {blocks:,}, {spread}. "
        f"Over the whole GPU it fills {reached} of the warp slots."
    )


def occupancy_panel(usage: Usage, device: Device, blocks: int | None = None) -> Panel:
    """The title has what could fit. A grid of `blocks` may be too small for that, and the picture has what it fills."""
    fit = usage.occupancy(device)
    warps = warps_in(usage.threads)
    resident = fit.blocks_per_sm
    if blocks is not None:
        resident = min(resident, -(-blocks // device.multiprocessors))
    caption = f"A multiprocessor holds {counted(fit.blocks_per_sm, 'block')} of {counted(warps, 'warp')} at once. "
    caption += (
        "More warps give it more to do while some wait for memory. " if fit.blocks_per_sm else "It cannot launch. "
    )
    if usage.registers is None:
        caption += usage.why_unknown
    elif usage.spill_bytes:
        caption += f"Each thread spills {usage.spill_bytes:,} bytes of registers to memory."
    title = f"Occupancy on {device.name}: {occupancy_text(usage, device)}"
    panel = Panel(title + f", limited by {fit.limiter}" * (fit.fraction < 1), caption.strip(), _WIDTH)
    panel.is_alert = not fit.blocks_per_sm
    if blocks is not None:
        panel.footer = _about_the_grid(usage, device, blocks)

    panel.texts.append(Text(_LEFT - 8, _SLOT / 2, f"{device.warps_per_sm} warp slots", "end", "plain"))
    for slot in range(device.warps_per_sm):
        block = slot // warps
        (row, column) = divmod(slot, _SLOTS_PER_ROW)
        place = (_LEFT + column * _SLOT, row * (_SLOT - 4), _SLOT, _SLOT - 4)
        if block < resident:
            fill = (ACCENT + "aa", pale(ACCENT))[block % 2]
            panel.boxes.append(Box(*place, fill, str(block), f"warp {slot % warps} of resident block {block}"))
        elif block < fit.blocks_per_sm:
            panel.boxes.append(Box(*place, CLEAR, tip="room for a warp, if the grid had more blocks", mark="axis"))
        else:
            panel.boxes.append(Box(*place, NEUTRAL, tip="an empty slot"))
    y = panel.boxes[-1].y + _SLOT + 8
    room = _blocks_allowed(usage, device)
    for name, (allowed, text) in room.items():
        is_limiter = name == fit.limiter and fit.fraction < 1
        panel.texts.append(Text(_LEFT - 8, y, name, "end", "plain"))
        panel.boxes.append(Box(_LEFT, y - 5, 90 * allowed / device.blocks_per_sm, 10, ALERT if is_limiter else GREY))
        panel.texts.append(Text(_LEFT + 98, y, text, "start", "alert" if is_limiter else "tick"))
        y += _ROW - 3
    panel.height = y - 6
    panel.legend.append(LegendEntry("a warp, with its block", (ACCENT + "aa", pale(ACCENT))))
    if resident < fit.blocks_per_sm:
        panel.legend.append(LegendEntry("room that this grid leaves", (CLEAR,), "axis"))
    panel.legend.append(LegendEntry("empty", (NEUTRAL,)))
    if fit.fraction < 1:
        panel.legend.append(LegendEntry("what runs out first", (ALERT,)))
    return panel


def _blocks_allowed(usage: Usage, device: Device) -> dict[str, tuple[int, str]]:
    """For each resource, how many blocks it alone would allow, and that in words."""
    limits = blocks_by_limit(device, usage.threads, usage.registers or 0, usage.shared_bytes)
    needs = {
        "warps": f"{warps_in(usage.threads)} a block",
        "blocks": "the hardware's count",
        "registers": f"{usage.registers} a thread",
        "shared memory": f"{usage.shared_bytes:,} bytes a block",
    }
    return {
        name: (min(blocks, device.blocks_per_sm), f"{needs[name]}: room for {counted(blocks, 'block')}")
        for name, blocks in limits.items()
    }
