"""Run loads, stores, atomics and copies by address: find the buffer that is addressed, then call the machine."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kernelviz.sim.machine import poison
from kernelviz.sim.machine.async_copies import CopySource, start_copy
from kernelviz.sim.machine.atomics import Update
from kernelviz.sim.machine.lanes import Lanes, Mask, MaskOrEmpty, both, narrowed
from kernelviz.sim.machine.local import LocalBuffer
from kernelviz.sim.machine.machine import Machine
from kernelviz.sim.machine.memory import GlobalBuffer, Scope, SharedBuffer, Strength
from kernelviz.sim.machine.poison import RegisterValue
from kernelviz.sim.ptx import addresses
from kernelviz.sim.ptx.instructions.semantics import S64, Type

_MAX_STRING_BYTES = 4096


class AddressSpace:
    """The buffers that one batch of blocks can reach through generic addresses.

    `ranges` maps each range number to its buffer, or to a function that makes the buffer when it is first used.
    """

    def __init__(self, machine: Machine, ranges: dict[int, Any]) -> None:
        self._machine = machine
        self.ranges = ranges

    def load(
        self, address: RegisterValue, dtype: Type, count: int, mask: Mask, line: int, strength: Strength | None
    ) -> list[RegisterValue]:
        """Return `count` consecutive elements for each thread. They are undefined where the address is invalid."""
        if count == 1 and (place := self._uniform_local_address(address, dtype.itemsize)):
            return [place[0].load_at(place[1], dtype, mask, line)]
        result = None
        for buffer, offset, addressing in self.targets(address, dtype.itemsize, "load", mask, line):
            threads: MaskOrEmpty = addressing
            if isinstance(buffer, LocalBuffer):
                threads = buffer.aligned(offset, dtype.itemsize * count, "load", addressing, line)
            if threads is False:
                continue
            if isinstance(buffer, LocalBuffer):
                values = [buffer.load(offset + n * dtype.itemsize, dtype, threads, line) for n in range(count)]
            else:
                # Newer PTX loads floats as untyped bits. With the buffer's type, the log of shuffles shows numbers.
                is_float = buffer.dtype.kind == "f" and buffer.dtype.itemsize == dtype.itemsize
                values = self._machine.load(
                    buffer, offset, buffer.dtype if is_float else dtype, threads, line, count, strength=strength
                )
            if threads is mask:
                result = values
                continue
            others = result or [self._machine.from_faulty_load(dtype)] * count
            result = [
                poison.select(threads, own, other.view(own.dtype)) for own, other in zip(values, others, strict=True)
            ]
        return result or [self._machine.from_faulty_load(dtype)] * count

    def store(
        self,
        address: RegisterValue,
        values: Sequence[RegisterValue],
        mask: Mask,
        line: int,
        strength: Strength | None,
        is_alone: bool,
    ) -> None:
        """Store consecutive elements for each thread. `is_alone` says that no other threads are still running."""
        if len(values) == 1 and (place := self._uniform_local_address(address, values[0].dtype.itemsize)):
            place[0].store_at(place[1], values[0], mask, line, is_everyone=is_alone)
            return
        size = values[0].dtype.itemsize
        for buffer, offset, threads in self.targets(address, size, "store", mask, line):
            if not isinstance(buffer, LocalBuffer):
                self._machine.store(buffer, offset, values, threads, line, strength=strength)
            elif (aligned := buffer.aligned(offset, size * len(values), "store", threads, line)) is not False:
                for n, value in enumerate(values):
                    buffer.store(offset + n * size, value, aligned, line, is_everyone=is_alone and aligned is mask)

    def atomic(
        self,
        address: RegisterValue,
        operands: Sequence[RegisterValue],
        update: Update,
        mask: Mask,
        line: int,
        scope: Scope,
        is_result_used: bool,
    ) -> RegisterValue:
        """Apply an atomic update for each thread, and return the values that were in memory before it."""
        machine = self._machine
        result = machine.from_faulty_load(operands[0].dtype)
        for buffer, offset, threads in self.targets(address, result.dtype.itemsize, "atomic", mask, line):
            if isinstance(buffer, LocalBuffer):
                text = "uses an atomic on a local variable. Atomics work only on global and shared memory."
                machine.reporter.add("out-of-bounds", line, machine.batch.first_of(threads), text)
                continue
            found = machine.atomic(
                buffer, offset, operands, update, threads, line, scope=scope, is_result_used=is_result_used
            )
            result = found if threads is mask else poison.select(threads, found, result)
        return result

    def start_copy(
        self, to: RegisterValue, origin: RegisterValue, size: int, source_size: RegisterValue, mask: Mask, line: int
    ) -> None:
        """Start a `cp.async` of `source_size` bytes, which fills the rest of its `size` bytes with zeros."""
        machine = self._machine
        sources = []

        def report(threads: Mask, text: str) -> None:
            machine.reporter.add("out-of-bounds", line, machine.batch.first_of(threads), f"starts a copy {text}")

        nbytes = machine.defined(source_size, mask, "decides what to copy with", line)
        if (too_many := narrowed(mask, nbytes > size)) is not False:
            asked = machine.batch.pick(nbytes, machine.batch.first_of(too_many))
            report(too_many, f"of {size} bytes with a source size of {asked}. The source size must be 0 to {size}.")
        if (reading := narrowed(mask, nbytes > 0)) is not False:
            for buffer, offset, threads in self.targets(origin, 1, "load", reading, line):
                if isinstance(buffer, GlobalBuffer):
                    sources.append(CopySource(buffer, offset, threads, np.minimum(nbytes, size)))
                else:
                    report(threads, "whose source is not in global memory. cp.async copies global to shared memory.")
        for buffer, offset, threads in self.targets(to, 1, "store", mask, line):
            if isinstance(buffer, SharedBuffer):
                masks = ((source, narrowed(source.mask, threads)) for source in sources)
                own = [source._replace(mask=shared) for source, shared in masks if shared is not False]
                start_copy(machine, buffer, offset, own, size, threads, line)
            else:
                report(threads, "whose target is not in shared memory. cp.async copies global to shared memory.")

    def local_buffers(self, pointer: RegisterValue, mask: Mask) -> list[LocalBuffer]:
        """Return the local variables that `pointer` points into, or an empty list if any thread points elsewhere."""
        places = addresses.by_range(poison.plain(pointer).astype(S64), mask, self._machine.batch)
        buffers: list[Any] = [self.ranges.get(number) for number, _, _ in places]
        return buffers if all(isinstance(buffer, LocalBuffer) for buffer in buffers) else []

    def peek(self, address: int, dtype: Type, place: tuple[int, int]) -> Any:
        """Return the value that the thread at `place` sees at an address, with no checks. It is 0 outside a buffer."""
        batch = self._machine.batch
        number, offset = addresses.split(address)
        buffer = self.buffer(number)
        if buffer is None or not 0 <= offset <= buffer.nbytes - dtype.itemsize:
            return dtype.type(0)
        if isinstance(buffer, LocalBuffer):
            return batch.pick(poison.plain(buffer.load_at(int(offset), dtype, None, 0)), place)
        return batch.pick(buffer.read(buffer.slots(np.intp(offset // dtype.itemsize), dtype.itemsize), dtype), place)

    def peek_text(self, address: int, place: tuple[int, int]) -> str:
        """Return the null-terminated string that the thread at `place` sees at an address."""
        text = bytearray()
        while len(text) < _MAX_STRING_BYTES and (byte := self.peek(address + len(text), np.dtype(np.uint8), place)):
            text.append(byte)
        return text.decode(errors="replace")

    def buffer(self, number: int) -> Any:
        """Return the buffer in range `number`, or None if the range is empty."""
        buffer = self.ranges.get(number)
        if callable(buffer):
            buffer = self.ranges[number] = buffer()
        return buffer

    def _uniform_local_address(self, address: RegisterValue, size: int) -> tuple[LocalBuffer, int] | None:
        """Return the local variable and the offset if all threads share that address, as most `-G` accesses do."""
        if isinstance(address, np.int64):
            number, offset = addresses.split(int(address))
            if type(buffer := self.ranges.get(number)) is LocalBuffer and buffer.is_aligned(offset, size):
                return buffer, offset
        return None

    def targets(
        self, address: RegisterValue, size: int, op: str, mask: Mask, line: int
    ) -> Iterator[tuple[Any, Lanes, Mask]]:
        """Yield each buffer that is addressed, with the offsets into it and the threads that address it.

        Offsets count bytes in a local variable, and elements of `size` bytes elsewhere. Threads whose addresses are
        undefined, misaligned or in no buffer are reported and left out.
        """
        machine = self._machine
        address, defined = machine.defined_index(address, mask, "forms an address from", line)
        if defined is False:
            return
        mask = defined
        address = address if address.dtype is S64 else address.view(S64)
        # The fast path: every thread's address, active or not, is aligned and in the range of one buffer.
        number = address.item(0) >> addresses.RANGE_BITS
        offset = address - addresses.start_of(number)
        if not np.count_nonzero(offset & (addresses.PAST_ANY_BUFFER | size - 1)) and (buffer := self.buffer(number)):
            yield buffer, offset if isinstance(buffer, LocalBuffer) else offset >> size.bit_length() - 1, mask
            return
        for number, offset, threads in addresses.by_range(address, mask, machine.batch):
            buffer = self.buffer(number)
            if isinstance(buffer, LocalBuffer):
                yield buffer, offset, threads
            elif buffer is None:
                place = machine.batch.first_of(threads)
                pointer = int(machine.batch.pick(address, place)) % 2**64
                why = "a null pointer plus an offset" if min(pointer, 2**64 - pointer) < 2**32 else "in no buffer"
                text = f"uses the address {pointer:#x}, which is {why}. Check the pointer and its index."
                machine.reporter.add("out-of-bounds", line, place, text)
            else:
                aligned = threads
                if (remainder := offset & size - 1).any() and (wrong := both(threads, remainder != 0)).any():
                    machine.reporter.misaligned(buffer, offset, size, op, wrong, line)
                    aligned = both(threads, machine.batch.spread(~wrong))
                if aligned is threads or machine.batch.active(aligned).any():
                    yield buffer, offset >> size.bit_length() - 1, aligned
