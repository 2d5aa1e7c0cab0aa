"""Scan CUDA text without parsing it: mask comments and strings, match brackets, and find macros and kernels.

To "blank" text is to replace it with spaces, so that every other character keeps its offset, line and column.
"""

from __future__ import annotations

import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from kernelviz.errors import SourceError

MAX_SOURCE_LINES = 100_000
MAX_SOURCE_CHARACTERS = 4_000_000

# These patterns must take linear time, so an unclosed comment or string runs to the end of the text or line.
_COMMENT_OR_STRING = re.compile(
    r"""//(?:\\\n|[^\n])*+|/\*.*?(?:\*/|\Z)|R"(\w{0,16})\(.*?(?:\)\1"|\Z)|"(?:\\.|[^"\\\n])*+"?"""
    r"""|(?<!\d)'(?:\\.|[^'\\\n]){1,4}'""",
    re.S,
)
DIRECTIVE = re.compile(r"^[ \t]*+#[ \t]*+(\w*+)((?:\\\n|[^\n])*+)", re.M)
DEFINITION = re.compile(
    r"^[ \t]*+#[ \t]*+define[ \t]++(?P<name>\w++)(?P<rest>(?:\([^)\n\\]*+\))?(?P<body>(?:\\\n|[^\n])*+))", re.M
)
IDENTIFIER = re.compile(r"\b[A-Za-z_]\w*+")
_BRACKET_PAIRS = {pair[0]: re.compile(f"[{re.escape(pair)}]") for pair in ("()", "[]", "{}", "<>")}
_OPENING_PARENTHESIS = re.compile(r"\s*+\(")
_NUMBER = r"(?P<value>0|[1-9]\d{0,17})"
_LITERAL_CONSTANTS = (
    re.compile(rf"^[ \t]*+#[ \t]*+define[ \t]++(?P<name>\w++)[ \t]++\(?{_NUMBER}[uU]?\)?[ \t]*+$", re.M),
    re.compile(
        rf"^(?:static )?const(?:expr)? +(?:unsigned int|unsigned|int|size_t) +(?P<name>\w++) *= *{_NUMBER}[uU]? *;",
        re.M,
    ),
)
_CONSTANT = re.compile(r"\bconst(?:expr)?\s(?:[ \t]*+[\w:]++){1,5}?[ \t]++(\w++)\s*+=([^;=]{1,300}+);")
_TOKEN = re.compile(r"\bnamespace\s++([\w:]++)\s*+(?=\{)|\w++|[{};]")
_ATTRIBUTES = ("__launch_bounds__", "__cluster_dims__", "__maxnreg__", "__attribute__", "__declspec", "decltype")
_MAX_ARGUMENTS_LENGTH = 2000
_MAX_NAMESPACE_DEPTH = 64


@dataclass(frozen=True)
class KernelText:
    """A `__global__` function as it is written in the source."""

    name: str  # with its namespaces
    parameters: tuple[str, ...]
    bodies: tuple[tuple[int, int], ...]  # offsets in the text; several where an `#if` may choose between them
    launch_bounds: tuple[str, ...]  # the arguments of `__launch_bounds__`
    cluster_dims: tuple[str, ...]
    template_parameters: tuple[str, ...] | None


def clean_source(text: object) -> str:
    """Return `text` with Unix newlines and no byte-order mark. Raise SourceError if it cannot be CUDA source."""
    if not isinstance(text, str):
        raise SourceError(f"CUDA source must be a string, not {type(text).__name__}. For a file, use kv.load(path).")
    if len(text) > MAX_SOURCE_CHARACTERS or text.count("\n") > MAX_SOURCE_LINES:
        raise SourceError(
            f"The source is past the limits of {MAX_SOURCE_LINES:,} lines and {MAX_SOURCE_CHARACTERS:,} characters."
        )
    if "\0" in text:
        raise SourceError("The source contains NUL characters, so it is binary or UTF-16. Save it as UTF-8.")
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")).replace("\xa0", " ")


def readable(text: str) -> str:
    """Return `text` with U+FFFD for the bytes of its file that were not UTF-8, so that it can be shown and compiled."""
    return text.encode(errors="surrogateescape").decode(errors="replace")


