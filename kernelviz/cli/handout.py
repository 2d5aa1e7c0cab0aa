"""Test your sheets, and make a folder for students: a notebook of the starters, and the sheets without solutions."""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from kernelviz.cli.doctor import require_lab_extra
from kernelviz.cli.grade import say, sheets_path
from kernelviz.errors import ArgumentError, counted, error_text
from kernelviz.exercises import Course, Exercise, SheetError
from kernelviz.exercises._course import load_course

_INTRODUCTION = """# Exercises

Each exercise has a task, and a cell with a starter that does not pass yet. Change `answer` until it does.

Your notebook is graded by running its cells from the top. So if you edit a schedule in the explorer, press
**Copy as Python** and put the steps in the cell."""
_FIRST_CELL = 'import numpy as np\n\nimport kernelviz as kv\n\ncourse = kv.exercises.load("sheets")\ncourse'
_KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sheets", metavar="SHEETS", help="a sheet, or a folder of sheets")
    parser.add_argument(
        "folder", nargs="?", type=Path, metavar="FOLDER", help="a new folder; without it, the sheets are only tested"
    )
    parser.epilog = "Each solution must pass, and each starter must not."


def run(options: argparse.Namespace) -> int:
    folder = options.folder and options.folder.expanduser()
    if folder:
        require_lab_extra("nbformat")
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise ArgumentError(f"{folder} exists already. Name a new folder, so that nothing is replaced.")
    course = load_course(sheets_path(options.sheets))
    for exercise in course:
        for line in f"{exercise.name}: {_try_out(exercise)}".splitlines():
            say(line)
    if folder:
        _write(course, folder)
        say(f"Wrote exercises.ipynb and {counted(len(course), 'sheet')} without solutions to {folder}.")
    return 0


def _try_out(exercise: Exercise) -> str:
    """Return a report on the solution and the starter. Raise SheetError if the solution fails or the starter passes."""
    sheet = exercise.sheet
    solved = "there is no solution to try"
    if sheet.solution is not None:
        if failure := _failure_of(exercise, sheet.solution):
            raise sheet.document.sections["solution"].place.error(f"The solution does not pass. {failure}")
        solved = "the solution passes"
    failure = _failure_of(exercise, sheet.starter)
    if not failure:
        raise sheet.document.sections["starter"].place.error("The starter passes already. Add a goal that it misses.")
    return f"{solved}, and the starter fails.\n  {failure.splitlines()[0]}"


def _failure_of(exercise: Exercise, answer: str) -> str:
    """Return why an answer does not pass, or "" if it does."""
    try:
        return exercise.check(answer).first_failure()
    except SheetError:
        raise
    except Exception as error:  # a starter may be unfinished code
        return error_text(error) or type(error).__name__


def _write(course: Course, folder: Path) -> None:
    import nbformat
    from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

    (folder / "sheets").mkdir(parents=True)
    cells = [new_markdown_cell(_INTRODUCTION), new_code_cell(_FIRST_CELL)]
    for exercise in course:
        text = exercise.sheet.document.text_without("solution")
        (folder / "sheets" / f"{exercise.name}.md").write_text(text, encoding="utf-8")
        name = json.dumps(exercise.name, ensure_ascii=False)
        gap = "\n\n" if "\ndef answer" in exercise.starter else ""
        cells.append(new_markdown_cell(exercise._repr_markdown_()))
        cells.append(new_code_cell(f"exercise = course.get({name})\n{exercise.starter}{gap}exercise.check(answer)"))
    notebook = new_notebook(cells=cells, metadata={"kernelspec": _KERNEL})
    (folder / "exercises.ipynb").write_text(nbformat.writes(notebook) + "\n", encoding="utf-8")
