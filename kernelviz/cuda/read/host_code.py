"""Replace host code with spaces, so that NVRTC can compile what is left and line numbers do not change."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from kernelviz.cuda.read.scanner import (
    IDENTIFIER,
    after_arguments,
    blanked,
    closure,
    macro_definitions,
    macros_by_word,
    replace_spans,
    without_comments,
    without_directives,
    words_in,
)
from kernelviz.cuda.read.syntax import ATTRIBUTES, DEVICE_WORDS, QUALIFIERS, Node, descend, parse

_DEVICE_NAMESPACES = {"cooperative_groups", "nvcuda", "wmma", "cuda", "cub"}
_CONTAINERS = ("translation_unit", "declaration_list", "linkage_specification", "namespace_definition")
_TYPE_DEFINITIONS = ("struct_specifier", "class_specifier", "union_specifier", "enum_specifier")
_ALIASES = ("type_definition", "alias_declaration", "namespace_alias_definition", "concept_definition")
_NAMES = ("identifier", "type_identifier", "namespace_identifier", "primitive_type")
_DROPPED = re.compile(r"\s*+#\s*+(pragma|include)")  # the directives that go with the host code around them
_HOST_ONLY = re.compile(r"\b(?:string|vector|chrono|map|ostream|mt19937|dim3|FILE|getenv|atoi)\b")


@dataclass(eq=False)
class _TopLevelItem:
    """A top-level declaration. It is kept if it is a root, or if kept code uses a name that it `provides`."""

    file: str
    span: tuple[int, int]
    words: set[str]
    provides: set[str]
    is_root: bool = False
    host_names: Collection[str] = ()  # of the host function or variable that it declares
    is_constant: bool = False


def blank_host_code(files: Mapping[str, str], live: Mapping[str, str], wanted: Iterable[str]) -> dict[str, str]:
    """Return `files`, a source and its headers, with everything blanked that the `wanted` names do not need.

    `live` has the `live_text` of each file.
    """
    macros = _Macros([definition for text in live.values() for definition in macro_definitions(text)])
    namespaces = {
        word
        for text in live.values()
        for names in re.findall(r"\bnamespace\s++([\w:]++)\s*+\{", text)
        for word in names.split("::")
    }
    items: list[_TopLevelItem] = []
    roots = set(wanted)
    unwanted = {name: list[tuple[int, int]]() for name in files}
    for name, text in live.items():
        for_parser, code, used = macros.simplify(text)
        roots |= used
        reader = _DeclarationReader(name, code, macros.device_words, namespaces | _DEVICE_NAMESPACES)
        for node in descend(parse(for_parser), _top_level):
            if node.type not in _CONTAINERS:
                host_methods = list(reader.host_methods(node))
                unwanted[name] += host_methods
                items.append(reader.describe(node, host_methods))

    # A constant that is computed by host code is host code, even if a kernel has a variable of its name.
    host_names = {name for item in items for name in item.host_names}
    host_names -= {name for item in items for name in item.provides}
    uses = {name: set(words) for name, words in macros.words.items()}
    for item in items:
        if item.is_constant and (item.words - item.provides) & host_names:
            host_names |= item.provides
            item.provides = set()
        for name in item.provides:
            uses.setdefault(name, set()).update(item.words)
    needed = closure(roots.union(*(item.words for item in items if item.is_root)), uses)
    for item in items:
        if not item.is_root and not item.provides & needed:
            unwanted[item.file].append(item.span)
    return {name: _blank_code(text, unwanted[name]) for name, text in files.items()}


def _blank_code(text: str, spans: Iterable[tuple[int, int]]) -> str:
    """Return `text` with these spans blanked, but for directives: a macro defined in `main` may be used after it."""
    code = without_comments(text)
    plain = without_directives(code)

    def only_directives(start: int, end: int) -> str:
        lines = zip(code[start:end].split("\n"), plain[start:end].split("\n"), strict=True)
        return "\n".join(blanked(line) if line == bare or _DROPPED.match(line) else line for line, bare in lines)

    return replace_spans(text, ((start, end, only_directives(start, end)) for start, end in spans))


class _Macros:
    """The macros of a source. The parser expands none, so those for qualifiers or whole definitions are hidden."""

    def __init__(self, definitions: list[tuple[str, str]]) -> None:
        self.words: dict[str, set[str]] = {}
        for name, rest in definitions:
            self.words.setdefault(name, set()).update(words_in(rest))
        used_by = macros_by_word(definitions)
        self.device_words = closure(DEVICE_WORDS, used_by)
        self._with_parameters = {name for name, rest in definitions if rest.startswith("(")} | ATTRIBUTES
        statements = closure({name for name, rest in definitions if re.search(r"[{;]|\btemplate\b", rest)}, used_by)
        self._whole_definitions = statements & self.device_words
        empty = {name for name, rest in definitions if not rest.strip()}
        self._hidden = (self.device_words - DEVICE_WORDS) | QUALIFIERS | closure(ATTRIBUTES, used_by) | empty

    def simplify(self, text: str) -> tuple[str, str, set[str]]:
        """Return code to parse, code to take words from, and the words that were blanked in both.

        Both versions of the code have the offsets of `text`.
        """
        code = without_directives(without_comments(text))
        for_parser = list(without_directives(without_comments(text, strings=False)))
        for_words = list(code)
        used = set()
        for found in IDENTIFIER.finditer(code):
            name = found[0]
            start, end = found.span()
            if name not in self._hidden:
                continue
            if name in self._with_parameters:
                end = after_arguments(code, end)
            if name in self._whole_definitions:
                used |= words_in(code[start:end])
                for_words[start:end] = for_parser[start:end] = " " * (end - start)
            elif name not in self._with_parameters or name not in self.device_words:
                for_parser[start:end] = " " * (end - start)
            elif end - start >= 3 and re.compile(r"\s*+[A-Za-z_]").match(code, end):  # `DEVICE(float) f()`
                for_parser[start:end] = "int".ljust(end - start)
        return "".join(for_parser), "".join(for_words), used


class _DeclarationReader:
    """A reader of the top-level declarations of one file."""

    def __init__(self, file: str, code: str, device_words: set[str], namespaces: set[str]) -> None:
        self._file = file
        self._code = code
        self._device_words = device_words
        self._namespaces = namespaces
        self._previous_end = 0

    def host_methods(self, node: Node) -> Iterator[tuple[int, int]]:
        """Yield the span of each host-only method of the class that `node` defines."""
        inner = _innermost(node)
        record = inner if inner.type in _TYPE_DEFINITIONS else inner.child_by_field_name("type") or inner
        body = record.child_by_field_name("body")
        start = body.start_byte if body else 0
        for member in body.named_children if body and body.type == "field_declaration_list" else ():
            text = self._code[start : member.end_byte]
            start = member.end_byte
            is_function = _innermost(member).type == "function_definition" or member.type == "friend_declaration"
            if is_function or _declares_function(_innermost(member)):
                words = words_in(text)
                is_implicit = re.search(r"=\s*+(default|delete)\s*+;", text)
                if not (is_implicit or "constexpr" in words or words & self._device_words):
                    yield member.start_byte, member.end_byte

    def describe(self, node: Node, host_methods: list[tuple[int, int]]) -> _TopLevelItem:
        """Classify a declaration. Call this in file order, so that it finds the hidden qualifiers before `node`."""
        gap = self._code[self._previous_end : node.start_byte]
        start = node.start_byte - len(re.split(r"[{};]", gap)[-1].lstrip())
        self._previous_end = node.end_byte
        inner = _innermost(node)
        text = _blank_code(self._code[start : node.end_byte], [(a - start, b - start) for a, b in host_methods])
        body = inner.child_by_field_name("body") if inner.type == "function_definition" else None
        head = words_in(self._code[start : body.start_byte] if body else text)
        item = _TopLevelItem(self._file, (start, node.end_byte), words_in(text), set())
        names = _declared_names(inner)
        if inner.type == "using_declaration":
            path = re.findall(r"\w+", self._code[node.start_byte : node.end_byte])[1:]
            if path[:1] == ["namespace"]:
                item.is_root = bool(self._namespaces & set(path[1:2]))
            elif self._namespaces & set(path[:1]):
                item.provides = {path[-1]}
        elif inner.type in (*_TYPE_DEFINITIONS, *_ALIASES) or _defines_type(inner):
            item.provides = names
            if inner.type == "namespace_alias_definition" and item.words & self._namespaces:
                self._namespaces |= names
        elif "__global__" in head and len(names) == 1 and not node.has_error:
            item.provides = names  # not a root, because another kernel of the file may not compile here
        elif head & self._device_words or (node.type == "ERROR" and "<<<" not in text):
            item.is_root = True
        elif "constexpr" in head or (inner.type == "declaration" and _is_plain_constant(inner, text)):
            item.provides = names
            item.is_constant = not body
        else:
            item.host_names = names
        return item


def _top_level(container: Node) -> list[Node]:
    """Return the declarations directly inside a file, a namespace or an `extern "C"` block."""
    if container.type not in _CONTAINERS:
        return []
    labels = [container.child_by_field_name(field) for field in ("name", "value")]
    return [child for child in container.named_children if child not in labels]


def _innermost(node: Node) -> Node:
    """Return the declaration inside any `template <...>` headers."""
    while node.type == "template_declaration":
        node = node.named_children[-1]
    return node


def _declares_function(node: Node) -> bool:
    while declarator := node.child_by_field_name("declarator") or (
        node.named_children[-1] if node.type == "reference_declarator" else None
    ):
        if (node := declarator).type == "function_declarator":
            return bool(node.child_by_field_name("declarator").type != "parenthesized_declarator")
    return False


def _defines_type(node: Node) -> bool:
    declared = node.child_by_field_name("type") if node.type == "declaration" else None
    return bool(declared and declared.type in _TYPE_DEFINITIONS and declared.child_by_field_name("body"))


def _is_plain_constant(node: Node, text: str) -> bool:
    has_value = any(child.type == "init_declarator" for child in node.children)
    return has_value and "const" in words_in(text.partition("=")[0]) and not _HOST_ONLY.search(text)


def _declared_names(root: Node) -> set[str]:
    def parts_with_names(node: Node) -> Iterator[Node]:
        for field in ("name", "declarator"):
            yield from node.children_by_field_name(field)
        is_wrapper = node.type in ("parenthesized_declarator", "reference_declarator")
        for child in node.named_children:
            is_definition = child.type in _TYPE_DEFINITIONS and child.child_by_field_name("body")
            if is_definition or is_wrapper or child.type in ("enumerator_list", "enumerator"):
                yield child

    return {node.text.decode() for node in descend(root, parts_with_names) if node.type in _NAMES}
