"""The column of results that a chart shows, and the words that say where its numbers come from."""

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
# If nothing was timed, the first of these columns that differs between rows is shown.
_ESTIMATED = {
    "lower_bound_ms": _Column("Lower bound on the time", "ms"),
    "sectors": _Column("Global-memory sectors"),
    "conflicts": _Column("Bank conflicts"),
    "wavefronts": _Column("Shared-memory wavefronts"),
    "requests": _Column("Memory requests"),
    "occupancy": _Column("Occupancy", more_is_better=True),
    "registers": _Column("Registers per thread"),
    "spill_bytes": _Column("Spills", "bytes"),
    "bytes_moved": _Column("Least possible memory traffic", "bytes"),
    "flops": _Column("Floating-point operations"),
}


@dataclass(frozen=True)
class Quantity:
    """A column of results, as a chart shows it."""

    column: str
    name: str
    unit: str
    more_is_better: bool
    origins: Sequence[str]  # where the times behind it come from, such as "measured on T4"
    caveat: str = ""  # a warning, if it is not a measurement

    @property
    def axis_label(self) -> str:
        return f"{self.name} ({self.unit})" if self.unit else self.name

    @property
    def provenance(self) -> str:
        """The origins of the times, each after its footnote mark."""
        return "; ".join(f"{self._mark_of(origin)} {origin}".strip() for origin in self.origins)

    def of(self, run: ChartRow) -> float | None:
        return None if run.failure else run.amount(self.column)

    def text(self, run: ChartRow, *, with_unit: bool = True) -> str:
        """Return a run's number with its footnote mark, or the reason that it has no number."""
        amount = self.of(run)
        if amount is None:
            return run.failure or ("not timed" if self.column in _MEASURED else "unknown")
        about = "≈ " if self.column in COUNTERS and run.uncertainty else ""
        unit = f" {self.unit}" if with_unit and self.unit else ""
        return f"{about}{number_text(amount, self.unit)}{unit}{self.mark(run)}"

    def mark(self, run: ChartRow) -> str:
        """Return the footnote mark for where a run's time comes from, or "" if all the times have one origin."""
        return self._mark_of(run.origin)

    def best(self, runs: Sequence[ChartRow]) -> ChartRow | None:
        sign = -1 if self.more_is_better else 1
        known = [run for run in runs if self.of(run) is not None]
        return min(known, key=lambda run: sign * (self.of(run) or 0), default=None)

    def _mark_of(self, origin: str) -> str:
        if len(self.origins) < 2 or origin not in self.origins:
            return ""
        repeats, position = divmod(self.origins.index(origin), len(_MARKS))
        return _MARKS[position] * (1 + repeats)


def number_text(amount: float, unit: str = "", largest: float = 0) -> str:
    """Return a number with about three digits, and without its unit. For a `unit` of "µs", `amount` is in ms.

    A count gets a suffix such as k or M if it is large, or if the `largest` on its axis is.
    """
    amount *= 1000 if unit == "µs" else 1
    size = abs(amount)
    if unit in ("", "bytes") and (1e3 if largest >= 1e4 else 1e4) <= size < 1e15:
        scale, suffix = next(pair for pair in ((1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")) if size >= pair[0])
        return f"{number_text(amount / scale)} {suffix}"
    return f"{amount:,.0f}" if 99.95 <= size < 1e15 else f"{amount:.3g}"


def choose_quantity(runs: Runs, value: str | None) -> Quantity:
    """Return the quantity for the column `value`. If that is None, it is the time, or else the most useful estimate."""
    numeric = [name for name in runs.columns if any(run.amount(name) is not None for run in runs.all)]
    if value is not None and value not in numeric:
        why = "is empty" if value in runs.columns else "does not exist"
        raise ArgumentError(f"The column {value!r} {why}. {suggest(value, numeric, 'columns with numbers')}")
    column = value or _default_column(runs, numeric)
    has_times = "time_ms" in numeric
    name, unit, more_is_better = _MEASURED.get(column) or _ESTIMATED.get(column) or _Column(column)
    if unit == "ms" and 0 < max((run.amount(column) or 0 for run in runs.all), default=0) < 0.1:
        unit = "µs"
    if column in _ESTIMATED:
        origins = []
        caveat = f"Not a measurement{'' if has_times else ', as nothing was timed'}: {_basis(runs, column)}"
    else:
        origins = list(dict.fromkeys(run.origin for run in runs.all if run.device))
        caveat = "" if has_times else "Nothing was timed: a time comes only from a GPU"
    return Quantity(column, name, unit, more_is_better, origins, caveat)


def _default_column(runs: Runs, numeric: Sequence[str]) -> str:
    if "time_ms" in numeric:
        return "time_ms"
    known = [name for name in _ESTIMATED if name in numeric]
    passing = [run for run in runs.kernels if not run.failure]
    varying = [name for name in known if len({run.amount(name) for run in passing} - {None}) > 1]
    return next(iter([*varying, *known]), "time_ms")


def _basis(runs: Runs, column: str) -> str:
    """Return a phrase that says how the numbers of an estimated column were found."""
    if column in COUNTERS:
        uncertainty = max((run.uncertainty for run in runs.kernels), default=0)
        if not uncertainty:
            return "counted by the simulator"
        return (
            f"counted by the simulator. ≈ marks a count from sampled blocks, which may be "
            f"{math.ceil(100 * uncertainty)}% off, so a sweep gives nearly equal counts the same value"
        )
    if column in ("bytes_moved", "flops"):
        return "worked out from the shapes"
    rows = [run.cells for run in runs.kernels if column in run.cells]
    devices = " and ".join(dict.fromkeys(str(row.get("estimated_for", "an unnamed GPU")) for row in rows))
    return f"from the listed peak rates of {devices}" if column == "lower_bound_ms" else f"as compiled for {devices}"
