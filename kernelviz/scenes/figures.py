"""The pictures as matplotlib figures. matplotlib is loaded by the first call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from kernelviz.analysis import inspection
from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.errors import ArgumentError, SimulationLimitError, SourceError, position_in, suggest, whole_number
from kernelviz.gpu.timing import Timing
from kernelviz.hardware.devices import Device, optional_device
from kernelviz.hardware.warp import WARP_SIZE, warps_in
from kernelviz.ir.dtypes import as_dtype
from kernelviz.run.sampling import BUDGET, LONG_BUDGET
from kernelviz.run.trace import SimulationResult, Trace
from kernelviz.scenes.comparison import comparison_panels, profile_of
from kernelviz.scenes.fragments import instruction_panel
from kernelviz.scenes.limits import compiled_usage, estimating_device
from kernelviz.scenes.linked import LinkedViews, with_example_sizes
from kernelviz.scenes.memory import memory_panel
from kernelviz.scenes.pipeline import pipeline_panel
from kernelviz.scenes.scene import Panel
from kernelviz.scenes.selection import Selection
from kernelviz.scenes.shuffles import shuffle_panel, steps_of_warp
from kernelviz.sim.flow.launcher import choose_blocks
from kernelviz.sim.machine.lanes import coordinates_text
from kernelviz.sim.machine.machine import Options
from kernelviz.sim.record.copy_log import CopyRecorder
from kernelviz.sim.record.counters import Counters, Request
from kernelviz.sim.record.shuffle_log import ShuffleRecorder
from kernelviz.sweeps.counting import most_wasteful_requests

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NO_SHUFFLES = "This kernel does not shuffle."
_BIND = " Bind a reduce loop to threadIdx.x to see some."


def plot_grid(kernel: Kernel | Schedule, block: int | Sequence[int] = 0, launch: int = -1) -> Figure:
    """The grid, one block's threads coloured by warp, and the elements that they read and write.

    `block` is a number or (x, y, z); -1 is the last, where idle threads are. `launch` picks one of several.
    """
    built = _as_kernel(kernel, "plot_grid")
    position = position_in(launch, len(built.launches), "launch")
    chosen = built.launches[position]
    (number,) = choose_blocks([block], chosen) if chosen.is_known else (0,)
    views = LinkedViews(built, Selection(position, number), inspection.footprint(built.call, position, number))
    if not (note := inspection.obstacle(built.call)):
        try:
            views = replace(views, study=inspection.study_block(built.call, position, number))
        except (SourceError, SimulationLimitError) as error:
            note = f"The block could not be simulated. {error}"
    return as_figure([*views.launch_panels(), *views.tensor_panels(), *([Panel("Tensors", note, 320)] if note else [])])


def plot_shuffle(source: Kernel | Schedule | Trace, warp: int = 0, first_step: int = 0) -> Figure:
    """One warp's shuffles, lane by lane, for ten steps from `first_step`.

    A trace shows the values of its first block. A kernel is simulated on its arguments, or else on single digits.
    """
    if isinstance(source, Trace):
        result = source.result
    else:
        kernel = _as_kernel(source, "plot_shuffle")
        if note := inspection.obstacle(kernel.call):
            return as_figure([Panel("Shuffles", note, 600)])
        if not (positions := inspection.shuffling_launches(kernel.call)):
            return as_figure(
                [Panel("Shuffles", _NO_SHUFFLES + ("" if inspection.needs_simulation(kernel.call) else _BIND), 600)]
            )
        result = inspection.simulate_block(kernel.call, positions[0], 0, [ShuffleRecorder])
    log = result.recorded(ShuffleRecorder)
    if not log.steps:
        note = _NO_SHUFFLES + _BIND
        if "__shfl" in result.source or not isinstance(source, Trace):
            note = "The first simulated block does not shuffle. Pass kernel.simulate(blocks=[...]) to see another."
        return as_figure([Panel("Shuffles", note, 600)])
    warp = position_in(warp, warps_in(len(log.steps[0].active)), "warp")
    first = position_in(first_step, len(steps_of_warp(log.steps, warp)) or 1, "first_step")
    return as_figure([shuffle_panel(log.steps, warp, log.block, first)])


def plot_fragments(
    source: Kernel | Schedule | str = "mma", dtype: Any = "float16", lane: int | None = None, warp: int = 0
) -> Figure:
    """Which lane and register hold each element of a tensor core's A, B and C, with `lane` picked out.

    `source` is an instruction on `dtype`: "mma", "wmma", a shape such as "m16n8k8", or "ldmatrix.x4.trans". Of a
    kernel, one `warp` of the first block is simulated, and its `ldmatrix` calls are drawn too, with their banks.
    """
    lane = None if lane is None else position_in(lane, WARP_SIZE, "lane")
    if isinstance(source, str):
        return as_figure([instruction_panel(source, as_dtype(dtype).name, lane)])
    kernel = _as_kernel(source, "plot_fragments")
    if note := inspection.obstacle(kernel.call):
        return as_figure([Panel("Tensor cores", note, 600)])
    for position, launch in enumerate(kernel.launches):
        if (study := inspection.study_block(kernel.call, position, 0)).tile_calls:
            number = position_in(warp, warps_in(launch.threads), "warp")
            selection = Selection(position, 0, number, None if lane is None else number * WARP_SIZE + lane)
            return as_figure(*([panel] for panel in LinkedViews(kernel, selection, study=study).fragment_panels()))
    note = "The first block does not use tensor cores. Schedule a matrix product with tensorize() to see them."
    return as_figure([Panel("Tensor cores", note, 600)])


def plot_memory(
    source: Kernel | Schedule | Trace, line: int | None = None, buffer: str | None = None, op: str | None = None
) -> Figure:
    """One warp's request: its lanes over the sectors of global memory, or over the banks of shared memory.

    It is the costliest, as a multiple of the least that it could cost. `line`, `buffer` and `op` ("load", "store"
    or "atomic") narrow the choice. Of a kernel, the first block of each launch is simulated.
    """
    if isinstance(source, Trace):
        text = source.source
        launches = source.launches
        found = dict.fromkeys(_most_wasteful_in(source.result), launches[0] if len(launches) == 1 else None)
    else:
        kernel = _as_kernel(source, "plot_memory")
        if note := inspection.obstacle(kernel.call):
            return as_figure([Panel("Memory", note, 600)])
        text = kernel.source
        found = {
            request: launch
            for position, launch in enumerate(kernel.launches)
            for request in _most_wasteful_in_first_block(kernel, position)
        }
    line = None if line is None else whole_number(line, "line", ArgumentError)
    matching = _matching(list(found), line=line, buffer=getattr(buffer, "name", buffer), op=op)
    if not matching:
        return as_figure([Panel("Memory", "The simulated blocks use neither global nor shared memory.", 600)])
    request = max(matching, key=lambda r: (*r.excess, -r.site.line))
    block = coordinates_text(request.block, launch.grid) if (launch := found[request]) else str(request.block)
    return as_figure([memory_panel(request, block, text)])


def _most_wasteful_in(result: SimulationResult) -> list[Request]:
    return [totals.worst for totals in result.recorded(Counters).totals.values() if totals.worst]


def _most_wasteful_in_first_block(kernel: Kernel, position: int) -> list[Request]:
    if inspection.fits_budget(kernel.call, position, BUDGET):
        return _most_wasteful_in(inspection.simulate_block(kernel.call, position, 0, [Counters], digits=False))
    return most_wasteful_requests(kernel.call, position)


def plot_pipeline(kernel: Kernel | Schedule, launch: int = -1) -> Figure:
    """The first block's asynchronous copies: which stage is in flight, and which is read, at each turn."""
    built = _as_kernel(kernel, "plot_pipeline")
    position = position_in(launch, len(built.launches), "launch")
    if note := inspection.obstacle(built.call):
        return as_figure([Panel("Asynchronous copies", note, 600)])
    result = inspection.simulate_block(built.call, position, 0, [CopyRecorder], Options(budget=LONG_BUDGET))
    block = coordinates_text(0, built.launches[position].grid)
    return as_figure([pipeline_panel(result.recorded(CopyRecorder).log, block)])


