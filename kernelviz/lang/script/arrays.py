"""A script's arrays: its parameters, and those in shared, local and scratch memory."""

from __future__ import annotations

import math
from typing import Any, NamedTuple, NoReturn

from kernelviz.errors import AlgorithmError
from kernelviz.hardware.devices import LOCAL_BYTES_PER_THREAD
from kernelviz.ir.algorithm import unused_name
from kernelviz.ir.dtypes import HALF_OF, INDEX, INT32, INT64, DType
from kernelviz.ir.expr import Buffer, Call, Const, Expr, Extent, Load, Op, Scope, cast, op
from kernelviz.ir.extents import is_constant
from kernelviz.ir.linear import row_major
from kernelviz.ir.stmt import Allocate, Store
from kernelviz.ir.subscripts import Indices
from kernelviz.lang.packed import element_shape, element_type
from kernelviz.lang.script import slices
from kernelviz.lang.script.tracing import current
from kernelviz.lang.sizes import shown
from kernelviz.lang.tensor import placeholder
from kernelviz.lang.typing_rules import Term, check_is_index, common_type, convert
from kernelviz.lang.value import Value, term_of


class ArrayType(NamedTuple):
    shape: tuple[Extent, ...]
    dtype: DType


def array(shape: Any, dtype: Any = "float32") -> Any:
    """The annotation of a script's parameter in global memory: `X: kv.array((n, 64), "float32")`."""
    stored = placeholder(shape, dtype)._buffer  # a 4-bit array is its bytes
    return ArrayType(stored.shape, stored.dtype)


def shared(shape: Any, dtype: Any = "float32") -> Array:
    """An array that the threads of a block share. It starts undefined."""
    if current("kv.shared").launch is None:
        raise AlgorithmError("A device function cannot declare shared memory. Declare it in the script, and pass it.")
    return Array(declare("kv.shared", shape, dtype, "shared"))


def local(shape: Any, dtype: Any = "float32") -> Array:
    """An array for each thread by itself. It starts undefined."""
    return Array(declare("kv.local", shape, dtype, "local"))


def scratch(shape: Any, dtype: Any = "float32") -> Array:
    """An array in global memory that carries values from one launch of a script to a later one."""
    tracer = current("kv.scratch", on_host=True)
    if tracer.body is not None:
        raise AlgorithmError("kv.scratch is shared by all launches, so it goes before the kv.thread_binding loops.")
    kind = array(shape, dtype)
    taken = {item.name for item in tracer.in_scope}
    buffer = Buffer(unused_name(tracer.wanted_name or "scratch", taken), kind.dtype, kind.shape)
    tracer.scratch.append(buffer)
    tracer.in_scope.add(buffer)
    return Array(buffer)


def declare(what: str, shape: Any, dtype: Any, scope: Scope) -> Buffer:
    tracer = current(what)
    kind = array(shape, dtype)
    if not all(map(is_constant, kind.shape)):
        raise AlgorithmError(f"The shape in {what} must be known before the call, so it cannot use a kv.size.")
    buffer = Buffer(tracer.wanted_name or f"{scope}_array", kind.dtype, kind.shape or (1,), scope)
    if scope == "local" and buffer.nbytes > LOCAL_BYTES_PER_THREAD:
        raise AlgorithmError(f"{what} asks for {buffer.nbytes:,} bytes; a thread has {LOCAL_BYTES_PER_THREAD:,}.")
    tracer.emit(Allocate(buffer))
    return buffer


def stored_as(value: object, dtype: DType, name: str) -> Expr:
    """`value` for an assignment. C would drop a fraction in silence."""
    term = term_of(value)
    if (given := common_type([term])).is_float and not dtype.is_float:
        raise AlgorithmError(
            f"{name} holds {dtype}, so a {given} would lose its fraction. "
            f'Convert it with .astype("{dtype}"), or give {name} a float type.'
        )
    return convert(term, dtype)


