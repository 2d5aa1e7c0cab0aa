"""An element's indices, kept with its flat position so that the simulator can check each against its own axis."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

from kernelviz.ir.expr import Buffer, Call, Expr, Intrinsic, Load, rewrite, walk
from kernelviz.ir.stmt import Function, Stmt, map_own_expressions, map_statements, nodes


@dataclass(frozen=True)
class Indices(Intrinsic):
    """The indices of a script's element as written, which lowering flattens and adds `offset` to.

    The call's arguments are the indices. If `is_packed`, they count 4-bit elements, and the position counts bytes.
    """

    offset: int = 0
    is_packed: bool = False
    is_pure = True


@dataclass(frozen=True)
class CheckedPosition(Intrinsic):
    """A flat position whose indices may be out of bounds on `axes`. The access covers `count` adjacent elements.

    The first axis needs no check: if only that index is out of bounds, the position is outside the whole array.
    """

    axes: tuple[int, ...]
    count: int = 1
    is_pure = True


class Parts(NamedTuple):
    """The arguments of a `CheckedPosition`."""

    position: Expr  # the flat position, as printed in the CUDA
    buffer: Buffer
    indices: tuple[Expr, ...]
    extents: tuple[Expr, ...]  # of every axis but the first


def is_call_of(kind: type[Intrinsic], expr: Expr) -> bool:
    return type(expr) is Call and isinstance(expr.what, kind)


def parts_of(call: Call) -> Parts:
    """Return the arguments of a `CheckedPosition` call by name."""
    position, array, *rest = call.args
    assert isinstance(array, Load)
    rank = len(array.buffer.shape)
    return Parts(position, array.buffer, tuple(rest[:rank]), tuple(rest[rank:]))


def has_checks(function: Function) -> bool:
    """Return whether `function`, or one of its device functions, contains a `CheckedPosition`."""
    every = (*function.routines, function)
    return any(is_call_of(CheckedPosition, node) for one in every for node in nodes(one.body))


def without_checks(function: Function) -> Function:
    """Return `function` with each `CheckedPosition` reduced to its flat position. The statements keep their order."""

    def flat(expr: Expr) -> Expr:
        if not any(is_call_of(CheckedPosition, node) for node in walk(expr)):
            return expr
        return rewrite(expr, lambda n: n.args[0] if type(n) is Call and is_call_of(CheckedPosition, n) else n)

    def change(stmt: Stmt) -> Stmt:
        return map_own_expressions(stmt, flat)

    routines = tuple(map(without_checks, function.routines))
    return replace(function, body=map_statements(function.body, change), routines=routines)
