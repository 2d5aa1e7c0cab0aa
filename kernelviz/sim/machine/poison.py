"""Undefined values. They spread through arithmetic, and become a finding only when a kernel's result depends on one."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, cast, final

import numpy as np
import numpy.typing as npt

from kernelviz.sim.machine.findings import Kind
from kernelviz.sim.machine.lanes import Lanes, Mask, both, uniform, where
from kernelviz.sim.machine.widened import Widened, moved

_THREAD_BITS = 10
_ELEMENT_BITS = 32

# The origin of a value from a load that has a finding. Nothing computed from that value needs another.
ALREADY_REPORTED = uniform(1)
_DEFINED = uniform(0)


@final
@dataclass(frozen=True, slots=True)
class Poisoned:
    """A value that is undefined in the lanes whose `origin` is not 0.

    If only some bytes of a word are undefined, `bits` is a mask of them. None means that the whole word is.
    """

    value: Lanes
    origin: Lanes
    bits: Lanes | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.value.dtype

    def view(self, dtype: npt.DTypeLike) -> Poisoned:
        return Poisoned(self.value.view(dtype), self.origin, self.bits)

    def astype(self, dtype: npt.DTypeLike) -> RegisterValue:
        return apply(lambda value: value.astype(dtype), self)


RegisterValue: TypeAlias = Lanes | Poisoned  # what a register or a variable holds


@dataclass(frozen=True)
class Cause:
    """A line of the kernel that produces undefined values."""

    kind: Kind
    line: int
    buffer: str | None  # None for a shuffle, or a variable whose name is not known
    is_array: bool = True


class Origins:
    """The numbering of causes. An origin packs a cause, an element and a thread into one integer for a lane."""

    def __init__(self) -> None:
        self._numbers: dict[Cause, int] = {}

    def pack(self, cause: Cause, element: Lanes, thread: Lanes) -> Lanes:
        number = np.int64(self._numbers.setdefault(cause, len(self._numbers) + 1))
        return cast(Lanes, ((number << _ELEMENT_BITS) + element << _THREAD_BITS) + thread)

    def unpack(self, origin: int) -> tuple[Cause, int, int]:
        rest, thread = divmod(origin, 1 << _THREAD_BITS)
        number, element = divmod(rest, 1 << _ELEMENT_BITS)
        return list(self._numbers)[number - 1], element, thread


def plain(value: RegisterValue) -> Lanes:
    """Return the data of `value`, ignoring whether it is undefined."""
    return value.value if type(value) is Poisoned else value


def bits_of(value: RegisterValue) -> Lanes:
    """Return the data of `value`, viewed as unsigned integers of its size."""
    return plain(value).view(f"u{value.dtype.itemsize}")


def origin_of(value: RegisterValue) -> Lanes:
    """Return the origin of `value` in each lane, which is 0 where it is defined."""
    return value.origin if type(value) is Poisoned else _DEFINED


def undefined_bits(value: RegisterValue) -> Lanes:
    """Return the bits of `value` that are undefined in each lane, as unsigned integers of its size."""
    none = uniform(0, f"u{value.dtype.itemsize}")
    if type(value) is not Poisoned:
        return none
    return cast(Lanes, where(value.origin != 0, ~none if value.bits is None else value.bits, none))


def poisoned(value: RegisterValue, origin: Lanes, mask: Mask = None) -> RegisterValue:
    """Return `value`, made undefined where `origin` is not 0. It stays plain if no thread in `mask` is affected."""
    bits = None
    if type(value) is Poisoned and value.bits is not None:
        bits = where(origin != 0, ~value.bits.dtype.type(0), value.bits)
    origin = np.maximum(origin, origin_of(value))
    return Poisoned(plain(value), origin, bits) if both(mask, origin != 0).any() else plain(value)


def partly_poisoned(value: Lanes, origin: Lanes, bits: Lanes, mask: Mask = None) -> RegisterValue:
    """Return the plain `value` with only `bits` made undefined."""
    origin = where(bits != 0, origin, 0)
    if not both(mask, origin != 0).any():
        return value
    return Poisoned(value, origin, bits if ((bits != 0) & (~bits != 0)).any() else None)


def without_bits(value: RegisterValue, defined: Lanes) -> RegisterValue:
    """Return `value` with the bits in `defined` no longer undefined."""
    if type(value) is not Poisoned:
        return value
    return partly_poisoned(value.value, value.origin, undefined_bits(value) & ~defined)


def apply(function: Callable[..., Lanes], *args: RegisterValue) -> RegisterValue:
    """Return `function(*args)`, undefined in each lane where an undefined argument can change the result."""
    undefined = [arg for arg in args if type(arg) is Poisoned]
    if not undefined:
        return function(*args)
    result = function(*map(plain, args))
    origin = functools.reduce(np.maximum, (arg.origin for arg in undefined))
    if any(arg.bits is not None for arg in undefined):
        return _apply_to_parts(function, args, result, origin)
    if function is operator.and_ or (function is operator.or_ and result.dtype.kind == "b"):
        for arg in args:  # a defined False decides an `and`, and a defined True decides an `or`
            decides = plain(arg) == (function is operator.or_)
            origin = where(decides & (origin_of(arg) == 0), 0, origin)
        return poisoned(result, origin)
    return Poisoned(result, origin)


def _apply_to_parts(
    function: Callable[..., Lanes], args: tuple[RegisterValue, ...], result: Lanes, origin: Lanes
) -> RegisterValue:
    """Return `result`, undefined in the bytes that change when the undefined bytes of `args` are varied."""
    unsigned = np.dtype(f"u{result.dtype.itemsize}")
    unset = [undefined_bits(arg) for arg in args]
    changed = unsigned.type(0)
    for pattern in (0x00, 0xFF, 0x5A):
        filled = [
            (arg.value.view(bits.dtype) & ~bits | bits & ~bits.dtype.type(0) // 255 * pattern).view(arg.dtype)
            if type(arg) is Poisoned
            else arg
            for arg, bits in zip(args, unset, strict=True)
        ]
        changed = changed | function(*filled).view(unsigned) ^ result.view(unsigned)
    whole = functools.reduce(operator.or_, (~bits == 0 for bits in unset))
    bits = unsigned.type(0)
    for byte in (unsigned.type(0xFF << 8 * n) for n in range(unsigned.itemsize)):
        bits = bits | where(whole | (changed & byte != 0), byte, unsigned.type(0))
    return partly_poisoned(result, origin, bits)


def joined(parts: Sequence[RegisterValue]) -> RegisterValue:
    """Return one unsigned word made of equal parts, lowest first. Only the bytes of undefined parts are undefined."""
    size = parts[0].dtype.itemsize
    part_type = np.dtype(f"u{size}")
    word = np.dtype(f"u{size * len(parts)}")

    def join(*pieces: Lanes) -> Lanes:
        shifted = (piece.view(part_type).astype(word) << word.type(8 * size * n) for n, piece in enumerate(pieces))
        return cast(Lanes, functools.reduce(operator.or_, shifted))

    value = moved(join, *map(plain, parts))
    if not any(type(part) is Poisoned for part in parts):
        return value
    return partly_poisoned(
        value, functools.reduce(np.maximum, map(origin_of, parts)), join(*map(undefined_bits, parts))
    )


def part_of(word: RegisterValue, number: int, part: np.dtype[Any]) -> RegisterValue:
    """Return part `number` of a word, counted from the lowest. `part` is the unsigned type of each part."""
    take = functools.partial(moved, lambda bits: (bits >> 8 * part.itemsize * number).astype(part))
    return apply(take, word.view(f"u{word.dtype.itemsize}"))


def select(condition: RegisterValue | None, if_true: RegisterValue, if_false: RegisterValue) -> RegisterValue:
    """Return `np.where` of the arguments, undefined only where the condition or the chosen side is undefined.

    The condition may be a mask, so None chooses `if_true` for every thread.
    """
    if condition is None:
        return if_true
    chosen = plain(condition)
    if not chosen.ndim:
        result = if_true if chosen else if_false
    elif type(if_true) is Widened or type(if_false) is Widened:
        return moved(lambda yes, no: where(chosen, yes, no), plain(if_true), plain(if_false))
    else:
        result = np.where(chosen, plain(if_true), plain(if_false))
        if type(if_true) is Poisoned or type(if_false) is Poisoned:
            origin = np.where(chosen, origin_of(if_true), origin_of(if_false))
            if any(type(side) is Poisoned and side.bits is not None for side in (if_true, if_false)):
                bits = np.where(chosen, undefined_bits(if_true), undefined_bits(if_false))
                result = partly_poisoned(result, origin, bits)
            else:
                result = poisoned(result, origin)
    return poisoned(result, condition.origin) if type(condition) is Poisoned else result
