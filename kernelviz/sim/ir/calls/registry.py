"""The table from a kind of `Call` to what it does on the machine."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from kernelviz.ir.expr import Call, Intrinsic
from kernelviz.sim.machine.lanes import Lanes, Mask

if TYPE_CHECKING:
    from kernelviz.sim.ir.engine import IrEngine

Evaluate = Callable[[Mask], Lanes]  # for the threads in the mask

# Takes the intrinsic, the call, the engine and the line. It is called once, and its result for each batch and turn.
_Make = TypeVar("_Make", bound=Callable[[Any, Call, "IrEngine", int], Evaluate])
_MAKERS: dict[type[Intrinsic], Callable[[Any, Call, IrEngine, int], Evaluate]] = {}


def runs(kind: type[Intrinsic]) -> Callable[[_Make], _Make]:
    def register(function: _Make) -> _Make:
        _MAKERS[kind] = function
        return function

    return register


def call_step(call: Call, engine: IrEngine, line: int) -> Evaluate:
    return _MAKERS[type(call.what)](call.what, call, engine, line)
