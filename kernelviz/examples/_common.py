"""The types and checks of the examples' parameters, and a mapping onto threads that several examples share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, Any

from kernelviz.api.schedule import Schedule
from kernelviz.errors import ArgumentError, suggest, whole_number

# The explorer offers the listed values for a parameter of each type.
Length = Annotated[Any, (11, 100, 1000, 1024, 4096, 5000)]  # an int or a `kv.size`
LongLength = Annotated[Any, (1000, 2**16, 10**6, 2**22, 2**26)]
Threads = Annotated[int, (32, 64, 128, 256, 512, 1024)]
Factor = Annotated[int, (1, 2, 4, 8, 16, 32, 64)]


def step_called(step: str, steps: Sequence[str]) -> str:
    """Return the one of `steps` that `step` means, whatever its case, separators and spelling."""
    name = str(step).strip().lower().replace("_", " ").replace("-", " ").replace("ized", "ised")
    if name not in steps:
        raise ArgumentError(f"Unknown step {step!r}. {suggest(step, steps, 'steps')}")
    return name


def positive_int(value: int, name: str) -> int:
    """Return a parameter as an int. This is for one that is used in arithmetic before a step can check it."""
    return whole_number(value, name, ArgumentError)


def on_2d_grid(schedule: Schedule, x: str = "j", y: str = "i") -> Schedule:
    """Bind the first parts of two split loops to blocks and the second to threads, with any further parts inside."""
    bound = {f"{y}_0": "blockIdx.y", f"{x}_0": "blockIdx.x", f"{y}_1": "threadIdx.y", f"{x}_1": "threadIdx.x"}
    schedule = schedule.reorder(*bound, *(loop for loop in schedule.loops if loop not in bound and "." not in loop))
    for loop, axis in bound.items():
        schedule = schedule.bind(loop, axis)
    return schedule
