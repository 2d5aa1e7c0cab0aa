"""Read PTX text into functions, instructions and variables."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

from kernelviz.errors import SourceError


class Literal(NamedTuple):
    text: str


class Address(NamedTuple):
    base: str | None
    offset: int


class Pair(NamedTuple):
    """Two results, written `a|b`."""

    first: str
    second: str


# A string is a register, a symbol or a label; "!" before it negates it. A list is `{a, b}` or `(a, b)`.
Operand: TypeAlias = "str | Literal | Address | Pair | list[Operand]"


@dataclass(slots=True)
class Instruction:
    opcode: str  # also "label", and "param" for a declaration
    modifiers: tuple[str, ...]
    operands: list[Operand]
    line: int  # in the user's source, or 0 where the caller's line stands for it
    guard: str | None = None
    column: int = 0  # set only on the first instruction of a statement
    padding: int = 0  # of a load that copies a struct: bit k is set if its byte k is not data

    @property
    def name(self) -> str:
        return ".".join((self.opcode, *self.modifiers))


@dataclass(frozen=True)
class Variable:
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
    instructions: list[Instruction] = field(default_factory=list)
    register_types: dict[str, str] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)  # local and param
    jump_tables: dict[str, list[str]] = field(default_factory=dict)


@dataclass(eq=False)
class Function:
    name: str
    parameters: list[Variable]
    results: list[Variable]
    text: str
    source_file: str  # the `.file` number of the user's source
    finish: Callable[[Body], None] | None = None  # changes the body once it has been read

    @cached_property
    def body(self) -> Body:
        body = _BodyReader(self).read()
        if self.finish:
            self.finish(body)
        return body


@dataclass(eq=False)
class PtxModule:
    functions: dict[str, Function]
    variables: dict[str, Variable]  # global, const and shared
    sections: dict[str, str]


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
# Only inline PTX reaches these, so they sit in small functions. The line that calls one says more than its own.
_WRAPPED = ("ldmatrix", "mma")


def type_bits(name: str) -> int:
    found = re.fullmatch(r"[a-z]+(\d+)(x2)?", name)
    return int(found[1]) * (2 if found[2] else 1) if found else 8


def parse_ptx(text: str, file_name: str) -> PtxModule:
    files = re.findall(r'\.file\s+(\d+)\s+"([^"]*)"', text)
    source_file = next((number for number, path in files if re.split(r"[/\\]", path)[-1] == file_name), "1")
    code, *sections = re.split(
        r"\.section\s+", re.sub(r'//[^\n]*|\.file\s[^\n]*|\.pragma\s(?!"used_bytes_mask)[^;]*;', "", text)
    )
    functions = {}
    for head in _FUNCTION_HEAD.finditer(code):
        if head["end"] == "{":
            functions[head["name"]] = Function(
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
    depth = 1
    for brace in re.compile(r"[{}]").finditer(code, start):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return brace.start()
    raise SourceError("The PTX ends inside a function. Save it again.")


def _variables(text: str) -> list[Variable]:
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
    """Braces open a scope, so names that are declared inside one get a suffix that makes them unique."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self._body = Body(variables={v.name: v for v in (*function.parameters, *function.results)})
        self._scopes: list[tuple[str, dict[str, str]]] = [("", {})]
        self._scopes_opened = 0
        self._labels: set[str] = set()
        self._jumps: list[tuple[Instruction, list[str]]] = []
        self._line = self._column = 0
        self._first_line = self._own_line = 0  # of this function itself, and not of one that is inlined in it
        self._used_bytes: int | None = None  # of the next load
        self._user_lines: dict[tuple[str, ...], int] = {}

    def read(self) -> Body:
        for found in _STATEMENT.finditer(self._function.text):
            if found["brace"] == "{":
                self._scopes_opened += 1
                self._scopes.append((f"#{self._scopes_opened}", {}))
            elif found["brace"]:
                self._scopes.pop()
            elif found["label"]:
                self._labels.add(label := found["label"] + self._scopes[-1][0])
                self._add("label", (), [label])
            elif found["loc"]:
                self._locate(found["loc"])
            elif statement := found["rest"].strip():
                self._statement(statement)
        for jump, suffixes in self._jumps:
            jump.operands[0] = next(name for s in suffixes if (name := f"{jump.operands[0]}{s}") in self._labels)
        return self._body

    def _locate(self, text: str) -> None:
        found = _LOCATION.match(text)
        assert found
        place = found.groups()[:3]
        caller = found.groups()[3:]
        if place[0] != self._function.source_file:
            # Debug PTX does not say where a header's code was inlined: it is the line just before.
            self._line = (
                self._user_lines.get(caller, self._line) if caller[0] != self._function.source_file else int(caller[1])
            )
        elif int(place[1]):
            self._line = int(place[1])
            self._column = int(place[2])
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
            self._body.jump_tables[table] = re.findall(r"[\w$]+", text)[1:]
        elif found := re.fullmatch(r'\.pragma\s+"used_bytes_mask (\w+)"', text):
            self._used_bytes = int(found[1], 0)
        elif not text.startswith("."):
            self._instruction(text)

    def _instruction(self, text: str) -> None:
        found = re.fullmatch(r"(?:@(!?[\w%$]+)\s+)?([\w.:]+)\s*(.*)", text, re.S)
        if not found:
            raise SourceError(f"Line {self._line} has inline PTX that cannot be read: {text}")
        opcode, *modifiers = found[2].split(".")
        guard = found[1] and self._name(found[1])
        self._add(opcode, tuple(modifiers), self._operands(found[3]), guard)
        if opcode == "ld" and self._used_bytes is not None:
            load = self._body.instructions[-1]
            nbytes = len(names_in(load.operands[0])) * type_bits(modifiers[-1]) // 8
            load.padding = ~self._used_bytes & (1 << nbytes) - 1
            self._used_bytes = None
        if opcode == "bra":
            self._jumps.append((self._body.instructions[-1], [suffix for suffix, _ in reversed(self._scopes)]))

    def _operands(self, text: str) -> list[Operand]:
        return [self._operand(part.strip()) for part in _OPERAND.findall(text)]

    def _operand(self, text: str) -> Operand:
        if text[0] in "{(":
            return self._operands(text[1:-1])
        if text[0] == "[":
            base, *offsets = re.sub(r"\s", "", text[1:-1]).replace("+-", "-").replace("-", "+-").split("+")
            if not re.match(r"[A-Za-z_%$]", base):
                base, offsets = "", [base, *offsets]
            return Address(self._name(base) if base else None, sum(int(offset, 0) for offset in offsets if offset))
        if "|" in text:
            return Pair(*(self._name(part.strip()) for part in text.split("|")))
        return Literal(text) if text[0] in "-+.0123456789" else self._name(text)

    def _name(self, text: str) -> str:
        name = text.lstrip("!")
        numbered = name.rstrip("0123456789") + "<>"
        for suffix, declared in reversed(self._scopes):
            if (register_type := declared.get(name, declared.get(numbered))) is not None:
                if register_type:
                    self._body.register_types[name + suffix] = register_type
                return text + suffix
        return text


def names_in(operand: Operand) -> list[str]:
    match operand:
        case Literal():
            return []
        case Address(base):
            return [base] if base else []
        case str():
            return [operand.lstrip("!")]
    return [name for part in operand for name in names_in(part)]


def source_name(symbol: str) -> str:
    """`tile` from `_ZZ6matmulPfE4tile_0`: a mangled name ends with the variable's, after its length."""
    if symbol.startswith("_ZN"):  # in namespaces: `_ZN1q1wE` is q::w
        name = symbol
        rest = symbol[3:]
        while length := re.match(r"L?(\d+)", rest):
            name = rest[length.end() :][: int(length[1])]
            rest = rest[length.end() + int(length[1]) :]
        return name
    for found in re.finditer(r"E(\d+)", symbol) if symbol.startswith("_Z") else ():
        name = symbol[found.end() :][: int(found[1])]
        rest = symbol[found.end() + int(found[1]) :]
        if len(name) == int(found[1]) and re.fullmatch(r"[_\d$]*", rest):
            return name
    return symbol
