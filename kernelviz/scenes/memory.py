"""One memory request: a warp's lanes over the sectors that they touch, or over the banks that serve them."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from kernelviz.errors import counted
from kernelviz.hardware.warp import BANK_BYTES, BANKS, SECTOR_BYTES, WARP_SIZE, count_phases
from kernelviz.scenes.scene import (
    NEUTRAL,
    Box,
    LegendEntry,
    Line,
    Panel,
    Text,
    if_it_fits,
    text_width,
    warp_colour,
    wrapped,
)
from kernelviz.sim.record.counters import Request

_LEFT = 56
_CELL = 14
_ROW = 16
_SPAN = WARP_SIZE * _CELL
_WIDTH = _LEFT + _SPAN + 2
_LANES_TOP = 4
_MEMORY_TOP = 56
_SECTOR_HEIGHT = 84
_QUOTED_ROWS = 5
_VERBS = {"load": "reads", "store": "writes", "atomic": "updates"}
_INTRODUCTIONS = {
    "global": "A warp's 32 threads, its lanes, go to memory together, and memory moves in whole sectors. ",
    "shared": "Shared memory deals its 4-byte words to 32 banks in turn. Each serves one in a pass, or wavefront. ",
}

Users = dict[int, list[int]]  # the lanes that use each byte address


def unit_of(space: str) -> str:
    return "wavefront" if space == "shared" else "sector"


def memory_panel(
    request: Request, block: str, source: str | None = None, thread: int | None = None, is_first: bool = True
) -> Panel:
    """`block` names the request's block. With `source`, its line is quoted. The lane of `thread` is marked.

    Only the first panel of a kind of memory says how that memory works.
    """
    site = request.site
    verdict = "the least possible" if request.cost == request.least_cost else f"where {request.least_cost} would do"
    cost = counted(request.cost, unit_of(site.space))
    panel = Panel(f"{site.op.capitalize()} of {site.buffer} in {site.space} memory: {cost}, {verdict}", "", _WIDTH)
    panel.is_alert = request.cost > request.least_cost
    panel.caption = f"Warp {request.warp} of block {block}: {_who_asks(request)}"
    panel.texts.append(_margin(_LANES_TOP + _ROW / 2, "lanes"))
    targets = (_add_banks if site.space == "shared" else _add_sectors)(panel, request)
    _add_lanes(panel, request, targets, thread)
    panel.footer = _INTRODUCTIONS[site.space] * is_first + panel.footer
    if source is not None:
        code = "".join(source.split("\n")[site.line - 1 : site.line]).strip().expandtabs(1)
        y = panel.height + 14
        rows = wrapped(code, _SPAN, 10)
        rows = rows if len(rows) <= _QUOTED_ROWS else [*rows[: _QUOTED_ROWS - 1], "…"]
        panel.texts.append(Text(_LEFT - 8, y, f"line {site.line}", "end"))
        panel.texts += [Text(_LEFT, y + 13 * number, row, "start", "code") for number, row in enumerate(rows)]
        panel.height = y + 13 * len(rows) - 5
    if any(box.label.startswith("×") for box in panel.boxes):
        panel.legend.append(LegendEntry("×n: n lanes together"))
    if -1 in request.addresses:
        panel.legend.append(LegendEntry("a lane that takes no part", (NEUTRAL,), "cross"))
    return panel


def wavefronts_of(request: Request) -> list[Users]:
    """The request's wavefronts in turn, by the address of each word. Each takes at most one word from a bank."""
    unit = max(request.size, BANK_BYTES)
    group = _lanes_in_phase(request)
    wavefronts: list[Users] = []
    for first in range(0, WARP_SIZE, group):
        queues: dict[int, list[tuple[int, list[int]]]] = defaultdict(list)
        for address, lanes in _users(request, unit, range(first, first + group)).items():
            queues[_bank(address)].append((address, lanes))
        wavefronts += [dict(filter(None, turn)) for turn in itertools.zip_longest(*queues.values())]
    return wavefronts


def _lanes_in_phase(request: Request) -> int:
    return WARP_SIZE // int(count_phases(np.array([request.addresses]), request.size, request.site.op == "load")[0])


