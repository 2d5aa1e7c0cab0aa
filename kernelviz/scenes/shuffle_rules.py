"""One shuffle on its own: with a width, and written for the whole warp."""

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
from kernelviz.scenes.scene import ALERT, GREY, NEUTRAL, Box, LegendEntry, Line, Panel, Text, pale, warp_colour

OPERANDS = range(-1, WARP_SIZE + 1)  # one past each end, where CUDA's rules surprise

_LEFT = 40
_CELL = 14.5
_ROW = 20
_TOP = 50
_GAP = 96
_WIDTH = _LEFT + WARP_SIZE * _CELL + 2
_RULES: dict[ShuffleMode, str] = {
    "index": "Every lane reads lane {place} of its {group}.",
    "up": "Each lane reads the lane {operand} before it. One that would leave its {group} keeps its own value.",
    "down": "Each lane reads the lane {operand} after it. One that would leave its {group} keeps its own value.",
    "xor": "Each lane reads the lane whose number is its own xor {operand}.",
}


@dataclass(frozen=True)
class ShuffleCall:
    """Every lane in `mask` calls, and offers its own lane number."""

    mode: ShuffleMode
    width: int
    operand: int
    mask: int

    @classmethod
    def checked(cls, mode: object, width: object, operand: object, mask: object) -> ShuffleCall:
        name = next((known for known in SHUFFLE_INTRINSICS if known == str(mode).strip().lower()), None)
        if name is None:
            raise ArgumentError(f"Unknown mode {mode!r}. {suggest(mode, SHUFFLE_INTRINSICS, 'modes')}")
        if (lanes := whole_number(width, "width", ArgumentError)) not in SHUFFLE_WIDTHS:
            raise ArgumentError(f"width must be 1, 2, 4, 8, 16 or 32, not {width}.")
        if (number := whole_number(operand, "operand", ArgumentError, None)) not in OPERANDS:
            raise ArgumentError(f"operand must be from {OPERANDS[0]} to {OPERANDS[-1]}, not {operand}.")
        return cls(name, lanes, number, _mask_bits(mask))

    def sources(self, width: int | None = None) -> list[int]:
        return list(shuffle_source(self.mode, np.arange(WARP_SIZE), self.operand, width or self.width)[0].tolist())

    def has(self, lane: int) -> bool:
        return bool(self.mask >> lane & 1)

    @property
    def results(self) -> list[int | None]:
        """None for a lane that does not call, or whose source does not."""
        return [source if self.has(lane) and self.has(source) else None for lane, source in enumerate(self.sources())]

    @property
    def narrow_code(self) -> str:
        width = f", {self.width}" * (self.width < WARP_SIZE)
        return f"v = {SHUFFLE_INTRINSICS[self.mode]}({self.mask:#010x}, v, {self.operand}{width});"

    @property
    def warp_code(self) -> str:
        """The same exchange with no width: each lane works out the absolute lane."""
        operand = self.operand % WARP_SIZE
        width = self.width
        place = f"lane % {width}" if width < WARP_SIZE else "lane"
        first = f"lane / {width} * {width} + " * (width < WARP_SIZE)
        source = {
            "index": f"{first}{operand % width}",
            "up": f"{place} >= {operand} ? lane - {operand} : lane",
            "down": f"{place} + {operand} < {width} ? lane + {operand} : lane",
            "xor": f"(lane ^ {operand}) < {first}{width} ? lane ^ {operand} : lane" if operand >= width else "",
        }[self.mode] or f"lane ^ {operand}"
        return f"int source = {source};\nv = __shfl_sync({self.mask:#010x}, v, source);"


def _mask_bits(mask: object) -> int:
    """From a number, or from text as CUDA writes it."""
    if isinstance(mask, str):
        try:
            mask = int(mask.strip().lower().removesuffix("u"), 16)
        except ValueError:
            raise ArgumentError(f"The mask is a hexadecimal number such as 0x0000ffff, not {mask!r}.") from None
    bits = whole_number(mask, "mask", ArgumentError, -1)
    if bits > FULL_MASK:
        raise ArgumentError(f"The mask has a bit for each of 32 lanes, but {bits:#x} has more.")
    return bits & FULL_MASK


def mask_panel(call: ShuffleCall) -> Panel:
    return _mask_panel(call, 26).or_narrow(_mask_panel(call, _CELL))


