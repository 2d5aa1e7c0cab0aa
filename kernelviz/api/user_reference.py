"""What a user's own NumPy function says that a kernel should give."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from kernelviz.api.arguments import Arguments, ArrayArgument, arrays_of
from kernelviz.errors import ArgumentError, counted
from kernelviz.sim.lanes import Array
from kernelviz.sim.reference import Estimate


def expected_outputs(reference: Callable[..., Any], arguments: Arguments, written: Sequence[str]) -> dict[str, Array]:
    """Call `reference` on copies of the arguments, and match its results to the arrays that were `written`."""
    names = _arguments_wanted(reference, arguments, written)
    result = reference(*(_copy(arguments[name]) for name in names))
    arrays = arrays_of(arguments)
    if result is None:
        raise ArgumentError("The reference returned None. It must return the expected output.")
    if not isinstance(result, Mapping):
        results = result if isinstance(result, tuple) else (result,)
        candidates = ([name for name in written if name not in names], written)
        targets = next((found for found in candidates if len(found) == len(results)), None)
        if targets is None:
            raise ArgumentError(
                f"The reference returned {counted(len(results), 'array')}, but the kernel writes "
                f"{', '.join(written) or 'nothing'}. Return a dict from parameter names to expected values."
            )
        result = dict(zip(targets, results, strict=True))
    expected = {name: np.asarray(value) for name, value in result.items()}
    for name, value in expected.items():
        if name not in arrays:
            raise ArgumentError(f"The reference returned {name!r}, but the kernel's arrays are: {', '.join(arrays)}.")
        if value.size != arrays[name].contents.size:
            raise ArgumentError(
                f"The reference gives shape {value.shape} for {name}, which has shape {arrays[name].contents.shape}."
            )
    return expected


def with_tolerance(expected: Array, dtype: np.dtype[Any], positions: Array) -> Estimate:
    """We cannot see the user's formula, so floats must agree to about half their digits, and integers exactly."""
    flat = expected.reshape(-1)
    if dtype.kind in "iub":
        return Estimate(flat[positions])
    values = flat.astype(np.float64)
    magnitudes = np.abs(np.where(np.isfinite(values), values, 0))
    typical = np.median(magnitudes[magnitudes > 0]) if magnitudes.any() else 0
    return Estimate(values[positions], float(ml_dtypes.finfo(dtype).eps) ** 0.5 / 4 * (magnitudes[positions] + typical))


def _arguments_wanted(reference: Callable[..., Any], arguments: Arguments, written: Sequence[str]) -> list[str]:
    """By name where the function uses the kernel's names. Otherwise the arguments that are only read, in order."""
    unwritten = [name for name in arguments if name not in written]
    if isinstance(reference, np.ufunc):
        required = [""] * (reference.nin)
    else:
        parameters = inspect.signature(reference).parameters.values()
        if any(p.kind is p.VAR_POSITIONAL for p in parameters):
            return unwritten
        required = [p.name for p in parameters if p.default is p.empty and p.kind is not p.VAR_KEYWORD]
    if all(name in arguments for name in required):
        return required
    if len(required) > len(arguments):
        raise ArgumentError(
            f"The reference takes {len(required)} arguments, but the kernel has only: {', '.join(arguments)}."
        )
    only_arrays = [name for name in unwritten if isinstance(arguments[name], ArrayArgument)]
    return next((c for c in (only_arrays, unwritten) if len(c) == len(required)), list(arguments)[: len(required)])


def _copy(argument: Any) -> Any:
    if isinstance(argument, ArrayArgument):
        return argument.source.whole().reshape(argument.contents.shape).copy()
    return argument if isinstance(argument, np.void) else argument.item()
