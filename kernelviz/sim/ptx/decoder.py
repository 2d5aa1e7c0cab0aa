"""Decode a PTX function into blocks of steps, with what the engine must know about each block's end."""

from __future__ import annotations

import functools
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from kernelviz.errors import SourceError
from kernelviz.sim.machine.pace import ACCESS_STEPS
from kernelviz.sim.machine.widening import Widening
from kernelviz.sim.ptx.flow import BARRIERS, WARP_CALLS, Block, Flow, reads_and_writes
from kernelviz.sim.ptx.frame_layout import FrameLayout
from kernelviz.sim.ptx.image import Image
from kernelviz.sim.ptx.parser import Address, Instruction, names_in
from kernelviz.sim.ptx.registers import Registers
from kernelviz.sim.ptx.semantics import PRED, S32, S64, Modifiers, Unsupported
from kernelviz.sim.ptx.steps import Pointers, Step, StepWriter
from kernelviz.sim.ptx.store_patterns import bit_field_clears, outer_pointer
from kernelviz.sim.ptx.tensor_steps import TENSOR_OPCODES, TensorStepWriter
from kernelviz.sim.ptx.together import Collective, decode_collective
from kernelviz.sim.ptx.uses import Uses
from kernelviz.sim.ptx.wide_shared import merge_shared_accesses
from kernelviz.sim.ptx.widened_steps import WidenedStepWriter

if TYPE_CHECKING:
    from kernelviz.sim.ptx.engine import PtxEngine

Ending = Literal["next", "latch", "branch", "switch", "call", "return", "exit", "trap", "barrier", "warp"]

# What an instruction costs to simulate, in memory accesses.
_ACCESSES_IN = {
    "ld": 2,
    "st": 4,
    "cp": 6,
    "atom": 10,
    "red": 10,
    **dict.fromkeys(("membar", "fence", *BARRIERS), 2),
    **dict.fromkeys((*WARP_CALLS, *TENSOR_OPCODES), 12),
}


class Call(NamedTuple):
    callee: str | int  # a name, or the slot of a function pointer
    arguments: list[int]
    results: list[int]
    argument_names: list[str]
    result_names: list[str]


class Controlled(NamedTuple):
    """What a branch decides, up to the block where its paths meet."""

    join: int
    has_effects: bool
    slots: list[int]
    local_variables: set[int]
    pointers: list[int]  # slots that it stores through: an effect, unless they point to the thread's own memory
    # If the branch only skips some code, which may itself come to nothing as `a && b` does: the way into that code,
    # and its blocks that have effects.
    way_in: bool | None
    effects: frozenset[int]


@dataclass(eq=False, slots=True)
class DecodedBlock:
    number: int
    line: int
    live_slots: list[int]
    cost: int
    steps: list[Step] = field(default_factory=list)
    pointers: Pointers = field(default_factory=dict)
    successors: list[DecodedBlock] = field(default_factory=list)
    ending: Ending = "next"
    condition: int = 0  # the slot that a branch or switch reads
    call: Call | None = None
    collective: Collective | None = None


def routine_of(image: Image, name: str) -> Routine:
    if name not in image.decoded:
        image.decoded[name] = Routine(image, name)
    routine = image.decoded[name]
    assert isinstance(routine, Routine)
    return routine


