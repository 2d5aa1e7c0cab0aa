"""One line of a results file, and which line answers a question. docs/timing.md describes the format."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from kernelviz.run.identity import SweepTiming
from kernelviz.run.work import Work

VERSION = 1
RESOURCES = ("registers", "spill_bytes", "occupancy")


def _today() -> str:
    return datetime.now(UTC).date().isoformat()


@dataclass(frozen=True)
class Record:
    """What `device` made of `subject`: times, or the fault that cost it its context."""

    device: str
    subject: Mapping[str, Any]  # a kernel's identity, or a baseline's
    options: Mapping[str, Any]
    knobs: Mapping[str, Any]
    data: str | None  # a hash of the arrays that the user gave
    times_ms: tuple[float, ...] = ()
    launches_per_graph: int | None = None
    checked: bool = False
    resources: Mapping[str, float] = field(default_factory=dict)
    fault: str | None = None
    date: str = field(default_factory=_today)

    def timing(self, work: Work, *, is_recorded: bool = True) -> SweepTiming:
        return SweepTiming(
            self.device,
            self.times_ms,
            l2=self.options.get("l2"),
            launches_per_graph=self.launches_per_graph,
            bytes_moved=work.bytes_moved,
            flops=work.flops,
            checked=None if "baseline" in self.subject else self.checked,
            identity=self.subject,
            is_recorded=is_recorded,
        )

    def to_json(self) -> dict[str, Any]:
        common = {"version": VERSION, "device": self.device, "date": self.date, "knobs": self.knobs}
        key = {"subject": self.subject, "options": self.options, "data": self.data}
        if self.fault:
            return {**common, **key, "fault": self.fault}
        how = {"checked": self.checked, "resources": self.resources, "launches_per_graph": self.launches_per_graph}
        return {**common, **key, **how, "times_ms": self.times_ms}

    @classmethod
    def from_json(cls, fields: Any) -> Record | None:
        """None if it is no record of this version. Fields that it does not know are passed over."""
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
    """pandas writes a date back as milliseconds since 1970."""
    if isinstance(written, int) and 0 <= written < 1e14:
        return datetime.fromtimestamp(written / 1000, UTC).date().isoformat()
    return str(written)


def _is_amount(value: object) -> bool:
    return type(value) in (int, float) and 0 <= value < 1e18  # type: ignore[operator]


def applicable(records: Sequence[Record], knobs: Mapping[str, Any] | None, data: str | None) -> dict[str, Record]:
    """The best of one subject's records for each GPU: that of the same knobs if there is one, and the newest.

    The values in the arrays must be the same, since a time or a fault can depend on them. Only a baseline's record may
    lack their hash, which version 1 allows, and is then known by its shapes alone.
    """
    usable = [r for r in records if r.data == data or (r.data is None and "baseline" in r.subject and not r.fault)]
    return {record.device: record for record in sorted(usable, key=lambda r: (r.data == data, r.knobs == knobs))}
