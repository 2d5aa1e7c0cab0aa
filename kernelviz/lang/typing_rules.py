"""Build typed expressions from what users write: promotion, literals and the meaning of each operator."""

from __future__ import annotations

import sys
from typing import TypeAlias

import numpy as np

from kernelviz.errors import AlgorithmError
from kernelviz.ir.bits import Reinterpret, ToFourBits
from kernelviz.ir.bounds import Facts, integer_type
from kernelviz.ir.dtypes import BOOL, DTYPES, FLOAT32, INDEX, INT32, INT64, PAIR_OF, DType, promote
from kernelviz.ir.expr import (
    COMPARISONS,
    MAX_SIZE,
    Call,
    Const,
    Expr,
    Interval,
    Op,
    Var,
    cast,
    children,
    constant,
    op,
    variables,
    walk,
)
from kernelviz.ir.float_formats import round_as_cuda
from kernelviz.ir.operations import MATH

# An expression, or a Python number that will take the type of the expression that it is combined with.
Term: TypeAlias = Expr | bool | int | float

MAX_EXPRESSION_NODES = 20_000
MAX_EXPRESSION_DEPTH = 150

_ON_FLOATS = {*MATH, "/", "isnan", "isinf"}
_ON_BITS = ("&", "|", "^", "~", "<<", ">>")
_LOGICAL = {"&": "and", "|": "or", "^": "!=", "~": "not"}


def check_size(expr: Expr) -> None:
    """Raise AlgorithmError if `expr` is too large to print. Call this before anything recurses over it."""
    pending = [(expr, 1)]
    nodes = 0
    while pending:
        node, depth = pending.pop()
        nodes += 1
        if nodes > MAX_EXPRESSION_NODES or depth > MAX_EXPRESSION_DEPTH:
            raise AlgorithmError(
                f"The expression is too large: the limits are {MAX_EXPRESSION_NODES:,} operations, nested "
                f"{MAX_EXPRESSION_DEPTH} deep. Use kv.sum over a reduce axis, or divide it among several kv.compute."
            )
        pending.extend((child, depth + 1) for child in children(node))


def data_type(expr: Expr) -> DType:
    """Return the type that `expr` has when stored. An index becomes int32, or int64 if its range needs that."""
    if expr.dtype is not INDEX:
        return expr.dtype
    check_size(expr)
    return integer_type(_checked_bounds(expr))


def check_index_arithmetic(expr: Expr) -> None:
    """Raise AlgorithmError if a step of index arithmetic can overflow 64 bits, even if the final result is small."""
    for node in walk(expr):
        if isinstance(node, Op) and node.dtype is INDEX and node.name != "cast":
            _checked_bounds(node)
            if node.name in ("<<", ">>") and Facts().bounds(node.args[1]).high >= 64:
                raise AlgorithmError(f"`{node.name}` can shift by 64 or more here. Limit the count with kv.minimum.")


def _checked_bounds(index: Expr) -> Interval:
    bounds = Facts().bounds(index)
    if not INT64.holds(*bounds) and not any(_depends_on_size(var) for var in variables(index)):
        raise AlgorithmError(
            "This arithmetic on loop variables can exceed 64 bits. "
            'For arithmetic that wraps around, convert first: i.astype("uint32").'
        )
    return bounds


def _depends_on_size(var: Var) -> bool:
    """Return whether `var` has the nominal bounds of a symbolic size, which no real array reaches."""
    return var.bounds is not None and var.bounds.high >= MAX_SIZE // 2**20


def as_data(term: Term) -> Expr:
    """Return `term` as an expression of a type that can be stored, rather than a Python number or an index."""
    expr = convert(term, common_type([term]))
    return convert(expr, data_type(expr))


def convert(term: Term, dtype: DType) -> Expr:
    """Return `term` converted to `dtype` as the GPU would. Raise AlgorithmError if it is a number that cannot fit."""
    if isinstance(term, Const) and term.dtype is INDEX:
        term = term.value
    if isinstance(term, int | float):
        if not dtype.is_float and not dtype.limits[0] <= term <= dtype.limits[1]:
            raise AlgorithmError(
                f"{term} does not fit {INT64 if dtype is INDEX else dtype}. "
                "Convert the value beside it to a wider type with .astype()."
            )
        if isinstance(term, int) and abs(term) > sys.float_info.max:
            raise AlgorithmError(
                f'An integer of {term.bit_length()} bits fits no float. For infinity, write float("inf").'
            )
        return constant(_rounded(term, dtype) if dtype.is_small_float else term, dtype)
    if term.dtype is INDEX and dtype is not INDEX:
        data_type(term)  # raises if the index can overflow
    if dtype in PAIR_OF and term.dtype is not dtype:
        return Call(ToFourBits(dtype, saturates=term.dtype.is_float), (cast(term, INT32),), dtype)
    # The GPU saturates to 32 bits and then keeps the low bits. Only narrow floats saturate to the narrow integer.
    if term.dtype.is_float and not term.dtype.is_narrow and dtype.is_integer and dtype.is_narrow:
        term = cast(term, INT32)
    return cast(term, dtype)