def _mask_panel(call: ShuffleCall, cell: float) -> Panel:
    panel = Panel(f"Mask {call.mask:#010x}", "A bit for each lane that takes part.", _LEFT + WARP_SIZE * cell + 2, 36)
    panel.texts += [Text(_LEFT - 6, 7, "lane", "end"), Text(_LEFT - 6, 26, "bit", "end", "plain")]
    for lane in range(WARP_SIZE):
        fill, verb = (warp_colour(lane // call.width), "takes part") if call.has(lane) else (NEUTRAL, "is left out")
        place = (_LEFT + lane * cell, 16, cell, _ROW)
        panel.boxes.append(Box(*place, fill, str(int(call.has(lane))), f"lane {lane} {verb}", lane, f"lane {lane}"))
        panel.texts.append(Text(place[0] + cell / 2, 7, str(lane)))
    return panel


def form_panels(call: ShuffleCall) -> list[Panel]:
    operand = call.operand % WARP_SIZE
    is_narrow = call.width < WARP_SIZE
    group = f"group of {call.width}" if is_narrow else "warp"
    rule = _RULES[call.mode].format(operand=operand, place=operand % call.width, group=group)
    if call.mode == "xor" and operand >= call.width:
        rule += " It may read an earlier group, but in place of a later one it keeps its own value."
    if operand != call.operand:
        rule += f" Only the operand's low five bits count, so {call.operand} acts as {operand}."
    moved = [lane for lane, (a, b) in enumerate(zip(call.sources(), call.sources(WARP_SIZE), strict=True)) if a != b]
    count = sum(map(call.has, moved))
    same = "The same exchange, with each lane working out the absolute lane to read. "
    same += (
        f"Just dropping the width would change {count} of the reads." if count else "The width changes nothing here."
    )
    return [
        _form_panel(call, f"Narrow form: width {call.width}", rule, call.narrow_code, call.width),
        _form_panel(call, "Whole-warp form", same, call.warp_code, WARP_SIZE),
    ]


def _form_panel(call: ShuffleCall, title: str, rule: str, code: str, width: int) -> Panel:
    bottom = _TOP + _ROW + _GAP
    panel = Panel(title, "", _WIDTH, bottom + _ROW, footer=rule)
    panel.texts += [Text(_LEFT, 8 + 14 * n, line, "start", "code") for n, line in enumerate(code.split("\n"))]
    panel.texts += [
        Text(_LEFT - 6, y + _ROW / 2, name, "end", "plain") for name, y in (("holds", _TOP), ("gets", bottom))
    ]
    for lane, (source, result) in enumerate(zip(call.sources(), call.results, strict=True)):
        x = _LEFT + lane * _CELL
        middle = _LEFT + (lane + 0.5) * _CELL
        if lane % width == 0:
            panel.texts.append(Text(x + 1, _TOP - 7, f"{'lane ' * (width > 2)}{lane}", "start"))
            panel.lines += [Line(x, _TOP, x, bottom + _ROW, "rule" if width > 1 else "grid")] * (lane > 0)
        if not call.has(lane):
            tip = f"lane {lane} is not in the mask, so it must not call"
            panel.boxes += [Box(x, y, _CELL, _ROW, NEUTRAL, "", tip, lane, mark="cross") for y in (_TOP, bottom)]
            continue
        tip = f"lane {lane} holds {lane}"
        panel.boxes.append(Box(x, _TOP, _CELL, _ROW, warp_colour(lane // call.width), str(lane), tip, lane))
        start = (_LEFT + (source + 0.5) * _CELL, _TOP + _ROW, middle, bottom)
        if result is None:
            tip = f"lane {lane} reads lane {source}, which is not in the mask: undefined"
            panel.boxes.append(Box(x, bottom, _CELL, _ROW, pale(ALERT), "?", tip, lane))
            panel.lines.append(Line(*start, "alert arrow"))
        elif source == lane:
            panel.boxes.append(Box(x, bottom, _CELL, _ROW, pale(GREY), str(lane), f"lane {lane} keeps its own", lane))
            panel.lines.append(Line(*start, "faint arrow"))
        else:
            fill = warp_colour(source // call.width)
            tip = f"lane {lane} gets {source} from lane {source}"
            panel.boxes.append(Box(x, bottom, _CELL, _ROW, fill, str(source), tip, source))
            panel.lines.append(Line(*start, "arrow"))
    styles = {line.style for line in panel.lines}
    panel.legend += [
        LegendEntry("a value, by its group", tuple(map(warp_colour, range(min(WARP_SIZE // call.width, 4))))),
        *[LegendEntry("keeps its own", (pale(GREY),))] * ("faint arrow" in styles),
        *[LegendEntry("?: undefined", (pale(ALERT),))] * ("alert arrow" in styles),
        *[LegendEntry("not in the mask", (NEUTRAL,), "cross")] * (call.mask != FULL_MASK),
    ]
    return panel
