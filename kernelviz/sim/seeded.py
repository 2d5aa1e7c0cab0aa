"""Random inputs that suit an algorithm: indices that stay in bounds, and no logarithm of a negative."""

from __future__ import annotations

from typing import Any

import numpy as np

from kernelviz.ir.algorithm import Algorithm, definition_of
from kernelviz.ir.bounds import Facts
from kernelviz.ir.dtypes import INDEX
from kernelviz.ir.expr import Buffer, Expr, Interval, Load, Op, Var, loads, rewrite, walk
from kernelviz.sim.sources import SeededRandom

_NEED_POSITIVE = {"log", "log2", "log10", "sqrt", "rsqrt", "pow"}
_LARGEST_INTEGER = 100


def seeded_input(
    name: str, dtype: np.dtype[Any], shape: tuple[int, ...], algorithm: Algorithm | None, *, digits: bool = False
) -> SeededRandom:
    """With `digits`, the values are 1 to 9, which a reader can add up."""
    nodes = [node for buffer in algorithm.computed for node in walk(definition_of(buffer).body)] if algorithm else []
    if dtype.kind == "b":
        return SeededRandom(dtype, shape, name, 0, 2, whole_numbers=True)
    if dtype.kind in "iu" and (limits := [limit for node in nodes for limit in _index_limits(node, name)]):
        return SeededRandom(dtype, shape, name, 0, min(*limits, np.iinfo(dtype).max + 1), whole_numbers=True)
    if digits:
        return SeededRandom(dtype, shape, name, 1, 10, whole_numbers=True)
    operations = {node.name for node in nodes if isinstance(node, Op)}
    is_positive = dtype.kind == "u" or bool(operations & _NEED_POSITIVE)
    if dtype.kind not in "iu":
        return SeededRandom(dtype, shape, name, 0.01 if is_positive else -1, 1)
    shifts = any(isinstance(n, Op) and n.name in ("<<", ">>") and loads(n.args[1]) for n in nodes)
    high = 8 if shifts else _LARGEST_INTEGER
    # Zero is left out because dividing by it is undefined on a GPU.
    return SeededRandom(
        dtype, shape, name, 0 if is_positive or shifts else -high, high, whole_numbers=True, skip_zero=True
    )


def _index_limits(node: Expr, name: str) -> list[int]:
    """For each index of a load that uses the named input: a bound on its values that keeps the index inside."""
    if not isinstance(node, Load):
        return []
    uses = [(i, e) for i, e in zip(node.indices, node.buffer.shape, strict=True) if name in _names_read(i)]
    return [_largest_safe(index, extent, name) for index, extent in uses]


def _names_read(expr: Expr) -> set[str]:
    return {load.buffer.name for load in loads(expr)}


def _largest_safe(index: Expr, extent: int, name: str) -> int:
    limit = extent
    while limit > 1 and not Facts().bounds(_with_data_below(index, name, limit)).within(0, extent - 1):
        limit //= 2
    return limit


def _with_data_below(index: Expr, name: str, limit: int) -> Expr:
    """`index` as exact arithmetic, with the input's values known to be below `limit`."""

    def exact(node: Expr) -> Expr:
        match node:
            case Load(Buffer(name=read)) if read == name:
                return Var(name, INDEX, Interval(0, limit - 1))
            case Op("cast", (arg,)) if arg.dtype is INDEX and node.dtype.is_integer:
                return arg
            case Op(operation, args) if node.dtype.is_integer and operation != "cast":
                return Op(operation, args, INDEX)
        return node

    return rewrite(index, exact)
