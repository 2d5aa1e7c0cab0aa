"""A plain schedule for a bare tensor, so that there is something to drag."""

from __future__ import annotations

from kernelviz.api.schedule import Schedule
from kernelviz.hardware.limits import AXIS_LIMITS
from kernelviz.ir.extents import is_constant, product
from kernelviz.schedule.plan import Stage


def starter_schedule(schedule: Schedule) -> Schedule:
    """From one with no steps."""
    for stage in schedule._plan.stages:
        schedule = _spread_over_threads(schedule, stage)
    return schedule


def _spread_over_threads(schedule: Schedule, stage: Stage) -> Schedule:
    def name(loop: str) -> str:
        return schedule._plan.loop_name(stage, loop)

    def fused(loops: list[str]) -> str:
        nonlocal schedule
        if len(loops) > 1:
            schedule = schedule.fuse(*map(name, loops))
        return name("_".join(loops))

    def tile(loop: str, threads: int, block_axis: str, thread_axis: str) -> None:
        nonlocal schedule
        schedule = schedule.split(loop, threads).bind(f"{loop}_0", block_axis).bind(f"{loop}_1", thread_axis)

    spatial = [loop.name for loop in stage.loops if not loop.is_reduction]
    reduce = [loop.name for loop in stage.loops if loop.is_reduction]
    if reduce and len(spatial) <= 1:
        # Few results: a warp shares the work of each.
        across = fused(reduce)
        if spatial:
            tile(name(spatial[0]), 4, "blockIdx.x", "threadIdx.y")
        return schedule.split(across, 32).bind(f"{across}_1", "threadIdx.x")
    rows = product(stage.output.shape[:-1])
    if len(spatial) > 1 and is_constant(rows) and rows <= 8 * AXIS_LIMITS["blockIdx.y"]:
        tile(fused(spatial[:-1]), 8, "blockIdx.y", "threadIdx.y")
        tile(name(spatial[-1]), 32, "blockIdx.x", "threadIdx.x")
    elif spatial:
        tile(fused(spatial), 128, "blockIdx.x", "threadIdx.x")
    return schedule
