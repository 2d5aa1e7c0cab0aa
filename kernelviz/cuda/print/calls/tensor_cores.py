"""Tensor cores: WMMA by its C++ names, and `ldmatrix` and `mma.sync` as small functions round inline PTX."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

from kernelviz.cuda.print.calls.registry import prints
from kernelviz.hardware.fragments import Multiplication
from kernelviz.ir.expr import Call, Const, Expr, Load
from kernelviz.ir.tensor_cores import (
    ClearFragment,
    DeclareFragments,
    LoadFragment,
    LoadMatrices,
    MultiplyFragments,
    PackRegister,
    StoreFragment,
)

if TYPE_CHECKING:
    from kernelviz.cuda.print.expressions import ExpressionPrinter

_ROLES = {"a": "matrix_a", "b": "matrix_b", "c": "accumulator"}
_BITS_OF = {"float16": "__half_as_ushort({})", "bfloat16": "__bfloat16_as_ushort({})"}


def _address(element: Expr, printer: ExpressionPrinter) -> str:
    match element:
        case Load(buffer, (Const(0),)):
            return printer.names[buffer]
    return f"&{printer.text(element)}"


def _operands(constraint: str, array: str, count: int) -> str:
    return ", ".join(f'"{constraint}"({array}[{n}])' for n in range(count))


def _placeholders(*counts: int) -> list[str]:
    numbers = itertools.count()
    return ["{" + ", ".join(f"%{next(numbers)}" for _ in range(count)) + "}" for count in counts]


@prints(LoadMatrices)
def _load_matrices(what: LoadMatrices, call: Call, printer: ExpressionPrinter) -> str:
    count = what.count
    form = f"x{what.count}" + ".trans" * what.is_transposed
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
    printer.helpers["\n".join(lines)] = None
    return f"{name}({', '.join(_address(arg, printer) for arg in call.args)})"


@prints(PackRegister)
def _pack_register(_what: PackRegister, call: Call, printer: ExpressionPrinter) -> str:
    dtype = call.args[0].dtype
    names = "abcd"[: len(call.args)]
    bits = _BITS_OF.get(dtype.name, "(unsigned char){}")
    shifted = (f"(unsigned){bits.format(name)} << {8 * dtype.itemsize * n}" for n, name in enumerate(names) if n)
    parameters = ", ".join(f"{printer.c_type(dtype)} {name}" for name in names)
    body = " | ".join([bits.format("a"), *shifted])
    printer.helpers[f"__device__ __forceinline__ unsigned pack_register({parameters}) {{\n  return {body};\n}}"] = None
    return f"pack_register({', '.join(map(printer.text, call.args))})"


@prints(MultiplyFragments)
def _multiply(what: MultiplyFragments, call: Call, printer: ExpressionPrinter) -> str:
    if what.multiplication.family == "wmma":
        c, a, b = map(printer.text, call.args)
        return f"wmma::mma_sync({c}, {a}, {b}, {c})"
    name = f"mma_{what.multiplication.shape}_{what.multiplication.a}"
    printer.helpers[_mma_function(name, what.multiplication)] = None
    return f"{name}({', '.join(_address(arg, printer) for arg in call.args)})"


def _mma_function(name: str, what: Multiplication) -> str:
    in_a, in_b, in_c, _ = (fragment.registers for fragment in what.fragments)
    c, a, b = _placeholders(in_c, in_a, in_b)
    (m, n, k) = what.shape
    (total, constraint) = ("float", "+f") if what.c == "f32" else ("int", "+r")
    lines = (
        f"// c ({m} x {n}) += a ({m} x {k}) * b ({k} x {n}). Each matrix is spread over the warp's registers.",
        f"__device__ __forceinline__ void {name}({total}* c, const unsigned* a, const unsigned* b) {{",
        f'  asm volatile("mma.sync.aligned.{what.shape}.row.col.{what.d}.{what.a}.{what.b}.{what.c} "',
        f'               "{c}, {a}, {b}, {c};"',
        f"               : {_operands(constraint, 'c', in_c)}",
        f"               : {_operands('r', 'a', in_a)}, {_operands('r', 'b', in_b)});",
        "}",
    )
    return "\n".join(lines)


@prints(DeclareFragments)
def _declare(what: DeclareFragments, call: Call, printer: ExpressionPrinter) -> str:
    printer.headers.add("mma.h")
    printer.helpers["namespace wmma = nvcuda::wmma;"] = None
    fragment = what.fragment
    buffer = call.pointed_at("write")[0].buffer
    parts = [f"wmma::{_ROLES[fragment.role]}", *map(str, fragment.shape), printer.c_type(buffer.dtype)]
    parts += [f"wmma::{'row' if what.is_row_major else 'col'}_major"] * (fragment.role != "c")
    size = f"[{buffer.size}]" if buffer.shape else ""
    return f"wmma::fragment<{', '.join(parts)}> {printer.names.declare(buffer, buffer.name)}{size}"


@prints(ClearFragment)
def _clear(_what: ClearFragment, call: Call, printer: ExpressionPrinter) -> str:
    (fragment,) = call.args
    return f"wmma::fill_fragment({printer.text(fragment)}, {'0.0f' if fragment.dtype.is_float else '0'})"


@prints(LoadFragment)
def _load(_what: LoadFragment, call: Call, printer: ExpressionPrinter) -> str:
    fragment, first, stride = call.args
    return f"wmma::load_matrix_sync({printer.text(fragment)}, {_address(first, printer)}, {printer.text(stride)})"


@prints(StoreFragment)
def _store(what: StoreFragment, call: Call, printer: ExpressionPrinter) -> str:
    first, fragment, stride = call.args
    parts = (_address(first, printer), printer.text(fragment), printer.text(stride))
    return f"wmma::store_matrix_sync({', '.join(parts)}, wmma::mem_{'row' if what.is_row_major else 'col'}_major)"
