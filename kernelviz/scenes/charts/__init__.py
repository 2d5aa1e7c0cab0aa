"""Charts of times, sweeps and number types, as matplotlib figures. matplotlib is imported by the first call."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Literal

from kernelviz.errors import ArgumentError, suggest
from kernelviz.ir.dtypes import as_dtype
from kernelviz.scenes.charts.quantity import choose_quantity
from kernelviz.scenes.charts.runs import Runs, read_runs

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_KINDS = ("line", "heatmap", "bars")
_DEFAULT_DTYPES = ("float16", "e5m2", "e4m3", "e3m2", "e2m3", "e2m1", "int4")


def plot_timings(
    timings: Any,
    x: str | None = None,
    y: str | None = None,
    *,
    kind: Literal["line", "heatmap", "bars"] | None = None,
    value: str | None = None,
    baseline: str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Draw the times of a sweep, or of any runs on a GPU. Each time is labelled with the GPU that measured it.

    If nothing was timed, the chart shows an estimate or a count, and says so.

    Args:
        timings: A table from `kv.sweep`, an explorer, results of `Kernel.time` in a list or a dict, or a DataFrame
            with the columns `time_ms` and `device`.
        x: The knob along the horizontal axis.
        y: The knob along the vertical axis of a heat map.
        kind: The kind of chart. By default, one numeric knob gives a line, two knobs give a heat map, and anything
            else gives bars. Bars show speed as a share of the baseline's, if the table has a baseline.
        value: A column to show in place of the time, such as "sectors".
        baseline: The name of the baseline to compare with, if the table has several.
        ax: The matplotlib Axes to draw on. The default is a new figure.

    Returns:
        A matplotlib figure.

    Raises:
        ArgumentError: If a knob, column or baseline does not exist, or there are too many rows for the kind of chart.

    Example:
        >>> table = kv.sweep(kv.examples.vector_add, {"n": 4096, "threads": [32, 64, 128]}, progress=False)
        >>> kv.plot_timings(table, x="threads", value="sectors")
        <Figure: Global-memory sectors against threads>
    """
    from kernelviz.scenes.charts import bars, heatmap, lines

    runs = read_runs(timings, "plot_timings")
    named = [knob for knob in (x, y) if knob is not None]
    for knob in named:
        if knob not in runs.knobs:
            hint = " To show a column of results, give it as value=." if knob in runs.columns else ""
            raise ArgumentError(f"There is no knob {knob!r}. {suggest(knob, runs.knobs, 'knobs')}{hint}")
    if baseline is not None:
        runs = runs.with_only_baseline(baseline)
    quantity = choose_quantity(runs, value)
    chosen = _default_kind(runs, named, baseline) if kind is None else str(kind).lower().replace(" ", "")
    if chosen not in _KINDS:
        raise ArgumentError(f"Unknown kind {kind!r}. {suggest(kind, _KINDS, 'kinds')}")
    if chosen == "bars" or not runs.kernels:
        return bars.draw(runs, quantity, ax)
    # Like a table, a heat map has its first knob down the side, and its second along the bottom.
    others = [knob for knob in (*runs.varied, *runs.knobs) if knob not in named]
    if chosen == "heatmap" and others:
        y = y or others[0]
    x = x or next((knob for knob in others if knob != y), None)
    if x is None or x == y or (chosen == "heatmap" and y is None):
        needed = "two different knobs" if chosen == "heatmap" else "a knob"
        raise ArgumentError(f'kind="{chosen}" needs {needed}. The knobs are: {", ".join(runs.knobs) or "none"}.')
    if y and chosen == "heatmap":
        return heatmap.draw(runs, quantity, x, y, ax)
    return lines.draw(runs, quantity, x, ax)


def _default_kind(runs: Runs, named: list[str], baseline: str | None) -> str:
    knobs = named or (runs.varied if runs.is_sweep and baseline is None else [])
    if len(knobs) == 2:
        return "heatmap"
    if len(knobs) == 1 and (runs.is_numeric(knobs[0]) or set(runs.varied) - set(knobs)):
        return "line"
    return "bars"


def plot_roofline(
    timings: Any, device: str | None = None, *, peaks: tuple[float, float] | None = None, ax: Axes | None = None
) -> Figure:
    """Draw the rates that kernels reach under the roof that a GPU's peak bandwidth and peak arithmetic make.

    If nothing was timed, each kernel is drawn at the best rate that the roof allows. If no kernel has counted
    arithmetic, the chart has bars against the bandwidth alone.

    Args:
        timings: A kernel or a schedule, a list or a dict of them, or anything that `plot_timings` takes.
        device: The name of a GPU whose roof to draw. The roofs of the GPUs that measured the times are drawn too.
        peaks: The peak rates as (GB/s, GFLOP/s), for a GPU that kernelviz does not know.
        ax: The matplotlib Axes to draw on. The default is a new figure.

    Returns:
        A matplotlib figure.

    Raises:
        ArgumentError: If the peak rates of `device` are unknown, or no row says how many bytes it moves.

    Example:
        >>> kv.plot_roofline(kv.examples.matmul(), device="H100")
        <Figure: Roofline of H100>
    """
    from kernelviz.scenes.charts import roofline

    return roofline.draw(read_runs(timings, "plot_roofline"), device, peaks, ax)


def plot_dtypes(*dtypes: Any) -> Figure:
    """Draw the bits of number types, the values that they hold, and what a cast does to a number that is too large.

    Args:
        *dtypes: The types, as names such as "e4m3" or as NumPy dtypes, or one list of them. The default is float16
            and some narrower types.

    Returns:
        A matplotlib figure.

    Example:
        >>> kv.plot_dtypes("float16", "e4m3")
        <Figure: Exponent bits give range, and mantissa bits give precision>
    """
    from kernelviz.scenes.charts.number_types import draw_types

    given = dtypes[0] if len(dtypes) == 1 and isinstance(dtypes[0], list | tuple) else dtypes
    return draw_types(list(dict.fromkeys(map(as_dtype, given or _DEFAULT_DTYPES))))
