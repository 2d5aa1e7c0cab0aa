"""Prepare a user's CUDA file for NVRTC: find its headers, blank its host code, and add the standard definitions."""

from __future__ import annotations

import hashlib
import json
import os
import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from kernelviz.cuda.compile import nvrtc, subscripts
from kernelviz.cuda.read import host_code, syntax
from kernelviz.cuda.read.preprocessor import UsedCode, live_text
from kernelviz.cuda.read.scanner import (
    MAX_SOURCE_CHARACTERS,
    blanked,
    clean_source,
    find_kernels,
    line_at,
    macro_definitions,
    readable,
    without_comments,
    without_directives,
    words_in,
)
from kernelviz.errors import SourceError

_INCLUDE = re.compile(r"""^[ \t]*+#[ \t]*+include[ \t]*+([<"])([^>"\n]++)[>"]""", re.M)
_DEVICE_HEADERS = re.compile(
    r"cuda_(fp\d+|bf16|pipeline\w*|awbarrier\w*)\.h|mma\.h|cooperative_groups(/\w+)?\.h|cuda/[\w/.]+|nv/target|"
    r"math_constants\.h|cuComplex\.h|cub/(agent|block|warp|thread)/\w+\.cuh"
)
# People put these in quotes too, but they set none of a program's own macros.
_TOOLKIT_HEADERS = re.compile(
    r"(cuda|cuda_(runtime|runtime_api|device_runtime_api|profiler_api|gl_interop|occupancy|texture_types)|"
    r"device_(launch_parameters|functions|atomic_functions|types)|vector_(types|functions)|math_functions|sm_\d+_\w+|"
    r"cublas(_v2)?|cudnn|cufft|curand(_kernel)?|cusparse(_v2)?|"
    r"std(arg|bool|def|int|io|lib)|assert|float|limits|math|string|time|unistd)\.h"
)
# Past these, a file's other kernels cost more to compile than its headers, or have too many arrays to simulate.
_MAX_CHARACTERS_TOGETHER = 60_000
_MAX_SHARED_ARRAYS_TOGETHER = 50
# Headers to add when the code uses them, since a header that was dropped may have included them.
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
_STD_INTEGER = re.compile(r"\bstd\s*+::\s*+(?:size_t|ptrdiff_t|u?int(?:\d++|ptr)_t)\b")
# The headers of CUDA 13.0 and earlier have std::min and its like only under a private name.
_STD_ALGORITHM = """#if __has_include(<cuda/std/algorithm>)
#include <cuda/std/algorithm>
#elif __has_include(<cuda/std/__algorithm_>)
#include <cuda/std/__algorithm_>
#endif"""
_PRELUDE = "kernelviz_prelude.h"
_MAX_HEADERS = 200
_NOT_UTF8 = "\ufffd"


def read_source(path: Path) -> str:
    """Return a file's text. Bytes that are not UTF-8 stay in it as surrogates, so that it can be saved unchanged."""
    try:
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            return clean_source(file.read(MAX_SOURCE_CHARACTERS + 1))
    except OSError as error:
        hint = " For CUDA in a string, use kv.from_cuda." if "__global__" in str(path) else ""
        raise SourceError(f"Cannot read {str(path)[:200]}: {error.strerror}.{hint}") from error


