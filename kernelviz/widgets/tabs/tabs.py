"""The row of tabs under the pictures, and the tabs that show the selected block's simulation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from kernelviz.analysis.inspection import BlockStudy
from kernelviz.errors import counted
from kernelviz.hardware.warp import WARP_SIZE
from kernelviz.scenes.linked import LinkedViews
from kernelviz.scenes.memory import unit_of
from kernelviz.scenes.scene import Panel
from kernelviz.scenes.traffic import waste
from kernelviz.sim.record.shuffle_log import MAX_LOGGED_SHUFFLES
from kernelviz.widgets.jupyter.view import ButtonGroups, OnPick, Tone, View, ViewButton


class TabPage(NamedTuple):
    """What a tab shows when it is open, as the arguments of `View.show`."""

    panels: Sequence[Panel] = ()
    buttons: ButtonGroups = ()
    message: str = ""
    tone: Tone = "plain"


class Tab(NamedTuple):
    name: str
    page: Callable[[], TabPage]  # a function, since only the open tab is drawn
    summary: str = ""  # shown beside the name
    is_alert: bool = False

    def panels(self) -> Sequence[Panel]:
        """Return the tab's panels for a figure. A tab that has none gives one with its message."""
        page = self.page()
        return page.panels or [Panel(self.name.capitalize(), page.message, 600)]


class TabBar:
    """The tabs' buttons, and the page of the open tab."""

    def __init__(self, on_pick: OnPick) -> None:
        self.buttons_view = View("kv-tabs", on_pick)
        self.page_view = View("kv-detail", on_pick)
        self.tabs: dict[str, Tab] = {}
        self.requested = ""  # the tab that the user last asked for, which this kernel may lack
        self.open = ""
        self._drawn = ""

    def set_tabs(self, tabs: Sequence[Tab]) -> None:
        """Replace the tabs, and decide which one is open. This draws nothing."""
        self.tabs = {tab.name: tab for tab in tabs}
        self.open = next(name for name in (self.requested, "lanes", "memory", *self.tabs) if name in self.tabs)

    def draw(self, keeps_page: bool) -> None:
        """Draw the buttons and the open page. With `keeps_page`, a page that is already shown stays as it is."""
        buttons = [
            ViewButton(
                name.capitalize(), f"tab {name}", is_on=name == self.open, detail=tab.summary, is_alert=tab.is_alert
            )
            for name, tab in self.tabs.items()
        ]
        self.buttons_view.show(buttons=[("", buttons)])
        if not keeps_page or self._drawn != self.open:
            self.page_view.show(*self.tabs[self.open].page())
        self._drawn = self.open


def block_tabs(views: LinkedViews) -> list[Tab]:
    """Return those of the Memory, Shared tiles, Copies and Lanes tabs that the selected block has anything for."""
    study = views.study
    if not study:
        return []
    tabs = [Tab("memory", lambda: TabPage(views.memory_panels()), *_memory_summary(study))]
    if any(access.space == "shared" for access in views.touches):
        tabs.append(Tab("shared tiles", lambda: TabPage(views.tensor_panels(True, views.requests))))
    if study.copies and study.copies.events:
        summary = "read before its wait" if study.copies.has_early_read else ""
        tabs.append(Tab("copies", lambda: TabPage(views.pipeline_panels()), summary, bool(summary)))
    if study.shuffles:
        summary = counted(len(views.warp_steps), "shuffle")
        if len(study.shuffles) >= MAX_LOGGED_SHUFFLES or not study.is_complete:
            summary = f"at least {summary}"
        tabs.append(Tab("lanes", partial(_shuffles_page, views), summary))
    elif study.tile_calls:
        tabs.append(Tab("lanes", lambda: TabPage(views.lane_panels()), "tensor-core fragments"))
    return tabs


def _memory_summary(study: BlockStudy) -> tuple[str, bool]:
    """Return a few words on the block's most wasteful request, and whether they are an alert."""
    totals = study.totals.values()
    if not totals:
        return "", False
    if all(total.worst and total.worst.addresses.count(-1) == WARP_SIZE - 1 for total in totals):
        return "one lane at a time", True
    total = max(totals, key=waste)
    request = total.worst
    if not request or waste(total) <= 1:
        return "nothing extra", False
    return f"{counted(request.cost, unit_of(request.site.space))} where {request.least_cost} would do", True


def _shuffles_page(views: LinkedViews) -> TabPage:
    step = views.selection.step
    count = len(views.warp_steps)
    player = [
        ViewButton("Play", "play", "Go through the shuffles one at a time.", is_refused=not count),
        ViewButton("Back", "step previous", is_refused=step == 0 or not count),
        ViewButton("Step", "step next", is_refused=step == count - 1 or not count),
        ViewButton("Show all", "step all", is_refused=step is None),
    ]
    return TabPage(views.lane_panels(), [("", player)])
