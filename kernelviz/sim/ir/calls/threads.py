"""Warp barriers, votes, fences and atomics."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kernelviz.ir.calls import Atomic, Fence, SyncWarp, Vote
from kernelviz.ir.expr import Call
from kernelviz.sim.ir.calls.registry import Evaluate, runs
from kernelviz.sim.machine import atomics, warp_calls
from kernelviz.sim.machine.lanes import Lanes, Mask

if TYPE_CHECKING:
    from kernelviz.sim.ir.engine import IrEngine


@runs(SyncWarp)
def _sync_warp(_: SyncWarp, call: Call, engine: IrEngine, line: int) -> Evaluate:
    members = engine.members("__syncwarp", call.args[0], line)
    return lambda mask: warp_calls.sync_warp(engine.machine, members(mask), mask)


@runs(Fence)
def _fence(_fence: Fence, _call: Call, engine: IrEngine, _line: int) -> Evaluate:
    return lambda mask: engine.machine.fence("device", mask)


@runs(Vote)
def _vote(vote: Vote, call: Call, engine: IrEngine, line: int) -> Evaluate:
    members = engine.members(f"__{vote.kind}_sync", call.args[0], line)
    condition = engine.expr(call.args[1], line)
    return lambda mask: warp_calls.vote(engine.machine, vote.kind, members(mask), condition(mask), mask)


@runs(Atomic)
def _atomic(atomic: Atomic, call: Call, engine: IrEngine, line: int) -> Evaluate:
    (element,) = call.pointed_at("update")
    position = engine.position(element.buffer, element.indices, line)
    operands = [engine.expr(arg, line) for arg in call.args[1:]]
    is_swap = atomic.operation == "cas"
    update = atomics.compare_and_swap if is_swap else atomics.combining(atomics.COMBINERS[atomic.operation])

    is_used = not engine.discards(call)

    def run(mask: Mask) -> Lanes:
        region = engine.buffers[element.buffer]
        values = [operand(mask) for operand in operands]
        return engine.machine.atomic(region, position(mask), values, update, mask, line, is_result_used=is_used)

    return run
