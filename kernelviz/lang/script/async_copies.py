"""A script's asynchronous copies from global to shared memory (`cp.async`)."""

from __future__ import annotations

from kernelviz.errors import AlgorithmError, whole_number
from kernelviz.ir import calls
from kernelviz.ir.calls import COPY_SIZES
from kernelviz.ir.expr import Load, Scope
from kernelviz.lang.functions import with_help
from kernelviz.lang.script.arrays import load_of
from kernelviz.lang.script.tracing import current
from kernelviz.lang.typing_rules import as_condition
from kernelviz.lang.value import Operand, Value, term_of

_MAX_PENDING = 63
_HELP = """{details}

Example:
    >>> @kv.script
    ... def reverse(X: kv.array(4), Y: kv.array(4)):
    ...     for t in kv.thread_binding(4, "threadIdx.x"):
    ...         tile = kv.shared(4)
    ...         kv.copy_async(tile[t], X[t])
    ...         kv.commit_copies()
    ...         kv.wait_for_copies()
    ...         kv.syncthreads()
    ...         Y[t] = tile[3 - t]
    >>> print(reverse.simulate(np.float32([1, 2, 3, 4])).arrays["Y"])
    [4. 3. 2. 1.]
"""


@with_help(
    _HELP,
    details="""Do not touch the target until `kv.commit_copies` and `kv.wait_for_copies`. It needs sm_80 or later.

Args:
    target: The first element to write, in a shared array, such as `tile[t]`.
    source: The first element to read, in a global array of the same type, such as `X[i]`.
    count: The number of elements. They must make 4, 8 or 16 bytes, and both addresses be aligned to that size.
    where: A condition. A thread for which it is false reads nothing, and writes zeros.""",
)
def copy_async(target: Value, source: Value, count: int = 1, where: Operand = True) -> None:
    """Start a copy from global to shared memory, which continues while the thread does other work."""
    tracer = current("kv.copy_async")
    to = _element(target, "shared", "target")
    origin = _element(source, "global", "source")
    if to.dtype is not origin.dtype:
        raise AlgorithmError(
            f"kv.copy_async moves bytes and converts nothing, but {origin.buffer.name} holds {origin.dtype} and "
            f"{to.buffer.name} holds {to.dtype}. Give them one type."
        )
    size = to.dtype.itemsize
    nbytes = _constant(count, "count=", 1) * size
    if nbytes not in COPY_SIZES:
        counts = ", ".join(str(allowed // size) for allowed in COPY_SIZES if allowed >= size)
        raise AlgorithmError(
            f"kv.copy_async moves 4, 8 or 16 bytes, and count={count} of {to.dtype} is {nbytes}. Use one of: {counts}."
        )
    tracer.emit(calls.start_copy(to, origin, nbytes, as_condition(term_of(where))))


@with_help(_HELP, details="`kv.wait_for_copies` waits for whole groups. An empty group counts too.")
def commit_copies() -> None:
    """Put the copies that this thread has started since its last commit into a new group."""
    current("kv.commit_copies").emit(calls.commit_copies())


@with_help(
    _HELP,
    details="""Other threads can read the copied elements only after a `kv.syncthreads` that follows the wait.

Args:
    pending: How many of the newest groups may still be unfinished, as a Python int from 0 to 63.""",
)
def wait_for_copies(pending: int = 0) -> None:
    """Wait for the groups of asynchronous copies that this thread has committed."""
    tracer = current("kv.wait_for_copies")
    if (count := _constant(pending, "pending=", 0)) > _MAX_PENDING:
        raise AlgorithmError(f"pending= is from 0 to {_MAX_PENDING}, not {count}.")
    tracer.emit(calls.wait_for_copies(count))
    tracer.invalidate_reads(lambda buffer: buffer.scope == "shared")


def _element(value: object, scope: Scope, role: str) -> Load:
    element = load_of(value)
    if element is None or element.buffer.scope != scope:
        raise AlgorithmError(
            f"The {role} of kv.copy_async is an element of a {scope} array, written in the call: "
            "kv.copy_async(tile[t], X[i]). cp.async copies only from global to shared memory."
        )
    return element


def _constant(value: object, name: str, least: int) -> int:
    if isinstance(value, Value):
        raise AlgorithmError(f"{name} is part of the instruction, so it must be a plain Python number.")
    return whole_number(value, name, AlgorithmError, least)
