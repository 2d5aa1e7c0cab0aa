"""Random inputs that suit an algorithm: indices that stay in bounds, and no logarithm of a negative."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from kernelviz.ir.algorithm import Algorithm, definition_of
from kernelviz.ir.bits import Unpack, packed_type
from kernelviz.ir.bounds import Facts
from kernelviz.ir.dtypes import FLOAT8_E8M0FNU, INDEX
from kernelviz.ir.expr import (
    COMPARISONS,
    Call,
    Const,
    Expr,
    Interval,
    Load,
    Op,
    Reduce,
    Var,
    loads,
    map_children,
    rewrite,
    walk,
)
from kernelviz.sim.machine.lanes import Array
from kernelviz.sim.machine.sources import SeededRandom

_NEED_POSITIVE = {"log", "log2", "log10", "sqrt", "rsqrt", "pow"}
_LARGEST_INTEGER = 100
_FORMULA_DEPTH = 3  # stages followed back from an index


def seeded_input(
    name: str, dtype: np.dtype[Any], shape: tuple[int, ...], algorithm: Algorithm | None, *, digits: bool = False
) -> SeededRandom:
    """With `digits`, the values are 1 to 9, which a reader can add up."""
    nodes = [node for buffer in algorithm.computed for node in walk(definition_of(buffer).body)] if algorithm else []
    if dtype.kind == "b":
        return SeededRandom(dtype, shape, name, 0, 2, whole_numbers=True)
    half = packed_type(dtype)
    is_integer = dtype.kind in "iu"
    is_small_float = not is_integer and dtype.itemsize == 1
    end = 1 + int(half.limits[1] if half else np.iinfo(dtype).max if is_integer else ml_dtypes.finfo(dtype).max)
    if is_integer and (limits := [limit for node in nodes for limit in _index_limits(node, name)]):
        return SeededRandom(dtype, shape, name, 0, min(*limits, end), whole_numbers=True)
    if digits:
        return SeededRandom(dtype, shape, name, 1, min(10, end), whole_numbers=True)
    if half:
        divides = any(isinstance(n, Op) and n.name in ("//", "%") and name in _names_read(n.args[1]) for n in nodes)
        return SeededRandom(dtype, shape, name, half.limits[0], end, whole_numbers=True, skip_zero=divides)
    if dtype == FLOAT8_E8M0FNU.numpy:
        return SeededRandom(dtype, shape, name, 0.01, 8)
    operations = {node.name for node in nodes if isinstance(node, Op)}
    sign = 1 if dtype.kind == "u" or operations & _NEED_POSITIVE else _telling_sign(nodes, name)
    if not is_integer:
        # float4 has only 0 and 0.5 below 1.
        near, far = (0.5, 6) if is_small_float else (0.01, 1)
        return SeededRandom(dtype, shape, name, near if sign > 0 else -far, -near if sign < 0 else far)
    shifts = any(isinstance(n, Op) and n.name in ("<<", ">>") and loads(n.args[1]) for n in nodes)
    high = 8 if shifts else _LARGEST_INTEGER
    if sign < 0 and not shifts:
        return SeededRandom(dtype, shape, name, -high, 0, whole_numbers=True)
    # Zero is left out because dividing by it is undefined on a GPU.
    return SeededRandom(
        dtype, shape, name, 0 if sign > 0 or shifts else -high, high, whole_numbers=True, skip_zero=True
    )


def seeded_indices(source: SeededRandom, bounds: Interval, *, are_distinct: bool) -> SeededRandom:
    """`source` if its values are within `bounds` and need not differ, and otherwise one whose values are so.

    Where there are too few values for all to differ, those of each row do, or failing that none need.
    """
    low = bounds.low
    end = bounds.high + 1
    run = next((count for count in (source.size, *source.shape[-1:]) if 1 < count <= end - low), 0)
    if are_distinct and run:
        return DistinctIndices(source.dtype, source.shape, source.name, low, end, whole_numbers=True, run=run)
    is_within = low <= source.low and source.high <= end
    return source if is_within else SeededRandom(source.dtype, source.shape, source.name, low, end, whole_numbers=True)


@dataclass(frozen=True, eq=False)
class DistinctIndices(SeededRandom):
    """Whole numbers in [low, high), no two of which are equal within each `run` of positions."""

    run: int = 1

    def _numbers(self, positions: Array) -> Array:
        count = int(self.high - self.low)
        bits = count.bit_length()
        runs, values = np.divmod(np.atleast_1d(positions).astype(np.uint64).ravel(), self.run)
        keys = runs * 0x9E3779B9 + zlib.crc32(self.name.encode())
        # Each step permutes the numbers of so many bits. Repeating it on those past the range permutes the range.
        pending = np.arange(values.size)
        while pending.size:
            mixed = values[pending]
            for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 0x9E3779B97F4A7C15):
                mixed = (mixed + keys[pending]) * np.uint64(multiplier) & (1 << bits) - 1
                mixed ^= mixed >> (bits + 1) // 2
            values[pending] = mixed
            pending = pending[mixed >= count]
        return values + int(self.low)


def _telling_sign(nodes: list[Expr], name: str) -> int:
    """-1 for an input whose maximum is taken, 1 for its minimum, else 0: then a start from zero shows.

    An algorithm that also chooses by sign or size keeps both signs.
    """
    if any(isinstance(n, Op) and n.name in ("min", "max", "abs", *COMPARISONS) and loads(n) for n in nodes):
        return 0
    combiners = {n.combiner for n in nodes if isinstance(n, Reduce) and name in _names_read(n.source)} - {"sum"}
    return -1 if combiners == {"max"} else int(combiners == {"min"})


def _index_limits(node: Expr, name: str) -> list[int]:
    """For each index of a load that uses the named input: a bound on its values that keeps the index inside."""
    if not isinstance(node, Load):
        return []
    uses = zip(map(_formula, node.indices), node.buffer.shape, strict=True)
    return [_largest_safe(index, extent) for index, extent in uses if name in _names_read(index)]


def _formula(expr: Expr, depth: int = _FORMULA_DEPTH) -> Expr:
    """`expr` in terms of the inputs whose values reach it. Where those are read does not matter."""
    if isinstance(expr, Call) and isinstance(expr.what, Unpack) and not loads(expr)[0].buffer.definition:
        return _formula(expr.args[0], depth)
    if not isinstance(expr, Load):
        return map_children(expr, lambda child: _formula(child, depth))
    definition = expr.buffer.definition
    return _formula(definition.body, depth - 1) if definition and depth else Load(expr.buffer, ())


def _names_read(expr: Expr) -> set[str]:
    return {load.buffer.name for load in loads(expr)}


def _largest_safe(index: Expr, extent: int) -> int:
    limit = extent
    while limit > 1 and not Facts().bounds(_with_data_below(index, limit)).within(0, extent - 1):
        limit //= 2
    return limit


def _with_data_below(index: Expr, limit: int) -> Expr:
    """`index` as exact arithmetic, with the integers that it loads known to be below `limit`."""

    def exact(node: Expr) -> Expr:
        match node:
            case Load(buffer) if buffer.dtype.is_integer:
                return Var(buffer.name, INDEX, Interval(0, limit - 1))
            case Op("cast", (arg,)) if arg.dtype is INDEX and node.dtype.is_integer:
                return arg
            case Const(value) if node.dtype.is_integer:
                return Const(value)
            case Op(operation, args) if node.dtype.is_integer and operation != "cast":
                return Op(operation, args, INDEX)
        return node

    return rewrite(index, exact)
