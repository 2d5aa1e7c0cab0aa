"""Call a `__device__` function that its user wrote in CUDA."""

from __future__ import annotations

from typing import Any

from kernelviz.errors import AlgorithmError, counted
from kernelviz.ir.dtypes import BOOL, DType
from kernelviz.ir.expr import Call, Const, Expr, Load, Use
from kernelviz.ir.stmt import Do
from kernelviz.ir.user_code import UserFunction
from kernelviz.lang.script.arrays import Array, stored_as
from kernelviz.lang.script.tracing import current
from kernelviz.lang.script.warp_arrays import WarpArray
from kernelviz.lang.value import IS_IN_SCRIPT, Value


class CudaFunction:
    """Comes from `kv.device_function(text)`."""

    def __init__(self, function: UserFunction) -> None:
        self._function = function

    def __call__(self, *args: Any) -> Value | None:
        function = self._function
        name = self._function.name
        if len(args) != len(function.parameters):
            raise AlgorithmError(f"{name} takes {counted(len(function.parameters), 'argument')}, but got {len(args)}.")
        if not (function.is_pure or IS_IN_SCRIPT.get()):
            raise AlgorithmError(f"{name} takes a pointer or returns nothing, so only a @kv.script can call it.")
        given = zip(args, function.parameters, function.uses, strict=True)
        exprs = tuple(_argument(f"Argument {n} of {name}", *each) for n, each in enumerate(given, 1))
        call = Call(function, exprs, function.result or BOOL)
        if not IS_IN_SCRIPT.get():
            return Value(call)
        if function.result:
            return current(name).result_of(call, f"{name}_result")
        current(name).emit(Do(call))
        return None

    def __repr__(self) -> str:
        return self._function.source


def _argument(what: str, value: Any, dtype: DType, use: Use | None) -> Expr:
    if not use:
        return stored_as(value, dtype, what)
    is_array = isinstance(value, Array) and not isinstance(value, WarpArray)
    element = Load(value._buffer, (Const(0),)) if is_array else getattr(value, "_expr", None)
    if not isinstance(element, Load) or element.dtype is not dtype:
        raise AlgorithmError(f"{what} is a pointer. Give an array of {dtype}, or an element of one for its address.")
    return element