class DeviceCode:
    """CUDA source with the local headers that it includes. They are read once, so later edits to them have no effect.

    `saved_headers` has the texts to use for headers that are not found in `folders`.
    """

    def __init__(
        self, source: str, defines: Mapping[str, str], folders: Sequence[Path], saved_headers: Mapping[str, str]
    ) -> None:
        self.defines = defines
        self._folders = folders
        self._saved_headers = saved_headers
        self.source_as_read = source
        self.headers: dict[str, str] = {}  # as they were read, by their path from an include folder
        self._names: dict[Path | str, str] = {}
        self._not_found: dict[tuple[str, int], str] = {}  # quoted headers, by the file and line that include them
        self._not_utf8: list[str] = []  # files
        self._files = {nvrtc.FILE_NAME: ""}
        self._files[nvrtc.FILE_NAME] = self._with_headers_resolved(nvrtc.FILE_NAME, source, "", folders[0])
        # These macros configure CUDA's own headers, so they must be defined before those are read.
        self._header_options = [name for name in defines if name.startswith("_") or name == "NDEBUG"]
        self._prepared: dict[tuple[str, ...], list[dict[str, str]]] = {}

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
        """Return a hash of everything that the PTX depends on."""
        texts = ["\n".join(line.rstrip() for line in text.split("\n")).rstrip() for text in self._files.values()]
        return hashlib.sha256(json.dumps([texts, sorted(self.defines.items()), list(kernels)]).encode()).hexdigest()

    def compile(self, kernels: tuple[str, ...], arch: str, options: Sequence[str]) -> nvrtc.Compiled:
        """Compile these kernels. The result may contain the file's other kernels too."""
        nvrtc.require()
        if kernels not in self._prepared:
            self._prepared[kernels] = self._versions_to_try(kernels)
        *shared, alone = self._prepared[kernels]
        flags = [*options, f"--pre-include={_PRELUDE}"]
        flags += [f"-D{name}={self.defines[name]}" for name in self._header_options]
        if syntax.is_available():
            flags.append("-default-device")  # what is left without a qualifier is constants and constexpr functions
        for files in shared:
            with suppress(SourceError):  # another kernel may be at fault
                return _compile_files(files, arch, flags, kernels)
        try:
            return _compile_files(alone, arch, flags, kernels)
        except SourceError as error:
            missing = dict.fromkeys(self._not_found.values())
            notes = [f"{name} was not found; add its folder to include_dirs=." for name in missing]
            if re.search(r"\b(torch|at|c10|thrust)::|\bcurand", str(error)):
                notes.append("Device code cannot use PyTorch's, Thrust's or cuRAND's types here. Use plain pointers.")
            if not syntax.is_available():
                notes.append("Host code was left in, because tree-sitter-cuda is not installed.")
            raise SourceError("\n".join([str(error), *notes])) from None

    def _versions_to_try(self, kernels: tuple[str, ...]) -> list[dict[str, str]]:
        """Return the versions of the files to pass to NVRTC, in order. The last version has only `kernels`.

        Where the headers are slow, a version with every kernel comes first. It is the same whichever kernel is asked
        for, so NVRTC runs once for them all.
        """
        alone, used = self._prepare(kernels)
        self._check_meaning_is_kept(alone, used)
        is_instance = any("<" in name for name in kernels)  # each instance of a template is a compilation of its own
        if is_instance or not nvrtc.includes_libcuxx(alone.values()):
            return [alone]
        together, used = self._prepare([kernel.name for text in self.live.values() for kernel in find_kernels(text)])
        is_small = len("".join(used.text.split())) <= _MAX_CHARACTERS_TOGETHER
        has_few_arrays = used.text.count("__shared__") <= _MAX_SHARED_ARRAYS_TOGETHER
        return [together, alone] if is_small and has_few_arrays else [alone]

    def _prepare(self, kernels: Sequence[str]) -> tuple[dict[str, str], UsedCode]:
        """Return the files with the prelude added and the code that `kernels` do not need blanked, and what is left."""
        outside = " ".join([*kernels, *self.defines.values()])
        files = self._files
        if syntax.is_available():
            files = host_code.blank_host_code(files, self.live, words_in(outside))
        used = UsedCode(self._as_one_text(files, nvrtc.FILE_NAME, set()), self.defines, " ".join(kernels))
        everything = without_comments("\n".join([*files.values(), outside]))
        own = {name for text in files.values() for name in _own_names(live_text(text, self.defines))}
        # With -D, a macro such as T would reach into NVRTC's own headers, so the user's come after them.
        names = [name for name in self.defines if name not in self._header_options]
        macros = [f"#undef {name}\n#define {name} {self.defines[name]}\n" for name in names]
        return {**files, _PRELUDE: "".join([_prelude(everything, without_comments(used.text), own), *macros])}, used

    def _as_one_text(self, files: Mapping[str, str], file: str, entered: set[str]) -> str:
        """Return a file with each local header in place of its first `#include`. Missing headers get theirs back."""
        entered.add(file)
        lines = without_comments(files[file], strings=False).split("\n")
        written = files[file].split("\n")
        for number, line in enumerate(lines):
            if missing := self._not_found.get((file, number + 1)):
                written[number] = f'#include "{missing}"{written[number]}'
            elif include := _INCLUDE.match(line):
                is_new = include[2] in files and include[2] not in entered
                header = self._as_one_text(files, include[2], entered) if is_new else ""
                written[number] = f"{header}\n{written[number][include.end() :]}"
        return "\n".join(written)

    def _check_meaning_is_kept(self, files: Mapping[str, str], used: UsedCode) -> None:
        """Raise SourceError if the device code would compile, but might mean something other than was intended."""
        for default in used.defaults_after_missing_headers():
            if default.macro in _standard_definitions():
                continue
            headers = list(dict.fromkeys(default.missing_headers))
            macro = default.macro
            setting = "" if default.has_parameters else f', give the value with defines={{"{macro}": ...}}'
            raise SourceError(
                f"{' and '.join(headers)} {'was' if len(headers) == 1 else 'were'} not found, and may set {macro}. "
                f"Device code uses {macro}, and would get the default that follows the #include. "
                f"Add the header's folder to include_dirs={setting}, or delete the #include."
            )
        for file in self._not_utf8 if _NOT_UTF8 in used.text else ():
            code = without_comments(files[file], strings=False)
            if _NOT_UTF8 in code:
                where = "the source" if file == nvrtc.FILE_NAME else file
                raise SourceError(
                    f"Line {line_at(code, code.index(_NOT_UTF8))} of {where} has bytes that are not UTF-8 in device "
                    "code, where they would change its meaning. Save the file as UTF-8."
                )

    def _with_headers_resolved(self, file: str, as_read: str, prefix: str, beside: Path | None) -> str:
        """Return a file's text with its local headers read, and the `#include` of any unusable header blanked."""
        text = readable(as_read)
        if text != as_read:
            self._not_utf8.append(file)
        code = without_comments(text)

        def resolve(include: re.Match[str]) -> str:
            name = include[2].strip().replace("\\", "/")
            if "#" not in code[include.start() : include.end()] or _DEVICE_HEADERS.fullmatch(name):
                return include[0]
            # `<random>` must not match an executable of that name beside the source.
            if ("." in name or include[1] == '"') and (found := self._find(name, prefix, beside)):
                return f'#include "{self._header(*found)}"'
            if include[1] == '"' and not _TOOLKIT_HEADERS.fullmatch(name):
                self._not_found[file, line_at(text, include.start())] = name
            return blanked(include[0])

        return _INCLUDE.sub(resolve, text)

    def _find(self, name: str, prefix: str, beside: Path | None) -> tuple[str, Path | None] | None:
        """Return a header's key in `headers` and its path, which is None for a saved header. Return None if missing."""
        relative = posixpath.normpath(posixpath.join(prefix, name))
        plain = posixpath.normpath(name)
        for key, folder in ((relative, beside), *((plain, folder) for folder in self._folders)):
            if folder and os.path.isfile(folder / name):
                return key, (folder / name).resolve()
        return next(((key, None) for key in (relative, plain) if key in self._saved_headers), None)

    def _header(self, key: str, path: Path | None) -> str:
        """Read a header if it is new, and return the name under which NVRTC gets it."""
        identity = path or key
        if identity not in self._names:
            if len(self._names) == _MAX_HEADERS:
                raise SourceError(f"The source includes more than {_MAX_HEADERS} local headers, which is the limit.")
            base = posixpath.basename(key)
            name = self._names[identity] = f"{len(self._names)}_{base}" if base in self._files else base
            text = self.headers[key] = read_source(path) if path else self._saved_headers[key]
            self._files[name] = ""  # reserves its name and its place while the headers that it includes are read
            self._files[name] = self._with_headers_resolved(name, text, posixpath.dirname(key), path and path.parent)
        return self._names[identity]


