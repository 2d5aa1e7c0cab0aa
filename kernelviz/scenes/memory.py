"""One memory request: a warp's lanes over the sectors that they touch, or over the banks that serve them."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from kernelviz.errors import counted
from kernelviz.hardware.warp import BANK_BYTES, BANKS, SECTOR_BYTES, WARP_SIZE, count_phases
from kernelviz.scenes.scene import NEUTRAL, Box, LegendEntry, Line, Panel, Text, if_it_fits, text_width, warp_colour
from kernelviz.sim.counters import Request

_LEFT, _CELL, _ROW = 104, 25, 20
_SPAN = WARP_SIZE * _CELL
_WIDTH = _LEFT + _SPAN + 2
_LANES_TOP, _MEMORY_TOP = 50, 124
_VERBS = {"load": "reads", "store": "writes", "atomic": "updates"}

Users = dict[int, list[int]]  # the lanes that use each byte address


def memory_panel(request: Request, source: str, block: str) -> Panel:
    """`block` names the request's block."""
    site = request.site
    unit = "wavefront" if site.space == "shared" else "sector"
    verdict = "the least possible" if request.cost == request.least_cost else f"where {request.least_cost} would do"
    title = f"{site.op.capitalize()} of {site.buffer} in {site.space} memory: {counted(request.cost, unit)}, {verdict}"
    panel = Panel(title, "A warp is 32 threads, its lanes, that make one request together. ", _WIDTH)
    code = "".join(source.split("\n")[site.line - 1 : site.line]).strip().expandtabs(1)
    room = int(_SPAN / text_width("n", 10))
    panel.texts += [
        _margin(12, f"line {site.line}"),
        Text(_LEFT, 12, code if len(code) <= room else code[: room - 1] + "…", "start", "code"),
        _margin(32, "request"),
        Text(_LEFT, 32, f"In warp {request.warp} of block {block}, {_who_asks(request)}", "start", "plain"),
        _margin(_LANES_TOP + _ROW / 2, "lane"),
    ]
    (_add_banks if site.space == "shared" else _add_sectors)(panel, request)
    if any(box.label.startswith("×") for box in panel.boxes):
        panel.legend.append(LegendEntry("×n: n lanes together"))
    if -1 in request.addresses:
        panel.legend.append(LegendEntry("a lane that takes no part", (NEUTRAL,), "cross"))
    return panel


def wavefronts_of(request: Request) -> list[Users]:
    """The request's wavefronts in turn, by the address of each word. Each takes at most one word from a bank."""
    unit, group = max(request.size, BANK_BYTES), _lanes_in_phase(request)
    wavefronts: list[Users] = []
    for first in range(0, WARP_SIZE, group):
        queues: dict[int, list[tuple[int, list[int]]]] = defaultdict(list)
        for address, lanes in _users(request, unit, range(first, first + group)).items():
            queues[_bank(address)].append((address, lanes))
        wavefronts += [dict(filter(None, turn)) for turn in itertools.zip_longest(*queues.values())]
    return wavefronts


def _lanes_in_phase(request: Request) -> int:
    return WARP_SIZE // int(count_phases(np.array([request.addresses]), request.size, request.site.op == "load")[0])


def _add_banks(panel: Panel, request: Request) -> None:
    wavefronts, unit = wavefronts_of(request), max(request.size, BANK_BYTES)
    panel.caption += _about_banks(request)
    width, height = unit // BANK_BYTES * _CELL, _ROW if len(wavefronts) <= 8 else 13
    panel.texts += [_margin(_MEMORY_TOP + 8, "bank")]
    panel.texts += [Text(_LEFT + (bank + 0.5) * _CELL, _MEMORY_TOP + 8, str(bank)) for bank in range(BANKS)]
    targets, y = {}, _MEMORY_TOP + 17
    for number, served in enumerate(wavefronts):
        panel.texts.append(_margin(y + height / 2, f"wavefront {number + 1}"))
        busy = {_bank(address + at) for address in served for at in range(0, unit, BANK_BYTES)}
        panel.boxes += [Box(_LEFT + b * _CELL, y, _CELL, height, NEUTRAL) for b in range(BANKS) if b not in busy]
        for address, lanes in served.items():
            x = _LEFT + _bank(address) * _CELL
            tip = f"wavefront {number + 1}, bank {_bank(address)}: {_lanes_text(lanes)}"
            panel.boxes.append(Box(x, y, width, height, warp_colour(number), _label(lanes, width), tip))
            targets.update(dict.fromkeys(lanes, (x + width / 2, warp_colour(number))))
        y += height
    _add_lanes(panel, request, targets)
    panel.height = y
    panel.legend += [
        LegendEntry("a bank at work, with the lane that it serves", (warp_colour(0),)),
        LegendEntry("a bank with nothing to do", (NEUTRAL,)),
    ]


def _about_banks(request: Request) -> str:
    text = (
        "Shared memory deals its 4-byte words to 32 banks in turn, so words 32 apart are in the same bank. "
        "Each bank serves one word in a pass, called a wavefront. "
    )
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


