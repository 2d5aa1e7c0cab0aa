"""Tensors: the inputs of an algorithm, and what is computed from them."""

from __future__ import annotations

import inspect
import math
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from kernelviz.errors import AlgorithmError, counted, is_sequence, whole_number
from kernelviz.ir.dtypes import INDEX, as_dtype
from kernelviz.ir.expr import Buffer, Definition, Expr, Reduce, Size, Var, all_of, children, op, walk
from kernelviz.ir.extents import as_extent, is_constant, new_axis
from kernelviz.lang import packed
from kernelviz.lang.functions import where
from kernelviz.lang.python_text import tensor_text
from kernelviz.lang.reads import check_tensor
from kernelviz.lang.typing_rules import (
    as_data,
    check_index_arithmetic,
    check_is_index,
    check_size,
    convert,
)
from kernelviz.lang.value import Operand, Value, check_index_count, expr_of, extent_of, public_shape, term_of

MAX_ELEMENTS = 2**60
MAX_DIMENSIONS = 16
_DEFAULT_LOOP_NAMES = "ijlmpqrstuvwabcd"


class Tensor:
    """A row-major array in GPU memory, made by `kv.placeholder` or `kv.compute`.

    Indexing it with one index for each dimension returns that element as a `Value`.

    Example:
        >>> A = kv.placeholder((4, 8), "float16", name="A")
        >>> A.shape, A.dtype
        ((4, 8), 'float16')
        >>> A[1, 2]
        A[1, 2]
    """

    def __init__(self, buffer: Buffer) -> None:
        self._buffer = buffer

    @property
    def name(self) -> str:
        """The tensor's name, or "" if it was not given one."""
        return self._buffer.name

    @property
    def shape(self) -> tuple[Any, ...]:
        """The extent of each dimension, as an int or an expression of `kv.size` values."""
        return public_shape(packed.element_shape(self._buffer))

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    @property
    def dtype(self) -> str:
        """The name of the elements' type, such as "float32"."""
        return packed.element_type(self._buffer).name

    def __getitem__(self, key: Any) -> Value:
        indices = key if isinstance(key, tuple) else (key,)
        name = self.name or "The tensor"
        check_index_count(name, packed.element_shape(self._buffer), len(indices))
        return Value(packed.element(self._buffer, tuple(_as_index(index, name) for index in indices)))

    def __iter__(self) -> NoReturn:
        raise AlgorithmError("A tensor cannot be iterated over. Use kv.compute, or kv.sum with a kv.reduce_axis.")

    def _refuse_arithmetic(self, *_: object) -> NoReturn:
        raise AlgorithmError(
            "Arithmetic works on elements, not on whole tensors. Write it inside kv.compute, "
            "as in kv.compute(A.shape, lambda i: A[i] * 2)."
        )

    if not TYPE_CHECKING:  # otherwise mypy would accept every misspelt attribute

        def __getattr__(self, name):
            message = f"A Tensor has no {name!r}."
            if name in ("split", "fuse", "reorder", "bind", "build", "simulate", "check", "run"):
                message += " A tensor says what to compute. Start from kv.Schedule(tensor) to say how."
            raise AttributeError(message, name=name, obj=self)

    __array_ufunc__ = None
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __neg__ = _refuse_arithmetic
    __truediv__ = __rtruediv__ = __matmul__ = __rmatmul__ = __pow__ = _refuse_arithmetic

    def __repr__(self) -> str:
        return tensor_text(self._buffer)

    def _repr_html_(self) -> str:
        from kernelviz.scenes.code import code_html

        return code_html(repr(self), "python")


def buffer_of(tensor: Tensor) -> Buffer:
    """Return the IR behind `tensor`. This is a function so that it stays out of the members that users see."""
    return tensor._buffer  # noqa: SLF001


