"""Names and types from the DWARF that `-G` puts in PTX, which has no signature of its own."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kernelviz.cuda.c_types import C_TYPES, HEADERS
from kernelviz.sim.ptx.parser import PtxModule

_ARRAY = 1
_CLASS = 2
_ENUM = 4
_PARAMETER = 5
_MEMBER = 13
_POINTER = 15
_REFERENCE = 16
_STRUCT = 19
_UNION = 23
_BASE_CLASS = 28
_SUBRANGE = 33
_BASE_TYPE = 36
_CONST = 38
_FUNCTION = 46
_LOCATION = 2
_NAME = 3
_BYTE_SIZE = 11
_UPPER_BOUND = 47
_ORIGIN = 49
_COUNT = 55
_MEMBER_OFFSET = 56
_DECLARATION = 60
_ENCODING = 62
_SPECIFICATION = 71
_TYPE = 73
_LINKAGE_NAME = 0x2007
_OP_ADDRESS = 0x03
_OP_PLUS = 0x23
_OP_REGISTER = 0x90

_FIXED_FORMS = {1: 8, 5: 2, 6: 4, 7: 8, 11: 1, 12: 1, 14: 4, 16: 8, 17: 1, 18: 2, 19: 4, 20: 8, 23: 4}
_BLOCK_FORMS = {10: 1, 3: 2, 4: 4}
_KINDS = {2: "b", 4: "f", 5: "i", 6: "i", 7: "u", 8: "u", 16: "u"}
_NARROW_FLOATS = {C_TYPES[dtype]: dtype.numpy for dtype in HEADERS}
# `__nv_fp8x4_e4m3` declares one integer, but holds four numbers. Those of float4 share bytes, and stay integers.
_NARROW_FLOATS |= {
    re.sub(r"(?<=fp\d)", f"x{lanes}", name): np.dtype([(member, dtype) for member in "xyzw"[:lanes]])
    for name, dtype in _NARROW_FLOATS.items()
    if name.startswith(("__nv_fp8", "__nv_fp6"))
    for lanes in (2, 4)
}


@dataclass(frozen=True)
class CType:
    """A C type. A pointer has `target`, a struct has `fields`, and an array has `shape`."""

    dtype: np.dtype[Any]  # of one element
    shape: tuple[int, ...] = ()
    target: CType | None = None
    fields: tuple[Field, ...] = ()
    is_const: bool = False
    is_void: bool = False
    name: str = ""  # of a struct

    @property
    def nbytes(self) -> int:
        return self.dtype.itemsize * int(np.prod(self.shape))

    @property
    def holds_pointers(self) -> bool:
        return self.target is not None or any(field.type.holds_pointers for field in self.fields)


class Field(NamedTuple):
    name: str
    type: CType
    offset: int = 0


_VOID = CType(np.dtype(np.uint8), is_void=True)


@dataclass(eq=False)
class _Entry:
    tag: int
    attributes: dict[int, Any]
    children: list[_Entry] = field(default_factory=list)


class _Reader:
    """A section's bytes. A symbol takes the place of its first byte."""

    def __init__(self, items: list[Any]) -> None:
        self.items = items
        self.at = 0

    @classmethod
    def of_section(cls, text: str) -> _Reader:
        items: list[Any] = []
        for bits, values in re.findall(r"\.b(8|16|32|64)\s+([^\n]*)", text):
            size = int(bits) // 8
            for value in map(str.strip, values.split(",")):
                is_number = value.lstrip("-").isdigit()
                items += (int(value) % 256**size).to_bytes(size, "little") if is_number else [value, *[0] * (size - 1)]
        return cls(items)

    def take(self, count: int) -> list[Any]:
        self.at += count
        return self.items[self.at - count : self.at]

    def fixed(self, size: int) -> Any:
        parts = self.take(size)
        return parts[0] if isinstance(parts[0], str) else int.from_bytes(parts, "little")

    def variable_length(self) -> int:
        value = shift = 0
        while True:
            (byte,) = self.take(1)
            value = value | (byte & 0x7F) << shift
            shift = shift + 7
            if byte < 0x80:
                return int(value)

    def value(self, form: int) -> Any:
        if form in _FIXED_FORMS:
            return self.fixed(_FIXED_FORMS[form])
        if form == 8:
            return bytes(self.take(self.items.index(0, self.at) - self.at + 1)[:-1]).decode(errors="replace")
        if form in _BLOCK_FORMS or form in (9, 24):
            return self.take(self.fixed(_BLOCK_FORMS[form]) if form in _BLOCK_FORMS else self.variable_length())
        return True if form == 25 else self.variable_length()


