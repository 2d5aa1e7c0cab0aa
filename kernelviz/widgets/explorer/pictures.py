"""The linked views of the current kernel. The code and the grid follow a control at once, and the rest behind them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from kernelviz.analysis import inspection
from kernelviz.analysis.inspection import BlockStudy
from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.errors import counted
from kernelviz.hardware.warp import WARP_SIZE
from kernelviz.run.sampling import LONG_BUDGET, QUICK_BUDGET
from kernelviz.scenes.linked import LinkedViews
from kernelviz.scenes.listing import Listing, changed_lines, moved_margins
from kernelviz.scenes.memory import unit_of
from kernelviz.scenes.selection import Selection
from kernelviz.scenes.traffic import MarginNote, waste
from kernelviz.sim.machine.findings import Finding
from kernelviz.sim.machine.lanes import coordinates_text
from kernelviz.sim.record.print_log import PrintCall
from kernelviz.sim.record.shuffle_log import MAX_LOGGED_SHUFFLES
from kernelviz.widgets.advice import advice_on_values, worded_for
from kernelviz.widgets.explorer.selecting import carried_over, selected
from kernelviz.widgets.jupyter import recycling
from kernelviz.widgets.jupyter.view import Button, Tone, View
from kernelviz.widgets.jupyter.worker import Job, Result, Worker
from kernelviz.widgets.tabs.output_pane import OutputPane
from kernelviz.widgets.tabs.tabs import Page, Tab
from kernelviz.widgets.tabs.value_check import ValueCheck, ValueVerdict

_QUIET_SECONDS = 0.15  # long enough for the code and the grid to be painted, and for a drag to move on


class _Note(NamedTuple):
    """About the chosen block."""

    text: str
    tone: Tone = "plain"
    gives_way: bool = False  # to a verdict on the values that is not green


class Pictures:
    """`on_change` is called when the views have more to show."""

    def __init__(self, worker: Worker, on_pick: Callable[[str, str], None], on_change: Callable[[], None]) -> None:
        self._worker = worker
        self._on_change = on_change
        self.launch_view = View("", on_pick)
        self.tensor_view = View("", on_pick)
        self.note_view = View()
        self._advice_view = View("kv-advice")
        self._output = OutputPane(on_pick)
        self.side_views = [self._output.view, self._advice_view]  # under the notes
        self._values = ValueCheck(worker, self._take_verdict)
        self._note = _Note("")
        self._printed: dict[int, Sequence[PrintCall] | None] = {}  # by all the blocks of a launch
        self._is_stale = False
        self.widget = recycling.HBox([self.launch_view, self.tensor_view]).add_class("kv-pictures")
        self.views: LinkedViews | None = None
        self.is_waiting = self._is_simulating = False  # for the block's first result, and for a run that may be long
        self.obstacle: str | None = None  # to simulating or running the kernel
        self._run_findings: Sequence[Finding] = ()
        self._edited_from = ""
        self._drawn: object = None
        self._old_margins: Mapping[int, Sequence[MarginNote]] = {}

    @property
    def is_busy(self) -> bool:
        return self._is_simulating or self._values.is_busy

    def show(self, kernel: Kernel, schedule: Schedule | None, continues_edit: bool) -> None:
        views = self._after_edit(kernel, schedule, continues_edit)
        is_checked = inspection.needs_simulation(kernel.call) and not inspection.obstacle(kernel.call)
        self._values.show(kernel if is_checked else None)
        self._visit(views)

    def show_outline(self, kernel: Kernel) -> None:
        self._worker.cancel("block")
        self._values.show(None)
        self._set_study(self._after_edit(kernel, None, continues_edit=False), None)
        self.is_waiting = True
        self._is_simulating = False
        self.obstacle = "Compiling…"
        self._say(_Note(self.obstacle))

    def set_stale(self, is_stale: bool) -> None:
        """While the controls do not build, nothing is said: a verdict would seem to be about them."""
        if is_stale != self._is_stale:
            self._is_stale = is_stale
            self._say(self._note)

    def _after_edit(self, kernel: Kernel, schedule: Schedule | None, continues_edit: bool) -> LinkedViews:
        old, new = self.views, LinkedViews(kernel, Selection(), schedule=schedule)
        source = old.kernel.source if old else kernel.source
        self._edited_from = self._edited_from if continues_edit and old else source
        # The old margins stay, dimmed, so that the lines do not jump when the new ones come.
        margins = self._old_margins if self.is_waiting or not old else old.listing().margins
        self._old_margins = moved_margins(margins, source, kernel.source)
        self._run_findings = ()
        self._printed = {}
        return replace(new, selection=carried_over(old, new))

    def select(self, part: str, value: Any) -> None:
        assert self.views
        was = self.views.selection
        now = selected(self.views, part, value)
        is_unstudied = part == "block" and not self.views.study
        if is_unstudied or (now.launch, now.block) != (was.launch, was.block):
            self._old_margins = {}
            self._visit(replace(self.views, selection=now))
        else:
            self.views = replace(self.views, selection=now)

    def mark_findings(self, findings: Sequence[Finding]) -> None:
        """Those of a Run, beside the chosen block's own."""
        assert self.views
        self._run_findings = findings
        self._set_study(self.views, self.views.study)

    def stop(self) -> None:
        self._values.stop()
        if self._worker.cancel("block") and (self.is_waiting or self._is_simulating):
            self._settle("Stopped. Click a block to simulate it.")
        else:
            self._say(self._note)

    def forget(self) -> None:
        self.views = self._drawn = None
        self._printed = {}
        self._output.forget()

    def listing(self) -> Listing:
        assert self.views
        listing = self.views.listing(changed_lines(self._edited_from, self.views.kernel.source))
        return replace(listing, margins=self._old_margins) if self.is_waiting else listing

    def draw(self, shows_requests: bool) -> None:
        assert self.views
        self._output.view.state = self.tensor_view.state
        if not self.is_waiting:
            self._output.show(self.views, self._printed.get(self.views.selection.launch))
        if self._drawn == (drawn := (self.views, shows_requests, self.is_waiting)):
            return
        self._drawn = drawn
        names = [launch.name for launch in self.views.kernel.launches]
        chosen = self.views.selection.launch
        launches = [Button(name, f"launch {position}", is_on=position == chosen) for position, name in enumerate(names)]
        self.launch_view.show(self.views.launch_panels(), [("launch", launches)] * (len(names) > 1))
        if not self.is_waiting:
            self.tensor_view.show(self.views.tensor_panels(requests=self.views.requests if shows_requests else ()))

    def tabs(self) -> list[Tab]:
        views = self.views
        if not (views and views.study):
            return []
        tabs = [Tab("memory", lambda: Page(views.memory_panels()), *_memory_summary(views.study))]
        if any(one.space == "shared" for one in views.touches):
            tabs.append(Tab("shared tiles", lambda: Page(views.tensor_panels(True, views.requests))))
        if (copies := views.study.copies) and copies.events:
            summary = "read before its wait" * copies.has_early_read
            tabs.append(Tab("copies", lambda: Page(views.pipeline_panels()), summary, copies.has_early_read))
        if views.study.shuffles:
            page = partial(_lane_page, views)
            more = "at least " * (len(views.study.shuffles) >= MAX_LOGGED_SHUFFLES or not views.study.is_complete)
            tabs.append(Tab("lanes", page, more + counted(len(views.warp_steps), "shuffle")))
        elif views.study.tile_calls:
            tabs.append(Tab("lanes", lambda: Page(views.lane_panels()), "tensor-core fragments"))
        return tabs

    def _visit(self, views: LinkedViews) -> None:
        call = views.kernel.call
        position = views.selection.launch
        block = views.selection.block
        self._set_study(replace(views, footprint=inspection.footprint(call, position, block)), None)
        self._worker.cancel("block")
        self.obstacle = inspection.obstacle(call)
        if self.obstacle:
            self._settle(self.obstacle)
            return
        which = f"block {coordinates_text(block, views.launch.grid)}"
        which += f" of {views.launch.name}, after the launches before it" if position else ""
        needs_simulation = inspection.needs_simulation(call)
        last = views.launch.blocks - 1
        self.is_waiting = True
        self._is_simulating = needs_simulation
        self._say(_Note(f"Simulating {which}…" if needs_simulation else "", gives_way=self._values.is_settled))
        may_print = needs_simulation and "printf" in call.program.source and position not in self._printed

        def work() -> Iterator[Result]:
            study = inspection.study_block(call, position, block, QUICK_BUDGET)
            goes_on = not study.is_complete and inspection.fits_budget(call, position, LONG_BUDGET)
            yield partial(self._take, study, which, goes_on)
            if goes_on:
                yield partial(self._take, inspection.study_block(call, position, block, LONG_BUDGET), which, False)
            # A missing guard is the commonest fault, and shows only at the far edge.
            if needs_simulation and not study.findings and block == 0 and last:
                yield partial(self._take_last, inspection.study_block(call, position, last).findings, which)
            if may_print and last:
                yield partial(self._take_printed, position, inspection.printed_by_launch(call, position))

        self._worker.submit("block", Job(work, self._fail, _QUIET_SECONDS))

    def _set_study(self, views: LinkedViews, study: BlockStudy | None) -> None:
        found: dict[object, Finding] = {}
        checked = self._values.verdict.findings if self._values.verdict else ()
        for finding in (*(study.findings if study else ()), *self._run_findings, *checked):
            found.setdefault((finding.kind, finding.line, finding.buffer, finding.other_line), finding)
        self.views = replace(views, study=study, findings=list(found.values()))

    def _take(self, study: BlockStudy, which: str, goes_on: bool) -> None:
        assert self.views
        self._set_study(self.views, study)
        if findings := study.findings:
            self._settle(f"Simulated {which}: {counted(len(findings), 'finding')}, marked in the code.", "bad")
        elif not (study.is_complete or goes_on):
            self._settle("Each thread has so much to do that only its start was simulated. Bind more loops to threads.")
        else:
            needs_simulation = inspection.needs_simulation(self.views.kernel.call)
            self._settle(f"Simulated {which}: no findings." if needs_simulation else "", gives_way=True)
        self._is_simulating = goes_on
        self._on_change()

    def _take_last(self, findings: Sequence[Finding], which: str) -> None:
        if findings:
            self.mark_findings([*self._run_findings, *findings])
            count = counted(len(findings), "finding")
            self._settle(f"Simulated {which}: no findings. The last block has {count}, marked in the code.", "bad")
            self._on_change()

    def _take_printed(self, position: int, calls: Sequence[PrintCall] | None) -> None:
        self._printed[position] = calls
        self._on_change()

    def _take_verdict(self) -> None:
        assert self.views
        self._set_study(self.views, self.views.study)
        self._say(self._note)
        self._on_change()

    def _fail(self, error: Exception) -> None:
        assert self.views
        self._settle(worded_for(self.views.kernel, f"The block could not be simulated. {error}"), "bad")
        self._on_change()

    def _settle(self, note: str, tone: Tone = "plain", gives_way: bool = False) -> None:
        self.is_waiting = self._is_simulating = False
        self._say(_Note(note, tone, gives_way))

    def _say(self, note: _Note) -> None:
        self._note = note
        views = self.views
        verdict = self._values.verdict
        said = _Note("") if self._is_stale else _with_verdict(note, verdict)
        self.note_view.show(message=said.text, tone=said.tone)
        if self._is_stale or not (views and inspection.needs_simulation(views.kernel.call)):
            self._advice_view.show()
        elif not self.is_waiting:  # meanwhile the last advice stays, so that the pictures do not jump
            self._advice_view.show(
                message=advice_on_values(views.kernel, views.touches, verdict is not None), tone="hint"
            )


