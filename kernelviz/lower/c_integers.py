"""Turn exact indices into C's integers: 32 bits where the range allows, and a `/` that truncates."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from kernelviz.ir.bounds import Facts, integer_type
from kernelviz.ir.dtypes import INDEX, INT32, INT64, DType
from kernelviz.ir.expr import Const, Expr, Interval, LaunchIndex, Op, Select, Var, cast, map_children, op
from kernelviz.ir.linear import Sum
from kernelviz.ir.stmt import Body, For, Function, If, Let, Stmt, map_own_expressions


def choose_c_integers(function: Function) -> Function:
    return replace(function, body=_Converter().body(function.body, Facts()))


def _to(expr: Expr, dtype: DType) -> Expr:
    return Const(expr.value, dtype) if isinstance(expr, Const) else cast(expr, dtype)


def _widened_first(index: Expr, converted: Expr) -> Expr:
    """`(long long)(a * b)` reads as an overflow even where it is none, so write `(long long)a * b`."""
    if isinstance(index, Op) and index.name == "*" and isinstance(converted, Op):
        return op("*", *(_to(factor, INT64) for factor in converted.args))
    return converted


def _widest(exprs: tuple[Expr, ...], least: DType = INT32) -> DType:
    return INT64 if any(expr.dtype is INT64 for expr in exprs) else least


class _Converter:
    def __init__(self) -> None:
        self._vars: dict[Var, Var] = {}

    def body(self, body: Body, facts: Facts) -> Body:
        return tuple(self._statement(stmt, facts) for stmt in body)

    def _statement(self, stmt: Stmt, facts: Facts) -> Stmt:
        converted = map_own_expressions(stmt, partial(self._expr, facts=facts))
        match stmt, converted:
            case If(condition), If():
                body = self.body(converted.body, facts.assuming(condition))
                return If(converted.condition, body, self.body(converted.otherwise, facts))
            case _, For():
                var = self._var(converted.var)
                return replace(converted, var=var, body=self.body(converted.body, facts))
            case _, Let():
                var = self._var(converted.var)
                return Let(var, _to(converted.value, var.dtype))
        return converted

    def _var(self, var: Var) -> Var:
        if var.dtype is INDEX and var not in self._vars:
            assert var.bounds is not None
            # A loop counter steps one past its last value.
            counted = Interval(var.bounds.low, var.bounds.high + 1)
            self._vars[var] = replace(var, dtype=INT32 if isinstance(var, LaunchIndex) else integer_type(counted))
        return self._vars.get(var, var)

    def _expr(self, expr: Expr, facts: Facts) -> Expr:
        match expr:
            case Var():
                return self._var(expr)
            case Const(value) if expr.dtype is INDEX:
                return Const(value, integer_type(Interval(int(value), int(value))))
            case Select(condition, if_true, if_false):
                a = self._expr(if_true, facts.assuming(condition))
                b = self._expr(if_false, facts.assuming(op("not", condition)))
                dtype = _widest((a, b)) if expr.dtype is INDEX else expr.dtype
                return Select(self._expr(condition, facts), _to(a, dtype), _to(b, dtype))
            case Op("cast", (arg,)):
                dtype = integer_type(facts.bounds(expr)) if expr.dtype is INDEX else expr.dtype
                return cast(self._expr(arg, facts), dtype)
            case Op(_, (first, *_)) if first.dtype is INDEX:
                return self._index_operation(expr, facts)
        return map_children(expr, partial(self._expr, facts=facts))

    def _index_operation(self, expr: Op, facts: Facts) -> Expr:
        name = expr.name
        if name in ("//", "%"):
            dividend, divisor = expr.args
            lowest = facts.bounds(dividend).low
            if lowest >= 0 and facts.bounds(divisor).low >= 0:
                name = "quotient" if name == "//" else "remainder"
            elif isinstance(divisor, Const) and divisor.value > 0 and lowest > -(2**20):
                # Adding a multiple of the divisor keeps the dividend where truncating is flooring.
                turns = -(lowest // int(divisor.value))
                shifted = op(name, (Sum.of(dividend) + turns * int(divisor.value)).to_expr(), divisor)
                return self._expr(op("-", shifted, turns) if name == "//" else shifted, facts)
        args = tuple([self._expr(arg, facts) for arg in expr.args])
        dtype = _widest(args, integer_type(facts.bounds(expr)) if expr.dtype is INDEX else INT32)
        if name in ("<<", ">>") and facts.bounds(expr.args[1]).high >= 32:
            dtype = INT64
        if name == "+" and dtype is INT64:
            args = (_widened_first(expr.args[0], args[0]), args[1])
        return op(name, *(_to(arg, dtype) for arg in args))
