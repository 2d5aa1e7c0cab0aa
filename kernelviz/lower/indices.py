"""A stage's loop variables, named indices and guards, and the nests that they are placed in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from kernelviz.ir.bounds import Facts
from kernelviz.ir.dtypes import INDEX
from kernelviz.ir.expr import TRUE, Const, Expr, Interval, LaunchIndex, Load, LoopId, Var, all_of, substitute, variables
from kernelviz.ir.extents import as_expr, largest
from kernelviz.ir.simplify import simplify
from kernelviz.ir.stmt import Body, For, If, Let, Store
from kernelviz.schedule.plan import Loop, Stage
from kernelviz.schedule.relations import root_values


@dataclass(frozen=True)
class Place:
    """A point in a loop nest: the loops that enclose it, and what is already declared and checked there."""

    loops: frozenset[Var]
    declared: frozenset[Let] = frozenset()
    checked: frozenset[Expr] = frozenset()


@dataclass
class Insertions:
    """The code of attached stages, by the name of the serial loop whose body it starts. None is the nest's top."""

    code: dict[str | None, Body] = field(default_factory=dict)
    by_all_threads: set[str | None] = field(default_factory=set)  # the keys of the code that no guard may enclose
    before: dict[str, Body] = field(default_factory=dict)  # code that goes just before a loop


def is_serial(loop: Loop) -> bool:
    return not loop.binding and loop.extent != 1


def store_to(target: Load, value: Expr, loops: tuple[LoopId, ...] = ()) -> Store:
    """Return the statement that writes `value` to the element that `target` reads."""
    return Store(target.buffer, target.indices, value, loops)


def name_prefix(stage: Stage) -> str:
    """Return the prefix of an attached stage's variables, as in `total_k`, or in `A_row` for a copy of A."""
    if not stage.attachment:
        return ""
    return f"{stage.name.removesuffix(f'_{stage.cache.scope}') if stage.cache else stage.name}_"


def _origins(stage: Stage, scheduled: Stage) -> dict[str, tuple[LoopId, ...]]:
    """Return the schedule's loops that each loop of `stage` comes from, by the loop's name."""
    origins: dict[str, tuple[LoopId, ...]] = {loop.name: (LoopId(stage.name, loop.name),) for loop in scheduled.loops}
    for relation in stage.relations[len(scheduled.relations) :]:
        merged = tuple(origin for loop in relation.old_loops for origin in origins[loop.name])
        origins |= {loop.name: merged for loop in relation.new_loops}
    return origins


