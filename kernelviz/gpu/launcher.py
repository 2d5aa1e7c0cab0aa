"""Load a cubin, copy arrays to and from the GPU, and launch kernels."""

from __future__ import annotations

import functools
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from kernelviz.cuda.launch import Launch
from kernelviz.gpu.device import Gpu, cuda_errors, multiprocessors
from kernelviz.gpu.exclusive import exclusively
from kernelviz.hardware.occupancy import Residency


def _is_native(dtype: np.dtype[Any]) -> bool:
    """Return whether NumPy itself defines this number type. `kind` is not enough: float8_e5m2 has kind "f"."""
    return dtype.kind in "biuf" and dtype.type.__module__ == "numpy" and not dtype.metadata


def _transfer_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """Return the type in which CuPy holds an array of `dtype`: unsigned integers for a type that NumPy lacks."""
    return dtype if _is_native(dtype) else np.dtype(f"u{dtype.itemsize}" if dtype.itemsize in (1, 2) else "u1")


def upload(gpu: Gpu, array: npt.NDArray[Any]) -> Any:
    return gpu.cupy.asarray(np.ascontiguousarray(array).reshape(-1).view(_transfer_dtype(array.dtype)))


def zeros(gpu: Gpu, size: int, dtype: np.dtype[Any]) -> Any:
    return gpu.cupy.zeros(size * dtype.itemsize // _transfer_dtype(dtype).itemsize, _transfer_dtype(dtype))


def download(array: Any, dtype: np.dtype[Any], shape: tuple[int, ...]) -> npt.NDArray[Any]:
    return np.ascontiguousarray(array.get()).reshape(-1).view(dtype).reshape(shape)


def load_functions(gpu: Gpu, cubin: bytes, symbols: Sequence[str]) -> tuple[Any, list[Any]]:
    """Load `cubin`, and return CuPy's module and the function for each of `symbols`."""
    with exclusively(gpu), cuda_errors(gpu, "Loading the kernel"):
        return _load(gpu, cubin, tuple(symbols))


@functools.cache  # CuPy never unloads a module, so loading on every call would leak
def _load(gpu: Gpu, cubin: bytes, symbols: tuple[str, ...]) -> tuple[Any, list[Any]]:
    # We load our own cubin: CuPy's compiler flushes subnormals to zero, and old drivers reject new PTX.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "kernel.cubin"
        path.write_bytes(cubin)
        module = gpu.cupy.RawModule(path=str(path))
        return module, [module.get_function(symbol) for symbol in symbols]


class Launcher:
    """The loaded functions of one cubin, ready to launch in order. `symbols` are their names in the cubin."""

    def __init__(self, gpu: Gpu, cubin: bytes, symbols: Sequence[str], launches: Sequence[Launch]) -> None:
        self.gpu = gpu
        self._launches = launches
        self._module, self._functions = load_functions(gpu, cubin, symbols)
        with cuda_errors(gpu, "Loading the kernel"):
            for function, launch in zip(self._functions, launches, strict=True):
                if launch.shared_bytes:
                    function.max_dynamic_shared_size_bytes = launch.shared_bytes
                if launch.cooperative:
                    _check_resident(gpu, function, launch)

    def variable(self, symbol: str, like: Any) -> Any:
        """Return a `__constant__` or `__device__` variable as an array with the size and type of `like`."""
        return self.gpu.cupy.ndarray(like.shape, like.dtype, self._module.get_global(symbol))

    def run(self, arguments: Sequence[tuple[Any, ...]]) -> None:
        """Launch each function and wait for it, so that an error names the one that caused it."""
        for function, launch, values in zip(self._functions, self._launches, arguments, strict=True):
            with exclusively(self.gpu), cuda_errors(self.gpu, str(launch), runs_kernel=True):
                _launch(function, launch, values)
                self.gpu.cupy.cuda.get_current_stream().synchronize()

    def enqueue(self, arguments: Sequence[tuple[Any, ...]]) -> None:
        """Put each function's launch on the current stream, without waiting."""
        for function, launch, values in zip(self._functions, self._launches, arguments, strict=True):
            _launch(function, launch, values)


def _check_resident(gpu: Gpu, function: Any, launch: Launch) -> None:
    """Raise LaunchError if a cooperative grid does not fit. CuPy would drop the extra blocks, with only a warning."""
    fit = gpu.cupy.cuda.driver.occupancyMaxActiveBlocksPerMultiprocessor
    per_sm = fit(function.kernel.ptr, launch.threads, launch.shared_bytes)
    Residency(per_sm, multiprocessors(gpu), gpu.name).check(launch.name, launch.blocks)


def _launch(function: Any, launch: Launch, values: tuple[Any, ...]) -> None:
    # A cluster's shape is in the cubin, so it needs no argument here.
    if launch.cooperative:
        # RawModule's own switch would apply to every function of the cubin.
        function = functools.partial(function.kernel, enable_cooperative_groups=True)
    function(launch.grid, launch.block, values, shared_mem=launch.shared_bytes)


def as_parameter(nbytes: int, members: dict[int, Any]) -> Any:
    """Pack `members`, keyed by byte offset, into one C parameter. CuPy passes a one-element array by value."""
    first = members.get(0)
    if len(members) == 1 and (hasattr(first, "get") or (first is not None and _is_native(first.dtype))):
        return first
    packed = bytearray(nbytes)
    for offset, value in members.items():
        raw = (value if isinstance(value, np.generic | np.ndarray) else np.uint64(value.data.ptr)).tobytes()
        packed[offset : offset + len(raw)] = raw
    return np.frombuffer(packed, f"V{nbytes}")
