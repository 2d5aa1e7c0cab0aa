"""The marks that a notebook earns, and the folder through which its process reports them to the grader.

Marks are passed in files and never in the notebook's output, so nothing that a notebook prints can earn one.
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


class ExerciseMark(NamedTuple):
    """The result of one exercise in one notebook, with its explanation."""

    result: str
    detail: str = ""
    met: int = 0  # how many of the exercise's requirements were met


class MarkFolder:
    """A folder with a file for each mark. A mark is stored once earned, so a later crash or hang cannot lose it."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def put_mark(self, number: int, mark: ExerciseMark) -> None:
        self._put(f"exercise-{number}", mark)

    def mark(self, number: int) -> ExerciseMark | None:
        return self._get(f"exercise-{number}")

    def put_default(self, mark: ExerciseMark) -> None:
        """Store the mark that every unmarked exercise gets if the process ends now."""
        self._put("default", mark)

    def default(self) -> ExerciseMark | None:
        return self._get("default")

    def _put(self, name: str, mark: ExerciseMark) -> None:
        detail = " ".join(mark.detail[: 10 * _MOST_CHARACTERS].split())
        if len(detail) > _MOST_CHARACTERS:
            detail = detail[: _MOST_CHARACTERS - 1] + "…"
        draft = self._folder / "draft"
        draft.write_text(json.dumps(mark._replace(detail=detail)), encoding="ascii")
        draft.replace(self._folder / name)

    def _get(self, name: str) -> ExerciseMark | None:
        try:
            result, detail, met = json.loads((self._folder / name).read_text(encoding="ascii"))
            return ExerciseMark(str(result), str(detail), int(met))
        except (OSError, ValueError, TypeError):
            return None
