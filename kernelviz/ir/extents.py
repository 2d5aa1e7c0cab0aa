"""Extents: an int, or an expression of sizes that only a call can tell."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping

from kernelviz.ir.bounds import Facts
from kernelviz.ir.dtypes import INDEX
from kernelviz.ir.expr import Axis, Const, Expr, Extent, Interval, Op, Size, Var, op, rewrite, walk
from kernelviz.ir.simplify import simplify


def as_expr(extent: Extent) -> Expr:
    return Const(extent) if isinstance(extent, int) else extent


def as_extent(expr: Expr) -> Extent:
    simple = simplify(expr)
    return int(simple.value) if isinstance(simple, Const) else simple


def is_constant(extent: Extent) -> bool:
    return isinstance(extent, int)


def product(extents: Iterable[Extent]) -> Extent:
    return functools.reduce(
        lambda a, b: a * b if is_constant(a) and is_constant(b) else as_extent(op("*", a, b)), extents, 1
    )


def ceil_div(extent: Extent, divisor: int) -> Extent:
    return -(-extent // divisor) if is_constant(extent) else as_extent(op("//", op("+", extent, divisor - 1), divisor))


def largest(extent: Extent) -> int:
    return extent if isinstance(extent, int) else Facts().bounds(extent).high


def new_axis(name: str, extent: Extent, start: int = 0) -> Axis:
    return Axis(Var(name, INDEX, Interval(start, start + largest(extent) - 1)), start, extent)


def sizes_in(extents: Iterable[Extent]) -> list[Size]:
    return list({node: None for e in extents if not isinstance(e, int) for node in walk(e) if type(node) is Size})


def with_sizes(expr: Expr, sizes: Mapping[str, int]) -> Expr:
    return rewrite(expr, lambda node: Const(sizes[node.name], node.dtype) if isinstance(node, Size) else node)


def value_of(extent: Extent, sizes: Mapping[str, int]) -> int:
    return extent if isinstance(extent, int) else int(as_extent(with_sizes(extent, sizes)))


def c_text(extent: Extent, least: int = 0) -> str:
    """The extent as C, such as `(n + 255) / 256`."""
    match as_expr(extent):
        case Op("min" | "max" as name, (a, b)):
            return f"{name}({c_text(a)}, {c_text(b)})"
        case Op("neg", (a,)):
            return f"-{c_text(a, 3)}"
        case Op(name, (a, b)):
            precedence = 1 if name in "+-" else 2
            text = f"{c_text(a, precedence)} {name[0]} {c_text(b, precedence + 1)}"
            return f"({text})" if precedence < least else text
        case Const(value):
            return str(value)
        case Var(name):
            return name
    raise AssertionError("an extent is arithmetic on sizes")


def number_or_text(extent: Extent) -> int | str:
    return extent if isinstance(extent, int) else c_text(extent)