def line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def blanked(text: str) -> str:
    """Return `text` with a space for every character but its newlines."""
    return "\n".join(" " * len(line) for line in text.split("\n"))


def replace_spans(text: str, edits: Iterable[tuple[int, int, str]]) -> str:
    """Return `text` with each (start, end, replacement) applied. A span that starts inside another is ignored."""
    pieces = []
    position = 0
    for start, end, replacement in sorted(edits):
        if start >= position:
            pieces += [text[position:start], replacement]
            position = end
    return "".join([*pieces, text[position:]])


def blank_spans(text: str, spans: Iterable[tuple[int, int]]) -> str:
    return replace_spans(text, ((start, end, blanked(text[start:end])) for start, end in spans))


def without_comments(text: str, *, strings: bool = True) -> str:
    """Return `text` with its comments blanked, and also its string literals unless `strings` is false."""
    return _COMMENT_OR_STRING.sub(lambda found: blanked(found[0]) if strings or found[0][0] == "/" else found[0], text)


def without_directives(code: str) -> str:
    return DIRECTIVE.sub(lambda found: blanked(found[0]), code)


def comments_in(text: str, start: int, end: int) -> list[re.Match[str]]:
    return [found for found in _COMMENT_OR_STRING.finditer(text, start, end) if found[0].startswith("/")]


def words_in(text: str) -> set[str]:
    """Return the identifiers and keywords in `text`, outside its comments and strings."""
    return set(IDENTIFIER.findall(without_comments(text)))


def find_closing(code: str, opening: int, limit: int = sys.maxsize) -> int | None:
    """Return the offset after the bracket that closes the one at `opening`, or None if none does before `limit`."""
    depth = 0
    for found in _BRACKET_PAIRS[code[opening]].finditer(code, opening, limit):
        depth += 1 if found[0] == code[opening] else -1
        if not depth:
            return found.end()
    return None


def closing(code: str, opening: int) -> int:
    """Return the offset after the bracket that closes the one at `opening`, or the length of `code` if none does."""
    return find_closing(code, opening) or len(code)


def after_arguments(code: str, position: int) -> int:
    """Return the offset after the argument list that follows `position`, or `position` if none follows it."""
    limit = position + _MAX_ARGUMENTS_LENGTH
    found = _OPENING_PARENTHESIS.match(code, position, limit)
    end = find_closing(code, found.end() - 1, limit) if found else None
    return end or position


def without_attributes(code: str, names: Iterable[str]) -> str:
    """Return `code` with each `name(arguments)` blanked, such as `__align__(16)`."""
    uses = re.finditer(rf"\b(?:{'|'.join(names)})\b", code)
    return blank_spans(code, ((use.start(), after_arguments(code, use.end())) for use in uses))


def split_list(text: str) -> list[str]:
    """Return the items of `text`, split at the commas that are outside all brackets."""
    parts = []
    depth = start = 0
    for found in re.finditer(r"<<|[(<\[{}\]>),]", text):
        depth += (found[0] in "(<[{") - (found[0] in ")>]}")
        if found[0] == "," and depth <= 0:
            parts.append(text[start : found.start()].strip())
            start = found.end()
    return [*parts, text[start:].strip()]


def closure(words: Iterable[str], edges: Mapping[str, set[str]]) -> set[str]:
    """Return `words` and every word that `edges` leads to from them, directly or not."""
    found = set(words)
    pending = list(found)
    while pending:
        new = edges.get(pending.pop(), set()) - found
        found |= new
        pending += new
    return found


def macro_definitions(text: str) -> list[tuple[str, str]]:
    """Return each macro's name and the rest of its line, which starts with "(" if the macro has parameters."""
    return [(found["name"], found["rest"]) for found in DEFINITION.finditer(without_comments(text))]


def macros_by_word(definitions: Iterable[tuple[str, str]]) -> dict[str, set[str]]:
    """Return, for each word in these `macro_definitions`, the names of the macros that use it."""
    users: dict[str, set[str]] = {}
    for name, rest in definitions:
        for word in words_in(rest):
            users.setdefault(word, set()).add(name)
    return users


