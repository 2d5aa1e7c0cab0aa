"""Close what a notebook cell opened when it last ran. Its output is gone, but ipywidgets would keep it for ever."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeVar
from weakref import WeakSet

from kernelviz.widgets.recycling import close_spare_comms, sparing_comms

_Widget = TypeVar("_Widget")


@dataclass
class _Run:
    info: Any  # IPython's record of one execution of a cell
    opened: WeakSet[Any] = field(default_factory=WeakSet)


_last_runs: dict[str | None, _Run] = {}


def in_place_of_last_run(make: Callable[[], _Widget]) -> _Widget:
    opened = _close_last_run()
    opened.add(widget := make())
    return widget


def _close_last_run() -> WeakSet[Any]:
    """Returns the explorers that the running cell has opened this time.

    Where the front end does not say which cell is running, it is a re-run only if the same text ran just before.
    """
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    shell = get_shell and get_shell()
    if not (running := shell and shell.displayhook.exec_result):
        return WeakSet()
    info, cell = running.info, getattr(running.info, "cell_id", None)
    earlier = _last_runs.get(cell)
    if earlier is None or earlier.info is not info:
        if earlier and (cell or _ran_just_before(earlier.info, info, shell)):
            with sparing_comms():
                for old in list(earlier.opened):
                    old.close()
            if close_spare_comms not in shell.events.callbacks["post_execute"]:
                shell.events.register("post_execute", close_spare_comms)
        _last_runs[cell] = _Run(info)
    return _last_runs[cell].opened


def _ran_just_before(earlier: Any, running: Any, shell: Any) -> bool:
    previous = shell.last_execution_result
    return bool(previous and previous.info is earlier and earlier.raw_cell == running.raw_cell)
