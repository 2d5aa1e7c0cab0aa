"""The column that a chart shows, and the words that say where its numbers come from."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kernelviz.errors import ArgumentError, suggest
from kernelviz.scenes.charts.runs import ChartRow, Runs
from kernelviz.sweeps.counting import COUNTERS

_MARKS = "†‡§¶#"


class _Column(NamedTuple):
    name: str
    unit: str = ""
    more_is_better: bool = False


_MEASURED = {
    "time_ms": _Column("Time", "ms"),
    "spread_ms": _Column("Spread", "ms"),
    "gb_per_s": _Column("Bandwidth", "GB/s", True),
    "gflop_per_s": _Column("Arithmetic", "GFLOP/s", True),
}
# With no times, the first of these that tells the rows apart is shown.
_ESTIMATED = {
    "lower_bound_ms": _Column("Lower bound on the time", "ms"),
    "sectors": _Column("Global-memory sectors"),
    "conflicts": _Column("Bank conflicts"),
    "wavefronts": _Column("Shared-memory wavefronts"),
    "requests": _Column("Memory requests"),
    "occupancy": _Column("Occupancy", more_is_better=True),
    "registers": _Column("Registers a thread"),
    "spill_bytes": _Column("Spills", "bytes"),
    "bytes_moved": _Column("Least traffic", "bytes"),
    "flops": _Column("Floating-point operations"),
}


@dataclass(frozen=True)
class Quantity:
    column: str
    name: str
    unit: str
    more_is_better: bool
    origins: Sequence[str]  # of the times behind it
    caveat: str = ""  # where it is no measurement

    @property
    def axis_label(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name

    @property
    def provenance(self) -> str:
        marks = _marks(self.origins)
        return "; ".join(f"{marks[origin]} {origin}".strip() for origin in self.origins)

    def of(self, run: ChartRow) -> float | None:
        return None if run.failure else run.amount(self.column)

    def text(self, run: ChartRow, *, with_unit: bool = True) -> str:
        """The number with the mark of its origin, or why there is none."""
        if (amount := self.of(run)) is None:
            return run.failure or ("not timed" if self.column in _MEASURED else "unknown")
        about = "≈ " if self.column in COUNTERS and run.uncertainty else ""
        return f"{about}{number_text(amount, self.unit)} {self.unit * with_unit}".strip() + self.mark(run)

    def mark(self, run: ChartRow) -> str:
        return _marks(self.origins).get(run.origin, "")

    def best(self, runs: Sequence[ChartRow]) -> ChartRow | None:
        sign = -1 if self.more_is_better else 1
        known = [run for run in runs if self.of(run) is not None]
        return min(known, key=lambda run: sign * (self.of(run) or 0), default=None)


def _marks(origins: Sequence[str]) -> dict[str, str]:
    is_mixed = len(origins) > 1
    return {origin: _MARKS[n % len(_MARKS)] * (1 + n // len(_MARKS)) * is_mixed for n, origin in enumerate(origins)}


def number_text(amount: float, unit: str = "", beside: float = 0) -> str:
    """Three digits. A count gets k, M or G if it is large, or is `beside` a large one. A time is given in ms."""
    amount *= 1000 if unit == "µs" else 1
    size = abs(amount)
    if unit in ("", "bytes") and (1e3 if beside >= 1e4 else 1e4) <= size < 1e15:
        scale, suffix = next(pair for pair in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")) if size >= pair[0])
        return f"{number_text(amount / scale)} {suffix}"
    if size >= 99.95:
        return f"{amount:,.0f}" if size < 1e15 else f"{amount:.3g}"
    return f"{amount:.3g}"


def choose_quantity(runs: Runs, value: str | None) -> Quantity:
    numeric = [name for name in runs.columns if any(run.amount(name) is not None for run in runs.all)]
    if value is not None and value not in numeric:
        why = "is empty" if value in runs.columns else "does not exist"
        raise ArgumentError(f"The column {value!r} {why}. {suggest(value, numeric, 'columns with numbers')}")
    column = value or _default_column(runs, numeric)
    has_times = "time_ms" in numeric
    if column in _ESTIMATED:
        caveat = f"Not a measurement{'' if has_times else ', as nothing was timed'}: {_basis(runs, column)}"
        return Quantity(column, *_in_fitting_unit(_ESTIMATED[column], runs, column), [], caveat)
    origins = list(dict.fromkeys(run.origin for run in runs.all if run.device))
    caveat = "" if has_times else "Nothing was timed: a time comes only from a GPU"
    return Quantity(column, *_in_fitting_unit(_MEASURED.get(column, _Column(column)), runs, column), origins, caveat)


def _in_fitting_unit(described: _Column, runs: Runs, column: str) -> _Column:
    is_short = described.unit == "ms" and 0 < max((run.amount(column) or 0 for run in runs.all), default=0) < 0.1
    return described._replace(unit="µs") if is_short else described


def _default_column(runs: Runs, numeric: Sequence[str]) -> str:
    if "time_ms" in numeric:
        return "time_ms"
    known = [name for name in _ESTIMATED if name in numeric]
    passing = [run for run in runs.kernels if not run.failure]
    telling = [name for name in known if len({run.amount(name) for run in passing} - {None}) > 1]
    return next(iter([*telling, *known]), "time_ms")


def _basis(runs: Runs, column: str) -> str:
    rows = [run.cells for run in runs.kernels if column in run.cells]
    if column in COUNTERS:
        if not (uncertainty := max((run.uncertainty for run in runs.kernels), default=0)):
            return "counted by the simulator"
        return (
            f"counted by the simulator. ≈ marks a count from sampled blocks, which may be "
            f"{math.ceil(100 * uncertainty)}% off, so a sweep gives close ones the same value"
        )
    if column in ("bytes_moved", "flops"):
        return "worked out from the shapes"
    devices = " and ".join(dict.fromkeys(str(row.get("estimated_for", "an unnamed GPU")) for row in rows))
    return f"from the listed peak rates of {devices}" if column == "lower_bound_ms" else f"as compiled for {devices}"
