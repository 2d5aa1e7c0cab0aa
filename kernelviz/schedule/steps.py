"""Schedule steps as data, so that they can be replayed, edited and written as Python."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kernelviz.lang.python_text import literal
from kernelviz.schedule import loops
from kernelviz.schedule.plan import Plan

PRIMITIVES: dict[str, Callable[..., Plan]] = {
    "split": loops.split,
    "fuse": loops.fuse,
    "reorder": loops.reorder,
    "bind": loops.bind,
    "unroll": loops.unroll,
}


@dataclass(frozen=True)
class Step:
    """A call of a `Schedule` method, with its arguments in their plain form."""

    method: str
    args: tuple[Any, ...]

    def apply(self, plan: Plan) -> Plan:
        return PRIMITIVES[self.method](plan, *self.args)

    def __str__(self) -> str:
        args = self.args
        if self.method == "split" and len(args[1]) == 2 and args[1][0] is None:
            args = (args[0], args[1][1])
        return f"{self.method}({', '.join(map(literal, args))})"
