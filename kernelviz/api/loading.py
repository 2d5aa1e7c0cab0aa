"""`from_cuda` and `load`: kernels from CUDA source and from files."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from kernelviz.api.kernel import Kernel
from kernelviz.cuda.compile.device_code import read_source
from kernelviz.cuda.read.scanner import clean_source
from kernelviz.program.program import SourceOptions
from kernelviz.program.reading import read_program
from kernelviz.run.call import KernelCall

PathLike = str | os.PathLike[str]


def from_cuda(
    source: str,
    *,
    grid: Any = None,
    block: Any = None,
    name: str | None = None,
    shared_bytes: Any = 0,
    device: str | None = None,
    defines: Mapping[str, Any] | None = None,
    include_dirs: Sequence[PathLike] = (),
) -> Kernel:
    """Make a kernel from CUDA C++ source. Simulating or running it needs NVRTC.

    The launch's shape comes from `grid` and `block`, or from comments in the kernel's body such as
    `// [thread_extent] threadIdx.x = 256`.

    Args:
        source: The text. It may have `main()` and other host code, which is not run.
        grid: The number of blocks, in place of the `[thread_extent]` comments. It is an int, a tuple (x, y, z), or a
            function of the scalar arguments such as `lambda n: (n + 255) // 256`.
        block: The number of threads in a block, in any of the forms that `grid` takes.
        name: The kernel to run, if there are several, or a template instance such as "reduce<float, 256>".
        shared_bytes: The bytes of dynamic (`extern __shared__`) memory, as an int or a function of the scalars.
        device: The GPU whose limits and features apply, such as "T4" or "sm_90". None means the limits that all GPUs
            share.
        defines: Macros, as with the compiler's `-D`, such as {"TILE": 16}.
        include_dirs: More folders to search for headers, after the working folder.

    Returns:
        The `Kernel`. Its source and launches can be read with no NVRTC.

    Raises:
        SourceError: If the source does not compile, or it is unclear which kernel to launch or with what shape.
        LaunchError: If a launch exceeds the device's limits.

    Example:
        >>> source = "__global__ void fill(int* y, int n) { y[threadIdx.x] = n + threadIdx.x; }"
        >>> y = np.zeros(4, "int32")
        >>> trace = kv.from_cuda(source, grid=1, block=4).simulate(y, 10)
        >>> y.tolist()
        [10, 11, 12, 13]
    """
    options = (grid, block, name, shared_bytes, device, defines, include_dirs)
    return _read_kernel(SourceOptions(clean_source(source), None, *options))


def load(
    path: PathLike,
    *,
    grid: Any = None,
    block: Any = None,
    name: str | None = None,
    shared_bytes: Any = 0,
    device: str | None = None,
    defines: Mapping[str, Any] | None = None,
    include_dirs: Sequence[PathLike] = (),
) -> Kernel:
    """Make a kernel from a file of CUDA C++, which you wrote or `Kernel.save` did.

    A saved file restores its launches, shapes and options, and the options given here take precedence. Simulating the
    kernel needs NVRTC, unless its PTX was saved beside the file.

    Args:
        path: The file. It may have `main()` and other host code, which is not run.
        grid: The number of blocks, in place of the `[thread_extent]` comments. It is an int, a tuple (x, y, z), or a
            function of the scalar arguments such as `lambda n: (n + 255) // 256`.
        block: The number of threads in a block, in any of the forms that `grid` takes.
        name: The kernel to run, if there are several, or a template instance such as "reduce<float, 256>".
        shared_bytes: The bytes of dynamic (`extern __shared__`) memory, as an int or a function of the scalars.
        device: The GPU whose limits and features apply, such as "T4" or "sm_90". None means the saved device, or else
            the limits that all GPUs share.
        defines: Macros, as with the compiler's `-D`, such as {"TILE": 16}.
        include_dirs: More folders to search for headers, after the file's own folder.

    Returns:
        The `Kernel`. Its source and launches can be read with no NVRTC.

    Raises:
        SourceError: If the file cannot be read or compiled, or it is unclear which kernel to launch or with what shape.
        LaunchError: If a launch exceeds the device's limits.

    Example:
        >>> kv.examples.vector_add(1000, threads=256).build().save("add.cu")
        >>> kv.load("add.cu").grid
        (4, 1, 1)
    """
    file = Path(path).expanduser()
    options = (grid, block, name, shared_bytes, device, defines, include_dirs)
    return _read_kernel(SourceOptions(read_source(file), file, *options))


def _read_kernel(options: SourceOptions) -> Kernel:
    program, scalars = read_program(options)
    kernel = Kernel(KernelCall(program))
    return kernel.with_args(args=scalars) if scalars and program.knows_parameters else kernel
