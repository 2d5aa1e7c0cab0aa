"""Choose the blocks that a check on the simulator can afford."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kernelviz.cuda.launch import Launch
from kernelviz.sim.lanes import Array
from kernelviz.sim.launcher import launch_work
from kernelviz.sim.machine import Options
from kernelviz.sim.teams import with_teammates

SAMPLE_WORK = 1_500_000
SECOND_LOOK_WORK = 30 * SAMPLE_WORK  # for a whole run, when a sample looks short
WITHOUT_COUNTERS = Options(count=False)
_SAMPLE_THREADS = 2**19
_WHOLE_THREADS = 2**22


def sample_blocks(launch: Launch, steps: int, budget: float) -> Sequence[int]:
    """All blocks if `budget` allows. Otherwise the first, the last, one inside, one on each edge, and random ones.

    Each comes with its cluster. A cooperative grid cannot be sampled.
    """
    if fits(launch, steps, budget) or launch.cooperative:
        return range(launch.blocks)
    strides = (1, launch.grid[0], launch.grid[0] * launch.grid[1])
    middle = [extent // 2 for extent in launch.grid]
    inner = sum(m * stride for m, stride in zip(middle, strides, strict=True))
    edges = [inner + (extent - 1 - m) * stride for extent, m, stride in zip(launch.grid, middle, strides, strict=True)]
    wanted = dict.fromkeys([0, launch.blocks - 1, inner, *edges])
    count, threads = len(wanted), launch.threads * launch.blocks_together
    while 2 * count * threads <= _SAMPLE_THREADS and launch_work(steps, 2 * count, threads) <= budget:
        count *= 2
    random = np.random.default_rng(0).choice(launch.blocks, min(count, launch.blocks), replace=False).tolist()
    return with_teammates(launch, sorted(list({**wanted, **dict.fromkeys(random)})[:count]))


def fits(launch: Launch, steps: int, budget: float) -> bool:
    threads = launch.blocks * launch.threads
    return launch_work(steps, launch.blocks, launch.threads) <= budget and threads <= _WHOLE_THREADS


def misses_an_end(positions: Array, size: int) -> bool:
    """A sample has the first block and the last, so this hints at a short grid or guard. Only a whole run can tell."""
    return not len(positions) or positions.min() > 0 or positions.max() < size - 1
