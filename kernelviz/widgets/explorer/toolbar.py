"""The row of buttons above the explorer, with the GPU and the shuffle form."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

from kernelviz.hardware.devices import DEVICES
from kernelviz.widgets.jupyter import recycling
from kernelviz.widgets.jupyter.plumbing import button, labelled

SHUFFLE_FORMS = {"narrow": "width", "whole warp": "warp"}
_ANY = "any"
_BUTTONS = {
    "Undo": ("undo", "Take back the last edit"),
    "Redo": ("repeat", "Make that edit again"),
    "Reset": ("refresh", "Go back to how it opened"),
    "Pin": ("thumb-tack", "Keep this kernel, to compare later ones with it"),
    "Run": ("play", "Check against NumPy and, on a GPU, time it"),
    "Stop": ("stop", "End the work in the background"),
}


class Toolbar:
    """`taken` are the names of the subject's own controls, which come first."""

    def __init__(
        self, actions: Mapping[str, Callable[[], None]], device: str | None, shuffle: str | None, taken: Collection[str]
    ) -> None:
        self.buttons = {name: button(name, tip, actions[name], icon) for name, (icon, tip) in _BUTTONS.items()}
        self.buttons["Run"].button_style = "primary"
        self.device_name, self.shuffle_name = (f"{'build ' * (name in taken)}{name}" for name in ("device", "shuffle"))
        gpus = list(dict.fromkeys([_ANY, *DEVICES, device or _ANY]))  # a variant of a GPU may not be in the table
        self.controls: dict[str, Any] = {self.device_name: recycling.Dropdown(options=gpus, value=device or _ANY)}
        choices = [labelled("GPU", self.controls[self.device_name])]
        if shuffle:
            self.controls[self.shuffle_name] = recycling.Dropdown(options=list(SHUFFLE_FORMS.items()), value=shuffle)
            choices.append(labelled("shuffles", self.controls[self.shuffle_name]))
        first, last = list(self.buttons.values())[:3], list(self.buttons.values())[3:]
        groups = [recycling.HBox(first), *choices, recycling.HBox(last).add_class("kv-end")]
        self.widget = recycling.HBox(groups).add_class("kv-toolbar")

    def device_in(self, values: Mapping[str, Any]) -> str | None:
        return None if values[self.device_name] == _ANY else values[self.device_name]

    def enable(self, **is_enabled: object) -> None:
        for name, value in is_enabled.items():
            self.buttons[name].disabled = not value
