"""The first step of lowering: a stage becomes a function of loops, guards and stores."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable

from kernelviz.errors import ScheduleError
from kernelviz.hardware.devices import LOCAL_BYTES_PER_THREAD
from kernelviz.ir.algorithm import buffers_read
from kernelviz.ir.expr import (
    Buffer,
    Expr,
    Load,
    Reduce,
    Select,
    all_of,
    op,
    rewrite,
    substitute,
    walk,
    walk_with_conditions,
)
from kernelviz.ir.stmt import Allocate, Binding, Body, Function, If, Store
from kernelviz.lower.cross_thread import ThreadReduction
from kernelviz.lower.indices import LoopIndices
from kernelviz.schedule.plan import Plan, Stage


def build_function(plan: Plan, stage: Stage) -> Function:
    indices = LoopIndices(stage)
    value = substitute(stage.definition.body, indices.axis_values)
    element = Load(stage.output, tuple(indices.axis_values[axis.var] for axis in stage.definition.axes))
    if stage.definition.reduction:
        body = _reduction_nest(stage, indices, element, value)
    else:
        body = indices.nest(indices.top, stage.loops, (_store(element, value),))
    reads = buffers_read(stage.output)
    parameters = [buffer for buffer in (*plan.algorithm.inputs, *plan.algorithm.computed) if buffer in reads]
    bindings = {
        loop.binding: Binding(plan.loop_name(stage, loop.name), loop.extent, loop.is_reduction)
        for loop in stage.loops
        if loop.binding
    }
    return Function(f"{stage.name}_kernel", (*parameters, stage.output), bindings, body)


def _store(target: Load, value: Expr) -> Store:
    return Store(target.buffer, target.indices, value)


def _reduction_nest(stage: Stage, indices: LoopIndices, element: Load, value: Expr) -> Body:
    reduction, finish = _take_apart(value)
    serial = [loop for loop in stage.loops if not loop.binding and loop.extent > 1]
    outer = list(itertools.takewhile(lambda loop: not loop.is_reduction, serial))
    inner = serial[len(outer) :]
    tile = [loop for loop in inner if not loop.is_reduction]  # results that are in progress together
    across = ThreadReduction(stage, indices, reduction)
    guard_outside = not across.is_needed
    place = indices.inside(indices.top, outer, guard=guard_outside)

    body: Body
    if tile and not across.is_needed and reduction.dtype is element.dtype:
        total = element
        body = indices.nest(place, tile, (_store(total, reduction.identity),))
    else:
        accumulator = Buffer("acc", reduction.dtype, tuple(loop.extent for loop in tile), "local")
        _check_fits_a_thread(accumulator, stage)
        total = Load(accumulator, tuple(indices.loop_vars[loop.name] for loop in tile))
        clear = indices.nest(place, tile, (_store(total, reduction.identity),), guard=False)
        body = (Allocate(accumulator), *clear) if tile else (Allocate(accumulator, reduction.identity),)

    body += indices.nest(place, inner, (_store(total, reduction.combine(total, reduction.source)),))
    write_back: Body = () if finish(total) == element else (_store(element, finish(total)),)
    if across.is_needed:
        by_leader = indices.nest(indices.after_reduction(indices.inside(place, tile, guard=False)), (), write_back)
        body += indices.nest(place, tile, (*across.combine(total), If(across.is_leader, by_leader)), guard=False)
    elif write_back:
        body += indices.nest(place, tile, write_back)
    return (*across.allocations, *indices.nest(indices.top, outer, body, guard=guard_outside))


def _take_apart(value: Expr) -> tuple[Reduce, Callable[[Expr], Expr]]:
    """The reduction in `value`, and the function that gives `value` from its result."""
    uses = [(node, conditions) for node, conditions in walk_with_conditions(value) if isinstance(node, Reduce)]
    reduction = uses[0][0]
    # A reduction under `where` runs before the choice is made, so its loads take the condition along.
    paths = [[c for c in conditions if not any(isinstance(n, Reduce) for n in walk(c))] for _, conditions in uses]
    if all(paths):
        is_used = functools.reduce(lambda a, b: op("or", a, b), map(all_of, paths))
        reduction = Reduce(reduction.combiner, Select(is_used, reduction.source, reduction.identity), reduction.axes)
    return reduction, lambda total: rewrite(value, lambda node: total if isinstance(node, Reduce) else node)


def _check_fits_a_thread(accumulator: Buffer, stage: Stage) -> None:
    if accumulator.nbytes > LOCAL_BYTES_PER_THREAD:
        raise ScheduleError(
            f"Each thread of {stage.name} would keep {accumulator.size:,} partial results ({accumulator.nbytes:,} "
            f"bytes), above the limit of {LOCAL_BYTES_PER_THREAD:,} bytes. Move the reduce loops further in."
        )
