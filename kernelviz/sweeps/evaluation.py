"""Fill one row of a sweep. An executor is sent this work, so it uses whichever GPU its own process has."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np

from kernelviz.check.checking import Check
from kernelviz.check.comparison import CheckResult
from kernelviz.errors import (
    ArgumentError,
    KernelFault,
    LaunchError,
    SimulationLimitError,
    SourceError,
    WrongResultError,
    counted,
    error_text,
)
from kernelviz.gpu.device import Gpu
from kernelviz.gpu.timing import TimingOptions
from kernelviz.hardware.devices import find_device
from kernelviz.run import sampling
from kernelviz.run.work import work_of
from kernelviz.sweeps import estimates
from kernelviz.sweeps.counting import Counts, count_accesses
from kernelviz.sweeps.records import StoredResult
from kernelviz.sweeps.subjects import ContextLost, ContextLostByThis, RowSubject, local_gpu, time_on
from kernelviz.sweeps.table import ResultColumns, Status

_NO_REFERENCE = "It has nothing to be checked against. Give with_args(..., reference=) a NumPy function."
# The first match counts, so each subclass comes before its base.
_STATUSES: dict[type, Status] = {
    WrongResultError: "wrong",
    ContextLostByThis: "fault",
    ContextLost: "failed",
    KernelFault: "fault",
    LaunchError: "cannot launch",
    SourceError: "cannot build",
    Exception: "failed",
}


@dataclass
class SweepSettings:
    """The options of `kv.sweep` that decide how each row is filled, checked and in their normal form."""

    timing: TimingOptions = field(default_factory=TimingOptions)
    device: str | None = None
    measure: bool = True
    simulate: bool | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        self.device = None if self.device is None else find_device(self.device).name
        if not isinstance(self.measure, bool | np.bool_):
            raise ArgumentError(f"measure must be True or False, not {self.measure!r}.")
        if isinstance(self.simulate, bool | np.bool_):
            self.simulate = bool(self.simulate)
        elif str(self.simulate).strip().lower() == "auto":
            self.simulate = "auto"
        else:
            raise ArgumentError(f'simulate must be "auto", True or False, not {self.simulate!r}.')


@dataclass(frozen=True)
class RowJob:
    """Everything that is needed to fill one row. It is sent to a worker, and calling it does the work."""

    subject: RowSubject
    knobs: Mapping[str, Any]
    settings: SweepSettings
    records: Mapping[str, StoredResult]  # by the name of the GPU
    replayed: StoredResult | None  # the record to use if there is no GPU
    fallback_device: str | None  # the GPU that estimates are for, if none times this row

    def __call__(self) -> RowOutcome:
        outcome = RowOutcome()
        try:
            _Evaluation(self, outcome).run()
        except Exception as error:  # a reference or a baseline may raise anything
            outcome.result.status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
            outcome.result.reason = error_text(error)
            outcome.result.checked = None
            outcome.lost_context = isinstance(error, ContextLost)
        return outcome


@dataclass
class RowOutcome:
    """What a worker sends back: the row's columns, a record to store, and whether its CUDA context is lost."""

    result: ResultColumns = field(default_factory=ResultColumns)
    new_record: StoredResult | None = None
    lost_context: bool = False


