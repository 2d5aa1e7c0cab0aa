"""Print vectors: their types, their elements, and 16-bit arithmetic on two elements at once."""

from __future__ import annotations

from kernelviz.cuda.c_types import WORDS
from kernelviz.cuda.print.context import ATOM, PrintContext
from kernelviz.ir import dtypes
from kernelviz.ir.dtypes import BFLOAT16, FLOAT16, INT32, DType
from kernelviz.ir.expr import Buffer, Const, Expr, Load, Op

_BUILT_IN = {
    **{dtype: word for dtype, word in WORDS.items() if dtype not in (FLOAT16, BFLOAT16)},
    dtypes.INT64: "longlong",
    dtypes.UINT64: "ulonglong",
    **dict.fromkeys(dtypes.HALF_OF, "uchar"),
}
_VECTOR = "template <typename T, int N>\nstruct alignas(sizeof(T) * N) Vector {\n  T at[N];\n};"
_PAIRS = """// One instruction works on both halves of a {0}2.
template <int N>
__device__ inline {0}2 pair_at(const Vector<{0}, N>& vector, int lane) {{
  return {0}2(vector.at[lane], vector.at[lane + 1]);
}}"""
_FROM_PAIRS = """template <int N>
__device__ inline Vector<{0}, 2 * N> from_pairs(const {0}2 (&pairs)[N]) {{
  Vector<{0}, 2 * N> vector;
  #pragma unroll
  for (int n = 0; n < N; ++n) {{
    vector.at[2 * n] = pairs[n].x;
    vector.at[2 * n + 1] = pairs[n].y;
  }}
  return vector;
}}"""
_PAIRED_PRECEDENCE = {"+": 1, "-": 1, "*": 2, "neg": 3}


def type_name(dtype: DType, lanes: int, printer: PrintContext) -> str:
    if _is_built_in(dtype, lanes):
        return f"{_BUILT_IN[dtype]}{lanes}"
    printer.define(_VECTOR)
    return f"Vector<{printer.c_type(dtype)}, {lanes}>"


def member(vector: Buffer, lane: int) -> str:
    """Return the name of the struct member that holds element `lane` of `vector`."""
    return "xyzw"[lane] if _is_built_in(vector.dtype, vector.size) else f"at[{lane}]"


def of_values(values: tuple[Expr, ...], printer: PrintContext) -> str:
    """Return the C++ that builds a vector from `values`."""
    first = values[0]
    dtype = first.dtype
    if isinstance(first, Load) and first.buffer in printer.vectors and values == _lanes_of(first.buffer):
        return printer.names[first.buffer]
    kind = type_name(dtype, len(values), printer)
    pairs = list(zip(values[0::2], values[1::2], strict=True))
    if dtype in (FLOAT16, BFLOAT16) and all(_is_one_operation(*pair) for pair in pairs):
        listed = ", ".join(_paired(*pair, printer) for pair in pairs)
        printer.define(_FROM_PAIRS.format(printer.c_type(dtype)))
        return f"from_pairs({{{listed}}})"
    listed = ", ".join(printer.text(value, unsigned_ok=False) for value in values)
    return f"make_{kind}({listed})" if _is_built_in(dtype, len(values)) else f"{kind}{{{{{listed}}}}}"


def _is_built_in(dtype: DType, lanes: int) -> bool:
    return dtype in _BUILT_IN and lanes <= 4


def _lanes_of(vector: Buffer) -> tuple[Load, ...]:
    return tuple(Load(vector, (Const(lane, INT32),)) for lane in range(vector.size))


def _is_one_operation(low: Expr, high: Expr) -> bool:
    return isinstance(low, Op) and isinstance(high, Op) and low.name == high.name and low.name in _PAIRED_PRECEDENCE


def _paired(low: Expr, high: Expr, printer: PrintContext, least: int = 0) -> str:
    """Return two elements as one `__half2` or `__nv_bfloat162`. Each half rounds as it would alone."""
    c_type = printer.c_type(low.dtype)
    if isinstance(low, Op) and isinstance(high, Op) and _is_one_operation(low, high):
        precedence = _PAIRED_PRECEDENCE[low.name]
        if low.name == "neg":
            text = f"-{_paired(low.args[0], high.args[0], printer, ATOM)}"
        else:
            left, right = (_paired(low.args[side], high.args[side], printer, precedence + side) for side in (0, 1))
            text = f"{left} {low.name} {right}"
        return f"({text})" if precedence < least else text
    if low == high:
        return f"__{WORDS[low.dtype]}2{WORDS[low.dtype]}2({printer.text(low)})"
    match low:
        case Load(vector, (Const(lane),)) if vector in printer.vectors:
            if high == Load(vector, (Const(lane + 1, INT32),)):
                printer.define(_PAIRS.format(c_type))
                return f"pair_at({printer.names[vector]}, {lane})"
    return f"{c_type}2({printer.text(low)}, {printer.text(high)})"
