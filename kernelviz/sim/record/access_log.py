"""Record the addresses that each thread of the first simulated block used, line by line."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from kernelviz.cuda.launch import Launch
from kernelviz.sim.machine.events import Recorder
from kernelviz.sim.machine.lanes import Array, Batch
from kernelviz.sim.machine.memory import Access, RegionInfo
from kernelviz.sim.record.counters import Site

_MAX_ADDRESSES = 2**22
_ALWAYS_KEPT = 64  # accesses of each site, so that a long loop cannot crowd out the store after it


@dataclass
class SiteLog:
    """The distinct accesses of one size at one site, in the order that they were first made."""

    site: Site
    region: RegionInfo
    size: int  # bytes for each thread
    threads: int
    is_complete: bool = True
    rows: dict[bytes, None] = field(default_factory=dict, repr=False)  # an ordered set of int64 index arrays

    @property
    def addresses(self) -> Array:
        """The byte offsets, with a row for each access and a column for each thread. An inactive thread has -1."""
        indices = np.frombuffer(b"".join(self.rows), np.int64).reshape(-1, self.threads)
        return np.where(indices < 0, -1, indices * self.size)


class AccessRecorder(Recorder):
    """A recorder of the first block's memory accesses, in the last launch."""

    @property
    def logs(self) -> list[SiteLog]:
        """A log for each site and size of access, in the order that they were first reached."""
        return list(self._logs.values())

    def on_launch_start(self, launch: Launch) -> None:
        self._logs: dict[object, SiteLog] = {}
        self._room = _MAX_ADDRESSES

    def on_batch_start(self, batch: Batch) -> None:
        self._batch = batch

    def on_access(self, access: Access) -> None:
        batch = self._batch
        if batch.first != 0:
            return
        region = access.region.info
        key = (access.line, region, access.op, access.size)
        log = self._logs.get(key)
        if log is None:
            site = Site(access.line, region.name, region.space, access.op)
            log = self._logs[key] = SiteLog(site, region, access.size, batch.threads)
        index = access.index if access.mask is None else np.where(access.mask, access.index, -1)
        row = batch.spread(index)[0].astype(np.int64, copy=False).tobytes()
        if row in log.rows:
            return
        if self._room > 0 or len(log.rows) < _ALWAYS_KEPT:
            log.rows[row] = None
            self._room -= max(batch.threads, 32)
        else:
            log.is_complete = False
