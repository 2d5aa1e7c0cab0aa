"""The budgets for simulations that the user did not size, and the choice of a sample of blocks within a budget."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernelviz.cuda.launch import Launch
from kernelviz.errors import SimulationLimitError
from kernelviz.run.call import KernelCall
from kernelviz.run.simulation import CHECKED, Recorders, call_after, fault_of, simulate
from kernelviz.run.trace import TRACE_RECORDERS, ReplayedTrace, SimulationResult
from kernelviz.sim.flow.cooperating_blocks import with_cooperating_blocks
from kernelviz.sim.flow.endless import WaitsForOtherBlocks
from kernelviz.sim.flow.launcher import launch_work
from kernelviz.sim.machine import pace
from kernelviz.sim.machine.machine import Options
from kernelviz.sim.machine.races import MAX_THREADS

# In the units of `pace.work`, about a microsecond each.
BUDGET = 2_000_000
QUICK_BUDGET = BUDGET // 10  # for work that is often repeated: a sweep's rows, and the first draft of a picture
BUDGET_STRETCH = 4  # the factor by which a budget grows for work that cannot be divided, such as one block
LONG_BUDGET = BUDGET * BUDGET_STRETCH
VALUES_PER_STEP = 20  # how many numbers NumPy generates or combines in one unit of work

_VALUES_PER_THREAD = 5  # for seeding and comparing the elements of even the simplest thread
_ENOUGH_BLOCKS = 16  # for the corners, the edges and the inside of a two-dimensional grid
_SAMPLE_THREADS = 2**16  # each may bring a page of a huge array into memory


class Cost(NamedTuple):
    """The cost of simulating and checking one block of a launch."""

    steps: float  # that one thread takes in the simulator
    values: float = 0  # that NumPy computes to check the block
    most_blocks: float = math.inf  # that memory allows

    def of(self, launch: Launch, blocks: int) -> float:
        """Return the work of running this many blocks."""
        values = self.values + _VALUES_PER_THREAD * launch.threads
        return launch_work(self.steps, blocks, launch.threads) + blocks * values / VALUES_PER_STEP

    def fits(self, launch: Launch, blocks: int, budget: float) -> bool:
        """Return whether this many blocks are within both `budget` and the limit on memory."""
        return blocks <= self.most_blocks and self.of(launch, blocks) <= budget

    def of_smallest_sample(self, launch: Launch) -> float:
        """Return the work of the first and the last block, with those that they may wait for."""
        return self.of(launch, min(launch.blocks, 2 * launch.blocks_together))


class Pattern(NamedTuple):
    """Along a loop or a grid's axis, all but `ends` positions at each end repeat every `period`."""

    ends: int
    period: int

    def parts(self, extent: int) -> list[tuple[range, int]]:
        """Return ranges that stand for all `extent` positions, each with the number of times that it occurs."""
        repeats = (extent - 2 * self.ends) // self.period
        if repeats < 2:
            return [(range(extent), 1)]
        head = range(self.ends)
        tail = range(self.ends + repeats * self.period, extent)
        parts = [(head, 1), (range(self.ends, self.ends + self.period), repeats), (tail, 1)]
        return [(positions, times) for positions, times in parts if positions]


class WeightedBlocks(NamedTuple):
    """Some blocks, each of which represents `weight` blocks of the grid."""

    blocks: Sequence[int]
    weight: float


class Sample(NamedTuple):
    """The blocks that are simulated in place of a whole grid, in groups of equal weight."""

    groups: Sequence[WeightedBlocks]
    random_groups: int = 0  # the last groups are this many draws from the same blocks; 0 if the sample is exact

    @property
    def blocks(self) -> Sequence[int]:
        if len(self.groups) == 1:
            return self.groups[0].blocks
        return sorted(block for group in self.groups for block in group.blocks)


