"""Join the loads and stores into which `-G` splits one copy of a vector, such as a `float2` or eight halves.

Such a copy is a run of adjacent loads, or of stores, mostly from the last element down. A struct of two floats
looks the same, so the type decides: only what it aligns to 8 bytes, say, is one access of 8 bytes.
"""

from __future__ import annotations

import functools
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

from kernelviz.sim.ptx.debug_info import CType, DebugInfo, Field
from kernelviz.sim.ptx.flow import reads_and_writes
from kernelviz.sim.ptx.parser import Address, Body, Instruction, Literal, Operand, names_in, source_name, type_bits
from kernelviz.sim.ptx.semantics import integer_literal
from kernelviz.sim.ptx.vector_types import VectorTypes

_SPACES = ("global", "shared", "local", "const")
_MEMBER_ASSIGNMENT = re.compile(r"(?:\.|->)\s*+[xyzw]\s*+=(?!=)")


class _Place(NamedTuple):
    """An address, as an offset into what a variable is or points to. A shared array has a name and no type."""

    variable: str
    type: CType | None
    offset: int


@dataclass(eq=False)
class _Run:
    """Adjacent loads or stores of one statement, by their offsets from one base."""

    accesses: dict[int, Instruction]

    @property
    def first(self) -> Instruction:
        return self.accesses[min(self.accesses)]

    @property
    def nbytes(self) -> int:
        return max(self.accesses) + _size(self.accesses[max(self.accesses)]) - min(self.accesses)

    @property
    def is_descending(self) -> bool:
        return any(earlier > later for earlier, later in itertools.pairwise(self.accesses))


def join_vectors(function: str, body: Body, debug: DebugInfo, types: VectorTypes) -> None:
    """Replace the elements of each vector access in `body` by one instruction, whose operand lists them."""
    if sum(map(_is_plain_access, body.instructions)) < 2:
        return
    replaced = _Joiner(function, body, debug, types).replacements()
    body.instructions = [kept for i in body.instructions if (kept := replaced.get(id(i), i))]


def _address(access: Instruction) -> Address:
    address = access.operands[access.opcode == "ld"]
    assert isinstance(address, Address)
    return address


def _data(access: Instruction) -> Operand:
    return access.operands[access.opcode == "st"]


def _size(access: Instruction) -> int:
    return type_bits(access.modifiers[-1]) // 8


def _is_plain_access(instruction: Instruction) -> bool:
    if instruction.opcode not in ("ld", "st") or instruction.guard:
        return False
    return all(name in _SPACES for name in instruction.modifiers[:-1])


