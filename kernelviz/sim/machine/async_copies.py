"""Asynchronous copies from global to shared memory. Each reads when it starts, and writes when its thread waits.

A GPU may write the target at any moment in between. So the start races with earlier accesses, any access in
between is a finding, and the completion races with later accesses.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernelviz.sim.machine import poison
from kernelviz.sim.machine.lanes import Lanes, Mask, MaskOrEmpty, both, narrowed, uniform
from kernelviz.sim.machine.machine import Machine
from kernelviz.sim.machine.memory import GlobalBuffer, Region, SharedBuffer
from kernelviz.sim.machine.pending_copies import LastWait, PendingCopy, SourceRead
from kernelviz.sim.machine.poison import RegisterValue

_BYTE = np.dtype(np.uint8)


class CopySource(NamedTuple):
    """Where some threads of one copy instruction read from."""

    region: Region
    offset: Lanes  # in bytes
    mask: Mask
    nbytes: Lanes | None = None  # given if it may be less than the copy's size; zeros fill the rest


def start_copy(
    machine: Machine,
    target: SharedBuffer,
    offset: Lanes,
    sources: Sequence[CopySource],
    size: int,
    mask: Mask,
    line: int,
) -> None:
    """Start to copy `size` bytes to byte `offset` of `target`. A thread that is in none of `sources` copies zeros."""
    word = np.dtype(f"u{min(size, 8)}")
    words: list[RegisterValue] = [uniform(0, word)] * (size // word.itemsize)
    reads = [read for source in sources for read in _read_source(machine, source, words, line)]
    aligned = _aligned_threads(machine, target, offset, size, "store", mask, line)
    if aligned is False:
        return
    if access := machine.begin_store(target, offset // word.itemsize, words, aligned, line):
        group = machine.pending_copies.commits
        mark = machine.pending_copies.add(PendingCopy(access, words, group, reads))
        machine.events.on_copy_start(access, group)
        if machine.options.check:
            target.mark_in_flight(access.slots, size, mark, access.mask)


def commit_copies(machine: Machine, mask: Mask) -> None:
    """Close the current group of copies of each thread in `mask`."""
    pending = machine.pending_copies
    pending.commits = pending.commits + (1 if mask is None else mask)


def wait_for_copies(machine: Machine, groups_left: int, mask: Mask, line: int) -> None:
    """Complete each thread's committed groups of copies, except for the newest `groups_left`."""
    pending = machine.pending_copies
    pending.last_wait = LastWait(line, mask, pending.commits)
    machine.events.on_copy_wait(mask)
    for number, copy in list(pending.in_flight.items()):
        access = copy.access
        due = narrowed(access.mask, both(mask, copy.group < pending.commits - groups_left))
        if due is False:
            continue
        completed = replace(access, mask=due)
        machine.finish_store(completed, copy.words)
        machine.events.on_copy_end(completed, copy.group)
        if machine.options.check:
            assert isinstance(access.region, SharedBuffer)
            access.region.mark_in_flight(access.slots, access.size, uniform(0), due)
            _check_source_unchanged(machine, copy, due, line)
        if due is access.mask or (remaining := narrowed(access.mask, ~machine.batch.active(due))) is False:
            del pending.in_flight[number]
        else:
            copy.access = replace(access, mask=remaining)


def _aligned_threads(
    machine: Machine, region: Region, offset: Lanes, size: int, op: str, mask: Mask, line: int
) -> MaskOrEmpty:
    """Return the threads of `mask` whose offset is a multiple of `size`, or False if none is. Report the others."""
    if np.count_nonzero(wrong := both(mask, offset % size != 0)):
        machine.reporter.misaligned(region, offset, size, op, wrong, line)
    return narrowed(mask, offset % size == 0)


def _read_source(machine: Machine, source: CopySource, words: list[RegisterValue], line: int) -> list[SourceRead]:
    """Load into `words` what the threads of `source` copy, and return the reads that were made."""
    region = source.region
    word = words[0].dtype
    size = word.itemsize * len(words)
    mask = _aligned_threads(machine, region, source.offset, size, "load", source.mask, line)
    if mask is False:
        return []
    reads = []
    if source.nbytes is None or not np.count_nonzero(both(mask, source.nbytes != size)):
        index = source.offset // word.itemsize
        for part, value in enumerate(machine.load(region, index, word, mask, line, len(words))):
            words[part] = poison.select(mask, value, words[part])
            reads.append(SourceRead(region, index + part, poison.plain(value), mask))
        return reads
    # Only the bytes that are read need lie inside the buffer, but a GPU still makes one request of them.
    machine.request_load(region, source.offset // size, size, mask, line)
    copied: list[RegisterValue] = [uniform(0, _BYTE)] * size
    for byte in range(size):
        reading = narrowed(mask, source.nbytes > byte)
        if reading is not False:
            (value,) = machine.load(region, source.offset + byte, _BYTE, reading, line, is_request=False)
            copied[byte] = poison.select(reading, value, copied[byte])
            reads.append(SourceRead(region, source.offset + byte, poison.plain(value), reading))
    for part in range(len(words)):
        joined = poison.joined(copied[part * word.itemsize :][: word.itemsize])
        words[part] = poison.select(mask, joined, words[part])
    return reads


def _check_source_unchanged(machine: Machine, copy: PendingCopy, due: Mask, line: int) -> None:
    """Report a source that has changed since `copy` started, because a GPU may read it as late as the wait."""
    batch = machine.batch
    for region, index, value, mask in copy.reads:
        if not (isinstance(region, GlobalBuffer) and region.is_written and region.nbytes >= value.itemsize):
            continue
        inside = (index >= 0) & (index < region.nbytes // value.itemsize)
        now = region.read(region.slots(np.where(inside, index, 0), value.itemsize), value.dtype)
        changed = both(both(due, mask), inside & (now != value))
        if np.count_nonzero(changed):
            place = batch.first_of(changed)
            bits = int(batch.pick(now ^ value, place))
            byte = int(batch.pick(index, place)) * value.itemsize + ((bits & -bits).bit_length() - 1) // 8
            machine.reporter.changed_source(region, byte // region.dtype.itemsize, place, copy.access.line, line)
            return
