"""`rfactor`: divide a reduction into partial results, and a second reduction that combines them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from kernelviz.errors import ScheduleError
from kernelviz.ir.algorithm import unused_name
from kernelviz.ir.expr import Buffer, Definition, Expr, Load, Reduce, Select, all_of, op, separate_reduction, substitute
from kernelviz.ir.extents import new_axis
from kernelviz.ir.simplify import simplify
from kernelviz.schedule.plan import Loop, Plan, Stage, reduce_loops, root_loops, spatial_loops
from kernelviz.schedule.relations import root_values
from kernelviz.schedule.storage import with_new_stage
from kernelviz.schedule.tensor_cores import is_tensorized


def rfactor(plan: Plan, name: str) -> Plan:
    stage, factored = plan.find(name)
    if not factored.is_reduction:
        names = ", ".join(plan.loop_name(stage, loop.name) for loop in reduce_loops(stage.loops))
        raise ScheduleError(
            f"rfactor takes a reduce loop, and {name!r} is not one. {stage.name} has: {names or 'none'}."
        )
    if is_tensorized(stage):
        raise ScheduleError(f"Cannot rfactor {stage.name} once it is tensorized. Move the rfactor before that step.")
    if stage.attachment or stage.write_back_at or plan.attached_to(stage):
        raise ScheduleError(
            f"Cannot rfactor {stage.name} once it has caches or is attached. Move the rfactor before those steps."
        )

    # The first stage keeps one partial result for each iteration of the factored loop.
    reduction, finish = separate_reduction(stage.definition.body)
    axes = {loop.name: new_axis(loop.name, loop.extent) for loop in reduce_loops(stage.loops)}
    relations = tuple(relation for relation in stage.relations if relation.whole.is_reduction)
    values, guards = root_values(relations, {loop: axis.var for loop, axis in axes.items()})
    term = substitute(reduction.source, {a.var: op("+", values[a.var.name], a.start) for a in reduction.axes})
    term = simplify(Select(all_of(guards), term, reduction.identity))
    kept = axes.pop(factored.name)

    spatial = stage.definition.axes
    definition = Definition((*spatial, kept), Reduce(reduction.combiner, term, tuple(axes.values())) if axes else term)
    shape = (*stage.output.shape, kept.extent)
    partial = Buffer(unused_name(f"{stage.name}_rf", plan.tensors), reduction.dtype, shape, definition=definition)
    as_spatial = replace(factored, is_reduction=False)
    first = _with_reduce_loops(stage, partial, definition, lambda loop: as_spatial if loop == factored else loop)
    first = replace(first, inherited=tuple(spatial_loops(stage.loops)))

    # The second stage combines them, and does whatever follows the reduction.
    across_partials = new_axis(factored.name, factored.extent)
    total: Expr = Reduce(
        reduction.combiner, Load(partial, (*(axis.var for axis in spatial), across_partials.var)), (across_partials,)
    )
    as_reduce = Loop(factored.name, factored.extent, is_reduction=True)
    second = _with_reduce_loops(
        stage, stage.output, Definition(spatial, finish(total)), lambda loop: as_reduce if loop == factored else None
    )
    return with_new_stage(plan.with_stage(second), first, plan.stages.index(stage))


def _with_reduce_loops(
    stage: Stage, output: Buffer, definition: Definition, change: Callable[[Loop], Loop | None]
) -> Stage:
    """Return a stage with the spatial loops of `stage`, and with each reduce loop changed, or dropped for None."""
    loops = (change(loop) if loop.is_reduction else loop for loop in stage.loops)
    relations = tuple(relation for relation in stage.relations if not relation.whole.is_reduction)
    return Stage(output, definition, root_loops(definition), tuple(filter(None, loops)), relations)
