"""Find the elements that each thread of a block reads and writes, from its logged accesses."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from kernelviz.analysis.footprint import Footprint
from kernelviz.ir.bits import packed_type
from kernelviz.ir.dtypes import DType
from kernelviz.sim.machine.lanes import Array
from kernelviz.sim.record.access_log import SiteLog
from kernelviz.sim.record.counters import Request


class Width(NamedTuple):
    """A guess at the length of a flat array's rows."""

    elements: int
    evidence: str  # the name of the integer that has this value, or "the accesses"


@dataclass(frozen=True, eq=False)
class Touches:
    """Thread `threads[n]` of one block reads, or writes, element `elements[n]` of a buffer. Sorted by element."""

    buffer: str
    space: str
    is_write: bool
    shape: tuple[int, ...]
    element_size: int
    threads: Array
    elements: Array
    is_complete: bool
    packs: DType | None = None  # if it is set, each element is a byte that holds two values of this type
    width: Width | None = None

    @cached_property
    def distinct(self) -> Array:
        """The elements, without repeats."""
        return distinct_of(self.elements)

    @classmethod
    def of(cls, footprint: Footprint, element_size: int) -> Touches:
        """Return the writes that a footprint describes."""
        writes = footprint.threads, footprint.elements, footprint.is_complete
        return cls(footprint.buffer, "global", True, footprint.shape, element_size, *writes)


def distinct_of(ordered: Array) -> Array:
    """Return a sorted array without its repeats. This is several times quicker than `np.unique`."""
    return np.asarray(ordered[np.diff(ordered, prepend=-1) != 0])


def touches_of(logs: Iterable[SiteLog], shapes: Mapping[str, tuple[int, ...]], is_complete: bool) -> list[Touches]:
    """Return the touches in the order that data flows: global reads, shared writes, shared reads, global writes.

    `shapes` has the true shapes of the arrays that the simulator knows only as flat.
    """
    groups: dict[tuple[str, str, bool], list[SiteLog]] = defaultdict(list)
    for log in logs:
        groups[log.site.buffer, log.site.space, log.site.op != "load"].append(log)
    found = []
    for (name, space, is_write), group in groups.items():
        region = group[0].region
        dtype = region.dtype
        pairs = np.sort(np.concatenate([_pairs(log) for log in group]))
        elements, threads = np.divmod(distinct_of(pairs), group[0].threads)
        whole = is_complete and all(log.is_complete for log in group)
        shape = shapes.get(name, region.shape)
        found.append(
            Touches(name, space, is_write, shape, dtype.itemsize, threads, elements, whole, packed_type(dtype))
        )
    return sorted(found, key=lambda one: one.is_write != (one.space == "shared"))


def elements_of(request: Request) -> list[int]:
    """Return the elements that a warp's request touches, lane by lane."""
    size = request.element_size
    return [e for at in request.addresses if at >= 0 for e in range(at // size, (at + request.size - 1) // size + 1)]


def _pairs(log: SiteLog) -> Array:
    """Return each (element, thread) pair as element × threads + thread, which sorts far faster than two columns."""
    addresses = log.addresses
    size = log.region.dtype.itemsize
    threads = np.nonzero(addresses >= 0)[1]
    first = addresses[addresses >= 0] // size
    return np.concatenate([(first + part) * log.threads + threads for part in range(max(1, log.size // size))])
