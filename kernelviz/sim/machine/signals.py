"""The order that fences, flags, counters and locks give, by address and by scope.

A fence and then an atomic release the thread's earlier accesses to one address, at the narrower of their two scopes.
A thread that reads that address, within scope, acquires them. If they were released by giving back a lock, it must
take that lock and then fence.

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
    """For each of some threads: it comes after what `width` threads from `first` on did before the time `until`."""

    first: Lanes
    width: Lanes
    until: Lanes


class Exchange(NamedTuple):
    """What the active threads of one atomic or volatile instruction did."""

    threads: Array
    found: Array | None = None  # the bits that an atomic found
    left: Array | None = None  # the bits that it or a store left
    reads: bool = False  # whether anything uses the value found
    took: Array | None = None  # where a compare-and-swap changed the value


@dataclass
class _Fences:
    """What each thread's next atomic would release, at one scope."""

    time: Array  # of its last fence, or 0 once its own accesses are in `node`
    node: Array


class Signals:
    """The releases and acquires of one launch."""

    def __init__(self, block_threads: int) -> None:
        self.graph = OrderGraph(block_threads)
        self.has_locks = False  # whether a thread has given back what it took with a compare-and-swap

    def start(self, batch: Batch) -> None:
        self._batch = batch
        self._first = batch.first * batch.threads
        self._widths = dict(zip(_SCOPES, (batch.threads, batch.threads * batch.cluster_blocks, WHOLE_GPU), strict=True))
        self.acquired: Array | None = None  # the node that each thread comes after
        self._last_read: Array | None = None
        self._fences: dict[Scope, _Fences] = {}
        self._awaiting_fence: dict[Scope, Array] = {}  # what a lock gives to a fence of that scope
        self._took_at: Array | None = None
        self._fenced_after_taking: dict[Scope, Array] = {}

    @property
    def is_used(self) -> bool:
        return self.acquired is not None or bool(self._fences) or bool(self._awaiting_fence)

    def has_fenced(self, threads: Array) -> bool:
        """Whether each of these threads has something to release."""
        return any(((fences.time[threads] | fences.node[threads]) != 0).all() for fences in self._fences.values())

    def have_taken(self, threads: list[int]) -> bool:
        """Whether each of these threads has changed a value with a compare-and-swap, as taking a lock does."""
        return all(self._took_at is not None and self._took_at[thread] for thread in threads)

    def finish_taking(self, scope: Scope, threads: Array, time: int) -> None:
        """These threads have fenced, so they acquire what the locks that they took were released with."""
        for narrower in _SCOPES[: _SCOPES.index(scope) + 1]:
            if narrower in self._fenced_after_taking:
                times = self._fenced_after_taking[narrower]
                times[threads] = np.minimum(times[threads], time)
        if (awaiting := self._awaiting_fence.get(scope)) is not None and len(
            threads := threads[awaiting[threads] != 0]
        ):
            acquired = self._acquired()
            acquired[threads] = self.graph.add(ACCESSES, acquired[threads], awaiting[threads])
            awaiting[threads] = 0

    def fence(self, scope: Scope, threads: Array, time: int, covered: Iterable[Covered]) -> None:
        """Make ready for release what these threads have done, and all that they come after."""
        node = np.zeros(len(threads), np.int32) if self.acquired is None else self.acquired[threads]
        for first, width, until in covered:
            if np.any(until):
                node = self.graph.add(ACCESSES, node, thread=first, width=width, until=until)
        if scope not in self._fences:
            self._fences[scope] = _Fences(self._for_each_thread(), self._for_each_thread())
        self._fences[scope].time[threads] = time
        self._fences[scope].node[threads] = node

    def share(self, threads: Array, groups: Array) -> None:
        """Threads with the same number in `groups` have met at a barrier, and each now has what any of them had."""
        for fences in self._fences.values():
            self._fold_own_accesses(fences, threads, groups)
        arrays = [self.acquired, *self._awaiting_fence.values(), *(fences.node for fences in self._fences.values())]
        for nodes in arrays:
            if nodes is not None:
                nodes[threads] = self._pooled(nodes[threads], groups)

    def exchange(self, access: Access, scope: Scope, exchange: Exchange, time: int) -> bool:
        """Release and acquire through an atomic or volatile access. Returns whether it used up this moment of time."""
        region = access.region
        batch = self._batch
        threads = exchange.threads
        has_taker = exchange.took is not None and exchange.took.any()
        may_release = bool(self._fences) and exchange.left is not None
        if "signals" not in region.records:
            if not (has_taker or may_release):
                return False
            rows = batch.blocks if region.space == "shared" else 1
            region.records["signals"] = np.zeros((4, rows, region.cells), np.int64)
        record = region.records["signals"].reshape(4, -1)
        cells = region.cells_of(access.slots, access.size)[0] + batch.rows * region.cells * (region.space == "shared")
        places = batch.spread(cells, batch.blocks).reshape(-1)[threads]

        changes = np.full(len(threads), exchange.left is not None)
        if exchange.found is not None and exchange.left is not None:
            changes = exchange.found != exchange.left
        holder, took_at = np.divmod(record[_HOLDER, places], 1 << _TIME_BITS)
        gives_back = changes & (holder == self._first + threads + 1)
        if exchange.left is not None:
            gives_back &= record[_FREE_VALUE, places] == exchange.left.astype(np.int64)
        self.has_locks |= bool(gives_back.any())
        is_lock = gives_back | (record[_LOCK, places] != 0)

        releasing = np.flatnonzero(changes if may_release else [])
        since = np.where(gives_back, took_at, -1)
        seen = [
            self._release(
                record[row], places, threads, releasing[is_lock[releasing] == (row == _LOCK)], since, scope, time
            )
            for row in (_FLAG, _LOCK)
        ]
        if exchange.reads:
            self._acquire(threads, seen[_FLAG], scope)
            self._await_fence(threads[changes], seen[_LOCK][changes], scope)
        record[_HOLDER, places[gives_back]] = 0
        if has_taker and exchange.took is not None and exchange.found is not None:
            taking = exchange.took & ~gives_back
            record[_HOLDER, places[taking]] = (self._first + threads[taking] + 1 << _TIME_BITS) + time + 1
            record[_FREE_VALUE, places[taking]] = exchange.found[taking].astype(np.int64)
            self._note_taking(threads[taking], time + 1)
        return bool(has_taker or len(releasing))

    def _release(
        self, heads: Array, places: Array, threads: Array, chosen: Array, took_at: Array, scope: Scope, time: int
    ) -> Array:
        """Chain the `chosen` entries' releases onto `heads`, in thread order. Returns the head that each entry met."""
        seen = heads[places]
        parts = []
        for fence_scope, fences in self._fences.items() if len(chosen) else ():
            entries = chosen[(fences.time[threads[chosen]] | fences.node[threads[chosen]]) != 0]
            for width, payload in self._payloads(fence_scope, threads[entries], took_at[entries]):
                parts.append((entries, np.full(len(entries), min(width, self._widths[scope])), payload))
        if not any(len(entries) for entries, _, _ in parts):
            return np.asarray(seen)
        entries, widths, payloads = map(np.concatenate, zip(*parts, strict=True))
        order = np.lexsort((entries, places[entries]))
        entries = entries[order]
        at = places[entries]
        own = {"thread": self._first + threads[entries], "width": widths[order], "until": time}
        nodes = self.graph.chain(RELEASE, at, heads[at], payloads[order], **own)
        heads[at] = nodes  # the last at each address stays
        before = np.searchsorted(at * len(threads) + entries, places * len(threads) + np.arange(len(threads))) - 1
        return np.where((before >= 0) & (at[before] == places), nodes[before], seen)

    def _payloads(self, scope: Scope, threads: Array, took_at: Array) -> Iterable[tuple[int, Array]]:
        """What the threads' fences of `scope` release, and the width that it reaches.

        A lock protects nothing that its holder does before fencing. So giving it back leaves those accesses out.
        """
        fences = self._fences[scope]
        own = {"thread": self._first + threads, "width": 1}
        time = fences.time[threads]
        node = fences.node[threads]
        if self._took_at is None or not (is_held := took_at == self._took_at[threads]).any():
            yield self._widths[scope], self.graph.add(ACCESSES, node, until=time, **own)
            return
        node = self.graph.add(ACCESSES, node, until=np.where(is_held, np.minimum(took_at, time), time), **own)
        wider = None
        for narrower in reversed(_SCOPES[: _SCOPES.index(scope) + 1]):
            since = np.where(is_held, self._fenced_after_taking[narrower][threads], _NEVER)
            if wider is None or (since != wider).any():
                yield self._widths[narrower], self.graph.add(ACCESSES, node, until=time, since=since, **own)
            wider = since

    def _acquire(self, threads: Array, heads: Array, scope: Scope) -> None:
        if not heads.any():
            return
        if self._last_read is None:
            self._last_read = self._for_each_thread()
        # A loop that waits reads one release again and again.
        marks = heads * len(_SCOPES) + _SCOPES.index(scope)
        is_news = (heads != 0) & (marks != self._last_read[threads])
        threads = threads[is_news]
        self._last_read[threads] = marks[is_news]
        self._add_acquires(self._acquired(), threads, heads[is_news], self._widths[scope])

    def _await_fence(self, threads: Array, heads: Array, scope: Scope) -> None:
        for fence_scope in _SCOPES if heads.any() else ():
            if fence_scope not in self._awaiting_fence:
                self._awaiting_fence[fence_scope] = self._for_each_thread()
            width = min(self._widths[scope], self._widths[fence_scope])
            self._add_acquires(self._awaiting_fence[fence_scope], threads[heads != 0], heads[heads != 0], width)

    def _add_acquires(self, nodes: Array, threads: Array, heads: Array, width: int) -> None:
        # Only the reader's block matters to a scope, so a block's threads can share one node.
        block_start = self._first + threads - threads % self._batch.threads
        nodes[threads] = self.graph.add(ACQUIRE, nodes[threads], heads, block_start, width)

    def _note_taking(self, threads: Array, time: int) -> None:
        if self._took_at is None:
            self._took_at = self._for_each_thread()
            self._fenced_after_taking = {scope: self._for_each_thread() for scope in _SCOPES}
        self._took_at[threads] = time
        for times in self._fenced_after_taking.values():
            times[threads] = _NEVER

    def _fold_own_accesses(self, fences: _Fences, threads: Array, groups: Array) -> None:
        """Put the accesses before each thread's fence into its node, with one node for neighbours that fenced alike."""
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
        own = {"thread": self._first + threads[starts], "width": widths, "until": time[starts]}
        fences.node[threads] = self.graph.add(ACCESSES, node[starts], **own).repeat(widths)
        fences.time[threads] = 0

    def _pooled(self, nodes: Array, groups: Array) -> Array:
        """For each entry, a node that joins all those of its group."""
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
