"""Pictures of a single shuffle call: its mask, the call with a width, and the same exchange without a width."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernelviz.errors import ArgumentError, suggest, whole_number
from kernelviz.hardware.warp import (
    FULL_MASK,
    SHUFFLE_INTRINSICS,
    SHUFFLE_WIDTHS,
    WARP_SIZE,
    ShuffleMode,
    shuffle_source,
)
from kernelviz.scenes.scene import ALERT, GREY, NEUTRAL, Box, LineStyle, Panel, pale, warp_colour

OPERANDS = range(-1, WARP_SIZE + 1)  # one past each end, to show that CUDA uses only the low five bits

_LEFT = 40
_CELL = 14.5
_ROW = 20
_TOP = 50
_BOTTOM = 166  # the top of the row of results
_RULES: dict[ShuffleMode, str] = {
    "index": "Every lane reads lane {place} of its {group}.",
    "up": "Each lane reads the lane {operand} before it. One that would leave its {group} keeps its own value.",
    "down": "Each lane reads the lane {operand} after it. One that would leave its {group} keeps its own value.",
    "xor": "Each lane reads the lane whose number is its own xor {operand}.",
}


@dataclass(frozen=True)
class ShuffleCall:
    """A shuffle that every lane in `mask` calls, with its own lane number as the value."""

    mode: ShuffleMode
    width: int
    operand: int
    mask: int

    @classmethod
    def checked(cls, mode: object, width: object, operand: object, mask: object) -> ShuffleCall:
        """Return the call for a user's arguments, or raise ArgumentError."""
        name = next((known for known in SHUFFLE_INTRINSICS if known == str(mode).strip().lower()), None)
        if name is None:
            raise ArgumentError(f"Unknown mode {mode!r}. {suggest(mode, SHUFFLE_INTRINSICS, 'modes')}")
        if (lanes := whole_number(width, "width", ArgumentError)) not in SHUFFLE_WIDTHS:
            raise ArgumentError(f"width must be 1, 2, 4, 8, 16 or 32, not {width}.")
        if (number := whole_number(operand, "operand", ArgumentError, None)) not in OPERANDS:
            raise ArgumentError(f"operand must be from {OPERANDS[0]} to {OPERANDS[-1]}, not {operand}.")
        return cls(name, lanes, number, _mask_bits(mask))

    def sources(self, width: int | None = None) -> list[int]:
        """Return the lane that each lane reads. `width` replaces the call's own."""
        return list(shuffle_source(self.mode, np.arange(WARP_SIZE), self.operand, width or self.width)[0].tolist())

    def has(self, lane: int) -> bool:
        return bool(self.mask >> lane & 1)

    @property
    def results(self) -> list[int | None]:
        """The value that each lane gets. It is None if the lane, or the lane that it reads, is not in the mask."""
        return [source if self.has(lane) and self.has(source) else None for lane, source in enumerate(self.sources())]

    @property
    def narrow_code(self) -> str:
        """The call as CUDA, with its width."""
        width = f", {self.width}" if self.width < WARP_SIZE else ""
        return f"v = {SHUFFLE_INTRINSICS[self.mode]}({self.mask:#010x}, v, {self.operand}{width});"

    @property
    def warp_code(self) -> str:
        """The CUDA for the same exchange without a width, in which each lane computes the lane that it reads."""
        operand = self.operand % WARP_SIZE
        width = self.width
        place = f"lane % {width}" if width < WARP_SIZE else "lane"
        first = f"lane / {width} * {width} + " if width < WARP_SIZE else ""
        partner = f"lane ^ {operand}"
        source = {
            "index": f"{first}{operand % width}",
            "up": f"{place} >= {operand} ? lane - {operand} : lane",
            "down": f"{place} + {operand} < {width} ? lane + {operand} : lane",
            "xor": f"({partner}) < {first}{width} ? {partner} : lane" if operand >= width else partner,
        }[self.mode]
        return f"int source = {source};\nv = __shfl_sync({self.mask:#010x}, v, source);"


def _mask_bits(mask: object) -> int:
    """Return the 32 bits of a mask that is given as a number, or as text such as "0xffffu"."""
    if isinstance(mask, str):
        try:
            mask = int(mask.strip().lower().removesuffix("u"), 16)
        except ValueError:
            raise ArgumentError(f"The mask must be a hexadecimal number such as 0x0000ffff, not {mask!r}.") from None
    bits = whole_number(mask, "mask", ArgumentError, -1)
    if bits > FULL_MASK:
        raise ArgumentError(f"The mask has a bit for each of 32 lanes, but {bits:#x} has more.")
    return bits & FULL_MASK


