"""Blocks that may wait for each other, and so run in one batch: a cluster, or all of a cooperative grid."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from kernelviz.cuda.launch import Launch
from kernelviz.hardware.limits import BLOCK_AXES
from kernelviz.ir.calls import ClusterPlace
from kernelviz.sim.machine.lanes import Batch, Lanes, coordinates


def with_cooperating_blocks(launch: Launch, blocks: Sequence[int]) -> Sequence[int]:
    """Return `blocks` and those that they may wait for. The first stays first, since the pictures show that one."""
    if launch.blocks_together == 1 or blocks == range(launch.blocks):
        return blocks
    everyone = in_running_order(launch, blocks)
    return range(launch.blocks) if len(everyone) == launch.blocks and not blocks[0] else everyone


def in_running_order(launch: Launch, blocks: Sequence[int]) -> Sequence[int]:
    """Return `blocks` and those that they may wait for, with each cluster's blocks next to each other."""
    size = math.prod(launch.cluster)
    width, height, _ = launch.grid
    if launch.blocks_together == 1 or (size == launch.cluster[0] and blocks == range(launch.blocks)):
        return blocks
    chosen = np.array([blocks[0], *range(launch.blocks)] if launch.cooperative else blocks, np.int64)
    x, y, z = (at - at % extent for at, extent in zip(coordinates(chosen, launch.grid), launch.cluster, strict=True))
    corners = np.array(list(dict.fromkeys(((z * height + y) * width + x).tolist())))
    x, y, z = coordinates(np.arange(size), launch.cluster)
    numbers = (corners[:, None] + (z * height + y) * width + x).ravel().tolist()
    return list(dict.fromkeys([blocks[0], *numbers]))


def cluster_place(batch: Batch, place: ClusterPlace) -> Lanes:
    """Return each block's rank or index in its cluster, or its cluster's index in the grid, as `place` asks."""
    if place.kind == "rank":
        return batch.cluster_ranks
    cluster, within = np.divmod(batch.axes[BLOCK_AXES[place.axis]], batch.cluster[place.axis])
    return cluster if place.kind == "cluster" else within
