"""Follow `#if` and `#define` far enough to tell which code is compiled, and which macros it depends on."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from kernelviz.cuda.read.scanner import DIRECTIVE, blank_spans, closure, comments_in, without_comments, words_in

_PREDEFINED = {"__CUDACC__": "1", "__CUDACC_RTC__": "1", "__CUDA_ARCH__": "?", "__cplusplus": "1"}
_TOOLKIT_MACRO = re.compile(r"__CUDA|__NV|__cpp|CUDA(RT)?_VERSION")
_SIMPLE_TEST = re.compile(r"(!?)\s*+(defined\b)?[\s(]*+(\w++)[\s)]*+")
_TESTED_FOR_DEFINITION = re.compile(r"\bdefined\b[\s(]*+(\w++)")
_DEVICE_DECLARATION = re.compile(r"\b__(?:global|device|constant)__\b")
_FAILS = re.compile(r"#[ \t]*+error\b|\b(?:static_)?assert\b|\b__trap\b")


@dataclass(eq=False)
class Conditional:
    """An `#if`, with the branches that have been read so far."""

    parent: Conditional | None
    depth: int  # of brackets, at the `#if`
    is_decided: bool  # whether no later branch can be taken
    is_live: bool = True  # whether the current branch may be taken
    branches: list[re.Match[str]] = field(default_factory=list)  # the directive that starts each
    tested_for_definition: dict[str, int] = field(default_factory=dict)  # each macro, with the offset of its test


class CodeSection(NamedTuple):
    """A stretch of code, with the directive that ends it. At the end of the text, that directive is empty."""

    code: slice
    directive: re.Match[str]  # its groups are the keyword and the rest of the line
    conditional: Conditional | None  # the innermost one around the code
    is_live: bool  # False if the preprocessor is sure to skip the code


def sections(code: str, defines: Mapping[str, str], undecided: Collection[str] = ()) -> Iterator[CodeSection]:
    """Yield the sections of `code`, whose comments and strings are already blank.

    If a test is not simple, or is of an `undecided` macro, all its branches are live. The exception is a branch that
    leaves a bracket open: the later ones would unbalance the code, so they are skipped.
    """
    macros = {**_PREDEFINED, **defines}
    current: Conditional | None = None
    position = depth = 0
    for directive in DIRECTIVE.finditer(f"{code}\n#"):
        word = directive[1]
        rest = directive[2].strip()
        is_live = current is None or current.is_live
        yield CodeSection(
            slice(position, directive.start()), directive, current, is_live or directive.end() > len(code)
        )
        if is_live:
            before = code[position : directive.start()]
            depth += sum(map(before.count, "({")) - sum(map(before.count, ")}"))
        position = directive.end()
        if word.startswith("if"):
            current = Conditional(current, depth, is_decided=not is_live)
        if current and word.startswith(("if", "el")):
            outcome = _evaluate_test(word, rest, macros, undecided)
            current.is_live = not current.is_decided and depth == current.depth and outcome is not False
            current.is_decided |= outcome is True
            current.branches.append(directive)
            tested = words_in(rest) if word.endswith("def") else _TESTED_FOR_DEFINITION.findall(rest)
            current.tested_for_definition |= dict.fromkeys(tested, directive.start())
        elif current and word == "endif":
            current = current.parent
        elif is_live and word == "define" and (name := re.match(r"\w+", rest)):
            value = rest[name.end() :].strip()
            macros[name[0]] = value if macros.get(name[0], value) == value else "?"
        elif is_live and word == "undef":
            macros.pop(rest, None)


def _evaluate_test(word: str, test: str, macros: Mapping[str, str], undecided: Collection[str]) -> bool | None:
    """Return whether a branch's condition is true, or None if only the compiler can tell."""
    if word == "else":
        return True
    if not (found := _SIMPLE_TEST.fullmatch(test)):
        return None
    name = found[3]
    is_negated = bool(found[1]) != word.endswith("ndef")
    if name not in macros and (name in undecided or _TOOLKIT_MACRO.match(name)):
        return None
    if found[2] or word.endswith("def"):
        return (name in macros) != is_negated
    value = name if name.isdigit() or name == "true" else macros.get(name, "0")
    return bool(value.strip("0")) != is_negated if value.isdigit() else None


def live_text(text: str, defines: Mapping[str, str], undecided: Collection[str] = ()) -> str:
    """Return `text` with the branches that the preprocessor is sure to skip blanked."""
    every = sections(without_comments(text), defines, undecided)
    return blank_spans(text, ((each.code.start, each.directive.end()) for each in every if not each.is_live))


