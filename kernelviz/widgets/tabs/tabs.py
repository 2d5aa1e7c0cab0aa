"""The tabs under the pictures. Only the open one is drawn."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from kernelviz.scenes.scene import Panel
from kernelviz.widgets.jupyter.view import Button, ButtonGroups, Tone, View


class Page(NamedTuple):
    panels: Sequence[Panel] = ()
    buttons: ButtonGroups = ()
    message: str = ""
    tone: Tone = "plain"


class Tab(NamedTuple):
    name: str
    page: Callable[[], Page]
    summary: str = ""  # beside the name
    is_alert: bool = False

    def panels(self) -> Sequence[Panel]:
        page = self.page()
        return page.panels or [Panel(self.name.capitalize(), page.message, 600)]


class Tabs:
    def __init__(self, on_pick: Callable[[str, str], None]) -> None:
        self.bar = View("kv-tabs", on_pick)
        self.detail = View("kv-detail", on_pick)
        self.wanted: str | None = None
        self.open = self._drawn = ""

    def choose(self, names: Sequence[str], usual: str) -> str:
        """The wanted tab is open if it is among `names`, and otherwise the usual one."""
        self.open = next(name for name in (self.wanted or "", usual, names[0]) if name in names)
        return self.open

    def show(self, tabs: Sequence[Tab], keeps_page: bool) -> None:
        buttons = [
            Button(
                tab.name.capitalize(), f"tab {tab.name}", "", tab.name == self.open, False, tab.summary, tab.is_alert
            )
            for tab in tabs
        ]
        self.bar.show(buttons=[("", buttons)])
        if not keeps_page or self._drawn != self.open:
            self.detail.show(*next(tab for tab in tabs if tab.name == self.open).page())
        self._drawn = self.open
