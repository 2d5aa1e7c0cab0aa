"""Blank what only the host compiler understands, keeping every line where it is."""

from __future__ import annotations

import importlib.util
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from kernelviz.cuda.read.scanner import blanked, macro_definitions, without_comments, without_directives

_DEVICE_WORDS = {"__global__", "__device__", "__constant__", "__shared__", "__managed__"}
_DEVICE_NAMESPACES = {"cooperative_groups", "nvcuda", "wmma", "cuda", "cub"}
_CONTAINERS = ("translation_unit", "declaration_list", "linkage_specification", "namespace_definition")
_TYPE_DEFINITIONS = ("struct_specifier", "class_specifier", "union_specifier", "enum_specifier")
_ALIASES = ("type_definition", "alias_declaration", "namespace_alias_definition", "concept_definition")
_HOST_ONLY = re.compile(r"\b(?:string|vector|chrono|map|ostream|mt19937|dim3|FILE|getenv|atoi)\b")
_CALL = re.compile(r"\s*+\((?:[^()]|\((?:[^()]|\([^()]*+\))*+\))*+\)")
_MAX_CALL_LENGTH = 2000
_ATTRIBUTES = {"__launch_bounds__", "__align__", "__cluster_dims__", "__maxnreg__"}
_QUALIFIERS = {"__restrict__", "__inline__", "__noinline__", "__forceinline__", "__grid_constant__"}


@dataclass(eq=False)
class _Item:
    """A top-level declaration. It stays if it is a root, or if something that stays uses a name that it `offers`."""

    file: str
    span: tuple[int, int]
    words: set[str]
    offers: set[str]
    is_root: bool = False
    host_names: Collection[str] = ()  # of the host function or variable that it declares
    is_constant: bool = False


def words_in(text: str) -> set[str]:
    return set(re.findall(r"\b[A-Za-z_]\w*", without_comments(text)))


def can_blank() -> bool:
    try:
        return all(importlib.util.find_spec(name) for name in ("tree_sitter", "tree_sitter_cuda"))
    except ImportError:
        return False


def blank_host_code(files: Mapping[str, str], live: Mapping[str, str], wanted: Iterable[str]) -> dict[str, str]:
    """`files` are a source and its headers, and `live` is each one's `live_text`.

    `wanted` are the kernels to keep, and further words that they use.
    """
    import tree_sitter
    import tree_sitter_cuda

    parser = tree_sitter.Parser(tree_sitter.Language(tree_sitter_cuda.language()))
    macros = _Macros([definition for text in live.values() for definition in macro_definitions(text)])
    namespaces = {
        word
        for text in live.values()
        for names in re.findall(r"\bnamespace\s++([\w:]++)\s*+\{", text)
        for word in names.split("::")
    }
    items: list[_Item] = []
    roots = set(wanted)
    unwanted = {name: list[tuple[int, int]]() for name in files}
    for name, text in live.items():
        for_parser, code, used = macros.simplify(text)
        roots |= used
        reader = _Reader(name, code, macros.device_words, namespaces | _DEVICE_NAMESPACES)
        for node in _declarations(parser.parse(for_parser).root_node):
            host_methods = list(reader.host_methods(node))
            unwanted[name] += host_methods
            items.append(reader.describe(node, host_methods))

    # A constant that is worked out by host code is host code, even if a kernel has a variable of its name.
    host_names = {name for item in items for name in item.host_names}
    host_names -= {name for item in items for name in item.offers}
    uses = {name: set(words) for name, words in macros.words.items()}
    for item in items:
        if item.is_constant and (item.words - item.offers) & host_names:
            host_names |= item.offers
            item.offers = set()
        for name in item.offers:
            uses.setdefault(name, set()).update(item.words)
    needed = closure(roots.union(*(item.words for item in items if item.is_root)), uses)
    for item in items:
        if not item.is_root and not item.offers & needed:
            unwanted[item.file].append(item.span)
    return {name: _without(text, unwanted[name]) for name, text in files.items()}


def closure(words: Iterable[str], uses: Mapping[str, set[str]]) -> set[str]:
    """Return `words` and all that they use, directly or not."""
    found = set(words)
    pending = list(words)
    while pending:
        new = uses.get(pending.pop(), set()) - found
        found |= new
        pending += new
    return found


def _without(text: str, spans: Iterable[tuple[int, int]]) -> str:
    """Directives stay: a macro that is defined inside `main` may be used after it."""
    code = without_comments(text)
    plain = without_directives(code)
    pieces = []
    position = 0
    for first, end in sorted(spans):
        start = max(first, position)
        pieces.append(text[position:start])
        lines = zip(*(version[start:end].split("\n") for version in (code, plain)), strict=True)
        is_kept = [(line, line != bare and not re.match(r"\s*+#\s*+(pragma|include)", line)) for line, bare in lines]
        pieces.append("\n".join(line if keep else blanked(line) for line, keep in is_kept))
        position = max(end, position)
    return "".join([*pieces, text[position:]])


