"""The columns of a sweep, and the DataFrame that its rows make."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, Literal

from kernelviz.run.identity import SweepTiming
from kernelviz.sweeps.counting import with_levelled_counts

if TYPE_CHECKING:
    import pandas as pd

Status = Literal["ok", "sampled", "unchecked", "cannot build", "cannot launch", "wrong", "fault", "failed"]
PASSING = ("ok", "sampled", "unchecked")


@dataclass
class ResultColumns:
    """The columns of a row that follow its knobs. docs/timing.md says what each holds."""

    baseline: str | None = None
    status: Status = "ok"
    time_ms: float | None = None
    spread_ms: float | None = None
    device: str | None = None
    timed: Literal["measured", "recorded"] | None = None
    gb_per_s: float | None = None
    gflop_per_s: float | None = None
    lower_bound_ms: float | None = None
    estimated_for: str | None = None
    registers: int | None = None
    spill_bytes: int | None = None
    occupancy: float | None = None
    requests: int | None = None
    sectors: int | None = None
    wavefronts: int | None = None
    conflicts: int | None = None
    counted: str | None = None
    count_uncertainty: float | None = None
    bytes_moved: int | None = None
    flops: int | None = None
    tensor_cores: bool | None = None
    checked: str | None = None
    reason: str | None = None
    timing: SweepTiming | None = None

    def set_timing(self, timing: SweepTiming) -> None:
        """Fill every column that comes from a measurement."""
        self.timing = timing
        self.time_ms = timing.median_ms
        self.spread_ms = timing.spread_ms
        self.gb_per_s = timing.gb_per_s
        self.gflop_per_s = timing.gflop_per_s
        self.device = timing.device
        self.timed = "recorded" if timing.is_recorded else "measured"


RESULT_COLUMNS = tuple(field.name for field in fields(ResultColumns))
_NUMBER_COLUMNS = [field.name for field in fields(ResultColumns) if str(field.type).startswith(("int", "float"))]


def as_table(knobs: Sequence[str], by_position: Mapping[int, Mapping[str, Any]]) -> pd.DataFrame:
    """Return the rows as a DataFrame. A gap in a column of numbers is NaN, which comparisons and plots accept."""
    import pandas as pd

    rows = with_levelled_counts([row for _, row in sorted(by_position.items())])
    columns = {name: _knob_column([row.get(name) for row in rows]) for name in knobs}
    for name in RESULT_COLUMNS:
        values = [row[name] for row in rows]
        is_whole = all(isinstance(value, int) and value < 2**63 for value in values)
        number_type = "int64" if is_whole else "float64"
        columns[name] = pd.Series(values, dtype=number_type if name in _NUMBER_COLUMNS else None)
    return pd.DataFrame(columns)


def _knob_column(values: list[Any]) -> pd.Series[Any]:
    """Return a knob's column, in which integers stay integers and values of mixed types stay as they were given."""
    import pandas as pd

    types = {type(value) for value in values}
    is_uniform = types in ({int}, {float}, {bool}, {str}, {int, float}, {str, type(None)})
    if types == {int, type(None)} and all(abs(value or 0) < 2**63 for value in values):
        return pd.Series(values, dtype="Int64")
    return pd.Series(values, dtype=None if is_uniform else object)
