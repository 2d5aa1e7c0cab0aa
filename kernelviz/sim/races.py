"""Find accesses to one address that nothing orders. Lockstep execution would hide them.

For each cell and each kind of access we keep the lowest and the highest thread that is still unordered.
If any thread lies outside a warp or a block, one of those two does.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kernelviz.sim.access import Access, Operation
from kernelviz.sim.lanes import Array, Batch, Lanes, both, rows_of
from kernelviz.sim.memory import Region
from kernelviz.sim.ordering import TIME_BITS, Ordering

# A record is one integer: thread + 1, time, line. Zero is empty.
LINE_BITS = 17
_THREAD_SHIFT = TIME_BITS + LINE_BITS
MAX_THREADS = 2 ** (63 - _THREAD_SHIFT) - 2
_FLIP_THREAD = np.int64((MAX_THREADS + 1) << _THREAD_SHIFT)  # stored flipped, the lowest thread is a maximum too

_RACES_WITH: dict[Operation, tuple[Operation, ...]] = {
    "load": ("store", "atomic"),
    "store": ("store", "atomic", "load"),
    "atomic": ("store", "load"),
}
_MAX_WAITING_LOADS = 2**21  # in threads
_RECENT_STORES = 64


class LoadsNotTracked(Exception):
    """A buffer that seemed read-only is written after all, so the simulation must start again and track it."""


@dataclass(frozen=True)
class Race:
    access: Access
    place: tuple[int, int]  # (row, thread) in the batch
    other_thread: int  # a serial number
    other_op: Operation
    other_line: int


class RaceTracker:
    """The races on one buffer during one launch.

    Loads wait in a list until a write makes them matter. Most never do: they are dropped at the next
    barrier (shared memory), or when the buffer turns out to be an input (global memory).
    """

    def __init__(self, region: Region, ordering: Ordering, report: Callable[[Race], None], keep_loads: bool) -> None:
        self._region, self._ordering, self._report = region, ordering, report
        self._is_shared = region.space == "shared"
        self._keep_loads = keep_loads or self._is_shared
        self._dropped_loads = False
        self._waiting: list[Access] = []
        self._waiting_threads = 0
        self._last_load: Access | None = None
        self._recent_stores: deque[Access] = deque(maxlen=_RECENT_STORES)
        self._reported: set[tuple[int, int]] = set()  # pairs of lines
        self._swap_loop_lines: set[int] = set()
        self.forget()

    def start(self, batch: Batch) -> None:
        self._batch = batch
        self._last_load = None
        self._recent_stores.clear()

    def finish_batch(self) -> None:
        self._settle_loads(is_needed=False)

    def forget(self) -> None:
        """Everything so far is ordered before everything to come."""
        for op in _RACES_WITH:
            self._region.records.pop(op, None)
        self._waiting, self._waiting_threads = [], 0
        self._recent_stores.clear()
        self._rows = 1

    def load(self, access: Access) -> bool:
        """Note a load. Returns whether there were writes to check it against."""
        records = self._region.records
        if is_written := "store" in records or "atomic" in records:
            self._check(access, None)
        self._last_load = access
        self._waiting.append(access)
        self._waiting_threads += access.slots.size + 256
        if self._waiting_threads > _MAX_WAITING_LOADS:
            self._settle_loads(is_needed=False)
        return is_written

    def write(self, access: Access, changes: Callable[[], Lanes] | None) -> bool:
        """Note a store or an atomic. `changes()` says which stores differ from what is there.

        Returns whether two of its threads may share an address.
        """
        self.begin_write(access, changes)
        return self.finish_write(access)

    def begin_write(self, access: Access, changes: Callable[[], Lanes] | None) -> None:
        """Check it against what came before."""
        if self._dropped_loads:
            raise LoadsNotTracked(self._region.name)
        self._keep_loads = True
        self._settle_loads(is_needed=True)
        self._check(access, changes)

    def finish_write(self, access: Access) -> bool:
        """Keep it for what comes after."""
        if access.op == "store":
            self._recent_stores.appendleft(access)
        return self._record(access)

    def starts_swap_loop(self, swap: Access) -> None:
        """A plain load of the address that is then compared and swapped is only a first guess."""
        if (load := self._last_load) and both(swap.mask, both(load.mask, load.index == swap.index)).any():
            self._swap_loop_lines.add(load.line)

    def _settle_loads(self, is_needed: bool) -> None:
        if is_needed or self._keep_loads:
            for access in self._waiting:
                self._record(access)
        elif self._waiting:
            self._dropped_loads = True
        self._waiting, self._waiting_threads = [], 0

    def _positions(self, access: Access) -> list[Array]:
        """Where the access falls in a flat table of records, for each cell that it covers."""
        batch, region = self._batch, self._region
        if not self._is_shared:
            self._rows = batch.blocks
        elif self._rows < batch.blocks and (rows_of(access.slots, access.mask) > 1 or not self._ordering.blocks_agree):
            self._give_each_block_a_row()
        start = batch.rows * region.cells if self._is_shared and self._rows > 1 else 0
        return [batch.spread(cells + start, self._rows) for cells in region.cells_of(access.slots, access.size)]

    def _give_each_block_a_row(self) -> None:
        self._rows = self._batch.blocks
        step = (self._batch.rows * self._batch.threads) << _THREAD_SHIFT
        for op in _RACES_WITH:
            if (table := self._region.records.get(op)) is not None:
                self._region.records[op] = np.where(table != 0, table + np.stack([step, -step]), 0)

    def _check(self, access: Access, changes: Callable[[], Lanes] | None) -> None:
        if not any(op in self._region.records for op in _RACES_WITH[access.op]):
            return
        for positions in self._positions(access):
            for op in _RACES_WITH[access.op]:
                if (table := self._region.records.get(op)) is None:
                    continue
                highest = table[0].take(positions)
                if not np.count_nonzero(highest):
                    continue
                present = both(access.mask, highest != 0)
                lowest = table[1].take(positions) ^ _FLIP_THREAD
                own = self._batch.serial_numbers[: self._rows] + 1
                for records in (lowest, highest):
                    others = present & (records >> _THREAD_SHIFT != own)
                    if np.count_nonzero(others):
                        self._examine(access, op, records, others, changes)

    def _examine(
        self, access: Access, op: Operation, records: Array, others: Array, changes: Callable[[], Lanes] | None
    ) -> None:
        thread, time, line = _unpack(records)
        racing = others & ~self._ordering.is_ordered(thread, time)
        for first, second in self._reported:
            if first == access.line:
                racing = racing & (line != second)
        if not racing.any():
            return
        if op == "store" and changes:
            racing = racing & changes()
        elif op == "store" and access.op == "load":
            # It reads back what it stored itself, and the others stored the same: a race would be reported already.
            for store in self._recent_stores:
                if store.size >= access.size and racing.any():
                    is_own = both(store.mask, store.index == access.index // (store.size // access.size))
                    racing = racing & ~(is_own & (store.time >= time))
        elif {op, access.op} == {"load", "atomic"}:
            racing = racing & ~np.isin(line if op == "load" else access.line, list(self._swap_loop_lines))
        if racing.any():
            batch = self._batch
            place = batch.first_of(racing)
            other = int(batch.pick(thread, place)) + (place[0] * batch.threads if len(thread) == 1 else 0)
            race = Race(access, place, other, op, int(batch.pick(line, place)))
            self._reported.add((access.line, race.other_line))
            self._report(race)

    def _record(self, access: Access) -> bool:
        covered = self._positions(access)
        region = self._region
        is_new = access.op not in region.records
        if is_new:
            region.records[access.op] = np.zeros((2, self._rows if self._is_shared else 1, region.cells), np.int64)
        tables = region.records[access.op].reshape(2, -1)
        own = self._batch.serial_numbers[: self._rows] + 1
        records = (own << _THREAD_SHIFT) + ((access.time << LINE_BITS) + access.line)
        is_shared_address = False
        for positions in covered:
            if not is_new and access.time:
                self._drop_superseded(tables, positions, access)
            chosen = slice(None) if access.mask is None else self._batch.spread(access.mask, self._rows).ravel()
            where, what = positions.ravel()[chosen], records.ravel()[chosen]
            np.maximum.at(tables[0], where, what)
            np.maximum.at(tables[1], where, what ^ _FLIP_THREAD)
            if access.op == "store":
                is_shared_address |= bool(((tables[0].take(where) ^ what) >> _THREAD_SHIFT).any())
        return is_shared_address

    def _drop_superseded(self, tables: Array, positions: Array, access: Access) -> None:
        """An older access that this one is ordered after needs no record of its own."""
        for table, flip in ((tables[0], 0), (tables[1], _FLIP_THREAD)):
            stored = table.take(positions)
            if stored.any():
                thread, time, _ = _unpack(stored ^ flip)
                superseded = (stored != 0) & (time < access.time) & self._ordering.is_ordered(thread, time)
                table[positions[both(access.mask, superseded)]] = 0


def _unpack(records: Array) -> tuple[Array, Array, Array]:
    return (records >> _THREAD_SHIFT) - 1, (records >> LINE_BITS) & (2**TIME_BITS - 1), records & (2**LINE_BITS - 1)
