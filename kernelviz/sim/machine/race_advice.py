"""What to do about a race. The advice follows its cause: a missing barrier or fence, a shared index, a lost update."""

from __future__ import annotations

from typing import Literal

from kernelviz.hardware.warp import WARP_SIZE
from kernelviz.sim.machine.lanes import Batch
from kernelviz.sim.machine.races import Race

# How the kernel seems to mean to order the two threads, if not by a barrier. A "plain flag" is a race on the flag or
# the lock itself.
Intent = Literal["lock", "flag", "plain flag"] | None


def advice_for(race: Race, batch: Batch, intent: Intent) -> str:
    """Return the sentences that end a race's message."""
    access = race.access
    other_thread = race.other_thread % batch.threads
    other_row = race.other_thread // batch.threads - batch.first
    in_one_block = other_row == race.place[0]
    if race.narrow_scope:
        return (
            f"An atomic of {race.narrow_scope} scope is atomic only within its {race.narrow_scope}: "
            "use one of device scope, such as atomicAdd for atomicAdd_block."
        )
    if intent == "lock":
        advice = "Both must hold the same lock, with __threadfence() after taking it and again before giving it back."
        if not in_one_block:
            advice += " Fences and atomics of block scope do not reach another block."
    elif intent == "plain flag":
        advice = (
            "If it is a flag or a lock, wait on it with an atomic or a volatile load, and set it with atomicExch. "
            "If it is data, the first thread needs __threadfence() before it signals."
        )
    elif race.is_update:
        advice = "Both read it and then write it, so one's update is lost: use an atomic."
        if intent == "flag" and race.other_op == "store":
            advice += " If they are meant to take turns, each needs __threadfence() before it lets the next one in."
    elif race.other_op == access.op and race.other_line == access.line:
        unit = "thread" if in_one_block else "block"
        advice = (
            f"Both {unit}s work out this same index. Let one {unit} write it, or check that the index uses each of "
            "threadIdx and blockIdx where it should."
        )
    elif not in_one_block and other_row // batch.cluster_blocks == race.place[0] // batch.cluster_blocks:
        advice = "They are in one cluster: put a cluster barrier between them."
    elif not in_one_block and intent == "flag":
        advice = (
            "If a flag or a counter is meant to order them, the first thread needs __threadfence() between its access "
            "and setting it, and the second must wait on that same address, both at device scope. "
            "If not, check the index."
        )
    elif not in_one_block:
        advice = (
            "Blocks cannot wait for each other, except at the grid barrier of a cooperative launch. Check the "
            "index; if both blocks do need that element, use that barrier, a second array or a second launch."
        )
    else:
        advice = "Put __syncthreads() between them"
        # A barrier may well stand between the two lines already, and it orders only the other direction.
        if race.other_line > access.line:
            advice = (
                f"Line {race.other_line} ran first, as when a loop comes round, so put __syncthreads() after "
                f"line {race.other_line}"
            )
        if other_thread // WARP_SIZE == race.place[1] // WARP_SIZE:
            advice += (
                ", or __syncwarp() if only one warp takes part: its lanes need not run in lockstep, even with volatile"
            )
        advice += "."
        if race.other_line == access.line and access.op == "store":
            advice += " Read into a variable before the barrier, and write after it."
    return advice
