"""Calls and returns in one batch: each call's frame, registers and local variables."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kernelviz.cuda.launch import Launch
from kernelviz.errors import SimulationLimitError, SourceError
from kernelviz.sim.machine.lanes import Array
from kernelviz.sim.machine.local import LocalBuffer
from kernelviz.sim.machine.machine import StopLaunch
from kernelviz.sim.machine.memory import padding_bytes
from kernelviz.sim.machine.pace import ACCESS_STEPS
from kernelviz.sim.machine.poison import Cause
from kernelviz.sim.ptx import addresses, runtime
from kernelviz.sim.ptx.decoder import Routine
from kernelviz.sim.ptx.frame_layout import LocalVariable
from kernelviz.sim.ptx.groups import Frame, Group, line_of
from kernelviz.sim.ptx.image import Image
from kernelviz.sim.ptx.loop_probe import recurses_for_ever
from kernelviz.sim.ptx.semantics import S32, S64, TYPES
from kernelviz.sim.ptx.specials import SPECIAL_REGISTERS
from kernelviz.sim.ptx.steps import as_type
from kernelviz.sim.ptx.widened_steps import library_function

if TYPE_CHECKING:
    from kernelviz.sim.ptx.engine import PtxEngine

MAX_CALL_DEPTH = 2000

# A parameter's values by byte offset. Among a kernel's, a buffer stands for a pointer to it.
Fields = Mapping[int, Any]


class Calls:
    def __init__(self, engine: PtxEngine, image: Image, launch: Launch, first_range: int) -> None:
        self._engine = engine
        self._image = image
        self._launch = launch
        self._machine = engine.machine
        self._memory = engine.memory
        self._templates: dict[Routine, list[Any]] = {}
        self._frame_ranges: dict[tuple[Routine, int], int] = {}
        self.next_range = first_range

    def call(self, group: Group, frame: Frame) -> list[Group]:
        call = frame.block.call
        image = self._image
        assert call
        arguments = [frame.registers[slot] for slot in call.arguments]
        line = line_of(group)
        if isinstance(call.callee, str):
            if self._machine.widening and (function := library_function(self._machine.widening, call.callee)):
                result = function(*(argument[0] for argument in arguments))
            elif call.callee in image.module.functions:
                self.enter(group, self._engine.routine(call.callee), arguments, line)
                return [group]
            elif call.callee in runtime.FUNCTIONS:
                result = runtime.FUNCTIONS[call.callee](
                    self._machine, self._memory, group.mask, line, *(a[0] for a in arguments)
                )
            else:
                raise SourceError(self._engine.cannot_run(f"the function {call.callee}", line))
            for slot in call.results:
                frame.registers[slot] = {0: result}
            frame.block = frame.block.successors[0]
            return [group]

        pointer = self._machine.defined(as_type(frame.registers[call.callee], S64), group.mask, "calls through", line)
        names = {image.range_of[name]: name for name in image.module.functions}
        parts = []
        for number, _, threads in addresses.by_range(pointer, group.mask, self._machine.batch):
            if number not in names:
                text = "calls through a pointer that points to no function."
                self._machine.reporter.add("out-of-bounds", line, self._machine.batch.first_of(threads), text)
                raise StopLaunch
            parts.append((group.part(threads), names[number]))
        for part, name in parts:
            self.enter(part, self._engine.routine(name), arguments, line)
        return [part for part, _ in parts]

    def enter(self, group: Group, routine: Routine, arguments: Sequence[Fields], line: int) -> None:
        if len(group.frames) >= MAX_CALL_DEPTH:
            if not recurses_for_ever(group):
                raise SimulationLimitError(
                    f"The call at line {line} is {MAX_CALL_DEPTH:,} calls deep, which is the simulator's limit. Check "
                    "that the recursion ends. A GPU's stack is 1 KiB for each thread unless the program enlarges it."
                )
            text = "is in a recursion that cannot end. Give the function a case that returns, and move towards it."
            self._machine.reporter.add("step-limit", line, self._machine.batch.first_of(group.mask), text)
            raise StopLaunch
        self._machine.spend(ACCESS_STEPS, group.mask, line)
        registers = list(self._templates.get(routine) or self._make_template(routine, line))
        for slot, fields in zip(routine.parameter_slots, arguments, strict=True):
            registers[slot] = fields
        prefix = (*group.position, routine.number) if group.frames else ()
        first_local = self._allocate_locals(routine, len(group.frames)) if routine.layout.variables else 0
        group.frames.append(Frame(routine, routine.blocks[0], registers, first_local, line, prefix, arguments))

    def _allocate_locals(self, routine: Routine, depth: int) -> int:
        """Calls at one depth share their ranges, since no thread is in two of them at once."""
        variables = routine.layout.variables
        if (first := self._frame_ranges.get((routine, depth))) is None:
            first = self._frame_ranges[routine, depth] = self.next_range
            self.next_range += len(variables)
        elif any(f.routine is routine for other in self._engine.others for f in other.frames[depth : depth + 1]):
            return first
        for number, variable in enumerate(variables, first):
            self._memory.ranges[number] = LocalBuffer(
                self._machine, variable.name, variable.nbytes, variable.element_size, variable.phase, _padding(variable)
            )
        return first

    def leave(self, group: Group, frame: Frame) -> list[Group]:
        group.frames.pop()
        caller = group.frames[-1]
        assert caller.block.call
        for slot, result in zip(caller.block.call.results, frame.routine.result_slots, strict=False):
            caller.registers[slot] = frame.registers[result]
        caller.block = caller.block.successors[0]
        return [group]

    def _make_template(self, routine: Routine, line: int) -> list[Any]:
        registers = routine.registers
        template = self._templates[routine] = list(registers.template)
        for name, slot in registers.specials.items():
            template[slot] = np.asarray(SPECIAL_REGISTERS[name](self._machine.batch, self._launch)).astype(S32)[()]
        for name in registers.unset_at_entry:
            used_at, variable = routine.first_use(name)
            cause = Cause("uninitialized", used_at or line, variable, is_array=False)
            template[registers[name]] = self._machine.unwritten(TYPES[registers.types[name]], cause, 0)
        return template

    def copy_to_local(self, fields: Fields) -> np.int64:
        """The address of a copy of a parameter."""
        size = max((offset + value.dtype.itemsize for offset, value in fields.items()), default=0)
        buffer = self._memory.ranges[self.next_range] = LocalBuffer(self._machine, "a parameter", size, 1)
        for offset, value in fields.items():
            buffer.store(np.intp(offset), value, None, 0)
        self.next_range += 1
        return addresses.start_of(self.next_range - 1)


def _padding(variable: LocalVariable) -> Array | None:
    """Which of its bytes are padding, if it is made of structs."""
    if variable.dtype is None or not variable.dtype.fields:
        return None
    return np.tile(padding_bytes(variable.dtype), variable.declared_bytes // variable.dtype.itemsize)
