"""Wide memory accesses, which both vectorized loops and scripts' vectors use."""

from __future__ import annotations

import math
from collections.abc import Mapping

from kernelviz.ir.dtypes import BFLOAT16, FLOAT16
from kernelviz.ir.expr import Buffer, Const, Expr, Load, Op, Var
from kernelviz.ir.linear import Sum
from kernelviz.ir.stmt import Let, Stmt, VectorStore

WIDEST_BYTES = 16
PAIRED = {"+", "-", "*", "neg"}  # the operations that CUDA can apply to two 16-bit floats at once
_LANES_ON_ONE_LINE = 4


def wide_store(buffer: Buffer, index: Expr, values: tuple[Expr, ...]) -> list[Stmt]:
    """Return the statements that store `values` in one access.

    A long vector's values are named first, one on each line, unless they are 16-bit floats that print in pairs.
    """
    is_paired = buffer.dtype in (FLOAT16, BFLOAT16) and all(type(v) is Op and v.name in PAIRED for v in values)
    if len(values) <= _LANES_ON_ONE_LINE or is_paired or all(isinstance(v, Const | Var | Load) for v in values):
        return [VectorStore(buffer, index, values)]
    lets = [Let(Var(f"{buffer.name}_{lane}", buffer.dtype), value) for lane, value in enumerate(values)]
    return [*lets, VectorStore(buffer, index, tuple(let.var for let in lets))]


def is_multiple(index: Expr, of: int, lets: Mapping[Var, Expr]) -> bool:
    """Return whether `index` is provably a multiple of `of`. `lets` maps variables to their definitions."""

    def divides(term: Expr, factor: int) -> bool:
        match term:
            case Var() if term in lets:
                return is_multiple(lets[term], factor, lets)
            case Op("*", args):
                return any(is_multiple(arg, factor, lets) for arg in args)
            case Op("%", args):
                return all(is_multiple(arg, factor, lets) for arg in args)
        return False

    total = Sum.of(index)
    return total.constant % of == 0 and all(
        c % of == 0 or divides(term, of // math.gcd(c, of)) for term, c in total.terms.items()
    )
