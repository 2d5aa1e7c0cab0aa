"""Warp barriers, votes, fences and atomics."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kernelviz.cuda.print.calls.registry import prints
from kernelviz.hardware.warp import FULL_MASK
from kernelviz.ir.calls import Atomic, CountBits, Fence, SyncWarp, Vote
from kernelviz.ir.dtypes import INT64, UINT32
from kernelviz.ir.expr import Call, Const

if TYPE_CHECKING:
    from kernelviz.cuda.print.expressions import ExpressionPrinter


@prints(SyncWarp)
def _sync_warp(_: SyncWarp, call: Call, printer: ExpressionPrinter) -> str:
    return f"__syncwarp({'' if call.args[0] == Const(FULL_MASK, UINT32) else printer.text(call.args[0])})"


@prints(Fence)
def _fence(*_: object) -> str:
    return "__threadfence()"


@prints(Vote)
def _vote(vote: Vote, call: Call, printer: ExpressionPrinter) -> str:
    text = f"__{vote.kind}_sync({', '.join(map(printer.text, call.args))})"
    return text if vote.kind == "ballot" else f"bool({text})"


@prints(CountBits)
def _count_bits(_: CountBits, call: Call, printer: ExpressionPrinter) -> str:
    return f"__popc{'ll' * (call.args[0].dtype.itemsize == 8)}({printer.text(call.args[0])})"


@prints(Atomic)
def _atomic(atomic: Atomic, call: Call, printer: ExpressionPrinter) -> str:
    name = "atomicCAS" if atomic.operation == "cas" else f"atomic{atomic.operation.capitalize()}"
    element, *operands = (printer.text(arg, unsigned_ok=False) for arg in call.args)
    if atomic.dtype is INT64 and atomic.operation in ("add", "exch", "cas"):  # CUDA has these only unsigned
        return f"static_cast<long long>({name}((unsigned long long*)&{element}, {', '.join(operands)}))"
    return f"{name}(&{element}, {', '.join(operands)})"
