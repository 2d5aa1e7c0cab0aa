"""Mark the subscripts of declared arrays, so that the simulator can check each index against its axis.

PTX has only addresses: `s[0][i]` and `(&s[0][0])[i]` compile alike. So the unoptimised build is made from a copy of
the source in which `s[i][j]` reads `s[i][kernelviz_index<...>(j)]`, and the compiler fills in the extent.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from kernelviz.cuda.compile import nvrtc
from kernelviz.cuda.read import syntax
from kernelviz.cuda.read.scanner import (
    DEFINITION,
    blanked,
    closure,
    line_at,
    macro_definitions,
    macros_by_word,
    replace_spans,
    without_attributes,
    without_comments,
    without_directives,
)
from kernelviz.cuda.read.syntax import ATTRIBUTES, DEVICE_WORDS, QUALIFIERS, Node
from kernelviz.errors import SourceError

HEADER = "kernelviz_subscripts.h"

_HIDDEN_FROM_PARSER = re.compile(rf"\\(?=\n)|\b(?:__host__|{'|'.join(DEVICE_WORDS | QUALIFIERS)})\b")
# A macro that quotes its argument would show the mark, and one that takes its address only makes a pointer.
_QUOTES_OR_TAKES_ADDRESS = re.compile(r"#|(?:^|[^\w\s\]&])\s*+&(?!&)|&\s*+[>)]")
_ENDS_IN_A_CAST = re.compile(rb"\*[\s)]*+$|\([\w:\s]++\)$")
_ARRAY_NAMES = ("identifier", "qualified_identifier", "field_expression")
_UNEVALUATED = ("sizeof_expression", "alignof_expression", "decltype", "static_assert_declaration")
_MAX_MARKED_LENGTH = 2000  # of one subscripted expression, which each of its marks quotes twice


class _Mark(NamedTuple):
    """A call of `kernelviz_index` to be put around one index."""

    start: int  # of the index
    end: int
    opening: str  # what goes before it


def header() -> tuple[str, str]:
    """Return the name and the text of the header that marked code needs."""
    return HEADER, Path(__file__).with_name("subscripts.h").read_text(encoding="utf-8")


def compile_marked(files: Mapping[str, str], compile: Callable[[Mapping[str, str]], nvrtc.Compiled]) -> nvrtc.Compiled:
    """Compile `files`, a source and its headers, with their subscripts marked. No line moves.

    A line on which a mark does not compile, as around a lambda, is left unmarked.
    """
    if not syntax.is_available():
        return compile(files)
    finder = _SubscriptFinder(files)
    marks = {name: finder.in_code(text) for name, text in files.items()}
    in_macros = {name: finder.in_macros(text) for name, text in files.items()}
    if not any((*marks.values(), *in_macros.values())):
        return compile(files)
    try:
        return _compile_with(files, {name: marks[name] + in_macros[name] for name in files}, compile)
    except SourceError as error:
        failed = {int(line) for line in re.findall(r"(?:\bline |\()(\d+)\b", str(error))}
    plain = compile(files)  # raises any error in the source itself
    fewer = {name: [m for m in marks[name] if line_at(files[name], m.start) not in failed] for name in files}
    with suppress(SourceError):
        return _compile_with(files, fewer, compile)
    return plain


def _compile_with(
    files: Mapping[str, str], marks: Mapping[str, list[_Mark]], compile: Callable[[Mapping[str, str]], nvrtc.Compiled]
) -> nvrtc.Compiled:
    marked = {name: _with_marks(text, marks[name]) for name, text in files.items()}
    marked[nvrtc.FILE_NAME] = f'#include "{HEADER}"\n#line 1\n{marked[nvrtc.FILE_NAME]}'
    return compile(dict([*marked.items(), header()]))


def _with_marks(text: str, marks: list[_Mark]) -> str:
    openings = [(mark.start, mark.start, mark.opening) for mark in marks]
    return replace_spans(text, openings + [(mark.end, mark.end, ")))") for mark in marks])


class _SubscriptFinder:
    """A finder of the subscripts that read or write an element. One whose address is taken only makes a pointer."""

    def __init__(self, files: Mapping[str, str]) -> None:
        definitions = [definition for text in files.values() for definition in macro_definitions(text)]
        bodies = [(name, rest.partition(")")[2]) for name, rest in definitions if rest.startswith("(")]
        opaque = [name for name, body in bodies if _QUOTES_OR_TAKES_ADDRESS.search(body)]
        self._opaque_macros = closure(["assert", *opaque], macros_by_word(definitions))  # their arguments get no marks
        # Member arrays and references: an index can leave one of these and still be inside the enclosing object.
        self._subobjects: set[str] = set()

    def in_code(self, text: str) -> list[_Mark]:
        return self._marks(without_directives(without_comments(text, strings=False)), 0) if "[" in text else []

    def in_macros(self, text: str) -> list[_Mark]:
        marks = []
        head = "void f() {"
        for found in DEFINITION.finditer(without_comments(text, strings=False)):
            if "[" in found["body"] and "#" not in found["body"]:
                marks += self._marks(f"{head}{found['body']};}}", found.start("body") - len(head))
        return marks

    def _marks(self, code: str, origin: int) -> list[_Mark]:
        code = _HIDDEN_FROM_PARSER.sub(lambda found: blanked(found[0]), without_attributes(code, ATTRIBUTES))
        nodes = list(syntax.descend(syntax.parse(code), _evaluated_children))
        self._subobjects.update(name for node in nodes if (name := _declared_subobject(node)))
        return [
            mark._replace(start=mark.start + origin, end=mark.end + origin)
            for node in nodes
            if node.type == "subscript_expression" and not _is_subscripted(node) and self._is_accessed(node)
            for mark in _marks_of(node, code, self._subobjects)
        ]

    def _is_accessed(self, element: Node) -> bool:
        """Return whether `element` is read or written, outside an `assert`."""
        node = element
        while _is_subscripted(node) or node.parent.type in ("parenthesized_expression", "field_expression"):
            node = node.parent
        if node.parent.type == "pointer_expression" and node.parent.children[0].type == "&":
            return _callee_of(node.parent).startswith("atomic")
        if node.parent.type == "binary_expression" and node.prev_sibling and node.prev_sibling.type == "&":
            # With no macros or types known, `(T*)&s[i][j]` and `(uintptr_t)&s[i][j]` can parse as an `and`.
            return not _ENDS_IN_A_CAST.search(node.parent.children[0].text)
        if node.parent.type == "cast_expression" and b"&" in node.parent.child_by_field_name("type").text:
            return False
        callee = _callee_of(node)
        if callee in self._opaque_macros or re.fullmatch(r"\w+_cast\s*<.*&\s*>", callee, re.S):
            return False
        while node := node.parent:
            if _callee_of(node) == "assert":
                return False
        return True


def _evaluated_children(node: Node) -> list[Node]:
    return [child for child in node.named_children if child.type not in _UNEVALUATED]


def _declared_subobject(node: Node) -> str | None:
    """Return the name that `node` declares, if it is a struct's member array or a reference."""
    if node.type == "array_declarator":
        name = node.child_by_field_name("declarator")
        return name.text.decode() if name and name.type == "field_identifier" else None
    if node.type == "reference_declarator" and node.named_children:
        return str(node.named_children[0].text.decode())
    return None


