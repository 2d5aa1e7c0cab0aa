from kernelviz.api.schedule import Schedule
from kernelviz.schedule.edits import Edit, edits_at
from kernelviz.widgets.explorer.edit_bar import refusal_text

__all__ = ["edits_of", "refusal_text"]


def edits_of(schedule: Schedule, loop: str) -> list[Edit]:
    return edits_at(schedule.plan, loop)
