"""Which addresses each thread of one block used, line by line."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from kernelviz.sim.machine.access import Access
from kernelviz.sim.machine.lanes import Array, Batch
from kernelviz.sim.machine.memory import Region
from kernelviz.sim.record.counters import Site

_MAX_ADDRESSES = 2**22
_ALWAYS_KEPT = 64  # accesses of each site, so that a long loop cannot crowd out the store after it


@dataclass
class SiteLog:
    """The distinct accesses of one size at one site, in the order that they were first made."""

    site: Site
    region: Region
    size: int  # bytes for each thread
    threads: int
    is_complete: bool = True
    _rows: dict[bytes, None] = field(default_factory=dict)

    @property
    def addresses(self) -> Array:
        """A row for each access and a column for each thread: bytes from the buffer's start, or -1 if inactive."""
        indices = np.frombuffer(b"".join(self._rows), np.int64).reshape(-1, self.threads)
        return np.where(indices < 0, -1, indices * self.size)


class AccessLog:
    def __init__(self) -> None:
        self.sites: dict[tuple[int, Region, str, int], SiteLog] = {}
        self._room = _MAX_ADDRESSES

    def add(self, access: Access, batch: Batch) -> None:
        region = access.region
        if (log := self.sites.get(key := (access.line, region, access.op, access.size))) is None:
            site = Site(access.line, region.name, region.space, access.op)
            log = self.sites[key] = SiteLog(site, region, access.size, batch.threads)
        index = access.index if access.mask is None else np.where(access.mask, access.index, -1)
        row = batch.spread(index)[0].astype(np.int64, copy=False).tobytes()
        if row in log._rows:
            return
        if self._room > 0 or len(log._rows) < _ALWAYS_KEPT:
            log._rows[row] = None
            self._room -= max(batch.threads, 32)
        else:
            log.is_complete = False
