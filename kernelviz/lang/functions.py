"""Selection, math and reductions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from kernelviz.errors import AlgorithmError, whole_number
from kernelviz.ir.dtypes import FLOAT32, INT32, INT64, as_dtype
from kernelviz.ir.expr import Combiner, Reduce, Select, op, walk
from kernelviz.ir.extents import as_extent, is_constant, new_axis
from kernelviz.lang.sizes import extent_of
from kernelviz.lang.typing_rules import as_condition, as_data, check_size, common_type, convert
from kernelviz.lang.value import Operand, ReduceAxis, Value, apply, by_lanes, term_of


def const(value: float, dtype: Any) -> Value:
    """A number of a given type. A bare Python number takes the type of the expression beside it."""
    return Value(convert(term_of(value), as_dtype(dtype)))


def where(condition: Operand, if_true: Operand, if_false: Operand) -> Value:
    """Choose between two values. Only the branch that is taken is loaded, so a condition can guard a read."""
    if (vector := by_lanes(where, (condition, if_true, if_false))) is not None:
        return vector  # type: ignore[no-any-return]
    branches = [term_of(if_true), term_of(if_false)]
    dtype = common_type(branches)
    return Value(Select(as_condition(term_of(condition)), *(convert(branch, dtype) for branch in branches)))


def maximum(a: Operand, b: Operand) -> Value:
    """The greater of two values. Like CUDA's `fmaxf`, it prefers a number to NaN."""
    return apply("max", a, b)


def minimum(a: Operand, b: Operand) -> Value:
    """The lesser of two values. Like CUDA's `fminf`, it prefers a number to NaN."""
    return apply("min", a, b)


def power(base: Operand, exponent: Operand) -> Value:
    """`base` to the power `exponent`, as a float."""
    return apply("pow", base, exponent)


def atan2(y: Operand, x: Operand) -> Value:
    """The angle of the point (x, y), in radians."""
    return apply("atan2", y, x)


def sigmoid(x: Operand) -> Value:
    """1 / (1 + exp(-x))."""
    return 1 / (1 + exp(apply("neg", x)))


def _unary(name: str, meaning: str) -> Callable[[Operand], Value]:
    def function(x: Operand) -> Value:
        return apply(name, x)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = meaning
    return function


abs = _unary("abs", "The absolute value.")
exp = _unary("exp", "e to the power x.")
exp2 = _unary("exp2", "2 to the power x.")
expm1 = _unary("expm1", "exp(x) - 1, accurate near 0.")
log = _unary("log", "The natural logarithm.")
log2 = _unary("log2", "The base-2 logarithm.")
log10 = _unary("log10", "The base-10 logarithm.")
log1p = _unary("log1p", "log(1 + x), accurate near 0.")
sqrt = _unary("sqrt", "The square root.")
rsqrt = _unary("rsqrt", "1 / sqrt(x).")
sin = _unary("sin", "The sine of x radians.")
cos = _unary("cos", "The cosine of x radians.")
tan = _unary("tan", "The tangent of x radians.")
asin = _unary("asin", "The inverse sine, in radians.")
acos = _unary("acos", "The inverse cosine, in radians.")
atan = _unary("atan", "The inverse tangent, in radians.")
sinh = _unary("sinh", "The hyperbolic sine.")
cosh = _unary("cosh", "The hyperbolic cosine.")
tanh = _unary("tanh", "The hyperbolic tangent.")
erf = _unary("erf", "The error function.")
floor = _unary("floor", "x rounded down, as a float.")
ceil = _unary("ceil", "x rounded up, as a float.")
trunc = _unary("trunc", "x rounded toward zero, as a float.")
round = _unary("rint", "x rounded to the nearest whole number, ties to even, as a float.")
isnan = _unary("isnan", "Whether x is NaN.")
isinf = _unary("isinf", "Whether x is infinite.")


def reduce_axis(extent: Any, name: str = "k") -> ReduceAxis:
    """A variable to reduce over: 0 to `extent` - 1, or `start` to `stop` - 1 when given (start, stop)."""
    if not isinstance(name, str) or not name.isidentifier():
        raise AlgorithmError(
            f"A reduce axis names a loop, so its name must be an identifier such as 'k', not {name!r}."
        )
    ends = tuple(extent) if isinstance(extent, tuple | list) else (0, extent)
    if len(ends) != 2:
        raise AlgorithmError(f"reduce_axis takes an extent or (start, stop), not {extent!r}.")
    what = f"The range of reduce axis {name!r}"
    start, stop = whole_number(ends[0], what, AlgorithmError, None), extent_of(ends[1], what, None)
    if is_constant(stop) and (stop <= start or not INT64.holds(start, stop)):
        raise AlgorithmError(f"Reduce axis {name!r} runs from {start} to {stop}: it needs 1 to 2**63 - 1 values.")
    return ReduceAxis(new_axis(name, as_extent(op("-", stop, start)), start))


def sum(expr: Operand, axis: ReduceAxis | Sequence[ReduceAxis], dtype: Any = None) -> Value:
    """Add up `expr` over one reduce axis or a list of them.

    The result has the type `dtype`, or that of `expr`; bools and narrow integers give int32.
    Narrow floats accumulate in float32 and are rounded once, at the end. Those of one byte give float32.
    """
    return _reduce("sum", expr, axis, dtype)


def max(expr: Operand, axis: ReduceAxis | Sequence[ReduceAxis], dtype: Any = None) -> Value:
    """The greatest `expr` over one reduce axis or a list of them. For two values, use `maximum`."""
    return _reduce("max", expr, axis, dtype)


def min(expr: Operand, axis: ReduceAxis | Sequence[ReduceAxis], dtype: Any = None) -> Value:
    """The least `expr` over one reduce axis or a list of them. For two values, use `minimum`."""
    return _reduce("min", expr, axis, dtype)


def _reduce(combiner: Combiner, operand: Operand, axis: ReduceAxis | Sequence[ReduceAxis], dtype: Any) -> Value:
    given = list(axis) if isinstance(axis, list | tuple) else [axis]
    axes = tuple(item._axis for item in given if isinstance(item, ReduceAxis))
    if not given or len(axes) < len(given):
        pairwise = "" if combiner == "sum" else f" For two values, use kv.{combiner}imum."
        raise AlgorithmError(f"kv.{combiner} needs axes made by kv.reduce_axis, not {axis!r}.{pairwise}")
    if len(set(axes)) < len(axes):
        raise AlgorithmError(f"kv.{combiner} is given one axis twice: {axis!r}.")
    source = as_data(term_of(operand))
    check_size(source)
    if any(isinstance(node, Reduce) for node in walk(source)):
        raise AlgorithmError(
            f"kv.{combiner} holds another reduction. Give the inner one its own kv.compute, "
            "or reduce over both axes at once with axis=[k, l]."
        )
    result = source.dtype.computed_as if dtype is None else as_dtype(dtype)
    accumulator = (FLOAT32 if result.is_float else INT32) if result.is_narrow else result
    if combiner == "sum" and dtype is None and not result.is_float:
        result = accumulator
    return Value(convert(Reduce(combiner, convert(source, accumulator), axes), result))