class _Macros:
    """The grammar knows no macros, so those that stand for qualifiers or whole definitions are hidden from it."""

    def __init__(self, definitions: list[tuple[str, str]]) -> None:
        self.words: dict[str, set[str]] = {}
        used_by: dict[str, set[str]] = {}
        for name, rest in definitions:
            self.words.setdefault(name, set()).update(words := words_in(rest))
            for word in words:
                used_by.setdefault(word, set()).add(name)
        self.device_words = closure(_DEVICE_WORDS, used_by)
        self._with_parameters = {name for name, rest in definitions if rest.startswith("(")} | _ATTRIBUTES
        statements = closure({name for name, rest in definitions if re.search(r"[{;]|\btemplate\b", rest)}, used_by)
        self._whole_definitions = statements & self.device_words
        empty = {name for name, rest in definitions if not rest.strip()}
        self._hidden = (self.device_words - _DEVICE_WORDS) | _QUALIFIERS | closure(_ATTRIBUTES, used_by) | empty

    def simplify(self, text: str) -> tuple[bytes, str, set[str]]:
        """Bytes for the parser and code to take words from, both with `text`'s offsets, and the words left out."""
        code = without_directives(without_comments(text))
        for_parser = list(without_directives(without_comments(text, strings=False)))
        for_words = list(code)
        used = set()
        for found in re.finditer(r"\b[A-Za-z_]\w*+", code):
            name = found[0]
            (start, end) = found.span()
            if name not in self._hidden:
                continue
            if name in self._with_parameters and (call := _CALL.match(code, end, end + _MAX_CALL_LENGTH)):
                end = call.end()
            if name in self._whole_definitions:
                used |= words_in(code[start:end])
                for_words[start:end] = for_parser[start:end] = " " * (end - start)
            elif name not in self._with_parameters or name not in self.device_words:
                for_parser[start:end] = " " * (end - start)
            elif end - start >= 3 and re.compile(r"\s*+[A-Za-z_]").match(code, end):  # `DEVICE(float) f()`
                for_parser[start:end] = "int".ljust(end - start)
        return re.sub(r"[^\0-\x7f]", "_", "".join(for_parser)).encode(), "".join(for_words), used


class _Reader:
    def __init__(self, file: str, code: str, device_words: set[str], namespaces: set[str]) -> None:
        self._file = file
        self._code = code
        self._device_words = device_words
        self._namespaces = namespaces
        self._previous_end = 0

    def host_methods(self, node: Any) -> Iterator[tuple[int, int]]:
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

    def describe(self, node: Any, host_methods: list[tuple[int, int]]) -> _Item:
        """Call it in file order: a declaration starts with any qualifiers that were hidden from the parser."""
        gap = self._code[self._previous_end : node.start_byte]
        start = node.start_byte - len(re.split(r"[{};]", gap)[-1].lstrip())
        self._previous_end = node.end_byte
        inner = _innermost(node)
        text = _without(self._code[start : node.end_byte], [(a - start, b - start) for a, b in host_methods])
        body = inner.child_by_field_name("body") if inner.type == "function_definition" else None
        head = words_in(self._code[start : body.start_byte] if body else text)
        item = _Item(self._file, (start, node.end_byte), words_in(text), set())
        names = set(_declared_names(inner))
        if inner.type == "using_declaration":
            path = re.findall(r"\w+", self._code[node.start_byte : node.end_byte])[1:]
            if path[:1] == ["namespace"]:
                item.is_root = bool(self._namespaces & set(path[1:2]))
            elif self._namespaces & set(path[:1]):
                item.offers = {path[-1]}
        elif inner.type in (*_TYPE_DEFINITIONS, *_ALIASES) or _defines_type(inner):
            item.offers = names
            if inner.type == "namespace_alias_definition" and item.words & self._namespaces:
                self._namespaces |= names
        elif "__global__" in head and len(names) == 1 and not node.has_error:
            item.offers = names  # another kernel of the file may need what we lack
        elif head & self._device_words or (node.type == "ERROR" and "<<<" not in text):
            item.is_root = True
        elif "constexpr" in head or (inner.type == "declaration" and _is_plain_constant(inner, text)):
            item.offers = names
            item.is_constant = not body
        else:
            item.host_names = names
        return item


def _declarations(root: Any) -> Iterator[Any]:
    pending = [root]
    while pending:
        node = pending.pop()
        if node.type in _CONTAINERS:
            labels = [node.child_by_field_name(field) for field in ("name", "value")]
            pending += [child for child in reversed(node.named_children) if child not in labels]
        else:
            yield node


def _innermost(node: Any) -> Any:
    while node.type == "template_declaration":
        node = node.named_children[-1]
    return node


def _declares_function(node: Any) -> bool:
    while declarator := node.child_by_field_name("declarator") or (
        node.named_children[-1] if node.type == "reference_declarator" else None
    ):
        if (node := declarator).type == "function_declarator":
            return bool(node.child_by_field_name("declarator").type != "parenthesized_declarator")
    return False


def _defines_type(node: Any) -> bool:
    declared = node.child_by_field_name("type") if node.type == "declaration" else None
    return bool(declared and declared.type in _TYPE_DEFINITIONS and declared.child_by_field_name("body"))


def _is_plain_constant(node: Any, text: str) -> bool:
    has_value = any(child.type == "init_declarator" for child in node.children)
    return has_value and "const" in words_in(text.partition("=")[0]) and not _HOST_ONLY.search(text)


def _declared_names(root: Any) -> Iterator[str]:
    pending = [root]
    while pending:
        node = pending.pop()
        if node.type in ("identifier", "type_identifier", "namespace_identifier", "primitive_type"):
            yield node.text.decode()
        pending += [child for field in ("name", "declarator") for child in node.children_by_field_name(field)]
        for child in node.named_children:
            is_definition = child.type in _TYPE_DEFINITIONS and child.child_by_field_name("body")
            is_inside = node.type in ("parenthesized_declarator", "reference_declarator")
            if is_definition or is_inside or child.type in ("enumerator_list", "enumerator"):
                pending.append(child)
