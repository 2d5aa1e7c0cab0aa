"""Undefined values. They spread through arithmetic, and are a finding only when they come to matter."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelviz.sim.findings import Kind
from kernelviz.sim.lanes import Lanes, Mask, both

_THREAD_BITS, _ELEMENT_BITS = 10, 32


@dataclass(frozen=True, slots=True)
class Poisoned:
    """A value that is undefined in the lanes whose `origin` is not 0."""

    value: Lanes
    origin: Lanes

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.value.dtype  # type: ignore[no-any-return]

    def view(self, dtype: np.dtype[Any]) -> Poisoned:
        return Poisoned(self.value.view(dtype), self.origin)

    def astype(self, dtype: np.dtype[Any]) -> Poisoned:
        return Poisoned(self.value.astype(dtype), self.origin)


@dataclass(frozen=True)
class Cause:
    """A place that gives undefined values."""

    kind: Kind
    line: int
    buffer: str | None  # None for a shuffle, or a variable whose name is not known
    is_array: bool = True


class Origins:
    """Packs a cause, an element and a thread into one integer, so that a lane can carry them along."""

    def __init__(self) -> None:
        self._numbers: dict[Cause, int] = {}

    def pack(self, cause: Cause, element: Lanes, thread: Lanes) -> Lanes:
        number = np.int64(self._numbers.setdefault(cause, len(self._numbers) + 1))
        return ((number << _ELEMENT_BITS) + element << _THREAD_BITS) + thread

    def unpack(self, origin: int) -> tuple[Cause, int, int]:
        rest, thread = divmod(origin, 1 << _THREAD_BITS)
        number, element = divmod(rest, 1 << _ELEMENT_BITS)
        return list(self._numbers)[number - 1], element, thread


def plain(value: Lanes) -> Lanes:
    return value.value if type(value) is Poisoned else value


def origin_of(value: Lanes) -> Lanes:
    return value.origin if type(value) is Poisoned else np.int64(0)


def poisoned(value: Lanes, origin: Lanes, mask: Mask = None) -> Lanes:
    """`value`, undefined where `origin` says so. It stays plain if no thread in `mask` is affected."""
    origin = np.maximum(origin, origin_of(value))
    return Poisoned(plain(value), origin) if both(mask, origin != 0).any() else plain(value)


def apply(function: Callable[..., Lanes], *args: Lanes) -> Lanes:
    """`function(*args)`, undefined wherever an argument is."""
    origins = [arg.origin for arg in args if type(arg) is Poisoned]
    if not origins:
        return function(*args)
    return Poisoned(function(*map(plain, args)), functools.reduce(np.maximum, origins))


def select(condition: Lanes, if_true: Lanes, if_false: Lanes) -> Lanes:
    """`np.where`, undefined only where the condition or the chosen side is."""
    chosen = plain(condition)
    if not chosen.ndim:
        result = if_true if chosen else if_false
    else:
        result = np.where(chosen, plain(if_true), plain(if_false))
        if type(if_true) is Poisoned or type(if_false) is Poisoned:
            result = poisoned(result, np.where(chosen, origin_of(if_true), origin_of(if_false)))
    return poisoned(result, condition.origin) if type(condition) is Poisoned else result
