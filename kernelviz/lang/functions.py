"""Selection, math functions and reductions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from kernelviz.errors import AlgorithmError, whole_number
from kernelviz.ir.dtypes import FLOAT32, INT32, INT64, as_dtype
from kernelviz.ir.expr import Combiner, Reduce, Select, op, walk
from kernelviz.ir.extents import as_extent, is_constant, new_axis
from kernelviz.lang.typing_rules import as_condition, as_data, check_size, common_type, convert
from kernelviz.lang.value import Operand, ReduceAxis, Value, apply, apply_to_vectors, extent_of, term_of

_Function = TypeVar("_Function", bound=Callable[..., Any])

_ELEMENTWISE_HELP = """Args:
    {arguments}: A `Value` or a number, or in a script a vector.

Returns:
    {returns}

Example:
    >>> B = kv.compute(1, lambda i: kv.{name}({example}), name="B")
    >>> print(kv.Schedule(B).build().simulate().arrays["B"]{rounding})
    [{printed}]
"""
_A_FLOAT = "A `Value` of a float type. Integers are converted to float32 first."
_REDUCTION_HELP = """It belongs inside `kv.compute`, which can hold one reduction. {details}

Args:
    expr: The expression to reduce, in terms of the reduce axes.
    axis: A `kv.reduce_axis`, or a list of them.
    dtype: The type of the result. By default it is that of `expr`, or float32 for a one-byte float.

Returns:
    The reduced `Value`.

Example:
    >>> A = kv.placeholder(3, name="A")
    >>> k = kv.reduce_axis(3)
    >>> B = kv.compute(1, lambda i: kv.{name}(A[k], axis=k), name="B")
    >>> print(kv.Schedule(B).build().simulate(np.float32([2, 5, 1])).arrays["B"])
    [{printed}]
"""


def with_help(template: str, **facts: str) -> Callable[[_Function], _Function]:
    """Return a decorator that appends a family's shared help, filled with one member's `facts`, to its docstring."""

    def decorate(function: _Function) -> _Function:
        function.__doc__ = f"{function.__doc__}\n\n{template.format(name=function.__name__, **facts)}"
        return function

    return decorate


def _elementwise_help(
    arguments: str, example: str, printed: str, returns: str = _A_FLOAT
) -> Callable[[_Function], _Function]:
    rounding = ".round(2)" if returns == _A_FLOAT else ""
    return with_help(
        _ELEMENTWISE_HELP, arguments=arguments, example=example, printed=printed, returns=returns, rounding=rounding
    )


def const(value: float, dtype: Any) -> Value:
    """Make a number of a given type. A plain Python number takes the type of the value that it is combined with.

    Args:
        value: The number.
        dtype: Its type, as a name or a NumPy dtype.

    Returns:
        A `Value` that holds the number, rounded to that type.

    Example:
        >>> (kv.placeholder(4)[0] * kv.const(0.1, "float64")).dtype
        'float64'
    """
    return Value(convert(term_of(value), as_dtype(dtype)))


def where(condition: Operand, if_true: Operand, if_false: Operand) -> Value:
    """Choose between two values. Only the chosen one is evaluated, so the condition can guard a read.

    Args:
        condition: A comparison, or any value, which counts as true unless it is zero.
        if_true: The result where the condition is true.
        if_false: The result where the condition is false.

    Returns:
        A `Value` of the two choices' common type. In a script, it is a vector if any argument is.

    Example:
        >>> A = kv.placeholder(3, name="A")
        >>> B = kv.compute(3, lambda i: kv.where(i > 0, A[i - 1], 0), name="B")
        >>> print(kv.Schedule(B).build().simulate(np.float32([2, 5, 1])).arrays["B"])
        [0. 2. 5.]
    """
    if (vector := apply_to_vectors(where, (condition, if_true, if_false))) is not None:
        return vector  # type: ignore[no-any-return]
    branches = [term_of(if_true), term_of(if_false)]
    dtype = common_type(branches)
    return Value(Select(as_condition(term_of(condition)), *(convert(branch, dtype) for branch in branches)))


@_elementwise_help("a, b", "2, 5", "5", "A `Value` of the arguments' common type.")
def maximum(a: Operand, b: Operand) -> Value:
    """Return the greater of two values. Like CUDA's `fmaxf`, it ignores an argument that is NaN."""
    return apply("max", a, b)


@_elementwise_help("a, b", "2, 5", "2", "A `Value` of the arguments' common type.")
def minimum(a: Operand, b: Operand) -> Value:
    """Return the lesser of two values. Like CUDA's `fminf`, it ignores an argument that is NaN."""
    return apply("min", a, b)


@_elementwise_help("base, exponent", "2.0, 3.0", "8.")
def power(base: Operand, exponent: Operand) -> Value:
    """Return `base` raised to the power `exponent`."""
    return apply("pow", base, exponent)


@_elementwise_help("y, x", "1.0, -1.0", "2.36")
def atan2(y: Operand, x: Operand) -> Value:
    """Return the angle from the positive x axis to the point (x, y), in radians."""
    return apply("atan2", y, x)


@_elementwise_help("x", "0.0", "0.5")
def sigmoid(x: Operand) -> Value:
    """Return the logistic function, 1 / (1 + exp(-x))."""
    return 1 / (1 + exp(apply("neg", x)))


def _unary(name: str, meaning: str, example: str, printed: str, returns: str = _A_FLOAT) -> Callable[[Operand], Value]:
    operation = "rint" if name == "round" else name  # CUDA's own `round` rounds ties away from zero

    def function(x: Operand) -> Value:
        return apply(operation, x)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"Return {meaning}."
    return _elementwise_help("x", example, printed, returns)(function)


