"""Run Python text as a notebook does, so that a script in it can read its own source."""

import itertools
import linecache
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
_cells = itertools.count(1)


def run_cell(text, namespace):
    name = f"<cell {next(_cells)}>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    exec(compile(text, name, "exec"), namespace)
    return namespace


def text_of(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks_of(page, language="python"):
    return re.findall(rf"```{language}\n(.*?)```", text_of(page), re.DOTALL)


def run_page(page):
    """The page's Python blocks, in order."""
    namespace = {"__name__": "__main__"}
    for block in blocks_of(page):
        run_cell(block, namespace)
    return namespace
