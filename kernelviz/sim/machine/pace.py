"""Control of a running simulation: its limits on work, its reports of progress, and its restarts."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, NamedTuple

# Work is counted, not timed, so that limits are reached at the same point on every computer.
# A step is one NumPy operation on a small array: about a microsecond.
ACCESS_STEPS = 12
RACE_CHECK_STEPS = 48
MAX_WORK = 600_000_000  # in one launch
# If a batch's steps are not known before it runs, a loop may be endless, so these lower limits apply.
MAX_BATCH_STEPS = 20_000_000
MAX_BATCH_WORK = 150_000_000
MAX_LOST_ACCESSES = 10_000  # accesses in one batch that are out of bounds for every thread
BATCH_THREADS = 2**16  # NumPy's cost for each call is small beside its cost for this many lanes

Watcher = Callable[[float], None]  # takes the fraction that is done, and may raise to stop the simulation

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


class Need(NamedTuple):
    """A costly way to simulate that the array or the launch called `name` requires.

    Few kernels need one, so each is off until a run discovers the need and raises `StartAgain`.
    """

    what: Literal["record loads", "keep every access", "run all blocks at once", "run few blocks at once"]
    name: str


class StartAgain(Exception):
    """Raised to restart the simulation, with this exception's argument added to its `Options.needs`."""


def work(steps: float, threads: int) -> float:
    """Return the cost of `steps` on a batch of `threads` threads."""
    return steps * (1 + threads / 1500)


@contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    """Report the progress of the simulations in this `with` block to `watcher`, unless an outer block has one."""
    token = _watcher.set(_watcher.get() or watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def report_progress(share: float) -> None:
    if watcher := _watcher.get():
        watcher(share)
