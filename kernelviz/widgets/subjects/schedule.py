"""A schedule, or a bare tensor, in the explorer."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from typing import Any

from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.errors import ScheduleError
from kernelviz.schedule.form import ScheduleForm
from kernelviz.schedule.plan import Plan
from kernelviz.schedule.steps import PRIMITIVES
from kernelviz.widgets.subjects.loop_rows import LoopRows
from kernelviz.widgets.subjects.subject import State, Subject


class ScheduleSubject(Subject):
    """A schedule whose loops are the explorer's controls. Each of its states is a `ScheduleForm` with values."""

    builds = True

    def __init__(self, schedule: Schedule) -> None:
        super().__init__()
        self._loops = LoopRows(lambda name: self.choose_loop(name))  # noqa: PLW0108 (the explorer sets it later)
        self._arranged: ScheduleForm | None = None
        self._made: Schedule | None = None
        self._unscheduled = schedule.from_plan(Plan.unscheduled(schedule.plan.algorithm))
        self.first = self.state_of(schedule)
        self.rows = [self._loops.widget]

    @staticmethod
    def state_of(schedule: Schedule) -> State:
        form = ScheduleForm(schedule.plan)
        return State(form.values, form)

    @property
    def outline_text(self) -> str:
        return repr(self._unscheduled.loops)

    @property
    def lasting_controls(self) -> Mapping[str, Any]:
        return {}

    def steps_data(self, state: State) -> Any:
        return json.loads(json.dumps([[s.method, s.args, dict(s.options)] for s in state.form.plan.steps]))

    def state_after(self, steps: Any) -> State:
        """Return the state that stored steps lead to. They go through `Schedule`'s methods, which check them."""
        schedule = self._unscheduled
        for method, args, options in steps:
            if method not in PRIMITIVES:
                raise ScheduleError(f"{method!r} is not a step of a schedule.")
            schedule = getattr(schedule, method)(*args, **options)
        return self.state_of(schedule)

    def changed(self, state: State, name: str, value: Any) -> State:
        values = {**state.values, name: value}
        return state._replace(values=values | state.form.linked_changes(values, name, state.values[name]))

    def make(self, state: State, device: str | None) -> Schedule:
        return self._unscheduled.from_plan(state.form.filled(state.values))

    def arrange(self, state: State) -> None:
        self._made = None
        if state.form is not self._arranged:
            self._loops.arrange(state.form)
            self._arranged = state.form
            self.controls = self._loops.controls

    def reflect(self, state: State, made: Schedule | Kernel) -> None:
        assert isinstance(made, Schedule)
        self._made = made

    def mark_loops(self, chosen: str | None, lit: Collection[str]) -> None:
        # The numbers wait until now, so that the page does not spend a frame on them before it shows the code.
        self._loops.show_numbers(self._made)
        self._loops.mark(chosen, lit)
