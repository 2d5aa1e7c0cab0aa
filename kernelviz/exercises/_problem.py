"""What an exercise asks for, and what its goals are measured on."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from kernelviz.api.kernel import Kernel
from kernelviz.api.trace import Trace
from kernelviz.lang.tensor import Tensor
from kernelviz.sim.lanes import Array

Sizes = Mapping[str, int]
Picture = Literal["threads", "memory", "code", "loops"]


@dataclass
class Attempt:
    """An answer at one set of sizes. `kernel` has `arrays` as its arguments."""

    sizes: Sizes
    kernel: Kernel
    arrays: Mapping[str, Array]  # the inputs, then the output as it starts
    trace: Trace = field(init=False)

    @property
    def output(self) -> str:
        return list(self.arrays)[-1]


class Reading(NamedTuple):
    is_met: bool
    text: str  # what was measured
    severity: float = 0  # of several sizes, the verdict quotes the worst


class Goal(NamedTuple):
    text: str
    measure: Callable[[Attempt], Reading]
    hint: str
    picture: Picture
    needs_trace: bool = True  # if not, it is judged first: an answer with too few threads simulates slowly


class Problem(NamedTuple):
    """`algorithm` takes the sizes by name, and `expected` the inputs in order."""

    name: str
    algorithm: Callable[..., Tensor]
    expected: Callable[..., Any]
    shown: Sizes
    hidden: Sequence[Sizes]
    goals: Sequence[Goal]
    is_script: bool = False  # whether the answer is a kernel, and not a schedule
    adds_to_output: bool = False  # then the output starts as zeros
    only_launched: Sequence[Sizes] = ()  # too large to simulate
    hints: Mapping[str, str] = {}  # for a kind of finding, "values" or "launch"; each replaces the general one
