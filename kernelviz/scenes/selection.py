"""The launch, block, warp, thread, loop, line and element that the user has chosen to look at."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from kernelviz.hardware.warp import WARP_SIZE
from kernelviz.sim.machine.lanes import Array


@dataclass(frozen=True)
class Selection:
    """What all the pictures focus on. Blocks and threads are flat indices, and a chosen thread's warp is chosen too."""

    launch: int = 0
    block: int = 0
    warp: int | None = None
    thread: int | None = None
    loop: str | None = None
    line: int | None = None  # of the CUDA
    element: tuple[str, int] | None = None  # a tensor's name and a flat index
    step: int | None = None  # a position among the warp's shuffles; None shows them all

    def covers(self, threads: Array) -> Array:
        """Return whether each of `threads` is the chosen thread, or else is in the chosen warp or block."""
        if self.thread is not None:
            return np.asarray(threads == self.thread)
        return np.ones(len(threads), bool) if self.warp is None else np.asarray(threads // WARP_SIZE == self.warp)
