"""Show that a loop in PTX cannot end, by following a stretch of its iterations instruction by instruction."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np

from kernelviz.sim.flow.endless import contents_of, is_same, with_all_sources
from kernelviz.sim.machine.local import LocalBuffer
from kernelviz.sim.machine.memory import Region
from kernelviz.sim.machine.poison import plain
from kernelviz.sim.ptx import addresses
from kernelviz.sim.ptx.decoder import DecodedBlock, Routine
from kernelviz.sim.ptx.flow import reads_and_writes
from kernelviz.sim.ptx.groups import Group, Position, line_of
from kernelviz.sim.ptx.parser import Instruction, Literal, names_in

if TYPE_CHECKING:
    from kernelviz.sim.ptx.engine import PtxEngine

_BRANCHES = "the branches"


class LoopProbe:
    """Notes what each value that is computed depends on, and compares the threads' state with that at its start.

    A register is known by its routine and its name, and a buffer by its range number.
    """

    def __init__(self, engine: PtxEngine, group: Group, until_steps: int) -> None:
        self._engine = engine
        self.until_steps = until_steps
        self._position = group.position
        self._groups = {other.position: other.part(other.mask) for other in (group, *engine.others)}
        ranges = engine.memory.ranges.items()
        self._memory = {n: contents_of(buffer) for n, buffer in ranges if isinstance(buffer, Region | LocalBuffer)}
        self._sources: dict[object, set[object]] = defaultdict(set)
        self._steering: set[Any] | None = None
        self._noted: set[object] = set()
        self._signalling: set[int] = set()
        self._visited: set[Position] = set()
        self._outermost: tuple[tuple[int, int], int] = ((len(group.frames) + 1, 0), line_of(group))

    @property
    def line(self) -> int:
        """That of the outermost loop that has come round."""
        return self._outermost[1]

    @property
    def awaited(self) -> list[Region]:
        """The buffers that steer the loop through atomic or volatile accesses."""
        return [region for number, region in self._steering_regions().items() if number in self._signalling]

    def run_block(self, group: Group) -> None:
        frame = group.frames[-1]
        block = frame.block
        routine = frame.routine
        self._visited.add(group.position)
        if block not in self._noted:
            self._note_block(routine, block)
        if block.ending == "latch":
            self._outermost = min(self._outermost, ((len(group.frames), -block.number), line_of(group)))
        for position, step in enumerate(block.steps):
            for instruction, slot in block.pointers.get(position, ()):
                numbers = plain(frame.registers[slot]).view(np.int64) >> addresses.RANGE_BITS
                for number in np.unique(numbers).tolist() if numbers.min() != numbers.max() else [numbers.item(0)]:
                    self._note_access(routine, instruction, number)
            step(frame.registers, self._engine)

    def repeats(self, group: Group) -> bool:
        """Whether all that steers any thread is just as it was when the probe began."""
        if group.position != self._position:
            return False
        groups = {other.position: other for other in (group, *self._engine.others)}
        if groups.keys() != self._groups.keys() or not all(
            self._is_same(g, self._groups[at]) for at, g in groups.items()
        ):
            return False
        buffers = {n: self._engine.memory.ranges.get(n) for n in self._all_steering() if type(n) is int}
        return all(
            is_same(self._memory.get(number), contents_of(buffer))
            for number, buffer in buffers.items()
            if isinstance(buffer, Region | LocalBuffer)
        )

    def may_wait_for(self, ready: list[Position]) -> bool:
        """Whether a thread at one of these places, which has yet to run, could change what steers the loop."""
        return bool(self._steering_regions()) and not self._visited.issuperset(ready)

    def _steering_regions(self) -> dict[int, Region]:
        ranges = self._engine.memory.ranges
        return {n: ranges[n] for n in self._all_steering() if isinstance(ranges.get(n), Region)}

    def _is_same(self, new: Group, old: Group) -> bool:
        steering = self._all_steering()
        for frame, earlier in zip(new.frames, old.frames, strict=True):
            routine = frame.routine
            block = frame.block if frame is new.frames[-1] else frame.block.successors[0]
            for name, slot in routine.registers.live_at(block.number):
                if (routine, name) in steering and not is_same(
                    earlier.registers[slot], frame.registers[slot], new.mask
                ):
                    return False
        return is_same(old.mask, new.mask)

    def _all_steering(self) -> set[Any]:
        if self._steering is None:
            self._steering = with_all_sources([_BRANCHES], self._sources)
        return self._steering

    def _note_block(self, routine: Routine, block: DecodedBlock) -> None:
        self._noted.add(block)
        self._steering = None
        for instruction in routine.flow.blocks[block.number].all_instructions:
            reads, writes = ([(routine, name) for name in names] for names in reads_and_writes(instruction))
            if instruction.opcode == "call":
                self._note_call(routine, block, reads, writes)
            elif instruction.opcode in ("bra", "brx"):
                self._sources[_BRANCHES].update(reads)
            elif not _is_always_the_same(instruction):
                for name in writes:
                    self._sources[name].update(reads)

    def _note_call(self, routine: Routine, block: DecodedBlock, reads: list[Any], writes: list[Any]) -> None:
        assert block.call
        functions = routine.image.module.functions
        if not isinstance(block.call.callee, str):  # through a pointer, to any function
            self._sources[_BRANCHES].update(reads)
            callees = [self._engine.routine(name) for name in functions]
        else:
            callees = [self._engine.routine(block.call.callee)] if block.call.callee in functions else []
        for callee in callees:
            for parameter, argument in zip(callee.function.parameters, block.call.argument_names, strict=False):
                self._sources[callee, parameter.name].add((routine, argument))
            for name in writes:
                self._sources[name].update((callee, result.name) for result in callee.function.results)

    def _note_access(self, routine: Routine, instruction: Instruction, number: int) -> None:
        if (key := (id(instruction), number)) in self._noted:
            return
        self._noted.add(key)
        self._steering = None
        reads, writes = ([(routine, name) for name in names] for names in reads_and_writes(instruction))
        for name in writes:
            self._sources[name].add(number)
        if instruction.opcode not in ("ld", "ldu"):
            self._sources[number].update(reads)
        if instruction.opcode == "cp":
            self._sources[number].update(self._memory)
        if instruction.opcode == "atom" or {"volatile", "relaxed", "acquire"}.intersection(instruction.modifiers):
            self._signalling.add(number)


def has_no_way_out(routine: Routine, latch: int) -> bool:
    """Whether no branch leaves the loop that this block ends."""
    (loop,) = (loop for loop in routine.flow.loops if loop[-1] == latch)
    return all(successor.number in loop for number in loop for successor in routine.flow.blocks[number].successors)


def recurses_for_ever(group: Group) -> bool:
    """Whether the running function cannot return without calling itself, or has done so with its own arguments."""
    frame = group.frames[-1]
    routine = frame.routine
    flow = frame.routine.flow
    calls = {
        b for b in flow.blocks if b.end and b.end.opcode == "call" and routine.function.name in names_in(b.end.operands)
    }
    if not flow.can_reach(flow.blocks[0], flow.exit, avoiding=calls):
        return True
    functions = routine.image.functions_of(routine.function.name)
    instructions = (instruction for function in functions for instruction in function.body.instructions)
    if any(i.opcode in ("ld", "atom") and not i.modifiers[0].startswith("param") for i in instructions):
        return False  # what it reads may yet change
    return any(
        all(is_same(caller.arguments[n], argument) for n, argument in enumerate(frame.arguments))
        for caller in group.frames[:-1]
        if caller.routine is routine
    )


def _is_always_the_same(instruction: Instruction) -> bool:
    """Whether it compares an unsigned integer with 0, as a loop that counts down to 0 or more does by mistake."""
    return (
        instruction.opcode == "setp"
        and instruction.modifiers[0] in ("ge", "lt", "hs", "lo")
        and instruction.modifiers[-1].startswith("u")
        and instruction.operands[2:] == [Literal("0")]
    )
