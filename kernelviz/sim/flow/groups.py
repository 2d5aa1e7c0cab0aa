"""Groups: the threads of a batch that are at one place in the code.

Each group has its own registers, so no instruction needs a mask. Registers are merged only where two groups meet.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

from kernelviz.sim.flow.graph import BasicBlock, Collective, Registers, Routine
from kernelviz.sim.machine import poison
from kernelviz.sim.machine.lanes import Lanes, Mask, both

# A place in the code: the block and the callee of each call in progress, and then the current block.
Position = tuple[int, ...]
AnyRoutine = TypeVar("AnyRoutine", bound=Routine)

_MAX_REMEMBERED_SPLITS = 16  # a loop that lets threads out one by one would otherwise keep a mask for each


@dataclass(slots=True)
class Frame(Generic[AnyRoutine]):
    """One call of a routine that has not returned."""

    routine: AnyRoutine
    block: BasicBlock
    registers: Registers
    line: int  # the user's line that led to this call
    prefix: Position  # where its callers are
    arguments: Sequence[Any]
    first_local: int = 0  # in PTX, the address range of its first local variable

    def copy(self) -> Frame[AnyRoutine]:
        registers = list(self.registers)
        return Frame(self.routine, self.block, registers, self.line, self.prefix, self.arguments, self.first_local)


class _Divergence(NamedTuple):
    """A branch that divided a group in two. If both halves meet again whole, they get back the mask that they had."""

    mask: Mask
    outer: _Divergence | None
    depth: int


@dataclass(slots=True, eq=False)
class Group(Generic[AnyRoutine]):
    """The threads in `mask`, which are all at one position."""

    frames: list[Frame[AnyRoutine]]
    mask: Mask
    polls: int = 0  # the iterations in a row in which its loop polled memory
    is_yielding: bool = False  # whether it lets the other groups run first
    split: _Divergence | None = None  # the branch that made it, while it has exactly the threads that took its side

    @property
    def position(self) -> Position:
        frame = self.frames[-1]
        return (*frame.prefix, frame.block.number)

    @property
    def line(self) -> int:
        """The user's line that the group is at. In a library function, it is the line of the call."""
        frame = self.frames[-1]
        return frame.block.line or frame.line

    def part(self, mask: Mask) -> Group[AnyRoutine]:
        """Return a new group of the threads in `mask`, with copies of this one's registers."""
        return Group([frame.copy() for frame in self.frames], mask, self.polls)

    def diverge(self, kept: Mask, others: Mask) -> Group[AnyRoutine]:
        """Keep the threads in `kept`, and return a new group of `others`, which are all the rest."""
        outer = self.split if self.split and self.split.depth < _MAX_REMEMBERED_SPLITS else None
        other = self.part(others)
        self.split = other.split = _Divergence(self.mask, outer, outer.depth + 1 if outer else 1)
        self.mask = kept
        return other

    def absorb(self, other: Group[AnyRoutine], has_run_block: bool = False) -> None:
        """Take in the threads of a group at the same position: at the start of its block, or at the end of it."""
        for frame, theirs in zip(self.frames, other.frames, strict=True):
            registers = frame.registers
            slots = frame.routine.live_slots[self.next_block_of(frame).number]
            if has_run_block and isinstance(collective := frame.block.collective, Collective):
                slots = [*frame.routine.live_slots[frame.block.successors[0].number], *collective.sources]
            for slot in slots:
                if theirs.registers[slot] is not registers[slot]:
                    registers[slot] = merged(other.mask, theirs.registers[slot], registers[slot])
        if self.split and self.split is other.split:
            self.mask, self.split, _ = self.split
        else:
            assert self.mask is not None and other.mask is not None  # two groups share no thread
            self.mask = self.mask | other.mask
            self.split = None
        self.is_yielding &= other.is_yielding

    def next_block_of(self, frame: Frame[AnyRoutine]) -> BasicBlock:
        """Return the block that one of the group's frames runs next. A caller runs it once its call has returned."""
        return frame.block if frame is self.frames[-1] else frame.block.successors[0]

    def advance(self) -> None:
        """Move on to the first successor of the current block."""
        frame = self.frames[-1]
        frame.block = frame.block.successors[0]


def divided(groups: list[Group[Any]], held: Lanes) -> tuple[list[Group[Any]], list[Group[Any]]]:
    """Return the parts of `groups` that are outside the mask `held`, and the parts that are inside it."""
    free = []
    kept: list[Group[Any]] = []
    for group in groups:
        going = both(group.mask, ~held)
        staying = both(group.mask, held)
        if going.any() and staying.any():
            free.append(group.part(going))
            group.mask = staying
            group.split = None
        (kept if staying.any() else free).append(group)
    return free, kept


def merged(mask: Mask, theirs: Any, ours: Any) -> Any:
    """Return a register that holds `theirs` for the threads in `mask`, and `ours` for the others."""
    if theirs is ours or theirs is None:
        return ours
    if ours is None:
        return theirs
    if type(ours) is dict:  # the fields of a PTX parameter
        return {offset: merged(mask, theirs.get(offset), ours.get(offset)) for offset in {**ours, **theirs}}
    if theirs.dtype != ours.dtype:
        theirs = theirs.view(ours.dtype)
    if type(ours) is type(theirs) and getattr(ours, "ndim", 1) == 0 and ours.tobytes() == theirs.tobytes():
        return ours
    return poison.select(mask, theirs, ours)
