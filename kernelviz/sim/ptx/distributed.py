"""Distributed shared memory: a block reaches the shared arrays of the others in its cluster, through `mapa`.

A mapped address is the block's own with the other's rank + 1 in some bits of the offset that no array fills.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from kernelviz.errors import counted
from kernelviz.sim.machine.lanes import Array, Batch, Lanes, Mask, both
from kernelviz.sim.machine.machine import Machine
from kernelviz.sim.machine.memory import SharedBuffer
from kernelviz.sim.ptx import addresses
from kernelviz.sim.ptx.memory import AddressSpace
from kernelviz.sim.ptx.semantics import S64, U32, Modifiers, Semantics, instruction, signed

_TAG_SHIFT = 19
_MOST_TAG = 15


def _tag(address: Any) -> Any:
    """Rounded, so that an index a little below zero stays an overrun of the same array."""
    return (address + (1 << _TAG_SHIFT - 1)) >> _TAG_SHIFT & _MOST_TAG


@instruction("mapa", on="integers")
def _map_address(m: Modifiers) -> Semantics:
    m.take("shared::cluster")
    dtype = signed(m.type)

    def mapped(address: Any, rank: Any) -> Any:
        return address + ((np.minimum(rank, _MOST_TAG - 1).astype(dtype) + 1 - _tag(address)) << _TAG_SHIFT)

    return Semantics(mapped, (dtype, U32), dtype)


class DistributedBuffer(SharedBuffer):
    """The blocks' copies lie one after another, so a slot past the end of a block's own is in a neighbour's."""

    is_distributed = True

    def __init__(self, name: str, dtype: np.dtype[Any], shape: tuple[int, ...], nbytes: int, batch: Batch) -> None:
        super().__init__(name, dtype, shape, nbytes, batch)
        self.records["undefined"] = np.repeat(self.records["undefined"], batch.blocks, axis=0)
        self.rows_away: Array = np.zeros_like(batch.rows)  # for each thread, in the access that is being made

    def slots(self, index: Lanes, size: int) -> Lanes:
        return index + self.rows_away * (self.cells * self.cell_bytes // size)

    def _places(self, cells: Lanes) -> Lanes:
        rows_away, own = np.divmod(cells, self.cells)
        return super()._places(own) + rows_away


class ClusterAddressSpace(AddressSpace):
    def __init__(self, machine: Machine, ranges: dict[int, Any]) -> None:
        super().__init__(machine, ranges)
        batch = machine.batch
        first_rows = np.arange(0, batch.blocks, batch.cluster_blocks)[:, None]
        self._row_of_rank = first_rows + batch.cluster_ranks.reshape(-1, batch.cluster_blocks).argsort(axis=1)
        # For each array and line, each thread's last access to another block: its time or -1, and that block's row.
        self._visits: dict[tuple[str, int], tuple[Array, Array]] = {}

    def check_owners_stayed(self) -> None:
        """Every block has ended by now. Only a cluster barrier can have kept one until its visitors were done."""
        machine = self._machine
        for (name, line), (time, row) in self._visits.items():
            if (unsafe := time >= machine.ordering.taken_up.get("cluster", 0)).any():
                self._report_no_owner(name, line, unsafe, row, "may have exited by then", "before the kernel's end")

    def targets(self, address: Lanes, size: int, op: str, mask: Mask, line: int) -> Iterator[tuple[Any, Lanes, Mask]]:
        machine = self._machine
        batch = self._machine.batch
        address, mask = machine.defined_index(address, mask, "forms an address from", line)
        if mask is False:
            return
        address = address.view(S64)
        number = address >> addresses.RANGE_BITS
        tag = np.where((number > 0) & (number < addresses.SHARED_RANGES), _tag(address), 0)
        if not both(mask, tag != 0).any():
            yield from super().targets(address, size, op, mask, line)
            return
        if (outside := both(mask, tag > batch.cluster_blocks)).any():
            text = (
                "uses the shared memory of a block that its cluster does not have: the cluster has "
                f"{counted(batch.cluster_blocks, 'block')}. Check the rank, and __cluster_dims__."
            )
            machine.reporter.add("out-of-bounds", line, batch.first_of(outside), text)
            if not (mask := both(mask, batch.spread(~outside))).any():
                return
        rank = np.clip(tag - 1, 0, batch.cluster_blocks - 1)
        row = np.where(tag == 0, batch.rows, self._row_of_rank[batch.rows // batch.cluster_blocks, rank])
        for buffer, offset, threads in super().targets(address - (tag << _TAG_SHIFT), size, op, mask, line):
            if isinstance(buffer, DistributedBuffer):
                self._note_visit(buffer.name, line, both(threads, row != batch.rows), row)
                buffer.rows_away = row - batch.rows
            yield buffer, offset, threads
            if isinstance(buffer, DistributedBuffer):
                buffer.rows_away = np.zeros_like(batch.rows)

    def _note_visit(self, name: str, line: int, visitors: Mask, row: Array) -> None:
        ordering = self._machine.ordering
        if not self._machine.options.check:
            return
        if (early := visitors & ~ordering.has_met).any():
            self._report_no_owner(name, line, early, row, "may not have started yet", "before it")
        times, rows = self._visits.get((name, line), (-1, 0))
        self._visits[name, line] = np.where(visitors, ordering.time, times), np.where(visitors, row, rows)

    def _report_no_owner(self, name: str, line: int, visitors: Mask, row: Array, why: str, where: str) -> None:
        batch = self._machine.batch
        reporter = self._machine.reporter
        place = batch.first_of(visitors)
        owner = int(batch.pick(row, place))
        text = (
            f"uses {name} of the block of rank {batch.cluster_ranks[owner, 0]} in its cluster, which {why}. "
            f"Put a cluster barrier {where}."
        )
        reporter.add("race", line, place, text, other=reporter.identify((owner, 0)), buffer=name)
