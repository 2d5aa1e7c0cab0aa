"""Record the first tensor-core call on each line, as the first simulated block made it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from kernelviz.cuda.launch import Launch
from kernelviz.hardware.fragments import Multiplication
from kernelviz.sim.machine.events import Recorder
from kernelviz.sim.machine.lanes import Array, Batch, Lanes, Mask
from kernelviz.sim.machine.memory import Region, RegionInfo


@dataclass(frozen=True, eq=False)
class MultiplyCall:
    """One matrix multiply-accumulate. Each array has a row for every thread of the block."""

    line: int
    active: Array
    what: Multiplication
    elements: tuple[Array, ...]  # of A, B and the result


@dataclass(frozen=True, eq=False)
class LdmatrixCall:
    """One `ldmatrix`. Each array has an entry for every thread of the block."""

    line: int
    active: Array
    matrices: int
    is_transposed: bool
    region: RegionInfo
    offsets: Array  # bytes from the buffer's start


TileCall: TypeAlias = MultiplyCall | LdmatrixCall


class TensorCoreRecorder(Recorder):
    """A recorder of the first block's distinct tensor-core calls, in the last launch."""

    @property
    def calls(self) -> tuple[TileCall, ...]:
        """The calls, in the order that they were first made."""
        return tuple(self._calls.values())

    def on_launch_start(self, launch: Launch) -> None:
        self._calls: dict[object, TileCall] = {}

    def on_batch_start(self, batch: Batch) -> None:
        self._batch = batch

    def on_multiply(self, what: Multiplication, elements: Sequence[Array], mask: Mask, line: int) -> None:
        key = (line, what)
        if self._is_new(key, mask):
            by_thread = tuple(matrix[0].reshape(-1, matrix.shape[-1]) for matrix in elements)
            self._calls[key] = MultiplyCall(line, self._batch.active(mask)[0], what, by_thread)

    def on_ldmatrix(
        self, region: Region, offset: Lanes, matrices: int, transposed: bool, mask: Mask, line: int
    ) -> None:
        key = (line, region.info, matrices, transposed)
        if self._is_new(key, mask):
            active = self._batch.active(mask)[0]
            offsets = np.array(self._batch.spread(offset)[0])
            self._calls[key] = LdmatrixCall(line, active, matrices, transposed, region.info, offsets)

    def _is_new(self, key: object, mask: Mask) -> bool:
        return self._batch.first == 0 and key not in self._calls and bool(self._batch.active(mask)[0].any())