def _is_subscripted(node: Node) -> bool:
    while node.parent.type == "parenthesized_expression":
        node = node.parent
    return bool(node.parent.type == "subscript_expression" and node.parent.child_by_field_name("argument") == node)


def _callee_of(node: Node) -> str:
    """Return the name of the function or macro of which `node` is an argument, or an empty string."""
    call = node.parent and node.parent.type == "argument_list" and node.parent.parent
    return call.child_by_field_name("function").text.decode() if call and call.type == "call_expression" else ""


def _without_brackets(node: Node) -> Node:
    while node.type == "parenthesized_expression" and node.named_children:
        node = node.named_children[0]
    return node


def _marks_of(element: Node, code: str, subobjects: Collection[str]) -> Iterator[_Mark]:
    """Yield the marks for `a[i][j]...`. A whole array's first index needs none, since its address is checked."""
    chain = [element]
    while (array := _without_brackets(chain[0].child_by_field_name("argument"))).type == "subscript_expression":
        chain.insert(0, array)
    if array.type not in _ARRAY_NAMES or element.has_error or len(element.text) > _MAX_MARKED_LENGTH:
        return

    def type_of(node: Node) -> str:
        return f"decltype(({' '.join(code[node.start_byte : node.end_byte].split())}))"

    is_inside = array.type == "field_expression" or array.text.decode() in subobjects
    for axis, subscript in enumerate(chain):
        brackets = subscript.child_by_field_name("indices")
        is_one_index = len(brackets.named_children) == 1 and brackets.named_children[0].type != "initializer_list"
        if is_one_index and (axis or is_inside):
            # A member array of one element may be the start of a longer one, at the end of its struct.
            least = 1 if axis else 2
            extent = (
                f"kernelviz_extent<{type_of(subscript.child_by_field_name('argument'))}, {type_of(element)}, {least}>"
            )
            opening = f"(kernelviz_index<{axis}, {str(is_inside).lower()}, {extent}::kv_value>(("
            yield _Mark(brackets.start_byte + 1, brackets.end_byte - 1, opening)
