"""A block's place in its cluster, and the barriers of a cluster and of the grid, on the IR engine."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from kernelviz.ir.clusters import ClusterPlace, TeamBarrier
from kernelviz.ir.expr import Call
from kernelviz.sim.flow.teams import cluster_place, in_teams_of, report_absent
from kernelviz.sim.ir.calls.registry import Evaluate, runs
from kernelviz.sim.machine.lanes import Lanes, Mask, both

if TYPE_CHECKING:
    from kernelviz.sim.ir.engine import IrEngine


@runs(ClusterPlace)
def _place(what: ClusterPlace, call: Call, engine: IrEngine, _line: int) -> Evaluate:
    return lambda _: cluster_place(engine.machine.batch, what).astype(call.dtype.numpy)


@runs(TeamBarrier)
def _barrier(what: TeamBarrier, _call: Call, engine: IrEngine, line: int) -> Evaluate:
    machine = engine.machine
    team = what.team

    def run(mask: Mask) -> Lanes:
        present = machine.batch.active(mask)
        blocks = in_teams_of(machine.batch, team, present)
        # The hardware counts a cluster's arrivals, and lets off threads that have returned. A grid's are software's.
        if (absent := both(engine.alive if team == "cluster" else None, blocks & ~present)).any():
            report_absent(machine, team, present, absent, line)
        machine.barrier(mask)
        machine.ordering.arrive(team, blocks)
        machine.ordering.meet(team, blocks)
        return np.True_

    return run
