"""What vectorized loops and scripts' vectors share: the widest access, its alignment, and how one is stored."""

from __future__ import annotations

import math
from collections.abc import Mapping

from kernelviz.ir.dtypes import BFLOAT16, FLOAT16
from kernelviz.ir.expr import Buffer, Const, Expr, Load, Op, Var
from kernelviz.ir.linear import Sum
from kernelviz.ir.stmt import Let, Stmt, VectorStore

WIDEST_BYTES = 16
PAIRED = {"+", "-", "*", "neg"}  # what CUDA does to two 16-bit floats at once
_LANES_ON_ONE_LINE = 4


def wide_store(buffer: Buffer, index: Expr, values: tuple[Expr, ...]) -> list[Stmt]:
    """The lanes of a long vector get a line each. Those of 16-bit floats stay together, to be printed in pairs."""
    is_paired = buffer.dtype in (FLOAT16, BFLOAT16) and all(type(v) is Op and v.name in PAIRED for v in values)
    if len(values) <= _LANES_ON_ONE_LINE or is_paired or all(isinstance(v, Const | Var | Load) for v in values):
        return [VectorStore(buffer, index, values)]
    lets = [Let(Var(f"{buffer.name}_{lane}", buffer.dtype), value) for lane, value in enumerate(values)]
    return [*lets, VectorStore(buffer, index, tuple(let.var for let in lets))]


def is_multiple(index: Expr, of: int, lets: Mapping[Var, Expr]) -> bool:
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
