"""From a block's logged accesses: the elements that each thread touches, and each warp's requests."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from kernelviz.hardware.warp import WARP_SIZE, count_sectors, count_wavefronts
from kernelviz.sim.access_log import SiteLog
from kernelviz.sim.counters import Request
from kernelviz.sim.footprint import Footprint
from kernelviz.sim.lanes import Array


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

    @classmethod
    def of(cls, footprint: Footprint, element_size: int) -> Touches:
        found = footprint.threads, footprint.elements, footprint.is_complete
        return cls(footprint.buffer, "global", True, footprint.shape, element_size, *found)


def touches_of(logs: Iterable[SiteLog], shapes: Mapping[str, tuple[int, ...]], is_complete: bool) -> list[Touches]:
    """In the order that data flows: global reads, shared writes, shared reads, global writes.

    `shapes` has those that the simulator knows only as flat.
    """
    groups: dict[tuple[str, str, bool], list[SiteLog]] = defaultdict(list)
    for log in logs:
        groups[log.site.buffer, log.site.space, log.site.op != "load"].append(log)
    found = []
    for (name, space, is_write), group in groups.items():
        region, count = group[0].region, group[0].threads
        pairs = np.sort(np.concatenate([_pairs(log) for log in group]))
        elements, threads = np.divmod(pairs[np.diff(pairs, prepend=-1) != 0], count)
        whole = is_complete and all(log.is_complete for log in group)
        shape = shapes.get(name, region.shape)
        found.append(Touches(name, space, is_write, shape, region.dtype.itemsize, threads, elements, whole))
    return sorted(found, key=lambda one: one.is_write != (one.space == "shared"))


def elements_of(request: Request) -> list[int]:
    size = request.element_size
    return [e for at in request.addresses if at >= 0 for e in range(at // size, (at + request.size - 1) // size + 1)]


def costliest_request(log: SiteLog, block: int, warp: int) -> Request | None:
    """The first of a warp's costliest requests at this site, or None if it makes none."""
    own = log.addresses[:, warp * WARP_SIZE : (warp + 1) * WARP_SIZE]
    addresses = np.pad(own, ((0, 0), (0, WARP_SIZE - own.shape[1])), constant_values=-1)
    if (addresses < 0).all():
        return None
    if log.site.space == "shared":
        costs, least = count_wavefronts(addresses, log.size, log.site.op == "load")
        least_cost = least[costs.argmax()]
    else:
        costs = count_sectors(addresses)
        packed = np.arange(len(set(addresses[costs.argmax()].tolist()) - {-1})) * log.size
        least_cost = count_sectors(packed[None])[0]
    lanes = tuple(addresses[costs.argmax()].tolist())
    return Request(log.site, block, warp, lanes, log.size, log.region.dtype.itemsize, int(costs.max()), int(least_cost))


def _pairs(log: SiteLog) -> Array:
    """Each as one number, element × threads + thread, which sorts far faster than two columns."""
    addresses, size = log.addresses, log.region.dtype.itemsize
    threads = np.nonzero(addresses >= 0)[1]
    first = addresses[addresses >= 0] // size
    return np.concatenate([(first + part) * log.threads + threads for part in range(max(1, log.size // size))])
