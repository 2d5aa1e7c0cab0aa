"""The Run button: check the kernel and, on a GPU, time it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets

from kernelviz.api.kernel import Kernel
from kernelviz.errors import KernelvizError
from kernelviz.gpu.timing import Timing
from kernelviz.scenes.timings import TimedRun, timings_panel
from kernelviz.widgets.pictures import set_visible
from kernelviz.widgets.view import Tone, View
from kernelviz.widgets.worker import Job, Worker

_RUNS_SHOWN = 12


def error_text(error: Exception) -> str:
    return str(error) if isinstance(error, KernelvizError) else f"{type(error).__name__}: {error}"


class RunPanel:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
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
            result = kernel.check()
            timing = kernel.time() if result.device else None
            return lambda: self._finish(str(result), result.blocks < result.total_blocks, timing, dict(settings))

        self._say("Checking…", is_busy=True)
        self._worker.submit("run", Job(work, lambda error: self._say(error_text(error), "bad")))

    def stop(self, message: str = "") -> None:
        with self._worker.lock:
            self._worker.cancel("run")
            self._say(message)

    def _finish(self, checked: str, is_sampled: bool, timing: Timing | None, settings: dict[str, Any]) -> None:
        if timing is None:
            sampled = " The grid is large, so its blocks were sampled." if is_sampled else ""
            self._say(f"{checked}{sampled}\nNo GPU was found through CuPy, so nothing was timed.", "good")
            return
        self.timed.append((settings, timing))
        self._say(f"{checked}\n{timing}", "good")
        varied = [name for name in settings if len({repr(other[name]) for other, _ in self.timed}) > 1]
        runs = [
            TimedRun(
                " ".join(
                    [
                        f"run {number}{':' * bool(varied)}",
                        *(f"{name.removeprefix('bind ')}={values[name]}" for name in varied),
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
