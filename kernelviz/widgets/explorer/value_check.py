"""The automatic check of CUDA source or a script against its reference, which starts whenever one is shown."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from kernelviz.api.kernel import Kernel
from kernelviz.check.checking import Check
from kernelviz.errors import KernelFault, SimulationLimitError, error_text
from kernelviz.sim.machine.findings import Finding
from kernelviz.widgets.advice import worded_for
from kernelviz.widgets.jupyter.view import Tone
from kernelviz.widgets.jupyter.worker import Job, Worker

_DELAY_SECONDS = 0.3  # so that the selected block is simulated first
_PRESS_RUN = "Run checks them all."


class ValueVerdict(NamedTuple):
    text: str
    tone: Tone
    findings: Sequence[Finding] = ()


_PENDING = ValueVerdict("Checking the values…", "plain")


class ValueCheck:
    """Checks a kernel in the background, and calls `on_verdict` when `verdict` is ready.

    It always uses the simulator, because after an out-of-bounds access on a GPU, Python must be restarted.
    """

    def __init__(self, worker: Worker, on_verdict: Callable[[], None]) -> None:
        self._worker = worker
        self._on_verdict = on_verdict
        self.verdict: ValueVerdict | None = None  # None if there is nothing to check against

    @property
    def is_busy(self) -> bool:
        return self.verdict is _PENDING

    def start(self, kernel: Kernel | None) -> None:
        """Drop the last verdict, and start checking `kernel` if it has a reference."""
        self._worker.cancel("values")
        self.verdict = None
        if kernel is None or not kernel.call.is_checkable:
            return

        def check(job: Job) -> None:
            verdict = _verdict_on(kernel)
            with self._worker.applying(job):
                self.verdict = verdict._replace(text=worded_for(kernel, verdict.text))
                self._on_verdict()

        self.verdict = _PENDING
        self._worker.submit("values", Job(check, delay=_DELAY_SECONDS, is_long=True))

    def stop(self) -> None:
        if self._worker.cancel("values") and self.is_busy:
            self.verdict = ValueVerdict(f"Stopped before the values were checked. {_PRESS_RUN}", "unsure")


def _verdict_on(kernel: Kernel) -> ValueVerdict:
    try:
        result = Check(kernel.call.completed()).within_budget()
    except KernelFault as fault:
        if fault.findings:
            return ValueVerdict("The values are not compared while there is a finding.", "bad", fault.findings)
        return ValueVerdict(f"Wrong values: {fault}", "bad")
    except SimulationLimitError:
        return ValueVerdict(f"The values are not checked, since even one block takes long. {_PRESS_RUN}", "unsure")
    except Exception as error:  # the user's reference may fail in any way; a cancelled job's verdict is dropped
        return ValueVerdict(f"The values could not be checked against reference=. {error_text(error)}", "unsure")
    text = f"{result} {_PRESS_RUN}" if result.status == "sampled" else str(result)
    return ValueVerdict(text, "good" if result else "unsure")
