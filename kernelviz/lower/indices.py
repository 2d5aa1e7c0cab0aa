"""Recover the algorithm's axes from a stage's loops, with the guards that ragged splits need."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kernelviz.ir.bounds import Facts
from kernelviz.ir.dtypes import INDEX
from kernelviz.ir.expr import Const, Expr, Interval, LaunchIndex, Var, all_of, op, variables
from kernelviz.ir.linear import row_major
from kernelviz.ir.simplify import simplify
from kernelviz.ir.stmt import Body, For, If, Let
from kernelviz.schedule.plan import Fuse, Loop, Split, Stage


@dataclass(frozen=True)
class Place:
    """A point in a loop nest: the loops that enclose it, and what is already declared and checked there."""

    loops: frozenset[Var]
    declared: frozenset[Let] = frozenset()
    checked: frozenset[Expr] = frozenset()


class LoopIndices:
    """A variable for each loop of a stage, and a named index for each of the algorithm's axes."""

    def __init__(self, stage: Stage) -> None:
        self.loop_vars = {loop.name: _loop_variable(loop) for loop in stage.loops}
        self.top = Place(frozenset(self.loop_vars[x.name] for x in stage.loops if x.binding or x.extent == 1))
        self._needs = {var: frozenset([var]) for var in self.loop_vars.values()}
        self._reduce_vars = {self.loop_vars[loop.name] for loop in stage.loops if loop.is_reduction}
        self._lets: list[Let] = []
        self._guards: dict[Expr, frozenset[Var]] = {}

        values: dict[str, Expr] = dict(self.loop_vars)
        guarded = _loops_to_guard(stage)
        for relation in reversed(stage.relations):
            if isinstance(relation, Split):
                self._undo_split(relation, values, relation.whole.name in guarded)
            else:
                self._undo_fuse(relation, values)
        self.axis_values = {
            axis.var: op("+", self._named(axis.var.name, values[axis.var.name]), axis.start) for axis in stage.axes
        }
        self._sort_lets([axis.var.name for axis in stage.axes])

    def inside(self, place: Place, loops: Sequence[Loop], *, guard: bool = True) -> Place:
        """The place of the body in `nest(place, loops, body, guard=guard)`."""
        enclosing = place.loops | {self.loop_vars[loop.name] for loop in loops}
        declared = frozenset(let for let in self._lets if self._needs[let.var] <= enclosing)
        checked = frozenset(condition for condition, needs in self._guards.items() if needs <= enclosing)
        return Place(enclosing, declared, place.checked | checked if guard else place.checked)

    def after_reduction(self, place: Place) -> Place:
        """`place`, where the guards on reduce loops no longer matter."""
        spent = {condition for condition, needs in self._guards.items() if needs & self._reduce_vars}
        return replace(place, checked=place.checked | spent)

    def nest(self, place: Place, loops: Sequence[Loop], body: Body, *, guard: bool = True) -> Body:
        """`body` inside `loops`, with each index and guard as far out as it can go.

        With `guard=False` the guards are left to the body, so that every thread reaches its barriers and shuffles.
        """
        here = self.inside(place, (), guard=guard)
        if loops:
            loop, var = loops[0], self.loop_vars[loops[0].name]
            body = self.nest(replace(here, loops=here.loops | {var}), loops[1:], body, guard=guard)
            if var not in place.loops:
                body = (For(var, Const(0), Const(loop.extent), body, loop.unroll),)
        if conditions := [c for c in self._guards if c in here.checked - place.checked]:
            body = (If(all_of(sorted(conditions, key=self._declaration_order)), body),)
        return (*(let for let in self._lets if let in here.declared - place.declared), *body)

    def _sort_lets(self, axis_names: list[str]) -> None:
        """Declare the axes in the algorithm's order, each after the indices that it uses."""
        lets = {let.var: let for let in self._lets}
        ordered: dict[Let, None] = {}

        def declare(let: Let) -> None:
            for var in variables(let.value):
                if var in lets:
                    declare(lets[var])
            ordered[let] = None

        position = {name: number for number, name in enumerate(axis_names)}
        for let in sorted(self._lets, key=lambda let: position.get(let.var.name, len(position))):
            declare(let)
        self._lets = list(ordered)

    def _declaration_order(self, condition: Expr) -> int:
        used = variables(condition)
        return max((position for position, let in enumerate(self._lets) if let.var in used), default=-1)

    def _undo_split(self, split: Split, values: dict[str, Expr], needs_guard: bool) -> None:
        value = row_major(tuple(values[part.name] for part in split.parts), tuple(part.extent for part in split.parts))
        if needs_guard:
            value = self._named(split.whole.name, value)
            condition = op("<", value, split.whole.extent)
            self._guards[condition] = self._loops_behind(condition)
        values[split.whole.name] = value

    def _undo_fuse(self, fuse: Fuse, values: dict[str, Expr]) -> None:
        fused, stride = self._named(fuse.whole.name, values[fuse.whole.name]), fuse.whole.extent
        for position, part in enumerate(fuse.parts):
            stride //= part.extent
            quotient = op("//", fused, stride)
            # The outermost part does not wrap around, so that an overshoot reaches its guard.
            values[part.name] = op("%", quotient, part.extent) if position else quotient

    def _named(self, name: str, value: Expr) -> Expr:
        value = simplify(value)
        if isinstance(value, Const) or (type(value) is Var and value.name == name):
            return value
        var = Var(name, INDEX, Facts().bounds(value))
        self._needs[var] = self._loops_behind(value)
        self._lets.append(Let(var, value))
        return var

    def _loops_behind(self, expr: Expr) -> frozenset[Var]:
        return frozenset().union(*(self._needs[var] for var in variables(expr)))


def _loop_variable(loop: Loop) -> Var:
    bounds = Interval(0, loop.extent - 1)
    return LaunchIndex(loop.binding, INDEX, bounds) if loop.binding else Var(loop.name, INDEX, bounds)


def _loops_to_guard(stage: Stage) -> set[str]:
    """The loops whose split overshoots them, unless the guard of an earlier split catches that."""
    guarded: set[str] = set()
    caught: set[str] = set()
    for relation in stage.relations:
        whole, outermost = relation.whole.name, relation.parts[0].name
        if isinstance(relation, Fuse):
            if outermost in caught:
                caught.add(whole)
            continue
        if whole not in caught and math.prod(part.extent for part in relation.parts) > relation.whole.extent:
            guarded.add(whole)
        if whole in caught or whole in guarded:
            caught.add(outermost)
    return guarded
