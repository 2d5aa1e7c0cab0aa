"""Apply steps to a plan, and replay the steps that a plan has recorded."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from typing import Any

from kernelviz.ir.algorithm import Algorithm
from kernelviz.schedule import loops, rfactor, storage, tensor_cores
from kernelviz.schedule.plan import Plan, Step

PRIMITIVES: dict[str, Callable[..., Plan]] = {
    "split": loops.split,
    "fuse": loops.fuse,
    "reorder": loops.reorder,
    "bind": loops.bind,
    "unroll": loops.unroll,
    "vectorize": loops.vectorize,
    "tensorize": tensor_cores.tensorize,
    "require_threads": loops.require_threads,
    "launch_bounds": loops.launch_bounds,
    "cluster": loops.cluster,
    "cache_read": storage.cache_read,
    "cache_write": storage.cache_write,
    "inline": storage.inline,
    "compute_at": storage.compute_at,
    "rfactor": rfactor.rfactor,
}


def apply_step(plan: Plan, step: Step) -> Plan:
    """Return the plan that `step` makes of `plan`, with the step recorded. Raise ScheduleError if it is illegal."""
    new = PRIMITIVES[step.method](plan, *step.args, **dict(step.options))
    return Plan(new.algorithm, new.stages, new.thread_range, new.attributes, (*plan.steps, step))


def then(plan: Plan, method: str, *args: Any, **options: Any) -> Plan:
    """Return `plan` after one more step. The arguments must be normalised already, as `Schedule` does."""
    return apply_step(plan, Step(method, args, tuple(options.items())))


def replay(algorithm: Algorithm, steps: Iterable[Step]) -> Plan:
    """Return the plan that `steps` make of an unscheduled algorithm."""
    return reduce(apply_step, steps, Plan.unscheduled(algorithm))


def history(plan: Plan) -> Iterator[tuple[Step, Plan, Plan]]:
    """Yield each step of `plan`, with the plan before that step and the plan after it."""
    before = Plan.unscheduled(plan.algorithm)
    for step in plan.steps:
        after = apply_step(before, step)
        yield step, before, after
        before = after
