"""Run Python text as a notebook does, so that a script in it can read its own source."""

import itertools
import linecache
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
_cells = itertools.count(1)


def run_cell(text, namespace):
    name = f"<cell {next(_cells)}>"
    linecache.cache[name] = len(text), None, text.splitlines(keepends=True), name
    exec(compile(text, name, "exec"), namespace)
    return namespace


def run_page(name):
    """The ```python blocks of a page under docs/, in order."""
    namespace = {"__name__": "__main__"}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / name).read_text(encoding="utf-8"), re.DOTALL):
        run_cell(block, namespace)
    return namespace
