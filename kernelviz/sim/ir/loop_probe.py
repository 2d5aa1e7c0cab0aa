"""Say what each value in a script's loop is computed from, so that `flow/endless.py` can prove that it cannot end."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from kernelviz.ir.expr import Buffer, Call, Load, Var, walk
from kernelviz.ir.stmt import (
    Allocate,
    Body,
    For,
    If,
    Jump,
    Let,
    Store,
    VectorLoad,
    VectorStore,
    While,
    expressions,
    nested,
)
from kernelviz.sim.flow.endless import CONTROL, LoopProbe
from kernelviz.sim.flow.groups import Group
from kernelviz.sim.ir.blocks import IrRoutine


class IrLoopProbe(LoopProbe[IrRoutine]):
    """A probe that names each value by its `Var` or its `Buffer`, and the ending of each loop by its statement.

    Only the loops that it sees repeat count as control flow. So a test of a running sum inside one does not hide that
    the loop cannot end.
    """

    def __init__(self, groups: Sequence[Group[IrRoutine]], buffers: Mapping[Buffer, Any]) -> None:
        super().__init__(groups, buffers)
        self._names: dict[IrRoutine, list[Hashable]] = {}

    def _run_steps(self, group: Group[IrRoutine]) -> None:
        frame = group.frames[-1]
        routine = frame.routine
        loop = routine.loops.get(frame.block.number)
        if loop and loop not in self._sources[CONTROL]:
            self._note(CONTROL, [loop])
            self._note_body(routine, (loop,), set(), ())
        for step in frame.block.steps:
            step(frame.registers, routine.scheduler)

    def _live_registers(self, routine: IrRoutine, block_number: int) -> Iterable[tuple[Hashable, int]]:
        if routine not in self._names:
            # A part of a vector or of a loop's range goes by the name of the whole, and a temporary always counts.
            wholes = (name[0] if isinstance(name, tuple) else name for name in routine.names)
            self._names[routine] = [name if isinstance(name, Var | Buffer) else CONTROL for name in wholes]
        return ((self._names[routine][slot], slot) for slot in routine.live_slots[block_number])

    def _note_body(
        self, routine: IrRoutine, body: Body, conditions: set[Hashable], loops: tuple[Hashable, ...]
    ) -> None:
        """Note the sources of all that `body` assigns. It runs inside `loops`, if the values in `conditions` let it."""
        for stmt in body:
            nodes = [node for expr in expressions(stmt) for node in walk(expr)]
            read = conditions | {node for node in nodes if isinstance(node, Var)}
            read |= {routine.array(node.buffer) for node in nodes if isinstance(node, Load)}
            calls = (node for node in nodes if isinstance(node, Call))
            updated = [
                routine.array(element.buffer) for call in calls for element in call.pointed_at("write", "update")
            ]
            self._signalling.update(updated)
            written: list[Hashable] = [*updated]
            match stmt:
                case Let(var=var):
                    written.append(var)
                case For(var=var):
                    written += [var, stmt]
                    read.add(var)
                case While():
                    written.append(stmt)
                case Store(buffer=buffer) | VectorStore(buffer=buffer) | Allocate(buffer=buffer):
                    written.append(routine.array(buffer))
                case VectorLoad():
                    written.append(stmt.target)
                    read.add(routine.array(stmt.buffer))
                case Jump():
                    written += loops
            for name in written:
                self._note(name, read)
            if isinstance(stmt, If):
                self._note_body(routine, nested(stmt), read, loops)
            elif isinstance(stmt, For | While):
                self._note_body(routine, stmt.body, read, (*loops, stmt))
