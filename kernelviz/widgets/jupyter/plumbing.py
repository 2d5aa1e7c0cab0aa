"""Small things that ipywidgets leaves to us."""

from __future__ import annotations

import html
from collections.abc import Collection, Iterator
from typing import Any

import ipywidgets

from kernelviz.widgets.jupyter import recycling


def set_class(widget: Any, name: str, is_on: bool) -> None:
    (widget.add_class if is_on else widget.remove_class)(name)


def text_label(text: str, css_class: str) -> Any:
    """A description is markup in ipywidgets 7, and a Label typesets `$x$`, so names go in an escaped HTML widget."""
    return recycling.HTML(html.escape(text)).add_class(css_class)


def labelled(name: str, *controls: Any) -> Any:
    return recycling.HBox([text_label(name, "kv-knob-name"), *controls]).add_class("kv-knob")


def button(label: str, tip: str, on_click: Any, icon: str = "") -> Any:
    made = recycling.Button(description=label, tooltip=tip, icon=icon).add_class("kv-button")
    made.on_click(lambda _: on_click())
    return made


def is_from_browser(control: Any) -> bool:
    """Whether the change that is being observed came from the page."""
    return bool(getattr(control, "_property_lock", None))


def parts_of(widget: Any) -> list[Any]:
    styling = [getattr(widget, name) for name in recycling.STYLING if name in widget.keys]
    return [*getattr(widget, "children", ()), *styling]


def tree_of(widget: Any, kept: Collection[Any] = ()) -> Iterator[Any]:
    """The open widgets in it, then itself."""
    if isinstance(widget, ipywidgets.Widget) and widget.comm is not None and widget not in kept:
        for part in parts_of(widget):
            yield from tree_of(part, kept)
        yield widget


def close_tree(widget: Any, kept: Collection[Any] = ()) -> None:
    """ipywidgets keeps every widget, layout and style registered until each is closed."""
    for part in tree_of(widget, kept):
        part.close()
