"""Find a read outside its tensor, when the tensor that reads it is described."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from kernelviz.errors import AlgorithmError
from kernelviz.ir.bounds import Facts
from kernelviz.ir.expr import Axis, Expr, Load, Op, Reduce, Var, all_of, op, variables, walk, walk_with_conditions
from kernelviz.ir.operations import evaluate
from kernelviz.lang.python_text import expression_text

_MAX_POINTS = 2**20


def check_reads(name: str, body: Expr, axes: Sequence[Axis]) -> None:
    """Raise AlgorithmError on a point that reads out of bounds.

    Ranges prove most reads safe. For the rest we look for such a point, so that a refusal is never a guess.
    An index that comes from data is left to the simulator.
    """
    for node, conditions in walk_with_conditions(body):
        if not isinstance(node, Load):
            continue
        guard = all_of([part for condition in conditions for part in _conjuncts(condition) if _is_static(part)])
        facts = Facts().assuming(guard)
        for dimension, (index, extent) in enumerate(zip(node.indices, node.buffer.shape, strict=True)):
            if not _is_static(index) or facts.bounds(index).within(0, extent - 1):
                continue
            outside = op("and", guard, op("or", op("<", index, 0), op(">=", index, extent)))
            if (point := _find_point(outside, axes)) is not None:
                place = ", ".join(f"{var.name} = {value}" for var, value in point.items())
                raise AlgorithmError(
                    f"{name} reads {expression_text(node)} outside the tensor, whose shape is {node.buffer.shape}: "
                    f"{f'at {place}, ' if place else ''}index {dimension} is {evaluate(index, point)}, not in 0 to "
                    f"{extent - 1}. Guard the read with kv.where, use kv.pad, or change the shape."
                )


def _is_static(expr: Expr) -> bool:
    return not any(isinstance(node, Load | Reduce) for node in walk(expr))


def _conjuncts(condition: Expr) -> list[Expr]:
    match condition:
        case Op("and", (a, b)):
            return _conjuncts(a) + _conjuncts(b)
        case Op("not", (Op("or", (a, b)),)):
            return _conjuncts(op("not", a)) + _conjuncts(op("not", b))
    return [condition]


def _find_point(condition: Expr, axes: Sequence[Axis]) -> dict[Var, np.int64] | None:
    """A point where `condition` holds. A large domain is searched at its corners, edges and random points."""
    used = [axis for axis in axes if axis.var in variables(condition)]
    extents = [axis.extent for axis in used]
    if math.prod(extents) <= _MAX_POINTS:
        offsets = np.indices(extents, dtype=np.int64).reshape(len(used), math.prod(extents))
    else:
        corners = np.array(list(itertools.islice(itertools.product(*((0, e - 1) for e in extents)), 4096))).T
        random = np.random.default_rng(0)
        last = np.array(extents)[:, None] - 1
        anywhere = random.integers(0, last + 1, (len(used), _MAX_POINTS // 8))
        near_edge = np.minimum(anywhere % 8, last)
        sampled = np.choose(random.integers(0, 3, anywhere.shape), [anywhere, near_edge, last - near_edge])
        offsets = np.hstack([corners, sampled])
    values = {axis.var: row + axis.start for axis, row in zip(used, offsets, strict=True)}
    hits = np.flatnonzero(evaluate(condition, values))
    return {var: row[hits[0]] for var, row in values.items()} if hits.size else None
