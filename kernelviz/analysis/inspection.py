"""What one block of a kernel does: the data behind the pictures."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from weakref import WeakKeyDictionary

from kernelviz.analysis.flat_widths import with_widths
from kernelviz.analysis.footprint import Footprint, block_footprint
from kernelviz.analysis.touches import Touches, touches_of
from kernelviz.check.stages import StageInputs
from kernelviz.cuda.compile.nvrtc import HOW_TO_INSTALL
from kernelviz.errors import KernelFault, SimulationLimitError
from kernelviz.run.arguments import missing_arguments
from kernelviz.run.call import KernelCall
from kernelviz.run.sampling import BUDGET, LONG_BUDGET, measure_cost
from kernelviz.run.simulation import CHECKED, Recorders, call_after, simulate
from kernelviz.run.trace import SimulationResult
from kernelviz.sim.flow.endless import WaitsForOtherBlocks
from kernelviz.sim.machine.findings import Finding
from kernelviz.sim.machine.machine import Options
from kernelviz.sim.machine.pace import BATCH_THREADS, Need, work
from kernelviz.sim.record.access_log import AccessRecorder
from kernelviz.sim.record.copy_log import CopyLog, CopyRecorder
from kernelviz.sim.record.counters import Counters, Request, Site, Totals
from kernelviz.sim.record.print_log import PrintCall, PrintRecorder
from kernelviz.sim.record.shuffle_log import ShuffleRecorder, ShuffleStep
from kernelviz.sim.record.tensor_core_log import TensorCoreRecorder, TileCall

# What the launches before a position leave, kept so that choosing another block does not run them again.
_EARLIER_LAUNCHES: WeakKeyDictionary[KernelCall, dict[int, tuple[KernelCall, list[Finding]]]] = WeakKeyDictionary()

_STUDY_RECORDERS: Recorders = (
    partial(Counters, first_block_only=True),
    AccessRecorder,
    ShuffleRecorder,
    TensorCoreRecorder,
    CopyRecorder,
    PrintRecorder,
)


def needs_simulation(call: KernelCall) -> bool:
    """Return whether only a simulation can tell what a block does, which is so for anything but a plain schedule."""
    return call.program.static_module is None


def obstacle(call: KernelCall) -> str | None:
    """Return why the call cannot be simulated as it stands, and what to do about it, or None if it can be."""
    if not needs_simulation(call):
        return None
    if not call.program.can_simulate:
        return (
            f"Seeing what the threads do needs NVRTC, NVIDIA's compiler library. {HOW_TO_INSTALL} "
            "On a Mac, load a file that was saved elsewhere with kernel.save(path, ptx=True)."
        )
    if missing := missing_arguments(call.program, call.arguments):
        need = f"To see what the threads do, the kernel needs a value for {', '.join(missing)}."
        if line := call.magic_line:
            return f"{need} Start from this line, and put in your own sizes:{line.to_copy(line.suggested)}"
        return f"{need} Give arguments by name, to kernel.with_args()."
    return None


@dataclass(frozen=True, eq=False)
class BlockStudy:
    """What one simulated block did."""

    findings: list[Finding]
    shuffles: list[ShuffleStep]
    touches: list[Touches]
    totals: dict[Site, Totals]  # in the order of their lines, with loads first
    is_complete: bool  # False if the budget ran out
    tile_calls: tuple[TileCall, ...] = ()
    copies: CopyLog | None = None
    printed: Sequence[PrintCall] = ()
    printing_threads: Collection[int] = ()  # all of them, even if some calls are left out of `printed`

    def request(self, site: Site, warp: int | None) -> Request | None:
        """Return the most wasteful request at `site`, of one warp or of any."""
        totals = self.totals[site]
        return totals.worst if warp is None else totals.worst_by_warp.get(warp)


def study_block(call: KernelCall, position: int, block: int, budget: int | None = LONG_BUDGET) -> BlockStudy:
    """Simulate one block for its pictures. Only a schedule has a budget, since an endless loop is a finding."""
    options = Options(budget=None if needs_simulation(call) else budget)
    result = simulate_block(call, position, block, _STUDY_RECORDERS, options)
    logs = result.recorded(AccessRecorder).logs
    counted = result.recorded(Counters).totals
    printed = result.recorded(PrintRecorder)
    is_complete = not result.is_cut_short
    sites = sorted(counted, key=lambda site: (site.line, site.op != "load", site))
    totals = {site: counted[site] for site in sites if counted[site].worst}
    touches = touches_of(logs, call.program.shared_shapes(position), is_complete)
    if needs_simulation(call):
        touches = with_widths(touches, call, call.launches[position])
    return BlockStudy(
        result.findings,
        result.recorded(ShuffleRecorder).steps,
        touches,
        totals,
        is_complete,
        result.recorded(TensorCoreRecorder).calls,
        result.recorded(CopyRecorder).log,
        [one for one in printed.calls if one.block in (block, None)],
        printed.first_block_threads,
    )


def printed_by_launch(call: KernelCall, position: int) -> list[PrintCall] | None:
    """Return what all the blocks of a launch print, or None if they would take more than a few seconds."""
    launch = call.launches[position]
    ready, _ = _after_earlier_launches(call, position)
    try:
        if not measure_cost(ready, position, BUDGET).fits(launch, launch.blocks, BUDGET):
            return None
        result = simulate(ready, {position: range(launch.blocks)}, Options(budget=BUDGET), [PrintRecorder])
    except (KernelFault, SimulationLimitError):
        return None
    return None if result.is_cut_short else result.recorded(PrintRecorder).calls


def busiest_launch(call: KernelCall) -> int:
    """Return the position of the launch with the most threads. In a tie, it is the last."""
    sizes = [launch.blocks * launch.threads if launch.is_known else 0 for launch in call.launches]
    return max(range(len(sizes)), key=lambda position: (sizes[position], position))


def fits_budget(call: KernelCall, position: int, budget: int) -> bool:
    """Return whether a block is likely to run to its end within `budget`. With unknown steps, it is true."""
    return work(call.program.thread_steps(position) or 0, call.launches[position].threads) <= budget


def footprint(call: KernelCall, position: int, block: int) -> Footprint | None:
    """Return what one block writes, or None if only a simulation can tell."""
    module = call.program.static_module
    return block_footprint(module.functions[position], module.launches[position], block) if module else None


def shuffling_launches(call: KernelCall) -> list[int]:
    """Return the positions of the launches whose code has a shuffle."""
    return [position for position in range(len(call.launches)) if call.program.has_shuffle(position)]


def simulate_block(
    call: KernelCall,
    position: int,
    block: int,
    recorders: Recorders,
    options: Options = CHECKED,
    *,
    digits: bool = True,
) -> SimulationResult:
    """Simulate one block on what the launches before it leave. Their findings come first.

    A block that waits for others brings the whole grid along. With `digits`, omitted inputs are single digits, so
    that a reader can follow the sums.
    """
    findings: list[Finding] = []
    if not needs_simulation(call):
        ready = StageInputs(call.completed(digits=digits), BUDGET).call_for(position)
    elif digits and position == 0 and call.program.has_shuffle(position):
        # Elsewhere digits would only distort what depends on the data, such as a histogram's conflicts.
        ready = call.completed(digits=True)
    else:
        ready, findings = _after_earlier_launches(call, position)
    launch = call.launches[position]
    try:
        result = simulate(ready, {position: [block]}, options, recorders)
    except WaitsForOtherBlocks:
        if launch.blocks * launch.threads > BATCH_THREADS:
            raise
        all_blocks = [block, *(other for other in range(launch.blocks) if other != block)]  # the first is recorded
        options = replace(options, needs={Need("run all blocks at once", launch.name)})
        result = simulate(ready, {position: all_blocks}, options, recorders)
    return replace(result, findings=[*findings, *result.findings])


def _after_earlier_launches(call: KernelCall, position: int) -> tuple[KernelCall, list[Finding]]:
    """Return the completed call with the arrays that the launches before `position` leave, and their findings."""
    if position == 0:
        return call.completed(), []
    known = _EARLIER_LAUNCHES.setdefault(call, {})
    if position not in known:
        ready, findings = _after_earlier_launches(call, position - 1)
        result = simulate(ready, {position - 1: range(call.launches[position - 1].blocks)})
        known[position] = call_after(result, ready), [*findings, *result.findings]
    return known[position]
