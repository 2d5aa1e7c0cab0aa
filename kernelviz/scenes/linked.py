"""All the pictures of one kernel, for one selection. Both the explorer and the `plot_` functions draw them."""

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
from kernelviz.scenes.fragments import ShownWarp, tile_call_panels
from kernelviz.scenes.grid import grid_panel, unknown_shape_panel
from kernelviz.scenes.limits import Usage, attributes_panel, estimating_device, limits_panel, occupancy_panel
from kernelviz.scenes.listing import Listing, ScriptLines, finding_notes
from kernelviz.scenes.memory import memory_panel
from kernelviz.scenes.pipeline import pipeline_panel
from kernelviz.scenes.scene import Panel, note_panel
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
_WMMA_CAVEAT = " NVIDIA does not say how WMMA's lanes share a tile. It is counted here as ldmatrix would move it."


def with_example_sizes(kernel: Kernel) -> Kernel:
    """Return a kernel that can be drawn: `kernel` itself, or a copy with a value for each size that has none."""
    call = kernel.call.with_example_sizes()
    return kernel if call is kernel.call else type(kernel)(call)


@dataclass(frozen=True, eq=False)
class LinkedViews:
    """The maker of a kernel's pictures. They are linked in that they all highlight the same selection.

    `footprint` and `study` describe the selected block. The footprint is computed from the indices, and is known at
    once. The study needs a simulation, so the explorer first draws without it.
    """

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
        """The axis that the chosen loop is bound to, such as "threadIdx.x", if the loop is in the chosen launch."""
        name = self.selection.loop
        if not (self.schedule and name) or launch_of_loop(self.schedule.plan, name) != self.selection.launch:
            return None
        return self.schedule.plan.find(name)[1].binding

    @cached_property
    def touches(self) -> list[Touches]:
        """The elements of each buffer that the block reads, and those that it writes."""
        found = self.study.touches if self.study else []
        if not self.footprint or (self.study and self.study.is_complete):
            return found
        # An incomplete simulation may not have reached the output, so that is taken from the footprint.
        name = self.footprint.buffer
        size = next(p.dtype.itemsize for p in self.kernel.call.program.parameters if p.name == name)
        return [*(one for one in found if (one.buffer, one.is_write) != (name, True)), Touches.of(self.footprint, size)]

    @property
    def element_threads(self) -> list[int]:
        """The threads of the block that read or write the chosen element."""
        if not self.selection.element:
            return []
        name, element = self.selection.element
        found = (one.threads[one.elements == element].tolist() for one in self.touches if one.buffer == name)
        return sorted(set().union(*found))

    @property
    def warp_steps(self) -> list[ShuffleStep]:
        """The shuffles of the chosen warp, or of warp 0."""
        return steps_of_warp(self.study.shuffles, self.selection.warp or 0) if self.study else []

    @property
    def line(self) -> int | None:
        """The line of CUDA whose requests are drawn: the chosen one, or else the most wasteful."""
        totals = self.study.totals if self.study else {}
        if self.selection.line or not totals:
            return self.selection.line
        return max(totals, key=lambda site: (waste(totals[site]), site.space == "global", -site.line)).line

    @cached_property
    def requests(self) -> list[Request]:
        """The requests to draw: the most wasteful one of each access on `line`, in the chosen warp if there is one."""
        if not self.study:
            return []
        line = self.line
        found = (self.study.request(site, self.selection.warp) for site in self.study.totals if site.line == line)
        return list(filter(None, found))[:_REQUESTS_SHOWN]

    @property
    def script(self) -> ScriptLines | None:
        """The kernel's Python, or None if the kernel is not a script."""
        python = self.kernel.call.program.python
        return ScriptLines(python) if python else None

    def listing(self, changed: Sequence[int] = ()) -> Listing:
        """Return the CUDA with its annotations. For a script, a finding only refers to the line of Python."""
        loop = self.selection.loop
        listing = Listing(
            self.kernel.source,
            "\n".join(map(str, self.kernel.launches)),
            chosen=self.selection.line,
            lit=lines_of_loop(self.schedule.plan, self.kernel.call, loop) if self.schedule and loop else (),
            changed=changed,
            margins=margin_notes(self.study.totals, self.study.is_complete) if self.study else {},
            notes=finding_notes(self.findings, _note_in_cuda),
        )
        script = self.script
        return script.with_lit_lines(listing) if script else listing

    def written_listing(self) -> Listing:
        """Return the code that the user wrote, with its findings: a script's Python, and otherwise the CUDA."""
        script = self.script
        return script.listing(self.selection.line, self.findings) if script else self.listing()

    def launch_panels(self) -> list[Panel]:
        """Return the pictures of the grid and the block. An extent that is still an expression is shown as one."""
        launch = self.launch
        chosen = self.selection.block
        axis = self.axis
        faulty = [pair for finding in self._launch_findings() for pair in finding.threads]
        grid_alone = replace(launch, block=(1, 1, 1))
        if grid_alone.is_known:
            grid = grid_panel(grid_alone, chosen, axis, {block for block, _ in faulty})
        else:
            grid = unknown_shape_panel("Grid", launch.grid, "blocks")
            launch = replace(launch, grid=(1, 1, 1))
        if not launch.is_known:
            return [grid, unknown_shape_panel("Block", launch.block, "threads")]
        faulty_threads = [thread for block, thread in faulty if block == chosen]
        return [grid, block_panel(launch, self.selection, self._activity(), axis, self.element_threads, faulty_threads)]

    def tensor_panels(self, is_shared: bool = False, requests: Sequence[Request] = ()) -> list[Panel]:
        """Return a picture of each global or each shared buffer that the block uses, with `requests` outlined."""
        wanted = [one for one in self.touches if (one.space == "shared") == is_shared]
        panels = []
        for one in wanted[:_TENSORS_SHOWN]:
            matching = [r for r in requests if r.site.buffer == one.buffer and (r.site.op != "load") == one.is_write]
            faulty = [f.element for f in self._launch_findings() if f.buffer == one.buffer and f.element is not None]
            requested = [element for request in matching for element in elements_of(request)]
            panels.append(tensor_panel(self.launch, one, self.selection, requested, faulty))
        if others := [one.buffer for one in wanted[_TENSORS_SHOWN:]]:
            panels.append(Panel("Not drawn", ", ".join(dict.fromkeys(others)), 170))
        return panels

    def memory_panels(self) -> list[Panel]:
        """Return a picture of each of `requests`, and then the table of traffic by line."""
        if not self.study:
            return []
        totals = self.study.totals
        if not totals:
            return [note_panel("Memory", "This block uses neither global nor shared memory.")]
        line = self.line
        panels = []
        introduced = set()
        for request in self.requests:
            site = request.site
            panel = memory_panel(request, self._block_text, None, self.selection.thread, site.space not in introduced)
            introduced.add(site.space)
            panel.footer += f"\nLine {line}, {totals_text(site, totals[site], self.study.is_complete)}."
            if "_matrix_sync" in self.kernel.source.split("\n")[site.line - 1]:
                panel.footer += _WMMA_CAVEAT
            panels.append(panel)
        if not panels:
            who = f"Warp {self.selection.warp}" if any(site.line == line for site in totals) else "This block"
            panels.append(Panel(f"Line {line}", f"{who} makes no request to global or shared memory here.", 880))
        return [*panels, traffic_panel(totals, line, self.study.is_complete)]

    def pipeline_panels(self) -> list[Panel]:
        return [pipeline_panel(self.study.copies, self._block_text)] if self.study else []

    def lane_panels(self) -> list[Panel]:
        """Return the pictures of tensor-core calls and of shuffles. The shuffles come first if a step is chosen."""
        fragments = self.fragment_panels()
        if not (self.study and self.study.shuffles):
            return fragments
        step = self.selection.step
        first = (step or 0) // STEPS_SHOWN * STEPS_SHOWN
        shuffles = shuffle_panel(self.study.shuffles, self.selection.warp or 0, self._block_text, first, step)
        return [*fragments, shuffles] if step is None else [shuffles, *fragments]

    def fragment_panels(self) -> list[Panel]:
        if not (self.study and self.study.tile_calls):
            return []
        thread = self.selection.thread
        shapes = {one.buffer: one.shape for one in self.touches}
        warp = ShownWarp(self.selection.warp or 0, None if thread is None else thread % WARP_SIZE)
        return tile_call_panels(self.study.tile_calls, warp, shapes, self.selection.line)

    def limit_panels(self, usage: Usage, device: Device | None) -> list[Panel]:
        """Return the pictures of the launch's limits, its occupancy, and its attributes if it has any."""
        gpu = estimating_device(device, self.kernel)
        panels = [
            limits_panel(self.launch, usage.shared_bytes, device, self.axis),
            occupancy_panel(usage, gpu, self.launch.blocks),
            attributes_panel(self.launch, usage, device, gpu),
        ]
        return [panel for panel in panels if panel]

    @property
    def _block_text(self) -> str:
        return coordinates_text(self.selection.block, self.launch.grid)

    def _launch_findings(self) -> list[Finding]:
        """Return the findings in the chosen launch, and in the device functions that any launch may call."""
        return [f for f in self.findings if launch_of_line(self.kernel.call, f.line) in (None, self.selection.launch)]

    def _activity(self) -> Activity | None:
        """Return what each thread of the block does, or None if that is not known yet."""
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


def _note_in_cuda(finding: Finding) -> str:
    if finding.python_line is None:
        return f"{finding.kind}: {finding.message}"
    return f"{finding.kind}: see {finding.place}."
