"""The picture of one memory request: a warp's lanes above the sectors that they touch, or the banks that serve them."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from kernelviz.errors import counted
from kernelviz.hardware.warp import BANK_BYTES, BANKS, SECTOR_BYTES, WARP_SIZE, count_phases
from kernelviz.scenes.labels import if_it_fits, text_width, wrapped
from kernelviz.scenes.scene import NEUTRAL, Box, Mark, Panel, warp_colour
from kernelviz.sim.record.counters import Request

_LEFT = 56
_MARGIN_END = _LEFT - 8
_CELL = 14
_ROW = 16
_LANES_WIDTH = WARP_SIZE * _CELL
_WIDTH = _LEFT + _LANES_WIDTH + 2
_LANES_TOP = 4
_MEMORY_TOP = 56
_SECTOR_HEIGHT = 84
_BYTE_HEIGHT = _SECTOR_HEIGHT / SECTOR_BYTES
_MAX_QUOTED_ROWS = 5
_VERBS = {"load": "reads", "store": "writes", "atomic": "updates"}
_INTRODUCTIONS = {
    "global": "A warp's 32 threads, its lanes, go to memory together, and memory moves in whole sectors. ",
    "shared": "Shared memory has 32 banks, and its 4-byte word number w is in bank w % 32. "
    "A bank serves one word in each pass, which is called a wavefront. ",
}
_SAME_WORD = {
    "load": " Lanes that read the same word get it together: a broadcast.",
    "store": " Lanes that write to the same word do not conflict.",
    "atomic": " Atomics on the same word also run one after another, which is not counted here.",
}

_LanesByAddress = dict[int, list[int]]  # the lanes that use each byte address


def unit_of(space: str) -> str:
    """Return the name of the unit in which the cost of a request to this memory space is counted."""
    return "wavefront" if space == "shared" else "sector"


def memory_panel(
    request: Request, block: str, source: str | None = None, thread: int | None = None, introduce: bool = True
) -> Panel:
    """Return the picture of one request.

    Args:
        request: The request to draw.
        block: The coordinates of its block, as text.
        source: The kernel's CUDA, from which to quote the request's line.
        thread: A thread whose lane to outline.
        introduce: Whether the footer begins by saying how this memory space works.
    """
    site = request.site
    is_wasteful = request.cost > request.least_cost
    verdict = f"where {request.least_cost} would do" if is_wasteful else "the least possible"
    cost = counted(request.cost, unit_of(site.space))
    title = f"{site.op.capitalize()} of {site.buffer} in {site.space} memory: {cost}, {verdict}"
    panel = Panel(title, f"Warp {request.warp} of block {block}: {_pattern(request)}", _WIDTH, is_alert=is_wasteful)
    panel.add_text(_MARGIN_END, _LANES_TOP + _ROW / 2, "lanes", "end", "plain")
    arrow_ends = _add_banks(panel, request) if site.space == "shared" else _add_sectors(panel, request)
    _add_lanes(panel, request, arrow_ends, thread)
    if introduce:
        panel.footer = _INTRODUCTIONS[site.space] + panel.footer
    if source is not None:
        _quote_line(panel, source, site.line)
    if any(box.label.startswith("×") for box in panel.boxes):
        panel.add_legend("×n: n lanes together")
    panel.add_legend_if_drawn("a lane that takes no part", NEUTRAL, mark="cross")
    return panel


def _quote_line(panel: Panel, source: str, line: int) -> None:
    code = "".join(source.split("\n")[line - 1 : line]).strip().expandtabs(1)
    rows = wrapped(code, _LANES_WIDTH, 10)
    if len(rows) > _MAX_QUOTED_ROWS:
        rows[_MAX_QUOTED_ROWS - 1 :] = ["…"]
    y = panel.height + 14
    panel.add_text(_MARGIN_END, y, f"line {line}", "end")
    for number, row in enumerate(rows):
        panel.add_text(_LEFT, y + 13 * number, row, "start", "code")
    panel.height = y + 13 * len(rows) - 5


def wavefronts_of(request: Request) -> list[_LanesByAddress]:
    """Return the words that each wavefront of a request serves, with their lanes. No two of them share a bank."""
    unit = max(request.size, BANK_BYTES)
    phase = _lanes_in_phase(request)
    wavefronts = []
    for first in range(0, WARP_SIZE, phase):
        queues = defaultdict(list)
        for address, lanes in _lanes_by_address(request, unit, range(first, first + phase)).items():
            queues[_bank(address)].append((address, lanes))
        wavefronts += [dict(filter(None, served)) for served in itertools.zip_longest(*queues.values())]
    return wavefronts


def _lanes_in_phase(request: Request) -> int:
    """Return how many lanes shared memory serves at a time. It is fewer than 32 if each lane's access is wide."""
    return WARP_SIZE // int(count_phases(np.array([request.addresses]), request.size, request.site.op == "load")[0])


