"""The CSV of grades, with a row for each notebook and exercise."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from kernelviz.cli.grading.marks import PASSED, Mark
from kernelviz.exercises import Course

COLUMNS = ("notebook", "number", "exercise", "result", "points", "met", "requirements", "detail")

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_FORMULA = re.compile(r"\s*[=+\-@]")
_NUMBER_DATE_OR_TRUTH = re.compile(rf"(?i)(?=.*\d)(?:[\d\s.,:/%$()+\-e]|[ap]m|{_MONTH})+|true|false")
# Control characters, and the bytes of a file's name that were not UTF-8.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\ufffd", text)


def as_text(text: str) -> str:
    """Return `text`, after an apostrophe if a spreadsheet would take it for a formula, a number or a date."""
    text = printable(text)
    is_misread = _FORMULA.match(text) or _NUMBER_DATE_OR_TRUTH.fullmatch(text)
    return f"'{text}" if is_misread else text


class Table:
    """Each notebook's rows are on disk once they are added, so that an interrupted run keeps them."""

    def __init__(self, path: Path, course: Course) -> None:
        self._course = course
        # Excel needs the byte-order mark to read UTF-8.
        self._file = path.open("w", encoding="utf-8-sig", newline="")
        self._writer = csv.writer(self._file, quoting=csv.QUOTE_NONNUMERIC)
        self._writer.writerow(COLUMNS)

    def add(self, notebook: str, marks: Sequence[Mark]) -> None:
        for exercise, mark in zip(self._course, marks, strict=True):
            points = int(mark.result == PASSED)
            requirements = len(exercise.sheet.requirements)
            row = (notebook, exercise.number, exercise.name, mark.result, points, mark.met, requirements, mark.detail)
            self._writer.writerow(as_text(cell) if isinstance(cell, str) else cell for cell in row)
        self._file.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()
