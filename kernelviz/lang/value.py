"""`Value`: an expression with Python's operators."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn, TypeAlias

import numpy as np

from kernelviz.errors import AlgorithmError
from kernelviz.ir.dtypes import DTYPES, as_dtype
from kernelviz.ir.expr import Axis, Expr
from kernelviz.lang import typing_rules
from kernelviz.lang.python_text import expression_text
from kernelviz.lang.typing_rules import Term

Operand: TypeAlias = "Value | float | np.generic"

IS_IN_SCRIPT = ContextVar("is_in_script", default=False)  # whether a script is being built

_MAX_MULTIPLIED_POWER = 8
_IN_A_HELPER = (
    "In a helper function, put @kv.device_function above its def: `if`, `while`, `and`, `or`, range() and int() then "
    "work there as they do in the script."
)


def term_of(operand: object) -> Term:
    """A user's operand as an expression or a plain Python number."""
    if isinstance(operand, Value):
        return operand._expr
    if isinstance(operand, np.ndarray) and not operand.shape:
        operand = operand[()]
    if isinstance(operand, bool | np.bool_):
        return bool(operand)
    if isinstance(operand, numbers.Integral):
        return int(operand)
    if isinstance(operand, numbers.Real):
        return float(operand)
    if isinstance(operand, np.generic) and (dtype := DTYPES.get(operand.dtype.name)):  # one of ml_dtypes'
        number: Any = operand
        return float(number) if dtype.is_float else int(number)
    if hasattr(operand, "_by_lanes"):
        raise AlgorithmError(
            "Expected one number, not a vector. Take a lane with v[0], store all with Y[i : i + 4] = v, "
            "or choose lane by lane with kv.where."
        )
    hint = " Index a tensor to get an element, as in A[i, j]; data comes in through kv.placeholder."
    raise AlgorithmError(
        f"Expected a number or an expression, not {type(operand).__name__}.{hint if hasattr(operand, 'shape') else ''}"
    )


def by_lanes(function: Callable[..., Value], operands: Sequence[object]) -> Any:
    """`function` in each lane, if an operand is a script's vector. Otherwise None."""
    for operand in operands:
        if hasattr(operand, "_by_lanes"):
            return operand._by_lanes(function, operands)
    return None


def apply(name: str, *operands: object) -> Value:
    if (vector := by_lanes(functools.partial(apply, name), operands)) is not None:
        return vector  # type: ignore[no-any-return]
    return Value(typing_rules.apply(name, [term_of(operand) for operand in operands]))


def _operator(name: str) -> Callable[..., Value]:
    return lambda *operands: apply(name, *operands)


def _reflected(name: str) -> Callable[[Value, Operand], Value]:
    return lambda right, left: apply(name, left, right)


class Value:
    """A number that the kernel will compute. It has Python's arithmetic, comparisons, `&`, `|` and `~`."""

    def __init__(self, expr: Expr) -> None:
        self._expr = expr

    __array_priority__ = 100  # makes `np.float32(2) * value` come here

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise AlgorithmError(
            "NumPy's functions work on numbers that exist now, and an expression has none until the kernel runs. "
            "Use kv.sqrt, kv.exp, kv.where, kv.maximum and the like in their place."
        )

    @property
    def dtype(self) -> str:
        return typing_rules.data_type(self._expr).name

    def astype(self, dtype: Any) -> Value:
        """Convert as CUDA does: floats truncate toward zero, integers keep their low bits, and float8 saturates."""
        return Value(typing_rules.convert(self._expr, as_dtype(dtype)))

    def reinterpret(self, dtype: Any) -> Value:
        """The same bits, read as another type of the same size."""
        return Value(typing_rules.reinterpret(self._expr, as_dtype(dtype)))

    __add__ = _operator("+")
    __radd__ = _reflected("+")
    __sub__ = _operator("-")
    __rsub__ = _reflected("-")
    __mul__ = _operator("*")
    __rmul__ = _reflected("*")
    __truediv__ = _operator("/")
    __rtruediv__ = _reflected("/")
    __floordiv__ = _operator("//")
    __rfloordiv__ = _reflected("//")
    __mod__ = _operator("%")
    __rmod__ = _reflected("%")
    __and__ = _operator("&")
    __rand__ = _reflected("&")
    __or__ = _operator("|")
    __ror__ = _reflected("|")
    __xor__ = _operator("^")
    __rxor__ = _reflected("^")
    __lshift__ = _operator("<<")
    __rlshift__ = _reflected("<<")
    __rshift__ = _operator(">>")
    __rrshift__ = _reflected(">>")
    __lt__ = _operator("<")
    __le__ = _operator("<=")
    __gt__ = _operator(">")
    __ge__ = _operator(">=")
    __neg__ = _operator("neg")
    __invert__ = _operator("~")
    __abs__ = _operator("abs")
    __rpow__ = _reflected("pow")

    def __eq__(self, other: object) -> Value:  # type: ignore[override]
        return apply("==", self, other)

    def __ne__(self, other: object) -> Value:  # type: ignore[override]
        return apply("!=", self, other)

    __hash__ = object.__hash__

    def __pos__(self) -> Value:
        return self

    def __pow__(self, exponent: Operand) -> Value:
        count = term_of(exponent)
        if isinstance(count, int) and 1 <= count <= _MAX_MULTIPLIED_POWER:
            return functools.reduce(lambda a, b: apply("*", a, b), [self] * count)
        return apply("pow", self, exponent)

    def __bool__(self) -> NoReturn:
        advice = f"{_IN_A_HELPER} Elsewhere, write" if IS_IN_SCRIPT.get() else "Write"
        raise AlgorithmError(
            f"An expression has no truth value until the kernel runs. {advice} (a < b) & (b < c) for `and` or a "
            "chained comparison, `|` for `or`, `~` for `not`, kv.where for `if`, and kv.maximum for max()."
        )

    def __float__(self) -> NoReturn:
        cause = "An expression has no numeric value until the kernel runs."
        advice = "Use kv.exp and the like in place of the math module"
        if IS_IN_SCRIPT.get():
            raise AlgorithmError(f"{cause} {_IN_A_HELPER} {advice}, and kv.local in place of a list that it indexes.")
        raise AlgorithmError(
            f"{cause} {advice}, .astype() in place of int() or float(), and kv.reduce_axis in place of range()."
        )

    __index__ = __float__

    def __repr__(self) -> str:
        typing_rules.check_size(self._expr)
        return expression_text(self._expr)


class ReduceAxis(Value):
    """The variable that a reduction runs over."""

    def __init__(self, axis: Axis) -> None:
        super().__init__(axis.var)
        self._axis = axis

    @property
    def name(self) -> str:
        return self._axis.var.name
