"""A lock on a GPU, shared by the threads, processes and users of one machine."""

from __future__ import annotations

import functools
import logging
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from kernelviz.errors import LaunchError
from kernelviz.gpu.device import Gpu

if TYPE_CHECKING:
    from filelock import BaseFileLock

FOLDER_VARIABLE = "KERNELVIZ_LOCK_DIR"
_QUIET_SECONDS = 30
_POLL_SECONDS = 0.005


@contextmanager
def exclusively(gpu: Gpu) -> Iterator[None]:
    """Keep other kernelviz work off `gpu` in the `with` block. The lock is reentrant, and ends with its process."""
    path = _folder() / f"gpu-{gpu.uuid}.lock"
    lock = _lock_at(path)
    try:
        with suppress(FileExistsError):
            path.parent.mkdir(parents=True)
            path.parent.chmod(0o777)  # every user of the GPU must be able to take its lock
        try:
            lock.acquire(timeout=_QUIET_SECONDS, poll_interval=_POLL_SECONDS)
        except TimeoutError:
            logging.getLogger("kernelviz").warning("Waiting for %s: other work holds %s.", gpu.name, path)
            lock.acquire(poll_interval=_POLL_SECONDS)
    except OSError as error:
        raise LaunchError(
            f"Cannot take {path}, the lock that keeps timings on {gpu.name} apart: {error}. Set {FOLDER_VARIABLE} "
            "to a folder, without the sticky bit, that all users of this GPU can write to."
        ) from error
    try:
        yield
    finally:
        lock.release()


def _folder() -> Path:
    if chosen := os.environ.get(FOLDER_VARIABLE):
        return Path(chosen)
    # The default temporary folder is often private to each user.
    common = os.environ.get("PROGRAMDATA", tempfile.gettempdir()) if os.name == "nt" else "/tmp"
    return Path(common) / "kernelviz-locks"


@functools.cache  # the lock is reentrant only through one object
def _lock_at(path: Path) -> BaseFileLock:
    from filelock import FileLock  # slow to import

    return FileLock(path, mode=0o666)
