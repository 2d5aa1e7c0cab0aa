"""A folder of sheets, as a numbered list of exercises."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Iterable
from pathlib import Path

from kernelviz.errors import ArgumentError, suggest, whole_number
from kernelviz.exercises._exercise import Exercise
from kernelviz.exercises._markdown import SheetError, SheetLine
from kernelviz.exercises._sheet import Sheet, name_of, read_sheet

SUFFIXES = (".md", ".markdown")


class Course(tuple[Exercise, ...]):
    """A tuple of exercises, in the order of their numbers. `kv.exercises.load(folder)` returns one.

    Example:
        >>> course = kv.exercises.ALL
        >>> [exercise.name for exercise in course[:2]]
        ['first-binding', 'many-blocks']
    """

    def get(self, which: int | str) -> Exercise:
        """Return one exercise of the course.

        Args:
            which: The exercise's number, or its name, which is that of its file without ".md".

        Raises:
            ArgumentError: If there is no such exercise.

        Example:
            >>> kv.exercises.ALL.get("guard")
            <Exercise 4: The ragged edge>
        """
        if isinstance(which, str):
            named = {exercise.name: exercise for exercise in self}
            name = name_of(which)
            if name in named:
                return named[name]
            if not name.isdecimal():
                raise ArgumentError(f"There is no exercise {which!r}. {suggest(name, named, 'exercises')}")
            which = int(name)
        number = whole_number(which, "An exercise's number", ArgumentError, None)
        numbered = {exercise.number: exercise for exercise in self}
        if number not in numbered:
            has_no_gaps = list(numbered) == list(range(1, len(self) + 1))
            known = f"run from 1 to {len(self)}" if has_no_gaps else f"are {', '.join(map(str, numbered))}"
            raise ArgumentError(f"There is no exercise {number}. They {known}.")
        return numbered[number]

    def __repr__(self) -> str:
        width = max([21, *(len(exercise.name) + 2 for exercise in self)])
        return "\n".join(f"{exercise.number:>2}  {exercise.name:<{width}}{exercise.title}" for exercise in self)


def load_course(path: str | os.PathLike[str]) -> Course:
    """Return the exercises of a sheet or of a folder, once each sheet's own Python has run without an error."""
    course = read_course(Path(path).expanduser())
    for exercise in course:
        exercise.sheet.try_every_size()
    return course


def read_course(path: Path) -> Course:
    """Return the exercises of a sheet or of a folder, without trying their Python at each size."""
    if not path.is_dir():
        return _numbered([read_sheet(path)])
    files = sorted(filter(_is_sheet, path.iterdir()), key=_natural_order)
    if not files:
        raise SheetError(f"{path} holds no sheets. They are files that end in .md.")
    return _numbered(map(read_sheet, files))


def _is_sheet(path: Path) -> bool:
    is_left_out = path.name.startswith((".", "_")) or path.stem.lower() == "readme"
    return path.suffix.lower() in SUFFIXES and not is_left_out and not path.is_dir()


def _natural_order(path: Path) -> list[str | int]:
    """Return a sort key that puts "week2" before "week10"."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name_of(path.stem))]


def _numbered(sheets: Iterable[Sheet]) -> Course:
    """Return the sheets as a course. Those that give no number are numbered after those that do."""
    by_name: dict[str, Sheet] = {}
    by_number: dict[int, Sheet] = {}
    for sheet in sorted(sheets, key=lambda sheet: sheet.number or math.inf):
        number = sheet.number or max(by_number, default=0) + 1
        if other := by_name.get(sheet.name):
            raise SheetLine(sheet.path, 1).error(f"{other.path.name} has the name {sheet.name!r} too. Rename one file.")
        if other := by_number.get(number):
            raise sheet.number_place.error(f"{other.path.name} has the number {number} too.")
        by_name[sheet.name] = sheet
        by_number[number] = sheet
    return Course(Exercise(number, sheet) for number, sheet in by_number.items())
