"""A schedule, or a bare tensor, in the explorer."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping
from typing import Any

from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.errors import ScheduleError
from kernelviz.schedule.steps import PRIMITIVES
from kernelviz.widgets.schedule_form import ScheduleForm
from kernelviz.widgets.subjects.loop_rows import LoopRows
from kernelviz.widgets.subjects.subject import State, Subject


class ScheduleSubject(Subject):
    builds = True

    def __init__(self, schedule: Schedule) -> None:
        super().__init__()
        self._loops = LoopRows(lambda name: self.choose_loop(name))  # noqa: PLW0108 (the explorer sets it later)
        self._arranged: ScheduleForm | None = None
        self._made: Schedule | None = None
        self.first = self.state_of(schedule)
        self.rows = [self._loops.widget]

    @staticmethod
    def state_of(schedule: Schedule) -> State:
        form = ScheduleForm(schedule)
        return State(form.values, form)

    @property
    def outline_text(self) -> str:
        return repr(self.first.form.schedule._with_steps(()).loops)

    @property
    def lasting_controls(self) -> Mapping[str, Any]:
        return {}

    def steps_data(self, state: State) -> Any:
        return json.loads(json.dumps([[s.method, s.args, dict(s.options)] for s in state.form.schedule._steps]))

    def state_after(self, steps: Any) -> State:
        """The steps go through the schedule's own methods, which check their arguments."""
        schedule = self.first.form.schedule._with_steps(())
        for method, args, options in steps:
            if method not in PRIMITIVES:
                raise ScheduleError(f"{method!r} is not a step of a schedule.")
            schedule = getattr(schedule, method)(*args, **options)
        return self.state_of(schedule)

    def changed(self, state: State, name: str, value: Any) -> State:
        values = {**state.values, name: value}
        return state._replace(values=values | state.form.followers(values, name, state.values[name]))

    def make(self, state: State, device: str | None) -> Schedule:
        form: ScheduleForm = state.form
        return form.filled(state.values)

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
        self._loops.show_numbers(self._made)  # only now, so that the page paints no frame for them before the code
        self._loops.mark(chosen, lit)
