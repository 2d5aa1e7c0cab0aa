"""Distributed shared memory, through which a block accesses the shared memory of other blocks in its cluster.

`mapa` turns an address in the block's own shared memory into the same address in another block. It does so by setting
a tag, the other block's rank plus 1, in four bits of the offset that no array is large enough to need.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, cast

import numpy as np

from kernelviz.errors import counted
from kernelviz.sim.machine.lanes import Array, Batch, Lanes, Mask, both
from kernelviz.sim.machine.machine import Machine
from kernelviz.sim.machine.memory import SharedBuffer
from kernelviz.sim.machine.poison import RegisterValue
from kernelviz.sim.ptx import addresses
from kernelviz.sim.ptx.instructions.semantics import S64, U32, Modifiers, Semantics, instruction, signed
from kernelviz.sim.ptx.memory import AddressSpace

_TAG_SHIFT = 19
_MAX_TAG = 15


def _tag(address: Any) -> Any:
    """Return an address's tag. The offset is rounded, so that a small negative index does not change the tag."""
    return (address + (1 << _TAG_SHIFT - 1)) >> _TAG_SHIFT & _MAX_TAG


@instruction("mapa", on="integers")
def _map_address(m: Modifiers) -> Semantics:
    m.take("shared::cluster")
    dtype = signed(m.type)

    def mapped(address: Any, rank: Any) -> Any:
        return address + ((np.minimum(rank, _MAX_TAG - 1).astype(dtype) + 1 - _tag(address)) << _TAG_SHIFT)

    return Semantics(mapped, (dtype, U32), dtype)


class DistributedBuffer(SharedBuffer):
    """A shared array that other blocks can access. The blocks' copies are stored one after another."""

    is_distributed = True

    def __init__(self, name: str, dtype: np.dtype[Any], shape: tuple[int, ...], nbytes: int, batch: Batch) -> None:
        super().__init__(name, dtype, shape, nbytes, batch)
        self.records["undefined"] = np.repeat(self.records["undefined"], batch.blocks, axis=0)
        self.rows_away: Array = np.zeros_like(batch.rows)  # from each thread's block to the one it is accessing

    def slots(self, index: Lanes, size: int) -> Lanes:
        return cast(Lanes, index + self.rows_away * (self.cells * self.cell_bytes // size))

    def _places(self, cells: Lanes) -> Lanes:
        rows_away, own = np.divmod(cells, self.cells)
        return super()._places(own) + rows_away


class ClusterAddressSpace(AddressSpace):
    """The address space of a kernel with clusters, which also resolves the addresses that `mapa` returns."""

    def __init__(self, machine: Machine, ranges: dict[int, Any]) -> None:
        super().__init__(machine, ranges)
        batch = machine.batch
        first_rows = np.arange(0, batch.blocks, batch.cluster_blocks)[:, None]
        self._row_of_rank = first_rows + batch.cluster_ranks.reshape(-1, batch.cluster_blocks).argsort(axis=1)
        # By array and line: the time of each thread's last access to another block (or -1), and that block's row.
        self._remote_accesses: dict[tuple[str, int], tuple[Array, Array]] = {}

    def check_remote_blocks_alive(self) -> None:
        """Report each access to another block that no cluster barrier follows, since that block may exit first."""
        for (name, line), (time, row) in self._remote_accesses.items():
            unsafe = time >= self._machine.ordering.acquired_until.get("cluster", 0)
            if unsafe.any():
                self._report_absent_block(name, line, unsafe, row, "may have exited by then", "before the kernel's end")

    def targets(
        self, address: RegisterValue, size: int, op: str, mask: Mask, line: int
    ) -> Iterator[tuple[Any, Lanes, Mask]]:
        machine = self._machine
        batch = machine.batch
        address, defined = machine.defined_index(address, mask, "forms an address from", line)
        if defined is False:
            return
        mask = defined
        address = address.view(S64)
        number = address >> addresses.RANGE_BITS
        tag = np.where((number > 0) & (number < addresses.SHARED_RANGES), _tag(address), 0)
        if not both(mask, tag != 0).any():
            yield from super().targets(address, size, op, mask, line)
            return
        outside = both(mask, tag > batch.cluster_blocks)
        if outside.any():
            text = (
                "uses the shared memory of a block that its cluster does not have: the cluster has "
                f"{counted(batch.cluster_blocks, 'block')}. Check the rank, and __cluster_dims__."
            )
            machine.reporter.add("out-of-bounds", line, batch.first_of(outside), text)
            mask = both(mask, batch.spread(~outside))
            if not mask.any():
                return
        rank = np.clip(tag - 1, 0, batch.cluster_blocks - 1)
        row = np.where(tag == 0, batch.rows, self._row_of_rank[batch.rows // batch.cluster_blocks, rank])
        for buffer, offset, threads in super().targets(address - (tag << _TAG_SHIFT), size, op, mask, line):
            if isinstance(buffer, DistributedBuffer):
                self._note_remote_access(buffer.name, line, both(threads, row != batch.rows), row)
                buffer.rows_away = row - batch.rows
            yield buffer, offset, threads
            if isinstance(buffer, DistributedBuffer):
                buffer.rows_away = np.zeros_like(batch.rows)

    def _note_remote_access(self, name: str, line: int, threads: Lanes, row: Array) -> None:
        """Record an access to the blocks in `row`, and report it if no cluster barrier has come before it."""
        ordering = self._machine.ordering
        if not self._machine.options.check:
            return
        early = threads & ~ordering.has_passed_group_barrier
        if early.any():
            self._report_absent_block(name, line, early, row, "may not have started yet", "before it")
        times, rows = self._remote_accesses.get((name, line), (-1, 0))
        self._remote_accesses[name, line] = np.where(threads, ordering.time, times), np.where(threads, row, rows)

    def _report_absent_block(self, name: str, line: int, threads: Mask, row: Array, why: str, where: str) -> None:
        batch = self._machine.batch
        reporter = self._machine.reporter
        place = batch.first_of(threads)
        owner = int(batch.pick(row, place))
        text = (
            f"uses {name} of the block of rank {batch.cluster_ranks[owner, 0]} in its cluster, which {why}. "
            f"Put a cluster barrier {where}."
        )
        reporter.add("race", line, place, text, other=reporter.identify((owner, 0)), buffer=name)
