"""Print the launches of a CUDA file, and compare each with the GPU's limits."""

from __future__ import annotations

import argparse
import re
import shlex
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

from kernelviz.analysis.size_limit import max_size_of
from kernelviz.api.kernel import Kernel
from kernelviz.api.loading import load
from kernelviz.cuda.compile import nvrtc
from kernelviz.cuda.launch import Launch
from kernelviz.errors import ArgumentError, KernelvizError, SourceError, counted, suggest
from kernelviz.hardware.limits import limit_rows
from kernelviz.hardware.occupancy import occupancy
from kernelviz.scenes.limits import estimating_device

# Errors advise in terms of Python's arguments. These patterns convert that advice to this command's options.
_OPTIONS = {
    "grid": "--grid",
    "block": "--block",
    "name": "--name",
    "device": "--device",
    "shared_bytes": "--shared-bytes",
    "defines": "-D",
    "include_dirs": "-I",
}
_QUOTED = r"""(?:"[^"]*"|'[^']*')"""
_ARGUMENT = re.compile(rf"(?<![-\w])({'|'.join(_OPTIONS)})=({_QUOTED}|\{{[^}}]*\}}|\[[^]]*\]|\d+)?")
_ONLY_FOR_PYTHON = re.compile(r" For a file, use kv\.load\(path\)\.| to (?:kv\.)?from_cuda or (?:kv\.)?load")
_SETTING = re.compile(r"\b(max_cluster|min_blocks)=(?=\d)")


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, help="a .cu file")
    add("--size", dest="sizes", action="append", default=[], type=_size, metavar="NAME=N", help="a scalar argument")
    add("--device", help="such as T4, 'RTX 3060' or 8.6; default: the limits that all GPUs share")
    add("--name", help="one kernel of several, or a template instance")
    add("--grid", type=_extents, metavar="X,Y,Z", help="the grid's shape, in place of the extent comments")
    add("--block", type=_extents, metavar="X,Y,Z", help="a block's shape, in place of the extent comments")
    add("--shared-bytes", type=int, default=0, metavar="BYTES", help="dynamic shared memory")
    add("-D", dest="defines", action="append", default=[], type=_macro, metavar="MACRO[=VALUE]", help="define a macro")
    add("-I", dest="include_dirs", action="append", default=[], metavar="FOLDER", help="look for headers there")
    parser.epilog = "It exits with 1 if a launch is past a limit. Registers are checked only with --device."


def run(options: argparse.Namespace) -> int:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            _show(options)
        except KernelvizError as error:
            raise KernelvizError(_for_the_shell(str(error))) from None
        finally:
            for text in dict.fromkeys(str(warning.message) for warning in caught):
                print(f"kernelviz show: warning: {_for_the_shell(text)}", file=sys.stderr)
    return 0


def _show(options: argparse.Namespace) -> None:
    options.defines = dict(options.defines)
    kernel = load(options.file, **{name: getattr(options, name) for name in _OPTIONS})
    program = kernel.call.program
    shapes = program.launch_shapes()
    used = list(dict.fromkeys(name for shape in shapes for name in shape.scalars_used))
    for name, _ in options.sizes:
        if name not in used:
            raise ArgumentError(f"No extent depends on {name}. {suggest(name, used, 'sizes')}")
    scalars = {**kernel.call.scalars, **dict(options.sizes)}
    print("\n\n".join("\n".join(_launch_lines(kernel, shape.resolve(scalars))) for shape in shapes))
    for name in used:
        print(f"\n{name}: {max_size_of(program, name, {**dict.fromkeys(used, 1), **scalars})}")
    program.launches(scalars)  # raises if one is past a limit
    program.check_resources(scalars)


def _launch_lines(kernel: Kernel, launch: Launch) -> Iterator[str]:
    program = kernel.call.program
    shared_bytes = program.shared_bytes(launch)
    yield str(launch)
    for name, used, limit in limit_rows(launch.grid, launch.block, shared_bytes, program.device):
        amount = f"{used:,}" if isinstance(used, int) else used
        warning = "  <- too many" if isinstance(used, int) and used > limit else ""
        yield f"  {name:<19}{amount:>14} of {limit:,}{warning}"
    if not program.code.is_available:
        yield f"  Static shared memory and registers are not counted without NVRTC. {nvrtc.HOW_TO_INSTALL}"
    elif nvrtc.is_available() and all(isinstance(extent, int) for extent in launch.block):
        yield from _occupancy_lines(kernel, launch, shared_bytes)


def _occupancy_lines(kernel: Kernel, launch: Launch, shared_bytes: int) -> Iterator[str]:
    device = estimating_device(kernel.call.program.device, kernel)
    try:
        registers, spill_bytes, _ = kernel.call.program.code.usage(launch.name, device)
    except SourceError as error:
        yield f"  Registers are not counted. {_for_the_shell(str(error))}"
        return
    fit = occupancy(device, launch.threads, registers, shared_bytes)
    spills = f", {spill_bytes:,} bytes spilled" if spill_bytes else ""
    limiter = f", limited by {fit.limiter}" if fit.fraction < 1 else ""
    yield (
        f"  On {device.name}: {registers} registers a thread{spills}; {counted(fit.blocks_per_sm, 'block')} on a "
        f"multiprocessor, occupancy {fit.fraction:.0%}{limiter}"
    )


def _macro(text: str) -> tuple[str, str | None]:
    name, equals, value = text.partition("=")
    return name.strip(), value if equals else None


def _size(text: str) -> tuple[str, int]:
    name, _, value = text.partition("=")
    try:
        return name.strip(), int(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"write a size as n=1000, not {text!r}") from None


def _extents(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, re.split(r"\s*[,xX×]\s*|\s+", text.strip(" ()"))))
    except ValueError:
        raise argparse.ArgumentTypeError(f"write extents as 256 or 32,8, not {text!r}") from None


def _for_the_shell(message: str) -> str:
    """Return `message` with its advice reworded for a shell, such as `--device T4` for `device="T4"`."""
    lines = []
    for line in message.split("\n"):
        if line[:1].isspace():  # an indented line quotes the user's source
            lines.append(line)
            continue
        reworded = _SETTING.sub(r"\1 ", _ONLY_FOR_PYTHON.sub("", line))
        lines.append(_ARGUMENT.sub(_as_option, reworded).replace("shared_bytes must", "--shared-bytes must"))
    return "\n".join(lines)


def _as_option(found: re.Match[str]) -> str:
    """Return the options that stand for one Python argument. A list or a dict repeats its option."""
    option = _OPTIONS[found[1]]
    value = found[2] or ""
    if value.startswith("{"):
        pairs = re.findall(r"""["'](\w+)["']: *["']?([^,}"']*)""", value)
        values = [f"{name}={text}" for name, text in pairs]
    else:
        values = [text[1:-1] for text in re.findall(_QUOTED, value)] or re.findall(r"\d+", value)
    return " ".join(f"{option} {shlex.quote(text)}" for text in values) or option
