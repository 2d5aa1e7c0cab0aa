"""A chart of number types: what their bits mean, and which values those give."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import FuncFormatter, MaxNLocator

from kernelviz.ir.dtypes import DType
from kernelviz.ir.operations import convert
from kernelviz.scenes.charts import style
from kernelviz.scenes.screen import KEEPS_COLOUR
from kernelviz.sim.machine.lanes import Array

_COLOURS = {"sign": style.COLOURS[3], "exponent": style.COLOURS[1], "mantissa or integer": style.COLOURS[0]}
_MAX_BITS_LISTED = 8  # with more, the values are too close to draw apart
_HALF_BAR = 0.15  # half of a bar's height, in rows


class _NumberType(NamedTuple):
    """One row of the chart."""

    fields: tuple[int, int, int]  # bits of sign, exponent and mantissa
    values: Array  # the positive values in order: all of them, or for a wide type only the two ends
    note: str


def _describe(dtype: DType) -> _NumberType:
    if not dtype.is_float:
        least, greatest = dtype.limits
        values = np.arange(1, greatest + 1) if dtype.bits <= _MAX_BITS_LISTED else np.array([1.0, greatest])
        sign_bits = int(least < 0)
        return _NumberType((sign_bits, 0, greatest.bit_length()), values, f"{least:,} to {greatest:,}")
    limits = ml_dtypes.finfo(dtype.numpy)
    values = np.array([limits.smallest_subnormal, limits.max]).astype(np.float64)
    if dtype.bits <= _MAX_BITS_LISTED:
        every = np.arange(2**dtype.bits, dtype=np.uint8).view(dtype.numpy).astype(np.float64)
        values = np.unique(every[np.isfinite(every) & (every > 0)])
    beyond, nan = convert(np.array([np.inf, np.nan], np.float32), dtype.numpy).astype(np.float64)
    note = f"{values[0]:.3g} to {values[-1]:.5g}, then {'infinity' if math.isinf(beyond) else 'it saturates'}"
    note += "" if math.isnan(nan) else f"; NaN becomes {nan:g}"
    return _NumberType((dtype.bits - limits.nexp - limits.nmant, limits.nexp, limits.nmant), values, note)


def draw_types(dtypes: Sequence[DType]) -> Figure:
    rows = [_describe(dtype) for dtype in dtypes]
    figure = style.new_chart(1.9 + 0.62 * len(rows))
    bits, values = map(style.styled_axes, figure.subplots(1, 2, sharey=True, width_ratios=(2, 5)))
    for position, row in enumerate(rows):
        _draw_bits(bits, row, position)
        _draw_values(values, row, position)
    bits.set(xlim=(0, max(sum(row.fields) for row in rows)), ylim=(len(rows) - 0.55, -0.65), xticks=[])
    bits.set_yticks(range(len(rows)), [dtype.name for dtype in dtypes])
    for ax in (bits, values):
        ax.tick_params(left=False)
        ax.spines["left"].set_visible(False)
    bits.spines["bottom"].set_visible(False)
    values.xaxis.set_major_locator(MaxNLocator(7, integer=True, steps=[1, 2, 4, 5, 10]))
    values.xaxis.set_major_formatter(FuncFormatter(lambda power, _: f"$2^{{{power:.0f}}}$" if power else "1"))
    style.name_axis(values.xaxis, "Positive values, with a line for each")
    patches = [Patch(color=colour, label=name) for name, colour in _COLOURS.items()]
    figure.legend(handles=patches, loc="outside lower left", ncols=3, frameon=False, fontsize=style.SIZE - 1)
    title = "Exponent bits give range, and mantissa bits give precision"
    figure.suptitle(title, x=0.017, ha="left", size=style.SIZE + 4, weight="bold", color=style.INK)
    figure.set_label(title)
    return figure


def _draw_bits(ax: Axes, row: _NumberType, position: int) -> None:
    top = position - _HALF_BAR
    start = 0
    for count, colour in zip(row.fields, _COLOURS.values(), strict=True):
        if count:
            ax.add_patch(Rectangle((start, top), count, 2 * _HALF_BAR, color=colour, linewidth=0))
            at = (start + count / 2, top)
            style.write(ax, str(count), at, (0, 7), ha="center", size=style.SIZE - 2, color=style.MUTED)
        start += count
    if start <= 16:
        ax.vlines(range(1, start), top, top + 2 * _HALF_BAR, color="white", linewidth=1, gid=KEEPS_COLOUR)


def _draw_values(ax: Axes, row: _NumberType, position: int) -> None:
    powers = np.log2(row.values)
    if sum(row.fields) <= _MAX_BITS_LISTED:
        ax.vlines(powers, position - _HALF_BAR, position + _HALF_BAR, color=style.INK, linewidth=0.6)
    else:
        ax.fill_between(powers, position - _HALF_BAR, position + _HALF_BAR, color=style.MUTED, linewidth=0)
    place = {"xycoords": ("axes fraction", "data"), "size": style.SIZE - 2, "color": style.MUTED, "ha": "center"}
    style.write(ax, row.note, (0.5, position - _HALF_BAR), (0, 7), **place)
