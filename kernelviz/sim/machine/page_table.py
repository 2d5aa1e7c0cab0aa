"""The page table of a sparse buffer: a hash table that looks up many pages at once."""

from __future__ import annotations

import numpy as np

from kernelviz.sim.machine.lanes import Array

ABSENT = -1

_GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)  # multiplying by it scatters evenly spaced numbers
_FIRST_BITS = 12
_BUCKETS_PER_PAGE = 8  # a lookup takes as many probes as its slowest lane, so collisions must be rare


class PageTable:
    """A map from pages to the places 0, 1, 2... in the order that they are added, with constant-time lookups."""

    def __init__(self) -> None:
        self._count = 0
        self._resize(_FIRST_BITS, np.empty(0, np.int64))

    def __len__(self) -> int:
        return self._count

    @property
    def pages(self) -> Array:
        """The page at each place."""
        return self._pages[: self._count]

    def find(self, pages: Array) -> Array:
        """Return the place of each page, or ABSENT, in the shape of `pages`."""
        flat = np.ravel(pages)
        buckets = self._buckets_of(flat)
        places = self._places[buckets]
        unsure = np.flatnonzero((self._pages[places] != flat) & (places != ABSENT))
        while len(unsure):
            buckets[unsure] = (buckets[unsure] + 1) % len(self._places)
            places[unsure] = tried = self._places[buckets[unsure]]
            unsure = unsure[(self._pages[tried] != flat[unsure]) & (tried != ABSENT)]
        return np.asarray(places.astype(np.intp).reshape(np.shape(pages)))

    def add(self, pages: Array) -> None:
        """Assign the next places to `pages`, which must be distinct and not yet in the table."""
        start = self._count
        stop = start + len(pages)
        if stop > len(self._pages):
            self._resize((stop * _BUCKETS_PER_PAGE).bit_length(), self.pages)
            start = 0
        self._pages[self._count : stop] = pages
        self._count = stop
        places = np.arange(start, stop)
        buckets = self._buckets_of(self._pages[places])
        while len(places):
            is_free = self._places[buckets] == ABSENT
            self._places[buckets[is_free]] = places[is_free]  # of several that want one bucket, the last gets it
            is_left = self._places[buckets] != places
            places = places[is_left]
            buckets = (buckets[is_left] + 1) % len(self._places)

    def _resize(self, bits: int, pages: Array) -> None:
        self._shift = np.uint64(64 - bits)
        self._places = np.full(2**bits, ABSENT, np.int32)
        self._pages = np.zeros(2**bits // _BUCKETS_PER_PAGE, np.int64)
        self._pages[: len(pages)] = pages

    def _buckets_of(self, pages: Array) -> Array:
        return np.asarray(((pages.astype(np.uint64) * _GOLDEN_RATIO) >> self._shift).astype(np.intp))
