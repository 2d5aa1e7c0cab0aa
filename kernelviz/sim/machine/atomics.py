"""Atomic operations, applied in thread order but without a Python step for each thread."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from kernelviz.sim.machine.float_rules import NANS, flush_subnormal, gpu_nans
from kernelviz.sim.machine.lanes import Array

# Takes the active threads' addresses, what those hold, the operands, and the memory `space` by name.
# Returns the old value that each thread finds, and the new value that it leaves.
Update = Callable[..., tuple[Array, Array]]

COMBINERS: dict[str, Any] = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "exch": lambda old, new: new,
    "inc": lambda old, limit: np.where(old >= limit, 0, old + 1),
    "dec": lambda old, limit: np.where((old == 0) | (old > limit), limit, old - 1),
}


def combining(combine: Callable[[Any, Any], Any]) -> Update:
    """Return the atomic that leaves `combine(old, operand)` at its address."""

    def update(addresses: Array, current: Array, operand: Array, *, space: str) -> tuple[Array, Array]:
        if combine is np.add and current.dtype in NANS:
            run = functools.partial(_add_floats_in_order, space == "global" and current.dtype == np.float32)
        else:
            run = functools.partial(_combine_in_order, combine)
        return _by_address(run, addresses, current, operand)

    return update


def compare_and_swap(addresses: Array, current: Array, *operands: Array, space: str) -> tuple[Array, Array]:
    """Return the old and new values of `atomicCAS`, which acts the same in every `space`."""
    return _by_address(_swap_in_order, addresses, current, *operands)


def _by_address(run: Callable[..., Array], addresses: Array, current: Array, *operands: Array) -> tuple[Array, Array]:
    """Return each thread's old and new value. `run` returns the new values of the threads, sorted by address."""
    order = np.argsort(addresses, kind="stable")
    starts = np.flatnonzero(np.diff(addresses[order], prepend=-1))
    stops = np.append(starts[1:], len(order))
    initial = current[order[starts]]
    after = run(starts, stops, initial.copy(), *(operand[order] for operand in operands))
    before = np.roll(after, 1)
    before[starts] = initial
    found = np.empty_like(current)
    left = np.empty_like(current)
    found[order] = before
    left[order] = after
    return found, left


def _combine_in_order(combine: Any, starts: Array, stops: Array, values: Array, operand: Array) -> Array:
    after = np.empty_like(operand)
    longest = int((stops - starts).max())
    if isinstance(combine, np.ufunc) and len(starts) < longest:
        for start, stop, value in zip(starts, stops, values, strict=True):
            after[start:stop] = combine.accumulate(np.append(value, operand[start:stop]), dtype=operand.dtype)[1:]
        return after
    for position in range(longest):
        remaining = starts + position < stops
        starts = starts[remaining]
        stops = stops[remaining]
        values = after[starts + position] = combine(values[remaining], operand[starts + position])
    return after


def _add_floats_in_order(flushes: bool, starts: Array, stops: Array, values: Array, operand: Array) -> Array:
    """Add as a GPU does. In global memory, float32 atomics flush subnormal operands and sums to zero."""
    if flushes:
        values = flush_subnormal(values)
        operand = flush_subnormal(operand)
    after = _combine_in_order(np.add, starts, stops, values, operand)
    if flushes and (np.abs(flush_subnormal(after)) < np.abs(after)).any():  # rare, and much slower
        after = _combine_in_order(lambda a, b: flush_subnormal(a + b), starts, stops, values, operand)
    return gpu_nans(after, after)  # type: ignore[no-any-return]


def _swap_in_order(starts: Array, stops: Array, values: Array, expected: Array, new: Array) -> Array:
    """Return each thread's new value, with one iteration for each swap that succeeds at the busiest address."""
    group = np.repeat(np.arange(len(starts)), stops - starts)
    after = values[group]
    thread = np.arange(len(group))
    is_waiting = np.ones(len(group), bool)
    while (succeeds := is_waiting & (expected == after) & (new != after)).any():
        first = np.minimum.reduceat(np.where(succeeds, thread, len(group)), starts)[group]
        after = np.where(thread >= first, new[np.minimum(first, len(group) - 1)], after)
        is_waiting = thread > first
    return after
