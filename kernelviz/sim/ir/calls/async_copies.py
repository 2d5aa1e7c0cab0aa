"""Asynchronous copies on the IR engine."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from kernelviz.ir.async_copies import CommitCopies, StartCopy, WaitForCopies
from kernelviz.ir.expr import Call, Load
from kernelviz.sim.ir.calls.registry import Evaluate, runs
from kernelviz.sim.machine.async_copies import Source
from kernelviz.sim.machine.lanes import Lanes, Mask, narrowed

if TYPE_CHECKING:
    from kernelviz.sim.ir.engine import IrEngine


@runs(StartCopy)
def _start(copy: StartCopy, call: Call, engine: IrEngine, line: int) -> Evaluate:
    target, source, condition = call.args
    assert isinstance(target, Load) and isinstance(source, Load)
    machine = engine.machine
    inside = engine.expr(condition, line)
    to, origin = (_byte_offset(pointer, engine, line) for pointer in (target, source))

    def run(mask: Mask) -> None:
        reading = narrowed(mask, machine.defined(inside(mask), mask, "decides what to copy with", line))
        sources = [] if reading is False else [Source(engine.buffers[source.buffer], origin(reading), reading)]
        machine.copies.start(engine.buffers[target.buffer], to(mask), sources, copy.nbytes, mask, line)

    return run


@runs(CommitCopies)
def _commit(_commit: CommitCopies, _call: Call, engine: IrEngine, _line: int) -> Evaluate:
    return lambda mask: engine.machine.copies.commit(mask)  # noqa: PLW0108 (each batch has its own copies)


@runs(WaitForCopies)
def _wait(wait: WaitForCopies, _call: Call, engine: IrEngine, line: int) -> Evaluate:
    return lambda mask: engine.machine.copies.wait(wait.pending, mask, line)


def _byte_offset(pointer: Load, engine: IrEngine, line: int) -> Evaluate:
    position = engine.position(pointer.buffer, pointer.indices, line)
    use = f"indexes {pointer.buffer.name} with"

    def run(mask: Mask) -> Lanes:
        return engine.machine.defined(position(mask), mask, use, line).astype(np.intp) * pointer.dtype.itemsize

    return run
