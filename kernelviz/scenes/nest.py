"""A schedule's loop nest, line by line."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import NamedTuple

from kernelviz.api.schedule import Schedule
from kernelviz.lang.python_text import formula_text
from kernelviz.scenes.listing import Listing
from kernelviz.schedule.outline import extent_text
from kernelviz.schedule.plan import Loop, Plan, Stage


class NestLine(NamedTuple):
    """A loop, or the formula inside a stage's loops."""

    depth: int
    text: str
    name: str | None = None  # as `Schedule.loops` spells it
    stage: Stage | None = None
    loop: Loop | None = None


def nest_lines(plan: Plan) -> list[NestLine]:
    return [line for stage in plan.stages if not stage.attachment for line in _lines(plan, stage, 0)]


def _lines(plan: Plan, stage: Stage, depth: int) -> Iterator[NestLine]:
    for loop in stage.loops:
        name = plan.loop_name(stage, loop.name)
        yield NestLine(depth, f"for {name} in range({extent_text(loop.extent)}):", name, stage, loop)
        depth += 1
        for inner in plan.attached_to(stage):
            if inner.attachment and inner.attachment.loop == loop.name:
                yield from _lines(plan, inner, depth)
    if not stage.cache:
        yield NestLine(depth, formula_text(stage.name, stage.definition).rsplit("  # ", 1)[0], None, stage)


def nest_listing(schedule: Schedule, chosen: str | None = None, lit: Collection[str] = ()) -> Listing:
    lines = nest_lines(schedule._plan)
    texts = [" " * line.depth + " ".join(line.text.splitlines()) + _comment(line.loop) for line in lines]
    numbers = {line.name: number for number, line in enumerate(lines, 1) if line.name}
    return Listing("\n".join([*texts, ""]), "Loops", "python", numbers.get(chosen or ""), [numbers[n] for n in lit])


def _comment(loop: Loop | None) -> str:
    notes = (loop.binding, "unrolled" * (loop.unroll not in (None, 1)), "vectorised" * loop.is_vector) if loop else ()
    return f"  # {', '.join(filter(None, notes))}" * any(notes)
