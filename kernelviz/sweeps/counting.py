"""Count a kernel's memory accesses for its whole grid, by simulating as little of the grid as possible."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kernelviz.check.stages import StageInputs
from kernelviz.cuda.print.printer import Module
from kernelviz.errors import SimulationLimitError, counted
from kernelviz.hardware.limits import BLOCK_AXES
from kernelviz.run import sampling
from kernelviz.run.call import KernelCall
from kernelviz.run.sampling import Cost, Sample
from kernelviz.run.simulation import simulate
from kernelviz.run.trace import SimulationResult
from kernelviz.sim.ir.steps import count_steps
from kernelviz.sim.machine import pace
from kernelviz.sim.machine.machine import Options
from kernelviz.sim.record.counters import Counters, Request, Site, Totals
from kernelviz.sweeps.patterns import pattern_of
from kernelviz.sweeps.short_loops import ShortLoops, sampling_error

COUNTERS = ("requests", "sectors", "wavefronts", "conflicts")
_MOST_GROUPS = 8  # of blocks in a sample; the simulator runs every step once for each group

_UNCHECKED = Options(check=False)


@dataclass
class Counts:
    """The memory counters of a kernel's whole grid, and how they were found.

    Attributes:
        total_blocks: The number of blocks in all of the kernel's launches.
        sites: The counters of each line, buffer and operation.
        blocks: The number of blocks that were simulated.
        has_short_loops: Whether some iterations of a loop were left out.
        uncertainty: The fraction by which each total may be wrong, or 0 if the totals are exact.
    """

    total_blocks: int
    sites: dict[Site, Totals] = field(default_factory=lambda: defaultdict(Totals))
    blocks: int = 0
    has_short_loops: bool = False
    uncertainty: float = 0

    @property
    def totals(self) -> dict[str, int]:
        return {name: sum(getattr(site, name) for site in self.sites.values()) for name in COUNTERS}

    @property
    def basis(self) -> str:
        """How the counters were found, in the words of a sweep's column `counted`."""
        if self.blocks == self.total_blocks and not self.has_short_loops:
            return "all blocks"
        loops = ", with some iterations of long loops" if self.has_short_loops else ""
        ran = f"{self.blocks:,} of {counted(self.total_blocks, 'block')}{loops}"
        if self.uncertainty:
            return f"sampled, approximate to ±{math.ceil(100 * self.uncertainty)}%: {ran}"
        return f"exact: {ran}; the rest repeat them"

    def add_sample(self, sample: Sample, results: Iterable[SimulationResult], loops: ShortLoops | None = None) -> None:
        """Add the simulation of each of a sample's groups, scaled by that group's weight."""
        per_block = []
        for (blocks, weight), result in zip(sample.groups, results, strict=True):
            self.add(result, weight, loops)
            found = result.recorded(Counters).totals.values()
            per_block.append(tuple(sum(getattr(site, name) for site in found) / len(blocks) for name in COUNTERS))
        if last := sample.random_groups:
            draws = sum(len(group.blocks) for group in sample.groups[-last:])
            are_all_equal = last > 1 and len(set(per_block[-last:])) == 1
            self.uncertainty = max(self.uncertainty, sampling_error(draws, are_all_equal=are_all_equal))

    def add(self, result: SimulationResult, weight: float, loops: ShortLoops | None = None) -> None:
        """Add a simulation's counters `weight` times. If it ran `loops`, each line is scaled by its own weight too."""
        self.blocks += sum(map(len, result.blocks))
        if loops:
            self.has_short_loops |= loops.is_short
            self.uncertainty = max(self.uncertainty, loops.uncertainty)
        for found_at, found in result.recorded(Counters).totals.items():
            line, times = loops.weighted_lines[found_at.line] if loops else (found_at.line, 1)
            site = found_at._replace(line=line)
            totals = self.sites[site]
            for name in COUNTERS:
                setattr(totals, name, getattr(totals, name) + round(getattr(found, name) * weight * times))
            if found.worst:
                totals.keep_if_worse(replace(found.worst, site=site))


def can_rank(a: float, a_uncertainty: float, b: float, b_uncertainty: float) -> bool:
    """Return whether two counts differ by more than their relative uncertainties could explain."""
    return max(a, b) > min(a, b) * (1 + a_uncertainty) * (1 + b_uncertainty)


def levelled(counts: Sequence[tuple[float, float]]) -> list[float]:
    """Return the counts of some (count, uncertainty) pairs, with those that cannot be ranked made equal.

    A sampled count takes the value of the nearest surer count that is within its uncertainty. Exact counts stay.
    """
    levels: dict[float, float] = {}  # the values that stay, each with its uncertainty
    result = [count for count, _ in counts]
    surest_first = sorted((uncertainty, count, position) for position, (count, uncertainty) in enumerate(counts))
    for uncertainty, count, position in surest_first:
        candidates = levels if uncertainty else {}
        alike = [level for level in candidates if not can_rank(count, uncertainty, level, levels[level])]
        if alike:
            result[position] = min(alike, key=lambda level: abs(level - count))
        else:
            levels.setdefault(count, uncertainty)
    return result


