"""Reinterpreting, and 4-bit integers."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kernelviz.cuda.c_types import WORDS
from kernelviz.cuda.print.calls.registry import prints
from kernelviz.ir.bits import Pack, Reinterpret, ToFourBits, Unpack
from kernelviz.ir.dtypes import INT4, INT16, INT32, INT64, UINT16, UINT32, DType
from kernelviz.ir.expr import Call, Expr

if TYPE_CHECKING:
    from kernelviz.cuda.print.expressions import ExpressionPrinter

# The integers that CUDA has a `__float_as_int` or its like for, by size.
_INTEGERS = {
    2: {UINT16: "ushort", INT16: "short"},
    4: {UINT32: "uint", INT32: "int"},
    8: {INT64: "longlong"},
}
_FROM_BITS = """template <typename T>
__device__ inline T from_bits(unsigned char bits) {
  T value;
  value.__x = bits;
  return value;
}"""


def from_bits(dtype: DType, bits: str, printer: ExpressionPrinter) -> str:
    """A one-byte float with this code."""
    printer.helpers[_FROM_BITS] = None
    return f"from_bits<{printer.c_type(dtype)}>({bits})"


@prints(Reinterpret)
def _reinterpret(what: Reinterpret, call: Call, printer: ExpressionPrinter) -> str:
    source = what.source
    target = what.dtype
    c_type = printer.c_type(target)
    if target.itemsize == 1:
        bits = f"{printer.atom(call.args[0])}{'.__x' * source.is_float}"
        if target.is_integer and target.bits == 4:
            return f"{_wrap(target, printer)}({bits})"
        bits = f"({bits} & {2**what.kept_bits - 1:#x})" if what.kept_bits < 8 else bits
        if target.is_float:
            return from_bits(target, bits[1:-1] if what.kept_bits < 8 else bits, printer)
        return f"({c_type}){bits}"
    if not source.is_float and not target.is_float:
        return f"({c_type}){printer.atom(call.args[0])}"
    integers = _INTEGERS[target.itemsize]
    between = next((dtype for dtype in (source, target) if dtype in integers), next(iter(integers)))
    text = printer.text(call.args[0], unsigned_ok=False)
    if source.is_float:
        text = f"__{WORDS[source]}_as_{integers[between]}({text})"
    if target.is_float:
        return f"__{integers[between]}_as_{WORDS[target]}({text})"
    return text if between is target else f"({c_type}){text}"


@prints(ToFourBits)
def _to_four_bits(what: ToFourBits, call: Call, printer: ExpressionPrinter) -> str:
    low, high = what.dtype.limits
    name = (
        _helper(what.dtype, "saturate", "int x", f"min(max(x, {low}), {high})", printer)
        if what.saturates
        else _wrap(what.dtype, printer)
    )
    return _called(name, call.args, printer)


@prints(Unpack)
def _unpack(what: Unpack, call: Call, printer: ExpressionPrinter) -> str:
    body = _low_four_bits("(pair >> 4 * high)", what.dtype)
    return _called(_helper(what.dtype, "unpack", "unsigned char pair, int high", body, printer), call.args, printer)


@prints(Pack)
def _pack(_: Pack, call: Call, printer: ExpressionPrinter) -> str:
    head = "__device__ inline unsigned char pack_4_bits(int low, int high)"
    printer.helpers[f"{head} {{\n  return (low & 15) | (high & 15) << 4;\n}}"] = None
    return _called("pack_4_bits", call.args, printer)


def _low_four_bits(text: str, dtype: DType) -> str:
    return f"(({text} & 15) ^ 8) - 8" if dtype is INT4 else f"{text} & 15"


def _wrap(dtype: DType, printer: ExpressionPrinter) -> str:
    return _helper(dtype, "wrap", "int x", _low_four_bits("x", dtype), printer)


def _helper(dtype: DType, verb: str, parameters: str, value: str, printer: ExpressionPrinter) -> str:
    name = f"{verb}_{dtype}"
    printer.helpers[f"__device__ inline {printer.c_type(dtype)} {name}({parameters}) {{\n  return {value};\n}}"] = None
    return name


def _called(name: str, args: tuple[Expr, ...], printer: ExpressionPrinter) -> str:
    return f"{name}({', '.join(map(printer.text, args))})"
