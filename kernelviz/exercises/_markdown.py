"""Divide a sheet's Markdown into its title and sections. Every part keeps its line number, for errors."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from kernelviz.errors import KernelvizError, suggest

if TYPE_CHECKING:
    from markdown_it.tree import SyntaxTreeNode

TASK = "task"
_SECTIONS = (TASK, "settings", "reference", "sizes", "goals", "hints", "starter", "solution")


class SheetError(KernelvizError):
    """Raised when an exercise's sheet cannot be read, or its own Python fails. The message names the file and the line.

    Example:
        >>> from pathlib import Path
        >>> _ = Path("mine.md").write_text("This sheet has no heading.")
        >>> try:
        ...     kv.exercises.load("mine.md")
        ... except kv.exercises.SheetError as error:
        ...     print(error)
        mine.md, line 1: A sheet starts with its title, such as `# A first binding`.
    """


class SheetLine(NamedTuple):
    """A line of a sheet, at which an error can be reported."""

    path: Path
    line: int  # from 1

    def error(self, message: str) -> SheetError:
        return SheetError(f"{self.path}, line {self.line}: {message}")


class SheetCode(NamedTuple):
    """A fenced block of code in a sheet."""

    place: SheetLine  # of its first line, inside the fence
    language: str
    text: str


@dataclass(frozen=True)
class Item:
    """An entry of a list, on one line, with the entries that are indented below it."""

    place: SheetLine
    text: str
    children: tuple[Item, ...] = ()

    def named(self, known: Collection[str], plural: str) -> tuple[str, str]:
        """Return the two sides of "name: value". The name is one of `known`, whatever its case and spacing."""
        name, colon, value = self.text.partition(":")
        if not colon:
            raise self.place.error(f"{self.text!r} needs the form `name: value`. The {plural} are: {', '.join(known)}.")
        by_key = {key_of(one): one for one in known}
        if key_of(name) not in by_key:
            raise self.place.error(f"{name.strip()!r} is unknown. {suggest(key_of(name), known, plural)}")
        # In "**Name:** value", the emphasis ends after the colon.
        return by_key[key_of(name)], re.sub(r"^[*_]+ ", "", value).strip()


@dataclass
class Section:
    """A heading of a sheet, with the Markdown below it."""

    place: SheetLine
    heading: str
    lines: list[str]  # of the whole file
    nodes: list[SyntaxTreeNode] = field(default_factory=list)

    def markdown(self, *, with_code: bool = True) -> str:
        """Return the section as it was written, without its heading."""
        spans = [_span(node) for node in self.nodes if with_code or node.type != "fence"]
        return "\n\n".join("\n".join(self.lines[start:stop]).rstrip() for start, stop in spans)

    def code(self) -> SheetCode:
        """Return the section's one block of code."""
        fences = [node for node in self.nodes if node.type == "fence"]
        if not fences:
            raise self.place.error(f"{self.heading} has no code. Put it between a line of ```python and one of ```.")
        if len(fences) > 1:
            raise _place_of(fences[1], self.place.path).error(f"{self.heading} takes one block of code. Join them.")
        (fence,) = fences
        inside = SheetLine(self.place.path, _span(fence)[0] + 2)
        return SheetCode(inside, fence.info.strip().lower(), textwrap.dedent(fence.content).rstrip() + "\n")

    def items(self) -> list[Item]:
        """Return the entries of the section's list. Anything else is refused, since it may be a mistyped entry."""
        return [item for node in self.nodes for item in self._items_of(node, is_indented=False)]

    def _items_of(self, node: SyntaxTreeNode, *, is_indented: bool) -> Iterator[Item]:
        place = _place_of(node, self.place.path)
        if node.type in ("bullet_list", "ordered_list"):
            for entry in node.children:
                items = [item for child in entry.children for item in self._items_of(child, is_indented=True)]
                if items:
                    first, *others = items
                    yield Item(first.place, first.text, (*first.children, *others))
        elif node.type == "paragraph" and is_indented:
            yield Item(place, _text_of(node))
        else:
            raise place.error(
                f'{self.heading} takes only a list, whose entries start with "- ". Put a note between <!-- and -->.'
            )


