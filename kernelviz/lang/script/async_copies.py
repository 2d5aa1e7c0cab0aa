"""A script's asynchronous copies: start them, close a group, and wait."""

from __future__ import annotations

from kernelviz.errors import AlgorithmError, whole_number
from kernelviz.ir import async_copies
from kernelviz.ir.async_copies import COPY_SIZES
from kernelviz.ir.expr import Load, Scope
from kernelviz.lang.script.tracing import current
from kernelviz.lang.typing_rules import as_condition
from kernelviz.lang.value import Operand, Value, term_of

_MAX_PENDING = 63


def copy_async(target: Value, source: Value, count: int = 1, where: Operand = True) -> None:
    """Start to copy `count` elements from global to shared memory, as in `kv.copy_async(tile[t], X[i])`.

    They make 4, 8 or 16 bytes, and both ends are aligned to that. A thread for which `where` is false reads nothing,
    and copies zeros. The target must be left alone until `commit_copies` and `wait_for_copies`. It needs sm_80.
    """
    tracer = current("kv.copy_async")
    to = _element(target, "shared", "target")
    origin = _element(source, "global", "source")
    if to.dtype is not origin.dtype:
        raise AlgorithmError(
            f"kv.copy_async moves bytes and converts nothing, but {origin.buffer.name} holds {origin.dtype} and "
            f"{to.buffer.name} holds {to.dtype}. Give them one type."
        )
    size = to.dtype.itemsize
    if (nbytes := _constant(count, "count=", 1) * size) not in COPY_SIZES:
        counts = ", ".join(str(allowed // size) for allowed in COPY_SIZES if allowed >= size)
        raise AlgorithmError(
            f"kv.copy_async moves 4, 8 or 16 bytes, and count={count} of {to.dtype} is {nbytes}. Use one of: {counts}."
        )
    tracer.emit(async_copies.start_copy(to, origin, nbytes, as_condition(term_of(where))))


def commit_copies() -> None:
    """Close a group of the copies that this thread has started since the last one. An empty group counts too."""
    current("kv.commit_copies").emit(async_copies.commit_copies())


def wait_for_copies(pending: int = 0) -> None:
    """Wait for this thread's groups, all but the newest `pending`. Other threads then need a `syncthreads`."""
    tracer = current("kv.wait_for_copies")
    if (count := _constant(pending, "pending=", 0)) > _MAX_PENDING:
        raise AlgorithmError(f"pending= is from 0 to {_MAX_PENDING}, not {count}.")
    tracer.emit(async_copies.wait_for_copies(count))
    tracer.forget_reads(lambda buffer: buffer.scope == "shared")


def _element(value: object, scope: Scope, role: str) -> Load:
    element = value._expr if isinstance(value, Value) else None
    if not isinstance(element, Load) or element.buffer.scope != scope:
        raise AlgorithmError(
            f"The {role} of kv.copy_async is an element of a {scope} array, written in the call: "
            "kv.copy_async(tile[t], X[i]). cp.async copies only from global to shared memory."
        )
    return element


def _constant(value: object, name: str, least: int) -> int:
    if isinstance(value, Value):
        raise AlgorithmError(f"{name} is part of the instruction, so it must be a plain Python number.")
    return whole_number(value, name, AlgorithmError, least)
