"""The sum of a long vector: from one block to the whole GPU."""

from __future__ import annotations

from typing import Annotated

from kernelviz.api.schedule import Schedule
from kernelviz.examples._ladder import Factor, LongLength, Threads, knob, rung
from kernelviz.lang import functions
from kernelviz.lang.tensor import compute, placeholder

REDUCTION_STEPS = ("naive", "coalesced", "many blocks", "vectorised")


def reduction(
    step: Annotated[str, REDUCTION_STEPS] = "vectorised",
    n: LongLength = 2**22,
    threads: Threads = 256,
    per_thread: Factor = 32,
) -> Schedule:
    """S = A.sum().

    - naive: one block. Each thread adds its own stretch, so a warp's loads are far apart.
    - coalesced: threads take turns, so a warp's loads are adjacent.
    - many blocks: rfactor gives each block a partial sum, of `per_thread` elements a thread, for a second launch.
    - vectorised: each load brings four elements.
    """
    step = rung(step, REDUCTION_STEPS)
    A, k = placeholder((n,), name="A"), functions.reduce_axis(n, name="k")
    schedule = Schedule(compute((), lambda: functions.sum(A[k], axis=k), name="S"))
    if step == "naive":
        return schedule.split("k", [threads, None]).bind("k_0", "threadIdx.x")
    if step == "coalesced":
        return schedule.split("k", threads).bind("k_1", "threadIdx.x")
    vector = 4 if step == "vectorised" else 1
    return (
        schedule.split("k", [None, max(knob(per_thread, "per_thread") // vector, 1), threads, vector])
        .rfactor("k_0")
        .bind("S_rf.k_0", "blockIdx.x")
        .bind("S_rf.k_2", "threadIdx.x")
        .unroll("S_rf.k_1")
        .vectorize("S_rf.k_3")
        .split("k_0", threads)
        .bind("k_0_1", "threadIdx.x")
    )
