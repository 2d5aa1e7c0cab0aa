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

OUR_SHEETS = Path(__file__).with_name("sheets")


class Exercise:
    """Comes from `kv.exercises.get` or `kv.exercises.load`. In a notebook it shows its task."""

    def __init__(self, number: int, sheet: Sheet) -> None:
        self.number = number
        self.name = sheet.name
        self.title = sheet.title
        self.sheet = sheet  # for the rest of kernelviz; its type is not public

    @property
    def starter(self) -> str:
        """Python that sets `answer`, to something that does not pass yet."""
        return self.sheet.starter

    @property
    def solution(self) -> str:
        """Python that sets `answer` to one that passes, and then why it does. `check` takes this text as it is."""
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
        """Simulate `answer` at the sheet's sizes, and judge its values and its efficiency.

        A schedule's steps are taken again at each size. A kernel must take any size, through `kv.size`. Text is
        Python that sets `answer`, as the starter does, or else CUDA source.
        """
        given = self._answer_in(answer) if isinstance(answer, str) else answer
        return Checker(self.sheet, self._accepted(given)).verdict(f"exercise {self.number}, {self.title}")

    def _accepted(self, answer: object) -> Schedule | Kernel:
        """Return `answer` if it is of a kind that this exercise can judge."""
        if not isinstance(answer, Schedule | Kernel):
            way = " Give its .schedule." if hasattr(answer, "controls") else ""
            raise ArgumentError(f"An answer is a schedule or a kernel, not {type(answer).__name__}.{way}")
        if self.sheet.answer == "cuda" and (isinstance(answer, Schedule) or not answer.call.program.origin):
            raise ArgumentError(f"Exercise {self.number} takes CUDA source, from kv.from_cuda, like its starter.")
        if isinstance(answer, Schedule):
            if self.sheet.answer == "script":
                raise ArgumentError(f"Exercise {self.number} takes a script, like its starter, and not a schedule.")
            if Schedule.from_plan(Plan.unscheduled(answer.plan.algorithm)).to_python() != self.schedule.to_python():
                owner = f"kv.exercises.get({self.number})" if self.sheet.path.parent == OUR_SHEETS else "exercise"
                raise ArgumentError(f"That schedule is of another algorithm. Start from {owner}.schedule.")
        elif answer.call.program.static_module and not answer.call.program.sizes:
            raise ArgumentError("Give the schedule itself, without .build(), so that it can be built at other sizes.")
        return answer

    def _answer_in(self, text: str) -> object:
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
