"""Read and write what `save` adds: the `// [kernelviz]` record, a measured time, and PTX for use without NVRTC."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from kernelviz.cuda.read.scanner import comments_in, line_at, without_comments
from kernelviz.errors import SourceError

VERSION = 1
_RECORD = re.compile(r"//\s*+\[kernelviz\](.*)", re.I | re.S)
_MEASUREMENT = re.compile(r"^[ \t]*+//[ \t]*+(?:Saved Perf[ \t]*+=|\[kernelviz device\]).*", re.M | re.I)


class Measurement(NamedTuple):
    """A measured time, to be saved in a comment of the source."""

    seconds: float
    device: str
    position: int = 1  # in its sweep
    sweep_length: int = 1


def split_record(source: str) -> tuple[str, dict[str, Any]]:
    """Return the source without its `[kernelviz]` comment, and the record in it. Line numbers do not change."""
    comments = [comment for comment in comments_in(source, 0, len(source)) if _RECORD.match(comment[0])]
    if not comments:
        return source, {}
    lines = [line_at(source, comment.start()) for comment in comments[:2]]
    if len(comments) > 1:
        raise SourceError(f"Lines {lines[0]} and {lines[1]} are both [kernelviz] comments. Delete one.")
    record = _read_json(comments[0][0].partition("]")[2], f"The [kernelviz] comment on line {lines[0]}")
    before = source[: comments[0].start()]
    after = source[comments[0].end() :]
    if _MEASUREMENT.sub("", after).strip():
        return before + after, record
    return before if source.endswith("\n") else before.removesuffix("\n"), record


def with_record(source: str, record: Mapping[str, Any], measured: Measurement | None) -> str:
    """Return `source` followed by comments with the record and the time. It ends with a newline if `source` does."""
    # Other programs take the first time that they find, so an older one must go.
    lines = [(_MEASUREMENT.sub("", source) if measured else source).removesuffix("\n")]
    lines.append(f"// [kernelviz] {json.dumps({'version': VERSION, **record})}")
    if measured:
        lines.append(f"// [kernelviz device] {json.dumps(measured.device)}")
        lines.append(
            f"// Saved Perf = {measured.seconds:.6e} sec / run; "
            f"Step Produced = {measured.position}; Planned Steps = {measured.sweep_length};"
        )
    ending = "\n" if source.endswith("\n") else ""
    return "\n".join(lines) + ending


def code_digest(source: str) -> str:
    """Return a short hash of `source` that ignores comments and spacing."""
    return hashlib.sha256("".join(without_comments(source, strings=False).split()).encode()).hexdigest()[:12]


def ptx_path(source_path: Path) -> Path:
    return source_path.with_name(f"{source_path.name}.ptx.json")


def write_ptx(source_path: Path, fingerprint: str, builds: Mapping[str, Any]) -> None:
    builds = {kind: {**build, "ptx": _without_paths(build["ptx"])} for kind, build in builds.items()}
    content = {"version": VERSION, "source_hash": fingerprint, "builds": builds}
    ptx_path(source_path).write_text(json.dumps(content, indent=1), encoding="utf-8")


def _without_paths(ptx: str) -> str:
    """Return `ptx` without the local folder names that NVRTC writes into it, since saved files are shared."""
    plain = re.sub(r'(\.file\s+\d+\s+")[^"\n]*[/\\]', r"\1", ptx)
    # The working folder follows `.debug_line`, as bytes. Its length must stay, for the offsets after it.
    folder = re.compile(r"(\.b32 \.debug_line\n)((?:\.b8 [1-9-][^\n]*\n)+)")
    return folder.sub(lambda found: found[1] + re.sub(r"(?<=[ ,])-?\d+", str(ord(".")), found[2]), plain, count=1)


def read_ptx(source_path: Path, fingerprint: str) -> dict[str, Any] | None:
    """Return the builds saved beside `source_path`, or None if there are none with this fingerprint."""
    path = ptx_path(source_path)
    if not path.is_file():
        return None
    content = _read_json(path.read_bytes(), path.name)
    if content.get("source_hash") != fingerprint:
        return None
    match content.get("builds"):
        case {"debug": {"ptx": str(), "symbols": dict()}, "optimized": {"ptx": str(), "symbols": dict()}}:
            return dict(content["builds"])
    raise SourceError(f"{path.name} is damaged: it lacks its PTX. Delete it, or save the kernel again.")


def _as_number(text: str) -> int | float:
    """Return a JSON float, as an int if it is like 64.0, which some tools write for 64. -0.0 stays a float."""
    return int(text.removesuffix(".0")) if re.fullmatch(r"\d{1,15}\.0", text) else float(text)


def _read_json(text: str | bytes, what: str) -> dict[str, Any]:
    try:
        content = json.loads(text, parse_float=_as_number)
    except (ValueError, RecursionError) as error:
        raise SourceError(f"{what} is damaged: {error}. Delete it, or save the kernel again.") from None
    if not isinstance(content, dict) or not isinstance(content.get("version"), int):
        raise SourceError(f"{what} has no format version. Delete it, or save the kernel again.")
    if content["version"] > VERSION:
        raise SourceError(
            f"{what} has format version {content['version']}, but this kernelviz reads up to {VERSION}. "
            "Upgrade kernelviz."
        )
    return content
