"""Record the shuffles of the first simulated block: what each lane sent and received, and where it stored that."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kernelviz.hardware.warp import ShuffleMode
from kernelviz.sim.machine.events import Recorder, ShuffleEvent
from kernelviz.sim.machine.lanes import Array, Batch, Mask, coordinates_text
from kernelviz.sim.machine.memory import Access
from kernelviz.sim.machine.poison import RegisterValue, origin_of, plain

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
    # By thread: the first (element, value) that it stored after this shuffle, and before the next shuffle or barrier.
    stores: dict[int, tuple[str, Any]] = field(default_factory=dict, init=False)


class ShuffleRecorder(Recorder):
    """A recorder of the first block's shuffles, in the first launch where that block makes any."""

    def __init__(self) -> None:
        self.steps: list[ShuffleStep] = []
        self.block = ""  # that block's coordinates, as text

    def on_batch_start(self, batch: Batch) -> None:
        self._batch = batch
        self._is_recording = batch.first == 0 and not self.steps
        self._is_after_shuffle = False
        self._split_value: RegisterValue | None = None
        self._steps_before_split = 0
        if self._is_recording:
            self.block = coordinates_text(int(batch.block_numbers[0]), batch.grid)

    def on_shuffle(self, shuffle: ShuffleEvent) -> None:
        self._is_recording &= len(self.steps) < MAX_LOGGED_SHUFFLES
        if not self._is_recording:
            return
        active = self._batch.active(shuffle.mask)
        if not active[0].any():
            return
        arguments = (active, shuffle.members, shuffle.operand, shuffle.width, shuffle.source_lane)
        values = (shuffle.sent, origin_of(shuffle.sent) == 0, shuffle.received, origin_of(shuffle.received) == 0)
        self.steps.append(ShuffleStep(shuffle.line, shuffle.mode, *map(self._first_row, (*arguments, *values))))
        self._join_halves()
        self._is_after_shuffle = True

    def on_split(self, value: RegisterValue) -> None:
        if self._is_recording:
            self._split_value = value
            self._steps_before_split = len(self.steps)

    def on_barrier(self, mask: Mask) -> None:
        # What is stored after a barrier is no longer the result of the shuffle before it.
        self._is_after_shuffle = False

    def on_store(self, access: Access, values: Sequence[RegisterValue]) -> None:
        if not (self._is_recording and self._is_after_shuffle):
            return
        step = self.steps[-1]
        region = access.region.info
        elements = self._first_row(access.index) * access.size // region.dtype.itemsize
        stored = self._first_row(values[0])
        if stored.dtype.itemsize == step.sent.dtype.itemsize == region.dtype.itemsize and region.dtype.kind != "V":
            stored = stored.view(region.dtype)
        for thread in np.flatnonzero(self._batch.active(access.mask)[0] & step.active).tolist():
            if thread not in step.stores:
                step.stores[thread] = (region.element_text(int(elements[thread])), stored[thread])

    def _join_halves(self) -> None:
        """Make the last two steps one, if they shuffled the two halves of the 64-bit value that was last split."""
        if self._split_value is None or len(self.steps) != self._steps_before_split + 2:
            return
        whole = self._first_row(self._split_value)
        halves = self.steps[-2:]
        dtype = whole.dtype if whole.dtype.kind == "f" else np.dtype(np.int64)
        for low, high in (halves, halves[::-1]):
            sent = _joined(low.sent, high.sent, dtype)
            is_one_call = low.line == high.line and np.array_equal(low.source_lane, high.source_lane)
            if is_one_call and sent[low.active].tobytes() == whole[low.active].tobytes():
                self.steps[-2:] = [replace(low, sent=sent, received=_joined(low.received, high.received, dtype))]
                break
        self._split_value = None

    def _first_row(self, value: RegisterValue) -> Array:
        return np.array(self._batch.spread(plain(value))[0])


def _joined(low: Array, high: Array, dtype: np.dtype[Any]) -> Array:
    return np.stack([low.view(np.uint32), high.view(np.uint32)], axis=1).view(dtype)[:, 0]
