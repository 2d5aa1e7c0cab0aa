"""Global and shared buffers, the records that the checks keep beside their bytes, and the accesses made to them."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, cast

import numpy as np

from kernelviz.errors import SimulationLimitError
from kernelviz.sim.machine.lanes import Array, Batch, Lanes, Mask, rows_of, uniform
from kernelviz.sim.machine.page_table import ABSENT, PageTable
from kernelviz.sim.machine.poison import Poisoned, RegisterValue, bits_of, origin_of, undefined_bits
from kernelviz.sim.machine.sources import ArraySource, GivenArray

MAX_ARRAY_BYTES = 2**31
UNWRITTEN = -1

_WORTH_SCANNING = 2**13  # cells
_PAGE = 32  # elements
_PAGED_FROM = 2**20  # elements

Space = Literal["global", "shared", "constant"]
Operation = Literal["load", "store", "atomic"]
Scope = Literal["block", "cluster", "device"]


class Strength(NamedTuple):
    """What lets a load or a store signal between threads, which a plain one cannot do.

    The kind is "atomic" for an access with a memory order, as those of `cuda::atomic` have. A volatile load is a
    "volatile poll" if it decides whether a loop ends, a "volatile test" if it decides any other branch, and otherwise
    just "volatile".
    """

    kind: Literal["atomic", "volatile", "volatile test", "volatile poll"]
    scope: Scope = "device"


@dataclass(frozen=True, eq=False)
class RegionInfo:
    """The description of a region without its contents, for a recorder to keep. Each region has exactly one."""

    name: str
    space: Space
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    nbytes: int

    def element_text(self, element: int) -> str:
        """Return a flat index as source text, such as "tile[3][5]". An index out of bounds stays flat."""
        if not self.shape:
            return self.name
        if len(self.shape) == 1 or not 0 <= element < self.nbytes // self.dtype.itemsize:
            return f"{self.name}[{element}]"
        separator = "][" if self.space == "shared" else ", "
        return f"{self.name}[{separator.join(map(str, np.unravel_index(element, self.shape)))}]"


class Region:
    """A named range of memory.

    The checks keep records for each cell. A cell starts as one element, and shrinks at the first narrower access. A
    slot is the position at which an access's element is stored, which differs from its index in a sparse buffer.
    """

    space: Space
    is_dynamic = False  # whether the launch's shared bytes set its size
    is_copied_to = False  # whether it has a record of the asynchronous copies that are in flight
    is_distributed = False  # whether the other blocks of a cluster can reach it
    changes = 0  # how many stores changed it while `Machine.counts_changes` was set
    is_read_only = False  # whether it is `__constant__`
    is_reserved = False  # whether CUDA reserves it for synchronisation; it then starts as zeros

    def __init__(self, name: str, dtype: np.dtype[Any], shape: tuple[int, ...], nbytes: int) -> None:
        self.name = name
        self.dtype = dtype
        self.shape = shape
        self.nbytes = nbytes
        self.cell_bytes = min(dtype.itemsize & -dtype.itemsize, 8)
        self.records: dict[str, Array] = {}  # the last axis runs over cells

    @functools.cached_property
    def info(self) -> RegionInfo:
        return RegionInfo(self.name, self.space, self.dtype, self.shape, self.nbytes)

    @property
    def cells(self) -> int:
        raise NotImplementedError

    def refine(self, size: int) -> None:
        """Make cells no larger than `size` bytes."""
        if size < self.cell_bytes:
            ratio = self.cell_bytes // size
            self.cell_bytes = size
            self.records = {key: np.repeat(record, ratio, axis=-1) for key, record in self.records.items()}

    def cells_of(self, slots: Lanes, size: int) -> list[Lanes]:
        """Return the cells that accesses of `size` bytes cover, as one array for each cell of an access."""
        ratio = size // self.cell_bytes
        return [slots] if ratio == 1 else [slots * ratio + part for part in range(ratio)]

    def slots(self, index: Lanes, size: int) -> Lanes:
        """Return the slot that stores element `index`, where elements have `size` bytes."""
        return index

    def read(self, slots: Lanes, dtype: np.dtype[Any]) -> Lanes:
        raise NotImplementedError

    def write(self, slots: Lanes, value: Lanes, mask: Mask) -> None:
        raise NotImplementedError

    def undefined(self, slots: Lanes, size: int) -> list[Lanes] | None:
        """Return 0, UNWRITTEN or an undefined value's origin for each cell accessed, or None if all are 0."""
        raise NotImplementedError

    def twin(self, earlier: Region | None) -> Region:
        """Return a region with the same slots, to store a second value for each. It has zeros, or `earlier`'s data."""
        raise NotImplementedError

    def padding(self, index: Lanes, size: int) -> Lanes:
        """Return a mask of the bits that are a struct's padding, for accesses of `size` bytes at `index`."""
        bits = np.dtype(f"u{size}")
        if not self.dtype.fields or self.dtype.itemsize % size:
            return cast(Lanes, bits.type(0))
        words = (padding_bytes(self.dtype) * np.uint8(0xFF)).view(bits)
        return cast(Lanes, words[index % len(words)])


