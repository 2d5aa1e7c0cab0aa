"""A schedule's loop nest as lines of Python, for a listing and for the explorer's rows of controls."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from kernelviz.api.schedule import Schedule
from kernelviz.lang.python_text import formula_text
from kernelviz.scenes.listing import Listing
from kernelviz.schedule.outline import extent_text, walk_nest
from kernelviz.schedule.plan import Loop, Plan, Stage


class NestLine(NamedTuple):
    """One line of a loop nest: a loop, or the formula inside a stage's loops."""

    depth: int
    text: str
    name: str | None = None  # as `Schedule.loops` spells it
    stage: Stage | None = None
    loop: Loop | None = None


def nest_lines(plan: Plan) -> list[NestLine]:
    """Return a line for each loop and each formula of `plan`, in the order that they nest."""
    lines = []
    for depth, stage, loop in (place for root in plan.launched_stages for place in walk_nest(plan, root)):
        if loop:
            name = plan.loop_name(stage, loop.name)
            lines.append(NestLine(depth, f"for {name} in range({extent_text(loop.extent)}):", name, stage, loop))
        elif not stage.cache:
            formula, *_ = formula_text(stage.name, stage.definition).rsplit("  # ", 1)
            lines.append(NestLine(depth, formula, stage=stage))
    return lines


def nest_listing(schedule: Schedule, chosen: str | None = None, lit: Collection[str] = ()) -> Listing:
    """Return the loop nest as a listing, with the `chosen` loop marked and the loops in `lit` highlighted."""
    lines = nest_lines(schedule.plan)
    texts = [" " * line.depth + " ".join(line.text.splitlines()) + _comment(line.loop) for line in lines]
    numbers = {line.name: number for number, line in enumerate(lines, 1) if line.name}
    return Listing("\n".join([*texts, ""]), "Loops", "python", numbers.get(chosen or ""), [numbers[n] for n in lit])


def _comment(loop: Loop | None) -> str:
    if loop is None:
        return ""
    notes = [loop.binding] if loop.binding else []
    if loop.unroll not in (None, 1):
        notes.append("unrolled")
    if loop.is_vector:
        notes.append("vectorised")
    return f"  # {', '.join(notes)}" if notes else ""
