"""Turn a script's subscripts into IR: indices into positions, and slices into wide loads and stores."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

from kernelviz.errors import AlgorithmError
from kernelviz.ir.bits import Pack, Unpack
from kernelviz.ir.dtypes import HALF_OF, INDEX, INT32, INT64
from kernelviz.ir.expr import Buffer, Call, Const, Expr, Extent, Load, Op, cast, loads, op
from kernelviz.ir.extents import as_expr, is_constant
from kernelviz.ir.linear import Sum, row_major
from kernelviz.ir.simplify import simplify
from kernelviz.ir.stmt import Store
from kernelviz.ir.subscripts import Indices
from kernelviz.ir.vectors import WIDEST_BYTES, is_multiple, wide_store
from kernelviz.lang.packed import element_shape
from kernelviz.lang.script.tracing import current
from kernelviz.lang.script.vector import Vector, WideLoad, check_lanes, with_lanes
from kernelviz.lang.typing_rules import Term, check_is_index, common_type, convert
from kernelviz.lang.value import Value, check_index_count, stored_as, term_of


def element_index(buffer: Buffer, key: Any) -> Expr:
    """Return the single index of a `Load` or `Store`. Several indices stay separate inside it, to be checked later."""
    indices = indices_of(buffer.name, buffer.shape, key)
    return Call(Indices(), indices, INT64) if len(indices) > 1 else position_of(indices, buffer.shape)


def flat_index(name: str, shape: tuple[Extent, ...], key: Any) -> Expr:
    """Return the row-major position of the subscript `key` in an array of `shape`."""
    return position_of(indices_of(name, shape, key), shape)


def indices_of(name: str, shape: tuple[Extent, ...], key: Any) -> tuple[Expr, ...]:
    """Return the subscript `key` as an index for each dimension. Negative Python numbers count from the end."""
    keys = key if isinstance(key, tuple) else (key,)
    check_index_count(name, shape, len(keys))
    return tuple(_index(name, term_of(one), extent) for one, extent in zip(keys, shape, strict=True))


def position_of(indices: tuple[Expr, ...], shape: tuple[Extent, ...]) -> Expr:
    """Return the row-major position of `indices`, computed in 32 bits if one depends on data and the array allows."""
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


@dataclass(frozen=True)
class _Slice:
    """`count` adjacent elements of a buffer, from position `start` on. For a 4-bit array, these count bytes."""

    buffer: Buffer
    start: Expr
    count: int
    indices: tuple[Expr, ...] = ()  # the indices that `start` flattens, if there are several

    @property
    def width(self) -> int:
        """The number of elements in one access: the largest power of two that divides `count` and fits."""
        widest = 1 if self.buffer.scope == "local" else WIDEST_BYTES // self.buffer.dtype.itemsize
        return min(self.count & -self.count, widest)

    def index(self, offset: int) -> Expr:
        if self.indices:
            return Call(Indices(offset), self.indices, INT64)
        return (Sum.of(self.start) + offset).to_expr()


def read_packed(buffer: Buffer, key: Any) -> Value:
    """Return one element of a 4-bit array, by reading its byte and unpacking it."""
    tracer = current("Indexing")
    half = HALF_OF[buffer.dtype]
    shape = element_shape(buffer)
    indices = indices_of(buffer.name, shape, key)
    position = position_of(indices, shape)
    index = Call(Indices(is_packed=True), indices, INT64) if len(indices) > 1 else op("//", position, 2)
    byte = tracer.read(Load(buffer, (index,)))
    return Value(Call(Unpack(half), (byte, simplify(op("%", position, 2))), half))


def read_slice(buffer: Buffer, key: Any) -> Vector:
    """Return the vector that a slice reads. Its wide loads are emitted when the vector is first used."""
    tracer = current("A slice")
    span = _parse_slice(buffer, key)
    elements = [tracer.read(Load(buffer, (span.index(offset),))) for offset in range(span.count)]
    is_aligned = _is_multiple(span.start, span.width)
    firsts = range(0, span.count, span.width) if span.width > 1 else ()
    wide_loads = [WideLoad(tuple(elements[first : first + span.width]), is_aligned) for first in firsts]
    if half := HALF_OF.get(buffer.dtype):
        return Vector([Call(Unpack(half), (byte, Const(n)), half) for byte in elements for n in (0, 1)], wide_loads)
    return Vector(elements, wide_loads)


def write_slice(buffer: Buffer, key: Any, value: Any) -> None:
    """Emit the stores of a vector, a list or one repeated number to a slice, each as wide as it can be."""
    tracer = current("A store")
    half = HALF_OF.get(buffer.dtype)
    span = _parse_slice(buffer, key)
    lanes = with_lanes(value, span.count * (2 if half else 1), buffer.name).load()
    if span.count > span.width:  # there are several stores, and one must not change what the next reads
        if any(read.buffer is buffer for lane in lanes for read in loads(lane)):
            lanes = Vector(lanes).snapshot("next").exprs
        if any(read.buffer is buffer for read in loads(span.start)):
            span = replace(span, start=tracer.named(span.start, "start"), indices=())
    values = [stored_as(Value(lane), half or buffer.dtype, buffer.name) for lane in lanes]
    if half:
        values = [Call(Pack(half), pair, buffer.dtype) for pair in zip(values[0::2], values[1::2], strict=True)]
    for first in range(0, span.count, span.width):
        index = span.index(first)
        chunk = tuple(values[first : first + span.width])
        stores = wide_store(buffer, index, chunk) if span.width > 1 else [Store(buffer, (index,), chunk[0])]
        for stmt in stores:
            tracer.emit(stmt)


def _parse_slice(buffer: Buffer, key: Any) -> _Slice:
    *outer, last = key if isinstance(key, tuple) else (key,)
    name = buffer.name
    shape = element_shape(buffer)
    if any(isinstance(one, slice) for one in outer) or last.step not in (None, 1):
        raise AlgorithmError(
            f"A slice of {name} is one access to adjacent elements, so it goes in the last dimension and has no step."
        )
    start = _slice_bound(last.start, 0, shape[-1], name)
    stop = _slice_bound(last.stop, shape[-1], shape[-1], name)
    length = Sum.of(simplify(op("-", _as_index_arithmetic(stop), _as_index_arithmetic(start))))
    if length.terms:
        raise AlgorithmError(f"The length of a slice must be known when the script is built, as in {name}[i : i + 4].")
    count = length.constant
    check_lanes(count, f"This slice of {name}")
    if isinstance(stop, Const) and is_constant(shape[-1]) and stop.value > shape[-1]:
        raise AlgorithmError(f"This slice of {name} ends at {stop.value}, in a dimension of {shape[-1]}.")
    first = start.value if isinstance(start, Const) else Value(start)
    if buffer.dtype not in HALF_OF:
        return _slice_at(buffer, (*outer, first), count)
    if count % 2 or not _is_multiple(start, 2):
        raise AlgorithmError(
            f"{name} holds {HALF_OF[buffer.dtype]}, two to a byte, so a slice must provably start and end at even "
            f"indices, as {name}[8 * i : 8 * i + 8] does."
        )
    byte = first // 2 if not isinstance(first, Value) else Value(simplify(op("//", _as_index_arithmetic(start), 2)))
    return _slice_at(buffer, (*outer, byte), count // 2)


def _slice_at(buffer: Buffer, key: tuple[Any, ...], count: int) -> _Slice:
    indices = indices_of(buffer.name, buffer.shape, key)
    return _Slice(buffer, position_of(indices, buffer.shape), count, indices if len(indices) > 1 else ())


def _slice_bound(given: object, default: Extent, extent: Extent, name: str) -> Expr:
    term = as_expr(default) if given is None else term_of(given)
    if (dtype := common_type([term])).is_float:
        raise AlgorithmError(f"{name} is sliced with a {dtype}. Divide with // rather than /.")
    if isinstance(term, int | float):
        if is_constant(extent) and term < -extent:
            raise AlgorithmError(f"{name} has no index {term} in a dimension of {extent}.")
        return simplify(op("+", extent, int(term))) if term < 0 else Const(int(term))
    return term


def _as_index_arithmetic(index: Expr) -> Expr:
    """Return integer arithmetic, such as `k + 4`, as exact arithmetic on indices, in which terms can cancel."""
    match index:
        case Const(value):
            return Const(int(value))
        case Op("+" | "-" | "*" as name, args):
            return op(name, *map(_as_index_arithmetic, args))
        case Op("cast", (arg,)) if arg.dtype.is_integer and not index.dtype.is_narrow:
            return _as_index_arithmetic(arg)
    return convert(index, INDEX)


def _is_multiple(index: Expr, of: int) -> bool:
    return is_multiple(simplify(current("A slice").expanded(_as_index_arithmetic(index))), of, {})
