"""Find which part of a tensor is read under a loop, and the slot of the storage that holds each element.

An index is an outer part, which is fixed under the loop, plus inner terms. Terms that abut or overlap become one
digit of the slot. The gaps between the others take no room, so a strided tile stays small.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kernelviz.ir.bounds import Facts
from kernelviz.ir.expr import Expr, Extent, Size, Var, loads, substitute, variables
from kernelviz.ir.extents import is_constant, largest, product
from kernelviz.ir.linear import Sum, row_major, unflatten
from kernelviz.ir.simplify import simplify

Indices = tuple[Expr, ...]


class _Digit(NamedTuple):
    """The term `stride * value` of an index, where `value` goes from 0 up to `extent`."""

    stride: int
    extent: int
    value: Sum


@dataclass(frozen=True)
class Span:
    """The slots along one dimension."""

    extent: int
    slot_of: dict[Expr, Expr]  # the slot of each index that is read
    index_of: Callable[[Expr], Expr]  # the index that a slot holds
    is_exact: bool = True  # whether a slot is in range even where a guard would have stopped the read


@dataclass(frozen=True)
class ReadRegion:
    """The part of a tensor that is read under a loop, as a span for each dimension."""

    spans: tuple[Span, ...]
    shape: tuple[Extent, ...]  # of the whole tensor
    is_flat: bool = False  # then there is one span, over row-major positions

    @property
    def extents(self) -> tuple[int, ...]:
        return tuple(span.extent for span in self.spans)

    @property
    def size(self) -> int:
        return math.prod(self.extents)

    @property
    def limits(self) -> tuple[Extent, ...]:
        """The end of the tensor along each span."""
        return (product(self.shape),) if self.is_flat else self.shape

    @property
    def is_exact(self) -> bool:
        return all(span.is_exact for span in self.spans)

    def slot_of(self, indices: Indices) -> Indices:
        keys = (_position(indices, self.shape),) if self.is_flat else indices
        return tuple(span.slot_of[key] for span, key in zip(self.spans, keys, strict=True))


def infer_region(
    shape: tuple[Extent, ...], reads: Sequence[Indices], outer: Container[Var], may_flatten: bool
) -> ReadRegion:
    """Return the region that `reads` cover. They use loop variables, of which those in `outer` are fixed."""

    def spans(columns: Sequence[Sequence[Expr]], extents: Sequence[Extent]) -> tuple[Span, ...]:
        return tuple(_span(list(dict.fromkeys(c)), e, outer) for c, e in zip(columns, extents, strict=True))

    region = ReadRegion(spans(list(zip(*reads, strict=True)), shape), shape)
    is_nonlinear = any(not isinstance(term, Var) for read in reads for index in read for term in Sum.of(index).terms)
    if may_flatten and is_nonlinear and len(shape) > 1:  # as after a fuse, where rows and columns move together
        flat = ReadRegion(spans([[_position(read, shape) for read in reads]], [product(shape)]), shape, is_flat=True)
        return flat if flat.size < region.size else region
    return region


def _position(indices: Indices, shape: tuple[Extent, ...]) -> Expr:
    return simplify(row_major(indices, shape))


def _is_fixed(expr: Expr, outer: Container[Var]) -> bool:
    return not loads(expr) and all(var in outer or isinstance(var, Size) for var in variables(expr))


def _span(indices: list[Expr], dimension: Extent, outer: Container[Var]) -> Span:
    candidates = [span for span in (_span_by_terms(indices, outer), _span_by_iterations(indices, outer)) if span]
    best = min(candidates, key=lambda span: span.extent, default=None)
    # A tile that only overhangs the tensor keeps its size: that spares its readers their guards.
    if best and (best.extent <= max(4 * largest(dimension), 256) or not is_constant(dimension)):
        return best
    return Span(largest(dimension), {index: index for index in indices}, lambda slot: slot, is_exact=False)


def _span_by_iterations(indices: list[Expr], outer: Container[Var]) -> Span | None:
    """Return a span with a slot for each iteration of the inner loops, for one nonlinear index."""
    index = indices[0]
    if len(indices) > 1 or loads(index) or all(isinstance(term, Var) for term in Sum.of(index).terms):
        return None
    inner = [var for var in variables(index) if not _is_fixed(var, outer)]
    extents = tuple(Facts().bounds(var).high + 1 for var in inner)

    def index_of(slot: Expr) -> Expr:
        return substitute(index, dict(zip(inner, unflatten(slot, extents), strict=True)))

    return Span(math.prod(extents), {index: row_major(tuple(inner), extents)}, index_of)


def _span_by_terms(indices: list[Expr], outer: Container[Var]) -> Span | None:
    """Return a span with a digit for each group of inner terms, if all the indices share their outer part."""
    if any(map(loads, indices)):
        return None
    starts, terms = zip(*(_separate(index, outer) for index in indices), strict=True)
    if any(start.terms != starts[0].terms for start in starts):
        return None
    base = min(starts, key=lambda start: start.constant)
    offsets = [start.constant - base.constant for start in starts]
    if step := math.gcd(*offsets):
        terms = tuple(
            [*own, _Digit(step, max(offsets) // step + 1, Sum({}, offset // step))]
            for own, offset in zip(terms, offsets, strict=True)
        )
    digits = [_merged(own) for own in terms]
    if any([digit[:2] for digit in own] != [digit[:2] for digit in digits[0]] for own in digits):
        stride = math.gcd(*(term.stride for own in terms for term in own))
        extent = max(sum(s * (e - 1) for s, e, _ in own) for own in terms) // stride + 1
        digits = [
            [_Digit(stride, extent, sum((value * (s // stride) for s, _, value in own), Sum({})))] for own in terms
        ]
    strides = tuple(digit.stride for digit in digits[0])
    extents = tuple(digit.extent for digit in digits[0])

    def index_of(slot: Expr) -> Expr:
        parts = (Sum.of(value) * stride for value, stride in zip(unflatten(slot, extents), strides, strict=True))
        return sum(parts, base).to_expr()

    slots = (row_major(tuple(value.to_expr() for _, _, value in own), extents) for own in digits)
    return Span(math.prod(extents), dict(zip(indices, slots, strict=True)), index_of)


def _separate(index: Expr, outer: Container[Var]) -> tuple[Sum, list[_Digit]]:
    """Return the least value that `index` takes under the loop, and the terms that add to it."""
    total = Sum.of(index)
    start = Sum({}, total.constant)
    terms = []
    for term, coefficient in total.terms.items():
        if _is_fixed(term, outer):
            start += Sum({term: coefficient})
            continue
        low, high = Facts().bounds(term)
        start += coefficient * (low if coefficient > 0 else high)
        from_zero = Sum({term: 1}, -low) if coefficient > 0 else Sum({term: -1}, high)
        terms.append(_Digit(abs(coefficient), high - low + 1, from_zero))
    return start, terms


def _merged(terms: list[_Digit]) -> list[_Digit]:
    """Return the terms, outermost first, with those that leave no gap between them merged."""
    digits: list[_Digit] = []
    for term in sorted(terms, key=lambda term: term.stride):
        if digits:
            last = digits[-1]
            ratio, remainder = divmod(term.stride, last.stride)
            if not remainder and ratio <= last.extent:
                digits[-1] = _Digit(
                    last.stride, last.extent + ratio * (term.extent - 1), last.value + term.value * ratio
                )
                continue
        digits.append(term)
    return digits[::-1]
