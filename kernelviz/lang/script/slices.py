"""Slices of a script's arrays, as wide loads and stores; and the elements of its 4-bit arrays."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from kernelviz.errors import AlgorithmError
from kernelviz.ir.bits import Pack, Unpack
from kernelviz.ir.dtypes import HALF_OF, INDEX, INT64
from kernelviz.ir.expr import Buffer, Call, Const, Expr, Extent, Load, Op, loads, op
from kernelviz.ir.extents import as_expr, is_constant
from kernelviz.ir.linear import Sum
from kernelviz.ir.simplify import simplify
from kernelviz.ir.stmt import Store
from kernelviz.ir.subscripts import Indices
from kernelviz.ir.vectors import WIDEST_BYTES, is_multiple, wide_store
from kernelviz.lang.packed import element_shape
from kernelviz.lang.script import arrays
from kernelviz.lang.script.tracing import current
from kernelviz.lang.script.vector import Run, Vector, check_lanes, with_lanes
from kernelviz.lang.typing_rules import common_type, convert
from kernelviz.lang.value import Value, term_of


@dataclass(frozen=True)
class _Place:
    """`count` adjacent elements of the buffer, from `start` on. Those of a 4-bit array are its bytes."""

    buffer: Buffer
    start: Expr
    count: int
    indices: tuple[Expr, ...] = ()  # that `start` comes from, if there are several

    @property
    def width(self) -> int:
        """The elements in one access."""
        widest = 1 if self.buffer.scope == "local" else WIDEST_BYTES // self.buffer.dtype.itemsize
        return min(self.count & -self.count, widest)

    def index(self, offset: int) -> Expr:
        if self.indices:
            return Call(Indices(offset), self.indices, INT64)
        return (Sum.of(self.start) + offset).to_expr()


def read_slice(array: arrays.Array, key: Any) -> Any:
    tracer = current("A slice")
    buffer = array._buffer
    *outer, last = key if isinstance(key, tuple) else (key,)
    half = HALF_OF.get(buffer.dtype)
    if half and not any(isinstance(one, slice) for one in (*outer, last)):
        position = arrays.flat_index(buffer.name, element_shape(buffer), key)
        indices = arrays.indices_of(buffer.name, element_shape(buffer), key)
        index = Call(Indices(is_packed=True), indices, INT64) if outer else op("//", position, 2)
        byte = tracer.read(Load(buffer, (index,)))._expr
        return Value(Call(Unpack(half), (byte, simplify(op("%", position, 2))), half))
    place = _place(buffer, outer, last)
    elements = [Load(buffer, (place.index(offset),)) for offset in range(place.count)]
    for element in elements:
        tracer.read(element)
    is_aligned = _is_multiple(place.start, place.width)
    firsts = range(0, place.count, place.width) if place.width > 1 else ()
    runs = [Run(tuple(elements[first : first + place.width]), is_aligned) for first in firsts]
    if half:
        return Vector([Call(Unpack(half), (byte, Const(n)), half) for byte in elements for n in (0, 1)], runs)
    return Vector(elements, runs)


def write_slice(array: arrays.Array, key: Any, value: Any) -> None:
    tracer = current("A store")
    buffer = array._buffer
    *outer, last = key if isinstance(key, tuple) else (key,)
    half = HALF_OF.get(buffer.dtype)
    if half and not any(isinstance(one, slice) for one in (*outer, last)):
        raise AlgorithmError(
            f"{buffer.name} holds {half}, two to a byte, and a GPU cannot store half a byte. "
            f"Store both at once: {buffer.name}[2 * i : 2 * i + 2] = kv.vector([a, b])."
        )
    place = _place(buffer, outer, last)
    given = with_lanes(value, place.count * (2 if half else 1), buffer.name)
    lanes = given._loaded()
    if place.count > place.width:  # there are several stores, and one must not change what the next reads
        if any(read.buffer is buffer for lane in lanes for read in loads(lane)):
            lanes = Vector(lanes)._frozen("next")._lanes
        if any(read.buffer is buffer for read in loads(place.start)):
            place = replace(place, start=tracer.named(place.start, "start")._expr, indices=())
    values = [arrays.stored_as(Value(lane), half or buffer.dtype, buffer.name) for lane in lanes]
    if half:
        values = [Call(Pack(half), pair, buffer.dtype) for pair in zip(values[0::2], values[1::2], strict=True)]
    for first in range(0, place.count, place.width):
        index = place.index(first)
        run = tuple(values[first : first + place.width])
        for stmt in wide_store(buffer, index, run) if place.width > 1 else [Store(buffer, (index,), run[0])]:
            tracer.emit(stmt)


def _place(buffer: Buffer, outer: list[Any], last: Any) -> _Place:
    name = buffer.name
    shape = element_shape(buffer)
    if any(isinstance(one, slice) for one in outer) or last.step not in (None, 1):
        raise AlgorithmError(
            f"A slice of {name} is one access to adjacent elements, so it goes in the last dimension and has no step."
        )
    start, stop = (
        _end(given, default, shape[-1], name) for given, default in ((last.start, 0), (last.stop, shape[-1]))
    )
    length = Sum.of(simplify(op("-", _exact(stop), _exact(start))))
    if length.terms:
        raise AlgorithmError(f"The length of a slice must be known when the script is built, as in {name}[i : i + 4].")
    check_lanes(count := length.constant, f"This slice of {name}")
    if isinstance(stop, Const) and is_constant(shape[-1]) and stop.value > shape[-1]:
        raise AlgorithmError(f"This slice of {name} ends at {stop.value}, in a dimension of {shape[-1]}.")
    first = start.value if isinstance(start, Const) else Value(start)
    if buffer.dtype not in HALF_OF:
        return _place_at(buffer, (*outer, first), count)
    if count % 2 or not _is_multiple(start, 2):
        raise AlgorithmError(
            f"{name} holds {HALF_OF[buffer.dtype]}, two to a byte, so a slice must plainly start and end at even "
            f"indices, as {name}[8 * i : 8 * i + 8] does."
        )
    byte = first // 2 if not isinstance(first, Value) else Value(simplify(op("//", _exact(start), 2)))
    return _place_at(buffer, (*outer, byte), count // 2)


def _place_at(buffer: Buffer, key: tuple[Any, ...], count: int) -> _Place:
    indices = arrays.indices_of(buffer.name, buffer.shape, key)
    return _Place(buffer, arrays.position_of(indices, buffer.shape), count, indices if len(indices) > 1 else ())


def _end(given: object, default: Extent, extent: Extent, name: str) -> Expr:
    term = as_expr(default) if given is None else term_of(given)
    if (dtype := common_type([term])).is_float:
        raise AlgorithmError(f"{name} is sliced with a {dtype}. Divide with // rather than /.")
    if isinstance(term, int | float):
        if is_constant(extent) and term < -extent:
            raise AlgorithmError(f"{name} has no index {term} in a dimension of {extent}.")
        return simplify(op("+", extent, int(term))) if term < 0 else Const(int(term))
    return term


def _exact(index: Expr) -> Expr:
    """Arithmetic on an integer variable, such as `k + 4`, as arithmetic on indices, whose terms can cancel."""
    match index:
        case Const(value):
            return Const(int(value))
        case Op("+" | "-" | "*" as name, args):
            return op(name, *map(_exact, args))
        case Op("cast", (arg,)) if arg.dtype.is_integer and not index.dtype.is_narrow:
            return _exact(arg)
    return convert(index, INDEX)


def _is_multiple(index: Expr, of: int) -> bool:
    return is_multiple(simplify(current("A slice").expanded(_exact(index))), of, {})
