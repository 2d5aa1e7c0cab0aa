"""Find data races: accesses to one address that nothing orders, which lockstep execution would hide.

For each cell and each role of access, a tracker keeps the lowest and the highest thread that is still unordered. If any
such thread is outside a given warp or block, then one of those two is. Where something finer orders those two, such as
a flag or a `__syncwarp` of some lanes, the threads between them are looked up in the buffer's history.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal, NamedTuple, cast

import numpy as np

from kernelviz.sim.machine.history import AccessHistory, RecordLayout
from kernelviz.sim.machine.lanes import Array, Batch, Lanes, both, rows_of
from kernelviz.sim.machine.memory import Access, Operation, Region
from kernelviz.sim.machine.ordering import TIME_BITS, Ordering
from kernelviz.sim.machine.pace import Need, StartAgain

# A record is one integer: thread + 1, time, line. Zero is empty.
LINE_BITS = 17
_THREAD_SHIFT = TIME_BITS + LINE_BITS
MAX_THREADS = 2 ** (63 - _THREAD_SHIFT) - 2
_FLIP_THREAD = np.int64((MAX_THREADS + 1) << _THREAD_SHIFT)  # with these bits flipped, a maximum finds the lowest

# A "poll" waits for a flag and a "test" looks at one once. A "signal" is a volatile store after a fence.
Role = Literal[
    "load", "test", "poll", "store", "volatile store", "signal", "device atomic", "cluster atomic", "block atomic"
]
_ATOMICS: tuple[Role, ...] = ("device atomic", "cluster atomic", "block atomic")
_VOLATILE_STORES: tuple[Role, ...] = ("volatile store", "signal")
_STORES: tuple[Role, ...] = ("store", *_VOLATILE_STORES)
_RACES_WITH: dict[Role, tuple[Role, ...]] = {
    "load": (*_STORES, *_ATOMICS),
    "test": ("store", "volatile store"),
    "poll": ("store",),
    "store": (*_STORES, *_ATOMICS, "load", "test", "poll"),
    "volatile store": (*_STORES, *_ATOMICS, "load", "test"),
    "signal": (*_STORES, "load"),
    # Two atomics race only if one's scope leaves out the other's thread.
    "device atomic": ("store", "volatile store", "load", *_ATOMICS[1:]),
    "cluster atomic": ("store", "volatile store", "load", *_ATOMICS),
    "block atomic": ("store", "volatile store", "load", *_ATOMICS),
}
_WRITES: dict[Role, Operation] = {**dict.fromkeys(_STORES, "store"), **dict.fromkeys(_ATOMICS, "atomic")}
_MAX_DEFERRED_LOADS = 2**21  # in threads
_RECENT_LOADS = 8

# Returns the threads whose store would change what memory holds.
Changes = Callable[[], Lanes]


@dataclass(frozen=True)
class Race:
    """One thread's access, and another thread's access that it is not ordered after."""

    access: Access
    place: tuple[int, int]  # (row, thread) in the batch
    other_thread: int  # a serial number
    other_op: Operation
    other_line: int
    is_update: bool = False  # whether both threads read the element and then write it, as `+=` does
    narrow_scope: str | None = None  # of two atomics, the scope that leaves one out
    is_collision: bool = False  # whether both accesses are of one instruction

    def is_in_one_block(self, batch: Batch) -> bool:
        return self.other_thread // batch.threads == batch.first + self.place[0]

    def needs_barrier(self, batch: Batch) -> bool:
        """Return whether a `__syncthreads()` before `access` would fix the race."""
        return self.is_in_one_block(batch) and not self.is_update and not self.is_collision


class _Pairs(NamedTuple):
    """Pairs of accesses that may race: a thread of the current access, its cell, and an earlier record there."""

    row: Array
    own: Array  # the thread's number in its block
    position: Array
    record: Array

    def only(self, chosen: Array) -> _Pairs:
        return _Pairs(*(column[chosen] for column in self))


class RaceTracker:
    """The records that find the races on one buffer during one launch.

    Loads are deferred in a list until a write makes them matter. Most never do: they are discarded at the next barrier
    (shared memory), or once the buffer proves to be only an input (global memory).
    """

    def __init__(self, region: Region, ordering: Ordering, needs: Collection[object]) -> None:
        self._region = region
        self._ordering = ordering
        self._is_shared = region.space == "shared"
        self._keep_loads = self._is_shared or Need("record loads", region.name) in needs
        self._dropped_loads = False
        self._history = AccessHistory(region.name, Need("keep every access", region.name) in needs)
        self._recent_loads: deque[Access] = deque(maxlen=_RECENT_LOADS)
        self._reported: set[tuple[Operation, int, int]] = set()  # an access's operation and line, and the other line
        self._swap_loop_lines: set[int] = set()
        self.pairs_examined = 0  # counts towards the limit on work
        self.forget()

    def start(self, batch: Batch) -> None:
        self._batch = batch
        self._recent_loads.clear()
        self._own_store: Access | None = None

    def finish_batch(self) -> None:
        self._flush_loads(is_needed=False)

    def forget(self) -> None:
        """Discard all records, because every access so far is ordered before every later one."""
        for role in _RACES_WITH:
            self._region.records.pop(role, None)
        self._deferred_loads: list[Access] = []
        self._deferred_threads = 0
        self._history.clear()
        self._rows = 1
        self.has_writes = False

    def repeats_own_store(self, access: Access) -> bool:
        """Return whether each thread uses the element that it alone has just stored, as `y[i] += ...` does.

        If so, that store's check and record also cover this access.
        """
        store = self._own_store
        if store is None or (store.time, store.size) != (access.time, access.size) or store.mask is not access.mask:
            return False
        if store.slots.shape != access.slots.shape or np.count_nonzero(store.slots != access.slots):
            return False
        if access.op == "load":
            self._recent_loads.appendleft(access)
        return True

    def is_polled(self, access: Access) -> bool:
        """Return whether every address of `access` is a flag, which some thread has waited on."""
        if "poll" not in self._region.records:
            return False
        positions = self._positions(access)[0]
        return not both(access.mask, self._region.records["poll"][0].take(positions) == 0).any()

    def check(self, access: Access, role: Role, changes: Changes | None = None) -> Race | None:
        """Return a race with an earlier access, or None. Only a race that a barrier would fix is returned twice."""
        if role in _WRITES:
            if self._dropped_loads:
                raise StartAgain(Need("record loads", self._region.name))
            self._keep_loads = True
            self._flush_loads(is_needed=True)
        others = [other for other in _RACES_WITH[role] if other in self._region.records]
        if role in _VOLATILE_STORES and self.is_polled(access):
            others = [other for other in others if other not in _VOLATILE_STORES]
        if not others:
            return None
        for positions in self._positions(access):
            for other in others:
                if race := self._check_against(access, role, other, positions, changes):
                    if not race.needs_barrier(self._batch):
                        self._reported.add((access.op, access.line, race.other_line))
                    return race
        return None

    def remember(self, access: Access, role: Role) -> bool:
        """Record `access` for later checks. Return whether two threads of a store may share an address."""
        if self._dropped_loads:  # the first write will restart the simulation
            return False
        self._history.add(role, access, self._batch)
        self._own_store = None
        if access.op == "load":
            self._recent_loads.appendleft(access)
        if role != "load":
            self.has_writes |= role in _WRITES
            is_shared_address = self._record(access, role)
            if role == "store" and not is_shared_address:
                self._own_store = access
            return is_shared_address
        self._deferred_loads.append(access)
        self._deferred_threads += access.slots.size + 256
        if self._deferred_threads > _MAX_DEFERRED_LOADS:
            self._flush_loads(is_needed=False)
        return False

    def starts_swap_loop(self, swap: Access) -> None:
        """Exempt the plain load before a compare-and-swap of the same address, since it is only a first guess."""
        for load in self._recent_loads:
            if both(swap.mask, both(load.mask, load.index * load.size == swap.index * swap.size)).any():
                self._swap_loop_lines.add(load.line)
                return

    def has_read(self, store: Access, place: tuple[int, int]) -> bool:
        """Return whether the thread at `place` has just read the element that it stores."""
        pick = self._batch.pick
        return any(
            pick(both(load.mask, load.index == store.index), place)
            for load in self._recent_loads
            if load.size == store.size and load.line <= store.line  # a later line is the previous iteration's
        )

    def _flush_loads(self, is_needed: bool) -> None:
        """Record the deferred loads, or discard them if nothing has written to the buffer."""
        if is_needed or self._keep_loads:
            for access in self._deferred_loads:
                self._record(access, "load")
        elif self._deferred_loads:
            self._dropped_loads = True
            self._history.clear()
        self._deferred_loads = []
        self._deferred_threads = 0

    def _positions(self, access: Access) -> list[Array]:
        """Return the positions of `access` in a flat table of records, for each cell that it covers."""
        batch = self._batch
        if not self._is_shared:
            self._rows = batch.blocks
        elif self._rows < batch.blocks and (rows_of(access.slots, access.mask) > 1 or not self._ordering.blocks_agree):
            self._give_each_block_a_row()
        return self._positions_in(access, batch, self._rows)

    def _positions_in(self, access: Access, batch: Batch, rows: int) -> list[Array]:
        start = batch.rows * self._region.cells if self._is_shared and rows > 1 else None
        covered = self._region.cells_of(access.slots, access.size)
        return [batch.spread(cells if start is None else cells + start, rows) for cells in covered]

    def _give_each_block_a_row(self) -> None:
        self._rows = self._batch.blocks
        step = (self._batch.rows * self._batch.threads) << _THREAD_SHIFT
        for role in _RACES_WITH:
            if (table := self._region.records.get(role)) is not None:
                self._region.records[role] = np.where(table != 0, table + np.stack([step, -step]), 0)

    def _check_against(
        self, access: Access, role: Role, other: Role, positions: Array, changes: Changes | None
    ) -> Race | None:
        batch = self._batch
        tables = self._region.records[other].reshape(2, -1)
        highest = tables[0].take(positions)
        if not np.count_nonzero(highest):
            return None
        present = both(access.mask, highest != 0)
        lowest = tables[1].take(positions) ^ _FLIP_THREAD
        own = batch.serial_numbers[: self._rows] + 1
        signalled = []
        for records in (lowest, highest):
            if not np.count_nonzero(unordered := present & (records >> _THREAD_SHIFT != own)):
                continue
            unordered &= ~self._ordering.is_behind_barrier(
                batch.rows[: self._rows], batch.thread, *_unpack(records)[:2]
            )
            if not np.count_nonzero(unordered):
                continue
            row, thread = np.nonzero(unordered)
            pairs = _Pairs(row, thread, positions[unordered], records[unordered])
            pairs = self._conflicting(access, role, other, pairs, changes)
            if race := self._first_race(access, role, other, pairs, changes):
                return race
            signalled.append(pairs)
        if not any(len(pairs.row) for pairs in signalled):
            return None
        pairs = _Pairs(*map(np.concatenate, zip(*signalled, strict=True)))
        has_middle = ((highest >> _THREAD_SHIFT) - (lowest >> _THREAD_SHIFT))[pairs.row, pairs.own] > 1
        if has_middle.any() and (race := self._check_history(access, role, other, pairs.only(has_middle), changes)):
            return race
        if role in _STORES:  # any access ordered after this store is ordered after those accesses too
            tables[:, pairs.position] = 0
            if has_middle.any():
                self._history.drop(other, pairs.position[has_middle])
        return None

    def _check_history(
        self, access: Access, role: Role, other: Role, candidates: _Pairs, changes: Changes | None
    ) -> Race | None:
        """Return a race with any thread that has used these cells, not only the lowest or the highest."""
        # Check two threads of each set that is ordered identically. One is too few, as it cannot race with itself.
        views = np.column_stack([candidates.position, self._ordering.order_classes(candidates.row, candidates.own)])
        first, last = (np.unique(rows, axis=0, return_index=True)[1] for rows in (views, views[::-1]))
        candidates = candidates.only(np.union1d(first, len(views) - 1 - last))
        for entry, records in self._history.all_records(other, self._layout, candidates.position):
            pairs = candidates.only(entry)._replace(record=records)
            pairs = pairs.only(~self._ordering.is_behind_barrier(pairs.row, pairs.own, *_unpack(records)[:2]))
            pairs = self._conflicting(access, role, other, pairs, changes)
            if race := self._first_race(access, role, other, pairs, changes):
                return race
        return None

    def _conflicting(self, access: Access, role: Role, other: Role, pairs: _Pairs, changes: Changes | None) -> _Pairs:
        """Return the pairs that would be a new race if nothing ordered them."""
        batch = self._batch
        reported = [second for op, first, second in self._reported if (op, first) == (access.op, access.line)]
        if reported:
            pairs = pairs.only(~np.isin(_unpack(pairs.record)[2], reported))
        thread, time, line = _unpack(pairs.record)
        own = (pairs.row + batch.first) * batch.threads + pairs.own
        if role in _ATOMICS and other in _ATOMICS:
            width = batch.threads * (1 if "block atomic" in (role, other) else batch.cluster_blocks)
            return pairs.only(thread // width != own // width)
        if "load" in (role, other) and (role in _ATOMICS or other in _ATOMICS):
            load_line = line if other == "load" else np.full_like(line, access.line)
            return pairs.only(~np.isin(load_line, list(self._swap_loop_lines)))
        if other in _STORES and changes and len(line):
            differs = batch.spread(changes())
            if self._rows < len(differs):
                differs = np.asarray(differs.any(axis=0, keepdims=True))
            return pairs.only(batch.spread(differs, self._rows)[pairs.row, pairs.own])
        if other in _STORES and access.op == "load":
            # A thread may read back its own store. Had others stored another value, that race would be reported.
            highest, lowest = self._region.records[other].reshape(2, -1)[:, pairs.position]
            if ((highest ^ lowest ^ _FLIP_THREAD) >> _THREAD_SHIFT).any():
                stored = self._history.own_records(other, self._layout, pairs.position, own)
                return pairs.only((stored == 0) | (_unpack(stored)[1] < time))
        return pairs

    def _first_race(
        self, access: Access, role: Role, other: Role, pairs: _Pairs, changes: Changes | None
    ) -> Race | None:
        if not len(pairs.row):
            return None
        thread, time, line = _unpack(pairs.record)
        first = self._ordering.first_unordered(pairs.row, pairs.own, thread, time, other in ("signal", *_ATOMICS))
        self.pairs_examined += len(thread) if first is None else first
        if first is None:
            return None
        batch = self._batch
        place = (int(pairs.row[first]), int(pairs.own[first]))
        other_thread = int(thread[first])
        other_line = int(line[first])
        if other in _STORES and changes and self._rows < batch.blocks:  # one row stood for blocks whose values differ
            place = int(batch.spread(changes())[:, place[1]].argmax()), place[1]
            other_thread += place[0] * batch.threads
        other_op = _WRITES.get(other, "load")
        is_update = False
        if access.op == "store" and self.has_read(access, place):
            stores_too = both(access.mask, (access.index == batch.pick(access.index, place)))
            is_update = bool((stores_too & (batch.serial_numbers == other_thread)).any())
            is_update |= other_op == "store" and other_line == access.line
        scope = None
        if role in _ATOMICS and other in _ATOMICS:
            scope = "block" if "block atomic" in (role, other) else "cluster"
        return Race(access, place, other_thread, other_op, other_line, is_update, scope)

    @property
    def _layout(self) -> RecordLayout:
        return RecordLayout((self._rows if self._is_shared else 1, self._region.cell_bytes), self._flattened)

    def _flattened(self, access: Access, batch: Batch) -> tuple[Array, Array, Array]:
        rows = self._rows if self._is_shared else batch.blocks
        active = batch.active(access.mask, rows)
        covered = [positions[active] for positions in self._positions_in(access, batch, rows)]
        threads = np.tile(batch.serial_numbers[:rows][active], len(covered))
        return np.concatenate(covered), threads, _pack(threads, access)

    def _record(self, access: Access, role: Role) -> bool:
        covered = self._positions(access)
        region = self._region
        is_new = role not in region.records
        if is_new:
            region.records[role] = np.zeros((2, self._rows if self._is_shared else 1, region.cells), np.int64)
        tables = region.records[role].reshape(2, -1)
        chosen = slice(None) if access.mask is None else self._batch.spread(access.mask, self._rows).ravel()
        what = _pack(self._batch.serial_numbers[: self._rows].ravel()[chosen], access)
        is_shared_address = False
        for positions in covered:
            if not is_new and access.time:
                self._drop_superseded(tables, positions, access)
            where = positions.ravel()[chosen]
            np.maximum.at(tables[0], where, what)
            np.maximum.at(tables[1], where, what ^ _FLIP_THREAD)
            if role in _STORES:
                highest = tables[0].take(where)
                lowest = tables[1].take(where) ^ _FLIP_THREAD
                is_shared_address |= bool(((highest ^ lowest) >> _THREAD_SHIFT).any())
        return is_shared_address

    def _drop_superseded(self, tables: Array, positions: Array, access: Access) -> None:
        """Clear the records of the older accesses that `access` is ordered after."""
        batch = self._batch
        for table, flip in ((tables[0], 0), (tables[1], _FLIP_THREAD)):
            stored = table.take(positions)
            if stored.any():
                thread, time, _ = _unpack(stored ^ flip)
                is_ordered = self._ordering.is_behind_barrier(batch.rows[: self._rows], batch.thread, thread, time)
                table[positions[both(access.mask, (stored != 0) & (time < access.time) & is_ordered)]] = 0


def _pack(threads: Array, access: Access) -> Lanes:
    return cast(Lanes, (threads + 1 << _THREAD_SHIFT) + ((access.time << LINE_BITS) + access.line))


def _unpack(records: Array) -> tuple[Array, Array, Array]:
    return (records >> _THREAD_SHIFT) - 1, (records >> LINE_BITS) & (2**TIME_BITS - 1), records & (2**LINE_BITS - 1)
