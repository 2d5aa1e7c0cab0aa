"""Checks that no memory access makes: an index against its axis, and an integer divisor against zero.

Each becomes a `check` instruction, which is ours and not PTX's, in the unoptimised build.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from kernelviz.sim.ptx.flow import reads_and_writes
from kernelviz.sim.ptx.instructions.semantics import integer_literal
from kernelviz.sim.ptx.read.parser import Address, Body, Instruction, Literal, Operand, names_in

# The mangled name of `kernelviz_index<axis, is_inside, ...>`, from `cuda/compile/subscripts.h`.
_MARKER = re.compile(r"_Z\d+kernelviz_indexILi(\d+)ELb([01])E")
_ADDRESS_ARITHMETIC = ("mov", "cvt", "shl", "mul", "mad", "add", "sub", "div")
# Our printed CUDA has these for Python's `//` and `%`. A division by zero belongs to the line that calls one.
_DIVISION_HELPER = re.compile(r"_Z9floor_(?:div|mod)")


def add_checks(function: str, body: Body) -> None:
    """Put `check` instructions in place of the calls that mark subscripts, and before integer divisions."""
    instructions, marks = _without_marker_calls(body.instructions)
    after = _subscript_checks(instructions, marks) if marks else {}
    body.instructions = []
    for instruction in instructions:
        if _may_divide_by_zero(instruction):
            modifiers = ("divisor", instruction.modifiers[-1])
            operands = ["_", instruction.operands[2]]
            line = 0 if _DIVISION_HELPER.match(function) else instruction.line
            body.instructions.append(Instruction("check", modifiers, operands, line, instruction.guard))
        body.instructions += [instruction, *after.get(id(instruction), ())]


def _may_divide_by_zero(instruction: Instruction) -> bool:
    if instruction.opcode not in ("div", "rem") or instruction.modifiers[-1][0] not in "su":
        return False
    divisor = instruction.operands[2]
    return not isinstance(divisor, Literal) or integer_literal(divisor.text) == 0


# A `mov` of an index, and the operands of its check: the extent, the axis, and whether the array is a struct's member.
_MarkedIndex = tuple[Instruction, list[Operand]]


def _without_marker_calls(instructions: list[Instruction]) -> tuple[list[Instruction], list[_MarkedIndex]]:
    """Return the instructions with a `mov` in place of each call of a marker, and the indices that were marked."""
    calls = [
        i for i in instructions if i.opcode == "call" and len(i.operands) == 3 and _MARKER.match(str(i.operands[1]))
    ]
    if not calls:
        return instructions, []
    uses: dict[str, list[Instruction]] = defaultdict(list)  # of each parameter: its declaration, and what follows
    for instruction in instructions:
        if instruction.opcode == "param" or "param" in instruction.modifiers:
            for name in names_in(instruction.operands):
                uses[name].append(instruction)
    replaced: dict[int, Instruction | None] = {}
    marks: list[_MarkedIndex] = []
    for call in calls:
        groups = [uses[name] for name in names_in([call.operands[0], call.operands[2]])]
        if any(len(group) != 2 or len(group[1].modifiers) != 2 for group in groups):
            continue  # the index is an object, for an `operator[]`
        (_, result), *arguments = groups
        index, *extent = (store.operands[1] for _, store in arguments)
        if result.modifiers[-1][1:] != arguments[0][1].modifiers[-1][1:]:
            continue  # it is narrower than a parameter
        replaced |= dict.fromkeys(map(id, (call, *(instruction for group in groups for instruction in group))))
        move = Instruction("mov", (f"b{result.modifiers[-1][1:]}",), [result.operands[0], index], call.line)
        replaced[id(result)] = move
        if extent and (marker := _MARKER.match(str(call.operands[1]))):
            marks.append((move, [*extent, Literal(marker[1]), Literal(marker[2])]))
    return [kept for i in instructions if (kept := replaced.get(id(i), i))], marks


def _subscript_checks(instructions: list[Instruction], marks: Sequence[_MarkedIndex]) -> dict[int, list[Instruction]]:
    """Return the `check` of each marked index, by the id of the instruction that completes its address."""
    users: dict[str, list[Instruction]] = defaultdict(list)
    times_written: Counter[str] = Counter()
    for instruction in instructions:
        reads, writes = reads_and_writes(instruction)
        times_written.update(writes)
        for name in reads:
            users[name].append(instruction)

    checks: dict[int, list[Instruction]] = defaultdict(list)
    for move, limits in marks:
        last = move
        while len(following := users[str(last.operands[0])]) == 1:
            (user,) = following
            if user.opcode not in _ADDRESS_ARITHMETIC or times_written[str(user.operands[0])] != 1:
                break
            last = user
        address = str(last.operands[0])
        line = following[0].line if following else last.line
        # An address that goes elsewhere, as a reference does, is left as it is.
        is_dropped = all(user.line == line and _is_accessed(address, user) for user in following)
        operands = [address if is_dropped else "_", address, move.operands[0], *limits]
        checks[id(last)].append(Instruction("check", ("subscript",), operands, line))
    return checks


def _is_accessed(address: str, instruction: Instruction) -> bool:
    return any(isinstance(operand, Address) and operand.base == address for operand in instruction.operands)
