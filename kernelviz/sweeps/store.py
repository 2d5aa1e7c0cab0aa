"""The results file, in JSON Lines, which any number of processes may read and append to."""

from __future__ import annotations

import codecs
import inspect
import json
import os
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from kernelviz.errors import ArgumentError, ResultsFileError
from kernelviz.run.identity import digest_of
from kernelviz.sweeps.records import VERSION, StoredResult, with_plain_numbers
from kernelviz.sweeps.table import ResultColumns, as_table

if TYPE_CHECKING:
    import pandas as pd

_LINE_START = b'{"version": '
_LOCK_SECONDS = 60
_CHUNK = 2**16
_PADDING = b" \t\r\n\0"  # a power cut can leave zeros
_SUBJECT_FIELDS = ("source", "launches", "arrays", "scalars")
_OPTION_FIELDS = ("warmup", "repeat", "l2", "graph")


class ResultsFile:
    """A results file, with the records that it held when it was opened. A missing file holds none."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        if not isinstance(path, str | os.PathLike) or not str(path).strip():
            raise ArgumentError(f'Results are given as the path of a file, such as "results.jsonl", not {path!r}.')
        # Resolved, so that two names for one file share a lock.
        self.path = Path(os.path.realpath(os.path.expanduser(path)))
        self._by_key: dict[str, list[StoredResult]] = defaultdict(list)
        self._has_warned = False
        self.records = self._read()  # oldest first
        for record in self.records:
            self._by_key[_key([record.subject, record.options])].append(record)

    def matching(self, subject: Mapping[str, Any], options: Mapping[str, Any]) -> list[StoredResult]:
        """Return the records of this subject with these timing options, on any GPU, oldest first."""
        return self._by_key.get(_key([subject, options]), [])

    def devices(self, combinations: Iterable[Mapping[str, Any]]) -> list[str]:
        """Return the file's GPUs, ordered by how many of `combinations` each timed, and then by its record count."""
        wanted = set(map(_key, combinations))
        timed = {(record.device, _key(record.knobs)) for record in self.records}
        covered = Counter(device for device, knobs in timed if knobs in wanted)
        counts = Counter(record.device for record in self.records)
        return sorted(counts, key=lambda device: (-covered[device], -counts[device], device))

    def append(self, record: StoredResult) -> None:
        """Write a record through to the disk. If that fails, warn once and return, so that the sweep continues."""
        line = json.dumps(record.to_json(), allow_nan=False).encode() + b"\n"
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self._write_lock() as is_locked, open(self.path, "a+b", opener=_open_or_create) as file:
                file.write(_end_last_line(file, may_drop=is_locked) + line)
                file.flush()
                os.fsync(file.fileno())
        except OSError as error:
            if not self._has_warned:
                self._has_warned = True
                _warn(f"Cannot write to {self.path} ({error.strerror or error}). New times are only in the table.")

    @contextmanager
    def _write_lock(self) -> Iterator[bool]:
        """Hold the file's lock if this user is allowed to, and yield whether it is held.

        A user who may write to the file may still be unable to create or open its lock. They append without it, in a
        single write, which the operating system does not interleave with another.
        """
        from filelock import FileLock

        lock = FileLock(f"{self.path}.lock", timeout=_LOCK_SECONDS, mode=0o666)  # every writer must be able to take it
        with suppress(PermissionError):
            lock.acquire()
        try:
            yield lock.is_locked
        finally:
            lock.release()

    def _read(self) -> list[StoredResult]:
        """Return the records. No lock is taken, so that a read-only folder works, and a half line is ignored."""
        try:
            with self.path.open("rb") as file:
                return self._records_in(line for chunk in file for line in chunk.splitlines(keepends=True))
        except FileNotFoundError:
            return []
        except OSError as error:
            raise ResultsFileError(f"Cannot read the results file {self.path}: {error.strerror}.") from error

    def _records_in(self, lines: Iterable[bytes]) -> list[StoredResult]:
        records: list[StoredResult] = []
        damaged: list[int] = []
        for number, line in enumerate(lines, 1):
            text = _content(line)
            if not text:
                continue
            fields = _parsed(text)
            version = fields.get("version") if isinstance(fields, dict) else None
            if isinstance(version, int) and version > VERSION:
                raise ResultsFileError(
                    f"Line {number} of {self.path} has format version {version}, but this kernelviz reads up to "
                    f"version {VERSION}. Upgrade kernelviz, or give another results file."
                )
            if record := StoredResult.from_json(fields):
                records.append(record)
            elif not records and not _starts_like_a_record(text):
                raise ResultsFileError(
                    f"{self.path} is not a results file: line {number} is not one of its JSON records, in UTF-8. "
                    "It was left as it is. Give another path, or delete that line."
                )
            elif line.endswith((b"\n", b"\r")) or not _is_half_written(text):
                damaged.append(number)
        if damaged:
            more = ", ..." if len(damaged) > 5 else ""
            _warn(f"{self.path} has damaged lines, which were skipped: {', '.join(map(str, damaged[:5]))}{more}.")
        return records


