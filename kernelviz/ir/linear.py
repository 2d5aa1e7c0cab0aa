"""Indices as sums of terms, the form in which most `//`, `%` and guards fold away."""

from __future__ import annotations

from dataclasses import dataclass

from kernelviz.ir.dtypes import INDEX
from kernelviz.ir.expr import Const, Expr, Op, op


@dataclass(frozen=True, slots=True)
class Sum:
    """`constant` plus each term times its coefficient. No term is itself a sum or a multiple."""

    terms: dict[Expr, int]
    constant: int = 0

    @staticmethod
    def of(expr: Expr) -> Sum:
        if isinstance(expr, Const):
            return Sum({}, int(expr.value))
        if isinstance(expr, Op) and expr.dtype is INDEX:
            match expr.name, expr.args:
                case "+", (a, b):
                    return Sum.of(a) + Sum.of(b)
                case "-", (a, b):
                    return Sum.of(a) - Sum.of(b)
                case "neg", (a,):
                    return Sum.of(a) * -1
                case ("*", (a, Const(factor))) | ("*", (Const(factor), a)):
                    return Sum.of(a) * int(factor)
        return Sum({expr: 1})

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
        """(quotient, rest) with self = quotient * divisor + rest. The constant stays in the rest."""
        quotient = {term: c // divisor for term, c in self.terms.items() if c % divisor == 0}
        return Sum(quotient), Sum({term: c for term, c in self.terms.items() if c % divisor}, self.constant)

    def to_expr(self) -> Expr:
        """The sum as people write it: largest stride first, subtractions last."""
        ordered = sorted(self.terms.items(), key=lambda item: (item[1] < 0, -abs(item[1])))
        parts: list[tuple[Expr, bool]] = [
            (term if abs(c) == 1 else op("*", term, abs(c)), c > 0) for term, c in ordered
        ]
        if not parts:
            return Const(self.constant)
        if self.constant:
            leads = self.constant > 0 and not parts[0][1]
            parts.insert(0 if leads else len(parts), (Const(abs(self.constant)), self.constant > 0))
        result = parts[0][0] if parts[0][1] else op("neg", parts[0][0])
        for part, is_added in parts[1:]:
            result = op("+" if is_added else "-", result, part)
        return result


def row_major(indices: tuple[Expr, ...], shape: tuple[int, ...]) -> Expr:
    """The flat position of `indices` in an array of `shape`."""
    position = Sum({})
    for index, extent in zip(indices, shape, strict=True):
        position = position * extent + Sum.of(index)
    return position.to_expr()
