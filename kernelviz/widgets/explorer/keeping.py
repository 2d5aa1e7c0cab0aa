"""Store an explorer's work as it is made, and offer what its cell stored before."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelviz.errors import ArgumentError, KernelvizError, counted
from kernelviz.gpu.timing import Timing
from kernelviz.widgets.jupyter.cells import running_place
from kernelviz.widgets.jupyter.view import Button, View
from kernelviz.widgets.jupyter.work_file import StoredWork, WorkFile
from kernelviz.widgets.subjects.control_values import check_can_hold
from kernelviz.widgets.subjects.subject import State, Subject
from kernelviz.widgets.tabs.times import TimedState

_PLAIN = (bool, int, float, str, type(None))
# What data of the wrong shape raises, and a step or a value that the cell's new code does not allow.
_DOES_NOT_FIT = (KernelvizError, LookupError, TypeError, ValueError, AttributeError)


class Earlier(NamedTuple):
    """The stored work that fits this explorer."""

    states: list[State]
    pin: State | None
    runs: list[TimedState]
    left_out: int  # states that do not


class Keeping:
    """Work that has not been brought back stays in the file, before the new, so that nothing overwrites it.

    `first` is the state that the explorer opened on, and `own_controls` are the toolbar's.
    """

    def __init__(
        self, subject: Subject, first: State, own_controls: Mapping[str, Any], on_pick: Callable[[str, str], None]
    ) -> None:
        self.view = View("kv-earlier", on_pick)
        self._subject = subject
        self._first = first
        self._own_controls = own_controls
        place = running_place()
        self._file = WorkFile(place, subject.outline_text) if place else None
        self._data: dict[int, tuple[State, Any]] = {}  # by a state's id, so that each is converted once
        self._forms: dict[str, State] = {}  # by their steps: states can be compared only if they share a form
        self._stored = StoredWork([], None, [])
        self._problem = ""
        self._earlier = self._file.read() if self._file else StoredWork()
        self._earlier = self._earlier._replace(states=self._up_to_last_edit(self._earlier.states))
        self._is_offered = any(self._earlier)
        self._show()

    def store(self, states: Sequence[State], pin: State | None, runs: Sequence[TimedState]) -> None:
        """Write the work if it has changed. `states` are those that Undo goes through, with the current one last."""
        if not self._file:
            return
        wanted = [*states, *([pin] if pin else []), *(run.state for run in runs)]
        self._data = {id(state): self._data.get(id(state)) or (state, self._to_data(state)) for state in wanted}
        work = StoredWork(
            [self._data[id(state)][1] for state in states if state is not self._first],
            pin and self._data[id(pin)][1],
            [{"state": self._data[id(run.state)][1], "timing": _timing_data(run.timing)} for run in runs],
        )
        if work == self._stored:
            return
        self._stored = work
        try:
            self._file.write(self._earlier.then(work))
            self._problem = ""
        except OSError as error:
            self._problem = f"Your edits are not being stored, so copy them before you run this cell again. {error}"
        self._show()

    def take_earlier(self) -> Earlier:
        """Return the earlier work, and stop offering it. What no longer fits the cell's code stays in the file."""
        if not self._is_offered:
            raise ArgumentError("This cell has no earlier work to bring back.")
        states, pin, runs = self._earlier
        pairs = [(data, self._from_data(data)) for data in states]
        self._earlier = StoredWork([data for data, state in pairs if state is None])
        self._is_offered = False
        self._show()
        fitting_runs = [run for run in map(self._run_from, runs) if run]
        fitting = [state for _, state in pairs if state]
        return Earlier(fitting, self._from_data(pin), fitting_runs, len(states) - len(fitting))

    def _show(self) -> None:
        states, pin, runs = self._earlier
        parts = [counted(len(states), "edit") if states else "", "a pin" if pin else ""]
        parts.append(counted(len(runs), "timed run") if runs else "")
        tip = "The cell opened on what its code says. This returns to where you left it, and Undo goes back from there."
        button = Button("Bring back earlier work", "restore", tip, detail=", ".join(filter(None, parts)))
        self.view.show(buttons=[("", [button])] if self._is_offered else (), message=self._problem, tone="unsure")

    def _up_to_last_edit(self, states: Sequence[Any]) -> Sequence[Any]:
        """Without the last ones if they are what the cell opens on anyway, as after Reset."""
        opening = self._to_data(self._first)
        end = len(states)
        while end and states[end - 1] == opening:
            end -= 1
        return states[:end]

    def _control(self, name: str) -> Any:
        return self._own_controls.get(name) or self._subject.lasting_controls.get(name)

    def _to_data(self, state: State) -> dict[str, Any]:
        values: dict[str, Any] = {}
        for name, value in state.values.items():
            plain = value.item() if isinstance(value, np.generic) else value
            if isinstance(plain, _PLAIN):
                values[name] = plain
            elif labels := [label for label, choice in _choices(self._control(name)).items() if choice is value]:
                values[name] = {"choice": labels[0]}
            elif isinstance(plain, tuple) and all(isinstance(part, _PLAIN) for part in plain):
                values[name] = list(plain)
        return {"steps": self._subject.steps_data(state), "values": values}

    def _from_data(self, data: Any) -> State | None:
        try:
            start = self._form_of(data["steps"])
            values = {**{name: self._first.values[name] for name in self._own_controls}, **start.values}
            for name, stored in data["values"].items():
                values[name] = self._value_from(stored, name, values)
        except _DOES_NOT_FIT:
            return None
        return start._replace(values=values)

    def _form_of(self, steps: Any) -> State:
        if steps == self._subject.steps_data(self._first):
            return self._first
        if (key := repr(steps)) not in self._forms:
            self._forms[key] = self._subject.state_after(steps)
        return self._forms[key]

    def _value_from(self, stored: Any, name: str, values: Mapping[str, Any]) -> Any:
        control = self._control(name)
        if isinstance(stored, dict):
            return _choices(control)[stored["choice"]]
        value = tuple(stored) if isinstance(stored, list) else stored
        usual = values[name] if control is None else control.value
        if not _choices(control) and type(value) is not type(usual):
            raise TypeError(name)
        if control is not None and not isinstance(value, tuple):
            check_can_hold(control, name, [value])
        return value

    def _run_from(self, data: Any) -> TimedState | None:
        try:
            fields = data["timing"]
            timing = Timing(
                **{**fields, "device": str(fields["device"]), "times_ms": tuple(map(float, fields["times_ms"]))}
            )
            repr(timing)  # it works out the rates, so it fails on a field that is not a number
            state = self._from_data(data["state"])
        except _DOES_NOT_FIT:
            return None
        return TimedState(state, timing) if state and timing.times_ms else None


def _choices(control: Any) -> dict[str, Any]:
    """The values of a dropdown or the like, by label."""
    return dict(zip(getattr(control, "_options_labels", ()), getattr(control, "_options_values", ()), strict=True))


def _timing_data(timing: Timing) -> dict[str, Any]:
    return {field.name: getattr(timing, field.name) for field in dataclasses.fields(Timing)}
