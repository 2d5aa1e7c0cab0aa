"""A plan as a form to fill in: the steps stay, while the split factors, bindings and cache options can change."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from kernelviz.hardware.limits import THREAD_AXES
from kernelviz.ir.extents import largest
from kernelviz.schedule.loops import split_factors
from kernelviz.schedule.plan import Plan, Stage, Step
from kernelviz.schedule.steps import history, replay

SERIAL = "serial"  # the binding of a loop that is not bound
_CACHE_DEFAULTS = {"pad": 0, "vector": 1, "stages": 1}


class ScheduleForm:
    """The values in a plan that can be changed without adding or removing a loop.

    In `values`, a split factor has a key such as "i_1", a binding "bind i_1", and a cache option "pad A_shared".
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.values: dict[str, Any] = {}
        self.extent_split_by: dict[str, int] = {}  # for each factor, the extent of the loop that it splits
        self._keys: dict[int, list[str]] = {}  # the keys of the values in each step, by the step's position
        for position, (step, before, after) in enumerate(history(plan)):
            if step.method == "split":
                self._add_factors(position, step, before)
            elif step.method == "bind":
                self._keys[position] = [f"bind {before.full_name(step.args[0])}"]
            elif step.method == "cache_read":
                (copy,) = after.tensors.keys() - before.tensors.keys()
                self._add_cache_options(position, step, next(stage for stage in plan.stages if stage.name == copy))
            elif step.method == "rfactor":
                # It copies and renames loops, so `filled` drops the earlier bind steps and binds again at the end.
                self._keys |= {earlier: [""] for earlier in self._keys if plan.steps[earlier].method == "bind"}
        self._stage_of: dict[str, Stage] = {}  # by the key of a binding
        for name, (stage, loop) in plan.loops.items():
            if not stage.is_left_to_lowering:
                self._stage_of[f"bind {name}"] = stage
                self.values[f"bind {name}"] = loop.binding or SERIAL

    def filled(self, values: Mapping[str, Any]) -> Plan:
        """Return the plan that has these values. Raise ScheduleError if they make a step illegal."""
        axes = {key: values[key] for key in self._stage_of}
        steps = []
        for position, step in enumerate(self.plan.steps):
            keys = self._keys.get(position, [])
            if step.method == "split":
                steps.append(replace(step, args=(step.args[0], split_factors([values.get(key) for key in keys]))))
            elif step.method == "cache_read":
                options = dict(step.options) | {key.partition(" ")[0]: values[key] for key in keys}
                given = tuple((name, value) for name, value in options.items() if value != _CACHE_DEFAULTS.get(name))
                steps.append(replace(step, options=given))
            elif step.method == "bind":
                axis = axes.pop(keys[0], SERIAL)
                if axis != SERIAL:
                    steps.append(replace(step, args=(step.args[0], axis)))
            else:
                steps.append(step)
        steps += [Step("bind", (key.removeprefix("bind "), axis)) for key, axis in axes.items() if axis != SERIAL]
        return replay(self.plan.algorithm, steps)

    def linked_changes(self, values: Mapping[str, Any], key: str, old: Any) -> dict[str, Any]:
        """Return the other values that must change, now that `values[key]` has changed from `old`.

        Within a launch, all loops on one thread axis run on the same threads. So they need the same factor, and
        they move to another thread axis together. A loop that takes an occupied axis swaps with its occupant.
        """
        new = values[key]
        binding = key if key in self._stage_of else f"bind {key}"
        if binding not in self._stage_of:
            return {}
        stage = self._stage_of[binding]
        launch = self.plan.root_of(stage)
        axes = {
            other: values[other]
            for other, other_stage in self._stage_of.items()
            if other != binding and self.plan.root_of(other_stage) is launch
        }
        if key != binding:  # a factor has changed
            on_same_axis = (other.removeprefix("bind ") for other in axes if axes[other] == values[binding] != SERIAL)
            return {factor: new for factor in on_same_axis if factor in values}
        swaps_thread_axes = old in THREAD_AXES and new in THREAD_AXES
        changes = {}
        for other, axis in axes.items():
            if axis == new != SERIAL and (swaps_thread_axes or self._stage_of[other] is stage):
                changes[other] = old
            elif axis == old and swaps_thread_axes:
                changes[other] = new
        return changes

    def _add_factors(self, position: int, step: Step, before: Plan) -> None:
        name, factors = step.args
        keys = self._keys[position] = [f"{before.full_name(name)}_{part}" for part in range(len(factors))]
        given = {key: factor for key, factor in zip(keys, factors, strict=True) if factor is not None}
        self.values |= given
        self.extent_split_by |= dict.fromkeys(given, largest(before.find(name)[1].extent))

    def _add_cache_options(self, position: int, step: Step, copy: Stage) -> None:
        scope = step.args[1]
        options = _CACHE_DEFAULTS | dict(step.options)
        applies = {
            "pad": scope == "shared" and len(copy.output.shape) > 1,
            "vector": scope != "warp" and copy.is_left_to_lowering,
            "stages": scope == "shared" and "prefetch" not in options and "double_buffer" not in options,
        }
        values = {f"{option} {copy.name}": options[option] for option in applies if applies[option]}
        self._keys[position] = list(values)
        self.values |= values
