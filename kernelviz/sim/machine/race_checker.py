"""Check each access of a launch for races, and tell the ordering of those that signal between threads."""

from __future__ import annotations

from collections.abc import Collection

from kernelviz.sim.machine.lanes import Array, Batch, Lanes, Mask, both
from kernelviz.sim.machine.memory import Access, Operation, Region, Scope, Strength
from kernelviz.sim.machine.ordering import Ordering
from kernelviz.sim.machine.race_advice import Intent
from kernelviz.sim.machine.races import Changes, Race, RaceTracker, Role
from kernelviz.sim.machine.reporter import Reporter
from kernelviz.sim.machine.signals import Exchange

_ATOMIC_ROLES: dict[str, Role] = {"block": "block atomic", "cluster": "cluster atomic", "device": "device atomic"}


class RaceChecker:
    """Has a `RaceTracker` for each buffer.

    Once a race has shown where a barrier is missing, the rest of the launch is checked as if it were there.
    So one missing barrier is one finding, however many arrays and lines it affects.
    """

    def __init__(self, ordering: Ordering, reporter: Reporter, needs: Collection[object]) -> None:
        self._ordering = ordering
        self._reporter = reporter
        self._needs = needs
        self._trackers: dict[Region, RaceTracker] = {}
        self._missing_barriers: set[tuple[int, str, Operation]] = set()  # the accesses that they belong before
        self._reads_flags = False  # whether a thread has used what an atomic or a volatile load found in global memory
        self._badly_signalled: Region | None = None  # where a race first showed that a flag or a lock does not work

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
        """How many pairs of accesses and nodes of the order have been looked at one by one since the last call."""
        graph = self._ordering.signals.graph
        work = graph.visits + sum(tracker.pairs_examined for tracker in self._trackers.values()) // 16
        graph.visits = 0
        for tracker in self._trackers.values():
            tracker.pairs_examined = 0
        return work

    def barrier(self, blocks: Mask) -> None:
        """A `__syncthreads()` in some blocks, or (None) in all."""
        self._ordering.barrier(blocks)
        for region, tracker in self._trackers.items() if blocks is None else ():
            if region.space == "shared" and not region.is_distributed:
                tracker.forget()

    def load(self, access: Access, strength: Strength | None) -> bool:
        """Check a load. Returns whether there were writes to check it against."""
        tracker = self._tracker(access.region)
        if not strength and tracker.repeats_own_store(access):
            return True
        role: Role = "load"
        if strength:
            is_poll = strength.kind in ("atomic", "volatile poll") or tracker.is_polled(access)
            role = "poll" if is_poll else "test" if strength.kind == "volatile test" else "load"
            self._reads_flags |= role != "load" and access.region.space == "global"
        if tracker.has_writes or self._missing_barriers:
            self._check(access, role)
        tracker.note(access, role)
        if strength and "signals" in access.region.records:
            threads = self._batch.positions(access.mask)
            self._ordering.exchange(access, strength.scope, Exchange(threads, reads=True))
        return tracker.has_writes

    def store(self, access: Access, strength: Strength | None, bits: Lanes, changes: Changes) -> bool:
        """Check a store, whose first value has these `bits`. Returns whether two threads may share an address."""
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
        may_collide = self._tracker(access.region).note(access, role)
        left: Array = self._batch.spread(bits, self._batch.blocks).reshape(-1)[threads]
        self._ordering.exchange(access, strength.scope, Exchange(threads, left=left))
        return may_collide

    def begin_store(self, access: Access, changes: Changes) -> None:
        """Check a plain store against what came before."""
        self._check(access, "store", changes)

    def finish_store(self, access: Access) -> bool:
        """Keep it for what comes after."""
        return self._tracker(access.region).note(access, "store")

    def atomic(self, access: Access, scope: Scope, exchange: Exchange) -> None:
        tracker = self._tracker(access.region)
        self._reads_flags |= exchange.reads and access.region.space == "global"
        if exchange.took is not None:
            tracker.starts_swap_loop(access)
        self._check(access, _ATOMIC_ROLES[scope])
        tracker.note(access, _ATOMIC_ROLES[scope])
        if scope != "device":  # its own threads may lie outside each other's scope
            self._check(access, _ATOMIC_ROLES[scope])
        self._ordering.exchange(access, scope, exchange)

    def collision(self, access: Access, address: Lanes, lost: Mask) -> None:
        """Report that the threads in `lost` stored other values than another thread of that instruction did."""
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
                self._badly_signalled = self._badly_signalled or access.region
            # Whatever else that flag or lock fails to order only follows from the first finding.
            if race.narrow_scope or not is_signalled or self._badly_signalled is access.region:
                self._reporter.race(race, intent)
            if race.needs_barrier(self._batch):
                self._missing_barriers.add(site)
                self._assume_barrier_before(access)

    def _intent(self, race: Race) -> Intent:
        signals = self._ordering.signals
        batch = self._batch
        row, thread = race.place
        is_half_atomic = [race.access.op, race.other_op].count("atomic") == 1
        if is_half_atomic and "signals" in race.access.region.records and not race.needs_barrier(batch):
            return "plain flag"
        # Within a block, a lock that these two never took is not what they lack.
        other = race.other_thread - batch.first * batch.threads
        threads = [row * batch.threads + thread, other] if other // batch.threads == row else []
        if signals.has_locks and signals.have_taken(threads):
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
