"""Which earlier accesses a thread is ordered after: by a barrier, by `__syncwarp`, or by a fence and an atomic."""

from __future__ import annotations

import numpy as np

from kernelviz.errors import SimulationLimitError
from kernelviz.hardware.warp import FULL_MASK, WARP_SIZE
from kernelviz.ir.clusters import Team
from kernelviz.sim.lanes import Array, Batch, Lanes, Mask, rows_of

TIME_BITS = 20


class Ordering:
    """The synchronisation within one launch. `time` counts such events within the current batch."""

    def __init__(self, simulated_threads: int) -> None:
        self._simulated_threads = simulated_threads
        self._published: Array | None = None  # for each thread, the time before which its accesses are released

    def start(self, batch: Batch) -> None:
        self._batch = batch
        self.time = 0
        self.blocks_agree = True  # whether every block has synchronised alike since the last barrier of all
        self._barrier = np.zeros((batch.blocks, 1), np.int64)
        self._whole_warp: Array | None = None
        self._known: Array | None = None  # for each thread and each lane of its warp: ordered up to this time
        self._fenced: Array | None = None
        self._has_acquired = np.zeros((batch.blocks, 1), bool)
        # For each thread, the time before which its accesses are offered to its team, and then taken up by it.
        self._offered: dict[Team, Array] = {}
        self.taken_up: dict[Team, Array] = {}
        self.has_met = np.zeros((batch.blocks, 1), bool)  # whether a block has passed a barrier with its team

    def barrier(self, blocks: Mask) -> None:
        """A `__syncthreads()` in some blocks, or (None) in all."""
        self._tick()
        self._barrier[slice(None) if blocks is None else blocks] = self.time
        self.blocks_agree = blocks is None and self._fenced is None

    def arrive(self, team: Team, mask: Mask, *, releases: bool = True) -> None:
        """The first half of a barrier between blocks. Unless it `releases`, it offers only what a fence has."""
        self._tick()
        until = self.time if releases else 0 if self._fenced is None else self._fenced
        self._offer(team, mask, until)

    def arrive_for_blocks(self, team: Team, blocks: Mask) -> None:
        """One thread arrives for its block, with all that the block did before its last barrier."""
        self._offer(team, blocks, self._barrier)

    def meet(self, team: Team, blocks: Mask) -> None:
        """The second half: these blocks, which are whole teams, come after what each of their threads offered."""
        offered = self._offered.get(team, np.zeros(self._batch.shape, np.int64))
        self.taken_up[team] = np.where(blocks, offered, self.taken_up.get(team, 0))
        self.has_met |= blocks
        self._barrier = np.maximum(self._barrier, self.taken_up[team].min(axis=1, keepdims=True))
        self.blocks_agree = False

    def _offer(self, team: Team, mask: Mask, until: Lanes) -> None:
        earlier = self._offered.get(team, np.zeros(self._batch.shape, np.int64))
        self._offered[team] = np.where(self._batch.active(mask), np.maximum(earlier, until), earlier)

    def sync_warp(self, members: Lanes, mask: Mask) -> None:
        self._tick()
        batch = self._batch
        self.blocks_agree &= rows_of(members, mask) == 1
        active = batch.spread(batch.active(mask), batch.blocks)
        if np.all(members == FULL_MASK):
            if self._whole_warp is None:
                self._whole_warp = np.zeros(batch.shape, np.int64)
            self._whole_warp[active] = self.time
            return
        if self._known is None:
            self._known = np.zeros((*batch.by_warp(active, False).shape, WARP_SIZE), np.int32)
        for bits in np.unique(batch.spread(members, batch.blocks)[active]):
            together = batch.by_warp(active & (members == bits), False)
            warps = together.any(axis=2)
            known, lanes = self._known[warps], together[warps]
            # What any of them was ordered after, all now are.
            pooled = np.where(lanes, self.time, (known * lanes[:, :, None]).max(axis=1))
            self._known[warps] = np.where(lanes[:, :, None], pooled[:, None, :], known)

    def fence(self, mask: Mask) -> None:
        self._tick()
        self.blocks_agree = False
        active = self._batch.active(mask)
        earlier = np.zeros(self._batch.shape, np.int32) if self._fenced is None else self._fenced
        # A fence also covers what the block did before its last barrier.
        by_barrier = np.where(active.any(axis=1, keepdims=True), self._barrier, 0)
        self._fenced = np.where(active, self.time, np.maximum(earlier, by_barrier))

    def atomic(self, mask: Mask) -> None:
        """An atomic releases what its block has fenced, and acquires what others have released."""
        batch = self._batch
        blocks = batch.active(mask).any(axis=1, keepdims=True) | np.zeros_like(self._has_acquired)
        self._has_acquired |= blocks
        if self._fenced is not None:
            if self._published is None:
                self._published = np.zeros(self._simulated_threads, np.int32)
            self._published[batch.serial_numbers[blocks[:, 0]]] = self._fenced[blocks[:, 0]]

    def is_ordered(self, thread: Array, time: Array) -> Array:
        """Whether each thread of the batch (or its first block) comes after an access by `thread` at `time`."""
        batch, rows = self._batch, len(thread)
        within = thread - batch.serial_numbers[:rows, :1]
        same_block = (within >= 0) & (within < batch.threads)
        ordered = (within == batch.thread) | (same_block & (time < self._barrier[:rows]))
        if self._whole_warp is not None or self._known is not None:
            same_warp = same_block & (within // WARP_SIZE == batch.thread // WARP_SIZE)
            if self._whole_warp is not None:
                ordered |= same_warp & (time < self._whole_warp[:rows])
            if self._known is not None:
                known = self._known[batch.rows[:rows], batch.thread // WARP_SIZE, batch.lane, within % WARP_SIZE]
                ordered |= same_warp & (time < known)
        for team, taken_up in self.taken_up.items():
            place = thread - batch.serial_numbers[0, 0]
            size = batch.blocks if team == "grid" else batch.cluster_blocks
            same_team = place // (size * batch.threads) == batch.rows[:rows] // size
            ordered |= same_team & (time < taken_up.take(place, mode="clip"))
        if self._published is not None:
            ordered |= self._has_acquired[:rows] & (time < self._published.take(thread, mode="clip"))
        return ordered  # type: ignore[no-any-return]

    def _tick(self) -> None:
        self.time += 1
        if self.time >> TIME_BITS:
            raise SimulationLimitError(f"A block synchronises more than {self.time - 1:,} times. Use a smaller size.")
