"""Judge an answer at the sheet's hidden sizes: its launch, its findings, its values, and the sheet's goals."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.check.checking import Check
from kernelviz.errors import ArgumentError, KernelvizError, LaunchError, SimulationLimitError, WrongResultError
from kernelviz.exercises import _pictures as pictures
from kernelviz.exercises._attempt import Attempt
from kernelviz.exercises._markdown import SheetError
from kernelviz.exercises._reference import Case, Sizes, sizes_text
from kernelviz.exercises._sheet import LAUNCHES, NO_FINDINGS, RIGHT_VALUES, Sheet
from kernelviz.exercises._verdict import Verdict
from kernelviz.program.parameters import Parameter
from kernelviz.run.call import KernelCall
from kernelviz.schedule.steps import replay
from kernelviz.sim.machine.lanes import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_Draw = Callable[[], "Figure"]

_HINTS = {
    "build": "Fix the step that the message names. kv.explore(answer) lets you edit the loops with the mouse.",
    "other sizes": "Each step must work at any size. In a split, write None for the factor that grows with the size.",
    "launch": "Put the loop that grows with the size on blockIdx.x, and keep a block at 1,024 threads or fewer.",
    "arguments": "Keep the starter's parameters, with kv.size in their shapes, so that the kernel takes any size.",
    "slow": "A few threads have nearly all the work. Bind more loops.",
    "values": "Work out by hand what the thread that owns the first wrong element does.",
    "race": "Put a barrier between the two lines, or give each thread an address of its own.",
    "out-of-bounds": "Work out the largest index that a thread can reach, and guard the access.",
    "uninitialized": "Shared and local arrays start undefined. Write each element before it is read.",
    "divergent-barrier": "Every thread of the block must reach a barrier. Move it out of the `if`.",
    "shuffle": "Every lane in the mask must call the shuffle. Move it out of the `if`.",
    "step-limit": "A loop does not end. Check what changes its condition.",
}
_CUDA_HINTS = {
    "build": "Fix the error that the message describes.",
    "launch": "Work out the grid from the sizes, and keep a block at 1,024 threads or fewer.",
    "arguments": "Keep the starter's parameters, with their names and types, and set the launch in the same way.",
    "slow": "A few threads have nearly all the work. Launch more of them.",
}


class _CannotContinue(Exception):
    """Raised after a failure that leaves the later requirements impossible to judge."""


class Checker:
    """Judges one answer against one sheet."""

    def __init__(self, sheet: Sheet, answer: Schedule | Kernel) -> None:
        self._sheet = sheet
        self._answer = answer
        self._checks: dict[str, bool | None] = dict.fromkeys(sheet.requirements)
        self._evidence: dict[str, str] = {}
        self._failures: list[tuple[str, _Draw]] = []  # the hint and the picture of each

    def verdict(self, title: str) -> Verdict:
        with suppress(_CannotContinue):
            attempts = self._build()
            self._measure(attempts, needs_trace=False)
            if not self._failures:
                for attempt in attempts:
                    self._simulate(attempt)
                self._checks[NO_FINDINGS] = True
                for attempt in attempts:
                    self._compare(attempt)
                self._checks[RIGHT_VALUES] = True
                self._measure(attempts, needs_trace=True)
        hint, draw = self._failures[0] if self._failures else (None, partial(pictures.of_success, attempts[0]))
        return Verdict(title, self._checks, self._evidence, hint, draw)

    def _build(self) -> list[Attempt]:
        """Check that the answer launches at every size, and return an attempt for each size that is simulated."""
        attempts: list[Attempt] = []
        for sizes in (self._sheet.shown, *self._sheet.hidden, *self._sheet.only_launched):
            try:
                kernel = self._kernel_at(sizes)
                if sizes in self._sheet.hidden and all(sizes != attempt.case.sizes for attempt in attempts):
                    case = self._sheet.reference.case(sizes)
                    _check_parameters(kernel, case)
                    attempts.append(Attempt(case, kernel.with_args(args=case.arguments)))
            except SheetError:
                raise
            except LaunchError as error:
                raise self._fail(LAUNCHES, sizes, error, "launch", partial(self._draw_limits, sizes)) from None
            except ArgumentError as error:
                raise self._fail(LAUNCHES, sizes, error, "arguments") from None
            except KernelvizError as error:
                is_at_other_sizes = isinstance(self._answer, Schedule) and sizes != self._sheet.shown
                raise self._fail(LAUNCHES, sizes, error, "other sizes" if is_at_other_sizes else "build") from None
        self._checks[LAUNCHES] = True
        return attempts

    def _schedule_at(self, sizes: Sizes, answer: Schedule) -> Schedule:
        """Return the answer's steps, applied again to the sheet's algorithm at these sizes."""
        algorithm = self._sheet.reference.schedule(sizes).plan.algorithm
        return Schedule.from_plan(replay(algorithm, answer.plan.steps))

    def _kernel_at(self, sizes: Sizes) -> Kernel:
        if isinstance(self._answer, Schedule):
            return self._schedule_at(sizes, self._answer).build()
        general = Kernel(KernelCall(self._answer.call.program.general))  # without the learner's own arguments
        taken = {parameter.name for parameter in general.call.program.parameters}
        return general.with_args(args={name: value for name, value in sizes.items() if name in taken})

    def _draw_limits(self, sizes: Sizes) -> Figure:
        answer = self._answer
        return pictures.of_limits(self._schedule_at(sizes, answer) if isinstance(answer, Schedule) else answer, sizes)

    def _simulate(self, attempt: Attempt) -> None:
        sizes = attempt.case.sizes
        try:
            attempt.trace = attempt.kernel.simulate(strict=False)
        except (ArgumentError, SimulationLimitError) as error:
            kind = "arguments" if isinstance(error, ArgumentError) else "slow"
            raise self._fail(LAUNCHES, sizes, error, kind) from None
        if findings := attempt.trace.findings:
            first = findings[0]
            raise self._fail(NO_FINDINGS, sizes, first, first.kind, partial(pictures.of_findings, attempt))

    def _compare(self, attempt: Attempt) -> None:
        case = attempt.case
        call = replace(attempt.kernel.call.completed(), reference=self._sheet.reference.function_of(case))
        try:
            result = Check(call, self._sheet.tolerance).of_simulation(attempt.trace.result)
        except WrongResultError as error:
            draw = partial(pictures.of_values, attempt, self._sheet.tolerance)
            raise self._fail(RIGHT_VALUES, case.sizes, error, "values", draw) from None
        except ArgumentError as error:  # the answer's parameters do not suit the reference
            raise self._fail(RIGHT_VALUES, case.sizes, error, "arguments") from None
        if not result:
            raise self._fail(RIGHT_VALUES, case.sizes, result, "values")

    def _measure(self, attempts: list[Attempt], *, needs_trace: bool) -> None:
        """Judge either the goals that need a simulation or the others, each by its worst attempt."""
        for goal in self._sheet.goals:
            if goal.needs_trace != needs_trace:
                continue
            results = [(goal.measure(attempt), attempt) for attempt in attempts]
            worst, attempt = max(results, key=lambda pair: (not pair[0].is_met, pair[0].severity))
            self._checks[goal.text] = worst.is_met
            self._evidence[goal.text] = worst.text
            if worst.is_met:
                continue
            if any(result.text != worst.text for result, _ in results):
                self._evidence[goal.text] += f", with {sizes_text(attempt.case.sizes)}"
            draw = partial(pictures.of_goal, goal.picture, attempt, self._answer)
            self._failures.append((goal.hint_for(attempt), draw))

    def _fail(
        self, requirement: str, sizes: Sizes, cause: object, kind: str, draw: _Draw | None = None
    ) -> _CannotContinue:
        """Record a failure with the hint for its `kind`, and return the error to raise. `draw` defaults to the code."""
        self._checks[requirement] = False
        self._evidence[requirement] = f"not with {sizes_text(sizes)}.\n{cause}"
        is_cuda = isinstance(self._answer, Kernel) and self._answer.call.program.origin is not None
        hints = {**_HINTS, **(_CUDA_HINTS if is_cuda else {}), **self._sheet.hints}
        self._failures.append(
            (hints.get(kind, "The picture marks the line."), draw or partial(pictures.of_text, self._answer))
        )
        return _CannotContinue()


def _check_parameters(kernel: Kernel, case: Case) -> None:
    """Refuse a kernel whose parameters do not fit the sheet. A call's own error would blame the arguments."""
    parameters = {parameter.name: parameter for parameter in kernel.call.program.general.parameters}
    given = ", ".join(case.arguments)
    for name, value in case.arguments.items():
        parameter = parameters.get(name)
        if not parameter:
            raise ArgumentError(f"The exercise passes {given} by name, and the kernel has no parameter {name}.")
        if isinstance(value, np.ndarray) and _has_other_number_type(parameter, value):
            raise ArgumentError(f"The exercise passes an array of {value.dtype} as {name}, so give {name} that type.")
        if name in case.expected and parameter.role == "input":
            raise ArgumentError(f"The exercise looks for a result in {name}, and the kernel only reads it.")
    for name, parameter in parameters.items():
        if parameter.shape is None and name not in (*case.arguments, *case.sizes):
            raise ArgumentError(f"The exercise has nothing to pass as {name}. It has {given}, {', '.join(case.sizes)}.")


def _has_other_number_type(parameter: Parameter, array: Array) -> bool:
    """Return whether both hold plain numbers, of different types. The call checks packed and complex types."""
    are_plain = parameter.dtype.kind in "fiu" and array.dtype.kind in "fiu" and not parameter.takes_any_dtype
    return are_plain and parameter.dtype != array.dtype
