"""Time work on the GPU with CUDA events."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kernelviz.gpu.device import Gpu, cuda_errors

_MAX_TOTAL_MS = 2000
_LEAST_RUNS = 5


@dataclass(frozen=True, repr=False)
class Timing:
    """Times that `device` measured, in milliseconds."""

    device: str
    times_ms: tuple[float, ...]

    @property
    def median_ms(self) -> float:
        return float(np.median(self.times_ms))

    @property
    def spread_ms(self) -> float:
        """The interquartile range: the middle half of the runs lie within it."""
        return float(np.subtract(*np.percentile(self.times_ms, [75, 25])))

    def __repr__(self) -> str:
        return (
            f"{self.median_ms:.4g} ms on {self.device} (median of {len(self.times_ms)}, spread {self.spread_ms:.2g} ms)"
        )


def measure(gpu: Gpu, enqueue: Callable[[], None], warmup: int, repeat: int) -> Timing:
    """Slow work is repeated less, so that the whole takes about two seconds."""
    cuda = gpu.cupy.cuda

    def timed(count: int) -> list[float]:
        # All runs are queued before any is awaited, so the GPU does not sit idle between them.
        events = [(cuda.Event(), cuda.Event()) for _ in range(count)]
        for start, stop in events:
            start.record()
            enqueue()
            stop.record()
        cuda.get_current_stream().synchronize()
        return [float(cuda.get_elapsed_time(start, stop)) for start, stop in events]

    with cuda_errors(gpu, "Timing the kernel", runs_kernel=True):
        affordable = int(_MAX_TOTAL_MS / max(timed(1)[0], 1e-3))
        timed(min(warmup, affordable // 4))
        return Timing(gpu.name, tuple(timed(min(repeat, max(affordable, _LEAST_RUNS)))))
