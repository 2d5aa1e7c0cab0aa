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
from kernelviz.cli.grading.marks import CRASHED, FAILED, NOT_ANSWERED, PASSED, SHEET_ERROR, UNREADABLE, Mailbox, Mark
from kernelviz.cli.grading.process import kill
from kernelviz.errors import error_text
from kernelviz.exercises import Course, Exercise, SheetError, Verdict
from kernelviz.exercises._course import SUFFIXES, read_course
from kernelviz.widgets.magic import load_ipython_extension

_INSTALL = re.compile(r"\b(pip3?|conda|mamba|micromamba|apt|apt-get)\b.*\b(un)?install\b")


class _Shell(InteractiveShell):
    """IPython with no screen, which leaves the teacher's packages as they are."""

    def enable_gui(self, gui: object = None) -> None:
        """Let `%matplotlib` pass."""

    def ask_exit(self) -> None:
        """Let `exit()` pass, as the cells after it may hold answers."""

    def system(self, cmd: str) -> None:
        if not _INSTALL.search(cmd):
            self.system_raw(cmd)  # type: ignore[no-untyped-call]


class _Examiner:
    """Stands in for `Exercise.check` and `kv.exercises.load`, and stores the best mark of each exercise."""

    def __init__(self, course: Course, mailbox: Mailbox, folder: Path) -> None:
        self._without_solutions = Course(Exercise(one.number, replace(one.sheet, solution=None)) for one in course)
        self._folder = folder  # the notebook's own
        self._mailbox = mailbox
        self._by_name = {exercise.name: exercise for exercise in course}
        self._real_check: Callable[[Exercise, Any], Verdict] = Exercise.check
        self._real_load = exercises.load
        self._best: dict[str, Mark] = {}
        self._last: tuple[str, object, Verdict | None] = ("", None, None)

    def install(self) -> None:
        def check(exercise: Exercise, answer: object) -> Verdict:
            return self._check(exercise, answer)

        Exercise.check = check  # type: ignore[method-assign, assignment]
        exercises.load = self._load

    def check_if_unchecked(self, exercise: object, answer: object) -> None:
        """Judge an `answer` that a cell has set without checking it. A mistake is recorded and not raised."""
        if isinstance(exercise, Exercise) and exercise.name in self._by_name and answer is not self._last[1]:
            with suppress(Exception):
                self._check(exercise, answer)

    def blame(self, exercise: object, error: str) -> None:
        """Fail an exercise that has no mark yet, since the cell with its answer has raised an error."""
        if isinstance(exercise, Exercise) and exercise.name in self._by_name and exercise.name not in self._best:
            self._record(self._by_name[exercise.name], Mark(FAILED, error))

    def _load(self, path: str | os.PathLike[str]) -> Exercise | Course:
        """Where a student's copy of the sheets is missing, the teacher's take its place."""
        try:
            return self._real_load(path if os.path.exists(path) else self._folder / os.path.expanduser(path))
        except SheetError:
            name = PureWindowsPath(path)  # which understands both kinds of slash
            course = self._without_solutions
            return course.get(name.stem) if name.suffix.lower() in SUFFIXES else course

    def _check(self, exercise: Exercise, answer: object) -> Verdict:
        if not (teachers := self._by_name.get(exercise.name)):
            return self._real_check(exercise, answer)
        last_name, last_answer, last_verdict = self._last
        if last_name == exercise.name and last_answer is answer and last_verdict is not None:
            return last_verdict
        self._last = (exercise.name, answer, None)
        try:
            verdict = self._real_check(teachers, answer)
        except Exception as error:
            self._record(teachers, Mark(SHEET_ERROR if isinstance(error, SheetError) else FAILED, error_text(error)))
            raise
        self._last = (exercise.name, answer, verdict)
        met = list(verdict.checks.values()).count(True)
        self._record(teachers, Mark(PASSED if verdict else FAILED, verdict.first_failure(), met))
        return verdict

    def _record(self, exercise: Exercise, mark: Mark) -> None:
        """A sheet's error outranks a failure, since that answer may have been right."""

        def rank(mark: Mark) -> tuple[bool, bool, int]:
            return mark.result == PASSED, mark.result == SHEET_ERROR, mark.met

        if rank(mark) >= rank(self._best.get(exercise.name, mark)):
            self._best[exercise.name] = mark
            self._mailbox.put_mark(exercise.number, mark)


def _code_cells(notebook: Path) -> list[tuple[int, str]]:
    """Return each code cell's position among all cells, from 1, and its text."""
    document: Any = nbformat.reader.reads(notebook.read_text(encoding="utf-8-sig"))
    cells = nbformat.convert(document, 4).cells
    return [(position, "".join(cell.source)) for position, cell in enumerate(cells, 1) if cell.cell_type == "code"]


def _run_cells(cells: list[tuple[int, str]], examiner: _Examiner, mailbox: Mailbox) -> None:
    config = Config({"HistoryManager": {"enabled": False}, "InteractiveShell": {"ast_node_interactivity": "none"}})
    shell = _Shell.instance(config=config)
    load_ipython_extension(shell)
    errors: list[str] = []
    for position, source in cells:
        mailbox.put_state(Mark(CRASHED, f"The process ended in cell {position}."))
        before = shell.user_ns.get("answer")
        result = shell.run_cell(source, store_history=True)  # type: ignore[no-untyped-call]
        exercise = shell.user_ns.get("exercise")
        answer = shell.user_ns.get("answer")
        if answer is not before:
            examiner.check_if_unchecked(exercise, answer)
        if (error := result.error_before_exec or result.error_in_exec) is not None:
            errors.append(f"Cell {position} failed. {error_text(error)}")
            if result.error_in_exec is not None and re.search(r"\banswer\b", source):
                examiner.blame(exercise, errors[-1])
    first_error = f"No answer was checked. {errors[0]}" if errors else ""
    mailbox.put_state(Mark(NOT_ANSWERED, first_error))


def _leave() -> None:
    """End this process and its children at once. A thread of the notebook's could hold up an ordinary exit."""
    kill(set(psutil.Process().children(recursive=True)), group=os.getpid())
    os._exit(0)


def _leave_after(grader: int) -> None:
    with suppress(psutil.NoSuchProcess):
        psutil.Process(grader).wait()
    _leave()


def main(grader: int, sheets: Path, notebook: Path, scratch: Path) -> None:
    threading.Thread(target=_leave_after, args=(grader,), daemon=True).start()
    mailbox = Mailbox(scratch / "marks")
    try:
        cells = _code_cells(notebook)
    except Exception as error:  # nbformat raises errors of many kinds for JSON of the wrong shape
        mailbox.put_state(Mark(UNREADABLE, error_text(error)))
        return
    try:
        examiner = _Examiner(read_course(sheets), mailbox, notebook.parent)
    except SheetError as error:
        mailbox.put_state(Mark(SHEET_ERROR, str(error)))
        return
    examiner.install()
    os.chdir(scratch / "work")
    # Last on the path, so that a student's own modules are found and hide none of ours.
    sys.path.append(os.getcwd())
    _run_cells(cells, examiner, mailbox)


if __name__ == "__main__":
    main(int(sys.argv[1]), *map(Path, sys.argv[2:]))
    _leave()
