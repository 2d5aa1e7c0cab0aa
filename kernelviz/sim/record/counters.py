"""Count requests, sectors and wavefronts for each line, buffer and operation, and count barriers."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from kernelviz.hardware.warp import (
    BANK_BYTES,
    BANKS,
    SECTOR_BYTES,
    WARP_SIZE,
    count_sectors_and_least,
    count_wavefronts,
    warps_in,
)
from kernelviz.sim.machine.events import Recorder
from kernelviz.sim.machine.lanes import Array, Batch, Mask, rows_of
from kernelviz.sim.machine.memory import Access, Operation, Region

_COUNT_EVERY = 2**16  # threads: counting many requests at once is much cheaper


class Site(NamedTuple):
    """One operation on one buffer at one line of the source."""

    line: int
    buffer: str
    space: str
    op: Operation


@dataclass(frozen=True)
class Request:
    """One warp's memory access, with its cost."""

    site: Site
    block: int
    warp: int
    addresses: tuple[int, ...]  # bytes from the buffer's start for each lane; -1 if it is inactive
    size: int  # bytes for each lane
    element_size: int
    cost: int  # sectors or wavefronts
    least_cost: int

    @property
    def excess(self) -> tuple[float, int]:
        """A sort key for waste: the cost as a multiple of the least possible, and then the cost itself."""
        return self.cost / self.least_cost, self.cost


@dataclass
class Totals:
    """The counts of one site, summed over its requests."""

    requests: int = 0
    sectors: int = 0
    wavefronts: int = 0
    conflicts: int = 0
    worst: Request | None = None
    worst_by_warp: dict[int, Request] = field(default_factory=dict)  # filled only when one block is counted

    @property
    def cost(self) -> int:
        """The number of sectors in global memory, or of wavefronts in shared memory."""
        return self.sectors + self.wavefronts

    def keep_if_worse(self, request: Request) -> None:
        """Make `request` the `worst` if its excess is larger. Of two that tie, keep the lower block and warp."""
        self.worst = max(self.worst or request, request, key=lambda one: (*one.excess, -one.block, -one.warp))


class _RequestKind(NamedTuple):
    line: int
    region: Region
    op: Operation
    size: int
    rows: int


class BarrierCounter(Recorder):
    """A recorder whose `count` is the number of barriers that blocks have passed, summed over the blocks."""

    def __init__(self) -> None:
        self.count = 0

    def on_batch_start(self, batch: Batch) -> None:
        self._blocks = batch.blocks

    def on_barrier(self, mask: Mask) -> None:
        self.count += self._blocks if mask is None or rows_of(mask) == 1 else int(mask.any(axis=1).sum())


class Counters(Recorder):
    """A recorder whose `totals` has the counts of each site in global and shared memory.

    With `first_block_only`, it counts only the first block of each batch, even if others must run beside it.
    """

    def __init__(self, first_block_only: bool = False) -> None:
        self._first_block_only = first_block_only
        self.totals: dict[Site, Totals] = defaultdict(Totals)
        self._uncounted: dict[tuple[int, Region, Operation, int, int], list[Array]] = defaultdict(list)

    def on_batch_start(self, batch: Batch) -> None:
        self._batch = batch

    def on_request(self, access: Access) -> None:
        if access.region.space == "constant":
            return
        index = access.index if access.mask is None else np.where(access.mask, access.index, -1)
        if self._first_block_only and index.ndim:
            index = index[:1]
        rows = rows_of(index)
        if rows > 1 and _blocks_cost_the_same(index, access):
            index = index[:1].copy()
            rows = 1
        key = (access.line, access.region, access.op, access.size, rows)
        uncounted = self._uncounted[key]
        uncounted.append(index)
        if len(uncounted) * rows * max(self._batch.threads, 256) >= _COUNT_EVERY:
            self._count(_RequestKind(*key), self._uncounted.pop(key))

    def on_batch_end(self) -> None:
        for key, uncounted in self._uncounted.items():
            self._count(_RequestKind(*key), uncounted)
        self._uncounted.clear()

    def _count(self, kind: _RequestKind, indices: list[Array]) -> None:
        batch = self._batch
        warps = warps_in(batch.threads)
        site = Site(kind.line, kind.region.name, kind.region.space, kind.op)
        lanes_type = np.int32 if kind.region.nbytes < 2**31 else np.int64  # the narrower sorts twice as fast
        addresses = np.full((len(indices), kind.rows, warps * WARP_SIZE), -1, lanes_type)
        for position, index in enumerate(indices):
            addresses[position, :, : batch.threads] = index
        addresses = addresses.reshape(-1, WARP_SIZE) * kind.size
        repeats = 1 if self._first_block_only else batch.blocks // kind.rows  # one row stands for every block
        totals = self.totals[site]
        if site.space == "shared":
            cost, least = count_wavefronts(addresses, kind.size, site.op == "load")
            totals.wavefronts += repeats * int(cost.sum())
            totals.conflicts += repeats * int((cost - least).sum())
        else:
            cost, least = count_sectors_and_least(addresses, kind.size)
            totals.sectors += repeats * int(cost.sum())
        totals.requests += repeats * int(np.count_nonzero(cost))

        def request_at(position: int) -> Request:
            row, warp = divmod(position, warps)
            block = int(batch.block_numbers[row % kind.rows])
            lanes = tuple(np.maximum(addresses[position], -1).tolist())
            element_size = kind.region.dtype.itemsize
            return Request(site, block, warp, lanes, kind.size, element_size, int(cost[position]), int(least[position]))

        worst, worst_of_each_warp = _most_wasteful(cost, least, kind.rows * warps)
        if cost[worst]:
            totals.keep_if_worse(request_at(worst))
        if self._first_block_only:
            for warp, position in enumerate(worst_of_each_warp.tolist()):
                if cost[position]:
                    request = request_at(position)
                    kept = totals.worst_by_warp.get(warp, request)
                    totals.worst_by_warp[warp] = request if request.excess > kept.excess else kept


def _most_wasteful(cost: Array, least: Array, warps: int) -> tuple[int, Array]:
    """Return the position of the worst request, and of each warp's worst. Request `n` is made by warp `n % warps`."""
    ratio = cost / np.maximum(least, 1)
    of_each_warp = _first_largest(ratio.reshape(-1, warps), cost.reshape(-1, warps)) * warps + np.arange(warps)
    return int(of_each_warp[_first_largest(ratio[of_each_warp], cost[of_each_warp])]), of_each_warp


def _first_largest(ratio: Array, cost: Array) -> Array:
    """Return the first position along axis 0 that has the largest (ratio, cost), as `Request.excess` ranks them."""
    return np.asarray(np.where(ratio == ratio.max(axis=0), cost, -1).argmax(axis=0))


def _blocks_cost_the_same(index: Array, access: Access) -> bool:
    """Return whether each block's addresses are the first block's, moved by whole sectors or rows of banks."""
    if access.mask is not None and np.count_nonzero(access.mask) < access.mask.size:
        return False
    period = BANKS * BANK_BYTES if access.region.space == "shared" else SECTOR_BYTES
    moves = index[:, :1] - index[0, 0]
    return not np.count_nonzero(moves * access.size % period) and not np.count_nonzero(index - moves != index[:1])