def mask_panel(call: ShuffleCall) -> Panel:
    """Return the picture of the mask, with a box for each lane's bit."""

    def laid_out(cell: float) -> Panel:
        title = f"Mask {call.mask:#010x}"
        panel = Panel(title, "A bit for each lane that takes part.", _LEFT + WARP_SIZE * cell + 2, 16 + _ROW)
        panel.add_text(_LEFT - 6, 7, "lane", "end")
        panel.add_text(_LEFT - 6, 26, "bit", "end", "plain")
        for lane in range(WARP_SIZE):
            x = _LEFT + lane * cell
            fill = warp_colour(lane // call.width) if call.has(lane) else NEUTRAL
            tip = f"lane {lane} takes part" if call.has(lane) else f"lane {lane} is left out"
            panel.boxes.append(Box(x, 16, cell, _ROW, fill, str(int(call.has(lane))), tip, lane, f"lane {lane}"))
            panel.add_text(x + cell / 2, 7, str(lane))
        return panel

    return laid_out(26).with_narrow(laid_out(_CELL))


def form_panels(call: ShuffleCall) -> list[Panel]:
    """Return two pictures of one exchange: as the call is written, and as a shuffle over the whole warp."""
    operand = call.operand % WARP_SIZE
    group = f"group of {call.width}" if call.width < WARP_SIZE else "warp"
    rule = _RULES[call.mode].format(operand=operand, place=operand % call.width, group=group)
    if call.mode == "xor" and operand >= call.width:
        rule += " A lane may read from an earlier group, but if its source is in a later one it keeps its own value."
    if operand != call.operand:
        rule += f" Only the operand's low five bits count, so {call.operand} acts as {operand}."
    pairs = zip(call.sources(), call.sources(WARP_SIZE), strict=True)
    changed = sum(call.has(lane) and source != other for lane, (source, other) in enumerate(pairs))
    same = "The same exchange, with each lane working out the absolute lane to read. "
    if changed:
        same += f"Just dropping the width would change {changed} of the reads."
    else:
        same += "The width changes nothing here."
    return [
        _form_panel(call, f"Narrow form: width {call.width}", rule, call.narrow_code, call.width),
        _form_panel(call, "Whole-warp form", same, call.warp_code, WARP_SIZE),
    ]


def _form_panel(call: ShuffleCall, title: str, footer: str, code: str, width: int) -> Panel:
    """Return a row of what the lanes hold, arrows, and a row of what they get. A line parts each `width` lanes."""
    panel = Panel(title, "", _LEFT + WARP_SIZE * _CELL + 2, _BOTTOM + _ROW, footer=footer)
    for number, line in enumerate(code.split("\n")):
        panel.add_text(_LEFT, 8 + 14 * number, line, "start", "code")
    panel.add_text(_LEFT - 6, _TOP + _ROW / 2, "holds", "end", "plain")
    panel.add_text(_LEFT - 6, _BOTTOM + _ROW / 2, "gets", "end", "plain")
    for lane, source in enumerate(call.sources()):
        x = _LEFT + lane * _CELL
        if lane % width == 0:
            panel.add_text(x + 1, _TOP - 7, f"lane {lane}" if width > 2 else str(lane), "start")
            if lane:
                panel.add_line(x, _TOP, x, _BOTTOM + _ROW, "rule" if width > 1 else "grid")
        if not call.has(lane):
            tip = f"lane {lane} is not in the mask, so it must not call"
            panel.boxes += [Box(x, y, _CELL, _ROW, NEUTRAL, "", tip, lane, mark="cross") for y in (_TOP, _BOTTOM)]
            continue
        held = Box(x, _TOP, _CELL, _ROW, warp_colour(lane // call.width), str(lane), f"lane {lane} holds {lane}", lane)
        style: LineStyle
        if not call.has(source):
            tip = f"lane {lane} reads lane {source}, which is not in the mask: undefined"
            result = Box(x, _BOTTOM, _CELL, _ROW, pale(ALERT), "?", tip, lane)
            style = "alert arrow"
        elif source == lane:
            result = Box(x, _BOTTOM, _CELL, _ROW, pale(GREY), str(lane), f"lane {lane} keeps its own", lane)
            style = "faint arrow"
        else:
            tip = f"lane {lane} gets {source} from lane {source}"
            result = Box(x, _BOTTOM, _CELL, _ROW, warp_colour(source // call.width), str(source), tip, source)
            style = "arrow"
        panel.boxes += [held, result]
        panel.add_line(_LEFT + (source + 0.5) * _CELL, _TOP + _ROW, x + _CELL / 2, _BOTTOM, style)
    panel.add_legend("a value, by its group", *map(warp_colour, range(min(WARP_SIZE // call.width, 4))))
    panel.add_legend_if_drawn("keeps its own", pale(GREY))
    panel.add_legend_if_drawn("?: undefined", pale(ALERT))
    panel.add_legend_if_drawn("not in the mask", NEUTRAL, mark="cross")
    return panel
