"""What the explorer can be opened on. Each subject has its controls, and makes a kernel from their values."""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets

from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.errors import ArgumentError, suggest
from kernelviz.hardware.devices import optional_device
from kernelviz.lang.tensor import Tensor
from kernelviz.widgets.loop_controls import LoopControls
from kernelviz.widgets.starter import starter_schedule


class Subject:
    """A fixed kernel. Subclasses have controls."""

    def __init__(self, kernel: Kernel | None = None, device: str | None = None) -> None:
        self._kernel = kernel
        self.device = device
        self.controls: dict[str, Any] = {}
        self.rows: list[Any] = []
        self.borrowed: list[Any] = []  # the user's own widgets, which outlive the explorer

    def adjust(self, name: str, old: Any) -> None:
        """Control `name` has changed from `old`: move the others that must follow."""

    def make(self) -> Schedule | Kernel:
        assert self._kernel is not None
        return self._kernel

    def show(self, schedule: Schedule) -> None:
        """Update what the controls say about `schedule`."""


class _ScheduleSubject(Subject):
    def __init__(self, schedule: Schedule, device: str | None) -> None:
        super().__init__(device=device)
        self._loops = LoopControls(schedule)
        self.controls, self.rows = self._loops.controls, self._loops.rows

    def adjust(self, name: str, old: Any) -> None:
        self._loops.follow(name, old)

    def make(self) -> Schedule:
        return self._loops.schedule()

    def show(self, schedule: Schedule) -> None:
        self._loops.show_extents(schedule)


class _FunctionSubject(Subject):
    def __init__(self, function: Callable[..., Any], knobs: Mapping[str, Any], device: str | None) -> None:
        super().__init__(device=device)
        self._function = function
        self._fixed: dict[str, Any] = {}
        parameters = inspect.signature(function).parameters
        named = {name: p for name, p in parameters.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        if unknown := [name for name in knobs if name not in named and not takes_any]:
            raise ArgumentError(
                f"The function has no parameter {unknown[0]!r}. {suggest(unknown[0], named, 'parameters')}"
            )
        for name in {**named, **knobs}:
            default = named[name].default if name in named else inspect.Parameter.empty
            if name in knobs:
                self._add(name, knobs[name], default)
            elif default is inspect.Parameter.empty:
                raise ArgumentError(f"The function needs a knob for {name!r}, such as {name}=[8, 16, 32].")
            elif choices := _annotated_choices(function, name):
                self._add(name, choices if default in choices else sorted([*choices, default]), default)
            elif isinstance(default, int | float | str):
                self._add(name, default, default)

    def _add(self, name: str, abbreviation: Any, default: Any) -> None:
        if isinstance(abbreviation, ipywidgets.fixed):
            self._fixed[name] = abbreviation.value
            return
        control = ipywidgets.interactive.widget_from_abbrev(abbreviation, default)
        if control is None:
            raise ArgumentError(
                f"No control fits {name}={abbreviation!r}. Give a list of choices, (low, high), a bool, a widget, "
                "or ipywidgets.fixed(value)."
            )
        if control is abbreviation:
            self.borrowed.append(control)
        else:
            control.add_class("kv-knob")
        control.description = control.description or name
        self.controls[name] = control
        self.rows.append(control)

    def make(self) -> Schedule | Kernel:
        made = self._function(**self._fixed, **{name: control.value for name, control in self.controls.items()})
        if not isinstance(made, Tensor | Schedule | Kernel):
            raise ArgumentError(f"The function must return a schedule or a kernel, but returned {type(made).__name__}.")
        return starter_schedule(made) if isinstance(made, Tensor) else made


def _annotated_choices(function: Callable[..., Any], name: str) -> list[Any]:
    """The examples list a knob's values in its annotation: `threads: Annotated[int, (128, 256)]`."""
    if not getattr(function, "__module__", "").startswith("kernelviz.examples"):
        return []
    return list(getattr(typing.get_type_hints(function, include_extras=True)[name], "__metadata__", [()])[0])


def subject_for(subject: Any, options: Mapping[str, Any]) -> Subject:
    knobs = dict(options)
    is_knob = callable(subject) and "device" in inspect.signature(subject).parameters
    device = None if is_knob else knobs.pop("device", None)
    optional_device(device)
    if callable(subject):
        return _FunctionSubject(subject, knobs, device)
    if not isinstance(subject, Tensor | Schedule | Kernel):
        raise ArgumentError(
            f"explore takes a tensor, a schedule, a kernel or a function, not {type(subject).__name__}."
        )
    if knobs:
        raise ArgumentError(
            f"Knobs such as {next(iter(knobs))}= need a function to pass them to: kv.explore(make, ...)."
        )
    if isinstance(subject, Kernel):
        if device is not None:
            raise ArgumentError(f"This kernel is already built. Explore its schedule, or use build({device!r}).")
        return Subject(subject)
    return _ScheduleSubject(starter_schedule(subject) if isinstance(subject, Tensor) else subject, device)
