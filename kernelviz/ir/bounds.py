"""Interval analysis: the range of an index, given the conditions that enclose it."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping

from kernelviz.ir.dtypes import INDEX, INT32, INT64, DType
from kernelviz.ir.expr import Const, Expr, Interval, Op, Select, Var, op
from kernelviz.ir.linear import Sum

_Terms = frozenset[tuple[Expr, int]]
_OPPOSITE = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
_UNBOUNDED = 2**256  # larger than any index


class Facts:
    """The ranges of sums of terms that the enclosing conditions imply, beyond each variable's own bounds."""

    def __init__(self, known: Mapping[_Terms, Interval] | None = None) -> None:
        self._known = known or {}

    def bounds(self, expr: Expr) -> Interval:
        """Return an interval that contains every value of `expr`."""
        if not self._known and isinstance(expr, Var) and expr.bounds:
            return expr.bounds
        return self.sum_bounds(Sum.of(expr))

    def sum_bounds(self, total: Sum) -> Interval:
        """Return an interval that contains every value of `total`."""
        low = high = 0
        for term, coefficient in total.terms.items():
            own = (isinstance(term, Var) and term.bounds) or self._term_bounds(term)
            least, greatest = self._narrowed({term: 1}, own) if self._known else own
            low += coefficient * (least if coefficient > 0 else greatest)
            high += coefficient * (greatest if coefficient > 0 else least)
        if self._known:
            low, high = self._narrowed(total.terms, Interval(low, high))
        return Interval(low + total.constant, high + total.constant)

    def assuming(self, condition: Expr) -> Facts:
        """Return these facts, extended with what `condition` implies when it is true."""
        match condition:
            case Op("and", (a, b)):
                return self.assuming(a).assuming(b)
            case Op("not", (Op("not", (a,)),)):
                return self.assuming(a)
            case Op("not", (Op("or", (a, b)),)):
                return self.assuming(op("not", a)).assuming(op("not", b))
            case Op("not", (Op(name, (a, b)),)) if name in _OPPOSITE and a.dtype is INDEX:
                return self.assuming(op(_OPPOSITE[name], a, b))
            case Op(name, (a, b)) if name in _OPPOSITE and a.dtype is INDEX:
                return self._with_comparison(name, Sum.of(a) - Sum.of(b))
        return self

    def decide(self, comparison: str, a: Expr, b: Expr) -> bool | None:
        """Return the result of comparing two indices if it is always the same, and otherwise None."""
        low, high = self.sum_bounds(Sum.of(a) - Sum.of(b))
        always = {
            "<": high < 0,
            "<=": high <= 0,
            ">": low > 0,
            ">=": low >= 0,
            "==": low == high == 0,
            "!=": high < 0 or low > 0,
        }
        if always[comparison]:
            return True
        return False if always[_OPPOSITE[comparison]] else None

    def _with_comparison(self, name: str, difference: Sum) -> Facts:
        low, high = self.sum_bounds(difference)
        if name == "!=":
            low = 1 if low == 0 else low
            high = -1 if high == 0 else high
        else:
            low = max(low, {">": 1, ">=": 0, "==": 0}.get(name, low))
            high = min(high, {"<": -1, "<=": 0, "==": 0}.get(name, high))
        if low > high or not difference.terms:
            return self  # never true, or nothing to learn
        low, high = low - difference.constant, high - difference.constant
        return Facts(
            {
                **self._known,
                frozenset(difference.terms.items()): Interval(low, high),
                frozenset((difference * -1).terms.items()): Interval(-high, -low),
            }
        )

    def _narrowed(self, terms: dict[Expr, int], interval: Interval) -> Interval:
        """Return `interval` intersected with the known range of `terms`, unless the two are disjoint."""
        known = self._known.get(frozenset(terms.items()))
        if known is None or known.low > interval.high or known.high < interval.low:
            return interval
        return Interval(max(known.low, interval.low), min(known.high, interval.high))

    def _term_bounds(self, term: Expr) -> Interval:
        match term:
            case Select() if term.dtype is INDEX:
                a = self.assuming(term.condition).bounds(term.if_true)
                b = self.assuming(op("not", term.condition)).bounds(term.if_false)
                return Interval(min(a.low, b.low), max(a.high, b.high))
            case Op("cast", (data,)) if term.dtype is INDEX:
                return Interval(*data.dtype.limits)
            case Op(name, args) if term.dtype is INDEX:
                return _operation_bounds(name, *map(self.bounds, args))
            case Const(value):
                return Interval(int(value), int(value))
        return Interval(*term.dtype.limits)


def _at_corners(function: Callable[[int, int], int], a: Interval, b: Interval) -> Interval:
    """Return the range of a function that is monotonic in each argument, from its values at the intervals' ends."""
    values = [function(x, y) for x in a for y in b]
    return Interval(min(values), max(values))


def _operation_bounds(name: str, a: Interval, b: Interval = Interval(0, 0)) -> Interval:  # noqa: B008
    largest = max(-a.low, a.high)
    match name:
        case "*":
            return _at_corners(operator.mul, a, b)
        case "min" | "max":
            return _at_corners(min if name == "min" else max, a, b)
        case "//":
            return _at_corners(operator.floordiv, a, b) if b.low > 0 or b.high < 0 else Interval(-largest, largest)
        case "%":
            return Interval(min(b.low + 1, 0), max(min(b.high - 1, a.high if a.low >= 0 else _UNBOUNDED), 0))
        case "abs":
            return Interval(max(a.low, -a.high, 0), largest)
        case "~":
            return Interval(~a.high, ~a.low)
        case "<<" | ">>":
            shifts = Interval(*(min(max(shift, 0), 256) for shift in b))
            return _at_corners(operator.lshift if name == "<<" else operator.rshift, a, shifts)
        case "&" if a.low >= 0 or b.low >= 0:
            return Interval(0, min(side.high for side in (a, b) if side.low >= 0))
        case "&" | "|" | "^":
            top = 1 << max(largest, -b.low, b.high).bit_length()
            return Interval(0 if min(a.low, b.low) >= 0 else -top, top - 1)
    raise AssertionError(f"{name} is not an operation on indices")


def integer_type(bounds: Interval) -> DType:
    """Return the C type for an index with these bounds: int32 if they fit, and otherwise int64."""
    return INT32 if INT32.holds(*bounds) else INT64
