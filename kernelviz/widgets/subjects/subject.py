"""What the explorer is opened on: something with controls, which makes a kernel from their values."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule


class State(NamedTuple):
    """Everything that undo restores."""

    values: Mapping[str, Any]  # by control
    form: Any = None  # what the values are filled into, where an edit can change that

    def is_like(self, other: State) -> bool:
        """A knob's value may be anything, an array too, so only plain ones are compared."""
        pairs = ((value, other.values.get(name, other)) for name, value in self.values.items())
        is_same = all(a is b or (isinstance(a, int | float | str | tuple) and repr(a) == repr(b)) for a, b in pairs)
        return is_same and self.form is other.form and len(self.values) == len(other.values)


class Subject:
    """A fixed kernel. Subclasses have controls.

    `changed` and `make` touch no widget, so that a sweep can call them in the background.
    """

    builds = False  # whether the shuffle form matters
    has_side = False  # whether something stands beside the code even if it has no rows

    def __init__(self, kernel: Kernel | None = None) -> None:
        self._kernel = kernel
        self.first = State({})
        self.controls: dict[str, Any] = {}
        self.rows: list[Any] = []
        self.borrowed: list[Any] = []  # the user's own widgets, which outlive the explorer
        self.choose_loop: Callable[[str], None] = lambda name: None

    @property
    def outline_text(self) -> str:
        """What another explorer must have in common with this one, for their stored work to be of use to each other."""
        return repr(sorted(self.controls))

    @property
    def lasting_controls(self) -> Mapping[str, Any]:
        """The controls that every state has."""
        return self.controls

    def steps_data(self, state: State) -> Any:
        """Return a state's form as JSON data."""
        return None

    def state_after(self, steps: Any) -> State:
        """Return a state with the form that `steps_data` gave."""
        return self.first

    def changed(self, state: State, name: str, value: Any) -> State:
        """With one control changed, and those that must follow it."""
        return state._replace(values={**state.values, name: value})

    def make(self, state: State, device: str | None) -> Schedule | Kernel:
        assert self._kernel is not None
        return self._kernel

    def must_compile(self, built: State, wanted: State) -> bool:
        """Whether `make` would wait for NVRTC, so that `outline` should be shown first."""
        return False

    def outline(self, state: State, device: str | None) -> Kernel:
        """The kernel's source and launches alone."""
        raise NotImplementedError

    def arrange(self, state: State) -> None:
        """Make `controls` those that the state has."""

    def reflect(self, state: State, made: Schedule | Kernel) -> None:
        """Show what follows from the controls, such as extents that are worked out."""

    def mark_loops(self, chosen: str | None, lit: Collection[str]) -> None:
        """`lit` loops are used by the chosen line."""
