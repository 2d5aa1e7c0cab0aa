"""What each intrinsic of the IR does on the machine. Those at which threads wait for each other are in `blocks.py`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernelviz.hardware.fragments import Fragment
from kernelviz.ir.calls import (
    Atomic,
    ClearFragment,
    ClusterPlace,
    CommitCopies,
    DeclareFragments,
    Fence,
    LoadFragment,
    LoadMatrices,
    MultiplyFragments,
    PackRegister,
    Printf,
    StartCopy,
    StoreFragment,
    WaitForCopies,
)
from kernelviz.ir.expr import Call, Expr, Load
from kernelviz.ir.subscripts import CheckedPosition, parts_of
from kernelviz.sim.flow.cooperating_blocks import cluster_place
from kernelviz.sim.flow.graph import Registers
from kernelviz.sim.ir.expressions import Evaluate, ExpressionCompiler
from kernelviz.sim.machine import atomics, index_checks, poison, tensor_cores
from kernelviz.sim.machine.async_copies import CopySource, commit_copies, start_copy, wait_for_copies
from kernelviz.sim.machine.index_checks import Subscript
from kernelviz.sim.machine.lanes import Lanes, Mask, narrowed, uniform
from kernelviz.sim.machine.local import LocalBuffer
from kernelviz.sim.machine.memory import Region
from kernelviz.sim.machine.poison import RegisterValue
from kernelviz.sim.machine.printf import format_text
from kernelviz.sim.machine.tensor_cores import Tile, register_type

_WORD = np.dtype(np.uint32)

Perform = Callable[[Registers, Mask], Any]  # makes a call, which may have no result, for the threads in the mask


def compile_call(compiler: ExpressionCompiler, call: Call, line: int, is_result_used: bool = True) -> Perform:
    """Return the closure that makes `call`."""
    machine = compiler.machine
    what = call.what
    match what:
        case CheckedPosition():
            return _checked_position(compiler, what, call, line)
        case Atomic():
            return _atomic(compiler, what, call, line, is_result_used)
        case Fence():
            return lambda _r, mask: machine.fence("device", mask)
        case Printf():
            return _printf(compiler, what, call, line)
        case ClusterPlace():
            return lambda _r, _mask: cluster_place(machine.batch, what).astype(call.dtype.numpy)
        case StartCopy():
            return _start_copy(compiler, what, call, line)
        case CommitCopies():
            return lambda _r, mask: commit_copies(machine, mask)
        case WaitForCopies():
            return lambda _r, mask: wait_for_copies(machine, what.pending, mask, line)
        case DeclareFragments():
            return _declare_fragments(compiler, what, call)
        case ClearFragment():
            target = _FragmentRegisters.of(compiler, call.args[0], what.fragment, line)
            return lambda r, mask: target.write(tensor_cores.blank_registers(what.fragment), r, mask)
        case LoadFragment() | StoreFragment():
            return _move_fragment(compiler, what, call, line)
        case LoadMatrices():
            return _load_matrices(compiler, what, call, line)
        case MultiplyFragments():
            return _multiply(compiler, what, call, line)
    arguments = [compiler.expr(argument, line) for argument in call.args]
    if isinstance(what, PackRegister):
        return lambda r, mask: poison.joined([argument(r, mask) for argument in arguments])
    return lambda r, mask: poison.apply(what.compute, *[argument(r, mask) for argument in arguments])


def _checked_position(compiler: ExpressionCompiler, what: CheckedPosition, call: Call, line: int) -> Evaluate:
    """Compile an element's flat position from its indices, each of which is checked against its axis."""
    machine = compiler.machine
    parts = parts_of(call)
    buffer = compiler.array(parts.buffer)
    first, *indices = (compiler.expr(index, line) for index in parts.indices)
    extents = [compiler.expr(extent, line) for extent in parts.extents]

    def run(r: Registers, mask: Mask) -> RegisterValue:
        position = first(r, mask).astype(np.int64)
        subscripts = []
        for axis, values in enumerate(zip(indices, extents, strict=True), 1):
            index, extent = (value(r, mask).astype(np.int64) for value in values)
            position = poison.apply(lambda outer, size, inner: outer * size + inner, position, extent, index)
            if axis in what.axes:
                subscripts.append(Subscript(index, poison.plain(extent), axis))
        if what.count > 1 and len(extents) in what.axes:
            subscripts.append(subscripts[-1]._replace(value=poison.apply(np.add, index, uniform(what.count - 1))))
        for subscript in subscripts:
            if (outside := index_checks.outside_axis(subscript.value, subscript.extent, mask)) is not None:
                place = machine.batch.first_of(outside)
                offset = int(machine.batch.pick(poison.plain(position), place)) * buffer.dtype.itemsize
                index_checks.report_subscript(machine, compiler.buffers[buffer], subscript, offset, place, line)
                position = poison.select(outside, uniform(-index_checks.BEFORE_THE_BUFFER), position)
        return position

    return run