def without_architecture_choices(text: str) -> str:
    """Return `text` with each conditional blanked that tests `__CUDA_ARCH__` and has a working alternative."""
    spans = []
    for _, directive, conditional, _ in sections(without_comments(text), {}) if "__CUDA_ARCH__" in text else ():
        if conditional and directive[1] == "endif" and len(conditional.branches) > 1:
            tests = [branch[2] for branch in conditional.branches]
            span = (conditional.branches[0].start(), directive.start())
            is_choice = any("__CUDA_ARCH__" in test and re.search(r"\d{3}", test) for test in tests)
            if is_choice and not _FAILS.search(text, *span):
                spans.append(span)
    return blank_spans(text, spans)


class MacroDefault(NamedTuple):
    """A macro that gets its value under `#ifndef`, after an `#include` of a missing header that may have set it."""

    macro: str
    has_parameters: bool
    missing_headers: tuple[str, ...]


class UsedCode:
    """The code of `text`, whose host code is already blank, and the macros that this code depends on.

    Local headers must stand in place of their `#include` lines, so a quoted `#include` is that of a missing header.
    """

    def __init__(self, text: str, defines: Mapping[str, str], kernel_names: str) -> None:
        self._defines = defines
        self._roots = words_in(kernel_names) | _words_in_extent_comments(live_text(text, defines))
        self._uses = defaultdict(set, {name: words_in(value) for name, value in defines.items()})
        self._bodies = defaultdict(list, {name: [value] for name, value in defines.items()})
        self._code = [kernel_names]
        self._missing_headers: dict[int, str] = {}  # by the offset of their `#include`
        self._defaults: list[MacroDefault] = []
        self._with_code: set[Conditional | None] = set()
        self._defined_in: dict[Conditional | None, set[str]] = defaultdict(set)
        self._read(text)
        self._words = closure(self._roots, self._uses)

    @property
    def text(self) -> str:
        """The code and the bodies of its macros, with strings and without comments."""
        used = [body for name, bodies in self._bodies.items() if name in self._words for body in bodies]
        if any("##" in body for body in used):  # token pasting can form the name of any macro
            used = [body for bodies in self._bodies.values() for body in bodies]
        return "\n".join([*self._code, *used])

    def defaults_after_missing_headers(self) -> Iterator[MacroDefault]:
        return (default for default in self._defaults if default.macro in self._words)

    def _read(self, text: str) -> None:
        masked = without_comments(text)
        with_strings = without_comments(text, strings=False)
        depth = 0
        for span, directive, conditional, is_live in sections(masked, self._defines):
            code = masked[span]
            if is_live:
                depth += code.count("{") - code.count("}")
            # A skipped branch still has its host code, which must not count as a use.
            if code.strip() and (is_live or depth > 0 or _DEVICE_DECLARATION.search(code)):
                self._roots |= words_in(code)
                self._code.append(with_strings[span])
                self._with_code.add(conditional)
            word = directive[1]
            rest = with_strings[slice(*directive.span(2))].strip()
            if word == "endif" and conditional:
                self._close(conditional)
            elif word == "define" and (name := re.match(r"\w+", rest)):
                self._define(name[0], rest[name.end() :], conditional, is_live=is_live)
            elif word == "include" and is_live and rest.startswith('"'):
                self._missing_headers[directive.start()] = rest.strip('"')
            elif word == "pragma" and is_live and rest.startswith("unroll"):
                self._roots |= words_in(rest)

    def _define(self, name: str, body: str, conditional: Conditional | None, *, is_live: bool) -> None:
        self._defined_in[conditional].add(name)
        self._uses[name] |= words_in(body)
        self._bodies[name].append(body)
        if not is_live or name in self._defines:
            return
        while conditional:
            tested_at = conditional.tested_for_definition.get(name, 0)
            if missing := tuple(header for offset, header in self._missing_headers.items() if offset < tested_at):
                self._defaults.append(MacroDefault(name, body.startswith("("), missing))
            conditional = conditional.parent

    def _close(self, conditional: Conditional) -> None:
        """Record that the contents of `conditional` depend on the macros that it tests, but for an include guard."""
        defined = self._defined_in.pop(conditional, set())
        guards = defined & conditional.tested_for_definition.keys()
        tests = (branch[2] for branch in conditional.branches if branch[1] != "else")
        tested = words_in("\n".join(tests)) - guards
        if conditional in self._with_code:
            self._roots |= tested
            self._with_code.add(conditional.parent)
        for name in defined:
            self._uses[name] |= tested
        self._defined_in[conditional.parent] |= defined


def _words_in_extent_comments(text: str) -> set[str]:
    comments = (comment[0] for comment in comments_in(text, 0, len(text)))
    values = (comment.partition("=")[2] for comment in comments if "thread_extent" in comment.lower())
    return words_in("\n".join(values))
