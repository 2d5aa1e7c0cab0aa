"""`kv.sweep`, which builds, checks and times a kernel for every combination of some knobs."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from kernelviz.errors import ArgumentError, KernelFault, LaunchError, counted, error_text
from kernelviz.gpu.timing import Timing, TimingOptions
from kernelviz.run.identity import fingerprint
from kernelviz.sweeps.combinations import combinations_of
from kernelviz.sweeps.dispatch import Dispatcher, check_executor
from kernelviz.sweeps.evaluation import RowOutcome, SweepSettings
from kernelviz.sweeps.planning import Baselines, JobMaker, Knobs, as_kernel
from kernelviz.sweeps.store import ResultsFile
from kernelviz.sweeps.subjects import RowSubject
from kernelviz.sweeps.table import PASSING, ResultColumns, Status, as_table

if TYPE_CHECKING:
    import pandas as pd

Row = dict[str, Any]

_NOT_RECORDED = "The results file has no time for this source, launch, shapes, array values and timing options."
_latest: list[Callable[[], pd.DataFrame]] = []  # keeps the rows alive, but not the kernels and their arrays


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
    """Build, check and time a kernel for every combination of some parameters, which are called knobs.

    A combination that fails does not stop the sweep: its row has a `status` and a `reason`. With no GPU, the times are
    empty unless `results` has them, and the other columns are still filled.

    Args:
        make: A function that takes one value of each knob by name, and returns a schedule or a kernel.
        knobs: The values to try for each knob, such as `{"tile": [8, 16]}`. A single value needs no list.
        results: The path of a JSON Lines file. Each new time is appended to it, and a time that it already has is
            not measured again.
        executor: A `concurrent.futures.Executor` whose workers evaluate the rows, on their own GPUs.
        baselines: Functions of CuPy arrays, by name, to time in the same way as the kernels.
        device: The GPU to build schedules for and to make the estimates for, such as "H100".
        measure: If False, only stored times are used, even if there is a GPU.
        simulate: "auto" samples or skips a simulation that would be slow. True waits for it, and False skips the
            simulator.
        progress: Whether to show a progress bar.
        warmup: The number of untimed runs before each measurement.
        repeat: The number of timed runs.
        l2: "cold" evicts the L2 cache before each run, and "warm" does not.
        graph: Whether to time several runs at once in a CUDA graph. "auto" does so for short kernels on a warm cache.

    Returns:
        A DataFrame with a row for each combination, followed by the baselines' rows. The knobs are its first columns,
        and docs/timing.md describes the others.

    Raises:
        ArgumentError: If the knobs do not fit `make`, or an option is invalid.
        ResultsFileError: If `results` cannot be read, or is not a results file.
        KernelFault: If a kernel faults on the GPU so that CUDA refuses further work. `kv.last_sweep()` then has the
            rows that finished.

    Example:
        >>> def transpose(tile):
        ...     return kv.examples.transpose(m=64, n=64, tile=tile)
        >>> table = kv.sweep(transpose, {"tile": [16, 32]}, progress=False)
        >>> table[["tile", "status", "conflicts"]]
           tile status  conflicts
        0    16     ok        256
        1    32     ok          0
    """
    from tqdm import tqdm

    timing = TimingOptions(warmup, repeat, l2, graph)
    run = Sweep(
        make, knobs, results, executor, baselines, timing=timing, device=device, measure=measure, simulate=simulate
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
    """Return the table of the latest `kv.sweep`. If that stopped early, the table has the rows that finished.

    Raises:
        ArgumentError: If no sweep has run since Python started.

    Example:
        >>> _ = kv.sweep(kv.examples.vector_add, {"n": [100, 200]}, progress=False)
        >>> kv.last_sweep().n.tolist()
        [100, 200]
    """
    if not _latest:
        raise ArgumentError("No sweep has run since Python started. A results= file keeps times across a restart.")
    return _latest[0]()


class Sweep:
    """One run of a sweep, with no progress bar. It takes the arguments of `kv.sweep`, with `SweepSettings` by name."""

    def __init__(
        self,
        make: Callable[..., Any],
        knobs: Mapping[str, Any],
        results: str | os.PathLike[str] | None = None,
        executor: Executor | None = None,
        baselines: Mapping[str, Callable[..., Any]] | None = None,
        **settings: Any,
    ) -> None:
        check_executor(executor)
        self._make = make
        self._executor = executor
        self._combinations = combinations_of(make, knobs)
        self._baselines = Baselines(baselines)
        self._settings = SweepSettings(**settings)
        self._file = None if results is None else ResultsFile(results)
        self._jobs = JobMaker(self._settings, self._file, self._combinations)
        self._lost_context: ResultColumns | None = None
        self.rows: dict[int, Row] = {}  # by position
        self.table = partial(as_table, list(knobs), self.rows)

    @property
    def length(self) -> int:
        """The number of rows expected so far. It grows when a kernel gives a baseline new shapes."""
        return len(self._combinations) + len(self._baselines)

    def run(
        self,
        on_row: Callable[[Row, Timing | None], None] = lambda row, timing: None,
        is_cancelled: Callable[[], bool] = lambda: False,
    ) -> pd.DataFrame:
        """Fill the rows, and return their table. Once `is_cancelled` returns True, the table has the rows so far.

        `on_row` is called on this thread as each row finishes, with the row and its time, if it has one. That row has
        two more entries: its `sweep_position`, counted from 1, and its kernel's `fingerprint`.
        """
        self._on_row = on_row
        self._is_cancelled = is_cancelled
        with Dispatcher[RowOutcome](self._executor, self._need_not_wait) as dispatcher:
            self._start_all(dispatcher)
        if self._lost_context:
            raise KernelFault(self._restart_message(self._lost_context))
        return self.table()

    def _is_over(self) -> bool:
        return self._lost_context is not None or self._is_cancelled()

    def _need_not_wait(self) -> bool:
        """Return whether the work that is still running can be abandoned.

        Other work may report a lost context before the kernel that caused it does, and that kernel must be recorded.
        """
        return self._is_cancelled() or (self._lost_context is not None and self._lost_context.status == "fault")

    def _subjects(self) -> Iterator[tuple[str | None, RowSubject | Exception, Knobs]]:
        """Yield each row's baseline name, subject and knobs. The user's function is called only as rows are needed."""
        for knobs in self._combinations:
            if self._is_over():
                return
            yield None, self._subject(knobs), knobs
        for row in self._baselines.rows(self._combinations):
            if self._is_over():
                return
            yield row

    def _start_all(self, dispatcher: Dispatcher[RowOutcome]) -> None:
        for position, (baseline, subject, knobs) in enumerate(self._subjects()):
            key = fingerprint(subject.identity) if isinstance(subject, RowSubject) else None
            finish = partial(self._finish, position, knobs, baseline, key)
            if isinstance(subject, RowSubject):
                job = self._jobs.job(subject, knobs if baseline is None else {})
                dispatcher.start(job, finish, partial(_report_error, finish, "failed"))
            else:
                _report_error(finish, "cannot launch" if isinstance(subject, LaunchError) else "cannot build", subject)

    def _subject(self, knobs: Knobs) -> RowSubject | Exception:
        try:
            subject = RowSubject.of_kernel(as_kernel(self._make(**knobs), self._settings.device))
        except Exception as error:  # the user's function may refuse a combination in any way
            return error
        self._baselines.add_kernel(subject.kernel, knobs)
        return subject

    def _finish(self, position: int, knobs: Knobs, baseline: str | None, key: str | None, outcome: RowOutcome) -> None:
        if self._file and outcome.new_record:
            self._file.append(outcome.new_record)
        result = replace(outcome.result, baseline=baseline)
        if result.timing and baseline is None:
            result.timing = replace(result.timing, position=position + 1, sweep_length=len(self._combinations))
        if self._file and result.status in PASSING and not result.timing:
            result.reason = " ".join(filter(None, [result.reason, _NOT_RECORDED]))
        if outcome.lost_context and (self._lost_context is None or result.status == "fault"):
            self._lost_context = result
        # A row that failed after the sweep was cancelled may have failed for that reason alone, so it is left out.
        if result.status != "failed" or not self._is_over():
            self.rows[position] = {**knobs, **vars(result)}
            self._on_row({**self.rows[position], "sweep_position": position + 1, "fingerprint": key}, result.timing)

    def _restart_message(self, result: ResultColumns) -> str:
        restart = "the executor's workers (with Dask, client.restart())" if self._executor else "Python"
        kept = (
            f"The times so far are in {self._file.path}, and the same call continues from there."
            if self._file
            else "To keep the rows so far, save kv.last_sweep() first. With results=, a sweep resumes after a restart."
        )
        return f"The sweep stopped, as the CUDA context is lost. {result.reason}\nYou need to restart {restart}. {kept}"


def _report_error(finish: Callable[[RowOutcome], None], status: Status, error: BaseException) -> None:
    finish(RowOutcome(ResultColumns(status=status, reason=error_text(error))))
