"""What `save` adds to the source: the `// [kernelviz]` line, a measured time, and PTX for use without NVRTC."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from kernelviz.cuda.scanner import line_at, line_comments
from kernelviz.errors import SourceError

VERSION = 1
_RECORD = re.compile(r"//\s*\[kernelviz\]\s*(.*)", re.I | re.S)
_MEASUREMENT = re.compile(r"^[ \t]*//\s*(Saved Perf\s*=|\[kernelviz device\]).*\n?", re.M)


def split_record(source: str) -> tuple[str, dict[str, Any]]:
    """The source without its record, and the record. Lines of code keep their numbers."""
    for comment in line_comments(source, 0, len(source)):
        if found := _RECORD.match(comment[0]):
            record = _read_json(found[1], f"The [kernelviz] comment on line {line_at(source, comment.start())}")
            before, after = source[: comment.start()], source[comment.end() :]
            return before + (after if _MEASUREMENT.sub("", after).strip() else ""), record
    return source, {}


def with_record(source: str, record: Mapping[str, Any], measured: tuple[float, str] | None) -> str:
    """`measured` is (seconds, the GPU's name)."""
    lines = [source.removesuffix("\n"), f"// [kernelviz] {json.dumps({'version': VERSION, **record})}"]
    if measured:
        lines[0] = _MEASUREMENT.sub("//\n", source).removesuffix("\n")
        lines.append(f"// [kernelviz device] {json.dumps(measured[1])}")
        lines.append(f"// Saved Perf = {measured[0]:.6e} sec / run; Step Produced = 1; Planned Steps = 1;")
    return "\n".join(lines) + "\n"


def ptx_path(source_path: Path) -> Path:
    return source_path.with_name(f"{source_path.name}.ptx.json")


def write_ptx(source_path: Path, fingerprint: str, builds: Mapping[str, Any]) -> None:
    content = {"version": VERSION, "source_hash": fingerprint, "builds": builds}
    ptx_path(source_path).write_text(json.dumps(content, indent=1), encoding="utf-8")


def read_ptx(source_path: Path, fingerprint: str) -> dict[str, Any] | None:
    """The saved builds, or None if there are none for this very source."""
    path = ptx_path(source_path)
    if not path.is_file():
        return None
    content = _read_json(path.read_text(encoding="utf-8-sig", errors="replace"), path.name)
    return content.get("builds") if content.get("source_hash") == fingerprint else None


def _read_json(text: str, what: str) -> dict[str, Any]:
    try:
        content = json.loads(text)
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
