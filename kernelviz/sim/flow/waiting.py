"""Groups that wait at a barrier or a warp-wide call until their partners arrive or exit."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any, cast

import numpy as np

from kernelviz.hardware.warp import FULL_MASK
from kernelviz.ir.calls import BlockGroup
from kernelviz.sim.flow.cluster_barriers import BarrierBetweenBlocks
from kernelviz.sim.flow.graph import BarrierHalf, Collective
from kernelviz.sim.flow.groups import Frame, Group, Position, divided, merged
from kernelviz.sim.machine import warp_calls
from kernelviz.sim.machine.lanes import Lanes, Mask, both
from kernelviz.sim.machine.machine import Machine
from kernelviz.sim.machine.poison import RegisterValue

_MEMBER_MASK = np.dtype(np.uint32)


class WaitingGroups:
    """The groups of one batch that cannot run yet. It is true while there are any."""

    def __init__(self, machine: Machine, closing_brace: Callable[[Any, int], int | None]) -> None:
        self._machine = machine
        self._batch = machine.batch
        self._closing_brace = closing_brace
        self.alive: Mask = None  # the threads that have not exited
        self.at_barrier: list[Group[Any]] = []
        self.in_warp_call: list[Group[Any]] = []
        self.between_blocks: dict[BlockGroup, BarrierBetweenBlocks] = {}
        self.is_in_step = True  # until some threads get an iteration ahead of others
        self._beyond_barrier: dict[Position, tuple[set[Position], Position]] = {}

    def __bool__(self) -> bool:
        return bool(self.at_barrier or self.in_warp_call or (self.between_blocks and self.groups))

    @property
    def groups(self) -> list[Group[Any]]:
        """Every group that waits."""
        for_blocks = (group for barrier in self.between_blocks.values() for group in barrier.waiting)
        return [*self.at_barrier, *self.in_warp_call, *for_blocks]

    def arrive(self, group: Group[Any]) -> list[Group[Any]]:
        """Return the groups that can go on, now that `group` has reached the collective that ends its block."""
        collective = group.frames[-1].block.collective
        if isinstance(collective, BarrierHalf):
            if collective.scope not in self.between_blocks:
                barrier = BarrierBetweenBlocks(self._machine, collective, lambda: self.alive)
                self.between_blocks[collective.scope] = barrier
            barrier = self.between_blocks[collective.scope]
            return barrier.wait(group) if collective.half == "wait" else barrier.arrive(group, collective.releases)
        if _collective(group).members is None:
            return self._arrive_at_barrier(group)
        if group.mask is self.alive or not self._unready([group]).any():
            return self._make_warp_call([group])
        self.in_warp_call.append(group)
        return self._complete_warp_calls(whole_groups=True)

    def release(self, may_force: bool = True) -> list[Group[Any]]:
        """Return the groups whose partners have all arrived or exited. Call it when nothing else can run.

        If there are none, the threads are deadlocked. With `may_force`, that is reported, and some of them go on.
        """
        released = self._complete_warp_calls(whole_groups=False) or self._complete_barriers()
        released = released or [group for barrier in self.between_blocks.values() for group in barrier.release()]
        if released or not may_force:
            return released
        if self.in_warp_call:
            return self._make_warp_call([self.in_warp_call.pop(0)])
        return next(barrier for barrier in self.between_blocks.values() if barrier.waiting).force()

    # Barriers of a block.

    def note_passing(self, group: Group[Any]) -> list[Group[Any]]:
        """Report `group` if it has skipped a barrier at which other threads of its block wait, and return those."""
        if not self._machine.options.check:
            return []
        for barrier in self.between_blocks.values():
            for waiter in barrier.waiting:
                if self._is_beyond(group, waiter):
                    barrier.note_skipping(waiter, group)
        for waiter in self.at_barrier:
            if self._is_beyond(group, waiter):
                skipping = both(group.mask, self._batch.blocks_with(waiter.mask))
                if skipping.any():
                    self._machine.reporter.divergent_barrier(waiter.mask, skipping, waiter.line, None)
                    self.at_barrier.remove(waiter)
                    return self._pass_barrier([waiter])
        return []

    def _arrive_at_barrier(self, group: Group[Any]) -> list[Group[Any]]:
        if group.mask is self.alive or not self._absent_from_blocks(group.mask).any():
            return self._pass_barrier([group])
        # Threads that arrive one by one, as from a lock, wait as one group.
        if earlier := next((other for other in self.at_barrier if other.position == group.position), None):
            earlier.absorb(group, has_run_block=True)
            earlier.mask = self._batch.active(earlier.mask)  # a waiting group's mask is always an array
        else:
            self.at_barrier.append(group)
        return []

    def _is_beyond(self, group: Group[Any], waiter: Group[Any]) -> bool:
        if waiter.position not in self._beyond_barrier:
            self._beyond_barrier[waiter.position] = self._places_beyond(waiter)
        places, closing_brace = self._beyond_barrier[waiter.position]
        return group.position == closing_brace or (self.is_in_step and group.position in places)

    def _places_beyond(self, waiter: Group[Any]) -> tuple[set[Position], Position]:
        """Return the positions that come after the barrier of `waiter` on every path, and the kernel's closing brace.

        A thread that returns may leave a barrier out, so those positions exclude a `return` from the kernel. A function
        that the kernel calls last stands for the kernel, since a return from it ends the thread.
        """
        frames = list(waiter.frames)
        while len(frames) > 1 and _returns_next(frames[0]):
            del frames[0]
        places = set()
        for frame in frames:
            flow = frame.routine.flow
            for block in flow.post_dominators(frame.block):
                if frame is not frames[0] or not (block is flow.exit or flow.only_returns(block)):
                    places.add((*frame.prefix, block.number))
        brace = self._closing_brace(frames[0].routine, waiter.line)
        return places, () if brace is None else (*frames[0].prefix, brace)

    def _absent_from_blocks(self, present: Mask) -> Lanes:
        """Return the live threads that are not in `present`, though others of their block are."""
        return both(self.alive, self._batch.blocks_with(present) & ~self._batch.active(present))

    def _complete_barriers(self) -> list[Group[Any]]:
        if not self.at_barrier:
            return []
        incomplete = self._batch.blocks_with(self._absent_from_blocks(_union(self.at_barrier)))
        passing, self.at_barrier = divided(self.at_barrier, incomplete)
        for position, group in enumerate(passing if self._machine.options.check else ()):
            for other in passing[:position]:
                elsewhere = both(group.mask, self._batch.blocks_with(other.mask))
                if group.position != other.position and elsewhere.any():
                    self._machine.reporter.divergent_barrier(other.mask, elsewhere, other.line, group.line)
        return [group for alike in _by_kind_of_call(passing) for group in self._pass_barrier(alike)]

    def _pass_barrier(self, groups: list[Group[Any]]) -> list[Group[Any]]:
        mask = _union(groups)
        self._machine.barrier(None if mask is self.alive else mask)
        return self._execute(groups, None, mask)

    # Calls of a warp.

    def _members(self, groups: list[Group[Any]]) -> Lanes:
        """Return the member mask that each thread of `groups` has passed."""
        members = _gather(groups, [_collective(group).members for group in groups])
        if members.dtype is not _MEMBER_MASK:
            members = members.view(_MEMBER_MASK)
        use = f"names the lanes of {_collective(groups[0]).name} with"
        return self._machine.defined(members, groups[0].mask, use, groups[0].line)

    def _unready(self, groups: list[Group[Any]]) -> Lanes:
        """Return the threads whose member mask names a live lane that has not made this call with the same mask."""
        members = self._members(groups)
        mask = _union(groups)
        if not members.ndim and members == FULL_MASK:
            return cast(Lanes, both(mask, self._batch.ballot(self.alive) != self._batch.ballot(mask)))
        return warp_calls.lanes_missing(self._batch, members, mask, self.alive).astype(bool)

    def _complete_warp_calls(self, whole_groups: bool) -> list[Group[Any]]:
        """Make the calls whose lanes have all arrived. With `whole_groups`, no group is divided to do so."""
        kinds = _by_kind_of_call(self.in_warp_call)
        released: list[Group[Any]] = []
        self.in_warp_call = []
        for groups in kinds:
            unready = self._unready(groups)
            ready, waiting = ([], groups) if whole_groups and unready.any() else divided(groups, unready)
            if ready:
                released += self._make_warp_call(ready)
            self.in_warp_call += waiting
        return released

    def _make_warp_call(self, groups: list[Group[Any]]) -> list[Group[Any]]:
        members = self._members(groups)
        mask = _union(groups)
        if self._machine.options.check:
            name = _collective(groups[0]).name
            warp_calls.check_members(self._machine, name, members, mask, self.alive, groups[0].line)
        return self._execute(groups, members, mask)

    def _execute(self, groups: list[Group[Any]], members: Lanes | None, mask: Mask) -> list[Group[Any]]:
        """Run the collective once for all of `groups`, which may have reached it at different places in the code."""
        slots_of_each_operand = zip(*(_collective(group).sources for group in groups), strict=True)
        operands = [_gather(groups, slots) for slots in slots_of_each_operand]
        results = _collective(groups[0]).run(self._machine, members, mask, groups[0].line, *operands)
        for group in groups:
            for slot, value in zip(_collective(group).results, results, strict=False):
                group.frames[-1].registers[slot] = value
            group.advance()
        return groups


def _collective(group: Group[Any]) -> Collective:
    collective = group.frames[-1].block.collective
    assert isinstance(collective, Collective)
    return collective


def _union(groups: list[Group[Any]]) -> Mask:
    return functools.reduce(operator.or_, [group.mask for group in groups])


def _by_kind_of_call(groups: list[Group[Any]]) -> Iterable[list[Group[Any]]]:
    """Return `groups` sorted into those whose calls pair up."""
    kinds = defaultdict(list)
    for group in groups:
        kinds[_collective(group).name, _collective(group).value_bytes].append(group)
    return kinds.values()


def _gather(groups: list[Group[Any]], slots: Iterable[Any]) -> RegisterValue:
    """Return one value in which each group's threads have that group's register at its own one of `slots`."""
    value: RegisterValue | None = None
    for group, slot in zip(groups, slots, strict=True):
        value = merged(group.mask, group.frames[-1].registers[slot], value)
    assert value is not None
    return value


def _returns_next(caller: Frame[Any]) -> bool:
    return bool(caller.routine.flow.only_returns(caller.block.successors[0]))
