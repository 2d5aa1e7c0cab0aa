"""Blocks that may wait for each other, and so run in one batch: a cluster, or all of a cooperative grid."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from kernelviz.cuda.launch import Launch
from kernelviz.hardware.limits import BLOCK_AXES
from kernelviz.ir.clusters import ClusterPlace, Team
from kernelviz.sim.machine.lanes import Array, Batch, Lanes, Mask, coordinates
from kernelviz.sim.machine.machine import Machine


def with_teammates(launch: Launch, blocks: Sequence[int]) -> Sequence[int]:
    """`blocks` and all that they may wait for. The first stays first, since pictures are of that one."""
    if launch.blocks_together == 1 or blocks == range(launch.blocks):
        return blocks
    everyone = in_running_order(launch, blocks)
    return range(launch.blocks) if len(everyone) == launch.blocks and not blocks[0] else everyone


def in_running_order(launch: Launch, blocks: Sequence[int]) -> Sequence[int]:
    """As `with_teammates`, with each cluster's blocks next to each other."""
    size = math.prod(launch.cluster)
    (width, height, _) = launch.grid
    if launch.blocks_together == 1 or (size == launch.cluster[0] and blocks == range(launch.blocks)):
        return blocks
    chosen = np.array([blocks[0], *range(launch.blocks)] if launch.cooperative else blocks, np.int64)
    x, y, z = (at - at % extent for at, extent in zip(coordinates(chosen, launch.grid), launch.cluster, strict=True))
    corners = np.array(list(dict.fromkeys(((z * height + y) * width + x).tolist())))
    x, y, z = coordinates(np.arange(size), launch.cluster)
    numbers = (corners[:, None] + (z * height + y) * width + x).ravel().tolist()
    return list(dict.fromkeys([blocks[0], *numbers]))


def cluster_place(batch: Batch, place: ClusterPlace) -> Lanes:
    if place.kind == "rank":
        return batch.cluster_ranks
    cluster, within = np.divmod(batch.axes[BLOCK_AXES[place.axis]], batch.cluster[place.axis])
    return cluster if place.kind == "cluster" else within


def by_team(batch: Batch, team: Team, value: Lanes) -> Array:
    """`value` with a row for each team of the batch, and a column for each of its threads."""
    teams = 1 if team == "grid" else batch.blocks // batch.cluster_blocks
    return batch.spread(value, batch.blocks).reshape(teams, -1)


def by_block(batch: Batch, per_team: Array) -> Array:
    """One value for each team, given to each of its blocks."""
    return np.repeat(per_team, batch.blocks // len(per_team))[:, None]


def in_teams_of(batch: Batch, team: Team, threads: Mask) -> Array:
    """For each block, whether any of `threads` is in its team."""
    return by_block(batch, np.asarray(by_team(batch, team, threads).any(axis=1)))


def report_absent(machine: Machine, team: Team, waiting: Mask, absent: Mask, line: int) -> None:
    batch = machine.batch
    reporter = machine.reporter
    missing = batch.first_of(absent)
    place = batch.first_of(waiting & in_teams_of(batch, team, batch.rows == missing[0]))
    text = (
        f"waits at this {team} barrier, but {batch.describe(missing)} does not reach it. Every thread of the {team} "
        f"must{', so none may return early' * (team == 'grid')}: guard the loads and stores, and leave the barrier "
        "outside."
    )
    reporter.add("divergent-barrier", line, place, text, other=reporter.identify(missing))