def _atomic(compiler: ExpressionCompiler, what: Atomic, call: Call, line: int, is_result_used: bool) -> Evaluate:
    (element,) = call.pointed_at("update")
    buffer = compiler.array(element.buffer)
    position = compiler.position(buffer, element.indices, line)
    operands = [compiler.expr(argument, line) for argument in call.args[1:]]
    is_swap = what.operation == "cas"
    update = atomics.compare_and_swap if is_swap else atomics.combining(atomics.COMBINERS[what.operation])

    def run(r: Registers, mask: Mask) -> RegisterValue:
        values = [operand(r, mask) for operand in operands]
        compiler.scheduler.note_atomic(what.operation, values[0])
        return compiler.machine.atomic(
            compiler.buffers[buffer], position(r, mask), values, update, mask, line, is_result_used=is_result_used
        )

    return run


def _printf(compiler: ExpressionCompiler, what: Printf, call: Call, line: int) -> Perform:
    machine = compiler.machine
    arguments = [compiler.expr(argument, line) for argument in call.args]

    def run(r: Registers, mask: Mask) -> None:
        values = [poison.plain(argument(r, mask)) for argument in arguments]

        def text_of(place: tuple[int, int]) -> str:
            own = iter([machine.batch.pick(value, place) for value in values])
            return format_text(what.template, lambda _, dtype: next(own).astype(dtype), str)

        machine.events.on_printf(mask, text_of)

    return run


def _address(
    compiler: ExpressionCompiler, element: Expr, line: int
) -> Callable[[Registers, Mask], tuple[Any, RegisterValue]]:
    """Compile the address of an element of a global or shared array, as its buffer and its offset in bytes."""
    assert isinstance(element, Load)
    buffer = compiler.array(element.buffer)
    index = compiler.position(buffer, element.indices, line)
    size = element.dtype.itemsize
    return lambda r, mask: (compiler.buffers[buffer], poison.apply(lambda i: i.astype(np.intp) * size, index(r, mask)))


def _start_copy(compiler: ExpressionCompiler, what: StartCopy, call: Call, line: int) -> Perform:
    machine = compiler.machine
    target, source = (_address(compiler, element, line) for element in call.args[:2])
    is_inside = compiler.defined(compiler.expr(call.args[2], line), "decides what to copy with", line)

    def defined(region: Region, offset: RegisterValue, mask: Mask) -> tuple[Any, Lanes]:
        return region, machine.defined(offset, mask, f"indexes {region.name} with", line)

    def run(r: Registers, mask: Mask) -> None:
        reading = narrowed(mask, is_inside(r, mask))
        sources = [] if reading is False else [CopySource(*defined(*source(r, reading), reading), reading)]
        start_copy(machine, *defined(*target(r, mask), mask), sources, what.nbytes, mask, line)

    return run


# Tensor cores. A fragment is kept in a local array, register by register.


