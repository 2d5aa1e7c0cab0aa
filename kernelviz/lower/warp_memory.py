"""Read a warp copy: element e is in register e // lanes of lane e % lanes, so a read is a shuffle."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from kernelviz.errors import ScheduleError
from kernelviz.hardware.warp import SHUFFLE_WIDTHS, WARP_SIZE
from kernelviz.ir.bounds import Facts
from kernelviz.ir.dtypes import UINT32
from kernelviz.ir.expr import (
    Buffer,
    Const,
    Expr,
    LaunchIndex,
    Load,
    LoopId,
    Select,
    Shuffle,
    Var,
    cast,
    op,
    substitute,
    variables,
)
from kernelviz.ir.linear import unflatten
from kernelviz.ir.operations import evaluate
from kernelviz.ir.simplify import simplify
from kernelviz.ir.stmt import Let
from kernelviz.lower.threads import LaunchAxes

_MAX_POINTS = 2**22
_MAX_REGISTERS_TRIED = 32


def read_warp_copy(
    registers: Buffer, slot: Expr, lane_axes: Sequence[str], axes: LaunchAxes, loops: tuple[LoopId, ...]
) -> tuple[list[Let], Expr]:
    """Return the shuffles that read `slot`, which every thread must run, and the value that they give."""
    lanes = axes.count(lane_axes)
    thread = axes.number(axes.thread_axes)
    register = simplify(op("//", slot, lanes))
    owner = unflatten(op("%", slot, lanes), tuple(map(axes.extent, reversed(lane_axes))))
    source = simplify(substitute(thread, {axes.vars[a]: at for a, at in zip(reversed(lane_axes), owner, strict=True)}))
    width = _narrowest_width(registers.name, thread, source)
    if width == 1:
        return [], Load(registers, _register_index(registers, register))

    mask = axes.present_lanes
    if axes.narrow_shuffles and width < min(WARP_SIZE, axes.threads):
        first_lane = simplify(op("*", op("//", op("%", thread, WARP_SIZE), width), width))
        group = op("<<", Const(2**width - 1, UINT32), cast(first_lane, UINT32))
        mask = op("&", group, mask) if axes.threads % width else group
    width = width if axes.narrow_shuffles else WARP_SIZE
    lane = simplify(op("%", source, width))

    def shuffled(index: Expr) -> Let:
        value = Shuffle("index", mask, Load(registers, _register_index(registers, index)), lane, width)
        return Let(Var(f"{registers.name}_value", registers.dtype, loops=loops), value)

    if not any(isinstance(var, LaunchIndex) for var in variables(register)):
        let = shuffled(register)
        return [let], let.var
    # A lane cannot choose which register another sends, so each candidate is sent and the reader picks.
    first, last = Facts().bounds(register)
    if last - first >= _MAX_REGISTERS_TRIED:
        raise ScheduleError(
            f"Lanes read {last - first + 1} different registers of {registers.name} at once, and each would take a "
            'shuffle. Use a "shared" copy.'
        )
    lets = [shuffled(Const(number)) for number in range(first, last + 1)]
    chosen: Expr = lets[-1].var
    for number, let in reversed(list(enumerate(lets[:-1], first))):
        chosen = Select(op("==", register, number), let.var, chosen)
    return lets, chosen


def _register_index(registers: Buffer, register: Expr) -> tuple[Expr, ...]:
    return (register,) if registers.shape else ()


def _narrowest_width(name: str, thread: Expr, source: Expr) -> int:
    """Return the size of the smallest group of lanes that every read stays within."""
    used = list(dict.fromkeys([*variables(thread), *variables(source)]))
    extents = [Facts().bounds(var).high + 1 for var in used]
    if math.prod(extents) > _MAX_POINTS:
        raise ScheduleError(f'Cannot show that every read of {name} stays in its warp. Use a "shared" copy.')
    points = dict(zip(used, np.indices(extents, sparse=True), strict=True))
    reader, holder = np.broadcast_arrays(evaluate(thread, points), evaluate(source, points))
    for width in SHUFFLE_WIDTHS:
        if (reader // width == holder // width).all():
            return width
    first = np.argmax(reader // WARP_SIZE != holder // WARP_SIZE)
    reads = int(reader.flat[first])
    holds = int(holder.flat[first])
    raise ScheduleError(
        f"A read of {name} leaves its warp: thread {reads} (warp {reads // WARP_SIZE}) needs an element that thread "
        f'{holds} (warp {holds // WARP_SIZE}) holds. Use a "shared" copy, or attach the copy further in, so that '
        f"the thread loops inside it span one warp of {WARP_SIZE}."
    )
