"""The check that nobody asks for: CUDA source or a script against its reference, as soon as it is shown."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from kernelviz.api.kernel import Kernel
from kernelviz.check.checking import Check
from kernelviz.errors import KernelFault, SimulationLimitError, error_text
from kernelviz.sim.machine.findings import Finding
from kernelviz.widgets.advice import worded_for
from kernelviz.widgets.jupyter.view import Tone
from kernelviz.widgets.jupyter.worker import Job, Result, Worker

_QUIET_SECONDS = 0.3  # so that the chosen block goes first
_PRESS_RUN = "Run checks them all."


class ValueVerdict(NamedTuple):
    text: str
    tone: Tone
    findings: Sequence[Finding] = ()


_PENDING = ValueVerdict("Checking the values…", "plain")


class ValueCheck:
    """`verdict` is None where there is no reference. It never uses a GPU, where a stray access costs a restart."""

    def __init__(self, worker: Worker, on_change: Callable[[], None]) -> None:
        self._worker = worker
        self._on_change = on_change
        self.verdict: ValueVerdict | None = None

    @property
    def is_busy(self) -> bool:
        return self.verdict is _PENDING

    @property
    def is_settled(self) -> bool:
        return self.verdict is not None and not self.is_busy

    def show(self, kernel: Kernel | None) -> None:
        self._worker.cancel("values")
        self.verdict = None
        if kernel is None or not kernel.call.is_checkable:
            return

        def work() -> Iterator[Result]:
            yield partial(self._take, _verdict_on(kernel))

        self.verdict = _PENDING
        self._worker.submit("values", Job(work, self._fail, _QUIET_SECONDS, is_long=True))

    def stop(self) -> None:
        if self._worker.cancel("values") and self.is_busy:
            self.verdict = ValueVerdict(f"Stopped before the values were checked. {_PRESS_RUN}", "unsure")

    def _take(self, verdict: ValueVerdict) -> None:
        self.verdict = verdict
        self._on_change()

    def _fail(self, error: Exception) -> None:
        self._take(_not_checked(error))


def _verdict_on(kernel: Kernel) -> ValueVerdict:
    try:
        result = Check(kernel.call.completed()).within_budget()
    except KernelFault as fault:
        if fault.findings:
            return ValueVerdict("The values are not compared while there is a finding.", "bad", fault.findings)
        return ValueVerdict(worded_for(kernel, f"Wrong values: {fault}"), "bad")
    except SimulationLimitError:
        return ValueVerdict(f"The values are not checked, since even one block takes long. {_PRESS_RUN}", "unsure")
    except Exception as error:  # the user's reference may fail in any way; a cancelled job's result is dropped
        verdict = _not_checked(error)
        return verdict._replace(text=worded_for(kernel, verdict.text))
    text = f"{result} {_PRESS_RUN}" if result.status == "sampled" else str(result)
    return ValueVerdict(worded_for(kernel, text), "good" if result else "unsure")


def _not_checked(error: Exception) -> ValueVerdict:
    return ValueVerdict(f"The values could not be checked against reference=. {error_text(error)}", "unsure")
