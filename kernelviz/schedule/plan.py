"""A plan: each stage's loops, how they came from the algorithm's axes, and where the stage is computed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

from kernelviz.errors import ScheduleError, suggest
from kernelviz.hardware.attributes import LaunchAttributes
from kernelviz.ir.algorithm import Algorithm, definition_of
from kernelviz.ir.expr import Buffer, Definition, Expr, Extent, Size, loads, substitute
from kernelviz.ir.extents import ceil_div, is_constant, product
from kernelviz.lang.python_text import literal

# The extent of an attached stage's loops is what its readers need, which only lowering knows.
AS_NEEDED = Size.named("needed")

CacheScope = Literal["shared", "local", "warp"]


@dataclass(frozen=True)
class Loop:
    """One loop of a stage, with what the steps have made of it."""

    name: str
    extent: Extent
    is_reduction: bool
    binding: str | None = None
    unroll: int | None = None  # the number of copies of its body, or 0 for all iterations
    is_vector: bool = False
    tensor_core: str | None = None  # "mma" or "wmma", on the three loops that a warp runs at once

    @property
    def state(self) -> str:
        """What a step has already done to the loop, such as "vectorized", or "" if nothing."""
        if self.binding:
            return f"bound to {self.binding}"
        if self.is_vector or self.tensor_core:
            return "vectorized" if self.is_vector else "tensorized"
        return "" if self.unroll is None else "marked for unrolling"


@dataclass(frozen=True)
class Split:
    """The relation between a loop and the parts that it was split into, outermost first."""

    whole: Loop
    parts: tuple[Loop, ...]
    factors: tuple[int | None, ...]

    @classmethod
    def of(cls, whole: Loop, factors: tuple[int | None, ...]) -> Split:
        rest = ceil_div(whole.extent, product(factor for factor in factors if factor))
        parts = (Loop(f"{whole.name}_{n}", factor or rest, whole.is_reduction) for n, factor in enumerate(factors))
        return cls(whole, tuple(parts), factors)

    @property
    def old_loops(self) -> tuple[Loop, ...]:
        return (self.whole,)

    @property
    def new_loops(self) -> tuple[Loop, ...]:
        return self.parts

    def check_covers(self, name: str) -> None:
        """Raise ScheduleError if the factors multiply to less than the extent of the loop called `name`."""
        if None in self.factors:
            return
        given = product(self.factors)
        if not is_constant(self.whole.extent) or given < self.whole.extent:
            iterations = f"the {self.whole.extent}" if is_constant(self.whole.extent) else "an unknown number of"
            raise ScheduleError(
                f"The factors {list(self.factors)} cover {given} of {iterations} iterations of loop {name!r}. "
                "Raise one, or put None for one and it is worked out."
            )


@dataclass(frozen=True)
class Fuse:
    """The relation between some loops, outermost first, and the loop that they were fused into."""

    parts: tuple[Loop, ...]
    whole: Loop

    @classmethod
    def of(cls, parts: tuple[Loop, ...]) -> Fuse:
        name = "_".join(loop.name for loop in parts)
        return cls(parts, Loop(name, product(loop.extent for loop in parts), parts[0].is_reduction))

    @property
    def old_loops(self) -> tuple[Loop, ...]:
        return self.parts

    @property
    def new_loops(self) -> tuple[Loop, ...]:
        return (self.whole,)


Relation: TypeAlias = Split | Fuse


@dataclass(frozen=True)
class Attachment:
    """The place where a stage is computed: under a loop of the stage that computes `parent`."""

    parent: Buffer
    loop: str


@dataclass(frozen=True)
class Cache:
    """The options of `cache_read`."""

    scope: CacheScope
    pad: int = 0
    vector: int = 1
    order: tuple[int, ...] | None = None
    prefetch: bool = False
    double_buffer: bool = False
    stages: int = 1  # above 1, a cp.async pipeline


def root_loops(definition: Definition) -> tuple[Loop, ...]:
    """Return a loop for each spatial axis and each reduce axis of a definition."""
    return tuple(Loop(axis.var.name, axis.extent, axis not in definition.axes) for axis in definition.all_axes)


def spatial_loops(loops: Sequence[Loop]) -> list[Loop]:
    return [loop for loop in loops if not loop.is_reduction]


def reduce_loops(loops: Sequence[Loop]) -> list[Loop]:
    return [loop for loop in loops if loop.is_reduction]


@dataclass(frozen=True, eq=False)
class Stage:
    """The loop nest that computes one tensor. One that is not attached is a `__global__` function."""

    output: Buffer
    definition: Definition  # as caching, inlining and rfactor have rewritten it
    roots: tuple[Loop, ...]  # the loops before any split or fuse
    loops: tuple[Loop, ...]  # outermost first
    relations: tuple[Relation, ...] = ()  # oldest first
    attachment: Attachment | None = None
    cache: Cache | None = None  # set if the stage is a cached copy, whose only root loop is "fetch"
    write_back_at: str | None = None  # the loop of its `cache_write`
    inherited: tuple[Loop, ...] = ()  # the spatial loops that rfactor copied from its reader, as they were then

    @classmethod
    def unscheduled(cls, output: Buffer) -> Stage:
        definition = definition_of(output)
        loops = root_loops(definition)
        return cls(output, definition, loops, loops)

    @property
    def name(self) -> str:
        return self.output.name

    @property
    def is_left_to_lowering(self) -> bool:
        """Whether this is a cached copy whose fetch loop the user has not scheduled."""
        return bool(self.cache) and self.loops == self.roots

    @cached_property
    def reads(self) -> list[Buffer]:
        """The tensors that the stage's formula reads."""
        return list(dict.fromkeys(load.buffer for load in loads(self.definition.body)))

    def position(self, loop: str) -> int:
        return [other.name for other in self.loops].index(loop)

    def loop(self, name: str) -> Loop:
        return self.loops[self.position(name)]

    def formula_at(self, indices: Sequence[Expr]) -> Expr:
        """Return the formula of the element at these indices."""
        values = {axis.var: index for axis, index in zip(self.definition.axes, indices, strict=True)}
        return substitute(self.definition.body, values)

    def with_loop(self, old: Loop, **changes: Any) -> Stage:
        """Return this stage with some fields of one loop changed."""
        return replace(self, loops=tuple(replace(old, **changes) if x.name == old.name else x for x in self.loops))

    def with_relation(self, relation: Relation) -> Stage:
        """Return this stage after a split or a fuse."""
        first = self.position(relation.old_loops[0].name)
        loops = self.loops[:first] + relation.new_loops + self.loops[first + len(relation.old_loops) :]
        return replace(self, loops=loops, relations=(*self.relations, relation))

    def resized(self, extents: Sequence[Extent]) -> Stage:
        """Return this stage with the same splits and fuses, on spatial root loops that have these extents."""
        given = iter(extents)
        roots = tuple(root if root.is_reduction else replace(root, extent=next(given)) for root in self.roots)
        known = {loop.name: loop for loop in roots}
        relations: list[Relation] = []
        for old in self.relations:
            if isinstance(old, Split):
                relations.append(Split.of(known[old.whole.name], old.factors))
            else:
                relations.append(Fuse.of(tuple(known[part.name] for part in old.parts)))
            known.update({loop.name: loop for loop in (relations[-1].whole, *relations[-1].parts)})
        loops = tuple(replace(loop, extent=known[loop.name].extent) for loop in self.loops)
        return replace(self, roots=roots, loops=loops, relations=tuple(relations))


