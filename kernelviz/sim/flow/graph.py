"""Basic blocks, and the control-flow graph of one function. Both front ends give their code to the scheduler so.

A front end numbers the blocks of a function so that every edge leads to a higher number, except the edge from the
last block of a loop (its latch) back to the first. The scheduler always runs the lowest-numbered block that any thread
has reached, so divergent threads reconverge where their paths meet.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, Literal, NamedTuple, Protocol, Self, TypeVar

from kernelviz.ir.calls import BlockGroup
from kernelviz.sim.machine.poison import RegisterValue

# What happens after a block's steps. "return" leaves a function, and "exit" ends the thread.
Ending = Literal["next", "branch", "switch", "latch", "collective", "call", "return", "exit", "trap"]

# The values of one call of a function. A slot is a position in this list.
Registers = list[Any]

# It takes the machine, the member mask, the threads, the line and the operands, and returns the results.
RunCollective = Callable[..., Sequence[RegisterValue]]


class Collective(NamedTuple):
    """A call that threads make together: a block's barrier, or a warp's shuffle, vote or `__syncwarp`."""

    name: str  # as CUDA calls it
    run: RunCollective
    members: int | None = None  # the slot of the member mask, or None if the whole block takes part
    sources: tuple[int, ...] = ()
    results: tuple[int, ...] = ()
    value_bytes: int = 4  # two calls in different places pair up only if this and the name agree


SYNCTHREADS = Collective("__syncthreads", lambda *_: ())


class BarrierHalf(NamedTuple):
    """One half of the barrier of a cluster or of the grid. A thread first arrives, and later waits."""

    scope: BlockGroup
    half: Literal["arrive", "wait"]
    releases: bool = True  # whether arriving makes the thread's earlier accesses visible
    stands_for_block: bool = False  # whether one thread does it for its block, between two `__syncthreads()`


class CallSite(NamedTuple):
    """A call of a device function, with the slots of its arguments and of its results."""

    callee: Any  # only the front end knows what this means
    arguments: list[int]
    results: list[int]


@dataclass(eq=False)
class BasicBlock:
    """Steps that run one after another, and what happens after them."""

    number: int = 0
    line: int = 0
    steps: list[Callable[[Registers, Any], object]] = field(default_factory=list)  # each takes the scheduler too
    cost: int = 0  # the work that running the block counts as
    ending: Ending = "next"
    # A branch has two: where its condition holds, and where it does not. So has a latch that tests its loop's end.
    successors: list[Self] = field(default_factory=list)
    condition: int = 0  # the slot that chooses among the successors
    collective: Collective | BarrierHalf | None = None
    call: CallSite | None = None
    may_be_endless: bool = True  # False for the latch of a loop that counts to a fixed end


Block = TypeVar("Block", bound=BasicBlock)
Name = TypeVar("Name")


class ControlFlowGraph(Generic[Block]):
    """The basic blocks of one function, in order. The first is its entry, and the last is its only exit."""

    def __init__(self, blocks: list[Block]) -> None:
        self.blocks = blocks
        self.exit = blocks[-1]
        for number, block in enumerate(blocks):
            block.number = number

    @cached_property
    def loops(self) -> list[range]:
        """The numbers of each loop's blocks."""
        latches = (block for block in self.blocks if block.ending == "latch")
        return [range(latch.successors[0].number, latch.number + 1) for latch in latches]

    def can_leave_loop(self, latch: int) -> bool:
        """Return whether any edge leaves the loop that ends with the block numbered `latch`."""
        (loop,) = (loop for loop in self.loops if loop[-1] == latch)
        return any(successor.number not in loop for number in loop for successor in self.blocks[number].successors)

    def only_returns(self, block: Block) -> bool:
        """Return whether `block` does nothing but leave the function."""
        return not block.steps and block.ending in ("next", "exit") and block.successors == [self.exit]

    def can_reach(self, start: Block, goal: Block, avoiding: set[Block]) -> bool:
        """Return whether some path leads from `start` to `goal` through none of the blocks in `avoiding`."""
        seen = set(avoiding)
        pending = [start]
        while pending:
            block = pending.pop()
            if block is goal:
                return True
            if block not in seen:
                seen.add(block)
                pending += block.successors
        return False

    def post_dominators(self, block: Block) -> list[Block]:
        """Return the blocks that are on every path from `block` to the exit, nearest first."""
        bits = self._post_dominator_bits
        found = [other for other in self.blocks if bits[block.number] >> other.number & 1 and other is not block]
        return sorted(found, key=lambda other: -bits[other.number].bit_count())

    def controlled_by(self, branch: Block) -> tuple[Block, list[Block]]:
        """Return the block where the paths from `branch` meet, and the blocks on the way there."""
        join = next(iter(self.post_dominators(branch)), self.exit)
        seen = {join: None}
        pending = list(branch.successors)
        while pending:
            block = pending.pop()
            if block not in seen:
                seen[block] = None
                pending += block.successors
        return join, list(seen)[1:]

    def live_in(self, reads: Sequence[set[Name]], writes: Sequence[set[Name]]) -> list[set[Name]]:
        """Return, for each block, the registers whose values are still needed when it starts.

        `reads` has the registers that each block reads before it writes them, and `writes` those that it writes.
        """
        live = [set(names) for names in reads]
        has_grown = True
        while has_grown:
            has_grown = False
            for block in reversed(self.blocks):
                before = len(live[block.number])
                for successor in block.successors:
                    live[block.number] |= live[successor.number] - writes[block.number]
                has_grown |= len(live[block.number]) > before
        return live

    @cached_property
    def _post_dominator_bits(self) -> list[int]:
        everything = (1 << len(self.blocks)) - 1
        bits = [everything] * len(self.blocks)
        before: list[int] = []
        while bits != before:
            before = list(bits)
            for block in reversed(self.blocks):
                shared = functools.reduce(operator.and_, (bits[s.number] for s in block.successors), everything)
                bits[block.number] = (shared if block.successors else 0) | 1 << block.number
        return [0 if found == everything and n else found for n, found in enumerate(bits)]  # an endless loop has none


class Routine(Protocol):
    """A kernel or a device function, as a front end has prepared it for the scheduler."""

    number: int  # unique among the routines of a launch
    parameter_slots: list[int]
    result_slots: list[int]

    @property
    def flow(self) -> ControlFlowGraph[Any]: ...

    @property
    def live_slots(self) -> Sequence[Sequence[int]]:
        """For each block, the slots whose values are still needed when it starts."""
