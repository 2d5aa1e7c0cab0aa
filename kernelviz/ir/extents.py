"""Extents. An extent is an int, or an expression of symbolic sizes whose values come with each call."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from kernelviz.ir.bounds import Facts
from kernelviz.ir.dtypes import INDEX
from kernelviz.ir.expr import Axis, Const, Expr, Extent, Interval, Op, Size, Var, op, rewrite, walk
from kernelviz.ir.simplify import simplify


def as_expr(extent: Extent) -> Expr:
    return Const(extent) if isinstance(extent, int) else extent


def as_extent(expr: Expr) -> Extent:
    """Return `expr` simplified, as a Python int if it is constant."""
    simple = simplify(expr)
    return int(simple.value) if isinstance(simple, Const) else simple


def is_constant(extent: Extent) -> bool:
    return isinstance(extent, int)


def product(extents: Iterable[Extent]) -> Extent:
    total: Extent = 1
    for extent in extents:
        total = total * extent if is_constant(total) and is_constant(extent) else as_extent(op("*", total, extent))
    return total


def ceil_div(extent: Extent, divisor: int) -> Extent:
    return -(-extent // divisor) if is_constant(extent) else as_extent(op("//", op("+", extent, divisor - 1), divisor))


def largest(extent: Extent) -> int:
    """Return the greatest value that `extent` can have."""
    return extent if isinstance(extent, int) else Facts().bounds(extent).high


def new_axis(name: str, extent: Extent, start: int = 0) -> Axis:
    """Return an axis with a new variable, which takes `extent` values from `start` on."""
    return Axis(Var(name, INDEX, Interval(start, start + largest(extent) - 1)), start, extent)


def sizes_in(extents: Iterable[Extent]) -> list[Size]:
    """Return the symbolic sizes that `extents` use, in order of first use."""
    return list({node: None for e in extents if not isinstance(e, int) for node in walk(e) if type(node) is Size})


def with_sizes(expr: Expr, sizes: Mapping[str, int]) -> Expr:
    """Return `expr` with each symbolic size replaced by its value in `sizes`."""
    return rewrite(expr, lambda node: Const(sizes[node.name], node.dtype) if isinstance(node, Size) else node)


def value_of(extent: Extent, sizes: Mapping[str, int]) -> int:
    """Return the value of `extent` for the given `sizes`."""
    return extent if isinstance(extent, int) else int(as_extent(with_sizes(extent, sizes)))


def c_text(extent: Extent, least_precedence: int = 0) -> str:
    """Return the extent as C source, such as `(n + 255) / 256`."""
    match as_expr(extent):
        case Op("min" | "max" as name, (a, b)):
            return f"{name}({c_text(a)}, {c_text(b)})"
        case Op("neg", (a,)):
            return f"-{c_text(a, 3)}"
        case Op(name, (a, b)):
            precedence = 1 if name in "+-" else 2
            text = f"{c_text(a, precedence)} {name[0]} {c_text(b, precedence + 1)}"
            return f"({text})" if precedence < least_precedence else text
        case Const(value):
            return str(value)
        case Var(name):
            return name
    raise AssertionError("an extent is arithmetic on sizes")


def number_or_text(extent: Extent) -> int | str:
    """Return a constant extent as an int, and a symbolic one as C source."""
    return extent if isinstance(extent, int) else c_text(extent)
