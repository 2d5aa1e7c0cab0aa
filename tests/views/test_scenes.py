import re

import numpy as np
import pandas as pd
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from view_helpers import row_sum, transpose

import kernelviz as kv
from kernelviz.api import inspection
from kernelviz.errors import ArgumentError
from kernelviz.gpu.timing import Timing
from kernelviz.scenes.code import code_html
from kernelviz.scenes.figures import launch_panels
from kernelviz.scenes.grid import grid_panel
from kernelviz.scenes.scene import ACCENT, warp_colour
from kernelviz.scenes.shuffles import shuffle_panel

MADE_UP = "made-up device"


def scene(kernel, block):
    return launch_panels(kernel.launches[0], block, inspection.footprints(kernel, 0, block))


def patches(strided):
    X = kv.placeholder((37, 45), "float32", name="X")
    schedule = kv.Schedule(kv.compute((37, 45), lambda i, j: X[i, j], name="Y"))
    schedule = schedule.split("i", [None, 8, 2]).split("j", [None, 3, 8]).bind("i_0", "blockIdx.y")
    return schedule.bind("j_0", "blockIdx.x").bind("i_1", "threadIdx.y").bind(f"j_{1 + strided}", "threadIdx.x")


def owners_in(panel, shape):
    """Element to thread, read from the tooltips."""
    owners = {}
    for box in panel.boxes:
        if box.link is not None:
            corners = [np.array(text.split(", "), int) for text in re.findall(r"\[([\d, ]+)\]", box.tip)]
            for offset in np.ndindex(*(corners[-1] - corners[0] + 1)):
                owners[int(np.ravel_multi_index(corners[0] + offset, shape))] = box.link
            assert box.fill == warp_colour(box.link // 32) and box.label in ("", str(box.link))
    return owners


@pytest.mark.parametrize("is_last", [False, True])
@pytest.mark.parametrize("schedule", [transpose(), patches(False), patches(True), row_sum(11, 7), row_sum(100, 3)])
def test_owners_are_the_threads_that_store_in_a_simulation(schedule, is_last):
    kernel = schedule.build()
    block = (kernel.launches[0].blocks - 1) * is_last
    trace = kernel.simulate(blocks=[block])
    ((name, writes),) = trace._machine.log.writes.items()
    simulated = {e: t for threads, elements in writes for t, e in zip(threads.tolist(), elements.tolist(), strict=True)}
    assert simulated and owners_in(scene(kernel, block)[2], trace.arrays[name].shape) == simulated


@pytest.mark.parametrize(
    ("schedule", "block", "busy"),
    [
        (transpose(), 0, range(256)),
        (transpose(), 20, [*range(6), *range(32, 38)]),
        (row_sum(11, 7), 1, range(33)),
        (row_sum(32, 2, (2, 20)), 0, [*range(20), *range(32, 52)]),
    ],
)
def test_idle_threads_are_crossed_out(schedule, block, busy):
    boxes = scene(schedule.build(), block)[1].boxes
    assert [box.link for box in boxes if box.mark != "cross"] == list(busy)
    assert all(box.fill.startswith(warp_colour(box.link // 32)) for box in boxes if box.mark != "cross")


@pytest.mark.parametrize("grid", [(1, 1, 1), (51, 1, 1), (2**31 - 1, 1, 1), (1, 1, 9), (2**31 - 1, 65535, 65535)])
@pytest.mark.parametrize("share", [0, 1, 2])
def test_any_grid_is_a_small_picture_with_its_ends_and_the_chosen_block(grid, share):
    launch = kv.Launch("k", grid, (1, 1, 1))
    chosen = (launch.blocks - 1) * share // 2
    panel = grid_panel(launch, chosen)
    assert len(panel.boxes) <= 256 and f"{launch.blocks:,} block" in panel.caption
    assert [box.pick for box in panel.boxes if box.fill == ACCENT] == [f"block {chosen}"]
    assert panel.boxes[-1].pick == f"block {launch.blocks - 1}"
    assert all(box.width >= 4 and box.x + box.width <= panel.width + 1e-6 for box in panel.boxes)


def test_the_last_block_of_the_largest_grid():
    size = (2**31 - 1) * 4 - 1
    X = kv.placeholder((size,), "float32", name="X")
    schedule = kv.Schedule(kv.compute((size,), lambda i: X[i], name="Y")).split("i", 4)
    kernel = schedule.bind("i_0", "blockIdx.x").bind("i_1", "threadIdx.x").build()
    _, block, elements = scene(kernel, 2**31 - 2)
    assert block.caption.endswith("; 1 idle")
    assert owners_in(elements, (size,)) == {size - 3: 0, size - 2: 1, size - 1: 2}


def shuffles_of(threads, data):
    trace = row_sum(threads, len(data), data.shape).build().simulate(data.astype(np.float32))
    panel = shuffle_panel(trace._machine.log.shuffles, 0, "0")
    rows = [[box for box in panel.boxes if box.y == y] for y in sorted({box.y for box in panel.boxes})]
    lane_at = {box.x + box.width / 2: lane for lane, box in enumerate(rows[0])}
    arrows = [
        [(lane_at[a.x1], lane_at[a.x2]) for a in panel.lines if a.style == "arrow" and a.y2 == row[0].y]
        for row in rows[1:]
    ]
    return rows, arrows


def test_a_warp_sum_halves_its_lanes():
    held = np.arange(1, 33)
    rows, arrows = shuffles_of(32, held[None])
    for row, reads, half in zip(rows, arrows, (16, 8, 4, 2, 1), strict=False):
        assert [box.label for box in row if box.fill == warp_colour(0)] == list(map(str, held))
        assert reads == [(lane + half, lane) for lane in range(half)]
        held = held[:half] + held[half:]
    assert [box.tip for box in rows[-1] if box.mark == "chosen"] == ["lane 0 stores 528.0 in S[0]"]


@pytest.mark.parametrize("threads", [8, 11])
def test_every_value_of_a_row_reaches_its_sum_and_no_other(threads):
    data = np.arange(1, 2 * threads + 1).reshape(2, threads)
    rows, arrows = shuffles_of(threads, data)
    assert all(box.fill == warp_colour(0) for box in rows[0])
    reads = [read for step in arrows for read in step]
    assert sorted(source for source, _ in reads) == [lane for lane in range(2 * threads) if lane % threads]
    assert all(source // threads == lane // threads for source, lane in reads)
    assert [box.label for box in rows[-1] if box.mark == "chosen"] == list(map(str, data.sum(axis=1)))


def words_of(figure):
    assert figure._repr_png_()[0].startswith(b"\x89PNG")
    renderer = FigureCanvasAgg(figure).get_renderer()
    texts = [text for ax in figure.axes for text in ax.texts]
    for text in texts:
        box = text.get_window_extent(renderer)
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max), f"{text} is cut off"
    return " ".join(text.get_text() for text in texts)


def test_plot_grid():
    words = words_of(kv.plot_grid(transpose(), block=-1))
    assert all(part in words for part in ("3 × 7 = 21 blocks", "Block (2, 6)", "244 idle", "writes 12 elements"))
    assert "click" not in words


def test_plot_shuffle():
    trace = row_sum(8, 1, (1, 8)).build().simulate(np.full((1, 8), 111, np.float32))
    assert all(part in words_of(kv.plot_shuffle(trace)) for part in ("down 4, width 8", "444", "888", "S[0]"))
    assert "does not shuffle" in words_of(kv.plot_shuffle(transpose()))


def test_plot_timings():
    label = r"$\nonsense$" + "x" * 80
    words = words_of(kv.plot_timings({label: Timing(MADE_UP, (1, 2, 9)), "b": Timing(MADE_UP, (2500,))}))
    assert all(part in words for part in (label[:30], "2 ms", "2,500 ms", MADE_UP))
    table = pd.DataFrame({"tile": [8, 16], "time_ms": [0.125, np.nan], "device": [MADE_UP, None]})
    words = words_of(kv.plot_timings(table))
    assert "tile=8 0.125 ms" in words and "tile=16" not in words
    assert "Nothing was timed" in words_of(kv.plot_timings([]))


@pytest.mark.parametrize(
    ("plot", "message"),
    [
        (lambda: kv.plot_grid("kernel"), "not str"),
        (lambda: kv.plot_grid(transpose(), block=21), "21"),
        (lambda: kv.plot_grid(transpose(), launch=1), "launch=1 does not exist"),
        (lambda: kv.plot_shuffle(row_sum(), warp=4), "choose from 0 to 3"),
        (lambda: kv.plot_timings([1.5]), r"Kernel.time\(\)"),
        (lambda: kv.plot_timings(pd.DataFrame({"time_ms": [1.0], "device": [None]})), "name of its GPU"),
    ],
)
def test_plots_refuse_bad_input(plot, message):
    with pytest.raises(ArgumentError, match=message):
        plot()


def test_markup_in_code_stays_text():
    page = code_html("// <b>\nx = '</pre><b>';\n", "cuda", caption="<b>")
    assert "<b>" not in page and page.count("</pre>") == 1
