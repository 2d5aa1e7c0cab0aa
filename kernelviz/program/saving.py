"""Write a program to a `.cu` file that loads back to the same launches and results."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernelviz.cuda.read import saved
from kernelviz.errors import SourceError
from kernelviz.program.program import Program, SourceOptions
from kernelviz.program.reading import read_program


def save_program(
    program: Program, scalars: Mapping[str, Any], path: Path, measured: saved.Measurement | None, ptx: bool
) -> None:
    """Write the program's source and its record to `path`. With `ptx`, write its compiled code beside it."""
    source, record = program.saved_form(scalars)
    if features := dict(sorted(program.code.features)):
        record |= {"features": features, "features_of": saved.code_digest(program.source)}
    record = _without_empty({**record, "launches": list(map(_without_empty, record["launches"]))})
    text = saved.with_record(source, record, measured)
    # Compile first, so that a failure leaves the old files alone.
    as_loaded = read_program(SourceOptions(text, path))[0] if ptx else None
    if as_loaded:
        as_loaded.code.builds()
    try:
        path.write_bytes(text.encode(errors="surrogateescape"))  # this restores any bytes that were not UTF-8
        if as_loaded:
            save_ptx(as_loaded, path)
    except OSError as error:
        raise SourceError(f"Cannot write {path}: {error.strerror}.") from error


def save_ptx(program: Program, path: Path) -> None:
    """Write the program's PTX beside `path`, the file that it was read from."""
    saved.write_ptx(path, program.fingerprint, program.code.builds())


def _without_empty(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in fields.items() if value}
