"""`Subject`: what an explorer is opened on. A subject has controls, and makes a kernel from their values."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.widgets.jupyter.view import OnPick


class State(NamedTuple):
    """Everything that decides which kernel an explorer shows, and that Undo restores."""

    values: Mapping[str, Any]  # by the name of the control
    form: Any = None  # for a schedule, the `ScheduleForm` that the values fill in

    def with_values(self, changes: Mapping[str, Any]) -> State:
        return State({**self.values, **changes}, self.form)

    def equals(self, other: State) -> bool:
        """Return whether two states have the same form and the same values."""
        if self.form is not other.form or self.values.keys() != other.values.keys():
            return False
        # A knob's value may be anything, even an array, so only plain values are compared by more than identity.
        pairs = ((value, other.values[name]) for name, value in self.values.items())
        return all(a is b or (isinstance(a, int | float | str | tuple) and repr(a) == repr(b)) for a, b in pairs)


class Subject:
    """A kernel that is already built, and has no controls. Each subclass is another kind of subject.

    `state_with` and `make` change no widget, so a sweep can call them in the background.

    Attributes:
        makes_schedules: Whether `make` may return a schedule, so that the toolbar offers the shuffle forms.
        initial: The state that the explorer opens on.
        controls: The widgets of the current state, by name.
        rows: The widgets to show beside the code.
        user_widgets: The controls that the user made, which stay open when the explorer is closed.
        on_pick: The explorer's handler for clicks, which the explorer sets.
    """

    makes_schedules = False
    on_pick: OnPick

    def __init__(self, kernel: Kernel | None = None) -> None:
        self._kernel = kernel
        self.initial = State({})
        self.controls: dict[str, Any] = {}
        self.rows: list[Any] = []
        self.user_widgets: list[Any] = []

    # Making kernels.

    def state_with(self, state: State, name: str, value: Any) -> State:
        """Return `state` with one control changed, along with any others that must change with it."""
        return state.with_values({name: value})

    def make(self, state: State, device: str | None) -> Schedule | Kernel:
        """Return the schedule or the kernel of a state."""
        assert self._kernel is not None
        return self._kernel

    def must_compile(self, built: State, wanted: State) -> bool:
        """Return whether going from one state to another needs NVRTC, so that `make` would be slow."""
        return False

    def make_uncompiled(self, state: State, device: str | None) -> Kernel:
        """Return a kernel with only the source and the launches of a state for which `must_compile` is true."""
        raise NotImplementedError

    # Updating the widgets. After an edit, these are called in this order.

    def prepare_controls(self, state: State) -> None:
        """Make `controls` and their notes those of `state`. The caller then sets the controls' values."""

    def on_made(self, state: State, made: Schedule | Kernel) -> None:
        """Update the widgets that depend on what `make` returned."""

    def draw_loops(self, draft: Schedule | None, selected: str | None, highlighted: Collection[str]) -> None:
        """Mark the selected loop and highlight others. `draft` is the current state's schedule, if it has one."""

    # Storing states.

    @property
    def storage_key(self) -> str:
        """A text that two explorers must share for one to be offered the other's stored work."""
        return repr(sorted(self.controls))

    @property
    def permanent_controls(self) -> Mapping[str, Any]:
        """The controls that every state has."""
        return self.controls

    def steps_to_data(self, state: State) -> Any:
        """Return the schedule steps of a state as JSON data, or None if this subject has none."""
        return None

    def state_after(self, steps: Any) -> State:
        """Return a state whose schedule has the steps that `steps_to_data` returned."""
        return self.initial