@dataclass(slots=True)
class Access:
    """One memory instruction, as a batch of threads executes it."""

    region: Region
    op: Operation
    index: Lanes  # in units of `size`; in bounds, even for inactive threads
    slots: Lanes  # where the region stores `index`
    size: int  # bytes for each thread
    mask: Mask
    line: int
    time: int


class GlobalBuffer(Region):
    """A kernel's working copy of an array in global memory.

    With `sparse`, a large one stores only the pages that are accessed. With `starts_undefined`, an element is an
    undefined value until a thread writes it.
    """

    def __init__(self, name: str, source: ArraySource, *, sparse: bool = False, starts_undefined: bool = False) -> None:
        super().__init__(name, source.dtype, source.shape, source.size * source.dtype.itemsize)
        self.space = "global"
        self._starts_undefined = starts_undefined
        self.source = source
        self.is_written = False
        self._is_paged = sparse and (source.size > _PAGED_FROM or source.is_costly)
        self._pages = PageTable()
        if not self._is_paged and self.nbytes > MAX_ARRAY_BYTES:
            raise SimulationLimitError(
                f"{name} has {self.nbytes:,} bytes, above the {MAX_ARRAY_BYTES:,} that can be simulated whole. "
                "Choose some blocks with blocks=, such as blocks=[0, -1]."
            )
        self._set_data(np.empty(0, self.dtype) if self._is_paged else source.whole())

    @property
    def cells(self) -> int:
        return self.data.nbytes // self.cell_bytes

    def slots(self, index: Lanes, size: int) -> Lanes:
        if not self._is_paged:
            return index
        per_page = _PAGE * self.dtype.itemsize // size
        pages, within = np.divmod(index, per_page)
        found = self._pages.find(pages)
        if (is_missing := found == ABSENT).any():
            self._fetch(np.unique(np.asarray(pages)[is_missing]))
            found = self._pages.find(pages)
        return cast(Lanes, found * per_page + within)

    def read(self, slots: Lanes, dtype: np.dtype[Any]) -> Lanes:
        return self._view(dtype).take(slots)

    def write(self, slots: Lanes, value: Lanes, mask: Mask) -> None:
        if not self.is_written:
            self._set_data(self.data.copy())
            self.is_written = True
        if mask is None:
            slots, value = (np.ravel(part) for part in np.broadcast_arrays(slots, value))
        else:
            slots, value, mask = np.broadcast_arrays(slots, value, mask)
            slots = slots[mask]
            value = value[mask]
        self._view(value.dtype)[slots] = value
        if "written" not in self.records:
            self.records["written"] = np.zeros(self.cells, bool)
        for cells in self.cells_of(slots, value.dtype.itemsize):
            self.records["written"][cells] = True

    def undefined(self, slots: Lanes, size: int) -> list[Lanes] | None:
        if not self._starts_undefined:
            return None
        if "written" not in self.records:
            return [uniform(UNWRITTEN)]
        written = [self.records["written"].take(cells) for cells in self.cells_of(slots, size)]
        return None if all(part.all() for part in written) else [np.where(part, 0, UNWRITTEN)[()] for part in written]

    def twin(self, earlier: Region | None) -> Region:
        if earlier is not None and earlier.nbytes == self.data.nbytes:
            return earlier
        data = np.zeros(len(self.data), self.dtype)
        if isinstance(earlier, GlobalBuffer):  # more pages have been fetched since
            data.view(np.uint8)[: earlier.nbytes] = earlier.data.view(np.uint8)
        twin = GlobalBuffer(self.name, GivenArray.of(data))
        twin.is_written = True  # so that the first write does not copy it
        return twin

    def end_launch(self) -> None:
        """Discard the race records, because a launch is ordered before the next."""
        self.records = {key: record for key, record in self.records.items() if key == "written"}

    def written(self, *, completely: bool = False) -> tuple[Array, Array]:
        """Return the row-major positions of the elements that were written, and their values.

        With `completely`, an element counts only if all its bytes were written, apart from padding.
        """
        if "written" not in self.records:
            return np.empty(0, np.intp), np.empty(0, self.dtype)
        cells = self.records["written"].reshape(len(self.data), -1)
        if completely:
            cells = cells | padding_bytes(self.dtype).reshape(cells.shape[1], -1).all(axis=1)
        slots = np.flatnonzero(cells.all(axis=1) if completely else cells.any(axis=1))
        positions = self._pages.pages[slots // _PAGE] * _PAGE + slots % _PAGE if self._is_paged else slots
        return positions, self.data[slots]

    def detach(self) -> None:
        """Copy what is still read from the user's array, so that a later write to that array changes nothing here."""
        if isinstance(self.source, GivenArray) and (self._is_paged or not self.is_written):
            self.source = GivenArray.of(self.source.array.copy())
            if not self._is_paged:
                self._set_data(self.source.whole())

    def to_array(self) -> Array:
        """Return a new array with the current contents."""
        if not self._is_paged:
            return self.data.reshape(self.shape).copy()
        # Zeros need no copy, and the system makes their pages only when they are touched.
        array = self.source.whole() if type(self.source) is ArraySource else self.source.whole().copy()
        positions, values = self.written()
        array[positions] = values
        return array.reshape(self.shape)

    def _set_data(self, data: Array) -> None:
        self.data = data
        self._views: dict[np.dtype[Any], Array] = {self.dtype: data}

    def _view(self, dtype: np.dtype[Any]) -> Array:
        if dtype not in self._views:
            raw = self.data.view(np.uint8)
            self._views[dtype] = raw[: len(raw) - len(raw) % dtype.itemsize].view(dtype)
        return self._views[dtype]

    def _fetch(self, pages: Array) -> None:
        start = len(self._pages) * _PAGE
        stop = start + len(pages) * _PAGE
        if stop * self.dtype.itemsize > MAX_ARRAY_BYTES // 4:
            raise SimulationLimitError(
                f"The chosen blocks touch more than {MAX_ARRAY_BYTES // 4:,} bytes of {self.name}. "
                "Choose fewer, or use a smaller size."
            )
        if stop > len(self.data):
            self._set_data(np.concatenate([self.data, np.zeros(stop, self.dtype)]))
            for key, record in self.records.items():
                self.records[key] = np.zeros((*record.shape[:-1], self.cells), record.dtype)
                self.records[key][..., : record.shape[-1]] = record
        positions = (pages[:, None] * _PAGE + np.arange(_PAGE)).ravel()
        self.data[start:stop] = self.source.read(np.minimum(positions, self.source.size - 1))
        self._pages.add(pages)


class SharedBuffer(Region):
    """An array in shared memory, with a copy for each block of a batch.

    Its records have a single row for as long as every block makes the same accesses.
    """

    space = "shared"

    def __init__(self, name: str, dtype: np.dtype[Any], shape: tuple[int, ...], nbytes: int, batch: Batch) -> None:
        super().__init__(name, dtype, shape, nbytes)
        self._batch = batch
        padded = nbytes - nbytes % -16 or 16
        # A row for each cell and a column for each block, so that an index that all blocks share selects a row.
        self._data = np.zeros((padded // self.cell_bytes, batch.blocks), f"u{self.cell_bytes}")
        self._is_all_defined = False
        # 0 where defined, UNWRITTEN, or the origin of an undefined value that was stored.
        self.records["undefined"] = np.full((1, self.cells), UNWRITTEN, np.int64)

    @property
    def cells(self) -> int:
        return len(self._data)

    def refine(self, size: int) -> None:
        if size < self.cell_bytes:
            self._data = np.ascontiguousarray(self._data.T).view(f"u{size}").T.copy()
            super().refine(size)

    def read(self, slots: Lanes, dtype: np.dtype[Any]) -> Lanes:
        self.refine(dtype.itemsize)
        if dtype.itemsize == self.cell_bytes:
            return self._read_cells(slots).view(dtype).T
        parts = [self._read_cells(cells) for cells in self.cells_of(slots, dtype.itemsize)]
        return np.stack(parts, axis=-1).view(dtype)[..., 0].T

    def write(self, slots: Lanes, value: Lanes, mask: Mask) -> None:
        batch = self._batch
        bits = bits_of(value)
        for part, cells in enumerate(self.cells_of(slots, value.dtype.itemsize)):
            piece = (bits >> 8 * self.cell_bytes * part if part else bits).astype(self._data.dtype, copy=False)
            if rows_of(cells, mask) == 1:
                chosen = slice(None) if mask is None else batch.spread(mask)[0]
                self._data[batch.spread(cells)[0, chosen]] = batch.spread(piece).T[chosen]
            else:
                active = batch.active(mask, batch.blocks)
                places = batch.spread(self._places(cells))[active]
                self._data.reshape(-1)[places] = batch.spread(piece, batch.blocks)[active]

    def twin(self, earlier: Region | None) -> Region:
        return earlier or type(self)(self.name, self.dtype, self.shape, self.nbytes, self._batch)

    def _read_cells(self, cells: Lanes) -> Lanes:
        """Return the contents of `cells`, with a row for each thread and a column for each block."""
        if rows_of(cells) == 1:
            return self._data.take(cells.reshape(-1), axis=0)
        return self._data.take(self._places(cells)).T

    def _places(self, cells: Lanes) -> Lanes:
        """Return the flat position of each block's own copy of `cells`."""
        return cast(Lanes, cells * self._batch.blocks + self._batch.rows)

    def undefined(self, slots: Lanes, size: int) -> list[Lanes] | None:
        if self._is_all_defined or self.is_reserved:
            return None
        parts = [take_by_row(self.records["undefined"], cells) for cells in self.cells_of(slots, size)]
        return parts if any(map(np.count_nonzero, parts)) else None

    def define(self, slots: Lanes, value: RegisterValue, mask: Mask) -> None:
        """Record that `value`, which may itself be undefined, was stored in `slots`."""
        if self._is_all_defined and type(value) is not Poisoned:
            return
        origins = [origin_of(value)] * (value.dtype.itemsize // self.cell_bytes)
        if type(value) is Poisoned and value.bits is not None:
            self.refine(1)
            bits = undefined_bits(value)
            origins = [np.where(bits >> 8 * n & 0xFF, value.origin, 0) for n in range(value.dtype.itemsize)]
        if len(self.records["undefined"]) < rows_of(slots, mask, *origins):
            self.records["undefined"] = np.repeat(self.records["undefined"], self._batch.blocks, axis=0)
        for cells, origin in zip(self.cells_of(slots, value.dtype.itemsize), origins, strict=True):
            self._put(self.records["undefined"], cells, origin, mask)
        record = self.records["undefined"]
        self._is_all_defined = record.size <= _WORTH_SCANNING and not np.count_nonzero(record)

    def mark_in_flight(self, slots: Lanes, size: int, mark: Lanes, mask: Mask) -> None:
        """Label `slots` with the `mark` of the asynchronous copy that will write them, or with 0 for none."""
        if not self.is_copied_to:
            self.is_copied_to = True
            self.records["in flight"] = np.zeros((1, self.cells), np.int64)
        if len(self.records["in flight"]) < rows_of(slots, mask):
            self.records["in flight"] = np.repeat(self.records["in flight"], self._batch.blocks, axis=0)
        for cells in self.cells_of(slots, size):
            self._put(self.records["in flight"], cells, mark, mask)

    def in_flight(self, slots: Lanes, size: int) -> list[Lanes]:
        """Return the marks of the asynchronous copies that have yet to write each cell accessed."""
        return [take_by_row(self.records["in flight"], cells) for cells in self.cells_of(slots, size)]

    def _put(self, table: Array, slots: Lanes, value: Lanes, mask: Mask) -> None:
        batch = self._batch
        if rows_of(slots, mask) == 1:
            chosen = slice(None) if mask is None else batch.spread(mask)[0]
            table[:, batch.spread(slots)[0, chosen]] = batch.spread(value)[:, chosen]
            return
        active = batch.active(mask, batch.blocks)
        flat = batch.spread(batch.rows * table.shape[1] + slots)
        table.reshape(-1)[flat[active]] = batch.spread(value, batch.blocks)[active]


@functools.cache
def padding_bytes(dtype: np.dtype[Any]) -> Array:
    """Return a mask of a C type's bytes that may stay unset: between members, or past a union's smallest member."""
    if not dtype.fields:
        return np.zeros(dtype.itemsize, bool)
    members = []
    for member, offset, *_ in dtype.fields.values():
        unused = np.ones(dtype.itemsize, bool)
        unused[offset : offset + member.itemsize] = np.tile(padding_bytes(member.base), math.prod(member.shape))
        members.append(unused)
    is_union = all(offset == 0 for _, offset, *_ in dtype.fields.values())
    return np.asarray(np.any(members, axis=0) if is_union else np.all(members, axis=0))


def take_by_row(table: Array, columns: Lanes) -> Lanes:
    """Return each block's entries at `columns`, from a table with one row for each block or one row for all."""
    if len(table) == 1:
        return cast(Lanes, table[0].take(columns))
    if not columns.ndim or len(columns) == 1:
        return table.take(columns.reshape(-1), axis=1)
    return table.take(np.arange(0, table.size, table.shape[1])[:, None] + columns)
