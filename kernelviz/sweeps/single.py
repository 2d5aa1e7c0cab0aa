"""One kernel's time, outside a sweep: measured here or on an executor, or looked up."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, Executor
from contextlib import suppress
from typing import Any

from kernelviz.api.kernel import Kernel
from kernelviz.errors import SimulationLimitError, SourceError
from kernelviz.gpu.device import current_gpu
from kernelviz.gpu.timing import Timing, TimingOptions
from kernelviz.run import sampling
from kernelviz.run.work import work_of
from kernelviz.sweeps.dispatch import Dispatcher, check_executor
from kernelviz.sweeps.estimates import checked_device
from kernelviz.sweeps.evaluation import Settings
from kernelviz.sweeps.planning import JobMaker
from kernelviz.sweeps.store import ResultsFile
from kernelviz.sweeps.subjects import RowSubject, time_on


def check_and_time(
    kernel: Kernel,
    executor: Executor | None = None,
    options: TimingOptions | None = None,
    is_cancelled: Callable[[], bool] = lambda: False,
) -> Timing:
    """Raises as `Kernel.time` does, wherever it ran, or CancelledError if `is_cancelled` ends the wait for a worker.

    A GPU hides a race, and a stray access costs a restart, so some blocks of CUDA source are simulated first.
    """
    check_executor(executor)
    timings: list[Timing] = []
    dispatcher = Dispatcher[Timing](executor, is_cancelled)
    try:
        dispatcher.start(functools.partial(_time_here, kernel, options or TimingOptions()), timings.append, _raise)
        dispatcher.finish()
    finally:
        dispatcher.abandon()
    if not timings:
        raise CancelledError
    return timings[0]


def _time_here(kernel: Kernel, options: TimingOptions) -> Timing:
    gpu = current_gpu()
    if not kernel.call.program.static_module:
        with suppress(SourceError, SimulationLimitError):
            reach = sampling.reach_of(kernel.call.completed(), sampling.QUICK_BUDGET, sampling.QUICK_BUDGET)
            sampling.run_blocks(reach.call, {reach.position: reach.sample.blocks})
    return time_on(gpu, RowSubject(kernel, {}), options)


def _raise(error: BaseException) -> None:
    raise error


def recorded_timing(
    kernel: Kernel,
    results: str | os.PathLike[str],
    options: TimingOptions | None = None,
    *,
    device: str | None = None,
    knobs: Mapping[str, Any] | None = None,
) -> Timing | None:
    """The time that a sweep would replay. Of several, one with the same `knobs` comes first."""
    settings = Settings(options or TimingOptions(), checked_device(device))
    record = JobMaker(settings, ResultsFile(results), []).job(RowSubject.of_kernel(kernel), knobs).replayed
    return record.timing(work_of(kernel.call)) if record and not record.fault else None
