"""The picture that goes with a verdict."""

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
from kernelviz.scenes.listing import Listing, listing_panel
from kernelviz.scenes.memory import memory_panel
from kernelviz.scenes.nest import nest_listing
from kernelviz.scenes.scene import Panel
from kernelviz.scenes.script_lines import ScriptLines
from kernelviz.scenes.selection import Selection
from kernelviz.scenes.traffic import MarginNote, waste
from kernelviz.scenes.wrong_values import wrong_values_panel
from kernelviz.sim.machine.lanes import Array, coordinates_text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_LINES = 80


def of_success(attempt: Attempt) -> Figure:
    return plot_shuffle(attempt.trace) if len(attempt.trace.shuffles) else plot_grid(attempt.kernel, launch=0)


def of_goal(picture: Picture, attempt: Attempt, answer: Schedule | Kernel) -> Figure:
    """Where no request is wasteful there are too many, which the code's margin shows."""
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
        return as_figure([_code_panel(_own_listing(views)), *requests])
    if shows_a_request:
        *requests, table = views.memory_panels()
        return as_figure([next((panel for panel in requests if panel.is_alert), requests[0])], [table])
    return as_figure([_code_panel(views.listing())], views.memory_panels()[-1:])


def of_findings(attempt: Attempt) -> Figure:
    first = attempt.trace.findings[0]
    position = launch_of_line(attempt.kernel.call, first.line) or 0
    block = first.threads[0][0] if first.threads else 0
    views = replace(_views(attempt.kernel, position, block), findings=attempt.trace.findings)
    touched = (*views.tensor_panels(), *views.tensor_panels(is_shared=True))
    faulty = [panel for panel in touched if panel.title.startswith(f"{first.buffer},")]
    return as_figure([_code_panel(_own_listing(views))], [*views.launch_panels(), *faulty])


def of_values(attempt: Attempt, tolerance: GivenTolerance | None) -> Figure:
    """Draw the outputs that are wrong, with the elements that are close enough as right."""
    actual = attempt.trace.arrays
    expected = attempt.case.expected
    forgiving = {name: _forgiving(values, actual[name], tolerance) for name, values in expected.items()}
    wrong = {name: values for name, values in forgiving.items() if (values != actual[name]).any()}
    return as_figure([wrong_values_panel(name, actual[name], values) for name, values in (wrong or expected).items()])


def _forgiving(expected: Array, actual: Array, tolerance: GivenTolerance | None) -> Array:
    """Return `expected`, with the actual value wherever that is close to it."""
    if tolerance is None:
        # The check does not keep each element's allowance for rounding, so half of the digits stand in for it.
        rtol = float(np.finfo(actual.dtype).eps) ** 0.5 if actual.dtype.kind == "f" else 0
        tolerance = GivenTolerance(rtol, atol=0)
    is_close = np.isclose(actual.astype(np.float64), expected.astype(np.float64), tolerance.rtol, tolerance.atol)
    return np.where(is_close, actual, expected)


def of_limits(answer: Schedule | Kernel, sizes: Sizes) -> Figure:
    """The launch that was asked for, which no kernel has."""
    if isinstance(answer, Kernel):
        launches = [shape.resolve(sizes) for shape in answer.call.program.general.launch_shapes()]
    else:
        launches = []
        for stage in answer.plan.launched_stages:
            bound = {loop.binding: loop.extent for loop in stage.loops}
            x, y, z, *block = (bound.get(axis, 1) for axis in AXES)
            launches.append(Launch(stage.name, (x, y, z), (block[0], block[1], block[2])))
    return as_figure([limits_panel(launch, launch.shared_bytes, None) for launch in launches])


def of_text(answer: Schedule | Kernel) -> Figure:
    if isinstance(answer, Schedule):
        listing = nest_listing(answer)
    elif python := answer.call.program.python:
        listing = replace(ScriptLines(python).listing(None, ()), heading="Your script")
    else:
        listing = Listing(answer.source, "Your kernel")
    return as_figure([_code_panel(listing)])


def _code_panel(listing: Listing) -> Panel:
    return listing_panel(listing, _MOST_LINES)


def _own_listing(views: LinkedViews) -> Listing:
    """Return the code that the learner wrote, with its findings and each line's costs."""
    cuda = views.listing()
    if not (script := views.script):
        return cuda
    margins: dict[int, list[MarginNote]] = {}
    for line, notes in cuda.margins.items():
        if row := script.rows.get(line):
            margins.setdefault(row, []).extend(notes)
    return replace(views.written_listing(), heading="Your script", margins=margins)


def _views(kernel: Kernel, position: int, block: int) -> LinkedViews:
    footprint = inspection.footprint(kernel.call, position, block)
    study = inspection.study_block(kernel.call, position, block)
    return LinkedViews(kernel, Selection(position, block), footprint, study)
