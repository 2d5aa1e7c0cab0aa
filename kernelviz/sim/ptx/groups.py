"""Threads at one place in the code. Each group has its own registers, so nothing is masked until two meet."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from kernelviz.sim.machine import poison
from kernelviz.sim.machine.lanes import Lanes, Mask

if TYPE_CHECKING:
    from kernelviz.sim.ptx.decoder import DecodedBlock, Routine

Position = tuple[int, ...]


@dataclass(slots=True)
class Frame:
    routine: Routine
    block: DecodedBlock
    registers: list[Any]
    first_local: int  # the address range of its first local variable
    line: int  # the user's line that led to this call
    prefix: Position  # where its callers are
    arguments: Sequence[Any]


@dataclass(slots=True, eq=False)
class Group:
    frames: list[Frame]
    mask: Mask
    polls: int = 0  # iterations of a loop that only waited on memory
    is_yielding: bool = False

    @property
    def position(self) -> Position:
        frame = self.frames[-1]
        return (*frame.prefix, frame.block.number)

    def part(self, mask: Mask) -> Group:
        return Group([replace(frame, registers=list(frame.registers)) for frame in self.frames], mask, self.polls)

    def absorb(self, other: Group) -> None:
        """Take in a group at the same position."""
        for frame, theirs in zip(self.frames, other.frames, strict=True):
            block = frame.block if frame is self.frames[-1] else frame.block.successors[0]
            for slot in block.live_slots:
                frame.registers[slot] = merged(other.mask, theirs.registers[slot], frame.registers[slot])
        self.mask = self.mask | other.mask
        self.is_yielding &= other.is_yielding


def line_of(group: Group) -> int:
    frame = group.frames[-1]
    return frame.block.line or frame.line


def divided(groups: list[Group], held: Mask) -> tuple[list[Group], list[Group]]:
    """The parts of `groups` outside `held`, and the parts inside it."""
    free: list[Group] = []
    kept: list[Group] = []
    for group in groups:
        going = group.mask & ~held
        staying = group.mask & held
        if going.any() and staying.any():
            free.append(group.part(going))
            group.mask = staying
        (kept if staying.any() else free).append(group)
    return free, kept


def merged(mask: Mask, theirs: Any, ours: Any) -> Lanes:
    if theirs is ours or theirs is None:
        return ours
    if ours is None:
        return theirs
    if type(ours) is dict:  # a parameter's fields
        return {offset: merged(mask, theirs.get(offset), ours.get(offset)) for offset in {**ours, **theirs}}
    if theirs.dtype != ours.dtype:
        theirs = theirs.view(ours.dtype)
    if type(ours) is type(theirs) and getattr(ours, "ndim", 1) == 0 and ours.tobytes() == theirs.tobytes():
        return ours
    return poison.select(mask, theirs, ours)
