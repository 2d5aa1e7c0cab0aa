"""Background work for an explorer. One thread runs the short jobs, and another the long ones."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from time import monotonic

from kernelviz.sim.machine.pace import watched_by


class _JobCancelled(Exception):
    """Unwinds the work of a job that has been cancelled."""


@dataclass
class Job:
    """A piece of background work.

    Attributes:
        work: Runs in the background, and takes the job itself. It stores its results inside `Worker.applying(job)`.
        on_error: Takes any exception from `work`, before the explorer is redrawn.
        delay: The seconds to wait before starting. A busy thread slows the foreground, so a job should not start
            during a drag.
        is_long: Whether the job runs on the thread for long jobs, so that the pictures need not wait for it.
        on_progress: Takes the fraction of a simulation that is done.
    """

    work: Callable[[Job], None]
    on_error: Callable[[Exception], None] | None = None
    delay: float = 0
    is_long: bool = False
    on_progress: Callable[[float], None] | None = None
    is_cancelled: bool = False

    def raise_if_cancelled(self) -> None:
        if self.is_cancelled:
            raise _JobCancelled


class Worker:
    """Runs the newest job of each kind, and calls `redraw` when one has a result.

    Edits and results are both applied under `lock`, so an old result can never replace a newer one.
    """

    def __init__(self, redraw: Callable[[], None]) -> None:
        self.redraw = redraw
        self.lock = threading.RLock()
        self._changed = threading.Condition(self.lock)
        self._jobs: dict[str, tuple[float, Job]] = {}  # by kind, with the time at which each is due
        self._threads: set[bool] = set()  # the `is_long` of each thread that is running
        self._is_awaited = False
        self._errors: dict[str, Exception] = {}

    def submit(self, kind: str, job: Job) -> None:
        """Schedule `job`, and cancel any earlier one of the same kind."""
        with self.lock:
            self.cancel(kind)
            self._jobs[kind] = monotonic() + job.delay, job
            self._changed.notify_all()
            if job.is_long not in self._threads:
                self._threads.add(job.is_long)
                threading.Thread(target=self._run_jobs, args=[job.is_long], name="kernelviz", daemon=True).start()

    @contextmanager
    def applying(self, job: Job, redraws: bool = True) -> Iterator[None]:
        """Hold the lock while a job stores a result, and then redraw. A cancelled job ends here instead."""
        with self.lock:
            job.raise_if_cancelled()
            yield
            if redraws:
                self.redraw()
            self._changed.notify_all()

    def cancel(self, kind: str) -> bool:
        """Cancel the job of this kind, and return whether there was one."""
        with self.lock:
            self._errors.pop(kind, None)
            if kind not in self._jobs:
                return False
            _, job = self._jobs.pop(kind)
            job.is_cancelled = True
            return True

    def cancel_all(self) -> None:
        with self.lock:
            for kind in list(self._jobs):
                self.cancel(kind)

    def wait(self) -> None:
        """Let every job run without its delay, and raise the first error among them."""
        with self.lock:
            self._is_awaited = True
            try:
                self._changed.notify_all()
                while self._threads:
                    self._changed.wait(0.1)  # wakes often, so that Ctrl-C gets through on Windows
            finally:
                self._is_awaited = False
            errors = list(self._errors.values())
            self._errors = {}
        if errors:
            raise errors[0]

    def wait_until(self, is_done: Callable[[], bool], seconds: float) -> None:
        """Wait until `is_done()` or until no job is left, but for at most `seconds`."""
        with self.lock:
            self._changed.wait_for(lambda: is_done() or not self._threads, seconds)

    def _run_jobs(self, is_long: bool) -> None:
        while found := self._next_job(is_long):
            self._run(*found)

    def _next_job(self, is_long: bool) -> tuple[str, Job] | None:
        """Wait until one of this thread's jobs is due, and return it with its kind. Return None if there is none."""
        with self.lock:
            while waiting := [(due, kind) for kind, (due, job) in self._jobs.items() if job.is_long == is_long]:
                due, kind = min(waiting)
                if self._is_awaited or due <= monotonic():
                    return kind, self._jobs[kind][1]
                self._changed.wait(due - monotonic())
            self._threads.remove(is_long)
            self._changed.notify_all()
            return None

    def _on_progress(self, job: Job, fraction: float) -> None:
        # Waiting for the lock also pauses the simulation during an edit, which then has Python to itself.
        with self.lock:
            job.raise_if_cancelled()
            if job.on_progress:
                job.on_progress(fraction)

    def _run(self, kind: str, job: Job) -> None:
        try:
            with watched_by(partial(self._on_progress, job)):
                job.work(job)
            with self.applying(job, redraws=False):
                del self._jobs[kind]
        except Exception as error:
            # Even if showing the error fails, the thread must live on, or `wait` would never return.
            with suppress(Exception), self.applying(job, redraws=job.on_error is not None):
                del self._jobs[kind]
                self._errors[kind] = error
                if job.on_error:
                    job.on_error(error)
