"""Try each part of kernelviz, and say what to install for those that do not work."""

from __future__ import annotations

import argparse
import importlib
import platform
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kernelviz import __version__, examples
from kernelviz.api.loading import from_cuda
from kernelviz.cli.installing import driver_cuda_version, install_command
from kernelviz.cuda import nvrtc
from kernelviz.errors import KernelvizError, error_text
from kernelviz.gpu.device import current_gpu

# With a header and host code, each of which needs a package of its own.
_PROBE = """
#include <cuda_fp16.h>
__global__ void halve(float* x) { x[threadIdx.x] = __half2float(__float2half(x[threadIdx.x])) / 2; }
int main() { halve<<<1, 32>>>(nullptr); }
"""


class _Part(NamedTuple):
    name: str
    attempt: Callable[[], str]  # gives what it found, or raises
    remedy: str
    is_needed: bool = False  # by the tutorials, wherever they are opened


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It exits with 1 if the tutorials cannot run. They need neither NVRTC nor a GPU."


def run(_options: argparse.Namespace) -> int:
    print(f"kernelviz {__version__}, Python {platform.python_version()}, {platform.system()} {platform.machine()}\n")
    is_ready = True
    for part in _parts(driver_cuda_version()):
        try:
            print(f"yes  {part.name}: {part.attempt()}", flush=True)
        except Exception as error:  # a broken package may raise anything
            is_ready &= not part.is_needed
            reason = error_text(error).strip().partition("\n")[0]
            print(f"no   {part.name}: {reason}\n     {part.remedy}", flush=True)
    print("\nEvery tutorial and exercise runs here." if is_ready else "\nThe tutorials cannot run here yet.")
    return int(not is_ready)


def _parts(cuda: int | None) -> list[_Part]:
    extra = "nvrtc" if not cuda or cuda < 12 else "cuda12" if cuda == 12 else "cuda13"
    for_source = for_gpu = f"Run: {install_command(extra)}"
    if sys.platform == "darwin":
        for_source = "NVIDIA has no NVRTC for macOS. A file that was saved with its PTX simulates without it."
        for_gpu = "A Mac cannot run CUDA. Only measuring a time needs it."
    elif not cuda:
        for_gpu = "No NVIDIA driver was found. Only measuring a time needs one."
    elif cuda < 12:
        for_gpu = f"The NVIDIA driver stops at CUDA {cuda}. Update it to one for CUDA 12 or later."
    mend = f"Run: {install_command()}"
    return [
        _Part("Schedules, scripts and the simulator", _simulate, mend, is_needed=True),
        _Part("Pictures and tables", lambda: _versions("matplotlib", "pandas"), mend, is_needed=True),
        _Part("The explorer", lambda: _versions("ipywidgets", "anywidget"), mend, is_needed=True),
        _Part("kernelviz lab", lambda: _versions("jupyterlab"), f"Run: {install_command('lab')}"),
        _Part("Simulating your own CUDA, and counting registers", _compile, for_source),
        _Part("Running and timing on a GPU", _run_on_gpu, for_gpu),
    ]


def _versions(*packages: str) -> str:
    return ", ".join(f"{name} {importlib.import_module(name).__version__}" for name in packages)


def _simulate() -> str:
    examples.vector_add(100).build().check(blocks=[0])
    return _versions("numpy")


def _compile() -> str:
    if not nvrtc.is_available():
        raise KernelvizError("NVRTC, NVIDIA's compiler library, is not installed.")
    kernel = from_cuda(_PROBE, grid=1, block=32)
    kernel.with_args(np.ones(32, np.float32), reference=lambda x: x / 2).check(blocks=[0])
    return "NVRTC {}.{}".format(*nvrtc.version())


def _run_on_gpu() -> str:
    try:
        gpu = current_gpu()
    except KernelvizError as error:
        raise KernelvizError(str(error).partition(": ")[2].partition(". ")[0] + ".") from None
    examples.vector_add(100).build().check()
    return f"{gpu.name} ({gpu.arch})"
