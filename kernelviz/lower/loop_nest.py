"""Build the loops, guards and stores of one stage."""

from __future__ import annotations

import math
from collections.abc import Sequence

from kernelviz.errors import ScheduleError
from kernelviz.ir.expr import Expr, Load, Reduce, separate_reduction
from kernelviz.ir.extents import is_constant
from kernelviz.ir.stmt import Allocate, Body, If, Store
from kernelviz.lower.cross_thread import ThreadReduction
from kernelviz.lower.indices import Insertions, Place, name_prefix, store_to
from kernelviz.lower.placement import PlacedStage, unrolled, zero_outside
from kernelviz.lower.storage import local_buffer
from kernelviz.lower.tensorize import TensorizedNest
from kernelviz.lower.threads import LaunchAxes
from kernelviz.schedule.plan import Loop, spatial_loops
from kernelviz.schedule.tensor_cores import is_tensorized


def stage_nest(
    placed: PlacedStage, value: Expr, shuffles: Body, insertions: Insertions, axes: LaunchAxes, reads_only_copies: bool
) -> tuple[Body, bool]:
    """Return a stage's statements, and whether every thread must run them. `shuffles` precede each use of `value`."""
    nest = _Nest(placed, shuffles, insertions, reads_only_copies)
    if is_tensorized(placed.stage):
        tensorized = TensorizedNest(placed, value, insertions, axes, reads_only_copies)
        return tensorized.code(*nest.divide_at_write_back()), True
    scope = placed.storage.scope if placed.storage else "global"
    allocation = (Allocate(placed.target.buffer),) if scope in ("local", "warp") else ()
    needs_all_threads = bool(shuffles) or scope in ("shared", "warp")
    if not placed.stage.definition.reduction:
        return allocation + nest.elementwise(
            value if reads_only_copies else zero_outside(placed, value)
        ), needs_all_threads
    across = ThreadReduction(placed.stage, separate_reduction(value)[0], axes)
    code = nest.reduction(value, across, to_every_thread=scope == "local")
    if not nest.accumulates_in_target(value):
        code = allocation + code
    return (*across.allocations, *code), needs_all_threads or across.is_needed


