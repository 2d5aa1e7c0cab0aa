"""Branches on an undefined value. One that decides an effect is a finding; any other makes its results undefined."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelviz.sim.flow.graph import Registers
from kernelviz.sim.flow.groups import Group, Position
from kernelviz.sim.machine import poison
from kernelviz.sim.machine.lanes import Lanes
from kernelviz.sim.machine.local import LocalBuffer
from kernelviz.sim.machine.machine import Machine
from kernelviz.sim.machine.poison import Poisoned

_USE = "decides a store, barrier or shuffle with"


class Controlled(NamedTuple):
    """What a branch decides, up to the block where its paths meet."""

    join: int  # the number of that block
    has_effects: bool  # whether it decides anything that another thread could notice
    buffers: Sequence[LocalBuffer] = ()  # the thread's own variables that it may assign
    slots: Collection[int] = ()  # the registers that it may assign
    # A branch may only skip some code that can itself do nothing, as the first test of `a && b` does. These are the
    # outcome that enters that code, and the numbers of its blocks that have effects.
    way_in: bool | None = None
    effects: Collection[int] = ()


class _OpenBranch(NamedTuple):
    controlled: Controlled
    condition: Poisoned  # its origin is 0 for the threads that did not reach this branch
    line: int
    skipping: Registers | None  # what a thread that skips the code would hold, if undecided threads were sent in


class UndefinedBranches:
    """The branches on an undefined value whose paths have not met again."""

    def __init__(self, machine: Machine, controlled_by: Callable[[Group[Any]], Controlled]) -> None:
        self._machine = machine
        self._controlled_by = controlled_by
        self.open: dict[Position, list[_OpenBranch]] = defaultdict(list)  # by where the paths meet

    def decide(self, group: Group[Any], condition: Poisoned) -> Lanes:
        """Return the way that each thread goes at the branch that ends the group's block."""
        frame = group.frames[-1]
        origin = condition.origin if group.mask is None else np.where(group.mask, condition.origin, 0)
        if not origin.any():
            return condition.value
        controlled = self._controlled_by(group)
        # In `unset > 0 && in_range`, the first test matters only if the second holds. To learn that, run the second.
        goes_in = controlled.way_in is not None and (controlled.has_effects or not controlled.effects)
        if controlled.has_effects and not goes_in:
            return self._machine.defined(condition, group.mask, _USE, group.line)
        skipping = list(frame.registers) if goes_in else None
        branch = _OpenBranch(controlled, Poisoned(condition.value, origin), group.line, skipping)
        self.open[(*frame.prefix, controlled.join)].append(branch)
        return np.where(origin != 0, bool(controlled.way_in), condition.value)[()] if goes_in else condition.value

    def arrive(self, group: Group[Any]) -> None:
        """Close the branches that meet at the block that `group` is about to run, and report any that decide it."""
        frame = group.frames[-1]
        for branch in self.open.pop(group.position, ()):
            for slot in set(branch.controlled.slots).intersection(frame.routine.live_slots[frame.block.number]):
                frame.registers[slot] = _after_join(frame.registers[slot], branch, slot)
            for buffer in branch.controlled.buffers:
                buffer.taint(branch.condition.origin)
        for join, branches in self.open.items():
            for branch in branches if join[:-1] == frame.prefix else ():
                if branch.skipping is not None and frame.block.number in branch.controlled.effects:
                    self._machine.defined(branch.condition, group.mask, _USE, branch.line)


def _after_join(value: Any, branch: _OpenBranch, slot: int) -> Any:
    """Return a register's value, made undefined for the threads in which the branch could have changed it."""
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
