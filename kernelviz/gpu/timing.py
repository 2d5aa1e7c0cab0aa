"""How to time, and what a GPU measured."""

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
    """`l2="cold"` evicts the cache before each run. `graph="auto"` uses a CUDA graph for short work on a warm cache."""

    warmup: int = 10
    repeat: int = 50
    l2: Literal["warm", "cold"] = "warm"
    graph: bool | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        l2 = str(self.l2).strip().lower()
        if l2 not in ("warm", "cold"):
            raise ArgumentError(f'l2 is "warm" or "cold", not {self.l2!r}.')
        graph = bool(self.graph) if isinstance(self.graph, bool | np.bool_) else str(self.graph).strip().lower()
        if graph not in (True, False, "auto"):
            raise ArgumentError(f'graph is "auto", True or False, not {self.graph!r}.')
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
    """Times that `device` measured, in milliseconds, each for one run of the whole kernel."""

    device: str
    times_ms: tuple[float, ...]
    l2: str | None = None
    launches_per_graph: int | None = None  # each time is the mean of this many runs; None without a graph
    bytes_moved: int | None = None  # the least: each input read once, and each output written once
    flops: int | None = None
    checked: bool | None = None  # False if the kernel had nothing to be checked against
    tensor_cores: bool = False  # whether the kernel uses them, so that its rate has another peak

    @property
    def median_ms(self) -> float:
        return float(np.median(self.times_ms))

    @property
    def spread_ms(self) -> float:
        """The interquartile range: the middle half of the runs lie within it."""
        return float(np.subtract(*np.percentile(self.times_ms, [75, 25])))

    @property
    def gb_per_s(self) -> float | None:
        return self._billions_per_second(self.bytes_moved)

    @property
    def gflop_per_s(self) -> float | None:
        return self._billions_per_second(self.flops)

    def _billions_per_second(self, count: int | None) -> float | None:
        return None if count is None or self.median_ms <= 0 else count / self.median_ms / 1e6

    def __repr__(self) -> str:
        notes = [f"median of {len(self.times_ms)}", f"spread {self.spread_ms:.2g} ms"]
        notes += ["cold L2"] * (self.l2 == "cold") + ["unchecked"] * (self.checked is False)
        rates = {"GB/s": self.gb_per_s, "GFLOP/s": self.gflop_per_s}
        shown = ", ".join(f"{rate:{',.0f' if rate >= 100 else '.3g'}} {unit}" for unit, rate in rates.items() if rate)
        return f"{self.median_ms:.4g} ms on {self.device} ({', '.join(notes)}){shown and f': {shown}'}"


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
