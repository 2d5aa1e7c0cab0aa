"""Check the arguments of `kv.explore`, and open an explorer on the right kind of subject."""

from __future__ import annotations

import inspect
import os
from collections.abc import Mapping
from typing import Any

from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.api.script import Script
from kernelviz.errors import ArgumentError
from kernelviz.hardware.devices import optional_device
from kernelviz.lang.tensor import Tensor
from kernelviz.sweeps.dispatch import check_executor
from kernelviz.sweeps.store import ResultsFile
from kernelviz.widgets.explorer.controls import SHUFFLE_FORMS
from kernelviz.widgets.explorer.explorer import Explorer
from kernelviz.widgets.subjects.function import FunctionSubject
from kernelviz.widgets.subjects.schedule import ScheduleSubject
from kernelviz.widgets.subjects.script import ScriptSubject
from kernelviz.widgets.subjects.source import SourceSubject
from kernelviz.widgets.subjects.subject import Subject

_OPTIONS = ("device", "shuffle", "executor", "results")


def open_explorer(given: Any, named: Mapping[str, Any]) -> Explorer:
    """Return an explorer on `given`. `named` has the explorer's own options, and any knobs of a function."""
    parameters = inspect.signature(given).parameters if callable(given) else {}
    knobs = dict(named)
    device, shuffle, executor, results = (None if name in parameters else knobs.pop(name, None) for name in _OPTIONS)
    target = optional_device(device) or (given.call.program.device if isinstance(given, Kernel) else None)
    form = str(shuffle or "width").strip().lower()
    if form not in SHUFFLE_FORMS.values():
        raise ArgumentError(f'shuffle= is "width" or "warp", not {shuffle!r}.')
    if shuffle and isinstance(given, Kernel):
        raise ArgumentError(f"This kernel is already built. Explore its schedule, or use build(shuffle={form!r}).")
    check_executor(executor)
    if results is not None:
        ResultsFile(results)  # refuses a file that it cannot read
    return Explorer(_subject_for(given, knobs), target.name if target else None, form, executor, results)


def _subject_for(given: Any, knobs: Mapping[str, Any]) -> Subject:
    if callable(given):
        return FunctionSubject(given, knobs)
    if not isinstance(given, Tensor | Schedule | Kernel):
        message = f"explore takes a tensor, a schedule, a kernel or a function, not {type(given).__name__}."
        if isinstance(given, str | os.PathLike):
            message += " Make a kernel with kv.from_cuda(text) or kv.load(path)."
        raise ArgumentError(message)
    if knobs:
        raise ArgumentError(
            f"Knobs such as {next(iter(knobs))}= need a function to pass them to: kv.explore(make, ...)."
        )
    if isinstance(given, Script):
        return ScriptSubject(given)
    if isinstance(given, Kernel):
        return SourceSubject(given) if given.call.program.origin else Subject(given)
    return ScheduleSubject(Schedule(given) if isinstance(given, Tensor) else given)
