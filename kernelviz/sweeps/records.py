"""One line of a results file, and the choice of a line to replay. docs/timing.md describes the format."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from kernelviz.run.call import KernelCall
from kernelviz.run.identity import SweepTiming
from kernelviz.run.work import Work, work_of

VERSION = 1
RESOURCES = ("registers", "spill_bytes", "occupancy")


def _today() -> str:
    return datetime.now(UTC).date().isoformat()


@dataclass(frozen=True)
class StoredResult:
    """One record of a results file: the times of `subject` on `device`, or the fault that lost the CUDA context."""

    device: str
    subject: Mapping[str, Any]  # the identity of the kernel or the baseline
    options: Mapping[str, Any]  # of the timing
    knobs: Mapping[str, Any]
    data: str | None  # a hash of the arrays that the user gave
    times_ms: tuple[float, ...] = ()
    launches_per_graph: int | None = None
    checked: bool = False
    resources: Mapping[str, float] = field(default_factory=dict)
    fault: str | None = None
    date: str = field(default_factory=_today)

    def timing(self, call: KernelCall | None = None, *, is_recorded: bool = True) -> SweepTiming:
        """Return the stored times as a `Timing`. It has rates only if `call`, the kernel that was timed, is given."""
        work = work_of(call) if call else Work(bytes_moved=None, flops=None)
        return SweepTiming(
            self.device,
            self.times_ms,
            l2=self.options.get("l2"),
            launches_per_graph=self.launches_per_graph,
            bytes_moved=work.bytes_moved,
            flops=work.flops,
            checked=None if "baseline" in self.subject else self.checked,
            tensor_cores=call is not None and call.program.uses_tensor_cores,
            identity=self.subject,
            is_recorded=is_recorded,
        )

    def to_json(self) -> dict[str, Any]:
        outcome = ["fault"] if self.fault else ["checked", "resources", "launches_per_graph", "times_ms"]
        names = ["device", "date", "knobs", "subject", "options", "data", *outcome]
        return {"version": VERSION} | {name: getattr(self, name) for name in names}

    @classmethod
    def from_json(cls, fields: Any) -> StoredResult | None:
        """Return the record in a parsed line, or None if it is not valid in this version. Other fields are ignored."""
        match fields:
            case {
                "version": 1,
                "device": str(device),
                "date": str() | int() as written_date,
                "knobs": dict(knobs),
                "subject": dict(subject),
                "options": dict(options),
                "data": str() | None as data,
            } if device.strip():
                key = (device, subject, options, knobs, data)
                date = _as_date(written_date)
            case _:
                return None
        match fields:
            case {"fault": str(fault)} if fault:
                return cls(*key, fault=fault, date=date)
            case {
                "times_ms": list(times),
                "launches_per_graph": int() | None as launches,
                "checked": True | False | 0 | 1 as checked,
                "resources": dict(resources),
            } if times and all(map(_is_amount, times)):
                known = {name: resources[name] for name in RESOURCES if _is_amount(resources.get(name))}
                return cls(*key, tuple(map(float, times)), launches, bool(checked), known, date=date)
        return None


def with_plain_numbers(value: Any) -> Any:
    """Return JSON data with 64 for 64.0 and None for NaN. Tools that rewrite a file exchange these freely."""
    if isinstance(value, Mapping):
        return {name: with_plain_numbers(member) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return list(map(with_plain_numbers, value))
    if isinstance(value, float) and math.isnan(value):
        return None
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) <= 2**53 else value


def _as_date(written: str | int) -> str:
    """Return a date as text. pandas writes a date back as milliseconds since 1970."""
    if isinstance(written, int) and 0 <= written < 1e14:
        return datetime.fromtimestamp(written / 1000, UTC).date().isoformat()
    return str(written)


def _is_amount(value: object) -> bool:
    return type(value) in (int, float) and 0 <= value < 1e18  # type: ignore[operator]


def best_by_device(
    records: Sequence[StoredResult], knobs: Mapping[str, Any] | None, data: str | None
) -> dict[str, StoredResult]:
    """Return the best of one subject's records for each GPU: the newest, preferring those with the same knobs.

    The values in the arrays must be the same, since a time or a fault can depend on them. Only a baseline's record may
    lack their hash, which version 1 allows. It then matches by its shapes alone.
    """
    best = {}
    for record in sorted(records, key=lambda record: (record.data == data, record.knobs == knobs)):
        fits_any_data = record.data is None and "baseline" in record.subject and not record.fault
        if record.data == data or fits_any_data:
            best[record.device] = record
    return best
