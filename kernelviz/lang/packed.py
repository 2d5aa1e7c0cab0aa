"""Tensors of 4-bit integers, which are buffers of bytes that each hold two neighbours along the last axis.

A computed tensor is defined byte by byte, so that no schedule can assign the halves of a byte to two threads.
"""

from __future__ import annotations

from kernelviz.errors import AlgorithmError
from kernelviz.ir.bits import Pack, Unpack
from kernelviz.ir.dtypes import HALF_OF, PAIR_OF, DType
from kernelviz.ir.expr import Buffer, Call, Const, Definition, Expr, Extent, Load, Op, map_children, op, substitute
from kernelviz.ir.extents import as_expr, as_extent, new_axis, number_or_text
from kernelviz.ir.linear import Sum


def global_buffer(name: str, dtype: DType, shape: tuple[Extent, ...], definition: Definition | None = None) -> Buffer:
    """Return the global buffer for a tensor of any type. For a 4-bit type, it is a buffer of bytes."""
    if dtype not in PAIR_OF:
        return Buffer(name, dtype, shape, definition=definition)
    subject = name or "The tensor"
    pairs, rest = Sum.of(as_expr(shape[-1] if shape else 1)).split(2)
    if rest.terms or rest.constant % 2:
        raise AlgorithmError(
            f"{subject} holds {dtype}, two to a byte along its last axis, so that extent must be even; its shape is "
            f'{tuple(map(number_or_text, shape))}. Pad it, or for a size known at the call write 2 * kv.size("n").'
        )
    row_bytes = as_extent((pairs + rest.constant // 2).to_expr())
    return Buffer(
        name,
        PAIR_OF[dtype],
        (*shape[:-1], row_bytes),
        definition=definition and _definition_of_bytes(subject, definition, row_bytes),
    )


def _definition_of_bytes(subject: str, definition: Definition, row_bytes: Extent) -> Definition:
    dtype = definition.body.dtype
    *outer, last = definition.axes
    if definition.reduction:
        raise AlgorithmError(
            f"{subject} holds {dtype}, so each of its bytes would need two reductions. "
            "Give the reduction its own kv.compute, and convert that one's elements."
        )
    byte = new_axis(last.var.name, row_bytes)
    even = op("*", byte.var, 2)
    halves = tuple(substitute(definition.body, {last.var: index}) for index in (even, op("+", even, 1)))
    return Definition((*outer, byte), Call(Pack(dtype), halves, PAIR_OF[dtype]))


def element(buffer: Buffer, indices: tuple[Expr, ...]) -> Expr:
    """Return the expression that reads the element at a user's indices, unpacking it if it has 4 bits."""
    if (dtype := HALF_OF.get(buffer.dtype)) is None:
        return Load(buffer, indices)
    *outer, last = indices
    return Call(Unpack(dtype), (Load(buffer, (*outer, op("//", last, 2))), op("%", last, 2)), dtype)


def element_indices(unpacked: Call) -> tuple[Buffer, tuple[Expr, ...]]:
    """Return the 4-bit buffer and the user's indices that an `Unpack` call reads. This is the inverse of `element`."""
    load, half = unpacked.args
    assert isinstance(load, Load)
    *outer, byte = load.indices
    match half:
        case Op("%", (last, Const(2))) if byte == op("//", last, 2):
            return load.buffer, (*outer, last)
    return load.buffer, (*outer, op("+", op("*", byte, 2), half))


def element_type(buffer: Buffer) -> DType:
    """Return the type of a buffer's elements as the user sees them: int4 or uint4 for packed bytes."""
    return HALF_OF.get(buffer.dtype, buffer.dtype)


def element_shape(buffer: Buffer) -> tuple[Extent, ...]:
    """Return a buffer's shape in elements. For packed bytes, the last extent is doubled."""
    if buffer.dtype not in HALF_OF:
        return buffer.shape
    return (*buffer.shape[:-1], as_extent(op("*", buffer.shape[-1], 2)))


def formula_of(definition: Definition) -> Expr:
    """Return a definition's formula for one element, as the user wrote it before it was packed into bytes."""
    body = definition.body
    if not (isinstance(body, Call) and isinstance(body.what, Pack)):
        return body
    last = definition.axes[-1].var

    def restore(expr: Expr) -> Expr:
        return last if expr == op("*", last, 2) else map_children(expr, restore)

    return restore(body.args[0])
