"""Find the kernels in CUDA text without compiling it."""

from __future__ import annotations

import re
from dataclasses import dataclass

from kernelviz.errors import SourceError

MAX_SOURCE_LINES = 100_000
MAX_SOURCE_CHARACTERS = 4_000_000

_COMMENT_OR_STRING = re.compile(
    r"""//(?:\\\n|[^\n])*|/\*.*?(?:\*/|\Z)|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n]){1,4}'""", re.S
)
_DIRECTIVE = re.compile(r"^[ \t]*#(?:\\\n|[^\n])*", re.M)
_TOKEN = re.compile(r"\b(?:__global__|namespace\s+([\w:]+)\s*(?=\{)|template\b)|[{};]")
_ATTRIBUTES = ("__launch_bounds__", "__cluster_dims__", "__maxnreg__", "__attribute__", "__declspec", "decltype")


@dataclass(frozen=True)
class KernelText:
    name: str  # with its namespaces
    parameters: tuple[str, ...]
    start: int  # offsets in the text: just after the declaration before it,
    body_start: int
    end: int
    launch_bounds: str | None  # the first argument
    is_template: bool


def clean_source(text: object) -> str:
    """Source as it may have been saved, with plain newlines and no byte-order mark."""
    if not isinstance(text, str):
        raise SourceError(f"CUDA source must be a string, not {type(text).__name__}. For a file, use kv.load(path).")
    if len(text) > MAX_SOURCE_CHARACTERS or text.count("\n") > MAX_SOURCE_LINES:
        raise SourceError(
            f"The source is past the limits of {MAX_SOURCE_LINES:,} lines and {MAX_SOURCE_CHARACTERS:,} characters."
        )
    if "\0" in text:
        raise SourceError("The source holds NUL characters, so it is binary or UTF-16. Save it as UTF-8.")
    return re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")).replace("\xa0", " ")


def blanked(text: str) -> str:
    """Spaces in place of `text`, so that lines and columns stay where they are."""
    return re.sub(r"[^\n]", " ", text)


def without_comments(text: str) -> str:
    """`text` with its comments and strings blanked."""
    return _COMMENT_OR_STRING.sub(lambda found: blanked(found[0]), text)


def line_comments(text: str, start: int, end: int) -> list[re.Match[str]]:
    return [found for found in _COMMENT_OR_STRING.finditer(text, start, end) if found[0].startswith("//")]


def line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def integer_macros(text: str) -> dict[str, str]:
    """The macros without parameters and the global constants that are defined just once."""
    code = without_comments(text)
    pairs = re.findall(r"^[ \t]*#[ \t]*define[ \t]+(\w+)[ \t]+(\S.*)", code, re.M)
    pairs += re.findall(r"^(?:static\s+)?const(?:expr)?\s+[\w ]*?(\w+)\s*=\s*([^;]+);", code, re.M)
    values: dict[str, set[str]] = {}
    for name, value in pairs:
        values.setdefault(name, set()).add(value.strip())
    return {name: found.pop() for name, found in values.items() if len(found) == 1}


def find_kernels(text: str) -> list[KernelText]:
    """The `__global__` functions that `text` defines, in order."""
    code = _without_directives(without_comments(text))
    kernels: dict[str, KernelText] = {}
    scopes: list[str | None] = []
    namespace, is_template, start, position = None, False, 0, 0
    while found := _TOKEN.search(code, position):
        position = found.end()
        if found[0] == "template":
            is_template = True
        elif found[1]:
            namespace = found[1]
        elif found[0] == "__global__":
            if kernel := _read_kernel(code, start, position, [scope for scope in scopes if scope], is_template):
                kernels.setdefault(kernel.name, kernel)
                is_template, start, position = False, kernel.end, kernel.end
        else:
            scopes = [*scopes, namespace] if found[0] == "{" else scopes[:-1] if found[0] == "}" else scopes
            namespace, is_template, start = None, False, position
    return list(kernels.values())


def _without_directives(code: str) -> str:
    """Also without what `#if 0` hides."""
    pieces, position, hidden_depth = [], 0, 0
    for found in _DIRECTIVE.finditer(code):
        before, words = code[position : found.start()], found[0].replace("#", " ").split() or [""]
        pieces += [blanked(before) if hidden_depth else before, blanked(found[0])]
        position = found.end()
        if words[0].startswith("if") and (hidden_depth or words == ["if", "0"]):
            hidden_depth += 1
        elif hidden_depth and (words[0] == "endif" or (hidden_depth == 1 and words[0].startswith("el"))):
            hidden_depth -= 1
    return "".join([*pieces, code[position:]])


def _closing(code: str, opening: int) -> int:
    pair = "()" if code[opening] == "(" else "{}"
    depth = 0
    for found in re.compile(f"[{pair}]").finditer(code, opening):
        depth += 1 if found[0] == pair[0] else -1
        if not depth:
            return found.end()
    return len(code)


def _read_kernel(code: str, start: int, position: int, namespaces: list[str], is_template: bool) -> KernelText | None:
    name, parameters = None, ""
    while (found := re.compile(r"[({;]").search(code, position)) and found[0] == "(":
        word = re.search(r"([\w:]+)\s*(?:<[^()]*>\s*)?$", code[max(position, found.start() - 300) : found.start()])
        position = _closing(code, found.start())
        if word and word[1] not in (*_ATTRIBUTES, "noexcept"):
            name, parameters = word[1], code[found.end() : position - 1]
    if not found or found[0] == ";" or not name:
        return None
    bounds = re.search(r"__launch_bounds__\s*\(", code[start : found.start()])
    opening = start + bounds.end() - 1 if bounds else 0
    limit = code[opening + 1 : _closing(code, opening) - 1].split(",")[0].strip() if bounds else None
    declarations = re.sub(r"<[^<>]*>|\[[^\]]*\]|=[^,]*", " ", parameters).split(",")
    names = tuple(words[-1] for words in (re.findall(r"\w+", part) for part in declarations) if words)
    return KernelText(
        "::".join([*namespaces, name]), names, start, found.start(), _closing(code, found.start()), limit, is_template
    )
