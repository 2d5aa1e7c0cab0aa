"""A kernel's memory counters for its whole grid, from as little simulation as will do."""

from __future__ import annotations

import copy
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernelviz.api.arguments import Arguments, arrays_of, scalars_of
from kernelviz.api.program import Program
from kernelviz.api.simulation import raise_on_findings, simulate
from kernelviz.api.stages import input_sources, stage_arguments
from kernelviz.api.trace import Trace
from kernelviz.cuda.launch import Launch
from kernelviz.errors import SimulationLimitError, counted
from kernelviz.ir.expr import Const
from kernelviz.ir.stmt import Body, For, Stmt, map_bodies, statements
from kernelviz.sim.ir_steps import count_steps, trip_count
from kernelviz.sim.launcher import launch_work
from kernelviz.sim.machine import Options
from kernelviz.sim.pace import work
from kernelviz.sim.reference import Reference
from kernelviz.sim.teams import with_teammates

COUNTERS = ("requests", "sectors", "wavefronts", "conflicts")
_WORK = 60_000  # for each launch
# For one block of CUDA source, whose loops cannot be cut short. A step costs more where arrays are large.
_BRIEF_WORK, _PATIENT_WORK = 150_000, 3_000_000
_LARGE_ARRAY = 2**21
_SAMPLE_THREADS = 2**16


@dataclass(frozen=True)
class Counts:
    totals: Mapping[str, int]
    blocks: int  # how many were simulated
    total_blocks: int
    has_short_loops: bool = False
    least_check_work: float = 0  # of CUDA source: what the smallest sample that can be checked costs

    @property
    def basis(self) -> str:
        if self.blocks == self.total_blocks and not self.has_short_loops:
            return "all blocks"
        loops = ", and the first turns of long loops" * self.has_short_loops
        return f"sampled: {self.blocks:,} of {counted(self.total_blocks, 'block')}{loops}"


def count_accesses(
    program: Program, arguments: Arguments, *, is_patient: bool = False, is_thorough: bool = False
) -> Counts:
    """A sample is scaled up to the whole. CUDA source raises KernelFault on a finding.

    Raises SimulationLimitError if even one block of CUDA source takes more than a moment, or with `is_patient`
    a few seconds. `is_thorough` sets no limit.
    """
    if program.is_scheduled:
        return _count_built(program, arguments)
    most_work = _PATIENT_WORK if is_patient and not _has_large_arrays(arguments) else _BRIEF_WORK
    return _count_source(program, arguments, math.inf if is_thorough else most_work)


def _has_large_arrays(arguments: Arguments) -> bool:
    return any(argument.contents.size > _LARGE_ARRAY for argument in arrays_of(arguments).values())


def _count_built(program: Program, arguments: Arguments) -> Counts:
    assert program.module
    module, reference = program.module, Reference(input_sources(arguments))
    totals: Counter[str] = Counter()
    blocks, has_short_loops = 0, False
    for position, (function, launch) in enumerate(zip(module.functions, module.launches, strict=True)):
        scales: dict[Stmt, float] = {}
        body = _shortened(function.body, _WORK / work(1, launch.threads), scales)
        pairs = list(zip(statements(body), statements(function.body), strict=True))
        line_of = {new: module.line_of[old] for new, old in pairs}
        short = copy.copy(program)
        functions = (*module.functions[:position], replace(function, body=body))
        short.module = replace(module, functions=functions, line_of=line_of)
        chosen = _sample(launch, count_steps(body))
        own: Arguments = {**stage_arguments(function, arguments, reference)}
        # Earlier stages would be slow to work out, and a float seldom picks an address.
        if _has_large_arrays(arguments):
            own |= {b.name: arguments[b.name] for b in function.parameters if b.definition and b.dtype.is_float}
        trace = simulate(short, own, {position: chosen}, Options(check=False))
        _add(totals, trace, launch.blocks / len(chosen), {module.line_of[s]: scale for s, scale in scales.items()})
        blocks, has_short_loops = blocks + len(chosen), has_short_loops or bool(scales)
    return Counts(totals, blocks, sum(launch.blocks for launch in module.launches), has_short_loops)


