"""Groups that wait at a barrier or a warp-wide call until their partners arrive or exit."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from typing import Any

from kernelviz.hardware.warp import FULL_MASK
from kernelviz.ir.clusters import Team
from kernelviz.sim.machine import warp_calls
from kernelviz.sim.machine.lanes import Lanes, Mask, both
from kernelviz.sim.machine.machine import Machine
from kernelviz.sim.ptx.groups import Frame, Group, Position, divided, line_of, merged
from kernelviz.sim.ptx.semantics import U32
from kernelviz.sim.ptx.steps import as_type
from kernelviz.sim.ptx.team_barriers import TeamBarriers
from kernelviz.sim.ptx.together import Collective

_TEAMS: dict[str, Team] = {"cluster": "cluster", "grid": "grid"}


def _collective(group: Group) -> Collective:
    collective = group.frames[-1].block.collective
    assert collective
    return collective


def _union(groups: list[Group]) -> Mask:
    return functools.reduce(operator.or_, (group.mask for group in groups))


class Waiting:
    def __init__(self, machine: Machine, source: str) -> None:
        self._source = source
        self._machine = machine
        self._batch = machine.batch
        self.alive: Mask = None
        self.at_barrier: list[Group] = []
        self.in_warp_call: list[Group] = []
        self.teams: dict[Team, TeamBarriers] = {}
        self.is_in_step = True  # until threads overtake each other round a loop
        self._beyond_barrier: dict[Position, tuple[set[Position], Position]] = {}

    def __bool__(self) -> bool:
        return bool(self.at_barrier or self.in_warp_call or (self.teams and self.for_team))

    @property
    def for_team(self) -> list[Group]:
        """The groups at the barrier of a cluster or of the grid."""
        return [group for team in self.teams.values() for group in team.waiting] if self.teams else []

    def arrive(self, group: Group) -> list[Group]:
        """The groups that can go on, now that `group` has reached the collective that ends its block."""
        if _collective(group).members is None:
            name, _, half = _collective(group).name.partition(".")
            if team := _TEAMS.get(name):
                if team not in self.teams:
                    self.teams[team] = TeamBarriers(self._machine, team, lambda: self.alive)
                barriers = self.teams[team]
                return barriers.wait(group) if half == "wait" else barriers.arrive(group, releases=half == "arrive")
            if group.mask is self.alive or not self._absent_from_blocks(group.mask).any():
                return self._pass_barrier([group])
            # Blocks that arrive one by one, as from a lock, wait as one group.
            if earlier := next((other for other in self.at_barrier if other.position == group.position), None):
                earlier.absorb(group)
            else:
                self.at_barrier.append(group)
            return []
        if group.mask is self.alive or not self._unready([group]).any():
            return self._call([group])
        self.in_warp_call.append(group)
        return self._complete_warp_calls(whole_groups=True)

    def release(self, may_force: bool = True) -> list[Group]:
        """Nothing else can run: let go of whatever is complete, or report the deadlock and break it."""
        released = self._complete_warp_calls(whole_groups=False) or self._complete_barriers()
        released = released or [group for team in self.teams.values() for group in team.release()]
        if released or not may_force:
            return released
        if self.in_warp_call:
            return self._call([self.in_warp_call.pop(0)])
        return next(team for team in self.teams.values() if team.waiting).force()

    def note_passing(self, group: Group) -> list[Group]:
        """Report `group` if it has left behind a barrier at which others of its block wait, and release those."""
        if not self._machine.options.check:
            return []
        for team in self.teams.values():
            for waiter in team.waiting:
                if self._is_beyond(group, waiter):
                    team.note_skipping(waiter, group)
        for waiter in self.at_barrier:
            if self._is_beyond(group, waiter):
                skipping = group.mask & waiter.mask.any(axis=1, keepdims=True)
                if skipping.any():
                    self._machine.reporter.divergent_barrier(waiter.mask, skipping, line_of(waiter), None)
                    self.at_barrier.remove(waiter)
                    return self._pass_barrier([waiter])
        return []

    def _is_beyond(self, group: Group, waiter: Group) -> bool:
        if waiter.position not in self._beyond_barrier:
            self._beyond_barrier[waiter.position] = _places_beyond(waiter, self._source)
        places, closing_brace = self._beyond_barrier[waiter.position]
        return group.position == closing_brace or (self.is_in_step and group.position in places)

    def _absent_from_blocks(self, present: Mask) -> Mask:
        return both(self.alive, present.any(axis=1, keepdims=True) & ~present)

    def _complete_barriers(self) -> list[Group]:
        if not self.at_barrier:
            return []
        incomplete = self._absent_from_blocks(_union(self.at_barrier)).any(axis=1, keepdims=True)
        passing, self.at_barrier = divided(self.at_barrier, incomplete)
        for position, group in enumerate(passing if self._machine.options.check else ()):
            for other in passing[:position]:
                elsewhere = group.mask & other.mask.any(axis=1, keepdims=True)
                if group.position != other.position and elsewhere.any():
                    self._machine.reporter.divergent_barrier(other.mask, elsewhere, line_of(other), line_of(group))
        by_name = defaultdict(list)
        for group in passing:
            by_name[_collective(group).name].append(group)
        return [group for alike in by_name.values() for group in self._pass_barrier(alike)]

    def _pass_barrier(self, groups: list[Group]) -> list[Group]:
        mask = groups[0].mask if len(groups) == 1 else _union(groups)
        self._machine.barrier(None if mask is self.alive else mask)
        return self._execute(groups, None, mask)

    def _members(self, groups: list[Group]) -> Lanes:
        members = as_type(_gather(groups, lambda collective: collective.members), U32)
        return self._machine.defined(members, groups[0].mask, "names a call's lanes with", line_of(groups[0]))

    def _unready(self, groups: list[Group]) -> Mask:
        """The threads whose mask names a live lane that has not made this call with the same mask."""
        members = self._members(groups)
        mask = _union(groups)
        if not members.ndim and members == FULL_MASK:
            return mask & (self._batch.ballot(self.alive) != self._batch.ballot(mask))
        return warp_calls.lanes_missing(self._batch, members, mask, self.alive) != 0

    def _complete_warp_calls(self, whole_groups: bool) -> list[Group]:
        by_name = defaultdict(list)
        for group in self.in_warp_call:
            by_name[_collective(group).name].append(group)
        released: list[Group] = []
        self.in_warp_call = []
        for groups in by_name.values():
            unready = self._unready(groups)
            ready, waiting = ([], groups) if whole_groups and unready.any() else divided(groups, unready)
            released += self._call(ready) if ready else []
            self.in_warp_call += waiting
        return released

    def _call(self, groups: list[Group]) -> list[Group]:
        members = self._members(groups)
        mask = groups[0].mask if len(groups) == 1 else _union(groups)
        if self._machine.options.check:
            warp_calls.check_members(
                self._machine, _collective(groups[0]).name, members, mask, self.alive, line_of(groups[0])
            )
        return self._execute(groups, members, mask)

    def _execute(self, groups: list[Group], members: Lanes, mask: Mask) -> list[Group]:
        collective = _collective(groups[0])
        operands = [_gather(groups, lambda c, n=n: c.sources[n]) for n in range(len(collective.sources))]
        results = collective.run(self._machine, members, mask, line_of(groups[0]), *operands)
        for group in groups:
            frame = group.frames[-1]
            for slot, value in zip(_collective(group).results, results, strict=False):
                frame.registers[slot] = value
            frame.block = frame.block.successors[0]
        return groups


def _gather(groups: list[Group], slot_of: Any) -> Lanes:
    value = None
    for group in groups:
        value = merged(group.mask, group.frames[-1].registers[slot_of(_collective(group))], value)
    return value


def _places_beyond(waiter: Group, source: str) -> tuple[set[Position], Position]:
    """Where a thread can only be once it is past the barrier, short of returning, and the kernel's closing brace.

    A function that the kernel calls last stands for the kernel, since a return from it ends the thread.
    """
    frames = list(waiter.frames)
    while len(frames) > 1 and _returns_next(frames[0]):
        del frames[0]
    places = set()
    for frame in frames:
        flow = frame.routine.flow
        for block in flow.post_dominators(flow.blocks[frame.block.number]):
            if frame is not frames[0] or not (block is flow.exit or flow.only_returns(block)):
                places.add((*frame.prefix, block.number))
    brace = frames[0].routine.flow.closing_brace(source, line_of(waiter))
    return places, () if brace is None else (*frames[0].prefix, brace)


def _returns_next(caller: Frame) -> bool:
    flow = caller.routine.flow
    return flow.only_returns(flow.blocks[caller.block.successors[0].number])
