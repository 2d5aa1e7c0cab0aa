"""Background work: only the newest job of each kind, on one thread for pictures and one for long jobs."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from time import monotonic

from kernelviz.sim.machine.pace import watched_by

Result = Callable[[], None]  # shows what a job has found


class _Cancelled(Exception):
    pass


@dataclass
class Job:
    """`work` runs in the background, and yields its results, which are dropped once it is cancelled.

    It starts after `delay` seconds. A busy thread slows the foreground, so a job should not start in mid-drag.
    """

    work: Callable[[], Iterable[Result]]
    on_error: Callable[[Exception], None]
    delay: float = 0
    is_long: bool = False  # so that the pictures need not wait for it
    on_progress: Callable[[float], None] | None = None  # is told the share of a simulation that is done
    is_cancelled: bool = False


class Worker:
    def __init__(self) -> None:
        # Results are applied under this lock, and so are edits: a stale result can never replace a newer one.
        self.lock = threading.RLock()
        self._changed = threading.Condition(self.lock)
        self._jobs: dict[str, tuple[float, Job]] = {}  # with the time at which each is due
        self._running: set[bool] = set()  # the threads at work, by whether their jobs are long
        self._is_awaited = False
        self._errors: dict[str, Exception] = {}

    def submit(self, kind: str, job: Job) -> None:
        with self.lock:
            self.cancel(kind)
            self._jobs[kind] = monotonic() + job.delay, job
            self._changed.notify_all()
            if job.is_long not in self._running:
                self._running.add(job.is_long)
                threading.Thread(target=self._drain, args=[job.is_long], name="kernelviz", daemon=True).start()

    def cancel(self, kind: str) -> bool:
        """Returns whether there was such a job."""
        with self.lock:
            self._errors.pop(kind, None)
            if found := self._jobs.pop(kind, None):
                found[1].is_cancelled = True
            return found is not None

    def cancel_all(self) -> None:
        with self.lock:
            for kind in list(self._jobs):
                self.cancel(kind)

    def wait(self) -> None:
        with self.lock:
            self._is_awaited = True
            try:
                self._changed.notify_all()
                while self._running:
                    self._changed.wait(0.1)  # wakes often, so that Ctrl-C gets through on Windows
            finally:
                self._is_awaited = False
            errors = list(self._errors.values())
            self._errors = {}
        if errors:
            raise errors[0]

    def wait_until(self, is_done: Callable[[], bool], seconds: float) -> None:
        with self.lock:
            self._changed.wait_for(lambda: is_done() or not self._running, seconds)

    def _drain(self, is_long: bool) -> None:
        while found := self._next(is_long):
            self._run(*found)

    def _next(self, is_long: bool) -> tuple[str, Job] | None:
        with self.lock:
            while waiting := [(due, kind) for kind, (due, job) in self._jobs.items() if job.is_long == is_long]:
                due, kind = min(waiting)
                if self._is_awaited or due <= monotonic():
                    return kind, self._jobs[kind][1]
                self._changed.wait(due - monotonic())
            self._running.remove(is_long)
            self._changed.notify_all()
            return None

    def _stop_if_cancelled(self, job: Job) -> None:
        # Taking the lock also parks a simulation while an edit is in hand, which then has Python to itself.
        with self.lock:
            if job.is_cancelled:
                raise _Cancelled

    def _follow(self, job: Job, share: float) -> None:
        with self.lock:
            self._stop_if_cancelled(job)
            if job.on_progress:
                job.on_progress(share)

    def _run(self, kind: str, job: Job) -> None:
        try:
            with watched_by(partial(self._follow, job)):
                for show in job.work():
                    with self.lock:
                        self._stop_if_cancelled(job)
                        show()
                        self._changed.notify_all()
            with self.lock:
                self._stop_if_cancelled(job)
                del self._jobs[kind]
        except Exception as error:  # shown in the widget, and raised again by `wait`
            with self.lock:
                if not job.is_cancelled:
                    del self._jobs[kind]
                    self._errors[kind] = error
                    # If showing the error fails too, the thread must live on, or `wait` would never return.
                    with contextlib.suppress(Exception):
                        job.on_error(error)
