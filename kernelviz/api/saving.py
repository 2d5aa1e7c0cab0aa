"""Write a program to a `.cu` file that loads back to the same launches and results."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernelviz.api.foreign import ForeignProgram
from kernelviz.api.program import Program
from kernelviz.api.reading import read_program
from kernelviz.api.signature import to_record
from kernelviz.cuda import saved
from kernelviz.errors import SourceError
from kernelviz.gpu.timing import Timing


def save_program(program: Program, scalars: Mapping[str, Any], path: Path, timing: Timing | None, ptx: bool) -> None:
    parameters = program.declared if isinstance(program, ForeignProgram) else program.parameters
    record = program.record(scalars)
    if not isinstance(program, ForeignProgram) or program.is_described:
        record["parameters"] = to_record(parameters)
    record = _without_empty({**record, "launches": list(map(_without_empty, record["launches"]))})
    text = saved.with_record(program.source, record, (timing.median_ms / 1000, timing.device) if timing else None)
    # Compile first, so that a failure leaves the old files alone.
    as_loaded = read_program(text, path)[0] if ptx else None
    builds = as_loaded and as_loaded.code.builds()
    try:
        path.write_text(text, encoding="utf-8", newline="\n")
        if as_loaded and builds:
            saved.write_ptx(
                path, as_loaded.device_code.fingerprint([one.name for one in as_loaded.launches({})]), builds
            )
    except OSError as error:
        raise SourceError(f"Cannot write {path}: {error.strerror}.") from error


def _without_empty(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value}
