"""The errors that kernelviz raises. Each message names the cause, the numbers and a way out."""

from __future__ import annotations

import difflib
import numbers
import os
import re
import traceback
from collections.abc import Iterable
from typing import Any, TypeGuard

_NOT_THE_USERS = re.compile(
    rf"^({re.escape(os.path.dirname(__file__) + os.sep)}|{re.escape(os.path.dirname(os.__file__))}|<frozen)|-packages"
)


def _place_of(frame: traceback.FrameSummary) -> str:
    is_cell = re.search(r"ipykernel_\d+|^<ipython-input", frame.filename)
    function = f", in {frame.name}" * (not frame.name.startswith(("<module", "<cell")))
    return f"{'Cell' if is_cell else frame.filename}, line {frame.lineno}{function}"


class KernelvizError(Exception):
    """The base of every error that kernelviz raises on purpose."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows this. The mistake is in the user's code, and our frames would bury the message."""
        frames: list[traceback.FrameSummary] = []
        error: BaseException | None = self
        while error:
            frames += traceback.extract_tb(error.__traceback__)
            error = error.__cause__
        own = [frame for frame in frames if not _NOT_THE_USERS.search(frame.filename)]
        lines = [f"{_place_of(frame)}:  {frame.line}" for frame in own]
        return [*lines, f"\x1b[1;31m{type(self).__name__}\x1b[0m: {self}", *getattr(self, "__notes__", ())]


class AlgorithmError(KernelvizError):
    """A tensor or an expression cannot be described as written."""


class ScheduleError(KernelvizError):
    """A schedule step is malformed, or would change the result."""


class LaunchError(KernelvizError):
    """A launch does not fit the device's limits."""


class SourceError(KernelvizError):
    """CUDA source cannot be read or compiled."""


class ArgumentError(KernelvizError):
    """An argument has the wrong count, type, shape or value."""


class SimulationLimitError(LaunchError):
    """A launch is legal on a GPU, but too large to simulate."""


class KernelFault(KernelvizError):
    """A kernel misbehaved. From the simulator, `findings` and `trace` hold the evidence."""

    def __init__(self, message: str, findings: Iterable[Any] = (), trace: Any = None) -> None:
        super().__init__(message)
        self.findings = list(findings)
        self.trace = trace

    def __reduce__(self) -> tuple[Any, ...]:
        # The trace holds whole arrays, so it stays in the process that made it.
        return type(self), (str(self), self.findings)


class WrongResultError(KernelFault):
    """A kernel's output differs from its reference."""


class NoGPUError(KernelvizError):
    """The call needs a GPU, and none can be used here."""


class ResultsFileError(KernelvizError):
    """A file of stored times cannot be read."""


def error_text(error: BaseException) -> str:
    """The message, with the error's type unless it is one of ours."""
    return str(error) if isinstance(error, KernelvizError) else f"{type(error).__name__}: {error}"


def suggest(name: object, known: Iterable[str], plural: str) -> str:
    """The end of an "unknown name" message: the nearest names, then all of them."""
    names = list(known)
    by_lowercase = {candidate.lower(): candidate for candidate in names}
    close = difflib.get_close_matches(str(name).lower(), by_lowercase, n=3, cutoff=0.5)
    guess = f"Did you mean {' or '.join(repr(by_lowercase[c]) for c in close)}? " if close else ""
    return f"{guess}The {plural} are: {', '.join(names) or 'none'}."


def whole_number(value: object, what: str, error: type[KernelvizError], least: int | None = 1) -> int:
    """`value` as a Python int, given as any integer type."""
    if getattr(value, "shape", None) == () and hasattr(value, "item"):  # a NumPy scalar, or an array of no dimensions
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise error(f"{what} must be an integer, not {value!r} ({type(value).__name__}).")
    if least is not None and int(value) < least:
        raise error(f"{what} must be at least {least}, not {value}.")
    return int(value)


def is_sequence(value: object) -> TypeGuard[Iterable[Any]]:
    """Whether it holds several values, as a list, a range or an array does. Text and NumPy's 0-d arrays do not."""
    return isinstance(value, Iterable) and not isinstance(value, str) and getattr(value, "shape", None) != ()


def position_in(value: object, count: int, what: str) -> int:
    """`value` as a position among `count` things. Negatives count from the end."""
    position = whole_number(value, what, ArgumentError, None)
    if not -count <= position < count:
        raise ArgumentError(f"{what}={position} does not exist: choose from 0 to {count - 1}.")
    return position % count


def counted(count: int, noun: str) -> str:
    """'1 block' or '1,024 blocks'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