class DebugInfo:
    def __init__(self, module: PtxModule) -> None:
        self._entries: dict[int, _Entry] = {}
        self._types: dict[_Entry, CType] = {}
        if ".debug_info" in module.sections:
            self._read(*(_Reader.of_section(module.sections[name]) for name in (".debug_abbrev", ".debug_info")))
        self._location_text = module.sections.get(".debug_loc", "")
        self._functions: dict[str, _Entry] = {}
        self._placed: dict[str, list[tuple[_Entry, int]]] = {}
        for entry in self._entries.values():
            if entry.tag == _FUNCTION and _DECLARATION not in entry.attributes:
                self._functions[self._attribute(entry, _LINKAGE_NAME) or self._attribute(entry, _NAME)] = entry
            location = entry.attributes.get(_LOCATION)
            if isinstance(location, list) and location[:1] == [_OP_ADDRESS]:
                offset = _Reader(location[10:]).variable_length() if location[9:10] == [_OP_PLUS] else 0
                self._placed.setdefault(location[1], []).append((entry, offset))

    def parameters(self, function: str) -> list[Field]:
        entries = [entry for entry in self._functions[function].children if entry.tag == _PARAMETER]
        return [self._field(entry, f"arg{position}") for position, entry in enumerate(entries)]

    def variables_in(self, symbol: str) -> list[Field]:
        """The source's variables that live in a PTX variable. A function's local ones share a depot."""
        return [self._field(entry, symbol, offset) for entry, offset in self._placed.get(symbol, ())]

    def function_name(self, function: str) -> str:
        """The name in the source, with any template arguments. Empty for a function with no debug information."""
        return self._attribute(self._functions[function], _NAME) or "" if function in self._functions else ""

    def register_names(self, function: str) -> dict[str, str]:
        return {register: fields[-1].name for register, fields in self.register_variables(function).items()}

    def register_variables(self, function: str) -> dict[str, list[Field]]:
        """The source's variables that each register holds at some time."""
        variables: dict[str, list[Field]] = {}
        for entry in _descendants(self._functions[function]) if function in self._functions else ():
            for location in self._locations_of(entry):
                if location[:1] == [_OP_REGISTER]:
                    code = _Reader(location[1:]).variable_length()  # the register's name, as a number
                    variables.setdefault(code.to_bytes(16).lstrip(b"\0").decode(), []).append(self._field(entry, ""))
        return variables

    def _locations_of(self, entry: _Entry) -> Iterator[list[Any]]:
        """A variable that moves between registers has a list of them, each after the two ends of its range."""
        location = entry.attributes.get(_LOCATION)
        if isinstance(location, list):
            yield location
        elif isinstance(location, str):
            reader = _Reader(self._location_lists)
            reader.take(int(location.partition("+")[2] or 0))
            while any(reader.take(16)):
                yield reader.take(reader.fixed(2))

    @cached_property
    def _location_lists(self) -> list[Any]:
        return _Reader.of_section(self._location_text).items

    def _read(self, abbreviations: _Reader, info: _Reader) -> None:
        layouts = {}
        while code := abbreviations.variable_length():
            tag = abbreviations.variable_length()
            has_children = abbreviations.fixed(1)
            forms = []
            while any(form := (abbreviations.variable_length(), abbreviations.variable_length())):
                forms.append(form)
            layouts[code] = tag, has_children, forms
        info.take(11)  # the unit's header
        parents = [_Entry(0, {})]
        while parents and info.at < len(info.items):
            start = info.at
            if not (code := info.variable_length()):
                parents.pop()
                continue
            tag, has_children, forms = layouts[code]
            entry = self._entries[start] = _Entry(tag, {name: info.value(form) for name, form in forms})
            parents[-1].children.append(entry)
            if has_children:
                parents.append(entry)

    def _attribute(self, entry: _Entry, name: int) -> Any:
        origin = entry.attributes.get(_ORIGIN) or entry.attributes.get(_SPECIFICATION)
        if name in entry.attributes or origin not in self._entries:
            return entry.attributes.get(name)
        return self._attribute(self._entries[origin], name)

    def _field(self, entry: _Entry, default_name: str, offset: int = 0) -> Field:
        return Field(self._attribute(entry, _NAME) or default_name, self._type_of(entry), offset)

    def _type_of(self, owner: _Entry) -> CType:
        if (entry := self._entries.get(self._attribute(owner, _TYPE))) is None:
            return _VOID
        if entry not in self._types:
            self._types[entry] = _VOID  # a struct may point to its own type
            self._types[entry] = self._build_type(entry)
        return self._types[entry]

    def _build_type(self, entry: _Entry) -> CType:
        name = entry.attributes.get(_NAME, "")
        size = entry.attributes.get(_BYTE_SIZE, 0)
        if entry.tag == _BASE_TYPE:
            kind = _KINDS.get(entry.attributes[_ENCODING], "V")
            return CType(np.dtype(f"{kind if size <= 8 else 'V'}{size}"))
        if entry.tag == _ENUM:
            return CType(np.dtype(f"i{size or 4}"))
        if entry.tag in (_POINTER, _REFERENCE):
            return CType(np.dtype(np.uint64), target=self._type_of(entry))
        if name in _NARROW_FLOATS:
            return CType(np.dtype(_NARROW_FLOATS[name]))
        if entry.tag in (_STRUCT, _CLASS, _UNION):
            return self._struct(entry, size) if size else _VOID
        inner = self._type_of(entry)
        if entry.tag == _ARRAY:
            ranges = [child.attributes for child in entry.children if child.tag == _SUBRANGE]
            extents = tuple(bounds.get(_COUNT, bounds.get(_UPPER_BOUND, -1) + 1) for bounds in ranges)
            return replace(inner, shape=extents + inner.shape)
        return replace(inner, is_const=True) if entry.tag == _CONST else inner

    def _struct(self, entry: _Entry, size: int) -> CType:
        fields: dict[str, Field] = {}
        for child in entry.children:
            if child.tag in (_MEMBER, _BASE_CLASS) and (place := child.attributes.get(_MEMBER_OFFSET)) is not None:
                offset = _Reader(place[1:]).variable_length() if isinstance(place, list) else place
                member = self._field(child, f"field{len(fields)}", offset)
                if member.offset + member.type.nbytes <= size:
                    fields[member.name] = member
        formats = [(f.type.dtype, f.type.shape) if f.type.shape else f.type.dtype for f in fields.values()]
        layout: Any = {
            "names": list(fields),
            "formats": formats,
            "offsets": [f.offset for f in fields.values()],
            "itemsize": size,
        }
        return CType(np.dtype(layout), fields=tuple(fields.values()), name=entry.attributes.get(_NAME, ""))


def _descendants(entry: _Entry) -> Iterator[_Entry]:
    for child in entry.children:
        yield child
        yield from _descendants(child)


def component_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """float32 for a struct that is nothing but floats, such as `float4`. Any other type as it is."""
    if not dtype.fields:
        return dtype
    members = [member[0] for member in dtype.fields.values()]
    kinds = {component_type(member.base) for member in members}
    return kinds.pop() if len(kinds) == 1 and sum(m.itemsize for m in members) == dtype.itemsize else dtype
