"""A results file: JSON Lines, which any number of processes may read and append to."""

from __future__ import annotations

import codecs
import inspect
import json
import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from kernelviz.errors import ArgumentError, ResultsFileError
from kernelviz.run.identity import digest_of
from kernelviz.run.work import Work
from kernelviz.sweeps.records import VERSION, Record, with_plain_numbers
from kernelviz.sweeps.table import Result, as_table

if TYPE_CHECKING:
    import pandas as pd

_LINE_START = b'{"version": '
_LOCK_SECONDS = 60
_CHUNK = 2**16
_PADDING = b" \t\r\n\0"  # a power cut can leave zeros
_OF_SUBJECT = ("source", "launches", "arrays", "scalars")
_OF_OPTIONS = ("warmup", "repeat", "l2", "graph")


class ResultsFile:
    """The records that the file held when it was opened. A file that is missing holds none."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike) or not str(path).strip():
            raise ArgumentError(f'Results are given as the path of a file, such as "results.jsonl", not {path!r}.')
        # Resolved, so that two names for one file share a lock.
        self.path = Path(os.path.realpath(os.path.expanduser(path)))
        self._by_key: dict[str, list[Record]] = defaultdict(list)
        self._has_warned = False
        self.records = self._read()  # oldest first
        for record in self.records:
            self._by_key[_key([record.subject, record.options])].append(record)

    def matching(self, subject: Mapping[str, Any], options: Mapping[str, Any]) -> list[Record]:
        """The records of this subject and these timing options, on any GPU, oldest first."""
        return self._by_key.get(_key([subject, options]), [])

    def devices(self, combinations: Iterable[Mapping[str, Any]] = ()) -> list[str]:
        """The GPUs in the file. One that timed more of these combinations comes first, then one with more records."""
        wanted = set(map(_key, combinations))
        timed = {(record.device, _key(record.knobs)) for record in self.records}
        covered = Counter(device for device, knobs in timed if knobs in wanted)
        counts = Counter(record.device for record in self.records)
        return sorted(counts, key=lambda device: (-covered[device], -counts[device], device))

    def append(self, record: Record) -> None:
        """The record is on the disk when this returns. If it cannot be written, the sweep goes on, with a warning."""
        line = json.dumps(record.to_json(), allow_nan=False).encode() + b"\n"
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self._turn_to_write() as is_alone, open(self.path, "a+b", opener=_open_or_create) as file:
                file.write(_end_last_line(file, may_drop=is_alone) + line)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                _warn(f"Cannot write to {self.path} ({error.strerror or error}). New times are only in the table.")

    @contextmanager
    def _turn_to_write(self) -> Iterator[bool]:
        """Yields whether other writers are kept out.

        A user who may write to the file may still be unable to make or open its lock. They append without it, in one
        write, which the system does not mix with another.
        """
        from filelock import FileLock

        lock = FileLock(f"{self.path}.lock", timeout=_LOCK_SECONDS, mode=0o666)  # every writer must be able to take it
        with suppress(PermissionError):
            lock.acquire()
        try:
            yield lock.is_locked
        finally:
            lock.release()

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


def read_results(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Return every row of a results file, oldest first, whatever has become of its kernels.

    The table has the columns of `kv.sweep`, so `kv.plot_timings` draws it. After them come the date and what the time
    belongs to: the source's hash, the launches, the arguments and the timing options.
    """
    import pandas as pd

    file = ResultsFile(path)
    if not file.path.exists():
        raise ResultsFileError(f"There is no results file at {file.path}.")
    knobs = list(dict.fromkeys(knob for record in file.records for knob in record.knobs))
    rows = {position: {**record.knobs, **vars(_as_result(record))} for position, record in enumerate(file.records)}
    table = as_table(knobs, rows)
    details = [_details(record) for record in file.records]
    for name in ("date", *_OF_SUBJECT, "data", *_OF_OPTIONS):
        column = name
        while column in table.columns:  # a knob keeps its name
            column = f"stored_{column}"
        table[column] = pd.Series([detail[name] for detail in details])
    return table


def _as_result(record: Record) -> Result:
    result = Result(baseline=record.subject.get("baseline"), device=record.device)
    if record.fault:
        return replace(result, status="fault", reason=record.fault)
    timing = record.timing(Work(bytes_moved=None, flops=None))
    resources: dict[str, Any] = dict(record.resources)
    return replace(
        result,
        status="ok" if record.checked or result.baseline else "unchecked",
        time_ms=timing.median_ms,
        spread_ms=timing.spread_ms,
        timed="recorded",
        checked=record.device if record.checked else None,
        timing=timing,
        **resources,
    )


def _details(record: Record) -> dict[str, Any]:
    subject = {name: record.subject.get(name) for name in _OF_SUBJECT}
    options = {name: record.options.get(name) for name in _OF_OPTIONS}
    return {"date": record.date, "data": record.data, **subject, **options}


def _key(data: Any) -> str:
    return digest_of(with_plain_numbers(data))


def _open_or_create(path: str, flags: int) -> int:
    """In a folder such as /tmp, Linux refuses O_CREAT on a file of another user, whatever its permissions."""
    try:
        return os.open(path, flags & ~os.O_CREAT)
    except FileNotFoundError:
        return os.open(path, flags, 0o666)


def _content(line: bytes) -> bytes:
    return line.removeprefix(codecs.BOM_UTF8).strip(_PADDING)


def _parsed(text: bytes) -> Any:
    try:
        return with_plain_numbers(json.loads(text.decode()))
    except (ValueError, RecursionError):
        return None


def _starts_as_ours(text: bytes) -> bool:
    return text.startswith(_LINE_START) or _LINE_START.startswith(text)


def _is_torn(text: bytes) -> bool:
    return _starts_as_ours(text) and _parsed(text) is None


def _end_last_line(file: IO[bytes], *, may_drop: bool) -> bytes:
    """Drop what a killed writer left of its line, or return the newline that the last line lacks."""
    start = file.seek(0, os.SEEK_END)
    tail = b""
    while start and b"\n" not in tail and b"\r" not in tail:
        size = min(start, max(_CHUNK, len(tail)))
        start = file.seek(start - size)
        tail = file.read(size) + tail
    kept = max(tail.rfind(b"\n"), tail.rfind(b"\r")) + 1
    if not (last := tail[kept:]):
        return b""
    if may_drop and _is_torn(_content(last)):
        file.truncate(start + kept)
        return b""
    return b"\n"


def _warn(message: str) -> None:
    package = str(Path(__file__).parents[1]) + os.sep
    depth = 1
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(package):  # so that the warning names the caller's line
        frame = frame.f_back
        depth = depth + 1
    warnings.warn(message, stacklevel=depth)
