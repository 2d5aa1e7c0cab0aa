"""What each ladder is measured against, as `kv.sweep` takes it. The arguments are CuPy arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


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
