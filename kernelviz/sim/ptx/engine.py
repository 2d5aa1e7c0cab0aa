"""The PTX front end of the scheduler: it gives a kernel its address space, and makes its calls."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from kernelviz.cuda.launch import Launch
from kernelviz.errors import SimulationLimitError, SourceError
from kernelviz.sim.flow.groups import Frame, Group
from kernelviz.sim.flow.scheduler import Scheduler
from kernelviz.sim.flow.undefined_branches import Controlled
from kernelviz.sim.machine.lanes import Array, Lanes, uniform
from kernelviz.sim.machine.local import LocalBuffer
from kernelviz.sim.machine.machine import Machine, StopLaunch
from kernelviz.sim.machine.memory import GlobalBuffer, Region, SharedBuffer, Strength, padding_bytes
from kernelviz.sim.machine.pace import ACCESS_STEPS
from kernelviz.sim.machine.poison import Cause, plain
from kernelviz.sim.machine.printf import format_text
from kernelviz.sim.machine.sources import GivenArray
from kernelviz.sim.ptx import addresses
from kernelviz.sim.ptx.decoder import PtxRoutine, routine_of
from kernelviz.sim.ptx.distributed import ClusterAddressSpace, DistributedBuffer
from kernelviz.sim.ptx.frame_layout import LocalVariable
from kernelviz.sim.ptx.image import DYNAMIC_SHARED, Image, Symbol
from kernelviz.sim.ptx.instructions.semantics import S32, S64, TYPES
from kernelviz.sim.ptx.loop_probe import PtxLoopProbe, recurses_for_ever
from kernelviz.sim.ptx.memory import AddressSpace
from kernelviz.sim.ptx.read.uses import ControlEffect
from kernelviz.sim.ptx.specials import SPECIAL_REGISTERS
from kernelviz.sim.ptx.steps import as_type
from kernelviz.sim.ptx.widened_steps import library_function

MAX_CALL_DEPTH = 2000
_RESERVED_SHARED_BYTES = 1024

# A parameter's values by byte offset. Among a kernel's, a buffer stands for a pointer to it.
Fields = Mapping[int, Any]


class PtxEngine(Scheduler[PtxRoutine]):
    """Runs one kernel of a PTX module."""

    first_probe_steps = 50_000
    probe_share = 1 / 32

    def __init__(
        self,
        image: Image,
        kernel: str,
        launch: Launch,
        machine: Machine,
        parameters: Sequence[Fields],
        source: str,
    ) -> None:
        super().__init__(machine)
        self._image = image
        self._launch = launch
        self._source = source
        self._widened: dict[str, PtxRoutine] = {}
        self._kernel = self.routine(kernel)
        self._symbols = image.symbols_of(kernel)
        self.shared_bytes = image.static_shared_bytes(kernel) + launch.shared_bytes
        self.local_bytes = sum(variable.nbytes for variable in self._kernel.layout.variables)
        self._maps_shared = any(re.search(r"\bmapa\.", function.text) for function in image.functions_of(kernel))
        self._globals: dict[int, Any] = {}
        variables = machine.variables
        for symbol in self._symbols:
            name = symbol.variable.name
            space = symbol.variable.space
            if space != "shared":
                if name not in variables:
                    variables[name] = GlobalBuffer(symbol.name, GivenArray.of(image.initial_value(symbol)))
                # Nobody asked about the compiler's own tables, so they are not counted.
                is_table = space == "const" or not image.debug.variables_in(name)
                variables[name].space = "constant" if is_table else "global"
                variables[name].is_read_only = space == "const"
                self._globals[image.range_of[name]] = variables[name]
        pointers = dict.fromkeys(v for fields in parameters for v in fields.values() if isinstance(v, Region))
        numbers = {buffer: number for number, buffer in enumerate(pointers, image.first_free_range)}
        self._globals.update({number: buffer for buffer, number in numbers.items()})
        self._first_local = image.first_free_range + len(numbers)
        self._parameters = [
            {at: addresses.start_of(numbers[v]) if isinstance(v, Region) else v for at, v in fields.items()}
            for fields in parameters
        ]

    def start_batch(self, group: Group[PtxRoutine]) -> None:
        shared: dict[int, Callable[[], SharedBuffer]] = {
            self._image.range_of[symbol.variable.name]: functools.partial(self._shared_buffer, symbol)
            for symbol in reversed(self._symbols)
            if symbol.variable.space == "shared"
        }
        shared[addresses.RESERVED_SHARED] = self._reserved_shared_buffer
        space = ClusterAddressSpace if self._maps_shared else AddressSpace
        self.memory: AddressSpace = space(self.machine, {**self._globals, **shared})
        self._templates: dict[PtxRoutine, list[Any]] = {}
        self._frame_ranges: dict[tuple[PtxRoutine, int], int] = {}
        self._next_range = self._first_local
        self._enter(group, self._kernel, self._parameters, self._kernel.flow.blocks[0].line)

    def run_batch(self) -> None:
        super().run_batch()
        if isinstance(self.memory, ClusterAddressSpace):
            self.memory.check_remote_blocks_alive()

    def controlled_by(self, group: Group[PtxRoutine]) -> Controlled:
        frame = group.frames[-1]
        controlled, variables, pointers = frame.routine.branch_at(frame.block.number)
        targets = [self.memory.local_buffers(frame.registers[slot], group.mask) for slot in pointers]
        buffers = [self.memory.ranges[frame.first_local + number] for number in variables]
        buffers += itertools.chain(*targets)
        return controlled._replace(has_effects=controlled.has_effects or not all(targets), buffers=buffers)

    def closing_brace(self, routine: PtxRoutine, barrier_line: int) -> int | None:
        return routine.flow.closing_brace(self._source, barrier_line)

    def start_probe(self, group: Group[PtxRoutine]) -> PtxLoopProbe:
        return PtxLoopProbe([group, *self.others], self, self.routine)

    def routine(self, name: str) -> PtxRoutine:
        """Return the function called `name`, decoded for this run."""
        if not self.machine.widening:
            return routine_of(self._image, name)
        if name not in self._widened:
            self._widened[name] = PtxRoutine(self._image, name, self.machine.widening)
        return self._widened[name]

    # What steps use.

    def is_result_used(self) -> bool:
        """Return whether any caller uses what the running function returns. In `-G` code, `atomicAdd` is a function."""
        for frame in reversed(self.running.frames[:-1]):
            if (usage := frame.routine.uses.usage_of(_result_names(frame))) != "returned":
                return usage == "used"
        return False

    def strength_of_volatile_load(self, effect: ControlEffect) -> Strength:
        """Classify a volatile load by what its value decides, here or in the callers to which it is returned."""
        is_tested = effect.branches
        for frame in reversed(self.running.frames[:-1]):
            if effect.ends_loop or not effect.is_returned:
                break
            effect = frame.routine.uses.control_effect(_result_names(frame), frame.block.number)
            is_tested |= effect.branches
        if effect.ends_loop:
            return Strength("volatile poll")
        return Strength("volatile test" if is_tested else "volatile")

    def ranges_in(self, space: str) -> list[int]:
        """Return the numbers of the address ranges in a state space."""
        if space == "shared":
            return list(range(DYNAMIC_SHARED, addresses.SHARED_RANGES))
        if space == "local":
            return list(range(self._first_local, self._next_range))
        return [number for number, buffer in self._globals.items() if buffer.space.startswith(space)]

    def copy_to_local(self, fields: Fields) -> np.int64:
        """Return the address of a new copy of a parameter."""
        size = max((offset + value.dtype.itemsize for offset, value in fields.items()), default=0)
        buffer = self.memory.ranges[self._next_range] = LocalBuffer(self.machine, "a parameter", size, 1)
        for offset, value in fields.items():
            buffer.store_at(offset, value, None, 0)
        self._next_range += 1
        return addresses.start_of(self._next_range - 1)

    def cannot_run(self, what: str, line: int) -> SourceError:
        """Return the error for an instruction or a function that the simulator lacks."""
        line = line or self.frame.line
        text = "".join(self._source.split("\n")[line - 1 : line]).strip()
        return SourceError(
            f"The simulator does not have {what}, which line {line} needs. That is the simulator's limit.\n"
            f"  {line} | {text}"
        )

    # Calls.

    def call(self, group: Group[PtxRoutine], frame: Frame[PtxRoutine]) -> list[Group[PtxRoutine]]:
        call = frame.block.call
        assert call
        arguments = [frame.registers[slot] for slot in call.arguments]
        if not isinstance(call.callee, str):
            return self._call_through(frame.registers[call.callee], group, arguments)
        widening = self.machine.widening
        function = library_function(widening, call.callee) if widening else None
        if not function and call.callee in self._image.module.functions:
            self._enter(group, self.routine(call.callee), arguments, group.line)
            return [group]
        runtime: dict[str, Callable[..., Lanes]] = {"vprintf": self._printf, "__assertfail": self._fail_assert}
        function = function or runtime.get(call.callee)
        if not function:
            raise self.cannot_run(f"the function {call.callee}", group.line)
        result = function(*(argument[0] for argument in arguments))
        for slot in call.results:
            frame.registers[slot] = {0: result}
        group.advance()
        return [group]

    def _call_through(
        self, pointer: Lanes, group: Group[PtxRoutine], arguments: list[Fields]
    ) -> list[Group[PtxRoutine]]:
        """Call through a function pointer, and return a group for each function that some thread's points to."""
        machine = self.machine
        pointer = machine.defined(as_type(pointer, S64), group.mask, "calls through", group.line)
        names = {self._image.range_of[name]: name for name in self._image.module.functions}
        parts = []
        for number, _, threads in addresses.by_range(pointer, group.mask, machine.batch):
            if number not in names:
                text = "calls through a pointer that points to no function."
                machine.reporter.add("out-of-bounds", group.line, machine.batch.first_of(threads), text)
                raise StopLaunch
            parts.append(group.part(threads))
            self._enter(parts[-1], self.routine(names[number]), arguments, group.line)
        return parts

    def _enter(self, group: Group[PtxRoutine], routine: PtxRoutine, arguments: Sequence[Fields], line: int) -> None:
        depth = len(group.frames)
        if depth >= MAX_CALL_DEPTH:
            if not recurses_for_ever(group):
                raise SimulationLimitError(
                    f"The call at line {line} is {MAX_CALL_DEPTH:,} calls deep, which is the simulator's limit. Check "
                    "that the recursion ends. A GPU's stack is 1 KiB for each thread unless the program enlarges it."
                )
            text = "is in a recursion that cannot end. Give the function a case that returns, and move towards it."
            self.machine.reporter.add("step-limit", line, self.machine.batch.first_of(group.mask), text)
            raise StopLaunch
        self.machine.spend(ACCESS_STEPS, group.mask, line)
        self.enter(group, routine, list(self._templates.get(routine) or self._template(routine, line)), arguments, line)
        if routine.layout.variables:
            group.frames[-1].first_local = self._allocate_locals(routine, depth)

    def _allocate_locals(self, routine: PtxRoutine, depth: int) -> int:
        """Return the first address range of a call's local variables.

        Calls of one routine at one depth share their ranges, since no thread is in two of them at once.
        """
        variables = routine.layout.variables
        if (first := self._frame_ranges.get((routine, depth))) is None:
            first = self._frame_ranges[routine, depth] = self._next_range
            self._next_range += len(variables)
        elif any(f.routine is routine for other in self.others for f in other.frames[depth : depth + 1]):
            return first
        for number, variable in enumerate(variables, first):
            self.memory.ranges[number] = LocalBuffer(
                self.machine, variable.name, variable.nbytes, variable.element_size, variable.phase, _padding(variable)
            )
        return first

    def _template(self, routine: PtxRoutine, line: int) -> list[Any]:
        """Return the registers with which every call of `routine` in this batch starts."""
        registers = routine.registers
        template = self._templates[routine] = list(registers.template)
        for name, slot in registers.specials.items():
            template[slot] = np.asarray(SPECIAL_REGISTERS[name](self.machine.batch, self._launch)).astype(S32)[()]
        for name in registers.unset_at_entry:
            used_at, variable = routine.first_use(name)
            cause = Cause("uninitialized", used_at or line, variable, is_array=False)
            template[registers[name]] = self.machine.unwritten(TYPES[registers.types[name]], cause, 0)
        return template

    # The functions of CUDA's device runtime.

    def _printf(self, template: Lanes, packed: Lanes) -> Lanes:
        memory = self.memory
        templates: dict[int, str] = {}

        def text_of(place: tuple[int, int]) -> str:
            where, start = (int(self.machine.batch.pick(plain(pointer), place)) for pointer in (template, packed))
            if where not in templates:
                templates[where] = memory.peek_text(where, place)
            return format_text(
                templates[where],
                lambda offset, dtype: memory.peek(start + offset, dtype, place),
                functools.partial(memory.peek_text, place=place),
            )

        self.machine.events.on_printf(self.mask, text_of)
        return uniform(0, np.int32)

    def _fail_assert(self, condition: Lanes, *_: Lanes) -> Lanes:
        place = self.machine.batch.first_of(self.mask)
        text = self.memory.peek_text(int(self.machine.batch.pick(plain(condition), place)), place)
        self.machine.reporter.add("assert", self.running.line, place, f"fails assert({text}), which ends the launch.")
        raise StopLaunch

    # Shared memory.

    def _shared_buffer(self, symbol: Symbol) -> SharedBuffer:
        nbytes = symbol.variable.nbytes
        shape = symbol.shape
        if symbol.variable.is_extern:
            nbytes = self._launch.shared_bytes
            shape = (self._launch.shared_bytes // symbol.dtype.itemsize,)
        kind = DistributedBuffer if self._maps_shared else SharedBuffer
        buffer = kind(symbol.name, symbol.dtype, shape, nbytes, self.machine.batch)
        buffer.is_dynamic = symbol.variable.is_extern
        return buffer

    def _reserved_shared_buffer(self) -> SharedBuffer:
        words = _RESERVED_SHARED_BYTES // 4
        buffer = SharedBuffer("reserved shared memory", S32, (words,), _RESERVED_SHARED_BYTES, self.machine.batch)
        buffer.is_reserved = True
        return buffer


def _result_names(caller: Frame[PtxRoutine]) -> list[str]:
    """Return the names that receive the results of the call that `caller` is making."""
    return caller.routine.call_results[caller.block.number]


def _padding(variable: LocalVariable) -> Array | None:
    """Return which bytes of `variable` are padding, or None if it is not made of structs."""
    if variable.dtype is None or not variable.dtype.fields:
        return None
    return np.tile(padding_bytes(variable.dtype), variable.declared_bytes // variable.dtype.itemsize)
