"""Ready-made kernels to explore. `kv.explore(kv.examples.matmul)` shows a control for each of a function's arguments.

`transpose`, `reduction` and `matmul` are ladders: series of schedules from naive to tuned, of which `step` chooses one.

Attributes:
    LADDERS: The steps of each ladder, in order.
    BASELINES: The library calls to compare each ladder with, as `kv.sweep` takes them. They work on CuPy arrays.
"""

from collections.abc import Callable
from typing import Any

from kernelviz.examples._matmul import MATMUL_STEPS, matmul
from kernelviz.examples._merge_sort import merge_sort, merge_sort_launches
from kernelviz.examples._schedules import (
    REDUCTION_STEPS,
    TRANSPOSE_STEPS,
    convolution,
    reduction,
    softmax,
    transpose,
    vector_add,
)
from kernelviz.examples._scripts import histogram, warp_scan

LADDERS = {"transpose": TRANSPOSE_STEPS, "reduction": REDUCTION_STEPS, "matmul": MATMUL_STEPS}

__all__ = [
    "BASELINES",
    "LADDERS",
    "convolution",
    "histogram",
    "matmul",
    "merge_sort",
    "merge_sort_launches",
    "reduction",
    "softmax",
    "transpose",
    "vector_add",
    "warp_scan",
]


def _copy_all(A: Any, B: Any) -> None:
    B.data.copy_from_device_async(A.data, A.nbytes)


def _copy_half(A: Any) -> None:
    """Reading one half and writing the other moves as many bytes as reading both."""
    half = A.nbytes // 2
    A.data.copy_from_device_async(A.data + half, half)


BASELINES: dict[str, dict[str, Callable[..., Any]]] = {
    "transpose": {"device copy": _copy_all},
    "reduction": {"device copy": _copy_half, "CuPy sum": lambda A: A.sum()},
    "matmul": {"cuBLAS": lambda A, B: A @ B},
}
