"""One memory instruction, as a batch of threads executes it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from kernelviz.sim.lanes import Lanes, Mask
from kernelviz.sim.memory import Region

Operation = Literal["load", "store", "atomic"]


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
