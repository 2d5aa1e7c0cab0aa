"""Exercises that check themselves. `ALL` lists them, and `get` gives one by its number or its name.

exercise = kv.exercises.get(1)
exercise.check(exercise.schedule.bind("i", "threadIdx.x"))
"""

from __future__ import annotations

from kernelviz.errors import ArgumentError, suggest, whole_number
from kernelviz.exercises._exercise import Exercise
from kernelviz.exercises._problems import PROBLEMS
from kernelviz.exercises._verdict import Verdict

__all__ = ["ALL", "Exercise", "Verdict", "get"]


class _Exercises(tuple[Exercise, ...]):
    def __repr__(self) -> str:
        return "\n".join(f"{exercise.number:>2}  {exercise.name:<21}{exercise.title}" for exercise in self)


ALL: tuple[Exercise, ...] = _Exercises(Exercise(number, problem) for number, problem in enumerate(PROBLEMS, 1))


def get(which: int | str) -> Exercise:
    """The exercise with this number, from 1, or with a name such as "first-binding"."""
    if isinstance(which, str) and not which.strip().isdecimal():
        named = {exercise.name: exercise for exercise in ALL}
        if (name := "-".join(which.lower().replace("_", " ").split())) not in named:
            raise ArgumentError(f"There is no exercise {which!r}. {suggest(name, named, 'exercises')}")
        return named[name]
    number = whole_number(int(which) if isinstance(which, str) else which, "An exercise's number", ArgumentError, None)
    if not 1 <= number <= len(ALL):
        raise ArgumentError(f"There is no exercise {number}. They run from 1 to {len(ALL)}.")
    return ALL[number - 1]
