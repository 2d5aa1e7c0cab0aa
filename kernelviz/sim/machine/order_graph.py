"""The happens-before order that fences and atomics create, as a graph that only grows.

A node stands for a set of accesses: some of its own, and all those of its two parents. Node 0 is the empty set. Nodes
are added for many threads at once, and the graph is searched only when there is a possible race.
"""

from __future__ import annotations

import functools
from collections import defaultdict, deque
from collections.abc import Callable

import numpy as np

from kernelviz.errors import SimulationLimitError
from kernelviz.sim.machine.lanes import Array

# A node's kind says what its `thread`, `width` and `until` mean.
# ACCESSES: those that `width` threads from `thread` on made from the time `since` to just before `until`.
# RELEASE: `thread` released `right` at the time `until`, to a scope of `width` threads. `left` is the release before.
# ACQUIRE: `thread`, with a scope of `width` threads, read the chain of releases `right`.
ACCESSES, RELEASE, ACQUIRE = range(3)
WHOLE_GPU = 2**30  # the width of the widest scope

_MAX_NODES = 2**25
_FIRST_BUDGET = 8  # nodes, which is enough to reach the last holder of a lock

_Visit = tuple[int, int, int]  # a node, with the first thread of the block that acquired it and that thread's scope


class OrderGraph:
    """The order graph of one launch. It identifies threads by their serial numbers."""

    def __init__(self, block_threads: int) -> None:
        self._nodes = np.zeros((64, 7), np.int32)
        self._count = 1
        self._block_threads = block_threads
        self._has_narrow_releases = False
        self._search_from = functools.lru_cache(maxsize=8)(self._start_search)
        self._shared_search = functools.lru_cache(maxsize=8)(self._start_search)
        self._latest_acquire = functools.lru_cache(maxsize=8)(self._find_latest_acquire)
        # For an access that took a long search, the last node found to contain it. Later searches stop at that node.
        self._known_containers: dict[tuple[int, int, bool], int] = {}
        self.visits = 0  # nodes searched so far, which count towards the limit on work

    def add(
        self,
        kind: int,
        left: Array,
        right: Array | int = 0,
        thread: Array | int = 0,
        width: Array | int = 0,
        until: Array | int = 0,
        since: Array | int = 0,
    ) -> Array:
        """Add a node for each entry of these flat arrays, and return their numbers. Equal neighbours share one."""
        columns: tuple[Array | int, ...] = (kind, left, right, thread, width, until, since)
        rows = np.empty((*np.broadcast(*columns).shape, len(columns)), np.int32)
        for number, column in enumerate(columns):
            rows[:, number] = column
        is_new = np.ones(len(rows), bool)
        is_new[1:] = (rows[1:] != rows[:-1]).any(axis=1)
        numbers = self._count - 1 + np.cumsum(is_new)
        rows = rows[is_new]
        if (count := self._count + len(rows)) > _MAX_NODES:
            raise SimulationLimitError(
                f"The threads make more than {_MAX_NODES:,} fences and atomics after fences, too many to check. "
                "Use a smaller size."
            )
        if count > len(self._nodes):
            self._nodes = np.concatenate([self._nodes, np.zeros((count, 7), np.int32)])
        self._nodes[self._count : count] = rows
        self._count = count
        self._has_narrow_releases |= kind == RELEASE and bool(np.any(width < WHOLE_GPU))
        return np.asarray(numbers)

    def chain(self, kind: int, groups: Array, heads: Array | int, right: Array, **own: Array | int) -> Array:
        """Add a linked list of nodes for each of the sorted `groups`, starting from its node in `heads`."""
        previous = np.arange(self._count - 1, self._count - 1 + len(groups))
        is_first = np.diff(groups, prepend=-1) != 0
        left = np.where(is_first, heads, previous)
        # Nodes of different groups must stay apart, even where they are equal.
        return self.add(kind, left, right, **own, since=-np.arange(len(groups)))

    def contains(self, node: int, thread: int, time: int, is_release: bool) -> bool:
        """Return whether the set of `node` has the access, or the release, that `thread` made at `time`."""
        question = thread, time, is_release
        search = self._search_from((node, 0, WHOLE_GPU))
        container = self._known_containers.get(question)
        budget = _FIRST_BUDGET
        while not (search.has(*question) or (container and search.has_reached(container))):
            if not search.pending:
                return False
            if search.visits >= _FIRST_BUDGET:
                shared = self._shared_search(self._latest_acquire(node))
                if shared.has(*question):
                    return True
                self.visits += shared.advance(self._nodes, budget)
            self.visits += search.advance(self._nodes, budget)
            budget *= 2
        if container or budget > 4 * _FIRST_BUDGET:
            self._known_containers[question] = node
        return True

    def _find_latest_acquire(self, node: int) -> _Visit:
        """Return the latest acquire under `node`. All blocks share it after a grid barrier, and so share a search."""
        while True:
            kind, left, right, thread, width, _, _ = self._nodes[node].tolist()
            if kind == ACQUIRE or not node:
                return self._acquired(right, thread, width)
            node = right or left

    def _start_search(self, start: _Visit) -> _Search:
        return _Search(start, self._block_threads, self._acquired)

    def _acquired(self, releases: int, reader: int, scope: int) -> _Visit:
        """Return the visit for a chain of releases. The reader's block matters only if some scope is narrow."""
        is_narrow = self._has_narrow_releases or scope < WHOLE_GPU
        return releases, reader - reader % self._block_threads if is_narrow else 0, scope


