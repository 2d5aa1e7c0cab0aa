"""`Value`, an expression with Python's operators, and its two special kinds: reduce axes and symbolic sizes."""

from __future__ import annotations

import functools
import keyword
import numbers
import re
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn, TypeAlias

import numpy as np

from kernelviz.errors import AlgorithmError, whole_number
from kernelviz.ir.dtypes import DTYPES, INDEX, DType, as_dtype
from kernelviz.ir.expr import Axis, Const, Expr, Extent, Op, Size, walk
from kernelviz.ir.extents import as_extent, is_constant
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


class Lanewise:
    """The base of a script's `Vector`, through which the functions of one `Value` also accept vectors."""

    @staticmethod
    def map_lanes(function: Callable[..., Value], operands: Sequence[object]) -> Any:
        raise NotImplementedError


def expr_of(value: Value) -> Expr:
    """Return the IR behind `value`. This is a function so that it stays out of the members that users see."""
    return value._expr  # noqa: SLF001


def term_of(operand: object) -> Term:
    """Return a user's operand as an IR expression or a plain Python number, or raise AlgorithmError."""
    if isinstance(operand, Value):
        return expr_of(operand)
    if isinstance(operand, np.ndarray) and not operand.shape:
        operand = operand[()]
    if isinstance(operand, bool | np.bool_):
        return bool(operand)
    if isinstance(operand, numbers.Integral):
        return int(operand)
    if isinstance(operand, numbers.Real):
        return float(operand)
    if isinstance(operand, np.generic) and (dtype := DTYPES.get(operand.dtype.name)):  # an ml_dtypes scalar
        number: Any = operand
        return float(number) if dtype.is_float else int(number)
    if isinstance(operand, Lanewise):
        raise AlgorithmError(
            "Expected one number, not a vector. Take a lane with v[0], store all with Y[i : i + 4] = v, "
            "or choose lane by lane with kv.where."
        )
    message = f"Expected a number or an expression, not {type(operand).__name__}."
    if hasattr(operand, "shape"):
        message += " Index a tensor to get an element, as in A[i, j]; data comes in through kv.placeholder."
    raise AlgorithmError(message)


def stored_as(value: object, dtype: DType, name: str) -> Expr:
    """Return `value` converted for assignment to `name`. Raise AlgorithmError where C would drop a fraction."""
    term = term_of(value)
    given = typing_rules.common_type([term])
    if given.is_float and not dtype.is_float:
        raise AlgorithmError(
            f"{name} holds {dtype}, so a {given} would lose its fraction. "
            f'Convert it with .astype("{dtype}"), or give {name} a float type.'
        )
    return typing_rules.convert(term, dtype)


def apply_to_vectors(function: Callable[..., Value], operands: Sequence[object]) -> Any:
    """Return the vector of `function` applied lane by lane, or None if no operand is a vector."""
    for operand in operands:
        if isinstance(operand, Lanewise):
            return operand.map_lanes(function, operands)
    return None


def apply(name: str, *operands: object) -> Value:
    """Return the operation `name` applied to a user's operands. If one is a vector, so is the result."""
    if (vector := apply_to_vectors(functools.partial(apply, name), operands)) is not None:
        return vector  # type: ignore[no-any-return]
    return Value(typing_rules.apply(name, [term_of(operand) for operand in operands]))


def _operator(name: str) -> Callable[..., Value]:
    return lambda *operands: apply(name, *operands)


def _reflected(name: str) -> Callable[[Value, Operand], Value]:
    return lambda right, left: apply(name, left, right)


