"""Compile CUDA with NVIDIA's NVRTC, which needs no GPU and no driver."""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kernelviz.errors import SourceError

FILE_NAME = "kernel.cu"
_ERRORS_SHOWN = 5
HOW_TO_INSTALL = "On Linux or Windows, `kernelviz doctor` gives the pip install command for it."


@dataclass(frozen=True)
class Compiled:
    ptx: str
    cubin: bytes  # empty for a virtual architecture
    log: str
    symbols: dict[str, str]  # from each C++ name that was asked for to its name in the PTX


@functools.cache
def _library() -> Any:
    """NVRTC's bindings, or None where they or the library are missing."""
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
    """The options that put ptxas's report in the log. A result from the driver's cache would have none."""
    has_cache = is_available() and version() >= (12, 9)
    return ["--ptxas-options=-v", *["--no-cache"] * has_cache]


def compile_cuda(
    source: str,
    arch: str,
    options: Sequence[str] = (),
    names: Sequence[str] = (),
    headers: Sequence[tuple[str, str]] = (),
) -> Compiled:
    """Compile for `arch`, such as "sm_90" or "compute_75". `headers` are (name, text) pairs."""
    require()
    if any("<" in name for name in names):
        # NVRTC crashes the process when asked for an instance of a template whose signature has an error.
        for_errors = tuple(option for option in options if option.startswith(("-D", "--pre-include", "-default")))
        _compile(source, arch.replace("sm_", "compute_"), for_errors, (), tuple(headers))
    return _compile(source, arch, tuple(options), tuple(names), tuple(headers))


@functools.lru_cache(maxsize=32)
def _compile(
    source: str, arch: str, options: tuple[str, ...], names: tuple[str, ...], headers: tuple[tuple[str, str], ...]
) -> Compiled:
    nvrtc = _library()
    supported = _value(nvrtc.nvrtcGetSupportedArchs())
    if int(arch.rpartition("_")[2]) not in supported:
        raise SourceError(
            f"NVRTC {version()[0]} cannot compile for {arch}; it covers sm_{min(supported)} to "
            f"sm_{max(supported)}. Choose another device, or install the `cuda12` extra for older GPUs."
        )
    header_names, header_texts = ([header[side].encode() for header in headers] for side in (0, 1))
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
            raise SourceError(f"The CUDA does not compile:\n{_readable(log)}")
        symbols = {name: _text(_value(nvrtc.nvrtcGetLoweredName(program, name.encode()))) for name in names}
        return Compiled(_text(_fetch(program, "PTX")), _fetch(program, "CUBIN"), log, symbols)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _readable(log: str) -> str:
    """The first errors, each with the source line that NVRTC quotes, and no warnings."""
    messages = re.split(r"\n\s*\n(?=\S)", log.strip())
    errors = [message for message in messages if re.search(r"\berror\b.*:", message.partition("\n")[0])] or messages
    return re.sub(rf"^{FILE_NAME}\((\d+)\)", r"line \1", "\n".join(errors[:_ERRORS_SHOWN]), flags=re.M)


def _value(result: tuple[Any, ...]) -> Any:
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
