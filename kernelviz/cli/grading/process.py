"""Run one notebook in a process of its own, within limits, and end whatever it started."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from time import monotonic

import psutil  # type: ignore[import-untyped]

from kernelviz.cli.grading.marks import CRASHED, OUT_OF_MEMORY, TIMED_OUT, ExerciseMark, MarkFolder
from kernelviz.exercises import Course

_POLL_SECONDS = 0.1
# The limits on what is copied from beside a notebook.
_MOST_FILES = 1000
_MOST_BYTES = 50 * 2**20


@dataclass(frozen=True)
class Grader:
    """Runs notebooks against a course, each within a time and a memory limit. Setting `stopping` ends them all."""

    sheets: Path
    course: Course
    seconds: float
    gigabytes: float
    stopping: threading.Event = field(default_factory=threading.Event)

    def marks_of(self, notebook: Path) -> list[ExerciseMark]:
        """Return a mark for each exercise of the course."""
        with tempfile.TemporaryDirectory(prefix="kernelviz-grade-", ignore_cleanup_errors=True) as name:
            scratch = Path(name)
            for part in ("marks", "work", "temp"):
                (scratch / part).mkdir()
            _copy_files_beside(notebook, scratch / "work")
            exceeded = self._run(notebook, scratch)
            mark_folder = MarkFolder(scratch / "marks")
            default = mark_folder.default() or ExerciseMark(CRASHED, "The process ended before the first cell.")
            # While a cell runs, the default mark says that it crashed. Name the limit that ended it instead.
            if exceeded and default.result == CRASHED:
                default = ExerciseMark(exceeded.result, f"{exceeded.detail} {default.detail}")
            return [mark_folder.mark(exercise.number) or default for exercise in self.course]

    def _run(self, notebook: Path, scratch: Path) -> ExerciseMark | None:
        """Run the worker. Return the mark for the limit that ended it, or None if no limit did."""
        paths = [self.sheets.absolute(), notebook.absolute(), scratch]
        command = [sys.executable, "-P", "-m", "kernelviz.cli.grading.worker", str(os.getpid()), *map(str, paths)]
        nowhere = subprocess.DEVNULL
        process = psutil.Popen(
            command, stdin=nowhere, stdout=nowhere, stderr=nowhere, env=_environment(scratch), start_new_session=True
        )
        processes = {process}
        deadline = monotonic() + self.seconds
        try:
            while process.poll() is None and not self.stopping.wait(_POLL_SECONDS):
                processes = _with_descendants(processes)
                if monotonic() > deadline:
                    return ExerciseMark(TIMED_OUT, f"The limit is {self.seconds:g} s.")
                if _resident_bytes(processes) > self.gigabytes * 2**30:
                    return ExerciseMark(OUT_OF_MEMORY, f"The limit is {self.gigabytes:g} GB.")
            return None
        finally:
            kill(_with_descendants(processes), group=process.pid)
            process.wait()


def kill(processes: set[psutil.Process], group: int | None = None) -> None:
    """End some processes, and a process group where those exist. The group includes children that lost their parent."""
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    if group and sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)


def _with_descendants(processes: set[psutil.Process]) -> set[psutil.Process]:
    """Return the living processes and their descendants. Callers keep the set, as orphans cannot be found later."""
    living = {process for process in processes if process.is_running()}
    descendants: set[psutil.Process] = set()
    for process in sorted(living, key=lambda process: process.pid):
        if process not in descendants:
            with suppress(psutil.Error):
                descendants.update(process.children(recursive=True))
    return living | descendants


def _resident_bytes(processes: set[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def _environment(scratch: Path) -> dict[str, str]:
    return {
        **os.environ,
        **dict.fromkeys(("TMPDIR", "TEMP", "TMP", "IPYTHONDIR"), str(scratch / "temp")),
        "PYTHONPATH": os.pathsep.join(os.path.abspath(folder) for folder in sys.path),  # so it imports this kernelviz
        "PYTHONUTF8": "1",  # without it, a print could fail on Windows
        "MPLBACKEND": "agg",
    }


def _copy_files_beside(notebook: Path, target: Path) -> None:
    """Copy the files beside a notebook, so that notebooks which write files of the same name do not clash."""
    folders = [notebook.parent]
    files_left = _MOST_FILES
    bytes_left = _MOST_BYTES
    while folders and files_left > 0:
        entries: list[Path] = []
        with suppress(OSError):
            entries = sorted(folders.pop(0).iterdir())
        for path in entries:
            if path.name.startswith(".") or path.suffix.lower() == ".ipynb" or files_left <= 0:
                continue
            files_left -= 1
            copy = target / path.relative_to(notebook.parent)
            with suppress(OSError):  # a notebook that needs the file will say so
                if path.is_symlink():
                    continue
                if path.is_dir():
                    copy.mkdir()
                    folders.append(path)
                elif path.is_file() and path.stat().st_size <= bytes_left:
                    bytes_left -= path.stat().st_size
                    shutil.copyfile(path, copy)
