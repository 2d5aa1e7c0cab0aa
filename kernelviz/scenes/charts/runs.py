"""Read whatever a chart is given, such as a sweep's table or a list of times, into one list of rows."""

from __future__ import annotations

import itertools
import math
import numbers
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from kernelviz.api.kernel import Kernel
from kernelviz.api.schedule import Schedule
from kernelviz.errors import ArgumentError, is_sequence, suggest
from kernelviz.gpu.timing import Timing
from kernelviz.run.identity import SweepTiming
from kernelviz.run.work import work_of
from kernelviz.sweeps.table import PASSING, RESULT_COLUMNS

_LABEL_CHARACTERS = 48
_TIMING_COLUMNS = ("device", "spread_ms", "gb_per_s", "gflop_per_s", "bytes_moved", "flops", "tensor_cores")


@dataclass(frozen=True, eq=False)
class ChartRow:
    """One kernel's or baseline's knobs and results. `cells` has them by column, without the empty ones."""

    cells: Mapping[str, Any]
    number: int  # counted from 1

    def amount(self, column: str) -> float | None:
        return float(self.cells[column]) if _is_number(self.cells.get(column)) else None

    @property
    def baseline(self) -> str | None:
        return str(self.cells["baseline"]) if "baseline" in self.cells else None

    @property
    def failure(self) -> str | None:
        status = self.cells.get("status", "ok")
        return None if status in PASSING else str(status)

    @property
    def device(self) -> str | None:
        """The name of the GPU that timed the row, or None if it has no time."""
        return str(self.cells["device"]) if "time_ms" in self.cells else None

    @property
    def origin(self) -> str:
        """A phrase for where the row's time comes from, such as "measured on T4"."""
        how = "recorded" if self.cells.get("timed") == "recorded" else "measured"
        status = self.cells.get("status")
        return f"{how} on {self.device}" + (f", results {status}" if status in ("sampled", "unchecked") else "")

    @property
    def spread_ms(self) -> float:
        return self.amount("spread_ms") or 0

    @property
    def uncertainty(self) -> float:
        """The uncertainty of the row's counters, as a fraction of each. It is 0 unless they come from a sample."""
        return self.amount("count_uncertainty") or 0

    def text(self, knob: str) -> str:
        value = self.cells.get(knob)
        if isinstance(value, float):  # a CSV file makes floats of a column with gaps
            return f"{value:.0f}" if value.is_integer() and abs(value) < 1e15 else f"{value:.6g}"
        return str(getattr(value, "__name__", value))

    def settings(self, knobs: Iterable[str]) -> list[str]:
        """Return "knob=value" for each of `knobs`. A baseline's row leaves out the knobs that do not apply to it."""
        return [f"{knob}={self.text(knob)}" for knob in knobs if self.baseline is None or knob in self.cells]


@dataclass(frozen=True)
class Runs:
    """The rows of a chart."""

    all: Sequence[ChartRow]
    columns: Sequence[str] = ()
    is_sweep: bool = False

    @cached_property
    def kernels(self) -> list[ChartRow]:
        return [run for run in self.all if run.baseline is None]

    @cached_property
    def baselines(self) -> list[ChartRow]:
        return [run for run in self.all if run.baseline is not None]

    @cached_property
    def knobs(self) -> list[str]:
        """The columns that are knobs. A sweep's knobs come before its results, so a user's added column is not one."""
        columns = list(self.columns)
        if self.is_sweep and set(RESULT_COLUMNS[:2]) <= set(columns):
            columns = columns[: min(map(columns.index, RESULT_COLUMNS[:2]))] or columns
        return [name for name in columns if name not in (*RESULT_COLUMNS, "label") and not name.startswith("Unnamed: ")]

    @cached_property
    def varied(self) -> list[str]:
        """The knobs that have more than one value."""
        return [knob for knob in self.knobs if len({run.text(knob) for run in self.kernels}) > 1]

    def is_numeric(self, knob: str) -> bool:
        return all(run.amount(knob) is not None for run in self.kernels)

    def values(self, knob: str) -> list[str]:
        """Return a knob's distinct values as text: sorted if they are numbers, and otherwise in the rows' order."""
        runs = sorted(self.kernels, key=lambda run: run.cells[knob]) if self.is_numeric(knob) else self.kernels
        return list(dict.fromkeys(run.text(knob) for run in runs))

    def label(self, run: ChartRow) -> str:
        """Return a short name for a row."""
        if "label" in run.cells:
            return shortened(str(run.cells["label"]))
        if run.baseline is not None:
            return shortened(", ".join([run.baseline, *run.settings(self.varied)]))
        knobs = self.varied or self.knobs
        if len(knobs) == 1 and isinstance(name := run.cells.get(knobs[0]), str):
            return shortened(name)
        return shortened(", ".join(run.settings(knobs))) or f"run {run.number}"

    def baseline_of(self, run: ChartRow) -> ChartRow | None:
        """Return the first baseline that was timed on the same GPU, and for the same sizes."""
        alike = [
            other
            for other in self.baselines
            if other.device and other.device == run.device
            if all(other.text(knob) == run.text(knob) for knob in self.varied if knob in other.cells)
        ]
        rows = [other for other in alike if other.baseline == alike[0].baseline]
        if len(rows) > 1:  # where several knobs together set the sizes, a baseline's rows may name none of them
            rows = [other for other in rows if other.amount("bytes_moved") == run.amount("bytes_moved")]
        return rows[0] if rows else None

    def with_only_baseline(self, name: str) -> Runs:
        names = list(dict.fromkeys(str(run.baseline) for run in self.baselines))
        if name not in names:
            raise ArgumentError(f"There is no baseline {name!r}. {suggest(name, names, 'baselines')}")
        return replace(self, all=[run for run in self.all if run.baseline in (None, name)])


