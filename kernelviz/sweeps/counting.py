"""A kernel's memory counters for its whole grid, from as little simulation as will do."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kernelviz.check.stages import StageInputs
from kernelviz.cuda.launch import Launch
from kernelviz.errors import SimulationLimitError, counted
from kernelviz.hardware.limits import BLOCK_AXES
from kernelviz.ir.expr import Const, variables
from kernelviz.ir.operations import evaluate
from kernelviz.ir.stmt import Body, For, Function, Stmt, map_bodies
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

COUNTERS = ("requests", "sectors", "wavefronts", "conflicts")
_MOST_GROUPS = 8  # of blocks in a sample; each group pays for the steps again
_SHORT_LOOP = 12  # iterations: the period of a walk through floats, and the ends

_UNCHECKED = Options(check=False)

_Places = Mapping[int, tuple[int, float]]


@dataclass
class Counts:
    """`sites` has the counters of each line, buffer and operation, for the whole grid."""

    total_blocks: int
    sites: dict[Site, Totals] = field(default_factory=lambda: defaultdict(Totals))
    blocks: int = 0  # how many were simulated
    has_short_loops: bool = False
    uncertainty: float = 0  # as a share of each total; 0 if they are exact

    @property
    def totals(self) -> dict[str, int]:
        return {name: sum(getattr(site, name) for site in self.sites.values()) for name in COUNTERS}

    @property
    def basis(self) -> str:
        if self.blocks == self.total_blocks and not self.has_short_loops:
            return "all blocks"
        loops = ", with some iterations of long loops" if self.has_short_loops else ""
        ran = f"{self.blocks:,} of {counted(self.total_blocks, 'block')}{loops}"
        if self.uncertainty:
            return f"sampled, approximate to ±{math.ceil(100 * self.uncertainty)}%: {ran}"
        return f"exact: {ran}; the rest repeat them"

    def add_sample(self, sample: Sample, results: Iterable[SimulationResult], places: _Places | None = None) -> None:
        """Add the result of each of a sample's groups."""
        per_block = []
        for (blocks, weight), result in zip(sample.groups, results, strict=True):
            self.add(result, weight, places)
            found = result.recorded(Counters).totals.values()
            per_block.append(tuple(sum(getattr(site, name) for site in found) / len(blocks) for name in COUNTERS))
        if last := sample.random_groups:
            draws = sum(len(group.blocks) for group in sample.groups[-last:])
            do_agree = last > 1 and len(set(per_block[-last:])) == 1
            self.uncertainty = max(self.uncertainty, _uncertainty(draws, do_agree=do_agree))

    def add(self, result: SimulationResult, weight: float, places: _Places | None = None) -> None:
        """Add a result's counters `weight` times. `places` gives each line's true number and a further weight."""
        self.blocks += sum(map(len, result.blocks))
        for found_at, found in result.recorded(Counters).totals.items():
            line, times = places[found_at.line] if places else (found_at.line, 1)
            site = found_at._replace(line=line)
            totals = self.sites[site]
            for name in COUNTERS:
                setattr(totals, name, getattr(totals, name) + round(getattr(found, name) * weight * times))
            if found.worst:
                totals.keep_if_worse(replace(found.worst, site=site))


def _uncertainty(draws: int, *, do_agree: bool) -> float:
    """The share by which a total may be off, when it is scaled up from this many blocks or iterations.

    If they all cost the same, others that differ are unlikely to be more than about 3 in `draws`. Otherwise it is two
    standard errors, for draws that vary by as much as their mean.
    """
    return 3 / (draws + 10) if do_agree else min(1.0, 2 / math.sqrt(draws))


def can_rank(a: float, a_uncertainty: float, b: float, b_uncertainty: float) -> bool:
    """Return whether two counts differ by more than their uncertainties, which are shares of them, could explain."""
    return max(a, b) > min(a, b) * (1 + a_uncertainty) * (1 + b_uncertainty)


