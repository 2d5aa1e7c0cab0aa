"""An answer at one set of sizes, and the formulas in which a sheet's goals use its counts."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernelviz.api.kernel import Kernel
from kernelviz.errors import suggest
from kernelviz.exercises._markdown import SheetLine
from kernelviz.exercises._reference import Case, SheetReference
from kernelviz.run.trace import Trace
from kernelviz.sim.record.counters import Counters


@dataclass
class Attempt:
    """An answer's kernel with the arguments of one case. `trace` is set once the kernel has been simulated."""

    case: Case
    kernel: Kernel
    trace: Trace = field(init=False)

    @property
    def outputs(self) -> int:
        """The number of elements in all the outputs."""
        return sum(values.size for values in self.case.expected.values())

    @property
    def array_bytes(self) -> int:
        return sum(value.nbytes for value in self.case.arguments.values() if isinstance(value, np.ndarray))

    @property
    def blocks(self) -> int:
        return sum(launch.blocks for launch in self.kernel.launches)

    @property
    def bank_ways(self) -> float:
        """The wavefronts of the worst request to shared memory, as a multiple of the least that it could take."""
        totals = self.trace.result.recorded(Counters).totals
        worst = [counts.worst for site, counts in totals.items() if site.space == "shared" and counts.worst]
        return max((request.cost / request.least_cost for request in worst), default=1)

    def total(self, column: str, space: str | None = None, op: str | None = None) -> int:
        """Return the sum of a column of the trace's counters, for one memory space or operation if that is given."""
        totals = self.trace.result.recorded(Counters).totals
        sites = [site for site in totals if space in (None, site.space) and op in (None, site.op)]
        return sum(getattr(totals[site], column) for site in sites)


_BEFORE_SIMULATING: dict[str, Callable[[Attempt], Any]] = {
    "launches": lambda attempt: len(attempt.kernel.launches),
    "blocks": lambda attempt: attempt.blocks,
    "threads": lambda attempt: sum(launch.blocks * launch.threads for launch in attempt.kernel.launches),
    "outputs": lambda attempt: attempt.outputs,
    "array_bytes": lambda attempt: attempt.array_bytes,
    "kernel": lambda attempt: attempt.kernel,
}
_AFTER_SIMULATING: dict[str, Callable[[Attempt], Any]] = {
    "sectors": lambda attempt: attempt.total("sectors"),
    "wavefronts": lambda attempt: attempt.total("wavefronts"),
    "conflicts": lambda attempt: attempt.total("conflicts"),
    "bank_ways": lambda attempt: attempt.bank_ways,
    "global_requests": lambda attempt: attempt.total("requests", "global"),
    "shared_requests": lambda attempt: attempt.total("requests", "shared"),
    "global_atomics": lambda attempt: attempt.total("requests", "global", "atomic"),
    "barriers": lambda attempt: attempt.trace.barriers,
    "trace": lambda attempt: attempt.trace,
}
COUNTS = _BEFORE_SIMULATING | _AFTER_SIMULATING


class Formula:
    """A Python expression in a sheet. It may use the counts, the sizes, and the names in the sheet's Reference."""

    def __init__(self, text: str, place: SheetLine, reference: SheetReference, sizes: Iterable[str]) -> None:
        self._place = place
        self._reference = reference
        try:
            self.tree = ast.parse(text.strip(), mode="eval").body
        except SyntaxError as error:
            raise place.error(f"`{text}` is not a Python expression: {error.msg}.") from None
        used = _free_names(self.tree)
        known = [*COUNTS, *sizes]
        for name in used:
            if name not in (*known, *reference.names, *reference.names["__builtins__"]):
                raise place.error(f"`{name}` is unknown. {suggest(name, known, 'counts and sizes')}")
            if known.count(name) > 1:
                raise place.error(f"`{name}` is both a count and one of the sheet's sizes. Rename the size.")
        self._counts = [name for name in used if name in COUNTS]
        self.needs_trace = any(name in _AFTER_SIMULATING for name in used)

    def value(self, attempt: Attempt, part: ast.expr | None = None) -> Any:
        """Return the value of the expression, or of one part of its tree."""
        counts = {name: COUNTS[name](attempt) for name in self._counts}
        code = compile(ast.Expression(part or self.tree), "<formula>", "eval")
        with self._reference.reporting_errors(self._place, attempt.case.sizes):
            return eval(code, {**self._reference.names, **attempt.case.sizes, **counts})

    def holds(self, attempt: Attempt) -> bool:
        value = self.value(attempt)
        if not isinstance(value, bool | np.bool_):
            text = ast.unparse(self.tree)
            raise self._place.error(
                f"`{text}` must be True or False, as `barriers <= 2` is, not {type(value).__name__}."
            )
        return bool(value)


def _free_names(tree: ast.expr) -> list[str]:
    """Return the names that an expression reads, without those of its own comprehensions and lambdas."""
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    own = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    own |= {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    return [node.id for node in names if node.id not in own]
