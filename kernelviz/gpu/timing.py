"""Time work on a GPU with CUDA events: the options, the measurement and its result."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from kernelviz.errors import ArgumentError, whole_number
from kernelviz.gpu.device import Gpu, cuda_errors, raise_if_sticky
from kernelviz.gpu.exclusive import exclusively

Enqueue = Callable[[], object]

_MAX_TOTAL_MS = 2000
_LEAST_RUNS = 5
_SHORT_MS = 0.2  # below this, the microseconds that a launch and two events cost begin to show
_LONG_MS = 10
_GRAPH_MS = 1
_MAX_LAUNCHES_PER_GRAPH = 100
_CACHE_SIZES_TO_EVICT = 4


@dataclass(frozen=True)
class TimingOptions:
    """The options of a measurement.

    `l2="cold"` evicts the cache before each run. `graph="auto"` uses a CUDA graph for short work on a warm cache.
    """

    warmup: int = 10
    repeat: int = 50
    l2: Literal["warm", "cold"] = "warm"
    graph: bool | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        l2 = str(self.l2).strip().lower()
        if l2 not in ("warm", "cold"):
            raise ArgumentError(f'l2 must be "warm" or "cold", not {self.l2!r}.')
        graph = bool(self.graph) if isinstance(self.graph, bool | np.bool_) else str(self.graph).strip().lower()
        if graph not in (True, False, "auto"):
            raise ArgumentError(f'graph must be "auto", True or False, not {self.graph!r}.')
        plain = {
            "warmup": whole_number(self.warmup, "warmup", ArgumentError, 0),
            "repeat": whole_number(self.repeat, "repeat", ArgumentError),
            "l2": l2,
            "graph": graph,
        }
        for name, value in plain.items():
            object.__setattr__(self, name, value)


@dataclass(frozen=True, repr=False)
class Timing:
    """The times that a GPU measured, each for one run of a whole kernel. `Kernel.time` returns one.

    Args:
        device: The name of the GPU.
        times_ms: The time of each run, in milliseconds.
        l2: "cold" if the L2 cache was evicted before each run, "warm" if it was not, or None if that is unknown.
        launches_per_graph: The number of runs in a CUDA graph, of which each time is the mean. None without a graph.
        bytes_moved: The least traffic that the kernel needs: each input read once, and each output written once.
        flops: The number of floating-point operations in one run.
        checked: False if the kernel had no reference to be checked against.
        tensor_cores: Whether the kernel uses tensor cores, so that their peak rate applies to it.

    Example:
        >>> timing = kv.Timing("a made-up GPU", (1.0, 2.0, 3.0), bytes_moved=8_000_000)
        >>> timing.median_ms, timing.spread_ms, timing.gb_per_s
        (2.0, 1.0, 4.0)
    """

    device: str
    times_ms: tuple[float, ...]
    l2: str | None = None
    launches_per_graph: int | None = None
    bytes_moved: int | None = None
    flops: int | None = None
    checked: bool | None = None
    tensor_cores: bool = False

    @property
    def median_ms(self) -> float:
        """The median time of a run, in milliseconds."""
        return float(np.median(self.times_ms))

    @property
    def spread_ms(self) -> float:
        """The interquartile range of the times, in milliseconds: the width of the middle half of the runs."""
        return float(np.subtract(*np.percentile(self.times_ms, [75, 25])))

    @property
    def gb_per_s(self) -> float | None:
        """The bandwidth at the median time, in GB/s, or None if `bytes_moved` is unknown."""
        return self._billions_per_second(self.bytes_moved)

    @property
    def gflop_per_s(self) -> float | None:
        """The arithmetic rate at the median time, in GFLOP/s, or None if `flops` is unknown."""
        return self._billions_per_second(self.flops)

    def _billions_per_second(self, count: int | None) -> float | None:
        return None if count is None or self.median_ms <= 0 else count / self.median_ms / 1e6

    def __repr__(self) -> str:
        notes = [f"median of {len(self.times_ms)}", f"spread {self.spread_ms:.2g} ms"]
        if self.l2 == "cold":
            notes.append("cold L2")
        if self.checked is False:
            notes.append("unchecked")
        rates = {"GB/s": self.gb_per_s, "GFLOP/s": self.gflop_per_s}
        shown = ", ".join(f"{rate:{',.0f' if rate >= 100 else '.3g'}} {unit}" for unit, rate in rates.items() if rate)
        summary = f"{self.median_ms:.4g} ms on {self.device} ({', '.join(notes)})"
        return f"{summary}: {shown}" if shown else summary


def measure(gpu: Gpu, enqueue: Enqueue, options: TimingOptions, what: str) -> Timing:
    """Time `enqueue`, which puts one run on the current stream. Slow work is repeated less, to take about 2 s."""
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
        runs_per_sample = launches or 1
        affordable = int(_MAX_TOTAL_MS / max(estimate_ms * runs_per_sample, 1e-3))
        warmup = min(options.warmup, affordable // 4)
        times = _timed(gpu, enqueue, warmup + min(options.repeat, max(affordable, _LEAST_RUNS)), evict)[warmup:]
    each_run = (float(f"{time / runs_per_sample:.6g}") for time in times)  # events are no more precise than this
    return Timing(gpu.name, tuple(each_run), options.l2, launches)


def _estimate_ms(gpu: Gpu, enqueue: Enqueue, before_each: Enqueue | None) -> float:
    """Return a rough time for one run. Short work is repeated, because the first launch is much slower."""
    (first,) = _timed(gpu, enqueue, 1, before_each)
    return first if first >= _LONG_MS else min(_timed(gpu, enqueue, _LEAST_RUNS, before_each))


def _timed(gpu: Gpu, enqueue: Enqueue, count: int, before_each: Enqueue | None) -> list[float]:
    """Return the milliseconds of `count` runs. All are queued before any is awaited, so the GPU is never idle."""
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
    """Return how many runs to put in one CUDA graph, or None to use no graph."""
    if options.l2 == "cold":  # a second launch would find the cache warm
        return 1 if options.graph is True else None
    if options.graph is False or (options.graph == "auto" and estimate_ms >= _SHORT_MS):
        return None
    return max(1, int(_GRAPH_MS / max(estimate_ms, _GRAPH_MS / _MAX_LAUNCHES_PER_GRAPH)))


def _cache_eviction(gpu: Gpu) -> Enqueue:
    """Return work that evicts L2 by reading. Writing would leave dirty lines for the timed run to write back."""
    evict: Enqueue = gpu.cupy.zeros(_CACHE_SIZES_TO_EVICT * gpu.l2_bytes // 4, np.float32).sum
    return evict


def _captured(gpu: Gpu, enqueue: Enqueue, launches: int) -> Any:
    """Return a CUDA graph of `launches` runs."""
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
