"""Draw the picture that goes with a verdict."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from kernelviz.analysis import inspection
from kernelviz.analysis.source_map import launch_of_line
from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.check.comparison import GivenTolerance
from kernelviz.cuda.launch import Launch
from kernelviz.exercises._attempt import Attempt
from kernelviz.exercises._goals import Picture
from kernelviz.exercises._reference import Sizes
from kernelviz.hardware.limits import AXES
from kernelviz.scenes.figures import as_figure, plot_grid, plot_shuffle
from kernelviz.scenes.limits import limits_panel
from kernelviz.scenes.linked import LinkedViews
from kernelviz.scenes.listing import Listing, ScriptLines, listing_panel
from kernelviz.scenes.memory import memory_panel
from kernelviz.scenes.nest import nest_listing
from kernelviz.scenes.scene import Panel
from kernelviz.scenes.selection import Selection
from kernelviz.scenes.traffic import MarginNote, waste
from kernelviz.scenes.wrong_values import wrong_values_panel
from kernelviz.sim.machine.lanes import Array, coordinates_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_LINES = 80


def of_success(attempt: Attempt) -> Figure:
    """Draw what a passing answer does: its shuffles if it has any, or else its grid."""
    return plot_shuffle(attempt.trace) if len(attempt.trace.shuffles) else plot_grid(attempt.kernel, launch=0)


def of_goal(picture: Picture, attempt: Attempt, answer: Schedule | Kernel) -> Figure:
    """Draw a missed goal. If no single request is wasteful, a memory goal shows the counts beside the code instead."""
    if picture == "loops":
        return of_text(answer)
    if picture == "threads":
        return plot_grid(attempt.kernel, launch=0)
    views = _views(attempt.kernel, 0, 0)
    assert views.study
    shows_a_request = picture == "memory" and any(waste(totals) > 1.5 for totals in views.study.totals.values())
    if views.script:
        # The table of traffic counts lines of CUDA, which the learner did not write.
        worst = sorted(views.requests, key=lambda request: request.least_cost / request.cost)[:1]
        block = coordinates_text(0, views.launch.grid)
        requests = [memory_panel(request, block) for request in worst if shows_a_request]
        return as_figure([_code_panel(_learners_listing(views)), *requests])
    if shows_a_request:
        *requests, table = views.memory_panels()
        return as_figure([next((panel for panel in requests if panel.is_alert), requests[0])], [table])
    return as_figure([_code_panel(views.listing())], views.memory_panels()[-1:])


def of_findings(attempt: Attempt) -> Figure:
    """Draw the code with its findings, the first finding's block, and the array that it concerns."""
    first = attempt.trace.findings[0]
    position = launch_of_line(attempt.kernel.call, first.line) or 0
    block = first.threads[0][0] if first.threads else 0
    views = replace(_views(attempt.kernel, position, block), findings=attempt.trace.findings)
    touched = (*views.tensor_panels(), *views.tensor_panels(is_shared=True))
    faulty = [panel for panel in touched if panel.title.startswith(f"{first.buffer},")]
    return as_figure([_code_panel(_learners_listing(views))], [*views.launch_panels(), *faulty])


def of_values(attempt: Attempt, tolerance: GivenTolerance | None) -> Figure:
    """Draw the wrong outputs. An element that is within the tolerance is drawn as right."""
    actual = attempt.trace.arrays
    expected = attempt.case.expected
    accepted = {name: _accepting_close_values(values, actual[name], tolerance) for name, values in expected.items()}
    wrong = {name: values for name, values in accepted.items() if (values != actual[name]).any()}
    return as_figure([wrong_values_panel(name, actual[name], values) for name, values in (wrong or expected).items()])


def _accepting_close_values(expected: Array, actual: Array, tolerance: GivenTolerance | None) -> Array:
    """Return `expected`, with the actual value wherever that is close to it."""
    if tolerance is None:
        # The check does not keep each element's allowance for rounding, so accept a match in half of the digits.
        rtol = float(np.finfo(actual.dtype).eps) ** 0.5 if actual.dtype.kind == "f" else 0
        tolerance = GivenTolerance(rtol, atol=0)
    is_close = np.isclose(actual.astype(np.float64), expected.astype(np.float64), tolerance.rtol, tolerance.atol)
    return np.where(is_close, actual, expected)


def of_limits(answer: Schedule | Kernel, sizes: Sizes) -> Figure:
    """Draw the launch that an answer asks for against the limits. It is too large for a kernel to be built."""
    if isinstance(answer, Kernel):
        launches = [shape.resolve(sizes) for shape in answer.call.program.general.launch_shapes()]
    else:
        launches = []
        for stage in answer.plan.launched_stages:
            bound = {loop.binding: loop.extent for loop in stage.loops}
            grid_x, grid_y, grid_z, x, y, z = (bound.get(axis, 1) for axis in AXES)
            launches.append(Launch(stage.name, (grid_x, grid_y, grid_z), (x, y, z)))
    return as_figure([limits_panel(launch, launch.shared_bytes, None) for launch in launches])


def of_text(answer: Schedule | Kernel) -> Figure:
    """Draw the answer's own code: its loops, its script or its CUDA."""
    if isinstance(answer, Schedule):
        listing = nest_listing(answer)
    elif python := answer.call.program.python:
        listing = replace(ScriptLines(python).listing(None, ()), heading="Your script")
    else:
        listing = Listing(answer.source, "Your kernel")
    return as_figure([_code_panel(listing)])


def _code_panel(listing: Listing) -> Panel:
    return listing_panel(listing, _MOST_LINES)


def _learners_listing(views: LinkedViews) -> Listing:
    """Return the code that the learner wrote, with its findings and each line's costs."""
    cuda = views.listing()
    if not views.script:
        return cuda
    margins: dict[int, list[MarginNote]] = {}
    for line, notes in cuda.margins.items():
        if row := views.script.rows.get(line):
            margins.setdefault(row, []).extend(notes)
    return replace(views.written_listing(), heading="Your script", margins=margins)


def _views(kernel: Kernel, position: int, block: int) -> LinkedViews:
    footprint = inspection.footprint(kernel.call, position, block)
    study = inspection.study_block(kernel.call, position, block)
    return LinkedViews(kernel, Selection(position, block), footprint, study)
