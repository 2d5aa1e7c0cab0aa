"""The Times tab: Run, which checks the kernel and times it if there is a GPU, and sweeps of one control."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from kernelviz.widgets.jupyter.view import Button, Tone, View
from kernelviz.widgets.jupyter.worker import Job, Result, Worker
from kernelviz.widgets.subjects.subject import State
from kernelviz.widgets.tabs.tabs import Page, Tab

_RUNS_SHOWN = 12
_QUIET_SECONDS = 1  # before a check says how far it is


class TimedState(NamedTuple):
    state: State
    timing: Timing


@dataclass
class Swept:
    name: str
    values: Sequence[Any]
    states: Sequence[State]
    rows: dict[int, Row] = field(default_factory=dict)

    def is_around(self, state: State) -> bool:
        """Whether `state` differs from the swept ones only in what the sweep moved."""
        first = self.states[0]
        moved = {name for other in self.states for name in first.values if other.values[name] is not first.values[name]}
        rest = {name: value for name, value in first.values.items() if name not in {*moved, self.name}}
        return state.form is first.form and state._replace(values={**state.values, **rest}).is_like(state)


def _key(kernel: Kernel) -> str:
    return fingerprint(identity_of(kernel.call))


class Times:
    def __init__(
        self,
        worker: Worker,
        executor: Executor | None,
        results: str | os.PathLike[str] | None,
        on_findings: Callable[[Sequence[Finding]], None],
        on_change: Callable[[], None],
    ) -> None:
        self._worker = worker
        self._executor = executor
        self._results = results
        self._on_findings = on_findings
        self._on_change = on_change
        self.status_view = View()
        self._said: dict[str, tuple[str, Tone]] = {}  # by the kind of job
        self._run_kernel: Kernel | None = None  # the one that Run last checked, until the next edit
        self.runs: list[TimedState] = []
        self.swept: Swept | None = None
        self.busy: set[str] = set()  # the kinds of job
        self._known: dict[str, tuple[Timing, str]] = {}  # by kernel: its time, and "measured" or "recorded"

    @property
    def status(self) -> str:
        return self._said.get("run", ("",))[0]

    def show(self, *kernels: Kernel | None) -> None:
        """A change ends the last kernel's Run. The recorded times of these kernels are looked up."""
        self._run_kernel = None
        self._worker.cancel("run")
        self._worker.cancel("recorded")
        self._end("run", "")
        self._end("recorded", "")
        if "sweep" not in self.busy:  # a sweep goes on through an edit, but what ended one is no longer news
            self._say("sweep", "")
        if any(kernels) and (results := self._results) is not None:

            def look_up() -> Iterator[Result]:
                for kernel in filter(None, kernels):
                    if timing := recorded_timing(kernel, results):
                        yield partial(self._learn, _key(kernel), timing, "recorded")

            self._worker.submit("recorded", Job(look_up, partial(self._fail, kind="recorded"), 0.1))

    def restore(self, runs: Sequence[tuple[Kernel, TimedState]]) -> None:
        """Put these earlier runs before the explorer's own."""
        self.runs[:0] = [run for _, run in runs]
        for kernel, run in runs:
            self._known.setdefault(_key(kernel), (run.timing, "recorded"))

    def time_of(self, kernel: Kernel) -> Timing | None:
        return self._look_up(kernel)[0]

    def _look_up(self, kernel: Kernel | None) -> tuple[Timing | None, str]:
        return self._known.get(_key(kernel), (None, "")) if kernel and self._known else (None, "")

    def run(self, kernel: Kernel, state: State) -> None:
        def work() -> Iterator[Result]:
            if self._executor or has_gpu():
                timing = check_and_time(kernel, self._executor, is_cancelled=lambda: job.is_cancelled)
                yield partial(self._timed, _key(kernel), TimedState(state, timing))
                return
            try:
                checked = kernel.check()
                why = ""
            except SimulationLimitError:
                if kernel.call.program.is_legal_by_construction:
                    raise
                checked = kernel.check("sample")
                why = "\nThe whole grid is past the simulator's limit. Use a smaller size."
            text = f"{checked}{why}\nNo GPU was found through CuPy, so nothing was timed."
            yield partial(self._finish, "run", text, "good" if checked else "unsure")

        def show_progress(share: float) -> None:
            if monotonic() - started > _QUIET_SECONDS and self.status != (text := f"Checking… {share:.0%}"):
                self._say("run", text)

        started = monotonic()
        self._run_kernel = kernel
        job = Job(work, partial(self._fail, kind="run"), is_long=True, on_progress=show_progress)
        self._start("run", job, "Checking…")

    def sweep(self, swept: Swept, build: Callable[[State], Kernel], device: str | None) -> None:
        def make(**knobs: Any) -> Kernel:
            return build(swept.states[list(swept.values).index(knobs[swept.name])])

        def add(row: Row, timing: Timing | None) -> None:
            with self._worker.lock:
                if not job.is_cancelled:
                    swept.rows[row["sweep_position"] - 1] = row
                    self._known |= {row["fingerprint"]: (timing, row["timed"])} if timing else {}
                    self._on_change()

        def work() -> Iterator[Result]:
            sweep.run(add, lambda: job.is_cancelled)
            yield partial(self._finish, "sweep", "")

        sweep = Sweep(make, {swept.name: swept.values}, self._results, self._executor, device=device)
        self.swept = swept
        self._start(
            "sweep", job := Job(work, partial(self._fail, kind="sweep"), is_long=True), f"Sweeping {swept.name}…"
        )

    def stop(self) -> None:
        for kind in list(self.busy):
            self._worker.cancel(kind)
            self._end(kind, "Stopped.")

    def tabs(self, kernel: Kernel | None, state: State, sweepable: Sequence[str]) -> list[Tab]:
        timing, how = self._look_up(kernel)
        summary = f"{time_text(timing.median_ms)}, {how} on {timing.device}" if timing else ""
        return [Tab("times", partial(self._page, state, sweepable), summary)]

    def _page(self, state: State, sweepable: Sequence[str]) -> Page:
        swept = self.swept
        panels = []
        if swept:
            current = next((n for n, other in enumerate(swept.states) if other.is_like(state)), None)
            panels += sweep_panels(swept.name, list(map(str, swept.values)), swept.rows, current)
            for panel in panels if not swept.is_around(state) else ():
                panel.title += ", as it was"
                panel.caption += " Other controls have changed since this sweep."
        if self.runs:
            first = max(0, len(self.runs) - _RUNS_SHOWN)
            current = max((n for n, run in enumerate(self.runs) if run.state.is_like(state)), default=None)
            panels.append(runs_panel(_labelled(self.runs)[first:], first, current))
        buttons = [Button(name, f"sweep {name}", is_on=bool(swept and swept.name == name)) for name in sweepable]
        hint = "Press Run to time this kernel on a GPU." + " A sweep tries each value of one control." * bool(buttons)
        return Page(panels, [("sweep", buttons)] if buttons else (), hint * (not panels))

    def _start(self, kind: str, job: Job, message: str) -> None:
        self.busy.add(kind)
        self._say(kind, message)
        self._worker.submit(kind, job)

    def _learn(self, key: str, timing: Timing, how: str) -> None:
        if how == "measured" or key not in self._known:
            self._known[key] = timing, how
        self._on_change()

    def _timed(self, key: str, run: TimedState) -> None:
        self.runs.append(run)
        self._learn(key, run.timing, "measured")
        verdict = "Matches NumPy." if run.timing.checked else "The values are unchecked: with_args takes a reference=."
        self._finish("run", f"{verdict}\n{run.timing}", "good" if run.timing.checked else "unsure")

    def _fail(self, error: Exception, kind: str) -> None:
        text = error_text(error)
        if isinstance(error, KernelFault) and error.findings:
            self._on_findings(error.findings)
            places = ", ".join(dict.fromkeys(f"{finding.kind} at {finding.place}" for finding in error.findings))
            text = f"Run stopped at {counted(len(error.findings), 'finding')}: {places}. Nothing was timed."
        self._finish(kind, text, "unsure" if isinstance(error, SimulationLimitError) else "bad")

    def _finish(self, kind: str, text: str, tone: Tone = "plain") -> None:
        self._end(kind, text, tone)
        self._on_change()

    def _end(self, kind: str, text: str, tone: Tone = "plain") -> None:
        self.busy.discard(kind)
        self._say(kind, text, tone)

    def _say(self, kind: str, text: str, tone: Tone = "plain") -> None:
        self._said[kind] = worded_for(self._run_kernel, text) if self._run_kernel else text, tone
        said = dict(pair for pair in self._said.values() if pair[0])
        worst: Tone = min(said.values(), key=("bad", "unsure", "good", "plain").index, default="plain")
        self.status_view.show(message="\n".join(said), tone=worst)


def _labelled(runs: Sequence[TimedState]) -> list[tuple[str, Timing]]:
    """Each by its number, and the controls that differ between runs."""
    names = dict.fromkeys(name for run in runs for name in run.state.values)
    varied = [name for name in names if len({repr(run.state.values.get(name)) for run in runs}) > 1]

    def label(number: int, values: Mapping[str, Any], timing: Timing) -> str:
        settings = " ".join(f"{name.removeprefix('bind ')}={values[name]}" for name in varied if name in values)
        return f"run {number}{' (unchecked)' * (not timing.checked)}{settings and f': {settings}'}"

    return [(label(number, run.state.values, run.timing), run.timing) for number, run in enumerate(runs, 1)]
