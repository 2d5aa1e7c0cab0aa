"""Place a stage: give its loops their extents and threads, and find the element that it stores."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, field, replace

from kernelviz.errors import ScheduleError
from kernelviz.ir.expr import (
    TRUE,
    Expr,
    LaunchIndex,
    Load,
    Select,
    Var,
    all_of,
    constant,
    op,
    separate_reduction,
    substitute,
    variables,
)
from kernelviz.ir.linear import Sum, unflatten
from kernelviz.ir.simplify import simplify
from kernelviz.ir.vectors import WIDEST_BYTES
from kernelviz.lower.indices import LoopIndices, is_serial
from kernelviz.lower.storage import Storage
from kernelviz.lower.threads import LaunchAxes
from kernelviz.schedule.loops import MAX_VECTOR_LANES
from kernelviz.schedule.plan import Loop, Plan, Split, Stage, spatial_loops

_MAX_UNROLLED_REGISTERS = 256
_MAX_UNROLLED_FETCHES = 8


@dataclass(eq=False)
class PlacedStage:
    """A stage whose extents are known. Each iteration of its loops stores `value` to `target`."""

    stage: Stage
    indices: LoopIndices
    target: Load
    value: Expr  # it still reads whole tensors, and not their storage
    storage: Storage | None = None
    enclosing: set[Var] = field(default_factory=set)  # the serial loops of other stages around it
    inside_tensor: Expr = TRUE  # where this is false, a cached copy stores zero
    parent_loop: str | None = None  # the parent's serial loop whose body it starts

    @property
    def serial_loops(self) -> list[Loop]:
        return list(filter(is_serial, self.stage.loops))

    @property
    def summand(self) -> Expr:
        """The expression that the innermost loop evaluates."""
        return separate_reduction(self.value)[0].source if self.stage.definition.reduction else self.value

    @property
    def is_zero_filled(self) -> bool:
        """Whether this is a cached copy that holds zeros past the end of its tensor."""
        return bool(self.stage.cache and self.storage and self.storage.region.is_exact)

    @property
    def is_prefetched(self) -> bool:
        return bool(self.stage.cache and self.stage.cache.prefetch and self.parent_loop)

    @property
    def is_pipelined(self) -> bool:
        return bool(self.stage.cache and self.stage.cache.stages > 1 and self.parent_loop)

    def unroll_by_default(self, name: str, count: int) -> None:
        loop = self.stage.loop(name)
        if loop.unroll is None:
            self.stage = self.stage.with_loop(loop, unroll=count)

    def serial_loop_at(self, loop: str) -> str | None:
        """Return the innermost serial loop at or outside `loop`. Only such a loop has a body of its own."""
        return next((x.name for x in reversed(self.stage.loops[: self.stage.position(loop) + 1]) if is_serial(x)), None)

    def depth_of(self, parent_loop: str | None) -> int:
        """Return how many serial loops enclose the body of `parent_loop`."""
        return 0 if parent_loop is None else [loop.name for loop in self.serial_loops].index(parent_loop) + 1

    @property
    def write_back_depth(self) -> int:
        """The number of serial loops that enclose the point where results are complete."""
        if self.stage.write_back_at:
            return self.depth_of(self.serial_loop_at(self.stage.write_back_at))
        return len(list(itertools.takewhile(lambda loop: not loop.is_reduction, self.serial_loops)))

    def enclosing_loops(self, parent_loop: str | None) -> set[Var]:
        return self.enclosing | {
            self.indices.loop_vars[loop.name] for loop in self.serial_loops[: self.depth_of(parent_loop)]
        }


def place_root(stage: Stage, axes: LaunchAxes) -> PlacedStage:
    stage, indices = _with_indices(stage, stage, axes, is_per_thread=False)
    values = {
        a.var: op("+", indices.named(a.var.name, indices.root_values[a.var.name]), a.start)
        for a in stage.definition.all_axes
    }
    indices.declare_in_order([axis.var.name for axis in stage.definition.all_axes])
    target = Load(stage.output, tuple(values[axis.var] for axis in stage.definition.axes))
    return PlacedStage(stage, indices, target, substitute(stage.definition.body, values))


def place_attached(stage: Stage, storage: Storage, enclosing: set[Var], axes: LaunchAxes, plan: Plan) -> PlacedStage:
    region = storage.region
    definition = stage.definition
    sized = _sized_and_spread(stage, storage, axes, plan)
    stage, indices = _with_indices(sized, stage, axes, is_per_thread=storage.scope != "shared")
    if stage.cache:
        position = indices.root_values["fetch"]
        if storage.scope == "shared":
            position = indices.named("fetch", position)
        slot = unflatten(position, region.extents)
        names = {1: ["index"], 2: ["row", "column"]}.get(len(slot), [axis.var.name for axis in definition.axes])
    else:
        slot = tuple(indices.root_values[axis.var.name] for axis in definition.axes)
        names = [axis.var.name for axis in definition.axes]
    element = [indices.named(name, span.index_of(at)) for name, span, at in zip(names, region.spans, slot, strict=True)]
    inside = [
        simplify(op(comparison, index, limit))
        for index, end in zip(element, region.limits, strict=True)
        for comparison, limit in ((">=", 0), ("<", end))
    ]
    coordinates = unflatten(element[0], region.shape) if region.is_flat else element
    values: dict[Var, Expr] = {axis.var: at for axis, at in zip(definition.axes, coordinates, strict=True)}
    for axis in definition.all_axes[len(definition.axes) :]:
        values[axis.var] = op("+", indices.named(axis.var.name, indices.root_values[axis.var.name]), axis.start)

    target = storage.element(slot)
    if storage.scope == "warp":
        target = _warp_register(stage, storage, indices.expanded(position), axes)
    if not stage.cache:
        for condition in inside:
            indices.require(condition)
    inside_tensor = simplify(all_of(inside)) if stage.cache else TRUE
    return PlacedStage(stage, indices, target, substitute(definition.body, values), storage, enclosing, inside_tensor)


def zero_outside(placed: PlacedStage, value: Expr) -> Expr:
    return value if placed.inside_tensor == TRUE else Select(placed.inside_tensor, value, constant(0, value.dtype))


def unrolled(loop: Loop, registers: int) -> Loop:
    """Return `loop` unrolled if it indexes a small array, which otherwise would not stay in registers."""
    is_free = loop.unroll is None and not loop.is_vector
    return replace(loop, unroll=0) if is_free and registers <= _MAX_UNROLLED_REGISTERS else loop


def _warp_register(stage: Stage, storage: Storage, position: Expr, axes: LaunchAxes) -> Load:
    """Return the register for the element that a lane fetches. Readers rely on element e being in lane e % lanes."""
    lanes = axes.count(storage.lane_axes)
    register = simplify(op("//", position, lanes))
    lane = simplify(op("%", position, lanes))
    is_per_lane = not any(isinstance(var, LaunchIndex) for var in variables(register))
    if not is_per_lane or Sum.of(lane) != Sum.of(simplify(axes.number(storage.lane_axes))):
        outermost_first = storage.lane_axes[::-1]
        raise ScheduleError(
            f"{stage.name} keeps element e in lane e % {lanes}, and its fetch is scheduled another way. Leave it "
            f"unscheduled, or split it by {[None, *map(axes.extent, outermost_first)]} and bind the inner parts to "
            f"{', '.join(outermost_first)}."
        )
    return Load(storage.buffer, (register,) if storage.buffer.shape else ())


def _sized_and_spread(stage: Stage, storage: Storage, axes: LaunchAxes, plan: Plan) -> Stage:
    """Return an attached stage with the extents of its storage, spread over threads if the user has not."""
    extents = [storage.region.size] if stage.cache else list(storage.region.extents)
    if storage.scope == "warp":
        extents = [storage.buffer.size * axes.count(storage.lane_axes)]
    stage = stage.resized(extents)
    for relation in stage.relations:
        if isinstance(relation, Split):
            relation.check_covers(plan.loop_name(stage, relation.whole.name))
    axes.check_agreement(stage)

    is_unbound = not any(loop.binding for loop in stage.loops)
    if stage.cache and storage.scope == "shared" and is_unbound and axes.threads > 1 and stage.loops != stage.roots:
        return _shared_among_threads(stage, axes)

    is_untouched = is_unbound and spatial_loops(stage.loops) == spatial_loops(stage.roots)
    vector = stage.cache.vector if stage.cache else 1
    is_spread = is_untouched and not stage.write_back_at and not plan.attached_to(stage)
    is_spread &= storage.scope != "local" or vector > 1
    if is_spread:
        sharing = {"shared": axes.thread_axes, "warp": storage.lane_axes, "local": ()}[storage.scope]
        stage = axes.spread(stage, sharing, vector)
    if storage.scope != "shared" or (is_spread and stage.cache and stage.loops[0].extent <= _MAX_UNROLLED_FETCHES):
        registers = storage.buffer.size if storage.scope != "shared" else 0
        stage = replace(
            stage, loops=tuple(x if x.is_reduction or x.binding else unrolled(x, registers) for x in stage.loops)
        )
    return stage


def _shared_among_threads(stage: Stage, axes: LaunchAxes) -> Stage:
    """Spread over the whole block a fetch that has been split, unrolled or vectorized, but not bound.

    Each thread keeps the innermost loops that are vectorized or unrolled, as long as every thread still gets a part.
    """
    spread = list(stage.loops)
    kept = list[Loop]()
    while len(spread) > 1:
        last = spread[-1]
        is_vector = last.is_vector and not kept and last.extent <= MAX_VECTOR_LANES
        leaves_enough = math.prod(loop.extent for loop in spread[:-1]) >= axes.threads
        if not is_vector and not (last.unroll is not None and leaves_enough):
            break
        kept.insert(0, spread.pop())
    vector = 1
    if any(loop.is_vector for loop in spread) and not kept:
        size = math.prod(loop.extent for loop in spread)
        vector = min(size & -size, WIDEST_BYTES // stage.output.dtype.itemsize)
    unroll = next((loop.unroll for loop in spread if loop.unroll is not None), None)

    stage = axes.spread(replace(stage, loops=tuple(spread)), axes.thread_axes, vector)
    serial, *inner = stage.loops
    return replace(stage, loops=(replace(serial, unroll=unroll), *inner, *kept))


def _with_indices(stage: Stage, scheduled: Stage, axes: LaunchAxes, is_per_thread: bool) -> tuple[Stage, LoopIndices]:
    """Return `stage` with a loop for each thread axis that it does not bind, and its indices.

    Along such an axis only thread 0 does the work, unless each thread needs its own result.
    """
    spare = axes.unused_by(stage)
    stage = replace(stage, loops=(*stage.loops, *spare))
    indices = LoopIndices(stage, scheduled, axes.vars)
    if not is_per_thread:
        for loop in spare:
            indices.require(op("==", indices.loop_vars[loop.name], 0))
    return stage, indices