class Array:
    """Index it to read or to write an element."""

    def __init__(self, buffer: Buffer) -> None:
        self._buffer = buffer

    @property
    def shape(self) -> tuple[Any, ...]:
        return shown(element_shape(self._buffer))

    @property
    def dtype(self) -> str:
        return element_type(self._buffer).name

    def __getitem__(self, key: Any) -> Any:
        if _has_slice(key) or self._buffer.dtype in HALF_OF:
            return slices.read_slice(self, key)
        return current("Indexing", on_host=True).read(self._element(key))

    def __setitem__(self, key: Any, value: Any) -> None:
        if _has_slice(key) or self._buffer.dtype in HALF_OF:
            slices.write_slice(self, key, value)
            return
        element = self._element(key)
        buffer = self._buffer
        current("A store").emit(Store(buffer, element.indices, stored_as(value, buffer.dtype, buffer.name)))

    def __iter__(self) -> NoReturn:
        name = self._buffer.name
        raise AlgorithmError(f"An array cannot be iterated over. Write `for i in range(len({name}))`, and {name}[i].")

    def _element(self, key: Any) -> Load:
        return Load(self._buffer, (element_index(self._buffer.name, self._buffer.shape, key),))

    def __repr__(self) -> str:
        return f"{self._buffer.name}: {self._buffer.scope} {self.dtype}{list(self.shape)}"


def element_index(name: str, shape: tuple[Extent, ...], key: Any) -> Expr:
    """The one index of a `Load`. Several are kept apart in it until lowering, so that each can be checked."""
    indices = indices_of(name, shape, key)
    return Call(Indices(), indices, INT64) if len(indices) > 1 else position_of(indices, shape)


def flat_index(name: str, shape: tuple[Extent, ...], key: Any) -> Expr:
    return position_of(indices_of(name, shape, key), shape)


def indices_of(name: str, shape: tuple[Extent, ...], key: Any) -> tuple[Expr, ...]:
    keys = key if isinstance(key, tuple) else (key,)
    if len(keys) != len(shape):
        raise AlgorithmError(f"{name} has shape {shown(shape)}, so it takes {len(shape)} indices, not {len(keys)}.")
    return tuple(_index(name, term_of(one), extent) for one, extent in zip(keys, shape, strict=True))


def position_of(indices: tuple[Expr, ...], shape: tuple[Extent, ...]) -> Expr:
    """The row-major position of `indices`."""
    # An index from data could be any int, but one that is in bounds fits 32 bits if the array does.
    is_small = all(map(is_constant, shape)) and INT32.holds(0, math.prod(shape))
    if not is_small or len(shape) == 1 or not any(map(_is_from_data, indices)):
        return row_major(indices, shape)
    position = _as_int32(indices[0])
    for index, extent in zip(indices[1:], shape[1:], strict=True):
        position = op("+", op("*", position, Const(extent, INT32)), _as_int32(index))
    return cast(position, INDEX)


def _index(name: str, term: Term, extent: Extent) -> Expr:
    check_is_index(term, name)
    if not isinstance(term, int):
        return convert(term, INDEX)
    if is_constant(extent) and not -extent <= term < extent:
        raise AlgorithmError(f"{name} has no index {term} in a dimension of {extent}.")
    return op("+", extent, term) if term < 0 else Const(int(term))


def _is_from_data(index: Expr) -> bool:
    return isinstance(index, Op) and index.name == "cast"


def _as_int32(index: Expr) -> Expr:
    return convert(index.args[0] if isinstance(index, Op) and _is_from_data(index) else index, INT32)


def _has_slice(key: Any) -> bool:
    return any(isinstance(one, slice) for one in (key if isinstance(key, tuple) else (key,)))


def element_of(value: object, what: str) -> Load:
    """The element that `value` was read from, for a builtin that takes its address."""
    element = value._expr if isinstance(value, Value) else None
    if not isinstance(element, Load) or element.buffer.scope == "local":
        raise AlgorithmError(f"{what} takes an element of a global or shared array, written in the call: X[i].")
    return element
