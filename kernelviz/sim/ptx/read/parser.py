"""Parse PTX text into a module of functions, instructions and variables."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from kernelviz.errors import SourceError


class Literal(NamedTuple):
    """An immediate operand, as it is written in the PTX."""

    text: str


class Address(NamedTuple):
    """An address operand, `[base + offset]`. The base names a register or a variable, and the offset is in bytes."""

    base: str | None
    offset: int


class Pair(NamedTuple):
    """Two destination operands, written `a|b`."""

    first: str
    second: str


# A string names a register, a symbol or a label, and a leading "!" negates a predicate.
# A list is a vector, `{a, b}`, or a call's parameters, `(a, b)`.
Operand: TypeAlias = "str | Literal | Address | Pair | list[Operand]"


@dataclass(slots=True)
class Instruction:
    """One PTX instruction, written `@guard opcode.modifiers operands;`. The destination operand comes first."""

    opcode: str  # "label" for a label, and "param" for the declaration of a parameter
    modifiers: tuple[str, ...]
    operands: list[Operand]
    line: int  # in the user's source, or 0 if the calling line is to be reported
    guard: str | None = None  # the guard predicate
    column: int = 0  # set only on the first instruction of a source statement
    padding: int = 0  # for a load that copies a struct, bit k is set if byte k is padding

    @property
    def name(self) -> str:
        """The opcode with its modifiers, such as `ld.global.f32`."""
        return ".".join((self.opcode, *self.modifiers))

    @property
    def address(self) -> Address:
        """The address operand of a load or a store."""
        address = self.operands[0 if self.opcode == "st" else 1]
        assert isinstance(address, Address)
        return address

    @property
    def data(self) -> Operand:
        """The destination operand of a load, or the source operand of a store."""
        return self.operands[1 if self.opcode == "st" else 0]

    @property
    def elements(self) -> list[Operand]:
        """The elements that a load or a store moves. Only a vector access has more than one."""
        data = self.data
        return data if isinstance(data, list) else [data]

    @property
    def element_bytes(self) -> int:
        """The size of each element that a load or a store moves."""
        return type_bits(self.modifiers[-1]) // 8


@dataclass(frozen=True)
class Variable:
    """A declared variable: `count` elements of a PTX type, in a state space such as "shared"."""

    name: str
    space: str
    type: str
    count: int
    initial: tuple[str, ...] = ()
    is_extern: bool = False
    alignment: int = 1

    @property
    def nbytes(self) -> int:
        return self.count * type_bits(self.type) // 8


@dataclass
class Body:
    """The instructions and declarations of one function."""

    instructions: list[Instruction] = field(default_factory=list)
    register_types: dict[str, str] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)  # in the .local and .param state spaces
    jump_tables: dict[str, list[str]] = field(default_factory=dict)  # the labels of each `.branchtargets`


@dataclass(eq=False)
class PtxFunction:
    """A kernel (`.entry`) or a device function (`.func`). Its body is parsed when it is first needed."""

    name: str
    parameters: list[Variable]
    results: list[Variable]
    text: str
    source_file: str  # the `.file` number of the user's source
    finish: Callable[[Body], None] | None = None  # rewrites the body once it has been parsed

    @cached_property
    def body(self) -> Body:
        body = _BodyReader(self).read()
        if self.finish:
            self.finish(body)
        return body


@dataclass(eq=False)
class PtxModule:
    """Everything that one PTX text defines, by name."""

    functions: dict[str, PtxFunction]
    variables: dict[str, Variable]  # in the .global, .const and .shared state spaces
    sections: dict[str, str]  # the text of each debugging section


_IGNORED = re.compile(r'//[^\n]*|\.file\s[^\n]*|\.pragma\s(?!"used_bytes_mask)[^;]*;')
_DECLARATION = re.compile(
    r"(?P<extern>\.extern\s+)?(?:\.(?:visible|weak|common)\s+)?\.(?P<space>global|const|shared|local|param)\s+"
    r"(?:\.attribute\([^)]*\)\s*|\.align\s+(?P<align>\d+)\s+)*(?:\.v(?P<vector>\d)\s+)?\.(?P<type>\w+)\s+"
    r"(?:\.(?:ptr|global|const|shared|local|align\s+\d+)\s*)*"
    r"(?P<name>[\w$%]+)(?P<dimensions>(?:\[\d*\])*)(?:\s*=\s*(?P<initial>[^;]*))?"
)
_FUNCTION_HEAD = re.compile(
    r"\.(?:entry|func)\s+(?:\((?P<results>[^)]*)\)\s*)?(?P<name>[\w$]+)\s*(?:\((?P<parameters>[^)]*)\))?"
    r"[^{;]*(?P<end>[{;])"
)
_STATEMENT = re.compile(r"\s*(?:(?P<brace>[{}])|(?P<label>[\w$]+)\s*:(?!:)|\.loc\s(?P<loc>[^\n]*)|(?P<rest>[^;]*);)")
_OPERAND = re.compile(r"\{[^}]*\}|\([^)]*\)|\[[^\]]*\]|[^,\s][^,]*")
_LOCATION = re.compile(r"\s*(\d+)\s+(\d+)\s+(\d+)(?:.*inlined_at\s+(\d+)\s+(\d+)\s+(\d+))?")
# These need inline PTX, so users wrap them in small functions. The line that calls the wrapper is the one to report.
_WRAPPED = ("ldmatrix", "mma")


def type_bits(name: str) -> int:
    """Return the width in bits of a PTX type, such as "f32" or "f16x2"."""
    found = re.fullmatch(r"[a-z]+(\d+)(x2)?", name)
    if not found:
        return 8  # a predicate is kept in a byte
    return int(found[1]) * (2 if found[2] else 1)


def integer_literal(text: str) -> int:
    digits = text.rstrip("uU")
    is_octal = len(digits) > 1 and digits[0] == "0" and digits.isdigit()
    return int(digits, 8 if is_octal else 0)


def parse_ptx(text: str, file_name: str) -> PtxModule:
    """Return the module that `text` defines. Instructions get their line numbers from the source file `file_name`."""
    files = re.findall(r'\.file\s+(\d+)\s+"([^"]*)"', text)
    source_file = next((number for number, path in files if re.split(r"[/\\]", path)[-1] == file_name), "1")
    code, *sections = re.split(r"\.section\s+", _IGNORED.sub("", text))
    functions = {}
    for head in _FUNCTION_HEAD.finditer(code):
        if head["end"] == "{":
            functions[head["name"]] = PtxFunction(
                head["name"],
                _variables(head["parameters"] or ""),
                _variables(head["results"] or ""),
                code[head.end() : _closing_brace(code, head.end())],
                source_file,
            )
    statements = re.findall(
        r"^\s*((?:\.(?:extern|visible|weak|common)\s+)?\.(?:global|const|shared)\s[^;]*);", code, re.M
    )
    variables = {variable.name: variable for statement in statements for variable in _variables(statement)}
    return PtxModule(functions, variables, {section.split()[0]: section.partition("{")[2] for section in sections})


def _closing_brace(code: str, start: int) -> int:
    """Return the position of the brace that closes the block whose contents begin at `start`."""
    depth = 1
    for brace in re.compile(r"[{}]").finditer(code, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    raise SourceError("The PTX is cut off in the middle of a function. Save the kernel again.")


def _variables(text: str) -> list[Variable]:
    """Return the variables that are declared in `text`."""
    variables = []
    for found in _DECLARATION.finditer(text):
        count = int(found["vector"] or 1)
        for extent in re.findall(r"\[(\d*)\]", found["dimensions"]):
            count *= int(extent or 0)
        initial = tuple(item for item in re.split(r"[\s,{}]+", found["initial"] or "") if item)
        is_extern = bool(found["extern"])
        alignment = int(found["align"] or 1)
        variables.append(Variable(found["name"], found["space"], found["type"], count, initial, is_extern, alignment))
    return variables


class _BodyReader:
    """A parser of one function's body. A name that is declared in a nested `{ }` gets a suffix to make it unique."""

    def __init__(self, function: PtxFunction) -> None:
        self._function = function
        self._body = Body(variables={v.name: v for v in (*function.parameters, *function.results)})
        self._scopes: list[tuple[str, dict[str, str]]] = [("", {})]  # each one's suffix and register types
        self._scopes_opened = 0
        self._labels: set[str] = set()
        self._jumps: list[tuple[list[Any], int, list[str]]] = []  # see `_note_label`
        self._line = self._column = 0
        self._first_line = self._own_line = 0  # in this function itself, not in one that is inlined into it
        self._used_bytes: int | None = None  # a mask of the next load's bytes that are not padding
        self._user_lines: dict[tuple[str, ...], int] = {}  # the line to report for each `.loc` so far

    def read(self) -> Body:
        for found in _STATEMENT.finditer(self._function.text):
            if found["brace"] == "{":
                self._scopes_opened += 1
                self._scopes.append((f"#{self._scopes_opened}", {}))
            elif found["brace"]:
                self._scopes.pop()
            elif found["label"]:
                label = found["label"] + self._scopes[-1][0]
                self._labels.add(label)
                self._add("label", (), [label])
            elif found["loc"]:
                self._set_location(found["loc"])
            elif statement := found["rest"].strip():
                self._statement(statement)
        for names, position, suffixes in self._jumps:
            candidates = (f"{names[position]}{suffix}" for suffix in suffixes)
            names[position] = next(label for label in candidates if label in self._labels)
        return self._body

    def _set_location(self, text: str) -> None:
        """Update the current line and column from a `.loc` directive: a file number, a line and a column."""
        found = _LOCATION.match(text)
        assert found
        place = found.groups()[:3]
        caller = found.groups()[3:]
        if place[0] == self._function.source_file:
            if int(place[1]):
                self._line = int(place[1])
                self._column = int(place[2])
        elif caller[0] == self._function.source_file:
            self._line = int(caller[1])
        else:
            # Debug PTX does not say where a header's code was inlined, so the line just before it is kept.
            self._line = self._user_lines.get(caller, self._line)
        self._user_lines[place] = self._line
        self._first_line = self._first_line or self._line
        if self._line >= self._first_line:
            self._own_line = self._line

    def _add(self, opcode: str, modifiers: tuple[str, ...], operands: list[Operand], guard: str | None = None) -> None:
        line = self._own_line if opcode in _WRAPPED else self._line
        self._body.instructions.append(Instruction(opcode, modifiers, operands, line, guard, self._column))
        if opcode != "label":
            self._column = 0

    def _statement(self, text: str) -> None:
        suffix, declared = self._scopes[-1]
        if found := re.fullmatch(r"\.reg\s*\.(\w+)\s+(.*)", text, re.S):
            for name in re.split(r"\s*,\s*", found[2].strip()):
                declared[re.sub(r"<\d+>", "<>", name)] = found[1]
        elif text.startswith((".local", ".param")):
            (variable,) = _variables(text)
            declared[variable.name] = ""
            self._body.variables[variable.name + suffix] = variable
            if variable.space == "param":
                self._add("param", (), [variable.name + suffix])
        elif text.startswith(".branchtargets"):
            table = str(self._body.instructions.pop().operands[0])
            labels = self._body.jump_tables[table] = re.findall(r"[\w$]+", text)[1:]
            for position in range(len(labels)):
                self._note_label(labels, position)
        elif found := re.fullmatch(r'\.pragma\s+"used_bytes_mask (\w+)"', text):
            self._used_bytes = int(found[1], 0)
        elif not text.startswith("."):
            self._instruction(text)

    def _instruction(self, text: str) -> None:
        found = re.fullmatch(r"(?:@(!?[\w%$]+)\s+)?([\w.:]+)\s*(.*)", text, re.S)
        if not found:
            raise SourceError(f"Line {self._line} has inline PTX that cannot be read: {text}")
        opcode, *modifiers = found[2].split(".")
        guard = found[1] and self._scoped_name(found[1])
        self._add(opcode, tuple(modifiers), self._operands(found[3]), guard)
        if opcode == "ld" and self._used_bytes is not None:
            load = self._body.instructions[-1]
            nbytes = len(names_in(load.data)) * load.element_bytes
            load.padding = ~self._used_bytes & (1 << nbytes) - 1
            self._used_bytes = None
        if opcode in ("bra", "brx"):
            self._note_label(self._body.instructions[-1].operands, -1)

    def _note_label(self, names: list[Any], position: int) -> None:
        """Note that `names[position]` is a label, which gets the suffix of its scope once all labels are known."""
        self._jumps.append((names, position, [suffix for suffix, _ in reversed(self._scopes)]))

    def _operands(self, text: str) -> list[Operand]:
        return [self._operand(part.strip()) for part in _OPERAND.findall(text)]

    def _operand(self, text: str) -> Operand:
        if text[0] in "{(":
            return self._operands(text[1:-1])
        if text[0] == "[":
            base, *offsets = re.sub(r"\s", "", text[1:-1]).replace("+-", "-").replace("-", "+-").split("+")
            if not re.match(r"[A-Za-z_%$]", base):
                offsets.append(base)
                base = ""
            return Address(
                self._scoped_name(base) if base else None, sum(int(offset, 0) for offset in offsets if offset)
            )
        if "|" in text:
            return Pair(*(self._scoped_name(part.strip()) for part in text.split("|")))
        return Literal(text) if text[0] in "-+.0123456789" else self._scoped_name(text)

    def _scoped_name(self, text: str) -> str:
        """Return a name with the suffix of the scope that declares it, and record its type if it is a register."""
        name = text.lstrip("!")
        numbered = name.rstrip("0123456789") + "<>"
        for suffix, declared in reversed(self._scopes):
            if (register_type := declared.get(name, declared.get(numbered))) is not None:
                if register_type:
                    self._body.register_types[name + suffix] = register_type
                return text + suffix
        return text


def names_in(operand: Operand) -> list[str]:
    """Return the registers, symbols and labels that an operand mentions."""
    match operand:
        case Literal():
            return []
        case Address(base):
            return [base] if base else []
        case str():
            return [operand.lstrip("!")]
    return [name for part in operand for name in names_in(part)]


def source_name(symbol: str) -> str:
    """Return a variable's name in the source, given its mangled name: `tile` for `_ZZ6matmulPfE4tile_0`."""
    if symbol.startswith("_ZN"):  # in namespaces: `_ZN1q1wE` is q::w
        name = symbol
        rest = symbol[3:]
        while length := re.match(r"L?(\d+)", rest):
            name = rest[length.end() :][: int(length[1])]
            rest = rest[length.end() + int(length[1]) :]
        return name
    if not symbol.startswith("_Z"):
        return symbol
    for found in re.finditer(r"E(\d+)", symbol):  # the variable's name comes last, after its length
        name = symbol[found.end() :][: int(found[1])]
        rest = symbol[found.end() + int(found[1]) :]
        if len(name) == int(found[1]) and re.fullmatch(r"[_\d$]*", rest):
            return name
    return symbol
