"""Turn the statements of a lowered function into basic blocks for the scheduler.

Blocks are numbered in the order of the source, which is the order that the scheduler needs.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, cast

from kernelviz.hardware.warp import SHUFFLE_INTRINSICS
from kernelviz.ir.calls import BlockGroupBarrier, Invoke, SyncWarp, Vote
from kernelviz.ir.expr import TRUE, Buffer, Call, Const, Expr, Shuffle, walk
from kernelviz.ir.stmt import (
    Allocate,
    Barrier,
    Body,
    Comment,
    Do,
    For,
    Function,
    If,
    Jump,
    Let,
    PythonLine,
    Stmt,
    Store,
    VectorLoad,
    VectorStore,
    While,
    statements,
)
from kernelviz.sim.flow.graph import (
    SYNCTHREADS,
    BarrierHalf,
    BasicBlock,
    CallSite,
    Collective,
    ControlFlowGraph,
    Ending,
    Registers,
    RunCollective,
)
from kernelviz.sim.flow.scheduler import Scheduler
from kernelviz.sim.ir.calls import compile_call
from kernelviz.sim.ir.expressions import Evaluate, ExpressionCompiler, short_circuit
from kernelviz.sim.ir.steps import own_steps
from kernelviz.sim.machine import poison, warp_calls
from kernelviz.sim.machine.lanes import Lanes, Mask, narrowed, uniform
from kernelviz.sim.machine.local import LocalBuffer
from kernelviz.sim.machine.machine import Machine
from kernelviz.sim.machine.poison import Cause, RegisterValue


class Callee(NamedTuple):
    """A device function, with the arrays that a call passes to it. It is compiled once for each set of arrays."""

    name: str
    arrays: tuple[Buffer, ...]


class _OpenLoop(NamedTuple):
    """The blocks that end in a `break`, and those that end in a `continue`, of a loop that is being compiled."""

    breaking: list[BasicBlock]
    continuing: list[BasicBlock]


class IrRoutine(ExpressionCompiler):
    """A kernel or a device function of the IR, compiled into basic blocks."""

    def __init__(
        self,
        function: Function,
        number: int,
        line_of: Mapping[Stmt, int],
        scheduler: Scheduler[Any],
        buffers: dict[Buffer, Any],
        owners: dict[Buffer, Mask],
        arrays: Mapping[Buffer, Buffer],
    ) -> None:
        super().__init__(scheduler, buffers, arrays)
        self.function = function
        self.number = number  # 0 for the kernel
        self.owners = owners  # for each local array, the only threads that can see it, where that is known
        self.parameter_slots = [self.slot(var) for var in (*function.scalars, *(function.sizes if number else ()))]
        self.result_slots = [self.slot("result")] if function.result else []
        self.branches: dict[int, tuple[If, BasicBlock]] = {}  # by block: the `if` that ends it, and where that ends
        self.loops: dict[int, For | While] = {}  # by latch
        self._line_of = line_of
        self._blocks: list[BasicBlock] = []
        self._reads: list[set[int]] = []  # for each block, the slots that it reads before it writes them
        self._writes: list[set[int]] = []
        self._open_loops: list[_OpenLoop] = []
        self._returning: list[BasicBlock] = []
        self._scope_ends: dict[Buffer, int] = {}  # the last block in which each local array exists

        entry = self._start_block()
        entry.cost = _steps_of(function.body) if function.is_script else 0
        self._body(function.body)
        if self._block.steps:
            self._start_block(self._block)
        self.closing_brace = self._block.number
        self._start_block(self._block, *self._returning).ending = "return"
        self._reads[-1].update(self.result_slots)
        self.flow = ControlFlowGraph(self._blocks)

    @cached_property
    def live_slots(self) -> list[list[int]]:
        return [sorted(slots) for slots in self.flow.live_in(self._reads, self._writes)]

    # Blocks and steps.

    @property
    def _block(self) -> BasicBlock:
        """The block to which steps are being added."""
        return self._blocks[-1]

    def _start_block(self, *predecessors: BasicBlock) -> BasicBlock:
        """Return a new current block, which is the next successor of each of `predecessors`."""
        block = BasicBlock(len(self._blocks))
        for predecessor in predecessors:
            predecessor.successors.append(block)
        self._blocks.append(block)
        self._reads.append(set())
        self._writes.append(set())
        return block

    def _end_block(self, ending: Ending, line: int, writes: Sequence[int] = ()) -> BasicBlock:
        """Give the current block its ending, and return it."""
        self._block.ending = ending
        self._block.line = line
        self._note_use(writes)
        return self._block

    def _note_use(self, writes: Sequence[int]) -> None:
        self._reads[-1] |= self._slots_read - self._writes[-1]
        self._writes[-1].update(writes)

    def _add_step(self, step: Callable[[Registers, Scheduler[Any]], object], writes: Sequence[int] = ()) -> None:
        self._note_use(writes)
        self._block.steps.append(step)

    def _assign(self, slot: int, value: Evaluate) -> int:
        """Add a step that puts `value` in a register, and return its slot."""

        def step(r: Registers, scheduler: Scheduler[Any]) -> None:
            r[slot] = value(r, scheduler.mask)

        self._add_step(step, [slot])
        return slot

    def _operands(self, exprs: Sequence[Expr], line: int) -> list[int]:
        """Add steps that put each of `exprs` in a register of its own, and return their slots."""
        slots = [self._assign(self.declare(None), self.expr(expr, line)) for expr in exprs]
        self._slots_read.update(slots)  # a later operand may end this block
        return slots

    # Statements.

    def _body(self, body: Body) -> None:
        declared = [stmt.var for stmt in body if isinstance(stmt, Let | For)]
        hidden = [(var, self._slots[var]) for var in declared if var in self._slots]
        for stmt in body:
            if not isinstance(stmt, Comment | PythonLine):
                self._slots_read = set()
                self._statement(stmt, self._line_of[stmt])
        self._slots.update(hidden)
        self._scope_ends.update({stmt.buffer: self._block.number for stmt in body if isinstance(stmt, Allocate)})

    def _statement(self, stmt: Stmt, line: int) -> None:
        match stmt:
            case Let(var, expr):
                value_of_var = self.expr(expr, line)
                self._assign(self.declare(var), value_of_var)
            case Allocate(buffer, initial):
                if buffer.scope == "local":
                    self._allocate(buffer, line)
                if initial:
                    self._store(buffer, (), [initial], line)
            case Store(buffer, indices, value):
                self._store(buffer, indices, [value], line)
            case VectorStore(buffer, index, values):
                self._store(buffer, (index,), values, line)
            case VectorLoad():
                self._vector_load(stmt, line)
            case Do(call) if _ends_block(call):
                self._call(call, line)
            case Do(call):
                run = compile_call(self, call, line, is_result_used=False)
                self._add_step(lambda r, scheduler: run(r, scheduler.mask))
            case Barrier():
                self._collective(SYNCTHREADS, line)
            case If():
                self._if(stmt, line)
            case For():
                self._for(stmt, line)
            case While():
                self._while(stmt, line)
            case Jump():
                self._jump(stmt, line)

    def _allocate(self, buffer: Buffer, line: int) -> None:
        """Add the step that declares a local array. One `LocalBuffer` holds it for all the threads in its scope."""
        machine = self.machine
        first = self._block.number

        def step(_r: Registers, scheduler: Scheduler[IrRoutine]) -> None:
            scope = range(first, self._scope_ends[buffer] + 1)
            frames = (frame for group in scheduler.others for frame in group.frames)
            if buffer in self.buffers and any(
                frame.routine.function is self.function and frame.block.number in scope for frame in frames
            ):
                cause = Cause("uninitialized", line, buffer.name, bool(buffer.shape))
                unset = poison.origin_of(machine.unwritten(buffer.dtype.numpy, cause, 0))
                self.buffers[buffer].taint(unset * machine.batch.active(scheduler.mask))
                self.owners.pop(buffer, None)
            else:
                self.buffers[buffer] = LocalBuffer(machine, buffer.name, buffer.nbytes, buffer.dtype.itemsize)
                self.owners[buffer] = scheduler.mask

        self._add_step(step)

    def _store(self, buffer: Buffer, indices: tuple[Expr, ...], exprs: Sequence[Expr], line: int) -> None:
        buffer = self.array(buffer)
        buffers = self.buffers
        owners = self.owners
        machine = self.machine
        position = self.position(buffer, indices, line)
        values = [self.expr(expr, line) for expr in exprs]

        def store_local(r: Registers, scheduler: Scheduler[Any]) -> None:
            mask = scheduler.mask
            is_everyone = mask is owners.get(buffer, False)
            buffers[buffer].store(position(r, mask), values[0](r, mask), mask, line, is_everyone=is_everyone)

        def store(r: Registers, scheduler: Scheduler[Any]) -> None:
            mask = scheduler.mask
            machine.store(buffers[buffer], position(r, mask), [value(r, mask) for value in values], mask, line)

        self._add_step(store_local if buffer.scope == "local" else store)

    def _vector_load(self, stmt: VectorLoad, line: int) -> None:
        buffer = self.array(stmt.buffer)
        position = self.expr(stmt.index, line)
        condition = self.expr(stmt.condition, line)
        dtype = stmt.target.dtype.numpy
        slots = [self.declare((stmt.target, part)) for part in range(stmt.target.size)]

        def step(r: Registers, scheduler: Scheduler[Any]) -> None:
            mask = scheduler.mask
            verdict = condition(r, mask)
            values: list[RegisterValue] = [uniform(0, dtype)] * len(slots)
            if (taken := narrowed(mask, poison.plain(verdict))) is not False:
                loaded = self.machine.load(self.buffers[buffer], position(r, taken), dtype, taken, line, len(slots))
                values = loaded if taken is mask else [poison.select(verdict, value, values[0]) for value in loaded]
            for slot, value in zip(slots, values, strict=True):
                r[slot] = value

        self._add_step(step, slots)

    # Branches and loops.

    def _branch(self, condition: Evaluate, line: int, ending: Ending = "branch") -> BasicBlock:
        """End the current block with a test of `condition`, and return it. It has no successors yet."""
        self._block.condition = self._assign(self.slot("condition"), condition)
        return self._end_block(ending, line)

    def _if(self, stmt: If, line: int) -> None:
        condition = self.expr(stmt.condition, line)
        # Nested tests become one, since an undefined outer condition matters only where the inner one holds.
        while inner := _only_if_in(stmt):
            condition = short_circuit(operator.and_, condition, self.expr(inner.condition, self._line_of[inner]))
            stmt = inner
        branch = self._branch(condition, line)
        ends = []
        for side in (stmt.body, stmt.otherwise) if stmt.otherwise else (stmt.body,):
            self._start_block(branch)
            self._body(side)
            ends.append(self._block)
        join = self._start_block(*ends) if stmt.otherwise else self._start_block(*ends, branch)
        self.branches[branch.number] = stmt, join

    def _for(self, loop: For, line: int) -> None:
        """Compile a `for` loop. Its latch counts and tests, so a loop with no branch inside is a single block."""
        dtype = loop.var.dtype.numpy
        start, stop = (self.defined(self.expr(bound, line), "loops up to", line) for bound in (loop.start, loop.stop))
        stride = self.defined(self.expr(loop.step, line), "steps by", line)
        counter = self._assign(self.declare(loop.var), lambda r, mask: start(r, mask).astype(dtype))
        end = self._assign(self.declare((loop.var, "stop")), stop)
        step = self._assign(self.declare((loop.var, "step")), lambda r, mask: stride(r, mask).astype(dtype))
        goes_on = operator.gt if loop.counts_down else operator.lt
        before = self._branch(lambda r, _mask: goes_on(r[counter], r[end]), line)

        def count(r: Registers, _mask: Mask) -> Lanes:
            r[counter] = r[counter] + r[step]
            return cast(Lanes, goes_on(r[counter], r[end]))

        first, breaking = self._loop_body(loop, before)
        self._slots_read = {counter, end, step}
        latch = self._branch(count, line, "latch")
        latch.may_be_endless = not isinstance(loop.step, Const)
        self._close_loop(loop, first, [before, latch, *breaking])

    def _while(self, loop: While, line: int) -> None:
        test = self._start_block(self._block)
        if loop.condition != TRUE:
            self._branch(self.defined(self.expr(loop.condition, line), "decides a loop with", line), line)
        leaving = [self._block] if loop.condition != TRUE else []
        _, breaking = self._loop_body(loop, self._block)
        self._end_block("latch", line)
        self._close_loop(loop, test, [*leaving, *breaking])

    def _loop_body(self, loop: For | While, before: BasicBlock) -> tuple[BasicBlock, list[BasicBlock]]:
        """Compile a loop's body, which ends in its latch. Return its first block, and the blocks that break."""
        first = self._start_block(before)
        self._open_loops.append(_OpenLoop([], []))
        self._body(loop.body)
        breaking, continuing = self._open_loops.pop()
        if continuing:
            self._start_block(self._block, *continuing)
        return first, breaking

    def _close_loop(self, loop: For | While, first: BasicBlock, leaving: list[BasicBlock]) -> None:
        latch = self._block
        latch.successors.append(first)
        latch.cost = _steps_of(loop.body) + (own_steps(loop) if isinstance(loop, While) else 1)
        self.loops[latch.number] = loop
        self._start_block(*leaving)

    def _jump(self, stmt: Jump, line: int) -> None:
        if stmt.value:
            self._assign(self.result_slots[0], self.expr(stmt.value, line))
        if stmt.kind == "break":
            self._open_loops[-1].breaking.append(self._block)
        elif stmt.kind == "continue":
            self._open_loops[-1].continuing.append(self._block)
        else:
            is_kernel = not self.number
            self._returning.append(self._end_block("exit" if is_kernel else "next", line))
        self._start_block()  # which no thread reaches

    # Calls. One at which a thread may wait ends its block, and the rest of its statement goes in the next block. The
    # IR never has one inside `?:`, `&&` or `||`: a script's tracer writes those as an `if`.

    def _call(self, call: Call | Shuffle, line: int) -> Evaluate:
        if isinstance(call, Shuffle):
            operands = (call.mask, call.value, call.operand, Const(call.width))
            shuffle = functools.partial(_shuffle, call.mode)
            received = self._warp_call(SHUFFLE_INTRINSICS[call.mode], shuffle, operands, line, call.dtype.itemsize)
            dtype = call.dtype.numpy  # a shuffle in another branch may have sent another type of this size
            return lambda r, mask: value if (value := received(r, mask)).dtype == dtype else value.view(dtype)
        match call.what:
            case Vote(kind):
                return self._warp_call(f"__{kind}_sync", functools.partial(_vote, kind), call.args, line)
            case SyncWarp():
                return self._warp_call("__syncwarp", _sync_warp, call.args, line)
            case BlockGroupBarrier(scope):
                self._collective(BarrierHalf(scope, "arrive"), line)
                self._collective(BarrierHalf(scope, "wait"), line)
                return self.expr(TRUE, line)
            case Invoke(name):
                arrays = tuple(self.array(element.buffer) for element in call.pointed_at("read", "write", "update"))
                result = self.declare(None)
                arguments = self._operands(call.args[len(arrays) :], line)
                self._block.call = CallSite(Callee(name, arrays), arguments, [result])
                self._start_block(self._end_block("call", line, [result]))
                return self._register(result)
        return compile_call(self, call, line)

    def _warp_call(
        self, name: str, run: RunCollective, operands: Sequence[Expr], line: int, value_bytes: int = 4
    ) -> Evaluate:
        """End the block with a call that a warp makes together. The first of `operands` is the member mask."""
        members, *sources = self._operands(operands, line)
        result = self.declare(None)
        self._collective(Collective(name, run, members, tuple(sources), (result,), value_bytes), line, [result])
        return self._register(result)

    def _collective(self, collective: Collective | BarrierHalf, line: int, writes: Sequence[int] = ()) -> None:
        self._block.collective = collective
        self._start_block(self._end_block("collective", line, writes))


