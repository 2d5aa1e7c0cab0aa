"""The two passes that leave only types and operations that CUDA C++ has: one for indices, one for narrow floats."""

from __future__ import annotations

from dataclasses import replace

from kernelviz.ir.bounds import Facts, integer_type
from kernelviz.ir.dtypes import (
    BFLOAT16,
    FLOAT8_E8M0FNU,
    FLOAT16,
    FLOAT32,
    FLOAT64,
    INDEX,
    INT32,
    INT64,
    SMALL_FLOATS,
    DType,
)
from kernelviz.ir.expr import (
    COMPARISONS,
    Const,
    Expr,
    Interval,
    LaunchIndex,
    Op,
    Select,
    Var,
    cast,
    map_children,
    op,
    rewrite,
)
from kernelviz.ir.linear import Sum
from kernelviz.ir.stmt import Body, For, Function, If, Let, Stmt, While, map_own_expressions, map_statements, nodes
from kernelviz.ir.vectors import PAIRED

_NARROW_FLOATS = {FLOAT16, BFLOAT16, *SMALL_FLOATS}
_NATIVE_OPERATIONS = {*PAIRED, *COMPARISONS}


def choose_c_integers(function: Function) -> Function:
    """Give each index a C type, with 32 bits where its range allows, and use C's truncating division."""
    return replace(function, body=_IntegerConverter().body(function.body, Facts()))


def _as_type(expr: Expr, dtype: DType) -> Expr:
    return Const(expr.value, dtype) if isinstance(expr, Const) else cast(expr, dtype)


def _widened_first(index: Expr, converted: Expr) -> Expr:
    """`(long long)(a * b)` reads as an overflow even where it is none, so write `(long long)a * b`."""
    if isinstance(index, Op) and index.name == "*" and isinstance(converted, Op):
        return op("*", *(_as_type(factor, INT64) for factor in converted.args))
    return converted


def _widest(exprs: tuple[Expr, ...], least: DType = INT32) -> DType:
    return INT64 if any(expr.dtype is INT64 for expr in exprs) else least


