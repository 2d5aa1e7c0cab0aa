"""The machine that both front ends run on. It performs and checks memory accesses and barriers, and emits events."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from kernelviz.cuda.launch import Launch
from kernelviz.errors import SimulationLimitError
from kernelviz.sim.machine import poison
from kernelviz.sim.machine.atomics import Update
from kernelviz.sim.machine.events import Broadcaster, Recorder
from kernelviz.sim.machine.float_rules import NANS
from kernelviz.sim.machine.lanes import Array, Batch, Lanes, Mask, MaskOrEmpty, both, narrowed, rows_of, uniform
from kernelviz.sim.machine.memory import (
    UNWRITTEN,
    Access,
    GlobalBuffer,
    Operation,
    Region,
    Scope,
    SharedBuffer,
    Strength,
)
from kernelviz.sim.machine.ordering import Ordering
from kernelviz.sim.machine.pace import MAX_LOST_ACCESSES, RACE_CHECK_STEPS, Need, report_progress, work
from kernelviz.sim.machine.pending_copies import PendingCopies
from kernelviz.sim.machine.poison import ALREADY_REPORTED, Cause, Poisoned, RegisterValue, bits_of, plain
from kernelviz.sim.machine.race_checker import RaceChecker
from kernelviz.sim.machine.reporter import Reporter
from kernelviz.sim.machine.signals import Exchange
from kernelviz.sim.machine.widened import exact_of, rounded_from
from kernelviz.sim.machine.widening import Jitter, Widening


class StopLaunch(Exception):
    """Raised to end a launch early, after a finding that would stop a GPU or when the budget is spent."""


@dataclass(frozen=True)
class Options:
    """The settings of one simulation."""

    check: bool = True  # for races and undefined values; bounds are always checked
    max_steps: int | None = None
    needs: Collection[Need] = ()
    is_widened: bool = False  # see `widening.py`
    jitter: Jitter | None = None
    budget: int | None = None  # of work, after which the run ends early with no finding


class Machine:
    """The state of one simulation, which runs each launch a batch of blocks at a time."""

    def __init__(self, options: Options, recorders: Sequence[Recorder]) -> None:
        self.options = options
        self.widening = Widening(options.jitter) if options.is_widened else None
        self.reporter = Reporter()
        self.events = Broadcaster(recorders)
        self.variables: dict[str, GlobalBuffer] = {}  # `__device__` and `__constant__` ones, by symbol
        self.used_atomics = False  # or flags, in global memory; if so, one block's result may depend on another's
        self.is_cut_short = False  # whether the budget ran out

    def start_launch(self, launch: Launch, blocks: Sequence[int]) -> None:
        self.launch = launch
        self._blocks = blocks
        self.ordering = Ordering(launch.threads)
        self._races = RaceChecker(self.ordering, self.reporter, self.options.needs)
        self.events.on_launch_start(launch)

    def start_batch(self, batch: Batch, expected_steps: int | None, step_limit: float) -> None:
        self._expected_steps = expected_steps
        self._step_limit = step_limit
        self.counts_changes = False  # set while a loop that may be endless is watched for changes to memory
        self.batch = batch
        self.steps = 0
        self._next_report = 0
        self._lost_accesses = 0  # out of bounds for every thread that made them
        self.pending_copies = PendingCopies(batch, self.reporter)
        self.reporter.start(batch, self._blocks)
        self.ordering.start(batch)
        self._races.start(batch)
        self.events.on_batch_start(batch)

    def finish_batch(self) -> None:
        self.events.on_batch_end()
        self._races.finish_batch()

    def spend(self, steps: int, mask: Mask, line: int) -> None:
        """Count `steps` of work, report progress and enforce the limits. Call it once for each loop iteration."""
        self.steps += steps
        if self.steps < self._next_report:
            return
        batch = self.batch
        self.steps += self._races.take_work()
        limit = self.options.max_steps or self._step_limit
        self._next_report = int(min(self.steps + 2000, limit))
        share_of_batch = min(self.steps / self._expected_steps, 1) if self._expected_steps else 0
        report_progress((batch.first + share_of_batch * batch.blocks) / len(self._blocks))
        if self.options.budget and work(self.steps, batch.blocks * batch.threads) >= self.options.budget:
            self.is_cut_short = True
            raise StopLaunch
        if self._lost_accesses > MAX_LOST_ACCESSES and not self.options.max_steps:
            raise StopLaunch  # a loop has run past the end of its array, which is already reported
        if self.steps < limit:
            return
        if not self.options.max_steps:
            raise SimulationLimitError(
                f"The loop at line {line} of {self.launch.name} is still running after {self.steps:,} steps, which is "
                "the simulator's limit. If it does end, use a smaller size, or pass simulate() a larger max_steps=."
            )
        text = (
            f"is still in this loop after {self.steps:,} steps. If the loop does end, pass a larger max_steps= "
            "or use a smaller size."
        )
        self.reporter.add("step-limit", line, batch.first_of(mask), text)
        raise StopLaunch

    def defined(self, value: RegisterValue, mask: Mask, use: str, line: int) -> Lanes:
        """Return `value` as plain data, and report it if it is undefined for a thread in `mask`."""
        if type(value) is not Poisoned:
            return value
        self.reporter.undefined(value, mask, use, line)
        return value.value

    def defined_index(self, index: RegisterValue, mask: Mask, use: str, line: int) -> tuple[Lanes, MaskOrEmpty]:
        """Return `index` as plain data, and the threads for which it is defined (or False). Report the others."""
        if type(index) is not Poisoned:
            return index, mask
        return self.defined(index, mask, use, line), narrowed(mask, index.origin == 0)

    def from_faulty_load(self, dtype: np.dtype[Any]) -> RegisterValue:
        """Return the value that a thread receives from a load that was reported and skipped."""
        zero = np.zeros((), dtype)[()]
        return Poisoned(zero, ALREADY_REPORTED) if self.options.check else zero

    def unwritten(self, dtype: np.dtype[Any], cause: Cause, element: int) -> RegisterValue:
        """Return the value that a thread reads from a variable that it has not set."""
        zero = np.zeros((), dtype)[()]
        if not self.options.check:
            return zero
        return Poisoned(zero, self.reporter.origins.pack(cause, uniform(element), self.batch.thread))

    # Memory. An index counts elements of the accessed type; `count` of them make one vector.

    def load(
        self,
        region: Region,
        index: RegisterValue,
        dtype: np.dtype[Any],
        mask: Mask,
        line: int,
        count: int = 1,
        *,
        strength: Strength | None = None,
        is_request: bool = True,
    ) -> list[RegisterValue]:
        """Return the `count` consecutive elements that each thread in `mask` reads at `index`."""
        access = self._access(region, "load", index, dtype.itemsize, count, mask, line, is_request)
        if access is None:
            return [self.from_faulty_load(dtype)] * count
        if strength and strength.kind != "volatile":
            self.used_atomics |= region.space == "global"
        if self.options.check:
            self.steps += RACE_CHECK_STEPS * self._races.load(access, _strength_in(region, strength))
        if count == 1:
            return [self._unless_dropped(self._read(access, access.slots, dtype), access, mask)]
        slots = [access.slots * count + part for part in range(count)]
        return [self._unless_dropped(self._read(access, part, dtype), access, mask) for part in slots]

    def store(
        self,
        region: Region,
        index: RegisterValue,
        values: Sequence[RegisterValue],
        mask: Mask,
        line: int,
        *,
        strength: Strength | None = None,
    ) -> None:
        """Write `values` to consecutive elements from `index`, for each thread in `mask`."""
        dtype = values[0].dtype
        count = len(values)
        access = self._access(region, "store", index, dtype.itemsize, count, mask, line)
        if access is None:
            return
        may_collide = False
        if self.options.check:
            self.steps += 2 * RACE_CHECK_STEPS
            strength = _strength_in(region, strength)
            may_collide = self._races.store(access, strength, values[0], lambda: _differs(access, values))
        self._write_all(access, values, may_collide)
        self.events.on_store(access, values)

    def begin_store(
        self, region: SharedBuffer, index: Lanes, values: Sequence[RegisterValue], mask: Mask, line: int
    ) -> Access | None:
        """Check the store of an asynchronous copy without writing. Return its access, for `finish_store`."""
        self.reporter.copy_sites.add((line, region.name))
        access = self._access(region, "store", index, values[0].dtype.itemsize, len(values), mask, line)
        if access and self.options.check:
            self.steps += 4 * RACE_CHECK_STEPS
            self._races.begin_store(access, lambda: _differs(access, values))
            # A read that comes too early has its own finding, so it must not be reported as uninitialised too.
            for part, value in enumerate(values):
                region.define(access.slots * len(values) + part, value, access.mask)
        return access

    def finish_store(self, access: Access, values: Sequence[RegisterValue]) -> None:
        access = replace(access, time=self.ordering.time)
        self._write_all(access, values, self.options.check and self._races.finish_store(access))

    def request_load(self, region: Region, index: Lanes, size: int, mask: Mask, line: int) -> None:
        """Emit one request for a load that is made in parts, each with `is_request=False`."""
        if "on_request" in self.events.heard:
            mask = both(mask, (index >= 0) & (index * size < region.nbytes))
            self.events.on_request(Access(region, "load", index, index, size, mask, line, self.ordering.time))

    def atomic(
        self,
        region: Region,
        index: RegisterValue,
        operands: Sequence[RegisterValue],
        update: Update,
        mask: Mask,
        line: int,
        *,
        scope: Scope = "device",
        is_result_used: bool = True,
    ) -> RegisterValue:
        """Apply an atomic in thread order, and return the old value that each thread found."""
        dtype = operands[0].dtype
        access = self._access(region, "atomic", index, dtype.itemsize, 1, mask, line)
        if access is None:
            return self.from_faulty_load(dtype)
        self.used_atomics |= region.space == "global"
        current = self._read(access, access.slots, dtype)
        if self.widening:
            return self._widened_atomic(self.widening, access, plain(current), list(map(plain, operands)), update)
        found, left = self._in_thread_order(access, functools.partial(update, space=region.space), current, *operands)
        if self.options.check:
            self.steps += 3 * RACE_CHECK_STEPS
            threads = self.batch.positions(access.mask)
            before, after = (bits_of(values).reshape(-1)[threads] for values in (found, left))
            swapped = before != after if len(operands) == 2 else None
            self._races.atomic(access, scope, Exchange(threads, before, after, is_result_used, swapped))
        # Threads are written in order, so the last one's value stays.
        self._write(access, access.slots, poison.apply(lambda *_: left, current, *operands))
        return self._unless_dropped(poison.poisoned(found, poison.origin_of(current)), access, mask)

    def _in_thread_order(self, access: Access, update: Update, *values: RegisterValue) -> tuple[Array, Array]:
        """Return each thread's old and new value. `values` are the contents of memory, then the operands."""
        batch = self.batch
        active = batch.active(access.mask, batch.blocks)
        found = np.zeros(batch.shape, values[0].dtype)
        left = np.zeros(batch.shape, values[0].dtype)
        arguments = (batch.spread(plain(value), batch.blocks)[active] for value in (self._address(access), *values))
        found[active], left[active] = update(*arguments)
        return found, left

    def _widened_atomic(
        self, widening: Widening, access: Access, current: Lanes, operands: Sequence[Lanes], update: Update
    ) -> RegisterValue:
        dtype = current.dtype
        new = operands[-1]
        if dtype in NANS:
            update = functools.partial(widening.add_atomically, update, dtype)
            found, left = self._in_thread_order(access, update, exact_of(current), exact_of(new))
            self._write(access, access.slots, rounded_from(left, dtype))
            return rounded_from(found, dtype)
        # The bits may be a float's, as in a compare-and-swap loop. Then its residual goes with them.
        found, left = self._in_thread_order(access, functools.partial(update, space="shared"), current, *operands)
        writers = replace(access, mask=both(access.mask, (left != found) | (left == new)))
        self._write(writers, access.slots, poison.select(left == new, new, left))
        latest = self._read(access, access.slots, dtype)
        return poison.select(found == current, current, poison.select(found == latest, latest, found))

    def fence(self, scope: Scope, mask: Mask, *, releases: bool = True) -> None:
        if self.options.check:
            self.ordering.fence(scope, mask, releases=releases)

    def _access(
        self,
        region: Region,
        op: Operation,
        index: RegisterValue,
        item: int,
        count: int,
        mask: Mask,
        line: int,
        is_request: bool = True,
    ) -> Access | None:
        """Check an access, and return it without the threads that fail. Return None if no thread is left."""
        index, defined = self.defined_index(index, mask, f"indexes {region.name} with", line)
        if defined is False:
            return None
        mask = defined
        if region.is_read_only and op != "load":
            self.reporter.constant_store(region, op, mask, line)
            return None
        index = index.astype(np.intp, copy=False)
        size = item * count
        if mask is not None and index.ndim and _is_outside(index, region.nbytes // item):
            index = np.where(mask, index, 0)
        if count > 1:
            wrong = both(mask, index % count != 0)
            if wrong.any():
                self.reporter.misaligned(region, index * item, size, op, wrong, line)
                mask = both(mask, ~wrong)
                if not mask.any():
                    return None
            index = index // count
        # The optimiser widens a load into the padding after an aligned shared array, and drops the spare values.
        may_read_padding = op == "load" and region.space == "shared" and not self.options.check
        room = -(-region.nbytes // size) if may_read_padding else region.nbytes // size
        if _is_outside(index, room):
            inside = (index >= 0) & (index < room)
            if (outside := both(mask, ~inside)).any():
                length = region.nbytes // region.dtype.itemsize
                element = index * size // region.dtype.itemsize
                element = np.where(index < 0, element, np.maximum(element, length))
                self.reporter.out_of_bounds(
                    region.name, length, element, op, outside, line, is_dynamic=region.is_dynamic
                )
            mask = both(mask, inside)
            index = np.where(inside, index, 0)[()]
            if not mask.any():
                self._lost_accesses += 1
                return None
        region.refine(item)
        access = Access(region, op, index, region.slots(index, size), size, mask, line, self.ordering.time)
        if is_request:
            self.events.on_request(access)
        if region.is_copied_to:
            too_early = self.pending_copies.check(access)
            self.events.on_copy_target_access(access, too_early)
        self.events.on_access(access)
        return access

    def _read(self, access: Access, slots: Lanes, dtype: np.dtype[Any]) -> RegisterValue:
        region = access.region
        value = region.read(slots, dtype)
        if self.widening:
            return self.widening.read(region, slots, value)
        records = region.undefined(slots, dtype.itemsize) if self.options.check else None
        if records is None:
            return value
        cause = Cause("uninitialized", access.line, region.name, bool(region.shape))
        size = dtype.itemsize // len(records)
        origin = poison.origin_of(value)
        unset = []
        for part, record in enumerate(records):
            byte = access.index * access.size + (slots * dtype.itemsize - access.slots * access.size) + part * size
            fresh = self.reporter.origins.pack(cause, byte // region.dtype.itemsize, self.batch.thread)
            origin = np.maximum(origin, np.where(record == UNWRITTEN, fresh, record))
            unset.append(-(record != 0).astype(f"i{size}"))
        if len(records) == 1:
            return poison.poisoned(value, origin, access.mask)
        return poison.partly_poisoned(value, origin, plain(poison.joined(unset)), access.mask)

    def _unless_dropped(self, value: RegisterValue, access: Access, asked: Mask) -> RegisterValue:
        """Return `value`, made undefined for the threads of `asked` that were dropped from `access`."""
        if access.mask is asked or access.mask is None or not both(asked, ~access.mask).any():
            return value
        return poison.select(access.mask, value, self.from_faulty_load(value.dtype))

    def _write_all(self, access: Access, values: Sequence[RegisterValue], may_collide: bool) -> None:
        for part, value in enumerate(values):
            self._write(access, access.slots * len(values) + part, value, part)
        if may_collide and (lost := both(access.mask, _differs(access, values))).any():
            self._races.collision(access, self._address(access), lost)

    def _write(self, access: Access, slots: Lanes, value: RegisterValue, part: int = 0) -> None:
        region = access.region
        if not isinstance(region, SharedBuffer):
            if type(value) is Poisoned:
                size = value.dtype.itemsize
                data = poison.without_bits(value, region.padding(access.index * (access.size // size) + part, size))
                self.defined(data, access.mask, f"writes to {region.name}", access.line)
        elif self.options.check:
            region.define(slots, value, access.mask)
        if self.counts_changes:
            bits = bits_of(value)
            region.changes += bool(both(access.mask, region.read(slots, bits.dtype) != bits).any())
        if self.widening:
            self.widening.write(region, slots, plain(value), access.mask)
        region.write(slots, plain(value), access.mask)

    def _address(self, access: Access) -> Lanes:
        """Return a number for each thread, equal for two threads only if they access the same bytes."""
        region = access.region
        per_block = region.cells * region.cell_bytes // access.size if region.space == "shared" else 0
        return access.slots + self.batch.rows * per_block

    def barrier(self, mask: Mask) -> None:
        """Record that the blocks of the threads in `mask` have passed a `__syncthreads()`."""
        self.events.on_barrier(mask)
        blocks = None if rows_of(mask) == 1 else self.batch.blocks_with(mask)[:, 0]
        self._races.barrier(None if blocks is None or blocks.all() else blocks)


def _strength_in(region: Region, strength: Strength | None) -> Strength | None:
    return Strength("atomic", "block") if region.is_reserved else strength


def _differs(access: Access, values: Sequence[RegisterValue]) -> Lanes:
    """Return, for each thread, whether memory holds something other than its `values`."""
    region = access.region
    count = len(values)
    bits = np.dtype(f"u{values[0].dtype.itemsize}")
    unequal = [region.read(access.slots * count + n, bits) != plain(value).view(bits) for n, value in enumerate(values)]
    return cast(Lanes, unequal[0] if count == 1 else np.logical_or.reduce(np.broadcast_arrays(*unequal)))


def _is_outside(index: Lanes, length: int) -> bool:
    if not index.ndim:
        return not 0 <= index < length
    return bool(np.maximum.reduce(index.view(np.uintp), axis=None) >= length)  # a negative index becomes a huge one
