"""Count requests, sectors and wavefronts for each line, buffer and operation."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernelviz.hardware.warp import WARP_SIZE, count_sectors, count_wavefronts, warps_in
from kernelviz.sim.access import Access, Operation
from kernelviz.sim.lanes import Array, Batch, rows_of

_COUNT_EVERY = 2**16  # threads: counting many requests at once is much cheaper


class Site(NamedTuple):
    line: int
    buffer: str
    space: str
    op: Operation


@dataclass(frozen=True)
class Request:
    """One warp's access."""

    site: Site
    block: int
    warp: int
    addresses: tuple[int, ...]  # bytes from the buffer's start for each lane; -1 if it is inactive
    size: int  # bytes for each lane
    element_size: int
    cost: int  # sectors or wavefronts
    least_cost: int


@dataclass
class Totals:
    requests: int = 0
    sectors: int = 0
    wavefronts: int = 0
    conflicts: int = 0
    worst: Request | None = None


class _Kind(NamedTuple):
    site: Site
    size: int
    element_size: int
    rows: int


class Counters:
    def __init__(self) -> None:
        self.totals: dict[Site, Totals] = defaultdict(Totals)
        self._waiting: dict[_Kind, list[Array]] = defaultdict(list)

    def start(self, batch: Batch) -> None:
        self._batch = batch

    def add(self, access: Access) -> None:
        region, rows = access.region, rows_of(access.index, access.mask)
        index = access.index if access.mask is None else np.where(access.mask, access.index, -1)
        kind = _Kind(Site(access.line, region.name, region.space, access.op), access.size, region.dtype.itemsize, rows)
        waiting = self._waiting[kind]
        waiting.append(self._batch.spread(index, rows))
        if len(waiting) * rows * max(self._batch.threads, 256) >= _COUNT_EVERY:
            self._count(kind, self._waiting.pop(kind))

    def finish_batch(self) -> None:
        for kind, waiting in self._waiting.items():
            self._count(kind, waiting)
        self._waiting.clear()

    def _count(self, kind: _Kind, indices: list[Array]) -> None:
        batch, site = self._batch, kind.site
        addresses = batch.by_warp(np.concatenate(indices), -1).reshape(-1, WARP_SIZE) * kind.size
        if addresses.max() < 2**31:
            addresses = addresses.astype(np.int32)  # sorts twice as fast
        repeats = batch.blocks // kind.rows  # one row stands for every block
        totals = self.totals[site]
        if site.space == "shared":
            cost, least = count_wavefronts(addresses, kind.size, site.op == "load")
            totals.wavefronts += repeats * int(cost.sum())
            totals.conflicts += repeats * int((cost - least).sum())
        else:
            cost = least = count_sectors(addresses)
            totals.sectors += repeats * int(cost.sum())
        totals.requests += repeats * int(np.count_nonzero(cost))
        worst = int(cost.argmax())
        if cost[worst] > (totals.worst.cost if totals.worst else 0):
            row, warp = divmod(worst, warps_in(batch.threads))
            lanes = tuple(max(int(address), -1) for address in addresses[worst])
            if site.space != "shared":
                packed = np.arange(len(set(lanes) - {-1})) * kind.size
                least = np.full_like(cost, count_sectors(packed[None])[0])
            block = int(batch.block_numbers[row % kind.rows])
            totals.worst = Request(
                site, block, warp, lanes, kind.size, kind.element_size, int(cost[worst]), int(least[worst])
            )
