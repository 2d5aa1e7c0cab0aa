"""A file as people have it, made into something that NVRTC compiles: headers found, host code gone."""

from __future__ import annotations

import hashlib
import json
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from kernelviz.cuda import host_code, nvrtc
from kernelviz.cuda.scanner import (
    MAX_SOURCE_CHARACTERS,
    blanked,
    clean_source,
    live_text,
    macro_definitions,
    without_comments,
    without_directives,
)
from kernelviz.errors import SourceError

_INCLUDE = re.compile(r"""^[ \t]*+#[ \t]*+include[ \t]*+([<"])([^>"\n]++)[>"]""", re.M)
_DEVICE_HEADERS = re.compile(
    r"cuda_(fp\d+|bf16|pipeline\w*|awbarrier\w*)\.h|mma\.h|cooperative_groups(/\w+)?\.h|cuda/[\w/.]+|nv/target|"
    r"math_constants\.h|cuComplex\.h|cub/(block|warp|thread)/\w+\.cuh"
)
_TOOLKIT_HEADERS = re.compile(r"cuda\w*\.h|device_\w+\.h|std\w+\.h|math\.h")
# A header that we dropped may have brought these in.
_IMPLIED_HEADERS = {
    "cuda_fp16.h": r"\b__(?:half|float2half)|\bconst\s++half2?\s*+\*|<\s*+half\s*+[,>]",
    "cuda_bf16.h": r"\b(?:__)?nv_bfloat16",
    **{f"cuda_fp{bits}.h": rf"\b__nv_fp{bits}" for bits in (4, 6, 8)},
    "cub/block/block_reduce.cuh": r"\bcub::BlockReduce\b",
    "cub/block/block_scan.cuh": r"\bcub::BlockScan\b",
    "cub/warp/warp_reduce.cuh": r"\bcub::WarpReduce\b",
    "cub/warp/warp_scan.cuh": r"\bcub::WarpScan\b",
}
_STD_HEADERS = ("cmath", "cstdint", "cstddef", "limits", "type_traits", "utility")
# The headers of CUDA 13.0 and earlier have std::min and its like only under a private name.
_STD_ALGORITHM = """#if __has_include(<cuda/std/algorithm>)
#include <cuda/std/algorithm>
#elif __has_include(<cuda/std/__algorithm_>)
#include <cuda/std/__algorithm_>
#endif"""
_PRELUDE = "kernelviz_prelude.h"
_MAX_HEADERS = 200


