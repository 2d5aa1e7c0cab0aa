"""Print the launches of a CUDA file, each against its limits."""

from __future__ import annotations

import argparse
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

from kernelviz.analysis.size_limit import max_size_of
from kernelviz.api.kernel import Kernel
from kernelviz.api.loading import load
from kernelviz.cli.advice import for_the_shell
from kernelviz.cuda.compile import nvrtc
from kernelviz.cuda.launch import Launch
from kernelviz.errors import ArgumentError, KernelvizError, SourceError, counted, suggest
from kernelviz.hardware.limits import limit_rows
from kernelviz.hardware.occupancy import occupancy
from kernelviz.scenes.limits import estimating_device


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", type=Path, help="a .cu file")
    add("--size", dest="sizes", action="append", default=[], type=_size, metavar="NAME=N", help="a scalar argument")
    add("--device", help="such as T4, 'RTX 3060' or 8.6; default: the limits that all GPUs share")
    add("--name", help="one kernel of several, or a template instance")
    add("--grid", type=_extents, metavar="X,Y,Z", help="in place of the extent comments")
    add("--block", type=_extents, metavar="X,Y,Z", help="in place of the extent comments")
    add("--shared-bytes", type=int, default=0, metavar="BYTES", help="dynamic shared memory")
    add("-D", dest="defines", action="append", default=[], metavar="MACRO[=VALUE]", help="define a macro")
    add("-I", dest="include_dirs", action="append", default=[], metavar="FOLDER", help="look for headers there")
    parser.epilog = "It exits with 1 if a launch is past a limit. Registers are held to a limit only with --device."


def run(options: argparse.Namespace) -> int:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            _show(options)
        except KernelvizError as error:
            raise KernelvizError(for_the_shell(str(error))) from None
        finally:
            for text in dict.fromkeys(str(warning.message) for warning in caught):
                print(f"kernelviz show: warning: {for_the_shell(text)}", file=sys.stderr)
    return 0


def _show(options: argparse.Namespace) -> None:
    defines = {name.strip(): value if equals else None for name, equals, value in map(_cut, options.defines)}
    given = {name: getattr(options, name) for name in ("grid", "block", "name", "shared_bytes", "device")}
    kernel = load(options.file, defines=defines, include_dirs=options.include_dirs, **given)
    program = kernel.call.program
    shapes = program.launch_shapes()
    used = list(dict.fromkeys(name for shape in shapes for name in shape.scalars_used))
    if unknown := [name for name, _ in options.sizes if name not in used]:
        raise ArgumentError(f"No extent depends on {unknown[0]}. {suggest(unknown[0], used, 'sizes')}")
    scalars = {**kernel.call.scalars, **dict(options.sizes)}
    print("\n\n".join("\n".join(_lines(kernel, shape.resolve(scalars))) for shape in shapes))
    for name in used:
        print(f"\n{name}: {max_size_of(program, name, {**dict.fromkeys(used, 1), **scalars})}")
    program.launches(scalars)  # raises if one is past a limit
    program.check_resources(scalars)


def _lines(kernel: Kernel, launch: Launch) -> Iterator[str]:
    program = kernel.call.program
    shared_bytes = program.shared_bytes(launch)
    yield str(launch)
    for name, used, limit in limit_rows(launch.grid, launch.block, shared_bytes, program.device):
        amount = f"{used:,}" if isinstance(used, int) else used
        yield f"  {name:<19}{amount:>14} of {limit:,}" + "  <- too many" * (isinstance(used, int) and used > limit)
    if not program.code.is_available:
        yield f"  Static shared memory and registers are not counted without NVRTC. {nvrtc.HOW_TO_INSTALL}"
    elif nvrtc.is_available() and all(isinstance(extent, int) for extent in launch.block):
        yield from _occupancy(kernel, launch, shared_bytes)


def _occupancy(kernel: Kernel, launch: Launch, shared_bytes: int) -> Iterator[str]:
    device = estimating_device(kernel.call.program.device, kernel)
    try:
        registers, spill_bytes, _ = kernel.call.program.code.usage(launch.name, device)
    except SourceError as error:
        yield f"  Registers are not counted. {for_the_shell(str(error))}"
        return
    fit = occupancy(device, launch.threads, registers, shared_bytes)
    spills = f", {spill_bytes:,} bytes spilled" * bool(spill_bytes)
    yield (
        f"  On {device.name}: {registers} registers a thread{spills}; {counted(fit.blocks_per_sm, 'block')} on a "
        f"multiprocessor, occupancy {fit.fraction:.0%}" + f", limited by {fit.limiter}" * (fit.fraction < 1)
    )


def _cut(text: str) -> tuple[str, str, str]:
    return text.partition("=")


def _size(text: str) -> tuple[str, int]:
    name, _, value = _cut(text)
    try:
        return name.strip(), int(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"write a size as n=1000, not {text!r}") from None


def _extents(text: str) -> tuple[int, ...]:
    try:
        return tuple(map(int, re.split(r"\s*[,xX×]\s*|\s+", text.strip(" ()"))))
    except ValueError:
        raise argparse.ArgumentTypeError(f"write extents as 256 or 32,8, not {text!r}") from None
