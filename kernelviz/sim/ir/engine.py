"""The IR front end of the scheduler: it gives a lowered kernel its buffers, and makes its calls."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from kernelviz.ir.expr import Buffer, Call, LaunchIndex, Shuffle
from kernelviz.ir.stmt import (
    Barrier,
    Function,
    Jump,
    Stmt,
    Store,
    VectorStore,
    nested,
    nodes,
    statements,
)
from kernelviz.sim.flow.groups import Frame, Group
from kernelviz.sim.flow.scheduler import Scheduler
from kernelviz.sim.flow.undefined_branches import Controlled
from kernelviz.sim.ir.blocks import Callee, IrRoutine
from kernelviz.sim.ir.loop_probe import IrLoopProbe
from kernelviz.sim.ir.steps import count_steps
from kernelviz.sim.machine.machine import Machine
from kernelviz.sim.machine.memory import SharedBuffer


class IrEngine(Scheduler[IrRoutine]):
    """Runs one lowered kernel. `arguments` has its scalars, and a `GlobalBuffer` for each of its arrays, by name."""

    first_probe_steps = 2_000
    probe_share = 1 / 4

    def __init__(
        self, function: Function, line_of: Mapping[Stmt, int], machine: Machine, arguments: Mapping[str, Any]
    ) -> None:
        super().__init__(machine)
        # A script's loops may depend on its data, so its work is known only once it has run.
        self.steps = None if function.is_script else count_steps(function.body)
        self.shared_bytes = function.shared_bytes
        self.local_bytes = sum(buffer.nbytes for buffer in function.allocations("local"))
        self._line_of = line_of
        self._arguments = arguments
        self._shared = function.allocations("shared")
        self._buffers: dict[Buffer, Any] = {}
        self._owners: dict[Buffer, Any] = {}
        self._kernel = IrRoutine(function, 0, line_of, self, self._buffers, self._owners, {})
        self._routines: dict[Callee, IrRoutine] = {}

    def start_batch(self, group: Group[IrRoutine]) -> None:
        batch = self.machine.batch
        self._buffers.clear()
        for buffer in self._kernel.function.parameters:
            self._buffers[buffer] = self._arguments[buffer.name]
        for buffer in self._shared:
            self._buffers[buffer] = SharedBuffer(buffer.name, buffer.dtype.numpy, (buffer.size,), buffer.nbytes, batch)
        self._templates: dict[IrRoutine, list[Any]] = {}
        scalars = [self._arguments[var.name] for var in self._kernel.function.scalars]
        self.enter(group, self._kernel, self._registers(self._kernel), scalars, 0)

    def call(self, group: Group[IrRoutine], frame: Frame[IrRoutine]) -> list[Group[IrRoutine]]:
        call = frame.block.call
        assert call
        routine = self._routine(call.callee)
        arguments = [frame.registers[slot] for slot in call.arguments]
        self.enter(group, routine, self._registers(routine), arguments, group.line)
        return [group]

    def controlled_by(self, group: Group[IrRoutine]) -> Controlled:
        frame = group.frames[-1]
        stmt, join = frame.routine.branches[frame.block.number]
        inside = statements(nested(stmt))
        assigned = {frame.routine.array(inner.buffer) for inner in inside if isinstance(inner, Store | VectorStore)}
        has_effects = (
            any(buffer.scope != "local" for buffer in assigned)
            or any(isinstance(inner, Barrier | Jump) for inner in inside)
            or any(isinstance(n, Shuffle) or (isinstance(n, Call) and not n.what.is_pure) for n in nodes(nested(stmt)))
        )
        return Controlled(join.number, has_effects, [self._buffers[key] for key in assigned & self._buffers.keys()])

    def closing_brace(self, routine: IrRoutine, barrier_line: int) -> int:
        return routine.closing_brace

    def start_probe(self, group: Group[IrRoutine]) -> IrLoopProbe:
        return IrLoopProbe([group, *self.others], self._buffers)

    def _routine(self, callee: Callee) -> IrRoutine:
        if callee not in self._routines:
            function = next(function for function in self._kernel.function.routines if function.name == callee.name)
            arrays = dict(zip(function.parameters, callee.arrays, strict=True))
            number = len(self._routines) + 1
            self._routines[callee] = IrRoutine(
                function, number, self._line_of, self, self._buffers, self._owners, arrays
            )
        return self._routines[callee]

    def _registers(self, routine: IrRoutine) -> list[Any]:
        """Return new registers for a call of `routine`, with `threadIdx` and `blockIdx` set."""
        if routine not in self._templates:
            axes = self.machine.batch.axes
            self._templates[routine] = [
                axes[name.name].astype(name.dtype.numpy) if isinstance(name, LaunchIndex) else None
                for name in routine.names
            ]
        return list(self._templates[routine])
