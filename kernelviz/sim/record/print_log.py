"""Record what threads print with `printf`."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernelviz.sim.machine.events import Recorder
from kernelviz.sim.machine.lanes import Batch, Mask

MAX_PRINTF_CALLS = 10_000


class PrintCall(NamedTuple):
    """What one thread printed in one call. The note that later calls are left out has no block and no thread."""

    text: str
    block: int | None = None
    thread: int | None = None


class PrintRecorder(Recorder):
    """A recorder of the first `MAX_PRINTF_CALLS` calls of `printf`, by every block of every launch."""

    def __init__(self) -> None:
        self.calls: list[PrintCall] = []
        self.first_block_threads: set[int] = set()  # those that printed, even if their calls are left out

    def on_batch_start(self, batch: Batch) -> None:
        self._batch = batch

    def on_printf(self, mask: Mask, text_of: Callable[[tuple[int, int]], str]) -> None:
        batch = self._batch
        active = batch.active(mask, batch.blocks)
        if batch.first == 0:
            self.first_block_threads.update(np.flatnonzero(active[0]).tolist())
        for row, thread in np.argwhere(active)[: MAX_PRINTF_CALLS + 1 - len(self.calls)].tolist():
            if len(self.calls) == MAX_PRINTF_CALLS:
                self.calls.append(PrintCall(f"[printf calls after the first {MAX_PRINTF_CALLS:,} are left out]\n"))
            else:
                self.calls.append(PrintCall(text_of((row, thread)), int(batch.block_numbers[row]), thread))
