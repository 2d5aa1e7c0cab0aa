"""The file in which one explorer's edits, pin and runs outlive its kernel. docs/explorer.md describes the format."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kernelviz.widgets.jupyter.cells import ExplorerLocation

VERSION = 1
MOST_STATES = 200
MOST_RUNS = 50
MOST_BYTES = 2**20
MOST_FILES = 500


class StoredWork(NamedTuple):
    """Plain JSON data, oldest first. Nothing in it has been checked against an explorer."""

    states: Sequence[Any] = ()
    pin: Any = None
    runs: Sequence[Any] = ()

    def then(self, later: StoredWork) -> StoredWork:
        return StoredWork([*self.states, *later.states], later.pin or self.pin, [*self.runs, *later.runs])


class WorkFile:
    """It is named after both the cell's id and the cell's text, so that it is found after either one has changed."""

    def __init__(self, place: ExplorerLocation, subject: str) -> None:
        common = (str(place.folder), place.position, subject, VERSION)
        self._folder = place.store
        self._by_id = _digest(*common, place.cell_id or place.text)
        self._by_text = _digest(*common, place.text)
        self._path = self._folder / f"{self._by_id}-{self._by_text}.json"
        self._has_pruned = False

    def read(self) -> StoredWork:
        """Return the newest work of this cell, or none if there is no file that can be read."""
        for pattern in (f"{self._by_id}-*.json", f"*-{self._by_text}.json"):
            for path in _newest_first(self._folder, pattern):
                if work := _work_in(path):
                    return work
        return StoredWork()

    def write(self, work: StoredWork) -> None:
        """Replace the file in one step, so that a killed process leaves the old one whole. Raises OSError."""
        states = work.states[-MOST_STATES:]
        runs = work.runs[-MOST_RUNS:]
        while (
            len(text := json.dumps({"version": VERSION, "states": states, "pin": work.pin, "runs": runs})) > MOST_BYTES
        ):
            if len(states) <= 1:
                raise OSError(f"It takes more than {MOST_BYTES:,} bytes.")
            states = states[len(states) // 2 :]
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        handle, draft = tempfile.mkstemp(dir=self._folder)
        try:
            with os.fdopen(handle, "w", encoding="ascii") as file:
                file.write(text)
            Path(draft).replace(self._path)
        finally:
            Path(draft).unlink(missing_ok=True)
        if not self._has_pruned:
            self._has_pruned = True
            for path in _newest_first(self._folder, "*")[MOST_FILES:]:
                path.unlink(missing_ok=True)


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


def _newest_first(folder: Path, pattern: str) -> list[Path]:
    times = {}
    for path in folder.glob(pattern):
        try:
            times[path] = path.stat().st_mtime_ns
        except OSError:  # another kernel has just removed it
            continue
    return sorted(times, key=times.__getitem__, reverse=True)


def _work_in(path: Path) -> StoredWork | None:
    try:
        with path.open("rb") as file:
            fields = json.loads(file.read(4 * MOST_BYTES))  # room for an editor's indentation
    except (OSError, ValueError, RecursionError):
        return None
    match fields:
        case {"version": 1, "states": list(states), "pin": pin, "runs": list(runs)}:
            return StoredWork(states[-MOST_STATES:], pin, runs[-MOST_RUNS:])
    return None
