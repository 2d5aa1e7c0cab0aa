"""What both engines need to show that a loop cannot end.

A loop cannot end once everything that steers it is just as it was some iterations before. Values that steer nothing,
such as a running sum, may go on changing.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NoReturn

import numpy as np

from kernelviz.errors import SimulationLimitError
from kernelviz.sim.machine.lanes import Mask, both
from kernelviz.sim.machine.local import LocalBuffer
from kernelviz.sim.machine.machine import Machine, StopLaunch
from kernelviz.sim.machine.memory import Region
from kernelviz.sim.machine.poison import plain
from kernelviz.sim.machine.restart import Need, StartAgain

_MOST_THREADS_AT_ONCE = 2**18  # about what the largest GPUs hold


class WaitsForOtherBlocks(SimulationLimitError):
    """A loop waits for a block that the simulation has left out."""


def with_all_sources(roots: Iterable[Hashable], sources: Mapping[Any, set[Any]]) -> set[Any]:
    """`roots`, and everything that they are computed from."""
    found = set(roots)
    pending = list(roots)
    while pending:
        fresh = sources.get(pending.pop(), set()) - found
        found |= fresh
        pending += fresh
    return found


def contents_of(buffer: Region | LocalBuffer) -> Any:
    """Something that stays the same for as long as the buffer does. `Machine.counts_changes` must be on."""
    return buffer.contents() if isinstance(buffer, LocalBuffer) else np.int64(buffer.changes)


def is_same(old: Any, new: Any, mask: Mask = None) -> bool:
    """Whether two values, masks or dictionaries of them hold the same bits for every thread in `mask`."""
    if old is new:
        return True
    if type(old) is not dict and type(new) is not dict and old is not None and new is not None:
        bits = f"u{old.dtype.itemsize}"
        is_one_size = old.dtype.itemsize == new.dtype.itemsize
        return is_one_size and not both(mask, plain(old).view(bits) != plain(new).view(bits)).any()
    return type(old) is type(new) and old.keys() == new.keys() and all(is_same(old[key], new[key], mask) for key in old)


def report_endless(machine: Machine, mask: Mask, line: int, awaited: Iterable[Region] = ()) -> NoReturn:
    """End the launch with the finding, unless a block that is not running could yet write to one of `awaited`."""
    launch = machine.launch
    batch = machine.batch
    names = sorted(region.name for region in awaited if region.space == "global")
    if names and batch.first + batch.blocks < launch.blocks:
        need = Need("run all blocks at once", launch.name)
        if need not in machine.options.needs and launch.blocks * launch.threads <= _MOST_THREADS_AT_ONCE:
            raise StartAgain(need)
        raise WaitsForOtherBlocks(
            f"The loop at line {line} waits for a change to {names[0]}, which only a block that is not running could "
            f"make. The simulator runs up to {_MOST_THREADS_AT_ONCE:,} threads at once: use a smaller grid, and run "
            "all of its blocks. A GPU, too, can hang when a block waits for one that has not started."
        )
    text = (
        "is in a loop that cannot end: nothing changes what its condition depends on, so a larger max_steps= would "
        "not help. Check the condition, and that each iteration moves towards it."
    )
    machine.reporter.add("step-limit", line, batch.first_of(mask), text)
    raise StopLaunch