def integer_macros(text: str) -> dict[str, str]:
    """Return the text of each constant and parameterless macro that has only one value, by name."""
    pairs = [(name, rest) for name, rest in macro_definitions(text) if rest[:1] in (" ", "\t")]
    values: dict[str, set[str]] = {}
    for name, value in (*pairs, *_CONSTANT.findall(without_comments(text))):
        values.setdefault(name, set()).add(value.replace("\\\n", " ").strip())
    return {name: found.pop() for name, found in values.items() if len(found) == 1}


def integer_constants(source: str) -> dict[str, re.Match[str]]:
    """Return the match of each `#define TILE 16` and unindented `constexpr int TILE = 16;`, by name, in file order.

    A name that is defined twice is left out.
    """
    code = without_comments(source)
    found = sorted((match for form in _LITERAL_CONSTANTS for match in form.finditer(code)), key=re.Match.start)
    counts = Counter(match["name"] for match in found)
    return {match["name"]: match for match in found if counts[match["name"]] == 1}


def with_constants(source: str, values: Mapping[str, int]) -> str:
    """Return `source` with new values for some of its `integer_constants`."""
    constants = integer_constants(source)
    edits = [(*match.span("value"), str(int(values[name]))) for name, match in constants.items() if name in values]
    return replace_spans(source, edits)


def find_kernels(text: str) -> list[KernelText]:
    """Return the `__global__` functions that `text` defines, in file order."""
    aliases = (name for name, rest in macro_definitions(text) if "__global__" in rest and not rest.startswith("("))
    markers = {"__global__", *aliases}
    code = without_directives(without_comments(text))
    kernels: dict[str, list[KernelText]] = {}
    namespaces: list[tuple[int, str]] = []
    depth = start = position = 0
    while found := _TOKEN.search(code, position):
        position = found.end()
        if found[1] and len(namespaces) < _MAX_NAMESPACE_DEPTH:
            namespaces.append((depth, found[1]))
        elif found[0] in markers:
            kernel, position = _read_kernel(code, start, position, [name for _, name in namespaces])
            start = position
            if kernel:
                kernels.setdefault(kernel.name, []).append(kernel)
        elif found[0] in "{};":
            depth = depth + (found[0] == "{") - (found[0] == "}")
            start = position
            if found[0] == "}" and namespaces and namespaces[-1][0] == depth:
                namespaces.pop()
    return [replace(same[0], bodies=tuple(kernel.bodies[0] for kernel in same)) for same in kernels.values()]


def _list_after(pattern: str, code: str) -> list[str] | None:
    """Return the items in the bracket that `pattern` opens, or None if `pattern` is not in `code`."""
    found = re.search(pattern, code)
    return split_list(code[found.end() : closing(code, found.end() - 1) - 1]) if found else None


def _declared_names(declarations: list[str]) -> tuple[str, ...]:
    words = (re.findall(r"\w+", re.split(r"[=\[]", declaration)[0]) for declaration in declarations)
    return tuple(found[-1] for found in words if found and found != ["void"])


def _read_kernel(code: str, start: int, position: int, namespaces: list[str]) -> tuple[KernelText | None, int]:
    """Return the kernel declared at `start`, or None if it has no body, and the offset at which to resume."""
    name = None
    parameters = ""
    while (found := re.compile(r"[({;]").search(code, position)) and found[0] == "(":
        words = re.findall(r"[\w:]+", code[position : found.start()].partition("<")[0])
        position = closing(code, found.start())
        if words and words[-1] not in (*_ATTRIBUTES, "noexcept"):
            name = words[-1]
            parameters = code[found.end() : position - 1]
    if not found or found[0] == ";" or not name:
        return None, found.start() if found else len(code)
    head = code[start : found.start()]
    end = closing(code, found.start())
    template = _list_after(r"\btemplate\s*+<", head)
    kernel = KernelText(
        "::".join([*namespaces, name]),
        _declared_names(split_list(parameters)),
        ((found.start(), end),),
        tuple(_list_after(r"__launch_bounds__\s*+\(", head) or ()),
        tuple(_list_after(r"__cluster_dims__\s*+\(", head) or ()),
        None if template is None else _declared_names(template),
    )
    return kernel, end