def placeholder(shape: Any, dtype: Any = "float32", name: str | None = None) -> Tensor:
    """Declare an input tensor, whose data is passed when the kernel is called.

    Args:
        shape: An extent, or a sequence of them. Each is an int or an expression of `kv.size` values.
        dtype: The elements' type, as a name or a NumPy dtype.
        name: The name of the kernel's parameter. By default, the schedule chooses one.

    Returns:
        A `Tensor` to read in `kv.compute`.

    Example:
        >>> kv.placeholder((4, 8), "int32", name="A")
        A: int32[4, 8]
    """
    return Tensor(packed.global_buffer(_as_name(name), as_dtype(dtype), _as_shape(shape)))


def compute(shape: Any, function: Callable[..., Operand], name: str | None = None) -> Tensor:
    """Define a tensor by a formula for each of its elements. Nothing runs until it is scheduled and built.

    Args:
        shape: An extent, or a sequence of them. Each is an int or an expression of `kv.size` values.
        function: A function that takes one index for each dimension and returns that element. It is called once,
            with symbolic indices, and the names of its parameters become the names of the loops.
        name: The tensor's name. By default, the schedule chooses one.

    Returns:
        A `Tensor` to pass to `kv.Schedule`, or to read in another `kv.compute`.

    Raises:
        AlgorithmError: If the formula reads out of bounds, or has more than one reduction.

    Example:
        >>> A = kv.placeholder(3, name="A")
        >>> B = kv.compute(3, lambda i: A[i] * 2, name="B")
        >>> print(kv.Schedule(B).build().simulate(np.float32([1, 2, 3])).arrays["B"])
        [2. 4. 6.]
    """
    label = _as_name(name)
    extents = _as_shape(shape)
    subject = label or "compute"
    axes = tuple(map(new_axis, _loop_names(function, public_shape(extents), subject), extents))
    body = as_data(term_of(function(*(Value(axis.var) for axis in axes))))
    check_size(body)
    reductions = {node for node in walk(body) if isinstance(node, Reduce)}
    if len(reductions) > 1:
        raise AlgorithmError(f"{subject} holds {len(reductions)} different reductions. Give each its own kv.compute.")
    every_axis = [*axes, *(axis for reduction in reductions for axis in reduction.axes)]
    for loop, count in Counter(axis.var.name for axis in every_axis).items():
        if count > 1:
            raise AlgorithmError(f"{subject} has two loops called {loop!r}. Rename one: kv.reduce_axis(n, name=...).")
    _check_variables(body, {axis.var for axis in axes}, subject)
    check_index_arithmetic(body)
    buffer = Buffer(label, body.dtype, extents, definition=Definition(axes, body))
    check_tensor(subject, buffer)
    return Tensor(packed.global_buffer(label, body.dtype, extents, buffer.definition))


def pad(tensor: Tensor, widths: Any, value: float = 0, name: str | None = None) -> Tensor:
    """Define a tensor that is `tensor` with a constant border around it.

    Args:
        tensor: The tensor to pad.
        widths: One width for every side, or an entry for each dimension, which is a width or (before, after).
        value: The number in the border.
        name: The new tensor's name. By default it is that of `tensor`, followed by "_padded".

    Returns:
        The padded `Tensor`.

    Example:
        >>> B = kv.pad(kv.placeholder(2), (1, 2), name="B")
        >>> print(kv.Schedule(B).build().simulate(np.float32([5, 6])).arrays["B"])
        [0. 5. 6. 0. 0.]
    """
    if not isinstance(tensor, Tensor):
        raise AlgorithmError(f"kv.pad takes a tensor, not {type(tensor).__name__}.")
    entries = list(widths) if is_sequence(widths) else [widths] * tensor.ndim
    if tensor.ndim == 1 and len(entries) == 2:
        entries = [entries]
    pairs = [tuple(entry) if is_sequence(entry) else (entry, entry) for entry in entries]
    if len(pairs) != tensor.ndim or any(len(pair) != 2 for pair in pairs):
        raise AlgorithmError(
            f"kv.pad needs one width, or a width or (before, after) for each of {counted(tensor.ndim, 'dimension')}; "
            f"it got {widths!r}."
        )
    buffer = buffer_of(tensor)
    fill = term_of(value)
    if isinstance(fill, float) and not fill.is_integer() and not buffer.dtype.is_float:
        raise AlgorithmError(f"kv.pad cannot put {value} in a tensor of {tensor.dtype}. Give a whole number.")
    sides = [[whole_number(width, "A pad width", AlgorithmError, 0) for width in pair] for pair in pairs]

    def element(*indices: Value) -> Value:
        inside: list[Expr] = []
        for index, (before, after), extent in zip(indices, sides, packed.element_shape(buffer), strict=True):
            if before:
                inside.append(op(">=", expr_of(index), before))
            if after:
                inside.append(op("<", expr_of(index), as_extent(op("+", extent, before))))
        source = tensor[tuple(i - before if before else i for i, (before, _) in zip(indices, sides, strict=True))]
        return where(Value(all_of(inside)), source, Value(convert(fill, packed.element_type(buffer))))

    shape = [extent + before + after for extent, (before, after) in zip(tensor.shape, sides, strict=True)]
    return compute(shape, element, name or (f"{tensor.name}_padded" if tensor.name else None))


