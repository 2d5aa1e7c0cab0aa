"""A function's basic blocks, in an order that makes divergent threads meet again.

The engine always runs the earliest block that any thread is at. Blocks are in topological order, each loop
is contiguous and ends in a latch, so threads wait for each other at their post-dominator.
"""

from __future__ import annotations

import functools
import operator
import re
from dataclasses import dataclass, field
from functools import cached_property

from kernelviz.sim.ptx.parser import Body, Instruction, names_in

WARP_CALLS = ("shfl", "vote", "match", "redux")
BARRIERS = ("bar", "barrier")
CARRY = "%carry"

_ENDS_BLOCK = ("bra", "brx", "ret", "exit", "trap", "call", *WARP_CALLS, *BARRIERS)
_NO_RESULT = ("st", "cp", "red", "bra", "brx", "nanosleep", "prefetch", "prefetchu")


@dataclass(eq=False)
class Block:
    instructions: list[Instruction] = field(default_factory=list)
    end: Instruction | None = None  # where control may do more than go on to the successor
    successors: list[Block] = field(default_factory=list)  # of a branch: taken, then not taken
    is_latch: bool = False
    line: int = 0
    position: tuple[int, int] = (0, 0)  # line and column of the last statement that starts here
    number: int = 0

    @property
    def all_instructions(self) -> list[Instruction]:
        return [*self.instructions, self.end] if self.end else self.instructions


def reads_and_writes(instruction: Instruction) -> tuple[list[str], list[str]]:
    opcode = instruction.opcode
    operands = instruction.operands
    modifiers = instruction.modifiers
    has_result = opcode not in _NO_RESULT and (opcode not in BARRIERS or "red" in modifiers)
    if opcode in ("call", "wmma"):
        has_result = isinstance(operands[0], list)
    writes = names_in(operands[:1]) if has_result else []
    reads = names_in(operands[1:] if has_result else operands) + names_in(instruction.guard or [])
    if opcode == "st" and any(modifier.startswith("param") for modifier in modifiers):
        writes = names_in(operands[0])
    return reads + [CARRY] * (opcode in ("addc", "subc", "madc")), writes + [CARRY] * ("cc" in modifiers)


class Flow:
    def __init__(self, body: Body) -> None:
        self.exit = Block(end=Instruction("ret", (), [], 0))
        self.blocks = _in_meeting_order(_split_into_blocks(body, self.exit), self.exit)
        for number, block in enumerate(self.blocks):
            block.number = number

    def live_in(self, at_exit: list[str]) -> list[set[str]]:
        """For each block, the names whose values are still needed as it starts."""
        needs = []
        defines = []
        for block in self.blocks:
            needed: set[str] = set(at_exit) if block is self.exit else set()
            defined: set[str] = set()
            for reads, writes in map(reads_and_writes, block.all_instructions):
                needed.update(name for name in reads if name not in defined)
                defined.update(writes)
            needs.append(needed)
            defines.append(defined)
        has_grown = True
        while has_grown:
            has_grown = False
            for block in reversed(self.blocks):
                before = len(needs[block.number])
                for successor in block.successors:
                    needs[block.number] |= needs[successor.number] - defines[block.number]
                has_grown |= len(needs[block.number]) > before
        return needs

    def post_dominators(self, block: Block) -> list[Block]:
        """The blocks on every path from `block` to the exit, nearest first."""
        bits = self._post_dominator_bits
        found = [other for other in self.blocks if bits[block.number] >> other.number & 1 and other is not block]
        return sorted(found, key=lambda other: -bits[other.number].bit_count())

    def closing_brace(self, source: str, barrier_line: int) -> int | None:
        """The block that threads pass when they reach the function's `}`. A `return` jumps past it.

        If the barrier is in a function that was inlined as the last statement, it is that function's `}`.
        """
        lines = source.split("\n")
        ends = [block for block in self.blocks if any(s is self.exit or self.only_returns(s) for s in block.successors)]
        inlined = [block for block in ends if barrier_line <= block.position[0] < self.blocks[0].position[0]]
        for block in inlined + sorted(ends, key=lambda block: block.position, reverse=True):
            line, column = block.position
            if 0 < line <= len(lines) and lines[line - 1][column - 1 : column] == "}":
                return block.number
        # A `}` on the line of the last statement has no place of its own. With no `return`, every path comes to it.
        if 0 < barrier_line <= len(lines) and not re.search(r"\breturn\s*+;", source):
            return next((block.number for block in reversed(self.blocks) if self.only_returns(block)), None)
        return None

    def only_returns(self, block: Block) -> bool:
        return not block.all_instructions and block.successors == [self.exit]

    def controlled_by(self, branch: Block) -> tuple[Block, list[Block]]:
        """Where a branch's paths meet, and the blocks before that."""
        join = next(iter(self.post_dominators(branch)), self.exit)
        seen = {join: None}
        pending = list(branch.successors)
        while pending:
            if (block := pending.pop()) not in seen:
                seen[block] = None
                pending += block.successors
        return join, list(seen)[1:]

    def can_reach(self, start: Block, goal: Block, avoiding: set[Block]) -> bool:
        """Whether some path leads from `start` to `goal` through none of `avoiding`."""
        seen = set(avoiding)
        pending = [start]
        while pending:
            if (block := pending.pop()) is goal:
                return True
            if block not in seen:
                seen.add(block)
                pending += block.successors
        return False

    @cached_property
    def loops(self) -> list[range]:
        """The numbers of each loop's blocks."""
        return [range(block.successors[0].number, block.number + 1) for block in self.blocks if block.is_latch]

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


