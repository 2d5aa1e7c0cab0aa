"""Print tensor-core calls: WMMA by its C++ names, and `ldmatrix` and `mma.sync` as wrappers of inline PTX."""

from __future__ import annotations

import itertools

from kernelviz.cuda.print.context import PrintContext
from kernelviz.hardware.fragments import Multiplication
from kernelviz.ir.calls import (
    ClearFragment,
    DeclareFragments,
    LoadFragment,
    LoadMatrices,
    MultiplyFragments,
    PackRegister,
    StoreFragment,
)
from kernelviz.ir.dtypes import DType
from kernelviz.ir.expr import Call, Const, Expr, Load

_ROLES = {"a": "matrix_a", "b": "matrix_b", "c": "accumulator"}
_BITS_OF = {"float16": "__half_as_ushort({})", "bfloat16": "__bfloat16_as_ushort({})"}


def print_tensor_core_call(call: Call, printer: PrintContext) -> str:
    args = call.args
    match what := call.what:
        case DeclareFragments():
            return _declare_fragments(what, call, printer)
        case ClearFragment():
            return f"wmma::fill_fragment({printer.text(args[0])}, {'0.0f' if args[0].dtype.is_float else '0'})"
        case LoadFragment():
            fragment, first, stride = args
            parts = (printer.text(fragment), _address(first, printer), printer.text(stride))
            return f"wmma::load_matrix_sync({', '.join(parts)})"
        case StoreFragment():
            first, fragment, stride = args
            parts = (_address(first, printer), printer.text(fragment), printer.text(stride))
            layout = "wmma::mem_row_major" if what.is_row_major else "wmma::mem_col_major"
            return f"wmma::store_matrix_sync({', '.join(parts)}, {layout})"
        case PackRegister():
            return printer.call(_define_pack_register(args[0].dtype, len(args), printer), args)
        case MultiplyFragments() if what.multiplication.family == "wmma":
            c, a, b = map(printer.text, args)
            return f"wmma::mma_sync({c}, {a}, {b}, {c})"
        case MultiplyFragments():
            name = _define_mma(what.multiplication, printer)
        case LoadMatrices():
            name = _define_ldmatrix(what, printer)
        case _:
            raise AssertionError(f"{type(what).__name__} should have been lowered")
    return f"{name}({', '.join(_address(arg, printer) for arg in args)})"


def _address(element: Expr, printer: PrintContext) -> str:
    match element:
        case Load(buffer, (Const(0),)):
            return printer.names[buffer]
    return f"&{printer.text(element)}"


def _operands(constraint: str, array: str, count: int) -> str:
    return ", ".join(f'"{constraint}"({array}[{n}])' for n in range(count))


def _placeholders(*counts: int) -> list[str]:
    """Return a list of inline-PTX operands for each count: "{%0, %1}" and "{%2}" for 2 and 1."""
    numbers = itertools.count()
    return ["{" + ", ".join(f"%{next(numbers)}" for _ in range(count)) + "}" for count in counts]


def _define_ldmatrix(what: LoadMatrices, printer: PrintContext) -> str:
    count = what.count
    form = f"x{count}.trans" if what.is_transposed else f"x{count}"
    name = f"ldmatrix_{form.replace('.', '_')}"
    lines = (
        f"// Lane 8 * m + r points at row r of 8 x 8 matrix m. Each lane gets 4 bytes of its "
        f"{'column' if what.is_transposed else 'row'} lane / 4 in fragment[m].",
        f"__device__ __forceinline__ void {name}(unsigned* fragment, const void* row) {{",
        f'  asm volatile("ldmatrix.sync.aligned.m8n8.{form}.shared.b16 {_placeholders(count)[0]}, [%{count}];"',
        f"               : {_operands('=r', 'fragment', count)}",
        '               : "r"((unsigned)__cvta_generic_to_shared(row))',
        '               : "memory");',
        "}",
    )
    printer.define("\n".join(lines))
    return name


def _define_pack_register(dtype: DType, count: int, printer: PrintContext) -> str:
    names = "abcd"[:count]
    bits = _BITS_OF.get(dtype.name, "(unsigned char){}")
    shifted = (f"(unsigned){bits.format(name)} << {8 * dtype.itemsize * n}" for n, name in enumerate(names) if n)
    parameters = ", ".join(f"{printer.c_type(dtype)} {name}" for name in names)
    body = " | ".join([bits.format("a"), *shifted])
    printer.define(f"__device__ __forceinline__ unsigned pack_register({parameters}) {{\n  return {body};\n}}")
    return "pack_register"


def _define_mma(what: Multiplication, printer: PrintContext) -> str:
    name = f"mma_{what.shape}_{what.a}"
    in_a, in_b, in_c, _ = (fragment.registers for fragment in what.fragments)
    c, a, b = _placeholders(in_c, in_a, in_b)
    m, n, k = what.shape
    total, constraint = ("float", "+f") if what.c == "f32" else ("int", "+r")
    lines = (
        f"// c ({m} x {n}) += a ({m} x {k}) * b ({k} x {n}). Each matrix is spread over the warp's registers.",
        f"__device__ __forceinline__ void {name}({total}* c, const unsigned* a, const unsigned* b) {{",
        f'  asm volatile("mma.sync.aligned.{what.shape}.row.col.{what.d}.{what.a}.{what.b}.{what.c} "',
        f'               "{c}, {a}, {b}, {c};"',
        f"               : {_operands(constraint, 'c', in_c)}",
        f"               : {_operands('r', 'a', in_a)}, {_operands('r', 'b', in_b)});",
        "}",
    )
    printer.define("\n".join(lines))
    return name


def _declare_fragments(what: DeclareFragments, call: Call, printer: PrintContext) -> str:
    printer.headers.add("mma.h")
    printer.define("namespace wmma = nvcuda::wmma;")
    fragment = what.fragment
    buffer = call.pointed_at("write")[0].buffer
    parts = [f"wmma::{_ROLES[fragment.role]}", *map(str, fragment.shape), printer.c_type(buffer.dtype)]
    if fragment.role != "c":
        parts.append("wmma::row_major" if what.is_row_major else "wmma::col_major")
    size = f"[{buffer.size}]" if buffer.shape else ""
    return f"wmma::fragment<{', '.join(parts)}> {printer.names.declare(buffer, buffer.name)}{size}"