def read_source(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return clean_source(file.read(MAX_SOURCE_CHARACTERS + 1))
    except OSError as error:
        hint = " For CUDA in a string, use kv.from_cuda." if "__global__" in str(path) else ""
        raise SourceError(f"Cannot read {str(path)[:200]}: {error.strerror}.{hint}") from error


class DeviceCode:
    """Source with the local headers that it includes, read once so that later edits to them change nothing.

    `saved_headers` stand in for headers that are not found.
    """

    def __init__(
        self, source: str, defines: Mapping[str, str], folders: Sequence[Path], saved_headers: Mapping[str, str]
    ) -> None:
        self.defines, self._folders, self._saved_headers = defines, folders, saved_headers
        self.headers: dict[str, str] = {}  # as they were read, by their path from an include folder
        self._names: dict[Path | str, str] = {}
        self._not_found: list[str] = []
        self._files = {nvrtc.FILE_NAME: ""}
        self._files[nvrtc.FILE_NAME] = self._with_headers_resolved(source, "", folders[0])
        self._settings = [name for name in defines if name.startswith("_") or name == "NDEBUG"]  # of CUDA's headers
        self._prepared: dict[tuple[str, ...], dict[str, str]] = {}

    @cached_property
    def live(self) -> dict[str, str]:
        """The `live_text` of each file, the source first."""
        defined = {file: {name for name, _ in macro_definitions(text)} for file, text in self._files.items()}
        counts = Counter(name for names in defined.values() for name in names)
        return {
            file: live_text(text, self.defines, {name for name in counts if counts[name] > (name in defined[file])})
            for file, text in self._files.items()
        }

    def fingerprint(self, kernels: Sequence[str]) -> str:
        """A hash of everything that the PTX depends on."""
        texts = ["\n".join(line.rstrip() for line in text.split("\n")).rstrip() for text in self._files.values()]
        return hashlib.sha256(json.dumps([texts, sorted(self.defines.items()), list(kernels)]).encode()).hexdigest()

    def compile(self, kernels: tuple[str, ...], arch: str, options: Sequence[str]) -> nvrtc.Compiled:
        nvrtc.require()
        if kernels not in self._prepared:
            self._prepared[kernels] = self._prepare(kernels)
        files = self._prepared[kernels]
        flags = [*options, f"--pre-include={_PRELUDE}", *(f"-D{name}={self.defines[name]}" for name in self._settings)]
        if host_code.can_blank():
            flags.append("-default-device")  # what is left without a qualifier is constants and constexpr functions
        headers = [(name, text) for name, text in files.items() if name != nvrtc.FILE_NAME]
        try:
            return nvrtc.compile_cuda(files[nvrtc.FILE_NAME], arch, flags, kernels, headers)
        except SourceError as error:
            notes = [
                f"{name} was not found; add its folder to include_dirs=." for name in dict.fromkeys(self._not_found)
            ]
            if re.search(r"\b(torch|at|c10|thrust)::|\bcurand", str(error)):
                notes.append("Device code cannot use PyTorch's, Thrust's or cuRAND's types here. Use plain pointers.")
            if not host_code.can_blank():
                notes.append("Host code was left in, because tree-sitter-cuda is not installed.")
            raise SourceError("\n".join([str(error), *notes])) from None

    def _prepare(self, kernels: tuple[str, ...]) -> dict[str, str]:
        outside = " ".join([*kernels, *self.defines.values()])
        files = self._files
        if host_code.can_blank():
            files = host_code.blank_host_code(files, self.live, host_code.words_in(outside))
        everything = without_comments("\n".join([*files.values(), outside]))
        own = {name for text in files.values() for name in _own_names(live_text(text, self.defines))}
        # With -D, a macro such as T would reach into NVRTC's own headers, so the user's come after them.
        macros = [f"#undef {n}\n#define {n} {value}\n" for n, value in self.defines.items() if n not in self._settings]
        return {**files, _PRELUDE: "".join([_prelude(everything, own), *macros])}

    def _with_headers_resolved(self, text: str, prefix: str, beside: Path | None) -> str:
        code = without_comments(text)

        def resolve(include: re.Match[str]) -> str:
            name = include[2].strip().replace("\\", "/")
            if "#" not in code[include.start() : include.end()] or _DEVICE_HEADERS.fullmatch(name):
                return include[0]
            # `<random>` is not a program of that name beside the source.
            if ("." in name or include[1] == '"') and (found := self._find(name, prefix, beside)):
                return f'#include "{self._header(*found)}"'
            self._not_found += [name] if include[1] == '"' and not _TOOLKIT_HEADERS.fullmatch(name) else []
            return blanked(include[0])

        return _INCLUDE.sub(resolve, text)

    def _find(self, name: str, prefix: str, beside: Path | None) -> tuple[str, Path | None] | None:
        """The header's key among `headers`, and its file unless it was saved."""
        relative, plain = posixpath.normpath(posixpath.join(prefix, name)), posixpath.normpath(name)
        for key, folder in ((relative, beside), *((plain, folder) for folder in self._folders)):
            if folder and os.path.isfile(folder / name):
                return key, (folder / name).resolve()
        return next(((key, None) for key in (relative, plain) if key in self._saved_headers), None)

    def _header(self, key: str, path: Path | None) -> str:
        identity = path or key
        if identity not in self._names:
            if len(self._names) == _MAX_HEADERS:
                raise SourceError(f"The source includes more than {_MAX_HEADERS} local headers, which is the limit.")
            base = posixpath.basename(key)
            name = self._names[identity] = f"{len(self._names)}_{base}" if base in self._files else base
            text = self.headers[key] = read_source(path) if path else self._saved_headers[key]
            self._files[name] = ""  # holds its name and its place while the headers that it includes are read
            self._files[name] = self._with_headers_resolved(text, posixpath.dirname(key), path and path.parent)
        return self._names[identity]


def _own_names(text: str) -> Iterator[str]:
    """The types and constants that `text` defines."""
    for statement in without_directives(without_comments(text)).split(";"):
        declared, equals, _ = statement.partition("=")
        words = re.findall(r"\w+", declared)
        if "typedef" in words or (equals and not {"using", "const", "constexpr"}.isdisjoint(words[-5:])):
            yield words[-1]


def _prelude(code: str, own: set[str]) -> str:
    """The definitions that `code` uses and does not make itself."""
    words = host_code.words_in(code)
    lines = [f"#include <{header}>" for header, use in _IMPLIED_HEADERS.items() if re.search(use, code)]
    if "numeric_limits" in words or re.search(r"(?<!cuda::)\bstd\s*+::", code):
        lines += [f"#include <cuda/std/{header}>" for header in _STD_HEADERS]
        lines.append(_STD_ALGORITHM)
        lines.append("namespace std { using namespace ::cuda::std; using ::printf; }")
        # `using namespace std;` is blanked, since it would make `min` and `sqrt` ambiguous.
        lines += ["using ::cuda::std::numeric_limits;"] * bool(
            re.search(r"(?<!:)\bnumeric_limits\s*+<\s*+\w+\s*+>::", code)
        )
    for line in Path(__file__).with_name("prelude.h").read_text(encoding="utf-8").splitlines()[1:]:
        name = line.split()[1] if line.startswith("#") else line.split()[-1].rstrip(";")
        if name in words and name not in own:
            lines.append(f"#ifndef {name}\n{line}\n#endif")
    return "\n".join(lines) + "\n"
