"""Merge a thread's adjacent, aligned shared accesses into one wide one, as ptxas does after the optimised PTX.

Without this, the counters would report bank conflicts that no GPU has.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Container
from dataclasses import replace

from kernelviz.sim.ptx.flow import Flow, reads_and_writes
from kernelviz.sim.ptx.parser import Address, Instruction, Literal, Operand, names_in
from kernelviz.sim.ptx.semantics import TYPES, integer_literal

_WIDEST = 16
_USES_MEMORY = ("ld", "st", "atom", "red", "membar", "fence", "wmma", "ldmatrix", "cp")
_Key = tuple[str, str | None, int]  # of a run: its opcode, its base and the size of an element


def merge_shared_accesses(flow: Flow, shared_symbols: Container[str]) -> None:
    alignments = _alignments(flow, shared_symbols)
    for block in flow.blocks:
        merged: dict[int, Instruction | None] = {}
        for run in _runs(block.instructions):
            _merge_run(run, alignments, merged)
        kept = (merged.get(id(instruction), instruction) for instruction in block.instructions)
        block.instructions = [instruction for instruction in kept if instruction]


def _alignments(flow: Flow, shared_symbols: Container[str]) -> dict[str, int]:
    """The power of two, up to 16, that provably divides each register."""
    instructions = [instruction for block in flow.blocks for instruction in block.all_instructions]
    known = {name: _WIDEST for instruction in instructions for name in reads_and_writes(instruction)[1]}
    known |= {name: _WIDEST for i in instructions for name in names_in(i.operands) if name in shared_symbols}

    def of(operand: Operand) -> int:
        if isinstance(operand, Literal) and operand.text.lstrip("-").isdigit():
            return min(int(operand.text) & -int(operand.text) or _WIDEST, _WIDEST)
        return known.get(operand, 1) if isinstance(operand, str) else 1

    def result(instruction: Instruction) -> int:
        opcode = instruction.opcode
        sources = instruction.operands[1:]
        if any(name[0] == "f" or name == "hi" for name in instruction.modifiers):
            return 1
        if opcode in ("mov", "cvt", "add", "sub", "neg", "or", "xor", "selp", "min", "max"):
            return min(map(of, sources[:2]))
        if opcode == "and":
            return max(map(of, sources))
        if opcode in ("mul", "mad"):
            return min([of(sources[0]) * of(sources[1]), *map(of, sources[2:])])
        if opcode == "shl":
            return of(sources[0]) << (integer_literal(sources[1].text) if isinstance(sources[1], Literal) else 0)
        return 1

    readers: dict[str, list[Instruction]] = defaultdict(list)
    for instruction in instructions:
        for name in reads_and_writes(instruction)[0]:
            readers[name].append(instruction)
    pending = deque(instructions)
    while pending:  # an alignment can fall only four times
        instruction = pending.popleft()
        for name in reads_and_writes(instruction)[1]:
            if (alignment := result(instruction)) < known[name]:
                known[name] = alignment
                pending += readers[name]
    return known


def _address(instruction: Instruction) -> Address:
    address = instruction.operands[instruction.opcode == "ld"]
    assert isinstance(address, Address)
    return address


def _data(instruction: Instruction) -> list[Operand]:
    data = instruction.operands[instruction.opcode == "st"]
    return data if isinstance(data, list) else [data]


def _may_touch_shared(instruction: Instruction) -> bool:
    """A copy names both spaces, and its wait, at which the data lands, names neither."""
    spaces = {name.split("::")[0] for name in instruction.modifiers} & {"shared", "global", "local", "const", "param"}
    return instruction.opcode in _USES_MEMORY and (not spaces or "shared" in spaces)


def _runs(instructions: list[Instruction]) -> list[list[Instruction]]:
    """Shared accesses of one kind from one base, which nothing in between stops from moving together."""
    runs: list[list[Instruction]] = []
    loads: dict[_Key, list[Instruction]] = {}  # the runs that can still grow
    stores: dict[_Key, list[Instruction]] = {}
    using: dict[str, list[tuple[_Key, list[Instruction]]]] = defaultdict(list)  # the runs that name each register
    for instruction in instructions:
        opcode = instruction.opcode
        modifiers = instruction.modifiers
        is_plain = opcode in ("ld", "st") and modifiers[0] == "shared" and modifiers[-1] in TYPES
        key = (opcode, _address(instruction).base, TYPES[modifiers[-1]].itemsize) if is_plain else None
        if _may_touch_shared(instruction):
            stores = {key: stores[key]} if key in stores else {}
            if opcode != "ld":
                loads = {}
        for name in reads_and_writes(instruction)[1]:
            for other, run in using.pop(name, ()):
                if (growing := loads if other[0] == "ld" else stores).get(other) is run:
                    del growing[other]
        if key and key[2] >= 4:
            growing = loads if opcode == "ld" else stores
            if key not in growing:
                runs.append(growing.setdefault(key, []))
            growing[key].append(instruction)
            for name in names_in(instruction.operands):
                using[name].append((key, growing[key]))
    return runs


def _merge_run(run: list[Instruction], alignments: dict[str, int], merged: dict[int, Instruction | None]) -> None:
    at = {_address(access).offset: access for access in run}
    if len(at) < len(run):
        return
    order = {id(access): position for position, access in enumerate(run)}
    base = _address(run[0]).base
    type_name = run[0].modifiers[-1]
    size = TYPES[type_name].itemsize
    for width in (16, 8):
        for start in sorted(at) if alignments.get(base or "", 1) >= width else ():
            parts = []
            end = start
            while start % width == 0 and end in at and end < start + width:
                parts.append(at[end])
                end += size * len(_data(at[end]))
            if end != start + width or len(parts) < 2:
                continue
            data: list[Operand] = [operand for part in parts for operand in _data(part)]
            is_load = parts[0].opcode == "ld"
            # A load moves up to the first of its parts, and a store down to the last.
            keeper = (min if is_load else max)(parts, key=lambda part: order[id(part)])
            for part in parts:
                merged[id(part)] = None
                del at[_address(part).offset]
            operands: list[Operand] = [data, Address(base, start)] if is_load else [Address(base, start), data]
            merged[id(keeper)] = replace(keeper, modifiers=("shared", f"v{len(data)}", type_name), operands=operands)
