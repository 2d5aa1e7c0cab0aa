"""Kernels from CUDA source and from files."""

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
    """A kernel from CUDA C++, which may have `main()` and other host code.

    `grid` and `block` replace the `[thread_extent]` comments. They and `shared_bytes` (the dynamic part) are
    numbers, or functions of the scalar arguments. `name` picks one kernel, or a template instance such as
    "reduce<float, 256>".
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
    """As `from_cuda`, for a file. Headers beside it are found, and so is PTX that was saved with it."""
    file = Path(path).expanduser()
    options = (grid, block, name, shared_bytes, device, defines, include_dirs)
    return _read_kernel(SourceOptions(read_source(file), file, *options))


def _read_kernel(options: SourceOptions) -> Kernel:
    program, scalars = read_program(options)
    kernel = Kernel(KernelCall(program))
    return kernel.with_args(args=scalars) if scalars and program.knows_parameters else kernel
