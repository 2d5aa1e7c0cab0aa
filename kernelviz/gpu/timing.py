"""How to time, and what a GPU measured."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np

from kernelviz.errors import ArgumentError, whole_number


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
