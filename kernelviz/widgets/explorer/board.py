"""Everything in the explorer that shows the current kernel, kept in step with one selection."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from kernelviz.analysis.inspection import footprint
from kernelviz.analysis.source_map import launch_of_line, lines_of_loop
from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.errors import ArgumentError, suggest
from kernelviz.hardware.devices import Device
from kernelviz.scenes.linked import LinkedViews, with_example_sizes
from kernelviz.scenes.listing import Listing, changed_lines, listing_panel, moved_margins
from kernelviz.scenes.nest import nest_listing
from kernelviz.scenes.scene import Panel
from kernelviz.scenes.selection import Selection
from kernelviz.widgets.explorer.code_pane import CodePane
from kernelviz.widgets.explorer.pictures import Pictures
from kernelviz.widgets.explorer.selecting import carried_over
from kernelviz.widgets.jupyter.view import panels_content, picked_line
from kernelviz.widgets.jupyter.worker import Worker
from kernelviz.widgets.subjects.subject import State
from kernelviz.widgets.tabs.hardware_use import HardwareUse
from kernelviz.widgets.tabs.pinning import Pinning
from kernelviz.widgets.tabs.tabs import Tab, Tabs
from kernelviz.widgets.tabs.times import Times

_SHORT_LINES = 30
_STILL_LINES = 100
_FOLLOW_THE_BLOCK = ("memory", "shared tiles", "lanes")


def _name_of(kernel: Kernel) -> str:
    return str(hash((kernel.source, *map(str, kernel.launches))))


class Board:
    """`on_change` is called, under the worker's lock, when background work has more to show."""

    def __init__(
        self,
        worker: Worker,
        on_pick: Callable[[str, str], None],
        on_change: Callable[[], None],
        executor: Executor | None,
        results: str | os.PathLike[str] | None,
    ) -> None:
        self.code = CodePane(on_pick)
        self.tabs = Tabs(on_pick)
        self.pictures = Pictures(worker, on_pick, on_change)
        self.times = Times(worker, executor, results, self.pictures.mark_findings, on_change)
        self.pinning = Pinning(worker, on_change, self.times.time_of)
        self._hardware = HardwareUse(worker, on_change)
        self.python = ""  # what rebuilds the kernel
        self._example_sizes = ""
        self._tabs: list[Tab] = []
        self._block_tabs: list[Tab] = []

    @property
    def views(self) -> LinkedViews:
        if self.pictures.views is None:
            raise ArgumentError("The explorer shows no kernel: it is closed, or its `error` says why none was built.")
        return self.pictures.views

    def show(
        self, kernel: Kernel, schedule: Schedule | None, python: str, device: Device | None, continues_edit: bool
    ) -> None:
        self.python = python
        given = kernel.call.arguments
        kernel = with_example_sizes(kernel)
        examples = [f"{name} = {value}" for name, value in kernel.call.arguments.items() if name not in given]
        self._example_sizes = bool(examples) * f"with the example size{'s' * (len(examples) > 1)} {', '.join(examples)}"
        self.pictures.show(kernel, schedule, continues_edit)
        self._hardware.show(kernel, device)
        self.pinning.show(kernel, device)
        self.times.show(self._runnable, self.pinning.pinned)

    def preview(self, kernel: Kernel, schedule: Schedule, python: str) -> dict[str, Any]:
        """Return what the code's view and the grid's would first hold if this kernel were shown next."""
        old = self.views
        kernel = with_example_sizes(kernel)
        selection = carried_over(old, LinkedViews(kernel, Selection(), schedule=schedule))
        written = footprint(kernel.call, selection.launch, selection.block)
        views = LinkedViews(kernel, selection, written, schedule=schedule)
        sources = old.kernel.source, kernel.source
        moved = moved_margins(self.pictures.listing().margins, *sources)
        listing = replace(views.listing(changed_lines(*sources)), margins=moved)
        return {
            "kernel": _name_of(kernel),
            "code": json.dumps(self.code.content(self._with_heading(listing), python)),
            "grid": json.dumps({**self.pictures.launch_view.content, **panels_content(views.launch_panels())}),
        }

    def _with_heading(self, listing: Listing) -> Listing:
        return replace(listing, heading=f"{listing.heading} {self._example_sizes}".strip())

    def show_outline(self, kernel: Kernel) -> None:
        """The code and the grid of a kernel that is still being compiled."""
        self.pictures.show_outline(kernel)
        self.times.show()

    def draw(self, state: State, sweepable: Sequence[str], is_stale: bool) -> None:
        pictures = self.pictures
        waiting = "waiting" if self.pictures.is_waiting else "current"
        if (views := pictures.views) is None:
            return
        pictures.set_stale(is_stale)
        # While a block is simulated, its tabs stay as they were, dimmed.
        self._block_tabs = self._block_tabs if pictures.is_waiting else pictures.tabs()
        own_time = self.times.tabs(self._runnable, state, sweepable)
        self._tabs = [*self._block_tabs, *self._hardware.tabs(views), *self.pinning.tabs(), *own_time]
        names = [tab.name for tab in self._tabs]
        usual = "lanes" if "lanes" in names else "memory"
        is_open = self.tabs.choose(names, usual)
        states = {
            pictures.launch_view: "current",
            self.code.view: waiting,
            pictures.tensor_view: waiting,
            self.tabs.bar: waiting,
            self.tabs.detail: waiting if is_open in _FOLLOW_THE_BLOCK else "current",
        }
        # Held, the changes leave together, the grid and the code first.
        with ExitStack() as held:
            for view, own in reversed(states.items()):
                held.enter_context(view.hold_sync())
                view.state = "stale" if is_stale and not (view is self.tabs.detail and is_open == "times") else own
            listing = pictures.listing()
            shown = (self.code.view.content, pictures.launch_view.content)
            self.code.show(self._with_heading(listing), self.python)
            self.code.view.kernel = pictures.launch_view.kernel = _name_of(views.kernel)
            pictures.draw(shows_requests=is_open in ("memory", "shared tiles"))
            if pictures.launch_view.content != shown[1]:
                pictures.launch_view.awaits_code = self.code.view.content != shown[0]
            if self._block_tabs or not pictures.is_waiting or self.tabs.wanted:
                self.tabs.show(self._tabs, keeps_page=pictures.is_waiting and is_open in _FOLLOW_THE_BLOCK)

    def forget(self) -> None:
        """Let go of the simulations and pictures: a notebook's `Out` keeps a closed explorer."""
        self.pictures.forget()
        self.pinning.forget()
        self._tabs = self._block_tabs = []

    def select(self, part: str, value: object) -> None:
        """A line or a step also opens the tab that shows it."""
        self.pictures.select(part, value)
        views = self.views
        if part in ("line", "step") and value is not None:
            calls = views.study.tile_calls if views.study else ()
            is_tile_call = any(call.line == views.selection.line for call in calls)
            if views.selection.step is not None or (is_tile_call and (self.tabs.open == "lanes" or not views.requests)):
                self.tabs.wanted = "lanes"
            elif views.requests and self.tabs.open != "shared tiles":
                self.tabs.wanted = "memory"

    def pick(self, what: str, which: str) -> None:
        """A second click on what is chosen lets it go."""
        views = self.views
        now = views.selection
        match what:
            case "launch" | "block":
                self.select(what, int(which))
            case "warp" | "thread":
                is_chosen = int(which) == getattr(now, what) and (what == "thread" or now.thread is None)
                self.select(what, None if is_chosen else int(which))
            case "line" if not self.code.shows_python:
                line = picked_line(which, now.line, range(1, len(views.kernel.source.splitlines()) + 1))
                if line:
                    self.select("line", None if line == now.line else line)
            case "element":
                name, _, index = which.rpartition(" ")
                element = (name, int(index))
                self.select(*(("thread", None) if element == now.element else ("element", element)))
            case "finding":
                self._go_to_finding(int(which))
            case "step" if views.warp_steps:
                self._step(which, now.step, len(views.warp_steps))
            case "clear":
                for part in ("loop", "thread", "line", "step"):
                    self.select(part, None)
            case "tab":
                self.tabs.wanted = which
            case "show":
                self.code.shows_python = which == "python"

    def loops_on_line(self) -> list[str]:
        """Those that the chosen line uses."""
        views = self.pictures.views
        if not (views and views.schedule and (line := views.selection.line)):
            return []
        plan = views.schedule.plan
        return [name for name in plan.loops if line in lines_of_loop(plan, views.kernel.call, name)]

    def panels_of(self, view: str) -> Sequence[Panel]:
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
        makers |= {tab.name: tab.panels for tab in self._tabs}
        if not (make := makers.get(str(view).strip().lower())):
            raise ArgumentError(f"This kernel has no view {view!r}. {suggest(view, makers, 'views')}")
        return make()

    def still_picture(self, is_quick: bool = False) -> list[Sequence[Panel]]:
        """matplotlib is slow at text, and a cell waits for its picture. So a quick one of long code is plainer."""
        views = self.views
        is_full = not is_quick or views.kernel.source.count("\n") <= _SHORT_LINES
        requests = views.requests[:2] if is_full and not views.lane_panels() else []
        detail = views.memory_panels()[: len(requests)] if requests else views.lane_panels() if is_full else []
        listing = views.written_listing() if views.script and views.findings else self.pictures.listing()
        code = listing_panel(listing, _STILL_LINES, is_coloured=is_full)
        return [[code], [*views.launch_panels(), *views.tensor_panels(requests=requests)], detail]

    @property
    def _runnable(self) -> Kernel | None:
        return None if self.pictures.obstacle else self.views.kernel

    def _go_to_finding(self, line: int) -> None:
        for finding in self.views.findings:
            if line in (finding.line, finding.other_line) and finding.threads:
                block, thread = finding.threads[0 if line == finding.line else -1]
                if (position := launch_of_line(self.views.kernel.call, line)) is not None:
                    self.select("launch", position)
                if block < self.views.launch.blocks and thread < self.views.launch.threads:
                    self.select("block", block)
                    self.select("thread", thread)
                return

    def _step(self, which: str, current: int | None, count: int) -> None:
        following = 0 if current is None else current + 1
        targets = {
            "play": following % count,
            "next": min(following, count - 1),
            "previous": max((count if current is None else current) - 1, 0),
            "all": None,
        }
        self.select("step", targets[which] if which in targets else min(int(which), count - 1))
