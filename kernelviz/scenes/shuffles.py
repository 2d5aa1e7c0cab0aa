"""One warp's shuffles: what each lane holds, and which lane it reads, step by step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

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
    pale,
    warp_colour,
)
from kernelviz.scenes.shuffle_flow import flows_of
from kernelviz.sim.first_block import MAX_LOGGED_SHUFFLES, ShuffleStep
from kernelviz.sim.lanes import Array

STEPS_SHOWN = 10
_LEFT, _CELL, _ROW, _GAP, _TOP = 128, 24, 18, 38, 16
_WIDTH = _LEFT + WARP_SIZE * _CELL + 2


def steps_of_warp(steps: Sequence[ShuffleStep], warp: int) -> list[ShuffleStep]:
    return [step for step in steps if step.active[warp * WARP_SIZE : (warp + 1) * WARP_SIZE].any()]


def shuffle_panel(
    all_steps: Sequence[ShuffleStep], warp: int, block: str, first: int = 0, current: int | None = None
) -> Panel:
    """The steps from `first`. With `current`, that step is marked and the later ones are still blank."""
    steps = steps_of_warp(all_steps, warp)
    panel = Panel(f"Shuffles in warp {warp} of block {block}", "This warp does not shuffle.", _WIDTH)
    if not steps:
        return panel
    threads = range(warp * WARP_SIZE, min((warp + 1) * WARP_SIZE, len(steps[0].active)))
    shown = range(len(steps))[first : first + STEPS_SHOWN]
    which = (
        counted(len(steps), "step") if len(shown) == len(steps) else f"steps {shown[0]} to {shown[-1]} of {len(steps)}"
    )
    panel.caption = f"{which}, with simulated values. Each arrow is a lane reading what another lane holds."
    if len(all_steps) >= MAX_LOGGED_SHUFFLES:
        panel.caption += f" Only the block's first {MAX_LOGGED_SHUFFLES:,} shuffles are kept."
    panel.texts += [
        Text(_LEFT - 8, 7, "lane", "end"),
        *(Text(_middle(lane), 7, str(lane)) for lane in range(WARP_SIZE)),
    ]

    flows = flows_of(steps, threads)
    colour, reached = warp_colour(warp), len(steps) if current is None else current
    y: float = _TOP
    for number in shown:
        step, flow = steps[number], flows[number]
        panel.texts.append(Text(_LEFT - 8, y + _ROW / 2, "holds", "end", "plain"))
        if number <= reached or (number == reached + 1 and flows[reached].feeds == "next step"):
            fills = [colour if is_needed else pale(colour) for is_needed in flow.is_needed]
            panel.boxes += [_held(step, thread, y, fill) for thread, fill in zip(threads, fills, strict=True)]
        else:
            panel.boxes += _blank_row(threads, y)
        y += _ROW
        _add_call(panel, step, number, threads, y, is_current=number == current)
        if number <= reached:
            _add_reads(panel, step, threads, y, flow.is_used)
        y += _GAP
        if flow.feeds == "next step" and number != shown[-1]:
            continue
        if flow.feeds != "store":
            y = _add_received(panel, step, threads, y, number <= reached)
        if any(thread in step.stores for thread in threads):
            y = _add_stores(panel, step, threads, y + 4 * (flow.feeds != "store"), number <= reached)
        y += 14 * (number != shown[-1])
    panel.height = y
    _add_legend(panel, colour, threads)
    return panel


def _add_call(panel: Panel, step: ShuffleStep, number: int, threads: range, y: float, is_current: bool) -> None:
    masks = np.unique(step.members[threads][step.active[threads]])
    mask = f"mask {int(masks[0]):#010x}" if len(masks) == 1 else f"{len(masks)} masks"
    tip = f"step {number}: {SHUFFLE_INTRINSICS[step.mode]} on line {step.line}"
    fill = ACCENT + "1c" if is_current else CLEAR
    panel.boxes.append(Box(0, y, _WIDTH, _GAP, fill, tip=tip, pick=f"step {number}"))
    panel.texts += [
        Text(_LEFT - 8, y + 7, _call_text(step, threads), "end", "code"),
        Text(_LEFT - 8, y + 19, mask, "end"),
        Text(_LEFT - 8, y + 30, f"step {number}, line {step.line}", "end", "strong" if is_current else "tick"),
    ]
    width = int(step.width[threads][step.active[threads]][0])
    for x in range(_LEFT + width * _CELL, _LEFT + len(threads) * _CELL, width * _CELL):
        panel.lines.append(Line(x, y - _ROW, x, y + _GAP, "rule"))


def _add_reads(panel: Panel, step: ShuffleStep, threads: range, y: float, is_used: Array) -> None:
    for lane, thread in enumerate(threads):
        if step.active[thread] and (source := int(step.source_lane[thread])) != lane:
            is_absent = source >= len(threads) or not step.active[threads[source]]
            is_undefined = is_absent or not int(step.members[thread]) >> source & 1
            style: LineStyle = "alert arrow" if is_undefined else "arrow" if is_used[lane] else "faint arrow"
            panel.lines.append(Line(_middle(source), y, _middle(lane), y + _GAP, style))


def _add_legend(panel: Panel, colour: str, threads: range) -> None:
    styles, marks = {line.style for line in panel.lines}, {box.mark for box in panel.boxes}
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


def _blank_row(threads: range, y: float) -> list[Box]:
    return [Box(_LEFT + lane * _CELL, y, _CELL, _ROW, NEUTRAL) for lane in range(len(threads))]


def _middle(lane: int) -> float:
    return _LEFT + (lane + 0.5) * _CELL


def _call_text(step: ShuffleStep, threads: range) -> str:
    active = step.active[threads]
    operands, width = np.unique(step.operand[threads][active]), step.width[threads][active][0]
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


def _held(step: ShuffleStep, thread: int, y: float, fill: str) -> Box:
    lane = thread % WARP_SIZE
    place = (_LEFT + lane * _CELL, y, _CELL, _ROW)
    if not step.active[thread]:
        return Box(*place, NEUTRAL, tip=f"lane {lane} takes no part", link=thread, mark="cross")
    holds = str(step.sent[thread]) if step.sent_is_defined[thread] else "an undefined value"
    gets = str(step.received[thread]) if step.received_is_defined[thread] else "an undefined value"
    source = f"lane {step.source_lane[thread]} (mask {step.members[thread]:#010x})"
    tip = f"lane {lane} holds {holds} and reads {gets} from {source}"
    if not step.sent_is_defined[thread]:
        return Box(*place, pale(ALERT), "?", tip, thread)
    return Box(*place, fill, _short(step.sent[thread]), tip, thread)


def _add_received(panel: Panel, step: ShuffleStep, threads: range, y: float, is_reached: bool) -> float:
    panel.texts.append(Text(_LEFT - 8, y + _ROW / 2, "receives", "end", "plain"))
    for lane, thread in enumerate(threads):
        box = Box(_LEFT + lane * _CELL, y, _CELL, _ROW, NEUTRAL)
        if is_reached and step.active[thread]:
            label = _short(step.received[thread]) if step.received_is_defined[thread] else "?"
            fill = pale(ALERT) if label == "?" else NEUTRAL
            box = box._replace(fill=fill, label=label, tip=f"lane {lane} receives {label}", link=thread)
        panel.boxes.append(box)
    return y + _ROW


def _add_stores(panel: Panel, step: ShuffleStep, threads: range, y: float, is_reached: bool) -> float:
    panel.texts.append(Text(_LEFT - 8, y + _ROW / 2, "stores", "end", "plain"))
    panel.boxes += [] if is_reached else _blank_row(threads, y)
    for lane, thread in enumerate(threads if is_reached else ()):
        place = (_LEFT + lane * _CELL, y, _CELL, _ROW)
        if thread in step.stores:
            target, value = step.stores[thread]
            tip = f"lane {lane} stores {value!s} in {target}"
            panel.boxes.append(Box(*place, pale(ACCENT), _short(value), tip, thread, mark="chosen"))
        else:
            panel.boxes.append(Box(*place, NEUTRAL, tip=f"lane {lane} stores nothing", link=thread))
    storing = [thread for thread in threads if thread in step.stores]
    if not 0 < len(storing) <= 8:
        return y + _ROW
    panel.texts += [
        Text(_LEFT + thread % WARP_SIZE * _CELL, y + _ROW + 9, step.stores[thread][0], "start", "code")
        for thread in storing[: 1 if np.any(np.diff(storing) < 3) else None]
    ]
    return y + _ROW + 16
