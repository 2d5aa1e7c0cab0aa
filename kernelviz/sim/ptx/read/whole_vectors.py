"""Join the scalar loads or stores into which `-G` splits one vector access.

Debug PTX copies a `float2` one element at a time, where a GPU's optimised code makes one access of 8 bytes. The
counters and the alignment check need that one access:

    ld.f32 %f2, [%rd1+4];      ->    ld.f32 {%f1, %f2}, [%rd1];
    ld.f32 %f1, [%rd1];

Two questions decide it. Does a run of adjacent accesses copy one object, or does the source name the members one by
one? And how is the object's type aligned? A plain struct of two floats has the same PTX as a `float2`, but is aligned
to only 4 bytes, so it stays two accesses. The type comes from the debugging information and from `vector_types.py`.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from kernelviz.sim.ptx.read.debug_info import CType, CVariable, DebugInfo
from kernelviz.sim.ptx.read.parser import (
    Address,
    Body,
    Instruction,
    Literal,
    Operand,
    integer_literal,
    names_in,
    source_name,
)
from kernelviz.sim.ptx.read.uses import DefUse
from kernelviz.sim.ptx.read.vector_types import VectorTypes

_SPACES = ("global", "shared", "local", "const")
_MEMBER_ASSIGNMENT = re.compile(r"(?:\.|->)\s*+[xyzw]\s*+=(?!=)")


class _Pointee(NamedTuple):
    """What an address points to: a byte offset into a variable, or into a pointer's target. The type may be unknown."""

    variable: str
    type: CType | None
    offset: int


@dataclass(eq=False)
class _AccessRun:
    """Consecutive loads, or stores, of one source statement, by their byte offsets from one base register."""

    accesses: dict[int, Instruction]

    @property
    def first(self) -> Instruction:
        return self.accesses[min(self.accesses)]

    @property
    def nbytes(self) -> int:
        return max(self.accesses) + self.accesses[max(self.accesses)].element_bytes - min(self.accesses)

    @property
    def is_descending(self) -> bool:
        """Whether any access is at a lower offset than the one before. Copies mostly go from the last element down."""
        return any(earlier > later for earlier, later in itertools.pairwise(self.accesses))


def join_vectors(function: str, body: Body, debug: DebugInfo, types: VectorTypes) -> None:
    """Replace the elements of each vector access in `body` by one instruction, whose operand lists them."""
    if sum(map(_is_plain_access, body.instructions)) < 2:
        return
    replaced = _VectorJoiner(function, body, debug, types).replacements()
    kept = (replaced.get(id(instruction), instruction) for instruction in body.instructions)
    body.instructions = [instruction for instruction in kept if instruction]


def _is_plain_access(instruction: Instruction) -> bool:
    """Return whether an instruction is an unguarded load or store, with only a state space and a type."""
    if instruction.opcode not in ("ld", "st") or instruction.guard:
        return False
    return all(name in _SPACES for name in instruction.modifiers[:-1])


