"""The happens-before order: which earlier accesses a thread is ordered after, by barriers, `__syncwarp` or signals."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from kernelviz.errors import SimulationLimitError
from kernelviz.hardware.warp import FULL_MASK, WARP_SIZE
from kernelviz.ir.calls import BlockGroup
from kernelviz.sim.machine.lanes import Array, Batch, Lanes, Mask, rows_of
from kernelviz.sim.machine.memory import Access, Scope
from kernelviz.sim.machine.signals import Covered, Exchange, Signals

TIME_BITS = 20


class Ordering:
    """The synchronisation within one launch. `time` counts the barriers, fences and releases of the current batch."""

    def __init__(self, block_threads: int) -> None:
        self.signals = Signals(block_threads)

    def start(self, batch: Batch) -> None:
        self._batch = batch
        self.time = 0
        self.signals.start(batch)
        self._blocks_agree = True
        self._barrier = np.zeros((batch.blocks, 1), np.int64)
        self._whole_warp: Array | None = None  # for each thread, the time of its last full `__syncwarp`
        self._synced_lanes: Array | None = None  # for each thread, the time of its last sync with each lane
        self._fenced: Array | None = None  # for each thread, the time before which a fence covers its accesses
        # For each thread, the time before which its accesses are released to its cluster or grid, and acquired by it.
        self._released_until: dict[BlockGroup, Array] = {}
        self.acquired_until: dict[BlockGroup, Array] = {}
        self.has_passed_group_barrier = np.zeros(
            (batch.blocks, 1), bool
        )  # whether a block has passed a cluster or grid barrier

    @property
    def blocks_agree(self) -> bool:
        """Whether all blocks have synchronised identically since the last barrier that they all passed."""
        return self._blocks_agree and not self.signals.is_used

    def barrier(self, blocks: Mask) -> None:
        """Record a `__syncthreads()` in `blocks`, or in all blocks if that is None."""
        self._tick()
        self._barrier[slice(None) if blocks is None else blocks] = self.time
        self._blocks_agree = blocks is None
        self._share(None if blocks is None else blocks[:, None], self._batch.rows)

    def arrive(self, group: BlockGroup, mask: Mask, *, releases: bool = True) -> None:
        """Record that threads arrive at a cluster or grid barrier.

        If `releases` is false, a thread releases only the accesses that an earlier fence covers.
        """
        self._tick()
        fenced = 0 if self._fenced is None else self._fenced
        self._release(group, mask, self.time if releases else fenced)

    def arrive_for_blocks(self, group: BlockGroup, blocks: Mask) -> None:
        """Record that one thread arrives for each of `blocks`, releasing what preceded its last `__syncthreads()`."""
        self._release(group, blocks, self._barrier)

    def complete_barrier(self, group: BlockGroup, blocks: Lanes) -> None:
        """Complete the barrier of `blocks`, which are whole clusters or the grid: they acquire what was released."""
        released = self._released_until.get(group, np.zeros(self._batch.shape, np.int64))
        self.acquired_until[group] = np.where(blocks, released, self.acquired_until.get(group, 0))
        self.has_passed_group_barrier |= blocks
        self._barrier = np.maximum(self._barrier, self.acquired_until[group].min(axis=1, keepdims=True))
        self._blocks_agree = False
        self._share(blocks, self._batch.rows // self._group_blocks(group))

    def _release(self, group: BlockGroup, mask: Mask, until: Lanes | int) -> None:
        earlier = self._released_until.get(group, np.zeros(self._batch.shape, np.int64))
        self._released_until[group] = np.where(self._batch.active(mask), np.maximum(earlier, until), earlier)

    def sync_warp(self, members: Lanes, mask: Mask) -> None:
        self._tick()
        batch = self._batch
        self._blocks_agree &= rows_of(members, mask) == 1
        warp = batch.rows * batch.threads + batch.thread - batch.lane
        active = batch.active(mask, batch.blocks)
        if np.all(members == FULL_MASK):
            if self._whole_warp is None:
                self._whole_warp = np.zeros(batch.shape, np.int64)
            self._whole_warp[active] = self.time
            self._share(active, warp)
            return
        if self._synced_lanes is None:
            self._synced_lanes = np.zeros((*batch.by_warp(active, False).shape, WARP_SIZE), np.int32)
        for bits in np.unique(batch.spread(members, batch.blocks)[active]):
            self._share(active & (members == bits), warp)
            together = batch.by_warp(active & (members == bits), False)
            warps = together.any(axis=2)
            synced = self._synced_lanes[warps]
            lanes = together[warps]
            # Each lane is now ordered after whatever any of them was ordered after.
            pooled = np.where(lanes, self.time, (synced * lanes[:, :, None]).max(axis=1))
            self._synced_lanes[warps] = np.where(lanes[:, :, None], pooled[:, None, :], synced)

    def fence(self, scope: Scope, mask: Mask, *, releases: bool = True) -> None:
        """Record a memory fence. `releases` is false for one that only acquires, as an atomic with that order does."""
        self._tick()
        threads = self._batch.positions(mask)
        self.signals.fence_after_lock(scope, threads, self.time)
        if not releases:
            return
        self.signals.fence(scope, threads, self.time, self._covered(threads))
        if scope != "block":
            active = self._batch.active(mask)
            earlier = np.zeros(self._batch.shape, np.int32) if self._fenced is None else self._fenced
            # A fence also covers what the block did before its last barrier.
            by_barrier = np.where(self._batch.blocks_with(mask), self._barrier, 0)
            self._fenced = np.where(active, self.time, np.maximum(earlier, by_barrier))

    def exchange(self, access: Access, scope: Scope, exchange: Exchange) -> None:
        """Record an atomic or volatile access, which may release and acquire."""
        if self.signals.exchange(access, scope, exchange, self.time):
            self._tick()

    def is_behind_barrier(self, row: Lanes, own: Lanes, thread: Array, time: Array) -> Array:
        """Return whether thread `own` of `row` is ordered after an access by the serial number `thread` at `time`.

        Only program order and the barriers of a whole warp, block, cluster or grid count here. So what is true for two
        threads is also true for those between them.
        """
        batch = self._batch
        within = thread - (row + batch.first) * batch.threads
        same_block = (within >= 0) & (within < batch.threads)
        ordered = (within == own) | (same_block & (time < self._barrier[row, 0]))
        if self._whole_warp is not None:
            ordered |= same_block & (within // WARP_SIZE == own // WARP_SIZE) & (time < self._whole_warp[row, own])
        for group, acquired_until in self.acquired_until.items():
            place = thread - batch.first * batch.threads
            size = self._group_blocks(group)
            same_group = place // (size * batch.threads) == row // size
            ordered |= same_group & (time < acquired_until.take(place, mode="clip"))
        return ordered  # type: ignore[no-any-return]

    def first_unordered(self, row: Array, own: Array, thread: Array, time: Array, may_be_release: bool) -> int | None:
        """Return the index of the first pair that neither a partial `__syncwarp` nor a signal orders, or None."""
        batch = self._batch
        open_pairs = np.arange(len(own))
        if self._synced_lanes is not None:
            lane = thread - ((row + batch.first) * batch.threads + own - own % WARP_SIZE)
            until = self._synced_lanes[row, own // WARP_SIZE, own % WARP_SIZE, lane % WARP_SIZE]
            open_pairs = np.flatnonzero((lane < 0) | (lane >= WARP_SIZE) | (time >= until))
        if self.signals.acquired is None or not len(open_pairs):
            return int(open_pairs[0]) if len(open_pairs) else None
        nodes = self.signals.acquired[row * batch.threads + own]
        questions = np.stack([nodes, thread, time], axis=1)[open_pairs]
        firsts = np.sort(np.unique(questions, axis=0, return_index=True)[1]) if len(questions) > 1 else [0]
        for first, (node, other, at) in zip(firsts, questions[firsts].tolist(), strict=True):
            if not self.signals.graph.contains(node, other, at, may_be_release):
                return int(open_pairs[first])
        return None

    def order_classes(self, row: Array, own: Array) -> Array:
        """Return a row for each thread, equal for two only if they are ordered after the same accesses of others."""
        acquired = self.signals.acquired
        nodes = np.zeros_like(own) if acquired is None else acquired[row * self._batch.threads + own]
        width = self._batch.threads if self._whole_warp is None else WARP_SIZE
        if self._synced_lanes is not None:
            width = 1
        return np.stack([row, own // width, nodes], axis=1)

    def _covered(self, threads: Array) -> Iterator[Covered]:
        """Yield the accesses that barriers have ordered before `threads`."""
        batch = self._batch
        row, own = np.divmod(threads, batch.threads)
        block_start = (row + batch.first) * batch.threads
        warp_start = own - own % WARP_SIZE
        for group, acquired_until in self.acquired_until.items():
            size = self._group_blocks(group)
            until = acquired_until.reshape(-1, size * batch.threads).min(axis=1)
            yield Covered(block_start - row % size * batch.threads, size * batch.threads, until[row // size])
        yield Covered(block_start, batch.threads, self._barrier[row, 0])
        if self._whole_warp is not None:
            width = np.minimum(batch.threads - warp_start, WARP_SIZE)
            yield Covered(block_start + warp_start, width, self._whole_warp[row, own])
        if self._synced_lanes is not None:
            for lane, until in enumerate(self._synced_lanes[row, own // WARP_SIZE, own % WARP_SIZE].T):
                yield Covered(block_start + warp_start + lane, 1, until)

    def _share(self, mask: Mask, groups: Lanes) -> None:
        """Let the threads in `mask` that have the same number in `groups` share what each has acquired."""
        batch = self._batch
        if self.signals.is_used and len(threads := batch.positions(mask)):
            self.signals.share(threads, batch.spread(groups, batch.blocks).reshape(-1)[threads])

    def _group_blocks(self, group: BlockGroup) -> int:
        return self._batch.blocks if group == "grid" else self._batch.cluster_blocks

    def _tick(self) -> None:
        self.time += 1
        if self.time >> TIME_BITS:
            raise SimulationLimitError(f"A block synchronises more than {self.time - 1:,} times. Use a smaller size.")
