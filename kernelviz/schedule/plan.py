"""A plan: each stage's loops, and how they came from the algorithm's axes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TypeAlias

from kernelviz.errors import ScheduleError, suggest
from kernelviz.ir.algorithm import Algorithm, definition_of
from kernelviz.ir.expr import Axis, Buffer, Definition


@dataclass(frozen=True)
class Loop:
    name: str
    extent: int
    is_reduction: bool
    binding: str | None = None
    unroll: int | None = None  # 0 unrolls it whole


@dataclass(frozen=True)
class Split:
    whole: Loop
    parts: tuple[Loop, ...]


@dataclass(frozen=True)
class Fuse:
    parts: tuple[Loop, ...]
    whole: Loop


Relation: TypeAlias = Split | Fuse


@dataclass(frozen=True, eq=False)
class Stage:
    """The loop nest that computes one tensor."""

    output: Buffer
    loops: tuple[Loop, ...]  # outermost first
    relations: tuple[Relation, ...] = ()  # oldest first

    @classmethod
    def unscheduled(cls, output: Buffer) -> Stage:
        stage = cls(output, ())
        spatial = stage.definition.axes
        return cls(output, tuple(Loop(a.var.name, a.extent, a not in spatial) for a in stage.axes))

    @property
    def name(self) -> str:
        return self.output.name

    @property
    def definition(self) -> Definition:
        return definition_of(self.output)

    @property
    def axes(self) -> tuple[Axis, ...]:
        """The algorithm's axes: spatial, then reduce."""
        reduction = self.definition.reduction
        return self.definition.axes + (reduction.axes if reduction else ())

    def with_loop(self, old: Loop, new: Loop) -> Stage:
        return replace(self, loops=tuple(new if loop == old else loop for loop in self.loops))


@dataclass(frozen=True, eq=False)
class Plan:
    algorithm: Algorithm
    stages: tuple[Stage, ...]  # in the order that they run

    @classmethod
    def unscheduled(cls, algorithm: Algorithm) -> Plan:
        return cls(algorithm, tuple(map(Stage.unscheduled, algorithm.computed)))

    def loop_name(self, stage: Stage, name: str) -> str:
        """What users call a loop: a bare name for the last output's, "stage.loop" for any other."""
        return name if stage.output is self.algorithm.outputs[-1] else f"{stage.name}.{name}"

    @property
    def loops(self) -> dict[str, tuple[Stage, Loop]]:
        return {self.loop_name(stage, loop.name): (stage, loop) for stage in self.stages for loop in stage.loops}

    def find(self, name: object) -> tuple[Stage, Loop]:
        if not isinstance(name, str):
            raise ScheduleError(
                f"A loop is given by its name, not as {name!r}. The loops are: {', '.join(self.loops)}."
            )
        for stage in self.stages:
            for loop in stage.loops:
                if self._names(name, stage, loop):
                    return stage, loop
        raise ScheduleError(self._why_unknown(name))

    def with_stage(self, stage: Stage) -> Plan:
        return replace(self, stages=tuple(stage if old.output is stage.output else old for old in self.stages))

    def _names(self, name: str, stage: Stage, loop: Loop) -> bool:
        return name.strip() in (f"{stage.name}.{loop.name}".strip(), self.loop_name(stage, loop.name))

    def _why_unknown(self, name: str) -> str:
        listing = f"The loops are: {', '.join(self.loops)}."
        for stage in self.stages:
            for relation in stage.relations:
                if isinstance(relation, Split) and self._names(name, stage, relation.whole):
                    return f"Loop {name!r} was split into {', '.join(p.name for p in relation.parts)}. {listing}"
                if isinstance(relation, Fuse) and any(self._names(name, stage, part) for part in relation.parts):
                    return f"Loop {name!r} was fused into {relation.whole.name}. {listing}"
        return f"Unknown loop {name!r}. {suggest(name, self.loops, 'loops')}"
