"""Branches on an undefined value. Each is a finding if it decides an effect, and otherwise taints what it assigns."""

from __future__ import annotations

import itertools
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from kernelviz.sim.machine import poison
from kernelviz.sim.machine.lanes import Lanes
from kernelviz.sim.machine.local import LocalBuffer
from kernelviz.sim.machine.machine import Machine
from kernelviz.sim.machine.poison import Poisoned
from kernelviz.sim.ptx.decoder import Controlled
from kernelviz.sim.ptx.groups import Group, Position, line_of
from kernelviz.sim.ptx.memory import AddressSpace

_USE = "decides a store, barrier or shuffle with"


class _Branch(NamedTuple):
    controlled: Controlled
    condition: Poisoned  # its origin is 0 for the threads that did not come to this branch
    line: int
    buffers: list[LocalBuffer]
    skipping: list[Any] | None  # the registers of a thread that skips the code, where undefined ones were sent in


class UndefinedBranches:
    """Those of one batch whose paths have not met again."""

    def __init__(self, machine: Machine, memory: AddressSpace) -> None:
        self._machine = machine
        self._memory = memory
        self.open: dict[Position, list[_Branch]] = defaultdict(list)  # by where the paths meet

    def decide(self, group: Group, condition: Poisoned) -> Lanes:
        """The way that each thread goes at the branch that ends its block."""
        frame = group.frames[-1]
        origin = condition.origin if group.mask is None else np.where(group.mask, condition.origin, 0)
        if not origin.any():
            return condition.value
        controlled = frame.routine.controlled_by(frame.block.number)
        targets = [self._memory.own_buffers(frame.registers[slot], group.mask) for slot in controlled.pointers]
        has_effects = controlled.has_effects or not all(targets)
        # In `unset > 0 && in_range`, the first test matters only if the second holds. To learn that, make the second.
        goes_in = controlled.way_in is not None and (has_effects or not controlled.effects)
        if has_effects and not goes_in:
            return self._machine.defined(condition, group.mask, _USE, line_of(group))
        buffers = [self._memory.ranges[frame.first_local + number] for number in controlled.local_variables]
        buffers += itertools.chain(*targets)
        skipping = list(frame.registers) if goes_in else None
        branch = _Branch(controlled, Poisoned(condition.value, origin), line_of(group), buffers, skipping)
        self.open[(*frame.prefix, controlled.join)].append(branch)
        return np.where(origin != 0, bool(controlled.way_in), condition.value)[()] if goes_in else condition.value

    def arrive(self, group: Group) -> None:
        """`group` is about to run its block."""
        frame = group.frames[-1]
        for branch in self.open.pop(group.position, ()):
            for slot in set(branch.controlled.slots).intersection(frame.block.live_slots):
                frame.registers[slot] = _tainted(frame.registers[slot], branch, slot)
            for buffer in branch.buffers:
                buffer.taint(branch.condition.origin)
        for join, branches in self.open.items():
            for branch in branches if join[:-1] == frame.prefix else ():
                if branch.skipping is not None and frame.block.number in branch.controlled.effects:
                    self._machine.defined(branch.condition, group.mask, _USE, branch.line)


def _tainted(value: Any, branch: _Branch, slot: int) -> Any:
    """Where the paths meet, whatever the branch could have changed is undefined."""
    origin = branch.condition.origin
    if type(value) is dict:
        return {at: poison.poisoned(part, origin) for at, part in value.items()}
    if value is None:
        return None
    if branch.skipping is not None and (skipped := branch.skipping[slot]) is not None:
        bits = f"u{value.dtype.itemsize}"
        is_same = poison.plain(value).view(bits) == poison.plain(skipped).view(bits)
        origin = np.where(is_same & (poison.origin_of(skipped) == 0), 0, origin)
    return poison.poisoned(value, origin)
