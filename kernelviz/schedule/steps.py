"""Schedule steps as data, so that they can be replayed, edited and written as Python."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kernelviz.lang.python_text import literal
from kernelviz.schedule import attributes, loops, rfactor, storage, tensor_cores
from kernelviz.schedule.plan import Plan

PRIMITIVES: dict[str, Callable[..., Plan]] = {
    "split": loops.split,
    "fuse": loops.fuse,
    "reorder": loops.reorder,
    "bind": loops.bind,
    "unroll": loops.unroll,
    "vectorize": loops.vectorize,
    "tensorize": tensor_cores.tensorize,
    "require_threads": loops.require_threads,
    "launch_bounds": attributes.launch_bounds,
    "cluster": attributes.cluster,
    "cache_read": storage.cache_read,
    "cache_write": storage.cache_write,
    "inline": storage.inline,
    "compute_at": storage.compute_at,
    "rfactor": rfactor.rfactor,
}


@dataclass(frozen=True)
class Step:
    """A call of a `Schedule` method, with its arguments in their plain form."""

    method: str
    args: tuple[Any, ...]
    options: tuple[tuple[str, Any], ...] = ()

    def apply(self, plan: Plan) -> Plan:
        return PRIMITIVES[self.method](plan, *self.args, **dict(self.options))

    def __str__(self) -> str:
        args = self.args
        if self.method == "split" and len(args[1]) == 2 and args[1][0] is None:
            args = (args[0], args[1][1])
        parts = [*map(literal, args), *(f"{name}={literal(value)}" for name, value in self.options)]
        return f"{self.method}({', '.join(parts)})"