class _Joiner:
    def __init__(self, function: str, body: Body, debug: DebugInfo, types: VectorTypes) -> None:
        self._function = function
        self._body = body
        self._debug = debug
        self._types = types
        self._writers: dict[str, list[Instruction]] = defaultdict(list)
        self._readers: dict[str, list[Instruction]] = defaultdict(list)
        for instruction in body.instructions:
            reads, writes = reads_and_writes(instruction)
            for name in reads:
                self._readers[name].append(instruction)
            for name in writes if instruction.opcode != "label" else ():
                self._writers[name].append(instruction)
        self._runs = [run for run in self._find_runs() if len(run.accesses) > 1]
        self._run_of = {id(access): run for run in self._runs for access in run.accesses.values()}
        self._places = functools.cache(self._find_places)

    def replacements(self) -> dict[int, Instruction | None]:
        """What stands for each element's instruction, by its id."""
        replaced: dict[int, Instruction | None] = {}
        for run in filter(self._is_one_copy, self._runs):
            width = self._width(run)
            first = min(run.accesses)
            for start in range(first, first + run.nbytes, width) if width > 1 else ():
                parts = [run.accesses[at] for at in range(start, start + width) if at in run.accesses]
                if len(parts) > 1 and all(_size(part) * len(parts) == width for part in parts):
                    replaced |= dict.fromkeys(map(id, parts))
                    replaced[id(parts[0])] = _joined(parts)
        return replaced

    # The shape of a copy.

    def _find_runs(self) -> Iterator[_Run]:
        run = _Run({})
        key = None
        resumes = False
        for instruction in self._body.instructions:
            if _is_plain_access(instruction):
                base, offset = self._resolved(_address(instruction))
                own_key = instruction.opcode, base, instruction.line
                if own_key != key or offset in run.accesses or (instruction.column and not resumes):
                    yield run
                    run = _Run({})
                    key = own_key
                run.accesses[offset] = instruction
                resumes = False
            elif key and instruction.line != key[-1] and self._may_be_inside_a_copy(instruction):
                resumes = True  # a constant keeps the line that first used it
            elif instruction.column or not self._may_be_inside_a_copy(instruction):
                key = None
        yield run

    def _may_be_inside_a_copy(self, instruction: Instruction) -> bool:
        """Whether it is a debugger's label, or only prepares an element's address or a constant to store."""
        if instruction.opcode == "label":
            return str(instruction.operands[0]).startswith("$L__tmp")
        return instruction.opcode in ("add", "mov") and isinstance(instruction.operands[-1], Literal)

    def _only_writer(self, register: str | None) -> Instruction | None:
        writers = self._writers.get(register or "", [])
        return writers[0] if len(writers) == 1 else None

    def _resolved(self, address: Address) -> Address:
        """The same address, from the register that it is a constant distance from."""
        match self._only_writer(address.base):
            case Instruction("add", _, [_, str(base), Literal(text)]) if self._only_writer(base):
                return self._resolved(Address(base, address.offset + integer_literal(text)))
        return address

    def _is_one_copy(self, run: _Run) -> bool:
        """Whether the run moves a whole object, and not members that the source names one by one."""
        line = run.first.line
        if run.first.opcode == "st":
            names_members = len(_MEMBER_ASSIGNMENT.findall(self._types.line_text(line))) >= len(run.accesses)
            return self._stores_at_once(run) and (bool(self._other_ends(run)) or not names_members)
        loaded = [str(_data(load)) for load in run.accesses.values()]
        return not any(name in self._variables for name in loaded) and all(
            self._takes_whole(reader) for name in loaded for reader in self._readers[name]
        )

    def _takes_whole(self, reader: Instruction) -> bool:
        if reader.opcode != "st" or "param" in reader.modifiers:
            return reader.opcode in ("st", "mov", "prmt", "cvt") and not _converts_a_number(reader)
        return id(reader) in self._run_of and self._stores_at_once(self._run_of[id(reader)])

    def _stores_at_once(self, run: _Run) -> bool:
        """Stores to a constant offset may go in any order. Then it tells that their values arrived together."""
        sources = {self._source_of(str(_data(store))) for store in run.accesses.values()}
        may_be_memcpy = not run.first.line or "memcpy" in self._types.line_text(run.first.line)
        return run.is_descending or (len(sources) == 1 and None not in sources and not may_be_memcpy)

    def _source_of(self, register: str) -> int | None:
        """The id of the run of loads, or of the one load of a parameter, that fills an unnamed register."""
        source = self._run_of.get(id(self._only_writer(register))) or self._parameter_load(register)
        return id(source) if source and register not in self._variables else None

    def _other_ends(self, run: _Run) -> list[_Run]:
        """The runs that store what this one loads, or that load what it stores."""
        neighbours = self._readers if run.first.opcode == "ld" else self._writers
        found = (other for name in names_in(_data(run.first)) for other in neighbours[name])
        return [self._run_of[id(other)] for other in found if id(other) in self._run_of]

    # The type of a copy.

    def _width(self, run: _Run) -> int:
        """The bytes in one access. Both ends of a copy have one type, so either can tell."""
        for end in (run, *self._other_ends(run)):
            if alignment := self._own_alignment(end):
                return alignment
        line = run.first.line
        made = [word.removeprefix("make_") for word in self._types.words_on(line) if word.startswith("make_")]
        is_known = self._places_of(_address(run.first))
        cast = [] if is_known else [word for cast in self._types.casts_on(line) for word in cast.type_words]
        is_result = run.first.opcode == "st" and self._parameter_load(_data(run.first))
        return self._named_alignment([*cast, *(made if is_result else ())], run.nbytes) or 1

    def _parameter_load(self, data: Operand) -> Instruction | None:
        """The instruction that takes `data` from a call's result or from a parameter, if it comes from one."""
        writer = self._only_writer(str(data))
        if writer and writer.opcode in ("mov", "cvt", "prmt"):
            return self._parameter_load(writer.operands[1])
        return writer if writer and "param" in writer.modifiers else None

    def _own_alignment(self, run: _Run) -> int | None:
        places = self._places_of(_address(run.first))
        nbytes = run.nbytes
        variables = {place.variable for place in places}
        casts = [cast for cast in self._types.casts_on(run.first.line) if cast.operand_words & variables]
        if alignment := self._named_alignment([word for cast in casts for word in cast.type_words], nbytes):
            return alignment
        found = [
            self._struct_alignment(place.type, place.offset, nbytes)
            if place.type
            else self._named_alignment(list(self._types.shared_type(place.variable)), nbytes)
            for place in places
        ]
        return min(filter(None, found), default=None)

    def _named_alignment(self, words: list[str], nbytes: int) -> int | None:
        arguments = re.findall(r"\w+", self._debug.function_name(self._function).partition("<")[2])
        return self._types.alignment(words, nbytes, arguments) if words else None

    def _struct_alignment(self, outer: CType, offset: int, nbytes: int) -> int | None:
        """The alignment of the largest struct that starts `offset` bytes into `outer` and that the copy covers."""
        if not outer.fields:
            return None
        size = outer.dtype.itemsize
        offset %= size
        if offset == 0 and size - (alignment := self._alignment_of(outer)) < nbytes:
            return alignment
        member = _member_at(outer, offset)
        return member and self._struct_alignment(member.type, offset - member.offset, nbytes)

    def _alignment_of(self, struct: CType) -> int:
        size = struct.dtype.itemsize
        own = self._types.alignment(re.findall(r"^\w+", struct.name), size) or 1
        members = (self._alignment_of(field.type) for field in struct.fields if field.type.fields)
        return min(max([own, *members]), size & -size)

    @functools.cached_property
    def _variables(self) -> dict[str, list[Field]]:
        return self._debug.register_variables(self._function)

    def _places_of(self, address: Address) -> list[_Place]:
        if address.base == "%SP":
            depot = next(name for name in self._body.variables if name.startswith("__local_depot"))
            return [
                _Place(field.name, field.type, address.offset - field.offset)
                for field in self._debug.variables_in(depot)
                if 0 <= address.offset - field.offset < field.type.nbytes
            ]
        return [place._replace(offset=place.offset + address.offset) for place in self._places(address.base or "")]

    def _find_places(self, name: str) -> list[_Place]:
        """What a register or a symbol points into. An index is taken to be 0, since every element is alike."""
        if pointers := [field for field in self._variables.get(name, ()) if field.type.target]:
            return [_Place(field.name, field.type.target, 0) for field in pointers]
        if name not in self._body.register_types:
            declared = [_Place(source_name(field.name), field.type, 0) for field in self._debug.variables_in(name)]
            return declared or ([_Place(source_name(name), None, 0)] if re.match(r"[A-Za-z_]", name) else [])
        match self._only_writer(name):
            case Instruction("add", _, [_, str(base), Literal(text)]):
                return self._places_of(Address(base, integer_literal(text)))
            case Instruction("add" | "mov" | "cvt" | "cvta", _, [_, str(base), *_]):
                return self._places(base)
            case Instruction("ld", modifiers, [_, Address() as address]) if "param" not in modifiers:
                return [found for place in self._places_of(address) for found in _pointed_at(place)]
        return []


