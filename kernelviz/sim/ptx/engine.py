"""Run a PTX kernel on the machine: always the earliest group first, so that divergent threads meet again."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, get_args

from kernelviz.cuda.launch import Launch
from kernelviz.sim.flow.endless import report_endless
from kernelviz.sim.flow.turns import Turns
from kernelviz.sim.machine.access import Strength
from kernelviz.sim.machine.lanes import Lanes, both, narrowed
from kernelviz.sim.machine.machine import Machine, StopLaunch
from kernelviz.sim.machine.memory import GlobalBuffer, Region, SharedBuffer
from kernelviz.sim.machine.poison import Poisoned
from kernelviz.sim.machine.sources import GivenArray
from kernelviz.sim.ptx import addresses
from kernelviz.sim.ptx.calls import Calls, Fields
from kernelviz.sim.ptx.decoder import Ending, Routine, routine_of
from kernelviz.sim.ptx.distributed import ClusterAddressSpace, DistributedBuffer
from kernelviz.sim.ptx.groups import Frame, Group, Position, line_of
from kernelviz.sim.ptx.image import DYNAMIC_SHARED, Image, Symbol
from kernelviz.sim.ptx.loop_probe import LoopProbe, has_no_way_out
from kernelviz.sim.ptx.memory import AddressSpace
from kernelviz.sim.ptx.semantics import S32
from kernelviz.sim.ptx.undefined_branches import UndefinedBranches
from kernelviz.sim.ptx.uses import Deciding
from kernelviz.sim.ptx.waiting import Waiting

_POLLS_BEFORE_YIELDING = 2
_FIRST_PROBE_STEPS = 50_000
_RESERVED_SHARED_BYTES = 1024


class PtxEngine:
    steps: int | None = None

    def __init__(
        self,
        image: Image,
        kernel: str,
        launch: Launch,
        machine: Machine,
        parameters: Sequence[Fields],
        source: str,
    ) -> None:
        self.machine = machine
        self._image = image
        self._launch = launch
        self._source = source
        self._widened: dict[str, Routine] = {}
        self._kernel = self.routine(kernel)
        self._symbols = image.symbols_of(kernel)
        self.shared_bytes = image.static_shared_bytes(kernel) + launch.shared_bytes
        self.local_bytes = sum(variable.nbytes for variable in self._kernel.layout.variables)
        self._maps_shared = any(re.search(r"\bmapa\.", function.text) for function in image.functions_of(kernel))
        self._endings = {name: getattr(self, f"_end_{name}") for name in get_args(Ending) if name != "next"}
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

    def run_batch(self) -> None:
        shared: dict[int, Callable[[], SharedBuffer]] = {
            self._image.range_of[symbol.variable.name]: functools.partial(self._shared_buffer, symbol)
            for symbol in reversed(self._symbols)
            if symbol.variable.space == "shared"
        }
        shared[addresses.RESERVED_SHARED] = self._reserved_shared_buffer
        space = ClusterAddressSpace if self._maps_shared else AddressSpace
        self.memory: AddressSpace = space(self.machine, {**self._globals, **shared})
        self._waiting = Waiting(self.machine, self._source)
        self._turns = Turns(self.machine)
        self._ready: dict[Position, Group] = {}
        self.calls = Calls(self, self._image, self._launch, self._first_local)
        self._undefined = UndefinedBranches(self.machine, self.memory)
        self.has_polled = self.has_signalled = False
        self._probe: LoopProbe | None = None
        self._next_probe_steps = _FIRST_PROBE_STEPS
        self._every_loop_yields = False

        first = Group([], None)
        self.calls.enter(first, self._kernel, self._parameters, self._kernel.blocks[0].line)
        self._make_ready([first])
        while self._ready or self._waiting:
            if not self._ready:
                self._make_ready(self._waiting.release())
                continue
            position = min(self._ready, key=lambda at: (self._ready[at].is_yielding, at))
            self._run(self._ready.pop(position))
        if isinstance(self.memory, ClusterAddressSpace):
            self.memory.check_owners_stayed()

    # What steps use.

    @property
    def is_alone(self) -> bool:
        """Whether the running group holds every thread that has not exited."""
        return not self._ready and not self._waiting

    @property
    def others(self) -> list[Group]:
        """Every group but the running one."""
        return [*self._ready.values(), *self._waiting.at_barrier, *self._waiting.in_warp_call, *self._waiting.for_team]

    def routine(self, name: str) -> Routine:
        """A function, decoded for this run."""
        if not self.machine.widening:
            return routine_of(self._image, name)
        if name not in self._widened:
            self._widened[name] = Routine(self._image, name, self.machine.widening)
        return self._widened[name]

    def is_result_used(self) -> bool:
        """Whether any caller uses what the running function returns. In `-G` code, `atomicAdd` is such a function."""
        for frame in reversed(self._running.frames[:-1]):
            assert frame.block.call
            if (fate := frame.routine.uses.fate_of(frame.block.call.result_names)) != "returned":
                return fate == "used"
        return False

    def strength_of_volatile_load(self, deciding: Deciding) -> Strength:
        """By what its value decides, here or in the callers to which it is returned."""
        is_tested = deciding.branches
        for frame in reversed(self._running.frames[:-1]):
            if deciding.ends_loop or not deciding.is_returned:
                break
            assert frame.block.call
            deciding = frame.routine.uses.deciding(frame.block.call.result_names, frame.block.number)
            is_tested |= deciding.branches
        return Strength("volatile poll" if deciding.ends_loop else "volatile test" if is_tested else "volatile")

    def ranges_in(self, space: str) -> list[int]:
        if space == "shared":
            return list(range(DYNAMIC_SHARED, addresses.SHARED_RANGES))
        if space == "local":
            return list(range(self._first_local, self.calls.next_range))
        return [number for number, buffer in self._globals.items() if buffer.space.startswith(space)]

    def cannot_run(self, what: str, line: int) -> str:
        line = line or self.frame.line
        text = "".join(self._source.split("\n")[line - 1 : line]).strip()
        return (
            f"The simulator does not have {what}, which line {line} needs. That is the simulator's limit.\n"
            f"  {line} | {text}"
        )

    # Scheduling.

    def _make_ready(self, groups: list[Group]) -> None:
        for group in groups:
            if (other := self._ready.setdefault(group.position, group)) is not group:
                other.absorb(group)
                if not both(self._waiting.alive, ~other.mask).any():
                    other.mask = self._waiting.alive

    def _run(self, group: Group) -> None:
        """Run `group` until it ends, waits or splits, or for one block if others are ready."""
        machine = self.machine
        waiting = self._waiting
        group.is_yielding = False
        self._running = group
        while True:
            frame = self.frame = group.frames[-1]
            block = frame.block
            registers = frame.registers
            self.mask = group.mask
            if (waiting.at_barrier or waiting.teams) and (released := waiting.note_passing(group)):
                self._make_ready([group, *released])
                return
            if self._undefined.open:
                self._undefined.arrive(group)
            if self._probe:
                self._probe.run_block(group)
            else:
                for step in block.steps:
                    step(registers, self)
            machine.steps += block.cost
            if block.ending == "next":
                frame.block = block.successors[0]
                if not self._ready and not self.has_signalled:
                    continue
                going = [group]
            else:
                going = self._endings[block.ending](group, frame)
            if self.has_signalled:
                self._wake_others(group)
            if self._ready or len(going) != 1 or going[0] is not group:
                self._make_ready(going)
                return

    def _wake_others(self, group: Group) -> None:
        self.has_signalled = False
        if not self.has_polled or not group.polls:
            self._wake_all()

    def _end_latch(self, group: Group, frame: Frame) -> list[Group]:
        self.machine.spend(0, group.mask, line_of(group))
        if self._probe or self.machine.steps >= self._next_probe_steps:
            self._look_for_endless_loop(group, frame)
        self.has_polled |= self._every_loop_yields
        group.polls = group.polls + 1 if self.has_polled else 0
        self.has_polled = False
        if group.polls:
            self._turns.note_waiting(group.mask)
        # A loop that waits on memory gives way, so that the thread it waits for can run.
        group.is_yielding = bool(self._ready) and group.polls >= _POLLS_BEFORE_YIELDING
        if group.is_yielding and all(other.is_yielding for other in self._ready.values()):
            self._wake_all()
        if group.is_yielding or self._waiting.in_warp_call:
            self._waiting.is_in_step = False
        frame.block = frame.block.successors[0]
        if group.polls >= _POLLS_BEFORE_YIELDING and not self._ready and self._waiting:
            return [group, *self._waiting.release(may_force=False)]
        return [group]

    def _look_for_endless_loop(self, group: Group, frame: Frame) -> None:
        """Probe now and then, for a small share of the steps taken so far."""
        machine = self.machine
        if self._probe is None:
            if has_no_way_out(frame.routine, frame.block.number):
                report_endless(machine, group.mask, line_of(group))
            self._probe = LoopProbe(self, group, machine.steps + max(_FIRST_PROBE_STEPS // 2, machine.steps // 32))
            self._next_probe_steps = 4 * machine.steps
        elif machine.steps > self._probe.until_steps:
            self._probe = None
        elif self._probe.repeats(group):
            if not self._probe.may_wait_for(list(self._ready)):
                report_endless(machine, group.mask, self._probe.line, self._probe.awaited)
            self._every_loop_yields = True
        machine.counts_changes = self._probe is not None

    def _wake_all(self) -> None:
        for other in self._ready.values():
            other.is_yielding = False

    def _end_branch(self, group: Group, frame: Frame) -> list[Group]:
        condition = self._condition(group, frame)
        taken, not_taken = frame.block.successors
        if not condition.ndim:
            frame.block = taken if condition else not_taken
            return [group]
        return self._split(group, [(condition, taken), (~condition, not_taken)])

    def _end_switch(self, group: Group, frame: Frame) -> list[Group]:
        index = self._condition(group, frame)
        return self._split(group, [(index == case, block) for case, block in enumerate(frame.block.successors)])

    def _split(self, group: Group, ways: list[tuple[Lanes, Any]]) -> list[Group]:
        masks = [(mask, block) for condition, block in ways if (mask := narrowed(group.mask, condition)) is not False]
        parts = [group, *(group.part(None) for _ in masks[1:])]
        for part, (mask, block) in zip(parts, masks, strict=False):
            if len(masks) > 1:
                part.mask = self.machine.batch.spread(mask)
            part.frames[-1].block = block
        return parts

    def _condition(self, group: Group, frame: Frame) -> Lanes:
        condition = frame.registers[frame.block.condition]
        return self._undefined.decide(group, condition) if type(condition) is Poisoned else condition

    def _end_barrier(self, group: Group, _frame: Frame) -> list[Group]:
        return self._waiting.arrive(group)

    _end_warp = _end_barrier

    def _end_call(self, group: Group, frame: Frame) -> list[Group]:
        return self.calls.call(group, frame)

    def _end_return(self, group: Group, frame: Frame) -> list[Group]:
        return self._end_exit(group, frame) if len(group.frames) == 1 else self.calls.leave(group, frame)

    def _end_exit(self, group: Group, _frame: Frame) -> list[Group]:
        if not self.is_alone:
            alive = self._waiting.alive = both(self._waiting.alive, ~group.mask)
            if len(others := self.others) == 1:
                others[0].mask = alive
        return []

    def _end_trap(self, group: Group, _frame: Frame) -> list[Group]:
        place = self.machine.batch.first_of(group.mask)
        self.machine.reporter.add("assert", line_of(group), place, "traps, which ends the launch.")
        raise StopLaunch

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
