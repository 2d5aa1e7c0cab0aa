"""Find the kernels in CUDA text without compiling it."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from kernelviz.errors import SourceError

MAX_SOURCE_LINES = 100_000
MAX_SOURCE_CHARACTERS = 4_000_000

# Nothing here may backtrack or search twice: an unclosed comment or string runs to its natural end.
_COMMENT_OR_STRING = re.compile(
    r"""//(?:\\\n|[^\n])*+|/\*.*?(?:\*/|\Z)|R"(\w{0,16})\(.*?(?:\)\1"|\Z)|"(?:\\.|[^"\\\n])*+"?"""
    r"""|(?<!\d)'(?:\\.|[^'\\\n]){1,4}'""",
    re.S,
)
DIRECTIVE = re.compile(r"^[ \t]*+#[ \t]*+(\w*+)((?:\\\n|[^\n])*+)", re.M)
_DEFINITION = re.compile(r"^[ \t]*+#[ \t]*+define[ \t]++(\w++)((?:\\\n|[^\n])*+)", re.M)
_CONSTANT = re.compile(r"\bconst(?:expr)?\s(?:[ \t]*+[\w:]++){1,5}?[ \t]++(\w++)\s*+=([^;=]{1,300}+);")
_TOKEN = re.compile(r"\bnamespace\s++([\w:]++)\s*+(?=\{)|\w++|[{};]")
_ATTRIBUTES = ("__launch_bounds__", "__cluster_dims__", "__maxnreg__", "__attribute__", "__declspec", "decltype")
_PREDEFINED = {"__CUDACC__": "1", "__CUDACC_RTC__": "1", "__CUDA_ARCH__": "?", "__cplusplus": "1"}
_TOOLKIT_MACRO = re.compile(r"__CUDA|__NV|__cpp|CUDA(RT)?_VERSION")
_MAX_NAMESPACE_DEPTH = 64


@dataclass(frozen=True)
class KernelText:
    name: str  # with its namespaces
    parameters: tuple[str, ...]
    bodies: tuple[tuple[int, int], ...]  # offsets in the text; several where an `#if` may choose between them
    launch_bounds: tuple[str, ...]  # its arguments
    cluster_dims: tuple[str, ...]
    template_parameters: tuple[str, ...] | None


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


def readable(text: str) -> str:
    """Return `text` with U+FFFD for the bytes of its file that were not UTF-8, so that it can be shown and compiled."""
    return text.encode(errors="surrogateescape").decode(errors="replace")


def blanked(text: str) -> str:
    """Spaces in place of `text`, so that lines and columns stay where they are."""
    return "\n".join(" " * len(line) for line in text.split("\n"))


def without_comments(text: str, *, strings: bool = True) -> str:
    """`text` with its comments and strings blanked."""
    return _COMMENT_OR_STRING.sub(lambda found: blanked(found[0]) if strings or found[0][0] == "/" else found[0], text)


def without_directives(code: str) -> str:
    return DIRECTIVE.sub(lambda found: blanked(found[0]), code)


def comments_in(text: str, start: int, end: int) -> list[re.Match[str]]:
    return [found for found in _COMMENT_OR_STRING.finditer(text, start, end) if found[0].startswith("/")]


def line_at(text: str, offset: int) -> int:
    return text.count("\n", 0, offset) + 1


def macro_definitions(text: str) -> list[tuple[str, str]]:
    """Each macro's name and the rest of its line, which starts with "(" if it has parameters."""
    return _DEFINITION.findall(without_comments(text))


def integer_macros(text: str) -> dict[str, str]:
    """The macros without parameters and the constants that have just one definition."""
    pairs = [(name, rest) for name, rest in macro_definitions(text) if rest[:1] in (" ", "\t")]
    values: dict[str, set[str]] = {}
    for name, value in (*pairs, *_CONSTANT.findall(without_comments(text))):
        values.setdefault(name, set()).add(value.replace("\\\n", " ").strip())
    return {name: found.pop() for name, found in values.items() if len(found) == 1}


@dataclass
class _Conditional:
    is_settled: bool  # no later branch can be taken
    is_hidden: bool
    depth: int  # of brackets, at the `#if`


