"""Prove from a schedule's indices that its blocks, or the iterations of a loop, make the same requests.

Two iterations cost the same if every guard has the same outcome in both, and every address moves by whole sectors.
That usually holds for all but the first and the last few.
"""

from __future__ import annotations

import math
from fractions import Fraction
from typing import NamedTuple

from kernelviz.cuda.launch import Launch
from kernelviz.hardware.limits import AXES
from kernelviz.hardware.warp import SECTOR_BYTES
from kernelviz.ir.expr import (
    COMPARISONS,
    Buffer,
    Call,
    Const,
    Expr,
    LaunchIndex,
    Load,
    Op,
    Select,
    Var,
    children,
    loads,
)
from kernelviz.ir.stmt import Body, For, Function, If, Let, Stmt, Store, VectorLoad, VectorStore, expressions
from kernelviz.ir.subscripts import without_checks
from kernelviz.run.sampling import Pattern

_BANK_BYTES = 4  # if every lane's address moves by whole words, the conflicts stay the same


class _Trend(NamedTuple):
    """An integer's range, and its slope: how much it gains on average when the followed variable gains 1.

    A slope of 0 means that the integer repeats in every period. The slope is None if the integer follows no such rule,
    or depends on data.
    """

    low: float
    high: float
    slope: Fraction | None


_FLAT = Fraction(0)
_UNKNOWN = _Trend(-math.inf, math.inf, None)


class _MayDiffer(Exception):
    """Raised when a request cannot be proved to be the same in two iterations."""


def pattern_of(function: Function, launch: Launch, variable: Var | str, positions: range) -> Pattern | None:
    """Return how the requests repeat along a loop's variable, or along an axis such as "blockIdx.x".

    More and more positions are left out at each end, until those in between are proved to repeat. The result is None if
    no such proof is found.
    """
    body = without_checks(function).body
    ends = 0
    while 2 * ends < len(positions):
        finder = _PeriodFinder(launch, variable, positions[ends : len(positions) - ends])
        try:
            finder.visit(body)
        except _MayDiffer:
            ends = max(1, 2 * ends)
        else:
            return Pattern(ends, finder.period)
    return Pattern(0, len(positions)) if len(positions) <= 2 else None


