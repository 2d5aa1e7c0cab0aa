"""The scheduler: it decides which threads of a batch run next, for the IR and for PTX alike.

It always runs the group that is earliest in the code, so divergent threads reconverge. A group that reaches a barrier
or a shuffle waits for its partners, and a loop that polls memory lets the other groups run.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic

from kernelviz.sim.flow.contention import Contention
from kernelviz.sim.flow.endless import LoopProbe, report_endless
from kernelviz.sim.flow.graph import Ending, Registers
from kernelviz.sim.flow.groups import AnyRoutine, Frame, Group, Position
from kernelviz.sim.flow.undefined_branches import Controlled, UndefinedBranches
from kernelviz.sim.flow.waiting import WaitingGroups
from kernelviz.sim.machine.lanes import Lanes, Mask, both, narrowed
from kernelviz.sim.machine.machine import Machine, StopLaunch
from kernelviz.sim.machine.poison import Poisoned, RegisterValue, plain

_POLLS_BEFORE_YIELDING = 2


class Scheduler(ABC, Generic[AnyRoutine]):
    """Runs one launch on the machine, a batch at a time. A front end is a subclass that supplies the basic blocks."""

    steps: int | None = None  # the work of one block, where that is known before it runs
    shared_bytes: int  # of each block
    local_bytes: int  # of each thread
    # A probe for an endless loop slows the run. So the first starts late, and each lasts for a share of the run so far.
    first_probe_steps: int
    probe_share: float

    # The running group, for its steps to read.
    running: Group[AnyRoutine]
    frame: Frame[AnyRoutine]
    mask: Mask

    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    # What a front end supplies.

    @abstractmethod
    def start_batch(self, group: Group[AnyRoutine]) -> None:
        """Prepare the memory of the current batch, and have `group`, which is every thread, enter the kernel."""

    @abstractmethod
    def call(self, group: Group[AnyRoutine], frame: Frame[AnyRoutine]) -> list[Group[AnyRoutine]]:
        """Make the call that ends the frame's block, and return the groups that go on."""

    @abstractmethod
    def controlled_by(self, group: Group[AnyRoutine]) -> Controlled:
        """Return what the branch at the end of the group's block decides."""

    @abstractmethod
    def closing_brace(self, routine: AnyRoutine, barrier_line: int) -> int | None:
        """Return the number of the block that threads pass at the routine's end, unless they have used `return`."""

    @abstractmethod
    def start_probe(self, group: Group[AnyRoutine]) -> LoopProbe[AnyRoutine]:
        """Return a probe that begins now, with `group` at the end of an iteration."""

    # What a front end uses.

    @property
    def is_alone(self) -> bool:
        """Whether the running group holds every thread that has not exited."""
        return not self._ready and not self._waiting

    @property
    def others(self) -> list[Group[AnyRoutine]]:
        """Every group but the running one."""
        return [*self._ready.values(), *self._waiting.groups]

    def enter(
        self, group: Group[AnyRoutine], routine: AnyRoutine, registers: Registers, arguments: Sequence[Any], line: int
    ) -> None:
        """Start a call of `routine`, with `registers` as its own."""
        for slot, argument in zip(routine.parameter_slots, arguments, strict=True):
            registers[slot] = argument
        prefix = (*group.position, routine.number) if group.frames else ()
        group.frames.append(Frame(routine, routine.flow.blocks[0], registers, line, prefix, arguments))

    def note_atomic(self, operation: str, operand: RegisterValue) -> None:
        """Note an atomic. It may be a signal, and one that swaps or that adds 0 may be how a loop waits for one."""
        self.has_signalled = True
        self.has_polled |= operation in ("cas", "exch") or not plain(operand).any()

    def run_batch(self) -> None:
        """Run the machine's current batch until all of its threads have exited."""
        self._ready: dict[Position, Group[AnyRoutine]] = {}
        self._waiting = WaitingGroups(self.machine, self.closing_brace)
        self._contention = Contention(self.machine)
        self._undefined = UndefinedBranches(self.machine, self.controlled_by)
        self.has_polled = False  # since the last iteration of a loop ended
        self.has_signalled = False  # in the running block
        self._every_loop_yields = False
        self._probe: LoopProbe[AnyRoutine] | None = None
        self._probe_end_steps = 0.0
        self._next_probe_steps = self.first_probe_steps

        everyone: Group[AnyRoutine] = Group([], None)
        self.start_batch(everyone)
        self._make_ready([everyone])
        while self._ready or self._waiting:
            if self._ready:
                position = min(self._ready, key=lambda at: (self._ready[at].is_yielding, at))
                self._run(self._ready.pop(position))
            else:
                self._make_ready(self._waiting.release())

    def _make_ready(self, groups: list[Group[AnyRoutine]]) -> None:
        """Queue `groups`. Each joins the group that is already at its position, if there is one."""
        alive = self._waiting.alive
        for group in groups:
            first = self._ready.setdefault(group.position, group)
            if first is not group:
                first.absorb(group)
                if first.mask is not alive and not both(alive, ~self.machine.batch.active(first.mask)).any():
                    first.mask = alive

    def _run(self, group: Group[AnyRoutine]) -> None:
        """Run `group` until it exits, waits, diverges, yields or catches up with another."""
        machine = self.machine
        waiting = self._waiting
        next_in_line = min(self._ready, default=None)
        group.is_yielding = False
        self.running = group
        while True:
            frame = self.frame = group.frames[-1]
            block = frame.block
            self.mask = group.mask
            if (waiting.at_barrier or waiting.between_blocks) and (released := waiting.note_passing(group)):
                self._make_ready([group, *released])
                return
            if self._undefined.open:
                self._undefined.arrive(group)
            if self._probe:
                self._probe.run_block(group)
            else:
                registers = frame.registers
                for step in block.steps:
                    step(registers, self)
            machine.steps += block.cost
            if block.ending == "next":
                frame.block = block.successors[0]
                going = [group]
            else:
                going = self._ENDINGS[block.ending](self, group, frame)
            if self.has_signalled:
                self.has_signalled = False
                if not self.has_polled or not group.polls:  # one polling loop does not wake another
                    self._wake_all()
            goes_on_alone = len(going) == 1 and going[0] is group
            if not goes_on_alone or (next_in_line and (group.is_yielding or group.position >= next_in_line)):
                self._make_ready(going)
                return

    def _wake_all(self) -> None:
        for other in self._ready.values():
            other.is_yielding = False

    # The endings of blocks. Each returns the groups that can go on.

    def _end_branch(self, group: Group[AnyRoutine], frame: Frame[AnyRoutine]) -> list[Group[AnyRoutine]]:
        condition = self._condition(group, frame)
        if_true, if_false = frame.block.successors
        if not condition.ndim:
            frame.block = if_true if condition else if_false
            return [group]
        taken = narrowed(group.mask, condition)
        if taken is False:
            frame.block = if_false
            return [group]
        frame.block = if_true
        if taken is group.mask or (not_taken := narrowed(group.mask, ~condition)) is False:
            return [group]
        other = group.diverge(self.machine.batch.active(taken), self.machine.batch.active(not_taken))
        other.frames[-1].block = if_false
        return [group, other]

    def _end_switch(self, group: Group[AnyRoutine], frame: Frame[AnyRoutine]) -> list[Group[AnyRoutine]]:
        index = self._condition(group, frame)
        parts = []
        for case, block in enumerate(frame.block.successors):
            if (mask := narrowed(group.mask, index == case)) is not False:
                parts.append(group.part(mask if mask is group.mask else self.machine.batch.active(mask)))
                parts[-1].frames[-1].block = block
        return parts

    def _condition(self, group: Group[AnyRoutine], frame: Frame[AnyRoutine]) -> Lanes:
        condition: RegisterValue = frame.registers[frame.block.condition]
        return self._undefined.decide(group, condition) if type(condition) is Poisoned else condition

    def _end_latch(self, group: Group[AnyRoutine], frame: Frame[AnyRoutine]) -> list[Group[AnyRoutine]]:
        latch = frame.block
        self.machine.spend(0, group.mask, latch.line or frame.line)
        if self._probe or (latch.may_be_endless and self.machine.steps >= self._next_probe_steps):
            self._look_for_endless_loop(group, frame)
        if self.has_polled or self._every_loop_yields:
            self._note_poll(group)
        else:
            group.polls = 0
        if group.is_yielding or self._waiting.in_warp_call:
            self._waiting.is_in_step = False
        released = []
        if group.polls >= _POLLS_BEFORE_YIELDING and not self._ready and self._waiting:
            released = self._waiting.release(may_force=False)
        if len(latch.successors) == 2:
            return self._end_branch(group, frame) + released
        frame.block = latch.successors[0]
        return [group, *released]

    def _note_poll(self, group: Group[AnyRoutine]) -> None:
        """Have a loop that waits on memory yield, so that the thread that it waits for can run."""
        self.has_polled = False
        group.polls += 1
        self._contention.note_waiting(group.mask)
        group.is_yielding = bool(self._ready) and group.polls >= _POLLS_BEFORE_YIELDING
        if group.is_yielding and all(other.is_yielding for other in self._ready.values()):
            self._wake_all()

    def _look_for_endless_loop(self, group: Group[AnyRoutine], frame: Frame[AnyRoutine]) -> None:
        """Start a probe, end one whose time is up, or act on one that has found a repeat."""
        machine = self.machine
        if self._probe is None:
            if not frame.routine.flow.can_leave_loop(frame.block.number):
                report_endless(machine, group.mask, group.line)
            self._probe = self.start_probe(group)
            self._probe_end_steps = machine.steps + max(self.first_probe_steps / 2, machine.steps * self.probe_share)
            self._next_probe_steps = 4 * machine.steps
        elif machine.steps > self._probe_end_steps:
            self._probe = None
        elif self._probe.repeats(group, self.others):
            if not self._probe.may_wait_for(list(self._ready)):
                report_endless(machine, group.mask, self._probe.line, self._probe.awaited)
            self._every_loop_yields = True
        machine.counts_changes = self._probe is not None

    def _end_collective(self, group: Group[AnyRoutine], _frame: Frame[AnyRoutine]) -> list[Group[AnyRoutine]]:
        return self._waiting.arrive(group)

    def _end_call(self, group: Group[AnyRoutine], frame: Frame[AnyRoutine]) -> list[Group[AnyRoutine]]:
        return self.call(group, frame)

    def _end_return(self, group: Group[AnyRoutine], frame: Frame[AnyRoutine]) -> list[Group[AnyRoutine]]:
        if len(group.frames) == 1:
            return self._end_exit(group, frame)
        group.frames.pop()
        caller = group.frames[-1]
        assert caller.block.call
        for slot, result in zip(caller.block.call.results, frame.routine.result_slots, strict=False):
            caller.registers[slot] = frame.registers[result]
        caller.block = caller.block.successors[0]
        return [group]

    def _end_exit(self, group: Group[AnyRoutine], _frame: Frame[AnyRoutine]) -> list[Group[AnyRoutine]]:
        if others := self.others:
            self._waiting.alive = both(self._waiting.alive, ~self.machine.batch.active(group.mask))
            if len(others) == 1:
                others[0].mask = self._waiting.alive
        return []

    def _end_trap(self, group: Group[AnyRoutine], _frame: Frame[AnyRoutine]) -> list[Group[AnyRoutine]]:
        place = self.machine.batch.first_of(group.mask)
        self.machine.reporter.add("assert", group.line, place, "traps, which ends the launch.")
        raise StopLaunch

    _ENDINGS: ClassVar[dict[Ending, Callable[..., list[Any]]]] = {
        "branch": _end_branch,
        "switch": _end_switch,
        "latch": _end_latch,
        "collective": _end_collective,
        "call": _end_call,
        "return": _end_return,
        "exit": _end_exit,
        "trap": _end_trap,
    }
