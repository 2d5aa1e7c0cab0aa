"""The errors that kernelviz raises. Each message names the cause, the numbers and a way out."""

from __future__ import annotations

import difflib
import numbers
import os
import re
import traceback
from collections.abc import Iterable
from typing import Any, TypeGuard

_LIBRARY_FILE = re.compile(
    rf"^({re.escape(os.path.dirname(__file__) + os.sep)}|{re.escape(os.path.dirname(os.__file__))}|<frozen)|-packages"
)


def _location_of(frame: traceback.FrameSummary) -> str:
    is_cell = re.search(r"ipykernel_\d+|^<ipython-input", frame.filename)
    is_top_level = frame.name.startswith(("<module", "<cell"))
    function = "" if is_top_level else f", in {frame.name}"
    return f"{'Cell' if is_cell else frame.filename}, line {frame.lineno}{function}"


class KernelvizError(Exception):
    """The base class of every error that kernelviz raises on purpose.

    Example:
        >>> try:
        ...     kv.placeholder(0)
        ... except kv.KernelvizError as error:
        ...     print(error)
        Each extent of shape 0 must be at least 1, not 0.
    """

    def _render_traceback_(self) -> list[str]:
        """Return the traceback for IPython to show. It has only the user's frames, since ours would bury the error."""
        frames: list[traceback.FrameSummary] = []
        error: BaseException | None = self
        while error:
            frames += traceback.extract_tb(error.__traceback__)
            error = error.__cause__
        own = [frame for frame in frames if not _LIBRARY_FILE.search(frame.filename)]
        lines = [f"{_location_of(frame)}:  {frame.line}" for frame in own]
        return [*lines, f"\x1b[1;31m{type(self).__name__}\x1b[0m: {self}", *getattr(self, "__notes__", ())]


class AlgorithmError(KernelvizError):
    """Raised when a tensor, an expression or a script is invalid as written.

    Example:
        >>> A = kv.placeholder(4, name="A")
        >>> A[1:3]
        Traceback (most recent call last):
        kernelviz.errors.AlgorithmError: A cannot be sliced. Give each dimension an index, as in A[i, k].
    """


class ScheduleError(KernelvizError):
    """Raised when a schedule step is malformed, or would change the kernel's result.

    Example:
        >>> kv.Schedule(kv.compute(8, lambda i: i)).split("j", 4)  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        kernelviz.errors.ScheduleError: ...'j'...
    """


class LaunchError(KernelvizError):
    """Raised when a launch exceeds the device's limits, or needs a feature that the device lacks.

    Example:
        >>> kv.Schedule(kv.compute(2048, lambda i: i)).bind("i", "threadIdx.x").build()  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        kernelviz.errors.LaunchError: ...2048...
    """


class SourceError(KernelvizError):
    """Raised when CUDA source cannot be read or compiled.

    Example:
        >>> kv.from_cuda("int x;", grid=1, block=1)  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        kernelviz.errors.SourceError: ...__global__...
    """


class ArgumentError(KernelvizError):
    """Raised when a call has the wrong number of arguments, or one of the wrong type, shape or value.

    Example:
        >>> A = kv.placeholder(4, name="A")
        >>> kernel = kv.Schedule(kv.compute(4, lambda i: A[i])).build()
        >>> kernel.simulate(np.zeros(3, np.float32))  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        kernelviz.errors.ArgumentError: ...(4,)...
    """


class SimulationLimitError(LaunchError):
    """Raised when a launch is legal on a GPU, but too large for the simulator or otherwise beyond it.

    Example:
        >>> schedule = kv.Schedule(kv.compute(2**30, lambda i: i)).bind("i", "blockIdx.x")
        >>> schedule.build().simulate(blocks="all")  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        kernelviz.errors.SimulationLimitError: ...
    """


class KernelFault(KernelvizError):
    """Raised when a kernel has a bug, such as a data race or an out-of-bounds access.

    Args:
        message: What went wrong.
        findings: The simulator's findings, kept in the attribute `findings`.
        trace: The simulation's `Trace`, or None, kept in the attribute `trace`.

    Example:
        >>> @kv.script
        ... def shift(Y: kv.array(4)):
        ...     for t in kv.thread_binding(4, "threadIdx.x"):
        ...         Y[t + 1] = 0
        >>> try:
        ...     shift.simulate()
        ... except kv.KernelFault as fault:
        ...     print(fault.findings[0].kind)
        out-of-bounds
    """

    def __init__(self, message: str, findings: Iterable[Any] = (), trace: Any = None) -> None:
        super().__init__(message)
        self.findings = list(findings)
        self.trace = trace

    def __reduce__(self) -> tuple[Any, ...]:
        # The trace holds whole arrays, so it stays in the process that made it.
        return type(self), (str(self), self.findings)


class WrongResultError(KernelFault):
    """Raised when a kernel's output differs from its reference.

    Example:
        >>> kernel = kv.Schedule(kv.compute(4, lambda i: i)).build()
        >>> kernel.with_args(reference=lambda: np.zeros(4, np.int32)).check()  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        kernelviz.errors.WrongResultError: ...
    """


class NoGPUError(KernelvizError):
    """Raised when a call needs a GPU, and this machine has none that can be used.

    Example:
        >>> kv.examples.transpose(n=64).build().time()  # doctest: +SKIP
        Traceback (most recent call last):
        kernelviz.errors.NoGPUError: ...
    """


class ResultsFileError(KernelvizError):
    """Raised when a file of stored times cannot be read.

    Example:
        >>> kv.read_results("no-such-file.csv")  # doctest: +ELLIPSIS
        Traceback (most recent call last):
        kernelviz.errors.ResultsFileError: ...no-such-file.csv...
    """


def error_text(error: BaseException) -> str:
    """Return an error's message, prefixed with its type unless it is a KernelvizError."""
    return str(error) if isinstance(error, KernelvizError) else f"{type(error).__name__}: {error}"


def suggest(name: object, known: Iterable[str], plural: str) -> str:
    """Return the end of an "unknown name" message, which suggests the nearest names and then lists them all."""
    names = list(known)
    by_lowercase = {candidate.lower(): candidate for candidate in names}
    close = difflib.get_close_matches(str(name).lower(), by_lowercase, n=3, cutoff=0.5)
    guess = f"Did you mean {' or '.join(repr(by_lowercase[c]) for c in close)}? " if close else ""
    return f"{guess}The {plural} are: {', '.join(names) or 'none'}."


def whole_number(value: object, what: str, error: type[KernelvizError], least: int | None = 1) -> int:
    """Return `value` as a Python int. Raise `error`, naming `what`, if it is not an integer or is below `least`."""
    if getattr(value, "shape", None) == () and hasattr(value, "item"):  # a NumPy scalar, or an array of no dimensions
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise error(f"{what} must be an integer, not {value!r} ({type(value).__name__}).")
    if least is not None and int(value) < least:
        raise error(f"{what} must be at least {least}, not {value}.")
    return int(value)


def is_sequence(value: object) -> TypeGuard[Iterable[Any]]:
    """Return whether `value` holds several values, as a list or an array does. Strings and 0-d arrays do not."""
    return isinstance(value, Iterable) and not isinstance(value, str) and getattr(value, "shape", None) != ()


def position_in(value: object, count: int, what: str) -> int:
    """Return `value` as a position among `count` items, where negatives count from the end, or raise ArgumentError."""
    position = whole_number(value, what, ArgumentError, None)
    if not -count <= position < count:
        raise ArgumentError(f"{what}={position} does not exist: choose from 0 to {count - 1}.")
    return position % count


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 block" or "1,024 blocks"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
