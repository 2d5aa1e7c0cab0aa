"""Close what a notebook cell opened when it last ran. Its output is gone, but ipywidgets would keep it for ever."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet


@dataclass
class _Run:
    info: Any  # IPython's record of one execution of a cell
    opened: WeakSet[Any] = field(default_factory=WeakSet)


_last_runs: dict[str | None, _Run] = {}


def replace_earlier_runs(widget: Any) -> None:
    """Note that the running cell opened `widget`.

    Where the front end does not say which cell is running, it is a re-run only if the same text ran just before.
    """
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    shell = get_shell and get_shell()
    if not (running := shell and shell.displayhook.exec_result):
        return
    info, cell = running.info, getattr(running.info, "cell_id", None)
    earlier = _last_runs.get(cell)
    if earlier is None or earlier.info is not info:
        if earlier and (cell or _ran_just_before(earlier.info, info, shell)):
            for old in list(earlier.opened):
                old.close()
        _last_runs[cell] = _Run(info)
    _last_runs[cell].opened.add(widget)


def _ran_just_before(earlier: Any, running: Any, shell: Any) -> bool:
    previous = shell.last_execution_result
    return bool(previous and previous.info is earlier and earlier.raw_cell == running.raw_cell)
