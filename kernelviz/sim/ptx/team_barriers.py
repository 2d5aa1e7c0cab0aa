"""Groups at the barriers of clusters or of the grid. In PTX each has two halves: a thread arrives, and later waits."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from kernelviz.ir.clusters import Team
from kernelviz.sim.flow.teams import by_block, by_team, in_teams_of, report_absent
from kernelviz.sim.machine.lanes import Array, Mask
from kernelviz.sim.machine.machine import Machine
from kernelviz.sim.ptx.groups import Group, divided, line_of


class TeamBarriers:
    """Every live thread takes part in a cluster's. In the grid's, one thread stands for each block."""

    def __init__(self, machine: Machine, team: Team, alive: Callable[[], Mask]) -> None:
        self._machine = machine
        self._batch = machine.batch
        self._team = team
        self._alive = alive
        self._arrivals = np.zeros(self._batch.shape, np.int32)
        self._waits = np.zeros(self._batch.shape, np.int32)  # that are over
        self.waiting: list[Group] = []

    def arrive(self, group: Group, *, releases: bool) -> list[Group]:
        machine = self._machine
        arriving = self._stands_for(group)
        self._arrivals += arriving
        if self._team == "cluster":
            machine.ordering.arrive(self._team, arriving, releases=releases)
        else:
            machine.ordering.arrive_for_blocks(self._team, arriving)
            if (returned := arriving & ~self._batch.active(self._alive())).any():
                self._report(group, returned)
        return _gone_on([group])

    def wait(self, group: Group) -> list[Group]:
        """A team goes on at once only if all of it is here. Otherwise the rest runs first, so that its races show."""
        self.waiting.append(group)
        return self._pass(in_teams_of(self._batch, self._team, self._expected & ~self._present()))

    def release(self) -> list[Group]:
        """Let go of each team whose threads have all arrived."""
        return self._pass(in_teams_of(self._batch, self._team, self._late())) if self.waiting else []

    def force(self) -> list[Group]:
        """Report the deadlock, and break it."""
        late = self._late()
        for group in self.waiting:
            self._report(group, late)
        self._arrivals += late
        self._machine.ordering.arrive(self._team, late)
        return self._pass(np.False_)

    def note_skipping(self, waiter: Group, beyond: Group) -> None:
        """`beyond` is past the barrier at which `waiter` is."""
        self._report(waiter, self._late() & self._batch.active(beyond.mask))

    @property
    def _expected(self) -> Mask:
        return self._batch.active(self._alive() if self._team == "cluster" else None)

    def _stands_for(self, group: Group) -> Array:
        threads = self._batch.active(group.mask)
        return threads if self._team == "cluster" else self._batch.spread(threads.any(axis=1, keepdims=True))

    def _present(self) -> Array:
        present = np.zeros(self._batch.shape, bool)
        for group in self.waiting:
            present |= self._stands_for(group)
        return present

    def _late(self) -> Mask:
        """The threads whose arrival some thread waits for."""
        needed = by_team(self._batch, self._team, np.where(self._present(), self._waits + 1, 0)).max(axis=1)
        return self._expected & (self._arrivals < by_block(self._batch, needed))

    def _report(self, waiter: Group, absent: Mask) -> None:
        waiting = self._batch.active(waiter.mask)
        if (absent := absent & in_teams_of(self._batch, self._team, waiting)).any():
            report_absent(self._machine, self._team, waiting, absent, line_of(waiter))

    def _pass(self, held: Mask) -> list[Group]:
        if not (going := self._present() & ~held).any():
            return []
        blocks = in_teams_of(self._batch, self._team, going)
        self._waits += going
        # What a thread did before it returned counts as offered, as it does at a `__syncthreads()`.
        self._machine.ordering.arrive(self._team, blocks & ~self._expected)
        self._machine.ordering.meet(self._team, blocks)
        self._machine.log.barrier()
        self._machine.barriers += int(going.any(axis=1).sum())
        passing, self.waiting = divided(self.waiting, held) if held.any() else (self.waiting, [])
        return _gone_on(passing)


def _gone_on(groups: list[Group]) -> list[Group]:
    for frame in (group.frames[-1] for group in groups):
        frame.block = frame.block.successors[0]
    return groups
