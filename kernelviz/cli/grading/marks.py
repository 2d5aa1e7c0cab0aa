"""What a notebook earned, and the folder through which its process tells the grader.

Marks travel in files and never in the notebook's output, so nothing that a notebook prints can count.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import NamedTuple

PASSED = "passed"
FAILED = "failed"
NOT_ANSWERED = "not answered"
TIMED_OUT = "timed out"
OUT_OF_MEMORY = "out of memory"
CRASHED = "crashed"
UNREADABLE = "unreadable"
SHEET_ERROR = "sheet error"

_MOST_CHARACTERS = 1000


class Mark(NamedTuple):
    result: str
    detail: str = ""
    met: int = 0  # of the exercise's requirements


class Mailbox:
    """A mark is stored as soon as it is earned, so that a later crash or hang cannot take it away."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def put_mark(self, number: int, mark: Mark) -> None:
        self._put(f"exercise-{number}", mark)

    def mark(self, number: int) -> Mark | None:
        return self._get(f"exercise-{number}")

    def put_state(self, state: Mark) -> None:
        """Store the mark of every exercise that has none, should the process end now."""
        self._put("state", state)

    def state(self) -> Mark | None:
        return self._get("state")

    def _put(self, name: str, mark: Mark) -> None:
        detail = " ".join(mark.detail[: 10 * _MOST_CHARACTERS].split())
        if len(detail) > _MOST_CHARACTERS:
            detail = detail[: _MOST_CHARACTERS - 1] + "…"
        draft = self._folder / "draft"
        draft.write_text(json.dumps(mark._replace(detail=detail)), encoding="ascii")
        draft.replace(self._folder / name)

    def _get(self, name: str) -> Mark | None:
        try:
            result, detail, met = json.loads((self._folder / name).read_text(encoding="ascii"))
            return Mark(str(result), str(detail), int(met))
        except (OSError, ValueError, TypeError):
            return None
