"""Where a GPU's floats differ from NumPy's: the bits of a NaN, `min` and `max`, and subnormal numbers."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

Function = Callable[..., Any]

# CUDA's CUDART_NAN_FP16, CUDART_NAN_BF16, CUDART_NAN_F and CUDART_NAN.
NANS: dict[np.dtype[Any], Any] = {
    np.dtype(np.float16): np.uint16(0x7FFF).view(np.float16),
    np.dtype(ml_dtypes.bfloat16): np.uint16(0x7FFF).view(ml_dtypes.bfloat16),
    np.dtype(np.float32): np.uint32(0x7FFFFFFF).view(np.float32),
    np.dtype(np.float64): np.uint64(0xFFF8000000000000).view(np.float64),
}


def has_nan(values: Any) -> bool:
    """Return whether any of these floats is NaN. It runs after every float instruction, so it must be quick."""
    if not values.ndim:
        return bool(values != values)
    if values.itemsize == 2:
        return bool(np.count_nonzero(values != values))
    values = values.ravel("K")
    greatest = values.item(values.argmax())  # argmax stops at the first NaN, and makes no temporary array
    return bool(greatest != greatest)


def gpu_nans(result: Any, *operands: Any) -> Any:
    """Return `result`, which was computed from `operands`, with a GPU's bits in its NaNs.

    A double keeps the bits of an operand that was NaN. Every other NaN becomes its type's entry in `NANS`.
    """
    if not has_nan(result):
        return result
    is_replaced = result != result
    if result.itemsize == 8:
        for operand in operands:
            is_replaced = is_replaced & (operand == operand)
    return np.where(is_replaced, NANS[result.dtype], result)[()]


def with_gpu_nans(function: Function) -> Function:
    """Return a float function like `function`, whose NaNs have a GPU's bits."""

    def compute(*operands: Any) -> Any:
        result = function(*operands)
        return gpu_nans(result, *operands) if has_nan(result) else result

    return compute


def multiply_add(total: Any, a: Any, b: Any) -> Any:
    """Return `total + a * b` in float32, rounded twice. It passes over memory less often than the two steps do."""
    result = a * b
    if result.ndim and result.shape == total.shape:
        result += total
    else:
        result = total + result
    return gpu_nans(result)


def extreme(name: str, a: Any, b: Any, *, keeps_nan: bool = False) -> Any:
    """Return the "min" or the "max" of floats. -0 is less than +0, and a number beats any NaN unless `keeps_nan`."""
    result = np.minimum(a, b) if name == "min" else np.maximum(a, b)
    if np.count_nonzero(is_tie := a == b):
        # Equal floats can differ only in the sign bit of a zero.
        bits = f"u{result.itemsize}"
        merged = a.view(bits) | b.view(bits) if name == "min" else a.view(bits) & b.view(bits)
        result = np.where(is_tie, merged.view(result.dtype), result)[()]
    if not has_nan(result):
        return result
    if not keeps_nan:
        result = np.where(a != a, b, np.where(b != b, a, result))[()]
    return gpu_nans(result, a, b)


def flush_subnormal(a: Any) -> Any:
    """Return `a` with each subnormal number replaced by the zero of its sign."""
    return np.where(np.abs(a) < ml_dtypes.finfo(a.dtype).smallest_normal, a * a.dtype.type(0), a)[()]


def conversion_has_gpu_nans(source: np.dtype[Any], target: np.dtype[Any]) -> bool:
    """Return whether a cast computes a new NaN. One to float32 from a double or a bfloat16 only moves bits."""
    if source == target or source not in NANS or target not in NANS:
        return False
    return target.itemsize == 2 or (source == np.float16 and target == np.float32)


def as_on_gpu(name: str, function: Function, source: np.dtype[Any], target: np.dtype[Any]) -> Function:
    """Return the IR operation `name`, which NumPy computes as `function`, under these rules.

    `source` is the type of its operands, and `target` that of its result.
    """
    if target not in NANS or (name == "cast" and not conversion_has_gpu_nans(source, target)):
        return function
    return functools.partial(extreme, name) if name in ("min", "max") else with_gpu_nans(function)
