"""Fill in one row. This is the work that an executor is sent, so it uses whatever GPU its own process has."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from kernelviz.check.checking import Check
from kernelviz.check.comparison import CheckResult
from kernelviz.errors import (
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
from kernelviz.run import sampling
from kernelviz.run.identity import SweepTiming
from kernelviz.run.work import work_of
from kernelviz.sweeps import estimates
from kernelviz.sweeps.counting import Counts, count_accesses
from kernelviz.sweeps.records import Record
from kernelviz.sweeps.subjects import ContextLost, ContextLostByThis, RowSubject, local_gpu, time_on
from kernelviz.sweeps.table import Result, Status

_NO_REFERENCE = "It has nothing to be checked against. Give with_args(..., reference=) a NumPy function."


@dataclass(frozen=True)
class Settings:
    timing: TimingOptions = field(default_factory=TimingOptions)
    device: str | None = None
    measure: bool = True
    simulate: bool | Literal["auto"] = "auto"


@dataclass(frozen=True)
class RowJob:
    subject: RowSubject
    knobs: Mapping[str, Any]
    settings: Settings
    records: Mapping[str, Record]  # by GPU
    replayed: Record | None  # the one of them that stands in where there is no GPU
    fallback_device: str | None  # for estimates, where this row has no GPU of its own

    def __call__(self) -> Outcome:
        outcome = Outcome()
        try:
            _Evaluation(self, outcome).run()
        except Exception as error:  # a reference or a baseline may raise anything
            outcome.result.status = status_for(error)
            outcome.result.reason = error_text(error)
            outcome.result.checked = None
            outcome.lost_context = isinstance(error, ContextLost)
        return outcome


@dataclass
class Outcome:
    result: Result = field(default_factory=Result)
    new_record: Record | None = None
    lost_context: bool = False


def status_for(error: BaseException) -> Status:
    statuses: dict[type, Status] = {
        WrongResultError: "wrong",
        ContextLostByThis: "fault",
        ContextLost: "failed",
        KernelFault: "fault",
        LaunchError: "cannot launch",
        SourceError: "cannot build",
    }
    return next((status for kind, status in statuses.items() if isinstance(error, kind)), "failed")


class _Evaluation:
    def __init__(self, job: RowJob, outcome: Outcome) -> None:
        self._job = job
        self._outcome = outcome
        self._result = outcome.result
        self._subject = job.subject
        self._kernel = job.subject.kernel
        self._settings = job.settings
        self._work = work_of(self._kernel.call)
        self._why_not_simulated = "simulate=False was given"

    def run(self) -> None:
        """The time comes last, so that nothing slow stands between measuring it and storing it."""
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
            counts = self._count(is_patient=not (record or gpu))
            # A user's reference may have changed since the record was checked against it.
            is_vouched_for = record.checked and not self._kernel.call.reference if record else gpu is not None
            if counts and not is_vouched_for and self._subject.is_checkable:
                self._check(counts)
        if record:
            self._add_time(record.timing(self._work))
        elif gpu:
            self._measure(gpu, resources)
        elif self._subject.baseline:
            self._result.reason = "A baseline runs only on a GPU."
        if self._result.status == "sampled" and record and record.checked:
            self._result.status, self._result.reason = "ok", None  # a GPU ran every block
        if not self._subject.baseline and not self._result.checked and self._result.status == "ok":
            self._result.status = "unchecked"
            self._result.reason = (
                f"It was not checked on the simulator: {self._why_not_simulated}."
                if self._subject.is_checkable
                else _NO_REFERENCE
            )

    def _record_for(self, gpu: Gpu | None) -> Record | None:
        if gpu is None:
            return self._job.replayed
        record = self._job.records.get(gpu.name)
        lacks_check = record and not record.fault and not record.checked and self._subject.is_checkable
        return None if lacks_check else record

    def _estimate(self, gpu: Gpu | None, record: Record | None) -> Mapping[str, float]:
        """Returns the resources, if they are those of the GPU that gives the time."""
        timer = record.device if record else gpu.name if gpu else None
        built_for = self._kernel.call.program.device
        choices = (self._settings.device, timer, self._job.fallback_device, built_for.name if built_for else None)
        device = self._result.estimated_for = estimates.short_name(
            next(filter(None, choices), None) or estimates.default_device(self._kernel)
        )
        is_timer = timer is not None and estimates.short_name(timer) == device
        self._result.lower_bound_ms = estimates.lower_bound_ms(
            self._work, device, self._kernel.call.program.uses_tensor_cores
        )
        target = gpu.arch if gpu and is_timer else device  # the table of cards may lack this one
        try:
            resources = (record and is_timer and record.resources) or estimates.resources_on(self._kernel, target)
        except LaunchError:
            if not timer:  # otherwise the GPU is the judge
                raise
            resources = {"occupancy": 0.0}
        vars(self._result).update(resources)
        return resources if is_timer else {}

    def _count(self, *, is_patient: bool) -> Counts | None:
        if self._settings.simulate is False:
            return None
        try:
            budget = sampling.BUDGET if is_patient else sampling.QUICK_BUDGET
            counts = count_accesses(self._kernel.call, budget, is_thorough=self._settings.simulate is True)
        except (SimulationLimitError, SourceError) as error:  # what the simulator cannot run, a GPU still can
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
            can_insist = verdict.status == "sampled" and self._settings.simulate == "auto"
            self._result.status = verdict.status
            self._result.reason = f"{verdict} simulate=True runs every block." if can_insist else str(verdict)

    def _verdict(self, counts: Counts) -> CheckResult:
        """Every block of a script or of CUDA source is checked if every block could be counted."""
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
            self._why_not_simulated = f"{cause}; simulate=True takes the time"
        else:
            self._why_not_simulated = str(error).rstrip(".")

    def _measure(self, gpu: Gpu, resources: Mapping[str, float]) -> None:
        options = self._settings.timing
        subject = self._subject
        key = (gpu.name, subject.identity, asdict(options), self._job.knobs, subject.data)
        try:
            timing = time_on(gpu, subject, options)
        except ContextLostByThis as fault:
            # Stored, or the sweep would stop here again after each restart.
            self._outcome.new_record = Record(*key, fault=str(fault).partition(" CUDA repeats")[0])
            raise
        self._outcome.new_record = Record(
            *key, timing.times_ms, timing.launches_per_graph, bool(timing.checked), resources
        )
        self._add_time(self._outcome.new_record.timing(self._work, is_recorded=False))

    def _add_time(self, timing: SweepTiming) -> None:
        result = self._result
        result.time_ms = timing.median_ms
        result.spread_ms = timing.spread_ms
        result.gb_per_s = timing.gb_per_s
        result.gflop_per_s = timing.gflop_per_s
        result.device = timing.device
        result.timing = timing
        result.timed = "recorded" if timing.is_recorded else "measured"
        if timing.checked and self._subject.is_checkable:
            result.checked = timing.device
