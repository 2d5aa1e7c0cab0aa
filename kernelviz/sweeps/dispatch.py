"""Run work in this process or on an executor, and deliver each result as soon as it is known."""

from __future__ import annotations

import io
import pickle
import uuid
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ThreadPoolExecutor, wait
from dataclasses import fields
from typing import Any, Generic, NamedTuple, Self, TypeVar

from kernelviz.errors import ArgumentError, error_text
from kernelviz.sim.machine.sources import SeededRandom

T = TypeVar("T")

# Enough to keep any likely number of GPUs busy, but not so much that kernels with large arrays fill the memory.
_MOST_WAITING = 64
_MOST_WAITING_BYTES = 2**29
_POLL_SECONDS = 0.2  # on Windows, Ctrl-C does not end a longer wait


def check_executor(executor: object) -> None:
    if executor is not None and not isinstance(executor, Executor):
        hint = " For Dask, pass client.get_executor()." if hasattr(executor, "get_executor") else ""
        raise ArgumentError(f"executor= takes a concurrent.futures.Executor, not {type(executor).__name__}.{hint}")


def submit(executor: Executor, work: Callable[[], T]) -> tuple[Future[T], int]:
    """Send `work` to an executor. Return its future, and the number of bytes that were sent."""
    if isinstance(executor, ThreadPoolExecutor):
        return executor.submit(work), 0
    try:
        pickled = _pickled(work)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise ArgumentError(
            f"This cannot be sent to a worker ({error_text(error)}). A reference, a baseline or a launch shape must "
            "not use an open file, a lock, a widget or the like."
        ) from error
    # The unique argument stops Dask from answering a repeated call from its cache, with an old time.
    return executor.submit(_unpickle_and_call, pickled, uuid.uuid4().int), len(pickled)


def _pickled(work: Callable[[], Any]) -> bytes:
    """Return `work` as bytes. A process pool's own pickler refuses lambdas, of which a kernel may hold several."""
    import cloudpickle

    class WorkPickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if type(value) is SeededRandom:  # leave out its cached values, which may be megabytes
                return SeededRandom, tuple(getattr(value, field.name) for field in fields(value))
            return super().reducer_override(value)

    buffer = io.BytesIO()
    WorkPickler(buffer).dump(work)
    return buffer.getvalue()


def _unpickle_and_call(pickled: bytes, _unique: int) -> Any:
    return pickle.loads(pickled)()


class _SentWork(NamedTuple):
    on_result: Callable[[Any], None]
    on_error: Callable[[BaseException], None]
    nbytes: int


class Dispatcher(Generic[T]):
    """A context manager that runs work, and calls back with each result on the caller's own thread.

    Leaving it waits for the remaining work. After an exception, or once `should_stop` returns True, it delivers only
    the results that have arrived, and cancels the rest.
    """

    def __init__(self, executor: Executor | None, should_stop: Callable[[], bool]) -> None:
        self._executor = executor
        self._should_stop = should_stop
        self._waiting: dict[Future[T], _SentWork] = {}

    def __enter__(self) -> Self:
        return self

    def start(
        self, work: Callable[[], T], on_result: Callable[[T], None], on_error: Callable[[BaseException], None]
    ) -> None:
        """Run or send `work`. `on_error` is called if it cannot be sent, or if the executor reports an error."""
        if self._executor is None:
            on_result(work())
            return
        try:
            future, nbytes = submit(self._executor, work)
        except ArgumentError as error:
            on_error(error)
            return
        self._waiting[future] = _SentWork(on_result, on_error, nbytes)
        self._deliver_finished()
        self._wait_while(self._is_full)

    def __exit__(self, error_type: object, *_: object) -> None:
        try:
            if error_type is None:
                self._wait_while(lambda: bool(self._waiting))
        finally:
            for future in self._waiting:
                future.cancel()
            for future, callbacks in self._waiting.items():
                if future.done() and not future.cancelled() and future.exception() is None:
                    callbacks.on_result(future.result())

    def _is_full(self) -> bool:
        nbytes = sum(work.nbytes for work in self._waiting.values())
        return len(self._waiting) >= _MOST_WAITING or nbytes > _MOST_WAITING_BYTES

    def _wait_while(self, condition: Callable[[], bool]) -> None:
        while condition() and not self._should_stop():
            wait(self._waiting, _POLL_SECONDS, FIRST_COMPLETED)
            self._deliver_finished()

    def _deliver_finished(self) -> None:
        for future in [future for future in self._waiting if future.done()]:
            callbacks = self._waiting.pop(future)
            if future.cancelled():
                raise BrokenExecutor("The executor cancelled the sweep's work, as it does when it is shut down.")
            error = future.exception()
            if error is None:
                callbacks.on_result(future.result())
            elif isinstance(error, BrokenExecutor) or not isinstance(error, Exception):
                raise error
            else:
                callbacks.on_error(error)