def levelled(counts: Sequence[tuple[float, float]]) -> list[float]:
    """Return these counts, given with their uncertainties, so that those that cannot be ranked are equal.

    Each sampled count takes the value of the nearest surer one that it cannot be told from. Exact counts stay.
    """
    levels: dict[float, float] = {}  # the values that stay, each with its uncertainty
    result = [count for count, _ in counts]
    for position, (count, uncertainty) in sorted(enumerate(counts), key=lambda entry: entry[1][::-1]):
        alike = (
            [level for level in levels if not can_rank(count, uncertainty, level, levels[level])] if uncertainty else []
        )
        if alike:
            result[position] = min(alike, key=lambda level: abs(level - count))
        else:
            levels.setdefault(count, uncertainty)
    return result


def with_levelled_counts(rows: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Return a sweep's rows with each counter `levelled`. A row's uncertainty grows by how far its counts moved."""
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
    """Count exactly if `budget` allows that, and otherwise scale up a sample.

    A script or CUDA source raises KernelFault on a finding, and SimulationLimitError if no sample can be had for the
    budget. With `is_thorough`, it runs every block unless that is past the simulator's limit.
    """
    call = call.completed()
    counts = Counts(sum(launch.blocks for launch in call.launches))
    if call.program.static_module:
        _count_schedule(call, max(budget, sampling.BUDGET), counts)
    elif is_thorough:
        _count_source(call, pace.MAX_WORK, None, counts)
    else:
        _count_source(call, budget, int(budget), counts)
    return counts


def _count_source(call: KernelCall, budget: float, block_budget: int | None, counts: Counts) -> None:
    launches = call.launches
    position, before, sample = sampling.reach_of(call, budget, block_budget)
    if position < len(launches) - 1:  # a launch reads what those before it leave, so only the last can be sampled
        sampling.run_blocks(before, {position: sample.blocks})  # for its findings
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


def _count_schedule(call: KernelCall, budget: float, counts: Counts) -> None:
    module = call.program.static_module
    assert module
    share = budget / len(module.functions)
    inputs = StageInputs(call, sampling.QUICK_BUDGET)
    for position, (function, launch) in enumerate(zip(module.functions, module.launches, strict=True)):
        loops, sample = _choose(function, launch, module.line_of, share)
        short = _with_loops(inputs.call_for(position), position, loops)
        results = (simulate(short, {position: group.blocks}, _UNCHECKED, [Counters]) for group in sample.groups)
        counts.add_sample(sample, results, loops.places)
        counts.has_short_loops |= loops.is_short
        counts.uncertainty = max(counts.uncertainty, loops.uncertainty)


def most_wasteful_requests(call: KernelCall, position: int) -> list[Request]:
    """Return each site's most wasteful request in a schedule's first block, from some iterations of its long loops."""
    module = call.program.static_module
    assert module
    function = module.functions[position]
    launch = module.launches[position]
    steps = sampling.QUICK_BUDGET / pace.work(1, launch.threads)
    loops = _Loops(function, launch, module.line_of, steps, may_estimate=True)
    alone = StageInputs(call.completed(), sampling.QUICK_BUDGET).call_for(position)
    counts = Counts(launch.blocks)
    result = simulate(_with_loops(alone, position, loops), {position: [0]}, _UNCHECKED, [Counters])
    counts.add(result, 1, loops.places)
    return [totals.worst for totals in counts.sites.values() if totals.worst]


def _with_loops(call: KernelCall, position: int, loops: _Loops) -> KernelCall:
    """Return the call up to the launch at `position`, which runs only the iterations that `loops` chose."""
    module = call.program.static_module
    assert module
    *earlier, function = module.functions[: position + 1]
    short = replace(module, functions=(*earlier, replace(function, body=loops.body)), line_of=loops.line_of)
    return replace(call, program=replace(call.program, module=short))


def _choose(function: Function, launch: Launch, line_of: Mapping[Stmt, int], budget: float) -> tuple[_Loops, Sample]:
    """The iterations and the blocks to run: as few as are exact, or else as many as `budget` allows."""
    cost = Cost(count_steps(function.body))
    quick_budget = min(budget, sampling.QUICK_BUDGET)
    if cost.of(launch, launch.blocks) <= quick_budget:
        return _Loops(function, launch, line_of, math.inf), sampling.sample_blocks(launch, cost, budget)
    steps = quick_budget / _MOST_GROUPS / pace.work(1, launch.threads)
    loops = _Loops(function, launch, line_of, steps)
    if Cost(count_steps(loops.body)).of_smallest_sample(launch) * min(launch.blocks, _MOST_GROUPS) > budget:
        loops = _Loops(function, launch, line_of, steps, may_estimate=True)
    cost = Cost(count_steps(loops.body))
    if cost.of_smallest_sample(launch) > sampling.BUDGET:
        raise SimulationLimitError(f"One block of {launch.name} takes too long to simulate quickly.")
    patterns = [pattern_of(function, launch, axis, range(n)) for axis, n in zip(BLOCK_AXES, launch.grid, strict=True)]
    known = [pattern for pattern in patterns if pattern]
    return loops, sampling.sample_blocks(launch, cost, budget, known if len(known) == len(patterns) else ())


class _Loops:
    """A function's body in which each loop of more than `steps` runs only some iterations, which stand for the rest.

    Unless it `may_estimate`, a loop whose iterations are not shown to repeat runs whole.

    The counters are kept by line, so each statement gets a line of its own. `places` has its true line and its weight.
    """

    def __init__(
        self,
        function: Function,
        launch: Launch,
        line_of: Mapping[Stmt, int],
        steps: float,
        *,
        may_estimate: bool = False,
    ) -> None:
        self._function = function
        self._launch = launch
        self._true_lines = line_of
        self._steps = steps
        self._may_estimate = may_estimate
        self._parts: dict[Stmt, list[tuple[range, float]]] = {}
        self.line_of: dict[Stmt, int] = {}
        self.places: dict[int, tuple[int, float]] = {}
        self.is_short = False
        self.uncertainty = 0.0
        self.body = self._copy(function.body, 1)

    def _copy(self, body: Body, weight: float) -> Body:
        copies: list[Stmt] = []
        for stmt in body:
            if not isinstance(stmt, For) or not (parts := self._parts_of(stmt)):
                copies.append(self._placed(stmt, map_bodies(stmt, lambda inner: self._copy(inner, weight)), weight))
                continue
            for positions, times in parts:
                start, stop = (Const(end, stmt.var.dtype) for end in (positions.start, positions.stop))
                part = replace(stmt, start=start, stop=stop, body=self._copy(stmt.body, weight * times))
                copies.append(self._placed(stmt, part, weight))
        return tuple(copies)

    def _placed(self, original: Stmt, changed: Stmt, weight: float) -> Stmt:
        stmt = replace(changed)
        line = len(self.places) + 1
        self.line_of[stmt] = line
        self.places[line] = self._true_lines.get(original, 0), weight
        return stmt

    def _parts_of(self, loop: For) -> list[tuple[range, float]]:
        """The iterations to run, each range with its weight. It is empty if all are to run."""
        if loop not in self._parts:
            is_long = count_steps((loop,)) > self._steps and not (variables(loop.start) or variables(loop.stop))
            self._parts[loop] = self._split(loop) if is_long else []
        return self._parts[loop]

    def _split(self, loop: For) -> list[tuple[range, float]]:
        positions = range(int(evaluate(loop.start, {})), int(evaluate(loop.stop, {})))
        affordable = max(1, int(self._steps // max(1, count_steps(loop.body))))
        pattern = pattern_of(self._function, self._launch, loop.var, positions)
        parts: list[tuple[range, float]] = (
            list(pattern.parts(len(positions))) if pattern else [(range(len(positions)), 1)]
        )
        if self._may_estimate and sum(len(part) for part, _ in parts) > max(affordable, _SHORT_LOOP):
            parts = _middle_and_ends(len(positions), min(affordable, len(positions) - 2))
            self.uncertainty = max(self.uncertainty, _uncertainty(affordable, do_agree=False))
        self.is_short |= any(times != 1 for _, times in parts)
        return [(positions[part.start : part.stop], times) for part, times in parts]


def _middle_and_ends(extent: int, count: int) -> list[tuple[range, float]]:
    """The first and the last iteration, and `count` from the middle that stand for the rest."""
    start = (extent - count) // 2
    return [(range(1), 1), (range(start, start + count), (extent - 2) / count), (range(extent - 1, extent), 1)]
