"""CUDA for a block's place in its cluster, and for the barriers of a cluster and of the grid."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kernelviz.cuda.print.calls.registry import prints
from kernelviz.ir.clusters import ClusterPlace, TeamBarrier
from kernelviz.ir.expr import Call

if TYPE_CHECKING:
    from kernelviz.cuda.print.expressions import ExpressionPrinter

_INDICES = {"block": "__clusterRelativeBlockIdx()", "cluster": "__clusterIdx()"}


@prints(ClusterPlace)
def _place(what: ClusterPlace, _call: Call, _printer: ExpressionPrinter) -> str:
    unsigned = "__clusterRelativeBlockRank()" if what.kind == "rank" else f"{_INDICES[what.kind]}.{'xyz'[what.axis]}"
    return f"int({unsigned})"


@prints(TeamBarrier)
def _barrier(what: TeamBarrier, _call: Call, printer: ExpressionPrinter) -> str:
    if what.team == "cluster":  # what `this_cluster().sync()` does, without a header that takes a second to compile
        return "__cluster_barrier_arrive(); __cluster_barrier_wait()"
    printer.headers.add("cooperative_groups.h")
    return "cooperative_groups::this_grid().sync()"
