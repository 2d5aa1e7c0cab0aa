"""One memory instruction, as a batch of threads executes it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from kernelviz.sim.machine.lanes import Lanes, Mask
from kernelviz.sim.machine.memory import Region

Operation = Literal["load", "store", "atomic"]
Scope = Literal["block", "cluster", "device"]


class Strength(NamedTuple):
    """How a load or a store can signal between threads, where a plain one cannot.

    It is "atomic" if it has a memory order, as those of `cuda::atomic` do. A volatile load is a "volatile poll" if it
    decides whether a loop ends, a "volatile test" if it decides any other branch, and otherwise just "volatile".
    """

    kind: Literal["atomic", "volatile", "volatile test", "volatile poll"]
    scope: Scope = "device"


@dataclass(slots=True)
class Access:
    region: Region
    op: Operation
    index: Lanes  # in units of `size`; in bounds, also for inactive threads
    slots: Lanes  # where the region keeps `index`
    size: int  # bytes for each thread
    mask: Mask
    line: int
    time: int
