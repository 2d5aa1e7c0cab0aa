"""How much work a simulation is, and how a caller follows or stops it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Work is counted, not timed, so that limits fall the same way on every machine.
# A step is one NumPy operation on a small array: about a microsecond.
ACCESS_STEPS = 12
RACE_CHECK_STEPS = 48
MAX_WORK = 600_000_000  # in one launch
# Where a batch's steps are not known before it runs, a loop may be endless. So it is given up sooner.
MAX_BATCH_STEPS = 20_000_000
MAX_BATCH_WORK = 150_000_000
MAX_LOST_ACCESSES = 10_000  # in one batch
BATCH_THREADS = 2**16  # NumPy's cost for each call is small beside its cost for this many lanes

Watcher = Callable[[float], None]  # is told the share that is done, and may raise to stop

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


def work(steps: float, threads: int) -> float:
    """The cost of `steps` on a batch of `threads`."""
    return steps * (1 + threads / 1500)


@contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    """Have `watcher` follow the simulations in this block, unless one already does."""
    token = _watcher.set(_watcher.get() or watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def report_progress(share: float) -> None:
    if watcher := _watcher.get():
        watcher(share)
