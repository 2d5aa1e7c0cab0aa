"""Which notebook cell is running, and what it opened when it last ran. ipywidgets would keep that for ever."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from weakref import WeakSet

from kernelviz.widgets.jupyter.recycling import close_spare_comms, sparing_comms

_Widget = TypeVar("_Widget")


@dataclass
class _Run:
    info: Any  # IPython's record of one execution of a cell
    opened: WeakSet[Any] = field(default_factory=WeakSet)
    count: int = 0  # of the explorers that it has opened, closed ones too


class ExplorerLocation(NamedTuple):
    """Where an explorer was opened, in a form that is the same after a restart."""

    store: Path  # the user's folder of stored work
    folder: Path
    cell_id: str | None
    text: str
    position: int  # among the cell's explorers


_last_runs: dict[str | None, _Run] = {}


def in_place_of_last_run(make: Callable[[], _Widget]) -> _Widget:
    run = _close_last_run()
    run.count += 1
    run.opened.add(widget := make())
    return widget


def running_shell() -> Any:
    """Return IPython's shell, or None outside IPython."""
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_shell and get_shell()


def is_attended(shell: Any) -> bool:
    """Whether a person ran the cell. nbval, nbconvert and Voilà say that nobody is there to answer `input()`."""
    return bool((getattr(shell, "parent_header", None) or {}).get("content", {}).get("allow_stdin", True))


def running_place() -> ExplorerLocation | None:
    """Return the place of the explorer that is being opened, if a person is running a cell."""
    shell = running_shell()
    if not (shell and shell.displayhook.exec_result and is_attended(shell)):
        return None
    info = shell.displayhook.exec_result.info
    cell = getattr(info, "cell_id", None)
    # The kernel starts in its notebook's folder, and stays that notebook's even if a cell changes directory.
    folder = Path(shell.starting_dir or "")
    return ExplorerLocation(Path(shell.ipython_dir) / "kernelviz", folder, cell, info.raw_cell, _last_runs[cell].count)


def _close_last_run() -> _Run:
    """Return the running cell's record of this time.

    Where the front end does not say which cell is running, it is a re-run only if the same text ran just before.
    """
    shell = running_shell()
    if not (running := shell and shell.displayhook.exec_result):
        return _Run(None)
    info = running.info
    cell = getattr(running.info, "cell_id", None)
    earlier = _last_runs.get(cell)
    if earlier is None or earlier.info is not info:
        if earlier and (cell or _ran_just_before(earlier.info, info, shell)):
            with sparing_comms():
                for old in list(earlier.opened):
                    old.close()
            if close_spare_comms not in shell.events.callbacks["post_execute"]:
                shell.events.register("post_execute", close_spare_comms)
        _last_runs[cell] = _Run(info)
    return _last_runs[cell]


def _ran_just_before(earlier: Any, running: Any, shell: Any) -> bool:
    previous = shell.last_execution_result
    return bool(previous and previous.info is earlier and earlier.raw_cell == running.raw_cell)
