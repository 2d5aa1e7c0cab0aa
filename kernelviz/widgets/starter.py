from kernelviz.api.schedule import Schedule
from kernelviz.schedule.edits import spread_over_threads


def starter_schedule(schedule: Schedule) -> Schedule:
    return Schedule.from_plan(spread_over_threads(schedule.plan))
