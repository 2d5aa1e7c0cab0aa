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

from kernelviz.cli.grading.marks import CRASHED, OUT_OF_MEMORY, TIMED_OUT, Mailbox, Mark
from kernelviz.exercises import Course

_POLL_SECONDS = 0.1
_MOST_FILES, _MOST_BYTES = 1000, 50 * 2**20  # that are copied from beside a notebook


@dataclass(frozen=True)
class Grader:
    sheets: Path
    course: Course
    seconds: float
    gigabytes: float
    stopping: threading.Event = field(default_factory=threading.Event)

    def marks_of(self, notebook: Path) -> list[Mark]:
        """Return a mark for each exercise of the course."""
        with tempfile.TemporaryDirectory(prefix="kernelviz-grade-", ignore_cleanup_errors=True) as name:
            scratch = Path(name)
            for part in ("marks", "work", "temp"):
                (scratch / part).mkdir()
            _copy_neighbours(notebook, scratch / "work")
            exceeded = self._run(notebook, scratch)
            mailbox = Mailbox(scratch / "marks")
            state = mailbox.state() or Mark(CRASHED, "The process ended before the first cell.")
            # While cells run, the worker's state is that of a crash.
            if exceeded and state.result == CRASHED:
                state = Mark(exceeded.result, f"{exceeded.detail} {state.detail}")
            return [mailbox.mark(exercise.number) or state for exercise in self.course]

    def _run(self, notebook: Path, scratch: Path) -> Mark | None:
        """Return the limit that ended the process, if one did."""
        places = [self.sheets.absolute(), notebook.absolute(), scratch]
        command = [sys.executable, "-P", "-m", "kernelviz.cli.grading.worker", str(os.getpid()), *map(str, places)]
        nowhere = subprocess.DEVNULL
        process = psutil.Popen(
            command, stdin=nowhere, stdout=nowhere, stderr=nowhere, env=_environment(scratch), start_new_session=True
        )
        family = {process}
        deadline = monotonic() + self.seconds
        try:
            while process.poll() is None and not self.stopping.wait(_POLL_SECONDS):
                family = _with_descendants(family)
                if monotonic() > deadline:
                    return Mark(TIMED_OUT, f"The limit is {self.seconds:g} s.")
                if _resident_bytes(family) > self.gigabytes * 2**30:
                    return Mark(OUT_OF_MEMORY, f"The limit is {self.gigabytes:g} GB.")
            return None
        finally:
            kill(_with_descendants(family), group=process.pid)
            process.wait()


def kill(processes: set[psutil.Process], group: int | None = None) -> None:
    """End processes and, where there are process groups, one of those: it has the children whose parents are gone."""
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    if group and sys.platform != "win32":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)


def _with_descendants(processes: set[psutil.Process]) -> set[psutil.Process]:
    """Those seen earlier are kept, since a child can no longer be found once its parent has ended."""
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
        "PYTHONPATH": os.pathsep.join(os.path.abspath(folder) for folder in sys.path),  # the very same kernelviz
        "PYTHONUTF8": "1",  # or a print could fail on Windows
        "MPLBACKEND": "agg",
    }


def _copy_neighbours(notebook: Path, target: Path) -> None:
    """Each notebook works on its own copy of the files beside it, since many will write a file of the same name."""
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
