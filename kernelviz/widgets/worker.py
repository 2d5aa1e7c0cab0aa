"""Background work: one thread, and only the newest job of each kind."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass

from kernelviz.sim.pace import watched_by


class _Cancelled(Exception):
    pass


@dataclass
class Job:
    """`work` runs in the background and returns what to do with its result, which is skipped once cancelled."""

    work: Callable[[], Callable[[], None]]
    on_error: Callable[[Exception], None]
    is_cancelled: bool = False

    def stop_if_cancelled(self, _share: float = 0) -> None:
        if self.is_cancelled:
            raise _Cancelled


class Worker:
    def __init__(self) -> None:
        # Results are applied under this lock, and so are edits: a stale result can never replace a newer one.
        self.lock = threading.RLock()
        self._idle = threading.Condition(self.lock)
        self._jobs: dict[str, Job] = {}
        self._is_running = False
        self._errors: dict[str, Exception] = {}

    def submit(self, kind: str, job: Job) -> None:
        with self.lock:
            self.cancel(kind)
            self._jobs[kind] = job
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._drain, name="kernelviz", daemon=True).start()

    def cancel(self, kind: str) -> bool:
        """Returns whether there was such a job."""
        with self.lock:
            self._errors.pop(kind, None)
            if job := self._jobs.pop(kind, None):
                job.is_cancelled = True
            return job is not None

    def wait(self) -> None:
        with self.lock:
            while self._is_running:
                self._idle.wait(0.1)  # wakes often, so that Ctrl-C gets through on Windows
            errors, self._errors = list(self._errors.values()), {}
        if errors:
            raise errors[0]

    def _drain(self) -> None:
        while True:
            with self.lock:
                if not self._jobs:
                    self._is_running = False
                    self._idle.notify_all()
                    return
                kind, job = next(iter(self._jobs.items()))
            self._run(kind, job)

    def _run(self, kind: str, job: Job) -> None:
        try:
            with watched_by(job.stop_if_cancelled):
                finish = job.work()
            with self.lock:
                job.stop_if_cancelled()
                finish()
                del self._jobs[kind]
        except Exception as error:  # shown in the widget, and raised again by `wait`
            with self.lock:
                if not job.is_cancelled:
                    del self._jobs[kind]
                    self._errors[kind] = error
                    # If showing the error fails too, the thread must live on, or `wait` would never return.
                    with contextlib.suppress(Exception):
                        job.on_error(error)
