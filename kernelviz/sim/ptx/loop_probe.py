"""Say what each value in a PTX loop is computed from, so that `flow/endless.py` can prove that the loop cannot end."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from kernelviz.sim.flow.endless import CONTROL, LoopProbe, is_same
from kernelviz.sim.flow.groups import Group
from kernelviz.sim.machine.poison import plain
from kernelviz.sim.ptx import addresses
from kernelviz.sim.ptx.decoder import PtxRoutine, parts_of_call
from kernelviz.sim.ptx.flow import reads_and_writes
from kernelviz.sim.ptx.read.parser import Instruction, Literal, names_in
from kernelviz.sim.ptx.steps import StepContext


class PtxLoopProbe(LoopProbe[PtxRoutine]):
    """A probe that names a register by its routine and its name, and a buffer by the number of its address range."""

    def __init__(
        self, groups: Sequence[Group[PtxRoutine]], context: StepContext, routine: Callable[[str], PtxRoutine]
    ) -> None:
        super().__init__(groups, context.memory.ranges)
        self._context = context
        self._routine = routine
        self._noted: set[object] = set()

    def _run_steps(self, group: Group[PtxRoutine]) -> None:
        frame = group.frames[-1]
        block = frame.block
        routine = frame.routine
        if block not in self._noted:
            self._noted.add(block)
            for instruction in routine.flow.blocks[block.number].all_instructions:
                self._note_instruction(routine, instruction)
        for position, step in enumerate(block.steps):
            for instruction, slot in routine.pointers[block.number].get(position, ()):
                numbers = plain(frame.registers[slot]).view(np.int64) >> addresses.RANGE_BITS
                for number in np.unique(numbers).tolist() if numbers.min() != numbers.max() else [numbers.item(0)]:
                    self._note_access(routine, instruction, number)
            step(frame.registers, self._context)

    def _live_registers(self, routine: PtxRoutine, block_number: int) -> Iterable[tuple[Hashable, int]]:
        return (((routine, name), slot) for name, slot in routine.registers.live_at(block_number))

    def _note_instruction(self, routine: PtxRoutine, instruction: Instruction) -> None:
        reads, writes = _registers_of(routine, instruction)
        if instruction.opcode == "call":
            self._note_call(routine, instruction)
        elif instruction.opcode in ("bra", "brx"):
            self._note(CONTROL, reads)
        elif not _is_always_the_same(instruction):
            for name in writes:
                self._note(name, reads)

    def _note_call(self, routine: PtxRoutine, call: Instruction) -> None:
        results, target, arguments = parts_of_call(call)
        functions = routine.image.module.functions
        if target in routine.registers:  # a pointer, to any function
            self._note(CONTROL, _registers_of(routine, call)[0])
            callees = list(functions)
        else:
            callees = [target] if target in functions else []
        for callee in map(self._routine, callees):
            for parameter, argument in zip(callee.function.parameters, arguments, strict=False):
                self._note((callee, parameter.name), [(routine, argument)])
            for name in results:
                self._note((routine, name), [(callee, result.name) for result in callee.function.results])

    def _note_access(self, routine: PtxRoutine, instruction: Instruction, number: int) -> None:
        if (id(instruction), number) in self._noted:
            return
        self._noted.add((id(instruction), number))
        reads, writes = _registers_of(routine, instruction)
        for name in writes:
            self._note(name, [number])
        if instruction.opcode not in ("ld", "ldu"):
            self._note(number, reads)
        if instruction.opcode == "cp":
            self._note(number, self._buffers)
        if instruction.opcode == "atom" or {"volatile", "relaxed", "acquire"}.intersection(instruction.modifiers):
            self._signalling.add(number)


def _registers_of(routine: PtxRoutine, instruction: Instruction) -> tuple[list[Hashable], list[Hashable]]:
    """Return the probe's names of the registers that `instruction` reads, and of those that it writes."""
    reads, writes = reads_and_writes(instruction)
    return [(routine, name) for name in reads], [(routine, name) for name in writes]


def recurses_for_ever(group: Group[PtxRoutine]) -> bool:
    """Return whether the running function always calls itself, or has called itself with its own arguments."""
    frame = group.frames[-1]
    routine = frame.routine
    flow = routine.flow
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
    """Return whether `instruction` tests if an unsigned integer is at least 0, as a loop that counts down may do."""
    return (
        instruction.opcode == "setp"
        and instruction.modifiers[0] in ("ge", "lt", "hs", "lo")
        and instruction.modifiers[-1].startswith("u")
        and instruction.operands[2:] == [Literal("0")]
    )
