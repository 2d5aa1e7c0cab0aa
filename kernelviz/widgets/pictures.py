"""The explorer's pictures of one kernel, and the choice of launch, block and warp that they show."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import ipywidgets

from kernelviz.api import inspection
from kernelviz.api.kernel import Kernel
from kernelviz.api.trace import Trace
from kernelviz.hardware.warp import warps_in
from kernelviz.scenes.figures import launch_panels
from kernelviz.scenes.scene import LegendEntry, Panel
from kernelviz.scenes.shuffles import STEPS_SHOWN, shuffle_panel, steps_of_warp
from kernelviz.sim.lanes import coordinates
from kernelviz.sim.launcher import choose_blocks
from kernelviz.widgets.view import View
from kernelviz.widgets.worker import Job, Worker


def set_visible(widget: Any, is_visible: bool) -> None:
    widget.layout.display = None if is_visible else "none"


class Pictures:
    """The grid follows a control at once. The shuffles need a simulation, so they follow in the background."""

    def __init__(self, worker: Worker, guarded: Callable[[Callable[..., None]], Callable[..., None]]) -> None:
        self._worker = worker
        self.grid_view, self.lane_view = View(), View()
        self.panels: list[Panel] = []
        self._kernel: Kernel | None = None
        self._trace: Trace | None = None
        self._block = (0, 0, 0)  # -1 stands for the last, so that an edge block stays chosen as the grid changes
        self.launch = ipywidgets.BoundedIntText(0, max=0, description="launch", layout={"width": "150px"})
        self.warp = ipywidgets.IntSlider(0, max=0, description="show warp")
        self.first_step = ipywidgets.IntSlider(0, max=0, description="from step")
        # Above the picture, whose height they change: a slider must not move under the mouse.
        sliders = ipywidgets.HBox([self.warp, self.first_step]).add_class("kv-choice")
        self.rows = [self.launch.add_class("kv-choice"), self.grid_view, sliders, self.lane_view]
        for control in (self.launch, self.warp, self.first_step):
            set_visible(control, False)
        self.launch.observe(guarded(lambda _: self._redraw()), "value")
        self.warp.observe(guarded(lambda _: self._draw_shuffles()), "value")
        self.first_step.observe(guarded(lambda _: self._draw_shuffles()), "value")
        self.grid_view.on_pick(guarded(self._pick))

    def show(self, kernel: Kernel) -> None:
        self._kernel, last = None, len(kernel.launches) - 1
        if self.launch.max != last:
            self.launch.max = self.launch.value = last
        set_visible(self.launch, last > 0)
        self._kernel = kernel
        self._redraw()

    def _pick(self, what: str, number: int) -> None:
        if what == "warp":
            self.warp.value = number
        elif self._kernel:
            grid = self._kernel.launches[self.launch.value].grid
            x, y, z = (-1 if 0 < at == end - 1 else at for at, end in zip(coordinates(number, grid), grid, strict=True))
            self._block = x, y, z
            self._redraw()

    def _redraw(self) -> None:
        if (kernel := self._kernel) is None:
            return
        position = self.launch.value
        launch = kernel.launches[position]
        (block,) = choose_blocks([[min(at, end - 1) for at, end in zip(self._block, launch.grid, strict=True)]], launch)
        self.panels = launch_panels(launch, block, inspection.footprint(kernel, position, block))
        grid, *others = self.panels
        hint = [LegendEntry("click a block to look inside it")] * (launch.blocks > 1)
        self.grid_view.show_panels([replace(grid, legend=[*grid.legend, *hint]), *others])
        self._trace = None
        self._worker.cancel("block")
        if position not in inspection.shuffling_launches(kernel):
            self._draw_shuffles()
            return

        def simulate() -> Callable[[], None]:
            trace = inspection.trace_block(kernel, position, block)
            return lambda: self._take(trace)

        self.lane_view.stale = True
        self._worker.submit("block", Job(simulate, self._fail))

    def _take(self, trace: Trace) -> None:
        self._trace = trace
        self.lane_view.stale = self.grid_view.stale
        self._draw_shuffles()

    def _fail(self, error: Exception) -> None:
        self._draw_shuffles()
        self.lane_view.show_message(f"The block could not be simulated. {error}", "bad")

    def _draw_shuffles(self) -> None:
        log = self._trace._machine.log if self._trace else None
        if log and log.shuffles:
            self.warp.max = warps_in(len(log.shuffles[0].active)) - 1
            self.first_step.max = max(0, len(steps_of_warp(log.shuffles, self.warp.value)) - STEPS_SHOWN)
            panel = shuffle_panel(log.shuffles, self.warp.value, log.shuffling_block, self.first_step.value)
            self.lane_view.show_panels([panel])
        else:
            self.lane_view.show_panels([])
        for slider in (self.warp, self.first_step):
            set_visible(slider, bool(log and log.shuffles) and slider.max > 0)