def _compile_files(files: Mapping[str, str], arch: str, flags: Sequence[str], kernels: Sequence[str]) -> nvrtc.Compiled:
    def compile(texts: Mapping[str, str]) -> nvrtc.Compiled:
        headers = [(name, text) for name, text in texts.items() if name != nvrtc.FILE_NAME]
        return nvrtc.compile_cuda(texts[nvrtc.FILE_NAME], arch, flags, kernels, headers)

    return subscripts.compile_marked(files, compile) if "-G" in flags else compile(files)


def _own_names(text: str) -> Iterator[str]:
    """Yield the names of the types and constants that `text` defines."""
    for statement in without_directives(without_comments(text)).split(";"):
        declared, equals, _ = statement.partition("=")
        words = re.findall(r"\w+", declared)
        if "typedef" in words or (equals and not {"using", "const", "constexpr"}.isdisjoint(words[-5:])):
            yield words[-1]


@cache
def _standard_definitions() -> dict[str, str]:
    """Return the lines of prelude.h, by the name that each defines."""
    lines = Path(__file__).with_name("prelude.h").read_text(encoding="utf-8").splitlines()[1:]
    return {line.split()[1] if line.startswith("#") else line.split()[-1].rstrip(";"): line for line in lines}


def _prelude(code: str, used_code: str, own: set[str]) -> str:
    """Return the includes and standard definitions that `code` uses. It defines the `own` names itself.

    The standard library is slow to compile, so it is included only for `used_code`, and not for a host macro.
    """
    words = words_in(code)
    lines = [f"#include <{header}>" for header, use in _IMPLIED_HEADERS.items() if re.search(use, code)]
    if re.search(r"\bnumeric_limits\b|(?<!cuda::)\bstd\s*+::", _STD_INTEGER.sub("", used_code)):
        lines += [f"#include <cuda/std/{header}>" for header in _STD_HEADERS]
        lines.append(_STD_ALGORITHM)
        lines.append("namespace std { using namespace ::cuda::std; using ::printf; }")
        # `using namespace std;` is blanked, since it would make `min` and `sqrt` ambiguous.
        if re.search(r"(?<!:)\bnumeric_limits\s*+<\s*+\w+\s*+>::", code):
            lines.append("using ::cuda::std::numeric_limits;")
    elif _STD_INTEGER.search(used_code):
        lines.append("#include <cuda/std/cstdint>")
        lines.append("namespace std { using namespace ::cuda::std; using ::size_t; using ::ptrdiff_t; }")
    for name, line in _standard_definitions().items():
        if name in words and name not in own:
            lines.append(f"#ifndef {name}\n{line}\n#endif")
    return "\n".join(lines) + "\n"
