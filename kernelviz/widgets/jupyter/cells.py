"""Track the explorers that each notebook cell opens, and close them when the cell runs again."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from weakref import WeakSet

from kernelviz.widgets.jupyter.recycling import close_spare_comms, keeping_comms

_Widget = TypeVar("_Widget")


@dataclass
class _CellExecution:
    info: Any  # IPython's record of it
    explorers: WeakSet[Any] = field(default_factory=WeakSet)
    count: int = 0  # of the explorers that it has opened, including closed ones


class ExplorerLocation(NamedTuple):
    """Where an explorer was opened, in a form that is the same after a restart."""

    store: Path  # the user's folder of stored work
    folder: Path  # the notebook's
    cell_id: str | None
    text: str
    position: int  # among the cell's explorers


_last_executions: dict[str | None, _CellExecution] = {}  # by cell id


def open_in_cell(make: Callable[[], _Widget]) -> _Widget:
    """Return the explorer from `make()`, after closing those that the running cell opened when it last ran."""
    shell = running_shell()
    if not (shell and shell.displayhook.exec_result):
        return make()
    execution = _current_execution(shell)
    execution.count += 1
    explorer = make()
    execution.explorers.add(explorer)
    return explorer


def running_shell() -> Any:
    """Return IPython's shell, or None outside IPython."""
    get_shell = getattr(sys.modules.get("IPython"), "get_ipython", None)
    return get_shell and get_shell()


def is_interactive(shell: Any) -> bool:
    """Return whether a person ran the cell. nbval, nbconvert and Voilà say that nobody can answer `input()`."""
    request = getattr(shell, "parent_header", None) or {}
    return bool(request.get("content", {}).get("allow_stdin", True))


def current_location() -> ExplorerLocation | None:
    """Return the location of the explorer that is being opened, or None unless a person is running a cell."""
    shell = running_shell()
    if not (shell and shell.displayhook.exec_result and is_interactive(shell)):
        return None
    info = shell.displayhook.exec_result.info
    cell_id = getattr(info, "cell_id", None)
    store = Path(shell.ipython_dir) / "kernelviz"
    folder = Path(shell.starting_dir or "")  # not the current one, which a cell may change
    return ExplorerLocation(store, folder, cell_id, info.raw_cell, _last_executions[cell_id].count)


def _current_execution(shell: Any) -> _CellExecution:
    """Return the record of the cell that is running. Starting a record closes the explorers of the cell's last one."""
    info = shell.displayhook.exec_result.info
    cell_id = getattr(info, "cell_id", None)
    last = _last_executions.get(cell_id)
    if last and last.info is info:
        return last
    # Where the front end sends no cell id, a cell is known only by having the same text as the one just before.
    previous = shell.last_execution_result
    if last and (cell_id or (previous and previous.info is last.info and last.info.raw_cell == info.raw_cell)):
        with keeping_comms():
            for explorer in list(last.explorers):
                explorer.close()
        if close_spare_comms not in shell.events.callbacks["post_execute"]:
            shell.events.register("post_execute", close_spare_comms)
    _last_executions[cell_id] = _CellExecution(info)
    return _last_executions[cell_id]
