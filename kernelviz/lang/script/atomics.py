"""Atomic updates of an element. Each gives the value that the element held before."""

from __future__ import annotations

from collections.abc import Callable

from kernelviz.errors import AlgorithmError
from kernelviz.ir.calls import Atomic, AtomicOperation
from kernelviz.ir.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT32, INT64, UINT32, UINT64
from kernelviz.ir.expr import Call
from kernelviz.lang.script.arrays import element_of, stored_as
from kernelviz.lang.script.tracing import current
from kernelviz.lang.value import Operand, Value

_INTEGERS = (INT32, UINT32, INT64, UINT64)
_FLOATS = {"add": (FLOAT16, BFLOAT16, FLOAT32, FLOAT64), "exch": (FLOAT32,)}


def _atomic(operation: AtomicOperation, element: Value, *operands: Operand) -> Value:
    name = f"kv.atomic_{operation}"
    tracer = current(name)
    target = element_of(element, name)
    if target.dtype not in (known := (*_INTEGERS, *_FLOATS.get(operation, ()))):
        raise AlgorithmError(
            f"{target.buffer.name} holds {target.dtype}, and CUDA has {name} only for {', '.join(map(str, known))}."
        )
    args = (target, *(stored_as(operand, target.dtype, target.buffer.name) for operand in operands))
    return tracer.result_of(Call(Atomic(operation, target.dtype), args, target.dtype), "old")


def _with_one_operand(operation: AtomicOperation, meaning: str) -> Callable[[Value, Operand], Value]:
    def function(element: Value, value: Operand) -> Value:
        return _atomic(operation, element, value)

    function.__name__ = function.__qualname__ = f"atomic_{operation}"
    function.__doc__ = f"{meaning}, in one step that no other thread can split. Gives what the element held."
    return function


atomic_add = _with_one_operand("add", "Add `value` to an element, as in `kv.atomic_add(counts[bin], 1)`")
atomic_min = _with_one_operand("min", "Keep the lesser of an element and `value`")
atomic_max = _with_one_operand("max", "Keep the greater of an element and `value`")
atomic_and = _with_one_operand("and", "Clear the bits of an element that `value` lacks")
atomic_or = _with_one_operand("or", "Set the bits of an element that `value` has")
atomic_xor = _with_one_operand("xor", "Flip the bits of an element that `value` has")
atomic_exch = _with_one_operand("exch", "Replace an element with `value`")


def atomic_cas(element: Value, expected: Operand, value: Operand) -> Value:
    """Replace an element with `value` if it holds `expected`, in one step. Gives what it held."""
    return _atomic("cas", element, expected, value)