def _split_into_blocks(body: Body, exit_block: Block) -> Block:
    entry = current = Block()
    labelled: dict[str, Block] = {}
    targets = {str(i.operands[0]) for i in body.instructions if i.opcode == "bra"}.union(*body.jump_tables.values())

    def continue_in(block: Block) -> None:
        nonlocal current
        current.successors.append(block)
        current = block

    for instruction in body.instructions:
        opcode = instruction.opcode
        operands = instruction.operands
        if opcode == "label":
            if operands[0] in targets:  # the others only mark places for a debugger
                continue_in(labelled.setdefault(str(operands[0]), Block()))
            continue
        current.line = instruction.line or current.line
        if instruction.column:
            current.position = instruction.line, instruction.column
        after = None
        if instruction.guard and opcode != "bra":  # a guarded instruction is a branch round it
            guard = instruction.guard[1:] if instruction.guard[0] == "!" else f"!{instruction.guard}"
            current.end = Instruction("bra", (), [], instruction.line, guard)
            after = Block()
            current.successors.append(after)
            continue_in(Block(line=instruction.line))
        if opcode not in _ENDS_BLOCK:
            current.instructions.append(instruction)
        elif opcode in ("bra", "brx"):
            labels = body.jump_tables[str(operands[1])] if opcode == "brx" else [str(operands[0])]
            current.successors += [labelled.setdefault(label, Block()) for label in labels]
            current.end = instruction if instruction.guard or opcode == "brx" else None
            if instruction.guard:
                continue_in(Block())
            else:
                current = Block()
        elif opcode in ("ret", "exit", "trap"):
            current.end = None if opcode == "ret" else instruction
            current.successors.append(exit_block)
            current = Block()
        else:
            current.end = instruction
            continue_in(Block())
        if after:
            continue_in(after)
    current.successors.append(exit_block)
    return entry


def _reverse_postorder(entry: Block) -> list[Block]:
    order = []
    seen = {entry}
    stack = [(entry, iter(entry.successors))]
    while stack:
        successors = stack[-1][1]
        if (successor := next((s for s in successors if s not in seen), None)) is None:
            order.append(stack.pop()[0])
        else:
            seen.add(successor)
            stack.append((successor, iter(successor.successors)))
    return order[::-1]


def _in_meeting_order(entry: Block, exit_block: Block) -> list[Block]:
    order = _reverse_postorder(entry)
    rank = {block: position for position, block in enumerate(order)}
    predecessors: dict[Block, list[Block]] = {block: [] for block in order}
    for block in order:
        for successor in block.successors:
            predecessors[successor].append(block)

    enclosing: dict[Block, list[int]] = {block: [] for block in order}  # the ranks of loop headers, outermost first
    keys: dict[Block, list[int]] = {}
    for header in order:
        if not (tails := [block for block in predecessors[header] if rank[block] >= rank[header]]):
            continue
        members = {header}
        pending = list(tails)
        while pending:
            if (block := pending.pop()) not in members and rank[block] > rank[header]:
                members.add(block)
                pending += predecessors[block]
        for block in members:
            enclosing[block].append(rank[header])
        lines = [block.line for block in (header, *tails) if block.line]
        latch = Block(successors=[header], is_latch=True, line=min(lines, default=0))
        keys[latch] = [*enclosing[header], len(order)]
        for tail in tails:
            tail.successors = [latch if successor is header else successor for successor in tail.successors]
    keys.update({block: [*enclosing[block], rank[block]] for block in order})
    keys[exit_block] = [len(order)]
    return sorted(keys, key=keys.__getitem__)
