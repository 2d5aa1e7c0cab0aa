"""Mark the subscripts of declared arrays, so that the simulator can hold each index to its axis.

PTX has only addresses: `s[0][i]` and `(&s[0][0])[i]` compile alike. So the unoptimised build is made from a copy of
the source in which `s[i][j]` reads `s[i][kernelviz_index<...>(j)]`, and the compiler fills in the extent.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from kernelviz.cuda.compile import nvrtc
from kernelviz.cuda.read import host_code
from kernelviz.cuda.read.scanner import blanked, line_at, macro_definitions, without_comments, without_directives
from kernelviz.errors import SourceError

HEADER = "kernelviz_subscripts.h"

_DEFINITION = re.compile(r"^[ \t]*+#[ \t]*+define[ \t]++\w++(?:\([^)\n]*+\))?((?:\\\n|[^\n])*+)", re.M)
_NOT_FOR_THE_PARSER = re.compile(
    r"\b__(?:align|launch_bounds|cluster_dims|maxnreg)__\s*+\((?:[^()]|\([^()]*+\))*+\)|\\(?=\n)|"
    r"\b__(?:restrict|inline|noinline|forceinline|grid_constant|global|device|host|shared|constant|managed)__\b"
)
_ENDS_IN_A_CAST = re.compile(rb"\*[\s)]*+$|\([\w:\s]++\)$")
_ARRAY_NAMES = ("identifier", "qualified_identifier", "field_expression")
_NO_CODE = ("sizeof_expression", "alignof_expression", "decltype", "static_assert_declaration")
_MAX_MARKED_LENGTH = 2000  # of one subscripted expression, which each of its marks quotes twice


class _Mark(NamedTuple):
    start: int  # of the index
    end: int
    opening: str  # what goes before it


def header() -> tuple[str, str]:
    """The name and the text of the header that marked code needs."""
    return HEADER, Path(__file__).with_name("subscripts.h").read_text(encoding="utf-8")


def compile_marked(files: Mapping[str, str], compile: Callable[[Mapping[str, str]], nvrtc.Compiled]) -> nvrtc.Compiled:
    """Compile `files`, a source and its headers, with their subscripts marked. No line moves.

    Where a mark does not compile, as one round a lambda does not, that line goes without.
    """
    if not host_code.can_blank():
        return compile(files)
    reader = _Reader(files)
    marks = {name: reader.in_code(text) for name, text in files.items()}
    in_macros = {name: reader.in_macros(text) for name, text in files.items()}
    if not any((*marks.values(), *in_macros.values())):
        return compile(files)
    try:
        return _compile_with(files, {name: marks[name] + in_macros[name] for name in files}, compile)
    except SourceError as error:
        named = {int(line) for line in re.findall(r"(?:\bline |\()(\d+)\b", str(error))}
    plain = compile(files)  # an error that is the source's own is raised from here
    fewer = {name: [m for m in marks[name] if line_at(files[name], m.start) not in named] for name in files}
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
    insertions = sorted([(mark.start, mark.opening) for mark in marks] + [(mark.end, ")))") for mark in marks])
    pieces = []
    position = 0
    for offset, inserted in insertions:
        pieces += [text[position:offset], inserted]
        position = offset
    return "".join([*pieces, text[position:]])


class _Reader:
    """Finds the subscripts that read or write an element. One whose address is taken only makes a pointer."""

    def __init__(self, files: Mapping[str, str]) -> None:
        import tree_sitter
        import tree_sitter_cuda

        self._parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_cuda.language()))
        definitions = [definition for text in files.values() for definition in macro_definitions(text)]
        # A macro that quotes its argument would show our mark, and one that takes its address makes a pointer.
        takes_no_value = r"#|(?:^|[^\w\s\]&])\s*+&(?!&)|&\s*+[>)]"
        self._opaque = {"assert", *(name for name, rest in definitions if _has_match(takes_no_value, rest))}
        while more := {name for name, rest in definitions if host_code.words_in(rest) & self._opaque} - self._opaque:
            self._opaque |= more
        # Arrays that are a part of something larger, so that leaving them need not leave that.
        self._parts: set[str] = set()

    def in_code(self, text: str) -> list[_Mark]:
        return self._marks(without_directives(without_comments(text, strings=False)), 0) if "[" in text else []

    def in_macros(self, text: str) -> list[_Mark]:
        marks = []
        head = "void f() {"
        for found in _DEFINITION.finditer(without_comments(text, strings=False)):
            if "[" in found[1] and "#" not in found[1]:
                marks += self._marks(f"{head}{found[1]};}}", found.start(1) - len(head))
        return marks

    def _marks(self, code: str, origin: int) -> list[_Mark]:
        code = _NOT_FOR_THE_PARSER.sub(lambda found: blanked(found[0]), code)
        nodes = list(_code_nodes(self._parser.parse(re.sub(r"[^\0-\x7f]", "_", code).encode()).root_node))
        self._parts.update(name for node in nodes if (name := _declared_part(node)))
        return [
            mark._replace(start=mark.start + origin, end=mark.end + origin)
            for node in nodes
            if node.type == "subscript_expression" and not _is_subscripted(node) and self._is_accessed(node)
            for mark in _marks_of(node, code, self._parts)
        ]

    def _is_accessed(self, element: Any) -> bool:
        node = element
        while _is_subscripted(node) or node.parent.type in ("parenthesized_expression", "field_expression"):
            node = node.parent
        if node.parent.type == "pointer_expression" and node.parent.children[0].type == "&":
            return _called_with(node.parent).startswith("atomic")
        if node.parent.type == "binary_expression" and node.prev_sibling and node.prev_sibling.type == "&":
            # With no macros or types known, `(T*)&s[i][j]` and `(uintptr_t)&s[i][j]` can parse as an `and`.
            return not _ENDS_IN_A_CAST.search(node.parent.children[0].text)
        if node.parent.type == "cast_expression" and b"&" in node.parent.child_by_field_name("type").text:
            return False
        callee = _called_with(node)
        if callee in self._opaque or re.fullmatch(r"\w+_cast\s*<.*&\s*>", callee, re.S):
            return False
        while node := node.parent:
            if _called_with(node) == "assert":
                return False
        return True


def _has_match(pattern: str, definition: str) -> bool:
    """Whether the body of a macro with parameters has `pattern`."""
    return definition.startswith("(") and bool(re.search(pattern, definition.partition(")")[2]))


def _code_nodes(root: Any) -> Iterator[Any]:
    pending = [root]
    while pending:
        yield (node := pending.pop())
        pending += [child for child in node.named_children if child.type not in _NO_CODE]


def _declared_part(node: Any) -> str | None:
    """The name that `node` declares, if it is a struct's member array or a reference."""
    if node.type == "array_declarator":
        name = node.child_by_field_name("declarator")
        return name.text.decode() if name and name.type == "field_identifier" else None
    if node.type == "reference_declarator" and node.named_children:
        return str(node.named_children[0].text.decode())
    return None


