"""The explorer's pictures of one kernel, and the choice of launch, block and warp that they show."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import ipywidgets

from kernelviz.api import inspection
from kernelviz.api.kernel import Kernel
from kernelviz.api.trace import Trace
from kernelviz.errors import counted
from kernelviz.hardware.warp import warps_in
from kernelviz.scenes.figures import launch_panels, traced_panels
from kernelviz.scenes.scene import LegendEntry, Panel
from kernelviz.scenes.shuffles import STEPS_SHOWN, shuffle_panel, steps_of_warp
from kernelviz.sim.findings import Finding
from kernelviz.sim.lanes import coordinates, coordinates_text
from kernelviz.sim.launcher import choose_blocks
from kernelviz.widgets.view import Tone, View
from kernelviz.widgets.worker import Job, Worker


def set_visible(widget: Any, is_visible: bool) -> None:
    widget.layout.display = None if is_visible else "none"


class Pictures:
    """The grid follows a control at once. What needs a simulation follows in the background."""

    def __init__(
        self,
        worker: Worker,
        guarded: Callable[[Callable[..., None]], Callable[..., None]],
        on_findings: Callable[[Sequence[Finding]], None],
    ) -> None:
        self._worker, self._on_findings = worker, on_findings
        self.grid_view, self.lane_view, self._note_view = View(), View(), View()
        self._stop_button = ipywidgets.Button(description="Stop simulating")
        self._stop_button.on_click(guarded(lambda _: self._stop()))
        self.note_row = ipywidgets.HBox([self._note_view, self._stop_button]).add_class("kv-progress")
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
        for control in (self.launch, self.warp, self.first_step, self._stop_button):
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
        elif self._kernel and (launch := self._kernel.launches[self.launch.value]).is_known:
            grid = launch.grid
            x, y, z = (-1 if 0 < at == end - 1 else at for at, end in zip(coordinates(number, grid), grid, strict=True))
            self._block = x, y, z
            self._redraw()

    def _redraw(self) -> None:
        if (kernel := self._kernel) is None:
            return
        position = self.launch.value
        launch = kernel.launches[position]
        block = 0
        if launch.is_known:
            place = [min(at, end - 1) for at, end in zip(self._block, launch.grid, strict=True)]
            (block,) = choose_blocks([place], launch)
        self._draw_launch(launch_panels(launch, block, inspection.footprints(kernel, position, block)))
        self._trace = None
        self._worker.cancel("block")
        self._on_findings([])
        is_foreign, obstacle = inspection.is_foreign(kernel), inspection.obstacle(kernel)
        self._note(obstacle or "")
        if obstacle or not (is_foreign or position in inspection.shuffling_launches(kernel)):
            self._draw_shuffles()
            return

        def simulate() -> Callable[[], None]:
            trace = inspection.trace_block(kernel, position, block)
            panels = traced_panels(trace, block) if is_foreign else None
            return lambda: self._take(trace, panels, which)

        which = f"block {coordinates_text(block, launch.grid)}"
        which += f" of {launch.name}, after the launches before it" if position else ""
        if is_foreign:
            self._note(f"Simulating {which}…", is_busy=True)
        self.lane_view.stale = True
        self._worker.submit("block", Job(simulate, self._fail))

    def _draw_launch(self, panels: list[Panel]) -> None:
        self.panels = grid, *others = panels
        hint = [LegendEntry("click a block to look inside it")] * (sum(bool(box.pick) for box in grid.boxes) > 1)
        self.grid_view.show_panels([replace(grid, legend=[*grid.legend, *hint]), *others])

    def _take(self, trace: Trace, panels: list[Panel] | None, which: str) -> None:
        self._trace = trace
        self.lane_view.stale = self.grid_view.stale
        self._draw_shuffles()
        self._on_findings(trace.findings)
        if panels:
            self._draw_launch(panels)
        if trace.findings:
            self._note(f"Simulated {which}: {counted(len(trace.findings), 'finding')}, marked in the code.", "bad")
        elif panels:
            self._note(f"Simulated {which}: no findings.")

    def _fail(self, error: Exception) -> None:
        self._draw_shuffles()
        self._note(f"The block could not be simulated. {error}", "bad")

    def _stop(self) -> None:
        if self._worker.cancel("block"):
            self._draw_shuffles()
            self._note("Stopped. Click a block to simulate it.")

    def _note(self, text: str, tone: Tone = "plain", *, is_busy: bool = False) -> None:
        self._note_view.show_message(text, tone)
        set_visible(self._stop_button, is_busy)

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
