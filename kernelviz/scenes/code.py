"""Syntax highlighting, and code as HTML. Styles are inline, because Jupyter strips `<style>` from untrusted output."""

from __future__ import annotations

import functools
import html
import re
from collections.abc import Iterator
from typing import Any

from pygments.lexers import get_lexer_by_name
from pygments.token import Token

# Mid-tones, which are legible on light and dark backgrounds alike.
COLOURS = {
    "keyword": "#2f7fd6",
    "number": "#b8690a",
    "string": "#1f9163",
    "comment": "#80868e",
    "builtin": "#b455b8",
    "extent": "#11907d",
}
_KINDS = (
    (Token.Comment.Preproc, "keyword"),
    (Token.Comment, "comment"),
    (Token.Keyword, "keyword"),
    (Token.Number, "number"),
    (Token.String, "string"),
    (Token.Name.Builtin, "builtin"),
    (Token.Name.Function.Magic, "builtin"),
)
_CUDA_BUILT_IN = re.compile(r"__\w+|(thread|block)Idx|(block|grid)Dim|warpSize|atomic[A-Z]\w*")
_SPANS_LINES = re.compile(r'/\*|\\\n|R"|#\s*if\s+0')  # the start of a token that may run on to another line
_FONT = "font-family:Menlo,Consolas,'DejaVu Sans Mono',monospace;font-size:12px;line-height:1.45"

Pieces = list[tuple[str, str]]  # one line, as (kind, text) pairs; a kind is a key of COLOURS, or "" for plain text


def verdict_html(heading: str, details: str, *, is_good: bool) -> str:
    """Return a check's result as HTML, with its heading in green if it is good and otherwise in amber."""
    colour = COLOURS["string" if is_good else "number"]
    return f'<div><b style="color:{colour}">{html.escape(heading)}</b><br>{html.escape(details)}</div>'


def highlighted_lines(text: str, language: str) -> list[Pieces]:
    """Return each line of `text` in pieces, which say how to colour it. `language` is the name of a Pygments lexer."""
    if language != "cuda" or _SPANS_LINES.search(text):
        return _highlighted(text, language)
    # An edit leaves most lines alone, and lexing them again would take longer than building the kernel.
    return [_highlighted_line(line) for line in text.removesuffix("\n").split("\n")]


@functools.lru_cache(maxsize=2048)
def _highlighted_line(line: str) -> Pieces:
    return _highlighted(line, "cuda")[0]


def _highlighted(text: str, language: str) -> list[Pieces]:
    lines: list[Pieces] = [[]]
    for kind, piece in _pieces(text, language):
        for position, part in enumerate(piece.split("\n")):
            if position:
                lines.append([])
            if lines[-1] and lines[-1][-1][0] == kind:
                lines[-1][-1] = (kind, lines[-1][-1][1] + part)
            elif part:
                lines[-1].append((kind, part))
    return lines[:-1]  # the lexer ends the text with a newline


@functools.cache
def _lexer(language: str) -> Any:
    return get_lexer_by_name(language, stripnl=False)


def _pieces(text: str, language: str) -> Iterator[tuple[str, str]]:
    token: Any
    for token, piece in _lexer(language).get_tokens(text):
        kind = next((name for family, name in _KINDS if token in family), "")
        if kind == "comment" and "[thread_extent]" in piece:
            kind = "extent"
        elif language == "cuda" and kind in ("", "keyword") and _CUDA_BUILT_IN.fullmatch(piece):
            kind = "builtin"
        yield kind, piece


def code_html(text: str, language: str, caption: str = "", numbered: bool = False) -> str:
    """Return highlighted code as a `<pre>` element, with an optional caption and line numbers."""
    lines = highlighted_lines(text, language)
    rows = [_span("comment", caption)] if caption else []
    for number, pieces in enumerate(lines, 1):
        margin = f"{number:>{len(str(len(lines)))}}  "
        gutter = f'<span style="color:{COLOURS["comment"]};user-select:none">{margin}</span>' if numbered else ""
        rows.append(gutter + "".join(_span(kind, piece) for kind, piece in pieces))
    body = "\n".join(rows)
    # JupyterLab would break a long line in the middle of a name.
    return f'<pre style="{_FONT};margin:0;white-space:pre;overflow-x:auto">{body}</pre>'


def _span(kind: str, text: str) -> str:
    return f'<span style="color:{COLOURS[kind]}">{html.escape(text)}</span>' if kind else html.escape(text)