def shortened(text: str, characters: int = _LABEL_CHARACTERS) -> str:
    line = " ".join(text.split())
    return line if len(line) <= characters else f"{line[: characters - 1]}…"


def read_runs(given: Any, caller: str) -> Runs:
    """Return the rows of what the function named `caller` was given. Only `plot_roofline` takes untimed kernels."""
    if not hasattr(given, "columns"):
        given = getattr(given, "runs", given)  # an explorer has its table here
    if hasattr(given, "columns") and {"time_ms", "device"} <= set(given.columns):
        return _from_table(given.rename(columns=str))
    if isinstance(given, Mapping):
        labelled = list(given.items())
    else:
        listed = given if is_sequence(given) else [given]
        labelled = [(f"run {n}" if isinstance(one, Timing) else f"kernel {n}", one) for n, one in enumerate(listed, 1)]
    kinds = Timing | Kernel | Schedule if caller == "plot_roofline" else Timing
    if not all(isinstance(one, kinds) for _, one in labelled):
        raise ArgumentError(
            f"{caller} takes a table from kv.sweep, an explorer, results of Kernel.time() in a list or dict, "
            "or a DataFrame with the columns time_ms and device."
        )
    rows = [{"label": label, **_cells_of(one)} for label, one in labelled]
    runs = [ChartRow({k: v for k, v in row.items() if v is not None}, number) for number, row in enumerate(rows, 1)]
    return Runs(runs, list(dict.fromkeys(column for run in runs for column in run.cells)))


def _cells_of(one: Timing | Kernel | Schedule) -> dict[str, Any]:
    if not isinstance(one, Timing):
        call = (one.build() if isinstance(one, Schedule) else one).call
        device = call.program.device
        cells = {"tensor_cores": call.program.uses_tensor_cores, "estimated_for": device.name if device else None}
        return work_of(call)._asdict() | cells
    return {
        **{name: getattr(one, name) for name in _TIMING_COLUMNS},
        "time_ms": one.median_ms,
        "timed": "recorded" if isinstance(one, SweepTiming) and one.is_recorded else "measured",
        "status": "unchecked" if one.checked is False else "ok",
    }


def _from_table(table: Any) -> Runs:
    is_sweep = "status" in table.columns
    if any(table.index.names):  # knobs that were made the index
        table = table.reset_index()
    runs = []
    rows = zip(table.to_dict("records"), table.notna().to_numpy(), strict=True)
    for number, (row, is_filled) in enumerate(rows, 1):
        run = ChartRow(dict(itertools.compress(row.items(), is_filled)), number)
        time_ms = run.cells.get("time_ms")
        device = run.cells.get("device")
        if time_ms is not None and not (isinstance(device, str) and device and _is_number(time_ms) and time_ms >= 0):
            raise ArgumentError(
                f"Row {number} has time_ms={time_ms!r} on device={device!r}. "
                "A time must be a number, and needs the name of its GPU in the column device."
            )
        if is_sweep or time_ms is not None:
            runs.append(run)
    return Runs(runs, list(table.columns), is_sweep)


def _is_number(value: object) -> Any:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
