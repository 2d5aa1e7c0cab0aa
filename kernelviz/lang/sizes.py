"""Sizes that are known only at the call."""

from __future__ import annotations

import keyword
import re
from typing import Any

from kernelviz.errors import AlgorithmError, whole_number
from kernelviz.ir.dtypes import INDEX
from kernelviz.ir.expr import Const, Expr, Extent, Op, Size, walk
from kernelviz.ir.extents import as_extent, is_constant
from kernelviz.lang.value import Value


def size(name: str = "n") -> Value:
    """A size that each call reads off its arrays, or takes by name. It becomes a parameter of the kernel."""
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9])*", name) or keyword.iskeyword(name):
        raise AlgorithmError(f"A size is a parameter in CUDA, so it needs a plain name such as 'n', not {name!r}.")
    return Value(Size.named(name))


def extent_of(value: object, what: str, least: int | None = 1) -> Extent:
    if isinstance(value, Value):
        if not all(map(_may_be_in_extent, walk(value._expr))):
            raise AlgorithmError(
                f"{what} must be an integer, or kv.size values under +, -, * and // by a number; got {value}."
            )
        if not is_constant(value := as_extent(value._expr)):
            return value
    return whole_number(value, what, AlgorithmError, least)


def shown(extents: tuple[Extent, ...]) -> tuple[Any, ...]:
    """Extents as users see them."""
    return tuple(extent if is_constant(extent) else Value(extent) for extent in extents)


def _may_be_in_extent(node: Expr) -> bool:
    match node:
        case Op("//", (_, divisor)):
            return node.dtype is INDEX and isinstance(divisor, Const) and divisor.value > 0
        case Op(name):
            return node.dtype is INDEX and name in ("+", "-", "*", "min", "max")
    return isinstance(node, Size | Const) and node.dtype is INDEX