class _Search:
    """A resumable breadth-first search that lists the accesses in a node's set."""

    def __init__(self, start: _Visit, block_threads: int, acquired: Callable[[int, int, int], _Visit]) -> None:
        self._block_threads = block_threads
        self._acquired = acquired
        self.pending = deque([start])
        self._seen = set(self.pending)
        self._of_thread: dict[int, list[range]] = defaultdict(list)
        self._in_block: dict[int, dict[range, int]] = defaultdict(dict)  # by block, or -1 for those that span several
        self._releases: set[tuple[int, int]] = set()

    @property
    def visits(self) -> int:
        return len(self._seen) - len(self.pending)

    def has_reached(self, node: int) -> bool:
        return (node, 0, WHOLE_GPU) in self._seen

    def has(self, thread: int, time: int, is_release: bool) -> bool:
        if is_release and (thread, time) in self._releases:
            return True
        if any(time in times for times in self._of_thread.get(thread, ())):
            return True
        return any(
            thread in threads and time < until
            for block in (thread // self._block_threads, -1)
            for threads, until in self._in_block.get(block, {}).items()
        )

    def advance(self, nodes: Array, budget: int) -> int:
        """Visit up to `budget` more nodes, and return how many were visited."""
        for visited in range(budget):
            if not self.pending:
                return visited
            node, reader, scope = self.pending.popleft()
            kind, left, right, thread, width, until, since = nodes[node].tolist()
            if kind == RELEASE:
                self._visit(left, reader, scope)
                if thread // min(width, scope) == reader // min(width, scope):
                    self._releases.add((thread, until))
                    self._visit(right)
                continue
            self._visit(left)
            if kind == ACQUIRE:
                self._visit(*self._acquired(right, thread, width))
            else:
                self._visit(right)
            if kind == ACCESSES and width:
                self._note(range(thread, thread + width), range(since, until))
        return budget

    def _visit(self, node: int, reader: int = 0, scope: int = WHOLE_GPU) -> None:
        if node and (entry := (node, reader, scope)) not in self._seen:
            self._seen.add(entry)
            self.pending.append(entry)

    def _note(self, threads: range, times: range) -> None:
        if len(threads) == 1:
            self._of_thread[threads.start].append(times)
            return
        block = threads.start // self._block_threads if len(threads) <= self._block_threads else -1
        self._in_block[block][threads] = max(self._in_block[block].get(threads, 0), times.stop)
