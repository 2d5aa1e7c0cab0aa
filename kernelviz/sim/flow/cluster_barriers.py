"""The barriers of a cluster and of a cooperative grid, at which blocks wait for each other."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from kernelviz.sim.flow.graph import BarrierHalf
from kernelviz.sim.flow.groups import Group, divided
from kernelviz.sim.machine.lanes import Array, Lanes, Mask, uniform
from kernelviz.sim.machine.machine import Machine


class BarrierBetweenBlocks:
    """The barrier of each cluster of a batch, or the one barrier of the grid. Below, a scope is one of those.

    The hardware counts a cluster's arrivals, and does not wait for threads that have exited. A grid's barrier is
    software, which waits for every thread.
    """

    def __init__(self, machine: Machine, kind: BarrierHalf, alive: Callable[[], Mask]) -> None:
        self._machine = machine
        self._batch = machine.batch
        self._scope = kind.scope
        self._stands_for_block = kind.stands_for_block
        self._alive = alive
        self._arrivals = np.zeros(self._batch.shape, np.int32)
        self._finished_waits = np.zeros(self._batch.shape, np.int32)
        self.waiting: list[Group[Any]] = []

    def arrive(self, group: Group[Any], releases: bool) -> list[Group[Any]]:
        """Count the arrival of `group`, which goes on at once."""
        arriving = self._threads_of(group)
        self._arrivals += arriving
        if self._stands_for_block:
            self._machine.ordering.arrive_for_blocks(self._scope, arriving)
            self._report(group, arriving & ~self._batch.active(self._alive()))
        else:
            self._machine.ordering.arrive(self._scope, arriving, releases=releases)
        group.advance()
        return [group]

    def wait(self, group: Group[Any]) -> list[Group[Any]]:
        """Have `group` wait, and return the groups of the scopes whose threads all wait now.

        It is not enough that they have all arrived: what they do before they wait runs first, so that its races show.
        """
        self.waiting.append(group)
        return self._pass(self._in_scope_of(self._expected() & ~self._present()))

    def release(self) -> list[Group[Any]]:
        """Return the groups of the scopes whose threads have all arrived."""
        return self._pass(self._in_scope_of(self._late())) if self.waiting else []

    def force(self) -> list[Group[Any]]:
        """Report a deadlock, and return every group that waits."""
        late = self._late()
        for group in self.waiting:
            self._report(group, late)
        self._arrivals += late
        self._machine.ordering.arrive(self._scope, late)
        return self._pass(uniform(False, bool))

    def note_skipping(self, waiter: Group[Any], beyond: Group[Any]) -> None:
        """Report the threads of `beyond` that have passed the barrier of `waiter` without arriving at it."""
        self._report(waiter, self._late() & self._batch.active(beyond.mask))

    def _expected(self) -> Array:
        return self._batch.active(self._alive() if self._scope == "cluster" else None)

    def _threads_of(self, group: Group[Any]) -> Array:
        return self._batch.active(self._batch.blocks_with(group.mask) if self._stands_for_block else group.mask)

    def _present(self) -> Array:
        present = np.zeros(self._batch.shape, bool)
        for group in self.waiting:
            present |= self._threads_of(group)
        return present

    def _late(self) -> Lanes:
        """Return the threads whose arrival some thread waits for."""
        needed = self._greatest_in_scope(np.where(self._present(), self._finished_waits + 1, 0))
        return self._expected() & (self._arrivals < needed)

    def _greatest_in_scope(self, value: Lanes) -> Array:
        """Return, for each block, the greatest `value` of any thread in its scope."""
        batch = self._batch
        blocks = batch.blocks if self._scope == "grid" else batch.cluster_blocks
        greatest = batch.spread(value, batch.blocks).reshape(batch.blocks // blocks, -1).max(axis=1)
        return np.repeat(greatest, blocks)[:, None]

    def _in_scope_of(self, threads: Lanes) -> Array:
        """Return, for each block, whether any of `threads` is in its scope."""
        return self._greatest_in_scope(threads)

    def _report(self, waiter: Group[Any], absent: Lanes) -> None:
        batch = self._batch
        waiting = batch.active(waiter.mask)
        absent = absent & self._in_scope_of(waiting)
        if not absent.any():
            return
        missing = batch.first_of(absent)
        place = batch.first_of(waiting & self._in_scope_of(batch.rows == missing[0]))
        rule = "must, so none may return early" if self._scope == "grid" else "must"
        text = (
            f"waits at this {self._scope} barrier, but {batch.describe(missing)} does not reach it. Every thread of "
            f"the {self._scope} {rule}: guard the loads and stores, and leave the barrier outside."
        )
        reporter = self._machine.reporter
        reporter.add("divergent-barrier", waiter.line, place, text, other=reporter.identify(missing))

    def _pass(self, held: Lanes) -> list[Group[Any]]:
        """Return the waiting groups, except for their threads in `held`, and move them past the barrier."""
        going = self._present() & ~held
        if not going.any():
            return []
        blocks = self._in_scope_of(going)
        self._finished_waits += going
        # What a thread did before it exited is visible after the barrier, as it is after a `__syncthreads()`.
        self._machine.ordering.arrive(self._scope, blocks & ~self._expected())
        self._machine.ordering.complete_barrier(self._scope, blocks)
        self._machine.events.on_barrier(going)
        passing, self.waiting = divided(self.waiting, held) if held.any() else (self.waiting, [])
        for group in passing:
            group.advance()
        return passing
