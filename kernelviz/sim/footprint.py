"""Which elements of its output one block writes, worked out from the indices alone."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kernelviz.cuda.launch import Launch
from kernelviz.ir.expr import Expr, LaunchIndex, Var, loads, variables
from kernelviz.ir.operations import evaluate
from kernelviz.ir.stmt import Body, For, Function, If, Let, Store
from kernelviz.sim.lanes import Array, Batch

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
    threads, elements, is_complete = _points(
        next(s for s in reversed(sites) if s.store.buffer is function.output), batch
    )
    busy = np.zeros(launch.threads, bool)
    busy[threads] = True
    # In a reduction across threads, those that add a term are busy too. It is the first store that reads its target.
    for site in sites:
        if any(binding.is_reduction for binding in function.bindings.values()) and _accumulates(site.store):
            busy[_points(site, batch)[0]] = True
            break
    return Footprint(function.output.name, function.output.shape, threads, elements, busy, is_complete)


def _accumulates(store: Store) -> bool:
    return any(load.buffer is store.buffer for load in loads(store.value))


def _sites(body: Body, lets: tuple[Let, ...], loops: tuple[For, ...], conditions: tuple[Expr, ...]) -> Iterator[_Site]:
    for stmt in body:
        match stmt:
            case Let():
                lets = (*lets, stmt)
            case For():
                yield from _sites(stmt.body, lets, (*loops, stmt), conditions)
            case If():
                yield from _sites(stmt.body, lets, loops, (*conditions, stmt.condition))
            case Store():
                yield _Site(stmt, lets, loops, conditions)


def _points(site: _Site, batch: Batch) -> tuple[Array, Array, bool]:
    """The (thread, element) pairs of one store. Loops that do not move its element stay at their first value."""
    moving = {var for index in site.store.indices for var in variables(index)}
    for let in reversed(site.lets):
        if let.var in moving:
            moving.update(variables(let.value))
    values: dict[Var, Array] = {}
    points, is_complete = 1, True
    for loop in reversed(site.loops):
        assert loop.var.bounds is not None
        wanted = loop.var.bounds.high - loop.var.bounds.low + 1 if loop.var in moving else 1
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
    for condition in site.conditions:
        active &= evaluate(condition, values)
    element = evaluate(site.store.indices[0], values) if site.store.indices else 0
    return np.nonzero(active)[1], np.broadcast_to(element, active.shape)[active].astype(np.int64), is_complete
