"""`sweep`: build, check and time every combination."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from kernelviz.errors import ArgumentError, KernelFault, LaunchError, counted, error_text
from kernelviz.gpu.timing import Timing, TimingOptions
from kernelviz.run.identity import fingerprint
from kernelviz.sweeps.combinations import combinations_of
from kernelviz.sweeps.dispatch import Dispatcher, check_executor
from kernelviz.sweeps.estimates import checked_device
from kernelviz.sweeps.evaluation import Outcome, Settings
from kernelviz.sweeps.planning import Baselines, JobMaker, as_kernel
from kernelviz.sweeps.store import ResultsFile
from kernelviz.sweeps.subjects import RowSubject
from kernelviz.sweeps.table import PASSING, Result, as_table

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]

_NOT_RECORDED = "The results file has no time for this source, launch, shapes, array values and timing options."
_latest: list[Callable[[], pd.DataFrame]] = []  # holds rows, and no kernel with its arrays


def sweep(
    make: Callable[..., Any],
    knobs: Mapping[str, Any],
    results: str | os.PathLike[str] | None = None,
    executor: Executor | None = None,
    *,
    baselines: Mapping[str, Callable[..., Any]] | None = None,
    device: str | None = None,
    measure: bool = True,
    simulate: bool | Literal["auto"] = "auto",
    progress: bool = True,
    warmup: int = TimingOptions.warmup,
    repeat: int = TimingOptions.repeat,
    l2: Literal["warm", "cold"] = TimingOptions.l2,
    graph: bool | Literal["auto"] = TimingOptions.graph,
) -> pd.DataFrame:
    """A row for each combination of `knobs`, such as `{"tile": [8, 16]}`. `make(**knobs)` gives a schedule or a kernel.

    A combination that fails is a row with its reason. With no GPU, `time_ms` is empty unless `results` recorded it.

    `results` is a JSON Lines file: times are appended as they are measured, and those in it are not measured again.
    `executor` does the rows elsewhere, on its workers' GPUs. `baselines` are functions of CuPy arrays, timed alike.
    `device` is the GPU that estimates are for. `measure=False` only replays, even beside a GPU. `simulate="auto"`
    samples or skips a simulation that would be slow; True waits for it, and False skips them all. The rest are as in
    `Kernel.time`.
    """
    from tqdm import tqdm

    timing = TimingOptions(warmup, repeat, l2, graph)
    run = Sweep(
        make,
        knobs,
        results,
        executor,
        baselines=baselines,
        device=device,
        measure=measure,
        simulate=simulate,
        timing=timing,
    )
    _latest[:] = [run.table]
    with tqdm(total=run.length, desc="Sweep", unit="row", leave=False, disable=not progress) as bar:

        def advance(row: Row, timing: Timing | None) -> None:
            bar.total = run.length
            bar.update()

        try:
            return run.run(advance)
        except BaseException as error:
            error.add_note(f"kv.last_sweep() has the {counted(len(run.rows), 'row')} that finished.")
            raise


def last_sweep() -> pd.DataFrame:
    """The table of the latest `sweep`, with the rows that finished if it was interrupted or failed."""
    if not _latest:
        raise ArgumentError("No sweep has run in this Python. A results= file keeps times across a restart.")
    return _latest[0]()


class Sweep:
    """One run of a sweep, with no display. The arguments are checked here, and are those of `sweep`."""

    def __init__(
        self,
        make: Callable[..., Any],
        knobs: Mapping[str, Any],
        results: str | os.PathLike[str] | None = None,
        executor: Executor | None = None,
        *,
        baselines: Mapping[str, Callable[..., Any]] | None = None,
        device: str | None = None,
        measure: bool = True,
        simulate: bool | Literal["auto"] = "auto",
        timing: TimingOptions | None = None,
    ) -> None:
        check_executor(executor)
        self._make = make
        self._executor = executor
        self._combinations = combinations_of(make, knobs)
        self._baselines = Baselines(baselines)
        self._device = checked_device(device)
        self._file = None if results is None else ResultsFile(results)
        settings = Settings(timing or TimingOptions(), self._device, _yes_or_no(measure), _simulation(simulate))
        self._jobs = JobMaker(settings, self._file, self._combinations)
        self._lost_context: Result | None = None
        self.rows: dict[int, Row] = {}  # by position
        self.table = partial(as_table, list(knobs), self.rows)

    @property
    def length(self) -> int:
        """It grows when a baseline meets new shapes."""
        return len(self._combinations) + len(self._baselines)

    def run(
        self,
        on_row: Callable[[Row, Timing | None], None] = lambda row, timing: None,
        is_cancelled: Callable[[], bool] = lambda: False,
    ) -> pd.DataFrame:
        """Once `is_cancelled`, the rows so far are returned.

        `on_row` is called on this thread as each row finishes. It gets the columns, with the row's `sweep_position`
        (from 1) and its kernel's `fingerprint`, and the time if there is one.
        """
        self._on_row = on_row
        self._is_cancelled = is_cancelled
        self._dispatcher = Dispatcher[Outcome](self._executor, self._need_not_wait)
        try:
            self._start_all()
            self._dispatcher.finish()
        finally:
            self._dispatcher.abandon()
        if self._lost_context:
            raise KernelFault(self._restart_message(self._lost_context))
        return self.table()

    def _is_over(self) -> bool:
        return self._lost_context is not None or self._is_cancelled()

    def _need_not_wait(self) -> bool:
        """Other work may report a lost context before the kernel that lost it does, and that one must be recorded."""
        return self._is_cancelled() or (self._lost_context is not None and self._lost_context.status == "fault")

    def _start_all(self) -> None:
        for position, knobs in enumerate(self._combinations):
            if self._is_over():
                return
            self._start(position, knobs, self._subject(knobs))
        baselines = self._baselines.rows(self._combinations)
        for position, (name, subject, knobs) in enumerate(baselines, len(self._combinations)):
            if self._is_over():
                return
            self._start(position, knobs, subject, name)

    def _subject(self, knobs: Mapping[str, Any]) -> RowSubject | Exception:
        try:
            subject = RowSubject.of_kernel(as_kernel(self._make(**knobs), self._device))
        except Exception as error:  # the user's function may refuse a combination in any way
            return error
        self._baselines.meet(subject.kernel, knobs)
        return subject

    def _start(
        self, position: int, knobs: Mapping[str, Any], subject: RowSubject | Exception, baseline: str | None = None
    ) -> None:
        key = fingerprint(subject.identity) if isinstance(subject, RowSubject) else None
        finish = partial(self._finish, position, knobs, baseline, key)
        if isinstance(subject, Exception):
            result = Result(status="cannot launch" if isinstance(subject, LaunchError) else "cannot build")
            result.reason = error_text(subject)
            finish(Outcome(result))
        else:
            job = self._jobs.job(subject, knobs if baseline is None else {})
            self._dispatcher.start(
                job, finish, lambda e: finish(Outcome(Result(status="failed", reason=error_text(e))))
            )

    def _finish(
        self, position: int, knobs: Mapping[str, Any], baseline: str | None, key: str | None, outcome: Outcome
    ) -> None:
        if self._file and outcome.new_record:
            self._file.append(outcome.new_record)
        result = replace(outcome.result, baseline=baseline)
        if result.timing and baseline is None:
            result.timing = replace(result.timing, position=position + 1, sweep_length=len(self._combinations))
        if self._file and result.status in PASSING and not result.timing:
            result.reason = " ".join(filter(None, [result.reason, _NOT_RECORDED]))
        if outcome.lost_context and (self._lost_context is None or result.status == "fault"):
            self._lost_context = result
        # Cancelling may have broken off this row's simulation.
        if result.status != "failed" or not self._is_over():
            row = self.rows[position] = {**knobs, **vars(result)}
            self._on_row({**row, "sweep_position": position + 1, "fingerprint": key}, result.timing)

    def _restart_message(self, result: Result) -> str:
        restart = "the executor's workers (with Dask, client.restart())" if self._executor else "Python"
        kept = (
            f"The times so far are in {self._file.path}, and the same call goes on from there."
            if self._file
            else "To keep the rows so far, save kv.last_sweep() first; with results=, a sweep goes on after a restart."
        )
        return f"The sweep stopped, as the CUDA context is lost. {result.reason}\nYou need to restart {restart}. {kept}"


def _yes_or_no(measure: object) -> bool:
    if not isinstance(measure, bool | np.bool_):
        raise ArgumentError(f"measure is True or False, not {measure!r}.")
    return bool(measure)


def _simulation(simulate: object) -> bool | Literal["auto"]:
    if isinstance(simulate, bool | np.bool_):
        return bool(simulate)
    if str(simulate).strip().lower() != "auto":
        raise ArgumentError(f'simulate is "auto", True or False, not {simulate!r}.')
    return "auto"
