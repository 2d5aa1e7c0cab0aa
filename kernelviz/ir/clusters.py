"""Calls that reach past a block: its place in its cluster, and the barriers of a cluster and of the grid."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from kernelviz.hardware.attributes import CLUSTERS
from kernelviz.hardware.features import Feature
from kernelviz.ir.expr import Intrinsic

Team = Literal["cluster", "grid"]  # the blocks that meet at a barrier


@dataclass(frozen=True)
class ClusterPlace(Intrinsic):
    """The block's rank or index in its cluster, or the cluster's index in the grid."""

    kind: Literal["rank", "block", "cluster"]
    axis: int = 0

    @property
    def feature(self) -> Feature:
        return CLUSTERS

    @property
    def is_pure(self) -> bool:
        return True


@dataclass(frozen=True)
class TeamBarrier(Intrinsic):
    team: Team

    @property
    def feature(self) -> Feature | None:
        return CLUSTERS if self.team == "cluster" else None
