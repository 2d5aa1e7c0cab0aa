"""The Times tab, and the work behind it: the Run button, and sweeps of one control."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

from kernelviz.api.kernel import Kernel
from kernelviz.errors import KernelFault, SimulationLimitError, counted, error_text
from kernelviz.gpu.device import has_gpu
from kernelviz.gpu.timing import Timing
from kernelviz.run.identity import fingerprint, identity_of
from kernelviz.scenes.timings import runs_panel, sweep_panels, time_text
from kernelviz.sim.machine.findings import Finding
from kernelviz.sweeps.running import Row, Sweep
from kernelviz.sweeps.single import check_and_time, recorded_timing
from kernelviz.widgets.advice import worded_for
from kernelviz.widgets.jupyter.view import Tone, View, ViewButton
from kernelviz.widgets.jupyter.worker import Job, Worker
from kernelviz.widgets.subjects.control_values import values_to_sweep
from kernelviz.widgets.subjects.subject import State
from kernelviz.widgets.tabs.tabs import Tab, TabPage

_RUNS_SHOWN = 12
_PROGRESS_DELAY_SECONDS = 1  # a check that is quicker than this shows no percentage


class TimedState(NamedTuple):
    state: State
    timing: Timing


@dataclass
class ControlSweep:
    """A sweep of the control `name`, with the explorer's state for each of its values."""

    name: str
    values: Sequence[Any]
    states: Sequence[State]
    rows: dict[int, Row] = field(default_factory=dict)  # the results so far, by position

    def applies_to(self, state: State) -> bool:
        """Return whether `state` differs from the swept states only in the controls that the sweep moved."""
        first = self.states[0]
        moved = {name for other in self.states for name in first.values if other.values[name] is not first.values[name]}
        fixed = {name: value for name, value in first.values.items() if name not in {*moved, self.name}}
        return state.form is first.form and state.with_values(fixed).equals(state)


