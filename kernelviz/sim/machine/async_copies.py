"""Copies from global to shared memory that are in flight: each reads at its start, and lands at its thread's wait.

A GPU may write the target at any moment in between. So the start races with earlier accesses, any access in
between is a finding, and the landing races with later ones.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from kernelviz.sim.machine import poison
from kernelviz.sim.machine.access import Access
from kernelviz.sim.machine.lanes import Lanes, Mask, both, narrowed
from kernelviz.sim.machine.memory import GlobalBuffer, Region, SharedBuffer
from kernelviz.sim.machine.reporter import UnfinishedCopy
from kernelviz.sim.record.copy_log import CopyLog, Happening

if TYPE_CHECKING:
    from kernelviz.sim.machine.machine import Machine

_THREAD_BITS = 10
_BYTE = np.dtype(np.uint8)


class Source(NamedTuple):
    """Where some threads of one instruction copy from."""

    region: Region
    offset: Lanes  # in bytes
    mask: Mask
    nbytes: Lanes = None  # where it may be less than the copy's size; zeros make up the rest


class _Read(NamedTuple):
    """A part of a source, as the copy found it."""

    region: Region
    index: Lanes
    value: Lanes
    mask: Mask


class _Wait(NamedTuple):
    line: int
    mask: Mask
    commits: Lanes


@dataclass
class _Copy:
    access: Access  # to the target. Its mask has the threads that have yet to wait.
    words: list[Lanes]
    group: Lanes  # each thread's number of commits before it
    reads: list[_Read]


class AsyncCopies:
    """Those of one batch. A target's record of what is in flight has each copy's number and thread."""

    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._in_flight: dict[int, _Copy] = {}  # by number, oldest first
        self._started = 0
        self._commits: Lanes = np.intp(0)
        self._last_wait: _Wait | None = None
        self.log = CopyLog(machine.batch) if machine.options.log_accesses and machine.batch.first == 0 else None

    def start(
        self, target: SharedBuffer, offset: Lanes, sources: Sequence[Source], size: int, mask: Mask, line: int
    ) -> None:
        """Start to copy `size` bytes to `offset`. A thread that is in none of `sources` copies zeros."""
        machine = self._machine
        word = np.dtype(f"u{min(size, 8)}")
        words: list[Lanes] = [word.type(0)] * (size // word.itemsize)
        reads: list[_Read] = []
        for source in sources:
            self._fetch(source, words, reads, line)
        if (mask := self._aligned(target, offset, size, "store", mask, line)) is False:
            return
        if access := machine.begin_store(target, offset // word.itemsize, words, mask, line):
            self._started += 1
            self._in_flight[self._started] = _Copy(access, words, self._commits, reads)
            if self.log:
                self.log.add("start", access, access.mask, self._commits)
            if machine.options.check:
                target.mark_in_flight(
                    access.slots, size, (self._started << _THREAD_BITS) + machine.batch.thread, access.mask
                )

    def commit(self, mask: Mask) -> None:
        self._commits = self._commits + (1 if mask is None else mask)

    def wait(self, pending: int, mask: Mask, line: int) -> None:
        """Land each thread's committed groups, all but its newest `pending`."""
        machine = self._machine
        self._last_wait = _Wait(line, mask, self._commits)
        if self.log:
            self.log.wait(mask)
        for number, copy in list(self._in_flight.items()):
            access = copy.access
            due = narrowed(access.mask, both(mask, copy.group < self._commits - pending))
            if due is False:
                continue
            machine.finish_store(replace(access, mask=due), copy.words)
            if self.log:
                self.log.add("land", access, due, copy.group)
            if machine.options.check:
                assert isinstance(access.region, SharedBuffer)
                access.region.mark_in_flight(access.slots, access.size, np.int64(0), due)
                self._check_sources(copy, due, line)
            if due is access.mask or (left := narrowed(access.mask, ~due)) is False:
                del self._in_flight[number]
            else:
                copy.access = replace(access, mask=left)

    def check(self, access: Access) -> None:
        """Report an access to what a copy has yet to write."""
        region = access.region
        batch = self._machine.batch
        assert isinstance(region, SharedBuffer)
        for part, marks in enumerate(region.in_flight(access.slots, access.size)):
            if np.count_nonzero(early := both(access.mask, marks != 0)):
                place = batch.first_of(early)
                number, thread = divmod(int(batch.pick(marks, place)), 1 << _THREAD_BITS)
                byte = int(batch.pick(access.index, place)) * access.size + part * region.cell_bytes
                # In a cluster, a slot past a block's own is in a neighbour's.
                row = place[0] + int(batch.pick(access.slots, place)) * access.size // (
                    region.cells * region.cell_bytes
                )
                unfinished = self._described(self._in_flight[number], (row, thread))
                self._machine.reporter.unfinished_copy(access, place, byte // region.dtype.itemsize, unfinished)
                self._log_read("early read", access, early)
                return
        self._log_read("read", access, access.mask)

    def _described(self, copy: _Copy, owner: tuple[int, int]) -> UnfinishedCopy:
        batch = self._machine.batch
        wait = self._last_wait
        if wait and batch.pick(both(wait.mask, wait.commits > copy.group), owner):
            commits = wait.commits
            wait_line = wait.line
        else:
            commits = self._commits
            wait_line = None
        newer = int(batch.pick(commits - copy.group, owner)) - 1
        return UnfinishedCopy(copy.access.line, owner, newer if newer >= 0 else None, wait_line)

    def _log_read(self, what: Happening, access: Access, mask: Mask) -> None:
        if self.log and access.op == "load":
            self.log.add(what, access, mask)

    def _aligned(self, region: Region, offset: Lanes, size: int, op: str, mask: Mask, line: int) -> Mask:
        aligned = narrowed(mask, offset % size == 0)
        if np.count_nonzero(wrong := both(mask, offset % size != 0)):
            self._machine.reporter.misaligned(region, offset, size, op, wrong, line)
        return aligned

    def _fetch(self, source: Source, words: list[Lanes], reads: list[_Read], line: int) -> None:
        """Put into `words` what these threads copy."""
        machine = self._machine
        region = source.region
        word = words[0].dtype
        size = word.itemsize * len(words)
        if (mask := self._aligned(region, source.offset, size, "load", source.mask, line)) is False:
            return
        if source.nbytes is None or not np.count_nonzero(both(mask, source.nbytes != size)):
            index = source.offset // word.itemsize
            for part, value in enumerate(machine.load(region, index, word, mask, line, len(words))):
                words[part] = value if mask is None else poison.select(mask, value, words[part])
                reads.append(_Read(region, index + part, poison.plain(value), mask))
            return
        # Only the bytes that are read need lie inside the buffer, but a GPU still makes one request of them.
        machine.count_load(region, source.offset // size, size, mask, line)
        copied: list[Lanes] = [_BYTE.type(0)] * size
        for byte in range(size):
            if (reading := narrowed(mask, source.nbytes > byte)) is not False:
                (value,) = machine.load(region, source.offset + byte, _BYTE, reading, line, is_counted=False)
                copied[byte] = value if reading is None else poison.select(reading, value, copied[byte])
                reads.append(_Read(region, source.offset + byte, poison.plain(value), reading))
        for part in range(len(words)):
            joined = poison.joined(copied[part * word.itemsize :][: word.itemsize])
            words[part] = joined if mask is None else poison.select(mask, joined, words[part])

    def _check_sources(self, copy: _Copy, due: Mask, line: int) -> None:
        """A GPU may read the source as late as the wait, so it must not have changed."""
        batch = self._machine.batch
        for region, index, value, mask in copy.reads:
            if not (isinstance(region, GlobalBuffer) and region.is_written and region.nbytes >= value.itemsize):
                continue
            inside = (index >= 0) & (index < region.nbytes // value.itemsize)
            now = region.read(region.slots(np.where(inside, index, 0), value.itemsize), value.dtype)
            if np.count_nonzero(changed := both(both(due, mask), inside & (now != value))):
                place = batch.first_of(changed)
                bits = int(batch.pick(now ^ value, place))
                byte = int(batch.pick(index, place)) * value.itemsize + ((bits & -bits).bit_length() - 1) // 8
                self._machine.reporter.changed_source(
                    region, byte // region.dtype.itemsize, place, copy.access.line, line
                )
                return
