"""Tensor cores on the IR engine: fragments are kept in local buffers, register by register."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kernelviz.hardware.fragments import Fragment
from kernelviz.ir.expr import Call, Expr, Load
from kernelviz.ir.tensor_cores import (
    ClearFragment,
    DeclareFragments,
    LoadFragment,
    LoadMatrices,
    MultiplyFragments,
    PackRegister,
    StoreFragment,
    WmmaCall,
)
from kernelviz.sim.ir.calls.registry import Evaluate, runs
from kernelviz.sim.machine import poison, tensor_cores
from kernelviz.sim.machine.lanes import Lanes, Mask
from kernelviz.sim.machine.local import LocalBuffer
from kernelviz.sim.machine.memory import Region
from kernelviz.sim.machine.tensor_cores import Tile, register_type

if TYPE_CHECKING:
    from kernelviz.sim.ir.engine import IrEngine

_WORD = np.dtype(np.uint32)


class _Registers:
    """`count` registers from an element of a local array on. Each element stands for `scale` of its size."""

    def __init__(
        self, engine: IrEngine, first: Expr, count: int, dtype: np.dtype[Any], line: int, scale: int = 1
    ) -> None:
        assert isinstance(first, Load)
        self._engine = engine
        self._buffer = first.buffer
        self._dtype = dtype
        self._line = line
        self._start = engine.position(first.buffer, first.indices, line)
        self._scale = scale
        self._offsets = range(0, count * dtype.itemsize, dtype.itemsize)

    @classmethod
    def of(cls, engine: IrEngine, first: Expr, fragment: Fragment, line: int) -> _Registers:
        scale = fragment.per_lane if fragment.family == "wmma" else 1
        return cls(engine, first, fragment.registers, register_type(fragment), line, scale)

    def read(self, mask: Mask) -> list[Lanes]:
        buffer, start = self._place(mask)
        return [buffer.load(start + offset, self._dtype, mask, self._line) for offset in self._offsets]

    def write(self, values: Sequence[Lanes], mask: Mask) -> None:
        buffer, start = self._place(mask)
        for offset, value in zip(self._offsets, values, strict=True):
            buffer.store(start + offset, value, mask, self._line)

    def _place(self, mask: Mask) -> tuple[LocalBuffer, Lanes]:
        start = self._engine.machine.defined(self._start(mask), mask, f"indexes {self._buffer.name} with", self._line)
        return self._engine.buffers[self._buffer], start * self._scale


def _address(engine: IrEngine, element: Expr, line: int) -> Callable[[Mask], tuple[Region, Lanes]]:
    """The buffer, and the offset in bytes."""
    assert isinstance(element, Load)
    index = engine.position(element.buffer, element.indices, line)
    size = element.dtype.itemsize
    return lambda mask: (engine.buffers[element.buffer], poison.apply(lambda i: i.astype(np.intp) * size, index(mask)))


def _tile(engine: IrEngine, what: WmmaCall, first: Expr, stride: Expr, line: int) -> Callable[[Mask], Tile]:
    address = _address(engine, first, line)
    step = engine.expr(stride, line)
    return lambda mask: Tile(*address(mask), step(mask), what.is_row_major)


@runs(LoadMatrices)
def _load_matrices(what: LoadMatrices, call: Call, engine: IrEngine, line: int) -> Evaluate:
    target = _Registers(engine, call.args[0], what.count, _WORD, line)
    row = _address(engine, call.args[1], line)
    return lambda mask: target.write(
        tensor_cores.load_matrices(engine.machine, *row(mask), what.count, what.is_transposed, mask, line), mask
    )


@runs(PackRegister)
def _pack_register(_what: PackRegister, call: Call, engine: IrEngine, line: int) -> Evaluate:
    parts = [engine.expr(arg, line) for arg in call.args]
    return lambda mask: poison.joined([part(mask) for part in parts])


@runs(MultiplyFragments)
def _multiply(what: MultiplyFragments, call: Call, engine: IrEngine, line: int) -> Evaluate:
    firsts = (*call.args[1:], call.args[0])
    multiplication = what.multiplication
    held = [_Registers.of(engine, *pair, line) for pair in zip(firsts, multiplication.fragments, strict=False)]
    return lambda mask: held[-1].write(
        tensor_cores.multiply(engine.machine, multiplication, [own.read(mask) for own in held], mask, line), mask
    )


@runs(DeclareFragments)
def _declare(what: DeclareFragments, call: Call, engine: IrEngine, _line: int) -> Evaluate:
    buffer = call.pointed_at("write")[0].buffer
    size = what.fragment.per_lane * buffer.dtype.itemsize

    def run(_mask: Mask) -> None:
        engine.buffers[buffer] = LocalBuffer(engine.machine, buffer.name, buffer.size * size, size)

    return run


@runs(ClearFragment)
def _clear(what: ClearFragment, call: Call, engine: IrEngine, line: int) -> Evaluate:
    target = _Registers.of(engine, call.args[0], what.fragment, line)
    return lambda mask: target.write(tensor_cores.blank_registers(what.fragment), mask)


@runs(LoadFragment)
def _load(what: LoadFragment, call: Call, engine: IrEngine, line: int) -> Evaluate:
    fragment, first, stride = call.args
    target = _Registers.of(engine, fragment, what.fragment, line)
    tile = _tile(engine, what, first, stride, line)
    return lambda mask: target.write(
        tensor_cores.load_fragment(engine.machine, what.fragment, tile(mask), mask, line), mask
    )


@runs(StoreFragment)
def _store(what: StoreFragment, call: Call, engine: IrEngine, line: int) -> Evaluate:
    first, fragment, stride = call.args
    source = _Registers.of(engine, fragment, what.fragment, line)
    tile = _tile(engine, what, first, stride, line)
    return lambda mask: tensor_cores.store_fragment(
        engine.machine, what.fragment, source.read(mask), tile(mask), mask, line
    )