@dataclass(frozen=True)
class Step:
    """A call of a `Schedule` method, with its arguments checked and normalised. It prints as that call."""

    method: str
    args: tuple[Any, ...]
    options: tuple[tuple[str, Any], ...] = ()

    def __str__(self) -> str:
        args = self.args
        if self.method == "split" and len(args[1]) == 2 and args[1][0] is None:
            args = (args[0], args[1][1])
        parts = [*map(literal, args), *(f"{name}={literal(value)}" for name, value in self.options)]
        return f"{self.method}({', '.join(parts)})"


@dataclass(frozen=True, eq=False)
class Plan:
    """An algorithm, the steps that have been applied to it, and the stages that result."""

    algorithm: Algorithm
    stages: tuple[Stage, ...]  # producers before their readers
    thread_range: tuple[int, int] | None = None
    attributes: Mapping[str, LaunchAttributes] = field(default_factory=dict)  # by the name of a launch's stage
    steps: tuple[Step, ...] = ()

    @classmethod
    def unscheduled(cls, algorithm: Algorithm) -> Plan:
        return cls(algorithm, tuple(map(Stage.unscheduled, algorithm.computed)))

    def loop_name(self, stage: Stage, name: str) -> str:
        """Return the name that users give a loop: "i" in the last output, and "B.i" in any other stage B."""
        return name if stage.output is self.algorithm.outputs[-1] else f"{stage.name}.{name}"

    def full_name(self, name: str) -> str:
        """Return the spelling that `Schedule.loops` has for the loop that a user called `name`."""
        stage, loop = self.find(name)
        return self.loop_name(stage, loop.name)

    @property
    def launched_stages(self) -> list[Stage]:
        """The stages that are not attached to another, each of which becomes a kernel launch."""
        return [stage for stage in self.stages if not stage.attachment]

    @property
    def loops(self) -> dict[str, tuple[Stage, Loop]]:
        return {self.loop_name(stage, loop.name): (stage, loop) for stage in self.stages for loop in stage.loops}

    @property
    def tensors(self) -> dict[str, Buffer]:
        return {buffer.name: buffer for buffer in (*self.algorithm.inputs, *(stage.output for stage in self.stages))}

    def stage_of(self, buffer: Buffer) -> Stage | None:
        return next((stage for stage in self.stages if stage.output is buffer), None)

    def ancestors(self, stage: Stage) -> Iterator[tuple[Stage, str]]:
        """Yield the stage and the loop that `stage` is attached to, then that stage's attachment, and so on."""
        while stage.attachment and (parent := self.stage_of(stage.attachment.parent)):
            yield parent, stage.attachment.loop
            stage = parent

    def root_of(self, stage: Stage) -> Stage:
        """Return the launched stage that `stage` is computed inside, which may be `stage` itself."""
        return [stage, *(parent for parent, _ in self.ancestors(stage))][-1]

    def attached_to(self, parent: Stage) -> list[Stage]:
        return [stage for stage in self.stages if stage.attachment and stage.attachment.parent is parent.output]

    def attached_at(self, parent: Stage, loop: Loop) -> list[Stage]:
        """Return the stages that are computed directly under one loop of `parent`."""
        return [stage for stage in self.attached_to(parent) if stage.attachment and stage.attachment.loop == loop.name]

    def find(self, name: object) -> tuple[Stage, Loop]:
        """Return the stage and the loop that a user called `name`. Raise ScheduleError if there is none."""
        if not isinstance(name, str):
            raise ScheduleError(
                f"A loop is given by its name, not as {name!r}. The loops are: {', '.join(self.loops)}."
            )
        for stage in self.stages:
            for loop in stage.loops:
                if self._is_name_of(name, stage, loop):
                    return stage, loop
        raise ScheduleError(self._why_unknown(name))

    def find_tensor(self, name: str) -> Buffer:
        if buffer := self.tensors.get(name) or self.tensors.get(name.strip()):
            return buffer
        if any(buffer.name == name for buffer in self.algorithm.computed):
            raise ScheduleError(f"{name} was inlined, so it is no longer a tensor of its own.")
        raise ScheduleError(f"Unknown tensor {name!r}. {suggest(name, self.tensors, 'tensors')}")

    def with_stage(self, stage: Stage) -> Plan:
        """Return this plan with `stage` in place of the stage that has the same output."""
        stages = tuple(stage if old.output is stage.output else old for old in self.stages)
        return Plan(self.algorithm, stages, self.thread_range, self.attributes, self.steps)

    def _is_name_of(self, name: str, stage: Stage, loop: Loop) -> bool:
        name = name.strip()
        return name.endswith(loop.name) and name in (
            f"{stage.name}.{loop.name}".strip(),
            self.loop_name(stage, loop.name),
        )

    def _why_unknown(self, name: str) -> str:
        listing = f"The loops are: {', '.join(self.loops)}."
        for stage in self.stages:
            for relation in stage.relations:
                if isinstance(relation, Split) and self._is_name_of(name, stage, relation.whole):
                    return f"Loop {name!r} was split into {', '.join(p.name for p in relation.parts)}. {listing}"
                if isinstance(relation, Fuse) and any(self._is_name_of(name, stage, part) for part in relation.parts):
                    return f"Loop {name!r} was fused into {relation.whole.name}. {listing}"
        return f"Unknown loop {name!r}. {suggest(name, self.loops, 'loops')}"
