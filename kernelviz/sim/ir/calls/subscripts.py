"""An element's indices, each held to its axis, on the IR engine."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from kernelviz.ir.expr import Call
from kernelviz.ir.subscripts import CheckedPosition, parts_of
from kernelviz.sim.ir.calls.registry import Evaluate, runs
from kernelviz.sim.machine import index_checks, poison
from kernelviz.sim.machine.index_checks import Subscript
from kernelviz.sim.machine.lanes import Lanes, Mask

if TYPE_CHECKING:
    from kernelviz.sim.ir.engine import IrEngine


@runs(CheckedPosition)
def _position(what: CheckedPosition, call: Call, engine: IrEngine, line: int) -> Evaluate:
    """The position comes from the indices and not from its printed form, so that each is worked out once."""
    machine = engine.machine
    parts = parts_of(call)
    first, *indices = (engine.expr(index, line) for index in parts.indices)
    extents = [engine.expr(extent, line) for extent in parts.extents]

    def run(mask: Mask) -> Lanes:
        position = first(mask).astype(np.int64)
        subscripts = []
        for axis, values in enumerate(zip(indices, extents, strict=True), 1):
            index, extent = (value(mask).astype(np.int64) for value in values)
            position = poison.apply(_next_position, position, extent, index)
            if axis in what.axes:
                subscripts.append(Subscript(index, extent, axis))
        if what.count > 1 and len(extents) in what.axes:
            subscripts.append(subscripts[-1]._replace(index=poison.apply(np.add, index, what.count - 1)))
        for subscript in subscripts:
            if (outside := index_checks.outside_axis(subscript.index, subscript.extent, mask)) is not None:
                place = machine.batch.first_of(outside)
                offset = int(machine.batch.pick(poison.plain(position), place)) * parts.buffer.dtype.itemsize
                index_checks.report_subscript(machine, engine.buffers[parts.buffer], subscript, offset, place, line)
                position = poison.select(outside, np.int64(-index_checks.BEFORE_THE_BUFFER), position)
        return position

    return run


def _next_position(position: Lanes, extent: Lanes, index: Lanes) -> Lanes:
    return position * extent + index
