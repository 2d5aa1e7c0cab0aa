"""Record when the first simulated block's asynchronous copies start, complete and are read: its pipeline."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from kernelviz.cuda.launch import Launch
from kernelviz.sim.machine.events import Recorder
from kernelviz.sim.machine.lanes import Array, Batch, Lanes, Mask, MaskOrEmpty
from kernelviz.sim.machine.memory import Access, RegionInfo

MAX_ITERATIONS = 12

CopyEventKind: TypeAlias = Literal["start", "land", "read", "early read"]


class CopyEvent(NamedTuple):
    """Something that happened to a copy's target in one iteration of the pipeline."""

    iteration: int  # the number of waits that thread 0 made before it
    what: CopyEventKind
    region: RegionInfo
    group: int | None  # None for a read


@dataclass(eq=False)
class CopyLog:
    """The events of one block's pipeline, in the order that they first happened."""

    events: dict[CopyEvent, Array] = field(default_factory=dict)  # each with a mask of the target's bytes
    waits: int = 0  # made by thread 0

    @property
    def has_early_read(self) -> bool:
        """Whether a thread read bytes that a copy had yet to write."""
        return any(event.what == "early read" for event in self.events)


class CopyRecorder(Recorder):
    """A recorder whose `log` has the first `MAX_ITERATIONS` of the first block's pipeline, in the last launch."""

    def on_launch_start(self, launch: Launch) -> None:
        self.log = CopyLog()

    def on_batch_start(self, batch: Batch) -> None:
        self._batch = batch

    def on_copy_start(self, access: Access, group: Lanes) -> None:
        self._add("start", access, access.mask, group)

    def on_copy_wait(self, mask: Mask) -> None:
        if self._batch.first == 0 and self._batch.active(mask)[0, 0]:
            self.log.waits += 1

    def on_copy_end(self, access: Access, group: Lanes) -> None:
        self._add("land", access, access.mask, group)

    def on_copy_target_access(self, access: Access, too_early: MaskOrEmpty) -> None:
        if access.op != "load":
            return
        if too_early is False:
            self._add("read", access, access.mask)
        else:
            self._add("early read", access, too_early)

    def _add(self, what: CopyEventKind, access: Access, mask: Mask, group: Lanes | None = None) -> None:
        batch = self._batch
        active = batch.active(mask)[0]
        if batch.first != 0 or self.log.waits > MAX_ITERATIONS or not active.any():
            return
        number = None if group is None else int(batch.spread(group)[0, active][0])
        event = CopyEvent(self.log.waits, what, access.region.info, number)
        if event not in self.log.events:
            self.log.events[event] = np.zeros(access.region.nbytes, bool)
        starts = batch.spread(access.index)[0, active, None] * access.size
        self.log.events[event][starts + np.arange(access.size)] = True
