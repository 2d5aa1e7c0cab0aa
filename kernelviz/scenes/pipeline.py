"""A pipeline of asynchronous copies: for each stage and turn, whether it is in flight or is read."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from kernelviz.errors import counted
from kernelviz.scenes.scene import (
    ALERT,
    NARROW_WIDTH,
    NEUTRAL,
    Box,
    LegendEntry,
    Line,
    Mark,
    Panel,
    Text,
    if_it_fits,
    text_width,
)
from kernelviz.sim.machine.lanes import Array
from kernelviz.sim.machine.memory import RegionInfo
from kernelviz.sim.record.copy_log import MAX_ITERATIONS, CopyLog

State = Literal["in flight", "landed", "read", "read too early"]

_FILLS: dict[State, str] = {
    "in flight": "#99ddff",
    "landed": "#eedd88",
    "read": "#44bb99",
    "read too early": ALERT + "55",
}
_TURN_WIDTH = 66
_ROW_HEIGHT = 22
_HEADING = 18
_BUFFER_GAP = 8
_MAX_STAGES = 32
_NO_COPIES = "The block starts no asynchronous copy. Give a shared cache some stages: cache_read(..., stages=3)."


class StageSpan(NamedTuple):
    """What a stage does from `start` to `stop`, in turns."""

    start: float
    stop: float
    state: State
    group: int | None


class _StageRow(NamedTuple):
    region: RegionInfo
    name: str
    spans: list[StageSpan]


def pipeline_panel(log: CopyLog | None, block: str) -> Panel:
    stages = list(_stages(log)) if log else []
    if not log or not stages:
        return Panel("Asynchronous copies", _NO_COPIES, 600)
    turns = min(log.waits, MAX_ITERATIONS) + 1
    shown = stages[:_MAX_STAGES]
    caption = f"Block {block}. A row is a stage of shared memory, and a turn runs from one wait to the next."
    if log.waits > MAX_ITERATIONS:
        caption += f" These are the first {MAX_ITERATIONS} turns."
    if len(shown) < len(stages):
        caption += f" {counted(len(stages) - len(shown), 'further stage')} left out."
    rows = [_StageRow(region, _name(region, covered), _spans(log, region, covered, turns)) for region, covered in shown]
    return _timeline(caption, rows, turns, is_narrow=False).or_narrow(_timeline(caption, rows, turns, is_narrow=True))


def _timeline(caption: str, rows: list[_StageRow], turns: int, is_narrow: bool) -> Panel:
    """In the narrow layout, the turns share the whole width, and a stage's name is above its bars."""
    left = 0 if is_narrow else max(text_width(row.name, 10) for row in rows) + 10
    turn_width = (NARROW_WIDTH - 2) / turns if is_narrow else _TURN_WIDTH
    panel = Panel("Asynchronous copies", caption, max(left + turns * turn_width + 1, 480))
    y = float(_HEADING)
    states = set()
    for number, row in enumerate(rows):
        if number and rows[number - 1].region is not row.region:
            y += _BUFFER_GAP
        if is_narrow:
            panel.texts.append(Text(0, y + 8, row.name, "start", "code"))
            y += 13
        else:
            panel.texts.append(Text(left - 8, y + _ROW_HEIGHT / 2, row.name, "end", "code"))
        panel.boxes.append(Box(left, y + 2, turns * turn_width, _ROW_HEIGHT - 4, NEUTRAL))
        for span in row.spans:
            panel.boxes.append(_box(span, row.name, left, y, turn_width))
            states.add(span.state)
        y += _ROW_HEIGHT
    for turn in range(turns):
        x = left + turn * turn_width
        panel.texts.append(Text(x + turn_width / 2, 7, f"turn {turn - 1}" if turn else "before"))
        if turn:
            panel.lines.append(Line(x, 0, x, _HEADING + 1, "grid"))
    panel.height = y
    panel.legend = [LegendEntry(state, (fill,), _mark(state)) for state, fill in _FILLS.items() if state in states]
    panel.footer = "Each bar has the number of the group that fills the stage. Widths show order, not time."
    return panel


def _mark(state: State) -> Mark:
    return "alert" if state == "read too early" else ""


def _box(span: StageSpan, stage: str, left: float, y: float, turn_width: float) -> Box:
    width, height = (span.stop - span.start) * turn_width - 1, _ROW_HEIGHT - 4
    words, number = ("", "") if span.group is None else (f"group {span.group}", str(span.group))
    label = if_it_fits(words, width, height) or if_it_fits(number, width, height)
    tip = f"{stage}: {words} {span.state}"
    return Box(
        left + span.start * turn_width, y + 2, width, height, _FILLS[span.state], label, tip, mark=_mark(span.state)
    )


def _stages(log: CopyLog) -> Iterator[tuple[RegionInfo, Array]]:
    """The bytes that groups fill, joined where they overlap."""
    found: dict[RegionInfo, list[Array]] = {}
    for event, covered in log.events.items():
        if event.what == "start":
            known = found.get(event.region, [])
            joined = np.logical_or.reduce([covered, *(stage for stage in known if (stage & covered).any())])
            found[event.region] = [*(stage for stage in known if not (stage & covered).any()), joined]
    for region, stages in found.items():
        yield from ((region, stage) for stage in sorted(stages, key=np.argmax))


def _name(region: RegionInfo, covered: Array) -> str:
    first, last = np.flatnonzero(covered)[[0, -1]] // region.dtype.itemsize
    return f"{region.name}[{first}:{last + 1}]"


def _spans(log: CopyLog, region: RegionInfo, stage: Array, turns: int) -> list[StageSpan]:
    events = [event for event, covered in log.events.items() if event.region is region and (covered & stage).any()]
    spans: list[StageSpan] = []
    group: int | None = None
    resting: State | None = None  # what it is in a turn where nothing happens to it
    for turn in range(turns):
        doing: list[tuple[State, int | None]] = []
        for event in (event for event in events if event.iteration == turn):
            if event.what == "start":
                group = event.group
                resting = "in flight"
                doing.append((resting, group))
            elif event.what == "land":
                resting = "landed" if event.group == group else resting
            elif event.what == "read":
                resting = None if resting == "landed" else resting
                doing.append(("read", group))
            else:
                doing.append(("read too early", group))
        doing = doing or ([(resting, group)] if resting else [])
        for part, (state, number) in enumerate(doing):
            start, stop = turn + part / len(doing), turn + (part + 1) / len(doing)
            if spans and spans[-1][1:] == (start, state, number):
                start = spans.pop().start
            spans.append(StageSpan(start, stop, state, number))
    return spans
