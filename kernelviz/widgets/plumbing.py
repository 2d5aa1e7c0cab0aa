"""Small things that ipywidgets leaves to us."""

from __future__ import annotations

import html
from collections.abc import Collection
from typing import Any

import ipywidgets


def set_class(widget: Any, name: str, is_on: bool) -> None:
    (widget.add_class if is_on else widget.remove_class)(name)


def text_label(text: str, css_class: str) -> Any:
    """A description is markup in ipywidgets 7, and a Label typesets `$x$`, so names go in an escaped HTML widget."""
    return ipywidgets.HTML(html.escape(text)).add_class(css_class)


def labelled(name: str, *controls: Any) -> Any:
    return ipywidgets.HBox([text_label(name, "kv-knob-name"), *controls]).add_class("kv-knob")


def button(label: str, tip: str, on_click: Any, icon: str = "") -> Any:
    made = ipywidgets.Button(description=label, tooltip=tip, icon=icon).add_class("kv-button")
    made.on_click(lambda _: on_click())
    return made


def is_from_browser(control: Any) -> bool:
    """Whether the change that is being observed came from the page."""
    return bool(getattr(control, "_property_lock", None))


def close_tree(widget: Any, kept: Collection[Any] = ()) -> None:
    """ipywidgets keeps every widget, layout and style registered until each is closed."""
    if isinstance(widget, ipywidgets.Widget) and widget not in kept:
        for part in (*getattr(widget, "children", ()), getattr(widget, "layout", None), getattr(widget, "style", None)):
            close_tree(part, kept)
        widget.close()