def with_levelled_counts(rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Return rows in which counts that cannot be ranked are equal. A count that moves raises its row's uncertainty."""
    result = [dict(row) for row in rows]
    for name in COUNTERS:
        known = [(old, new) for old, new in zip(rows, result, strict=True) if old.get(name) is not None]
        counts = levelled([(old[name], old.get("count_uncertainty") or 0) for old, _ in known])
        for (old, new), count in zip(known, counts, strict=True):
            if count != old[name]:
                new[name] = count
                ratio = max(count, old[name]) / min(count, old[name])
                new["count_uncertainty"] = max(new["count_uncertainty"], (1 + old["count_uncertainty"]) * ratio - 1)
    return result


def count_accesses(call: KernelCall, budget: float, *, is_thorough: bool = False) -> Counts:
    """Return a call's counters, which are exact if `budget` allows that, and are otherwise scaled up from a sample.

    A script or CUDA source raises KernelFault on a finding, and SimulationLimitError if even the smallest sample
    exceeds the budget. With `is_thorough`, it runs every block unless that is past the simulator's limit.
    """
    call = call.completed()
    counts = Counts(sum(launch.blocks for launch in call.launches))
    if call.program.static_module:
        _count_schedule(call, call.program.static_module, max(budget, sampling.BUDGET), counts)
    elif is_thorough:
        _count_source(call, pace.MAX_WORK, None, counts)
    else:
        _count_source(call, budget, int(budget), counts)
    return counts


def _count_source(call: KernelCall, budget: float, block_budget: int | None, counts: Counts) -> None:
    """Count the accesses of a script or of CUDA source, whose blocks cannot be proved to repeat."""
    launches = call.launches
    position, before, sample = sampling.run_until_sampled(call, budget, block_budget)
    if position < len(launches) - 1:  # a launch reads what those before it leave, so only the last can be sampled
        sampling.run_blocks(before, {position: sample.blocks})  # raises if those blocks have a finding
        raise SimulationLimitError("Its first launches are too large to simulate quickly.")
    earlier = {n: range(launches[n].blocks) for n in range(position)}
    if not sample.random_groups:
        counts.add(sampling.run_blocks(call, {**earlier, position: sample.blocks}, recorders=[Counters]), 1)
        return
    if earlier:
        counts.add(sampling.run_blocks(call, earlier, recorders=[Counters]), 1)

    def run(blocks: Sequence[int]) -> SimulationResult:
        result = sampling.run_blocks(before, {position: blocks}, recorders=[Counters])
        if result.findings:
            raise SimulationLimitError("Its blocks wait for one another, and are too many to simulate quickly.")
        return result

    counts.add_sample(sample, (run(group.blocks) for group in sample.groups))


def _count_schedule(call: KernelCall, module: Module, budget: float, counts: Counts) -> None:
    inputs = StageInputs(call, sampling.QUICK_BUDGET)
    for position in range(len(module.functions)):
        loops, sample = _choose_sample(module, position, budget / len(module.functions))
        short = loops.applied_to(inputs.call_for(position))
        results = (simulate(short, {position: group.blocks}, _UNCHECKED, [Counters]) for group in sample.groups)
        counts.add_sample(sample, results, loops)


def most_wasteful_requests(call: KernelCall, position: int) -> list[Request]:
    """Return each site's most wasteful request in a schedule's first block, from some iterations of its long loops."""
    module = call.program.static_module
    assert module
    launch = module.launches[position]
    loops = ShortLoops(module, position, sampling.QUICK_BUDGET / pace.work(1, launch.threads), may_estimate=True)
    alone = StageInputs(call.completed(), sampling.QUICK_BUDGET).call_for(position)
    counts = Counts(launch.blocks)
    result = simulate(loops.applied_to(alone), {position: [0]}, _UNCHECKED, [Counters])
    counts.add(result, 1, loops)
    return [totals.worst for totals in counts.sites.values() if totals.worst]


def _choose_sample(module: Module, position: int, budget: float) -> tuple[ShortLoops, Sample]:
    """Return the iterations and blocks to run: the fewest that give exact counts, or else the most `budget` allows."""
    function = module.functions[position]
    launch = module.launches[position]
    cost = Cost(count_steps(function.body))
    quick_budget = min(budget, sampling.QUICK_BUDGET)
    if cost.of(launch, launch.blocks) <= quick_budget:
        return ShortLoops(module, position, math.inf), sampling.sample_blocks(launch, cost, budget)
    steps = quick_budget / _MOST_GROUPS / pace.work(1, launch.threads)
    loops = ShortLoops(module, position, steps)
    if Cost(count_steps(loops.body)).of_smallest_sample(launch) * min(launch.blocks, _MOST_GROUPS) > budget:
        loops = ShortLoops(module, position, steps, may_estimate=True)
    cost = Cost(count_steps(loops.body))
    if cost.of_smallest_sample(launch) > sampling.BUDGET:
        raise SimulationLimitError(f"One block of {launch.name} takes too long to simulate quickly.")
    patterns = [pattern_of(function, launch, axis, range(n)) for axis, n in zip(BLOCK_AXES, launch.grid, strict=True)]
    known = [pattern for pattern in patterns if pattern]
    return loops, sampling.sample_blocks(launch, cost, budget, known if all(patterns) else ())
