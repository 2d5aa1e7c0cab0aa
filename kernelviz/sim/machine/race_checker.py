"""Check each access of a launch for races, and pass those that signal between threads to the `Ordering`."""

from __future__ import annotations

from collections.abc import Collection

from kernelviz.sim.machine.lanes import Array, Batch, Lanes, Mask, both
from kernelviz.sim.machine.memory import Access, Operation, Region, Scope, Strength
from kernelviz.sim.machine.ordering import Ordering
from kernelviz.sim.machine.poison import RegisterValue, bits_of
from kernelviz.sim.machine.races import Changes, Race, RaceTracker, Role
from kernelviz.sim.machine.reporter import Intent, Reporter
from kernelviz.sim.machine.signals import Exchange

_ATOMIC_ROLES: dict[str, Role] = {"block": "block atomic", "cluster": "cluster atomic", "device": "device atomic"}


class RaceChecker:
    """The race checks of one launch, with a `RaceTracker` for each buffer.

    Once a race has shown where a barrier is missing, the rest of the launch is checked as if the barrier were there. So
    one missing barrier is one finding, however many arrays and lines it affects.
    """

    def __init__(self, ordering: Ordering, reporter: Reporter, needs: Collection[object]) -> None:
        self._ordering = ordering
        self._reporter = reporter
        self._needs = needs
        self._trackers: dict[Region, RaceTracker] = {}
        self._missing_barriers: set[tuple[int, str, Operation]] = set()  # each as the access that needs it
        self._reads_flags = False  # whether a thread has used what an atomic or a volatile load found in global memory
        self._first_broken_signal: Region | None = None  # where a race first showed a broken flag or lock

    def start(self, batch: Batch) -> None:
        self._batch = batch
        self._trackers = {region: tracker for region, tracker in self._trackers.items() if region.space != "shared"}
        for tracker in self._trackers.values():
            tracker.start(batch)

    def finish_batch(self) -> None:
        for region, tracker in self._trackers.items():
            if region.space != "shared":
                tracker.finish_batch()

    def take_work(self) -> int:
        """Return the steps spent on searching pairs of accesses and the order graph since the last call."""
        graph = self._ordering.signals.graph
        work = graph.visits + sum(tracker.pairs_examined for tracker in self._trackers.values()) // 16
        graph.visits = 0
        for tracker in self._trackers.values():
            tracker.pairs_examined = 0
        return work

    def barrier(self, blocks: Mask) -> None:
        """Record a `__syncthreads()` in `blocks`, or in all blocks if that is None."""
        self._ordering.barrier(blocks)
        if blocks is not None:
            return
        for region, tracker in self._trackers.items():
            if region.space == "shared" and not region.is_distributed:
                tracker.forget()

    def load(self, access: Access, strength: Strength | None) -> bool:
        """Check a load. Return whether there were writes to check it against."""
        tracker = self._tracker(access.region)
        if not strength and tracker.repeats_own_store(access):
            return True
        role: Role = "load"
        if strength:
            if strength.kind in ("atomic", "volatile poll") or tracker.is_polled(access):
                role = "poll"
            elif strength.kind == "volatile test":
                role = "test"
            self._reads_flags |= role != "load" and access.region.space == "global"
        if tracker.has_writes or self._missing_barriers:
            self._check(access, role)
        tracker.remember(access, role)
        if strength and "signals" in access.region.records:
            threads = self._batch.positions(access.mask)
            self._ordering.exchange(access, strength.scope, Exchange(threads, reads=True))
        return tracker.has_writes

    def store(self, access: Access, strength: Strength | None, value: RegisterValue, changes: Changes) -> bool:
        """Check a store whose first element is `value`. Return whether two threads may share an address."""
        if strength is None:
            if self._tracker(access.region).repeats_own_store(access):
                return False
            self.begin_store(access, changes)
            return self.finish_store(access)
        threads = self._batch.positions(access.mask)
        role = _ATOMIC_ROLES[strength.scope]
        if strength.kind != "atomic":
            role = "signal" if self._ordering.signals.has_fenced(threads) else "volatile store"
        self._check(access, role, changes)
        may_collide = self._tracker(access.region).remember(access, role)
        left: Array = self._batch.spread(bits_of(value), self._batch.blocks).reshape(-1)[threads]
        self._ordering.exchange(access, strength.scope, Exchange(threads, left=left))
        return may_collide

    def begin_store(self, access: Access, changes: Changes) -> None:
        """Check a plain store against earlier accesses."""
        self._check(access, "store", changes)

    def finish_store(self, access: Access) -> bool:
        """Record a plain store for later checks. Return whether two threads may share an address."""
        return self._tracker(access.region).remember(access, "store")

    def atomic(self, access: Access, scope: Scope, exchange: Exchange) -> None:
        tracker = self._tracker(access.region)
        self._reads_flags |= exchange.reads and access.region.space == "global"
        if exchange.swapped is not None:
            tracker.starts_swap_loop(access)
        self._check(access, _ATOMIC_ROLES[scope])
        tracker.remember(access, _ATOMIC_ROLES[scope])
        if scope != "device":  # its own threads may lie outside each other's scope
            self._check(access, _ATOMIC_ROLES[scope])
        self._ordering.exchange(access, scope, exchange)

    def collision(self, access: Access, address: Lanes, lost: Lanes) -> None:
        """Report that another thread of the same instruction overwrote the stores of the threads in `lost`."""
        batch = self._batch
        place = batch.first_of(lost)
        rivals = both(access.mask, address == batch.pick(address, place)) & ~lost
        winner = int(batch.serial_numbers[batch.first_of(rivals)])
        is_update = self._tracker(access.region).has_read(access, place)
        race = Race(access, place, winner, "store", access.line, is_update, is_collision=True)
        self._reporter.race(race)

    def _check(self, access: Access, role: Role, changes: Changes | None = None) -> None:
        site = (access.line, access.region.name, access.op)
        if site in self._missing_barriers:
            self._assume_barrier_before(access)
        while race := self._tracker(access.region).check(access, role, changes):
            intent = self._intent(race)
            is_signalled = intent == "lock" or (intent and not race.needs_barrier(self._batch))
            if is_signalled or race.narrow_scope:
                self._first_broken_signal = self._first_broken_signal or access.region
            # Races in other buffers that a broken flag or lock fails to protect are the same bug.
            if race.narrow_scope or not is_signalled or self._first_broken_signal is access.region:
                self._reporter.race(race, intent)
            if race.needs_barrier(self._batch):
                self._missing_barriers.add(site)
                self._assume_barrier_before(access)

    def _intent(self, race: Race) -> Intent:
        """Return how the kernel seems to try to order the two threads of `race`."""
        signals = self._ordering.signals
        batch = self._batch
        row, thread = race.place
        is_half_atomic = [race.access.op, race.other_op].count("atomic") == 1
        if is_half_atomic and "signals" in race.access.region.records and not race.needs_barrier(batch):
            return "plain flag"
        # Within a block, blame a lock only if both threads have taken one.
        other = race.other_thread - batch.first * batch.threads
        threads = [row * batch.threads + thread, other] if other // batch.threads == row else []
        if signals.has_locks and signals.have_locked(threads):
            return "lock"
        return "flag" if self._reads_flags or signals.is_used else None

    def _assume_barrier_before(self, access: Access) -> None:
        self.barrier(None)
        access.time = self._ordering.time

    def _tracker(self, region: Region) -> RaceTracker:
        if region not in self._trackers:
            self._trackers[region] = RaceTracker(region, self._ordering, self._needs)
            self._trackers[region].start(self._batch)
        return self._trackers[region]
