"""Prove that a loop cannot end.

A loop cannot end once every value that controls it is just as it was some iterations before. Values that control
nothing, such as a running sum, may go on changing.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, Generic, NoReturn

import numpy as np

from kernelviz.errors import SimulationLimitError
from kernelviz.sim.flow.groups import AnyRoutine, Group, Position
from kernelviz.sim.machine.lanes import Mask, both
from kernelviz.sim.machine.local import LocalBuffer
from kernelviz.sim.machine.machine import Machine, StopLaunch
from kernelviz.sim.machine.memory import Region
from kernelviz.sim.machine.pace import Need, StartAgain
from kernelviz.sim.machine.poison import bits_of

CONTROL = "the control flow"  # the name under which a probe keeps the values that decide where threads go
_MOST_THREADS_AT_ONCE = 2**18  # about what the largest GPUs hold


class WaitsForOtherBlocks(SimulationLimitError):
    """Raised when a loop waits for a block that the simulation has left out."""


class LoopProbe(ABC, Generic[AnyRoutine]):
    """Follows a stretch of iterations, and compares the state of the threads with their state at its start.

    A front end's subclass says what each value is computed from. It names the registers as it likes, and each buffer
    by its key in `buffers`.
    """

    def __init__(self, groups: Sequence[Group[AnyRoutine]], buffers: Mapping[Any, Any]) -> None:
        """The first of `groups` is the one that has just ended an iteration."""
        self._position = groups[0].position
        self._groups_at_start = {group.position: group.part(group.mask) for group in groups}
        self._buffers = buffers
        self._memory_at_start = {key: _contents_of(buffer) for key, buffer in buffers.items()}
        self._sources: dict[Hashable, set[Hashable]] = defaultdict(set)
        self._controlling: set[Hashable] | None = None
        self._signalling: set[Hashable] = set()  # the buffers that atomic or volatile accesses use
        self._visited: set[Position] = set()
        self._outermost = ((len(groups[0].frames) + 1, 0), groups[0].line)

    @abstractmethod
    def _run_steps(self, group: Group[AnyRoutine]) -> None:
        """Run the steps of the group's block, and call `_note` for the values that they compute."""

    @abstractmethod
    def _live_registers(self, routine: AnyRoutine, block_number: int) -> Iterable[tuple[Hashable, int]]:
        """Return the name and the slot of each register whose value is still needed when that block starts."""

    @property
    def line(self) -> int:
        """The line of the outermost loop that has ended an iteration during the probe."""
        return self._outermost[1]

    @property
    def awaited(self) -> list[Region]:
        """The buffers that control the loop through atomic or volatile accesses."""
        return [region for key, region in self._controlling_regions().items() if key in self._signalling]

    def run_block(self, group: Group[AnyRoutine]) -> None:
        block = group.frames[-1].block
        self._visited.add(group.position)
        if block.ending == "latch":
            self._outermost = min(self._outermost, ((len(group.frames), -block.number), group.line))
        self._run_steps(group)

    def repeats(self, group: Group[AnyRoutine], others: Sequence[Group[AnyRoutine]]) -> bool:
        """Return whether every value that controls any thread is just as it was when the probe began."""
        if group.position != self._position:
            return False
        groups = {one.position: one for one in (group, *others)}
        if groups.keys() != self._groups_at_start.keys():
            return False
        if not all(self._is_unchanged(one, self._groups_at_start[at]) for at, one in groups.items()):
            return False
        keys = self._all_controlling() & self._buffers.keys()
        return all(is_same(self._memory_at_start.get(key), _contents_of(self._buffers[key])) for key in keys)

    def may_wait_for(self, ready: list[Position]) -> bool:
        """Return whether a group at one of these positions has yet to run, and could change what controls the loop."""
        return bool(self._controlling_regions()) and not self._visited.issuperset(ready)

    def _note(self, name: Hashable, sources: Iterable[Hashable]) -> None:
        """Note that the value called `name` is computed from `sources`."""
        self._sources[name].update(sources)
        self._controlling = None

    def _all_controlling(self) -> set[Hashable]:
        """Return the names of the values that decide where threads go, and of all that those are computed from."""
        if self._controlling is None:
            self._controlling = {CONTROL}
            pending: list[Hashable] = [CONTROL]
            while pending:
                fresh = self._sources[pending.pop()] - self._controlling
                self._controlling |= fresh
                pending += fresh
        return self._controlling

    def _controlling_regions(self) -> dict[Hashable, Region]:
        buffers = {key: self._buffers.get(key) for key in self._all_controlling()}
        return {key: buffer for key, buffer in buffers.items() if isinstance(buffer, Region)}

    def _is_unchanged(self, new: Group[AnyRoutine], old: Group[AnyRoutine]) -> bool:
        controlling = self._all_controlling()
        for frame, earlier in zip(new.frames, old.frames, strict=True):
            has_run_block = new.position == self._position  # its latch
            block = frame.block.successors[0] if has_run_block else new.next_block_of(frame)
            for name, slot in self._live_registers(frame.routine, block.number):
                if name in controlling and not is_same(earlier.registers[slot], frame.registers[slot], new.mask):
                    return False
        return is_same(old.mask, new.mask)


def _contents_of(buffer: object) -> Any:
    """Return a value that stays the same for as long as the buffer does. `Machine.counts_changes` must be on."""
    if isinstance(buffer, LocalBuffer):
        return buffer.contents()
    return np.int64(buffer.changes) if isinstance(buffer, Region) else None


def is_same(old: Any, new: Any, mask: Mask = None) -> bool:
    """Return whether two values, masks or dictionaries of them hold the same bits for every thread in `mask`."""
    if old is new:
        return True
    if type(old) is not dict and type(new) is not dict and old is not None and new is not None:
        is_one_size = old.dtype.itemsize == new.dtype.itemsize
        return is_one_size and not both(mask, bits_of(old) != bits_of(new)).any()
    return type(old) is type(new) and old.keys() == new.keys() and all(is_same(old[key], new[key], mask) for key in old)


def report_endless(machine: Machine, mask: Mask, line: int, awaited: Iterable[Region] = ()) -> NoReturn:
    """End the launch with a finding, unless a block that is not running could yet write to one of `awaited`."""
    launch = machine.launch
    batch = machine.batch
    names = sorted(region.name for region in awaited if region.space == "global")
    if names and batch.first + batch.blocks < launch.blocks:
        need = Need("run all blocks at once", launch.name)
        if need not in machine.options.needs and launch.blocks * launch.threads <= _MOST_THREADS_AT_ONCE:
            raise StartAgain(need)
        raise WaitsForOtherBlocks(
            f"The loop at line {line} waits for a change to {names[0]}, which only a block that is not running could "
            f"make. The simulator runs up to {_MOST_THREADS_AT_ONCE:,} threads at once: use a smaller grid, and run "
            "all of its blocks. A GPU, too, can hang when a block waits for one that has not started."
        )
    text = (
        "is in a loop that cannot end: nothing changes what its condition depends on, so a larger max_steps= would "
        "not help. Check the condition, and that each iteration moves towards it."
    )
    machine.reporter.add("step-limit", line, batch.first_of(mask), text)
    raise StopLaunch