def _add_banks(panel: Panel, request: Request) -> dict[int, float]:
    """Returns where each active lane's arrow ends."""
    wavefronts = wavefronts_of(request)
    unit = max(request.size, BANK_BYTES)
    colour = warp_colour(request.warp)
    panel.footer = _about_banks(request)
    width, height = unit // BANK_BYTES * _CELL, min(_ROW, max(4.5, 96 / len(wavefronts)))
    panel.texts += [_margin(_MEMORY_TOP + 8, "banks")]
    panel.texts += [Text(_LEFT + (bank + 0.5) * _CELL, _MEMORY_TOP + 8, str(bank)) for bank in range(BANKS)]
    targets = {}
    y = _MEMORY_TOP + 16.0
    for number, served in enumerate(wavefronts):
        if height >= 10 or number % 4 == 3 or number == 0:
            panel.texts.append(Text(_LEFT - 8, y + height / 2, f"pass {number + 1}", "end"))
        busy = {_bank(address + at) for address in served for at in range(0, unit, BANK_BYTES)}
        panel.boxes += [Box(_LEFT + b * _CELL, y, _CELL, height, NEUTRAL) for b in range(BANKS) if b not in busy]
        for address, lanes in served.items():
            x = _LEFT + _bank(address) * _CELL
            tip = f"wavefront {number + 1}, bank {_bank(address)}: {_lanes_text(lanes)}"
            panel.boxes.append(
                Box(x, y, width, height, colour, _label(lanes, width, height), tip, _link(request, lanes))
            )
            targets.update(dict.fromkeys(lanes, x + width / 2))
        y += height
    panel.height = y
    panel.legend += [
        LegendEntry("a bank serving a lane", (colour,)),
        LegendEntry("a bank with nothing to do", (NEUTRAL,)),
    ]
    return targets


def _about_banks(request: Request) -> str:
    text = ""
    if (group := _lanes_in_phase(request)) < WARP_SIZE:
        text += f"With {request.size} bytes for each lane, the lanes are served {group} at a time. "
    if request.cost > request.least_cost:
        text += "Here lanes want different words from one bank, and must queue: a bank conflict. "
        text += "Padding each row of a tile often moves them to different banks."
    else:
        text += "Here no lane waits for another's bank, so there is no bank conflict."
    if any(len(lanes) > 1 for lanes in _users(request, max(request.size, BANK_BYTES)).values()):
        text += {
            "load": " Lanes that read the same word get it together: a broadcast.",
            "store": " Lanes that write to the same word do not conflict.",
            "atomic": " Atomics on one word also take turns, which is not counted here.",
        }[request.site.op]
    return text


