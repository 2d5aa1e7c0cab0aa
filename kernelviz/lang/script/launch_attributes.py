"""What a script says about its launch, and what reaches past one block: clusters and the grid barrier."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from kernelviz.errors import AlgorithmError
from kernelviz.hardware.attributes import LaunchAttributes, as_bounds, as_cluster
from kernelviz.ir.clusters import ClusterPlace, Team, TeamBarrier
from kernelviz.ir.dtypes import INT32
from kernelviz.ir.expr import Call
from kernelviz.ir.stmt import Do
from kernelviz.lang.script.tracing import current
from kernelviz.lang.value import Value

_UNSET = LaunchAttributes()


def launch_bounds(threads: int | None = None, min_blocks: int | None = None, max_cluster: int | None = None) -> None:
    """Set the arguments of this launch's `__launch_bounds__`, as `Schedule.launch_bounds` does."""
    _declare("kv.launch_bounds", "bounds", as_bounds(threads, min_blocks, max_cluster))


def cluster(x: int | Sequence[int], y: int = 1, z: int = 1) -> None:
    """Run this launch's blocks in clusters of this shape."""
    _declare("kv.cluster", "cluster", as_cluster(x, y, z))


def cluster_rank() -> Value:
    """The block's number in its cluster, counted along x first."""
    current("kv.cluster_rank")
    return Value(Call(ClusterPlace("rank"), (), INT32))


def block_in_cluster(axis: str = "x") -> Value:
    """The block's index in its cluster along "x", "y" or "z"."""
    return _index("kv.block_in_cluster", "block", axis)


def cluster_index(axis: str = "x") -> Value:
    """The index of the block's cluster in the grid along "x", "y" or "z"."""
    return _index("kv.cluster_index", "cluster", axis)


def cluster_sync() -> None:
    """As `syncthreads`, for every thread of the cluster."""
    _barrier("cluster")


def grid_sync() -> None:
    """Wait for every thread of the grid; none may have returned. It makes the launch cooperative."""
    _declare("kv.grid_sync", "cooperative", True)
    _barrier("grid")


def _index(what: str, kind: Literal["block", "cluster"], axis: object) -> Value:
    current(what)
    if (name := "".join(str(axis).lower().split()).removeprefix("blockidx.")) not in ("x", "y", "z"):
        raise AlgorithmError(f'{what} takes the axis "x", "y" or "z", not {axis!r}.')
    return Value(Call(ClusterPlace(kind, "xyz".index(name)), (), INT32))


def _barrier(team: Team) -> None:
    tracer = current(f"kv.{team}_sync")
    tracer.emit(Do(Call(TeamBarrier(team))))
    tracer.forget_reads(lambda buffer: buffer.scope != "local")


def _declare(what: str, name: str, value: Any) -> None:
    if (launch := current(what).launch) is None:
        raise AlgorithmError(
            f"{what} decides how a kernel is launched, so it cannot be in a @kv.device_function. "
            "Move it to the script, or to a plain Python function that the script calls."
        )
    if (earlier := getattr(launch.attributes, name)) not in (value, getattr(_UNSET, name)):
        raise AlgorithmError(f"{what} is given {value} here, but this launch already has {earlier}. Keep one.")
    launch.attributes = replace(launch.attributes, **{name: value})
