"""Arrays of another size, made from those that the user gave."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from kernelviz.errors import ArgumentError
from kernelviz.program.parameters import shape_of, sizes_of
from kernelviz.run.arguments import Arguments, ArrayArgument, arrays_of
from kernelviz.sim.machine.lanes import Array
from kernelviz.sim.machine.sources import ArraySource, GivenArray

_MOST_ELEMENTS = 2**25  # so that a mistyped size cannot fill the memory

Shapes = Mapping[str, tuple[int, ...]]


def declared_shapes(arguments: Arguments, scalars: Mapping[str, int]) -> Shapes:
    """Return the shape, with these scalars, of each given array whose declared shape has a symbolic size."""
    arrays = arrays_of(arguments).items()
    return {name: shape_of(array.parameter, scalars) for name, array in arrays if sizes_of([array.parameter])}


def resized(arguments: Arguments, shapes: Shapes) -> Arguments:
    """Return `arguments` with these arrays cut or repeated to these shapes. An array given twice stays shared."""
    arrays = arrays_of(arguments)
    replacements: dict[ArraySource, ArraySource] = {}
    for name, shape in shapes.items():
        old = arrays[name].contents
        if shape == old.shape:
            continue
        if min(shape) < 1 or math.prod(shape) > max(_MOST_ELEMENTS, old.size):
            raise ArgumentError(
                f"{name} would follow to shape {shape}, but the explorer makes arrays of 1 to {_MOST_ELEMENTS:,} "
                "elements. Choose another size, or pass an array of this one."
            )
        replacements[old] = GivenArray.of(_cut_or_repeated(old.whole().reshape(old.shape), shape))
    changed = {
        name: ArrayArgument(a.parameter, replacements[a.contents])
        for name, a in arrays.items()
        if a.contents in replacements
    }
    return {**arguments, **changed}


def _cut_or_repeated(array: Array, shape: tuple[int, ...]) -> Array:
    fitted = array[np.ix_(*(np.arange(new) % old for new, old in zip(shape, array.shape, strict=True)))]
    is_sorted = array.ndim == 1 and array.dtype.kind in "iuf" and bool((array[:-1] <= array[1:]).all())
    return np.sort(fitted) if is_sorted else np.asarray(fitted)  # a merge or a search relies on the order
