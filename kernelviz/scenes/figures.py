"""The pictures as matplotlib figures. matplotlib is loaded by the first call."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from kernelviz.api import inspection
from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.api.trace import Trace
from kernelviz.cuda.launch import Launch
from kernelviz.errors import ArgumentError, SimulationLimitError, SourceError, position_in, suggest, whole_number
from kernelviz.gpu.timing import Timing
from kernelviz.hardware.warp import warps_in
from kernelviz.scenes.elements import elements_panel
from kernelviz.scenes.grid import block_panel, grid_panel, unknown_panel
from kernelviz.scenes.memory import memory_panel
from kernelviz.scenes.scene import Panel
from kernelviz.scenes.shuffles import shuffle_panel, steps_of_warp
from kernelviz.scenes.timings import TimedRun, timings_panel
from kernelviz.sim.counters import Request
from kernelviz.sim.footprint import Footprint
from kernelviz.sim.lanes import coordinates_text
from kernelviz.sim.launcher import choose_blocks

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_OUTPUTS_SHOWN = 3


def plot_grid(kernel: Kernel | Schedule, block: int | Sequence[int] = 0, launch: int = -1) -> Figure:
    """The grid, one block's threads coloured by warp, and the output elements that each owns.

    `block` is a number or (x, y, z); -1 is the last, where idle threads are. `launch` picks one of several.
    """
    built = _as_kernel(kernel, "plot_grid")
    position = position_in(launch, len(built.launches), "launch")
    chosen = built.launches[position]
    (number,) = choose_blocks([block], chosen) if chosen.is_known else (0,)
    if not inspection.is_foreign(built):
        return _draw(launch_panels(chosen, number, inspection.footprints(built, position, number)))
    if not (note := inspection.obstacle(built)):
        try:
            return _draw(traced_panels(inspection.trace_block(built, position, number), number))
        except (SourceError, SimulationLimitError) as error:
            note = f"The block could not be simulated. {error}"
    return _draw([*launch_panels(chosen, number, []), Panel("Output", note, 320)])


def plot_shuffle(source: Kernel | Schedule | Trace, warp: int = 0, first_step: int = 0) -> Figure:
    """One warp's shuffles, lane by lane, for ten steps from `first_step`.

    A trace shows the values of its first block. A kernel is simulated on its arguments, or else on single digits.
    """
    if isinstance(source, Trace):
        trace = source
    else:
        kernel = _as_kernel(source, "plot_shuffle")
        if note := inspection.obstacle(kernel):
            return _draw([Panel("Shuffles", note, 600)])
        trace = inspection.trace_block(kernel, next(iter(inspection.shuffling_launches(kernel)), 0), 0)
    log = trace._machine.log
    if not log.shuffles:
        note = "This kernel does not shuffle. Bind a reduce loop to threadIdx.x to see some."
        if "__shfl" in trace.source:
            note = "The first simulated block does not shuffle. Pass kernel.simulate(blocks=[...]) to see another."
        elif not isinstance(source, Trace) and inspection.is_foreign(kernel):
            note = "This kernel does not shuffle."
        return _draw([Panel("Shuffles", note, 600)])
    warp = position_in(warp, warps_in(len(log.shuffles[0].active)), "warp")
    first = position_in(first_step, len(steps_of_warp(log.shuffles, warp)) or 1, "first_step")
    return _draw([shuffle_panel(log.shuffles, warp, log.shuffling_block, first)])


def plot_memory(
    source: Kernel | Schedule | Trace, line: int | None = None, buffer: str | None = None, op: str | None = None
) -> Figure:
    """One warp's request: its lanes over the sectors of global memory, or over the banks of shared memory.

    It is the costliest, as a multiple of the least that it could cost. `line`, `buffer` and `op` ("load", "store"
    or "atomic") narrow the choice. Of a kernel, the first block of each launch is simulated.
    """
    if isinstance(source, Trace):
        traces = [source]
    else:
        kernel = _as_kernel(source, "plot_memory")
        if note := inspection.obstacle(kernel):
            return _draw([Panel("Memory", note, 600)])
        traces = [inspection.trace_block(kernel, position, 0, digits=False) for position in range(len(kernel.launches))]
    found = {t.worst: trace for trace in traces for t in trace._machine.counters.totals.values() if t.worst}
    line = None if line is None else whole_number(line, "line", ArgumentError)
    matching = _matching(list(found), line=line, buffer=getattr(buffer, "name", buffer), op=op)
    if not matching:
        return _draw([Panel("Memory", "The simulated blocks use neither global nor shared memory.", 600)])
    request = max(matching, key=lambda r: (r.cost / r.least_cost, r.cost, -r.site.line))
    launch, *others = found[request].launches
    block = str(request.block) if others else coordinates_text(request.block, launch.grid)
    return _draw([memory_panel(request, found[request].source, block)])


def plot_timings(timings: Any) -> Figure:
    """Measured times as bars.

    Takes an explorer, a `Timing`, a list or dict of them, or a DataFrame with `time_ms` and `device`.
    """
    return _draw([timings_panel(_timed_runs(getattr(timings, "runs", timings)))])


def launch_panels(launch: Launch, block: int, footprints: Sequence[Footprint], is_traced: bool = False) -> list[Panel]:
    """The grid, the block and its outputs. An extent that is still an expression is shown as one."""
    of_grid, of_block = replace(launch, block=(1, 1, 1)), replace(launch, grid=(1, 1, 1))
    return [
        grid_panel(of_grid, block) if of_grid.is_known else unknown_panel("Grid", launch.grid, "blocks"),
        block_panel(launch if launch.is_known else of_block, block, footprints, is_traced)
        if of_block.is_known
        else unknown_panel("Block", launch.block, "threads"),
        *(elements_panel(launch, footprint) for footprint in footprints[:_OUTPUTS_SHOWN]),
    ]


def traced_panels(trace: Trace, block: int) -> list[Panel]:
    """As `launch_panels`, with what the simulated block wrote."""
    footprints = inspection.traced_footprints(trace)
    panels = launch_panels(trace.launches[-1], block, footprints, is_traced=True)
    if others := [footprint.buffer for footprint in footprints[_OUTPUTS_SHOWN:]]:
        panels[-1].caption += f". It also writes to {', '.join(others)}"
    return panels if footprints else [*panels, Panel("Output", "this block writes nothing", 220)]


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


def _draw(panels: Sequence[Panel]) -> Figure:
    from kernelviz.scenes.drawing import draw

    return draw(panels)


def _as_kernel(source: object, who: str) -> Kernel:
    if not isinstance(source, Kernel | Schedule):
        raise ArgumentError(f"{who} takes a kernel or a schedule, not {type(source).__name__}.")
    return (source.build() if isinstance(source, Schedule) else source)._with_example_sizes()


def _timed_runs(timings: Any) -> list[TimedRun]:
    if hasattr(timings, "columns") and {"time_ms", "device"} <= set(timings.columns):
        return [
            _row_as_run(row, number)
            for number, row in enumerate(timings.dropna(subset="time_ms").to_dict("records"), 1)
        ]
    if isinstance(timings, Mapping):
        labelled = list(timings.items())
    else:
        listed = timings if isinstance(timings, Iterable) else [timings]
        labelled = [(f"run {number}", timing) for number, timing in enumerate(listed, 1)]
    if not all(isinstance(timing, Timing) for _, timing in labelled):
        raise ArgumentError(
            "plot_timings takes an explorer, results of Kernel.time() in a list or dict, "
            "or a DataFrame with the columns time_ms and device."
        )
    return [TimedRun(str(label), timing.median_ms, timing.spread_ms, timing.device) for label, timing in labelled]


def _row_as_run(row: dict[str, Any], number: int) -> TimedRun:
    time_ms, spread_ms, device = row.pop("time_ms"), row.pop("spread_ms", 0), row.pop("device")
    if not isinstance(device, str) or not device or not 0 <= time_ms < math.inf:
        raise ArgumentError(
            f"Row {number} has time_ms={time_ms!r} on device={device!r}. Each time needs the name of its GPU."
        )
    row.pop("status", None)
    label = row.get("label") or ", ".join(f"{name}={value}" for name, value in row.items())
    return TimedRun(
        str(label or f"run {number}"), float(time_ms), 0 if math.isnan(spread_ms) else float(spread_ms), device
    )
