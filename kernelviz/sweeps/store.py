"""A results file: JSON Lines, which any number of processes may read and append to."""

from __future__ import annotations

import codecs
import inspect
import json
import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Any

from kernelviz.api.identity import digest_of
from kernelviz.errors import ArgumentError, ResultsFileError
from kernelviz.sweeps.records import VERSION, Record

_LINE_START = b'{"version": '
_LOCK_SECONDS = 60
_CHUNK = 2**16
_PADDING = b" \t\r\n\0"  # a power cut can leave zeros


class ResultsFile:
    """The records that the file held when it was opened. A file that is missing holds none."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike) or not str(path).strip():
            raise ArgumentError(f'results= takes the path of a file, such as "results.jsonl", not {path!r}.')
        # Resolved, so that two names for one file share a lock.
        self.path = Path(os.path.realpath(os.path.expanduser(path)))
        self._by_key: dict[str, list[Record]] = defaultdict(list)
        self._has_warned = False
        for record in self._read():
            self._by_key[digest_of([record.subject, record.options])].append(record)

    def matching(self, subject: Mapping[str, Any], options: Mapping[str, Any]) -> list[Record]:
        """The records of this subject and these timing options, on any GPU, oldest first."""
        return self._by_key.get(digest_of([subject, options]), [])

    def devices(self, combinations: Iterable[Mapping[str, Any]] = ()) -> list[str]:
        """The GPUs in the file. One that timed more of these combinations comes first, then one with more records."""
        wanted = set(map(digest_of, combinations))
        records = [record for group in self._by_key.values() for record in group]
        timed = {(record.device, digest_of(record.knobs)) for record in records}
        covered = Counter(device for device, knobs in timed if knobs in wanted)
        counts = Counter(record.device for record in records)
        return sorted(counts, key=lambda device: (-covered[device], -counts[device], device))

    def append(self, record: Record) -> None:
        """The record is on the disk when this returns. If it cannot be written, the sweep goes on, with a warning."""
        from filelock import FileLock

        line = json.dumps(record.to_json(), allow_nan=False).encode() + b"\n"
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{self.path}.lock", timeout=_LOCK_SECONDS), self.path.open("a+b") as file:
                _end_last_line(file)
                file.write(line)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                _warn(f"Cannot write to {self.path} ({error.strerror or error}). New times are only in the table.")

    def _read(self) -> list[Record]:
        """Takes no lock, so that a read-only folder works. A line that is being written looks torn."""
        try:
            with self.path.open("rb") as file:
                return self._records_in(line for chunk in file for line in chunk.splitlines(keepends=True))
        except FileNotFoundError:
            return []
        except OSError as error:
            raise ResultsFileError(f"Cannot read the results file {self.path}: {error.strerror}.") from error

    def _records_in(self, lines: Iterable[bytes]) -> list[Record]:
        records: list[Record] = []
        damaged: list[int] = []
        for number, line in enumerate(lines, 1):
            if not (text := _content(line)):
                continue
            fields = _parsed(text)
            if isinstance(fields, dict) and isinstance(version := fields.get("version"), int) and version > VERSION:
                raise ResultsFileError(
                    f"Line {number} of {self.path} has format version {version}, but this kernelviz reads up to "
                    f"version {VERSION}. Upgrade kernelviz, or give another results file."
                )
            if record := Record.from_json(fields):
                records.append(record)
            elif not records and not _starts_as_ours(text):
                raise ResultsFileError(
                    f"{self.path} is not a results file: line {number} is not one of its JSON records, in UTF-8. "
                    "It was left as it is. Give another path, or delete that line."
                )
            elif line.endswith((b"\n", b"\r")) or not _is_torn(text):
                damaged.append(number)
        if damaged:
            listed = ", ".join(map(str, damaged[:5])) + ", ..." * (len(damaged) > 5)
            _warn(f"{self.path} has damaged lines, which were passed over: {listed}.")
        return records


def _content(line: bytes) -> bytes:
    return line.removeprefix(codecs.BOM_UTF8).strip(_PADDING)


def _parsed(text: bytes) -> Any:
    try:
        return json.loads(text.decode())
    except (ValueError, RecursionError):
        return None


def _starts_as_ours(text: bytes) -> bool:
    return text.startswith(_LINE_START) or _LINE_START.startswith(text)


def _is_torn(text: bytes) -> bool:
    return _starts_as_ours(text) and _parsed(text) is None


def _end_last_line(file: IO[bytes]) -> None:
    """Drop what a killed writer left of its line. Any other last line gets the newline that it lacks."""
    start, tail = file.seek(0, os.SEEK_END), b""
    while start and b"\n" not in tail and b"\r" not in tail:
        size = min(start, max(_CHUNK, len(tail)))
        start = file.seek(start - size)
        tail = file.read(size) + tail
    kept = max(tail.rfind(b"\n"), tail.rfind(b"\r")) + 1
    if last := tail[kept:]:
        if _is_torn(_content(last)):
            file.truncate(start + kept)
        else:
            file.write(b"\n")


def _warn(message: str) -> None:
    package, depth, frame = str(Path(__file__).parents[1]) + os.sep, 1, inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(package):  # so that the warning names the caller's line
        frame, depth = frame.f_back, depth + 1
    warnings.warn(message, stacklevel=depth)
