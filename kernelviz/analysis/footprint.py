"""Find which elements of its output one block writes, from the indices alone and with no simulation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from kernelviz.cuda.launch import Launch
from kernelviz.ir.calls import StartCopy, StoreFragment
from kernelviz.ir.dtypes import INT32
from kernelviz.ir.expr import (
    Call,
    Expr,
    Interval,
    LaunchIndex,
    Load,
    Var,
    loads,
    op,
    variables,
    walk_with_conditions,
)
from kernelviz.ir.operations import evaluate
from kernelviz.ir.stmt import Body, Do, For, Function, If, Let, Store, VectorLoad, VectorStore
from kernelviz.sim.ir.steps import trip_count
from kernelviz.sim.machine.lanes import Array, Batch

_MAX_POINTS = 2**17


@dataclass(frozen=True)
class Footprint:
    """Thread `threads[n]` of one block writes element `elements[n]` of a buffer."""

    buffer: str
    shape: tuple[int, ...]
    threads: Array
    elements: Array
    busy: Array  # for each thread: whether it writes an element, or reads global memory for the others
    is_complete: bool  # False if long loops were cut short


@dataclass(frozen=True)
class _Enclosing:
    """The named indices, loops and conditions that enclose a statement."""

    lets: tuple[Let, ...] = ()
    loops: tuple[For, ...] = ()
    conditions: tuple[Expr, ...] = ()

    def where(self, *conditions: Expr) -> _Enclosing:
        return replace(self, conditions=(*self.conditions, *conditions))


def block_footprint(function: Function, launch: Launch, block: int) -> Footprint:
    """Return the elements of its output that one block of a lowered schedule writes."""
    output = function.output
    batch = Batch(launch.grid, launch.block, np.array([block]))
    stores = list(_stores(function.body, _Enclosing()))
    found = [_points(store.indices, enclosing, batch) for store, enclosing in stores if store.buffer is output]
    all_threads, all_elements, are_complete = zip(*found, strict=True)
    elements, first = np.unique(np.concatenate(all_elements), return_index=True)
    threads = np.concatenate(all_threads)[first]
    busy = np.zeros(launch.threads, bool)
    busy[threads] = True
    if not busy.all():
        for store, enclosing in stores:
            for node, conditions in walk_with_conditions(store.value):
                if isinstance(node, Load) and node.buffer.scope == "global":
                    readers, _, _ = _points((), enclosing.where(*conditions), batch)
                    busy[readers] = True
    return Footprint(output.name, output.shape, threads, elements, busy, all(are_complete))


def _stores(body: Body, enclosing: _Enclosing) -> Iterator[tuple[Store, _Enclosing]]:
    """Yield each statement that moves data as plain stores of one element, with what encloses them."""
    for stmt in body:
        match stmt:
            case Let() if _is_known(stmt.value):
                enclosing = replace(enclosing, lets=(*enclosing.lets, stmt))
            case For():
                yield from _stores(stmt.body, replace(enclosing, loops=(*enclosing.loops, stmt)))
            case If():
                yield from _stores(stmt.body, enclosing.where(stmt.condition))
                yield from _stores(stmt.otherwise, enclosing.where(op("not", stmt.condition)))
            case Store():
                yield stmt, enclosing
            case VectorLoad():
                yield Store(stmt.target, (), Load(stmt.buffer, (stmt.index,))), enclosing.where(stmt.condition)
            case Do(Call(StartCopy(), (Load() as target, source, inside))):
                yield Store(target.buffer, target.indices, source), enclosing.where(inside)
            case Do(Call(StoreFragment() as what, (Load() as first, _, stride))):
                for offset in _offsets_in_tile(what, stride):
                    yield Store(first.buffer, (op("+", first.indices[0], offset),), stride), enclosing
            case VectorStore():
                for lane, value in enumerate(stmt.values):
                    yield Store(stmt.buffer, (op("+", stmt.index, lane),), value), enclosing


def _offsets_in_tile(what: StoreFragment, stride: Expr) -> Iterator[Expr]:
    """Return the offsets of the eight elements that a lane stores, in the simulator's layout of a WMMA fragment."""
    assert what.fragment.extents == (16, 16) and what.fragment.dtype.itemsize == 4
    lane = LaunchIndex("threadIdx.x", INT32, Interval(0, 31))
    row = op("+", op("*", op("//", lane, 16), 8), op("%", lane, 8))
    column = op("*", op("%", op("//", lane, 8), 2), 4)
    start = op("+", op("*", row, stride), column)
    return (op("+", start, offset) for offset in (0, 1, 2, 3, 8, 9, 10, 11))


def _is_known(expr: Expr) -> bool:
    """Return whether `expr` follows from indices alone."""
    return not loads(expr) and all(var.bounds for var in variables(expr))


def _points(indices: tuple[Expr, ...], enclosing: _Enclosing, batch: Batch) -> tuple[Array, Array, bool]:
    """Return the threads that make an access, the element of each, and whether every iteration is covered.

    A loop that the element does not depend on stays at its first iteration.
    """
    index_vars = {var for index in indices for var in variables(index)}
    for let in reversed(enclosing.lets):
        if let.var in index_vars:
            index_vars.update(variables(let.value))
    values: dict[Var, Array] = {}
    points = 1
    is_complete = True
    for loop in reversed(enclosing.loops):
        assert loop.var.bounds is not None
        wanted = trip_count(loop) if loop.var in index_vars else 1
        count = min(wanted, max(1, _MAX_POINTS // (points * batch.threads)))
        is_complete &= count == wanted
        values = {var: np.tile(column, (count, 1)) for var, column in values.items()}
        values[loop.var] = (np.arange(count).repeat(points)[:, None] + loop.var.bounds.low).astype(loop.var.dtype.numpy)
        points *= count
    for expr in (*(let.value for let in enclosing.lets), *enclosing.conditions, *indices):
        for var in variables(expr):
            if isinstance(var, LaunchIndex):
                values[var] = batch.axes[var.name].astype(var.dtype.numpy)
    for let in enclosing.lets:
        values[let.var] = evaluate(let.value, values)
    active = np.ones((points, batch.threads), bool)
    for condition in filter(_is_known, enclosing.conditions):
        active &= evaluate(condition, values)
    element = evaluate(indices[0], values) if indices else 0
    return np.nonzero(active)[1], np.broadcast_to(element, active.shape)[active].astype(np.int64), is_complete