def _is_subscripted(node: Any) -> bool:
    while node.parent.type == "parenthesized_expression":
        node = node.parent
    return bool(node.parent.type == "subscript_expression" and node.parent.child_by_field_name("argument") == node)


def _called_with(node: Any) -> str:
    """The function or macro of which `node` is an argument, or an empty string."""
    call = node.parent and node.parent.type == "argument_list" and node.parent.parent
    return call.child_by_field_name("function").text.decode() if call and call.type == "call_expression" else ""


def _without_brackets(node: Any) -> Any:
    while node.type == "parenthesized_expression" and node.named_children:
        node = node.named_children[0]
    return node


def _marks_of(element: Any, code: str, parts: Collection[str]) -> Iterator[_Mark]:
    """The marks for the indices of `a[i][j]...`. The first index of a whole array needs none: its bounds are those."""
    chain = [element]
    while (array := _without_brackets(chain[0].child_by_field_name("argument"))).type == "subscript_expression":
        chain.insert(0, array)
    if array.type not in _ARRAY_NAMES or element.has_error or len(element.text) > _MAX_MARKED_LENGTH:
        return

    def type_of(node: Any) -> str:
        return f"decltype(({' '.join(code[node.start_byte : node.end_byte].split())}))"

    is_inside = array.type == "field_expression" or array.text.decode() in parts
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
