"""Run students' notebooks, judge their answers by your sheets, and write a CSV. This is not a sandbox."""

from __future__ import annotations

import argparse
import csv
import glob
import math
import os
import re
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kernelviz.cli.doctor import require_lab_extra
from kernelviz.cli.grading.marks import FAILED, NOT_ANSWERED, PASSED, ExerciseMark
from kernelviz.cuda.compile import nvrtc
from kernelviz.errors import ArgumentError, counted
from kernelviz.exercises._course import SUFFIXES, load_course
from kernelviz.exercises._exercise import BUILT_IN_SHEETS, Exercise

_DEFAULT_OUTPUT = Path("grades.csv")
_COLUMNS = ("notebook", "number", "exercise", "result", "points", "met", "requirements", "detail")

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_FORMULA = re.compile(r"\s*[=+\-@]")
_NUMBER_DATE_OR_TRUTH = re.compile(rf"(?i)(?=.*\d)(?:[\d\s.,:/%$()+\-e]|[ap]m|{_MONTH})+|true|false")
# Control characters, and the bytes of a file's name that were not UTF-8.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("sheets", metavar="SHEETS", help="a sheet, a folder of sheets, or the word builtin for kernelviz's own")
    add("notebooks", nargs="+", metavar="NOTEBOOK", help="a notebook, or a folder to search for them")
    add(
        "-o",
        "--output",
        type=Path,
        metavar="CSV",
        help=f"the file to write or replace (default: a new {_DEFAULT_OUTPUT})",
    )
    add("--timeout", type=_positive, default=300, metavar="SECONDS", help="for each notebook (default: 300)")
    add("--memory", type=_positive, default=4, metavar="GB", help="for each notebook (default: 4)")
    add("-j", "--jobs", type=int, default=1, help="how many notebooks run at once (default: 1)")
    parser.epilog = (
        "A notebook runs with all your rights. Grade in an account or a container that holds nothing of value."
    )


def run(options: argparse.Namespace) -> int:
    require_lab_extra("nbformat")
    require_lab_extra("psutil")
    from kernelviz.cli.grading.process import Grader

    if options.jobs < 1:
        raise ArgumentError(f"--jobs must be at least 1, not {options.jobs}.")
    sheets = sheets_path(options.sheets)
    course = load_course(sheets)
    if any(exercise.sheet.answer == "cuda" for exercise in course):
        nvrtc.require()  # without NVRTC, even right answers would fail
    notebooks = _find_notebooks(options.notebooks)
    output = _output_path(options.output)

    grader = Grader(sheets, course, options.timeout, options.memory)
    started = time.monotonic()
    # Excel needs the byte-order mark to read UTF-8.
    with output.open("w", encoding="utf-8-sig", newline="") as file, ThreadPoolExecutor(options.jobs) as pool:
        table = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
        table.writerow(_COLUMNS)
        try:
            for name, marks in zip(_names_of(notebooks), pool.map(grader.marks_of, notebooks), strict=True):
                table.writerows(_row(name, exercise, mark) for exercise, mark in zip(course, marks, strict=True))
                file.flush()  # so that an interrupted run keeps its rows
                say(f"{name}: {_summary(marks)}")
        except KeyboardInterrupt:
            say(f"Stopped. {output} has the rows of the notebooks above.")
            return 130
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            grader.stopping.set()
    graded = f"{counted(len(notebooks), 'notebook')} on {counted(len(course), 'exercise')}"
    say(f"Graded {graded} in {time.monotonic() - started:.0f} s, and wrote {output}.")
    return 0


def sheets_path(text: str) -> Path:
    """Return the path that the argument SHEETS stands for."""
    path = Path(text).expanduser()
    if path.suffix.lower() == ".ipynb":
        raise ArgumentError(f"The sheets come first, and {path} is a notebook.")
    return BUILT_IN_SHEETS if text == "builtin" and not path.exists() else path


def _positive(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not number > 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0")
    return number


def _find_notebooks(arguments: Sequence[str]) -> list[Path]:
    found: list[Path] = []
    for argument in arguments:
        path = Path(argument).expanduser()
        # Windows' shells leave patterns to the program.
        matches = [path] if os.path.lexists(path) else [Path(match) for match in sorted(glob.glob(str(path)))]
        notebooks = [notebook for match in matches for notebook in _notebooks_in(match)]
        if not notebooks:
            raise ArgumentError(f"There is no notebook at {argument}.")
        found += notebooks
    return list(dict.fromkeys(Path(os.path.abspath(notebook)) for notebook in found))


def _notebooks_in(path: Path) -> Iterator[Path]:
    """Yield a file, or the notebooks in a folder. Hidden ones are skipped, such as Jupyter's checkpoints."""
    if not path.is_dir():
        yield path
        return
    for found in sorted(path.rglob("*")):
        is_hidden = any(part.startswith(".") for part in found.relative_to(path).parts)
        if found.suffix.lower() == ".ipynb" and not is_hidden and not found.is_dir():
            yield found


def _names_of(notebooks: Sequence[Path]) -> list[str]:
    """Return each notebook's path from the folder that they all share. A subfolder may be what names the student."""
    try:
        shared = os.path.commonpath([notebook.parent for notebook in notebooks])
    except ValueError:  # they are on several drives
        return [notebook.as_posix() for notebook in notebooks]
    return [notebook.relative_to(shared).as_posix() for notebook in notebooks]


def _output_path(given: Path | None) -> Path:
    if given is None and _DEFAULT_OUTPUT.exists():
        raise ArgumentError(f"{_DEFAULT_OUTPUT} exists already. To replace it, add: -o {_DEFAULT_OUTPUT}")
    if given and given.suffix.lower() in (".ipynb", *SUFFIXES):
        raise ArgumentError(f"-o names the CSV to write, and {given} is a notebook or a sheet.")
    return (given or _DEFAULT_OUTPUT).expanduser()


def _row(notebook: str, exercise: Exercise, mark: ExerciseMark) -> list[str | int]:
    points = int(mark.result == PASSED)
    requirements = len(exercise.sheet.requirements)
    cells = (notebook, exercise.number, exercise.name, mark.result, points, mark.met, requirements, mark.detail)
    return [as_text(cell) if isinstance(cell, str) else cell for cell in cells]


def as_text(text: str) -> str:
    """Return `text`, after an apostrophe if a spreadsheet would take it for a formula, a number or a date."""
    text = _UNPRINTABLE.sub("\ufffd", text)
    is_misread = _FORMULA.match(text) or _NUMBER_DATE_OR_TRUTH.fullmatch(text)
    return f"'{text}" if is_misread else text


def _summary(marks: Sequence[ExerciseMark]) -> str:
    results = [mark.result for mark in marks]
    other_results = [result for result in dict.fromkeys(results) if result not in (PASSED, FAILED, NOT_ANSWERED)]
    return ", ".join([f"{results.count(PASSED)} of {len(results)} passed", *other_results])


def say(text: str) -> None:
    """Print a line, replacing control characters and any letters that the terminal's encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    print(_UNPRINTABLE.sub("\ufffd", text).encode(encoding, "replace").decode(encoding), flush=True)