class LoopIndices:
    """A stage's loop variables, its named indices and its guards, each with the loops that it depends on.

    Attributes:
        loop_vars: The variable of each loop, by the loop's name.
        root_values: The value of each loop from before the splits and fuses, by its name.
        lowered_loops: The schedule's loops that lowering has replaced with its own.
        top: The place outside all of the stage's serial loops.
    """

    def __init__(self, stage: Stage, scheduled: Stage, launch_vars: Mapping[str, LaunchIndex]) -> None:
        """`scheduled` is the stage as the schedule left it, and `stage` adds lowering's own splits and fuses."""
        self._prefix = name_prefix(stage)
        self._is_copy = stage.cache is not None
        self._origins = _origins(stage, scheduled)
        kept = set() if scheduled.is_left_to_lowering else {loop.name for loop in stage.loops}
        self.lowered_loops = tuple(LoopId(stage.name, loop.name) for loop in scheduled.loops if loop.name not in kept)
        self.loop_vars = {
            loop.name: launch_vars[loop.binding]
            if loop.binding
            else Var(self._prefix + loop.name, INDEX, Interval(0, largest(loop.extent) - 1), self._origins[loop.name])
            for loop in stage.loops
        }
        self.top = Place(frozenset(self.loop_vars[loop.name] for loop in stage.loops if not is_serial(loop)))
        self._needs = {var: frozenset([var]) for var in self.loop_vars.values()}
        self._reduce_vars = {self.loop_vars[loop.name] for loop in stage.loops if loop.is_reduction}
        self._lets: list[Let] = []
        self._expansions: dict[Var, Expr] = {}
        self._guards: dict[Expr, frozenset[Var]] = {}

        def named(name: str, value: Expr) -> Expr:
            # Parts of a fetch that are fused and bound have a name that says less than the axis.
            return value if stage.cache and isinstance(value, LaunchIndex) else self.named(name, value)

        self.root_values, guards = root_values(stage.relations, self.loop_vars, named)
        for guard in guards:
            self.require(guard)

    def named(self, name: str, value: Expr) -> Expr:
        """Return a new variable that is declared with this value, or the value itself if it needs no name."""
        loops = self.lowered_loops if self._is_copy else self._origins.get(name, ())
        name = self._prefix + name
        value = simplify(value)
        if isinstance(value, Const) or (type(value) is Var and value.name == name):
            return value
        var = Var(name, INDEX, Facts().bounds(value), loops)
        self._needs[var] = self._loops_used_by(value)
        self._expansions[var] = substitute(value, self._expansions)
        self._lets.append(Let(var, value))
        return var

    def require(self, condition: Expr) -> None:
        """Add a guard."""
        if (condition := simplify(condition)) != TRUE:
            self._guards[condition] = self._loops_used_by(condition)

    def expanded(self, expr: Expr) -> Expr:
        """Return `expr` with each named index replaced by its value in terms of loop variables."""
        return simplify(substitute(expr, self._expansions))

    def expanded_guards(self, *, on_reduce_loops: bool) -> list[Expr]:
        """Return the guards on reduce loops, or else the others, in terms of loop variables."""
        return [guard for guard in map(self.expanded, self._guards_on(on_reduce_loops)) if guard != TRUE]

    def declare_in_order(self, names: Sequence[str]) -> None:
        """Declare these indices in this order, each after those that it uses."""
        lets = {let.var: let for let in self._lets}
        ordered: dict[Let, None] = {}

        def declare(let: Let) -> None:
            for var in variables(let.value):
                if var in lets:
                    declare(lets[var])
            ordered[let] = None

        position = {name: number for number, name in enumerate(names)}
        for let in sorted(self._lets, key=lambda let: position.get(let.var.name, len(position))):
            declare(let)
        self._lets = list(ordered)

    def inside(self, place: Place, loops: Sequence[Loop], *, guard: bool = True) -> Place:
        """Return the place of the body in `nest(place, loops, body, guard=guard)`."""
        enclosing = place.loops | {self.loop_vars[loop.name] for loop in loops}
        declared = frozenset(let for let in self._lets if self._needs[let.var] <= enclosing)
        checked = frozenset(condition for condition, needs in self._guards.items() if needs <= enclosing)
        return Place(enclosing, declared, place.checked | checked if guard else place.checked)

    def ignoring(self, place: Place, *, reduce_guards: bool) -> Place:
        """Return `place` with the guards on reduce loops, or else the others, counted as already checked."""
        return replace(place, checked=place.checked.union(self._guards_on(reduce_guards)))

    def nest(
        self,
        place: Place,
        loops: Sequence[Loop],
        body: Body,
        *,
        guard: bool = True,
        insertions: Insertions | None = None,
        insertion_key: str | None = "",
    ) -> Body:
        """Return `body` inside `loops`, with each named index and each guard as far out as it can go.

        With `guard=False` the guards are left to the body, so that every thread reaches its barriers and shuffles.
        `insertion_key` chooses the code in `insertions` that goes first.
        """
        insertions = insertions or Insertions()
        here = self.inside(place, (), guard=guard and not any(x.name in insertions.by_all_threads for x in loops))
        if loops:
            loop = loops[0]
            var = self.loop_vars[loop.name]
            inner = Place(here.loops | {var}, here.declared, here.checked)
            body = self.nest(inner, loops[1:], body, guard=guard, insertions=insertions, insertion_key=loop.name)
            before = insertions.before.get(loop.name, ())
            body = (*before, For(var, Const(0), as_expr(loop.extent), body, loop.unroll, loop.is_vector))
        inserted = insertions.code.get(insertion_key, ())
        if insertion_key not in insertions.by_all_threads:
            body = inserted + body  # inside the guards
            inserted = ()
        if conditions := [c for c in self._guards if c in here.checked and c not in place.checked]:
            body = (If(all_of(sorted(conditions, key=self._declaration_order)), body),)
        return (*(let for let in self._lets if let in here.declared and let not in place.declared), *inserted, *body)

    def _declaration_order(self, condition: Expr) -> int:
        used = variables(condition)
        return max((position for position, let in enumerate(self._lets) if let.var in used), default=-1)

    def _guards_on(self, on_reduce_loops: bool) -> list[Expr]:
        return [guard for guard, needs in self._guards.items() if bool(needs & self._reduce_vars) == on_reduce_loops]

    def _loops_used_by(self, expr: Expr) -> frozenset[Var]:
        """Return the variables of this stage's loops that `expr` depends on."""
        return frozenset().union(*(self._needs.get(var, ()) for var in variables(expr)))
