"""The pictures of grids, blocks, tensors, shuffles, limits and code."""

import ast
import itertools

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from view_helpers import cells_of, row_sum, transpose

import kernelviz as kv
from kernelviz.analysis import inspection
from kernelviz.errors import ArgumentError
from kernelviz.scenes.block import block_panel
from kernelviz.scenes.code import _highlighted, code_html, highlighted_lines
from kernelviz.scenes.grid import grid_panel
from kernelviz.scenes.linked import LinkedViews
from kernelviz.scenes.scene import ACCENT, WARP_COLOURS, warp_colour
from kernelviz.scenes.selection import Selection
from kernelviz.scenes.shuffles import shuffle_panel
from kernelviz.sim.record.shuffle_log import ShuffleRecorder


def views_of(kernel, block, is_simulated=False):
    study = inspection.study_block(kernel.call, 0, block) if is_simulated else None
    return LinkedViews(kernel, Selection(0, block), inspection.footprint(kernel.call, 0, block), study)


def scene(kernel, block):
    """Return the panels of the grid, the block and the output, made from the footprint with no simulation."""
    views = views_of(kernel, block)
    return [*views.launch_panels(), *views.tensor_panels()]


def patches(strided):
    X = kv.placeholder((37, 45), "float32", name="X")
    schedule = kv.Schedule(kv.compute((37, 45), lambda i, j: X[i, j], name="Y"))
    schedule = schedule.split("i", [None, 8, 2]).split("j", [None, 3, 8]).bind("i_0", "blockIdx.y")
    return schedule.bind("j_0", "blockIdx.x").bind("i_1", "threadIdx.y").bind(f"j_{1 + strided}", "threadIdx.x")


def owners_in(panel, shape):
    """Return the thread of each element that only one thread touches, by the element's flat index."""
    owners = {}
    for name, kind in cells_of(panel).items():
        if kind.link is not None:
            owners[int(np.ravel_multi_index(ast.literal_eval(name[name.index("[") :]), shape))] = kind.link
            assert kind.fill == warp_colour(kind.link // 32)
    return owners


@pytest.mark.parametrize("is_last", [False, True])
@pytest.mark.parametrize("schedule", [transpose(), patches(False), patches(True), row_sum(11, 7), row_sum(100, 3)])
def test_owners_are_the_threads_that_store_in_a_simulation(schedule, is_last):
    kernel = schedule.build()
    block = kernel.launches[0].blocks - 1 if is_last else 0
    (written,) = (
        one for one in views_of(kernel, block, is_simulated=True).touches if one.is_write and one.space == "global"
    )
    simulated = dict(zip(written.elements.tolist(), written.threads.tolist(), strict=True))
    assert sorted(simulated) == list(kernel.simulate(blocks=[block]).result.buffers[written.buffer].written()[0])
    assert simulated and owners_in(scene(kernel, block)[2], written.shape) == simulated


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
    boxes = [box for box in scene(schedule.build(), block)[1].boxes if box.link is not None]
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
    panel = shuffle_panel(trace.result.recorded(ShuffleRecorder).steps, 0, "0")
    lanes = [box for box in panel.boxes if not box.pick]
    rows = [[box for box in lanes if box.y == y] for y in sorted({box.y for box in lanes})]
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


@pytest.mark.parametrize(
    ("plot", "message"),
    [
        (lambda: kv.plot_grid("kernel"), "not str"),
        (lambda: kv.plot_grid(transpose(), block=21), "21"),
        (lambda: kv.plot_grid(transpose(), launch=1), "launch=1 does not exist"),
        (lambda: kv.plot_shuffle(row_sum(), warp=4), "choose from 0 to 3"),
        (lambda: kv.plot_limits(transpose(), "H1000"), "H100"),
        (lambda: kv.plot_comparison(transpose(), transpose(), timings=[1.5, 2]), r"Kernel.time\(\)"),
    ],
)
def test_plots_refuse_bad_input(plot, message):
    with pytest.raises(ArgumentError, match=message):
        plot()


def test_html_in_code_is_escaped():
    page = code_html("// <b>\nx = '</pre><b>';\n", "cuda", caption="<b>")
    assert "<b>" not in page and page.count("</pre>") == 1


@pytest.mark.parametrize("step", kv.examples.LADDERS["matmul"])
def test_lines_lexed_one_at_a_time_are_coloured_as_in_the_whole(step):
    source = kv.examples.matmul(step).build().source
    assert highlighted_lines(source, "cuda") == _highlighted(source, "cuda")
    assert highlighted_lines("/* int\nint */\n", "cuda")[1] == [("comment", "int */")]


@pytest.mark.parametrize(
    "shape",
    [(1, 1, 1), (100, 1, 1), (1024, 1, 1), (48, 4, 1), (11, 7, 1), (1, 256, 1), (8, 8, 8), (3, 5, 7), (1, 1, 64)],
)
def test_a_block_of_any_shape_shows_each_thread_once_in_its_warps_colour(shape):
    launch = kv.Launch("k", (1, 1, 1), shape)
    panel = block_panel(launch, Selection())
    threads = [box for box in panel.boxes if box.link is not None]
    assert [(box.link, box.fill) for box in threads] == [(t, warp_colour(t // 32)) for t in range(launch.threads)]
    assert len({(box.x, box.y) for box in panel.boxes}) == len(panel.boxes)
    assert all(
        box.x + box.width <= panel.width + 1e-6 and box.y + box.height <= panel.height + 1e-6 for box in panel.boxes
    )
    assert (f"{launch.threads % 32} of its 32 lanes" in panel.caption) == bool(launch.threads % 32)


def test_a_warp_wraps_across_the_rows_of_a_block():
    boxes = block_panel(kv.Launch("k", (1, 1, 1), (48, 4, 1)), Selection()).boxes
    rows = sorted({box.y for box in boxes if box.link is not None})
    assert [rows.index(box.y) for box in boxes[32:64]] == [0] * 16 + [1] * 16


@pytest.mark.nvrtc
def test_plot_limits():
    schedule = kv.examples.matmul("register tile")
    found = schedule.build().resources("A100")
    words = words_of(kv.plot_limits(schedule, "A100"))
    assert f"Occupancy on A100: {found.occupancy.fraction:.0%}, limited by registers" in words
    assert f"{found.registers} per thread: room for {found.occupancy.blocks_per_sm} block" in words
    assert all(part in words for part in ("8 of 65,535", "256 of 1,024", f"{found.shared_bytes:,} of 166,912"))


def test_with_no_nvrtc_occupancy_is_an_upper_bound(no_nvrtc):
    words = words_of(kv.plot_limits(transpose()))
    assert "Occupancy on T4: at most 100%" in words and "Registers are not counted" in words


# Viénot, Brettel and Mollon's projections of linear RGB, for missing red and green cones.
DICHROMATS = [
    [[0.11238, 0.88762, 0], [0.11238, 0.88762, 0], [0.00401, -0.00401, 1]],
    [[0.29275, 0.70725, 0], [0.29275, 0.70725, 0], [-0.02234, 0.02234, 1]],
]


@pytest.mark.parametrize("projection", DICHROMATS)
def test_neighbouring_warps_differ_with_red_green_colour_blindness(projection):
    def seen(colour):
        return 255 * np.clip(projection @ (np.array(list(bytes.fromhex(colour[1:]))) / 255) ** 2.2, 0, 1) ** (1 / 2.2)

    for first, second in itertools.pairwise(WARP_COLOURS * 2):
        assert np.linalg.norm(seen(first) - seen(second)) > 100, (first, second)