class _FragmentRegisters:
    """`count` registers, from an element of a local array on. Each element stands for `scale` times its own size."""

    def __init__(
        self, compiler: ExpressionCompiler, first: Expr, count: int, dtype: np.dtype[Any], line: int, scale: int = 1
    ) -> None:
        assert isinstance(first, Load)
        self._buffers = compiler.buffers
        self._buffer = compiler.array(first.buffer)
        self._dtype = dtype
        self._line = line
        start = compiler.position(first.buffer, first.indices, line)
        self._start = compiler.defined(start, f"indexes {first.buffer.name} with", line)
        self._scale = scale
        self._offsets = range(0, count * dtype.itemsize, dtype.itemsize)

    @classmethod
    def of(cls, compiler: ExpressionCompiler, first: Expr, fragment: Fragment, line: int) -> _FragmentRegisters:
        scale = fragment.per_lane if fragment.family == "wmma" else 1
        return cls(compiler, first, fragment.registers, register_type(fragment), line, scale)

    def read(self, r: Registers, mask: Mask) -> list[RegisterValue]:
        buffer = self._buffers[self._buffer]
        start = self._start(r, mask) * self._scale
        return [buffer.load(start + offset, self._dtype, mask, self._line) for offset in self._offsets]

    def write(self, values: Sequence[RegisterValue], r: Registers, mask: Mask) -> None:
        buffer = self._buffers[self._buffer]
        start = self._start(r, mask) * self._scale
        for offset, value in zip(self._offsets, values, strict=True):
            buffer.store(start + offset, value, mask, self._line)


def _declare_fragments(compiler: ExpressionCompiler, what: DeclareFragments, call: Call) -> Perform:
    buffer = call.pointed_at("write")[0].buffer
    size = what.fragment.per_lane * buffer.dtype.itemsize

    def run(_r: Registers, _mask: Mask) -> None:
        compiler.buffers[buffer] = LocalBuffer(compiler.machine, buffer.name, buffer.size * size, size)

    return run


def _move_fragment(compiler: ExpressionCompiler, what: LoadFragment | StoreFragment, call: Call, line: int) -> Perform:
    """Compile `load_matrix_sync` or `store_matrix_sync`, whose first argument is its destination."""
    machine = compiler.machine
    fragment = what.fragment
    is_load = isinstance(what, LoadFragment)
    registers = _FragmentRegisters.of(compiler, call.args[0 if is_load else 1], fragment, line)
    address = _address(compiler, call.args[1 if is_load else 0], line)
    stride = compiler.expr(call.args[2], line)

    def run(r: Registers, mask: Mask) -> None:
        tile = Tile(*address(r, mask), stride(r, mask), what.is_row_major)
        if is_load:
            registers.write(tensor_cores.load_fragment(machine, fragment, tile, mask, line), r, mask)
        else:
            tensor_cores.store_fragment(machine, fragment, registers.read(r, mask), tile, mask, line)

    return run


def _load_matrices(compiler: ExpressionCompiler, what: LoadMatrices, call: Call, line: int) -> Perform:
    target = _FragmentRegisters(compiler, call.args[0], what.count, _WORD, line)
    row = _address(compiler, call.args[1], line)

    def run(r: Registers, mask: Mask) -> None:
        values = tensor_cores.load_matrices(compiler.machine, *row(r, mask), what.count, what.is_transposed, mask, line)
        target.write(values, r, mask)

    return run


def _multiply(compiler: ExpressionCompiler, what: MultiplyFragments, call: Call, line: int) -> Perform:
    arrays = zip((*call.args[1:], call.args[0]), what.multiplication.fragments, strict=False)
    fragments = [_FragmentRegisters.of(compiler, first, fragment, line) for first, fragment in arrays]

    def run(r: Registers, mask: Mask) -> None:
        values = [fragment.read(r, mask) for fragment in fragments]
        fragments[-1].write(tensor_cores.multiply(compiler.machine, what.multiplication, values, mask, line), r, mask)

    return run
