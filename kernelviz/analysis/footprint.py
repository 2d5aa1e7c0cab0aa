"""Which elements of its output one block writes, worked out from the indices alone."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from kernelviz.cuda.launch import Launch
from kernelviz.ir.calls import StartCopy, StoreFragment
from kernelviz.ir.dtypes import INT32
from kernelviz.ir.expr import (
    Call,
    Const,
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
    busy: Array  # for each thread: whether it does any work, its own element or not
    is_complete: bool  # False if long loops were cut short


@dataclass(frozen=True)
class _Site:
    store: Store
    lets: tuple[Let, ...]
    loops: tuple[For, ...]
    conditions: tuple[Expr, ...]


def block_footprint(function: Function, launch: Launch, block: int) -> Footprint:
    batch = Batch(launch.grid, launch.block, np.array([block]))
    sites = list(_sites(function.body, (), (), ()))
    found = [_points(site, batch) for site in sites if site.store.buffer is function.output]
    elements, first = np.unique(np.concatenate([points[1] for points in found]), return_index=True)
    threads = np.concatenate([points[0] for points in found])[first]
    busy = np.zeros(launch.threads, bool)
    busy[threads] = True
    # A thread that owns nothing is busy all the same if it reads global memory for the others.
    for site in sites if not busy.all() else ():
        for node, conditions in walk_with_conditions(site.store.value):
            if isinstance(node, Load) and node.buffer.scope == "global":
                reading = replace(
                    site, conditions=(*site.conditions, *conditions), store=replace(site.store, indices=())
                )
                busy[_points(reading, batch)[0]] = True
    return Footprint(function.output.name, function.output.shape, threads, elements, busy, all(p[2] for p in found))


def _sites(body: Body, lets: tuple[Let, ...], loops: tuple[For, ...], conditions: tuple[Expr, ...]) -> Iterator[_Site]:
    for stmt in body:
        match stmt:
            case Let() if _is_known(stmt.value):
                lets = (*lets, stmt)
            case For():
                yield from _sites(stmt.body, lets, (*loops, stmt), conditions)
            case If():
                yield from _sites(stmt.body, lets, loops, (*conditions, stmt.condition))
                yield from _sites(stmt.otherwise, lets, loops, (*conditions, op("not", stmt.condition)))
            case Store():
                yield _Site(stmt, lets, loops, conditions)
            case VectorLoad():
                read = Store(stmt.target, (), Load(stmt.buffer, (stmt.index,)))
                yield _Site(read, lets, loops, (*conditions, stmt.condition))
            case Do(Call(StartCopy(), (Load() as target, source, inside))):
                yield _Site(Store(target.buffer, target.indices, source), lets, loops, (*conditions, inside))
            case Do(Call(StoreFragment() as what, (Load() as first, _, stride))):
                for offset in _offsets_in_tile(what, stride):
                    store = Store(first.buffer, (op("+", first.indices[0], offset),), stride)
                    yield _Site(store, lets, loops, conditions)
            case VectorStore():
                for lane, value in enumerate(stmt.values):
                    index = op("+", stmt.index, Const(lane, stmt.index.dtype))
                    yield _Site(Store(stmt.buffer, (index,), value), lets, loops, conditions)


def _offsets_in_tile(what: StoreFragment, stride: Expr) -> Iterator[Expr]:
    """The elements that each lane stores, in the order that the simulator deals them."""
    lane = LaunchIndex("threadIdx.x", INT32, Interval(0, 31))
    (lines, length) = what.fragment.extents
    assert lines == length == 16 and what.fragment.dtype.itemsize == 4
    eighth = op("//", lane, Const(8, INT32))
    line = op("+", op("*", op("//", eighth, Const(2, INT32)), Const(8, INT32)), op("%", lane, Const(8, INT32)))
    start = op("+", op("*", line, stride), op("*", op("%", eighth, Const(2, INT32)), Const(4, INT32)))
    return (op("+", start, Const(offset, INT32)) for offset in (0, 1, 2, 3, 8, 9, 10, 11))


def _is_known(expr: Expr) -> bool:
    """Whether it follows from indices alone."""
    return not loads(expr) and all(var.bounds for var in variables(expr))


def _points(site: _Site, batch: Batch) -> tuple[Array, Array, bool]:
    """The (thread, element) pairs of one store. Loops that do not move its element stay at their first value."""
    moving = {var for index in site.store.indices for var in variables(index)}
    for let in reversed(site.lets):
        if let.var in moving:
            moving.update(variables(let.value))
    values: dict[Var, Array] = {}
    points = 1
    is_complete = True
    for loop in reversed(site.loops):
        assert loop.var.bounds is not None
        wanted = trip_count(loop) if loop.var in moving else 1
        count = min(wanted, max(1, _MAX_POINTS // (points * batch.threads)))
        is_complete &= count == wanted
        values = {var: np.tile(column, (count, 1)) for var, column in values.items()}
        values[loop.var] = (np.arange(count).repeat(points)[:, None] + loop.var.bounds.low).astype(loop.var.dtype.numpy)
        points *= count
    for expr in (*(let.value for let in site.lets), *site.conditions, *site.store.indices):
        for var in variables(expr):
            if isinstance(var, LaunchIndex):
                values[var] = batch.axes[var.name].astype(var.dtype.numpy)
    for let in site.lets:
        values[let.var] = evaluate(let.value, values)
    active = np.ones((points, batch.threads), bool)
    for condition in filter(_is_known, site.conditions):
        active &= evaluate(condition, values)
    element = evaluate(site.store.indices[0], values) if site.store.indices else 0
    return np.nonzero(active)[1], np.broadcast_to(element, active.shape)[active].astype(np.int64), is_complete
