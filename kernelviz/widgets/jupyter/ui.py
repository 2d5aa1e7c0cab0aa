"""The ipywidgets that the explorers are made of, and helpers to build and inspect them."""

from __future__ import annotations

import html
from collections.abc import Mapping
from typing import Any

import ipywidgets

from kernelviz.widgets.jupyter.recycling import Recycled


def _recycled(widget_class: type) -> Any:
    return type(widget_class.__name__, (Recycled, widget_class), {"__module__": __name__})


Button = _recycled(ipywidgets.Button)
Checkbox = _recycled(ipywidgets.Checkbox)
Dropdown = _recycled(ipywidgets.Dropdown)
FloatText = _recycled(ipywidgets.FloatText)
HBox = _recycled(ipywidgets.HBox)
HTML = _recycled(ipywidgets.HTML)
IntSlider = _recycled(ipywidgets.IntSlider)
IntText = _recycled(ipywidgets.IntText)
Text = _recycled(ipywidgets.Text)
VBox = _recycled(ipywidgets.VBox)


def set_class(widget: Any, name: str, is_on: bool) -> None:
    """Add or remove one of a widget's CSS classes."""
    (widget.add_class if is_on else widget.remove_class)(name)


def label(text: str, css_class: str) -> Any:
    """Return a widget that shows `text` as it is."""
    # A description is markup in ipywidgets 7, and a Label would typeset `$x$`.
    return HTML(html.escape(text)).add_class(css_class)


def labelled(name: str, *controls: Any) -> Any:
    """Return a row that has `name` followed by the controls."""
    return HBox([label(name, "kv-knob-name"), *controls]).add_class("kv-knob")


def set_note(note: Any, text: str, is_warning: bool) -> None:
    """Set the text of a label under a control. A warning is amber."""
    note.value = html.escape(text)
    set_class(note, "kv-stays", is_warning)


def choices_of(control: Any) -> list[tuple[str, Any]]:
    """Return the label and the value of each choice of a dropdown or the like. Other controls have none."""
    options = control.options if hasattr(control, "label") else ()  # a Combobox's options are only suggestions
    if isinstance(options, Mapping):
        options = options.items()
    if all(isinstance(option, list | tuple) and len(option) == 2 for option in options):
        return [(str(name), value) for name, value in options]
    return [(str(value), value) for value in options]


def is_dragged(control: Any) -> bool:
    """Return whether the change that is being observed is a move of a slider on the page."""
    # ipywidgets sets this while it applies a change from the page, and has no public way to tell.
    return bool(getattr(control, "_property_lock", None)) and "Slider" in type(control).__name__
