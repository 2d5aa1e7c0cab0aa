"""What pointing at a loop offers: each edit, as the schedule that it makes or the reason that it cannot."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from kernelviz.api.schedule import Schedule
from kernelviz.errors import ScheduleError
from kernelviz.hardware.limits import THREAD_AXES
from kernelviz.ir.expr import Buffer
from kernelviz.ir.extents import largest
from kernelviz.schedule.plan import Plan, Stage
from kernelviz.schedule.tensor_cores import is_matrix_product
from kernelviz.widgets.schedule_form import SERIAL, ScheduleForm, full_name, replayed
from kernelviz.widgets.starter import starter_schedule

START = "One thread does everything. Split and bind a loop, or"
_SCOPES = {
    "shared": ("shared", "The block loads the part of {tensor} read under {loop} once, and its threads share it."),
    "local": ("registers", "Each thread loads the part of {tensor} that it reads under {loop} into registers."),
    "warp": ("warp", "A warp's lanes hold the part of {tensor} read under {loop} between them, and shuffle it."),
}
_INSTRUCTIONS = {"mma": "ldmatrix and mma.sync", "wmma": "WMMA fragments"}
# The advice of a refusal that is about the order of steps in code.
_ADVICE_FOR_CODE = re.compile(r"(Move the \w+ before that step|Remove that step|Drop those steps)\.$")


class Edit(NamedTuple):
    group: str
    label: str
    tip: str
    is_on: bool | None  # None unless it is a switch
    result: Schedule | None
    reason: str = ""  # where there is no result

    @property
    def name(self) -> str:
        return f"{self.group.removeprefix(START)} {self.label}".strip()


_Offer = tuple[str, str, str, bool | None, Callable[[], Schedule]]


def edits_of(schedule: Schedule, loop: str) -> list[Edit]:
    kinds = (_loop_offers, _tensor_core_offers, _storage_offers)
    return [_tried(*offer) for offers in kinds for offer in offers(schedule, loop)]


def spreading(schedule: Schedule) -> Edit:
    tip = "Split and bind the loops in a plain way, to start from."
    return _tried(START, "Spread over threads", tip, None, partial(starter_schedule, schedule))


def _tried(group: str, label: str, tip: str, is_on: bool | None, make: Callable[[], Schedule]) -> Edit:
    try:
        return Edit(group, label, tip, is_on, make())
    except ScheduleError as error:
        return Edit(group, label, tip, is_on, None, refusal_text(error))


def refusal_text(error: Exception) -> str:
    return _ADVICE_FOR_CODE.sub("Switch that off first.", str(error))


def _loop_offers(schedule: Schedule, name: str) -> Iterator[_Offer]:
    loop = schedule._plan.find(name)[1]
    yield "", "Split", f"Cut {name} into an outer and an inner loop.", None, partial(_split, schedule, name)
    yield (
        "",
        "Fuse",
        f"Join {name} with the loop inside it.",
        None,
        lambda: schedule.fuse(name, _beside(schedule, name, 1)),
    )
    yield "", "Move out", f"Swap {name} with the loop round it.", None, partial(_moved, schedule, name, -1)
    yield "", "Move in", f"Swap {name} with the loop inside it.", None, partial(_moved, schedule, name, 1)
    for method, label, is_on, tip in (
        ("unroll", "Unroll", loop.unroll is not None, f"Write out every turn of {name}."),
        ("vectorize", "Vectorise", loop.is_vector, f"Do the turns of {name} with wide loads and stores."),
    ):
        switch = partial(_without, schedule, method, name) if is_on else partial(getattr(schedule, method), name)
        yield "", label, tip, is_on, switch
    if loop.is_reduction:
        tip = f"Give each turn of {name} its own partial result, for a second launch to combine."
        yield "", "rfactor", tip, None, partial(schedule.rfactor, name)


def _tensor_core_offers(schedule: Schedule, name: str) -> Iterator[_Offer]:
    """Only in a product of narrow inputs, and on the loops that could be the tile's."""
    stage, loop = schedule._plan.find(name)
    if not (is_matrix_product(stage) and loop in stage.loops[-3:]):
        return
    first = schedule._plan.loop_name(stage, stage.loops[-3].name)
    for family, how in _INSTRUCTIONS.items():
        wanted = None if loop.tensor_core == family else family
        tip = f"Let a warp do the three innermost loops at once, with {how}."
        yield "tensor cores", family, tip, wanted is None, partial(_tensorized, schedule, first, wanted)


def _tensorized(schedule: Schedule, first: str, family: str | None) -> Schedule:
    """With this instruction in place of any other, or with none."""
    stage = schedule._plan.find(first)[0]
    kept = [
        step
        for step, plan, _ in replayed(schedule)
        if step.method != "tensorize" or plan.find(step.args[0])[0].name != stage.name
    ]
    plain = schedule._with_steps(kept)
    return plain.tensorize(first, family) if family else plain


