"""A schedule, or a bare tensor, as the explorer's subject."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from typing import Any

from kernelviz.api.schedule import Schedule
from kernelviz.errors import ScheduleError
from kernelviz.schedule.form import ScheduleForm
from kernelviz.schedule.plan import Plan
from kernelviz.schedule.steps import PRIMITIVES
from kernelviz.widgets.jupyter.view import View
from kernelviz.widgets.subjects.edit_buttons import edit_buttons
from kernelviz.widgets.subjects.loop_rows import LoopRows
from kernelviz.widgets.subjects.subject import State, Subject

_HINT = "Click a loop to see its code, and to split, move or cache it."


class ScheduleSubject(Subject):
    """A schedule whose loops are the explorer's controls. Each of its states is a `ScheduleForm` with values."""

    makes_schedules = True

    def __init__(self, schedule: Schedule) -> None:
        super().__init__()
        self._loops = LoopRows(lambda name: self.on_pick("loop", name))
        self._edits_view = View("kv-edits", lambda *pick: self.on_pick(*pick))  # noqa: PLW0108 (it is set later)
        self._shown_form: ScheduleForm | None = None
        self._unscheduled = Schedule.from_plan(Plan.unscheduled(schedule.plan.algorithm))
        self.initial = self.state_of(schedule)
        self.rows = [self._loops.widget, self._edits_view]

    @staticmethod
    def state_of(schedule: Schedule) -> State:
        form = ScheduleForm(schedule.plan)
        return State(form.values, form)

    def state_with(self, state: State, name: str, value: Any) -> State:
        new = state.with_values({name: value})
        return new.with_values(state.form.linked_changes(new.values, name, state.values[name]))

    def make(self, state: State, device: str | None) -> Schedule:
        return Schedule.from_plan(state.form.filled(state.values))

    def prepare_controls(self, state: State) -> None:
        if state.form is not self._shown_form:
            self.controls = self._loops.arrange(state.form)
            self._shown_form = state.form

    def draw_loops(self, draft: Schedule | None, selected: str | None, highlighted: Collection[str]) -> None:
        # The numbers wait until now, so that the page does not spend a frame on them before it shows the code.
        self._loops.show_numbers(draft)
        self._loops.mark(selected, highlighted)
        if draft:
            self._edits_view.show((), edit_buttons(draft.plan, selected), "" if selected else _HINT, "hint")
        else:
            self._edits_view.show()

    @property
    def storage_key(self) -> str:
        return repr(self._unscheduled.loops)

    @property
    def permanent_controls(self) -> Mapping[str, Any]:
        return {}

    def steps_to_data(self, state: State) -> Any:
        steps = [[step.method, step.args, dict(step.options)] for step in state.form.plan.steps]
        return json.loads(json.dumps(steps))  # makes tuples into lists, as they are when read from a file

    def state_after(self, steps: Any) -> State:
        # The steps come from a file, so they go through the public methods, which check them.
        schedule = self._unscheduled
        for method, args, options in steps:
            if method not in PRIMITIVES:
                raise ScheduleError(f"{method!r} is not a step of a schedule.")
            schedule = getattr(schedule, method)(*args, **options)
        return self.state_of(schedule)