def _converts_a_number(instruction: Instruction) -> bool:
    """Narrow elements are widened, as bits, on their way into a parameter. Any other conversion is arithmetic."""
    return instruction.opcode == "cvt" and any(name[0] != "u" for name in instruction.modifiers)


def _member_at(struct: CType, offset: int) -> Field | None:
    return next((field for field in struct.fields if 0 <= offset - field.offset < field.type.nbytes), None)


def _pointed_at(place: _Place) -> list[_Place]:
    """What the pointer that is stored at `place` points to."""
    variable, c_type, offset = place
    while c_type and (member := _member_at(c_type, offset := offset % c_type.dtype.itemsize)):
        variable = member.name
        c_type = member.type
        offset = offset - member.offset
    return [_Place(variable, c_type.target, 0)] if c_type and c_type.target else []


def _joined(parts: list[Instruction]) -> Instruction:
    first = parts[0]
    data = [_data(part) for part in parts]
    operands: list[Operand] = [data, _address(first)] if first.opcode == "ld" else [_address(first), data]
    is_one_type = all(part.modifiers == first.modifiers for part in parts)
    modifiers = first.modifiers if is_one_type else (*first.modifiers[:-1], f"b{8 * _size(first)}")
    column = max(part.column for part in parts)
    padding = sum(part.padding << number * _size(first) for number, part in enumerate(parts))
    return replace(first, modifiers=modifiers, operands=operands, column=column, padding=padding)
