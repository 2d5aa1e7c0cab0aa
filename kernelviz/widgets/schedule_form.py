"""A schedule as a form: its steps stay, and its factors, bindings and cache options are values to fill in."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from kernelviz.api.schedule import Schedule
from kernelviz.hardware.limits import THREAD_AXES
from kernelviz.ir.extents import largest
from kernelviz.schedule.loops import split_factors
from kernelviz.schedule.plan import Plan
from kernelviz.schedule.steps import Step

SERIAL = "serial"
_CACHE_DEFAULTS = {"pad": 0, "vector": 1, "stages": 1}


def replayed(schedule: Schedule) -> Iterator[tuple[Step, Plan, Plan]]:
    """Each step, with the plans before and after it."""
    plan = Plan.unscheduled(schedule._plan.algorithm)
    for step in schedule._steps:
        before = plan
        plan = step.apply(plan)
        yield step, before, plan


def full_name(plan: Plan, name: str) -> str:
    """A loop's name as `Schedule.loops` spells it."""
    stage, loop = plan.find(name)
    return plan.loop_name(stage, loop.name)


class ScheduleForm:
    """`values` has a factor as "i_1", a binding as "bind i_1", and a copy's options as "pad A_shared"."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule = schedule
        self.values: dict[str, Any] = {}
        self.extent_split_by: dict[str, int] = {}  # for each factor
        self._names: dict[int, list[str]] = {}  # of the values in each step, by its position
        plan = schedule._plan
        for position, (step, before, after) in enumerate(replayed(schedule)):
            if step.method == "split":
                name = full_name(before, step.args[0])
                extent = largest(before.find(step.args[0])[1].extent)
                self._names[position] = [f"{name}_{part}" for part in range(len(step.args[1]))]
                factors = {n: f for n, f in zip(self._names[position], step.args[1], strict=True) if f is not None}
                self.values |= factors
                self.extent_split_by |= dict.fromkeys(factors, extent)
            elif step.method == "bind":
                self._names[position] = [f"bind {full_name(before, step.args[0])}"]
            elif step.method == "cache_read":
                self._add_copy(position, step, next(iter(after.tensors.keys() - before.tensors.keys())))
            elif step.method == "rfactor":  # it copies and renames loops, so their bindings are made afresh at the end
                self._names |= {p: [""] for p in self._names if schedule._steps[p].method == "bind"}
        self._stage_of = {
            f"bind {name}": stage for name, (stage, _) in plan.loops.items() if not stage.is_left_to_lowering
        }
        self.values |= {key: plan.loops[key.removeprefix("bind ")][1].binding or SERIAL for key in self._stage_of}

    def filled(self, values: Mapping[str, Any]) -> Schedule:
        axes = {key: values[key] for key in self._stage_of}
        steps = []
        for position, step in enumerate(self.schedule._steps):
            names = self._names.get(position, [])
            if step.method == "split":
                steps.append(replace(step, args=(step.args[0], split_factors([values.get(name) for name in names]))))
            elif step.method == "cache_read":
                options = dict(step.options) | {name.partition(" ")[0]: values[name] for name in names}
                given = tuple((key, value) for key, value in options.items() if value != _CACHE_DEFAULTS.get(key))
                steps.append(replace(step, options=given))
            elif step.method != "bind":
                steps.append(step)
            elif (axis := axes.pop(names[0], SERIAL)) != SERIAL:
                steps.append(replace(step, args=(step.args[0], axis)))
        steps += [Step("bind", (key.removeprefix("bind "), axis)) for key, axis in axes.items() if axis != SERIAL]
        return self.schedule._with_steps(steps)

    def followers(self, values: Mapping[str, Any], name: str, old: Any) -> dict[str, Any]:
        """What else changes now that `name` is no longer `old`. In one launch, a thread axis is the same threads."""
        new = values[name]
        key = name if name in self._stage_of else f"bind {name}"
        if key not in self._stage_of:
            return {}
        root_of = self.schedule._plan.root_of
        stage = self._stage_of[key]
        axes = {k: values[k] for k, other in self._stage_of.items() if root_of(other) is root_of(stage) and k != key}
        if name != key:
            partners = (other.removeprefix("bind ") for other in axes if axes[other] == values[key] != SERIAL)
            return {other: new for other in partners if other in values}
        moves_all = old in THREAD_AXES and new in THREAD_AXES
        changes = {}
        for other, axis in axes.items():
            if axis == new != SERIAL and (moves_all or self._stage_of[other] is stage):
                changes[other] = old
            elif axis == old and moves_all:
                changes[other] = new
        return changes

    def _add_copy(self, position: int, step: Step, name: str) -> None:
        stage = next(stage for stage in self.schedule._plan.stages if stage.name == name)
        offered = ["pad"] * (step.args[1] == "shared" and len(stage.output.shape) > 1)
        offered += ["vector"] * (step.args[1] != "warp" and stage.is_left_to_lowering)
        overlaps_already = {"prefetch", "double_buffer"} & dict(step.options).keys()
        offered += ["stages"] * (step.args[1] == "shared" and not overlaps_already)
        values = {f"{option} {name}": dict(step.options).get(option, _CACHE_DEFAULTS[option]) for option in offered}
        self._names[position] = list(values)
        self.values |= values
