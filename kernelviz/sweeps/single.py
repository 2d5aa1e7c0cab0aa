"""Time one kernel outside a sweep: measure it here or on an executor, or find its time in a results file."""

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
from kernelviz.sweeps.dispatch import Dispatcher, check_executor
from kernelviz.sweeps.evaluation import SweepSettings
from kernelviz.sweeps.planning import JobMaker
from kernelviz.sweeps.store import ResultsFile
from kernelviz.sweeps.subjects import RowSubject, time_on


def check_and_time(
    kernel: Kernel,
    executor: Executor | None = None,
    options: TimingOptions | None = None,
    is_cancelled: Callable[[], bool] = lambda: False,
) -> Timing:
    """Check a kernel and return its time, from this process's GPU or from a worker of `executor`.

    Some blocks of a script or of CUDA source are simulated first, because a GPU hides races, and a stray access there
    needs a restart. A worker's errors are raised here. CancelledError is raised if `is_cancelled` ends the wait.
    """
    check_executor(executor)
    timings: list[Timing] = []
    with Dispatcher[Timing](executor, is_cancelled) as dispatcher:
        dispatcher.start(functools.partial(_time_here, kernel, options or TimingOptions()), timings.append, _raise)
    if not timings:
        raise CancelledError
    return timings[0]


def _time_here(kernel: Kernel, options: TimingOptions) -> Timing:
    gpu = current_gpu()
    if not kernel.call.program.static_module:
        with suppress(SourceError, SimulationLimitError):
            reach = sampling.run_until_sampled(kernel.call.completed(), sampling.QUICK_BUDGET, sampling.QUICK_BUDGET)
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
    """Return the stored time that a sweep would replay for `kernel`, or None. Equal `knobs` break a tie."""
    settings = SweepSettings(options or TimingOptions(), device)
    record = JobMaker(settings, ResultsFile(results), []).job(RowSubject.of_kernel(kernel), knobs).replayed
    return record.timing(kernel.call) if record and not record.fault else None
