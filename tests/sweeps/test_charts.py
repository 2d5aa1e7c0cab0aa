"""What the charts of a sweep draw and say. The times here are made up."""

import io

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.text import Annotation, Text
from swept import H100, QUICK, T4, doubled

import kernelviz as kv
from kernelviz.sweeps.table import ResultColumns, as_table

BROKEN = {"status": "cannot launch", "time_ms": None, "device": None}


def table_of(knobs, *rows):
    usual = vars(ResultColumns(device=H100, timed="recorded", estimated_for="H100", bytes_moved=10**9, flops=10**11))
    return as_table(knobs, {number: usual | row for number, row in enumerate(rows)})


def words_of(figure):
    """Draw a figure, check that no annotation is cut off, and return all of its text."""
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    texts = [text for text in figure.findobj(Text) if text.get_visible() and text.get_text()]
    for text in texts:
        if isinstance(text, Annotation):
            box = text.get_window_extent(canvas.get_renderer())
            assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max), f"{text} is cut off"
    return " | ".join(" ".join(text.get_text().split()) for text in texts)


@pytest.fixture
def by_tile():
    return table_of(
        ["tile"],
        {"tile": 32, "time_ms": 1.0, "spread_ms": 0.5, "lower_bound_ms": 0.25},
        {"tile": 8, "time_ms": 4.0, "spread_ms": 0.0, "lower_bound_ms": 0.25},
        {"tile": 16, **BROKEN},
        {"baseline": "copy", "time_ms": 0.5},
    )


def test_one_knob_is_a_line_with_its_spread(by_tile):
    (ax,) = (figure := kv.plot_timings(by_tile)).axes
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), [4, np.nan, 1])
    assert [label.get_text() for label in ax.get_xticklabels()] == ["8", "16", "32"]
    assert np.diff(ax.get_xticks()) == pytest.approx([np.log(2)] * 2)
    assert ax.collections[0].get_segments()[-1][:, 1].tolist() == [0.75, 1.25]
    legend = [text.get_text() for text in ax.get_legend().get_texts()]
    assert legend == ["copy", "lower bound for H100, not measured", "cannot launch"]
    assert f"Recorded on {H100}" in words_of(figure) and figure._repr_png_()[0].startswith(b"\x89PNG")


def test_a_bound_for_another_gpu_is_not_drawn_beside_a_time(by_tile):
    assert "lower bound" not in words_of(kv.plot_timings(by_tile.assign(estimated_for="T4")))


def test_a_table_that_went_through_csv_or_gained_a_column(by_tile):
    again = pd.read_csv(io.StringIO(by_tile.assign(note=[1, 2, 3, 4]).to_csv()))
    assert words_of(kv.plot_timings(again)) == words_of(kv.plot_timings(by_tile))


def test_two_knobs_are_a_heat_map():
    rows = [{"a": a, "b": b, "c": c, "time_ms": a * b * c / 1000} for a in (2, 1) for b in (3, 5) for c in (1, 2)]
    table = table_of(["a", "b", "c"], *rows[:-2], rows[-2] | BROKEN)
    for figure in (kv.plot_timings(table[table.c == 1]), kv.plot_timings(table, x="b", y="a")):
        assert figure.axes[0].collections[-1].get_array().tolist() == [[0.003, None], [0.006, 0.01]]
    assert all(part in words_of(figure) for part in ("cannot launch", "Time (µs)", "| 6 |", H100, "the best over c"))


def test_a_ladder_is_a_share_of_the_baseline_of_its_size_and_gpu():
    table = table_of(
        ["step", "n"],
        {"step": "naive", "n": 1, "time_ms": 8.0},
        {"step": "naive", "n": 2, "time_ms": 8.0, "timed": "measured", "status": "unchecked"},
        {"step": "tiled", "n": 1, "time_ms": 1.0, "device": T4},
        {"step": "tiled", "n": 2, **BROKEN},
        {"baseline": "slow", "n": 1, "time_ms": 80.0},
        *({"baseline": "cuBLAS", "n": n, "time_ms": 2.0 * n} for n in (1, 2)),
    )
    figure = kv.plot_timings(table, baseline="cuBLAS")
    assert [bar.get_width() for bar in figure.axes[0].patches] == [0.25, 0.5, 1, 1]
    words = words_of(figure)
    assert all(part in words for part in ("25% (8 ms†)", "50% (8 ms‡)", "1 ms§, with no baseline", "× cannot launch"))
    assert f"† recorded on {H100}; ‡ measured on {H100}, results unchecked; § recorded on {T4}" in words
    assert "share of slow" in words_of(kv.plot_timings(table[table.n == 1]))


def test_a_baseline_is_matched_by_size_where_no_one_knob_sets_it(gpu):
    knobs = {"a": [1, 2], "b": [32, 64]}
    baselines = {"sum": lambda A: A.sum()}
    table = kv.sweep(lambda a, b: doubled(32, a * b), knobs, baselines=baselines, **QUICK)
    table["time_ms"] = table.bytes_moved * np.where(table.baseline.notna(), 1.0, 2.0)
    assert [bar.get_width() for bar in kv.plot_timings(table, kind="bars").axes[0].patches] == [0.5] * 4 + [1] * 3