def _add_sectors(panel: Panel, request: Request) -> None:
    users, sectors = _users(request, request.size), sorted(_users(request, SECTOR_BYTES))
    panel.caption += _about_sectors(request, users)
    gaps = [10 if after - before > SECTOR_BYTES else 3 for before, after in itertools.pairwise(sectors)]
    scale = min(_CELL / BANK_BYTES, (_SPAN - sum(gaps)) / len(sectors) / SECTOR_BYTES)  # pixels for a byte
    width, height = SECTOR_BYTES * scale, 28
    targets, x, label_end = {}, float(_LEFT), 0.0
    for number, (sector, gap) in enumerate(zip(sectors, [*gaps, 0], strict=True)):
        panel.boxes.append(Box(x, _MEMORY_TOP, width, height, NEUTRAL, tip=f"the sector at byte {sector}"))
        for address, lanes in users.items():
            if sector <= address < sector + SECTOR_BYTES:
                place = (x + (address - sector) * scale, _MEMORY_TOP, request.size * scale, height)
                panel.boxes.append(Box(*place, warp_colour(number), _label(lanes, place[2]), _lanes_text(lanes)))
                targets.update(dict.fromkeys(lanes, (place[0] + place[2] / 2, warp_colour(number))))
        label = str(sector // request.element_size)
        if label_end <= x <= _WIDTH - text_width(label):
            panel.texts.append(Text(x, _MEMORY_TOP + height + 9, label, "start"))
            label_end = x + text_width(label) + 5
        if gap > 3:
            panel.texts.append(Text(x + width + gap / 2, _MEMORY_TOP + height / 2, "…"))
        x += width + gap
    _add_lanes(panel, request, targets)
    panel.texts.append(_margin(_MEMORY_TOP + height / 2, counted(len(sectors), "sector")))
    panel.texts.append(Text(_LEFT - 8, _MEMORY_TOP + height + 9, "from element", "end"))
    panel.height = _MEMORY_TOP + height + 16
    if request.cost > request.least_cost:
        _add_packed(panel, request.least_cost, len(users) * request.size, scale, height)
    used = f"bytes that a lane {_VERBS[request.site.op]}, a colour for each sector"
    panel.legend.append(LegendEntry(used, (warp_colour(0),)))
    if len(users) * request.size < len(sectors) * SECTOR_BYTES:
        panel.legend.append(LegendEntry("the rest of a sector: wasted", (NEUTRAL,)))


def _add_packed(panel: Panel, sectors: int, nbytes: int, scale: float, height: float) -> None:
    """The same bytes side by side, to the same scale."""
    y, step = panel.height + 12, SECTOR_BYTES * scale + 3
    for number in range(sectors):
        used = min(SECTOR_BYTES, nbytes - number * SECTOR_BYTES)
        panel.boxes.append(Box(_LEFT + number * step, y, SECTOR_BYTES * scale, height, NEUTRAL))
        panel.boxes.append(Box(_LEFT + number * step, y, used * scale, height, warp_colour(number)))
    panel.texts.append(_margin(y + height / 2, f"at best, {sectors}"))
    panel.height = y + height


def _about_sectors(request: Request, users: Users) -> str:
    text = (
        "Global memory moves only in whole sectors of 32 bytes. "
        f"This request uses {len(users) * request.size:,} of the {request.cost * SECTOR_BYTES:,} bytes in its sectors. "
    )
    if request.cost == request.least_cost:
        text += "They could not fit in fewer: the access is coalesced."
    elif max(users) - min(users) == (len(users) - 1) * request.size:
        text += "They are side by side, but start partway into a sector, and so spill into one more."
    else:
        text += "It is not coalesced: if neighbouring lanes used neighbouring elements, they would share sectors."
    if any(len(lanes) > 1 for lanes in users.values()):
        text += " Lanes with the same address need no more sectors than one of them."
    return text


def _add_lanes(panel: Panel, request: Request, targets: Mapping[int, tuple[float, str]]) -> None:
    """`targets` has, for each active lane, where its arrow ends and its colour."""
    for lane, address in enumerate(request.addresses):
        place = (_LEFT + lane * _CELL, _LANES_TOP, _CELL, _ROW)
        if lane not in targets:
            panel.boxes.append(Box(*place, NEUTRAL, tip=f"lane {lane} takes no part", mark="cross"))
            continue
        x, colour = targets[lane]
        panel.boxes.append(Box(*place, colour, str(lane), f"lane {lane}: element {address // request.element_size}"))
        panel.lines.append(Line(place[0] + _CELL / 2, _LANES_TOP + _ROW, x, _MEMORY_TOP - 1, "thin arrow"))


def _who_asks(request: Request) -> str:
    active = [(lane, at // request.element_size) for lane, at in enumerate(request.addresses) if at >= 0]
    verb, (lane, element), size = _VERBS[request.site.op], active[0], request.size
    what = "element" if size == request.element_size else f"{counted(size, 'byte')} at element"
    if len(active) > 1 and all(other == element for _, other in active):
        return f"every {'active ' * (len(active) < WARP_SIZE)}lane {verb} {what} {element}."
    others = "".join(f", lane {lane} element {element}" for lane, element in active[1:3])
    return f"lane {lane} {verb} {what} {element}{others}{', and so on' * (len(active) > 3)}."


def _users(request: Request, unit: int, lanes: Sequence[int] = range(WARP_SIZE)) -> Users:
    """With addresses rounded down to `unit` bytes."""
    users: Users = {}
    for lane in lanes:
        if (address := request.addresses[lane]) >= 0:
            users.setdefault(address - address % unit, []).append(lane)
    return users


def _bank(address: int) -> int:
    return address // BANK_BYTES % BANKS


def _label(lanes: list[int], width: float) -> str:
    is_run = len(lanes) > 1 and lanes[-1] - lanes[0] == len(lanes) - 1
    listed = f"{lanes[0]}–{lanes[-1]}" if is_run else ",".join(map(str, lanes))
    return if_it_fits(listed, width, _ROW) or if_it_fits(f"×{len(lanes)}" if len(lanes) > 1 else "", width, _ROW)


def _lanes_text(lanes: list[int]) -> str:
    return f"lane{'s' * (len(lanes) > 1)} {', '.join(map(str, lanes))}"


def _margin(y: float, text: str) -> Text:
    return Text(_LEFT - 8, y, text, "end", "plain")
