"""CUDA adds, multiplies and compares 16-bit floats. Everything else goes through float32."""

from __future__ import annotations

from dataclasses import replace

from kernelviz.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, DType
from kernelviz.ir.expr import COMPARISONS, Const, Expr, Op, cast, op, rewrite, walk
from kernelviz.ir.stmt import Function, expressions, map_own_expressions, map_statements, statements

_NATIVE = {"+", "-", "*", "neg", *COMPARISONS}


def widen_narrow_floats(function: Function) -> Function:
    nodes = [node for stmt in statements(function.body) for expr in expressions(stmt) for node in walk(expr)]
    if not {node.dtype for node in nodes} & {FLOAT16, BFLOAT16}:
        return function
    body = map_statements(function.body, lambda stmt: map_own_expressions(stmt, lambda e: rewrite(e, _widen)))
    return replace(function, body=body)


def _is_narrow(dtype: DType) -> bool:
    return dtype.is_float and dtype.is_narrow


def _as_float32(expr: Expr) -> Expr:
    return Const(expr.value, FLOAT32) if isinstance(expr, Const) and _is_narrow(expr.dtype) else cast(expr, FLOAT32)


def _widen(node: Expr) -> Expr:
    if (
        not isinstance(node, Op)
        or node.name in _NATIVE
        or not (_is_narrow(node.dtype) or _is_narrow(node.args[0].dtype))
    ):
        return node
    if node.name == "cast" and node.args[0].dtype is FLOAT64:
        return node  # through float32 it would be rounded twice
    wide = [_as_float32(arg) for arg in node.args]
    return cast(wide[0] if node.name == "cast" else op(node.name, *wide), node.dtype)
