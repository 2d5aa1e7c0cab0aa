"""A function in the explorer, with a control for each knob."""

from __future__ import annotations

import inspect
import numbers
import typing
from collections.abc import Callable, Collection, Mapping
from typing import Any

import ipywidgets

from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.errors import ArgumentError, suggest
from kernelviz.lang.tensor import Tensor
from kernelviz.scenes.nest import nest_lines, nest_listing
from kernelviz.schedule.edits import spread_over_threads
from kernelviz.widgets.jupyter.plumbing import close_tree, labelled
from kernelviz.widgets.jupyter.view import View, picked_line
from kernelviz.widgets.subjects.subject import State, Subject


class FunctionSubject(Subject):
    builds = True

    def __init__(self, function: Callable[..., Any], knobs: Mapping[str, Any]) -> None:
        super().__init__()
        self._function = function
        self._fixed: dict[str, Any] = {}
        self._schedule: Schedule | None = None
        try:
            self._add_knobs(knobs)
        except ArgumentError:
            for row in self.rows:
                close_tree(row, self.borrowed)
            raise
        self.first = State({name: control.value for name, control in self.controls.items()})
        self._outline = View("kv-outline", self._pick)
        self.rows.append(self._outline)

    def _add_knobs(self, knobs: Mapping[str, Any]) -> None:
        parameters = inspect.signature(self._function).parameters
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
            elif choices := _annotated_choices(self._function, name):
                self._add(name, choices if default in choices else sorted([*choices, default]), default)
            elif isinstance(default, int | float | str):
                self._add(name, default, default)

    def _add(self, name: str, abbreviation: Any, default: Any) -> None:
        if isinstance(abbreviation, ipywidgets.fixed):
            self._fixed[name] = abbreviation.value
            return
        is_range = isinstance(abbreviation, tuple) and len(abbreviation) in (2, 3)
        is_range = is_range and all(isinstance(end, numbers.Real) for end in abbreviation)
        if isinstance(abbreviation, tuple) and not is_range:  # such as a ladder's steps
            abbreviation = list(abbreviation)
        control = ipywidgets.interactive.widget_from_abbrev(abbreviation, default)
        if control is None:
            raise ArgumentError(
                f"No control fits {name}={abbreviation!r}. Give a list of choices, (low, high), a bool, a widget, "
                "or ipywidgets.fixed(value)."
            )
        if control is abbreviation:
            self.borrowed.append(control)
        self.controls[name] = control
        self.rows.append(control if control.description else labelled(name, control))

    def make(self, state: State, device: str | None) -> Schedule | Kernel:
        made = self._function(**self._fixed, **{name: state.values[name] for name in self.controls})
        if not isinstance(made, Tensor | Schedule | Kernel):
            raise ArgumentError(f"The function must return a schedule or a kernel, but returned {type(made).__name__}.")
        return Schedule.from_plan(spread_over_threads(Schedule(made).plan)) if isinstance(made, Tensor) else made

    def reflect(self, state: State, made: Schedule | Kernel) -> None:
        self._schedule = made if isinstance(made, Schedule) else None

    def mark_loops(self, chosen: str | None, lit: Collection[str]) -> None:
        if self._schedule:
            self._outline.show_listing(nest_listing(self._schedule, chosen, lit))
        else:
            self._outline.show()

    def _pick(self, what: str, which: str) -> None:
        if what != "line" or not self._schedule:
            return
        lines = {number: line.name for number, line in enumerate(nest_lines(self._schedule.plan), 1) if line.name}
        number = picked_line(which, self._outline.content["listing"]["chosen"], list(lines))
        if number in lines:
            self.choose_loop(lines[number])


def _annotated_choices(function: Callable[..., Any], name: str) -> list[Any]:
    """The examples list a knob's values in its annotation: `threads: Annotated[int, (128, 256)]`."""
    if not getattr(function, "__module__", "").startswith("kernelviz.examples"):
        return []
    return list(getattr(typing.get_type_hints(function, include_extras=True)[name], "__metadata__", [()])[0])
