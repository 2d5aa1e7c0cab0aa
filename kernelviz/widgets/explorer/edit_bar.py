"""The buttons under the loop nest, which edit the chosen loop."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from kernelviz.api.schedule import Schedule
from kernelviz.errors import ArgumentError, ScheduleError, suggest
from kernelviz.widgets.jupyter.view import Button, View
from kernelviz.widgets.loop_edits import Edit, edits_of, spreading


class EditBar:
    def __init__(self, on_pick: Callable[[str, str], None]) -> None:
        self.view = View("kv-edits", on_pick)

    def show(self, schedule: Schedule | None, loop: str | None) -> None:
        edits = offered(schedule, loop) if schedule else []
        groups = [
            (name, [Button(e.label, f"edit {e.name}", e.reason or e.tip, e.is_on, not e.result) for e in group])
            for name, group in itertools.groupby(edits, lambda edit: edit.group)
        ]
        hint = "Click a loop to see its code, and to split, move or cache it." * bool(schedule and not loop)
        self.view.show((), groups, hint, "hint")


def offered(schedule: Schedule, loop: str | None) -> list[Edit]:
    return [*([spreading(schedule)] if not schedule._steps else []), *(edits_of(schedule, loop) if loop else [])]


def edited(schedule: Schedule, loop: str | None, name: str) -> Schedule:
    """Raises ScheduleError with the reason that the edit is refused."""
    edits = offered(schedule, loop)
    wanted = " ".join(str(name).split()).replace("ectorize", "ectorise")
    # An exact match comes first, since tensors `a` and `A` may both exist.
    matches = [e for e in edits if e.name == name] or [e for e in edits if e.name.casefold() == wanted.casefold()]
    if not matches:
        known = suggest(name, (edit.name for edit in edits), "edits")
        raise ArgumentError(f"There is no edit {name!r} for loop {loop!r}. {known}")
    edit = matches[0]
    if not edit.result:
        raise ScheduleError(edit.reason)
    return edit.result
