"""Exercises that check their own answers. `ALL` lists the built-in ones, `get` returns one, and `load` reads your own.

Example:
    >>> exercise = kv.exercises.get(1)
    >>> exercise.check(exercise.schedule.bind("i", "threadIdx.x")).passed
    True
"""

from __future__ import annotations

import functools
import os
from pathlib import Path
from typing import TYPE_CHECKING

from kernelviz.errors import ArgumentError
from kernelviz.exercises._course import Course, load_course, read_course
from kernelviz.exercises._exercise import BUILT_IN_SHEETS, Exercise
from kernelviz.exercises._markdown import SheetError
from kernelviz.exercises._verdict import Verdict

__all__ = ["ALL", "Course", "Exercise", "SheetError", "Verdict", "get", "load"]


def get(which: int | str) -> Exercise:
    """Return one of the built-in exercises, which `kv.exercises.ALL` lists.

    Args:
        which: The exercise's number, counted from 1, or its name, such as "first-binding".

    Raises:
        ArgumentError: If there is no such exercise.

    Example:
        >>> kv.exercises.get("many-blocks")
        <Exercise 2: More than one block>
    """
    return _built_in().get(which)


def load(path: str | os.PathLike[str]) -> Exercise | Course:
    """Read your own exercises from Markdown files, which are called sheets. docs/sheets.md describes the format.

    A sheet contains Python, which this runs. Load only sheets that you would run as a program.

    Args:
        path: A sheet, or a folder of sheets.

    Returns:
        An `Exercise` for a sheet, or a `Course` for a folder.

    Raises:
        SheetError: If a sheet cannot be read or has a mistake. The message names the file and the line.

    Example:
        >>> from pathlib import Path
        >>> sheets = Path(kv.exercises.__file__).with_name("sheets")
        >>> kv.exercises.load(sheets / "transpose.md")
        <Exercise 8: A conflict-free transpose>
        >>> len(kv.exercises.load(sheets))
        19
    """
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"load takes the path of a sheet or of a folder, not {type(path).__name__}.")
    course = load_course(path)
    return course if Path(path).expanduser().is_dir() else course[0]


@functools.cache
def _built_in() -> Course:
    return read_course(BUILT_IN_SHEETS)


if TYPE_CHECKING:
    ALL: Course
else:
    # The built-in sheets are read on first use, so that they do not slow the import of kernelviz.
    def __getattr__(name):
        if name != "ALL":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return _built_in()

    def __dir__():
        return [*globals(), "ALL"]
