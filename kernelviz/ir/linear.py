"""Indices as sums of terms, the form in which most `//`, `%` and guards fold away."""

from __future__ import annotations

from dataclasses import dataclass, field

from kernelviz.ir.dtypes import INDEX
from kernelviz.ir.expr import Const, Expr, Extent, Op, op


@dataclass(slots=True)
class Sum:
    """An index in linear form: `constant` plus each term times its coefficient. No term is a sum or a multiple."""

    terms: dict[Expr, int]
    constant: int = 0
    _cached_expr: Expr | None = field(default=None, repr=False, compare=False)

    @staticmethod
    def of(expr: Expr) -> Sum:
        """Return the linear form of `expr`, which is cached on the node."""
        if type(expr) is Op and expr.dtype is INDEX:
            if expr.as_sum is None:
                object.__setattr__(expr, "as_sum", _sum_of_operation(expr))
            return expr.as_sum  # type: ignore[no-any-return]
        return Sum({}, int(expr.value)) if type(expr) is Const else Sum({expr: 1})

    def __add__(self, other: Sum | int) -> Sum:
        if isinstance(other, int):
            return Sum(self.terms, self.constant + other)
        terms = dict(self.terms)
        for term, coefficient in other.terms.items():
            if total := terms.get(term, 0) + coefficient:
                terms[term] = total
            else:
                del terms[term]
        return Sum(terms, self.constant + other.constant)

    def __sub__(self, other: Sum | int) -> Sum:
        return self + other * -1

    def __mul__(self, factor: int) -> Sum:
        return Sum({term: c * factor for term, c in self.terms.items()} if factor else {}, self.constant * factor)

    def split(self, divisor: int) -> tuple[Sum, Sum]:
        """Return (quotient, rest) such that self = quotient * divisor + rest. The constant stays in the rest."""
        quotient = {term: c // divisor for term, c in self.terms.items() if c % divisor == 0}
        return Sum(quotient), Sum({term: c for term, c in self.terms.items() if c % divisor}, self.constant)

    def to_expr(self) -> Expr:
        """Return the sum as people write it: the largest stride first, and subtractions last."""
        if self._cached_expr is None:
            self._cached_expr = self._build_expr()
        return self._cached_expr

    def _build_expr(self) -> Expr:
        if not self.constant and list(self.terms.values()) == [1]:
            return next(iter(self.terms))
        ordered = sorted(self.terms.items(), key=lambda item: (item[1] < 0, -abs(item[1])))
        parts: list[tuple[Expr, bool]] = [
            (term if abs(c) == 1 else Op("*", (term, Const(abs(c))), INDEX), c > 0) for term, c in ordered
        ]
        if not parts:
            return Const(self.constant)
        if self.constant:
            goes_first = self.constant > 0 and not parts[0][1]
            parts.insert(0 if goes_first else len(parts), (Const(abs(self.constant)), self.constant > 0))
        result = parts[0][0] if parts[0][1] else op("neg", parts[0][0])
        for part, is_added in parts[1:]:
            result = Op("+" if is_added else "-", (result, part), INDEX)
        object.__setattr__(result, "as_sum", self)
        return result


def _sum_of_operation(expr: Op) -> Sum:
    name = expr.name
    a = expr.args[0]
    b = expr.args[-1]
    if name in ("+", "-"):
        return Sum.of(a) + Sum.of(b) if name == "+" else Sum.of(a) - Sum.of(b)
    if name == "neg":
        return Sum.of(a) * -1
    if name == "*" and isinstance(b, Const):
        return Sum.of(a) * int(b.value)
    return Sum.of(b) * int(a.value) if name == "*" and isinstance(a, Const) else Sum({expr: 1})


def row_major(indices: tuple[Expr, ...], shape: tuple[Extent, ...]) -> Expr:
    """Return the flat position of `indices` in a row-major array of `shape`."""
    position = Sum.of(indices[0]) if indices else Sum({})
    for index, extent in zip(indices[1:], shape[1:], strict=True):
        if isinstance(extent, int):
            position = position * extent
        elif position != Sum({}):
            position = Sum.of(op("*", position.to_expr(), extent))
        position += Sum.of(index)
    return position.to_expr()


def unflatten(position: Expr, shape: tuple[Extent, ...]) -> tuple[Expr, ...]:
    """Return the indices at a flat position. The first does not wrap around, so it shows a position past the end."""
    indices = []
    for extent in reversed(shape[1:]):
        indices.append(op("%", position, extent))
        position = op("//", position, extent)
    return (position, *reversed(indices))[: len(shape)]