def _storage_offers(schedule: Schedule, name: str) -> Iterator[_Offer]:
    plan = schedule._plan
    stage, loop = plan.find(name)
    if stage.cache:
        return
    here = [s for s in plan.attached_to(stage) if s.attachment and s.attachment.loop == loop.name]
    for tensor in dict.fromkeys(_original(plan, buffer) for buffer in stage.reads):
        for scope, (label, tip) in _SCOPES.items():
            is_on = any(s.cache and s.cache.scope == scope and _original(plan, s.output) is tensor for s in here)
            switch = (
                partial(_without, schedule, "cache_read", name, tensor.name, scope)
                if is_on
                else partial(schedule.cache_read, tensor.name, scope, at=name)
            )
            yield f"cache {tensor.name} in", label, tip.format(tensor=tensor.name, loop=name), is_on, switch
        if producer := plan.stage_of(tensor):
            yield from _stage_offers(schedule, producer, name, producer in here)
    is_on = stage.write_back_at == loop.name
    switch = (
        partial(_without, schedule, "cache_write", name)
        if is_on
        else partial(schedule.cache_write, stage.name, "local", at=name)
    )
    tip = f"Keep the results under {name} in registers, and write them back after it."
    yield f"keep {stage.name} in", "registers", tip, is_on, switch


def _stage_offers(schedule: Schedule, producer: Stage, name: str, is_here: bool) -> Iterator[_Offer]:
    stage = producer.name
    group = f"compute {producer.name}"
    switch = (
        partial(_without, schedule, "compute_at", name, stage) if is_here else partial(schedule.compute_at, stage, name)
    )
    yield group, "here", f"Compute under {name} just the part of {stage} that is read there.", is_here, switch
    yield group, "inline", f"Put the formula of {stage} wherever it is read.", None, partial(schedule.inline, stage)


def _original(plan: Plan, buffer: Buffer) -> Buffer:
    while (stage := plan.stage_of(buffer)) and stage.cache:
        buffer = stage.reads[0]
    return buffer


def _split(schedule: Schedule, name: str) -> Schedule:
    """The outer part keeps the loop's binding."""
    loop = schedule._plan.find(name)[1]
    factors = (4, 2) if loop.binding in THREAD_AXES else (32, 4, 2)
    factor = next((factor for factor in factors if factor < largest(loop.extent)), 1)
    if not loop.binding:
        return schedule.split(name, factor)
    form = ScheduleForm(schedule)
    return form.filled({**form.values, f"bind {name}": SERIAL}).split(name, factor).bind(f"{name}_0", loop.binding)


def _order(plan: Plan, name: str) -> list[str]:
    stage = plan.find(name)[0]
    return [plan.loop_name(stage, loop.name) for loop in stage.loops]


def _beside(schedule: Schedule, name: str, direction: int) -> str:
    order = _order(schedule._plan, name)
    if not 0 <= (position := order.index(name) + direction) < len(order):
        raise ScheduleError(f"Loop {name!r} is already the {'inner' if direction > 0 else 'outer'}most of its stage.")
    return order[position]


def _moved(schedule: Schedule, name: str, direction: int) -> Schedule:
    """Moves in a row make one `reorder`."""
    other = _beside(schedule, name, direction)
    order = [{name: other, other: name}.get(loop, loop) for loop in _order(schedule._plan, name)]
    last = schedule._steps[-1] if schedule._steps else None
    if last and last.method == "reorder" and full_name(schedule._plan, last.args[0]) in order:
        schedule = schedule._with_steps(schedule._steps[:-1])
    moved = [new for new, old in zip(order, _order(schedule._plan, name), strict=True) if new != old]
    return schedule.reorder(*moved) if moved else schedule


def _without(schedule: Schedule, method: str, name: str, *first_args: str) -> Schedule:
    """Without the step of this method at this loop."""
    kept = []
    for step, plan, _ in replayed(schedule):
        is_match = step.method == method and tuple(map(str.strip, step.args[: len(first_args)])) == first_args
        if is_match:
            at = dict(step.options).get("at") or step.args[method == "compute_at"]
            is_match = full_name(plan, at) == name
        if not is_match:
            kept.append(step)
    if len(kept) == len(schedule._steps):
        raise ScheduleError(f"The {method} of loop {name!r} came from an rfactor, so it cannot be switched off here.")
    try:
        return schedule._with_steps(kept)
    except ScheduleError as error:
        raise ScheduleError(f"A later step needs this one. Without it: {error}") from None
