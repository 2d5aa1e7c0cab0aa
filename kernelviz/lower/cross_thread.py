"""Combine a reduction across the threads of a block: shuffles within a warp, shared memory between warps."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

from kernelviz.hardware.warp import FULL_MASK, WARP_SIZE, ShuffleMode
from kernelviz.ir.dtypes import INDEX, UINT32
from kernelviz.ir.expr import Buffer, Const, Expr, Interval, Load, Reduce, Select, Shuffle, Var, all_of, op
from kernelviz.ir.stmt import Allocate, Body, Comment, For, If, Stmt, Store
from kernelviz.lower.indices import name_prefix, store_to
from kernelviz.lower.threads import LaunchAxes
from kernelviz.schedule.plan import Stage

_WHAT_A_STEP_DOES = {"down": "every step halves the lanes that matter", "xor": "every lane ends with the result"}


@dataclass(frozen=True)
class _ReductionGroups:
    """The threads that combine, for one run of adjacent reduce axes.

    A thread's number in its block is (`outer` * `members` + `position`) * `stride` + `inner`.
    Those with the same `outer` and `inner` form a group.
    """

    inner: Expr
    position: Expr
    outer: Expr
    stride: int
    members: int
    count: int  # the number of values that `outer` takes

    @property
    def span(self) -> int:
        return self.stride * self.members

    @property
    def is_aligned(self) -> bool:
        """Whether groups tile the warps exactly, so that no shuffle needs a guard."""
        return WARP_SIZE % self.stride == 0 and (WARP_SIZE % self.span == 0 or self.span % WARP_SIZE == 0)

    @property
    def starts_on_warp(self) -> bool:
        """Whether each group's first member in each warp sits in the first `stride` lanes."""
        return WARP_SIZE % self.stride == 0 and (self.count == 1 or self.span % WARP_SIZE == 0)

    @property
    def partials(self) -> int:
        """The most warps that one group touches."""
        if self.stride >= WARP_SIZE:
            return self.members
        firsts = (outer * self.span + inner for outer in range(self.count) for inner in range(self.stride))
        return max((first % WARP_SIZE + self.span - self.stride) // WARP_SIZE + 1 for first in firsts)


class ThreadReduction:
    """Builds the code that leaves each group's result with its leader, at position 0, or with all its threads."""

    def __init__(self, stage: Stage, reduction: Reduce, axes: LaunchAxes) -> None:
        self._reduction = reduction
        self._axes = axes
        self._thread = axes.number(axes.thread_axes)
        self._lane = axes.lane
        reducing = {loop.binding for loop in stage.loops if loop.is_reduction}
        self._other_axes = [axis for axis in axes.thread_axes if axis not in reducing]
        self._levels: list[_ReductionGroups] = []
        first = 0
        for is_reduction, run in itertools.groupby(axes.thread_axes, reducing.__contains__):
            last = first + len(list(run))
            if is_reduction:
                sides = axes.thread_axes[:first], axes.thread_axes[first:last], axes.thread_axes[last:]
                inner, position, outer = map(axes.number, sides)
                self._levels.append(_ReductionGroups(inner, position, outer, *map(axes.count, sides)))
            first = last
        self._name = name_prefix(stage)
        self._shared = {
            groups: Buffer(
                f"{self._name}partials", reduction.dtype, (groups.count, groups.partials, groups.stride), "shared"
            )
            for groups in self._levels
            if groups.partials > 1
        }
        self.allocations = [Allocate(buffer) for buffer in self._shared.values()]

    @property
    def is_needed(self) -> bool:
        return bool(self._levels)

    @property
    def is_leader(self) -> Expr:
        return all_of([op("==", groups.position, 0) for groups in self._levels])

    def combine(self, total: Load, to_every_thread: bool) -> Body:
        """Return the code that combines each thread's `total`. It may add to `allocations`."""
        body: list[Stmt] = []
        mask = self._axes.present_lanes
        # Exchanging in pairs, rather than passing down, leaves the result in every lane.
        is_butterfly = to_every_thread and not self._shared and all(groups.is_aligned for groups in self._levels)
        for groups in self._levels:
            body += self._within_warps(groups, total, mask, "xor" if is_butterfly else "down")
            if groups in self._shared:
                body += self._between_warps(groups, total)
        if to_every_thread and not is_butterfly:
            body += [Comment("Hand the result to every thread."), *self._broadcast(total, mask)]
        return tuple(body)

    def _broadcast(self, total: Load, mask: Expr) -> list[Stmt]:
        if not self._shared:
            leader: Expr = self._lane
            for groups in self._levels:
                leader = op("-", leader, op("*", groups.position, groups.stride))
            return [store_to(total, Shuffle("index", mask, total, leader, WARP_SIZE))]
        results = Buffer(f"{self._name}result", total.dtype, (self._axes.count(self._other_axes),), "shared")
        self.allocations.append(Allocate(results))
        own = (self._axes.number(self._other_axes),)
        return [
            If(self.is_leader, (Store(results, own, total),)),
            store_to(total, Load(results, own)),
        ]

    def _add(self, total: Load, value: Expr) -> Store:
        return store_to(total, self._reduction.combine(total, value))

    def _within_warps(self, groups: _ReductionGroups, total: Load, mask: Expr, mode: ShuffleMode) -> list[Stmt]:
        offsets = _halving_offsets(min(groups.members, -(-WARP_SIZE // groups.stride)))
        body: list[Stmt] = [Comment(f"Combine within each warp: {_WHAT_A_STEP_DOES[mode]}.")]
        other = Buffer(f"{self._name}other", total.dtype, (), "local")
        for offset in offsets:
            lanes = offset * groups.stride
            if groups.is_aligned:
                width = min(groups.span, WARP_SIZE) if self._axes.narrow_shuffles else WARP_SIZE
                body.append(self._add(total, Shuffle(mode, mask, total, Const(lanes), width)))
                continue
            # Every lane shuffles; only those whose partner is in their own group and warp use the value.
            shuffled = Shuffle("down", mask, total, Const(lanes), WARP_SIZE)
            body.append(Allocate(other, shuffled) if offset == offsets[0] else Store(other, (), shuffled))
            has_partner: list[Expr] = [op("<", groups.position, groups.members - offset)]
            if groups.partials > 1 and not groups.starts_on_warp:
                has_partner.append(op("<", self._lane, WARP_SIZE - lanes))
            body.append(If(all_of(has_partner), (self._add(total, Load(other, ())),)))
        return body if offsets else []

    def _between_warps(self, groups: _ReductionGroups, total: Load) -> list[Stmt]:
        def partial(slot: Expr) -> Load:
            return Load(self._shared[groups], (groups.outer, slot, groups.inner))

        first = op("+", op("*", groups.outer, groups.span), groups.inner)
        count: Expr = Const(groups.partials)
        if groups.stride >= WARP_SIZE:
            publish: Stmt = store_to(partial(groups.position), total)
        else:
            first_in_warp: Expr = op("<", self._lane, groups.stride) if groups.stride > 1 else op("==", self._lane, 0)
            slot = op("-", op("//", self._thread, WARP_SIZE), op("//", first, WARP_SIZE))
            if groups.starts_on_warp:
                slot = op("//", groups.position, WARP_SIZE // groups.stride)
            else:
                first_in_warp = op("or", first_in_warp, op("==", groups.position, 0))
                count = op("+", op("//", op("+", op("%", first, WARP_SIZE), groups.span - groups.stride), WARP_SIZE), 1)
            publish = If(first_in_warp, (store_to(partial(slot), total),))

        if groups.stride == 1 and groups.starts_on_warp and groups.partials > 2:
            own = Select(op("<", self._lane, count), partial(self._lane), self._reduction.identity)
            steps = [
                self._add(total, Shuffle("down", Const(FULL_MASK, UINT32), total, Const(offset), WARP_SIZE))
                for offset in _halving_offsets(groups.partials)
            ]
            gather = If(op("<", groups.position, WARP_SIZE), (store_to(total, own), *steps))
        else:
            part = Var("part", INDEX, Interval(1, groups.partials - 1))
            gather = If(op("==", groups.position, 0), (For(part, Const(1), count, (self._add(total, partial(part)),)),))
        return [Comment("Combine the warps' results through shared memory."), publish, gather]


def _halving_offsets(members: int) -> list[int]:
    return [2**power for power in reversed(range((members - 1).bit_length()))]
