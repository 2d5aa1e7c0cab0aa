"""The asynchronous copies of a batch that have started but not completed, and the check of accesses against them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np

from kernelviz.sim.machine.lanes import Batch, Lanes, Mask, MaskOrEmpty, both, uniform
from kernelviz.sim.machine.memory import Access, Region, SharedBuffer
from kernelviz.sim.machine.poison import RegisterValue
from kernelviz.sim.machine.reporter import Reporter, UnfinishedCopy

_THREAD_BITS = 10  # a target's cell is marked with the copy's number above these bits, and its thread within them


class SourceRead(NamedTuple):
    """A part of a copy's source, with the value that it had when the copy started."""

    region: Region
    element: Lanes
    value: Lanes
    mask: Mask


class LastWait(NamedTuple):
    """The latest wait instruction, with the number of groups that each thread had committed by then."""

    line: int
    mask: Mask
    commits: Lanes


@dataclass
class PendingCopy:
    """One copy instruction that some threads have yet to wait for."""

    access: Access  # the store to the target, masked to those threads
    words: list[RegisterValue]
    group: Lanes  # each thread's number of commits before the copy
    reads: list[SourceRead]


class PendingCopies:
    """The copies that are in flight in one batch."""

    def __init__(self, batch: Batch, reporter: Reporter) -> None:
        self._batch = batch
        self._reporter = reporter
        self._started = 0
        self.in_flight: dict[int, PendingCopy] = {}  # by number, oldest first
        self.commits = uniform(0, np.intp)  # how many groups each thread has committed
        self.last_wait: LastWait | None = None

    def add(self, copy: PendingCopy) -> Lanes:
        """Keep `copy`, and return the mark with which each thread labels its part of the target."""
        self._started += 1
        self.in_flight[self._started] = copy
        return (self._started << _THREAD_BITS) + self._batch.thread

    def check(self, access: Access) -> MaskOrEmpty:
        """Report an access to bytes that a copy has yet to write. Return the threads that make one, or False."""
        region = access.region
        batch = self._batch
        assert isinstance(region, SharedBuffer)
        for part, marks in enumerate(region.in_flight(access.slots, access.size)):
            too_early = both(access.mask, marks != 0)
            if not np.count_nonzero(too_early):
                continue
            place = batch.first_of(too_early)
            number, thread = divmod(int(batch.pick(marks, place)), 1 << _THREAD_BITS)
            byte = int(batch.pick(access.index, place)) * access.size + part * region.cell_bytes
            # In a cluster, a slot past the end of a block's buffer is in another block's.
            blocks_ahead = int(batch.pick(access.slots, place)) * access.size // (region.cells * region.cell_bytes)
            unfinished = self._describe(self.in_flight[number], (place[0] + blocks_ahead, thread))
            self._reporter.unfinished_copy(access, place, byte // region.dtype.itemsize, unfinished)
            return cast(Lanes, too_early)
        return False

    def _describe(self, copy: PendingCopy, owner: tuple[int, int]) -> UnfinishedCopy:
        wait = self.last_wait
        if wait and self._batch.pick(both(wait.mask, wait.commits > copy.group), owner):
            commits = wait.commits
            wait_line = wait.line
        else:
            commits = self.commits
            wait_line = None
        newer = int(self._batch.pick(commits - copy.group, owner)) - 1
        return UnfinishedCopy(copy.access.line, owner, newer if newer >= 0 else None, wait_line)
