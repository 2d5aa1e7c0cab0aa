"""`ldmatrix` and `mma.sync` in a script. A fragment is a local array, or consecutive elements of one."""

from __future__ import annotations

from typing import Any

from kernelviz.errors import AlgorithmError, whole_number
from kernelviz.hardware.fragments import INPUTS, Multiplication, shapes_for
from kernelviz.ir.calls import LoadMatrices, MultiplyFragments
from kernelviz.ir.dtypes import FLOAT32, INT32, UINT32, DType, as_dtype
from kernelviz.ir.expr import Call, Load
from kernelviz.ir.stmt import Do
from kernelviz.lang.script.arrays import Array, address_of, element_of
from kernelviz.lang.script.tracing import current
from kernelviz.lang.value import Value


def ldmatrix(fragment: Array | Value, row: Value, count: int = 4, transpose: bool = False) -> None:
    """Load 8 × 8 matrices of 16-bit elements from shared memory into registers, in the layout that `kv.mma` takes.

    The whole warp must make the call. Lane l receives, from each matrix, the pair of elements that starts at row
    l // 4 and column l % 4 * 2.

    Args:
        fragment: The uint32 registers to fill, one for each matrix: a `kv.local` array, or the first element to fill.
        row: An element of a shared array. In lane 8 * m + r, it is the start of row r of matrix m.
            For a row-major 16 × 16 tile of A, that is `tile[lane % 16, lane // 16 * 8]`.
        count: The number of matrices: 1, 2 or 4.
        transpose: Whether to transpose each matrix.

    Example:
        >>> @kv.script
        ... def first_of_pair(Y: kv.array(32, "int32")):
        ...     for lane in kv.thread_binding(32, "threadIdx.x"):
        ...         tile = kv.shared((8, 8), "uint16")
        ...         for n in range(lane, 64, 32):
        ...             tile[n // 8, n % 8] = n
        ...         kv.syncwarp()
        ...         pair = kv.local(1, "uint32")
        ...         kv.ldmatrix(pair, tile[lane % 8, 0], count=1)
        ...         Y[lane] = pair[0] & 0xFFFF
        >>> print(first_of_pair.simulate().arrays["Y"][:5])
        [0 2 4 6 8]
    """
    tracer = current("kv.ldmatrix")
    source = element_of(row, "kv.ldmatrix")
    count = whole_number(count, "count", AlgorithmError)
    if count not in (1, 2, 4):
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
    """Add the product of A (16 × k) and B (k × 8) to C (16 × 8) on the tensor cores, with `mma.sync`.

    The whole warp must make the call. Each lane passes its own fragment of each matrix: a `kv.local` array, or the
    first of consecutive elements in one. `kv.plot_fragments` shows which elements a lane holds.

    Args:
        c: Four registers of C, which are updated. They are float32, or int32 for integer inputs.
        a: The registers of A, with the values packed into uint32.
        b: The registers of B, with the values packed into uint32.
        dtype: The type of the values in A and B.
        k: 16 (the default) or 8. For 8-bit integers, it is 32 (the default) or 16.

    Example:
        >>> @kv.script
        ... def ones_times_ones(Y: kv.array(32)):
        ...     for lane in kv.thread_binding(32, "threadIdx.x"):
        ...         ones = kv.local(4, "uint32")
        ...         ones[:] = 0x3C003C00  # two float16 ones
        ...         c = kv.local(4)
        ...         c[:] = 0
        ...         kv.mma(c, ones, ones)
        ...         Y[lane] = c[0]
        >>> print(ones_times_ones.simulate().arrays["Y"][:4])
        [16. 16. 16. 16.]
    """
    tracer = current("kv.mma")
    inputs = INPUTS.get(as_dtype(dtype).name)
    if inputs is None:
        raise AlgorithmError(f"kv.mma multiplies {', '.join(INPUTS)}, not {as_dtype(dtype)}.")
    shapes = {shape.k: shape for shape in shapes_for("mma", inputs)}
    k = max(shapes) if k is None else whole_number(k, "k", AlgorithmError)
    if k not in shapes:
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
    """Return the first of `count` consecutive registers of `dtype`, or raise AlgorithmError if `given` has none."""
    first = address_of(given)
    is_in_local_array = first and first.buffer.scope == "local" and first.indices
    if not (first and is_in_local_array and first.dtype is dtype and first.buffer.size >= count):
        raise AlgorithmError(
            f'{what} needs {count} registers of {dtype}: give kv.local({count}, "{dtype}"), or the first '
            "of that many consecutive elements in a larger local array."
        )
    return first