def test_each_gpu_has_its_own_line():
    rows = [{"tile": t, "device": name, "time_ms": t * slow} for t in (1, 2) for name, slow in ((H100, 1), (T4, 9))]
    (ax,) = kv.plot_timings(table_of(["tile"], *rows)).axes
    assert [line.get_ydata().tolist() for line in ax.lines] == [[1, 2], [9, 18]]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == [f"{H100}†", f"{T4}‡"]


def test_with_no_times_a_chart_says_what_it_shows():
    table = kv.sweep(doubled, {"threads": [4, 8], "n": [256, 512]})
    words = words_of(kv.plot_timings(table[table.n == 256]))
    assert "Global-memory sectors against threads" in words and "Not a measurement" in words and "simulator" in words
    for kind in ("heatmap", "line", "bars"):
        words = words_of(kv.plot_timings(table, kind=kind))
        assert "Lower bound" in words and "Not a measurement" in words and "T4" in words and "easured on" not in words
    assert "Not a measurement" in words_of(kv.plot_roofline(table))


@pytest.mark.parametrize("kind", ["line", "heatmap", "bars"])
def test_a_sweep_in_which_everything_failed(kind):
    table = table_of(["a", "b"], *({"a": a, "b": a, **BROKEN} for a in (1, 2)))
    assert "cannot launch" in words_of(kv.plot_timings(table, kind=kind))


def test_users_text_stays_text():
    odd = r"_$\oops$"
    rows = [{odd: f"{odd}{n}", "b": b, "time_ms": 1.0 + b, "device": odd} for n in (1, 2) for b in (1, 2)]
    table = table_of([odd, "b"], *rows, {"baseline": odd, "time_ms": 1.0, "device": odd})
    charts = [kv.plot_timings(table, *knobs) for knobs in ([], ["b"], [odd])]
    charts += [kv.plot_timings(table, kind="bars"), kv.plot_roofline(table, peaks=(1, 1000))]
    assert all(f"{odd}1" in words_of(chart) for chart in charts)


def test_the_roofline(by_tile):
    (ax,) = (figure := kv.plot_roofline(by_tile)).axes
    roof, *points = ax.lines
    assert roof.get_xydata()[1].tolist() == [20, 67_000]
    assert roof.get_ydata()[0] == pytest.approx(3350 * roof.get_xdata()[0])
    assert [point.get_xydata()[0].tolist() for point in points] == [[100, 100_000], [100, 25_000], [100, 200_000]]
    assert all(part in words_of(figure) for part in (f"Recorded on {H100}", "tile=8: 25,000", "1 cannot launch"))
    assert "No peak rates are known for Own GPU" in words_of(kv.plot_roofline(by_tile.assign(device="Own GPU")))


def test_a_roofline_with_no_arithmetic_or_no_time(by_tile):
    figure = kv.plot_roofline(by_tile.assign(flops=0))
    assert [bar.get_width() for bar in figure.axes[0].patches] == [1000, 250, 2000] and "3,350" in words_of(figure)
    figure = kv.plot_roofline(doubled(32), "T4")
    assert figure.axes[0].lines[1].get_xydata().tolist() == [[1 / 8, 320 / 8]] and "at most 40" in words_of(figure)


def test_timings_from_a_replay_say_so(gpu, results):
    kv.sweep(doubled, {"threads": 32}, results, **QUICK)
    timings = list(kv.sweep(doubled, {"threads": 32}, results, **QUICK).timing)
    assert all("Recorded on CuPy stand-in" in words_of(plot(timings)) for plot in (kv.plot_timings, kv.plot_roofline))


def test_charts_draw_on_given_axes(by_tile):
    figure = Figure(figsize=(14, 6), layout="constrained")
    left, right = figure.subplots(1, 2)
    assert kv.plot_timings(by_tile, ax=left) is kv.plot_roofline(by_tile, ax=right) is figure
    assert left.lines and right.lines and "Roofline of H100" in words_of(figure)


@pytest.mark.parametrize(
    ("plot", "message"),
    [
        (lambda table: kv.plot_timings(table, "tiel"), "Did you mean 'tile'"),
        (lambda table: kv.plot_timings(table, "tile", "sectors"), "value="),
        (lambda table: kv.plot_timings(table, kind="heat map"), "two different knobs"),
        (lambda table: kv.plot_timings(table, kind="pie"), "line, heatmap, bars"),
        (lambda table: kv.plot_timings(table, value="sectors"), "is empty"),
        (lambda table: kv.plot_timings(table, baseline="cublas"), "baselines are: copy"),
        (lambda table: kv.plot_timings(table, ax="left"), "Axes"),
        (lambda table: kv.plot_timings(pd.concat([table] * 26), kind="bars"), "limit is 100"),
        (lambda table: kv.plot_roofline(table.assign(device=None)), "name of its GPU"),
        (lambda table: kv.plot_roofline(table, "sm_90"), "No peak rates"),
        (lambda table: kv.plot_roofline(table, peaks=900), "GB/s, GFLOP/s"),
        (lambda table: kv.plot_roofline([]), "bytes_moved"),
    ],
)
def test_bad_input(by_tile, plot, message):
    with pytest.raises(kv.ArgumentError, match=message):
        plot(by_tile)