def _shortened(body: Body, steps: float, scales: dict[Stmt, float]) -> Body:
    """`body` with each loop that takes more than `steps` cut short. `scales` gets what makes up for that."""

    def shorten(stmt: Stmt) -> Stmt:
        if count_steps((stmt,)) <= steps:
            return stmt
        short = map_bodies(stmt, lambda inner: _shortened(inner, steps, scales))
        if not (isinstance(stmt, For) and isinstance(stmt.start, Const) and isinstance(stmt.stop, Const)):
            return short
        assert isinstance(short, For)
        turns = max(1, int(steps // max(1, count_steps(short.body))))
        if turns >= trip_count(stmt):
            return short
        for inner in statements(stmt.body):
            scales[inner] = scales.get(inner, 1) * trip_count(stmt) / turns
        return replace(short, stop=Const(stmt.start.value + turns, stmt.stop.dtype))

    return tuple(map(shorten, body))


def _count_source(program: Program, arguments: Arguments, most_work: float) -> Counts:
    launches = program.launches(scalars_of(arguments))
    limit = None if math.isinf(most_work) else int(most_work / work(1, max(launch.threads for launch in launches)))
    *earlier, last = launches
    whole: dict[int, Sequence[int]] = {}  # a launch reads what those before it leave, so only the last is sampled
    for position, launch in enumerate(earlier):
        steps = _run(program, arguments, {**whole, position: [0]}, limit)._machine.steps
        if launch_work(steps, launch.blocks, launch.threads) > most_work:
            raise SimulationLimitError("its first launches are too large to simulate quickly")
        whole[position] = range(launch.blocks)
    ends = list(with_teammates(last, sorted({0, last.blocks - 1})))  # stray accesses are mostly there
    trace = _run(program, arguments, {**whole, len(earlier): ends}, limit)
    steps, needs_every_block = trace._machine.steps, earlier or trace._machine.used_atomics
    if list(chosen := _sample(last, steps)) != ends:
        trace = _run(program, arguments, {**whole, len(earlier): chosen}, limit)
    before: Counter[str] = Counter()
    if earlier:
        _add(before, _run(program, arguments, whole, limit), 1, {})
    both: Counter[str] = Counter()
    _add(both, trace, 1, {})
    totals = {name: before[name] + round((both[name] - before[name]) * last.blocks / len(chosen)) for name in COUNTERS}
    return Counts(
        totals,
        sum(map(len, whole.values())) + len(chosen),
        sum(launch.blocks for launch in launches),
        least_check_work=launch_work(steps, last.blocks if needs_every_block else last.blocks_together, last.threads),
    )


def _run(program: Program, arguments: Arguments, blocks: Mapping[int, Sequence[int]], limit: int | None) -> Trace:
    trace = simulate(program, arguments, blocks, Options(max_steps=limit))
    if limit and [finding.kind for finding in trace.findings] == ["step-limit"]:
        raise SimulationLimitError("one block takes too long to simulate")
    raise_on_findings(trace)
    return trace


def _sample(launch: Launch, steps: int) -> Sequence[int]:
    """Drawn evenly: the sample that a check takes favours the edges, and would skew a total."""
    together, count = launch.blocks_together, 1
    while count < launch.blocks:
        more = min(2 * count, launch.blocks)
        run = min(more * together, launch.blocks)
        if run * launch.threads > _SAMPLE_THREADS or launch_work(steps, run, launch.threads) > _WORK:
            break
        count = more
    if count in (1, launch.blocks):
        return with_teammates(launch, range(count))
    return with_teammates(launch, sorted(np.random.default_rng(0).choice(launch.blocks, count, replace=False).tolist()))


def _add(totals: Counter[str], trace: Trace, scale: float, scale_of_line: Mapping[int, float]) -> None:
    for site, found in trace._machine.counters.totals.items():
        for name in COUNTERS:
            totals[name] += round(getattr(found, name) * scale * scale_of_line.get(site.line, 1))
