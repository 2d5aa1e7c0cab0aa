"""The steps that set a function's launch attributes. They change no loop."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from kernelviz.errors import ScheduleError
from kernelviz.hardware.attributes import LaunchAttributes, LaunchBounds
from kernelviz.schedule.plan import Plan


def launch_bounds(plan: Plan, stage: str | None = None, **bounds: int) -> Plan:
    return _with(plan, stage, bounds=LaunchBounds(**bounds))


def cluster(plan: Plan, x: int, y: int = 1, z: int = 1, stage: str | None = None) -> Plan:
    return _with(plan, stage, cluster=(x, y, z))


def check_are_launched(plan: Plan) -> None:
    """A later step may have taken away the launch that they were for."""
    launched = [stage.name for stage in plan.stages if not stage.attachment]
    if lost := [name for name in plan.attributes if name not in launched]:
        raise ScheduleError(
            f"{lost[0]} has no launch of its own, so it can have no launch bounds or cluster. "
            f"The stages that have one are: {', '.join(launched)}."
        )


def _with(plan: Plan, stage: str | None, **changes: Any) -> Plan:
    name = (plan.algorithm.outputs[-1] if stage is None else plan.find_tensor(stage)).name
    changed = replace(plan.attributes.get(name, LaunchAttributes()), **changes)
    plan = replace(plan, attributes={**plan.attributes, name: changed})
    check_are_launched(plan)
    return plan
