"""A function as the explorer's subject."""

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
from kernelviz.widgets.jupyter import ui
from kernelviz.widgets.jupyter.recycling import close_tree
from kernelviz.widgets.jupyter.view import View, listing_content
from kernelviz.widgets.subjects.subject import State, Subject


class FunctionSubject(Subject):
    """A function with a control for each knob. If it returns a schedule, its loops are listed under the controls."""

    makes_schedules = True

    def __init__(self, function: Callable[..., Any], knobs: Mapping[str, Any]) -> None:
        super().__init__()
        self._function = function
        self._fixed: dict[str, Any] = {}
        self._schedule: Schedule | None = None  # from the last call that did not raise
        try:
            self._add_knobs(knobs)
        except ArgumentError:
            for row in self.rows:
                close_tree(row, self.user_widgets)
            raise
        self.initial = State({name: control.value for name, control in self.controls.items()})
        self._loops_view = View("kv-outline", self._pick)
        self.rows.append(self._loops_view)

    def _add_knobs(self, knobs: Mapping[str, Any]) -> None:
        parameters = inspect.signature(self._function).parameters
        named = {name: p for name, p in parameters.items() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        for name in knobs:
            if name not in named and not takes_any:
                raise ArgumentError(f"The function has no parameter {name!r}. {suggest(name, named, 'parameters')}")
        for name in {**named, **knobs}:
            default = named[name].default if name in named else inspect.Parameter.empty
            if name in knobs:
                self._add_knob(name, knobs[name], default)
            elif default is inspect.Parameter.empty:
                raise ArgumentError(f"The function needs a knob for {name!r}, such as {name}=[8, 16, 32].")
            elif choices := _annotated_choices(self._function, name):
                self._add_knob(name, choices if default in choices else sorted([*choices, default]), default)
            elif isinstance(default, int | float | str):
                self._add_knob(name, default, default)

    def _add_knob(self, name: str, abbreviation: Any, default: Any) -> None:
        """Add the control that `ipywidgets.interact` would make from `abbreviation`."""
        if isinstance(abbreviation, ipywidgets.fixed):
            self._fixed[name] = abbreviation.value
            return
        if isinstance(abbreviation, tuple):
            is_range = len(abbreviation) in (2, 3) and all(isinstance(end, numbers.Real) for end in abbreviation)
            if not is_range:  # a tuple of choices, such as one of `kv.examples.LADDERS`
                abbreviation = list(abbreviation)
        control = ipywidgets.interactive.widget_from_abbrev(abbreviation, default)
        if control is None:
            raise ArgumentError(
                f"No control fits {name}={abbreviation!r}. Give a list of choices, (low, high), a bool, a widget, "
                "or ipywidgets.fixed(value)."
            )
        if control is abbreviation:
            self.user_widgets.append(control)
        self.controls[name] = control
        self.rows.append(control if control.description else ui.labelled(name, control))

    def make(self, state: State, device: str | None) -> Schedule | Kernel:
        made = self._function(**self._fixed, **{name: state.values[name] for name in self.controls})
        if not isinstance(made, Tensor | Schedule | Kernel):
            raise ArgumentError(f"The function must return a schedule or a kernel, but returned {type(made).__name__}.")
        return Schedule.from_plan(spread_over_threads(Schedule(made).plan)) if isinstance(made, Tensor) else made

    def on_made(self, state: State, made: Schedule | Kernel) -> None:
        self._schedule = made if isinstance(made, Schedule) else None

    def draw_loops(self, draft: Schedule | None, selected: str | None, highlighted: Collection[str]) -> None:
        if self._schedule:
            self._loops_view.content = listing_content(nest_listing(self._schedule, selected, highlighted))
        else:
            self._loops_view.show()

    def _pick(self, kind: str, argument: str) -> None:
        if kind != "line" or not self._schedule:
            return
        lines = {number: line.name for number, line in enumerate(nest_lines(self._schedule.plan), 1) if line.name}
        if number := self._loops_view.picked_line(argument, list(lines)):
            self.on_pick("loop", lines[number])


def _annotated_choices(function: Callable[..., Any], name: str) -> list[Any]:
    """Return the choices that one of `kv.examples` lists for a parameter, as in `Annotated[int, (128, 256)]`."""
    if not getattr(function, "__module__", "").startswith("kernelviz.examples"):
        return []
    return list(getattr(typing.get_type_hints(function, include_extras=True)[name], "__metadata__", [()])[0])
