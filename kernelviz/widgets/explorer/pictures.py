"""The pictures of the grid, the block and the tensors, and the simulation of the selected block that fills them in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from kernelviz.analysis import inspection
from kernelviz.analysis.inspection import BlockStudy
from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.errors import ArgumentError, counted
from kernelviz.run.sampling import LONG_BUDGET, QUICK_BUDGET
from kernelviz.scenes.linked import LinkedViews
from kernelviz.scenes.listing import Listing, changed_lines, moved_margins
from kernelviz.scenes.traffic import MarginNote
from kernelviz.sim.machine.findings import Finding
from kernelviz.sim.machine.lanes import coordinates_text
from kernelviz.sim.record.print_log import PrintCall
from kernelviz.widgets.advice import advice_on_values, worded_for
from kernelviz.widgets.explorer.output_pane import OutputPane
from kernelviz.widgets.explorer.selecting import carried_over, selection_with
from kernelviz.widgets.explorer.value_check import ValueCheck, ValueVerdict
from kernelviz.widgets.jupyter.view import OnPick, Tone, View, ViewButton
from kernelviz.widgets.jupyter.worker import Job, Worker

_DELAY_SECONDS = 0.15  # long enough for the code and the grid to be painted, and for a drag to move on


class _BlockStatus(NamedTuple):
    """A message about the simulation of the selected block."""

    text: str
    tone: Tone = "plain"
    sounds_like_pass: bool = False  # if so, it is hidden beside a verdict on the values that is not green


class Pictures:
    """Holds the current kernel with its selection. The grid is drawn at once, and the rest after a simulation."""

    def __init__(self, worker: Worker, on_pick: OnPick) -> None:
        self._worker = worker
        self.launch_view = View("", on_pick)
        self.tensor_view = View("", on_pick)
        self.status_view = View()
        self.advice_view = View("kv-advice")
        self.output = OutputPane(on_pick)
        self.current: LinkedViews | None = None
        self.obstacle: str | None = None  # the reason that the kernel cannot be simulated or run
        self.is_waiting = False  # for the block's first result
        self._is_simulating = False  # in a way that may take long, so that Stop is offered
        self._is_stale = False
        self._status = _BlockStatus("")
        self._value_check = ValueCheck(worker, self._on_verdict)
        self._other_findings: Sequence[Finding] = ()  # from Run, and from the last block
        self._launch_outputs: dict[int, Sequence[PrintCall] | None] = {}  # by position: what all its blocks print
        self._source_before_edit = ""
        self._old_margins: Mapping[int, Sequence[MarginNote]] = {}
        self._drawn: object = None

    @property
    def views(self) -> LinkedViews:
        """The current kernel with its selection. Raises ArgumentError if there is none."""
        if self.current is None:
            raise ArgumentError("The explorer shows no kernel: it is closed, or its `error` says why none was built.")
        return self.current

    @property
    def is_busy(self) -> bool:
        return self._is_simulating or self._value_check.is_busy

    def show(self, kernel: Kernel, schedule: Schedule | None, continues_edit: bool) -> None:
        """Show a new kernel, and start simulating the selected block and checking the values."""
        views = self._views_after_edit(kernel, schedule, continues_edit)
        is_checked = inspection.needs_simulation(kernel.call) and not inspection.obstacle(kernel.call)
        self._value_check.start(kernel if is_checked else None)
        self._simulate_block(views)

    def show_uncompiled(self, kernel: Kernel) -> None:
        """Show the code and the grid of a kernel that is still being compiled."""
        self._worker.cancel("block")
        self._value_check.start(None)
        self._set_views(self._views_after_edit(kernel, None, continues_edit=False), None)
        self.is_waiting = True
        self._is_simulating = False
        self.obstacle = "Compiling…"
        self._show_status(_BlockStatus(self.obstacle))

    def set_stale(self, is_stale: bool) -> None:
        """Hide the messages while the controls do not build, since a verdict would seem to be about those controls."""
        if is_stale != self._is_stale:
            self._is_stale = is_stale
            self._show_status(self._status)

    def select(self, part: str, value: Any) -> None:
        """Change one part of the selection, and start a simulation if that needs one."""
        old = self.views.selection
        new = selection_with(self.views, part, value)
        self.current = replace(self.views, selection=new)
        is_unsimulated = part == "block" and not self.views.study
        if is_unsimulated or (new.launch, new.block) != (old.launch, old.block):
            self._old_margins = {}
            self._simulate_block(self.views)

    def set_other_findings(self, findings: Sequence[Finding]) -> None:
        """Mark these findings in the code, beside those of the selected block."""
        self._other_findings = findings
        self._set_views(self.views, self.views.study)

    def stop(self) -> None:
        self._value_check.stop()
        if self._worker.cancel("block") and (self.is_waiting or self._is_simulating):
            self._end_simulation("Stopped. Click a block to simulate it.")
        else:
            self._show_status(self._status)

    def release(self) -> None:
        """Drop the references to the kernel and its simulation."""
        self.current = None
        self._drawn = None
        self._launch_outputs = {}
        self.output.show(None, None)

    def listing(self) -> Listing:
        """Return the CUDA, with the lines that the last edit changed marked."""
        listing = self.views.listing(changed_lines(self._source_before_edit, self.views.kernel.source))
        return replace(listing, margins=self._old_margins) if self.is_waiting else listing

    def draw(self, outlines_requests: bool) -> None:
        """Send the pictures to the page, unless they are as they were."""
        views = self.views
        launch = views.selection.launch
        self.output.view.state = self.tensor_view.state
        if not self.is_waiting:
            self.output.show(views, self._launch_outputs.get(launch))
        inputs = (views, outlines_requests, self.is_waiting)
        if inputs == self._drawn:
            return
        self._drawn = inputs
        buttons = [
            ViewButton(each.name, f"launch {n}", is_on=n == launch) for n, each in enumerate(views.kernel.launches)
        ]
        self.launch_view.show(views.launch_panels(), [("launch", buttons)] if len(buttons) > 1 else ())
        if not self.is_waiting:
            self.tensor_view.show(views.tensor_panels(requests=views.requests if outlines_requests else ()))

    def _views_after_edit(self, kernel: Kernel, schedule: Schedule | None, continues_edit: bool) -> LinkedViews:
        """Forget the last kernel's results, and return the new kernel with as much of the selection as it has."""
        old = self.current
        old_source = old.kernel.source if old else kernel.source
        if not (continues_edit and old):
            self._source_before_edit = old_source
        # The old margins stay, dimmed, so that the lines do not jump when the new ones come.
        margins = self._old_margins if self.is_waiting or not old else old.listing().margins
        self._old_margins = moved_margins(margins, old_source, kernel.source)
        self._other_findings = ()
        self._launch_outputs = {}
        return LinkedViews(kernel, carried_over(old, kernel, schedule), schedule=schedule)

    def _simulate_block(self, views: LinkedViews) -> None:
        """Make `views` current, and start simulating its selected block."""
        call = views.kernel.call
        position = views.selection.launch
        block = views.selection.block
        self._set_views(replace(views, footprint=inspection.footprint(call, position, block)), None)
        self._worker.cancel("block")
        self.obstacle = inspection.obstacle(call)
        if self.obstacle:
            self._end_simulation(self.obstacle)
            return
        name = f"block {coordinates_text(block, views.launch.grid)}"
        if position:
            name += f" of {views.launch.name}, after the launches before it"
        needs_simulation = inspection.needs_simulation(call)
        last_block = views.launch.blocks - 1
        may_print = needs_simulation and "printf" in call.program.source and position not in self._launch_outputs
        self.is_waiting = True
        self._is_simulating = needs_simulation
        has_verdict = bool(self._value_check.verdict) and not self._value_check.is_busy
        self._show_status(_BlockStatus(f"Simulating {name}…" if needs_simulation else "", sounds_like_pass=has_verdict))

        def simulate(job: Job) -> None:
            study = inspection.study_block(call, position, block, QUICK_BUDGET)
            continues = not study.is_complete and inspection.fits_budget(call, position, LONG_BUDGET)
            with self._worker.applying(job):
                self._show_study(study, name, continues)
            if continues:
                longer = inspection.study_block(call, position, block, LONG_BUDGET)
                with self._worker.applying(job):
                    self._show_study(longer, name, continues=False)
            # A missing guard is the commonest fault, and only the last block shows it.
            checks_last = needs_simulation and not study.findings and block == 0 and last_block
            if checks_last and (findings := inspection.study_block(call, position, last_block).findings):
                found = f"The last block has {counted(len(findings), 'finding')}, marked in the code."
                with self._worker.applying(job):
                    self.set_other_findings([*self._other_findings, *findings])
                    self._end_simulation(f"Simulated {name}: no findings. {found}", "bad")
            if may_print and last_block:
                output = inspection.printed_by_launch(call, position)
                with self._worker.applying(job):
                    self._launch_outputs[position] = output

        self._worker.submit("block", Job(simulate, self._fail, _DELAY_SECONDS))

    def _set_views(self, views: LinkedViews, study: BlockStudy | None) -> None:
        """Make `views` current, with this study and with the findings from every source."""
        unique: dict[object, Finding] = {}
        verdict = self._value_check.verdict
        for finding in (
            *(study.findings if study else ()),
            *self._other_findings,
            *(verdict.findings if verdict else ()),
        ):
            unique.setdefault((finding.kind, finding.line, finding.buffer, finding.other_line), finding)
        self.current = replace(views, study=study, findings=list(unique.values()))

    def _show_study(self, study: BlockStudy, block_name: str, continues: bool) -> None:
        self._set_views(self.views, study)
        if study.findings:
            found = counted(len(study.findings), "finding")
            self._end_simulation(f"Simulated {block_name}: {found}, marked in the code.", "bad")
        elif not (study.is_complete or continues):
            self._end_simulation(
                "Each thread has so much to do that only its start was simulated. Bind more loops to threads."
            )
        else:
            needs_simulation = inspection.needs_simulation(self.views.kernel.call)
            text = f"Simulated {block_name}: no findings." if needs_simulation else ""
            self._end_simulation(text, sounds_like_pass=True)
        self._is_simulating = continues

    def _on_verdict(self) -> None:
        self._set_views(self.views, self.views.study)
        self._show_status(self._status)

    def _fail(self, error: Exception) -> None:
        self._end_simulation(worded_for(self.views.kernel, f"The block could not be simulated. {error}"), "bad")

    def _end_simulation(self, text: str, tone: Tone = "plain", sounds_like_pass: bool = False) -> None:
        self.is_waiting = False
        self._is_simulating = False
        self._show_status(_BlockStatus(text, tone, sounds_like_pass))

    def _show_status(self, status: _BlockStatus) -> None:
        """Show the block's status with the verdict on the values, and under them any advice."""
        self._status = status
        views = self.current
        verdict = self._value_check.verdict
        text, tone = _combined(status, verdict)
        self.status_view.show(message="" if self._is_stale else text, tone=tone)
        if self._is_stale or not (views and inspection.needs_simulation(views.kernel.call)):
            self.advice_view.show()
        elif not self.is_waiting:  # until then the last advice stays, so that the pictures do not jump
            advice = advice_on_values(views.kernel, views.touches, is_checked=verdict is not None)
            self.advice_view.show(message=advice, tone="hint")


def _combined(status: _BlockStatus, verdict: ValueVerdict | None) -> tuple[str, Tone]:
    """Return one message, with its tone, for the block's status and the verdict on the values."""
    if verdict is None or (status.tone == "bad" and verdict.tone in ("good", "plain")):
        return status.text, status.tone
    if status.tone == "bad":
        return f"{status.text}\n{verdict.text}", "bad"
    if verdict.findings:
        found = counted(len(verdict.findings), "finding")
        return f"Simulated more blocks: {found}, marked in the code.\n{verdict.text}", "bad"
    if status.sounds_like_pass and verdict.tone != "good":
        return verdict.text, verdict.tone
    return f"{status.text}\n{verdict.text}", verdict.tone
