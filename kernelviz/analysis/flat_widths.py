"""Guess how many elements make a row of a flat array, from the kernel's integers and from one block's accesses."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from kernelviz.analysis.touches import Touches, Width
from kernelviz.cuda.launch import Launch
from kernelviz.cuda.read.index_text import IndexText
from kernelviz.run.call import KernelCall
from kernelviz.sim.machine.lanes import Array

_CHANNELS = (2, 3, 4)
_NARROWEST = 4  # a smaller stride is that of a pixel's channels, or of a pair


def with_widths(touches: Sequence[Touches], call: KernelCall, launch: Launch) -> list[Touches]:
    """Return `touches` with a width for each flat global array that seems to have rows."""
    flat = {one.buffer: one.shape[0] for one in touches if one.space == "global" and len(one.shape) == 1}
    if not flat:
        return list(touches)
    text = IndexText(call.program.source, [launch.name])
    scalars = {name: value for name, value in call.scalars.items() if type(value) is int}
    constants = call.program.integer_constants()
    widths = {}
    for name, size in flat.items():
        strides = [stride for one in touches if one.buffer == name for stride in _strides(one, launch)]
        factors = {factor for _, factor in text.products(name)}
        widths[name] = _likeliest_width(size, scalars, constants, strides, factors, has_rows=launch.block[1] != 1)
    return [replace(one, width=widths.get(one.buffer)) if one.space == "global" else one for one in touches]


def _likeliest_width(
    size: int,
    scalars: Mapping[str, int],
    constants: Mapping[str, int],
    strides: Sequence[int],
    factors: set[str],
    *,
    has_rows: bool,
) -> Width | None:
    """Return the likeliest width of an array of `size` elements, or None if nothing suggests one.

    `factors` multiply something in the array's index, and `has_rows` says that the block has two dimensions.
    """

    def fits(width: int) -> bool:
        return _NARROWEST <= width < size and size % width == 0

    candidates = {name: value for name, value in {**scalars, **constants}.items() if fits(value)}
    equal_to_stride = [name for stride in strides for name, value in candidates.items() if value == stride]
    in_index = [name for name in scalars if name in candidates and name in factors]
    if both := [name for name in equal_to_stride if name in factors]:
        return Width(candidates[both[0]], both[0])
    for name, channels in itertools.product(in_index, _CHANNELS):
        if str(channels) in factors and strides and strides[0] == channels * candidates[name] and fits(strides[0]):
            return Width(strides[0], f"{channels} × {name}")
    if names := in_index or equal_to_stride:
        return Width(candidates[names[0]], names[0])
    # Without a name, only a block that has rows itself is evidence: a grid-stride loop has a stride too.
    return next((Width(stride, "the accesses") for stride in strides if has_rows and fits(stride)), None)


def _strides(touches: Touches, launch: Launch) -> list[int]:
    """Return the usual distance between runs of elements, and between the elements of neighbours along y and x."""
    if not len(touches.elements):
        return []
    starts = touches.distinct[np.diff(touches.distinct, prepend=-2) > 1]
    threads, positions = np.unique(touches.threads, return_index=True)
    first = np.full(launch.threads, np.nan)
    first[threads] = touches.elements[positions]
    in_rows = first.reshape(-1, int(launch.block[0]))
    steps = (np.diff(starts), np.diff(in_rows, axis=0), np.diff(in_rows, axis=1))
    return [_most_common(step) for step in steps]


def _most_common(steps: Array) -> int:
    values, counts = np.unique(np.abs(steps[np.isfinite(steps)]), return_counts=True)
    return int(values[counts.argmax()]) if len(values) else 0
