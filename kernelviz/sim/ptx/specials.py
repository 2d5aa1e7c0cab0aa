"""PTX's special registers, such as `%tid.x`. The clock registers are left out, because the simulator keeps no time."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from kernelviz.cuda.launch import Launch
from kernelviz.hardware.attributes import ONE_BLOCK
from kernelviz.hardware.warp import WARP_SIZE
from kernelviz.ir.calls import ClusterPlace
from kernelviz.sim.flow.cooperating_blocks import cluster_place
from kernelviz.sim.machine.lanes import Batch
from kernelviz.sim.ptx import addresses

_Read = Callable[[Batch, Launch], Any]


def _registers_of_axis(axis: int) -> dict[str, _Read]:
    name = "xyz"[axis]
    return {
        f"%tid.{name}": lambda batch, _: batch.axes[f"threadIdx.{name}"],
        f"%ctaid.{name}": lambda batch, _: batch.axes[f"blockIdx.{name}"],
        f"%ntid.{name}": lambda _, launch: launch.block[axis],
        f"%nctaid.{name}": lambda _, launch: launch.grid[axis],
        f"%cluster_ctaid.{name}": lambda batch, _: cluster_place(batch, ClusterPlace("block", axis)),
        f"%clusterid.{name}": lambda batch, _: cluster_place(batch, ClusterPlace("cluster", axis)),
        f"%cluster_nctaid.{name}": lambda _, launch: launch.cluster[axis],
        f"%nclusterid.{name}": lambda _, launch: launch.grid[axis] // launch.cluster[axis],
    }


SPECIAL_REGISTERS: dict[str, _Read] = {
    **_registers_of_axis(0),
    **_registers_of_axis(1),
    **_registers_of_axis(2),
    "WARP_SZ": lambda *_: WARP_SIZE,
    "%laneid": lambda batch, _: batch.lane,
    "%warpid": lambda batch, _: batch.thread // WARP_SIZE,
    "%lanemask_eq": lambda batch, _: 1 << batch.lane,
    "%lanemask_lt": lambda batch, _: (1 << batch.lane) - 1,
    "%lanemask_le": lambda batch, _: (2 << batch.lane) - 1,
    "%lanemask_ge": lambda batch, _: -(1 << batch.lane),
    "%lanemask_gt": lambda batch, _: -(2 << batch.lane),
    "%reserved_smem_offset_1": lambda *_: addresses.generic_to_shared(addresses.start_of(addresses.RESERVED_SHARED)),
    "%dynamic_smem_size": lambda _, launch: launch.shared_bytes,
    "%cluster_ctarank": lambda batch, _: batch.cluster_ranks,
    "%cluster_nctarank": lambda batch, _: batch.cluster_blocks,
    "%is_explicit_cluster": lambda _, launch: launch.cluster != ONE_BLOCK,
    # These are the halves of a pointer to the grid barrier's counter. It is tested for null, but never dereferenced.
    "%envreg1": lambda *_: 0,
    "%envreg2": lambda _, launch: launch.cooperative,
}
