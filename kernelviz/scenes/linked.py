"""Every view of one kernel, for one selection. The explorer and the figures both draw these."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from kernelviz.analysis.footprint import Footprint
from kernelviz.analysis.inspection import BlockStudy
from kernelviz.analysis.source_map import launch_of_line, launch_of_loop, lines_of_loop
from kernelviz.analysis.touches import Touches, elements_of
from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.cuda.launch import Launch
from kernelviz.hardware.devices import Device
from kernelviz.hardware.warp import WARP_SIZE
from kernelviz.scenes.block import Activity, block_panel
from kernelviz.scenes.fragments import Warp, tile_call_panels
from kernelviz.scenes.grid import grid_panel, unknown_panel
from kernelviz.scenes.limits import Usage, attributes_panel, estimating_device, limits_panel, occupancy_panel
from kernelviz.scenes.listing import Listing, finding_notes
from kernelviz.scenes.memory import memory_panel
from kernelviz.scenes.pipeline import pipeline_panel
from kernelviz.scenes.scene import Panel
from kernelviz.scenes.script_lines import ScriptLines
from kernelviz.scenes.selection import Selection
from kernelviz.scenes.shuffles import STEPS_SHOWN, shuffle_panel, steps_of_warp
from kernelviz.scenes.tensors import tensor_panel
from kernelviz.scenes.traffic import margin_notes, totals_text, traffic_panel, waste
from kernelviz.sim.machine.findings import Finding
from kernelviz.sim.machine.lanes import coordinates_text
from kernelviz.sim.record.counters import Request
from kernelviz.sim.record.shuffle_log import ShuffleStep

_TENSORS_SHOWN = 8
_REQUESTS_SHOWN = 4


def with_example_sizes(kernel: Kernel) -> Kernel:
    """Return a kernel that can be drawn: `kernel` itself, or a copy with a value for each size that has none."""
    call = kernel.call.with_example_sizes()
    return kernel if call is kernel.call else type(kernel)(call)


@dataclass(frozen=True, eq=False)
class LinkedViews:
    """`footprint` and `study` are those of the selection's block. The study comes later, from a simulation."""

    kernel: Kernel
    selection: Selection
    footprint: Footprint | None = None
    study: BlockStudy | None = None
    schedule: Schedule | None = None
    findings: Sequence[Finding] = ()

    @property
    def launch(self) -> Launch:
        return self.kernel.launches[self.selection.launch]

    @property
    def axis(self) -> str | None:
        """That of the chosen loop."""
        name = self.selection.loop
        if not (self.schedule and name) or launch_of_loop(self.schedule.plan, name) != self.selection.launch:
            return None
        return self.schedule.plan.find(name)[1].binding

    @cached_property
    def touches(self) -> list[Touches]:
        """A block that was cut short may not have reached its output, but its footprint has that."""
        found = self.study.touches if self.study else []
        if not self.footprint or (self.study and self.study.is_complete):
            return found
        name = self.footprint.buffer
        size = next(p.dtype.itemsize for p in self.kernel.call.program.parameters if p.name == name)
        return [*(one for one in found if (one.buffer, one.is_write) != (name, True)), Touches.of(self.footprint, size)]

    @property
    def element_threads(self) -> list[int]:
        """Those of this block that touch the chosen element."""
        if not self.selection.element:
            return []
        name, element = self.selection.element
        return sorted(
            {t for one in self.touches if one.buffer == name for t in one.threads[one.elements == element].tolist()}
        )

    @property
    def warp_steps(self) -> list[ShuffleStep]:
        return steps_of_warp(self.study.shuffles, self.selection.warp or 0) if self.study else []

    @property
    def line(self) -> int | None:
        """The line whose requests are drawn: the chosen one, or else the most wasteful."""
        totals = self.study.totals if self.study else {}
        if self.selection.line or not totals:
            return self.selection.line
        return max(totals, key=lambda site: (waste(totals[site]), site.space == "global", -site.line)).line

    @cached_property
    def requests(self) -> list[Request]:
        if not self.study:
            return []
        line = self.line
        found = (self.study.request(site, self.selection.warp) for site in self.study.totals if site.line == line)
        return list(filter(None, found))[:_REQUESTS_SHOWN]

    @property
    def script(self) -> ScriptLines | None:
        """The Python of a script."""
        python = self.kernel.call.program.python
        return ScriptLines(python) if python else None

    def listing(self, changed: Sequence[int] = ()) -> Listing:
        """The CUDA. A script's findings are only named here, since their place is in its Python."""
        loop = self.selection.loop
        listing = Listing(
            self.kernel.source,
            "\n".join(map(str, self.kernel.launches)),
            chosen=self.selection.line,
            lit=lines_of_loop(self.schedule.plan, self.kernel.call, loop) if self.schedule and loop else (),
            changed=changed,
            margins=margin_notes(self.study.totals, self.study.is_complete) if self.study else {},
            notes=finding_notes(self.findings, _named_if_in_python),
        )
        return script.with_lit_lines(listing) if (script := self.script) else listing

    def written_listing(self) -> Listing:
        """The code that the user wrote, with its findings: a script's Python, and otherwise the CUDA."""
        return script.listing(self.selection.line, self.findings) if (script := self.script) else self.listing()

    def launch_panels(self) -> list[Panel]:
        """The grid and the block. An extent that is still an expression is shown as one."""
        launch = self.launch
        selection = self.selection
        axis = self.axis
        of_grid = replace(launch, block=(1, 1, 1))
        of_block = replace(launch, grid=(1, 1, 1))
        named = [pair for finding in self._own_findings() for pair in finding.threads]
        faulty = [thread for block, thread in named if block == selection.block]
        return [
            grid_panel(of_grid, selection.block, axis, {block for block, _ in named})
            if of_grid.is_known
            else unknown_panel("Grid", launch.grid, "blocks"),
            block_panel(
                launch if of_grid.is_known else of_block,
                selection,
                self._activity(),
                axis,
                self.element_threads,
                faulty,
            )
            if of_block.is_known
            else unknown_panel("Block", launch.block, "threads"),
        ]

    def tensor_panels(self, is_shared: bool = False, requests: Sequence[Request] = ()) -> list[Panel]:
        """The elements of `requests` are outlined."""
        wanted = [one for one in self.touches if (one.space == "shared") == is_shared]
        panels = []
        for one in wanted[:_TENSORS_SHOWN]:
            own = [r for r in requests if r.site.buffer == one.buffer and (r.site.op != "load") == one.is_write]
            faulty = [f.element for f in self._own_findings() if f.buffer == one.buffer and f.element is not None]
            outlined = [element for request in own for element in elements_of(request)]
            panels.append(tensor_panel(self.launch, one, self.selection, outlined, faulty))
        if others := [one.buffer for one in wanted[_TENSORS_SHOWN:]]:
            panels.append(Panel("Not drawn", ", ".join(dict.fromkeys(others)), 170))
        return panels

    def memory_panels(self) -> list[Panel]:
        if not self.study:
            return []
        totals = self.study.totals
        line = self.line
        warp = self.selection.warp
        if not totals:
            return [Panel("Memory", "This block uses neither global nor shared memory.", 600)]
        block = coordinates_text(self.selection.block, self.launch.grid)
        panels = []
        spaces = set()
        for request in self.requests:
            panel = memory_panel(request, block, None, self.selection.thread, request.site.space not in spaces)
            panels.append(panel)
            spaces.add(request.site.space)
            panel.footer += f"\nLine {line}, {totals_text(request.site, totals[request.site], self.study.is_complete)}."
            panel.footer += self._caveat(request)
        if not panels:
            who = f"Warp {warp}" if any(site.line == line for site in totals) else "This block"
            panels.append(Panel(f"Line {line}", f"{who} makes no request to global or shared memory here.", 880))
        return [*panels, traffic_panel(totals, line, self.study.is_complete)]

    def pipeline_panels(self) -> list[Panel]:
        block = coordinates_text(self.selection.block, self.launch.grid)
        return [pipeline_panel(self.study.copies, block)] if self.study else []

    def lane_panels(self) -> list[Panel]:
        """Whichever has the chosen line comes first."""
        fragments = self.fragment_panels()
        return fragments + self._shuffle_panels() if self.selection.step is None else self._shuffle_panels() + fragments

    def fragment_panels(self) -> list[Panel]:
        if not (self.study and self.study.tile_calls):
            return []
        thread = self.selection.thread
        shapes = {one.buffer: one.shape for one in self.touches}
        warp = Warp(self.selection.warp or 0, None if thread is None else thread % WARP_SIZE)
        return tile_call_panels(self.study.tile_calls, warp, shapes, self.selection.line)

    def _shuffle_panels(self) -> list[Panel]:
        if not (self.study and self.study.shuffles):
            return []
        step = self.selection.step
        block = coordinates_text(self.selection.block, self.launch.grid)
        first = (step or 0) // STEPS_SHOWN * STEPS_SHOWN
        return [shuffle_panel(self.study.shuffles, self.selection.warp or 0, block, first, step)]

    def limit_panels(self, usage: Usage, device: Device | None) -> list[Panel]:
        limits = limits_panel(self.launch, usage.shared_bytes, device, self.axis)
        gpu = estimating_device(device, self.kernel)
        attributes = attributes_panel(self.launch, usage, device, gpu)
        return [limits, occupancy_panel(usage, gpu, self.launch.blocks), *filter(None, [attributes])]

    def _caveat(self, request: Request) -> str:
        if "_matrix_sync" not in self.kernel.source.split("\n")[request.site.line - 1]:
            return ""
        return " NVIDIA does not say how WMMA's lanes share a tile. It is counted here as ldmatrix would move it."

    def _own_findings(self) -> list[Finding]:
        """Those of the launch that is shown, and of functions that any may call."""
        return [f for f in self.findings if launch_of_line(self.kernel.call, f.line) in (None, self.selection.launch)]

    def _activity(self) -> Activity | None:
        threads = self.launch.threads
        if footprint := self.footprint:
            return Activity(footprint.busy, np.bincount(footprint.threads, minlength=threads), footprint.is_complete)
        if not self.study:
            return None
        is_busy = np.zeros(threads, bool)
        writes = np.zeros(threads, np.int64)
        for one in self.study.touches:
            is_busy[one.threads] = True
            if one.is_write and one.space == "global":
                writes += np.bincount(one.threads, minlength=threads)
        for step in self.study.shuffles:
            is_busy |= step.active
        is_busy[list(self.study.printing_threads)] = True
        # An access that is out of bounds is dropped, but its thread was not idle.
        is_busy |= any(finding.kind == "out-of-bounds" for finding in self.study.findings)
        is_complete = all(one.is_complete for one in self.study.touches)
        return Activity(is_busy, writes, is_complete, self.study.printing_threads)


def _named_if_in_python(finding: Finding) -> str:
    if finding.python_line is None:
        return f"{finding.kind}: {finding.message}"
    return f"{finding.kind}: see {finding.place}."
