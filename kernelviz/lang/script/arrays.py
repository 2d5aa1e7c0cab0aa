"""A script's arrays: its parameters, and those in shared, local and scratch memory."""

from __future__ import annotations

from typing import Any, NamedTuple, NoReturn

from kernelviz.errors import AlgorithmError
from kernelviz.hardware.devices import LOCAL_BYTES_PER_THREAD
from kernelviz.ir.algorithm import unused_name
from kernelviz.ir.dtypes import HALF_OF, DType
from kernelviz.ir.expr import Buffer, Const, Extent, Load, Scope
from kernelviz.ir.extents import is_constant
from kernelviz.ir.stmt import Allocate, Store
from kernelviz.lang.packed import element_shape, element_type
from kernelviz.lang.script.indexing import element_index, read_packed, read_slice, write_slice
from kernelviz.lang.script.tracing import current
from kernelviz.lang.tensor import buffer_of, placeholder
from kernelviz.lang.value import Value, expr_of, public_shape, stored_as


class ArrayType(NamedTuple):
    """The annotation that `kv.array` returns. For a 4-bit array, it describes the bytes."""

    shape: tuple[Extent, ...]
    dtype: DType


def array(shape: Any, dtype: Any = "float32") -> Any:
    """Annotate a script's parameter as an array in global memory.

    Args:
        shape: An extent, or a sequence of them. Each is an int or an expression of `kv.size` values.
        dtype: The elements' type, as a name or a NumPy dtype.

    Returns:
        The annotation.

    Example:
        >>> @kv.script
        ... def squares(Y: kv.array(4, "int32")):
        ...     for t in kv.thread_binding(4, "threadIdx.x"):
        ...         Y[t] = t * t
        >>> print(squares.simulate().arrays["Y"])
        [0 1 4 9]
    """
    buffer = buffer_of(placeholder(shape, dtype))
    return ArrayType(buffer.shape, buffer.dtype)


def shared(shape: Any, dtype: Any = "float32") -> Array:
    """Declare an array in shared memory, which all the threads of a block can read and write.

    Args:
        shape: An int, or a sequence of them.
        dtype: The elements' type, as a name or a NumPy dtype.

    Returns:
        The array. Its elements are undefined until they are written.

    Example:
        >>> @kv.script
        ... def reverse(Y: kv.array(4, "int32")):
        ...     for t in kv.thread_binding(4, "threadIdx.x"):
        ...         tile = kv.shared(4, "int32")
        ...         tile[t] = t
        ...         kv.syncthreads()
        ...         Y[t] = tile[3 - t]
        >>> print(reverse.simulate().arrays["Y"])
        [3 2 1 0]
    """
    if current("kv.shared").launch is None:
        raise AlgorithmError("A device function cannot declare shared memory. Declare it in the script, and pass it.")
    return Array(declare("kv.shared", shape, dtype, "shared"))


def local(shape: Any, dtype: Any = "float32") -> Array:
    """Declare an array that is private to each thread.

    Args:
        shape: An int, or a sequence of them.
        dtype: The elements' type, as a name or a NumPy dtype.

    Returns:
        The array. Its elements are undefined until they are written.

    Example:
        >>> @kv.script
        ... def choose(Y: kv.array(4, "int32")):
        ...     for t in kv.thread_binding(4, "threadIdx.x"):
        ...         pair = kv.local(2, "int32")
        ...         pair[0], pair[1] = t, -t
        ...         Y[t] = pair[t % 2]
        >>> print(choose.simulate().arrays["Y"])
        [ 0 -1  2 -3]
    """
    return Array(declare("kv.local", shape, dtype, "local"))


