"""Read from CUDA source how its struct types are aligned, and where it casts a pointer to one.

`whole_vectors.py` needs both facts, and the debugging information has neither. In

    struct __align__(8) Pair { float a, b; };
    ((Pair*)y)[t] = ((const Pair*)x)[t];

`x` and `y` may be declared as `float*`, yet each is accessed 8 bytes at a time. The source is searched with regular
expressions and not parsed, so a type is represented by the set of identifiers ("words") in it.
"""

from __future__ import annotations

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from kernelviz.cuda.read import c_arithmetic
from kernelviz.cuda.read.scanner import closing, integer_macros, macro_definitions, without_comments, without_directives
from kernelviz.ir.vectors import WIDEST_BYTES

_ELEMENT_BYTES = {"char": 1, "short": 2, "int": 4, "long": 8, "longlong": 8, "float": 4, "double": 8}
_BUILT_IN_BYTES = {
    **{
        f"{sign}{element}{lanes}{suffix}": size * lanes
        for element, size in _ELEMENT_BYTES.items()
        for sign in ("", "u")
        for lanes, suffix in ((2, ""), (4, ""), (4, "_16a"), (4, "_32a"))
    },
    **dict.fromkeys(("__half2", "__half2_raw", "half2", "__nv_bfloat162", "__nv_bfloat162_raw", "nv_bfloat162"), 4),
    **dict.fromkeys(("cuComplex", "cuFloatComplex"), 8),
    "cuDoubleComplex": 16,
}
_PARENTHESES = r"\((?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+\)"
_ATTRIBUTE = rf"(?:__align__|alignas|__attribute__|__declspec)\s*+{_PARENTHESES}"
_STRUCT = re.compile(
    rf"\b(?:struct|class|union)\b((?:\s*+(?:{_ATTRIBUTE}|\w++(?:\s*+{_PARENTHESES})?)){{0,4}})[^;{{}}()]{{0,200}}+\{{"
)
_ALIGNMENT = re.compile(rf"\b(?:__align__|alignas|aligned|align)\s*+({_PARENTHESES})")
_TYPE = r"([\w:\s]{1,200}+(?:<[^;{}=]{0,200}?>[\w:\s]{0,200}+)?)"
_CAST = re.compile(rf"(?:\(|_cast\s*+<){_TYPE}[*&](?:\s|const|__restrict__)*+[)>](?=([^;=\[{{}}]{{0,200}}+))")
_ALIAS = re.compile(r"\btypedef\s([^;{}]{1,300}?)\b(\w++)\s*+;|\busing\s++(\w++)\s*+=([^;]{1,300}+);")
_SHARED = re.compile(r"\b__shared__\b([^;{}]*+)")
_WORD = re.compile(r"[A-Za-z_]\w*+")


class Cast(NamedTuple):
    """A cast to a pointer or a reference: the identifiers in the type, and those in the expression that is cast."""

    type_words: frozenset[str]
    operand_words: frozenset[str]