def _add_banks(panel: Panel, request: Request) -> dict[int, float]:
    """Draw a row of banks for each wavefront. Return the x at which each active lane's arrow ends."""
    wavefronts = wavefronts_of(request)
    unit = max(request.size, BANK_BYTES)
    colour = warp_colour(request.warp)
    width = unit // BANK_BYTES * _CELL
    height = min(_ROW, max(4.5, 96 / len(wavefronts)))
    panel.add_text(_MARGIN_END, _MEMORY_TOP + 8, "banks", "end", "plain")
    for bank in range(BANKS):
        panel.add_text(_LEFT + (bank + 0.5) * _CELL, _MEMORY_TOP + 8, str(bank))
    arrow_ends = {}
    y = _MEMORY_TOP + 16.0
    for number, served in enumerate(wavefronts, 1):
        if height >= 10 or number % 4 == 0 or number == 1:
            panel.add_text(_MARGIN_END, y + height / 2, f"pass {number}", "end")
        busy = {_bank(address + offset) for address in served for offset in range(0, unit, BANK_BYTES)}
        panel.boxes += [Box(_LEFT + b * _CELL, y, _CELL, height, NEUTRAL) for b in range(BANKS) if b not in busy]
        for address, lanes in served.items():
            x = _LEFT + _bank(address) * _CELL
            _add_bytes(panel, request, lanes, (x, y, width, height), f"wavefront {number}, bank {_bank(address)}")
            arrow_ends.update(dict.fromkeys(lanes, x + width / 2))
        y += height
    panel.height = y
    panel.add_legend("a bank serving a lane", colour)
    panel.add_legend("a bank with nothing to do", NEUTRAL)
    panel.footer = _explain_banks(request)
    return arrow_ends


def _explain_banks(request: Request) -> str:
    text = ""
    if (phase := _lanes_in_phase(request)) < WARP_SIZE:
        text += f"With {request.size} bytes for each lane, the lanes are served {phase} at a time. "
    if request.cost > request.least_cost:
        text += "Here lanes need different words from one bank, and must queue: a bank conflict. "
        text += "Padding each row of a tile often moves those words to different banks."
    else:
        text += "Here no lane waits for another's bank, so there is no bank conflict."
    if any(len(lanes) > 1 for lanes in _lanes_by_address(request, max(request.size, BANK_BYTES)).values()):
        text += _SAME_WORD[request.site.op]
    return text


