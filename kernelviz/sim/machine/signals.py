"""The order that fences create together with flags, counters and locks, by address and by scope.

A fence followed by an atomic releases the thread's earlier accesses to one address, at the narrower of their two
scopes. A thread that reads that address, within scope, acquires them. If they were released by unlocking a lock, the
thread must take that lock and then fence.

In this file, `threads` are flat positions in the batch, and each array of state has an entry for every thread.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kernelviz.sim.machine.lanes import Array, Batch, Lanes
from kernelviz.sim.machine.memory import Access, Scope
from kernelviz.sim.machine.order_graph import ACCESSES, ACQUIRE, RELEASE, WHOLE_GPU, OrderGraph

_SCOPES: tuple[Scope, ...] = ("block", "cluster", "device")
_NEVER = 2**30
_TIME_BITS = 32

# The rows of a buffer's "signals" record. The first two hold the latest release at each address.
_FLAG, _LOCK, _HOLDER, _FREE_VALUE = range(4)


class Covered(NamedTuple):
    """The accesses that `width` threads, starting at `first`, made before the time `until`."""

    first: Lanes
    width: int
    until: Lanes


class Exchange(NamedTuple):
    """What the active threads of one atomic or volatile instruction did."""

    threads: Array
    found: Array | None = None  # the bits that an atomic found
    left: Array | None = None  # the bits that it or a store left
    reads: bool = False  # whether anything uses the value found
    swapped: Array | None = None  # where a compare-and-swap changed the value


@dataclass
class _Fences:
    """The accesses that each thread's next atomic would release, at one scope."""

    time: Array  # of its last fence, or 0 once its own accesses are in `node`
    node: Array


