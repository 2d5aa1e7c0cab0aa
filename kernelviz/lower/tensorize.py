"""Build the loop nest of a tensorized stage: its accumulators, its multiplications, and the stores of its results."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from kernelviz.errors import ScheduleError
from kernelviz.hardware.warp import FULL_MASK
from kernelviz.ir.calls import ClearFragment, MultiplyFragments, StoreFragment, SyncWarp
from kernelviz.ir.dtypes import UINT32
from kernelviz.ir.expr import (
    Buffer,
    Const,
    Expr,
    Load,
    Var,
    constant,
    loads,
    op,
    separate_reduction,
    substitute,
    variables,
)
from kernelviz.ir.extents import is_constant
from kernelviz.ir.stmt import Allocate, Body, Comment, For, Let
from kernelviz.lower.fragments import (
    FragmentArray,
    Operand,
    Tiling,
    call,
    counter,
    extent_of,
    guarded,
    unrolled_loops,
    weighted_sum,
)
from kernelviz.lower.indices import Insertions, Place, store_to
from kernelviz.lower.placement import PlacedStage
from kernelviz.lower.threads import LaunchAxes
from kernelviz.lower.tile_access import is_in_bounds, is_past_the_end, keeps_tiles_whole, layout_of
from kernelviz.schedule.plan import Loop, spatial_loops
from kernelviz.schedule.tensor_cores import LANE_AXIS, factors_of, warp_tile

_MAX_ACCUMULATORS = 256
_MAX_UNROLLED_DEPTH = 8  # tiles
_SCRATCH_ROW = 20  # 16 results, and a pad that spreads eight rows over all the banks


class TensorizedNest:
    """Builds the nest so that no guard encloses a copy or cuts through a tile. Every lane reaches every call."""

    def __init__(
        self, placed: PlacedStage, value: Expr, insertions: Insertions, axes: LaunchAxes, reads_only_copies: bool
    ) -> None:
        self._placed = placed
        self._indices = placed.indices
        self._insertions = insertions
        self._axes = axes
        self._reads_only_copies = reads_only_copies
        self._tile = tile = warp_tile(placed.stage)
        self._m, self._n, self._k = (
            Tiling.of(self._var(loop), size) for loop, size in zip(tile[:3], tile.instruction.shape, strict=True)
        )
        self._reduction, self._finish = separate_reduction(value)
        self._guards = self._indices.expanded_guards(on_reduce_loops=False)

    def code(self, outer: Sequence[Loop], inner: Sequence[Loop]) -> Body:
        """Return the nest. `outer` are the serial loops outside the point where results are complete."""
        indices = self._indices
        insertions = self._insertions
        outer = [loop for loop in outer if not loop.tensor_core]
        inner = [loop for loop in inner if not loop.tensor_core]
        totals = self._accumulators(spatial_loops(inner))
        repeats: list[Var] = []
        while inner and not inner[-1].is_reduction and inner[-1].name not in insertions.code:
            repeats.insert(0, self._var(inner.pop()))
        inner = [loop if loop.is_reduction else replace(loop, unroll=0, is_vector=False) for loop in inner]
        place = indices.inside(indices.top, outer, guard=False)
        scratch, write_back = self._write_back(totals, place)
        body = (
            totals.declaration(),
            *self._clear(totals),
            *indices.nest(place, inner, self._multiply(totals, repeats), guard=False, insertions=insertions),
            *write_back,
        )
        return *scratch, *indices.nest(indices.top, outer, body, guard=False, insertions=insertions, insertion_key=None)

    def _var(self, loop: Loop) -> Var:
        return self._indices.loop_vars[loop.name]

    def _accumulators(self, loops: Sequence[Loop]) -> FragmentArray:
        name = self._placed.stage.name
        fragment = self._tile.instruction.fragments[2]
        if unknown := [loop.name for loop in loops if not is_constant(loop.extent)]:
            raise ScheduleError(
                f"Each warp of {name} would keep fragments for every iteration of loop {unknown[0]!r}, whose extent "
                "is not a constant. Move that loop further out."
            )
        counters = (*map(self._var, loops), self._m.tile, self._n.tile)
        count = math.prod(map(extent_of, counters)) * fragment.per_lane
        if count > _MAX_ACCUMULATORS:
            extents = " × ".join(f"{x.extent} on {x.name!r}" for x in (*loops, self._tile.m, self._tile.n))
            raise ScheduleError(
                f"Each lane would hold {count:,} results of {name} ({extents}, over 32 lanes), and a thread has 255 "
                "registers. Use smaller factors, and bind more loops to warps."
            )
        return FragmentArray(f"{name}_fragment", fragment, self._reduction.dtype, counters)

    def _clear(self, totals: FragmentArray) -> Body:
        if totals.fragment.family == "wmma":
            return unrolled_loops(totals.counters, (call(ClearFragment(totals.fragment), totals.element()),))
        part = counter("part", totals.fragment.registers)
        clear = store_to(totals.element(part), constant(0, totals.dtype))
        return unrolled_loops([*totals.counters, part], (clear,))

    def _multiply(self, totals: FragmentArray, repeats: Sequence[Var]) -> Body:
        m = self._m
        n = self._n
        k = self._k
        name = self._placed.stage.name
        order = -1 if self._tile.is_b_first else 1
        # Each factor as it is stored, and as the algorithm reads it.
        stored, written = (
            [self._indices.expanded(factor) for factor in factors_of(reduction, name)[::order]]
            for reduction in (self._reduction, separate_reduction(self._placed.value)[0])
        )
        unmet_guards = [
            [g for g in self._indices.expanded_guards(on_reduce_loops=True) if not self._is_zero_outside(g, *pair)]
            for pair in zip(stored, written, strict=True)
        ]
        whole_tile_guards = list(
            dict.fromkeys(g for own in unmet_guards for g in own if keeps_tiles_whole(g, {k.var: k.size}))
        )
        operands = []
        for position, (side, other) in enumerate(((m, n), (n, m))):
            value = stored[position]
            fragment = self._tile.instruction.fragments[position]
            guards = [] if is_in_bounds(value) else [g for g in self._guards if other.var not in variables(g)]
            guards += [guard for guard in unmet_guards[position] if guard not in whole_tile_guards]
            read = next((load.buffer.name for load in loads(written[position])), fragment.role)
            operands.append(Operand(read.removesuffix("_shared"), fragment, value, guards, side, k, repeats))
        a, b = operands
        loading = (*a.load(self._axes.lane), *b.load(self._axes.lane))
        step = call(MultiplyFragments(self._tile.instruction), totals.element(), a.array.element(), b.array.element())
        step = replace(step, loops=(*m.var.loops, *n.var.loops, *k.var.loops))
        steps = unrolled_loops(
            [*repeats, m.tile, n.tile], guarded(list(dict.fromkeys(a.load_conditions + b.load_conditions)), (step,))
        )
        body = guarded([substitute(guard, {k.var: k.start}) for guard in whole_tile_guards], (*loading, *steps))
        if (depth := extent_of(k.tile)) > _MAX_UNROLLED_DEPTH:
            return (For(k.tile, Const(0), Const(depth), body),)
        return unrolled_loops([k.tile], body)

    def _is_zero_outside(self, guard: Expr, stored: Expr, written: Expr) -> bool:
        """Return whether a factor is in a shared copy that holds zeros wherever `guard` fails."""
        if not (self._reads_only_copies and isinstance(stored, Load) and isinstance(written, Load)):
            return False
        # A copy that is kept flat has zeros only past the tensor's last element.
        spanned = {self._m.var, self._n.var, self._k.var}
        is_flat = any(len(spanned.intersection(variables(index))) > 1 for index in stored.indices)
        return not is_flat and is_past_the_end(written, guard)

    def _write_back(self, totals: FragmentArray, place: Place) -> tuple[Body, Body]:
        """Return the allocation of any shared memory that storing the results needs, and the code."""
        m = self._m
        n = self._n
        lane = self._axes.lane
        fragment = totals.fragment
        place = replace(place, loops=place.loops | set(totals.counters))
        band = counter("band", 2)  # each band has eight rows
        if fragment.family == "mma":
            part = counter("part", 2)
            row = weighted_sum((band, 8), (op("//", lane, 4), 1))
            column = weighted_sum((op("%", lane, 4), 2), (part, 1))
            stores = self._stores(place, row, column, part, totals.element(weighted_sum((band, 2), (part, 1))))
            return (), unrolled_loops([*totals.counters, band], stores)

        target = self._indices.expanded(self._placed.target)
        sizes = {m.var: m.size, n.var: n.size}
        layout = layout_of(target, sizes, fragment.alignment)
        if self._finish(totals.element()) != totals.element():
            layout = "each result is worked on before it is stored"
        elif not all(keeps_tiles_whole(guard, sizes) for guard in self._guards):
            layout = "a tile can overhang the output"
        if not isinstance(layout, str):
            first, *guards = (substitute(x, {m.var: m.start, n.var: n.start}) for x in (target, *self._guards))
            store = call(StoreFragment(fragment, layout.along is n.var), first, totals.element(), Const(layout.stride))
            return (), unrolled_loops(totals.counters, guarded(guards, (store,)))

        warp_axes = [axis for axis in self._axes.thread_axes if axis != LANE_AXIS]
        shape = (self._axes.count(warp_axes), m.size, _SCRATCH_ROW)
        scratch = Buffer(f"{self._placed.stage.name}_tile", totals.dtype, shape, "shared")
        warp = self._axes.number(warp_axes)
        part = counter("part", 4)
        sync = call(SyncWarp(), Const(FULL_MASK, UINT32))
        row = weighted_sum((band, 8), (op("%", lane, 8), 1))
        column = weighted_sum((op("//", lane, 8), 4), (part, 1))
        corner = Load(scratch, (warp, Const(0), Const(0)))
        body = (
            call(StoreFragment(fragment), corner, totals.element(), Const(_SCRATCH_ROW)),
            sync,
            *unrolled_loops([band], self._stores(place, row, column, part, Load(scratch, (warp, row, column)))),
            sync,
        )
        note = Comment(f"WMMA hides which lane holds which result, so they go through shared memory: {layout}.")
        return (Allocate(scratch),), (note, *unrolled_loops(totals.counters, body))

    def _stores(self, place: Place, row: Expr, column: Expr, part: Var, total: Expr) -> Body:
        """Return one lane's guarded stores of adjacent results, which `part` counts."""
        indices = self._indices
        m = self._m
        n = self._n
        in_row = replace(place, loops=place.loops | {m.var})
        at_element = indices.inside(in_row, ())
        at_element = replace(at_element, loops=at_element.loops | {n.var})
        store = indices.nest(at_element, (), (store_to(self._placed.target, self._finish(total)),))
        run = For(part, Const(0), Const(extent_of(part)), (Let(n.var, n.at(column)), *store), is_vector=True)
        return Let(m.var, m.at(row)), *indices.nest(in_row, (), (run,))
