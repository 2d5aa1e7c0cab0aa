"""Simplify indices and conditions. Arithmetic on data is left exactly as written."""

from __future__ import annotations

import math

from kernelviz.ir.bounds import Facts
from kernelviz.ir.dtypes import BOOL, INDEX
from kernelviz.ir.expr import COMPARISONS, FALSE, TRUE, Const, Expr, Op, Select, Var, constant, map_children, op
from kernelviz.ir.linear import Sum
from kernelviz.ir.operations import evaluate

_NO_FACTS = Facts()


def simplify(expr: Expr, facts: Facts = _NO_FACTS) -> Expr:
    """Return a simpler expression that has the same value wherever `facts` hold."""
    if isinstance(expr, Const):
        return expr
    if isinstance(expr, Var):
        # `facts` are not used here, because under `if (i == 0)`, `i` still reads better than 0.
        if expr.dtype is INDEX and expr.bounds and expr.bounds.low == expr.bounds.high:
            return Const(expr.bounds.low)
        return expr
    if isinstance(expr, Select):
        return _simplified_select(expr, facts)
    if expr.dtype is INDEX:
        return _simplified_sum(expr, facts).to_expr()
    expr = map_children(expr, lambda child: simplify(child, facts))
    return _fold(expr, facts) if isinstance(expr, Op) else expr


def _simplified_sum(expr: Expr, facts: Facts) -> Sum:
    given = total = Sum.of(expr)
    for term, coefficient in given.terms.items():
        if isinstance(term, Var) and term.bounds and term.bounds.low < term.bounds.high:
            continue
        simpler = _simplified_term(term, facts) if isinstance(term, Op) else Sum.of(simplify(term, facts))
        if simpler.terms != {term: 1} or simpler.constant:
            total = total - Sum({term: coefficient}) + simpler * coefficient
    return _rejoin(total) if len(total.terms) > 1 else total


def _simplified_select(expr: Select, facts: Facts) -> Expr:
    condition = simplify(expr.condition, facts)
    if isinstance(condition, Const):
        return simplify(expr.if_true if condition.value else expr.if_false, facts)
    if_true = simplify(expr.if_true, facts.assuming(condition))
    return Select(condition, if_true, simplify(expr.if_false, facts.assuming(op("not", condition))))


def _fold(expr: Op, facts: Facts) -> Expr:
    """Return `expr` with a decided comparison, or a logical operation or cast of a constant, folded away."""
    match expr.name, expr.args:
        case name, (a, b) if name in COMPARISONS and a.dtype is INDEX:
            verdict = facts.decide(name, a, b)
            return expr if verdict is None else Const(verdict, BOOL)
        case ("and", (Const(value), other)) | ("and", (other, Const(value))):
            return other if value else FALSE
        case ("or", (Const(value), other)) | ("or", (other, Const(value))):
            return TRUE if value else other
        case (("cast" | "not"), (Const(),)):
            return constant(evaluate(expr, {}).item(), expr.dtype)
    return expr


def _simplified_term(term: Op, facts: Facts) -> Sum:
    """Return the simplified form of a term that is neither a sum nor a multiple."""
    dividend = term.args[0]
    last = term.args[-1]
    if term.name in ("//", "%") and isinstance(dividend, Var) and type(last) is Const:
        low, high = facts.bounds(dividend)
        if low == 0 and 1 < last.value <= high:  # the commonest case, and already as simple as it gets
            return Sum({term: 1})
    if term.name in ("//", "%") and isinstance(divisor := simplify(term.args[1], facts), Const) and divisor.value > 0:
        quotient, remainder = _divide(_simplified_sum(dividend, facts), int(divisor.value), facts)
        return remainder if term.name == "%" else quotient
    expr = map_children(term, lambda child: simplify(child, facts))
    match expr:
        case Op(_, args) if all(isinstance(arg, Const) for arg in args):
            return Sum({}, int(evaluate(expr, {})))
        case Op("min" | "max" as name, (a, b)):
            if facts.decide("<=", a, b):
                return Sum.of(a if name == "min" else b)
            if facts.decide(">=", a, b):
                return Sum.of(b if name == "min" else a)
    return Sum.of(expr)


def _divide(total: Sum, divisor: int, facts: Facts) -> tuple[Sum, Sum]:
    """Return `total // divisor` and `total % divisor`, simplified."""
    quotient, rest = total.split(divisor)
    low, high = facts.sum_bounds(rest)
    if low // divisor == high // divisor:
        return quotient + low // divisor, rest - low // divisor * divisor

    # With 0 <= r < g: (q*g + r) // (m*g) is q // m, and the remainder is (q % m)*g + r.
    for common in sorted({math.gcd(c, divisor) for c in rest.terms.values()} - {1}, reverse=True):
        coarse, fine = rest.split(common)
        coarse = coarse + fine.constant // common
        fine = fine - fine.constant // common * common
        if facts.sum_bounds(fine).within(0, common - 1):
            inner_quotient, inner_remainder = _divide(coarse, divisor // common, facts)
            return quotient + inner_quotient, inner_remainder * common + fine

    dividend = rest.to_expr()
    divided = op("//", dividend, divisor)
    wrapped = Sum(rest.terms, rest.constant % divisor).to_expr() if low < 0 or rest.constant >= divisor else dividend
    match dividend:
        case Op("//", (inner, Const(first))) if first > 0:
            divided = op("//", inner, int(first) * divisor)
        case Op("%", (inner, Const(first))) if first > 0 and first % divisor == 0:
            wrapped = inner
    return quotient + Sum.of(divided), Sum.of(op("%", wrapped, divisor))


def _rejoin(total: Sum) -> Sum:
    """Return `total` with each `x // c * c + x % c` replaced by `x`."""
    for term, coefficient in total.terms.items():
        if type(term) is not Op:
            continue
        match term:
            case Op("%", (x, Const(divisor))) if divisor:
                partner = op("//", x, int(divisor))
                if total.terms.get(partner) == coefficient * divisor:
                    both = Sum({term: coefficient, partner: coefficient * int(divisor)})
                    return _rejoin(total - both + Sum.of(x) * coefficient)
    return total