class Signals:
    """The releases and acquires of one launch."""

    def __init__(self, block_threads: int) -> None:
        self.graph = OrderGraph(block_threads)
        self.has_locks = False  # whether a thread has restored a value that it changed with a compare-and-swap

    def start(self, batch: Batch) -> None:
        self._batch = batch
        self._first = batch.first * batch.threads
        self._widths = dict(zip(_SCOPES, (batch.threads, batch.threads * batch.cluster_blocks, WHOLE_GPU), strict=True))
        self.acquired: Array | None = None  # the node that each thread is ordered after
        self._last_read: Array | None = None
        self._fences: dict[Scope, _Fences] = {}
        self._awaiting_fence: dict[Scope, Array] = {}  # what a fence of that scope will acquire from a lock
        self._locked_at: Array | None = None
        self._fenced_after_lock: dict[Scope, Array] = {}

    @property
    def is_used(self) -> bool:
        return self.acquired is not None or bool(self._fences) or bool(self._awaiting_fence)

    def has_fenced(self, threads: Array) -> bool:
        """Return whether each of `threads` has something to release."""
        return any(((fences.time[threads] | fences.node[threads]) != 0).all() for fences in self._fences.values())

    def have_locked(self, threads: list[int]) -> bool:
        """Return whether each of `threads` has changed a value with a compare-and-swap, as taking a lock does."""
        return all(self._locked_at is not None and self._locked_at[thread] for thread in threads)

    def fence_after_lock(self, scope: Scope, threads: Array, time: int) -> None:
        """Let `threads`, which have just fenced, acquire what the previous holders of their locks released."""
        for narrower in _SCOPES[: _SCOPES.index(scope) + 1]:
            if narrower in self._fenced_after_lock:
                times = self._fenced_after_lock[narrower]
                times[threads] = np.minimum(times[threads], time)
        awaiting = self._awaiting_fence.get(scope)
        if awaiting is not None and awaiting[threads].any():
            threads = threads[awaiting[threads] != 0]
            acquired = self._acquired()
            acquired[threads] = self.graph.add(ACCESSES, acquired[threads], awaiting[threads])
            awaiting[threads] = 0

    def fence(self, scope: Scope, threads: Array, time: int, covered: Iterable[Covered]) -> None:
        """Prepare to release the accesses of `threads`, and all those that they are ordered after."""
        node = np.zeros(len(threads), np.int32) if self.acquired is None else self.acquired[threads]
        for first, width, until in covered:
            if np.any(until):
                node = self.graph.add(ACCESSES, node, thread=first, width=width, until=until)
        if scope not in self._fences:
            self._fences[scope] = _Fences(self._for_each_thread(), self._for_each_thread())
        self._fences[scope].time[threads] = time
        self._fences[scope].node[threads] = node

    def share(self, threads: Array, groups: Array) -> None:
        """Record a barrier among the threads with the same number in `groups`: each acquires what any had."""
        for fences in self._fences.values():
            self._fold_own_accesses(fences, threads, groups)
        arrays = [self.acquired, *self._awaiting_fence.values(), *(fences.node for fences in self._fences.values())]
        for nodes in arrays:
            if nodes is not None:
                nodes[threads] = self._pooled(nodes[threads], groups)

    def exchange(self, access: Access, scope: Scope, exchange: Exchange, time: int) -> bool:
        """Release and acquire through an atomic or volatile access. Return whether time must then advance."""
        region = access.region
        batch = self._batch
        threads = exchange.threads
        has_locker = exchange.swapped is not None and exchange.swapped.any()
        may_release = bool(self._fences) and exchange.left is not None
        if "signals" not in region.records:
            if not (has_locker or may_release):
                return False
            rows = batch.blocks if region.space == "shared" else 1
            region.records["signals"] = np.zeros((4, rows, region.cells), np.int64)
        record = region.records["signals"].reshape(4, -1)
        cells = region.cells_of(access.slots, access.size)[0]
        if region.space == "shared":
            cells = cells + batch.rows * region.cells
        places = batch.spread(cells, batch.blocks).reshape(-1)[threads]

        changes = np.full(len(threads), exchange.left is not None)
        if exchange.found is not None and exchange.left is not None:
            changes = exchange.found != exchange.left
        holder, locked_at = np.divmod(record[_HOLDER, places], 1 << _TIME_BITS)
        unlocks = changes & (holder == self._first + threads + 1)
        if exchange.left is not None:
            unlocks &= record[_FREE_VALUE, places] == exchange.left.astype(np.int64)
        self.has_locks |= bool(unlocks.any())
        is_lock = unlocks | (record[_LOCK, places] != 0)

        releasing = np.flatnonzero(changes if may_release else [])
        since = np.where(unlocks, locked_at, -1)
        flags_seen = self._release(record[_FLAG], places, threads, releasing[~is_lock[releasing]], since, scope, time)
        locks_seen = self._release(record[_LOCK], places, threads, releasing[is_lock[releasing]], since, scope, time)
        if exchange.reads:
            self._acquire(threads, flags_seen, scope)
            self._await_fence(threads[changes], locks_seen[changes], scope)
        record[_HOLDER, places[unlocks]] = 0
        if has_locker and exchange.swapped is not None and exchange.found is not None:
            locking = exchange.swapped & ~unlocks
            record[_HOLDER, places[locking]] = (self._first + threads[locking] + 1 << _TIME_BITS) + time + 1
            record[_FREE_VALUE, places[locking]] = exchange.found[locking].astype(np.int64)
            self._note_locking(threads[locking], time + 1)
        return bool(has_locker or len(releasing))

    def _release(
        self, heads: Array, places: Array, threads: Array, chosen: Array, locked_at: Array, scope: Scope, time: int
    ) -> Array:
        """Chain the releases of the `chosen` entries onto `heads`, in thread order. Return the head that each saw."""
        seen = heads[places]
        if not len(chosen):
            return np.asarray(seen)
        parts = []
        for fence_scope, fences in self._fences.items():
            entries = chosen[(fences.time[threads[chosen]] | fences.node[threads[chosen]]) != 0]
            for width, payload in self._payloads(fence_scope, threads[entries], locked_at[entries]):
                parts.append((entries, np.full(len(entries), min(width, self._widths[scope])), payload))
        if not any(len(entries) for entries, _, _ in parts):
            return np.asarray(seen)
        entries, widths, payloads = map(np.concatenate, zip(*parts, strict=True))
        order = np.lexsort((entries, places[entries]))
        entries = entries[order]
        at = places[entries]
        own: dict[str, Array | int] = {"thread": self._first + threads[entries], "width": widths[order], "until": time}
        nodes = self.graph.chain(RELEASE, at, heads[at], payloads[order], **own)
        heads[at] = nodes  # the last at each address stays
        before = np.searchsorted(at * len(threads) + entries, places * len(threads) + np.arange(len(threads))) - 1
        return np.where((before >= 0) & (at[before] == places), nodes[before], seen)

    def _payloads(self, scope: Scope, threads: Array, locked_at: Array) -> Iterable[tuple[int, Array]]:
        """Yield each width that the threads' fences of `scope` reach, with the nodes that they release to it.

        A lock does not protect what its holder does before it fences, so unlocking leaves those accesses out.
        """
        fences = self._fences[scope]
        own: dict[str, Array | int] = {"thread": self._first + threads, "width": 1}
        time = fences.time[threads]
        node = fences.node[threads]
        is_held = np.False_ if self._locked_at is None else locked_at == self._locked_at[threads]
        if not is_held.any():
            yield self._widths[scope], self.graph.add(ACCESSES, node, until=time, **own)
            return
        node = self.graph.add(ACCESSES, node, until=np.where(is_held, np.minimum(locked_at, time), time), **own)
        wider = None
        for narrower in reversed(_SCOPES[: _SCOPES.index(scope) + 1]):
            since = np.where(is_held, self._fenced_after_lock[narrower][threads], _NEVER)
            if wider is None or (since != wider).any():
                yield self._widths[narrower], self.graph.add(ACCESSES, node, until=time, since=since, **own)
            wider = since

    def _acquire(self, threads: Array, heads: Array, scope: Scope) -> None:
        if not heads.any():
            return
        if self._last_read is None:
            self._last_read = self._for_each_thread()
        # A spin loop reads the same release many times.
        marks = heads * len(_SCOPES) + _SCOPES.index(scope)
        is_new = (heads != 0) & (marks != self._last_read[threads])
        threads = threads[is_new]
        self._last_read[threads] = marks[is_new]
        self._add_acquires(self._acquired(), threads, heads[is_new], self._widths[scope])

    def _await_fence(self, threads: Array, heads: Array, scope: Scope) -> None:
        if not heads.any():
            return
        for fence_scope in _SCOPES:
            if fence_scope not in self._awaiting_fence:
                self._awaiting_fence[fence_scope] = self._for_each_thread()
            width = min(self._widths[scope], self._widths[fence_scope])
            self._add_acquires(self._awaiting_fence[fence_scope], threads[heads != 0], heads[heads != 0], width)

    def _add_acquires(self, nodes: Array, threads: Array, heads: Array, width: int) -> None:
        # Only the reader's block matters to a scope, so a block's threads can share one node.
        block_start = self._first + threads - threads % self._batch.threads
        nodes[threads] = self.graph.add(ACQUIRE, nodes[threads], heads, block_start, width)

    def _note_locking(self, threads: Array, time: int) -> None:
        if self._locked_at is None:
            self._locked_at = self._for_each_thread()
            self._fenced_after_lock = {scope: self._for_each_thread() for scope in _SCOPES}
        self._locked_at[threads] = time
        for times in self._fenced_after_lock.values():
            times[threads] = _NEVER

    def _fold_own_accesses(self, fences: _Fences, threads: Array, groups: Array) -> None:
        """Add the accesses before each thread's fence to its node. Neighbours with equal fences share a node."""
        is_fenced = fences.time[threads] != 0
        threads = threads[is_fenced]
        groups = groups[is_fenced]
        if not len(threads):
            return
        time = fences.time[threads]
        node = fences.node[threads]
        traits = np.stack([threads - np.arange(len(threads)), threads // self._batch.threads, groups, time, node])
        starts = np.flatnonzero(np.diff(traits, prepend=-1).any(axis=0))
        widths = np.diff(starts, append=len(threads))
        own: dict[str, Array | int] = {"thread": self._first + threads[starts], "width": widths, "until": time[starts]}
        fences.node[threads] = self.graph.add(ACCESSES, node[starts], **own).repeat(widths)
        fences.time[threads] = 0

    def _pooled(self, nodes: Array, groups: Array) -> Array:
        """Return, for each entry, a node that is the union of all the nodes of its group."""
        is_change = np.diff(nodes, prepend=-1) != 0
        is_change |= np.diff(groups, prepend=-1) != 0
        pairs = np.unique((groups.astype(np.int64) << 32 | nodes)[is_change & (nodes != 0)])
        group, node = np.divmod(pairs, 1 << 32)
        has_several = np.bincount(group, minlength=groups.max() + 1)[group] > 1
        node[has_several] = self.graph.chain(ACCESSES, group[has_several], 0, node[has_several])
        joined = np.zeros(groups.max() + 1, np.int32)
        joined[group] = node  # the last of each chain stays
        return np.asarray(joined[groups])

    def _acquired(self) -> Array:
        if self.acquired is None:
            self.acquired = self._for_each_thread()
        return self.acquired

    def _for_each_thread(self) -> Array:
        return np.zeros(self._batch.blocks * self._batch.threads, np.int32)