class _Evaluation:
    """The steps that fill `outcome` in place, so that the columns found so far survive an error."""

    def __init__(self, job: RowJob, outcome: RowOutcome) -> None:
        self._job = job
        self._outcome = outcome
        self._result = outcome.result
        self._subject = job.subject
        self._kernel = job.subject.kernel
        self._settings = job.settings
        self._work = work_of(self._kernel.call)
        self._why_not_simulated = "simulate=False was given"

    def run(self) -> None:
        """Estimate, count, check and time. Timing is last, so that a new time is stored without delay."""
        gpu = local_gpu() if self._settings.measure else None
        record = self._record_for(gpu)
        self._result.bytes_moved, self._result.flops = self._work
        self._result.tensor_cores = self._kernel.call.program.uses_tensor_cores
        if record and record.fault:
            raise KernelFault(
                f"It faulted on {record.device} on {record.date}, and is not run again until it changes: {record.fault}"
            )
        resources: Mapping[str, float] = {}
        if not self._subject.baseline:
            resources = self._estimate(gpu, record)
            counts = self._count(sampling.QUICK_BUDGET if record or gpu else sampling.BUDGET)
            # A user's reference may have changed since the record was checked against it.
            is_checked_on_gpu = (record.checked and not self._kernel.call.reference) if record else gpu is not None
            if counts and not is_checked_on_gpu and self._subject.is_checkable:
                self._check(counts)
        if record:
            self._add_time(record, is_recorded=True)
        elif gpu:
            self._measure(gpu, resources)
        elif self._subject.baseline:
            self._result.reason = "A baseline runs only on a GPU."
        if self._result.status == "sampled" and record and record.checked:
            self._result.status = "ok"  # a GPU ran every block
            self._result.reason = None
        if not self._subject.baseline and not self._result.checked and self._result.status == "ok":
            self._result.status = "unchecked"
            self._result.reason = (
                f"It was not checked on the simulator: {self._why_not_simulated}."
                if self._subject.is_checkable
                else _NO_REFERENCE
            )

    def _record_for(self, gpu: Gpu | None) -> StoredResult | None:
        """Return the stored result to replay, or None. On a GPU, an unchecked one is measured again with a check."""
        if gpu is None:
            return self._job.replayed
        record = self._job.records.get(gpu.name)
        lacks_check = record and not record.fault and not record.checked and self._subject.is_checkable
        return None if lacks_check else record

    def _estimate(self, gpu: Gpu | None, record: StoredResult | None) -> Mapping[str, float]:
        """Fill the estimated columns. Return the kernel's resources if they are for the GPU that times it, or {}."""
        program = self._kernel.call.program
        timed_on = gpu.name if gpu else None
        if record:
            timed_on = record.device
        built_for = program.device.name if program.device else None
        preferred = self._settings.device or timed_on or self._job.fallback_device or built_for
        device = estimates.short_name(preferred or estimates.default_device(self._kernel))
        self._result.estimated_for = device
        self._result.lower_bound_ms = estimates.lower_bound_ms(self._work, device, program.uses_tensor_cores)

        is_timed_there = timed_on is not None and estimates.short_name(timed_on) == device
        resources = record.resources if record and is_timed_there else {}
        target = gpu.arch if gpu and is_timed_there else device  # the device table may lack this very card
        try:
            resources = resources or estimates.resources_on(self._kernel, target)
        except LaunchError:
            if not timed_on:  # otherwise the GPU itself decides whether the kernel launches
                raise
            resources = {"occupancy": 0.0}
        vars(self._result).update(resources)
        return resources if is_timed_there else {}

    def _count(self, budget: float) -> Counts | None:
        if self._settings.simulate is False:
            return None
        try:
            counts = count_accesses(self._kernel.call, budget, is_thorough=self._settings.simulate is True)
        except (SimulationLimitError, SourceError) as error:  # a GPU may still run what the simulator cannot
            self._note_not_simulated(error)
            self._result.counted = f"not counted: {self._why_not_simulated}"
            return None
        vars(self._result).update(counts.totals, counted=counts.basis, count_uncertainty=counts.uncertainty)
        return counts

    def _check(self, counts: Counts) -> None:
        try:
            verdict = self._verdict(counts)
        except (SimulationLimitError, SourceError) as error:
            self._note_not_simulated(error)
            return
        if verdict.status != "unchecked":
            self._result.checked = f"simulator, {verdict.blocks:,} of {counted(verdict.total_blocks, 'block')}"
        if not verdict:
            could_run_all = verdict.status == "sampled" and self._settings.simulate == "auto"
            self._result.status = verdict.status
            self._result.reason = f"{verdict} simulate=True runs every block." if could_run_all else str(verdict)

    def _verdict(self, counts: Counts) -> CheckResult:
        """Check the values on the simulator. A script or CUDA source runs every block if counting did."""
        check = Check(self._kernel.call.completed())
        is_quick = self._settings.simulate == "auto"
        if not check.call.program.is_legal_by_construction:
            return check.on_simulator("all" if counts.blocks == counts.total_blocks else "sample", is_quick=is_quick)
        try:
            return check.on_simulator("auto", is_quick=is_quick)
        except SimulationLimitError:
            if is_quick:
                raise
            return check.on_simulator("sample")

    def _note_not_simulated(self, error: Exception) -> None:
        if isinstance(error, SimulationLimitError) and self._settings.simulate == "auto":
            cause = str(error).partition(". ")[0].rstrip(".")  # what follows is advice for check() and simulate()
            self._why_not_simulated = f"{cause}; simulate=True simulates it however long that takes"
        else:
            self._why_not_simulated = str(error).rstrip(".")

    def _measure(self, gpu: Gpu, resources: Mapping[str, float]) -> None:
        options = self._settings.timing
        key = (gpu.name, self._subject.identity, asdict(options), self._job.knobs, self._subject.data)
        try:
            timing = time_on(gpu, self._subject, options)
        except ContextLostByThis as fault:
            # The fault is stored, since the sweep would otherwise stop here again after each restart.
            self._outcome.new_record = StoredResult(*key, fault=str(fault).partition(" CUDA repeats")[0])
            raise
        self._outcome.new_record = StoredResult(
            *key, timing.times_ms, timing.launches_per_graph, bool(timing.checked), resources
        )
        self._add_time(self._outcome.new_record, is_recorded=False)

    def _add_time(self, record: StoredResult, *, is_recorded: bool) -> None:
        self._result.set_timing(record.timing(self._kernel.call, is_recorded=is_recorded))
        if record.checked and self._subject.is_checkable:
            self._result.checked = record.device
