"""Time work on the GPU with CUDA events."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from kernelviz.errors import ArgumentError
from kernelviz.gpu.device import Gpu, cuda_errors, raise_if_sticky
from kernelviz.gpu.exclusive import exclusively
from kernelviz.gpu.timing import Timing, TimingOptions

Enqueue = Callable[[], object]

_MAX_TOTAL_MS = 2000
_LEAST_RUNS = 5
_SHORT_MS = 0.2  # below this, the microseconds that a launch and two events cost begin to show
_LONG_MS = 10
_GRAPH_MS = 1
_MAX_LAUNCHES_PER_GRAPH = 100
_CACHE_SIZES_TO_EVICT = 4


def measure(gpu: Gpu, enqueue: Enqueue, options: TimingOptions, what: str) -> Timing:
    """`enqueue` puts one run on the current stream. Slow work is repeated less, to take about two seconds."""
    with exclusively(gpu), cuda_errors(gpu, f"Timing {what}", runs_kernel=True):
        evict = _cache_eviction(gpu) if options.l2 == "cold" else None
        estimate_ms = _estimate_ms(gpu, enqueue, evict)
        launches = _launches_per_graph(options, estimate_ms)
        if launches:
            try:
                enqueue = _captured(gpu, enqueue, launches).launch
            except RuntimeError as error:  # as from cuBLAS, or from a copy to the host
                raise_if_sticky(error, f"Timing {what}")
                if options.graph is True:
                    raise ArgumentError(f"A CUDA graph cannot hold {what}: {error}. Use graph=False.") from error
                launches = None
        affordable = int(_MAX_TOTAL_MS / max(estimate_ms * (launches or 1), 1e-3))
        warmup = min(options.warmup, affordable // 4)
        times = _timed(gpu, enqueue, warmup + min(options.repeat, max(affordable, _LEAST_RUNS)), evict)[warmup:]
    each_run = (float(f"{time / (launches or 1):.6g}") for time in times)  # events give no more digits than these
    return Timing(gpu.name, tuple(each_run), options.l2, launches)


def _estimate_ms(gpu: Gpu, enqueue: Enqueue, before_each: Enqueue | None) -> float:
    """A first run includes the host's slowest launch, which can be several times a short kernel."""
    (first,) = _timed(gpu, enqueue, 1, before_each)
    return first if first >= _LONG_MS else min(_timed(gpu, enqueue, _LEAST_RUNS, before_each))


def _timed(gpu: Gpu, enqueue: Enqueue, count: int, before_each: Enqueue | None) -> list[float]:
    """All runs are queued before any is awaited, so the GPU does not sit idle between them."""
    cuda = gpu.cupy.cuda
    events = [(cuda.Event(), cuda.Event()) for _ in range(count)]
    for start, stop in events:
        if before_each:
            before_each()
        start.record()
        enqueue()
        stop.record()
    cuda.get_current_stream().synchronize()
    return [float(cuda.get_elapsed_time(start, stop)) for start, stop in events]


def _launches_per_graph(options: TimingOptions, estimate_ms: float) -> int | None:
    if options.l2 == "cold":  # a second launch would find the cache warm
        return 1 if options.graph is True else None
    if options.graph is False or (options.graph == "auto" and estimate_ms >= _SHORT_MS):
        return None
    return max(1, int(_GRAPH_MS / max(estimate_ms, _GRAPH_MS / _MAX_LAUNCHES_PER_GRAPH)))


def _cache_eviction(gpu: Gpu) -> Enqueue:
    """It reads: writing would leave dirty lines, and the timed run would pay to write them back."""
    evict: Enqueue = gpu.cupy.zeros(_CACHE_SIZES_TO_EVICT * gpu.l2_bytes // 4, np.float32).sum
    return evict


def _captured(gpu: Gpu, enqueue: Enqueue, launches: int) -> Any:
    with _capture_stream(gpu) as stream:
        stream.begin_capture()
        try:
            for _ in range(launches):
                enqueue()
        except BaseException:
            with suppress(RuntimeError):  # ending a capture that failed reports the failure again
                stream.end_capture()
            raise
        return stream.end_capture()


@functools.cache  # CuPy keeps freed memory for the stream that used it, so a new stream each time would leak
def _capture_stream(gpu: Gpu) -> Any:
    return gpu.cupy.cuda.Stream(non_blocking=True)
