"""The picture of one warp's shuffles, step by step: what each lane holds, and which lane it reads."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kernelviz.errors import counted
from kernelviz.hardware.warp import SHUFFLE_INTRINSICS, WARP_SIZE
from kernelviz.scenes.labels import text_width
from kernelviz.scenes.scene import ACCENT, ALERT, CLEAR, NEUTRAL, Box, LineStyle, Panel, TextStyle, pale, warp_colour
from kernelviz.scenes.shuffle_flow import ShuffleFlow, flows_of
from kernelviz.sim.machine.lanes import Array
from kernelviz.sim.record.shuffle_log import MAX_LOGGED_SHUFFLES, ShuffleStep

STEPS_SHOWN = 10
_MAX_NAMED_STORES = 8


class _ShuffleLayout(NamedTuple):
    """The sizes of the parts of the picture, in pixels."""

    left: float  # the margin, which has the names of the rows and the calls
    cell_width: float
    row_height: float
    arrow_height: float


_WIDE = _ShuffleLayout(left=128, cell_width=24, row_height=18, arrow_height=38)
# A narrow cell has room for only two digits, so it is tall, and a longer value is written upwards.
_NARROW = _ShuffleLayout(left=74, cell_width=13.5, row_height=27, arrow_height=52)


def steps_of_warp(steps: Sequence[ShuffleStep], warp: int) -> list[ShuffleStep]:
    """Return the shuffles in which some lane of `warp` takes part."""
    return [step for step in steps if step.active[warp * WARP_SIZE : (warp + 1) * WARP_SIZE].any()]


def shuffle_panel(
    block_steps: Sequence[ShuffleStep], warp: int, block: str, first: int = 0, current: int | None = None
) -> Panel:
    """Return the picture of a warp's shuffles from step `first`.

    If `current` is given, that step is highlighted, and the later ones are left blank.
    """
    steps = steps_of_warp(block_steps, warp)
    title = f"Shuffles in warp {warp} of block {block}"
    if not steps:
        return Panel(title, "This warp does not shuffle.", _width(_WIDE))
    threads = range(warp * WARP_SIZE, min((warp + 1) * WARP_SIZE, len(steps[0].active)))
    shown = range(len(steps))[first : first + STEPS_SHOWN]
    caption = counted(len(steps), "step")
    if len(shown) < len(steps):
        caption = f"steps {shown[0]} to {shown[-1]} of {len(steps)}"
    caption += ", with simulated values. Each arrow is a lane reading what another lane holds."
    if len(block_steps) >= MAX_LOGGED_SHUFFLES:
        caption += f" Only the block's first {MAX_LOGGED_SHUFFLES:,} shuffles are kept."
    flows = flows_of(steps, threads)
    wide, narrow = (
        _ShuffleDiagram(Panel(title, caption, _width(layout)), layout, threads).draw(steps, flows, shown, current)
        for layout in (_WIDE, _NARROW)
    )
    return wide.with_narrow(narrow)


def _width(layout: _ShuffleLayout) -> float:
    return layout.left + WARP_SIZE * layout.cell_width + 2


@dataclass
class _ShuffleDiagram:
    """Draws the shuffles of the warp of `threads` on `panel`. Each part is added at the foot of the panel."""

    panel: Panel
    layout: _ShuffleLayout
    threads: range

    def draw(self, steps: Sequence[ShuffleStep], flows: list[ShuffleFlow], shown: range, current: int | None) -> Panel:
        panel = self.panel
        panel.add_text(self.layout.left - 5, 7, "lane", "end")
        for lane in range(WARP_SIZE):
            panel.add_text(self._x(lane + 0.5), 7, str(lane))
        panel.height = 16
        colour = warp_colour(self.threads.start // WARP_SIZE)
        reached = len(steps) if current is None else current
        for number in shown:
            step = steps[number]
            flow = flows[number]
            is_reached = number <= reached
            is_input_known = is_reached or (number == reached + 1 and flows[reached].feeds == "next step")
            self._add_row("holds", self._held(step, flow.is_needed, colour) if is_input_known else None)
            self._add_call(step, number, is_current=number == current)
            if is_reached:
                self._add_arrows(step, flow.is_used)
            panel.height += self.layout.arrow_height
            if flow.feeds == "next step" and number != shown[-1]:
                continue  # the next step's first row shows the result
            if flow.feeds != "store":
                self._add_row("receives", self._received(step) if is_reached else None)
            if any(thread in step.stores for thread in self.threads):
                panel.height += 0 if flow.feeds == "store" else 4
                self._add_row("stores", self._stored(step) if is_reached else None)
                self._name_stores(step)
            if number != shown[-1]:
                panel.height += 14

        panel.add_legend("a read", mark="arrow")
        panel.add_legend_if_drawn("a read that cannot reach the result", mark="faint arrow")
        panel.add_legend_if_drawn("a value that cannot reach the result", pale(colour))
        panel.add_legend_if_drawn("a read from a lane that is absent or not in the mask", mark="alert arrow")
        panel.add_legend_if_drawn("?: undefined", pale(ALERT))
        panel.add_legend_if_drawn("takes no part", NEUTRAL, mark="cross")
        panel.add_legend_if_drawn("the edge of a group of lanes", mark="rule")
        if len(self.threads) < WARP_SIZE:
            panel.add_legend(f"lanes from {len(self.threads)} on have no thread")
        return panel

    def _x(self, lane: float) -> float:
        return self.layout.left + lane * self.layout.cell_width

    def _box(self, lane: int, fill: str, label: str = "", tip: str = "", **others: Any) -> Box:
        """Return a box for `lane` in the next row. A box with a tooltip is linked to the lane's thread."""
        size = (self.layout.cell_width, self.layout.row_height)
        link = self.threads[lane] if tip else None
        return Box(self._x(lane), self.panel.height, *size, fill, label, tip, link, **others)

    def _add_row(self, name: str, boxes: list[Box] | None) -> None:
        """Add a named row of boxes, or of blank ones if `boxes` is None."""
        self.panel.add_text(self.layout.left - 5, self.panel.height + self.layout.row_height / 2, name, "end", "plain")
        self.panel.boxes += boxes or [self._box(lane, NEUTRAL) for lane in range(len(self.threads))]
        self.panel.height += self.layout.row_height

    def _held(self, step: ShuffleStep, is_needed: Array, colour: str) -> list[Box]:
        boxes = []
        for lane, thread in enumerate(self.threads):
            holds = str(step.sent[thread]) if step.sent_is_defined[thread] else "an undefined value"
            gets = str(step.received[thread]) if step.received_is_defined[thread] else "an undefined value"
            source = f"lane {step.source_lane[thread]} (mask {step.members[thread]:#010x})"
            tip = f"lane {lane} holds {holds} and reads {gets} from {source}"
            if not step.active[thread]:
                boxes.append(self._box(lane, NEUTRAL, tip=f"lane {lane} takes no part", mark="cross"))
            elif step.sent_is_defined[thread]:
                boxes.append(
                    self._box(lane, colour if is_needed[lane] else pale(colour), _short(step.sent[thread]), tip)
                )
            else:
                boxes.append(self._box(lane, pale(ALERT), "?", tip))
        return boxes

    def _received(self, step: ShuffleStep) -> list[Box]:
        boxes = []
        for lane, thread in enumerate(self.threads):
            if not step.active[thread]:
                boxes.append(self._box(lane, NEUTRAL))
            elif step.received_is_defined[thread]:
                label = _short(step.received[thread])
                boxes.append(self._box(lane, NEUTRAL, label, f"lane {lane} receives {label}"))
            else:
                boxes.append(self._box(lane, pale(ALERT), "?", f"lane {lane} receives an undefined value"))
        return boxes

    def _stored(self, step: ShuffleStep) -> list[Box]:
        boxes = []
        for lane, thread in enumerate(self.threads):
            if thread in step.stores:
                target, value = step.stores[thread]
                tip = f"lane {lane} stores {value!s} in {target}"
                boxes.append(self._box(lane, pale(ACCENT), _short(value), tip, mark="chosen"))
            else:
                boxes.append(self._box(lane, NEUTRAL, tip=f"lane {lane} stores nothing"))
        return boxes

    def _name_stores(self, step: ShuffleStep) -> None:
        """Write the element that each lane stores under its box, if few lanes store and there is room."""
        targets = {lane: step.stores[thread][0] for lane, thread in enumerate(self.threads) if thread in step.stores}
        if len(targets) > _MAX_NAMED_STORES:
            return
        free_from = 0.0
        for lane, target in targets.items():
            width = text_width(target, 10)
            x = min(self._x(lane), self.panel.width - width)
            if x >= free_from:
                self.panel.add_text(x, self.panel.height + 9, target, "start", "code")
                free_from = x + width + 4
        self.panel.height += 16

    def _add_call(self, step: ShuffleStep, number: int, is_current: bool) -> None:
        """Describe a shuffle in the margin, and draw the edges between its groups of lanes."""
        panel = self.panel
        top = panel.height
        height = self.layout.arrow_height
        tip = f"step {number}: {SHUFFLE_INTRINSICS[step.mode]} on line {step.line}"
        fill = ACCENT + "1c" if is_current else CLEAR
        panel.boxes.append(Box(0, top, panel.width, height, fill, tip=tip, pick=f"step {number}"))

        active = np.array(self.threads)[step.active[self.threads]]
        masks = np.unique(step.members[active])
        mask = f"mask {int(masks[0]):#010x}" if len(masks) == 1 else f"{len(masks)} masks"
        width = int(step.width[active[0]])
        call = _call_text(step, np.unique(step.operand[active]), width)
        place = f"step {number}, line {step.line}"
        if self.layout is _NARROW:
            call = call.replace(", ", ",\n")
            mask = mask.removeprefix("mask ")
            place = place.replace(", ", "\n")
        parts: list[tuple[str, TextStyle]] = [
            (call, "code"),
            (mask, "tick"),
            (place, "strong" if is_current else "tick"),
        ]
        rows = [(row, style) for text, style in parts for row in text.splitlines()]
        pitch = min(11.5, height / len(rows))
        for position, (row, style) in enumerate(rows):
            y = top + height / 2 + (position - (len(rows) - 1) / 2) * pitch
            panel.add_text(self.layout.left - 5, y, row, "end", style)
        for lane in range(width, len(self.threads), width):
            panel.add_line(self._x(lane), top - self.layout.row_height, self._x(lane), top + height, "rule")

    def _add_arrows(self, step: ShuffleStep, is_used: Array) -> None:
        top = self.panel.height
        for lane, thread in enumerate(self.threads):
            source = int(step.source_lane[thread])
            if not step.active[thread] or source == lane:
                continue
            is_present = source < len(self.threads) and step.active[self.threads[source]]
            style: LineStyle = "alert arrow"
            if is_present and int(step.members[thread]) >> source & 1:
                style = "arrow" if is_used[lane] else "faint arrow"
            self.panel.add_line(self._x(source + 0.5), top, self._x(lane + 0.5), top + self.layout.arrow_height, style)


def _call_text(step: ShuffleStep, operands: Array, width: int) -> str:
    """Return a few words for a shuffle, such as "down 4, width 8". `operands` are the distinct ones of its lanes."""
    name = "lane" if step.mode == "index" else step.mode
    how = f"{name} {operands[0]}" if len(operands) == 1 else f"{name} varies"
    if width == WARP_SIZE:
        return how
    return f"width {width}" if how == "lane varies" else f"{how}, width {width}"


def _short(value: Any) -> str:
    """Return a number in four characters if that is possible, with as many digits as fit."""
    number = float(value)
    for_fraction = ".2f" if abs(number) >= 0.01 else ".0e"
    for layout in (".4g", ".3g", ".2g", ".0f" if abs(number) >= 1 else for_fraction):
        text = format(number, layout)
        if abs(number) < 1:
            text = text.replace("0.", ".", 1)
        if len(text) <= 4:
            return text
    return f"{number:.0e}".replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")
