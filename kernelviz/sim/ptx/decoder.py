"""Decode a PTX function into blocks of steps, with what the scheduler must know about each block's end."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

from kernelviz.sim.flow.graph import CallSite
from kernelviz.sim.flow.undefined_branches import Controlled
from kernelviz.sim.machine.pace import ACCESS_STEPS
from kernelviz.sim.machine.widening import Widening
from kernelviz.sim.ptx.collectives import decode_collective
from kernelviz.sim.ptx.flow import BARRIERS, WARP_CALLS, Block, Flow, reads_and_writes
from kernelviz.sim.ptx.frame_layout import FrameLayout
from kernelviz.sim.ptx.image import Image
from kernelviz.sim.ptx.instructions.semantics import PRED, S32, S64, Modifiers, Unsupported
from kernelviz.sim.ptx.read.parser import Address, Instruction, names_in
from kernelviz.sim.ptx.read.uses import Uses, bit_field_clears, outer_pointer
from kernelviz.sim.ptx.read.wide_shared import merge_shared_accesses
from kernelviz.sim.ptx.registers import Registers
from kernelviz.sim.ptx.steps import Pointers, StepContext, StepWriter
from kernelviz.sim.ptx.tensor_steps import TENSOR_OPCODES, TensorStepWriter
from kernelviz.sim.ptx.widened_steps import WidenedStepWriter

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


class Branch(NamedTuple):
    """What a branch decides, as far as its code can tell."""

    controlled: Controlled
    local_variables: set[int]  # those that it may assign
    pointers: list[int]  # the slots that it stores through: an effect, unless they point to the thread's own memory


def routine_of(image: Image, name: str) -> PtxRoutine:
    """Return the function called `name`, which is decoded once for each image."""
    if name not in image.decoded:
        image.decoded[name] = PtxRoutine(image, name)
    routine = image.decoded[name]
    assert isinstance(routine, PtxRoutine)
    return routine


class PtxRoutine:
    """A PTX function whose basic blocks have been decoded into steps."""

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
        self.live_slots = self.registers.live_slots
        self.call_results: dict[int, list[str]] = {}  # by the number of the block that ends in the call
        self.pointers = [self._decode(block, writer) for block in self.flow.blocks]
        self.branch_at = functools.cache(self._branch_at)

    def first_use(self, register: str) -> tuple[int, str | None]:
        """Return the line that first uses `register`, and the name of its variable if that is known."""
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

    def _decode(self, block: Block, writer: StepWriter) -> Pointers:
        """Fill in the steps and the ending of `block`, and return the addresses that its steps use."""
        self.registers.place_temporaries(block)
        block.cost = 1 + sum(map(self._cost, block.all_instructions))
        block.line = (block.end and block.end.line) or block.line
        writer.steps = block.steps
        writer.pointers = {}
        clears_field = bit_field_clears(block.instructions)
        for instruction in block.all_instructions:
            try:
                if instruction is block.end:
                    self._decode_end(instruction, block, writer)
                else:
                    writer.write(instruction)
                    if id(instruction) in clears_field:
                        writer.make_defined(str(instruction.operands[0]))
            except Unsupported as lack:
                # It is an error only if a thread gets there.
                block.steps.append(functools.partial(_refuse, instruction, " ".join(lack.args)))
        return writer.pointers

    def _decode_end(self, end: Instruction, block: Block, writer: StepWriter) -> None:
        if end.opcode == "bra":
            block.ending = "branch"
            block.condition = writer.source(str(end.guard).lstrip("!"), PRED)
            if str(end.guard).startswith("!"):
                block.successors.reverse()
        elif end.opcode == "brx":
            block.ending = "switch"
            block.condition = writer.source(end.operands[0], S32)
        elif end.opcode == "call":
            results, callee, arguments = parts_of_call(end)
            target = writer.source(callee, S64) if callee in self.registers else callee
            given, returned = ([self.registers[name] for name in names] for names in (arguments, results))
            self.call_results[block.number] = results
            block.ending = "call"
            block.call = CallSite(target, given, returned)
        elif end.opcode in (*WARP_CALLS, *BARRIERS):
            block.collective = decode_collective(Modifiers(end), writer, self.registers)
            block.ending = "collective"
        else:
            block.ending = "return" if end.opcode == "ret" else "exit" if end.opcode == "exit" else "trap"

    def _cost(self, instruction: Instruction) -> int:
        if instruction.opcode in ("mov", "param") or any(name.startswith("param") for name in instruction.modifiers):
            return 0
        if instruction.opcode in ("ld", "st") and self._is_local(instruction):
            return 2
        return _ACCESSES_IN.get(instruction.opcode, 0) * ACCESS_STEPS or 1

    def _is_local(self, access: Instruction) -> bool:
        address = next(operand for operand in access.operands if isinstance(operand, Address))
        return self.layout.locate(*address) is not None or address.base in self.layout.pointing_to

    def _branch_at(self, number: int) -> Branch:
        join, blocks = self.flow.controlled_by(self.flow.blocks[number])
        instructions = [instruction for block in blocks for instruction in block.all_instructions]
        written = {name for instruction in instructions for name in reads_and_writes(instruction)[1]}
        stored = {self.layout.stored_variable(i) for i in instructions if i.opcode == "st"}
        pointers = [outer_pointer(i, instructions) for i in instructions if self.has_effect(i, {self})]
        slots = [self.registers[name] for name in pointers if name and name in self.registers.types]
        variables = {n for n in stored if n is not None}
        effects = {b for b in blocks if any(self.has_effect(i, {self}) for i in b.all_instructions)}
        only_tests = not variables and all(
            self.registers.types.get(name) == "pred" for name in written if self.registers.is_live(name, join)
        )
        way_in = None
        successors = self.flow.blocks[number].successors
        is_simple = len(successors) == 2 and not any(block.ending == "latch" for block in blocks)
        if is_simple and (effects or only_tests) and join in successors:
            arm = next((block for block in successors if block is not join), None)
            if arm and self.flow.can_reach(arm, join, avoiding=effects):
                way_in = arm is successors[0]
        controlled = Controlled(
            join.number,
            has_effects=len(slots) < len(pointers),
            slots=self.registers.lasting(written),
            way_in=way_in,
            effects={block.number for block in effects},
        )
        return Branch(controlled, variables, slots)

    def has_effect(self, instruction: Instruction, seen: set[PtxRoutine]) -> bool:
        """Return whether other threads could notice the instruction. `seen` has the callees already searched."""
        if instruction.opcode == "st":
            is_own = any(name.startswith(("param", "local")) for name in instruction.modifiers)
            return not is_own and self.layout.stored_variable(instruction) is None
        if instruction.opcode == "call" and (name := parts_of_call(instruction)[1]) in self.image.module.functions:
            if (callee := routine_of(self.image, name)) in seen:
                return False
            seen.add(callee)
            return any(callee.has_effect(inner, seen) for inner in callee.function.body.instructions)
        return instruction.opcode in ("atom", "red", "cp", *TENSOR_OPCODES, *WARP_CALLS, *BARRIERS)


def parts_of_call(call: Instruction) -> tuple[list[str], str, list[str]]:
    """Return the names of the results, of the callee and of the arguments of a `call` instruction."""
    operands = call.operands if isinstance(call.operands[0], list) else [[], *call.operands]
    arguments = operands[2] if len(operands) > 2 and isinstance(operands[2], list) else []
    return names_in(operands[0]), str(operands[1]), names_in(arguments)


def _refuse(instruction: Instruction, operand: str, _registers: list[Any], engine: StepContext) -> None:
    what = f"the PTX register {operand}" if operand.startswith("%") else f"the PTX instruction {instruction.name}"
    raise engine.cannot_run(what, instruction.line)
