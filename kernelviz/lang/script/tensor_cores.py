"""`ldmatrix` and `mma.sync` in a script. A fragment is a local array, or the registers from one of its elements on."""

from __future__ import annotations

from typing import Any

from kernelviz.errors import AlgorithmError, whole_number
from kernelviz.hardware.fragments import INPUTS, Multiplication, shapes_for
from kernelviz.ir.dtypes import FLOAT32, INT32, UINT32, DType, as_dtype
from kernelviz.ir.expr import Call, Const, Load
from kernelviz.ir.stmt import Do
from kernelviz.ir.tensor_cores import LoadMatrices, MultiplyFragments
from kernelviz.lang.script.arrays import Array, element_of
from kernelviz.lang.script.tracing import current
from kernelviz.lang.value import Value


def ldmatrix(fragment: Array | Value, row: Value, count: int = 4, transpose: bool = False) -> None:
    """Fill `count` uint32 registers, one from each 8 × 8 matrix in shared memory. The whole warp makes the call.

    In lane 8 * m + r, `row` is the first element of row r of matrix m. For a row-major A, that is
    `kv.ldmatrix(a, tile[lane % 16, lane // 16 * 8])`.
    """
    tracer = current("kv.ldmatrix")
    source = element_of(row, "kv.ldmatrix")
    if (count := whole_number(count, "count", AlgorithmError)) not in (1, 2, 4):
        raise AlgorithmError(f"kv.ldmatrix loads 1, 2 or 4 matrices, not {count}.")
    if source.buffer.scope != "shared":
        raise AlgorithmError(f"kv.ldmatrix reads only shared memory. Copy {source.buffer.name} to a kv.shared array.")
    if transpose not in (True, False):
        raise AlgorithmError(f"transpose= is True or False, not {transpose!r}.")
    if transpose and source.dtype.itemsize != 2:
        raise AlgorithmError(f"kv.ldmatrix transposes 16-bit elements, but {source.buffer.name} holds {source.dtype}.")
    target = _registers(fragment, count, UINT32, "kv.ldmatrix's fragment")
    tracer.emit(Do(Call(LoadMatrices(count, bool(transpose)), (target, source))))


def mma(c: Array | Value, a: Array | Value, b: Array | Value, dtype: Any = "float16", k: int | None = None) -> None:
    """Add A (16 × k) times B (k × 8) to C (16 × 8). The whole warp makes the call, and each lane gives its registers.

    `a` and `b` hold `dtype`, packed in uint32. `k` is 16 or 8, or for 8-bit integers 32 or 16; the first by default.
    """
    tracer = current("kv.mma")
    inputs = INPUTS.get(as_dtype(dtype).name)
    if inputs is None:
        raise AlgorithmError(f"kv.mma multiplies {', '.join(INPUTS)}, not {as_dtype(dtype)}.")
    shapes = {shape.k: shape for shape in shapes_for("mma", inputs)}
    if (k := max(shapes) if k is None else whole_number(k, "k", AlgorithmError)) not in shapes:
        raise AlgorithmError(f"For {as_dtype(dtype)}, kv.mma has k = {' or '.join(map(str, shapes))}, not {k}.")
    what = Multiplication.of("mma", shapes[k], inputs)
    of_a, of_b, of_c, _ = what.fragments
    args = (
        _registers(c, of_c.registers, FLOAT32 if what.c == "f32" else INT32, "kv.mma's c"),
        _registers(a, of_a.registers, UINT32, "kv.mma's a"),
        _registers(b, of_b.registers, UINT32, "kv.mma's b"),
    )
    tracer.emit(Do(Call(MultiplyFragments(what), args)))


def _registers(given: object, count: int, dtype: DType, what: str) -> Load:
    first = Load(given._buffer, (Const(0),)) if isinstance(given, Array) else getattr(given, "_expr", None)
    is_local = isinstance(first, Load) and first.buffer.scope == "local" and first.indices
    if not (isinstance(first, Load) and is_local and first.dtype is dtype and first.buffer.size >= count):
        raise AlgorithmError(
            f'{what} needs {count} registers of {dtype}: give kv.local({count}, "{dtype}"), or the first element '
            "of such a run in a larger local array."
        )
    return first