@dataclass(frozen=True)
class VectorTypes:
    """The alignments and casts in `text`, which is CUDA source followed by its headers. It is searched lazily."""

    text: str = ""
    defines: tuple[tuple[str, str], ...] = ()

    def alignment(self, words: Iterable[str], nbytes: int, template_arguments: Iterable[str] = ()) -> int | None:
        """Return the alignment of the struct that `words` name, for a copy of `nbytes`, or None if they name none.

        The result is 1 for a struct that declares no alignment. If `words` name several structs, it is the least.
        """
        names = _closure(words, self._aliases)
        if names & self._template_parameters:
            names |= _closure(template_arguments, self._aliases)
        found = [self._structs[name] or nbytes & -nbytes for name in names & self._structs.keys()]
        built_in = (_BUILT_IN_BYTES[name] for name in names & _BUILT_IN_BYTES.keys() - self._structs.keys())
        found += [size for size in built_in if nbytes % size == 0]
        if "complex" in names - self._structs.keys() and nbytes in (4, 8, 16):  # cuda::std::complex
            found.append(nbytes)
        return min(*found, WIDEST_BYTES) if found else None

    def casts_on(self, line: int) -> list[Cast]:
        """Return the casts in the statements on a line. Line 0 means code in a header, and has every cast."""
        return self._casts.get(line, [])

    def words_on(self, line: int) -> set[str]:
        return set(_WORD.findall(self.line_text(line)))

    def line_text(self, line: int) -> str:
        return "".join(self._lines[line - 1 : line])

    def shared_type(self, name: str) -> set[str]:
        """Return the identifiers in the type of each `__shared__` array that is called `name`."""
        return self._shared_types.get(name, set())

    @cached_property
    def _code(self) -> str:
        return without_directives(without_comments(self.text))

    @cached_property
    def _lines(self) -> list[str]:
        return self._code.split("\n")

    @cached_property
    def _macros(self) -> dict[str, str]:
        return {**dict(macro_definitions(self.text)), **dict(self.defines)}

    @cached_property
    def _template_parameters(self) -> set[str]:
        return set(re.findall(r"\b(?:typename|class)\s++(\w++)\s*+[,>=]", self._code))

    @cached_property
    def _aliases(self) -> dict[str, set[str]]:
        """The identifiers that each macro, `typedef` and `using` stands for."""
        aliases = defaultdict(set, {name: _type_words(body) for name, body in self._macros.items() if body[:1] != "("})
        for found in _ALIAS.finditer(self._code):
            aliases[found[2] or found[3]] |= _type_words(found[1] or found[4])
        return aliases

    @cached_property
    def _structs(self) -> dict[str, int | None]:
        """The declared alignment of each struct in the source: 1 if it declares none, and None if it is its size."""
        code = self._code
        structs = dict[str, int | None]()
        for found in _STRUCT.finditer(code):
            body_end = closing(code, found.end() - 1)
            tail = code[body_end : body_end + 200].partition(";")[0]
            first_member = code[found.end() : body_end].partition(";")[0]
            attributes = " ".join((found[1], tail, "" if "{" in first_member else first_member))
            attributes += " ".join(
                _substituted(self._macros[word], attributes, word)
                for word in _WORD.findall(attributes)
                if word in self._macros
            )
            declared = _ALIGNMENT.findall(attributes)
            is_typedef = re.search(r"\btypedef\s*+$", code[max(found.start() - 40, 0) : found.start()])
            names = _WORD.findall(re.sub(_PARENTHESES, " ", found[1]))[-1:]
            if is_typedef:
                names += _WORD.findall(re.sub(_PARENTHESES, " ", tail))[-1:]
            for name in names:
                structs[name] = self._declared_alignment(declared[-1]) if declared else structs.get(name, 1)
        return structs

    def _declared_alignment(self, text: str) -> int | None:
        """Return the value of the argument of `__align__` or `alignas`, or None if it is taken as the struct's size."""
        with contextlib.suppress(ValueError, KeyError, ZeroDivisionError):
            macros = {**integer_macros(self.text), **dict(self.defines)}
            return c_arithmetic.evaluate(c_arithmetic.expand_macros(text, macros), {}) or 1
        one_type = re.fullmatch(r"\(\s*+(?:(?:sizeof|alignof)\s*+\()?\s*+(\w++)[\s)]*+", text)
        if not one_type:
            return None  # such as `sizeof(T) * N`
        if one_type[1] in self._template_parameters or one_type[1] in _ELEMENT_BYTES:
            return _ELEMENT_BYTES.get(one_type[1], 1)
        return _BUILT_IN_BYTES.get(one_type[1])

    @cached_property
    def _casts(self) -> dict[int, list[Cast]]:
        uses = {name: set(_WORD.findall(body)) for name, body in self._macros.items()}
        in_macros = {name: list(_casts_in(body)) for name, body in self._macros.items()}
        casts: dict[int, list[Cast]] = defaultdict(list)
        line = 1
        for statement in self._code.split(";"):
            found = list(_casts_in(statement))
            for word in (word for word in _WORD.finditer(statement) if word[0] in uses):
                arguments = frozenset(_WORD.findall(re.split(r"[=\[]", statement[word.end() :][:200])[0]))
                inner = (cast for name in _closure([word[0]], uses) for cast in in_macros.get(name, ()))
                found += [Cast(cast.type_words | arguments, cast.operand_words | arguments) for cast in inner]
            last = line + statement.count("\n")
            if found:
                first = last - statement.lstrip().count("\n")
                for number in (0, *range(first, last + 1)):
                    casts[number] += found
            line = last
        return casts

    @cached_property
    def _shared_types(self) -> dict[str, set[str]]:
        types: dict[str, set[str]] = defaultdict(set)
        for declaration in _SHARED.findall(self._code):
            words = _type_words(re.sub(rf"{_ATTRIBUTE}|\[[^\]]*+\]", " ", declaration))
            for name in words:
                types[name] |= words - {name}
        return types


def _casts_in(code: str) -> Iterator[Cast]:
    for found in _CAST.finditer(code):
        yield Cast(frozenset(_type_words(found[1])), frozenset(_WORD.findall(found[2])))


def _type_words(text: str) -> set[str]:
    """Return the identifiers in a type, without those in its template arguments."""
    return set(_WORD.findall(re.sub(r"<.*>", " ", text, flags=re.S)))


def _closure(words: Iterable[str], uses: dict[str, set[str]]) -> set[str]:
    """Return `words` and every word that they lead to through `uses`, directly or indirectly."""
    found = set(words)
    pending = list(found)
    while pending:
        new = uses.get(pending.pop(), set()) - found
        found |= new
        pending += new
    return found


def _substituted(body: str, text: str, name: str) -> str:
    """Return the body of macro `name`. If it has one parameter, the argument that `text` passes is substituted."""
    head = re.match(r"\(\s*+(\w++)\s*+\)", body)
    call = re.search(rf"\b{name}\s*+({_PARENTHESES})", text)
    return re.sub(rf"\b{head[1]}\b", lambda _: call[1], body[head.end() :]) if head and call else body
