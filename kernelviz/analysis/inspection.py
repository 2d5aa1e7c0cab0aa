"""What one block of a kernel does: the data behind the pictures."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from weakref import WeakKeyDictionary

from kernelviz.analysis.flat_widths import with_widths
from kernelviz.analysis.footprint import Footprint, block_footprint
from kernelviz.analysis.touches import Touches, touches_of, worst_requests
from kernelviz.api.kernel import Kernel
from kernelviz.api.trace import PrintCall, Trace
from kernelviz.cuda.compile.nvrtc import HOW_TO_INSTALL
from kernelviz.errors import KernelFault, SimulationLimitError
from kernelviz.ir.calls import Invoke
from kernelviz.ir.expr import Call, Shuffle
from kernelviz.ir.stmt import Function, nodes
from kernelviz.run.arguments import Arguments, missing_arguments
from kernelviz.run.sampling import BUDGET, LONG_BUDGET, measure_cost
from kernelviz.run.simulation import arguments_after, simulate
from kernelviz.run.stages import StageInputs
from kernelviz.sim.flow.endless import WaitsForOtherBlocks
from kernelviz.sim.ir.steps import count_steps
from kernelviz.sim.machine.findings import Finding
from kernelviz.sim.machine.machine import Options
from kernelviz.sim.machine.pace import BATCH_THREADS, work
from kernelviz.sim.machine.restart import Need
from kernelviz.sim.record.copy_log import CopyLog
from kernelviz.sim.record.counters import Request, Site, Totals
from kernelviz.sim.record.first_block import ShuffleStep
from kernelviz.sim.record.tile_log import TileCall

# What the launches before a position leave, kept so that choosing another block does not run them again.
_earlier: WeakKeyDictionary[Kernel, dict[int, tuple[Arguments, list[Finding]]]] = WeakKeyDictionary()


def is_foreign(kernel: Kernel) -> bool:
    """Whether it is more than a schedule, so that only a simulation can tell what a block does."""
    return not kernel._program.is_scheduled


def obstacle(kernel: Kernel) -> str | None:
    """Why the kernel cannot be simulated as it stands, and what to do about it."""
    if not is_foreign(kernel):
        return None
    if kernel._program.why_not_ir and not kernel._program.code.is_available:
        return (
            f"Seeing what the threads do needs NVRTC, NVIDIA's compiler library. {HOW_TO_INSTALL} "
            "On a Mac, load a file that was saved elsewhere with kernel.save(path, ptx=True)."
        )
    if missing := missing_arguments(kernel._program, kernel._defaults):
        need = f"To see what the threads do, the kernel needs a value for {', '.join(missing)}."
        if line := kernel._magic_line:
            return f"{need} Start from this line, and put in your own sizes:{line.to_copy(line.suggested)}"
        return f"{need} Give arguments by name, to kernel.with_args()."
    return None


@dataclass(frozen=True, eq=False)
class BlockStudy:
    """What one simulated block did."""

    findings: list[Finding]
    shuffles: list[ShuffleStep]
    touches: list[Touches]
    totals: dict[Site, Totals]  # whose `worst` is the most wasteful request
    worst_by_warp: dict[Site, dict[int, Request]]
    is_complete: bool
    tile_calls: tuple[TileCall, ...] = ()
    copies: CopyLog | None = None
    printed: Sequence[PrintCall] = ()
    printing_threads: Collection[int] = ()  # all of them, even if some calls are left out of `printed`

    def request(self, site: Site, warp: int | None) -> Request | None:
        """The most wasteful at `site`, of one warp or of any."""
        return self.totals[site].worst if warp is None else self.worst_by_warp[site].get(warp)


def study_block(kernel: Kernel, position: int, block: int, budget: int | None = LONG_BUDGET) -> BlockStudy:
    """Simulate one block for its pictures. Only a schedule has a budget, since an endless loop is a finding."""
    module = kernel._program.module
    options = Options(log_accesses=True, budget=None if is_foreign(kernel) else budget)
    trace = trace_block(kernel, position, block, options=options)
    tiles = module.functions[position].allocations("shared") if module else []
    shapes = {tile.name: tuple(extent for extent in tile.shape if extent > 1) for tile in tiles}
    machine = trace._machine
    logs = machine.log.accesses.sites.values()
    is_complete = not machine.is_cut_short
    worst: dict[Site, dict[int, Request]] = {site: {} for site in machine.counters.totals}
    for log in (log for log in logs if log.site in worst):  # constant memory is not counted
        for warp, request in worst_requests(log, block).items():
            worst[log.site][warp] = max(worst[log.site].get(warp, request), request, key=attrgetter("excess"))
    totals = {
        site: replace(machine.counters.totals[site], worst=max(worst[site].values(), key=attrgetter("excess")))
        for site in sorted(worst, key=lambda site: (site.line, site.op != "load", site))
        if worst[site]
    }
    touches = touches_of(logs, shapes, is_complete)
    if is_foreign(kernel):
        touches = with_widths(touches, kernel, kernel.launches[position])
    return BlockStudy(
        trace.findings,
        machine.log.shuffles,
        touches,
        totals,
        worst,
        is_complete,
        tuple(machine.log.tile_calls.values()),
        machine.copies.log,
        [call for call in trace._print_calls() if call.block in (block, None)],
        machine.log.printing_threads,
    )


def printed_by_launch(kernel: Kernel, position: int) -> list[PrintCall] | None:
    """Return what all the blocks of a launch print, or None if they would take more than a few seconds."""
    program = kernel._program
    launch = kernel.launches[position]
    arguments, _ = _before(kernel, position)
    try:
        if not measure_cost(program, arguments, position, BUDGET).fits(launch, launch.blocks, BUDGET):
            return None
        trace = simulate(program, arguments, {position: range(launch.blocks)}, Options(count=False, budget=BUDGET))
    except (KernelFault, SimulationLimitError):
        return None
    return None if trace._machine.is_cut_short else trace._print_calls()


def busiest_launch(kernel: Kernel) -> int:
    """The position of the one with the most threads, or of the last of those."""
    sizes = [launch.blocks * launch.threads if launch.is_known else 0 for launch in kernel.launches]
    return max(range(len(sizes)), key=lambda position: (sizes[position], position))


def fits_budget(kernel: Kernel, position: int, budget: int) -> bool:
    """Whether a block of a built kernel is likely to run to its end."""
    module = kernel._program.module
    assert module
    function = module.functions[position]
    return work(count_steps(function.body), function.threads) <= budget


def footprint(kernel: Kernel, position: int, block: int) -> Footprint | None:
    """What one block of a built kernel writes, which needs no simulation."""
    module = kernel._program.module
    return (
        block_footprint(module.functions[position], module.launches[position], block)
        if module and not is_foreign(kernel)
        else None
    )


def shuffling_launches(kernel: Kernel) -> list[int]:
    """The positions of the launches whose code has a shuffle."""
    program = kernel._program
    if program.module and not program.why_not_ir:
        return [position for position, function in enumerate(program.module.functions) if _has_shuffle(function)]
    image = program.code.image()
    return [
        position
        for position, launch in enumerate(kernel.launches)
        if any("shfl." in function.text for function in image.functions_of(program.code.symbol(launch.name)))
    ]


def trace_block(
    kernel: Kernel, position: int, block: int, *, digits: bool = True, options: Options | None = None
) -> Trace:
    """Simulate one block on what the launches before it leave. Their findings come first.

    A block that waits for others brings the whole grid along. With `digits`, omitted inputs are single digits, so
    that a reader can follow the sums.
    """
    findings: list[Finding] = []
    if (module := kernel._program.module) and not is_foreign(kernel):
        arguments = kernel._arguments((), {}, digits=digits)
        arguments = StageInputs(kernel._program, arguments, BUDGET).of(module.functions[position])
    elif digits and position == 0 and position in shuffling_launches(kernel):
        # Elsewhere digits would only distort what depends on the data, such as a histogram's conflicts.
        arguments = kernel._arguments((), {}, digits=True)
    else:
        arguments, findings = _before(kernel, position)
    options = options or Options()
    launch = kernel.launches[position]
    try:
        trace = simulate(kernel._program, arguments, {position: [block]}, options)
    except WaitsForOtherBlocks:
        if launch.blocks * launch.threads > BATCH_THREADS:
            raise
        everyone = [block, *(other for other in range(launch.blocks) if other != block)]  # pictures are of the first
        options = replace(options, needs={Need("run all blocks at once", launch.name)})
        trace = simulate(kernel._program, arguments, {position: everyone}, options)
    trace.findings = [*findings, *trace.findings]
    return trace


def _before(kernel: Kernel, position: int) -> tuple[Arguments, list[Finding]]:
    if position == 0:
        return kernel._arguments((), {}), []
    known = _earlier.setdefault(kernel, {})
    if position not in known:
        arguments, findings = _before(kernel, position - 1)
        blocks = range(kernel.launches[position - 1].blocks)
        trace = simulate(kernel._program, arguments, {position - 1: blocks}, Options(count=False))
        known[position] = arguments_after(trace, arguments), [*findings, *trace.findings]
    return known[position]


def _has_shuffle(function: Function) -> bool:
    own = nodes(function.body)
    called = {node.what.name for node in own if isinstance(node, Call) and isinstance(node.what, Invoke)}
    routines = (replace(one, routines=function.routines) for one in function.routines if one.name in called)
    return any(isinstance(node, Shuffle) for node in own) or any(map(_has_shuffle, routines))
