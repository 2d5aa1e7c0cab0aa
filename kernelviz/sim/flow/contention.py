"""Notice threads that go through a loop one after another, as at a lock, and have them run in small batches.

Each iteration costs as much as its whole batch, so the time of such a loop grows with the square of the batch's size.
"""

from __future__ import annotations

import numpy as np

from kernelviz.cuda.launch import Launch
from kernelviz.sim.machine.lanes import Mask
from kernelviz.sim.machine.machine import Machine
from kernelviz.sim.machine.pace import Need, StartAgain

_SMALL_BATCH_THREADS = 1024
_ENOUGH_ITERATIONS = 16


def blocks_in_small_batch(launch: Launch) -> int:
    """Return the number of blocks in a batch whose threads contend for a lock."""
    return max(_SMALL_BATCH_THREADS // (launch.threads * launch.blocks_together), 1) * launch.blocks_together


class Contention:
    """Counts the iterations of polling loops in one batch that let a block or two through while most others wait."""

    def __init__(self, machine: Machine) -> None:
        launch = machine.launch
        needs = machine.options.needs
        self._need = Need("run few blocks at once", launch.name)
        is_settled = self._need in needs or Need("run all blocks at once", launch.name) in needs
        self._is_watching = machine.batch.blocks > 4 * blocks_in_small_batch(launch) and not is_settled
        self._batch = machine.batch
        self._waiting = np.zeros(machine.batch.blocks, np.int64)  # the threads of each block, at the last iteration
        self._serial_iterations = 0
        self._parallel_iterations = 0  # those that let more blocks through, as probing a hash table does

    def note_waiting(self, mask: Mask) -> None:
        """Note that the threads in `mask` start another iteration, after an atomic or a volatile load."""
        if not self._is_watching or mask is None:
            return
        waiting = self._batch.spread(mask, self._batch.blocks).sum(axis=1)
        moved = np.count_nonzero(waiting < self._waiting)
        most_wait = 2 * np.count_nonzero(waiting) > len(waiting)
        if moved > 2:
            self._parallel_iterations += 1
        elif moved and most_wait:
            self._serial_iterations += 1
        self._is_watching = self._parallel_iterations < _ENOUGH_ITERATIONS
        self._waiting = waiting
        if self._serial_iterations >= _ENOUGH_ITERATIONS:
            raise StartAgain(self._need)
