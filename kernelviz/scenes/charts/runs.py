"""Whatever a chart is given, as one list of runs."""

from __future__ import annotations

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


@dataclass(frozen=True, eq=False)
class ChartRow:
    """One row. `cells` leaves out what is empty."""

    cells: Mapping[str, Any]
    number: int

    def amount(self, column: str) -> float | None:
        return float(self.cells[column]) if _is_number(self.cells.get(column)) else None

    @property
    def baseline(self) -> str | None:
        return str(self.cells["baseline"]) if "baseline" in self.cells else None

    @property
    def failure(self) -> str | None:
        return None if (status := self.cells.get("status", "ok")) in PASSING else str(status)

    @property
    def device(self) -> str | None:
        """The GPU that timed it."""
        return str(self.cells["device"]) if "time_ms" in self.cells else None

    @property
    def origin(self) -> str:
        """Where its time comes from."""
        how = "recorded" if self.cells.get("timed") == "recorded" else "measured"
        status = self.cells.get("status")
        return f"{how} on {self.device}" + (f", results {status}" if status in ("sampled", "unchecked") else "")

    @property
    def uncertainty(self) -> float:
        """Of its counters, as a share of each. It is 0 unless they come from a sample."""
        return self.amount("count_uncertainty") or 0

    def text(self, knob: str) -> str:
        value = self.cells.get(knob)
        if isinstance(value, float):  # a CSV file makes floats of a column with gaps
            return f"{value:.0f}" if value.is_integer() and abs(value) < 1e15 else f"{value:.6g}"
        return str(getattr(value, "__name__", value))


@dataclass(frozen=True)
class Runs:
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
        """In a sweep's table they come first, so a column that the user has added is not taken for one."""
        columns = list(self.columns)
        if self.is_sweep and set(RESULT_COLUMNS[:2]) <= set(columns):
            columns = columns[: min(map(columns.index, RESULT_COLUMNS[:2]))] or columns
        return [name for name in columns if name not in (*RESULT_COLUMNS, "label") and not name.startswith("Unnamed: ")]

    @cached_property
    def varied(self) -> list[str]:
        return [knob for knob in self.knobs if len({run.text(knob) for run in self.kernels}) > 1]

    def is_numeric(self, knob: str) -> bool:
        return all(run.amount(knob) is not None for run in self.kernels)

    def values(self, knob: str) -> list[str]:
        """Numbers in order, and anything else as it comes."""
        runs = sorted(self.kernels, key=lambda run: run.cells[knob]) if self.is_numeric(knob) else self.kernels
        return list(dict.fromkeys(run.text(knob) for run in runs))

    def label(self, run: ChartRow) -> str:
        knobs = self.varied or self.knobs
        if "label" in run.cells:
            return shortened(str(run.cells["label"]))
        if run.baseline is not None:
            return shortened(", ".join([run.baseline, *(settings(run, [k]) for k in self.varied if k in run.cells)]))
        if len(knobs) == 1 and isinstance(name := run.cells.get(knobs[0]), str):
            return shortened(name)
        return shortened(settings(run, knobs)) or f"run {run.number}"

    def baseline_of(self, run: ChartRow) -> ChartRow | None:
        """The first baseline that was timed on the same GPU, and for the same sizes."""
        alike = [
            other
            for other in self.baselines
            if other.device and other.device == run.device
            if all(other.text(knob) == run.text(knob) for knob in self.varied if knob in other.cells)
        ]
        # Where several knobs together set the sizes, a baseline's row may name none of them.
        first = [other for other in alike if other.baseline == alike[0].baseline]
        sized = [
            other for other in first if len(first) == 1 or other.amount("bytes_moved") == run.amount("bytes_moved")
        ]
        return next(iter(sized), None)

    def with_only_baseline(self, name: str) -> Runs:
        names = list(dict.fromkeys(str(run.baseline) for run in self.baselines))
        if name not in names:
            raise ArgumentError(f"There is no baseline {name!r}. {suggest(name, names, 'baselines')}")
        return replace(self, all=[run for run in self.all if run.baseline in (None, name)])


def settings(run: ChartRow, knobs: Iterable[str]) -> str:
    return ", ".join(f"{knob}={run.text(knob)}" for knob in knobs)


def shortened(text: str, characters: int = _LABEL_CHARACTERS) -> str:
    line = " ".join(text.split())
    return line if len(line) <= characters else f"{line[: characters - 1]}…"


def read_runs(given: Any, who: str) -> Runs:
    given = given if hasattr(given, "columns") else getattr(given, "runs", given)  # an explorer's
    if hasattr(given, "columns") and {"time_ms", "device"} <= set(given.columns):
        return _from_table(given.rename(columns=str))
    if isinstance(given, Mapping):
        labelled = list(given.items())
    else:
        listed = given if is_sequence(given) else [given]
        labelled = [(f"run {n}" if isinstance(one, Timing) else f"kernel {n}", one) for n, one in enumerate(listed, 1)]
    kinds = Timing | Kernel | Schedule if who == "plot_roofline" else Timing
    if not all(isinstance(one, kinds) for _, one in labelled):
        raise ArgumentError(
            f"{who} takes a table from kv.sweep, an explorer, results of Kernel.time() in a list or dict, "
            "or a DataFrame with the columns time_ms and device."
        )
    rows = [{"label": label, **_cells_of(one)} for label, one in labelled]
    runs = [ChartRow({k: v for k, v in row.items() if v is not None}, number) for number, row in enumerate(rows, 1)]
    return Runs(runs, list(dict.fromkeys(column for run in runs for column in run.cells)))


def _cells_of(one: Timing | Kernel | Schedule) -> dict[str, Any]:
    if not isinstance(one, Timing):
        kernel = one.build() if isinstance(one, Schedule) else one
        program = kernel.call.program
        device = program.device
        cells = {
            "tensor_cores": program.uses_tensor_cores,
            "estimated_for": device.name if device else None,
        }
        return {**work_of(kernel.call)._asdict(), **cells}
    return {
        **{
            name: getattr(one, name)
            for name in ("device", "spread_ms", "gb_per_s", "gflop_per_s", "bytes_moved", "flops", "tensor_cores")
        },
        "time_ms": one.median_ms,
        "timed": "recorded" if isinstance(one, SweepTiming) and one.is_recorded else "measured",
        "status": "unchecked" if one.checked is False else "ok",
    }


def _from_table(table: Any) -> Runs:
    is_sweep = "status" in table.columns
    if any(table.index.names):  # knobs that were made the index
        table = table.reset_index()
    runs = []
    for number, (row, has) in enumerate(zip(table.to_dict("records"), table.notna().to_numpy(), strict=True), 1):
        run = ChartRow(
            {name: value for (name, value), is_there in zip(row.items(), has, strict=True) if is_there}, number
        )
        time_ms = run.cells.get("time_ms")
        device = run.cells.get("device")
        if time_ms is not None and not (isinstance(device, str) and device and _is_number(time_ms) and time_ms >= 0):
            raise ArgumentError(
                f"Row {number} has time_ms={time_ms!r} on device={device!r}. "
                "Each time is a number, and needs the name of its GPU."
            )
        if is_sweep or time_ms is not None:
            runs.append(run)
    return Runs(runs, list(table.columns), is_sweep)


def _is_number(value: object) -> Any:
    return isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
