"""One exercise, as a learner meets it."""

from __future__ import annotations

import re
from functools import cached_property
from pathlib import Path

from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.errors import ArgumentError
from kernelviz.exercises._checker import Checker, sizes_text
from kernelviz.exercises._problem import Problem
from kernelviz.exercises._verdict import Verdict

_SHEET = re.compile(
    r"# (?P<title>[^\n]*)\n\n(?P<task>.*)\n\n## Starter\n\n```python\n(?P<starter>.*?)```\n"
    r"\n## Solution\n\n```python\n(?P<solution>.*?)```\n\n(?P<why>.*)",
    re.DOTALL,
)


class Exercise:
    """Comes from `kv.exercises.get`. In a notebook it shows its task."""

    def __init__(self, number: int, problem: Problem) -> None:
        self.number, self.name, self._problem = number, problem.name, problem

    @property
    def title(self) -> str:
        return self._sheet["title"]

    @property
    def starter(self) -> str:
        """Python that sets `answer`, to something that does not pass yet."""
        return self._sheet["starter"]

    @property
    def solution(self) -> str:
        """Python that sets `answer` to one that passes, and then why it does."""
        return self._sheet["solution"] + "\n" + "".join(f"# {line}\n" for line in self._sheet["why"].splitlines())

    @property
    def schedule(self) -> Schedule:
        """The algorithm at the sizes that the task shows, with no steps yet."""
        return Schedule(self._problem.algorithm(**self._problem.shown))

    def check(self, answer: Schedule | Kernel) -> Verdict:
        """Simulate `answer` at other sizes, and judge its values and its efficiency.

        A schedule's steps are taken again at each size. A kernel must take any size, through `kv.size`.
        """
        if not isinstance(answer, Schedule | Kernel):
            way = " Give its .schedule." * hasattr(answer, "controls")
            raise ArgumentError(f"An answer is a schedule or a kernel, not {type(answer).__name__}.{way}")
        if isinstance(answer, Schedule):
            if self._problem.is_script:
                raise ArgumentError(f"Exercise {self.number} takes a script, like its starter, and not a schedule.")
            if answer._with_steps(()).to_python() != self.schedule.to_python():
                raise ArgumentError(
                    f"That schedule is of another algorithm. Start from kv.exercises.get({self.number}).schedule."
                )
        elif answer._general.is_scheduled and not answer._general.sizes:
            raise ArgumentError("Give the schedule itself, without .build(), so that it can be built at other sizes.")
        return Checker(self._problem, answer).verdict(f"exercise {self.number}, {self.title}")

    @cached_property
    def _sheet(self) -> dict[str, str]:
        path = Path(__file__).with_name("sheets") / f"{self.name}.md"
        sheet = _SHEET.fullmatch(path.read_text(encoding="utf-8"))
        assert sheet
        return sheet.groupdict()

    def __repr__(self) -> str:
        return f"<Exercise {self.number}: {self.title}>"

    def _repr_markdown_(self) -> str:
        problem = self._problem
        formula = "\n".join(line.strip() for line in repr(problem.algorithm(**problem.shown)).splitlines()[1:])
        goals = "".join(f"\n- {goal.text}" for goal in problem.goals)
        return (
            f"#### Exercise {self.number}: {self.title}\n\n{self._sheet['task']}\n\n```python\n{formula}\n```\n\n"
            f"You see it with {sizes_text(problem.shown)}. "
            f"The checker wants the right values at other sizes, and:\n{goals}"
        )
