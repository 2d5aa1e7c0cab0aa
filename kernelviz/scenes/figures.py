"""The `plot_` functions that draw the explorer's pictures as figures. matplotlib is imported by the first call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from kernelviz.analysis import inspection
from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.errors import ArgumentError, SimulationLimitError, SourceError, position_in, suggest, whole_number
from kernelviz.gpu.timing import Timing
from kernelviz.hardware.devices import optional_device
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
from kernelviz.scenes.scene import Panel, note_panel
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
_HOW_TO_SHUFFLE = f"{_NO_SHUFFLES} Bind a reduce loop to threadIdx.x to see some shuffles."


def plot_grid(kernel: Kernel | Schedule, block: int | Sequence[int] = 0, launch: int = -1) -> Figure:
    """Draw the grid, one block's threads coloured by warp, and the elements that they read and write.

    Args:
        kernel: The kernel or schedule to draw.
        block: The block to show, as a number or (x, y, z). -1 is the last block, which is where idle threads are.
        launch: The position of the launch, if the kernel has several.

    Returns:
        A matplotlib figure.

    Raises:
        ArgumentError: If the block or the launch does not exist.

    Example:
        >>> kv.plot_grid(kv.examples.vector_add(1000), block=-1)
        <Figure: Grid, Block 3, A, read, B, read, C, written>
    """
    built = _as_kernel(kernel, "plot_grid")
    position = position_in(launch, len(built.launches), "launch")
    chosen = built.launches[position]
    number = choose_blocks([block], chosen)[0] if chosen.is_known else 0
    views = LinkedViews(built, Selection(position, number), inspection.footprint(built.call, position, number))
    note = inspection.obstacle(built.call)
    if not note:
        try:
            views = replace(views, study=inspection.study_block(built.call, position, number))
        except (SourceError, SimulationLimitError) as error:
            note = f"The block could not be simulated. {error}"
    panels = views.launch_panels() + views.tensor_panels()
    if note:
        panels.append(Panel("Tensors", note, 320))
    return as_figure(panels)


def plot_shuffle(source: Kernel | Schedule | Trace, warp: int = 0, first_step: int = 0) -> Figure:
    """Draw up to ten of one warp's shuffles, with the value in each lane and an arrow for each read.

    Args:
        source: A trace, whose first simulated block is drawn with its values. Or a kernel or a schedule, which is
            simulated on its arguments, or on single digits if it has none.
        warp: The number of the warp within its block.
        first_step: The position of the first shuffle to draw, among those of the warp.

    Returns:
        A matplotlib figure. If there are no shuffles, it says so.

    Raises:
        ArgumentError: If the warp or the step does not exist.

    Example:
        >>> kv.plot_shuffle(kv.examples.warp_scan(rows=1, width=8))
        <Figure: Shuffles in warp 0 of block 0>
    """
    if isinstance(source, Trace):
        result = source.result
    else:
        call = _as_kernel(source, "plot_shuffle").call
        if obstacle := inspection.obstacle(call):
            return _note_figure("Shuffles", obstacle)
        positions = inspection.shuffling_launches(call)
        if not positions:
            return _note_figure("Shuffles", _NO_SHUFFLES if inspection.needs_simulation(call) else _HOW_TO_SHUFFLE)
        result = inspection.simulate_block(call, positions[0], 0, [ShuffleRecorder])
    log = result.recorded(ShuffleRecorder)
    if not log.steps:
        if isinstance(source, Trace) and "__shfl" not in result.source:
            return _note_figure("Shuffles", _HOW_TO_SHUFFLE)
        note = "The first simulated block does not shuffle. Pass kernel.simulate(blocks=[...]) to see another."
        return _note_figure("Shuffles", note)
    warp = position_in(warp, warps_in(len(log.steps[0].active)), "warp")
    first = position_in(first_step, len(steps_of_warp(log.steps, warp)) or 1, "first_step")
    return as_figure([shuffle_panel(log.steps, warp, log.block, first)])


def plot_fragments(
    source: Kernel | Schedule | str = "mma", dtype: Any = "float16", lane: int | None = None, warp: int = 0
) -> Figure:
    """Draw which lane and register hold each element of a tensor core's matrices A, B and C.

    Args:
        source: The name of an instruction: "mma", "wmma", a shape such as "m16n8k8", or a load such as
            "ldmatrix.x4.trans". Or a kernel or a schedule, whose first block is simulated. Its `ldmatrix` calls are
            then drawn too, with their banks.
        dtype: The type of A and B, if `source` is a name.
        lane: A lane to highlight, from 0 to 31.
        warp: The warp to draw, if `source` is a kernel or a schedule.

    Returns:
        A matplotlib figure. If the kernel does not use tensor cores, it says so.

    Raises:
        ArgumentError: If there is no such instruction for `dtype`, or the lane or the warp does not exist.

    Example:
        >>> kv.plot_fragments("mma", "float16", lane=5)
        <Figure: mma.sync.m16n8k16: f16 × f16 into f32>
    """
    lane = None if lane is None else position_in(lane, WARP_SIZE, "lane")
    if isinstance(source, str):
        return as_figure([instruction_panel(source, as_dtype(dtype).name, lane)])
    kernel = _as_kernel(source, "plot_fragments")
    if obstacle := inspection.obstacle(kernel.call):
        return _note_figure("Tensor cores", obstacle)
    for position, launch in enumerate(kernel.launches):
        study = inspection.study_block(kernel.call, position, 0)
        if study.tile_calls:
            warp = position_in(warp, warps_in(launch.threads), "warp")
            selection = Selection(position, warp=warp, thread=None if lane is None else warp * WARP_SIZE + lane)
            return as_figure(*([panel] for panel in LinkedViews(kernel, selection, study=study).fragment_panels()))
    note = "The first block does not use tensor cores. Schedule a matrix product with tensorize() to see them."
    return _note_figure("Tensor cores", note)


def plot_memory(
    source: Kernel | Schedule | Trace, line: int | None = None, buffer: str | None = None, op: str | None = None
) -> Figure:
    """Draw one warp's memory request: its lanes above the sectors of global memory, or the banks of shared memory.

    Of the requests that match, it draws the one whose cost is the largest multiple of the least that it could cost.

    Args:
        source: A trace, or a kernel or a schedule, of which the first block of each launch is simulated.
        line: Consider only the requests on this line of the CUDA.
        buffer: Consider only the requests to the array with this name.
        op: Consider only one kind of request: "load", "store" or "atomic".

    Returns:
        A matplotlib figure.

    Raises:
        ArgumentError: If no request matches `line`, `buffer` and `op`. The message lists the choices.

    Example:
        >>> kv.plot_memory(kv.examples.transpose("naive", 64, 64), buffer="A")
        <Figure: Load of A in global memory: 32 sectors, where 4 would do>
    """
    if isinstance(source, Trace):
        code = source.source
        only_launch = source.launches[0] if len(source.launches) == 1 else None
        launch_of = dict.fromkeys(_most_wasteful_in(source.result), only_launch)
    else:
        kernel = _as_kernel(source, "plot_memory")
        if obstacle := inspection.obstacle(kernel.call):
            return _note_figure("Memory", obstacle)
        code = kernel.source
        launch_of = {
            request: launch
            for position, launch in enumerate(kernel.launches)
            for request in _most_wasteful_in_first_block(kernel, position)
        }
    line = None if line is None else whole_number(line, "line", ArgumentError)
    matching = _matching(list(launch_of), line=line, buffer=getattr(buffer, "name", buffer), op=op)
    if not matching:
        return _note_figure("Memory", "The simulated blocks use neither global nor shared memory.")
    request = max(matching, key=lambda request: (*request.excess, -request.site.line))
    launch = launch_of[request]
    block = coordinates_text(request.block, launch.grid) if launch else str(request.block)
    return as_figure([memory_panel(request, block, code)])


def _most_wasteful_in(result: SimulationResult) -> list[Request]:
    return [totals.worst for totals in result.recorded(Counters).totals.values() if totals.worst]


def _most_wasteful_in_first_block(kernel: Kernel, position: int) -> list[Request]:
    if inspection.fits_budget(kernel.call, position, BUDGET):
        return _most_wasteful_in(inspection.simulate_block(kernel.call, position, 0, [Counters], digits=False))
    return most_wasteful_requests(kernel.call, position)


def _matching(requests: list[Request], **wanted: object) -> list[Request]:
    """Return the requests whose site has each of the `wanted` attributes that is not None, or raise ArgumentError."""
    conditions = []
    for name, value in wanted.items():
        if value is None:
            continue
        conditions.append(f"{name}={value!r}")
        choices = sorted({getattr(request.site, name) for request in requests})
        if value not in choices:
            # A line number that is spelled alike is no better a guess than any other.
            hint = suggest("" if name == "line" else value, map(str, choices), f"{name}s to choose from")
            raise ArgumentError(f"No simulated request has {' and '.join(conditions)}. {hint}")
        requests = [request for request in requests if getattr(request.site, name) == value]
    return requests


def plot_pipeline(kernel: Kernel | Schedule, launch: int = -1) -> Figure:
    """Draw the first block's asynchronous copies: which stage is being filled, and which is read, in each iteration.

    Args:
        kernel: The kernel or schedule to simulate.
        launch: The position of the launch, if the kernel has several.

    Returns:
        A matplotlib figure of the first 12 iterations. If there are no asynchronous copies, it says so.

    Example:
        >>> kv.plot_pipeline(kv.examples.matmul("pipelined mma", 128, 128, 128))
        <Figure: Asynchronous copies>
    """
    built = _as_kernel(kernel, "plot_pipeline")
    position = position_in(launch, len(built.launches), "launch")
    if obstacle := inspection.obstacle(built.call):
        return _note_figure("Asynchronous copies", obstacle)
    result = inspection.simulate_block(built.call, position, 0, [CopyRecorder], Options(budget=LONG_BUDGET))
    block = coordinates_text(0, built.launches[position].grid)
    return as_figure([pipeline_panel(result.recorded(CopyRecorder).log, block)])


def plot_limits(kernel: Kernel | Schedule, device: str | None = None, launch: int = -1) -> Figure:
    """Draw each extent of a launch against its limit, and the occupancy with the resource that limits it.

    Args:
        kernel: The kernel or schedule to draw. It is compiled, to count its registers.
        device: The name of a GPU, such as "A100". The default is the GPU that the kernel was built for. If it has
            none, the limits are those that all GPUs share, and the title names the GPU of the occupancy.
        launch: The position of the launch, if the kernel has several.

    Returns:
        A matplotlib figure.

    Example:
        >>> kv.plot_limits(kv.examples.vector_add(), device="A100")
        <Figure: Launch limits, Occupancy on A100: 100%>
    """
    built = _as_kernel(kernel, "plot_limits", device)
    position = position_in(launch, len(built.launches), "launch")
    chosen = optional_device(device) or built.call.program.device
    usage = compiled_usage(built, position, estimating_device(chosen, built))
    return as_figure(LinkedViews(built, Selection(position)).limit_panels(usage, chosen))


def plot_comparison(
    a: Kernel | Schedule, b: Kernel | Schedule, device: str | None = None, timings: Sequence[Timing] = ()
) -> Figure:
    """Draw how two kernels differ: the largest differences in words, their counts as bars, and a diff of their code.

    Args:
        a: The first kernel or schedule.
        b: The kernel or schedule to compare with it.
        device: The name of the GPU for which to count registers and occupancy. The default is the one that `b` was
            built for, or else one that can run both.
        timings: The results of `a.time()` and `b.time()`, if a GPU has measured them.

    Returns:
        A matplotlib figure.

    Raises:
        ArgumentError: If a kernel lacks the arguments to be simulated, or `timings` is not a pair of times.

    Example:
        >>> naive = kv.examples.transpose("naive", 64, 64)
        >>> padded = kv.examples.transpose("padded", 64, 64)
        >>> kv.plot_comparison(naive, padded)
        <Figure: How kernel B differs from kernel A, Side by side, Code>
    """
    has_length = isinstance(timings, Sequence) and len(timings) in (0, 2)
    if not has_length or not all(isinstance(timing, Timing) for timing in timings):
        raise ArgumentError("timings= takes a pair of results from Kernel.time(): A's, then B's.")
    kernels = [_as_kernel(one, "plot_comparison", device) for one in (a, b)]
    target = estimating_device(optional_device(device) or kernels[1].call.program.device, *kernels)
    pairs = zip(kernels, timings or (None, None), strict=True)
    words, bars, diff = comparison_panels(*(replace(profile_of(k, target), timing=timing) for k, timing in pairs))
    return as_figure([words, bars], [diff])


def as_figure(*rows: Sequence[Panel]) -> Figure:
    """Return a figure of rows of panels. Unlike `drawing.draw`, this can be imported without matplotlib."""
    from kernelviz.scenes.drawing import draw

    return draw(*rows)


def _note_figure(title: str, note: str) -> Figure:
    return as_figure([note_panel(title, note)])


def _as_kernel(source: object, caller: str, device: str | None = None) -> Kernel:
    if not isinstance(source, Kernel | Schedule):
        raise ArgumentError(f"{caller} takes a kernel or a schedule, not {type(source).__name__}.")
    return with_example_sizes(source.build(device) if isinstance(source, Schedule) else source)
