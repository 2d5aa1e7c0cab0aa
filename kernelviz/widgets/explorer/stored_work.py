"""Store an explorer's edits, pin and runs as they are made, and offer those that its cell stored before."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelviz.errors import ArgumentError, KernelvizError, counted
from kernelviz.gpu.timing import Timing
from kernelviz.widgets.jupyter import ui
from kernelviz.widgets.jupyter.cells import current_location
from kernelviz.widgets.jupyter.view import OnPick, View, ViewButton
from kernelviz.widgets.jupyter.work_file import StoredWork, WorkFile
from kernelviz.widgets.subjects.control_values import check_can_hold
from kernelviz.widgets.subjects.subject import State, Subject
from kernelviz.widgets.tabs.times import TimedState

_JSON_SCALARS = (bool, int, float, str, type(None))
# These come from data of the wrong shape, and from a step or a value that the cell's new code does not allow.
_BAD_DATA_ERRORS = (KernelvizError, LookupError, TypeError, ValueError, AttributeError)
_RESTORE_TIP = "Repeat the edits that you made when this cell ran before. Undo then goes back through them."


class RestoredWork(NamedTuple):
    """The part of the stored work that applies to this explorer."""

    states: list[State]
    pin: State | None
    runs: list[TimedState]
    rejected: int  # the number of stored states that do not apply


class WorkKeeper:
    """Converts an explorer's work to and from the data in its file, and shows the button that restores it.

    Earlier work that has not been restored stays in the file, before the new work, so that nothing overwrites it.
    `initial` is the state that the explorer opened on, and `menus` are the toolbar's controls.
    """

    def __init__(self, subject: Subject, initial: State, menus: Mapping[str, Any], on_pick: OnPick) -> None:
        self.view = View("kv-earlier", on_pick)
        self._subject = subject
        self._initial = initial
        self._menus = menus
        location = current_location()
        self._file = WorkFile(location, subject.storage_key) if location else None
        self._converted: dict[int, tuple[State, Any]] = {}  # by a state's id, so that each is converted once
        self._states_by_steps: dict[str, State] = {}  # two states can be equal only if they share one form
        self._written = StoredWork([], None, [])
        self._problem = ""
        earlier = self._file.read() if self._file else StoredWork()
        self._earlier = earlier._replace(states=self._without_final_resets(earlier.states))
        self._is_offered = any(self._earlier)
        self._draw()

    def store(self, states: Sequence[State], pin: State | None, runs: Sequence[TimedState]) -> None:
        """Write the work if it has changed. `states` are those that Undo goes through, with the current one last."""
        if not self._file:
            return
        # Only the states that are still in use are carried over into the new cache.
        old = self._converted
        self._converted = {}

        def data_of(state: State) -> Any:
            self._converted[id(state)] = old.get(id(state)) or (state, self._state_to_data(state))
            return self._converted[id(state)][1]

        work = StoredWork(
            [data_of(state) for state in states if state is not self._initial],
            pin and data_of(pin),
            [{"state": data_of(run.state), "timing": vars(run.timing)} for run in runs],
        )
        if work == self._written:
            return
        self._written = work
        try:
            self._file.write(self._earlier.followed_by(work))
            self._problem = ""
        except OSError as error:
            self._problem = f"Your edits are not being stored, so copy them before you run this cell again. {error}"
        self._draw()

    def take_earlier_work(self) -> RestoredWork:
        """Return the earlier work, and stop offering it. The states that no longer apply stay in the file."""
        if not self._is_offered:
            raise ArgumentError("This cell has no earlier work to bring back.")
        states, pin, runs = self._earlier
        pairs = [(data, self._state_from_data(data)) for data in states]
        rejected = [data for data, state in pairs if state is None]
        self._earlier = StoredWork(rejected)
        self._is_offered = False
        self._draw()
        return RestoredWork(
            [state for _, state in pairs if state],
            self._state_from_data(pin),
            list(filter(None, map(self._run_from_data, runs))),
            len(rejected),
        )

    def _draw(self) -> None:
        states, pin, runs = self._earlier
        parts = {counted(len(states), "edit"): states, "a pin": pin, counted(len(runs), "timed run"): runs}
        detail = ", ".join(text for text, stored in parts.items() if stored)
        button = ViewButton("Bring back earlier work", "restore", _RESTORE_TIP, detail=detail)
        self.view.show(buttons=[("", [button])] if self._is_offered else (), message=self._problem, tone="unsure")

    def _without_final_resets(self, states: Sequence[Any]) -> list[Any]:
        """Return the stored states without any at the end that are what the cell opens on anyway."""
        initial = self._state_to_data(self._initial)
        kept = list(states)
        while kept and kept[-1] == initial:
            kept.pop()
        return kept

    def _control(self, name: str) -> Any:
        return self._menus.get(name) or self._subject.permanent_controls.get(name)

    def _state_to_data(self, state: State) -> dict[str, Any]:
        """Return a state as JSON data. A value that JSON cannot hold is stored by its label, or else left out."""
        values: dict[str, Any] = {}
        for name, value in state.values.items():
            plain = value.item() if isinstance(value, np.generic) else value
            if isinstance(plain, _JSON_SCALARS):
                values[name] = plain
            elif labels := [label for label, choice in ui.choices_of(self._control(name)) if choice is value]:
                values[name] = {"choice": labels[0]}
            elif isinstance(plain, tuple) and all(isinstance(part, _JSON_SCALARS) for part in plain):
                values[name] = list(plain)
        return {"steps": self._subject.steps_to_data(state), "values": values}

    def _state_from_data(self, data: Any) -> State | None:
        """Return the state that stored data describes, or None if it does not apply to this explorer."""
        try:
            start = self._state_after(data["steps"])
            values = {**{name: self._initial.values[name] for name in self._menus}, **start.values}
            for name, stored in data["values"].items():
                values[name] = self._value_from_data(stored, name, values)
        except _BAD_DATA_ERRORS:
            return None
        return start._replace(values=values)

    def _state_after(self, steps: Any) -> State:
        if steps == self._subject.steps_to_data(self._initial):
            return self._initial
        key = repr(steps)
        if key not in self._states_by_steps:
            self._states_by_steps[key] = self._subject.state_after(steps)
        return self._states_by_steps[key]

    def _value_from_data(self, stored: Any, name: str, defaults: Mapping[str, Any]) -> Any:
        """Return a control's stored value. Raise one of `_BAD_DATA_ERRORS` if the control cannot take it."""
        control = self._control(name)
        choices = dict(ui.choices_of(control))
        if isinstance(stored, dict):
            return choices[stored["choice"]]
        value = tuple(stored) if isinstance(stored, list) else stored
        default = defaults[name] if control is None else control.value
        if not choices and type(value) is not type(default):
            raise TypeError(name)
        if control is not None and not isinstance(value, tuple):
            check_can_hold(control, name, [value])
        return value

    def _run_from_data(self, data: Any) -> TimedState | None:
        try:
            fields = data["timing"]
            converted = {"device": str(fields["device"]), "times_ms": tuple(map(float, fields["times_ms"]))}
            timing = Timing(**(fields | converted))
            repr(timing)  # this computes the rates, so it fails on a field that is not a number
            state = self._state_from_data(data["state"])
        except _BAD_DATA_ERRORS:
            return None
        return TimedState(state, timing) if state and timing.times_ms else None
