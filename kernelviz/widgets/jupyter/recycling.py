"""Closing widgets, and passing their comms to the widgets that replace them when a cell runs again.

A comm is a widget's channel to the page. JupyterLab holds every comm that was ever opened, with its model, until the
page is reloaded. So a page stays the same size only if running a cell again opens no new ones.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import ipywidgets
import traitlets

_STYLING = ("layout", "style")

_spare_comms: dict[str, dict[int, Any]] = {}  # by the name of their widget's class, then by its serial number
_keeps_comms = ContextVar("keeps_comms", default=False)
_serial_numbers = itertools.count()


@contextmanager
def keeping_comms() -> Iterator[None]:
    """Keep the comms of the widgets that are closed in this block, for the next widgets that open."""
    token = _keeps_comms.set(True)
    try:
        yield
    finally:
        _keeps_comms.reset(token)


def close_spare_comms() -> None:
    """Close the kept comms that no new widget has taken."""
    while _spare_comms:
        _, comms = _spare_comms.popitem()
        for comm in comms.values():
            comm.close()


class Recycled(ipywidgets.DOMWidget):  # type: ignore[misc]
    """A mixin for a widget that opens on a spare comm if there is one.

    A layout or a style is a widget too, whose views the page never frees. So each is sent only once it is used.
    """

    keys: list[str]
    comm: Any

    def open(self) -> None:
        self.keys = [key for key in self.keys if key not in _STYLING or self.trait_has_value(key)]
        self._serial_number = next(_serial_numbers)
        # Comms are reused in their first order, so that a control shown in another cell keeps its meaning.
        spare = _spare_comms.get(type(self).__name__)
        if self.comm is None and spare:
            self.comm = spare.pop(min(spare))
            self.send_state()
        super().open()

    def close(self) -> None:
        comm = getattr(self, "comm", None)
        if comm is None or not _keeps_comms.get() or any(key in self.keys for key in _STYLING):
            super().close()
            return
        comm.close = lambda: None  # ipywidgets has no other way to detach a comm without closing it
        super().close()
        del comm.close
        comm.on_msg(None)
        _spare_comms.setdefault(type(self).__name__, {})[self._serial_number] = comm

    @traitlets.observe(*_STYLING, type=traitlets.All)  # type: ignore[arg-type]
    def _send_styling(self, change: Any) -> None:
        if getattr(self, "comm", None) is not None and change["name"] not in self.keys:
            self.keys = [*self.keys, change["name"]]
            self.send_state(change["name"])


def widgets_in(widget: Any, excluded: Collection[Any] = ()) -> Iterator[Any]:
    """Yield the open widgets inside `widget`, with their layouts and styles, and then `widget` itself."""
    if isinstance(widget, ipywidgets.Widget) and widget.comm is not None and widget not in excluded:
        styling = [getattr(widget, name) for name in _STYLING if name in widget.keys]
        for part in (*getattr(widget, "children", ()), *styling):
            yield from widgets_in(part, excluded)
        yield widget


def close_tree(widget: Any, excluded: Collection[Any] = ()) -> None:
    """Close a widget and those inside it. ipywidgets keeps each one registered until it is closed itself."""
    for part in widgets_in(widget, excluded):
        part.close()
