"""The explorer's controls: those of its subject, and the toolbar's menus and buttons."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kernelviz.hardware.devices import DEVICES
from kernelviz.widgets.jupyter import ui
from kernelviz.widgets.subjects.subject import State, Subject

SHUFFLE_FORMS = {"narrow": "width", "whole warp": "warp"}  # by their labels in the menu
_ANY_GPU = "any"
_ICONS_AND_TIPS = {
    "Undo": ("undo", "Take back the last edit"),
    "Redo": ("repeat", "Make that edit again"),
    "Reset": ("refresh", "Go back to how the explorer opened"),
    "Pin": ("thumb-tack", "Keep this kernel, to compare later ones with it"),
    "Run": ("play", "Check against NumPy and, on a GPU, time it"),
    "Stop": ("stop", "End the work in the background"),
}


class Toolbar:
    """The row above the explorer. `on_press` takes the name of a button."""

    def __init__(self, subject: Subject, device: str | None, shuffle: str, on_press: Callable[[str], None]) -> None:
        self._buttons = {}
        for name, (icon, tip) in _ICONS_AND_TIPS.items():
            self._buttons[name] = ui.Button(description=name, tooltip=tip, icon=icon).add_class("kv-button")
            self._buttons[name].on_click(lambda button: on_press(button.description))
        self._buttons["Run"].button_style = "primary"
        # A function may have knobs with these names.
        self.device_name = "build device" if "device" in subject.controls else "device"
        self.shuffle_name = "build shuffle" if "shuffle" in subject.controls else "shuffle"
        gpus = list(dict.fromkeys([_ANY_GPU, *DEVICES, device or _ANY_GPU]))  # a variant may not be in the table
        self.menus = {self.device_name: ui.Dropdown(options=gpus, value=device or _ANY_GPU)}
        if subject.makes_schedules:
            self.menus[self.shuffle_name] = ui.Dropdown(options=list(SHUFFLE_FORMS.items()), value=shuffle)
        menus = map(ui.labelled, ("GPU", "shuffles"), self.menus.values())
        buttons = list(self._buttons.values())
        groups = [ui.HBox(buttons[:3]), *menus, ui.HBox(buttons[3:]).add_class("kv-end")]
        self.widget = ui.HBox(groups).add_class("kv-toolbar")

    def device_in(self, state: State) -> str | None:
        """Return the name of the GPU that a state builds for, or None for any."""
        name = state.values[self.device_name]
        return None if name == _ANY_GPU else name

    def enable(self, **is_enabled: object) -> None:
        """Enable or disable buttons by their names."""
        for name, value in is_enabled.items():
            self._buttons[name].disabled = not value


class Controls:
    """The subject's controls and the toolbar's menus, by name.

    When the user changes one, `on_change` takes its name, its value, and whether it is being dragged.
    """

    def __init__(self, subject: Subject, toolbar: Toolbar, on_change: Callable[[str, Any, bool], None]) -> None:
        self.by_name: dict[str, Any] = {}  # changed in place, since this is `Explorer.controls`
        self._subject = subject
        self._toolbar = toolbar
        self._on_change = on_change
        self._is_muted = False

    def show(self, state: State) -> None:
        """Make the controls those of `state`, with its values."""
        with self.muted():
            self._subject.prepare_controls(state)
            self.by_name.clear()
            self.by_name.update(self._subject.controls | self._toolbar.menus)
            for control in self.by_name.values():
                control.observe(self._report, "value")  # does nothing if it is observed already
            for name, value in state.values.items():
                if self.by_name[name].value is not value:
                    self.by_name[name].value = value

    @contextmanager
    def muted(self) -> Iterator[None]:
        """Keep the changes that are made in this block from being reported as the user's."""
        self._is_muted = True
        try:
            yield
        finally:
            self._is_muted = False

    def release(self) -> None:
        """Stop observing the controls, since the user's own widgets outlive the explorer."""
        for control in set(self.by_name.values()):
            control.unobserve(self._report, "value")

    def _report(self, change: Any) -> None:
        name = next((name for name, control in self.by_name.items() if control is change["owner"]), None)
        if name is not None and not self._is_muted:
            self._on_change(name, change["new"], ui.is_dragged(change["owner"]))
