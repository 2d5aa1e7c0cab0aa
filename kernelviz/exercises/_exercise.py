"""One exercise, as a learner meets it."""

from __future__ import annotations

import hashlib
import linecache
from pathlib import Path
from typing import Any

from kernelviz.api.kernel import Kernel
from kernelviz.api.loading import from_cuda
from kernelviz.api.schedule import Schedule
from kernelviz.errors import ArgumentError
from kernelviz.exercises._checker import Checker
from kernelviz.exercises._reference import sizes_text, starting_names
from kernelviz.exercises._sheet import Sheet
from kernelviz.exercises._verdict import Verdict
from kernelviz.schedule.plan import Plan

BUILT_IN_SHEETS = Path(__file__).with_name("sheets")


class Exercise:
    """A task, with a starter and a checker. It comes from `kv.exercises.get` or `kv.exercises.load`.

    In a notebook, an exercise shows its task and its goals.

    Attributes:
        number: Its place in its course, counted from 1.
        name: The name of its sheet's file, without ".md".
        title: Its heading.

    Example:
        >>> exercise = kv.exercises.get(1)
        >>> print(exercise.starter)
        answer = exercise.schedule
        >>> exercise.check(exercise.starter).passed, exercise.check(exercise.solution).passed
        (False, True)
    """

    def __init__(self, number: int, sheet: Sheet) -> None:
        self.number = number
        self.name = sheet.name
        self.title = sheet.title
        self.sheet = sheet  # used by the rest of kernelviz, and not part of the public interface

    @property
    def starter(self) -> str:
        """Python text that sets `answer` to a first attempt, which does not pass yet."""
        return self.sheet.starter

    @property
    def solution(self) -> str:
        """Python text that sets `answer` to one that passes, with comments on why. `check` accepts this text."""
        if self.sheet.solution is None:
            raise ArgumentError(f"The sheet of exercise {self.number} comes without a solution.")
        return self.sheet.solution

    @property
    def schedule(self) -> Schedule:
        """The algorithm at the sizes that the task shows, with no steps yet."""
        if not self.sheet.reference.has_algorithm:
            raise ArgumentError(f"Exercise {self.number} has no schedule. Start from print(exercise.starter).")
        return self.sheet.reference.schedule(self.sheet.shown)

    def check(self, answer: Schedule | Kernel | str) -> Verdict:
        """Simulate an answer at sizes that the task does not show, and judge its values and its efficiency.

        Args:
            answer: A schedule, whose steps are applied again at each size, or a script or CUDA kernel that takes any
                size. It may also be text: either Python that sets `answer`, as the starter does, or CUDA source.

        Returns:
            The `Verdict`, which is true if the answer passed.

        Raises:
            ArgumentError: If the exercise does not take this kind of answer, or the schedule has another algorithm.
            SheetError: If the Python in the exercise's own sheet fails.

        Example:
            >>> exercise = kv.exercises.get("first-binding")
            >>> exercise.check(exercise.schedule.bind("i", "blockIdx.x")).first_failure()
            'One block: 1,000 blocks, with n = 1,000'
        """
        given = self._answer_in(answer) if isinstance(answer, str) else answer
        return Checker(self.sheet, self._accepted(given)).verdict(f"exercise {self.number}, {self.title}")

    def _accepted(self, answer: object) -> Schedule | Kernel:
        """Return `answer` if it is of a kind that this exercise can judge, or else raise ArgumentError."""
        if not isinstance(answer, Schedule | Kernel):
            advice = " Give its .schedule." if hasattr(answer, "controls") else ""
            raise ArgumentError(f"An answer is a schedule or a kernel, not {type(answer).__name__}.{advice}")
        if self.sheet.answer == "cuda" and (isinstance(answer, Schedule) or not answer.call.program.origin):
            raise ArgumentError(f"Exercise {self.number} takes CUDA source, from kv.from_cuda, like its starter.")
        if isinstance(answer, Schedule):
            if self.sheet.answer == "script":
                raise ArgumentError(f"Exercise {self.number} takes a script, like its starter, and not a schedule.")
            if Schedule.from_plan(Plan.unscheduled(answer.plan.algorithm)).to_python() != self.schedule.to_python():
                owner = f"kv.exercises.get({self.number})" if self.sheet.path.parent == BUILT_IN_SHEETS else "exercise"
                raise ArgumentError(f"That schedule is of another algorithm. Start from {owner}.schedule.")
        elif answer.call.program.static_module and not answer.call.program.sizes:
            raise ArgumentError("Give the schedule itself, without .build(), so that it can be built at other sizes.")
        return answer

    def _answer_in(self, text: str) -> object:
        """Return the kernel for CUDA source, or run Python text and return its variable `answer`."""
        file = f"<answer {hashlib.sha256(text.encode(errors='replace')).hexdigest()[:8]}>"
        try:
            code = compile(text, file, "exec", dont_inherit=True)
        except SyntaxError as error:
            if "__global__" in text and "from_cuda" not in text:
                return from_cuda(text)
            raise ArgumentError(f"Line {error.lineno} of the answer is not valid Python: {error.msg}.") from None
        # A script reads its own source, which Python finds here as it does for a notebook's cell.
        linecache.cache[file] = (len(text), None, text.splitlines(keepends=True), file)
        names: dict[str, Any] = {**starting_names(), "exercise": self}
        exec(code, names)
        if "answer" not in names:
            raise ArgumentError("The text of an answer must set `answer`, as the starter does.")
        return names["answer"]

    def __repr__(self) -> str:
        return f"<Exercise {self.number}: {self.title}>"

    def _repr_markdown_(self) -> str:
        sheet = self.sheet
        parts = [f"#### Exercise {self.number}: {self.title}", sheet.task]
        if sheet.reference.has_algorithm:
            _, *lines = repr(sheet.reference.algorithm(sheet.shown)).splitlines()
            parts.append("\n".join(["```python", *map(str.strip, lines), "```"]))
        where = "at other sizes" if any(sizes != sheet.shown for sizes in sheet.hidden) else "there"
        wanted = f"You see it with {sizes_text(sheet.shown)}. The checker wants the right values {where}"
        if sheet.goals:
            parts += [f"{wanted}, and:", "\n".join(f"- {goal.text}" for goal in sheet.goals)]
        else:
            parts.append(f"{wanted}.")
        return "\n\n".join(parts)
