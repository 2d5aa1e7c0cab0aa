"""The buttons under the loop nest, which edit the chosen loop."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from kernelviz.api.schedule import Schedule
from kernelviz.errors import ArgumentError, ScheduleError, suggest
from kernelviz.widgets.loop_edits import Edit, edits_of
from kernelviz.widgets.starter import starter_schedule
from kernelviz.widgets.view import Button, View

_SPREAD = "Spread over threads"
_OUR_WORDS = {
    *("split", "fuse", "move", "out", "in", "unroll", "vectorise", "vectorize", "rfactor", "spread", "over", "threads"),
    *("cache", "keep", "compute", "shared", "registers", "warp", "here", "inline"),
}


class EditBar:
    def __init__(self, on_pick: Callable[[str, str], None]) -> None:
        self.view = View("kv-edits", on_pick)
        self.refusal = ""  # of the last button that was pressed

    def show(self, schedule: Schedule | None, loop: str | None) -> None:
        edits = offered(schedule, loop) if schedule else []
        groups = [
            (name, [Button(e.label, f"edit {e.name}", e.reason or e.tip, e.is_on, not e.result) for e in group])
            for name, group in itertools.groupby(edits, lambda edit: edit.group)
        ]
        hint = "Click a loop to see its code, and to split, move or cache it." * bool(schedule and not loop)
        self.view.show((), groups, self.refusal or hint, "unsure" if self.refusal else "hint")


def offered(schedule: Schedule, loop: str | None) -> list[Edit]:
    edits = edits_of(schedule, loop) if loop else []
    if not schedule._steps:
        tip = "Split and bind the loops in a plain way, to start from."
        edits.append(Edit("or", _SPREAD, tip, None, starter_schedule(schedule)))
    return edits


def edited(schedule: Schedule, loop: str | None, name: str) -> Schedule:
    """Raises ScheduleError with the reason that the edit is refused."""
    edits = {_spelling(edit.name): edit for edit in offered(schedule, loop)}
    if not (edit := edits.get(_spelling(name))):
        raise ArgumentError(f"There is no edit {name!r} for loop {loop!r}. {suggest(name, edits, 'edits')}")
    if not edit.result:
        raise ScheduleError(edit.reason)
    return edit.result


def _spelling(name: str) -> str:
    """Only our own words lose their case: tensors `a` and `A` may both exist."""
    words = [word.lower() if word.lower() in _OUR_WORDS else word for word in str(name).split()]
    return " ".join(words).removeprefix("or ").replace("vectorize", "vectorise")
