"""A row for each loop of a schedule: a slider for its split factor, and a dropdown for its binding."""

from __future__ import annotations

import html
from dataclasses import replace
from typing import Any

import ipywidgets
import traitlets

from kernelviz.api.schedule import Schedule
from kernelviz.errors import ScheduleError, whole_number
from kernelviz.hardware.limits import AXES, THREAD_AXES
from kernelviz.ir.extents import is_constant, largest
from kernelviz.schedule.loops import split_factors
from kernelviz.schedule.outline import extent_text
from kernelviz.schedule.plan import Plan
from kernelviz.schedule.steps import Step

SERIAL = "serial"
_STOPS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 11, 12, 16, 20, 24, 32, 48, 64, 96, 100, 128, 192, 256, 384, 512, 768, 1024, 2048)


class FactorSlider(ipywidgets.SelectionSlider):  # type: ignore[misc]
    """Stops at the factors worth trying, so that 16 is as easy to reach as 512.

    Any other can be typed or set, and the handle rests at the nearest stop. Adding a stop would not do: a slider
    on the page keeps its first length. The three handlers replace those of the same name in ipywidgets.
    """

    value: Any
    index: int

    def __init__(self, value: int, loop_extent: int, **options: Any) -> None:
        self._stops = sorted({value, *(stop for stop in _STOPS if stop < 2 * max(loop_extent, 32))})
        super().__init__(options=self._stops, value=value, readout=False, **options)

    @traitlets.validate("value")
    def _validate_value(self, proposal: Any) -> int:
        return whole_number(proposal["value"], "A split factor", ScheduleError, None)

    @traitlets.observe("value")
    def _propagate_value(self, _change: Any) -> None:
        self.index = self._nearest_stop()

    @traitlets.observe("index")
    def _propagate_index(self, _change: Any) -> None:
        if self.index != self._nearest_stop():
            self.value = self._stops[self.index]

    def _nearest_stop(self) -> int:
        return min(range(len(self._stops)), key=lambda index: abs(self._stops[index] - self.value))


class LoopControls:
    def __init__(self, schedule: Schedule) -> None:
        self._original = schedule
        self.controls: dict[str, Any] = {}
        self._factor_names: dict[Step, list[str]] = {}
        self._bound_loop: dict[Step, str] = {}
        self._extents: dict[str, Any] = {}

        plan = Plan.unscheduled(schedule._plan.algorithm)
        for step in schedule._steps:
            if step.method in ("split", "bind"):
                stage, loop = plan.find(step.args[0])
                self._add_step(step, plan.loop_name(stage, loop.name), min(largest(loop.extent), _STOPS[-1]))
            elif step.method == "rfactor":  # it copies and renames loops, so their bindings are made afresh at the end
                self._bound_loop = dict.fromkeys(self._bound_loop, "")
            plan = step.apply(plan)
        loops = plan.loops
        self._stage_of: dict[str, str] = {}
        self._launch_of: dict[str, str] = {}
        for name, (stage, loop) in loops.items():
            if not stage.cache or stage.loops != stage.roots:  # the whole block does a fetch that is left alone
                key = f"bind {name}"
                self.controls[key] = ipywidgets.Dropdown(options=[*AXES, SERIAL], value=loop.binding or SERIAL)
                self._stage_of[key], self._launch_of[key] = stage.name, plan.root_of(stage).name
        # A factor whose loop was split again or fused has no place in the nest, so it comes first.
        earlier = [name for name in self.controls if name not in loops and name not in self._stage_of]
        self.rows = [
            ipywidgets.HTML('<div class="kv-columns"><span>loop</span><span>extent</span><span>runs on</span></div>')
        ]
        self.rows += [
            self._row(name, name in loops and loops[name][1].is_reduction)
            for name in (*earlier, *loops)
            if name in self.controls or f"bind {name}" in self.controls
        ]

    def schedule(self) -> Schedule:
        """The original steps, with the controls' values in them."""
        axes = {name.removeprefix("bind "): self.controls[name].value for name in self._stage_of}
        steps = []
        for step in self._original._steps:
            if step in self._factor_names:
                factors = [self.controls[n].value if n in self.controls else None for n in self._factor_names[step]]
                steps.append(replace(step, args=(step.args[0], split_factors(factors))))
            elif step not in self._bound_loop:
                steps.append(step)
            elif (axis := axes.pop(self._bound_loop[step], SERIAL)) != SERIAL:
                steps.append(replace(step, args=(step.args[0], axis)))
        steps += [Step("bind", (loop, axis)) for loop, axis in axes.items() if axis != SERIAL]
        return self._original._with_steps(steps)

    def follow(self, name: str, old: Any) -> None:
        """Control `name` has changed from `old`. Within a launch, loops on one thread axis are the same threads."""
        new, binding = self.controls[name].value, name if name in self._stage_of else f"bind {name}"
        if binding not in self._stage_of:
            return
        axes = {
            key: self.controls[key].value
            for key, launch in self._launch_of.items()
            if launch == self._launch_of[binding] and key != binding
        }
        if name != binding:
            axis = self.controls[binding].value
            for other in (key.removeprefix("bind ") for key in axes if axes[key] == axis != SERIAL):
                if other in self.controls:
                    self.controls[other].value = new
        elif new != SERIAL:
            moves_all = old in THREAD_AXES and new in THREAD_AXES
            for other, axis in axes.items():
                if axis == new and (moves_all or self._stage_of[other] == self._stage_of[name]):
                    self.controls[other].value = old
                elif axis == old and moves_all:
                    self.controls[other].value = new

    def show_extents(self, schedule: Schedule) -> None:
        loops = schedule._plan.loops
        for name, label in self._extents.items():
            extent = loops[name][1].extent
            label.value = f"{extent:,}" if is_constant(extent) else extent_text(extent)

    def _add_step(self, step: Step, loop: str, extent: int) -> None:
        if step.method == "bind":
            self._bound_loop[step] = loop
            return
        self._factor_names[step] = [f"{loop}_{position}" for position in range(len(step.args[1]))]
        for name, factor in zip(self._factor_names[step], step.args[1], strict=True):
            if factor is not None:
                self.controls[name] = FactorSlider(factor, extent)

    def _row(self, name: str, is_reduction: bool) -> Any:
        # A description is plain text in ipywidgets 8 but HTML in 7, so names go in an escaped HTML widget.
        label = ipywidgets.HTML(f"<span>{html.escape(name)}</span>{'<small>reduce</small>' * is_reduction}")
        cells = [label.add_class("kv-loop-name")]
        if slider := self.controls.get(name):
            number = ipywidgets.IntText(slider.value)
            traitlets.link((slider, "value"), (number, "value"))
            cells += [slider.add_class("kv-factor"), number.add_class("kv-number")]
        else:
            self._extents[name] = ipywidgets.Label()
            cells.append(self._extents[name].add_class("kv-extent"))
        if dropdown := self.controls.get(f"bind {name}"):
            cells.append(dropdown.add_class("kv-binding"))
        return ipywidgets.HBox(cells).add_class("kv-loop")