class TimesTab:
    """Runs and sweeps kernels in the background, and keeps their times. `on_findings` takes those that Run meets."""

    def __init__(
        self,
        worker: Worker,
        executor: Executor | None,
        results: str | os.PathLike[str] | None,
        on_findings: Callable[[Sequence[Finding]], None],
    ) -> None:
        self._worker = worker
        self._executor = executor
        self._results = results
        self._on_findings = on_findings
        self.status_view = View()
        self.runs: list[TimedState] = []
        self.last_sweep: ControlSweep | None = None
        self.active_jobs: set[str] = set()  # "run" and "sweep"
        self._statuses: dict[str, tuple[str, Tone]] = {}  # by the kind of job
        self._run_kernel: Kernel | None = None  # the kernel that Run last checked, until the next edit
        self._timings: dict[str, tuple[Timing, str]] = {}  # by fingerprint: the time, and "measured" or "recorded"

    @property
    def status(self) -> str:
        """What Run last reported."""
        return self._statuses["run"][0] if "run" in self._statuses else ""

    def show(self, *kernels: Kernel | None) -> None:
        """End the last kernel's Run, and look for these kernels in the file of recorded times."""
        self._run_kernel = None
        for kind in ("run", "recorded"):
            self._worker.cancel(kind)
            self._end(kind, "")
        if "sweep" not in self.active_jobs:  # a sweep goes on through an edit, but the reason that one ended does not
            self._set_status("sweep", "")
        results = self._results
        if results is None:
            return

        def look_up(job: Job) -> None:
            for kernel in filter(None, kernels):
                if timing := recorded_timing(kernel, results):
                    with self._worker.applying(job):
                        self._timings.setdefault(_key(kernel), (timing, "recorded"))

        self._worker.submit("recorded", Job(look_up, partial(self._fail, "recorded"), delay=0.1))

    def restore(self, runs: Sequence[tuple[Kernel, TimedState]]) -> None:
        """Insert runs from an earlier explorer before this one's."""
        self.runs[:0] = [run for _, run in runs]
        for kernel, run in runs:
            self._timings.setdefault(_key(kernel), (run.timing, "recorded"))

    def time_of(self, kernel: Kernel) -> Timing | None:
        return self._look_up(kernel)[0]

    def run(self, kernel: Kernel, state: State) -> None:
        """Start checking `kernel`, and then timing it if there is a GPU or an executor."""

        def work(job: Job) -> None:
            if not (self._executor or has_gpu()):
                report = _check_without_gpu(kernel)
                with self._worker.applying(job):
                    self._end("run", *report)
                return
            timing = check_and_time(kernel, self._executor, is_cancelled=lambda: job.is_cancelled)
            verdict = "Matches NumPy." if timing.checked else "The values are unchecked: with_args takes a reference=."
            with self._worker.applying(job):
                self.runs.append(TimedState(state, timing))
                self._timings[_key(kernel)] = timing, "measured"
                self._end("run", f"{verdict}\n{timing}", "good" if timing.checked else "unsure")

        def show_progress(fraction: float) -> None:
            text = f"Checking… {fraction:.0%}"
            if monotonic() - started > _PROGRESS_DELAY_SECONDS and text != self.status:
                self._set_status("run", text)

        started = monotonic()
        self._run_kernel = kernel
        self._start("run", "Checking…", work, show_progress)

    def sweep(self, swept: ControlSweep, build: Callable[[State], Kernel], device: str | None) -> None:
        """Start a sweep, whose rows are drawn as they come."""

        def make(**knobs: Any) -> Kernel:
            return build(swept.states[swept.values.index(knobs[swept.name])])

        def add_row(job: Job, row: Row, timing: Timing | None) -> None:
            # A cancelled sweep ends by itself, so this must not raise as `Worker.applying` would.
            with self._worker.lock:
                if not job.is_cancelled:
                    swept.rows[row["sweep_position"] - 1] = row
                    if timing:
                        self._timings[row["fingerprint"]] = timing, row["timed"]
                    self._worker.redraw()

        def work(job: Job) -> None:
            sweep.run(partial(add_row, job), lambda: job.is_cancelled)
            with self._worker.applying(job):
                self._end("sweep", "")

        sweep = Sweep(make, {swept.name: swept.values}, self._results, self._executor, device=device)
        self.last_sweep = swept
        self._start("sweep", f"Sweeping {swept.name}…", work)

    def stop(self) -> None:
        for kind in list(self.active_jobs):
            self._worker.cancel(kind)
            self._end(kind, "Stopped.")

    def tab(self, kernel: Kernel | None, state: State, controls: Mapping[str, Any]) -> Tab:
        """Return the tab for the current kernel and state. It offers to sweep any of `controls`."""
        timing, origin = self._look_up(kernel)
        summary = f"{time_text(timing.median_ms)}, {origin} on {timing.device}" if timing else ""
        return Tab("times", partial(self._page, state, controls), summary)

    def _look_up(self, kernel: Kernel | None) -> tuple[Timing | None, str]:
        # A fingerprint is slow to compute, so none is while there are no times.
        return self._timings.get(_key(kernel), (None, "")) if kernel and self._timings else (None, "")

    def _page(self, state: State, controls: Mapping[str, Any]) -> TabPage:
        swept = self.last_sweep
        panels = []
        if swept:
            current = next((n for n, other in enumerate(swept.states) if other.equals(state)), None)
            panels += sweep_panels(swept.name, list(map(str, swept.values)), swept.rows, current)
            if not swept.applies_to(state):
                for panel in panels:
                    panel.title += ", as it was"
                    panel.caption += " Other controls have changed since this sweep."
        if self.runs:
            first = max(0, len(self.runs) - _RUNS_SHOWN)
            current = max((n for n, run in enumerate(self.runs) if run.state.equals(state)), default=None)
            panels.append(runs_panel(_labelled_timings(self.runs)[first:], first, current))
        buttons = [
            ViewButton(name, f"sweep {name}", is_on=bool(swept and swept.name == name))
            for name, control in controls.items()
            if len(values_to_sweep(control)) > 1
        ]
        hint = "Press Run to time this kernel on a GPU."
        if buttons:
            hint += " A sweep tries each value of one control."
        return TabPage(panels, [("sweep", buttons)] if buttons else (), "" if panels else hint)

    def _start(
        self, kind: str, status: str, work: Callable[[Job], None], on_progress: Callable[[float], None] | None = None
    ) -> None:
        self.active_jobs.add(kind)
        self._set_status(kind, status)
        self._worker.submit(kind, Job(work, partial(self._fail, kind), is_long=True, on_progress=on_progress))

    def _fail(self, kind: str, error: Exception) -> None:
        text = error_text(error)
        if isinstance(error, KernelFault) and error.findings:
            self._on_findings(error.findings)
            places = ", ".join(dict.fromkeys(f"{finding.kind} at {finding.place}" for finding in error.findings))
            text = f"Run stopped at {counted(len(error.findings), 'finding')}: {places}. Nothing was timed."
        self._end(kind, text, "unsure" if isinstance(error, SimulationLimitError) else "bad")

    def _end(self, kind: str, text: str, tone: Tone = "plain") -> None:
        self.active_jobs.discard(kind)
        self._set_status(kind, text, tone)

    def _set_status(self, kind: str, text: str, tone: Tone = "plain") -> None:
        """Set one job's status, and show all the jobs' together in the most severe of their tones."""
        if self._run_kernel:
            text = worded_for(self._run_kernel, text)
        self._statuses[kind] = text, tone
        tones = {text: tone for text, tone in self._statuses.values() if text}
        worst: Tone = min(tones.values(), key=("bad", "unsure", "good", "plain").index, default="plain")
        self.status_view.show(message="\n".join(tones), tone=worst)


def _key(kernel: Kernel) -> str:
    return fingerprint(identity_of(kernel.call))


def _check_without_gpu(kernel: Kernel) -> tuple[str, Tone]:
    """Check `kernel` on the simulator, and return Run's report with its tone."""
    try:
        result = kernel.check()
        text = str(result)
    except SimulationLimitError:
        if kernel.call.program.is_legal_by_construction:
            raise
        result = kernel.check("sample")
        text = f"{result}\nThe whole grid is past the simulator's limit. Use a smaller size."
    return f"{text}\nNo GPU was found through CuPy, so nothing was timed.", "good" if result else "unsure"


def _labelled_timings(runs: Sequence[TimedState]) -> list[tuple[str, Timing]]:
    """Return each run's timing, labelled with its number and with the controls that differ between the runs."""
    names = dict.fromkeys(name for run in runs for name in run.state.values)
    varied = [name for name in names if len({repr(run.state.values.get(name)) for run in runs}) > 1]
    labelled = []
    for number, (state, timing) in enumerate(runs, 1):
        label = f"run {number}" if timing.checked else f"run {number} (unchecked)"
        settings = " ".join(
            f"{name.removeprefix('bind ')}={state.values[name]}" for name in varied if name in state.values
        )
        labelled.append((f"{label}: {settings}" if settings else label, timing))
    return labelled
