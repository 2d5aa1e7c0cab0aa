"""Try each part of kernelviz, and say what to install for those that do not work."""

from __future__ import annotations

import argparse
import importlib.metadata
import importlib.util
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kernelviz import __version__, examples
from kernelviz.api.loading import from_cuda
from kernelviz.cuda.compile import nvrtc
from kernelviz.errors import KernelvizError, error_text
from kernelviz.gpu.device import current_gpu
from kernelviz.hardware.devices import OLDEST_IN_CUDA_13
from kernelviz.hardware.names import read_capability

# It has a header and host code, because each of those needs a package of its own.
_PROBE = """
#include <cuda_fp16.h>
__global__ void halve(float* x) { x[threadIdx.x] = __half2float(__float2half(x[threadIdx.x])) / 2; }
int main() { halve<<<1, 32>>>(nullptr); }
"""


class _Part(NamedTuple):
    name: str
    attempt: Callable[[], str]  # returns what it found, or raises if the part does not work
    remedy: str
    is_needed: bool = False  # the tutorials cannot run without it


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It exits with 1 if the tutorials cannot run. They need neither NVRTC nor a GPU."


def run(_options: argparse.Namespace) -> int:
    print(f"kernelviz {__version__}, Python {platform.python_version()}, {platform.system()} {platform.machine()}\n")
    is_ready = True
    for part in _parts(_driver_cuda_version(), _oldest_capability()):
        try:
            print(f"yes  {part.name}: {part.attempt()}", flush=True)
        except Exception as error:  # a broken package may raise anything
            is_ready &= not part.is_needed
            reason = error_text(error).strip().partition("\n")[0]
            print(f"no   {part.name}: {reason}\n     {part.remedy}", flush=True)
    print("\nEvery tutorial and exercise runs here." if is_ready else "\nThe tutorials cannot run here yet.")
    return int(not is_ready)


def _parts(cuda: int | None, capability: int | None) -> list[_Part]:
    """Return the parts to try, with remedies that suit this driver's CUDA version and this GPU's capability."""
    is_dropped = capability is not None and capability < OLDEST_IN_CUDA_13
    extra = "nvrtc"
    if cuda and cuda >= 12:
        extra = "cuda12" if cuda == 12 or is_dropped else "cuda13"
    for_source = for_gpu = f"Run: {_install_command(extra)}"
    if sys.platform == "darwin":
        for_source = "NVIDIA has no NVRTC for macOS. A file that was saved with its PTX simulates without it."
        for_gpu = "A Mac cannot run CUDA. Only measuring a time needs it."
    elif not cuda:
        for_gpu = "No NVIDIA driver was found. Only measuring a time needs one."
    elif cuda < 12:
        for_gpu = f"The NVIDIA driver stops at CUDA {cuda}. Update it to one for CUDA 12 or later."
    elif capability and is_dropped:
        for_gpu = f"Only CUDA 12 compiles for this GPU's compute capability, {capability / 10}. {for_gpu}"
        if "cupy-cuda13x" in importlib.metadata.packages_distributions().get("cupy", ()):
            for_gpu += "\n     First uninstall cupy-cuda13x, since two builds of CuPy cannot share an environment."
    reinstall = f"Run: {_install_command()}"
    return [
        _Part("Schedules, scripts and the simulator", _simulate, reinstall, is_needed=True),
        _Part("Pictures and tables", lambda: _versions("matplotlib", "pandas"), reinstall, is_needed=True),
        _Part("The explorer", lambda: _versions("ipywidgets", "anywidget"), reinstall, is_needed=True),
        _Part("kernelviz lab", lambda: _versions("jupyterlab"), f"Run: {_install_command('lab')}"),
        _Part("Simulating your own CUDA, and counting registers", _compile, for_source),
        _Part("Running and timing on a GPU", _run_on_gpu, for_gpu),
    ]


def _versions(*packages: str) -> str:
    return ", ".join(f"{name} {importlib.import_module(name).__version__}" for name in packages)


def _simulate() -> str:
    numbers = np.arange(100, dtype=np.float32)
    total = np.zeros_like(numbers)
    examples.vector_add(100).build().simulate(numbers, numbers, total)  # check() would use the GPU, if there is one
    _require_equal(total, 2 * numbers)
    return _versions("numpy")


def _compile() -> str:
    if not nvrtc.is_available():
        raise KernelvizError("NVRTC, NVIDIA's compiler library, is not installed.")
    numbers = np.ones(32, np.float32)
    from_cuda(_PROBE, grid=1, block=32).simulate(numbers)
    _require_equal(numbers, 0.5)
    return "NVRTC {}.{}".format(*nvrtc.version())


def _require_equal(result: ArrayLike, expected: ArrayLike) -> None:
    if not np.all(np.equal(result, expected)):
        raise KernelvizError("A small kernel gave a wrong result.")


def _run_on_gpu() -> str:
    try:
        gpu = current_gpu()
    except KernelvizError as error:
        # Keep only the cause, since the advice that follows it is replaced by this command's own.
        raise KernelvizError(str(error).partition(": ")[2].partition(". ")[0] + ".") from None
    examples.vector_add(100).build().check()
    return f"{gpu.name} ({gpu.arch})"


def _install_command(extra: str = "") -> str:
    """Return the pip command that adds an extra. It names this very Python, whose kernelviz defines the extras."""
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    package = f"kernelviz[{extra}]" if extra else "kernelviz"
    return f'{python} -m pip install "{package}"'


def require_lab_extra(package: str) -> None:
    """Raise an error that gives the command to run, if this package of the `lab` extra is missing."""
    if not importlib.util.find_spec(package.lower()):
        raise KernelvizError(f"{package} is not installed. Add it with: {_install_command('lab')}")


def _driver_cuda_version() -> int | None:
    """Return the newest major version of CUDA that the NVIDIA driver supports, or None if there is no driver."""
    found = re.search(r"CUDA[A-Z ]* Version: *(\d+)", _nvidia_smi())
    return int(found[1]) if found else None


def _oldest_capability() -> int | None:
    """Return the compute capability of this machine's oldest GPU, if the driver tells it."""
    lines = _nvidia_smi("--query-gpu=compute_cap", "--format=csv,noheader").splitlines()
    return min(filter(None, map(read_capability, lines)), default=None)


def _nvidia_smi(*options: str) -> str:
    """Return what nvidia-smi prints, or "" if it is missing or cannot run."""
    program = shutil.which("nvidia-smi")
    if not program:
        return ""
    try:
        command = [program, *options]
        return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False, timeout=30).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