class _IntegerConverter:
    """Makes every statement a new object, so that each gets its own line number even where two were one."""

    def __init__(self) -> None:
        self._vars: dict[Var, Var] = {}

    def body(self, body: Body, facts: Facts) -> Body:
        return tuple([self._statement(stmt, facts) for stmt in body])

    def _statement(self, stmt: Stmt, facts: Facts) -> Stmt:
        if type(stmt) is Let:
            var = self._var(stmt.var)
            return Let(var, _as_type(self._expr(stmt.value, facts), var.dtype))
        if type(stmt) is For:
            start = self._expr(stmt.start, facts)
            stop = self._expr(stmt.stop, facts)
            var = self._var(stmt.var, stmt.step)
            step = self._expr(stmt.step, facts)
            return For(var, start, stop, self.body(stmt.body, facts), stmt.unroll, step=step)
        if type(stmt) is While:
            return While(self._expr(stmt.condition, facts), self.body(stmt.body, facts))
        if type(stmt) is If:
            body = self.body(stmt.body, facts.assuming(stmt.condition))
            return If(self._expr(stmt.condition, facts), body, self.body(stmt.otherwise, facts))
        converted = map_own_expressions(stmt, lambda expr: self._expr(expr, facts))
        return replace(stmt) if converted is stmt else converted

    def _var(self, var: Var, step: Expr | None = None) -> Var:
        if var.dtype is INDEX and var not in self._vars:
            assert var.bounds is not None
            # A loop counter steps past its last value.
            down, up = Facts().bounds(step) if step else (0, 1)
            counted = Interval(var.bounds.low + min(down, 0), var.bounds.high + max(up, 1))
            dtype = INT32 if isinstance(var, LaunchIndex) else integer_type(counted)
            self._vars[var] = type(var)(var.name, dtype, var.bounds, var.loops)
        return self._vars.get(var, var)

    def _expr(self, expr: Expr, facts: Facts) -> Expr:
        if type(expr) is Const:
            if expr.dtype is not INDEX:
                return expr
            return Const(expr.value, INT32 if -(2**31) <= expr.value < 2**31 else INT64)
        if isinstance(expr, Var):
            return self._var(expr)
        if type(expr) is Op and expr.name == "cast":
            dtype = integer_type(facts.bounds(expr)) if expr.dtype is INDEX else expr.dtype
            return cast(self._expr(expr.args[0], facts), dtype)
        if type(expr) is Op and expr.args[0].dtype is INDEX:
            return self._index_operation(expr, facts)
        if type(expr) is Select:
            a = self._expr(expr.if_true, facts.assuming(expr.condition))
            b = self._expr(expr.if_false, facts.assuming(op("not", expr.condition)))
            dtype = _widest((a, b)) if expr.dtype is INDEX else expr.dtype
            return Select(self._expr(expr.condition, facts), _as_type(a, dtype), _as_type(b, dtype))
        return map_children(expr, lambda child: self._expr(child, facts))

    def _small_sum(self, expr: Expr) -> tuple[Expr, int] | None:
        """Convert sums and products that plainly fit 32 bits, and return their largest magnitude too.

        This is a fast path for the common case. It returns None for anything else.
        """
        if type(expr) is Const:
            converted: Expr = Const(expr.value, INT32)
            largest = abs(int(expr.value))
        elif isinstance(expr, Var) and expr.bounds and self._var(expr).dtype is INT32:
            converted = self._var(expr)
            largest = max(-expr.bounds.low, expr.bounds.high + 1)
        elif (
            type(expr) is Op
            and expr.name in ("+", "*")
            and (a := self._small_sum(expr.args[0]))
            and (b := self._small_sum(expr.args[1]))
        ):
            converted = Op(expr.name, (a[0], b[0]), INT32)
            largest = a[1] + b[1] if expr.name == "+" else a[1] * b[1]
        else:
            return None
        return (converted, largest) if largest < 2**31 else None

    def _index_operation(self, expr: Op, facts: Facts) -> Expr:
        name = expr.name
        if name in ("+", "*") and (small := self._small_sum(expr)):
            return small[0]
        if name in ("//", "%"):
            dividend, divisor = expr.args
            lowest = facts.bounds(dividend).low
            if lowest >= 0 and facts.bounds(divisor).low >= 0:
                name = "quotient" if name == "//" else "remainder"
            elif isinstance(divisor, Const) and divisor.value > 0 and lowest > -(2**20):
                # Adding a multiple of the divisor keeps the dividend where truncating is flooring.
                multiple = -(lowest // int(divisor.value))
                shifted = op(name, (Sum.of(dividend) + multiple * int(divisor.value)).to_expr(), divisor)
                return self._expr(op("-", shifted, multiple) if name == "//" else shifted, facts)
        args = tuple([self._expr(arg, facts) for arg in expr.args])
        dtype = _widest(args, integer_type(facts.bounds(expr)) if expr.dtype is INDEX else INT32)
        if name in ("<<", ">>") and facts.bounds(expr.args[1]).high >= 32:
            dtype = INT64
        if name == "+" and dtype is INT64:
            args = (_widened_first(expr.args[0], args[0]), args[1])
        return op(name, *(_as_type(arg, dtype) for arg in args))


def widen_narrow_floats(function: Function) -> Function:
    """Compute in float32 every operation on a narrow float, except the arithmetic and comparisons that CUDA has."""
    if not {node.dtype for node in nodes(function.body)} & _NARROW_FLOATS:
        return function
    body = map_statements(function.body, lambda stmt: map_own_expressions(stmt, lambda e: rewrite(e, _widen)))
    return replace(function, body=body)


def needs_widening(node: object) -> bool:
    """Return whether `node` is an operation on a narrow float that has yet to be computed in float32."""
    return isinstance(node, Op) and _widen(node) != node


def _widen(node: Expr) -> Expr:
    if not isinstance(node, Op) or node.name in _NATIVE_OPERATIONS:
        return node
    if _NARROW_FLOATS.isdisjoint((node.dtype, node.args[0].dtype)):
        return node
    if node.name == "cast" and _must_cast_directly(node.args[0].dtype, node.dtype):
        return node
    wide = [_as_float32(arg) for arg in node.args]
    return cast(wide[0] if node.name == "cast" else op(node.name, *wide), node.dtype)


def _as_float32(expr: Expr) -> Expr:
    if isinstance(expr, Const) and expr.dtype in _NARROW_FLOATS:
        return Const(expr.value, FLOAT32)
    return cast(expr, FLOAT32)


def _must_cast_directly(source: DType, target: DType) -> bool:
    """Return whether a cast through float32 would round twice, or fail to saturate."""
    if target.is_integer:
        return target.is_narrow
    # The other narrow floats overflow long before float32 starts to round integers.
    return source is FLOAT64 or (source.is_integer and not source.is_narrow and target in (BFLOAT16, FLOAT8_E8M0FNU))
