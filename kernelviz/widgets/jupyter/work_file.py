"""The file that keeps one explorer's edits, pin and runs across restarts. docs/explorer.md describes its format."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from kernelviz.widgets.jupyter.cells import ExplorerLocation

VERSION = 1
MAX_STATES = 200
MAX_RUNS = 50
MAX_BYTES = 2**20
MAX_FILES = 500


class StoredWork(NamedTuple):
    """An explorer's work as JSON data, oldest first. What is read from a file has not been checked."""

    states: Sequence[Any] = ()
    pin: Any = None
    runs: Sequence[Any] = ()

    def followed_by(self, later: StoredWork) -> StoredWork:
        return StoredWork([*self.states, *later.states], later.pin or self.pin, [*self.runs, *later.runs])


class WorkFile:
    """One explorer's file. Its name has hashes of the cell's id and text, so it is found after either has changed."""

    def __init__(self, location: ExplorerLocation, subject_key: str) -> None:
        common = (str(location.folder), location.position, subject_key, VERSION)
        self._folder = location.store
        self._by_id = _digest(*common, location.cell_id or location.text)
        self._by_text = _digest(*common, location.text)
        self._path = self._folder / f"{self._by_id}-{self._by_text}.json"
        self._has_pruned = False

    def read(self) -> StoredWork:
        """Return the newest work of this cell, or none if there is no file that can be read."""
        for pattern in (f"{self._by_id}-*.json", f"*-{self._by_text}.json"):
            for path in _newest_first(self._folder, pattern):
                if work := _read_work(path):
                    return work
        return StoredWork()

    def write(self, work: StoredWork) -> None:
        """Replace the file in one step, so that a killed process leaves the old one whole. Raises OSError."""
        states = work.states[-MAX_STATES:]
        runs = work.runs[-MAX_RUNS:]
        while True:
            text = json.dumps({"version": VERSION, "states": states, "pin": work.pin, "runs": runs})
            if len(text) <= MAX_BYTES:
                break
            if len(states) <= 1:
                raise OSError(f"They take more than {MAX_BYTES:,} bytes.")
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
            for path in _newest_first(self._folder, "*")[MAX_FILES:]:
                path.unlink(missing_ok=True)


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:24]


def _newest_first(folder: Path, pattern: str) -> list[Path]:
    times = {}
    for path in folder.glob(pattern):
        with suppress(OSError):  # another Jupyter kernel may have just removed it
            times[path] = path.stat().st_mtime_ns
    return sorted(times, key=times.__getitem__, reverse=True)


def _read_work(path: Path) -> StoredWork | None:
    try:
        with path.open("rb") as file:
            fields = json.loads(file.read(4 * MAX_BYTES))  # room for an editor's indentation
    except (OSError, ValueError, RecursionError):
        return None
    match fields:
        case {"version": 1, "states": list(states), "pin": pin, "runs": list(runs)}:
            return StoredWork(states[-MAX_STATES:], pin, runs[-MAX_RUNS:])
    return None
