"""Infer which shuffles feed which, and which of their reads reach a result.

The log of a simulation has values, but no data flow. So a shuffle is taken to feed the next shuffle or a store only if
one simple operation, on what each lane held and what it received, gives exactly the values seen there. If several
operations fit, a read counts as used if any of them uses it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from kernelviz.sim.machine.lanes import Array
from kernelviz.sim.record.shuffle_log import ShuffleStep


def _take_received(_held: Array, received: Array) -> Array:
    return received


_Operation = Callable[[Any, Any], Any]
_OPERATIONS: tuple[_Operation, ...] = (np.add, np.fmax, np.fmin, _take_received, np.multiply)
_INTEGER_OPERATIONS: tuple[_Operation, ...] = (*_OPERATIONS, np.bitwise_or, np.bitwise_and, np.bitwise_xor)

_Destination = Literal["next step", "store"]


class ShuffleFlow(NamedTuple):
    """Where the values of one shuffle go. Each array has an entry for each lane."""

    feeds: _Destination | None  # None if the values do not show where the result goes
    is_used: Array  # whether the value that the lane reads reaches the end of its chain of shuffles
    is_needed: Array  # whether the value that the lane holds reaches the end of that chain


def flows_of(steps: Sequence[ShuffleStep], threads: range) -> list[ShuffleFlow]:
    """Return the flow of each step, for the warp of `threads`. They are found from the last step backwards."""
    flows: list[ShuffleFlow] = []
    for number, step in reversed(list(enumerate(steps))):
        active = step.active[threads]
        sources = step.source_lane[threads]
        has_read = active & step.received_is_defined[threads] & (sources < len(threads))
        is_result_needed = np.array([thread in step.stores for thread in threads])
        feeds: _Destination = "store"
        inferred = None
        if is_result_needed.any():
            stored = [step.stores[t][1] if t in step.stores else step.sent[t] for t in threads]
            inferred = _infer_uses(step, threads, np.array(stored), is_result_needed)
        elif flows:
            feeds = "next step"
            is_result_needed = flows[-1].is_needed
            after = steps[number + 1]
            inferred = _infer_uses(step, threads, after.sent[threads], (after.active & after.sent_is_defined)[threads])
        if inferred is None:
            flows.append(ShuffleFlow(None, has_read, active))
            continue
        uses_read, drops_held = inferred
        is_used = has_read & uses_read & is_result_needed
        is_needed = is_result_needed & ~(is_used & drops_held)
        is_needed[sources[is_used]] = True
        flows.append(ShuffleFlow(feeds, is_used, is_needed))
    return flows[::-1]


def _infer_uses(step: ShuffleStep, threads: range, results: Array, is_known: Array) -> tuple[Array, bool] | None:
    """Return which lanes use what they read, and whether they then drop what they held.

    It is None if no operation gives `results` in the lanes where they are known. A lane may also keep its value,
    because the operation may be under an `if`.
    """
    held = step.sent[threads]
    is_known = is_known & step.active[threads] & step.sent_is_defined[threads]
    could_use = is_known & step.received_is_defined[threads]
    fitting = {}
    for operation in _INTEGER_OPERATIONS if held.dtype.kind in "iu" else _OPERATIONS:
        with np.errstate(all="ignore"):
            uses = (operation(held, step.received[threads]) == results) & could_use
        if uses.any() and (uses | (results == held))[is_known].all():
            fitting[operation] = uses
    if not fitting:
        return None
    if _take_received in fitting and (fitting[_take_received] != could_use).any():
        # Some lanes take what they read and others do not. If the values decide that, either value could have won.
        return could_use, False
    return np.logical_or.reduce(list(fitting.values())), list(fitting) == [_take_received]