class _PeriodFinder:
    """Finds the period after which a function's requests repeat, while one variable stays within `positions`."""

    def __init__(self, launch: Launch, variable: Var | str, positions: range) -> None:
        self.period = 1
        extents = dict(zip(AXES, (*launch.grid, *launch.block), strict=True))
        self._trends: dict[Var | str, _Trend] = {axis: _Trend(0, n - 1, _FLAT) for axis, n in extents.items()}
        self._variable = variable
        self._trends[variable] = _Trend(positions[0], positions[-1], Fraction(1))

    def visit(self, body: Body) -> None:
        for stmt in body:
            self._statement(stmt)

    def _statement(self, stmt: Stmt) -> None:
        trends = [self._trend(expr) for expr in expressions(stmt)]
        match stmt:
            case Let():
                self._trends[stmt.var] = trends[0]
            case For():
                start = self._require_flat(stmt.start)
                stop = self._require_flat(stmt.stop)
                if stmt.var is not self._variable:
                    self._trends[stmt.var] = _Trend(start.low, stop.high - 1, _FLAT)
                self.visit(stmt.body)
            case If():
                self._require_flat(stmt.condition)
                self.visit((*stmt.body, *stmt.otherwise))
            case Store():
                self._visit_address(stmt.buffer, stmt.indices)
            case VectorLoad():
                self._require_flat(stmt.condition)
                self._visit_address(stmt.buffer, (stmt.index,))
            case VectorStore():
                self._visit_address(stmt.buffer, (stmt.index,))

    def _require_flat(self, expr: Expr) -> _Trend:
        """Return the trend of an expression that must repeat in every period, or raise _MayDiffer."""
        trend = self._trend(expr)
        if trend.slope != 0:
            raise _MayDiffer
        return trend

    def _visit_address(self, buffer: Buffer, indices: tuple[Expr, ...]) -> None:
        for trend in map(self._trend, indices):
            if buffer.scope == "local":
                continue
            if trend.slope is None:
                raise _MayDiffer
            unit = SECTOR_BYTES if buffer.scope == "global" else _BANK_BYTES
            self._extend_period(trend.slope * buffer.dtype.itemsize / unit)

    def _extend_period(self, slope: Fraction) -> None:
        """Lengthen the period, so that in one period a value with this slope moves by a whole number."""
        self.period = math.lcm(self.period, slope.denominator)

    def _trend(self, expr: Expr) -> _Trend:
        match expr:
            case Const():
                return _Trend(expr.value, expr.value, _FLAT)
            case Var():
                return self._trends.get(expr.name if isinstance(expr, LaunchIndex) else expr, _UNKNOWN)
            case Load():
                self._visit_address(expr.buffer, expr.indices)
                return _UNKNOWN
            case Op():
                trends = [self._trend(arg) for arg in expr.args]
                # Floats round and narrow integers wrap, so neither keeps a slope.
                types = [one.dtype for one in (expr.args if expr.name in COMPARISONS else (expr, *expr.args))]
                is_exact = not any(dtype.is_float or dtype.is_narrow for dtype in types)
                return self._operation(expr.name, trends) if is_exact else _of_any_function(trends)
            case Select() if loads(expr.if_true) or loads(expr.if_false):
                self._require_flat(expr.condition)  # only the branch that is taken loads
            case Call() if expr.what.pointers:  # its other integers are strides and guards
                for arg in expr.args:
                    if not (isinstance(arg, Load) or arg.dtype.is_float):
                        self._require_flat(arg)
        return _of_any_function([self._trend(child) for child in children(expr)] or [_UNKNOWN])

    def _operation(self, name: str, args: list[_Trend]) -> _Trend:
        a = args[0]
        b = args[-1]
        if a.slope is None or b.slope is None:
            return _UNKNOWN
        is_by_constant = b.low == b.high > 0 and b.slope == 0
        if name == "cast":
            return a
        if name == "+":
            return _Trend(a.low + b.low, a.high + b.high, a.slope + b.slope)
        if name == "-":
            return _Trend(a.low - b.high, a.high - b.low, a.slope - b.slope)
        if name == "*":
            return _product(a, b)
        if name in ("//", "quotient") and is_by_constant and math.isfinite(a.high - a.low):
            self._extend_period(a.slope / int(b.low))
            return _Trend(a.low // b.low, a.high // b.low, a.slope / int(b.low))
        if name in ("%", "remainder") and is_by_constant:
            self._extend_period(a.slope / int(b.low))
            return _Trend(0, b.low - 1, _FLAT)
        if name in ("min", "max") and (a.high <= b.low or b.high <= a.low):
            return (min if name == "min" else max)(a, b, key=lambda trend: (trend.low, trend.high))
        if name in COMPARISONS and (a.slope == b.slope or _is_decided(name, a, b)):
            return _Trend(0, 1, _FLAT)
        return _of_any_function(args)


def _of_any_function(args: list[_Trend]) -> _Trend:
    """Return the trend of an unknown function of `args`, which repeats if all of them do."""
    return _Trend(-math.inf, math.inf, _FLAT) if all(arg.slope == 0 for arg in args) else _UNKNOWN


def _product(a: _Trend, b: _Trend) -> _Trend:
    corners = [x * y if x and y else 0 for x in (a.low, a.high) for y in (b.low, b.high)]
    for factor, other in ((a, b), (b, a)):
        if factor.slope == 0 and other.slope is not None and (other.slope == 0 or factor.low == factor.high):
            return _Trend(min(corners), max(corners), other.slope and other.slope * int(factor.low))
    return _UNKNOWN


def _is_decided(comparison: str, a: _Trend, b: _Trend) -> bool:
    """Return whether the ranges of two integers alone decide a comparison between them."""
    if comparison in ("<", ">="):
        return a.high < b.low or a.low >= b.high
    if comparison in (">", "<="):
        return a.low > b.high or a.high <= b.low
    return a.high < b.low or a.low > b.high
