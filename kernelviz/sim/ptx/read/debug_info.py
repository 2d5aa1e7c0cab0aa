"""Read the source's names and C types from the DWARF debugging information that `-G` adds to PTX.

PTX alone has neither: a `float*` parameter is only a `.u64`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kernelviz.cuda.c_types import C_TYPES, HEADERS
from kernelviz.sim.ptx.read.parser import PtxModule

# DWARF's codes for the kinds of entry, for their attributes, and for the operations in a location.
_TAG_ARRAY = 1
_TAG_CLASS = 2
_TAG_ENUM = 4
_TAG_PARAMETER = 5
_TAG_MEMBER = 13
_TAG_POINTER = 15
_TAG_REFERENCE = 16
_TAG_STRUCT = 19
_TAG_UNION = 23
_TAG_BASE_CLASS = 28
_TAG_SUBRANGE = 33
_TAG_BASE_TYPE = 36
_TAG_CONST = 38
_TAG_FUNCTION = 46
_AT_LOCATION = 2
_AT_NAME = 3
_AT_BYTE_SIZE = 11
_AT_UPPER_BOUND = 47
_AT_ORIGIN = 49
_AT_COUNT = 55
_AT_MEMBER_OFFSET = 56
_AT_DECLARATION = 60
_AT_ENCODING = 62
_AT_SPECIFICATION = 71
_AT_TYPE = 73
_AT_LINKAGE_NAME = 0x2007
_OP_ADDRESS = 0x03
_OP_PLUS = 0x23
_OP_REGISTER = 0x90

# A form says how an attribute's value is encoded. These are the sizes of fixed-size values, and of blocks' lengths.
_FIXED_FORMS = {1: 8, 5: 2, 6: 4, 7: 8, 11: 1, 12: 1, 14: 4, 16: 8, 17: 1, 18: 2, 19: 4, 20: 8, 23: 4}
_BLOCK_FORMS = {10: 1, 3: 2, 4: 4}
_LEB128_BLOCK_FORMS = (9, 24)
_STRING_FORM = 8
_FLAG_PRESENT_FORM = 25

_KINDS = {2: "b", 4: "f", 5: "i", 6: "i", 7: "u", 8: "u", 16: "u"}  # NumPy's kind for each encoding of a base type
_NARROW_FLOATS = {C_TYPES[dtype]: dtype.numpy for dtype in HEADERS}
# `__nv_fp8x4_e4m3` declares one integer, but holds four numbers. 4-bit floats share bytes, so they stay integers.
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
    fields: tuple[CVariable, ...] = ()
    is_const: bool = False
    is_void: bool = False
    name: str = ""  # of a struct

    @property
    def nbytes(self) -> int:
        return self.dtype.itemsize * int(np.prod(self.shape))

    @property
    def holds_pointers(self) -> bool:
        return self.target is not None or any(field.type.holds_pointers for field in self.fields)


class CVariable(NamedTuple):
    """A variable, a parameter or a struct's member, with its byte offset in whatever contains it."""

    name: str
    type: CType
    offset: int = 0


_VOID = CType(np.dtype(np.uint8), is_void=True)


@dataclass(eq=False)
class _Entry:
    """One node of DWARF's tree, which describes a function, a variable or a type."""

    tag: int
    attributes: dict[int, Any]
    children: list[_Entry] = field(default_factory=list)


class _DwarfReader:
    """A cursor over the bytes of a DWARF section. A symbol's name takes the place of its address's first byte."""

    def __init__(self, items: list[Any]) -> None:
        self.items = items
        self.at = 0

    @classmethod
    def of_section(cls, text: str) -> _DwarfReader:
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
        """Read a little-endian integer of `size` bytes, or the name of a symbol."""
        parts = self.take(size)
        return parts[0] if isinstance(parts[0], str) else int.from_bytes(parts, "little")

    def leb128(self) -> int:
        """Read a variable-length unsigned integer, which has seven bits in each byte."""
        value = shift = 0
        while True:
            (byte,) = self.take(1)
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return int(value)

    def value(self, form: int) -> Any:
        """Read an attribute's value, which is encoded in the given form."""
        if form in _FIXED_FORMS:
            return self.fixed(_FIXED_FORMS[form])
        if form == _STRING_FORM:
            return bytes(self.take(self.items.index(0, self.at) - self.at + 1)[:-1]).decode(errors="replace")
        if form in _BLOCK_FORMS:
            return self.take(self.fixed(_BLOCK_FORMS[form]))
        if form in _LEB128_BLOCK_FORMS:
            return self.take(self.leb128())
        return True if form == _FLAG_PRESENT_FORM else self.leb128()


