"""The buttons under the loop nest, one for each edit that schedule/edits.py offers at the selected loop."""

from __future__ import annotations

import itertools
import re
from functools import partial

from kernelviz.api.schedule import Schedule
from kernelviz.errors import ArgumentError, ScheduleError, suggest
from kernelviz.schedule.edits import Edit, edits_at, spread_over_threads
from kernelviz.schedule.plan import Plan
from kernelviz.widgets.jupyter.view import ButtonGroups, ViewButton

_SPREAD = "Spread over threads"
_BEFORE_SPREAD = "One thread does everything. Split and bind a loop, or"
_ADVICE_FOR_CODE = re.compile(r"(Move the \w+ before that step|Remove that step|Drop those steps)\.$")


def edit_buttons(plan: Plan, loop: str | None) -> ButtonGroups:
    """Return the buttons for a loop. That of an illegal edit is greyed out, and its tooltip says why."""
    groups = itertools.groupby(_edits(plan, loop), lambda edit: _BEFORE_SPREAD if edit.label == _SPREAD else edit.group)
    return [(name, [_button(edit) for edit in edits]) for name, edits in groups]


def apply_edit(schedule: Schedule, loop: str | None, name: str) -> Schedule:
    """Return the schedule after the edit called `name`. Raise ScheduleError if that edit is illegal."""
    edits = _edits(schedule.plan, loop)
    wanted = " ".join(str(name).split()).replace("ectorize", "ectorise")
    # An exact match comes first, since tensors `a` and `A` may both exist.
    matches = [e for e in edits if e.name == name] or [e for e in edits if e.name.casefold() == wanted.casefold()]
    if not matches:
        known = suggest(name, (edit.name for edit in edits), "edits")
        raise ArgumentError(f"There is no edit {name!r} for loop {loop!r}. {known}")
    try:
        return Schedule.from_plan(matches[0].apply())
    except ScheduleError as error:
        raise ScheduleError(refusal_text(error)) from None


def refusal_text(error: Exception) -> str:
    """Return an error's message, with any advice about the order of steps in code reworded for buttons."""
    return _ADVICE_FOR_CODE.sub("Switch that off first.", str(error))


def _edits(plan: Plan, loop: str | None) -> list[Edit]:
    """Return the edits at `loop`, after one that spreads the loops over threads if the plan has no steps yet."""
    edits = edits_at(plan, loop) if loop else []
    if not plan.steps:
        description = "Split and bind the loops in a plain way, to start from."
        edits.insert(0, Edit("", _SPREAD, description, partial(spread_over_threads, plan)))
    return edits


def _button(edit: Edit) -> ViewButton:
    button = ViewButton(edit.label, f"edit {edit.name}", edit.description, edit.is_on)
    try:
        edit.apply()
    except ScheduleError as error:
        return button._replace(tip=refusal_text(error), is_refused=True)
    return button