def most_blocks(launch: Launch, steps: float) -> int:
    """Return about how many blocks of this many steps are within the simulator's limits."""
    share = pace.MAX_WORK / launch_work(max(steps, 1), launch.blocks, launch.threads)
    return min(int(share * launch.blocks), MAX_THREADS // launch.threads)


def sample_blocks(launch: Launch, cost: Cost, budget: float, patterns: Sequence[Pattern] = ()) -> Sample:
    """Return every block if `budget` allows that, and otherwise a sample of the corners, the edges and the inside.

    With a pattern for each axis, the sample stands for the grid exactly, if that fits. Otherwise it is drawn at random,
    and has at least the first and the last block. Clusters stay whole, and a cooperative grid cannot be sampled.
    """
    whole = Sample([WeightedBlocks(range(launch.blocks), 1)])
    if launch.blocks <= 2 * launch.blocks_together:
        return whole
    if patterns and (exact := _repeating_blocks(launch, cost, budget, patterns)):
        return exact
    if cost.fits(launch, launch.blocks, budget):
        return whole
    clusters = 1
    together = launch.blocks_together
    while 2 * clusters * together * launch.threads <= _SAMPLE_THREADS:
        if not cost.fits(launch, 2 * clusters * together, budget):
            break
        clusters *= 2
    return _random_blocks(launch, clusters)


def _repeating_blocks(launch: Launch, cost: Cost, budget: float, patterns: Sequence[Pattern]) -> Sample | None:
    """Return a sample that represents the grid exactly, given each axis's pattern, or None if it costs too much."""
    axes = []
    for pattern, extent, cluster in zip(patterns, launch.grid, launch.cluster, strict=True):
        in_clusters = Pattern(-(-pattern.ends // cluster), math.lcm(pattern.period, cluster) // cluster)
        axes.append(in_clusters.parts(extent // cluster))
    blocks = launch.blocks_together * math.prod(sum(len(part) for part, _ in parts) for parts in axes)
    if not cost.fits(launch, blocks, budget):
        return None
    by_weight: dict[int, list[Sequence[int]]] = {}
    for parts in itertools.product(*axes):
        ranges, times = zip(*parts, strict=True)
        by_weight.setdefault(math.prod(times), []).extend(itertools.product(*ranges))
    return Sample([WeightedBlocks(_blocks_at(launch, places), weight) for weight, places in by_weight.items()])


def _random_blocks(launch: Launch, clusters: int) -> Sample:
    """Return a sample of about this many clusters, from the corners, the edges along each axis, and the inside."""
    grid = [extent // cluster for extent, cluster in zip(launch.grid, launch.cluster, strict=True)]
    if clusters < math.prod(min(extent, 3) for extent in grid):
        ends = _blocks_at(launch, [(0, 0, 0), [extent - 1 for extent in grid]])
        return Sample(_divided(launch, WeightedBlocks(ends, launch.blocks / len(ends)), 2), 2)
    random = np.random.default_rng(0)
    groups = []
    # A region says, for each axis, whether its clusters are inside the grid or at its two ends.
    regions = list(itertools.product(*([False, True] if extent > 2 else [False] for extent in grid)))
    for is_inside in regions:
        inner = [extent - 2 if inside else 1 for extent, inside in zip(grid, is_inside, strict=True)]
        ends_by_axis = ([1] if inside else {0, extent - 1} for extent, inside in zip(grid, is_inside, strict=True))
        starts = np.array(list(itertools.product(*ends_by_axis)))
        draws = min(math.prod(inner), max(1, clusters // (max(1, len(regions) - 1) * len(starts))))
        offsets = np.transpose(np.unravel_index(random.choice(math.prod(inner), draws, replace=False), inner))
        places = (starts[:, None] + offsets).reshape(-1, 3).tolist()
        groups.append(WeightedBlocks(_blocks_at(launch, places), math.prod(inner) / draws))
    if all(group.weight == 1 for group in groups):
        return Sample([WeightedBlocks(range(launch.blocks), 1)])
    *others, inside = groups
    parts = _divided(launch, inside, 4 if len(inside.blocks) >= 16 * launch.blocks_together else 2)
    return Sample([*others, *parts], len(parts))


def _divided(launch: Launch, group: WeightedBlocks, count: int) -> list[WeightedBlocks]:
    """Split a group into at most `count` groups of whole clusters. Comparing those shows how much blocks vary."""
    clusters = np.reshape(group.blocks, (-1, launch.blocks_together))
    return [
        WeightedBlocks(part.ravel().tolist(), group.weight) for part in np.array_split(clusters, count) if len(part)
    ]


def _blocks_at(launch: Launch, places: Sequence[Sequence[int]]) -> Sequence[int]:
    """Return the numbers of the blocks in the clusters at these (x, y, z). Without clusters, each block is one."""
    width, height, _ = launch.grid
    across, down, deep = launch.cluster
    first_blocks = {(z * deep * height + y * down) * width + x * across for x, y, z in places}
    return with_cooperating_blocks(launch, sorted(first_blocks))


class SampledLaunch(NamedTuple):
    """The launch at which a budget ends, the call as the launches before it left it, and a sample of its blocks."""

    position: int
    call: KernelCall
    sample: Sample


def run_until_sampled(call: KernelCall, budget: float, block_budget: int | None) -> SampledLaunch:
    """Run launches whole while `budget` lasts, and choose the blocks of the last or of the first that does not fit.

    Raises KernelFault on a finding, and SimulationLimitError if one block takes more than `block_budget`.
    """
    launches = call.launches
    position = 0
    while True:
        launch = launches[position]
        cost = measure_cost(call, position, block_budget)
        sample = sample_blocks(launch, cost, budget)
        if len(sample.blocks) < launch.blocks:  # it stays a sample however large it is, so keep it quick
            enough = max(QUICK_BUDGET, cost.of(launch, _ENOUGH_BLOCKS * launch.blocks_together))
            return SampledLaunch(position, call, sample_blocks(launch, cost, min(budget, enough)))
        if position == len(launches) - 1:
            return SampledLaunch(position, call, sample)
        call = call_after(run_blocks(call, {position: sample.blocks}), call)
        budget -= cost.of(launch, launch.blocks)
        position += 1


def measure_cost(call: KernelCall, position: int, block_budget: int | None = None) -> Cost:
    """Return the cost of one block of a launch. It is counted from a schedule's loops, or by running block 0."""
    steps = call.program.thread_steps(position)
    if steps is not None:
        return Cost(steps)
    try:
        return Cost(run_blocks(call, {position: [0]}, Options(budget=block_budget)).steps)
    except WaitsForOtherBlocks:
        return Cost(0)  # only a run of the whole grid could measure it


def run_blocks(
    call: KernelCall, blocks: Mapping[int, Sequence[int]], options: Options = CHECKED, recorders: Recorders = ()
) -> SimulationResult:
    """Simulate these blocks of each launch, and raise KernelFault on a finding that the whole grid would have too.

    Findings that may come only from the absence of other blocks stay in the result.
    """
    result = simulate(call, blocks, options, recorders)
    if result.is_cut_short:
        raise SimulationLimitError("One block takes too long to simulate quickly.")
    doubtful = "uninitialized" if result.needs_other_blocks else None  # a missing block may have been the writer
    if certain := [finding for finding in result.findings if finding.kind != doubtful]:
        trace = ReplayedTrace(lambda: replace(simulate(call, blocks, options, TRACE_RECORDERS), findings=certain))
        raise fault_of(result.source, certain, trace)
    return result
