"""The picture of a pipeline of asynchronous copies: what happens to each stage of shared memory in each iteration."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from kernelviz.errors import counted
from kernelviz.scenes.labels import if_it_fits, text_width
from kernelviz.scenes.scene import ALERT, NARROW_WIDTH, NEUTRAL, Box, Mark, Panel, note_panel, pale
from kernelviz.sim.machine.lanes import Array
from kernelviz.sim.machine.memory import RegionInfo
from kernelviz.sim.record.copy_log import MAX_ITERATIONS, CopyLog

_State = Literal["in flight", "complete", "read", "read too early"]

_LOOKS: dict[_State, tuple[str, Mark]] = {
    "in flight": ("#99ddff", ""),
    "complete": ("#eedd88", ""),
    "read": ("#44bb99", ""),
    "read too early": (pale(ALERT), "alert"),
}
_TITLE = "Asynchronous copies"
_COLUMN_WIDTH = 66
_ROW_HEIGHT = 22
_BAR_HEIGHT = _ROW_HEIGHT - 4
_HEADING = 18
_BUFFER_GAP = 8
_MAX_STAGES = 32
_NO_COPIES = "The block starts no asynchronous copy. Give a shared cache some stages: cache_read(..., stages=3)."


class _StageSpan(NamedTuple):
    """The state of a stage from `start` to `stop`, which are measured in columns of the picture."""

    start: float
    stop: float
    state: _State
    group: int | None


class _StageRow(NamedTuple):
    region: RegionInfo
    name: str
    spans: list[_StageSpan]


def pipeline_panel(log: CopyLog | None, block: str) -> Panel:
    """Return a timeline with a row for each stage, and a column for the time before the loop and for each iteration."""
    stages = list(_stages(log)) if log else []
    if not log or not stages:
        return note_panel(_TITLE, _NO_COPIES)
    columns = min(log.waits, MAX_ITERATIONS) + 1
    caption = (
        f"Block {block}. A row is a stage of shared memory. An iteration lasts from one wait for copies to the next."
    )
    if log.waits > MAX_ITERATIONS:
        caption += f" These are the first {MAX_ITERATIONS} iterations."
    if len(stages) > _MAX_STAGES:
        caption += f" {counted(len(stages) - _MAX_STAGES, 'further stage')} left out."
    rows = [
        _StageRow(region, _slice_text(region, stage), _spans(log, region, stage, columns))
        for region, stage in stages[:_MAX_STAGES]
    ]
    wide, narrow = (_timeline(caption, rows, columns, is_narrow) for is_narrow in (False, True))
    return wide.with_narrow(narrow)


def _timeline(caption: str, rows: list[_StageRow], columns: int, is_narrow: bool) -> Panel:
    """Return the timeline in one layout. In the narrow one, a stage's name is above its bars."""
    left = 0 if is_narrow else max(text_width(row.name, 10) for row in rows) + 10
    column_width = (NARROW_WIDTH - 2) / columns if is_narrow else _COLUMN_WIDTH
    panel = Panel(_TITLE, caption, max(left + columns * column_width + 1, 480))
    y = float(_HEADING)
    for number, row in enumerate(rows):
        if number and rows[number - 1].region is not row.region:
            y += _BUFFER_GAP
        if is_narrow:
            panel.add_text(0, y + 8, row.name, "start", "code")
            y += 13
        else:
            panel.add_text(left - 8, y + _ROW_HEIGHT / 2, row.name, "end", "code")
        panel.boxes.append(Box(left, y + 2, columns * column_width, _BAR_HEIGHT, NEUTRAL))
        panel.boxes += [_bar(span, row.name, left, y + 2, column_width) for span in row.spans]
        y += _ROW_HEIGHT
    panel.height = y

    panel.add_text(left + column_width / 2, 7, "before")
    word = "iteration" if column_width >= 55 else "iter."
    for iteration in range(columns - 1):
        x = left + (iteration + 1) * column_width
        panel.add_text(x + column_width / 2, 7, f"{word} {iteration}")
        panel.add_line(x, 0, x, _HEADING + 1, "grid")
    for state, (fill, mark) in _LOOKS.items():
        panel.add_legend_if_drawn(state, fill, mark=mark)
    panel.footer = "A bar has the number of the group of copies that fills the stage. Widths show order, not time."
    return panel


def _bar(span: _StageSpan, stage: str, left: float, top: float, column_width: float) -> Box:
    width = (span.stop - span.start) * column_width - 1
    group = label = ""
    if span.group is not None:
        group = f"group {span.group}"
        label = if_it_fits(group, width, _BAR_HEIGHT) or if_it_fits(str(span.group), width, _BAR_HEIGHT)
    fill, mark = _LOOKS[span.state]
    tip = f"{stage}: {group} {span.state}"
    return Box(left + span.start * column_width, top, width, _BAR_HEIGHT, fill, label, tip, mark=mark)


def _stages(log: CopyLog) -> Iterator[tuple[RegionInfo, Array]]:
    """Yield each stage as a buffer and a mask of its bytes. Groups of copies that overlap fill the same stage."""
    found: dict[RegionInfo, list[Array]] = {}
    for event, covered in log.events.items():
        if event.what == "start":
            known = found.get(event.region, [])
            joined = np.logical_or.reduce([covered, *(stage for stage in known if (stage & covered).any())])
            found[event.region] = [*(stage for stage in known if not (stage & covered).any()), joined]
    for region, stages in found.items():
        yield from ((region, stage) for stage in sorted(stages, key=np.argmax))


def _slice_text(region: RegionInfo, stage: Array) -> str:
    first, last = np.flatnonzero(stage)[[0, -1]] // region.dtype.itemsize
    return f"{region.name}[{first}:{last + 1}]"


def _spans(log: CopyLog, region: RegionInfo, stage: Array, columns: int) -> list[_StageSpan]:
    """Return the states of one stage, in order. The states within a column divide its width equally."""
    events = [event for event, covered in log.events.items() if event.region is region and (covered & stage).any()]
    spans: list[_StageSpan] = []
    group: int | None = None
    lasting: _State | None = None  # the state that carries on through a column with no events
    for column in range(columns):
        states: list[tuple[_State, int | None]] = []
        for event in (event for event in events if event.iteration == column):
            if event.what == "start":
                group = event.group
                lasting = "in flight"
                states.append((lasting, group))
            elif event.what == "land":
                lasting = "complete" if event.group == group else lasting
            elif event.what == "read":
                lasting = None if lasting == "complete" else lasting
                states.append(("read", group))
            else:
                states.append(("read too early", group))
        if lasting and not states:
            states.append((lasting, group))
        for part, (state, number) in enumerate(states):
            start = column + part / len(states)
            if spans and spans[-1][1:] == (start, state, number):  # it continues the previous span
                start = spans.pop().start
            spans.append(_StageSpan(start, column + (part + 1) / len(states), state, number))
    return spans
