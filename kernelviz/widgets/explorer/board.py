"""The board: every part of the explorer that shows the current kernel, laid out and drawn together."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from kernelviz.analysis.inspection import footprint
from kernelviz.analysis.source_map import lines_of_loop
from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.errors import ArgumentError, suggest
from kernelviz.hardware.devices import Device
from kernelviz.scenes.linked import LinkedViews, with_example_sizes
from kernelviz.scenes.listing import Listing, changed_lines, listing_panel, moved_margins
from kernelviz.scenes.nest import nest_listing
from kernelviz.scenes.scene import Panel
from kernelviz.widgets.explorer.code_panes import CodePane, ScriptPane
from kernelviz.widgets.explorer.pictures import Pictures
from kernelviz.widgets.explorer.selecting import carried_over
from kernelviz.widgets.jupyter import ui
from kernelviz.widgets.jupyter.view import OnPick, View
from kernelviz.widgets.jupyter.worker import Worker
from kernelviz.widgets.subjects.subject import State, Subject
from kernelviz.widgets.tabs.compare import CompareTab
from kernelviz.widgets.tabs.limits import LimitsTab
from kernelviz.widgets.tabs.tabs import Tab, TabBar, block_tabs
from kernelviz.widgets.tabs.times import TimesTab

_SHORT_CODE_LINES = 30
_OVERVIEW_CODE_LINES = 100


class Board:
    """The explorer under its toolbar. `show` takes a new kernel, and `draw` sends what has changed to the page."""

    def __init__(
        self,
        subject: Subject,
        worker: Worker,
        on_pick: OnPick,
        executor: Executor | None,
        results: str | os.PathLike[str] | None,
    ) -> None:
        self._subject = subject
        self.code = CodePane(on_pick)
        self._script = ScriptPane(on_pick)
        self.refusal_view = View()
        self.error_view = View()
        self.pictures = Pictures(worker, on_pick)
        self.tab_bar = TabBar(on_pick)
        self.times = TimesTab(worker, executor, results, self.pictures.set_other_findings)
        self.compare = CompareTab(worker, self.times.time_of)
        self._limits = LimitsTab(worker)
        self._block_tabs: list[Tab] = []
        self.python = ""  # the code that rebuilds the kernel
        self._example_sizes = ""
        self.rows = self._layout()

    def _layout(self) -> list[Any]:
        pictures = self.pictures
        messages = [self.refusal_view, self.error_view, pictures.status_view, self.times.status_view]
        side = ui.VBox([*self._subject.rows, self._script.view, *messages, pictures.output.view, pictures.advice_view])
        if not self._subject.rows:
            side.add_class("kv-none")
            self.code.view.add_class("kv-alone")
        return [
            ui.HBox([side.add_class("kv-controls"), self.code.view]).add_class("kv-top"),
            ui.HBox([pictures.launch_view, pictures.tensor_view]).add_class("kv-pictures"),
            self.tab_bar.buttons_view,
            self.tab_bar.page_view,
        ]

    @property
    def views(self) -> LinkedViews:
        """The current kernel with its selection. Raises ArgumentError if there is none."""
        return self.pictures.views

    def show(
        self, kernel: Kernel, schedule: Schedule | None, python: str, device: Device | None, continues_edit: bool
    ) -> None:
        """Take a new kernel, and start the background work on it. `continues_edit` is true within one drag."""
        self.python = python
        given = kernel.call.arguments
        kernel = with_example_sizes(kernel)
        examples = [f"{name} = {value}" for name, value in kernel.call.arguments.items() if name not in given]
        noun = "size" if len(examples) == 1 else "sizes"
        self._example_sizes = f" with the example {noun} {', '.join(examples)}" if examples else ""
        self.pictures.show(kernel, schedule, continues_edit)
        self._limits.show(kernel, device)
        self.compare.show(kernel, device)
        self.times.show(self.runnable_kernel, self.compare.pinned)

    def show_uncompiled(self, kernel: Kernel) -> None:
        """Take a kernel that is still being compiled, of which only the code and the grid are known."""
        self.pictures.show_uncompiled(kernel)
        self.times.show()

    def preview(self, kernel: Kernel, schedule: Schedule, python: str) -> dict[str, Any]:
        """Return the first content of the code's view and the grid's, if this kernel were shown next."""
        kernel = with_example_sizes(kernel)
        selection = carried_over(self.views, kernel, schedule)
        views = LinkedViews(
            kernel, selection, footprint(kernel.call, selection.launch, selection.block), None, schedule
        )
        sources = self.views.kernel.source, kernel.source
        margins = moved_margins(self.pictures.listing().margins, *sources)
        listing = replace(views.listing(changed_lines(*sources)), margins=margins)
        panels = [panel.as_dict() for panel in views.launch_panels()]
        return {
            "kernel": _kernel_id(kernel),
            "code": json.dumps(self.code.content(self._with_example_sizes(listing), python)),
            "grid": json.dumps({**self.pictures.launch_view.content, "panels": panels}),
        }

    def draw(self, state: State, is_stale: bool) -> None:
        """Send the kernel's views to the page. They are dimmed if `is_stale`, when `state` does not build."""
        pictures = self.pictures
        tab_bar = self.tab_bar
        views = pictures.current
        if views is None:
            return
        pictures.set_stale(is_stale)
        if not pictures.is_waiting:  # while a block is simulated, its tabs stay as they were
            self._block_tabs = block_tabs(views)
        times_tab = self.times.tab(self.runnable_kernel, state, self._subject.controls)
        tab_bar.set_tabs([*self._block_tabs, *self._limits.tabs(views), self.compare.tab(), times_tab])
        is_page_waiting = pictures.is_waiting and tab_bar.open in ("memory", "shared tiles", "lanes")
        is_waiting = {
            tab_bar.page_view: is_page_waiting,
            tab_bar.buttons_view: pictures.is_waiting,
            pictures.tensor_view: pictures.is_waiting,
            self.code.view: pictures.is_waiting,
            pictures.launch_view: False,
        }
        # The changes leave together when the block ends, in the reverse order: the grid and the code first.
        with ExitStack() as held:
            for view in is_waiting:
                held.enter_context(view.hold_sync())
                shows_times = view is tab_bar.page_view and tab_bar.open == "times"
                if is_stale and not shows_times:
                    view.state = "stale"
                else:
                    view.state = "waiting" if is_waiting[view] else "current"
            old_code = self.code.view.content
            old_grid = pictures.launch_view.content
            self.code.show(self._with_example_sizes(pictures.listing()), self.python)
            self.code.view.kernel = pictures.launch_view.kernel = _kernel_id(views.kernel)
            pictures.draw(outlines_requests=tab_bar.open in ("memory", "shared tiles"))
            if pictures.launch_view.content != old_grid:
                pictures.launch_view.awaits_code = self.code.view.content != old_code
            if self._block_tabs or not pictures.is_waiting or tab_bar.requested:
                tab_bar.draw(keeps_page=is_page_waiting)
        self._script.show(views)

    def select(self, part: str, value: object) -> None:
        """Change one part of the selection. Selecting a line or a shuffle also opens the tab that shows it."""
        self.pictures.select(part, value)
        if part not in ("line", "step") or value is None:
            return
        views = self.views
        is_tile_call = views.study and any(call.line == views.selection.line for call in views.study.tile_calls)
        if views.selection.step is not None or (is_tile_call and (self.tab_bar.open == "lanes" or not views.requests)):
            self.tab_bar.requested = "lanes"
        elif views.requests and self.tab_bar.open != "shared tiles":
            self.tab_bar.requested = "memory"

    def release(self) -> None:
        """Drop the simulations and the pictures, since a notebook's `Out` keeps a closed explorer alive."""
        self.pictures.release()
        self.compare.release()
        self.tab_bar.tabs = {}
        self._block_tabs = []

    @property
    def runnable_kernel(self) -> Kernel | None:
        """The kernel that is shown, or None if something keeps it from being run."""
        return None if self.pictures.obstacle else self.views.kernel

    def loops_of_selected_line(self) -> list[str]:
        """Return the names of the loops that the selected line comes from, or whose indices it uses."""
        views = self.views
        line = views.selection.line
        if not (views.schedule and line):
            return []
        plan = views.schedule.plan
        return [name for name in plan.loops if line in lines_of_loop(plan, views.kernel.call, name)]

    def panels_of(self, view: str) -> Sequence[Panel]:
        """Return the panels of the view or the tab with this name, for a figure."""
        views = self.views
        makers: dict[str, Callable[[], Sequence[Panel]]] = {
            "code": lambda: [listing_panel(self.pictures.listing())],
            "grid": views.launch_panels,
            "tensors": views.tensor_panels,
        }
        if schedule := views.schedule:
            makers["loops"] = lambda: [listing_panel(nest_listing(schedule, views.selection.loop))]
        if views.script:
            makers["python"] = lambda: [listing_panel(views.written_listing())]
        makers |= {name: tab.panels for name, tab in self.tab_bar.tabs.items()}
        name = str(view).strip().lower()
        if name not in makers:
            raise ArgumentError(f"This kernel has no view {view!r}. {suggest(view, makers, 'views')}")
        return makers[name]()

    def overview(self, is_quick: bool = False) -> list[Sequence[Panel]]:
        """Return rows of panels for a figure of the whole explorer.

        matplotlib is slow to draw text. So if `is_quick`, long code has no colours, and no tab is drawn under it.
        """
        views = self.views
        is_full = not is_quick or views.kernel.source.count("\n") <= _SHORT_CODE_LINES
        detail = views.lane_panels() if is_full else []
        requests = views.requests[:2] if is_full and not detail else []
        if requests:
            detail = views.memory_panels()[: len(requests)]
        listing = views.written_listing() if views.script and views.findings else self.pictures.listing()
        code = listing_panel(listing, _OVERVIEW_CODE_LINES, is_coloured=is_full)
        return [[code], [*views.launch_panels(), *views.tensor_panels(requests=requests)], detail]

    def _with_example_sizes(self, listing: Listing) -> Listing:
        return replace(listing, heading=listing.heading + self._example_sizes)


def _kernel_id(kernel: Kernel) -> str:
    """Return a text by which the page can match a preview with the kernel that Python then shows."""
    return str(hash((kernel.source, *map(str, kernel.launches))))
