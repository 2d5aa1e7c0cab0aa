"""Local memory: the variables and arrays that each thread has its own copy of."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from kernelviz.sim.machine import poison
from kernelviz.sim.machine.lanes import Array, Lanes, Mask, MaskOrEmpty, both, narrowed, uniform
from kernelviz.sim.machine.machine import Machine
from kernelviz.sim.machine.pace import ACCESS_STEPS
from kernelviz.sim.machine.poison import Cause, Poisoned, RegisterValue

_BYTE = np.dtype(np.uint8)


class LocalBuffer:
    """A variable or an array that each thread has its own copy of.

    It keeps each stored value unchanged, by byte offset, so that a value that threads share is not broadcast. Alignment
    is counted from `phase` bytes before its start, and `padding` marks the bytes that may stay unset.
    """

    def __init__(
        self, machine: Machine, name: str, nbytes: int, element_size: int, phase: int = 0, padding: Array | None = None
    ) -> None:
        self._phase = phase
        self._padding = padding
        self._machine = machine
        self.name = name
        self.nbytes = nbytes
        self.element_size = element_size
        self._cells: dict[int, RegisterValue] = {}
        self._sizes: set[int] = set()

    def load(self, offset: RegisterValue, dtype: np.dtype[Any], mask: Mask, line: int) -> RegisterValue:
        if isinstance(offset, np.integer):
            return self.load_at(int(offset), dtype, mask, line)
        result = None
        for start, threads in self._starts(offset, mask, line):
            value = self.load_at(start, dtype, threads, line)
            result = value if result is None else poison.select(threads, value, result)
        if result is None:
            return self._machine.from_faulty_load(dtype)
        return poison.poisoned(result, offset.origin) if type(offset) is Poisoned else result

    def store(
        self, offset: RegisterValue, value: RegisterValue, mask: Mask, line: int, *, is_everyone: bool = False
    ) -> None:
        """Store `value` at each thread's byte `offset`.

        `is_everyone` says that no thread outside `mask` can see the buffer, so that none needs the old value.
        """
        if isinstance(offset, np.integer):
            self.store_at(int(offset), value, mask, line, is_everyone=is_everyone)
            return
        for start, threads in self._starts(offset, mask, line):
            self.store_at(start, value, threads, line, is_everyone=is_everyone and threads is mask)

    def load_at(self, start: int, dtype: np.dtype[Any], mask: Mask, line: int) -> RegisterValue:
        """Return the value at byte `start`, an offset that all the threads share."""
        value = self._cells.get(start)
        if value is None or value.dtype is not dtype:
            if not self._is_inside(start, dtype.itemsize, "load", mask, line):
                return self._machine.from_faulty_load(dtype)
            value = self._get(start, dtype, line)
        return value.value if type(value) is Poisoned and not both(mask, value.origin != 0).any() else value

    def store_at(self, start: int, value: RegisterValue, mask: Mask, line: int, *, is_everyone: bool = False) -> None:
        """Store `value` at byte `start`, an offset that all the threads share."""
        size = value.dtype.itemsize
        if not self._is_inside(start, size, "store", mask, line):
            return
        if mask is not None and not is_everyone:
            value = poison.select(mask, value, self._get(start, value.dtype, line))
        self._sizes.add(size)
        if len(self._sizes) > 1:
            self._make_room(start, size)
        self._cells[start] = value

    def aligned(self, offset: RegisterValue, size: int, op: str, mask: Mask, line: int) -> MaskOrEmpty:
        """Return the threads of `mask` whose access of `size` bytes is aligned, or False. Report the others."""
        is_aligned = (poison.plain(offset) + self._phase) % size == 0
        if (wrong := narrowed(mask, ~is_aligned)) is False:
            return mask
        batch = self._machine.batch
        byte = int(batch.pick(poison.plain(offset), batch.first_of(wrong)))
        element = byte // self.element_size
        where = f"{self.name}[{element}], which is byte {byte + self._phase}"
        self._machine.reporter.misaligned_at(self.name, element, where, size, op, wrong, line)
        return narrowed(mask, is_aligned)

    def is_aligned(self, start: int, size: int) -> bool:
        return not (start + self._phase) % size

    def contents(self) -> dict[int, RegisterValue]:
        """Return the stored values, by byte offset."""
        return dict(self._cells)

    def taint(self, origin: Lanes) -> None:
        """Mark the contents as undefined where `origin` is not 0, because they depend on an undefined value."""
        self._cells = {start: poison.poisoned(value, origin) for start, value in self._cells.items()}

    def _starts(self, offset: RegisterValue, mask: Mask, line: int) -> Iterator[tuple[int, Mask]]:
        """Return each distinct offset, with the threads that use it."""
        machine = self._machine
        offset, defined = machine.defined_index(offset, mask, f"indexes {self.name} with", line)
        if defined is False:
            return iter(())
        used = np.broadcast_arrays(offset, machine.batch.active(defined))
        starts = np.unique(used[0][used[1]]).tolist()
        machine.steps += ACCESS_STEPS * len(starts)
        return ((start, defined if len(starts) == 1 else both(defined, offset == start)) for start in starts)

    def _is_inside(self, start: int, size: int, op: str, mask: Mask, line: int) -> bool:
        if 0 <= start <= self.nbytes - size:
            return True
        length = self.nbytes // self.element_size
        element = uniform(start // self.element_size)
        self._machine.reporter.out_of_bounds(self.name, length, element, op, mask, line)
        return False

    def _get(self, start: int, dtype: np.dtype[Any], line: int) -> RegisterValue:
        def unset(position: int, dtype: np.dtype[Any]) -> RegisterValue:
            cause = Cause("uninitialized", line, self.name, self.nbytes > self.element_size)
            value = self._machine.unwritten(dtype, cause, position // self.element_size)
            padding = None if self._padding is None else self._padding[position : position + dtype.itemsize]
            if padding is None or not padding.any():
                return value
            bits = int.from_bytes((padding * np.uint8(0xFF)).tobytes(), "little")
            return poison.without_bits(value, uniform(bits, f"u{dtype.itemsize}"))

        value = read_cells(self._cells, start, dtype, unset)
        return value if value.dtype == dtype else value.view(dtype)

    def _make_room(self, start: int, size: int) -> None:
        """Remove the values that a store overlaps, and keep as single bytes the parts that it does not cover."""
        for at in _overlapping(self._cells, start, size):
            covered = range(at, at + self._cells[at].dtype.itemsize)
            left = {p: poison.part_of(self._cells[at], p - at, _BYTE) for p in covered if not start <= p < start + size}
            del self._cells[at]
            self._cells.update(left)


def _zero(_position: int, dtype: np.dtype[Any]) -> Lanes:
    return np.zeros((), dtype)[()]


def read_cells(
    cells: Mapping[int, RegisterValue],
    start: int,
    dtype: np.dtype[Any],
    unset: Callable[[int, np.dtype[Any]], RegisterValue] = _zero,
) -> RegisterValue:
    """Return the value at byte `start` of `cells`, which are keyed by offset. `unset` supplies missing bytes."""
    value = cells.get(start)
    if value is not None and value.dtype.itemsize == dtype.itemsize:
        return value
    if not _overlapping(cells, start, dtype.itemsize):
        return unset(start, dtype)
    parts = []
    for position in range(start, start + dtype.itemsize):
        holders = _overlapping(cells, position, 1)
        parts.append(
            poison.part_of(cells[holders[0]], position - holders[0], _BYTE) if holders else unset(position, _BYTE)
        )
    return poison.joined(parts).view(dtype)


def _overlapping(cells: Mapping[int, RegisterValue], start: int, size: int) -> list[int]:
    return [at for at in range(start - 7, start + size) if at in cells and at + cells[at].dtype.itemsize > start]
