"""Charts of times, sweeps and number types, as matplotlib figures. matplotlib is loaded by the first call."""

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
_NARROW_TYPES = ("float16", "e5m2", "e4m3", "e3m2", "e2m3", "e2m1", "int4")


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
    """Takes a sweep's table, an explorer, or results of `Kernel.time` in a list or dict.

    One numeric knob gives a line, two knobs a heat map, and anything else bars, which show a share of the baseline if
    the table has one. `x` and `y` name knobs, `kind` insists, and `baseline` chooses among several. `value` is a column
    to show in place of the time. With no times it shows an estimate, and says so.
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
    chosen = _kind(runs, named, baseline) if kind is None else str(kind).lower().replace(" ", "")
    if chosen not in _KINDS:
        raise ArgumentError(f"Unknown kind {kind!r}. {suggest(kind, _KINDS, 'kinds')}")
    if chosen == "bars" or not runs.kernels:
        return bars.draw(runs, quantity, ax)
    # A table runs down its first knob, and across its second.
    others = [knob for knob in (*runs.varied, *runs.knobs) if knob not in named]
    y = y or (others[0] if others and chosen == "heatmap" else None)
    x = x or next((knob for knob in others if knob != y), None)
    if x is None or x == y or (chosen == "heatmap" and y is None):
        needed = "two different knobs" if chosen == "heatmap" else "a knob"
        raise ArgumentError(f'kind="{chosen}" needs {needed}. The knobs are: {", ".join(runs.knobs) or "none"}.')
    return heatmap.draw(runs, quantity, x, y, ax) if y and chosen == "heatmap" else lines.draw(runs, quantity, x, ax)


def _kind(runs: Runs, named: list[str], baseline: str | None) -> str:
    knobs = named or (runs.varied if runs.is_sweep and baseline is None else [])
    if len(knobs) == 2:
        return "heatmap"
    if len(knobs) == 1 and (runs.is_numeric(knobs[0]) or set(runs.varied) - set(knobs)):
        return "line"
    return "bars"


def plot_roofline(
    timings: Any, device: str | None = None, *, peaks: tuple[float, float] | None = None, ax: Axes | None = None
) -> Figure:
    """Rates against what the GPU allows. Takes what `plot_timings` does, a kernel or a schedule.

    The roof is that of the GPU that gave the times, or of `device`. `peaks` is (GB/s, GFLOP/s), for a card that
    kernelviz does not know. Kernels with no counted arithmetic are set against the bandwidth alone.
    """
    from kernelviz.scenes.charts import roofline

    return roofline.draw(read_runs(timings, "plot_roofline"), device, peaks, ax)


def plot_dtypes(*dtypes: Any) -> Figure:
    """The bits of each number type, the values that it holds, and what a cast makes of a number beyond them."""
    from kernelviz.scenes.charts.number_types import draw_types

    given = dtypes[0] if len(dtypes) == 1 and isinstance(dtypes[0], list | tuple) else dtypes
    return draw_types(list(dict.fromkeys(map(as_dtype, given or _NARROW_TYPES))))
