"""What the first simulated block did, kept for tables and pictures."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kernelviz.hardware.warp import ShuffleMode
from kernelviz.sim.machine.access import Access
from kernelviz.sim.machine.lanes import Array, Batch, Lanes, Mask, coordinates_text
from kernelviz.sim.machine.poison import origin_of, plain
from kernelviz.sim.record.access_log import AccessLog
from kernelviz.sim.record.tile_log import TileCall

MAX_LOGGED_SHUFFLES = 1024


@dataclass
class ShuffleStep:
    """One shuffle instruction. Each array has an entry for every thread of the block."""

    line: int
    mode: ShuffleMode
    active: Array
    members: Array
    operand: Array
    width: Array
    source_lane: Array
    sent: Array
    sent_is_defined: Array
    received: Array
    received_is_defined: Array
    # By thread: the first (element, value) that it stored after this shuffle, before the next or a barrier.
    stores: dict[int, tuple[str, Any]] = field(default_factory=dict, init=False)


class FirstBlockLog:
    def __init__(self, keep_accesses: bool) -> None:
        self.shuffles: list[ShuffleStep] = []  # of the first launch that has any
        self.shuffling_block = ""
        self.tile_calls: dict[object, TileCall] = {}  # kept with the accesses
        self.accesses = AccessLog()  # of the last launch
        self.printing_threads: set[int] = set()  # kept with the accesses
        self._keep_accesses = keep_accesses
        self._wide: Lanes = None

    def start(self, batch: Batch) -> None:
        self._batch = batch
        self._follows_shuffle = False
        self._wide = None
        self._wide_at = 0
        self._logs_shuffles = batch.first == 0 and not self.shuffles
        self._logs_accesses = batch.first == 0 and self._keep_accesses
        if self._logs_accesses:
            self.accesses = AccessLog()
            self.tile_calls = {}
        if self._logs_shuffles:
            self.shuffling_block = coordinates_text(int(batch.block_numbers[0]), batch.grid)

    def shuffle(
        self,
        line: int,
        mode: ShuffleMode,
        mask: Mask,
        members: Lanes,
        operand: Lanes,
        width: Lanes,
        source_lane: Lanes,
        sent: Lanes,
        received: Lanes,
    ) -> None:
        self._logs_shuffles &= len(self.shuffles) < MAX_LOGGED_SHUFFLES
        if self._logs_shuffles and (active := self._batch.active(mask))[0].any():
            values = (sent, origin_of(sent) == 0, received, origin_of(received) == 0)
            columns = map(self._first_row, (active, members, operand, width, source_lane, *values))
            self.shuffles.append(ShuffleStep(line, mode, *columns))
            self._join_halves()
            self._follows_shuffle = True

    def split(self, value: Lanes) -> None:
        """A 64-bit value was cut in two, which is how PTX shuffles one."""
        if self._logs_shuffles:
            self._wide, self._wide_at = value, len(self.shuffles)

    def _join_halves(self) -> None:
        if self._wide is None or len(self.shuffles) != self._wide_at + 2:
            return
        whole = self._first_row(self._wide)
        steps = self.shuffles[-2:]
        dtype = whole.dtype if whole.dtype.kind == "f" else np.dtype(np.int64)
        for low, high in (steps, steps[::-1]):
            sent, received = (_joined(*pair, dtype) for pair in ((low.sent, high.sent), (low.received, high.received)))
            is_one_call = low.line == high.line and np.array_equal(low.source_lane, high.source_lane)
            if is_one_call and sent[low.active].tobytes() == whole[low.active].tobytes():
                self.shuffles[-2:] = [replace(low, sent=sent, received=received)]
                break
        self._wide = None

    def accessed(self, access: Access) -> None:
        if self._logs_accesses:
            self.accesses.add(access, self._batch)

    def printed(self, active: Array) -> None:
        if self._logs_accesses:
            self.printing_threads.update(np.flatnonzero(active[0]).tolist())

    def wants_tile_call(self, key: object, mask: Mask) -> bool:
        return self._logs_accesses and key not in self.tile_calls and bool(self._batch.active(mask)[0].any())

    def barrier(self) -> None:
        """What is stored after a barrier is no longer the outcome of the shuffle before it."""
        self._follows_shuffle = False

    def stored(self, access: Access, value: Lanes) -> None:
        if self._logs_shuffles and self._follows_shuffle:
            step = self.shuffles[-1]
            region = access.region
            elements = self._elements(access)
            values = self._first_row(value)
            if values.dtype.itemsize == step.sent.dtype.itemsize == region.dtype.itemsize and region.dtype.kind != "V":
                values = values.view(region.dtype)
            for thread in np.flatnonzero(self._batch.active(access.mask)[0] & step.active).tolist():
                if thread not in step.stores:
                    step.stores[thread] = (region.element_text(int(elements[thread])), values[thread])

    def _elements(self, access: Access) -> Array:
        return np.asarray(self._first_row(access.index) * access.size // access.region.dtype.itemsize)

    def _first_row(self, value: Lanes) -> Array:
        return np.array(self._batch.spread(plain(value))[0])


def _joined(low: Array, high: Array, dtype: np.dtype[Any]) -> Array:
    return np.stack([low.view(np.uint32), high.view(np.uint32)], axis=1).view(dtype)[:, 0]