def _as_name(name: str | None) -> str:
    if name is not None and not (isinstance(name, str) and name.strip() and name.isprintable()):
        raise AlgorithmError(f"A tensor's name must be one line of text, not {name!r}.")
    return name or ""


def _as_shape(shape: Any) -> tuple[Any, ...]:
    given = list(shape) if is_sequence(shape) else [shape]
    extents = tuple(extent_of(extent, f"Each extent of shape {shape!r}") for extent in given)
    if len(extents) > MAX_DIMENSIONS or math.prod(filter(is_constant, extents)) > MAX_ELEMENTS:
        raise AlgorithmError(f"Shape {extents} is past the limits of {MAX_DIMENSIONS} dimensions and 2**60 elements.")
    return extents


def _as_index(index: object, tensor_name: str) -> Expr:
    if isinstance(index, slice) or index is Ellipsis:
        raise AlgorithmError(f"{tensor_name} cannot be sliced. Give each dimension an index, as in A[i, k].")
    term = term_of(index)
    check_is_index(term, tensor_name)
    return convert(term, INDEX)


def _loop_names(function: object, shape: tuple[int, ...], subject: str) -> list[str]:
    """Return a loop name for each dimension: the names of the function's parameters, then defaults for `*args`."""
    if not callable(function):
        raise AlgorithmError(f"{subject} needs a function such as `lambda i: A[i]`, not {type(function).__name__}.")
    try:
        signature = inspect.signature(function)
    except ValueError:
        raise AlgorithmError(f"{subject} cannot name its loops after {function!r}. Wrap it in a lambda.") from None
    try:
        bound = signature.bind(*shape)
    except TypeError:
        raise AlgorithmError(
            f"{subject} has shape {shape}, so its function must take {counted(len(shape), 'argument')}; "
            f"it takes {signature}."
        ) from None
    names = [name for name, value in bound.arguments.items() if not isinstance(value, tuple)]
    return names + [name for name in _DEFAULT_LOOP_NAMES if name not in names][: len(shape) - len(names)]


def _check_variables(expr: Expr, in_scope: set[Var], subject: str) -> None:
    """Raise AlgorithmError if `expr` uses a loop variable outside its loop."""
    if isinstance(expr, Var) and not isinstance(expr, Size) and expr not in in_scope:
        raise AlgorithmError(
            f"{subject} uses {expr.name!r}, which is not one of its loops. "
            f"A reduce axis belongs inside its reduction: kv.sum(..., axis={expr.name})."
        )
    if isinstance(expr, Reduce):
        in_scope = in_scope | {axis.var for axis in expr.axes}
    for child in children(expr):
        _check_variables(child, in_scope, subject)
