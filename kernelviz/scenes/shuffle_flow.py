"""Which shuffles feed which, and which of their reads reach a result.

A log has values, and no data flow. So a shuffle counts as feeding what follows only if one plain operation on what each
lane held and received gives exactly the values that follow. Where several do, a read counts if any of them uses it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from kernelviz.sim.machine.lanes import Array
from kernelviz.sim.record.shuffle_log import ShuffleStep


def _replace(_held: Array, received: Array) -> Array:
    return received


_OPERATIONS: tuple[Callable[[Any, Any], Any], ...] = (np.add, np.fmax, np.fmin, _replace, np.multiply)
_BIT_OPERATIONS: tuple[Callable[[Any, Any], Any], ...] = (np.bitwise_or, np.bitwise_and, np.bitwise_xor)


class ShuffleFlow(NamedTuple):
    """Of one step. Each array has an entry for each lane."""

    feeds: Literal["next step", "store"] | None  # None where the values do not show where its result goes
    is_used: Array  # whether the lane's read reaches the end of its chain
    is_needed: Array  # whether the value that it holds does


def flows_of(steps: Sequence[ShuffleStep], threads: range) -> list[ShuffleFlow]:
    flows: list[ShuffleFlow] = []
    for number, step in reversed(list(enumerate(steps))):
        active = step.active[threads]
        sources = step.source_lane[threads]
        has_read = active & step.received_is_defined[threads] & (sources < len(threads))
        stores = np.array([thread in step.stores for thread in threads])
        feeds: Literal["next step", "store"] | None = None
        if stores.any():
            stored = [step.stores[t][1] if t in step.stores else step.sent[t] for t in threads]
            feeds = "store"
            needed = stores
            found = _explained(step, threads, np.array(stored), stores)
        elif flows:
            after = steps[number + 1]
            feeds = "next step"
            needed = flows[-1].is_needed
            found = _explained(
                step, threads, after.sent[threads], after.active[threads] & after.sent_is_defined[threads]
            )
        if not feeds or found is None:
            flows.append(ShuffleFlow(None, has_read, active))
            continue
        is_used = has_read & found[0] & needed
        is_needed = needed & ~(is_used & found[1])
        is_needed[sources[is_used]] = True
        flows.append(ShuffleFlow(feeds, is_used, is_needed))
    return flows[::-1]


def _explained(step: ShuffleStep, threads: range, following: Array, is_known: Array) -> tuple[Array, bool] | None:
    """The lanes that use their read, and whether they drop what they held. A guarded lane may just keep its value."""
    held = step.sent[threads]
    received = step.received[threads]
    is_known = is_known & step.active[threads] & step.sent_is_defined[threads]
    is_kept = following == held
    operations = (*_OPERATIONS, *_BIT_OPERATIONS) if held.dtype.kind in "iu" else _OPERATIONS
    fitting = {}
    for operation in operations:
        with np.errstate(all="ignore"):
            uses = (operation(held, received) == following) & step.received_is_defined[threads] & is_known
        if uses.any() and (uses | is_kept)[is_known].all():
            fitting[operation] = uses
    if not fitting:
        return None
    could_use = is_known & step.received_is_defined[threads]
    if _replace in fitting and (fitting[_replace] != could_use).any():
        # Some lanes take what they read and others do not. If the values decide that, either could have won.
        return could_use, False
    return np.logical_or.reduce(list(fitting.values())), list(fitting) == [_replace]