class _VectorJoiner:
    """The analysis of one function that finds its vector accesses."""

    def __init__(self, function: str, body: Body, debug: DebugInfo, types: VectorTypes) -> None:
        self._function = function
        self._body = body
        self._debug = debug
        self._types = types
        self._def_use = DefUse(body.instructions)
        self._runs = [run for run in self._find_runs() if len(run.accesses) > 1]
        self._run_of = {id(access): run for run in self._runs for access in run.accesses.values()}
        self._pointees = functools.cache(self._find_pointees)

    def replacements(self) -> dict[int, Instruction | None]:
        """Return what replaces each element's instruction, by its id: a vector access, or None to delete it."""
        replaced: dict[int, Instruction | None] = {}
        for run in filter(self._is_one_copy, self._runs):
            width = self._access_bytes(run)
            first = min(run.accesses)
            for start in range(first, first + run.nbytes, width):
                parts = [run.accesses[at] for at in range(start, start + width) if at in run.accesses]
                if len(parts) > 1 and all(part.element_bytes * len(parts) == width for part in parts):
                    replaced |= dict.fromkeys(map(id, parts))
                    replaced[id(parts[0])] = _joined(parts)
        return replaced

    # Which runs copy a whole object.

    def _find_runs(self) -> Iterator[_AccessRun]:
        run = _AccessRun({})
        key = None
        resumes = False
        for instruction in self._body.instructions:
            if _is_plain_access(instruction):
                base, offset = self._resolved(instruction.address)
                own_key = instruction.opcode, base, instruction.line
                if own_key != key or offset in run.accesses or (instruction.column and not resumes):
                    yield run
                    run = _AccessRun({})
                    key = own_key
                run.accesses[offset] = instruction
                resumes = False
            elif key and instruction.line != key[-1] and self._may_be_inside_a_copy(instruction):
                resumes = True  # a constant has the line that first used it, so it does not end the statement
            elif instruction.column or not self._may_be_inside_a_copy(instruction):
                key = None
        yield run

    def _may_be_inside_a_copy(self, instruction: Instruction) -> bool:
        """Return whether an instruction is a debugging label, or only prepares an address or a constant to store."""
        if instruction.opcode == "label":
            return str(instruction.operands[0]).startswith("$L__tmp")
        return instruction.opcode in ("add", "mov") and isinstance(instruction.operands[-1], Literal)

    def _resolved(self, address: Address) -> Address:
        """Return an address with the constant additions that produced its base folded into its offset."""
        match self._def_use.only_writer(address.base):
            case Instruction("add", _, [_, str(base), Literal(text)]) if self._def_use.only_writer(base):
                return self._resolved(Address(base, address.offset + integer_literal(text)))
        return address

    def _is_one_copy(self, run: _AccessRun) -> bool:
        """Return whether a run moves a whole object, and not members that the source names one by one."""
        line = run.first.line
        if run.first.opcode == "st":
            names_members = len(_MEMBER_ASSIGNMENT.findall(self._types.line_text(line))) >= len(run.accesses)
            return self._stores_whole_object(run) and (bool(self._other_ends(run)) or not names_members)
        loaded = [str(load.data) for load in run.accesses.values()]
        return not any(name in self._variables for name in loaded) and all(
            self._only_passes_on(reader) for name in loaded for reader in self._def_use.readers[name]
        )

    def _only_passes_on(self, reader: Instruction) -> bool:
        """Return whether an instruction only passes a loaded element on, as a part of the whole object."""
        if reader.opcode != "st" or "param" in reader.modifiers:
            return reader.opcode in ("st", "mov", "prmt", "cvt") and not _converts_a_number(reader)
        return id(reader) in self._run_of and self._stores_whole_object(self._run_of[id(reader)])

    def _stores_whole_object(self, run: _AccessRun) -> bool:
        """Return whether a run of stores is in descending order, or stores values that were all loaded together."""
        sources = {self._source_of(str(store.data)) for store in run.accesses.values()}
        may_be_memcpy = not run.first.line or "memcpy" in self._types.line_text(run.first.line)
        return run.is_descending or (len(sources) == 1 and None not in sources and not may_be_memcpy)

    def _source_of(self, register: str) -> int | None:
        """Return the id of the run of loads, or of the parameter load, that fills a temporary register."""
        source = self._run_of.get(id(self._def_use.only_writer(register))) or self._parameter_load(register)
        return id(source) if source and register not in self._variables else None

    def _other_ends(self, run: _AccessRun) -> list[_AccessRun]:
        """Return the runs that store what `run` loads, or that load what it stores."""
        neighbours = self._def_use.readers if run.first.opcode == "ld" else self._def_use.writers
        found = (other for name in names_in(run.first.data) for other in neighbours[name])
        return [self._run_of[id(other)] for other in found if id(other) in self._run_of]

    # How the copied type is aligned.

    def _access_bytes(self, run: _AccessRun) -> int:
        """Return the size of each vector access in a run. Both ends of a copy have one type, so either can tell."""
        for end in (run, *self._other_ends(run)):
            if alignment := self._own_alignment(end):
                return alignment
        line = run.first.line
        words: list[str] = []
        if not self._pointees_at(run.first.address):
            words += [word for cast in self._types.casts_on(line) for word in cast.type_words]
        if run.first.opcode == "st" and self._parameter_load(run.first.data):  # the result of `make_float2`, perhaps
            words += [word.removeprefix("make_") for word in self._types.words_on(line) if word.startswith("make_")]
        return self._named_alignment(words, run.nbytes) or 1

    def _parameter_load(self, data: Operand) -> Instruction | None:
        """Return the instruction that loads `data` from a parameter or from a call's result, if there is one."""
        writer = self._def_use.only_writer(str(data))
        if writer and writer.opcode in ("mov", "cvt", "prmt"):
            return self._parameter_load(writer.operands[1])
        return writer if writer and "param" in writer.modifiers else None

    def _own_alignment(self, run: _AccessRun) -> int | None:
        """Return the alignment of the type that a run's pointer is cast to or declared with, if that is known."""
        pointees = self._pointees_at(run.first.address)
        nbytes = run.nbytes
        variables = {pointee.variable for pointee in pointees}
        casts = [cast for cast in self._types.casts_on(run.first.line) if cast.operand_words & variables]
        if alignment := self._named_alignment([word for cast in casts for word in cast.type_words], nbytes):
            return alignment
        found = [
            self._struct_alignment(pointee.type, pointee.offset, nbytes)
            if pointee.type
            else self._named_alignment(list(self._types.shared_type(pointee.variable)), nbytes)
            for pointee in pointees
        ]
        return min(filter(None, found), default=None)

    def _named_alignment(self, words: list[str], nbytes: int) -> int | None:
        """Return the alignment of the struct that `words` name, given this function's template arguments."""
        arguments = re.findall(r"\w+", self._debug.function_name(self._function).partition("<")[2])
        return self._types.alignment(words, nbytes, arguments) if words else None

    def _struct_alignment(self, outer: CType, offset: int, nbytes: int) -> int | None:
        """Return the alignment of the largest struct that starts `offset` bytes into `outer` and is copied whole."""
        if not outer.fields:
            return None
        size = outer.dtype.itemsize
        offset %= size
        if offset == 0:
            alignment = self._alignment_of(outer)
            if size - alignment < nbytes:  # a copy may leave out the padding at the end
                return alignment
        member = _member_at(outer, offset)
        return member and self._struct_alignment(member.type, offset - member.offset, nbytes)

    def _alignment_of(self, struct: CType) -> int:
        size = struct.dtype.itemsize
        own = self._types.alignment(re.findall(r"^\w+", struct.name), size) or 1
        members = (self._alignment_of(field.type) for field in struct.fields if field.type.fields)
        return min(max([own, *members]), size & -size)

    @functools.cached_property
    def _variables(self) -> dict[str, list[CVariable]]:
        return self._debug.register_variables(self._function)

    def _pointees_at(self, address: Address) -> list[_Pointee]:
        if address.base == "%SP":
            depot = next(name for name in self._body.variables if name.startswith("__local_depot"))
            return [
                _Pointee(field.name, field.type, address.offset - field.offset)
                for field in self._debug.variables_in(depot)
                if 0 <= address.offset - field.offset < field.type.nbytes
            ]
        pointees = self._pointees(address.base or "")
        return [pointee._replace(offset=pointee.offset + address.offset) for pointee in pointees]

    def _find_pointees(self, name: str) -> list[_Pointee]:
        """Return what a register or a symbol points into. An index counts as 0, since all elements have one type."""
        if pointers := [field for field in self._variables.get(name, ()) if field.type.target]:
            return [_Pointee(field.name, field.type.target, 0) for field in pointers]
        if name not in self._body.register_types:
            declared = [_Pointee(source_name(field.name), field.type, 0) for field in self._debug.variables_in(name)]
            return declared or ([_Pointee(source_name(name), None, 0)] if re.match(r"[A-Za-z_]", name) else [])
        match self._def_use.only_writer(name):
            case Instruction("add", _, [_, str(base), Literal(text)]):
                return self._pointees_at(Address(base, integer_literal(text)))
            case Instruction("add" | "mov" | "cvt" | "cvta", _, [_, str(base), *_]):
                return self._pointees(base)
            case Instruction("ld", modifiers, [_, Address() as address]) if "param" not in modifiers:
                return [found for pointee in self._pointees_at(address) for found in _dereference(pointee)]
        return []


