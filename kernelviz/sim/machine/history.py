"""Every thread's accesses to one buffer, for the few race checks that the lowest and highest thread cannot decide."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from typing import NamedTuple

import numpy as np

from kernelviz.errors import SimulationLimitError
from kernelviz.sim.machine.lanes import Array, Batch
from kernelviz.sim.machine.memory import Access
from kernelviz.sim.machine.pace import Need, StartAgain

_USUAL_LANES = 2**20
_MOST_LANES = 2**26
_PAIRS_AT_ONCE = 2**20
_THREAD_BITS = 26

# Takes an access and its batch. Returns the position, the thread and the record of each cell that a thread touched.
Flatten = Callable[[Access, Batch], tuple[Array, Array, Array]]


class RecordLayout(NamedTuple):
    """The mapping from accesses to positions in a table of records. `key` changes whenever the mapping does."""

    key: Hashable
    flatten: Flatten


class AccessHistory:
    """The accesses to one buffer, in order of arrival, and sorted by cell only when they are queried.

    A long history is discarded. If it is queried after all, the simulation restarts and keeps it.
    """

    def __init__(self, name: str, keeps_all: bool) -> None:
        self._name = name
        self._room = _MOST_LANES if keeps_all else _USUAL_LANES
        self.clear()

    def clear(self) -> None:
        self._accesses: dict[str, list[tuple[Access, Batch]]] = defaultdict(list)
        self._lanes = 0
        self._layout_key: Hashable = None
        # By role: the number of accesses sorted so far, their keys, and their records.
        self._sorted: dict[str, tuple[int, Array, Array]] = {}

    def add(self, role: str, access: Access, batch: Batch) -> None:
        self._lanes += access.slots.size + 256
        if self._lanes <= self._room:
            self._accesses[role].append((access, batch))
        elif self._accesses:
            self._accesses.clear()
            self._sorted.clear()

    def own_records(self, role: str, layout: RecordLayout, positions: Array, threads: Array) -> Array:
        """Return each thread's latest record at its position, or 0 if it has none."""
        keys, records = self._index(role, layout)
        wanted = positions << _THREAD_BITS | threads
        if not len(keys):
            return np.zeros(len(wanted), np.int64)
        found = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        return np.where(keys[found] == wanted, records[found], 0)

    def all_records(self, role: str, layout: RecordLayout, positions: Array) -> Iterator[tuple[Array, Array]]:
        """Yield every thread's latest record at `positions`, in chunks of (indices into `positions`, records)."""
        keys, records = self._index(role, layout)
        starts = np.searchsorted(keys, positions << _THREAD_BITS)
        counts = np.searchsorted(keys, positions + 1 << _THREAD_BITS) - starts
        ends = np.cumsum(counts)
        for first in range(0, int(ends[-1]), _PAIRS_AT_ONCE):
            pair = np.arange(first, min(first + _PAIRS_AT_ONCE, ends[-1]))
            entry = np.searchsorted(ends, pair, side="right")
            yield entry, records[starts[entry] + pair - (ends - counts)[entry]]

    def drop(self, role: str, positions: Array) -> None:
        """Discard the records that `all_records` has just yielded for `positions`."""
        done, keys, records = self._sorted[role]
        kept = ~np.isin(keys >> _THREAD_BITS, positions)
        self._sorted[role] = done, keys[kept], records[kept]

    def _index(self, role: str, layout: RecordLayout) -> tuple[Array, Array]:
        """Return the sorted (position, thread) keys of the accesses of `role`, and the latest record for each."""
        if self._lanes > _MOST_LANES:
            raise SimulationLimitError(
                f"Checking {self._name} for races would need more than {_MOST_LANES:,} accesses kept. "
                "Use a smaller size."
            )
        if self._lanes > self._room:
            raise StartAgain(Need("keep every access", self._name))
        if layout.key != self._layout_key:
            self._layout_key = layout.key
            self._sorted.clear()
        done, keys, records = self._sorted.get(role, (0, np.empty(0, np.int64), np.empty(0, np.int64)))
        if fresh := [layout.flatten(*entry) for entry in self._accesses[role][done:]]:
            keys = np.concatenate([keys, *(positions << _THREAD_BITS | threads for positions, threads, _ in fresh)])
            records = np.concatenate([records, *(own for _, _, own in fresh)])
            order = np.argsort(keys, kind="stable")
            latest = order[np.diff(keys[order], append=-1) != 0]
            keys = keys[latest]
            records = records[latest]
            self._sorted[role] = len(self._accesses[role]), keys, records
        return keys, records