class Routine:
    def __init__(self, image: Image, name: str, widening: Widening | None = None) -> None:
        self.image = image
        self.function = image.module.functions[name]
        self.number = image.range_of[name]
        self.flow = Flow(self.function.body)
        if image.is_optimized:
            merge_shared_accesses(self.flow, {n for n, v in image.module.variables.items() if v.space == "shared"})
        self.layout = FrameLayout(self.function, image)
        self.registers = Registers(self.function, self.flow)
        self.parameter_slots = [self.registers[variable.name] for variable in self.function.parameters]
        self.result_slots = [self.registers[variable.name] for variable in self.function.results]
        self.uses = Uses(self.function, self.flow)
        parts = (self.registers, self.layout, image, self.uses)
        writer = WidenedStepWriter(widening, *parts) if widening else TensorStepWriter(*parts)
        self.blocks = [self._decode(block, writer) for block in self.flow.blocks]
        for block, decoded in zip(self.flow.blocks, self.blocks, strict=True):
            decoded.successors = [self.blocks[successor.number] for successor in block.successors]
            if decoded.ending == "branch" and block.end and str(block.end.guard).startswith("!"):
                decoded.successors.reverse()
        self.controlled_by = functools.cache(self._controlled_by)

    def first_use(self, register: str) -> tuple[int, str | None]:
        """The line that first reads a register that was never set, and the variable's name where it is known."""
        names = self.image.debug.register_names(self.function.name)
        copies = {register}
        for block in self.flow.blocks:
            for instruction in block.all_instructions:
                reads, writes = reads_and_writes(instruction)
                if copies.intersection(reads):
                    if instruction.opcode != "mov":
                        return instruction.line, next((names[n] for n in sorted(copies) if n in names), None)
                    copies.update(writes)
        return 0, None

    def _decode(self, block: Block, writer: StepWriter) -> DecodedBlock:
        self.registers.place_temporaries(block)
        cost = 1 + sum(map(self._cost, block.all_instructions))
        line = (block.end and block.end.line) or block.line
        decoded = DecodedBlock(block.number, line, self.registers.live_slots[block.number], cost)
        writer.steps = decoded.steps
        writer.pointers = decoded.pointers
        clears_field = bit_field_clears(block.instructions)
        for instruction in block.all_instructions:
            try:
                if instruction is block.end:
                    self._decode_end(instruction, decoded, writer)
                else:
                    writer.write(instruction)
                    if id(instruction) in clears_field:
                        writer.make_defined(str(instruction.operands[0]))
            except Unsupported as lack:
                # It is an error only if a thread gets there.
                decoded.steps.append(functools.partial(_refuse, instruction, " ".join(lack.args)))
        if block.is_latch:
            decoded.ending = "latch"
        return decoded

    def _decode_end(self, end: Instruction, decoded: DecodedBlock, writer: StepWriter) -> None:
        if end.opcode == "bra":
            decoded.ending = "branch"
            decoded.condition = writer.source(str(end.guard).lstrip("!"), PRED)
        elif end.opcode == "brx":
            decoded.ending = "switch"
            decoded.condition = writer.source(end.operands[0], S32)
        elif end.opcode == "call":
            results, callee, arguments = _parts_of_call(end)
            target = writer.source(callee, S64) if callee in self.registers else callee
            given, returned = ([self.registers[name] for name in names] for names in (arguments, results))
            decoded.ending = "call"
            decoded.call = Call(target, given, returned, arguments, results)
        elif end.opcode in (*WARP_CALLS, *BARRIERS):
            decoded.collective = decode_collective(Modifiers(end), writer, self.registers)
            decoded.ending = "barrier" if decoded.collective.members is None else "warp"
        else:
            decoded.ending = "return" if end.opcode == "ret" else "exit" if end.opcode == "exit" else "trap"

    def _cost(self, instruction: Instruction) -> int:
        if instruction.opcode in ("mov", "param") or any(name.startswith("param") for name in instruction.modifiers):
            return 0
        if instruction.opcode in ("ld", "st") and self._is_local(instruction):
            return 2
        return _ACCESSES_IN.get(instruction.opcode, 0) * ACCESS_STEPS or 1

    def _is_local(self, access: Instruction) -> bool:
        address = next(operand for operand in access.operands if isinstance(operand, Address))
        return self.layout.locate(*address) is not None or address.base in self.layout.pointing_to

    def _controlled_by(self, number: int) -> Controlled:
        join, blocks = self.flow.controlled_by(self.flow.blocks[number])
        instructions = [instruction for block in blocks for instruction in block.all_instructions]
        written = {name for instruction in instructions for name in reads_and_writes(instruction)[1]}
        stored = {self.layout.stored_variable(i) for i in instructions if i.opcode == "st"}
        pointers = [outer_pointer(i, instructions) for i in instructions if self._has_effect(i, {self})]
        slots = [self.registers[name] for name in pointers if name and name in self.registers.types]
        variables = {n for n in stored if n is not None}
        effects = {b for b in blocks if any(self._has_effect(i, {self}) for i in b.all_instructions)}
        only_tests = not variables and all(
            self.registers.types.get(name) == "pred" for name in written if self.registers.is_live(name, join)
        )
        way_in = None
        successors = self.blocks[number].successors
        is_simple = len(successors) == 2 and not any(block.is_latch for block in blocks)
        if is_simple and (effects or only_tests) and self.blocks[join.number] in successors:
            arm = next((block for block in successors if block.number != join.number), None)
            if arm and self.flow.can_reach(self.flow.blocks[arm.number], join, avoiding=effects):
                way_in = arm is successors[0]
        return Controlled(
            join.number,
            len(slots) < len(pointers),
            self.registers.lasting(written),
            variables,
            slots,
            way_in,
            frozenset(block.number for block in effects),
        )

    def _has_effect(self, instruction: Instruction, seen: set[Routine]) -> bool:
        """Whether other threads could notice the instruction."""
        if instruction.opcode == "st":
            is_own = any(name.startswith(("param", "local")) for name in instruction.modifiers)
            return not is_own and self.layout.stored_variable(instruction) is None
        if instruction.opcode == "call" and (name := _parts_of_call(instruction)[1]) in self.image.module.functions:
            if (callee := routine_of(self.image, name)) in seen:
                return False
            seen.add(callee)
            return any(callee._has_effect(inner, seen) for inner in callee.function.body.instructions)
        return instruction.opcode in ("atom", "red", "cp", *TENSOR_OPCODES, *WARP_CALLS, *BARRIERS)


def _parts_of_call(call: Instruction) -> tuple[list[str], str, list[str]]:
    operands = call.operands if isinstance(call.operands[0], list) else [[], *call.operands]
    arguments = operands[2] if len(operands) > 2 and isinstance(operands[2], list) else []
    return names_in(operands[0]), str(operands[1]), names_in(arguments)


def _refuse(instruction: Instruction, operand: str, _registers: list[Any], engine: PtxEngine) -> None:
    what = f"the PTX register {operand}" if re.match("%", operand) else f"the PTX instruction {instruction.name}"
    raise SourceError(engine.cannot_run(what, instruction.line))
