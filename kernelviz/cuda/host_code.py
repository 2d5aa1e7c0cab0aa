"""Blank what only the host compiler understands, keeping every line where it is."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from kernelviz.cuda.scanner import without_comments

_DEVICE_WORDS = {"__global__", "__device__", "__constant__", "__shared__", "__managed__"}
_CONTAINERS = (
    *("translation_unit", "declaration_list", "linkage_specification", "namespace_definition"),
    *("preproc_if", "preproc_ifdef", "preproc_else", "preproc_elif", "preproc_elifdef"),
)
_TYPE_DEFINITIONS = ("struct_specifier", "class_specifier", "union_specifier", "enum_specifier")
_ALIASES = ("type_definition", "alias_declaration", "namespace_alias_definition", "concept_definition")
_HOST_ONLY = re.compile(r"\bstd\s*::\s*(string|vector|chrono|map|cout|mt19937)\b|\b(dim3|FILE)\b")


@dataclass(eq=False)
class _Item:
    """A top-level declaration. It stays if it is device code, or if something that stays uses what it defines."""

    file: str
    node: Any
    words: set[str]
    defines: set[str]
    is_root: bool


def words_in(text: str) -> set[str]:
    return set(re.findall(r"[A-Za-z_]\w*", without_comments(text)))


def can_blank() -> bool:
    return importlib.util.find_spec("tree_sitter_cuda") is not None


def blank_host_code(files: Mapping[str, str], wanted: Iterable[str]) -> dict[str, str]:
    """`files` are a source and its headers. `wanted` are further words that device code uses."""
    import tree_sitter
    import tree_sitter_cuda

    macros: dict[str, set[str]] = {}
    for text in files.values():
        for name, body in re.findall(r"^[ \t]*#[ \t]*define[ \t]+(\w+)((?:\\\n|[^\n])*)", text, re.M):
            macros.setdefault(name, set()).update(words_in(body))
    device_words = _DEVICE_WORDS | {name for name in macros if _closure({name}, macros) & _DEVICE_WORDS}

    parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_cuda.language()))
    contents = {name: bytearray(text.encode()) for name, text in files.items()}
    items = []
    for name, content in contents.items():
        for node in _declarations(parser.parse(_for_parsing(bytes(content), device_words - _DEVICE_WORDS)).root_node):
            _blank_host_methods(node, content, device_words)
            items.append(_describe(name, node, content, device_words))

    uses = {name: set(words) for name, words in macros.items()}
    for item in items:
        for name in item.defines:
            uses.setdefault(name, set()).update(item.words)
    needed = _closure(set(wanted).union(*(item.words for item in items if item.is_root)), uses)
    for item in items:
        if not item.is_root and not item.defines & needed:
            _blank(contents[item.file], item.node)
    return {name: content.decode() for name, content in contents.items()}


def _closure(words: set[str], uses: Mapping[str, set[str]]) -> set[str]:
    found, pending = set(words), list(words)
    while pending:
        new = uses.get(pending.pop(), set()) - found
        found |= new
        pending += new
    return found


def _for_parsing(content: bytes, qualifier_macros: set[str]) -> bytes:
    """The same bytes without what the grammar trips on: attributes, and macros that stand for `__device__`."""
    attributes = rb"\b__(?:launch_bounds|align|cluster_dims|maxnreg)__\s*\((?:[^()]|\([^()]*\))*\)|\b__restrict__\b"
    patterns = [
        attributes,
        *(rb"(?<!define )(?<!def )\b%s\b(?!\s*\()" % re.escape(name.encode()) for name in qualifier_macros),
    ]
    return re.sub(b"|".join(patterns), lambda found: re.sub(rb"[^\n]", b" ", found[0]), content) if content else content


def _declarations(node: Any) -> Iterator[Any]:
    skipped = [node.child_by_field_name(field) for field in ("name", "condition", "value")]
    for child in node.named_children:
        if child.type in _CONTAINERS:
            yield from _declarations(child)
        elif child not in skipped and child.type != "comment" and not child.type.startswith("preproc_"):
            yield child


def _innermost(node: Any) -> Any:
    while node.type == "template_declaration":
        node = node.named_children[-1]
    return node


def _blank(content: bytearray, node: Any) -> None:
    """Directives stay: a macro that is defined inside `main` may be used after it."""
    text = bytes(content[node.start_byte : node.end_byte])
    kept = re.sub(
        rb"(^[ \t]*#[ \t]*(?:define|undef|if|el|endif)(?:\\\n|[^\n])*)|[^\n]", lambda f: f[1] or b" ", text, flags=re.M
    )
    content[node.start_byte : node.end_byte] = kept


def _start_of_head(node: Any) -> int:
    """Where a declaration starts, with any qualifiers that were hidden from the parser."""
    return int(node.prev_sibling.end_byte if node.prev_sibling else node.start_byte)


def _blank_host_methods(node: Any, content: bytearray, device_words: set[str]) -> None:
    inner = _innermost(node)
    body = (
        inner if inner.type in _TYPE_DEFINITIONS else inner.child_by_field_name("type") or inner
    ).child_by_field_name("body")
    for member in body.named_children if body and body.type == "field_declaration_list" else ():
        if _innermost(member).type == "function_definition" and _innermost(member).child_by_field_name("body"):
            words = words_in(content[_start_of_head(member) : member.end_byte].decode())
            if not words & {*device_words, "constexpr"}:
                _blank(content, member)


def _describe(file: str, node: Any, content: bytearray, device_words: set[str]) -> _Item:
    start = _start_of_head(node)
    inner, text = _innermost(node), content[start : node.end_byte].decode()
    words = words_in(text)
    body = inner.child_by_field_name("body") if inner.type == "function_definition" else None
    head = words_in(content[start : body.start_byte].decode()) if body else words
    is_type = inner.type in (*_TYPE_DEFINITIONS, *_ALIASES) or _defines_type(inner)
    if inner.type == "using_declaration":
        return _Item(
            file, node, words, set(), bool(words & {"cooperative_groups", "nvcuda", "wmma", "cg"}) or "std" not in words
        )
    if head & device_words and not is_type:
        return _Item(file, node, words, set(), is_root=True)
    is_constant = "constexpr" in head or (inner.type == "declaration" and _is_plain_constant(inner, text))
    return _Item(
        file, node, words, set(_declared_names(inner)) if is_type or is_constant else set(), node.type == "ERROR"
    )


def _defines_type(node: Any) -> bool:
    declared = node.child_by_field_name("type") if node.type == "declaration" else None
    return bool(declared and declared.type in _TYPE_DEFINITIONS and declared.child_by_field_name("body"))


def _is_plain_constant(node: Any, text: str) -> bool:
    has_value = any(child.type == "init_declarator" for child in node.children)
    return has_value and "const" in words_in(text.partition("=")[0]) and not _HOST_ONLY.search(text)


def _declared_names(node: Any) -> Iterator[str]:
    if node.type in ("identifier", "type_identifier", "namespace_identifier", "primitive_type"):
        yield node.text.decode()
    for field in ("name", "declarator"):
        for child in node.children_by_field_name(field):
            yield from _declared_names(child)
    for child in node.named_children:
        is_definition = child.type in _TYPE_DEFINITIONS and child.child_by_field_name("body")
        if is_definition or child.type in ("enumerator_list", "enumerator") or node.type == "parenthesized_declarator":
            yield from _declared_names(child)
