"""Run work here or on an executor, and hand over each result as soon as it is known."""

from __future__ import annotations

import io
import pickle
import uuid
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, ThreadPoolExecutor, wait
from dataclasses import fields
from typing import Any, Generic, NamedTuple, TypeVar

from kernelviz.errors import ArgumentError, error_text
from kernelviz.sim.machine.sources import SeededRandom

T = TypeVar("T")

# More than any likely number of GPUs, while kernels that carry large arrays do not all wait in memory.
_MOST_WAITING = 64
_MOST_WAITING_BYTES = 2**29
_POLL_SECONDS = 0.2  # on Windows, Ctrl-C does not end a longer wait


def check_executor(executor: object) -> None:
    if executor is not None and not isinstance(executor, Executor):
        hint = " For Dask, pass client.get_executor()." if hasattr(executor, "get_executor") else ""
        raise ArgumentError(f"executor= takes a concurrent.futures.Executor, not {type(executor).__name__}.{hint}")


def submit(executor: Executor, work: Callable[[], T]) -> tuple[Future[T], int]:
    """The future, and how many bytes were sent."""
    if isinstance(executor, ThreadPoolExecutor):
        return executor.submit(work), 0
    try:
        packed = _packed(work)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise ArgumentError(
            f"This cannot be sent to a worker ({error_text(error)}). A reference, a baseline or a launch shape must "
            "not use an open file, a lock, a widget or the like."
        ) from error
    # Dask would answer a repeated call from its memory, and an old time would pass for a new one.
    return executor.submit(_unpack_and_call, packed, uuid.uuid4().int), len(packed)


def _packed(work: Callable[[], Any]) -> bytes:
    """A process pool's own pickling refuses lambdas, and a kernel may hold several."""
    import cloudpickle

    class Packer(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if type(value) is SeededRandom:  # without the megabytes that it may have generated and kept
                return SeededRandom, tuple(getattr(value, field.name) for field in fields(value))
            return super().reducer_override(value)

    Packer(buffer := io.BytesIO()).dump(work)
    return buffer.getvalue()


def _unpack_and_call(packed: bytes, _unique: int) -> Any:
    return pickle.loads(packed)()


class _Waiting(NamedTuple):
    on_result: Callable[[Any], None]
    on_loss: Callable[[BaseException], None]
    nbytes: int


class Dispatcher(Generic[T]):
    """Callbacks run on the caller's thread, inside these methods."""

    def __init__(self, executor: Executor | None, is_over: Callable[[], bool]) -> None:
        self._executor = executor
        self._is_over = is_over
        self._waiting: dict[Future[T], _Waiting] = {}

    def start(
        self, work: Callable[[], T], on_result: Callable[[T], None], on_loss: Callable[[BaseException], None]
    ) -> None:
        """`on_loss` is for work that could not be sent, or that the executor gave up on."""
        if self._executor is None:
            on_result(work())
            return
        try:
            future, nbytes = submit(self._executor, work)
        except ArgumentError as error:
            on_loss(error)
            return
        self._waiting[future] = _Waiting(on_result, on_loss, nbytes)
        self._hand_over_finished()
        self._wait_while(
            lambda: (
                len(self._waiting) >= _MOST_WAITING
                or sum(waiting.nbytes for waiting in self._waiting.values()) > _MOST_WAITING_BYTES
            )
        )

    def finish(self) -> None:
        self._wait_while(lambda: bool(self._waiting))

    def abandon(self) -> None:
        """Hand over the results that have arrived, and cancel the rest."""
        waiting = self._waiting
        self._waiting = {}
        for future in waiting:
            future.cancel()
        for future, callbacks in waiting.items():
            if future.done() and not future.cancelled() and future.exception() is None:
                callbacks.on_result(future.result())

    def _wait_while(self, condition: Callable[[], bool]) -> None:
        while condition() and not self._is_over():
            wait(self._waiting, _POLL_SECONDS, FIRST_COMPLETED)
            self._hand_over_finished()

    def _hand_over_finished(self) -> None:
        for future in [future for future in self._waiting if future.done()]:
            callbacks = self._waiting.pop(future)
            if future.cancelled():
                raise BrokenExecutor("The executor cancelled the sweep's work, as it does when it is shut down.")
            if (error := future.exception()) is None:
                callbacks.on_result(future.result())
            elif isinstance(error, BrokenExecutor) or not isinstance(error, Exception):
                raise error
            else:
                callbacks.on_loss(error)
