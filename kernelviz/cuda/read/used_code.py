"""Which macros the device code of a file depends on, and whether a missing header may have been meant to set one."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from kernelviz.cuda.read.host_code import closure, words_in
from kernelviz.cuda.read.scanner import DIRECTIVE, comments_in, live_text, without_comments

_DEVICE_DECLARATION = re.compile(r"\b__(?:global|device|constant)__\b")
_TESTED_FOR_DEFINITION = re.compile(r"\bdefined\b[\s(]*+(\w++)")


@dataclass(frozen=True)
class Default:
    """A macro that gets its value from `#ifndef` only because nothing defined it before."""

    macro: str
    has_parameters: bool
    missing_headers: tuple[str, ...]  # the quoted headers that are included before it, and were not found


@dataclass
class _Conditional:
    """An `#if` with the branches that have been read so far."""

    words: set[str] = field(default_factory=set)  # in its tests
    defaults: dict[str, tuple[str, ...]] = field(default_factory=dict)  # as `Default.missing_headers`, by macro
    defined: set[str] = field(default_factory=set)  # the macros that any branch defines
    has_code: bool = False


class UsedCode:
    """The part of `text` that matters once host code is blanked: its code, and the macros that the code reaches.

    `text` has the local headers in place of their `#include` lines, so a quoted `#include` in it is a missing header.
    """

    def __init__(self, text: str, defines: Mapping[str, str], kernel_names: str) -> None:
        self._live = live_text(text, defines)
        self._roots = words_in(kernel_names) | _words_in_extent_comments(self._live)
        self._uses = {name: words_in(value) for name, value in defines.items()}
        self._bodies = {name: [value] for name, value in defines.items()}
        self._given = set(defines)
        self._code = [kernel_names]
        self._missing: list[str] = []
        self._defaults: list[Default] = []
        self._open: list[_Conditional] = []
        self._read(text)
        self._words = closure(self._roots, self._uses)

    @property
    def text(self) -> str:
        """The code and the bodies of its macros, with strings and without comments."""
        used = [body for name, bodies in self._bodies.items() if name in self._words for body in bodies]
        if any("##" in body for body in used):  # pasting can spell the name of any macro
            used = [body for bodies in self._bodies.values() for body in bodies]
        return "\n".join([*self._code, *used])

    def defaults_after_missing_headers(self) -> Iterator[Default]:
        return (default for default in self._defaults if default.macro in self._words and default.missing_headers)

    def _read(self, text: str) -> None:
        code = without_comments(text)
        with_strings = without_comments(text, strings=False)
        position = depth = 0
        for directive in DIRECTIVE.finditer(code + "\n#"):  # the added directive ends the last piece of code
            before = slice(position, directive.start())
            is_live = bool(self._live[before].strip())
            if is_live:
                depth += code[before].count("{") - code[before].count("}")
            # A skipped branch still has its host code, which must not count as a use.
            if code[before].strip() and (is_live or depth > 0 or _DEVICE_DECLARATION.search(code[before])):
                self._roots |= words_in(code[before])
                self._code.append(with_strings[before])
                if self._open:
                    self._open[-1].has_code = True
            position = directive.end()
            rest = with_strings[slice(*directive.span(2))].strip()
            self._read_directive(directive[1], rest, is_live=bool(self._live[slice(*directive.span())].strip()))

    def _read_directive(self, word: str, rest: str, *, is_live: bool) -> None:
        if word.startswith("if"):
            self._open.append(_Conditional())
        if word.startswith(("if", "elif")) and self._open:
            tested = words_in(rest) if word.endswith("def") else _TESTED_FOR_DEFINITION.findall(rest)
            self._open[-1].words |= words_in(rest)
            self._open[-1].defaults |= dict.fromkeys(tested, tuple(self._missing))
        elif word == "endif" and self._open:
            self._close(self._open.pop())
        elif word == "define" and (name := re.match(r"\w+", rest)):
            self._define(name[0], rest[name.end() :], is_live=is_live)
        elif word == "include" and is_live and rest.startswith('"'):
            self._missing.append(rest.strip('"'))
        elif word == "pragma" and is_live and rest.startswith("unroll"):
            self._roots |= words_in(rest)

    def _define(self, name: str, body: str, *, is_live: bool) -> None:
        if self._open:
            self._open[-1].defined.add(name)
        self._uses.setdefault(name, set()).update(words_in(body))
        self._bodies.setdefault(name, []).append(body)
        if not is_live or name in self._given:
            return
        for conditional in self._open:
            if name in conditional.defaults:
                self._defaults.append(Default(name, body.startswith("("), conditional.defaults[name]))

    def _close(self, conditional: _Conditional) -> None:
        """What is in a branch depends on the macros in the tests, though not on an include guard."""
        tested = conditional.words - (conditional.defined & conditional.defaults.keys())
        if conditional.has_code:
            self._roots |= tested
        for name in conditional.defined:
            self._uses.setdefault(name, set()).update(tested)
        if self._open:
            self._open[-1].has_code |= conditional.has_code
            self._open[-1].defined |= conditional.defined


def _words_in_extent_comments(text: str) -> set[str]:
    comments = (comment[0] for comment in comments_in(text, 0, len(text)))
    values = (comment.partition("=")[2] for comment in comments if "thread_extent" in comment.lower())
    return words_in("\n".join(values))
