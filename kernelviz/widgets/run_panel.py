"""The Run button: check the kernel and, on a GPU, time it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import ipywidgets

from kernelviz.api import inspection
from kernelviz.api.checking import CheckResult
from kernelviz.api.kernel import Kernel
from kernelviz.api.simulation import raise_on_findings
from kernelviz.errors import KernelFault, KernelvizError, SimulationLimitError, SourceError, counted
from kernelviz.gpu.device import has_gpu
from kernelviz.gpu.timing import Timing
from kernelviz.scenes.timings import TimedRun, timings_panel
from kernelviz.sim.findings import Finding
from kernelviz.widgets.pictures import set_visible
from kernelviz.widgets.view import Tone, View
from kernelviz.widgets.worker import Job, Worker

_RUNS_SHOWN = 12


def error_text(error: Exception) -> str:
    return str(error) if isinstance(error, KernelvizError) else f"{type(error).__name__}: {error}"


def _simulate_ends(kernel: Kernel) -> None:
    """A GPU hides a race, and a stray access costs a restart, so the first and last blocks are simulated first."""
    position = len(kernel.launches) - 1
    with suppress(SourceError, SimulationLimitError):  # what the simulator cannot run, a GPU still can
        for block in sorted({0, kernel.launches[position].blocks - 1}):
            raise_on_findings(inspection.trace_block(kernel, position, block))


class RunPanel:
    def __init__(self, worker: Worker, on_findings: Callable[[Sequence[Finding]], None]) -> None:
        self._worker, self._on_findings = worker, on_findings
        self._unchecked: set[int] = set()  # the numbers of the runs that had no reference
        self.timed: list[tuple[dict[str, Any], Timing]] = []
        self.status = ""
        self.run_button = ipywidgets.Button(description="Run", icon="play", button_style="primary")
        self.stop_button = ipywidgets.Button(description="Stop", icon="stop")
        self.stop_button.on_click(lambda _: self.stop("Stopped."))
        self.buttons = ipywidgets.HBox([self.run_button, self.stop_button]).add_class("kv-buttons")
        self.status_view, self.plot_view = View(), View()
        self._say("")

    def start(self, kernel: Kernel, settings: Mapping[str, Any]) -> None:
        def work() -> Callable[[], None]:
            if inspection.is_foreign(kernel) and has_gpu():
                _simulate_ends(kernel)
            result = kernel.check()
            timing = kernel.time() if result.device else None
            return lambda: self._finish(result, timing, dict(settings))

        self._say("Checking…", is_busy=True)
        self._worker.submit("run", Job(work, self._fail))

    def stop(self, message: str = "") -> None:
        with self._worker.lock:
            self._worker.cancel("run")
            self._say(message)

    def _fail(self, error: Exception) -> None:
        if not (isinstance(error, KernelFault) and error.findings):
            self._say(error_text(error), "bad")
            return
        self._on_findings(error.findings)
        places = ", ".join(dict.fromkeys(f"{finding.kind} at line {finding.line}" for finding in error.findings))
        self._say(f"Run stopped at {counted(len(error.findings), 'finding')}: {places}. Nothing was timed.", "bad")

    def _finish(self, checked: CheckResult, timing: Timing | None, settings: dict[str, Any]) -> None:
        tone: Tone = "good" if checked.status == "ok" else "unsure"
        if timing is None:
            sampled = " The grid is large, so its blocks were sampled." if checked.blocks < checked.total_blocks else ""
            self._say(f"{checked}{sampled}\nNo GPU was found through CuPy, so nothing was timed.", tone)
            return
        self.timed.append((settings, timing))
        if checked.status != "ok":
            self._unchecked.add(len(self.timed))
        self._say(f"{checked}\n{timing}", tone)
        varied = [name for name in settings if len({repr(other[name]) for other, _ in self.timed}) > 1]
        runs = [
            TimedRun(
                " ".join(
                    [
                        f"run {number}{':' * bool(varied)}",
                        *(f"{name.removeprefix('bind ')}={values[name]}" for name in varied),
                        *["(unchecked)"] * (number in self._unchecked),
                    ]
                ),
                *(measured.median_ms, measured.spread_ms, measured.device),
            )
            for number, (values, measured) in enumerate(self.timed, 1)
        ]
        self.plot_view.show_panels([timings_panel(runs[-_RUNS_SHOWN:])])

    def _say(self, text: str, tone: Tone = "plain", *, is_busy: bool = False) -> None:
        self.status = text
        self.status_view.show_message(text, tone)
        set_visible(self.stop_button, is_busy)
