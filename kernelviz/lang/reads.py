"""Find out-of-bounds reads in a tensor's formula, as soon as the tensor is defined."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from kernelviz.errors import AlgorithmError
from kernelviz.ir.algorithm import definition_of
from kernelviz.ir.bits import Unpack
from kernelviz.ir.bounds import Facts
from kernelviz.ir.expr import (
    Axis,
    Buffer,
    Call,
    Expr,
    Load,
    Reduce,
    Var,
    all_of,
    conjuncts,
    loads,
    op,
    rewrite,
    variables,
    walk,
    walk_with_conditions,
)
from kernelviz.ir.extents import sizes_in
from kernelviz.ir.operations import evaluate
from kernelviz.ir.specialize import Specializer
from kernelviz.lang.packed import element_indices, element_shape
from kernelviz.lang.python_text import expression_text

_MAX_POINTS = 2**20
_TRIAL_SIZE = 10_000_019


def check_tensor(name: str, buffer: Buffer) -> None:
    """Raise AlgorithmError if a computed tensor reads out of bounds.

    Symbolic sizes are tried with large values, in both orders. Each call of the kernel also checks its actual sizes.
    """
    definition = definition_of(buffer)
    extents = [extent for load in loads(definition.body) for extent in load.buffer.shape]
    sizes = sizes_in([*extents, definition.body, *(axis.extent for axis in definition.all_axes)])
    if not sizes:
        _check_reads(name, definition.body, definition.all_axes)
    for ordered in (sizes, sizes[::-1])[: len(sizes)]:
        values = {size.name: _TRIAL_SIZE + 1000 * position for position, size in enumerate(ordered)}
        trial = definition_of(Specializer(defaultdict(lambda: _TRIAL_SIZE, values)).buffer(buffer))
        if all(axis.extent > 0 for axis in trial.all_axes):
            with_values = ", ".join(f"{size} = {value}" for size, value in values.items())
            _check_reads(f"With {with_values}, {name}", trial.body, trial.all_axes)


def _check_reads(name: str, body: Expr, axes: Sequence[Axis]) -> None:
    """Raise AlgorithmError if `body` reads out of bounds at some point of `axes`.

    Interval analysis proves most reads safe. For the rest we search for such a point, so that an error is never a
    guess. An index that depends on data is left to the simulator.
    """
    for node, conditions in walk_with_conditions(rewrite(body, _as_written)):
        if not isinstance(node, Load):
            continue
        guard = all_of([part for condition in conditions for part in conjuncts(condition) if _is_static(part)])
        facts = Facts().assuming(guard)
        for dimension, (index, extent) in enumerate(zip(node.indices, node.buffer.shape, strict=True)):
            if not _is_static(index) or facts.bounds(index).within(0, extent - 1):
                continue
            outside = op("and", guard, op("or", op("<", index, 0), op(">=", index, extent)))
            if (point := _find_point(outside, axes)) is not None:
                place = ", ".join(f"{var.name} = {value}" for var, value in point.items())
                at_place = f"at {place}, " if place else ""
                raise AlgorithmError(
                    f"{name} reads {expression_text(node)} outside the tensor, whose shape is {node.buffer.shape}: "
                    f"{at_place}index {dimension} is {evaluate(index, point)}, not in 0 to "
                    f"{extent - 1}. Guard the read with kv.where, use kv.pad, or change the shape."
                )


def _as_written(node: Expr) -> Expr:
    """Rewrite a read of a 4-bit tensor in terms of its elements rather than its bytes."""
    if not (type(node) is Call and isinstance(node.what, Unpack)):
        return node
    buffer, indices = element_indices(node)
    return Load(Buffer(buffer.name, node.dtype, element_shape(buffer)), indices)


def _is_static(expr: Expr) -> bool:
    """Return whether `expr` depends only on loop variables, and not on data."""
    return not any(isinstance(node, Load | Reduce) for node in walk(expr))


def _find_point(condition: Expr, axes: Sequence[Axis]) -> dict[Var, np.int64] | None:
    """Return a point where `condition` holds, or None. A large domain is sampled at corners, edges and at random."""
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
