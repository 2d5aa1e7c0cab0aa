"""The process that runs one notebook's cells, and judges the answers in them by the teacher's sheets."""

from __future__ import annotations

import os
import re
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

import nbformat
import psutil  # type: ignore[import-untyped]
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from kernelviz import exercises
from kernelviz.cli.grading.marks import (
    CRASHED,
    FAILED,
    NOT_ANSWERED,
    PASSED,
    SHEET_ERROR,
    UNREADABLE,
    ExerciseMark,
    MarkFolder,
)
from kernelviz.cli.grading.process import kill
from kernelviz.errors import error_text
from kernelviz.exercises import Course, Exercise, SheetError, Verdict
from kernelviz.exercises._course import SUFFIXES, read_course
from kernelviz.widgets.magic import load_ipython_extension

_INSTALL = re.compile(r"\b(pip3?|conda|mamba|micromamba|apt|apt-get)\b.*\b(un)?install\b")


class _Shell(InteractiveShell):
    """An IPython shell with no display. It skips commands that would change the teacher's installed packages."""

    def enable_gui(self, gui: object = None) -> None:
        """Do nothing, so that `%matplotlib` is harmless."""

    def ask_exit(self) -> None:
        """Ignore `exit()`, since the cells after it may hold answers."""

    def system(self, cmd: str) -> None:
        if not _INSTALL.search(cmd):
            self.system_raw(cmd)  # type: ignore[no-untyped-call]


class _AnswerRecorder:
    """Replaces `Exercise.check` and `kv.exercises.load` in the notebook, and stores each exercise's best mark."""

    def __init__(self, course: Course, mark_folder: MarkFolder, folder: Path) -> None:
        self._without_solutions = Course(Exercise(one.number, replace(one.sheet, solution=None)) for one in course)
        self._folder = folder  # the folder that the notebook was submitted in
        self._mailbox = mark_folder
        self._by_name = {exercise.name: exercise for exercise in course}
        self._real_check: Callable[[Exercise, Any], Verdict] = Exercise.check
        self._real_load = exercises.load
        self._best: dict[str, ExerciseMark] = {}
        self._last_answer: object = None
        self._last_verdict: dict[str, Verdict] = {}  # by the exercise's name; empty if the check raised an error

    def install(self) -> None:
        def check(exercise: Exercise, answer: object) -> Verdict:  # a bound method would not be passed the exercise
            return self._check(exercise, answer)

        Exercise.check = check  # type: ignore[method-assign, assignment]
        exercises.load = self._load

    def check_if_unchecked(self, exercise: object, answer: object) -> None:
        """Judge an `answer` that a cell has set without checking it. An error is recorded, and is not raised."""
        if isinstance(exercise, Exercise) and exercise.name in self._by_name and answer is not self._last_answer:
            with suppress(Exception):
                self._check(exercise, answer)

    def record_cell_error(self, exercise: object, error: str) -> None:
        """Fail an exercise that has no mark yet, since the cell with its answer has raised an error."""
        if isinstance(exercise, Exercise) and exercise.name in self._by_name and exercise.name not in self._best:
            self._record(self._by_name[exercise.name], ExerciseMark(FAILED, error))

    def _load(self, path: str | os.PathLike[str]) -> Exercise | Course:
        """Load the student's copy of the sheets, or the teacher's if that copy cannot be read."""
        try:
            return self._real_load(path if os.path.exists(path) else self._folder / os.path.expanduser(path))
        except SheetError:
            name = PureWindowsPath(path)  # which understands both kinds of slash
            course = self._without_solutions
            return course.get(name.stem) if name.suffix.lower() in SUFFIXES else course

    def _check(self, exercise: Exercise, answer: object) -> Verdict:
        """Judge an answer by the teacher's sheet of the same name, and record its mark."""
        graded = self._by_name.get(exercise.name)
        if not graded:
            return self._real_check(exercise, answer)
        if answer is self._last_answer and exercise.name in self._last_verdict:
            return self._last_verdict[exercise.name]
        self._last_answer = answer
        self._last_verdict = {}
        try:
            verdict = self._real_check(graded, answer)
        except Exception as error:
            self._record(
                graded, ExerciseMark(SHEET_ERROR if isinstance(error, SheetError) else FAILED, error_text(error))
            )
            raise
        self._last_verdict[exercise.name] = verdict
        met = list(verdict.checks.values()).count(True)
        self._record(graded, ExerciseMark(PASSED if verdict else FAILED, verdict.first_failure(), met))
        return verdict

    def _record(self, exercise: Exercise, mark: ExerciseMark) -> None:
        """Store a mark unless it is worse. A sheet error outranks a failure, since that answer may have been right."""

        def rank(mark: ExerciseMark) -> tuple[bool, bool, int]:
            return mark.result == PASSED, mark.result == SHEET_ERROR, mark.met

        if rank(mark) >= rank(self._best.get(exercise.name, mark)):
            self._best[exercise.name] = mark
            self._mailbox.put_mark(exercise.number, mark)


