"""Random inputs that suit an algorithm: indices stay in bounds, and a logarithm gets no negative number."""

from __future__ import annotations

import zlib
from dataclasses import dataclass
from functools import partial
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
_LARGEST_SHIFT = 8
_FORMULA_DEPTH = 3  # how many stages are followed back from an index


def seeded_input(
    name: str, dtype: np.dtype[Any], shape: tuple[int, ...], algorithm: Algorithm | None, *, digits: bool = False
) -> SeededRandom:
    """Return random contents for an input. With `digits`, the values are 1 to 9, which a reader can add up."""
    floats = partial(SeededRandom, dtype, shape, name)
    integers = partial(floats, whole_numbers=True)
    if dtype.kind == "b":
        return integers(0, 2)
    nodes = [node for buffer in algorithm.computed for node in walk(definition_of(buffer).body)] if algorithm else []
    operations = [node for node in nodes if isinstance(node, Op)]
    packed = packed_type(dtype)
    is_integer = dtype.kind in "iu"
    end = 1 + int(packed.limits[1] if packed else np.iinfo(dtype).max if is_integer else ml_dtypes.finfo(dtype).max)
    if is_integer and (limits := [limit for node in nodes for limit in _index_limits(node, name)]):
        return integers(0, min(*limits, end))
    if digits:
        return integers(1, min(10, end))
    if packed:
        is_divisor = any(op.name in ("//", "%") and name in _names_read(op.args[1]) for op in operations)
        return integers(packed.limits[0], end, skip_zero=is_divisor)
    if dtype == FLOAT8_E8M0FNU.numpy:
        return floats(0.01, 8)
    must_be_positive = dtype.kind == "u" or any(op.name in _NEED_POSITIVE for op in operations)
    sign = 1 if must_be_positive else _sign_for_min_or_max(nodes, name)
    if not is_integer:
        # Below 1, a 4-bit float has only 0 and 0.5, so the smallest types get a wider range.
        near, far = (0.5, 6) if dtype.itemsize == 1 else (0.01, 1)
        return floats(near if sign > 0 else -far, -near if sign < 0 else far)
    # Zero is left out because dividing by it is undefined on a GPU.
    if any(op.name in ("<<", ">>") and loads(op.args[1]) for op in operations):
        return integers(0, _LARGEST_SHIFT, skip_zero=True)
    if sign < 0:
        return integers(-_LARGEST_INTEGER, 0)
    return integers(0 if sign > 0 else -_LARGEST_INTEGER, _LARGEST_INTEGER, skip_zero=True)


def seeded_indices(source: SeededRandom, bounds: Interval, *, are_distinct: bool) -> SeededRandom:
    """Return random indices within `bounds`. That is `source` itself if it already suits.

    With `are_distinct`, all the indices differ if the bounds allow that, or else those within each row if they can.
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
        # Each round permutes the `bits`-bit numbers. Repeating it on results past the range permutes the range itself.
        pending = np.arange(values.size)
        while pending.size:
            mixed = values[pending]
            for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB, 0x9E3779B97F4A7C15):
                mixed = (mixed + keys[pending]) * np.uint64(multiplier) & (1 << bits) - 1
                mixed ^= mixed >> (bits + 1) // 2
            values[pending] = mixed
            pending = pending[mixed >= count]
        return values + int(self.low)


def _sign_for_min_or_max(nodes: list[Expr], name: str) -> int:
    """Return -1 if the input's maximum is taken, 1 if its minimum is, and otherwise 0, which means both signs.

    With that sign, a kernel that wrongly starts its reduction from zero gets a wrong result. An algorithm that also
    compares values or takes their absolute values keeps both signs.
    """
    if any(isinstance(n, Op) and n.name in ("min", "max", "abs", *COMPARISONS) and loads(n) for n in nodes):
        return 0
    combiners = {n.combiner for n in nodes if isinstance(n, Reduce) and name in _names_read(n.source)} - {"sum"}
    return -1 if combiners == {"max"} else int(combiners == {"min"})


def _index_limits(node: Expr, name: str) -> list[int]:
    """Return, for each index of a load that uses the named input, a limit on its values that stays in bounds."""
    if not isinstance(node, Load):
        return []
    uses = zip(map(_formula, node.indices), node.buffer.shape, strict=True)
    return [_largest_safe(index, extent) for index, extent in uses if name in _names_read(index)]


def _formula(expr: Expr, depth: int = _FORMULA_DEPTH) -> Expr:
    """Return `expr` in terms of the inputs whose values reach it, without the indices at which they are read."""
    if isinstance(expr, Call) and isinstance(expr.what, Unpack) and not loads(expr)[0].buffer.definition:
        return _formula(expr.args[0], depth)
    if not isinstance(expr, Load):
        return map_children(expr, lambda child: _formula(child, depth))
    definition = expr.buffer.definition
    return _formula(definition.body, depth - 1) if definition and depth else Load(expr.buffer, ())


def _names_read(expr: Expr) -> set[str]:
    return {load.buffer.name for load in loads(expr)}


def _largest_safe(index: Expr, extent: int) -> int:
    """Return a limit on the integers that `index` loads, under which the index stays below `extent`."""
    limit = extent
    while limit > 1 and not Facts().bounds(_with_data_below(index, limit)).within(0, extent - 1):
        limit //= 2
    return limit


def _with_data_below(index: Expr, limit: int) -> Expr:
    """Return `index` as exact arithmetic, in which each integer that it loads is known to be below `limit`."""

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
