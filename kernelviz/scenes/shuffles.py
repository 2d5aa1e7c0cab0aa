"""One warp's shuffles: what each lane holds, and which lane it reads, step by step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelviz.errors import counted
from kernelviz.hardware.warp import SHUFFLE_INTRINSICS, WARP_SIZE
from kernelviz.scenes.scene import (
    ACCENT,
    ALERT,
    CLEAR,
    NEUTRAL,
    Box,
    LegendEntry,
    Line,
    LineStyle,
    Panel,
    Text,
    TextStyle,
    pale,
    text_width,
    warp_colour,
)
from kernelviz.scenes.shuffle_flow import ShuffleFlow, flows_of
from kernelviz.sim.machine.lanes import Array
from kernelviz.sim.record.shuffle_log import MAX_LOGGED_SHUFFLES, ShuffleStep

STEPS_SHOWN = 10
_TOP = 16


class _Pixels(NamedTuple):
    """In pixels."""

    left: float  # the margin, for the names of the rows and the calls
    cell: float  # a lane's width
    row: float
    gap: float  # between two rows, for the arrows
    is_narrow: bool

    @property
    def width(self) -> float:
        return self.left + WARP_SIZE * self.cell + 2

    def place(self, lane: int, y: float) -> tuple[float, float, float, float]:
        return self.left + lane * self.cell, y, self.cell, self.row

    def middle(self, lane: int) -> float:
        return self.left + (lane + 0.5) * self.cell

    def row_name(self, name: str, y: float) -> Text:
        return Text(self.left - 5, y + self.row / 2, name, "end", "plain")


_WIDE = _Pixels(left=128, cell=24, row=18, gap=38, is_narrow=False)
# A lane has room for two digits here, so its cell is tall, and a longer value runs upwards.
_NARROW = _Pixels(left=74, cell=13.5, row=27, gap=52, is_narrow=True)


def steps_of_warp(steps: Sequence[ShuffleStep], warp: int) -> list[ShuffleStep]:
    return [step for step in steps if step.active[warp * WARP_SIZE : (warp + 1) * WARP_SIZE].any()]


def shuffle_panel(
    all_steps: Sequence[ShuffleStep], warp: int, block: str, first: int = 0, current: int | None = None
) -> Panel:
    """The steps from `first`. With `current`, that step is marked and the later ones are still blank."""
    steps = steps_of_warp(all_steps, warp)
    title = f"Shuffles in warp {warp} of block {block}"
    if not steps:
        return Panel(title, "This warp does not shuffle.", _WIDE.width)
    threads = range(warp * WARP_SIZE, min((warp + 1) * WARP_SIZE, len(steps[0].active)))
    shown = range(len(steps))[first : first + STEPS_SHOWN]
    which = (
        counted(len(steps), "step") if len(shown) == len(steps) else f"steps {shown[0]} to {shown[-1]} of {len(steps)}"
    )
    caption = f"{which}, with simulated values. Each arrow is a lane reading what another lane holds."
    if len(all_steps) >= MAX_LOGGED_SHUFFLES:
        caption += f" Only the block's first {MAX_LOGGED_SHUFFLES:,} shuffles are kept."
    flows = flows_of(steps, threads)
    wide, narrow = (_steps_panel(steps, flows, shown, threads, current, layout) for layout in (_WIDE, _NARROW))
    wide.title = title
    wide.caption = caption
    return wide.or_narrow(narrow)


def _steps_panel(
    steps: Sequence[ShuffleStep],
    flows: list[ShuffleFlow],
    shown: range,
    threads: range,
    current: int | None,
    layout: _Pixels,
) -> Panel:
    panel = Panel("", "", layout.width)
    panel.texts += [
        Text(layout.left - 5, 7, "lane", "end"),
        *(Text(layout.middle(lane), 7, str(lane)) for lane in range(WARP_SIZE)),
    ]
    colour = warp_colour(threads.start // WARP_SIZE)
    reached = len(steps) if current is None else current
    y: float = _TOP
    for number in shown:
        step = steps[number]
        flow = flows[number]
        panel.texts.append(layout.row_name("holds", y))
        if number <= reached or (number == reached + 1 and flows[reached].feeds == "next step"):
            fills = [colour if is_needed else pale(colour) for is_needed in flow.is_needed]
            panel.boxes += [_held(layout, step, thread, y, fill) for thread, fill in zip(threads, fills, strict=True)]
        else:
            panel.boxes += _blank_row(layout, threads, y)
        y += layout.row
        _add_call(panel, layout, step, number, threads, y, is_current=number == current)
        if number <= reached:
            _add_reads(panel, layout, step, threads, y, flow.is_used)
        y += layout.gap
        if flow.feeds == "next step" and number != shown[-1]:
            continue
        if flow.feeds != "store":
            y = _add_received(panel, layout, step, threads, y, number <= reached)
        if any(thread in step.stores for thread in threads):
            y = _add_stores(panel, layout, step, threads, y if flow.feeds == "store" else y + 4, number <= reached)
        if number != shown[-1]:
            y += 14
    panel.height = y
    _add_legend(panel, colour, threads)
    return panel


def _add_call(
    panel: Panel, layout: _Pixels, step: ShuffleStep, number: int, threads: range, y: float, is_current: bool
) -> None:
    masks = np.unique(step.members[threads][step.active[threads]])
    mask = f"mask {int(masks[0]):#010x}" if len(masks) == 1 else f"{len(masks)} masks"
    tip = f"step {number}: {SHUFFLE_INTRINSICS[step.mode]} on line {step.line}"
    fill = ACCENT + "1c" if is_current else CLEAR
    panel.boxes.append(Box(0, y, layout.width, layout.gap, fill, tip=tip, pick=f"step {number}"))
    call = _call_text(step, threads)
    place = f"step {number}, line {step.line}"
    place_style: TextStyle = "strong" if is_current else "tick"
    lines: list[tuple[str, TextStyle]] = [(call, "code"), (mask, "tick"), (place, place_style)]
    if layout.is_narrow:
        lines = [
            *((part, "code") for part in call.replace(", ", ",\n").splitlines()),
            (mask.removeprefix("mask "), "tick"),
            *((part, place_style) for part in place.split(", ")),
        ]
    pitch = min(11.5, layout.gap / len(lines))
    for row, (text, style) in enumerate(lines):
        middle = y + layout.gap / 2 + (row - (len(lines) - 1) / 2) * pitch
        panel.texts.append(Text(layout.left - 5, middle, text, "end", style))
    width = int(step.width[threads][step.active[threads]][0])
    for lane in range(width, len(threads), width):
        x = layout.left + lane * layout.cell
        panel.lines.append(Line(x, y - layout.row, x, y + layout.gap, "rule"))


def _add_reads(panel: Panel, layout: _Pixels, step: ShuffleStep, threads: range, y: float, is_used: Array) -> None:
    for lane, thread in enumerate(threads):
        if step.active[thread] and (source := int(step.source_lane[thread])) != lane:
            is_absent = source >= len(threads) or not step.active[threads[source]]
            is_undefined = is_absent or not int(step.members[thread]) >> source & 1
            style: LineStyle = "alert arrow" if is_undefined else "arrow" if is_used[lane] else "faint arrow"
            panel.lines.append(Line(layout.middle(source), y, layout.middle(lane), y + layout.gap, style))


def _add_legend(panel: Panel, colour: str, threads: range) -> None:
    styles = {line.style for line in panel.lines}
    marks = {box.mark for box in panel.boxes}
    panel.legend += [
        LegendEntry("a read", mark="arrow"),
        *[LegendEntry("a read that cannot reach the result", mark="faint arrow")] * ("faint arrow" in styles),
        *[LegendEntry("a value that cannot", (pale(colour),))] * any(box.fill == pale(colour) for box in panel.boxes),
        *[LegendEntry("a read from a lane that is absent or not in the mask", mark="alert arrow")]
        * ("alert arrow" in styles),
        *[LegendEntry("?: undefined", (pale(ALERT),))] * any(box.label == "?" for box in panel.boxes),
        *[LegendEntry("takes no part", (NEUTRAL,), "cross")] * ("cross" in marks),
        *[LegendEntry("between groups", mark="rule")] * ("rule" in styles),
        *[LegendEntry(f"lanes from {len(threads)} do not exist")] * (len(threads) < WARP_SIZE),
    ]


def _blank_row(layout: _Pixels, threads: range, y: float) -> list[Box]:
    return [Box(*layout.place(lane, y), NEUTRAL) for lane in range(len(threads))]


def _call_text(step: ShuffleStep, threads: range) -> str:
    active = step.active[threads]
    operands = np.unique(step.operand[threads][active])
    width = step.width[threads][active][0]
    name = SHUFFLE_INTRINSICS[step.mode].removeprefix("__shfl_").removesuffix("sync").rstrip("_") or "lane"
    how = (
        f"{name} {operands[0]}"
        if len(operands) == 1
        else ""
        if width != WARP_SIZE and name == "lane"
        else f"{name} varies"
    )
    return ", ".join(filter(None, [how, f"width {width}" if width != WARP_SIZE else ""]))


def _short(value: Any) -> str:
    """At most four characters."""
    number = float(value)
    for text in (
        f"{number:.4g}",
        f"{number:.3g}",
        f"{number:.2g}",
        f"{number:.0f}" if abs(number) >= 1 else f"{number:.2f}" if abs(number) >= 0.01 else f"{number:.0e}",
    ):
        if len(text := text.replace("0.", ".", 1) if abs(number) < 1 else text) <= 4:
            return text
    return f"{number:.0e}".replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")


def _held(layout: _Pixels, step: ShuffleStep, thread: int, y: float, fill: str) -> Box:
    lane = thread % WARP_SIZE
    place = layout.place(lane, y)
    if not step.active[thread]:
        return Box(*place, NEUTRAL, tip=f"lane {lane} takes no part", link=thread, mark="cross")
    holds = str(step.sent[thread]) if step.sent_is_defined[thread] else "an undefined value"
    gets = str(step.received[thread]) if step.received_is_defined[thread] else "an undefined value"
    source = f"lane {step.source_lane[thread]} (mask {step.members[thread]:#010x})"
    tip = f"lane {lane} holds {holds} and reads {gets} from {source}"
    if not step.sent_is_defined[thread]:
        return Box(*place, pale(ALERT), "?", tip, thread)
    return Box(*place, fill, _short(step.sent[thread]), tip, thread)


def _add_received(
    panel: Panel, layout: _Pixels, step: ShuffleStep, threads: range, y: float, is_reached: bool
) -> float:
    panel.texts.append(layout.row_name("receives", y))
    for lane, thread in enumerate(threads):
        box = Box(*layout.place(lane, y), NEUTRAL)
        if is_reached and step.active[thread]:
            label = _short(step.received[thread]) if step.received_is_defined[thread] else "?"
            fill = pale(ALERT) if label == "?" else NEUTRAL
            box = box._replace(fill=fill, label=label, tip=f"lane {lane} receives {label}", link=thread)
        panel.boxes.append(box)
    return y + layout.row


def _add_stores(panel: Panel, layout: _Pixels, step: ShuffleStep, threads: range, y: float, is_reached: bool) -> float:
    panel.texts.append(layout.row_name("stores", y))
    panel.boxes += [] if is_reached else _blank_row(layout, threads, y)
    for lane, thread in enumerate(threads if is_reached else ()):
        place = layout.place(lane, y)
        if thread in step.stores:
            target, value = step.stores[thread]
            tip = f"lane {lane} stores {value!s} in {target}"
            panel.boxes.append(Box(*place, pale(ACCENT), _short(value), tip, thread, mark="chosen"))
        else:
            panel.boxes.append(Box(*place, NEUTRAL, tip=f"lane {lane} stores nothing", link=thread))
    storing = [thread for thread in threads if thread in step.stores]
    bottom = y + layout.row
    if not 0 < len(storing) <= 8:
        return bottom
    free_from = 0.0
    for thread in storing:
        target = step.stores[thread][0]
        width = text_width(target, 10)
        x = min(layout.left + thread % WARP_SIZE * layout.cell, layout.width - width)
        if x >= free_from:
            panel.texts.append(Text(x, bottom + 9, target, "start", "code"))
            free_from = x + width + 4
    return bottom + 16