def _code_cells(notebook: Path) -> list[tuple[int, str]]:
    """Return each code cell's position among all cells, from 1, and its text."""
    document: Any = nbformat.reader.reads(notebook.read_text(encoding="utf-8-sig"))
    cells = nbformat.convert(document, 4).cells
    return [(position, "".join(cell.source)) for position, cell in enumerate(cells, 1) if cell.cell_type == "code"]


def _run_cells(cells: list[tuple[int, str]], recorder: _AnswerRecorder, mark_folder: MarkFolder) -> None:
    config = Config({"HistoryManager": {"enabled": False}, "InteractiveShell": {"ast_node_interactivity": "none"}})
    shell = _Shell.instance(config=config)
    load_ipython_extension(shell)
    errors: list[str] = []
    for position, source in cells:
        mark_folder.put_default(ExerciseMark(CRASHED, f"The process ended in cell {position}."))
        before = shell.user_ns.get("answer")
        result = shell.run_cell(source, store_history=True)  # type: ignore[no-untyped-call]
        exercise = shell.user_ns.get("exercise")
        answer = shell.user_ns.get("answer")
        if answer is not before:
            recorder.check_if_unchecked(exercise, answer)
        error = result.error_before_exec or result.error_in_exec
        if error is not None:
            errors.append(f"Cell {position} failed. {error_text(error)}")
            if result.error_in_exec is not None and re.search(r"\banswer\b", source):
                recorder.record_cell_error(exercise, errors[-1])
    first_error = f"No answer was checked. {errors[0]}" if errors else ""
    mark_folder.put_default(ExerciseMark(NOT_ANSWERED, first_error))


def _exit_now() -> None:
    """End this process and its children at once. A notebook's thread could hold up an ordinary exit."""
    kill(set(psutil.Process().children(recursive=True)), group=os.getpid())
    os._exit(0)


def _exit_with_grader(grader: int) -> None:
    with suppress(psutil.NoSuchProcess):
        psutil.Process(grader).wait()
    _exit_now()


def main(grader: int, sheets: Path, notebook: Path, scratch: Path) -> None:
    threading.Thread(target=_exit_with_grader, args=(grader,), daemon=True).start()
    mark_folder = MarkFolder(scratch / "marks")
    try:
        cells = _code_cells(notebook)
    except Exception as error:  # nbformat raises errors of many kinds for JSON of the wrong shape
        mark_folder.put_default(ExerciseMark(UNREADABLE, error_text(error)))
        return
    try:
        recorder = _AnswerRecorder(read_course(sheets), mark_folder, notebook.parent)
    except SheetError as error:
        mark_folder.put_default(ExerciseMark(SHEET_ERROR, str(error)))
        return
    recorder.install()
    os.chdir(scratch / "work")
    # It goes last on the path, so that a student's modules are found but cannot hide installed ones.
    sys.path.append(os.getcwd())
    _run_cells(cells, recorder, mark_folder)


if __name__ == "__main__":
    main(int(sys.argv[1]), *map(Path, sys.argv[2:]))
    _exit_now()