def _rounded(number: float, dtype: DType) -> float:
    return float(round_as_cuda(np.float64(number), dtype.numpy))


def reinterpret(term: Term, dtype: DType) -> Expr:
    """Return the bits of `term` read as `dtype`. Raise AlgorithmError if the two types differ in size."""
    expr = as_data(term)
    source = expr.dtype
    if source is dtype:
        return expr
    if BOOL in (source, dtype):
        raise AlgorithmError(f"Cannot reinterpret {source} as {dtype}: a bool has no fixed bits. Use .astype().")
    # A float of 4 or 6 bits has a byte to itself, so it can also be read as an 8-bit integer.
    both_one_byte = {source.itemsize, dtype.itemsize} == {1} and source.is_float != dtype.is_float
    if source.bits != dtype.bits and not (both_one_byte and {source, dtype}.isdisjoint(PAIR_OF)):
        same_size = ", ".join(name for name, other in DTYPES.items() if other.bits == source.bits and other is not BOOL)
        raise AlgorithmError(
            f"Cannot reinterpret {source}, which has {source.bits} bits, as {dtype}, which has {dtype.bits}. "
            f"Choose a type of the same size ({same_size}), or convert the value with .astype()."
        )
    return Call(Reinterpret(dtype, source), (expr,), dtype)


def common_type(terms: list[Term]) -> DType:
    """Return the type that `terms` are promoted to. A Python number adopts the expressions' type if it can."""
    exprs = [term for term in terms if not isinstance(term, int | float)]
    dtypes = [expr.dtype for expr in exprs]
    if any(dtype.is_integer and dtype is not INDEX for dtype in dtypes):
        dtypes = [data_type(expr) for expr in exprs]
    common = dtypes[0] if dtypes else BOOL
    for dtype in dtypes[1:]:
        common = promote(common, dtype)
    if common.is_storage_only and not all(_holds(common, t) for t in terms if isinstance(t, int | float)):
        common = common.computed_as
    if any(isinstance(term, float) for term in terms):
        return common if common.is_float else FLOAT32
    if common is BOOL and any(type(term) is int for term in terms):
        return INT32 if exprs else INDEX
    return common


def _holds(dtype: DType, number: float) -> bool:
    """Return whether `dtype` represents `number` exactly."""
    if dtype.is_float:
        return abs(number) <= sys.float_info.max and _rounded(number, dtype) == number
    return dtype.limits[0] <= number <= dtype.limits[1]


def operand_type(name: str, terms: list[Term]) -> DType:
    """Return the type to which the arguments of the operation `name` are converted."""
    dtype = common_type(terms).computed_as
    if name in _ON_FLOATS:
        return dtype if dtype.is_float else FLOAT32
    if name in _ON_BITS and dtype.is_float:
        raise AlgorithmError(
            f"`{name}` needs integers or conditions, not {dtype}. It binds tighter than a comparison, "
            "so put parentheses around each one: (a < b) & (c < d)."
        )
    keeps_bool = name in _LOGICAL or name in _LOGICAL.values() or name in COMPARISONS
    return INT32 if dtype is BOOL and not keeps_bool else dtype


def apply(name: str, terms: list[Term]) -> Op:
    """Return the operation `name` on `terms`, after promoting them to one type."""
    dtype = operand_type(name, terms)
    args = [convert(term, dtype) for term in terms]
    last = args[-1]
    if isinstance(last, Const) and dtype.is_integer:
        if name in ("//", "%") and last.value == 0:
            raise AlgorithmError(f"`{name} 0` divides an integer by zero.")
        if name in ("<<", ">>") and not 0 <= last.value < 8 * dtype.itemsize:
            raise AlgorithmError(f"`{name} {last.value}`: a shift must be from 0 to {8 * dtype.itemsize - 1} here.")
    return op(_LOGICAL.get(name, name) if dtype is BOOL else name, *args)


def check_is_index(term: Term, array: str) -> None:
    if (dtype := common_type([term])).is_float:
        raise AlgorithmError(
            f'{array} is indexed with a {dtype}. Divide with // rather than /, or use .astype("int32").'
        )


def as_condition(term: Term) -> Expr:
    """Return `term` as a bool. A number is true unless it is zero."""
    expr = convert(term, common_type([term]))
    return expr if expr.dtype is BOOL else apply("!=", [expr, 0])
