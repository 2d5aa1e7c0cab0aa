"""Find the GPU, and translate CUDA's errors into kernelviz's."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from kernelviz.errors import KernelFault, LaunchError, NoGPUError

_WITHOUT_A_GPU = "simulate() and check() work without one; nothing can be timed."
_OUT_OF_RESOURCES = 701
_FEWER_REGISTERS = ". A block needs more registers than the GPU has: use fewer threads, or declare __launch_bounds__."
_STICKY_STATUSES = {700, 710, 714, 715, 716, 717, 718, 719}  # a kernel trapped, and the context is lost


@dataclass(frozen=True)
class Gpu:
    """A GPU in this machine, with the CuPy module that drives it."""

    cupy: Any
    name: str
    arch: str
    uuid: str
    l2_bytes: int


def current_gpu() -> Gpu:
    """Return CuPy's current device. Raise NoGPUError, with the reason, if there is none."""
    try:
        import cupy
    except ImportError as error:
        raise NoGPUError(
            f"No GPU can be used: CuPy is not available ({error}). With an NVIDIA GPU, install the `cuda12` or "
            f"`cuda13` extra. {_WITHOUT_A_GPU}"
        ) from None
    try:
        properties = cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())
    except RuntimeError as error:
        raise_if_sticky(error, "An earlier kernel")
        raise NoGPUError(f"No GPU can be used: {error}. {_WITHOUT_A_GPU}") from None
    arch = f"sm_{properties['major']}{properties['minor']}"
    uuid = properties["uuid"][:16].hex()  # CuPy reads the 16 bytes as a C string, and may run on past them
    return Gpu(cupy, properties["name"].decode(), arch, uuid, properties["l2CacheSize"])


def multiprocessors(gpu: Gpu) -> int:
    return int(gpu.cupy.cuda.Device().attributes["MultiProcessorCount"])


def has_gpu() -> bool:
    """Return whether this machine can run and time kernels on a GPU.

    `Kernel.run` and `Kernel.time` need a GPU. `simulate` and `check` work without one.

    Returns:
        True if CuPy is installed and finds an NVIDIA GPU.

    Raises:
        KernelFault: An earlier kernel faulted, so CUDA cannot be used until Python is restarted.

    Example:
        >>> kv.has_gpu() in (True, False)
        True
    """
    try:
        current_gpu()
    except NoGPUError:
        return False
    return True


@contextmanager
def cuda_errors(gpu: Gpu, what: str, *, runs_kernel: bool = False) -> Iterator[None]:
    """Raise CUDA's errors in the `with` block as LaunchError or KernelFault. `what` names the work, for the message.

    Unless `runs_kernel` is true, a fault is blamed on an earlier kernel.
    """
    cuda = gpu.cupy.cuda
    try:
        yield
    except (cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError, cuda.memory.OutOfMemoryError) as error:
        raise_if_sticky(error, what if runs_kernel else "An earlier kernel")
        advice = _FEWER_REGISTERS if getattr(error, "status", None) == _OUT_OF_RESOURCES else ""
        raise LaunchError(f"{what} failed on {gpu.name}: {error}{advice}") from error


def raise_if_sticky(error: Exception, what: str) -> None:
    """Raise KernelFault if `error` is one that CUDA repeats on every later call."""
    if getattr(error, "status", None) in _STICKY_STATUSES:
        raise KernelFault(
            f"{what} faulted on the GPU: {error}. CUDA repeats this error until Python is restarted. "
            "simulate() finds the line and the thread."
        ) from error
