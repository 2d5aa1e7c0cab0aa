"""Shorten a kernel's long loops, so that a few weighted iterations give the counters of all of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from kernelviz.cuda.print.printer import Module
from kernelviz.ir.expr import Const, variables
from kernelviz.ir.operations import evaluate
from kernelviz.ir.stmt import Body, For, Stmt, map_bodies
from kernelviz.run.call import KernelCall
from kernelviz.sim.ir.steps import count_steps
from kernelviz.sweeps.patterns import pattern_of

_ALWAYS_AFFORDABLE = 12  # iterations: the 8 floats of a sector, and 2 at each end of the loop

_Parts = Sequence[tuple[range, float]]  # iterations of a loop, with the weight of each range


class ShortLoops:
    """A copy of one launch's body, in which each loop of more than `most_steps` runs only some of its iterations.

    A loop is shortened if its iterations are proved to repeat. With `may_estimate`, the other loops are sampled.

    The simulator keeps its counters by line, so each statement of the copy gets a line number of its own.

    Attributes:
        body: The copy.
        weighted_lines: For each line of the copy, the original line and the number of runs that one run counts for.
        is_short: Whether any iteration was left out.
        uncertainty: The fraction by which the counters may be wrong, which is 0 unless a loop was sampled.
    """

    def __init__(self, module: Module, position: int, most_steps: float, *, may_estimate: bool = False) -> None:
        self._module = module
        self._position = position
        self._function = module.functions[position]
        self._most_steps = most_steps
        self._may_estimate = may_estimate
        self._parts: dict[Stmt, _Parts] = {}
        self._line_of: dict[Stmt, int] = {}
        self.weighted_lines: dict[int, tuple[int, float]] = {}
        self.is_short = False
        self.uncertainty = 0.0
        self.body = self._copy(self._function.body, 1)

    def applied_to(self, call: KernelCall) -> KernelCall:
        """Return `call` with the shortened body, and without the launches after it."""
        functions = (*self._module.functions[: self._position], replace(self._function, body=self.body))
        module = replace(self._module, functions=functions, line_of=self._line_of)
        return replace(call, program=replace(call.program, module=module))

    def _copy(self, body: Body, weight: float) -> Body:
        copies: list[Stmt] = []
        for stmt in body:
            if isinstance(stmt, For) and self._parts_of(stmt):
                for positions, times in self._parts_of(stmt):
                    start = Const(positions.start, stmt.var.dtype)
                    stop = Const(positions.stop, stmt.var.dtype)
                    part = replace(stmt, start=start, stop=stop, body=self._copy(stmt.body, weight * times))
                    copies.append(self._numbered(stmt, part, weight))
            else:
                copies.append(self._numbered(stmt, map_bodies(stmt, lambda inner: self._copy(inner, weight)), weight))
        return tuple(copies)

    def _numbered(self, original: Stmt, changed: Stmt, weight: float) -> Stmt:
        """Return a new object equal to `changed`, which has the next line number."""
        stmt = replace(changed)
        line = len(self.weighted_lines) + 1
        self._line_of[stmt] = line
        self.weighted_lines[line] = self._module.line_of.get(original, 0), weight
        return stmt

    def _parts_of(self, loop: For) -> _Parts:
        """Return the iterations of `loop` to run, or an empty list if it stays as it is."""
        if loop not in self._parts:
            is_long = count_steps((loop,)) > self._most_steps
            has_constant_bounds = not (variables(loop.start) or variables(loop.stop))
            self._parts[loop] = self._split(loop) if is_long and has_constant_bounds else []
        return self._parts[loop]

    def _split(self, loop: For) -> _Parts:
        positions = range(int(evaluate(loop.start, {})), int(evaluate(loop.stop, {})))
        extent = len(positions)
        affordable = max(1, int(self._most_steps // max(1, count_steps(loop.body))))
        pattern = pattern_of(self._function, self._module.launches[self._position], loop.var, positions)
        parts: _Parts = pattern.parts(extent) if pattern else [(range(extent), 1)]
        if self._may_estimate and sum(len(part) for part, _ in parts) > max(affordable, _ALWAYS_AFFORDABLE):
            parts = _middle_and_ends(extent, min(affordable, extent - 2))
            self.uncertainty = max(self.uncertainty, sampling_error(affordable, are_all_equal=False))
        self.is_short |= any(times != 1 for _, times in parts)
        return [(positions[part.start : part.stop], times) for part, times in parts]


def _middle_and_ends(extent: int, count: int) -> _Parts:
    """Return the first iteration, the last, and `count` from the middle that are weighted to cover the others."""
    start = (extent - count) // 2
    return [(range(1), 1), (range(start, start + count), (extent - 2) / count), (range(extent - 1, extent), 1)]


def sampling_error(draws: int, *, are_all_equal: bool) -> float:
    """Return the fraction by which a total may be wrong, if it is scaled up from `draws` blocks or iterations.

    If they all cost the same, then those that differ are unlikely to be more than about 3 in every `draws`. Otherwise
    the result is two standard errors, for draws that vary by as much as their mean.
    """
    return 3 / (draws + 10) if are_all_equal else min(1.0, 2 / math.sqrt(draws))
