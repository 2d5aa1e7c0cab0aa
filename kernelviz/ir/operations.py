"""What each operation computes, as CUDA does it, on NumPy values."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from kernelviz.ir.expr import Call, Const, Expr, Op, Select, Var
from kernelviz.ir.float_formats import FORMATS, round_as_cuda


def _erf(x: Any) -> Any:
    return np.vectorize(math.erf, otypes=[x.dtype])(x)[()]


# Functions of floats, under the names that CUDA gives their double versions.
MATH: dict[str, Callable[..., Any]] = {
    "exp": np.exp,
    "exp2": np.exp2,
    "expm1": np.expm1,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "erf": _erf,
    "pow": np.power,
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "rint": np.rint,
}

OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    # C's `/` and `%`. Lowering uses them only where truncating and flooring agree.
    "quotient": operator.floordiv,
    "remainder": operator.mod,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "and": operator.and_,
    "or": operator.or_,
    "not": np.logical_not,
    "~": operator.invert,
    "neg": operator.neg,
    "abs": operator.abs,
    "min": np.fmin,  # like CUDA's fminf, it ignores a NaN operand
    "max": np.fmax,
    "isnan": np.isnan,
    "isinf": np.isinf,
    **MATH,
}


def convert(value: Any, target: np.dtype[Any]) -> Any:
    """Return `value` cast as the GPU casts it. A float saturates when it becomes an integer or a one-byte float."""
    if target in FORMATS and value.dtype != target and (target.itemsize == 1 or value.dtype != np.float32):
        return round_as_cuda(value, target)
    if value.dtype in FORMATS and value.dtype != target:
        value = value.astype(np.float32)
    if target.kind not in "iu" or value.dtype.kind in "iub":
        return value.astype(target)
    limits = np.iinfo(target)
    wide = value.astype(np.float64)
    too_high = wide >= float(limits.max)
    inside = np.where(too_high | np.isnan(wide), 0, np.maximum(wide, float(limits.min))).astype(target)
    if 8 in (value.dtype.itemsize, target.itemsize):  # with a 64-bit type, NaN sets only the top bit; otherwise it is 0
        inside = np.where(np.isnan(wide), target.type(limits.min or limits.max // 2 + 1), inside)
    return np.where(too_high, target.type(limits.max), inside)[()]


def evaluate(expr: Expr, values: Mapping[Var, Any]) -> Any:
    """Return the value of an expression that reads no memory. The values of its variables may be arrays."""
    match expr:
        case Const():
            return expr.dtype.numpy.type(expr.value)
        case Var():
            return values[expr]
        case Op("cast", (arg,)):
            return convert(evaluate(arg, values), expr.dtype.numpy)
        case Op():
            with np.errstate(all="ignore"):
                return OPERATIONS[expr.name](*(evaluate(arg, values) for arg in expr.args))
        case Select():
            return np.where(*(evaluate(e, values) for e in (expr.condition, expr.if_true, expr.if_false)))
        case Call(what, args) if what.is_pure:
            return what.compute(*(evaluate(arg, values) for arg in args))
    raise AssertionError(f"{type(expr).__name__} has no value without memory")
