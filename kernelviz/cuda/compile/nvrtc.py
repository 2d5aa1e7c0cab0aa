"""Compile CUDA with NVIDIA's NVRTC, which needs no GPU and no driver."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from kernelviz.errors import SourceError

FILE_NAME = "kernel.cu"
_ERRORS_SHOWN = 5
HOW_TO_INSTALL = "On Linux or Windows, `kernelviz doctor` gives the pip install command for it."
_LIBCUXX_HEADER = re.compile(r"#[ \t]*+include[ \t]*+[<\"](?!cuda/std/cstdint)(?:cuda|cub)/")
# With this, cooperative_groups.h uses type traits of its own in place of libcu++.
_WITHOUT_LIBCUXX = "-D_CG_LIMIT_INCLUDED_DEPENDENCIES"


@dataclass(frozen=True)
class Compiled:
    """The output of one run of NVRTC."""

    ptx: str
    cubin: bytes  # empty for a virtual architecture
    log: str
    symbols: dict[str, str]  # from each C++ name that was asked for to its name in the PTX
    has_failed: bool = False


@functools.cache
def _library() -> Any:
    """Return NVRTC's bindings, or None where they or the library are missing."""
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError):
        return None
    return nvrtc


def is_available() -> bool:
    return _library() is not None


def version() -> tuple[int, int]:
    _, major, minor = _library().nvrtcVersion()
    return major, minor


def capabilities() -> tuple[int, ...]:
    """Return the compute capabilities that NVRTC compiles for, such as 75 and 80. There are none without it."""
    return tuple(_value(_library().nvrtcGetSupportedArchs())) if is_available() else ()


def require() -> None:
    if not is_available():
        raise SourceError(f"This needs NVRTC, NVIDIA's compiler library, which is not installed. {HOW_TO_INSTALL}")


@functools.cache
def include_directories() -> tuple[str, ...]:
    from cuda.pathfinder import find_nvidia_header_directory

    found = [find_nvidia_header_directory(name) for name in ("cudart", "cccl")]
    if not (found[0] and (Path(found[0]) / "crt").is_dir()):  # CUDA 12 ships crt/ apart
        found.append(find_nvidia_header_directory("nvcc"))
    return tuple(dict.fromkeys(directory for directory in found if directory))


def report_options() -> list[str]:
    """Return the options that put ptxas's report in the log. A result from the driver's cache would have none."""
    has_cache = is_available() and version() >= (12, 9)
    return ["--ptxas-options=-v", "--no-cache"] if has_cache else ["--ptxas-options=-v"]


def includes_libcuxx(texts: Iterable[str]) -> bool:
    """Return whether any of `texts` includes libcu++, or CUB, which is built on it. No other header is as slow."""
    return any(map(_LIBCUXX_HEADER.search, texts))


def compile_cuda(
    source: str,
    arch: str,
    options: Sequence[str] = (),
    names: Sequence[str] = (),
    headers: Sequence[tuple[str, str]] = (),
) -> Compiled:
    """Compile for `arch`, such as "sm_90" or "compute_75". `names` are kernels. `headers` are (name, text) pairs."""
    require()
    texts = [source, *(text for _, text in headers)]
    if any("cooperative_groups" in text for text in texts) and not includes_libcuxx(texts):
        with suppress(SourceError):  # the source may rely on what cooperative_groups.h includes
            return _with_symbols(source, arch, (*options, _WITHOUT_LIBCUXX), tuple(names), tuple(headers))
    return _with_symbols(source, arch, tuple(options), tuple(names), tuple(headers))


def _with_symbols(
    source: str, arch: str, options: tuple[str, ...], names: tuple[str, ...], headers: tuple[tuple[str, str], ...]
) -> Compiled:
    """Compile `source`, and find the symbol of each of `names` by searching the PTX.

    That way one run serves every kernel of a source, and a kernel may overload a math function. NVRTC is asked for the
    symbols, in a second run, only if a name does not match exactly one kernel.
    """
    # NVRTC crashes the process when asked for an instance of a template whose signature has an error, but reports the
    # error if the source uses that instance.
    if uses := "".join(f"(void)&{name}; " for name in names if "<" in name):
        source += f'\n\n#line 1 "name"\ninline __device__ void kernelviz_instances() {{ {uses}}}\n'
    compiled = _succeeded(_compile(source, arch, options, (), headers))
    entries = re.findall(r"\.entry\s+([\w$]+)", compiled.ptx) if names else []
    matches = {name: [entry for entry in entries if _is_symbol_of(entry, name)] for name in names}
    if all(len(found) == 1 for found in matches.values()):
        return replace(compiled, symbols={name: found[0] for name, found in matches.items()})
    return _succeeded(_compile(source, arch, options, names, headers))