def plot_limits(kernel: Kernel | Schedule, device: str | None = None, launch: int = -1) -> Figure:
    """Each extent against its limit, and the occupancy on `device` with what limits it."""
    built = _as_kernel(kernel, "plot_limits", device)
    position = position_in(launch, len(built.launches), "launch")
    target = _device_of(built, device)
    usage = compiled_usage(built, position, estimating_device(target, built))
    return as_figure(LinkedViews(built, Selection(position)).limit_panels(usage, target))


def plot_comparison(
    a: Kernel | Schedule, b: Kernel | Schedule, device: str | None = None, timings: Sequence[Timing] = ()
) -> Figure:
    """Why one kernel beats another: their counts, the largest differences in words, and how their code differs.

    `timings` are A's and B's, if a GPU has measured them.
    """
    if (
        not isinstance(timings, Sequence)
        or len(timings) not in (0, 2)
        or not all(isinstance(t, Timing) for t in timings)
    ):
        raise ArgumentError("timings= takes a pair of results from Kernel.time(): A's, then B's.")
    kernels = [_as_kernel(one, "plot_comparison", device) for one in (a, b)]
    target = estimating_device(_device_of(kernels[1], device), *kernels)
    pairs = zip(kernels, timings or (None, None), strict=True)
    words, measures, diff = comparison_panels(*(replace(profile_of(k, target), timing=t) for k, t in pairs))
    return as_figure([words, measures], [diff])


def _device_of(kernel: Kernel, device: str | None) -> Device | None:
    return optional_device(device) or kernel.call.program.device


def _matching(requests: list[Request], **wanted: object) -> list[Request]:
    so_far = ""
    for what, value in wanted.items():
        if value is not None:
            known = map(str, sorted({getattr(request.site, what) for request in requests}))
            so_far += f"{' and ' * bool(so_far)}{what}={value!r}"
            if not (requests := [request for request in requests if getattr(request.site, what) == value]):
                hint = suggest("" if what == "line" else value, known, f"{what}s to choose from")
                raise ArgumentError(f"No simulated request has {so_far}. {hint}")
    return requests


def as_figure(*rows: Sequence[Panel]) -> Figure:
    from kernelviz.scenes.drawing import draw

    return draw(*rows)


def _as_kernel(source: object, who: str, device: str | None = None) -> Kernel:
    if not isinstance(source, Kernel | Schedule):
        raise ArgumentError(f"{who} takes a kernel or a schedule, not {type(source).__name__}.")
    return with_example_sizes(source.build(device) if isinstance(source, Schedule) else source)
