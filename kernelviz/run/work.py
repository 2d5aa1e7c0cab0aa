"""The least work that a kernel must do, from which its rates and its roofline follow."""

from __future__ import annotations

import math
from typing import NamedTuple

from kernelviz.errors import ArgumentError
from kernelviz.ir.algorithm import definition_of
from kernelviz.ir.expr import Buffer, Expr, Op, Reduce, Select, children
from kernelviz.run.call import KernelCall

_NOT_ARITHMETIC = ("cast", "neg", "abs")


class Work(NamedTuple):
    """The least memory traffic and arithmetic of a call.

    A field is None if it is unknown: CUDA source has no algorithm to count, and a call may lack a size or an array.
    """

    bytes_moved: int | None  # each input read once, and each output written once
    flops: int | None  # a multiply-add is two, and a function such as exp is one


def work_of(call: KernelCall) -> Work:
    """Return the least work of a call. It needs no GPU, and the call need not be complete."""
    try:
        arrays = call.completed().arrays
    except ArgumentError:
        return Work(None, None)
    moved = {array.contents for array in arrays.values() if array.parameter.role != "intermediate"}
    algorithm = call.program.algorithm
    flops = sum(map(_flops_of, algorithm.computed)) if algorithm else None
    return Work(sum(array.size * array.dtype.itemsize for array in moved), flops)


def terms_per_element(buffer: Buffer) -> int:
    """Return how many terms are reduced into each element of a computed tensor."""
    reduction = definition_of(buffer).reduction
    return math.prod(axis.extent for axis in reduction.axes) if reduction else 1


def _flops_of(buffer: Buffer) -> int:
    """Return the floating-point operations that computing a whole tensor takes."""
    definition = definition_of(buffer)
    per_element = 0
    if reduction := definition.reduction:
        to_combine = 1 if reduction.dtype.is_float else 0
        per_element = terms_per_element(buffer) * (len(_operations(reduction.source)) + to_combine)
    return math.prod(map(int, buffer.shape)) * (per_element + len(_operations(definition.body)))


def _operations(expr: Expr) -> set[Expr]:
    """Return the distinct floating-point operations outside any reduction. Of two branches, the costlier counts."""
    if isinstance(expr, Reduce):
        return set()
    if isinstance(expr, Select):
        return _operations(expr.condition) | max(_operations(expr.if_true), _operations(expr.if_false), key=len)
    is_counted = isinstance(expr, Op) and expr.dtype.is_float and expr.name not in _NOT_ARITHMETIC
    return set().union(*map(_operations, children(expr)), [expr] if is_counted else [])
