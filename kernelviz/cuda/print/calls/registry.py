"""The table from a kind of `Call` to its CUDA."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from kernelviz.ir.expr import Call, Intrinsic

if TYPE_CHECKING:
    from kernelviz.cuda.print.expressions import ExpressionPrinter

# Takes the intrinsic, the call and the printer. Gives one line that needs no brackets round it.
_Print = TypeVar("_Print", bound=Callable[[Any, Call, "ExpressionPrinter"], str])
_PRINTERS: dict[type[Intrinsic], Callable[[Any, Call, ExpressionPrinter], str]] = {}


def prints(kind: type[Intrinsic]) -> Callable[[_Print], _Print]:
    def register(function: _Print) -> _Print:
        _PRINTERS[kind] = function
        return function

    return register


def print_call(call: Call, printer: ExpressionPrinter) -> str:
    if call.what.feature:
        printer.features.add(call.what.feature)
    return _PRINTERS[type(call.what)](call.what, call, printer)
