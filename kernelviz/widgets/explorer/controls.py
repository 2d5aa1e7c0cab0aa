"""The explorer's controls by name. Only a user's changes are reported, not those that put them in step with a state."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.widgets.explorer.toolbar import Toolbar
from kernelviz.widgets.jupyter.plumbing import is_from_browser
from kernelviz.widgets.subjects.subject import State, Subject


class Controls:
    """`on_change` takes a control's name, its value, and whether it is being dragged."""

    def __init__(self, subject: Subject, toolbar: Toolbar, on_change: Callable[[str, Any, bool], None]) -> None:
        self.by_name: dict[str, Any] = {}
        self._subject = subject
        self._toolbar = toolbar
        self._on_change = on_change
        self._observers: dict[Any, Callable[..., None]] = {}
        self._is_adjusting = False

    def arrange(self, state: State) -> None:
        with self._adjusting():
            self._subject.arrange(state)
            self.by_name.clear()
            self.by_name.update({**self._subject.controls, **self._toolbar.controls})
            self._observe(self.by_name)
            for name, value in state.values.items():
                if self.by_name[name].value is not value:
                    self.by_name[name].value = value

    def reflect(self, state: State, made: Schedule | Kernel) -> None:
        with self._adjusting():
            self._subject.reflect(state, made)

    def release(self) -> None:
        self._observe({})

    @contextmanager
    def _adjusting(self) -> Iterator[None]:
        self._is_adjusting = True
        try:
            yield
        finally:
            self._is_adjusting = False

    def _observe(self, controls: dict[str, Any]) -> None:
        for control in [control for control in self._observers if control not in controls.values()]:
            control.unobserve(self._observers.pop(control), "value")
        for name, control in controls.items():
            if control not in self._observers:
                self._observers[control] = partial(self._report, name)
                control.observe(self._observers[control], "value")

    def _report(self, name: str, change: Any) -> None:
        control = change["owner"]
        if not self._is_adjusting:
            self._on_change(name, change["new"], is_from_browser(control) and "Slider" in type(control).__name__)
