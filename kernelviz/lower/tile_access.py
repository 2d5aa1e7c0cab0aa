"""How a tile of a tensorized loop lies in memory, and whether a guard cuts through it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from kernelviz.ir.bounds import Facts
from kernelviz.ir.expr import Expr, Load, Op, Var, loads, variables
from kernelviz.ir.extents import as_expr, is_constant
from kernelviz.ir.linear import Sum, row_major
from kernelviz.ir.simplify import simplify


class TileLayout(NamedTuple):
    along: Var  # the loop whose iterations are adjacent in memory
    stride: int  # the elements between iterations of the other loop


def layout_of(element: Expr, sizes: Mapping[Var, int], alignment: int) -> TileLayout | str:
    """Return how the tiles of `element` lie in memory, or the reason that no instruction can move them whole.

    `sizes` has the two loops that a tile spans, each with its iterations in one tile. `alignment` is in bytes.
    """
    if not isinstance(element, Load) or element.buffer.scope == "local" or any(map(loads, element.indices)):
        return "it is not read straight from shared or global memory"
    position = Sum.of(simplify(row_major(element.indices, element.buffer.shape)))
    item = element.dtype.itemsize
    if not all(_is_linear(position, var) for var in sizes):
        return "its rows are not a constant distance apart"
    steps = {var: position.terms.get(var, 0) for var in sizes}
    along, across = sorted(steps, key=steps.__getitem__)
    if steps[along] != 1 or steps[across] < sizes[along]:
        return "neither its rows nor its columns are adjacent elements"
    if steps[across] * item % 16:
        return f"its rows are {steps[across] * item} bytes apart, which is not a multiple of 16"
    if any(c * sizes.get(term, 1) * item % alignment for term, c in _with_constant(position)):  # type: ignore[arg-type]
        return f"its tiles do not all start at a multiple of {alignment} bytes"
    return TileLayout(along, steps[across])


def keeps_tiles_whole(guard: Expr, sizes: Mapping[Var, int]) -> bool:
    """Return whether each tile lies wholly inside `guard` or wholly outside it."""
    used = [var for var in sizes if var in variables(guard)]
    if not used:
        return True
    excess = _excess(guard)
    if len(used) > 1 or not _is_linear(excess, used[0]) or excess.terms[used[0]] != 1:
        return False
    return all(term is used[0] or c % sizes[used[0]] == 0 for term, c in _with_constant(excess))


def is_in_bounds(element: Expr) -> bool:
    """Return whether `element` is within its buffer in every iteration, even with no guard."""
    if not isinstance(element, Load) or any(map(loads, element.indices)):
        return False
    pairs = zip(element.indices, element.buffer.shape, strict=True)
    return all(is_constant(extent) and Facts().bounds(index).within(0, extent - 1) for index, extent in pairs)


def is_past_the_end(element: Load, guard: Expr) -> bool:
    """Return whether `element` is beyond its tensor wherever `guard` fails."""
    pairs = zip(element.indices, element.buffer.shape, strict=True)
    margins = (Sum.of(index) - Sum.of(as_expr(extent)) - _excess(guard) for index, extent in pairs)
    return any(not margin.terms and margin.constant >= 0 for margin in margins)


def _excess(guard: Expr) -> Sum:
    """Return `a - b` for the guard `a < b`, which is negative where the guard holds."""
    assert isinstance(guard, Op) and guard.name == "<"
    return Sum.of(guard.args[0]) - Sum.of(guard.args[1])


def _is_linear(total: Sum, var: Var) -> bool:
    return not any(term is not var and var in variables(term) for term in total.terms)


def _with_constant(total: Sum) -> list[tuple[Expr | None, int]]:
    return [*total.terms.items(), (None, total.constant)]