def read_results(path: str | os.PathLike[str]) -> pd.DataFrame:
    """Read every row of a results file, even those whose kernels have since changed or been deleted.

    Args:
        path: A file that `kv.sweep(..., results=path)` wrote.

    Returns:
        A DataFrame with the oldest row first. It has the columns of `kv.sweep`, so `kv.plot_timings` draws it. After
        those come the date, the source's hash, the launches, the arguments and the timing options.

    Raises:
        ResultsFileError: If the file is missing, is not a results file, or has a newer format.

    Example:
        >>> _ = kv.sweep(kv.examples.vector_add, {"n": [1000, 2000]}, results="add.jsonl")  # doctest: +SKIP
        >>> kv.read_results("add.jsonl").n.tolist()  # doctest: +SKIP
        [1000, 2000]
    """
    import pandas as pd

    file = ResultsFile(path)
    if not file.path.exists():
        raise ResultsFileError(f"There is no results file at {file.path}.")
    knobs = list(dict.fromkeys(knob for record in file.records for knob in record.knobs))
    rows = {position: {**record.knobs, **_columns_of(record)} for position, record in enumerate(file.records)}
    table = as_table(knobs, rows)
    details = [_details(record) for record in file.records]
    for name in ("date", *_SUBJECT_FIELDS, "data", *_OPTION_FIELDS):
        column = name
        while column in table.columns:  # a knob keeps its name
            column = f"stored_{column}"
        table[column] = pd.Series([detail[name] for detail in details])
    return table


def _columns_of(record: StoredResult) -> dict[str, Any]:
    """Return the columns of a sweep that a record can fill without its kernel."""
    result = ResultColumns(baseline=record.subject.get("baseline"), device=record.device)
    if record.fault:
        result.status = "fault"
        result.reason = record.fault
    else:
        result.set_timing(record.timing())
        result.status = "ok" if record.checked or result.baseline else "unchecked"
        result.checked = record.device if record.checked else None
    return {**vars(result), **record.resources}


def _details(record: StoredResult) -> dict[str, Any]:
    subject = {name: record.subject.get(name) for name in _SUBJECT_FIELDS}
    options = {name: record.options.get(name) for name in _OPTION_FIELDS}
    return {"date": record.date, "data": record.data, **subject, **options}


def _key(data: Any) -> str:
    return digest_of(with_plain_numbers(data))


def _open_or_create(path: str, flags: int) -> int:
    """Open a file, without O_CREAT if it exists: in /tmp, Linux refuses that flag for another user's file."""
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


def _starts_like_a_record(text: bytes) -> bool:
    return text.startswith(_LINE_START) or _LINE_START.startswith(text)


def _is_half_written(text: bytes) -> bool:
    return _starts_like_a_record(text) and _parsed(text) is None


def _end_last_line(file: IO[bytes], *, may_drop: bool) -> bytes:
    """Return the bytes to write before a new line: a newline if the file's last line lacks one.

    With `may_drop`, a record that a killed writer left half-written is cut off instead.
    """
    start = file.seek(0, os.SEEK_END)
    tail = b""
    while start and b"\n" not in tail and b"\r" not in tail:
        size = min(start, max(_CHUNK, len(tail)))
        start = file.seek(start - size)
        tail = file.read(size) + tail
    kept = max(tail.rfind(b"\n"), tail.rfind(b"\r")) + 1
    last = tail[kept:]
    if not last:
        return b""
    if may_drop and _is_half_written(_content(last)):
        file.truncate(start + kept)
        return b""
    return b"\n"


def _warn(message: str) -> None:
    """Issue a warning that names the user's own line, however deep inside kernelviz this is called."""
    package = str(Path(__file__).parents[1]) + os.sep
    depth = 1
    frame = inspect.currentframe()
    while frame and frame.f_code.co_filename.startswith(package):
        frame = frame.f_back
        depth += 1
    warnings.warn(message, stacklevel=depth)
