"""A script's launch bounds, and its cooperating blocks: clusters and the cooperative grid."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

from kernelviz.errors import AlgorithmError
from kernelviz.hardware.attributes import LaunchAttributes, as_bounds, as_cluster
from kernelviz.ir.calls import BlockGroup, BlockGroupBarrier, ClusterPlace
from kernelviz.ir.dtypes import INT32
from kernelviz.ir.expr import Call
from kernelviz.ir.stmt import Do
from kernelviz.lang.functions import with_help
from kernelviz.lang.script.tracing import current
from kernelviz.lang.value import Value

_UNSET = LaunchAttributes()
_AXIS_HELP = 'Args:\n    axis: "x", "y" or "z".\n\n'
_INDEX_HELP = """{arguments}Returns:
    An int32 `Value`.

Example:
    >>> @kv.script
    ... def example(Y: kv.array(4, "int32")):
    ...     for b in kv.thread_binding(4, "blockIdx.x"):
    ...         kv.cluster(2)
    ...         Y[b] = kv.{name}()
    >>> print(example.simulate().arrays["Y"])
    [{printed}]
"""


def launch_bounds(threads: int | None = None, min_blocks: int | None = None, max_cluster: int | None = None) -> None:
    """Set this launch's `__launch_bounds__`, from which the compiler limits each thread's registers.

    Args:
        threads: The most threads that a block may have. By default, it is the block's size.
        min_blocks: The number of blocks that should fit on one multiprocessor at once.
        max_cluster: The most blocks that a cluster may have. It needs `min_blocks`.

    Example:
        >>> @kv.script
        ... def bounded(Y: kv.array(64)):
        ...     for t in kv.thread_binding(64, "threadIdx.x"):
        ...         kv.launch_bounds(128, 2)
        ...         Y[t] = 0
        >>> "__launch_bounds__(128, 2)" in bounded.source
        True
    """
    _set_attribute("kv.launch_bounds", "bounds", as_bounds(threads, min_blocks, max_cluster))


def cluster(x: int | Sequence[int], y: int = 1, z: int = 1) -> None:
    """Group this launch's blocks into clusters, whose blocks run at the same time. It needs sm_90 or later.

    Args:
        x: The number of blocks in a cluster along x, or the cluster's whole shape as a sequence.
        y: The number along y.
        z: The number along z. Each of the three must divide the grid's extent on its axis.

    Example:
        >>> @kv.script
        ... def pairs(Y: kv.array(4)):
        ...     for b in kv.thread_binding(4, "blockIdx.x"):
        ...         kv.cluster(2)
        ...         Y[b] = 0
        >>> pairs.launches[0].cluster
        (2, 1, 1)
    """
    _set_attribute("kv.cluster", "cluster", as_cluster(x, y, z))


@with_help(_INDEX_HELP, arguments="", printed="0 1 0 1")
def cluster_rank() -> Value:
    """Return this block's number in its cluster, counting along x first, then y, then z."""
    current("kv.cluster_rank")
    return Value(Call(ClusterPlace("rank"), (), INT32))


@with_help(_INDEX_HELP, arguments=_AXIS_HELP, printed="0 1 0 1")
def block_in_cluster(axis: str = "x") -> Value:
    """Return this block's index in its cluster, along one axis."""
    return _index("kv.block_in_cluster", "block", axis)


@with_help(_INDEX_HELP, arguments=_AXIS_HELP, printed="0 0 1 1")
def cluster_index(axis: str = "x") -> Value:
    """Return the index of this block's cluster in the grid, along one axis."""
    return _index("kv.cluster_index", "cluster", axis)


def cluster_sync() -> None:
    """Wait for every thread of the cluster. After that, each can read what the others wrote before the barrier.

    Example:
        >>> @kv.script
        ... def swap(X: kv.array(4, "int32"), Y: kv.array(4, "int32")):
        ...     for b in kv.thread_binding(4, "blockIdx.x"):
        ...         kv.cluster(2)
        ...         X[b] = b
        ...         kv.cluster_sync()
        ...         Y[b] = X[b ^ 1]
        >>> print(swap.simulate().arrays["Y"])
        [1 0 3 2]
    """
    _barrier("cluster")


def grid_sync() -> None:
    """Wait for every thread of the grid. After that, each can read what the others wrote before the barrier.

    No thread may have returned. The launch becomes cooperative, so all its blocks must fit on the GPU at once.

    Example:
        >>> @kv.script
        ... def reverse(X: kv.array(4, "int32"), Y: kv.array(4, "int32")):
        ...     for b in kv.thread_binding(4, "blockIdx.x"):
        ...         X[b] = b
        ...         kv.grid_sync()
        ...         Y[b] = X[3 - b]
        >>> print(reverse.simulate().arrays["Y"])
        [3 2 1 0]
    """
    _set_attribute("kv.grid_sync", "cooperative", True)
    _barrier("grid")


def _index(what: str, kind: Literal["block", "cluster"], axis: object) -> Value:
    current(what)
    name = "".join(str(axis).lower().split()).removeprefix("blockidx.")
    if name not in ("x", "y", "z"):
        raise AlgorithmError(f'{what} takes the axis "x", "y" or "z", not {axis!r}.')
    return Value(Call(ClusterPlace(kind, "xyz".index(name)), (), INT32))


def _barrier(group: BlockGroup) -> None:
    tracer = current(f"kv.{group}_sync")
    tracer.emit(Do(Call(BlockGroupBarrier(group))))
    tracer.invalidate_reads(lambda buffer: buffer.scope != "local")


def _set_attribute(what: str, name: str, value: Any) -> None:
    """Set one attribute of the current launch. Raise AlgorithmError if it was already set to another value."""
    if (launch := current(what).launch) is None:
        raise AlgorithmError(
            f"{what} decides how a kernel is launched, so it cannot be in a @kv.device_function. "
            "Move it to the script, or to a plain Python function that the script calls."
        )
    earlier = getattr(launch.attributes, name)
    if earlier not in (value, getattr(_UNSET, name)):
        raise AlgorithmError(f"{what} is given {value} here, but this launch already has {earlier}. Keep one.")
    launch.attributes = replace(launch.attributes, **{name: value})
