"""Divide a PTX function into basic blocks, and put them in the order that the scheduler needs."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from kernelviz.sim.flow.graph import BasicBlock, ControlFlowGraph
from kernelviz.sim.ptx.read.parser import Body, Instruction, names_in

WARP_CALLS = ("shfl", "vote", "match", "redux")
BARRIERS = ("bar", "barrier")
CARRY = "%carry"
TAKE_CARRY = ("addc", "subc", "madc")

_ENDS_BLOCK = ("bra", "brx", "ret", "exit", "trap", "call", *WARP_CALLS, *BARRIERS)
_NO_RESULT = ("st", "cp", "red", "bra", "brx", "nanosleep", "prefetch", "prefetchu")


@dataclass(eq=False)
class Block(BasicBlock):
    """A basic block with its PTX. The decoder fills in its steps."""

    instructions: list[Instruction] = field(default_factory=list)
    end: Instruction | None = None  # a last instruction that may do more than go on to the successor
    position: tuple[int, int] = (0, 0)  # the line and the column of the last statement that starts here

    @property
    def all_instructions(self) -> list[Instruction]:
        return [*self.instructions, self.end] if self.end else self.instructions


def reads_and_writes(instruction: Instruction) -> tuple[list[str], list[str]]:
    """Return the names of the registers that `instruction` reads, and of those that it writes."""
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
    if opcode in TAKE_CARRY:
        reads.append(CARRY)
    if "cc" in modifiers:
        writes.append(CARRY)
    return reads, writes


class Flow(ControlFlowGraph[Block]):
    """The control-flow graph of a PTX function."""

    def __init__(self, body: Body) -> None:
        exit_block = Block(end=Instruction("ret", (), [], 0))
        super().__init__(_in_reconverging_order(_split_into_blocks(body, exit_block), exit_block))

    def live_registers(self, at_exit: list[str]) -> list[set[str]]:
        """Return, for each block, the names of the registers whose values are still needed when it starts."""
        reads: list[set[str]] = [set() for _ in self.blocks]
        writes: list[set[str]] = [set() for _ in self.blocks]
        reads[self.exit.number].update(at_exit)
        for block in self.blocks:
            for read, written in map(reads_and_writes, block.all_instructions):
                reads[block.number].update(name for name in read if name not in writes[block.number])
                writes[block.number].update(written)
        return self.live_in(reads, writes)

    def closing_brace(self, source: str, barrier_line: int) -> int | None:
        """Return the number of the block that threads pass when they reach the function's `}`.

        A `return` jumps past it. If the barrier is in a function that was inlined as the last statement, it is that
        function's `}`.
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


def _split_into_blocks(body: Body, exit_block: Block) -> Block:
    """Return the entry block. A branch's successors are its target, and then the block after it."""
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
        if instruction.guard and opcode != "bra":  # a guarded instruction is a branch around it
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


def _in_reconverging_order(entry: Block, exit_block: Block) -> list[Block]:
    """Return the blocks in topological order, with each loop's blocks together and ending in a new latch."""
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
        latch = Block(successors=[header], ending="latch", line=min(lines, default=0))
        keys[latch] = [*enclosing[header], len(order)]
        for tail in tails:
            tail.successors = [latch if successor is header else successor for successor in tail.successors]
    keys.update({block: [*enclosing[block], rank[block]] for block in order})
    keys[exit_block] = [len(order)]
    return sorted(keys, key=keys.__getitem__)