@dataclass(frozen=True)
class Document:
    """A sheet's Markdown, divided into sections but not yet interpreted."""

    title: str
    lines: list[str]
    comments: list[tuple[int, int]]  # the positions in `lines` at which each starts and stops
    sections: dict[str, Section]  # the text below the title is the task
    layout_errors: list[SheetError]  # raised only once the format's version is known to be supported

    def required(self, name: str) -> Section:
        if name not in self.sections:
            raise self.sections[TASK].place.error(f"The sheet has no section `## {name.capitalize()}`.")
        return self.sections[name]

    def items(self, name: str) -> list[Item]:
        """Return the entries of a section that may be left out."""
        return self.sections[name].items() if name in self.sections else []

    def text_without(self, name: str) -> str:
        """Return the file's text without one section, and without its author's comments."""
        spans = list(self.comments)
        if section := self.sections.get(name):
            headings = [other.place.line for other in self.sections.values() if other.place > section.place]
            spans.append((section.place.line - 1, min(headings, default=len(self.lines) + 1) - 1))
        left_out = {position for start, stop in spans for position in range(start, stop)}
        return "\n".join(line for position, line in enumerate(self.lines) if position not in left_out).rstrip() + "\n"


def key_of(name: str) -> str:
    """Return a name without its case, emphasis and punctuation, so that "**Out-of-bounds**" is "out of bounds"."""
    return " ".join(re.findall(r"[^\W_]+", name.lower()))


def read_document(path: Path) -> Document:
    from markdown_it import MarkdownIt
    from markdown_it.tree import SyntaxTreeNode

    text = _read_text(path)
    lines = text.split("\n")
    tree = SyntaxTreeNode(MarkdownIt("commonmark").parse(text))
    comments = [node for node in tree.walk() if _is_comment(node)]
    for comment in comments:
        assert comment.parent
        comment.parent.children.remove(comment)
    nodes = [node for node in tree.children if node.type != "hr"]
    if not nodes or nodes[0].type != "heading":
        place = _place_of(nodes[0], path) if nodes else SheetLine(path, 1)
        raise place.error("A sheet starts with its title, such as `# A first binding`.")

    title, *body = nodes
    section = Section(_place_of(title, path), "The task", lines)
    document = Document(_text_of(title), lines, list(map(_span, comments)), {TASK: section}, [])
    for node in body:
        place = _place_of(node, path)
        if node.type == "fence":
            _refuse_if_open(node, place)
        heading = _text_of(node) if node.type == "heading" else ""
        name = next((name for name in _SECTIONS if name.removesuffix("s") == key_of(heading).removesuffix("s")), None)
        if name == TASK and section is document.sections[TASK]:
            continue
        if name or node.tag in ("h1", "h2"):
            section = Section(place, heading, lines)
            if not name:
                others = suggest(heading, map(str.capitalize, _SECTIONS), "sections")
                document.layout_errors.append(
                    place.error(f"There is no section {heading!r}. {others} Other headings take ###.")
                )
            elif name in document.sections:
                first = document.sections[name].place.line
                document.layout_errors.append(place.error(f"The section {heading} is at line {first} already."))
            else:
                document.sections[name] = section
        else:
            section.nodes.append(node)
    return document


def _read_text(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise SheetError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SheetLine(path, line).error("This is not UTF-8 text. Save the sheet as UTF-8.") from None
    return text.replace("\xa0", " ")


def _refuse_if_open(fence: SyntaxTreeNode, place: SheetLine) -> None:
    """Raise SheetError for a block of code with no end. Markdown would let it swallow the sections after it."""
    start, stop = _span(fence)
    inside = fence.content.removesuffix("\n").split("\n") if fence.content else []
    reaches_the_end = stop - start < len(inside) + 2
    if reaches_the_end or any(line.startswith(fence.markup) for line in inside):
        raise place.error(f"This block of code is never closed. End it with a line of {fence.markup}.")


def _is_comment(node: SyntaxTreeNode) -> bool:
    return node.type == "html_block" and bool(re.fullmatch(r"\s*<!--.*-->\s*", node.content, re.DOTALL))


def _text_of(node: SyntaxTreeNode) -> str:
    """Return the text of a heading or a paragraph, on one line."""
    return " ".join(node.children[0].content.split())


def _span(node: SyntaxTreeNode) -> tuple[int, int]:
    """Return the positions of the lines at which a node starts and stops, counted from 0."""
    assert node.map
    return node.map


def _place_of(node: SyntaxTreeNode, path: Path) -> SheetLine:
    return SheetLine(path, _span(node)[0] + 1)
