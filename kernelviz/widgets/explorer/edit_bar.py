"""The buttons under the loop nest, which edit the chosen loop."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable
from functools import partial

from kernelviz.api.schedule import Schedule
from kernelviz.errors import ArgumentError, ScheduleError, suggest
from kernelviz.schedule.edits import Edit, edits_at, spread_over_threads
from kernelviz.schedule.plan import Plan
from kernelviz.widgets.jupyter.view import Button, View

_BEFORE_SPREAD_BUTTON = "One thread does everything. Split and bind a loop, or"
_HINT = "Click a loop to see its code, and to split, move or cache it."
_ADVICE_FOR_CODE = re.compile(r"(Move the \w+ before that step|Remove that step|Drop those steps)\.$")


class EditBar:
    """A button for each edit of the chosen loop. An illegal edit is greyed out, and its tooltip says why."""

    def __init__(self, on_pick: Callable[[str, str], None]) -> None:
        self.view = View("kv-edits", on_pick)

    def show(self, schedule: Schedule | None, loop: str | None) -> None:
        groups = []
        if schedule and not schedule.plan.steps:
            groups.append((_BEFORE_SPREAD_BUTTON, [_button(_spread_edit(schedule.plan))]))
        if schedule and loop:
            for group, edits in itertools.groupby(edits_at(schedule.plan, loop), lambda edit: edit.group):
                groups.append((group, [_button(edit) for edit in edits]))
        self.view.show((), groups, _HINT if schedule and not loop else "", "hint")


def edited(schedule: Schedule, loop: str | None, name: str) -> Schedule:
    """Return the schedule after the edit called `name`. Raise ScheduleError if that edit is illegal."""
    edits = [] if schedule.plan.steps else [_spread_edit(schedule.plan)]
    if loop:
        edits += edits_at(schedule.plan, loop)
    wanted = " ".join(str(name).split()).replace("ectorize", "ectorise")
    # An exact match comes first, since tensors `a` and `A` may both exist.
    matches = [e for e in edits if e.name == name] or [e for e in edits if e.name.casefold() == wanted.casefold()]
    if not matches:
        known = suggest(name, (edit.name for edit in edits), "edits")
        raise ArgumentError(f"There is no edit {name!r} for loop {loop!r}. {known}")
    try:
        return schedule.from_plan(matches[0].apply())
    except ScheduleError as error:
        raise ScheduleError(refusal_text(error)) from None


def refusal_text(error: Exception) -> str:
    """Return an error's message, with any advice about the order of steps in code reworded for buttons."""
    return _ADVICE_FOR_CODE.sub("Switch that off first.", str(error))


def _spread_edit(plan: Plan) -> Edit:
    description = "Split and bind the loops in a plain way, to start from."
    return Edit("", "Spread over threads", description, partial(spread_over_threads, plan))


def _button(edit: Edit) -> Button:
    try:
        edit.apply()
    except ScheduleError as error:
        return Button(edit.label, f"edit {edit.name}", refusal_text(error), edit.is_on, True)
    return Button(edit.label, f"edit {edit.name}", edit.description, edit.is_on, False)