def live_text(text: str, defines: Mapping[str, str], undecided: Collection[str] = ()) -> str:
    """`text` without the branches that the preprocessor is sure to skip.

    A test that is not plain, or is of an `undecided` macro, keeps all its branches, unless each opens a bracket.
    """
    code = without_comments(text)
    macros = {**_PREDEFINED, **defines}
    pieces = []
    position = 0
    depth = 0
    stack = [_Conditional(False, False, 0)]
    for found in DIRECTIVE.finditer(code):
        word = found[1]
        rest = found[2].strip()
        top = stack[-1]
        piece = text[position : found.end()]
        before = code[position : found.start()]
        pieces.append(blanked(piece) if top.is_hidden else piece)
        position = found.end()
        if not top.is_hidden:
            depth += sum(map(before.count, "({")) - sum(map(before.count, ")}"))
        if word.startswith("if"):
            stack.append(top := _Conditional(top.is_hidden, top.is_hidden, depth))
        if word.startswith(("if", "el")) and len(stack) > 1:
            holds = _holds(word, rest, macros, undecided)
            top.is_hidden = top.is_settled or depth != top.depth or holds is False
            top.is_settled |= holds is True
        elif word == "endif" and len(stack) > 1:
            stack.pop()
        elif word == "define" and not top.is_hidden and (name := re.match(r"\w+", rest)):
            value = rest[name.end() :].strip()
            macros[name[0]] = value if macros.get(name[0], value) == value else "?"
        elif word == "undef" and not top.is_hidden:
            macros.pop(rest, None)
    return "".join([*pieces, text[position:]])


def _holds(word: str, test: str, macros: Mapping[str, str], undecided: Collection[str]) -> bool | None:
    if word == "else":
        return True
    if not (found := re.fullmatch(r"(!?)\s*+(defined\b)?[\s(]*+(\w++)[\s)]*+", test)):
        return None
    name = found[3]
    is_negated = bool(found[1]) != word.endswith("ndef")
    if name not in macros and (name in undecided or _TOOLKIT_MACRO.match(name)):
        return None
    if found[2] or word.endswith("def"):
        return (name in macros) != is_negated
    value = name if name.isdigit() or name == "true" else macros.get(name, "0")
    return bool(value.strip("0")) != is_negated if value.isdigit() else None


def find_kernels(text: str) -> list[KernelText]:
    """The `__global__` functions that `text` defines, in order."""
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


def split_list(text: str) -> list[str]:
    """`text` split at the commas that are in no bracket."""
    parts = []
    depth = 0
    start = 0
    for found in re.finditer(r"<<|[(<\[{}\]>),]", text):
        depth += (found[0] in "(<[{") - (found[0] in ")>]}")
        if found[0] == "," and depth <= 0:
            parts.append(text[start : found.start()].strip())
            start = found.end()
    return [*parts, text[start:].strip()]


def closing(code: str, opening: int) -> int:
    """The offset after the bracket that closes the one at `opening`."""
    pair = {"(": "()", "{": "{}", "<": "<>"}[code[opening]]
    depth = 0
    for found in re.compile(f"[{pair}]").finditer(code, opening):
        depth += 1 if found[0] == pair[0] else -1
        if not depth:
            return found.end()
    return len(code)


def _list_after(pattern: str, code: str) -> list[str] | None:
    """The items in the bracket that `pattern` ends with."""
    found = re.search(pattern, code)
    return split_list(code[found.end() : closing(code, found.end() - 1) - 1]) if found else None


def _declared_names(declarations: list[str]) -> tuple[str, ...]:
    words = (re.findall(r"\w+", re.split(r"[=\[]", declaration)[0]) for declaration in declarations)
    return tuple(found[-1] for found in words if found and found != ["void"])


def _read_kernel(code: str, start: int, position: int, namespaces: list[str]) -> tuple[KernelText | None, int]:
    """The kernel whose declaration begins at `start`, if it has a body, and where to go on."""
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
    bounds = _list_after(r"__launch_bounds__\s*+\(", head)
    template = _list_after(r"\btemplate\s*+<", head)
    kernel = KernelText(
        "::".join([*namespaces, name]),
        _declared_names(split_list(parameters)),
        ((found.start(), end),),
        tuple(bounds or ()),
        tuple(_list_after(r"__cluster_dims__\s*+\(", head) or ()),
        None if template is None else _declared_names(template),
    )
    return kernel, end
