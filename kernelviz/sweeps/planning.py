"""Decide what is sent to be evaluated: each combination's kernel with its stored times, and each baseline once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.errors import ArgumentError
from kernelviz.hardware.devices import look_up
from kernelviz.run.identity import as_json, digest_of, digest_of_arrays
from kernelviz.sweeps.estimates import is_same_gpu
from kernelviz.sweeps.evaluation import RowJob, Settings
from kernelviz.sweeps.records import applicable
from kernelviz.sweeps.store import ResultsFile
from kernelviz.sweeps.subjects import RowSubject


def as_kernel(made: object, device: str | None) -> Kernel:
    if isinstance(made, Schedule):
        known = look_up(device) if device else None
        return made.build(known.name if known else None)
    if not isinstance(made, Kernel):
        raise ArgumentError(f"The function returned {type(made).__name__}, but must return a schedule or a kernel.")
    return made


class JobMaker:
    def __init__(self, settings: Settings, file: ResultsFile | None, combinations: Sequence[Mapping[str, Any]]) -> None:
        self._settings = settings
        self._file = file
        self._devices = file.devices(map(as_json, combinations)) if file else []
        # Where the file has the GPU that was asked for, no other stands in for it.
        self._devices_to_replay = [d for d in self._devices if is_same_gpu(d, settings.device)] or self._devices

    def job(self, subject: RowSubject, knobs: Mapping[str, Any] | None) -> RowJob:
        stored = self._file.matching(subject.identity, asdict(self._settings.timing)) if self._file else []
        records = applicable(stored, as_json(knobs), subject.data)
        replayed = next((records[device] for device in self._devices_to_replay if device in records), None)
        fallback = next(iter(self._devices_to_replay), None)
        return RowJob(subject, as_json(knobs or {}), self._settings, records, replayed, fallback)


class Baselines:
    """A baseline gets one row for each distinct set of shapes that the sweep's kernels give it."""

    def __init__(self, functions: Mapping[str, Callable[..., Any]] | None) -> None:
        if functions is not None and not (isinstance(functions, Mapping) and all(map(callable, functions.values()))):
            raise ArgumentError('baselines= takes a dict of functions, such as {"cupy": lambda A, B: A @ B}.')
        self._functions = {str(name): function for name, function in (functions or {}).items()}
        self._groups: dict[str, dict[str, tuple[RowSubject | Exception, list[Mapping[str, Any]]]]] = {
            name: {} for name in self._functions
        }

    def __len__(self) -> int:
        return sum(max(1, len(groups)) for groups in self._groups.values())

    def meet(self, kernel: Kernel, knobs: Mapping[str, Any]) -> None:
        for name, function in self._functions.items():
            found: RowSubject | Exception
            try:
                found = RowSubject.of_baseline(name, function, kernel)
            except ArgumentError as error:
                found = error
            key = digest_of(found.identity) if isinstance(found, RowSubject) else str(found)
            if key not in self._groups[name]:
                self._groups[name][key] = (_with_data(found) if isinstance(found, RowSubject) else found, [])
            self._groups[name][key][1].append(knobs)

    def rows(self, combinations: Sequence[Mapping[str, Any]]) -> Iterator[tuple[str, RowSubject | Exception, Any]]:
        """Each row's name, subject and knobs. It keeps the knobs that set its shapes, and those that never change."""
        for name, groups in self._groups.items():
            if not groups:
                yield name, ArgumentError("No kernel could be built, so the baseline has no arguments."), {}
            members = [group for _, group in groups.values()]
            kept = [
                knob
                for knob in combinations[0]
                if _is_fixed(knob, combinations)
                or (all(_is_fixed(knob, group) for group in members) and not _is_fixed(knob, [g[0] for g in members]))
            ]
            for subject, group in groups.values():
                yield name, subject, {knob: group[0][knob] for knob in kept}


def _with_data(baseline: RowSubject) -> RowSubject:
    """Add the hash of the given arrays that the baseline takes, as its time may depend on their values."""
    given = baseline.kernel.call.arrays
    taken = {name: given[name] for name in baseline.identity["arrays"] if name in given}
    return replace(baseline, data=digest_of_arrays(taken))


def _is_fixed(knob: str, combinations: Sequence[Mapping[str, Any]]) -> bool:
    return all(knobs[knob] is combinations[0][knob] for knobs in combinations)
