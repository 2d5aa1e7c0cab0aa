"""Operations on number types."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kernelviz.ir.bits import BitCall, Pack, Reinterpret, ToFourBits, Unpack
from kernelviz.ir.expr import Call
from kernelviz.sim.ir.calls.registry import Evaluate, runs
from kernelviz.sim.machine import poison

if TYPE_CHECKING:
    from kernelviz.sim.ir.engine import IrEngine


@runs(Reinterpret)
@runs(ToFourBits)
@runs(Unpack)
@runs(Pack)
def _bit_call(what: BitCall, call: Call, engine: IrEngine, line: int) -> Evaluate:
    args = [engine.expr(arg, line) for arg in call.args]
    return lambda mask: poison.apply(what.compute, *(arg(mask) for arg in args))