class DebugInfo:
    """The debugging information of one PTX module. Functions and symbols are looked up by their names in the PTX."""

    def __init__(self, module: PtxModule) -> None:
        self._entries: dict[int, _Entry] = {}
        self._types: dict[_Entry, CType] = {}
        if ".debug_info" in module.sections:
            self._read(*(_DwarfReader.of_section(module.sections[name]) for name in (".debug_abbrev", ".debug_info")))
        self._location_text = module.sections.get(".debug_loc", "")
        self._functions: dict[str, _Entry] = {}
        self._entries_in_symbol: dict[str, list[tuple[_Entry, int]]] = {}
        for entry in self._entries.values():
            if entry.tag == _TAG_FUNCTION and _AT_DECLARATION not in entry.attributes:
                self._functions[self._attribute(entry, _AT_LINKAGE_NAME) or self._attribute(entry, _AT_NAME)] = entry
            location = entry.attributes.get(_AT_LOCATION)
            if isinstance(location, list) and location[:1] == [_OP_ADDRESS]:
                offset = _DwarfReader(location[10:]).leb128() if location[9:10] == [_OP_PLUS] else 0
                self._entries_in_symbol.setdefault(location[1], []).append((entry, offset))

    def parameters(self, function: str) -> list[CVariable]:
        entries = [entry for entry in self._functions[function].children if entry.tag == _TAG_PARAMETER]
        return [self._field(entry, f"arg{position}") for position, entry in enumerate(entries)]

    def variables_in(self, symbol: str) -> list[CVariable]:
        """Return the source variables that a PTX variable stores. A function's local variables share one."""
        return [self._field(entry, symbol, offset) for entry, offset in self._entries_in_symbol.get(symbol, ())]

    def function_name(self, function: str) -> str:
        """Return a function's source name with any template arguments, or "" if it has no debugging information."""
        entry = self._functions.get(function)
        return (entry and self._attribute(entry, _AT_NAME)) or ""

    def register_names(self, function: str) -> dict[str, str]:
        """Return the name of the last source variable that each of a function's registers holds."""
        return {register: fields[-1].name for register, fields in self.register_variables(function).items()}

    def register_variables(self, function: str) -> dict[str, list[CVariable]]:
        """Return all the source variables that each of a function's registers ever holds."""
        variables: dict[str, list[CVariable]] = {}
        for entry in _descendants(self._functions[function]) if function in self._functions else ():
            for location in self._locations_of(entry):
                if location[:1] == [_OP_REGISTER]:
                    code = _DwarfReader(location[1:]).leb128()  # the characters of the register's name
                    variables.setdefault(code.to_bytes(16).lstrip(b"\0").decode(), []).append(self._field(entry, ""))
        return variables

    def _locations_of(self, entry: _Entry) -> Iterator[list[Any]]:
        """Yield each location of a variable. One that moves between registers has several."""
        location = entry.attributes.get(_AT_LOCATION)
        if isinstance(location, list):
            yield location
        elif isinstance(location, str):
            reader = _DwarfReader(self._location_lists)
            reader.take(int(location.partition("+")[2] or 0))
            while any(reader.take(16)):  # the range of code in which the location is valid
                yield reader.take(reader.fixed(2))

    @cached_property
    def _location_lists(self) -> list[Any]:
        return _DwarfReader.of_section(self._location_text).items

    def _read(self, abbreviations: _DwarfReader, info: _DwarfReader) -> None:
        """Build the tree of entries. Each entry starts with the code of the abbreviation that gives its layout."""
        layouts = {}
        while code := abbreviations.leb128():
            tag = abbreviations.leb128()
            has_children = abbreviations.fixed(1)
            forms = []
            while any(form := (abbreviations.leb128(), abbreviations.leb128())):
                forms.append(form)
            layouts[code] = tag, has_children, forms
        info.take(11)  # the compilation unit's header
        parents = [_Entry(0, {})]
        while parents and info.at < len(info.items):
            start = info.at
            code = info.leb128()
            if not code:
                parents.pop()
                continue
            tag, has_children, forms = layouts[code]
            entry = self._entries[start] = _Entry(tag, {name: info.value(form) for name, form in forms})
            parents[-1].children.append(entry)
            if has_children:
                parents.append(entry)

    def _attribute(self, entry: _Entry, name: int) -> Any:
        """Return an attribute of an entry, or of the declaration that the entry refers to, or None."""
        origin = entry.attributes.get(_AT_ORIGIN) or entry.attributes.get(_AT_SPECIFICATION)
        if name in entry.attributes or origin not in self._entries:
            return entry.attributes.get(name)
        return self._attribute(self._entries[origin], name)

    def _field(self, entry: _Entry, default_name: str, offset: int = 0) -> CVariable:
        return CVariable(self._attribute(entry, _AT_NAME) or default_name, self._type_of(entry), offset)

    def _type_of(self, owner: _Entry) -> CType:
        entry = self._entries.get(self._attribute(owner, _AT_TYPE))
        if entry is None:
            return _VOID
        if entry not in self._types:
            self._types[entry] = _VOID  # a struct may point to its own type
            self._types[entry] = self._build_type(entry)
        return self._types[entry]

    def _build_type(self, entry: _Entry) -> CType:
        name = entry.attributes.get(_AT_NAME, "")
        size = entry.attributes.get(_AT_BYTE_SIZE, 0)
        if entry.tag == _TAG_BASE_TYPE:
            kind = _KINDS.get(entry.attributes[_AT_ENCODING], "V")
            return CType(np.dtype(f"{kind if size <= 8 else 'V'}{size}"))
        if entry.tag == _TAG_ENUM:
            return CType(np.dtype(f"i{size or 4}"))
        if entry.tag in (_TAG_POINTER, _TAG_REFERENCE):
            return CType(np.dtype(np.uint64), target=self._type_of(entry))
        if name in _NARROW_FLOATS:
            return CType(np.dtype(_NARROW_FLOATS[name]))
        if entry.tag in (_TAG_STRUCT, _TAG_CLASS, _TAG_UNION):
            return self._struct(entry, size) if size else _VOID
        inner = self._type_of(entry)
        if entry.tag == _TAG_ARRAY:
            ranges = [child.attributes for child in entry.children if child.tag == _TAG_SUBRANGE]
            extents = tuple(bounds.get(_AT_COUNT, bounds.get(_AT_UPPER_BOUND, -1) + 1) for bounds in ranges)
            return replace(inner, shape=extents + inner.shape)
        return replace(inner, is_const=True) if entry.tag == _TAG_CONST else inner

    def _struct(self, entry: _Entry, size: int) -> CType:
        fields: dict[str, CVariable] = {}
        for child in entry.children:
            place = child.attributes.get(_AT_MEMBER_OFFSET)
            if child.tag in (_TAG_MEMBER, _TAG_BASE_CLASS) and place is not None:
                offset = _DwarfReader(place[1:]).leb128() if isinstance(place, list) else place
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
        return CType(np.dtype(layout), fields=tuple(fields.values()), name=entry.attributes.get(_AT_NAME, ""))


def _descendants(entry: _Entry) -> Iterator[_Entry]:
    for child in entry.children:
        yield child
        yield from _descendants(child)


def component_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the members' type for a struct that holds only one type, such as `float4`. Otherwise return `dtype`."""
    if not dtype.fields:
        return dtype
    members = [member[0] for member in dtype.fields.values()]
    kinds = {component_type(member.base) for member in members}
    return kinds.pop() if len(kinds) == 1 and sum(m.itemsize for m in members) == dtype.itemsize else dtype
