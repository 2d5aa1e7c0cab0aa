"""When the first block's asynchronous copies start, land and are read, for a picture of its pipeline."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from kernelviz.sim.machine.access import Access
from kernelviz.sim.machine.lanes import Array, Batch, Lanes, Mask
from kernelviz.sim.machine.memory import Region

MAX_TURNS = 12

Happening: TypeAlias = Literal["start", "land", "read", "early read"]


class Event(NamedTuple):
    turn: int  # the number of waits before it
    what: Happening
    region: Region
    group: int | None  # None for a read


class CopyLog:
    """`events` has the bytes that each reaches, in the order that they first happened. Thread 0's waits make turns."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch
        self.events: dict[Event, Array] = {}
        self.waits = 0

    @property
    def has_early_read(self) -> bool:
        return any(event.what == "early read" for event in self.events)

    def wait(self, mask: Mask) -> None:
        self.waits += int(self._batch.active(mask)[0, 0])

    def add(self, what: Happening, access: Access, mask: Mask, group: Lanes = None) -> None:
        batch = self._batch
        region = access.region
        if self.waits > MAX_TURNS or not (active := batch.active(mask)[0]).any():
            return
        event = Event(self.waits, what, region, None if group is None else int(batch.spread(group)[0, active][0]))
        if event not in self.events:
            self.events[event] = np.zeros(region.nbytes, bool)
        self.events[event][batch.spread(access.index)[0, active, None] * access.size + np.arange(access.size)] = True