def _with_verdict(note: _Note, verdict: ValueVerdict | None) -> _Note:
    """One block's "no findings" would read as a pass, so it waits for the values to be right."""
    if verdict is None:
        return note
    if note.tone == "bad":
        return note if verdict.tone in ("good", "plain") else note._replace(text=f"{note.text}\n{verdict.text}")
    if verdict.findings:
        found = counted(len(verdict.findings), "finding")
        return _Note(f"Simulated more blocks: {found}, marked in the code.\n{verdict.text}", "bad")
    is_shown = verdict.tone == "good" or not note.gives_way
    return _Note(f"{note.text}\n{verdict.text}" if is_shown else verdict.text, verdict.tone)


def _memory_summary(study: BlockStudy) -> tuple[str, bool]:
    worst = max(study.totals.values(), key=waste, default=None)
    if worst and all(own.worst and own.worst.addresses.count(-1) == WARP_SIZE - 1 for own in study.totals.values()):
        return "one lane at a time", True
    if not (worst and worst.worst and waste(worst) > 1):
        return "nothing extra" * bool(worst), False
    request = worst.worst
    return f"{counted(request.cost, unit_of(request.site.space))} where {request.least_cost} would do", True


def _lane_page(views: LinkedViews) -> Page:
    step = views.selection.step
    count = len(views.warp_steps)
    player = [
        Button("Play", "play", "Go through the shuffles one at a time.", is_refused=not count),
        Button("Back", "step previous", is_refused=step == 0 or not count),
        Button("Step", "step next", is_refused=step == count - 1 or not count),
        Button("Show all", "step all", is_refused=step is None),
    ]
    return Page(views.lane_panels(), [("", player)])
