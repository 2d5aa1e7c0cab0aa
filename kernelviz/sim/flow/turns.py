"""Notice threads that take turns, as at a lock. A turn costs as much as its whole batch, so theirs are kept small."""

from __future__ import annotations

import numpy as np

from kernelviz.cuda.launch import Launch
from kernelviz.sim.machine.lanes import Mask
from kernelviz.sim.machine.machine import Machine
from kernelviz.sim.machine.restart import Need, StartAgain

_FEW_THREADS = 1024
_MANY_TURNS = 16


def few_blocks(launch: Launch) -> int:
    """The size of a batch whose threads take turns."""
    return max(_FEW_THREADS // (launch.threads * launch.blocks_together), 1) * launch.blocks_together


class Turns:
    """Counts the iterations of waiting loops in one batch that let a block or two through and keep most others."""

    def __init__(self, machine: Machine) -> None:
        launch = machine.launch
        needs = machine.options.needs
        self._need = Need("run few blocks at once", launch.name)
        is_settled = self._need in needs or Need("run all blocks at once", launch.name) in needs
        self._is_watching = machine.batch.blocks > 4 * few_blocks(launch) and not is_settled
        self._batch = machine.batch
        self._waiting = np.zeros(machine.batch.blocks, np.int64)  # the threads of each block, at the last iteration
        self._turns = 0
        self._rushes = 0  # iterations that let more through, as probing a hash table does

    def note_waiting(self, mask: Mask) -> None:
        """The threads in `mask` go round a loop again, after an atomic or a volatile load."""
        if not self._is_watching or mask is None:
            return
        waiting = self._batch.spread(mask, self._batch.blocks).sum(axis=1)
        moved = np.count_nonzero(waiting < self._waiting)
        most_wait = 2 * np.count_nonzero(waiting) > len(waiting)
        self._turns += bool(most_wait and 0 < moved <= 2)
        self._rushes += bool(moved > 2)
        self._is_watching = self._rushes < _MANY_TURNS
        self._waiting = waiting
        if self._turns >= _MANY_TURNS:
            raise StartAgain(self._need)