def _shuffle(
    mode: Any, machine: Machine, members: Lanes, mask: Mask, line: int, *operands: Any
) -> Sequence[RegisterValue]:
    value, operand, width = operands
    return warp_calls.shuffle(machine, mode, members, value, operand, width, mask, line)


def _vote(
    kind: str, machine: Machine, members: Lanes, mask: Mask, _line: int, condition: RegisterValue
) -> list[RegisterValue]:
    return [warp_calls.vote(machine, kind, members, condition, mask)]


def _sync_warp(machine: Machine, members: Lanes, mask: Mask, _line: int) -> list[Lanes]:
    warp_calls.sync_warp(machine, members, mask)
    return []


def _steps_of(body: Body) -> int:
    """Return the work of running each statement of `body` once."""
    return sum(map(own_steps, statements(body)))


def _ends_block(expr: Expr) -> bool:
    """Return whether `expr` is a call that the scheduler makes."""
    is_call = isinstance(expr, Call) and isinstance(expr.what, Vote | SyncWarp | BlockGroupBarrier | Invoke)
    return is_call or isinstance(expr, Shuffle)


def _only_if_in(stmt: If) -> If | None:
    """Return the `if` that is the whole body of `stmt`, if neither has an `else` and its test can run under a mask."""
    body = [inner for inner in stmt.body if not isinstance(inner, Comment | PythonLine)]
    if stmt.otherwise or len(body) != 1 or not isinstance(body[0], If) or body[0].otherwise:
        return None
    return None if any(map(_ends_block, walk(body[0].condition))) else body[0]
