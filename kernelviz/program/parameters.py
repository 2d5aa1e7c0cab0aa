"""A program's parameters, and their shapes, which may depend on its scalar arguments."""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from kernelviz.cuda.read import c_arithmetic
from kernelviz.errors import ArgumentError
from kernelviz.ir.expr import MAX_SIZE
from kernelviz.sim.machine.sources import ArraySource

# An "output" is any array that may be written. A "variable" is `__constant__` or `__device__`.
Role = Literal["input", "output", "intermediate", "scalar", "variable"]


@dataclass(frozen=True)
class Parameter:
    """An array or a scalar that a program takes."""

    name: str
    dtype: np.dtype[Any]
    role: Role
    shape: tuple[Any, ...] | None = None  # ints, or C expressions of scalars; None where only the argument can tell
    default: ArraySource | None = None  # the contents if the argument is omitted; None means zeros
    takes_any_dtype: bool = False  # true for `void*`
    takes_complex: bool = False  # true for a pointer to pairs of floats, such as `float2*` or `cuDoubleComplex*`


class ParameterLayout(NamedTuple):
    """One C parameter's size, and the argument at each byte offset. Only a struct with pointers has several."""

    nbytes: int
    members: Mapping[int, str]


def sizes_of(parameters: Sequence[Parameter]) -> list[str]:
    """Return the names of the sizes that these parameters' shapes depend on."""
    texts = [extent for parameter in parameters for extent in parameter.shape or () if isinstance(extent, str)]
    return list(dict.fromkeys(name for text in texts for name in c_arithmetic.names_in(text)))


def infer_sizes(arrays: Sequence[tuple[Parameter, tuple[int, ...]]], scalars: Mapping[str, Any]) -> dict[str, int]:
    """Return each size that is not among `scalars`, and for which the arrays' shapes allow only one value."""
    known = dict(scalars)
    equations = [
        (text, extent)
        for parameter, shape in arrays
        for text, extent in zip(parameter.shape or (), shape, strict=False)
        if isinstance(text, str)
    ]
    equations.sort(key=lambda equation: len(equation[0]))
    for text, extent in [*equations, *equations]:  # the second pass can use the sizes that the first one found
        unknown = [name for name in c_arithmetic.names_in(text) if name not in known]
        if len(unknown) == 1:
            solutions = _solutions(text, extent, unknown[0], known)
            if len(solutions) == 1:
                known[unknown[0]] = solutions[0]
    return {name: value for name, value in known.items() if name not in scalars}


def _solutions(text: str, extent: int, name: str, known: Mapping[str, int]) -> range:
    """Return the values of the size `name` for which the C expression `text` equals `extent`."""

    def value(size: int) -> int:
        return c_arithmetic.evaluate(text, {**known, name: size})

    sizes = range(MAX_SIZE)
    return sizes[bisect.bisect_left(sizes, extent, key=value) : bisect.bisect_right(sizes, extent, key=value)]


def shape_of(parameter: Parameter, scalars: Mapping[str, Any]) -> tuple[int, ...]:
    """Return a parameter's shape for these scalar arguments. Raises ArgumentError if it would be empty."""
    shape = tuple(c_arithmetic.evaluate(e, scalars) if isinstance(e, str) else e for e in parameter.shape or ())
    if any(extent < 1 for extent in shape):
        raise ArgumentError(
            f"{parameter.name} would have shape {shape}{sizes_suffix(parameter, scalars)}. Use a larger size."
        )
    return shape


def sizes_suffix(parameter: Parameter, scalars: Mapping[str, Any]) -> str:
    """Return text such as " with n = 8" for a message about a parameter's shape, or "" if the shape is constant."""
    values = ", ".join(f"{name} = {scalars[name]}" for name in sizes_of([parameter]))
    return f" with {values}" if values else ""


def shape_matches(shape: tuple[int, ...], declared: tuple[Any, ...]) -> bool:
    """Return whether `shape` has the declared number of axes, and agrees with each extent that is a number."""
    return len(shape) == len(declared) and all(
        isinstance(d, str) or e == d for e, d in zip(shape, declared, strict=True)
    )
