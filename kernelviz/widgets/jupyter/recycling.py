"""Widgets that take over the comms of those that a re-run replaces.

JupyterLab holds every comm that was ever opened, with its model, until the page is reloaded. So a page stays the same
size only if running a cell again opens none.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import ipywidgets
import traitlets

STYLING = ("layout", "style")

_spare: dict[str, dict[int, Any]] = {}  # comms by their widget's class, then by when it was opened
_is_sparing = ContextVar("is_sparing", default=False)
_openings = itertools.count()


@contextmanager
def sparing_comms() -> Iterator[None]:
    """Widgets closed in this block leave their comms to the next that open."""
    token = _is_sparing.set(True)
    try:
        yield
    finally:
        _is_sparing.reset(token)


def close_spare_comms() -> None:
    while _spare:
        for comm in _spare.popitem()[1].values():
            comm.close()


class Recycled(ipywidgets.DOMWidget):  # type: ignore[misc]
    """Its layout and style are widgets too, whose views the page never frees, so they are sent only once used."""

    keys: list[str]
    comm: Any

    def open(self) -> None:
        self.keys = [key for key in self.keys if key not in STYLING or self.trait_has_value(key)]
        self._opening = next(_openings)
        # In the same order as before, so that a control shown in another cell keeps its meaning.
        if self.comm is None and (spare := _spare.get(type(self).__name__)):
            self.comm = spare.pop(min(spare))
            self.send_state()
        super().open()

    def close(self) -> None:
        comm = getattr(self, "comm", None)
        if comm is None or not _is_sparing.get() or any(key in self.keys for key in STYLING):
            super().close()
            return
        comm.close = lambda: None  # ipywidgets has no other way to let go of a comm
        super().close()
        del comm.close
        comm.on_msg(None)
        _spare.setdefault(type(self).__name__, {})[self._opening] = comm

    @traitlets.observe(*STYLING, type=traitlets.All)  # type: ignore[arg-type]
    def _send_styling(self, change: Any) -> None:
        if getattr(self, "comm", None) is not None and change["name"] not in self.keys:
            self.keys = [*self.keys, change["name"]]
            self.send_state(change["name"])


def _recycled(stock: type) -> Any:
    return type(stock.__name__, (Recycled, stock), {"__module__": __name__})


HBox, VBox, HTML = map(_recycled, (ipywidgets.HBox, ipywidgets.VBox, ipywidgets.HTML))
Button, Checkbox, Dropdown = map(_recycled, (ipywidgets.Button, ipywidgets.Checkbox, ipywidgets.Dropdown))
Text, IntText, FloatText = map(_recycled, (ipywidgets.Text, ipywidgets.IntText, ipywidgets.FloatText))
IntSlider = _recycled(ipywidgets.IntSlider)
