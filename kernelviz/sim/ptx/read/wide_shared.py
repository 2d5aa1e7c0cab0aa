"""Merge a thread's adjacent, aligned accesses to shared memory into vector accesses, in optimised PTX.

NVIDIA's assembler, ptxas, does this after the PTX is written. Without it, the simulator would count bank conflicts
that no GPU has. If `%r0` is provably a multiple of 8, for example:

    ld.shared.b32 %r1, [%r0];       ->    ld.shared.v2.b32 {%r1, %r2}, [%r0];
    ld.shared.b32 %r2, [%r0+4];

`_alignments` proves the multiples, `_runs` finds the accesses that can move together, and `_merge_run` merges them.
"""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Container
from dataclasses import replace

from kernelviz.sim.ptx.flow import Flow, reads_and_writes
from kernelviz.sim.ptx.read.parser import Address, Instruction, Literal, Operand, integer_literal, names_in
from kernelviz.sim.ptx.read.uses import DefUse

_WIDEST_BYTES = 16
_USES_MEMORY = ("ld", "st", "atom", "red", "membar", "fence", "wmma", "ldmatrix", "cp")
_RunKey = tuple[str, str | None, int]  # the opcode, the address's base and the size of an element


def merge_shared_accesses(flow: Flow, shared_symbols: Container[str]) -> None:
    """Replace adjacent accesses to shared memory by vector accesses, within each basic block of `flow`."""
    alignments = _alignments(flow, shared_symbols)
    for block in flow.blocks:
        merged: dict[int, Instruction | None] = {}
        for run in _runs(block.instructions):
            _merge_run(run, alignments, merged)
        kept = (merged.get(id(instruction), instruction) for instruction in block.instructions)
        block.instructions = [instruction for instruction in kept if instruction]


def _alignments(flow: Flow, shared_symbols: Container[str]) -> dict[str, int]:
    """Return the largest power of two, up to 16, that provably divides each register's value."""
    instructions = [instruction for block in flow.blocks for instruction in block.all_instructions]
    def_use = DefUse(instructions)
    known = dict.fromkeys(def_use.writers, _WIDEST_BYTES)
    known |= {name: _WIDEST_BYTES for i in instructions for name in names_in(i.operands) if name in shared_symbols}

    def alignment_of(operand: Operand) -> int:
        if isinstance(operand, Literal) and operand.text.lstrip("-").isdigit():
            return min(int(operand.text) & -int(operand.text) or _WIDEST_BYTES, _WIDEST_BYTES)
        return known.get(operand, 1) if isinstance(operand, str) else 1

    def alignment_of_result(instruction: Instruction) -> int:
        opcode = instruction.opcode
        sources = instruction.operands[1:]
        if any(name[0] == "f" or name == "hi" for name in instruction.modifiers):
            return 1
        if opcode in ("mov", "cvt", "add", "sub", "neg", "or", "xor", "selp", "min", "max"):
            return min(map(alignment_of, sources[:2]))
        if opcode == "and":
            return max(map(alignment_of, sources))
        if opcode in ("mul", "mad"):
            return min([alignment_of(sources[0]) * alignment_of(sources[1]), *map(alignment_of, sources[2:])])
        if opcode == "shl":
            places = integer_literal(sources[1].text) if isinstance(sources[1], Literal) else 0
            return alignment_of(sources[0]) << places
        return 1

    pending = deque(instructions)
    while pending:  # this ends soon, since an alignment can be halved only four times
        instruction = pending.popleft()
        for name in reads_and_writes(instruction)[1]:
            alignment = alignment_of_result(instruction)
            if alignment < known[name]:
                known[name] = alignment
                pending += def_use.readers[name]
    return known


def _may_touch_shared(instruction: Instruction) -> bool:
    """Return whether an instruction may access shared memory. `cp.async.wait_group` may, and names no state space."""
    spaces = {name.split("::")[0] for name in instruction.modifiers} & {"shared", "global", "local", "const", "param"}
    return instruction.opcode in _USES_MEMORY and (not spaces or "shared" in spaces)


def _runs(instructions: list[Instruction]) -> list[list[Instruction]]:
    """Return groups of shared loads, or stores, that have one base address and can be moved next to each other.

    A group ends at an access that it may conflict with, and at a write to a register that it uses.
    """
    runs: list[list[Instruction]] = []
    loads: dict[_RunKey, list[Instruction]] = {}  # the runs that can still grow
    stores: dict[_RunKey, list[Instruction]] = {}
    using: dict[str, list[tuple[_RunKey, list[Instruction]]]] = defaultdict(list)  # the runs that use each register
    for instruction in instructions:
        opcode = instruction.opcode
        is_plain = opcode in ("ld", "st") and instruction.modifiers[0] == "shared"
        key = (opcode, instruction.address.base, instruction.element_bytes) if is_plain else None
        if _may_touch_shared(instruction):
            stores = {key: stores[key]} if key in stores else {}
            if opcode != "ld":
                loads = {}
        for name in reads_and_writes(instruction)[1]:
            for other, run in using.pop(name, ()):
                growing = loads if other[0] == "ld" else stores
                if growing.get(other) is run:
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
    """Add to `merged` what replaces each access of a run, by its id: a vector access, or None to delete it."""
    at = {access.address.offset: access for access in run}
    if len(at) < len(run):  # an address is accessed twice
        return
    order = {id(access): position for position, access in enumerate(run)}
    base = run[0].address.base
    type_name = run[0].modifiers[-1]
    size = run[0].element_bytes
    for width in (16, 8):
        if alignments.get(base or "", 1) < width:
            continue
        for start in sorted(at):
            parts = []
            end = start
            while start % width == 0 and end in at and end < start + width:
                parts.append(at[end])
                end += size * len(at[end].elements)
            if end != start + width or len(parts) < 2:
                continue
            data: list[Operand] = [operand for part in parts for operand in part.elements]
            is_load = parts[0].opcode == "ld"
            # A load moves up to the first of its parts, and a store down to the last.
            kept = (min if is_load else max)(parts, key=lambda part: order[id(part)])
            for part in parts:
                merged[id(part)] = None
                del at[part.address.offset]
            operands: list[Operand] = [data, Address(base, start)] if is_load else [Address(base, start), data]
            merged[id(kept)] = replace(kept, modifiers=("shared", f"v{len(data)}", type_name), operands=operands)