class _Nest:
    def __init__(self, placed: PlacedStage, shuffles: Body, insertions: Insertions, reads_only_copies: bool) -> None:
        self._placed = placed
        self._indices = placed.indices
        self._target = placed.target
        self._shuffles = shuffles
        self._insertions = insertions
        self._reads_only_copies = reads_only_copies

    def accumulates_in_target(self, value: Expr) -> bool:
        """Return whether the result is one local variable, with nothing to do once it is reduced."""
        return (
            self._target.buffer.scope == "local"
            and not self._target.buffer.shape
            and isinstance(value, Reduce)
            and not self._placed.stage.write_back_at
            and all(loop.is_reduction for loop in self._placed.serial_loops)
        )

    def elementwise(self, value: Expr) -> Body:
        indices = self._indices
        serial = self._placed.serial_loops
        if not self._placed.stage.write_back_at:
            store = store_to(self._target, value, indices.lowered_loops)
            return self._innermost(indices.top, serial, store, insertion_key=None)
        outer, tile = self.divide_at_write_back()
        tile, kept = self._registers(f"{self._placed.stage.name}_local", value, tile)
        guard = self._may_guard_outside(tile)
        place = indices.inside(indices.top, outer, guard=guard)
        body = (
            Allocate(kept.buffer),
            *self._innermost(place, tile, store_to(kept, value), into_registers=True),
            *indices.nest(place, tile, (store_to(self._target, kept),)),
        )
        return indices.nest(indices.top, outer, body, guard=guard, insertions=self._insertions, insertion_key=None)

    def reduction(self, value: Expr, across: ThreadReduction, to_every_thread: bool) -> Body:
        indices = self._indices
        stage = self._placed.stage
        target = self._target
        reduction, finish = separate_reduction(value)
        outer, inner = self.divide_at_write_back()
        tile = spatial_loops(inner)  # these loops' results are in progress together
        guard = self._may_guard_outside(inner) and not across.is_needed and not self.accumulates_in_target(value)
        place = indices.inside(indices.top, outer, guard=guard)

        is_plain_output = not self._placed.storage and not stage.write_back_at and reduction.dtype is target.dtype
        body: Body
        in_registers = not (tile and is_plain_output and not across.is_needed)
        if self.accumulates_in_target(value):
            total = target
            body = (Allocate(target.buffer, reduction.identity),)
        elif in_registers:
            tile, total = self._registers(
                f"{stage.name}_local" if stage.write_back_at else f"{name_prefix(stage)}acc", reduction, tile
            )
            inner = [next((new for new in tile if new.name == loop.name), loop) for loop in inner]
            clear = indices.nest(place, tile, (store_to(total, reduction.identity),), guard=False)
            body = (Allocate(total.buffer), *clear) if tile else (Allocate(total.buffer, reduction.identity),)
        else:
            total = target
            body = indices.nest(place, tile, (store_to(target, reduction.identity),))

        update = store_to(total, reduction.combine(total, reduction.source))
        body += self._innermost(place, inner, update, into_registers=in_registers)
        write_back: Body = () if finish(total) == target else (store_to(target, finish(total)),)
        if across.is_needed:
            after = indices.ignoring(indices.inside(place, tile, guard=False), reduce_guards=True)
            write_back = indices.nest(after, (), write_back)
            if not to_every_thread:
                write_back = (If(across.is_leader, write_back),)
            write_back = across.combine(total, to_every_thread) + write_back
        if write_back:
            body += indices.nest(place, tile, write_back, guard=not across.is_needed)
        return indices.nest(indices.top, outer, body, guard=guard, insertions=self._insertions, insertion_key=None)

    def _innermost(
        self,
        place: Place,
        loops: Sequence[Loop],
        store: Store,
        *,
        insertion_key: str | None = "",
        into_registers: bool = False,
    ) -> Body:
        indices = self._indices
        if into_registers and self._reads_only_copies:
            place = indices.ignoring(place, reduce_guards=False)  # the write-back drops what lies outside
        body: Body = (store,)
        if self._shuffles:
            body = (*self._shuffles, *indices.nest(indices.inside(place, loops, guard=False), (), body))
        return indices.nest(
            place, loops, body, guard=not self._shuffles, insertions=self._insertions, insertion_key=insertion_key
        )

    def _may_guard_outside(self, inner: Sequence[Loop]) -> bool:
        return not self._shuffles and not any(loop.name in self._insertions.by_all_threads for loop in inner)

    def divide_at_write_back(self) -> tuple[list[Loop], list[Loop]]:
        """Return the serial loops outside the point where results are complete, and those inside it."""
        stage = self._placed.stage
        serial = self._placed.serial_loops
        depth = self._placed.write_back_depth
        if unfinished := [loop.name for loop in serial[:depth] if loop.is_reduction]:
            raise ScheduleError(
                f"cache_write of {stage.name} at {stage.write_back_at!r} would write back before reduce loop "
                f"{unfinished[0]!r} is done. Choose a loop outside it."
            )
        return serial[:depth], serial[depth:]

    def _registers(self, name: str, like: Expr, tile: list[Loop]) -> tuple[list[Loop], Load]:
        """Return the loops of `tile` unrolled, and the element of a local array that each iteration uses."""
        if unknown := [loop.name for loop in tile if not is_constant(loop.extent)]:
            raise ScheduleError(
                f"Each thread of {self._placed.stage.name} would keep a result for every iteration of loop "
                f"{unknown[0]!r}, whose extent is not a constant. Move that loop further out."
            )
        shape = tuple(loop.extent for loop in tile)
        element = Load(local_buffer(name, like, shape), tuple(self._indices.loop_vars[loop.name] for loop in tile))
        return [unrolled(loop, math.prod(shape)) for loop in tile], element
