"""The pictures as matplotlib figures. matplotlib is loaded by the first call."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from kernelviz.api import inspection
from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.api.trace import Trace
from kernelviz.cuda.launch import Launch
from kernelviz.errors import ArgumentError, position_in
from kernelviz.gpu.timing import Timing
from kernelviz.hardware.warp import warps_in
from kernelviz.scenes.elements import elements_panel
from kernelviz.scenes.grid import block_panel, grid_panel
from kernelviz.scenes.scene import Panel
from kernelviz.scenes.shuffles import shuffle_panel, steps_of_warp
from kernelviz.scenes.timings import TimedRun, timings_panel
from kernelviz.sim.footprint import Footprint
from kernelviz.sim.launcher import choose_blocks

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_grid(kernel: Kernel | Schedule, block: int | Sequence[int] = 0, launch: int = -1) -> Figure:
    """The grid, one block's threads coloured by warp, and the output elements that each owns.

    `block` is a number or (x, y, z); -1 is the last, where idle threads are. `launch` picks one of several.
    """
    built = _as_kernel(kernel, "plot_grid")
    position = position_in(launch, len(built.launches), "launch")
    chosen = built.launches[position]
    (number,) = choose_blocks([block], chosen)
    return _draw(launch_panels(chosen, number, inspection.footprint(built, position, number)))


def plot_shuffle(source: Kernel | Schedule | Trace, warp: int = 0, first_step: int = 0) -> Figure:
    """One warp's shuffles, lane by lane, for ten steps from `first_step`.

    A trace shows the values of its first block. A kernel is simulated on single digits.
    """
    if isinstance(source, Trace):
        trace = source
    else:
        kernel = _as_kernel(source, "plot_shuffle")
        trace = inspection.trace_block(kernel, next(iter(inspection.shuffling_launches(kernel)), 0), 0)
    log = trace._machine.log
    if not log.shuffles:
        return _draw(
            [Panel("Shuffles", "This kernel does not shuffle. Bind a reduce loop to threadIdx.x to see some.", 600)]
        )
    warp = position_in(warp, warps_in(len(log.shuffles[0].active)), "warp")
    first = position_in(first_step, len(steps_of_warp(log.shuffles, warp)) or 1, "first_step")
    return _draw([shuffle_panel(log.shuffles, warp, log.shuffling_block, first)])


def plot_timings(timings: Any) -> Figure:
    """Measured times as bars.

    Takes an explorer, a `Timing`, a list or dict of them, or a DataFrame with `time_ms` and `device`.
    """
    return _draw([timings_panel(_timed_runs(getattr(timings, "runs", timings)))])


def launch_panels(launch: Launch, block: int, footprint: Footprint | None) -> list[Panel]:
    panels = [grid_panel(launch, block), block_panel(launch, block, footprint)]
    return [*panels, elements_panel(launch, footprint)] if footprint else panels


def _draw(panels: Sequence[Panel]) -> Figure:
    from kernelviz.scenes.drawing import draw

    return draw(panels)


def _as_kernel(source: object, who: str) -> Kernel:
    if not isinstance(source, Kernel | Schedule):
        raise ArgumentError(f"{who} takes a kernel or a schedule, not {type(source).__name__}.")
    return source.build() if isinstance(source, Schedule) else source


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