def _add_sectors(panel: Panel, request: Request) -> dict[int, float]:
    """Each sector is a column of the same height, so the area drawn is the bytes moved."""
    users = _users(request, request.size)
    sectors = sorted(_users(request, SECTOR_BYTES))
    panel.footer = _about_sectors(request, users)
    colour = warp_colour(request.warp)
    jumps = [after - before > SECTOR_BYTES for before, after in itertools.pairwise(sectors)]
    gaps = [min(14, 76 / len(jumps)) if is_jump else 1 for is_jump in jumps]
    width, scale = min(36, (_SPAN - sum(gaps)) / len(sectors)), _SECTOR_HEIGHT / SECTOR_BYTES  # pixels for a byte
    left, bottom = _LEFT + (_SPAN - width * len(sectors) - sum(gaps)) / 2, _MEMORY_TOP + _SECTOR_HEIGHT
    targets = {}
    label_end = 0.0
    for number, sector in enumerate(sectors):
        x = left + number * width + sum(gaps[:number])
        if number and jumps[number - 1]:
            panel.texts.append(Text(x - gaps[number - 1] / 2, bottom - 10, "//"))
        panel.boxes.append(Box(x, _MEMORY_TOP, width, _SECTOR_HEIGHT, NEUTRAL, tip=f"the sector at byte {sector}"))
        for address, lanes in users.items():
            if sector <= address < sector + SECTOR_BYTES:
                place = (x, _MEMORY_TOP + (address - sector) * scale, width, request.size * scale)
                tip = f"element {address // request.element_size}: {_lanes_text(lanes)}"
                panel.boxes.append(Box(*place, colour, _label(lanes, *place[2:]), tip, _link(request, lanes)))
                targets.update(dict.fromkeys(lanes, x + width / 2))
        label = str(sector // request.element_size)
        if label_end <= x <= _WIDTH - text_width(label):
            panel.texts.append(Text(x, bottom + 8, label, "start"))
            label_end = x + text_width(label) + 6
    middle = _MEMORY_TOP + _SECTOR_HEIGHT / 2
    panel.texts += [_margin(middle - 7, "sectors"), Text(_LEFT - 8, middle + 7, "32 bytes", "end")]
    panel.texts.append(Text(_LEFT - 8, bottom + 8, "element", "end"))
    panel.height = bottom + 14
    panel.legend.append(LegendEntry(f"bytes that a lane {_VERBS[request.site.op]}", (colour,)))
    if len(users) * request.size < len(sectors) * SECTOR_BYTES:
        panel.legend.append(LegendEntry("bytes that come along unused", (NEUTRAL,)))
    if any(jumps):
        panel.legend.append(LegendEntry("//: a jump in memory"))
    return targets


def _about_sectors(request: Request, users: Users) -> str:
    text = (
        f"This request uses {len(users) * request.size:,} of the {request.cost * SECTOR_BYTES:,} bytes in its sectors. "
    )
    if request.addresses.count(-1) == WARP_SIZE - 1:
        text += "Only one lane takes part, so there is nothing to coalesce."
    elif request.cost == request.least_cost:
        text += "They could not fit in fewer: the access is coalesced."
    elif request.size < request.element_size:
        text += f"It is not coalesced: each lane uses {request.size} bytes of a {request.element_size}-byte struct. "
        text += "With an array for each field, it could be."
    elif max(users) - min(users) == (len(users) - 1) * request.size:
        text += "They are side by side, but start partway into a sector, and so spill into one more."
    else:
        text += "It is not coalesced: if neighbouring lanes used neighbouring elements, they would share sectors."
    if any(len(lanes) > 1 for lanes in users.values()):
        text += " Lanes with the same address need no more sectors than one of them."
    return text


def _add_lanes(panel: Panel, request: Request, targets: Mapping[int, float], chosen: int | None) -> None:
    for lane, address in enumerate(request.addresses):
        place = (_LEFT + lane * _CELL, _LANES_TOP, _CELL, _ROW)
        thread = request.warp * WARP_SIZE + lane
        if lane not in targets:
            panel.boxes.append(Box(*place, NEUTRAL, tip=f"lane {lane} takes no part", mark="cross"))
            continue
        tip = f"lane {lane}: element {address // request.element_size}"
        is_chosen = thread == chosen
        box = Box(*place, warp_colour(request.warp), str(lane), tip, thread, f"thread {thread}")
        panel.boxes.append(box._replace(mark="chosen") if is_chosen else box)
        start = (place[0] + _CELL / 2, _LANES_TOP + _ROW)
        panel.lines.append(Line(*start, targets[lane], _MEMORY_TOP - 1, "arrow" if is_chosen else "thin arrow"))


def _link(request: Request, lanes: list[int]) -> int | None:
    return request.warp * WARP_SIZE + lanes[0] if len(lanes) == 1 else None


def _who_asks(request: Request) -> str:
    active = [(lane, at // request.element_size) for lane, at in enumerate(request.addresses) if at >= 0]
    verb = _VERBS[request.site.op]
    (lane, element) = active[0]
    size = request.size
    what = "element" if size == request.element_size else f"{counted(size, 'byte')} at element"
    if len(active) > 1 and all(other == element for _, other in active):
        return f"every {'active ' * (len(active) < WARP_SIZE)}lane {verb} {what} {element}."
    others = "".join(f", lane {lane} element {element}" for lane, element in active[1:2])
    return f"lane {lane} {verb} {what} {element}{others}{', and so on' * (len(active) > 2)}."


def _users(request: Request, unit: int, lanes: Sequence[int] = range(WARP_SIZE)) -> Users:
    """With addresses rounded down to `unit` bytes."""
    users: Users = {}
    for lane in lanes:
        if (address := request.addresses[lane]) >= 0:
            users.setdefault(address - address % unit, []).append(lane)
    return users


def _bank(address: int) -> int:
    return address // BANK_BYTES % BANKS


def _label(lanes: list[int], width: float, height: float) -> str:
    if not if_it_fits(str(WARP_SIZE), width, height):
        return ""
    is_run = len(lanes) > 1 and lanes[-1] - lanes[0] == len(lanes) - 1
    listed = f"{lanes[0]}–{lanes[-1]}" if is_run else ",".join(map(str, lanes))
    return if_it_fits(listed, width, height) or if_it_fits(f"×{len(lanes)}" if len(lanes) > 1 else "", width, height)


def _lanes_text(lanes: list[int]) -> str:
    return f"lane{'s' * (len(lanes) > 1)} {', '.join(map(str, lanes))}"


def _margin(y: float, text: str) -> Text:
    return Text(_LEFT - 8, y, text, "end", "plain")
