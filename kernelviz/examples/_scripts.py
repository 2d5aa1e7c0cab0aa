"""Kernels that `kv.compute` cannot express: a scan across a warp, and a histogram."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np

from kernelviz.api.script import Script, script
from kernelviz.examples._common import Factor, LongLength, Threads, positive_int
from kernelviz.hardware.warp import SHUFFLE_WIDTHS, WARP_SIZE
from kernelviz.lang.script.arrays import array, shared
from kernelviz.lang.script.loops import thread_binding
from kernelviz.lang.script.threads import atomic_add, shfl_up, shuffle_width, syncthreads

_BINS = 256


def warp_scan(rows: Annotated[int, (1, 4, 64, 1000)] = 4, width: Annotated[int, SHUFFLE_WIDTHS] = WARP_SIZE) -> Script:
    """Return a script that computes running sums with shuffles. Each warp scans a row of 32 integers.

    Args:
        rows: The number of rows.
        width: The sum starts again after this many elements, which is a power of two up to 32.

    Example:
        >>> kv.examples.warp_scan(2, width=8).check().status
        'ok'
    """
    rows = positive_int(rows, "rows")
    width = shuffle_width(width)
    distances = [distance for distance in SHUFFLE_WIDTHS if distance < width]

    @script(reference=lambda X: X.reshape(-1, width).cumsum(axis=1, dtype=np.int32).reshape(X.shape))
    def scan(X: array((rows, WARP_SIZE), "int32"), Y: array((rows, WARP_SIZE), "int32")) -> None:
        for row in thread_binding(rows, "blockIdx.x"):
            for lane in thread_binding(WARP_SIZE, "threadIdx.x"):
                total = X[row, lane]
                for distance in distances:
                    lower = shfl_up(total, distance, width)
                    # The first lanes of a group get their own value back, and must not add it.
                    if lane % width >= distance:
                        total += lower
                Y[row, lane] = total

    return scan


def histogram(
    n: LongLength = 2**16, threads: Threads = 256, blocks: Factor = 8, in_shared: Annotated[bool, (True, False)] = True
) -> Script:
    """Return a script that counts how often each byte occurs in X, with atomic additions.

    Args:
        n: The length of X.
        threads: The threads in a block.
        blocks: The blocks in the grid.
        in_shared: Whether each block first counts in shared memory, and then adds each of its bins to `counts`.

    Example:
        >>> kv.examples.histogram(1000, blocks=2).check().status
        'ok'
    """
    threads = positive_int(threads, "threads")
    blocks = positive_int(blocks, "blocks")

    def expected(X: Any, counts: Any) -> Any:
        return counts + np.bincount(X, minlength=_BINS)

    @script(reference=expected)
    def count(X: array(n, "uint8"), counts: array(_BINS, "int32")) -> None:
        for block in thread_binding(blocks, "blockIdx.x"):
            own = shared(_BINS, "int32") if in_shared else counts
            for thread in thread_binding(threads, "threadIdx.x"):
                if in_shared:
                    for value in range(thread, _BINS, threads):
                        own[value] = 0
                    syncthreads()
                for i in range(block * threads + thread, n, blocks * threads):
                    atomic_add(own[X[i]], 1)
                if in_shared:
                    syncthreads()
                    for value in range(thread, _BINS, threads):
                        atomic_add(counts[value], own[value])

    return count
