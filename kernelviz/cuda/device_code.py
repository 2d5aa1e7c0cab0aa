"""A file as people have it, made into something that NVRTC compiles: headers found, host code gone."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from kernelviz.cuda import host_code, nvrtc
from kernelviz.cuda.scanner import blanked, clean_source, without_comments
from kernelviz.errors import SourceError

_INCLUDE = re.compile(r"""^[ \t]*#[ \t]*include[ \t]*([<"])([^>"\n]+)[>"]""", re.M)
_DEVICE_HEADERS = re.compile(
    r"cuda_(fp\d+|bf16|pipeline\w*|awbarrier\w*)\.h|mma\.h|cooperative_groups(/\w+)?\.h|cuda/[\w/.]+|nv/target|"
    r"math_constants\.h|cuComplex\.h|cub/(block|warp|thread)/\w+\.cuh"
)
_NARROW_FLOAT_HEADERS = {"cuda_fp16.h": r"\b__(half|float2half)", "cuda_bf16.h": r"\b__nv_bfloat16"}
_STD_HEADERS = ("cmath", "cstdint", "cstddef", "limits", "type_traits", "utility", "algorithm")
_PRELUDE = "kernelviz_prelude.h"
_MAX_HEADERS = 200


def read_source(path: Path) -> str:
    try:
        return clean_source(path.read_text(encoding="utf-8-sig", errors="replace"))
    except OSError as error:
        raise SourceError(f"Cannot read {path}: {error.strerror}.") from error


class DeviceCode:
    """Source with the local headers that it includes, read once so that later edits to them change nothing."""

    def __init__(
        self, source: str, defines: Mapping[str, str], include_dirs: Sequence[Path], instances: Sequence[str]
    ) -> None:
        self._defines, self._include_dirs, self._instances = defines, include_dirs, instances
        self._names: dict[Path, str] = {}
        self._not_found: list[str] = []
        self._files: dict[str, str] = {}
        self._files[nvrtc.FILE_NAME] = self._with_headers_resolved(source, [])

    @property
    def texts(self) -> list[str]:
        return list(self._files.values())

    @property
    def fingerprint(self) -> str:
        """A hash of everything that the PTX depends on."""
        texts = [re.sub(r"[ \t]+$", "", text, flags=re.M).rstrip() for text in self.texts]
        return hashlib.sha256(json.dumps([texts, sorted(self._defines.items()), self._instances]).encode()).hexdigest()

    def compile(self, arch: str, options: Sequence[str]) -> nvrtc.Compiled:
        flags = [*options, f"--pre-include={_PRELUDE}", *(f"-D{name}={value}" for name, value in self._defines.items())]
        headers = [(name, text) for name, text in self._prepared.items() if name != nvrtc.FILE_NAME]
        try:
            return nvrtc.compile_cuda(self._prepared[nvrtc.FILE_NAME], arch, flags, self._instances, headers)
        except SourceError as error:
            notes = [
                f"{name} was not found; add its folder to include_dirs=." for name in dict.fromkeys(self._not_found)
            ]
            if not host_code.can_blank():
                notes.append("Host code was left in, because tree-sitter-cuda is not installed.")
            raise SourceError("\n".join([str(error), *notes])) from None

    @cached_property
    def _prepared(self) -> dict[str, str]:
        wanted = host_code.words_in(" ".join([*self._instances, *self._defines.values()]))
        files = host_code.blank_host_code(self._files, wanted) if host_code.can_blank() else self._files
        return {**files, _PRELUDE: _prelude("\n".join([*files.values(), *self._instances, *self._defines.values()]))}

    def _with_headers_resolved(self, text: str, beside: list[Path]) -> str:
        code = without_comments(text)

        def resolve(include: re.Match[str]) -> str:
            name = include[2].strip().replace("\\", "/")
            if "#" not in code[include.start() : include.end()] or _DEVICE_HEADERS.fullmatch(name):
                return include[0]
            found = (folder / name for folder in (*beside, *self._include_dirs))
            if path := next((path.resolve() for path in found if path.is_file()), None):
                return f'#include "{self._header(path)}"'
            self._not_found += [name] if include[1] == '"' else []
            return blanked(include[0])

        return _INCLUDE.sub(resolve, text)

    def _header(self, path: Path) -> str:
        if path not in self._names:
            if len(self._names) == _MAX_HEADERS:
                raise SourceError(f"The source includes more than {_MAX_HEADERS} local headers, which is the limit.")
            is_taken = path.name in (nvrtc.FILE_NAME, *self._names.values())
            name = self._names[path] = f"{len(self._names)}_{path.name}" if is_taken else path.name
            self._files[name] = self._with_headers_resolved(read_source(path), [path.parent])
        return self._names[path]


def _prelude(text: str) -> str:
    """The definitions that `text` uses and does not make itself."""
    code = without_comments(text)
    words = host_code.words_in(code)
    own = set(re.findall(r"(?:\btypedef\b[^;]*?|\busing\s+|\bconst(?:expr)?\s[\w ]*?)\b(\w+)\s*[;=]", code))
    # A host header that we dropped may have brought these in.
    lines = [f"#include <{header}>" for header, name in _NARROW_FLOAT_HEADERS.items() if re.search(name, code)]
    if re.search(r"\bstd\s*::", code):
        lines += [f"#include <cuda/std/{header}>" for header in _STD_HEADERS]
        lines.append("namespace std { using namespace ::cuda::std; }")
    for line in Path(__file__).with_name("prelude.h").read_text(encoding="utf-8").splitlines()[1:]:
        name = line.split()[1] if line.startswith("#") else line.split()[-1].rstrip(";")
        if name in words and (name not in own or name == "uint"):
            lines.append(f"#ifndef {name}\n{line}\n#endif")
    return "\n".join(lines) + "\n"
