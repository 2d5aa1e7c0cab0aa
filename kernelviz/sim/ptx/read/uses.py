"""Find out how a function uses its values, without running it.

The simulator needs this to tell a bug from a harmless pattern. For example, a volatile load whose value ends a loop
is polling a flag, and an atomic whose result is never read does not depend on the order of the threads.
"""

from __future__ import annotations

import typing
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from kernelviz.sim.ptx.flow import Block, Flow, reads_and_writes
from kernelviz.sim.ptx.read.parser import Instruction, Literal, Operand, PtxFunction, integer_literal, names_in

Usage = typing.Literal["unused", "returned", "used"]

_ACCESSES = ("ld", "ldu", "st", "atom", "red", "cp")


class ControlEffect(NamedTuple):
    """The effect of a value on the control flow of its function, and whether the caller receives it too."""

    ends_loop: bool  # it reaches a branch that leaves a loop around the instruction that produced it
    branches: bool  # it reaches the condition of any branch
    is_returned: bool


class DefUse:
    """An index of the instructions that write each register, and of those that read it."""

    def __init__(self, instructions: Iterable[Instruction]) -> None:
        self.readers: dict[str, list[Instruction]] = defaultdict(list)
        self.writers: dict[str, list[Instruction]] = defaultdict(list)
        for instruction in instructions:
            reads, writes = reads_and_writes(instruction)
            for name in reads:
                self.readers[name].append(instruction)
            for name in writes:
                self.writers[name].append(instruction)

    def only_writer(self, register: str | None) -> Instruction | None:
        """Return the instruction that writes a register, or None unless exactly one does."""
        writers = self.writers.get(register or "", ())
        return writers[0] if len(writers) == 1 else None


class Uses:
    """An analysis that traces a function's values forwards to their uses. It ignores the order of instructions."""

    def __init__(self, function: PtxFunction, flow: Flow) -> None:
        self._results = {variable.name for variable in function.results}
        self._flow = flow
        self._fates: dict[tuple[str, ...], Usage] = {}
        self._deciding: dict[tuple[tuple[str, ...], int], ControlEffect] = {}

    def usage_of(self, names: Iterable[str]) -> Usage:
        """Return whether the values in these registers are used, only returned, or neither. A copy is not a use."""
        key = tuple(names)
        if key not in self._fates:
            usage: Usage = "unused"
            for user in self._users(key):
                if user.opcode not in ("mov", "cvt") and not _moves_parameter(user):
                    usage = "used"
                    break
                if self._sets_result(user):
                    usage = "returned"
            self._fates[key] = usage
        return self._fates[key]

    def control_effect(self, names: Iterable[str], block: int) -> ControlEffect:
        """Return the effect on control flow of the values that basic block `block` puts in these registers."""
        key = tuple(names), block
        if key not in self._deciding:
            loops = [loop for loop in self._flow.loops if block in loop]
            users = list(self._users(key[0]))
            branches = [self._block_of[id(user)] for user in users if user.opcode in ("bra", "brx")]
            edges = [(branch.number, successor.number) for branch in branches for successor in branch.successors]
            self._deciding[key] = ControlEffect(
                ends_loop=any(start in loop and end not in loop for start, end in edges for loop in loops),
                branches=bool(branches),
                is_returned=any(map(self._sets_result, users)),
            )
        return self._deciding[key]

    def control_effect_of_load(self, load: Instruction) -> ControlEffect:
        """Return the effect on control flow of the values that a load reads."""
        return self.control_effect(reads_and_writes(load)[1], self._block_of[id(load)].number)

    def _sets_result(self, instruction: Instruction) -> bool:
        return not self._results.isdisjoint(reads_and_writes(instruction)[1])

    def _users(self, names: Iterable[str]) -> Iterator[Instruction]:
        """Yield the instructions that read these registers, or any value that is computed from them.

        A value is traced through a store and a load at a constant offset in a variable, but not through other memory.
        """
        pending = list(names)
        seen = set(pending)
        while pending:
            for user in self._def_use.readers.get(pending.pop(), ()):
                yield user
                computes = user.opcode not in _ACCESSES or _moves_parameter(user)
                for receiver in [user] if computes else self._loads_after(user):
                    fresh = set(reads_and_writes(receiver)[1]) - seen
                    seen |= fresh
                    pending += sorted(fresh)

    def _loads_after(self, store: Instruction) -> list[Instruction]:
        """Return the loads that may read what a store writes."""
        places = self._bytes_of(store) if store.opcode == "st" else []
        return [load for place in places for load in self._loads.get(place, ())]

    def _bytes_of(self, access: Instruction) -> list[tuple[str, int]]:
        """Return the variable and offset of each byte of a load or a store, or nothing unless they are constant."""
        base, offset = access.address
        while base != "%SP" and (writer := self._def_use.only_writer(base)):
            match writer:
                case Instruction("mov" | "cvt" | "cvta", _, [_, str(base)]):
                    pass
                case Instruction("add", _, [_, str(base), Literal(text)]):
                    offset += integer_literal(text)
                case _:
                    return []
        if not base or (base != "%SP" and self._def_use.writers.get(base)):
            return []
        return [(base, offset + byte) for byte in range(access.element_bytes * len(access.elements))]

    @cached_property
    def _loads(self) -> dict[tuple[str, int], list[Instruction]]:
        loads = defaultdict(list)
        for block in self._flow.blocks:
            for instruction in block.instructions:
                if instruction.opcode == "ld" and not _moves_parameter(instruction):
                    for place in self._bytes_of(instruction):
                        loads[place].append(instruction)
        return loads

    @cached_property
    def _def_use(self) -> DefUse:
        return DefUse(instruction for block in self._flow.blocks for instruction in block.all_instructions)

    @cached_property
    def _block_of(self) -> dict[int, Block]:
        return {id(instruction): block for block in self._flow.blocks for instruction in block.all_instructions}


def _moves_parameter(instruction: Instruction) -> bool:
    return instruction.opcode in ("ld", "st") and any(name.startswith("param") for name in instruction.modifiers)


def bit_field_clears(instructions: list[Instruction]) -> set[int]:
    """Return the ids of the `and` instructions that clear a bit field before it is assigned.

    A bit field is assigned by `ld`, `and`, `or` and `st`. That is no bug even if the word is uninitialised.
    """
    found: set[int] = set()
    loaded: dict[str, tuple[Operand, int | None]] = {}  # by register: its address, and the id of any `and`
    for instruction in instructions:
        match instruction.opcode, instruction.operands:
            case "ld", [str(target), address]:
                loaded[target] = address, None
            case "and", [str(target), str(source), Literal()] if source in loaded:
                loaded[target] = loaded[source][0], id(instruction)
            case "or", [str(target), str(source), _] if source in loaded:
                loaded[target] = loaded[source]
            case "st", [address, str(source)] if source in loaded and loaded[source][0] == address:
                found.add(loaded[source][1] or 0)
    return found


def outer_pointer(store: Instruction, region: list[Instruction]) -> str | None:
    """Return the register that a generic store's address is an offset from, if `region` does not write it."""
    if store.opcode != "st" or any(name.startswith(("global", "shared")) for name in store.modifiers):
        return None
    name = next(iter(names_in(store.operands[0])), None)
    for instruction in reversed(region):
        if name in reads_and_writes(instruction)[1]:
            if instruction.opcode not in ("add", "mov", "check"):
                return None
            name = str(instruction.operands[1])
    return None if any(name in reads_and_writes(instruction)[1] for instruction in region) else name