def _add_sectors(panel: Panel, request: Request) -> dict[int, float]:
    """Draw each sector as a column of 32 bytes. Return the x at which each active lane's arrow ends."""
    used = _lanes_by_address(request, request.size)
    sectors = sorted(_lanes_by_address(request, SECTOR_BYTES))
    jumps = [after - before > SECTOR_BYTES for before, after in itertools.pairwise(sectors)]
    gaps = [min(14, 76 / len(jumps)) if is_jump else 1 for is_jump in jumps]
    width = min(36, (_LANES_WIDTH - sum(gaps)) / len(sectors))
    left = _LEFT + (_LANES_WIDTH - width * len(sectors) - sum(gaps)) / 2
    bottom = _MEMORY_TOP + _SECTOR_HEIGHT
    arrow_ends = {}
    label_end = 0.0
    for number, sector in enumerate(sectors):
        x = left + number * width + sum(gaps[:number])
        if number and jumps[number - 1]:
            panel.add_text(x - gaps[number - 1] / 2, bottom - 10, "//")
        panel.boxes.append(Box(x, _MEMORY_TOP, width, _SECTOR_HEIGHT, NEUTRAL, tip=f"the sector at byte {sector}"))
        for address, lanes in used.items():
            if sector <= address < sector + SECTOR_BYTES:
                place = (x, _MEMORY_TOP + (address - sector) * _BYTE_HEIGHT, width, request.size * _BYTE_HEIGHT)
                _add_bytes(panel, request, lanes, place, f"element {address // request.element_size}")
                arrow_ends.update(dict.fromkeys(lanes, x + width / 2))
        label = str(sector // request.element_size)
        if label_end <= x <= _WIDTH - text_width(label):
            panel.add_text(x, bottom + 8, label, "start")
            label_end = x + text_width(label) + 6
    middle = _MEMORY_TOP + _SECTOR_HEIGHT / 2
    panel.add_text(_MARGIN_END, middle - 7, "sectors", "end", "plain")
    panel.add_text(_MARGIN_END, middle + 7, "32 bytes", "end")
    panel.add_text(_MARGIN_END, bottom + 8, "element", "end")
    panel.height = bottom + 14
    panel.add_legend(f"bytes that a lane {_VERBS[request.site.op]}", warp_colour(request.warp))
    if len(used) * request.size < len(sectors) * SECTOR_BYTES:
        panel.add_legend("bytes that come along unused", NEUTRAL)
    if any(jumps):
        panel.add_legend("//: a jump in memory")
    panel.footer = _explain_sectors(request, used)
    return arrow_ends


def _explain_sectors(request: Request, used: _LanesByAddress) -> str:
    moved = request.cost * SECTOR_BYTES
    text = f"This request uses {len(used) * request.size:,} of the {moved:,} bytes in its sectors. "
    if request.addresses.count(-1) == WARP_SIZE - 1:
        text += "Only one lane takes part, so there is nothing to coalesce."
    elif request.cost == request.least_cost:
        text += "They could not fit in fewer: the access is coalesced."
    elif request.size < request.element_size:
        text += f"It is not coalesced: each lane uses {request.size} bytes of a {request.element_size}-byte struct. "
        text += "A separate array for each field would let the lanes share sectors."
    elif max(used) - min(used) == (len(used) - 1) * request.size:
        text += "They are side by side, but start partway into a sector, and so reach into one more."
    else:
        text += "It is not coalesced: if neighbouring lanes used neighbouring elements, they would share sectors."
    if any(len(lanes) > 1 for lanes in used.values()):
        text += " Lanes with the same address need no more sectors than one of them."
    return text


def _add_bytes(
    panel: Panel, request: Request, lanes: list[int], place: tuple[float, float, float, float], name: str
) -> None:
    """Add a box for the bytes that `lanes` all use. Its tooltip calls them `name`."""
    is_one_lane = len(lanes) == 1
    tip = f"{name}: {'lane' if is_one_lane else 'lanes'} {', '.join(map(str, lanes))}"
    link = request.warp * WARP_SIZE + lanes[0] if is_one_lane else None
    panel.boxes.append(Box(*place, warp_colour(request.warp), _lanes_label(lanes, *place[2:]), tip, link))


def _lanes_label(lanes: list[int], width: float, height: float) -> str:
    """Return the numbers of `lanes` if a box of this size has room for them, or else their count, or else ""."""
    if not if_it_fits(str(WARP_SIZE), width, height):
        return ""
    if len(lanes) == 1:
        return str(lanes[0])
    is_consecutive = lanes[-1] - lanes[0] == len(lanes) - 1
    listed = f"{lanes[0]}–{lanes[-1]}" if is_consecutive else ",".join(map(str, lanes))
    return if_it_fits(listed, width, height) or if_it_fits(f"×{len(lanes)}", width, height)


def _add_lanes(panel: Panel, request: Request, arrow_ends: Mapping[int, float], chosen: int | None) -> None:
    for lane, address in enumerate(request.addresses):
        x = _LEFT + lane * _CELL
        place = (x, _LANES_TOP, _CELL, _ROW)
        if lane not in arrow_ends:
            panel.boxes.append(Box(*place, NEUTRAL, tip=f"lane {lane} takes no part", mark="cross"))
            continue
        thread = request.warp * WARP_SIZE + lane
        tip = f"lane {lane}: element {address // request.element_size}"
        mark: Mark = "chosen" if thread == chosen else ""
        panel.boxes.append(Box(*place, warp_colour(request.warp), str(lane), tip, thread, f"thread {thread}", mark))
        start = (x + _CELL / 2, _LANES_TOP + _ROW)
        panel.add_line(*start, arrow_ends[lane], _MEMORY_TOP - 1, "arrow" if mark else "thin arrow")


def _pattern(request: Request) -> str:
    """Return a clause that says which elements the first two active lanes use."""
    active = [(lane, address // request.element_size) for lane, address in enumerate(request.addresses) if address >= 0]
    lane, element = active[0]
    part = "" if request.size == request.element_size else f"{counted(request.size, 'byte')} at "
    access = f"{_VERBS[request.site.op]} {part}element {element}"
    if len(active) == 1:
        return f"lane {lane} {access}."
    if all(other == element for _, other in active):
        return f"every lane {access}." if len(active) == WARP_SIZE else f"every active lane {access}."
    second_lane, second_element = active[1]
    ending = ", and so on." if len(active) > 2 else "."
    return f"lane {lane} {access}, lane {second_lane} element {second_element}{ending}"


def _lanes_by_address(request: Request, unit: int, lanes: Sequence[int] = range(WARP_SIZE)) -> _LanesByAddress:
    """Return the active ones of `lanes`, grouped by their address rounded down to a multiple of `unit` bytes."""
    groups: _LanesByAddress = {}
    for lane in lanes:
        if (address := request.addresses[lane]) >= 0:
            groups.setdefault(address - address % unit, []).append(lane)
    return groups


def _bank(address: int) -> int:
    return address // BANK_BYTES % BANKS
