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
    """Exercises in the order of their numbers. It comes from `kv.exercises.load(folder)`."""

    def get(self, which: int | str) -> Exercise:
        """Return the exercise with this number, or with this name, which is that of its file without ".md"."""
        if isinstance(which, str):
            named = {exercise.name: exercise for exercise in self}
            if (name := name_of(which)) in named:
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
    if not path.is_dir():
        return _numbered([read_sheet(path)])
    files = sorted(filter(_is_sheet, path.iterdir()), key=_as_people_sort)
    if not files:
        raise SheetError(f"{path} holds no sheets. They are files that end in .md.")
    return _numbered(map(read_sheet, files))


def _is_sheet(path: Path) -> bool:
    is_left_out = path.name.startswith((".", "_")) or path.stem.lower() == "readme"
    return path.suffix.lower() in SUFFIXES and not is_left_out and not path.is_dir()


def _as_people_sort(path: Path) -> list[str | int]:
    """Put "week2" before "week10"."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name_of(path.stem))]


def _numbered(sheets: Iterable[Sheet]) -> Course:
    """Sheets that give no number follow those that do."""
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
