"""Kernels that `compute` cannot say: a scan across a warp, and a histogram."""

from __future__ import annotations

from typing import Annotated, Any

import numpy as np

from kernelviz.api.script import Script, script
from kernelviz.examples._ladder import Factor, LongLength, Threads, knob
from kernelviz.hardware.warp import SHUFFLE_WIDTHS, WARP_SIZE
from kernelviz.lang.script.arrays import array, shared
from kernelviz.lang.script.loops import thread_binding
from kernelviz.lang.script.threads import atomic_add, shfl_up, shuffle_width, syncthreads

_BINS = 256


def warp_scan(rows: Annotated[int, (1, 4, 64, 1000)] = 4, width: Annotated[int, SHUFFLE_WIDTHS] = WARP_SIZE) -> Script:
    """The running sum of each `width` neighbours in a row of 32, with a warp to a row and no shared memory."""
    rows, width = knob(rows, "rows"), shuffle_width(width)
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
    """Count the bytes of X. With `in_shared`, a block counts by itself first, then adds each bin to `counts`."""
    threads, blocks = knob(threads, "threads"), knob(blocks, "blocks")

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
