"""The edits that can be made to a plan: those at each loop, and a default mapping onto threads to start from.

Unlike a step, an edit chooses its own arguments, and may remove or rewrite earlier steps.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from kernelviz.errors import ScheduleError
from kernelviz.hardware.limits import AXIS_LIMITS, THREAD_AXES
from kernelviz.ir.expr import Buffer
from kernelviz.ir.extents import is_constant, largest, product
from kernelviz.schedule.form import SERIAL, ScheduleForm
from kernelviz.schedule.plan import Plan, Stage, Step, reduce_loops, spatial_loops
from kernelviz.schedule.steps import apply_step, history, replay, then
from kernelviz.schedule.tensor_cores import is_matrix_product

_CACHE_TEXTS = {
    "shared": ("shared", "The block loads the part of {tensor} read under {loop} once, and its threads share it."),
    "local": ("registers", "Each thread loads the part of {tensor} that it reads under {loop} into registers."),
    "warp": ("warp", "A warp's lanes hold the part of {tensor} read under {loop} between them, and shuffle it."),
}
_INSTRUCTIONS = {"mma": "ldmatrix and mma.sync", "wmma": "WMMA fragments"}


class Edit(NamedTuple):
    """A change that can be tried on a plan. `apply()` returns the new plan, or raises ScheduleError."""

    group: str  # what related edits have in common, such as "cache A in"
    label: str
    description: str
    apply: Callable[[], Plan]
    is_on: bool | None = None  # None unless the edit switches something on and off

    @property
    def name(self) -> str:
        return f"{self.group} {self.label}".strip()


def edits_at(plan: Plan, loop: str) -> list[Edit]:
    """Return the edits that make sense at a loop. Some of them may still be illegal in this plan."""
    return [*_loop_edits(plan, loop), *_tensor_core_edits(plan, loop), *_storage_edits(plan, loop)]


def spread_over_threads(plan: Plan) -> Plan:
    """Return an unscheduled plan with the loops of every stage split and bound in a simple default way."""
    for stage in plan.stages:
        plan = _spread_stage(plan, stage)
    return plan


def _spread_stage(plan: Plan, stage: Stage) -> Plan:
    spatial = [loop.name for loop in spatial_loops(stage.loops)]
    reducing = [loop.name for loop in reduce_loops(stage.loops)]

    def fused(plan: Plan, loops: list[str]) -> tuple[Plan, str]:
        if len(loops) > 1:
            plan = then(plan, "fuse", *(plan.loop_name(stage, loop) for loop in loops))
        return plan, plan.loop_name(stage, "_".join(loops))

    def tiled(plan: Plan, loops: list[str], threads: int, block_axis: str, thread_axis: str) -> Plan:
        plan, name = fused(plan, loops)
        plan = then(plan, "split", name, (None, threads))
        plan = then(plan, "bind", f"{name}_0", block_axis)
        return then(plan, "bind", f"{name}_1", thread_axis)

    if reducing and len(spatial) <= 1:
        # There are few results, so a whole warp computes each one.
        plan, name = fused(plan, reducing)
        if spatial:
            plan = tiled(plan, spatial, 4, "blockIdx.x", "threadIdx.y")
        plan = then(plan, "split", name, (None, 32))
        return then(plan, "bind", f"{name}_1", "threadIdx.x")
    rows = product(stage.output.shape[:-1])
    if len(spatial) > 1 and is_constant(rows) and rows <= 8 * AXIS_LIMITS["blockIdx.y"]:
        plan = tiled(plan, spatial[:-1], 8, "blockIdx.y", "threadIdx.y")
        return tiled(plan, spatial[-1:], 32, "blockIdx.x", "threadIdx.x")
    return tiled(plan, spatial, 128, "blockIdx.x", "threadIdx.x") if spatial else plan


def _loop_edits(plan: Plan, name: str) -> Iterator[Edit]:
    loop = plan.find(name)[1]
    yield Edit("", "Split", f"Cut {name} into an outer and an inner loop.", partial(_split, plan, name))
    yield Edit("", "Fuse", f"Join {name} with the loop inside it.", partial(_fuse, plan, name))
    yield Edit("", "Move out", f"Swap {name} with the loop around it.", partial(_move, plan, name, -1))
    yield Edit("", "Move in", f"Swap {name} with the loop inside it.", partial(_move, plan, name, 1))
    description = f"Write out every iteration of {name}."
    yield _switch("", "Unroll", description, plan, Step("unroll", (name,)), loop.unroll is not None)
    description = f"Run the iterations of {name} with wide loads and stores."
    yield _switch("", "Vectorise", description, plan, Step("vectorize", (name,)), loop.is_vector)
    if loop.is_reduction:
        description = f"Give each iteration of {name} its own partial result, for a second launch to combine."
        yield Edit("", "rfactor", description, partial(then, plan, "rfactor", name))


def _tensor_core_edits(plan: Plan, name: str) -> Iterator[Edit]:
    stage, loop = plan.find(name)
    if is_matrix_product(stage) and loop in stage.loops[-3:]:
        for family, instructions in _INSTRUCTIONS.items():
            is_on = loop.tensor_core == family
            description = f"Let a warp run the three innermost loops at once, with {instructions}."
            apply = partial(_tensorize, plan, stage, None if is_on else family)
            yield Edit("tensor cores", family, description, apply, is_on)


def _storage_edits(plan: Plan, name: str) -> Iterator[Edit]:
    stage, loop = plan.find(name)
    if stage.cache:
        return
    attached = plan.attached_at(stage, loop)
    cached = [(_original(plan, copy.output), copy.cache.scope) for copy in attached if copy.cache]
    at = (("at", name),)
    for tensor in dict.fromkeys(_original(plan, buffer) for buffer in stage.reads):
        for scope, (label, template) in _CACHE_TEXTS.items():
            description = template.format(tensor=tensor.name, loop=name)
            step = Step("cache_read", (tensor.name, scope), at)
            yield _switch(f"cache {tensor.name} in", label, description, plan, step, (tensor, scope) in cached)
        if producer := plan.stage_of(tensor):
            group = f"compute {tensor.name}"
            description = f"Compute under {name} just the part of {tensor.name} that is read there."
            yield _switch(
                group, "here", description, plan, Step("compute_at", (tensor.name, name)), producer in attached
            )
            description = f"Put the formula of {tensor.name} wherever it is read."
            yield Edit(group, "inline", description, partial(then, plan, "inline", tensor.name))
    description = f"Keep the results under {name} in registers, and write them back after it."
    step = Step("cache_write", (stage.name, "local"), at)
    yield _switch(f"keep {stage.name} in", "registers", description, plan, step, stage.write_back_at == loop.name)


def _switch(group: str, label: str, description: str, plan: Plan, step: Step, is_on: bool) -> Edit:
    """Return the edit that removes `step` from the plan if it `is_on`, and adds it otherwise."""
    return Edit(group, label, description, partial(_remove if is_on else apply_step, plan, step), is_on)


def _original(plan: Plan, buffer: Buffer) -> Buffer:
    """Return the tensor of which `buffer` is a cached copy, or `buffer` itself if it is no copy."""
    while (stage := plan.stage_of(buffer)) and stage.cache:
        buffer = stage.reads[0]
    return buffer


def _split(plan: Plan, name: str) -> Plan:
    """Split a loop by a factor that suits its extent. If the loop is bound, the outer part keeps the binding."""
    loop = plan.find(name)[1]
    candidates = (4, 2) if loop.binding in THREAD_AXES else (32, 4, 2)
    factors = (None, next((factor for factor in candidates if factor < largest(loop.extent)), 1))
    if not loop.binding:
        return then(plan, "split", name, factors)
    form = ScheduleForm(plan)
    unbound = form.filled({**form.values, f"bind {name}": SERIAL})
    return then(then(unbound, "split", name, factors), "bind", f"{name}_0", loop.binding)


def _fuse(plan: Plan, name: str) -> Plan:
    return then(plan, "fuse", name, _neighbour(plan, name, 1))


def _move(plan: Plan, name: str, direction: int) -> Plan:
    """Swap a loop with the next one in (1) or out (-1). Consecutive moves are merged into one `reorder` step."""
    other = _neighbour(plan, name, direction)
    order = [{name: other, other: name}.get(loop, loop) for loop in _loop_order(plan, name)]
    last = plan.steps[-1] if plan.steps else None
    if last and last.method == "reorder" and plan.full_name(last.args[0]) in order:
        plan = replay(plan.algorithm, plan.steps[:-1])
    moved = [new for new, old in zip(order, _loop_order(plan, name), strict=True) if new != old]
    return then(plan, "reorder", *moved) if moved else plan


def _loop_order(plan: Plan, name: str) -> list[str]:
    """Return the names of the loops in the same stage as loop `name`, outermost first."""
    stage = plan.find(name)[0]
    return [plan.loop_name(stage, loop.name) for loop in stage.loops]


def _neighbour(plan: Plan, name: str, direction: int) -> str:
    order = _loop_order(plan, name)
    position = order.index(name) + direction
    if not 0 <= position < len(order):
        raise ScheduleError(f"Loop {name!r} is already the {'inner' if direction > 0 else 'outer'}most of its stage.")
    return order[position]


def _tensorize(plan: Plan, stage: Stage, family: str | None) -> Plan:
    """Return the plan with `stage` tensorized by `family` in place of any other, or not tensorized for None."""
    kept = [
        step
        for step, before, _ in history(plan)
        if step.method != "tensorize" or before.find(step.args[0])[0].name != stage.name
    ]
    plain = replay(plan.algorithm, kept)
    return then(plain, "tensorize", plan.loop_name(stage, stage.loops[-3].name), family) if family else plain


def _remove(plan: Plan, unwanted: Step) -> Plan:
    """Return the plan without the steps that do what `unwanted` does, whatever their counts and options."""
    target = _target_of(unwanted, plan)
    kept = [
        step
        for step, before, _ in history(plan)
        if step.method != unwanted.method or _target_of(step, before) != target
    ]
    if len(kept) == len(plan.steps):
        raise ScheduleError(
            f"The {unwanted.method} of loop {target[0]!r} came from an rfactor, so it cannot be switched off here."
        )
    try:
        return replay(plan.algorithm, kept)
    except ScheduleError as error:
        raise ScheduleError(f"A later step needs this one. Without it: {error}") from None


def _target_of(step: Step, plan: Plan) -> tuple[str, ...]:
    """Return the loop that a step applies to, followed by its tensor and its scope if it has them."""
    if step.method in ("cache_read", "cache_write"):
        tensor, scope = step.args
        return plan.full_name(dict(step.options)["at"]), tensor.strip(), scope
    if step.method == "compute_at":
        tensor, loop = step.args
        return plan.full_name(loop), tensor.strip()
    return (plan.full_name(step.args[0]),)