def _succeeded(compiled: Compiled) -> Compiled:
    if compiled.has_failed:
        raise SourceError(f"The CUDA does not compile:\n{_readable(compiled.log)}")
    return compiled


def _is_symbol_of(symbol: str, name: str) -> bool:
    """Return whether a PTX symbol is that of a function called `name`: `_ZN2nn4reluEPf` is nn::relu."""
    wanted = [part.strip() for part in name.partition("<")[0].split("::")]
    if not symbol.startswith("_Z"):  # extern "C" leaves out the namespaces
        return symbol == wanted[-1]
    is_nested = symbol.startswith("_ZN")
    rest = symbol.removeprefix("_Z").removeprefix("N")
    parts: list[str] = []
    while (length := re.match(r"L?(\d+)", rest)) and (is_nested or not parts):
        end = length.end() + int(length[1])
        parts.append(rest[length.end() : end])
        rest = rest[end:]
    return [part for part in parts if not part.startswith("_GLOBAL__N")] == wanted  # an unnamed namespace


@functools.lru_cache(maxsize=32)
def _compile(
    source: str, arch: str, options: tuple[str, ...], names: tuple[str, ...], headers: tuple[tuple[str, str], ...]
) -> Compiled:
    nvrtc = _library()
    if (capability := int(arch.rpartition("_")[2])) not in (supported := capabilities()):
        needs = "CUDA 12, from the `cuda12` extra" if capability < min(supported) else "another version of NVRTC"
        raise SourceError(
            f"NVRTC {version()[0]} cannot compile for compute capability {capability / 10}, which needs {needs}. "
            "Or choose another device."
        )
    header_names = [name.encode() for name, _ in headers]
    header_texts = [text.encode() for _, text in headers]
    program = _value(
        nvrtc.nvrtcCreateProgram(source.encode(), FILE_NAME.encode(), len(headers), header_texts, header_names)
    )
    try:
        for name in names:
            _value(nvrtc.nvrtcAddNameExpression(program, name.encode()))
        flags = [f"-arch={arch}", "-std=c++17", *options, *(f"-I{path}" for path in include_directories())]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
        log = _text(_fetch(program, "ProgramLog"))
        if status:
            return Compiled("", b"", log, {}, has_failed=True)  # not raised, so that it is cached too
        symbols = {name: _text(_value(nvrtc.nvrtcGetLoweredName(program, name.encode()))) for name in names}
        return Compiled(_text(_fetch(program, "PTX")), _fetch(program, "CUBIN"), log, symbols)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _readable(log: str) -> str:
    """Return the first errors in `log`, each with the source line that NVRTC quotes, and no warnings."""
    messages = re.split(r"\n\s*\n(?=\S)", log.strip())
    errors = [message for message in messages if re.search(r"\berror\b.*:", message.partition("\n")[0])] or messages
    return re.sub(rf"^{FILE_NAME}\((\d+)\)", r"line \1", "\n".join(errors[:_ERRORS_SHOWN]), flags=re.M)


def _value(result: tuple[Any, ...]) -> Any:
    """Return the value in a binding's (status, value) result. Raise SourceError if the status is an error."""
    if result[0]:
        raise SourceError(f"NVRTC failed: {result[0].name}.")
    return result[-1]


def _fetch(program: Any, what: str) -> bytes:
    nvrtc = _library()
    content = bytearray(_value(getattr(nvrtc, f"nvrtcGet{what}Size")(program)))
    if content:
        _value(getattr(nvrtc, f"nvrtcGet{what}")(program, content))
    return bytes(content)


def _text(content: bytes) -> str:
    return content.decode(errors="replace").rstrip("\0")