def _converts_a_number(instruction: Instruction) -> bool:
    """Return whether an instruction converts a value. An unsigned `cvt` only widens bits to fill a parameter."""
    return instruction.opcode == "cvt" and any(name[0] != "u" for name in instruction.modifiers)


def _member_at(struct: CType, offset: int) -> CVariable | None:
    return next((field for field in struct.fields if 0 <= offset - field.offset < field.type.nbytes), None)


def _dereference(pointee: _Pointee) -> list[_Pointee]:
    """Return the target of the pointer that is stored at `pointee`, or an empty list if no pointer is there."""
    variable, c_type, offset = pointee
    while c_type and (member := _member_at(c_type, offset % c_type.dtype.itemsize)):
        variable = member.name
        offset = offset % c_type.dtype.itemsize - member.offset
        c_type = member.type
    return [_Pointee(variable, c_type.target, 0)] if c_type and c_type.target else []


def _joined(parts: list[Instruction]) -> Instruction:
    """Return the one vector access that does the work of the scalar accesses in `parts`."""
    first = parts[0]
    data = [part.data for part in parts]
    operands: list[Operand] = [data, first.address] if first.opcode == "ld" else [first.address, data]
    is_one_type = all(part.modifiers == first.modifiers for part in parts)
    modifiers = first.modifiers if is_one_type else (*first.modifiers[:-1], f"b{8 * first.element_bytes}")
    column = max(part.column for part in parts)
    padding = sum(part.padding << number * first.element_bytes for number, part in enumerate(parts))
    return replace(first, modifiers=modifiers, operands=operands, column=column, padding=padding)
