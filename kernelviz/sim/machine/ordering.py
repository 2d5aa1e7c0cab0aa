"""Which earlier accesses a thread is ordered after: by a barrier, by `__syncwarp`, or through `signals.py`."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from kernelviz.errors import SimulationLimitError
from kernelviz.hardware.warp import FULL_MASK, WARP_SIZE
from kernelviz.ir.clusters import Team
from kernelviz.sim.machine.lanes import Array, Batch, Lanes, Mask, rows_of
from kernelviz.sim.machine.memory import Access, Scope
from kernelviz.sim.machine.signals import Covered, Exchange, Signals

TIME_BITS = 20


class Ordering:
    """The synchronisation within one launch. `time` counts such events within the current batch."""

    def __init__(self, block_threads: int) -> None:
        self.signals = Signals(block_threads)

    def start(self, batch: Batch) -> None:
        self._batch = batch
        self.time = 0
        self.signals.start(batch)
        self._blocks_agree = True
        self._barrier = np.zeros((batch.blocks, 1), np.int64)
        self._whole_warp: Array | None = None
        self._known: Array | None = None  # for each thread and each lane of its warp: ordered up to this time
        self._fenced: Array | None = None  # for each thread, the time before which a fence covers its accesses
        # For each thread, the time before which its accesses are offered to its team, and then taken up by it.
        self._offered: dict[Team, Array] = {}
        self.taken_up: dict[Team, Array] = {}
        self.has_met = np.zeros((batch.blocks, 1), bool)  # whether a block has passed a barrier with its team

    @property
    def blocks_agree(self) -> bool:
        """Whether every block has synchronised alike since the last barrier of them all."""
        return self._blocks_agree and not self.signals.is_used

    def barrier(self, blocks: Mask) -> None:
        """A `__syncthreads()` in some blocks, or (None) in all."""
        self._tick()
        self._barrier[slice(None) if blocks is None else blocks] = self.time
        self._blocks_agree = blocks is None
        self._share(None if blocks is None else blocks[:, None], self._batch.rows)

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
        self._blocks_agree = False
        self._share(blocks, self._batch.rows // self._team_blocks(team))

    def _offer(self, team: Team, mask: Mask, until: Lanes) -> None:
        earlier = self._offered.get(team, np.zeros(self._batch.shape, np.int64))
        self._offered[team] = np.where(self._batch.active(mask), np.maximum(earlier, until), earlier)

    def sync_warp(self, members: Lanes, mask: Mask) -> None:
        self._tick()
        batch = self._batch
        self._blocks_agree &= rows_of(members, mask) == 1
        warp = batch.rows * batch.threads + batch.thread - batch.lane
        active = batch.spread(batch.active(mask), batch.blocks)
        if np.all(members == FULL_MASK):
            if self._whole_warp is None:
                self._whole_warp = np.zeros(batch.shape, np.int64)
            self._whole_warp[active] = self.time
            self._share(active, warp)
            return
        if self._known is None:
            self._known = np.zeros((*batch.by_warp(active, False).shape, WARP_SIZE), np.int32)
        for bits in np.unique(batch.spread(members, batch.blocks)[active]):
            self._share(active & (members == bits), warp)
            together = batch.by_warp(active & (members == bits), False)
            warps = together.any(axis=2)
            known = self._known[warps]
            lanes = together[warps]
            # What any of them was ordered after, all now are.
            pooled = np.where(lanes, self.time, (known * lanes[:, :, None]).max(axis=1))
            self._known[warps] = np.where(lanes[:, :, None], pooled[:, None, :], known)

    def fence(self, scope: Scope, mask: Mask, *, releases: bool = True) -> None:
        """A memory fence. One that only acquires, as an atomic with that order does, is not `releases`."""
        self._tick()
        threads = self._batch.positions(mask)
        self.signals.finish_taking(scope, threads, self.time)
        if not releases:
            return
        self.signals.fence(scope, threads, self.time, self._covered(threads))
        if scope != "block":
            active = self._batch.active(mask)
            earlier = np.zeros(self._batch.shape, np.int32) if self._fenced is None else self._fenced
            # A fence also covers what the block did before its last barrier.
            by_barrier = np.where(active.any(axis=1, keepdims=True), self._barrier, 0)
            self._fenced = np.where(active, self.time, np.maximum(earlier, by_barrier))

    def exchange(self, access: Access, scope: Scope, exchange: Exchange) -> None:
        """An atomic or volatile access, which may release and acquire."""
        if self.signals.exchange(access, scope, exchange, self.time):
            self._tick()

    def is_behind_barrier(self, row: Lanes, own: Lanes, thread: Array, time: Array) -> Array:
        """Whether the batch's thread `own` of block `row` comes after an access by the serial `thread` at `time`.

        Only its own accesses and the barriers of a whole warp, block, cluster or grid count here. So what holds
        for two threads holds for those between them.
        """
        batch = self._batch
        within = thread - (row + batch.first) * batch.threads
        same_block = (within >= 0) & (within < batch.threads)
        ordered = (within == own) | (same_block & (time < self._barrier[row, 0]))
        if self._whole_warp is not None:
            ordered |= same_block & (within // WARP_SIZE == own // WARP_SIZE) & (time < self._whole_warp[row, own])
        for team, taken_up in self.taken_up.items():
            place = thread - batch.first * batch.threads
            size = self._team_blocks(team)
            same_team = place // (size * batch.threads) == row // size
            ordered |= same_team & (time < taken_up.take(place, mode="clip"))
        return ordered  # type: ignore[no-any-return]

    def first_unordered(self, row: Array, own: Array, thread: Array, time: Array, may_be_release: bool) -> int | None:
        """The first of these pairs that neither a partial `__syncwarp` nor a signal orders. All are flat arrays."""
        batch = self._batch
        open_pairs = np.arange(len(own))
        if self._known is not None:
            lane = thread - ((row + batch.first) * batch.threads + own - own % WARP_SIZE)
            until = self._known[row, own // WARP_SIZE, own % WARP_SIZE, lane % WARP_SIZE]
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

    def viewpoints(self, row: Array, own: Array) -> Array:
        """A row for each of these threads, equal for two only if they come after the same accesses of others."""
        acquired = self.signals.acquired
        nodes = np.zeros_like(own) if acquired is None else acquired[row * self._batch.threads + own]
        alike = 1 if self._known is not None else WARP_SIZE if self._whole_warp is not None else self._batch.threads
        return np.stack([row, own // alike, nodes], axis=1)

    def _covered(self, threads: Array) -> Iterator[Covered]:
        """What these threads come after through barriers."""
        batch = self._batch
        row, own = np.divmod(threads, batch.threads)
        block_start = (row + batch.first) * batch.threads
        warp_start = own - own % WARP_SIZE
        for team, taken_up in self.taken_up.items():
            size = self._team_blocks(team)
            until = taken_up.reshape(-1, size * batch.threads).min(axis=1)
            yield Covered(block_start - row % size * batch.threads, size * batch.threads, until[row // size])
        yield Covered(block_start, batch.threads, self._barrier[row, 0])
        if self._whole_warp is not None:
            width = np.minimum(batch.threads - warp_start, WARP_SIZE)
            yield Covered(block_start + warp_start, width, self._whole_warp[row, own])
        if self._known is not None:
            for lane, until in enumerate(self._known[row, own // WARP_SIZE, own % WARP_SIZE].T):
                yield Covered(block_start + warp_start + lane, 1, until)

    def _share(self, mask: Mask, groups: Lanes) -> None:
        batch = self._batch
        if self.signals.is_used and len(threads := batch.positions(mask)):
            self.signals.share(threads, batch.spread(groups, batch.blocks).reshape(-1)[threads])

    def _team_blocks(self, team: Team) -> int:
        return self._batch.blocks if team == "grid" else self._batch.cluster_blocks

    def _tick(self) -> None:
        self.time += 1
        if self.time >> TIME_BITS:
            raise SimulationLimitError(f"A block synchronises more than {self.time - 1:,} times. Use a smaller size.")