class Value:
    """A number that the kernel will compute, such as a tensor's element, a loop variable or a `kv.size`.

    Python's arithmetic, comparison and bitwise operators build new values. Combine conditions with `&`, `|` and `~`.
    `//` and `%` round down, as in Python. A plain Python number takes the type of the value that it is combined with.

    Example:
        >>> A = kv.placeholder(4, name="A")
        >>> A[0] * 2 + 1
        A[0] * 2.0 + 1.0
    """

    def __init__(self, expr: Expr) -> None:
        self._expr = expr

    __array_priority__ = 100  # so that NumPy leaves `np.float32(2) * value` to `__rmul__`

    def __array__(self, *_: object, **__: object) -> NoReturn:
        raise AlgorithmError(
            "NumPy's functions need actual numbers, and an expression has no value until the kernel runs. "
            "Use kv.sqrt, kv.exp, kv.where, kv.maximum and the like in their place."
        )

    @property
    def dtype(self) -> str:
        """The name of the value's type, such as "float32"."""
        return typing_rules.data_type(self._expr).name

    def astype(self, dtype: Any) -> Value:
        """Convert the value to another type, as a cast in CUDA does.

        A float is truncated toward zero to an integer, a narrowed integer keeps its low bits, and float8 saturates.

        Args:
            dtype: The new type, as a name or a NumPy dtype.

        Returns:
            The converted `Value`.

        Example:
            >>> kv.placeholder(4)[0].astype("int32").dtype
            'int32'
        """
        return Value(typing_rules.convert(self._expr, as_dtype(dtype)))

    def reinterpret(self, dtype: Any) -> Value:
        """Read the value's bits as another type of the same size, as NumPy's `view` does.

        Args:
            dtype: The new type, as a name or a NumPy dtype.

        Returns:
            A `Value` of that type, with the same bits.

        Example:
            >>> bits = kv.compute(1, lambda i: kv.const(1, "float32").reinterpret("uint32"), name="bits")
            >>> hex(kv.Schedule(bits).build().simulate().arrays["bits"][0])
            '0x3f800000'
        """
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
    """The variable that a reduction runs over, made by `kv.reduce_axis`."""

    def __init__(self, axis: Axis) -> None:
        super().__init__(axis.var)
        self.axis = axis

    @property
    def name(self) -> str:
        """The name of the reduction's loop."""
        return self.axis.var.name


def size(name: str = "n") -> Value:
    """Make a symbolic size, so that one kernel serves arrays of any length.

    The size becomes a parameter of the kernel. Each call infers it from its arrays' shapes, or takes it by name.

    Args:
        name: The parameter's name. Two sizes with the same name are the same size.

    Returns:
        A `Value` to use in shapes, extents and expressions.

    Example:
        >>> n = kv.size("n")
        >>> kv.placeholder((n, 2 * n), name="A")
        A: float32[n, n * 2]
    """
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9])*", name) or keyword.iskeyword(name):
        raise AlgorithmError(f"A size is a parameter in CUDA, so it needs a plain name such as 'n', not {name!r}.")
    return Value(Size.named(name))


def extent_of(value: object, what: str, least: int | None = 1) -> Extent:
    """Return a user's integer or expression of sizes as an extent, or raise an AlgorithmError that names `what`."""
    if isinstance(value, Value):
        if not all(map(_may_be_in_extent, walk(expr_of(value)))):
            raise AlgorithmError(
                f"{what} must be an integer, or kv.size values under +, -, * and // by a number; got {value}."
            )
        value = as_extent(expr_of(value))
        if not is_constant(value):
            return value
    return whole_number(value, what, AlgorithmError, least)


def public_shape(extents: tuple[Extent, ...]) -> tuple[Any, ...]:
    """Return a shape as users see it, with each symbolic extent wrapped in a `Value`."""
    return tuple(extent if is_constant(extent) else Value(extent) for extent in extents)


def check_index_count(name: str, shape: tuple[Extent, ...], count: int) -> None:
    if count != len(shape):
        needed = "1 index" if len(shape) == 1 else f"{len(shape)} indices"
        raise AlgorithmError(f"{name} has shape {public_shape(shape)}, so it takes {needed}, not {count}.")


def _may_be_in_extent(node: Expr) -> bool:
    match node:
        case Op("//", (_, divisor)):
            return node.dtype is INDEX and isinstance(divisor, Const) and divisor.value > 0
        case Op(name):
            return node.dtype is INDEX and name in ("+", "-", "*", "min", "max")
    return isinstance(node, Size | Const) and node.dtype is INDEX
