"""Write a program to a `.cu` file that loads back to the same launches and results."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kernelviz.cuda.read import saved
from kernelviz.errors import ArgumentError, SourceError
from kernelviz.gpu.timing import Timing
from kernelviz.program.foreign import ForeignProgram
from kernelviz.program.program import Program
from kernelviz.program.reading import read_program
from kernelviz.program.signature import to_record
from kernelviz.run.identity import as_json, source_and_launches


@dataclass(frozen=True, repr=False, kw_only=True)
class SweepTiming(Timing):
    """A time that knows its place in its sweep, and the kernel that it belongs to."""

    identity: Mapping[str, Any] = field(hash=False)
    is_recorded: bool = False  # read from a results file
    position: int = 1
    sweep_length: int = 1

    def __repr__(self) -> str:
        return "recorded: " * self.is_recorded + super().__repr__()


def save_program(program: Program, scalars: Mapping[str, Any], path: Path, timing: Timing | None, ptx: bool) -> None:
    parameters = program.declared if isinstance(program, ForeignProgram) else program.parameters
    record = program.record(scalars)
    if not isinstance(program, ForeignProgram) or program.is_described:
        record["parameters"] = to_record(parameters)
    if features := dict(sorted(program.code.features)):
        record |= {"features": features, "features_of": saved.code_digest(program.source)}
    record = _without_empty({**record, "launches": list(map(_without_empty, record["launches"]))})
    source = program.device_code.source_as_read if isinstance(program, ForeignProgram) else program.source
    text = saved.with_record(source, record, _measurement(timing, program, scalars) if timing else None)
    # Compile first, so that a failure leaves the old files alone.
    as_loaded = read_program(text, path)[0] if ptx else None
    if as_loaded:
        as_loaded.code.builds()
    try:
        path.write_bytes(text.encode(errors="surrogateescape"))  # bytes that were not UTF-8 go back as they came
        if as_loaded:
            save_ptx(as_loaded, path)
    except OSError as error:
        raise SourceError(f"Cannot write {path}: {error.strerror}.") from error


def save_ptx(program: ForeignProgram, path: Path) -> None:
    """Beside `path`, the file that `program` was read from."""
    fingerprint = program.device_code.fingerprint([launch.name for launch in program.launches({})])
    saved.write_ptx(path, fingerprint, program.code.builds())


def _measurement(timing: Timing, program: Program, scalars: Mapping[str, Any]) -> saved.Measurement:
    seconds = timing.median_ms / 1000
    if not isinstance(timing, SweepTiming):
        return saved.Measurement(seconds, timing.device)
    own = {**source_and_launches(program.for_sizes(scalars), scalars), "scalars": as_json(scalars)}
    if "baseline" in timing.identity:
        raise ArgumentError(f"That time is of the baseline {timing.identity['baseline']!r}, and not of a kernel.")
    if differing := [part for part, value in own.items() if value != timing.identity.get(part)]:
        raise ArgumentError(
            f"That time is of combination {timing.position} of its sweep, whose kernel differs from this one in its "
            f"{' and '.join(differing)}. Make the kernel from the knobs in the same row."
        )
    return saved.Measurement(seconds, timing.device, timing.position, timing.sweep_length)


def _without_empty(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value}
