"""Prepare the jobs of a sweep: each combination's kernel with its stored times, and each baseline's rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.errors import ArgumentError
from kernelviz.run.identity import as_json, digest_of, digest_of_arrays
from kernelviz.sweeps.estimates import is_same_gpu
from kernelviz.sweeps.evaluation import RowJob, SweepSettings
from kernelviz.sweeps.records import best_by_device
from kernelviz.sweeps.store import ResultsFile
from kernelviz.sweeps.subjects import RowSubject

Knobs = Mapping[str, Any]


def as_kernel(made: object, device: str | None) -> Kernel:
    """Return the kernel for what the user's function made, which is a kernel or a schedule to build for `device`."""
    if isinstance(made, Schedule):
        return made.build(device)
    if not isinstance(made, Kernel):
        raise ArgumentError(f"The function returned {type(made).__name__}, but must return a schedule or a kernel.")
    return made


class JobMaker:
    """Makes the job for each row, with the records of the results file that apply to it."""

    def __init__(self, settings: SweepSettings, file: ResultsFile | None, combinations: Sequence[Knobs]) -> None:
        self._settings = settings
        self._file = file
        devices = file.devices(map(as_json, combinations)) if file else []
        # If the file has the GPU that was asked for, the times of other GPUs are not replayed.
        self._devices_to_replay = [device for device in devices if is_same_gpu(device, settings.device)] or devices

    def job(self, subject: RowSubject, knobs: Knobs | None) -> RowJob:
        stored = self._file.matching(subject.identity, asdict(self._settings.timing)) if self._file else []
        records = best_by_device(stored, as_json(knobs), subject.data)
        replayed = next((records[device] for device in self._devices_to_replay if device in records), None)
        fallback = next(iter(self._devices_to_replay), None)
        return RowJob(subject, as_json(knobs or {}), self._settings, records, replayed, fallback)


class _BaselineRow(NamedTuple):
    subject: RowSubject | Exception  # the error, if the baseline cannot take the kernels' arguments
    combinations: list[Knobs]  # those whose kernels have this row's shapes


class Baselines:
    """A sweep's baselines. Each gets one row for each distinct set of shapes among the sweep's kernels."""

    def __init__(self, functions: Mapping[str, Callable[..., Any]] | None) -> None:
        if functions is not None and not (isinstance(functions, Mapping) and all(map(callable, functions.values()))):
            raise ArgumentError('baselines= takes a dict of functions, such as {"cupy": lambda A, B: A @ B}.')
        self._functions = {str(name): function for name, function in (functions or {}).items()}
        self._rows: dict[str, dict[str, _BaselineRow]] = {name: {} for name in self._functions}

    def __len__(self) -> int:
        return sum(max(1, len(rows)) for rows in self._rows.values())

    def add_kernel(self, kernel: Kernel, knobs: Knobs) -> None:
        """Give each baseline a row for this kernel's shapes, unless it has one."""
        for name, function in self._functions.items():
            rows = self._rows[name]
            try:
                subject = RowSubject.of_baseline(name, function, kernel)
            except ArgumentError as error:
                rows.setdefault(str(error), _BaselineRow(error, [])).combinations.append(knobs)
                continue
            key = digest_of(subject.identity)
            if key not in rows:  # hashing the arrays is slow, so it is done once for each row
                rows[key] = _BaselineRow(_with_data(subject), [])
            rows[key].combinations.append(knobs)

    def rows(self, combinations: Sequence[Knobs]) -> Iterator[tuple[str, RowSubject | Exception, Knobs]]:
        """Yield each row's name, subject and knobs. It keeps constant knobs, and those that set its shapes."""
        for name, rows in self._rows.items():
            if not rows:
                yield name, ArgumentError("No kernel could be built, so the baseline has no arguments."), {}
            groups = [row.combinations for row in rows.values()]
            kept = [knob for knob in combinations[0] if _is_constant(knob, combinations) or _sets_shapes(knob, groups)]
            for subject, group in rows.values():
                yield name, subject, {knob: group[0][knob] for knob in kept}


def _with_data(baseline: RowSubject) -> RowSubject:
    """Return a baseline with the hash of the given arrays that it takes, since its time may depend on their values."""
    given = baseline.kernel.call.arrays
    taken = {name: given[name] for name in baseline.identity["arrays"] if name in given}
    return replace(baseline, data=digest_of_arrays(taken))


def _is_constant(knob: str, combinations: Sequence[Knobs]) -> bool:
    return all(knobs[knob] is combinations[0][knob] for knobs in combinations)


def _sets_shapes(knob: str, groups: Sequence[Sequence[Knobs]]) -> bool:
    """Return whether a knob has one value within each group of combinations, but differs between the groups."""
    return all(_is_constant(knob, group) for group in groups) and not _is_constant(knob, [group[0] for group in groups])