def scratch(shape: Any, dtype: Any = "float32") -> Array:
    """Declare an array in global memory that carries values from one launch of a script to a later one.

    It is declared outside the `kv.thread_binding` loops, and callers do not pass it.

    Args:
        shape: An extent, or a sequence of them. Each is an int or an expression of `kv.size` values.
        dtype: The elements' type, as a name or a NumPy dtype.

    Returns:
        The array. Its elements are undefined until they are written.

    Example:
        >>> @kv.script
        ... def two_launches(Y: kv.array(4, "int32")):
        ...     passed = kv.scratch(4, "int32")
        ...     for b in kv.thread_binding(4, "blockIdx.x"):
        ...         passed[b] = b
        ...     for b in kv.thread_binding(4, "blockIdx.x"):
        ...         Y[b] = passed[3 - b]
        >>> print(two_launches.simulate().arrays["Y"])
        [3 2 1 0]
    """
    tracer = current("kv.scratch", on_host=True)
    if tracer.body is not None:
        raise AlgorithmError("kv.scratch is shared by all launches, so it goes before the kv.thread_binding loops.")
    kind = array(shape, dtype)
    taken = {item.name for item in tracer.in_scope}
    buffer = Buffer(unused_name(tracer.assigned_name or "scratch", taken), kind.dtype, kind.shape)
    tracer.scratch.append(buffer)
    tracer.in_scope.add(buffer)
    return Array(buffer)


def declare(what: str, shape: Any, dtype: Any, scope: Scope) -> Buffer:
    """Emit the declaration of a shared or local array for the builtin `what`, and return its buffer."""
    tracer = current(what)
    kind = array(shape, dtype)
    if not all(map(is_constant, kind.shape)):
        raise AlgorithmError(f"The shape in {what} must be known before the call, so it cannot use a kv.size.")
    buffer = Buffer(tracer.assigned_name or f"{scope}_array", kind.dtype, kind.shape or (1,), scope)
    if scope == "local" and buffer.nbytes > LOCAL_BYTES_PER_THREAD:
        raise AlgorithmError(f"{what} asks for {buffer.nbytes:,} bytes; a thread has {LOCAL_BYTES_PER_THREAD:,}.")
    tracer.emit(Allocate(buffer))
    return buffer


class Array:
    """An array in a script. Index it to read or write an element, or slice its last dimension for a vector."""

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer

    @property
    def shape(self) -> tuple[Any, ...]:
        """The extent of each dimension, as an int or an expression of `kv.size` values."""
        return public_shape(element_shape(self.buffer))

    @property
    def dtype(self) -> str:
        """The name of the elements' type, such as "float32"."""
        return element_type(self.buffer).name

    def __getitem__(self, key: Any) -> Any:
        if _has_slice(key):
            return read_slice(self.buffer, key)
        if self.buffer.dtype in HALF_OF:
            return read_packed(self.buffer, key)
        return Value(current("Indexing", on_host=True).read(Load(self.buffer, (element_index(self.buffer, key),))))

    def __setitem__(self, key: Any, value: Any) -> None:
        buffer = self.buffer
        if _has_slice(key):
            write_slice(buffer, key, value)
            return
        if buffer.dtype in HALF_OF:
            raise AlgorithmError(
                f"{buffer.name} holds {self.dtype}, two to a byte, and a GPU cannot store half a byte. "
                f"Store both at once: {buffer.name}[2 * i : 2 * i + 2] = kv.vector([a, b])."
            )
        index = element_index(buffer, key)
        current("A store").emit(Store(buffer, (index,), stored_as(value, buffer.dtype, buffer.name)))

    def __iter__(self) -> NoReturn:
        name = self.buffer.name
        raise AlgorithmError(f"An array cannot be iterated over. Write `for i in range(len({name}))`, and {name}[i].")

    def __repr__(self) -> str:
        return f"{self.buffer.name}: {self.buffer.scope} {self.dtype}{list(self.shape)}"


def _has_slice(key: Any) -> bool:
    return any(isinstance(one, slice) for one in (key if isinstance(key, tuple) else (key,)))


def load_of(value: object) -> Load | None:
    """Return the `Load` behind `value` if it is an array's element or a variable, and otherwise None."""
    expr = expr_of(value) if isinstance(value, Value) else None
    return expr if isinstance(expr, Load) else None


def address_of(value: object) -> Load | None:
    """Return the element that an argument points to: an array's first one, or the one given. Otherwise return None."""
    return Load(value.buffer, (Const(0),)) if isinstance(value, Array) else load_of(value)


def element_of(value: object, what: str) -> Load:
    """Return the global or shared element that `value` reads, for the builtin `what` to take its address."""
    element = load_of(value)
    if element is None or element.buffer.scope == "local":
        raise AlgorithmError(f"{what} takes an element of a global or shared array, written in the call: X[i].")
    return element