abs = _unary("abs", "the absolute value of x", "-3", "3", "A `Value`, which is an integer if x is one.")
exp = _unary("exp", "e to the power x", "1.0", "2.72")
exp2 = _unary("exp2", "2 to the power x", "3.0", "8.")
expm1 = _unary("expm1", "exp(x) - 1, computed accurately near 0", "1.0", "1.72")
log = _unary("log", "the natural logarithm of x", "10.0", "2.3")
log2 = _unary("log2", "the base-2 logarithm of x", "8.0", "3.")
log10 = _unary("log10", "the base-10 logarithm of x", "100.0", "2.")
log1p = _unary("log1p", "log(1 + x), computed accurately near 0", "1.0", "0.69")
sqrt = _unary("sqrt", "the square root of x", "9.0", "3.")
rsqrt = _unary("rsqrt", "the reciprocal square root, 1 / sqrt(x)", "4.0", "0.5")
sin = _unary("sin", "the sine of x radians", "1.0", "0.84")
cos = _unary("cos", "the cosine of x radians", "1.0", "0.54")
tan = _unary("tan", "the tangent of x radians", "1.0", "1.56")
asin = _unary("asin", "the inverse sine of x, in radians", "1.0", "1.57")
acos = _unary("acos", "the inverse cosine of x, in radians", "-1.0", "3.14")
atan = _unary("atan", "the inverse tangent of x, in radians", "1.0", "0.79")
sinh = _unary("sinh", "the hyperbolic sine of x", "2.0", "3.63")
cosh = _unary("cosh", "the hyperbolic cosine of x", "1.0", "1.54")
tanh = _unary("tanh", "the hyperbolic tangent of x", "1.0", "0.76")
erf = _unary("erf", "the Gauss error function of x", "1.0", "0.84")
floor = _unary("floor", "x rounded down to a whole number", "-1.5", "-2.")
ceil = _unary("ceil", "x rounded up to a whole number", "1.5", "2.")
trunc = _unary("trunc", "x rounded toward zero to a whole number", "-1.5", "-1.")
round = _unary("round", "x rounded to the nearest whole number, with ties to even", "2.5", "2.")
isnan = _unary("isnan", "whether x is NaN", "np.inf", "False", "A `Value` of type bool.")
isinf = _unary("isinf", "whether x is infinite", "1.0", "False", "A `Value` of type bool.")


def reduce_axis(extent: Any, name: str = "k") -> ReduceAxis:
    """Make a variable for `kv.sum`, `kv.max` or `kv.min` to reduce over.

    Args:
        extent: A count, for the values 0 to `extent` - 1, or a pair (start, stop) as for `range`.
            The count and `stop` may use a `kv.size`.
        name: The name of its loop in a schedule.

    Returns:
        A `Value` to index with, and to pass as the reduction's `axis`.

    Example:
        >>> A = kv.placeholder((4, 8), name="A")
        >>> k = kv.reduce_axis(8)
        >>> kv.compute(4, lambda i: kv.sum(A[i, k], axis=k), name="B")
        B: float32[4]
        B[i] = kv.sum(A[i, k], axis=k)  # 0 <= k < 8
    """
    if not isinstance(name, str) or not name.isidentifier():
        raise AlgorithmError(
            f"A reduce axis names a loop, so its name must be an identifier such as 'k', not {name!r}."
        )
    ends = tuple(extent) if isinstance(extent, tuple | list) else (0, extent)
    if len(ends) != 2:
        raise AlgorithmError(f"reduce_axis takes an extent or (start, stop), not {extent!r}.")
    what = f"The range of reduce axis {name!r}"
    start = whole_number(ends[0], what, AlgorithmError, None)
    stop = extent_of(ends[1], what, None)
    if is_constant(stop) and (stop <= start or not INT64.holds(start, stop)):
        raise AlgorithmError(f"Reduce axis {name!r} runs from {start} to {stop}: it needs 1 to 2**63 - 1 values.")
    return ReduceAxis(new_axis(name, as_extent(op("-", stop, start)), start))


@with_help(
    _REDUCTION_HELP,
    details="Bools and narrow integers sum to int32.\nNarrow floats accumulate in float32, and are rounded at the end.",
    printed="8.",
)
def sum(expr: Operand, axis: ReduceAxis | Sequence[ReduceAxis], dtype: Any = None) -> Value:
    """Return the sum of `expr` over one or more reduce axes."""
    return _reduce("sum", expr, axis, dtype)


@with_help(_REDUCTION_HELP, details="For two values, use `kv.maximum`.", printed="5.")
def max(expr: Operand, axis: ReduceAxis | Sequence[ReduceAxis], dtype: Any = None) -> Value:
    """Return the greatest value of `expr` over one or more reduce axes."""
    return _reduce("max", expr, axis, dtype)


@with_help(_REDUCTION_HELP, details="For two values, use `kv.minimum`.", printed="1.")
def min(expr: Operand, axis: ReduceAxis | Sequence[ReduceAxis], dtype: Any = None) -> Value:
    """Return the least value of `expr` over one or more reduce axes."""
    return _reduce("min", expr, axis, dtype)


def _reduce(combiner: Combiner, operand: Operand, axis: ReduceAxis | Sequence[ReduceAxis], dtype: Any) -> Value:
    given = list(axis) if isinstance(axis, list | tuple) else [axis]
    axes = tuple(item.axis for item in given if isinstance(item, ReduceAxis))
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
    accumulator = result
    if result.is_narrow:
        accumulator = FLOAT32 if result.is_float else INT32
    if combiner == "sum" and dtype is None and not result.is_float:
        result = accumulator
    return Value(convert(Reduce(combiner, convert(source, accumulator), axes), result))
