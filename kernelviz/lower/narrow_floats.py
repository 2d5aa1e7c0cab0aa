"""CUDA adds, multiplies and compares 16-bit floats. Everything else on a narrow float goes through float32."""

from __future__ import annotations

from dataclasses import replace

from kernelviz.ir.dtypes import BFLOAT16, FLOAT8_E8M0FNU, FLOAT16, FLOAT32, FLOAT64, SMALL_FLOATS, DType
from kernelviz.ir.expr import COMPARISONS, Const, Expr, Op, cast, op, rewrite
from kernelviz.ir.stmt import Function, map_own_expressions, map_statements, nodes
from kernelviz.ir.vectors import PAIRED

_NARROW = {FLOAT16, BFLOAT16, *SMALL_FLOATS}
_NATIVE = {*PAIRED, *COMPARISONS}


def widen_narrow_floats(function: Function) -> Function:
    if not {node.dtype for node in nodes(function.body)} & _NARROW:
        return function
    body = map_statements(function.body, lambda stmt: map_own_expressions(stmt, lambda e: rewrite(e, _widen)))
    return replace(function, body=body)


def _as_float32(expr: Expr) -> Expr:
    return Const(expr.value, FLOAT32) if isinstance(expr, Const) and expr.dtype in _NARROW else cast(expr, FLOAT32)


def _widen(node: Expr) -> Expr:
    if not isinstance(node, Op) or node.name in _NATIVE or _NARROW.isdisjoint((node.dtype, node.args[0].dtype)):
        return node
    if node.name == "cast" and _must_be_direct(node.args[0].dtype, node.dtype):
        return node
    wide = [_as_float32(arg) for arg in node.args]
    return cast(wide[0] if node.name == "cast" else op(node.name, *wide), node.dtype)


def _must_be_direct(source: DType, target: DType) -> bool:
    """Whether a cast through float32 would round twice, or fail to saturate."""
    if target.is_integer:
        return target.is_narrow
    # The other narrow floats end long before float32 starts to round integers.
    return source is FLOAT64 or (source.is_integer and not source.is_narrow and target in (BFLOAT16, FLOAT8_E8M0FNU))
