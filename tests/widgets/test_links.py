"""Selecting a loop, a block, a thread, an element or a line, and what is then highlighted."""

import threading

import numpy as np
import pytest
from view_helpers import (
    button,
    cells_of,
    click,
    drawn_buttons,
    listing,
    marked,
    messages,
    panels,
    row_sum,
    settled,
    strong_cells,
    transpose,
    words,
)

import kernelviz as kv
from kernelviz.analysis import inspection
from kernelviz.analysis.source_map import lines_of_loop
from kernelviz.scenes.scene import ACCENT, pale


def texts(explorer, what):
    lines = explorer.kernel.source.split("\n")
    return [lines[number - 1].strip() for number in listing(explorer)[what]]


def line_with(explorer, text):
    return next(number for number, line in enumerate(explorer.kernel.source.split("\n"), 1) if text in line)


def test_a_bound_loop_highlights_its_lines_and_its_axis(explore):
    explorer = explore(transpose())
    button(explorer, "i_1").click()
    assert texts(explorer, "lit") == [
        "// [thread_extent] threadIdx.y = 8",
        "const int i = blockIdx.y * 8 + threadIdx.y;",
    ]
    assert marked(panels(explorer)["Block (0, 0)"], "axis") == list(range(0, 256, 32))
    explorer.select(loop="j_0", block=(0, 2))
    assert [box.pick for box in panels(explorer)["Grid"]["boxes"] if box.fill == pale(ACCENT)] == ["block 7", "block 8"]
    button(explorer, "j_0").click()
    assert not texts(explorer, "lit")


def test_a_serial_loop_highlights_its_header_and_its_uses(explore):
    explorer = explore(row_sum())
    explorer.select(loop="k_0")
    assert texts(explorer, "lit") == ["for (int k_0 = 0; k_0 < 8; ++k_0) {", "const int k = k_0 * 32 + threadIdx.x;"]


@pytest.mark.parametrize(
    "schedule",
    [
        *(getattr(kv.examples, name)(step) for name, steps in kv.examples.LADDERS.items() for step in steps),
        kv.examples.softmax(),
        kv.examples.convolution(),
        kv.examples.vector_add(vector=4),
    ],
)
def test_every_loop_of_the_examples_has_its_lines(schedule):
    kernel = schedule.build()
    source = kernel.source.split("\n")
    for name, (stage, loop) in schedule.plan.loops.items():
        lines = [source[number - 1] for number in lines_of_loop(schedule.plan, kernel.call, name)]
        if loop.binding:
            assert all(loop.binding in line for line in lines) and "[thread_extent]" in lines[0], name
        elif stage.cache and (stage.is_left_to_lowering or loop.is_vector):
            stores = (f"{stage.name}[", "*(", "CP_ASYNC(")
            assert any(line.strip().startswith(stores) and stage.name in line for line in lines), name
        elif stage.cache:
            assert lines and all(loop.name in line for line in lines), name
        elif loop.tensor_core:
            assert any("mma_" in line for line in lines) and any(loop.name in line for line in lines), name
            assert all("mma_" in line or loop.name in line for line in lines), name
        elif loop.is_vector and loop.extent != 1:
            assert any("float4" in line or "float2" in line for line in lines), name
        elif loop.extent != 1 and not stage.attachment:
            assert lines and all(loop.name in line for line in lines), name


def test_a_loop_takes_the_pictures_to_its_launch(explore):
    explorer = explore(kv.examples.reduction, n=[100_000], step=["many blocks"])
    assert explorer.selection.launch == 0  # the one with the most threads
    explorer.select(loop="k_0_1")
    assert explorer.selection.launch == 1 and listing(explorer)["lit"][0] > line_with(explorer, " S_kernel(")
    outline = next(row for row in explorer._subject.rows if "kv-outline" in row._dom_classes)
    outline._handle_custom_msg({"pick": "line 1"}, [])
    assert (explorer.selection.launch, explorer.selection.loop) == (0, "S_rf.k_0")


def test_a_block_a_warp_and_a_thread_show_their_elements_in_each_tensor(explore):
    explorer = settled(explore(transpose()))
    for pick, rows, columns in [
        ("block 4", range(8, 16), range(32, 64)),
        ("warp 2", [10], range(32, 64)),
        ("thread 67", [10], [35]),
        ("thread 67", range(8, 16), range(32, 64)),
    ]:
        click(explorer, pick)
        shown = panels(settled(explorer))
        assert strong_cells(shown["T, written"]) == {f"T[{i}, {j}]" for i in rows for j in columns}
        assert strong_cells(shown["X, read"]) == {f"X[{j}, {i}]" for i in rows for j in columns}


def test_the_window_of_a_long_row_follows_the_thread(explore):
    explorer = settled(explore(row_sum(256, 1, (2, 256))))
    explorer.select(thread=200)
    assert strong_cells(panels(explorer)["A, read"]) == {"A[0, 200]"}
    assert panels(explorer)["A, read"]["caption"] == "thread 200 reads 1 element; part is drawn"


def test_an_element_shows_its_thread(explore):
    explorer = settled(explore(transpose()))
    click(explorer, f"element X {5 * 50 + 3}")
    assert (explorer.selection.thread, explorer.selection.warp) == (3 * 32 + 5, 3)
    assert marked(panels(explorer)["Block (0, 0)"], "chosen") == [101]
    assert strong_cells(panels(explorer)["T, written"]) == {"T[3, 5]"}


def test_an_element_that_threads_share_shows_them_all(explore):
    explorer = settled(explore(kv.examples.matmul("coalesced", 16, 64, 8)))
    explorer.select(element=("B", (2, 5)))
    assert marked(panels(explorer)["Block (0, 0)"], "chosen") == list(range(5, 256, 32))
    assert cells_of(panels(explorer)["B, read"])["B[2, 5]"].tip == "8 threads from (5, 0) to (5, 7), several warps"


def test_shared_tiles_keep_their_shape_and_show_their_padding(explore):
    explorer = settled(explore(kv.examples.transpose("padded", 64, 64, tile=32, rows=8)))
    click(explorer, "tab shared tiles")
    written, read = (cells_of(panels(explorer)[f"A_shared, {how}"]) for how in ("written", "read"))
    assert written["A_shared[1, 2]"].link == 32 + 2 and read["A_shared[1, 2]"].link % 32 == 1
    assert written["A_shared[0, 32]"].tip == "not this block"


def test_a_line_shows_its_requests_in_the_margin_and_below(explore):
    schedule = kv.examples.transpose("shared", 64, 64, tile=32, rows=8)
    explorer = settled(explore(schedule))
    counters = schedule.build().simulate(blocks=[0]).counters
    margins = listing(explorer)["margins"]
    assert sum(map(len, margins.values())) == len(counters) == 4
    for row in counters.itertuples():
        cost, unit = (row.wavefronts, "wavefront") if row.space == "shared" else (row.sectors, "sector")
        (note,) = (
            note for note in margins[row.line] if note.text.startswith(f"{row.buffer}: {cost // row.requests} {unit}")
        )
        assert note.is_wasteful == (row.conflicts > 0)
        click(explorer, "clear")
        click(explorer, f"line {row.line}")
        (panel,) = (
            p for title, p in panels(explorer).items() if title.startswith(f"{row.op.title()} of {row.buffer} ")
        )
        assert f"{row.requests} requests, {cost:,} {unit}s" in panel["footer"]
        assert (f"{row.conflicts} bank conflicts" in panel["footer"]) == (row.space == "shared")
    assert drawn_buttons(explorer)["tab memory"]["detail"] == "32 wavefronts where 1 would do"
    click(explorer, "line 1")
    assert "makes no request" in panels(explorer)["Line 1"]["caption"]


def test_the_request_shown_is_that_of_the_selected_warp(explore):
    explorer = settled(explore(transpose()))
    explorer.select(block=-1, warp=1)
    load = panels(settled(explorer))["Load of X in global memory: 6 sectors, where 1 would do"]
    assert load["caption"].startswith(f"Warp 1 of block (2, 6): lane 0 reads element {64 * 50 + 49},")
    explorer.select(warp=2)
    assert "Warp 2 makes no request" in next(p["caption"] for t, p in panels(explorer).items() if t.startswith("Line"))


def test_a_line_highlights_the_loops_that_it_uses(explore):
    explorer = explore(transpose())
    explorer.select(line=line_with(explorer, "const int j"))
    rows = explorer._subject.rows[0].children
    assert [row.children[0].description for row in rows if "kv-lit-loop" in row._dom_classes] == ["j_0", "j_1"]


def test_dragging_a_slider_changes_the_sectors(explore):
    explorer = explore(transpose(64, 64))
    for factor, read, written in ((32, 32, 4), (16, 16, 4), (8, 8, 4), (4, 4, 8)):
        explorer.controls["j_1"].value = factor
        (margin,) = listing(settled(explorer))["margins"].values()
        assert [note.text for note in margin] == [f"X: {read} sectors", f"T: {written} sectors"]


def test_the_lines_that_an_edit_changed_are_marked(explore):
    explorer = explore(transpose(64, 64))
    assert not texts(explorer, "changed")
    explorer.controls["i_1"].value = 4
    assert [text[:40] for text in texts(explorer, "changed")] == [
        'extern "C" __global__ void __launch_boun',
        "// [thread_extent] blockIdx.y = 16",
        "// [thread_extent] threadIdx.y = 4",
        "const int i = blockIdx.y * 4 + threadIdx",
    ]


def test_the_selection_survives_an_edit_as_far_as_it_can(explore):
    explorer = explore(transpose(64, 64))
    explorer.select(loop="j_1", thread=(5, 7), line=line_with(explorer, "T[i"))
    explorer.controls["j_1"].value = 48  # adds a guard above the line
    assert (explorer.selection.loop, explorer.selection.thread) == ("j_1", 229)
    assert explorer.selection.line == line_with(explorer, "T[i")
    explorer.controls["j_1"].value = 8
    assert (explorer.selection.thread, explorer.selection.warp) == (None, None)


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"treads": 1}, "Did you mean 'thread'"),
        ({"block": 21}, "no block 21"),
        ({"warp": 8}, "0 to 7"),
        ({"thread": (32, 0)}, "threadIdx.x=32"),
        ({"line": 99}, "no line 99"),
        ({"loop": "i"}, "was split"),
        ({"element": ("Y", 0)}, "X, T"),
        ({"element": ("X", (1, 2, 3))}, r"shape \(70, 50\)"),
        ({"element": 3}, "a tensor and an index"),
        ({"step": 0}, "does not shuffle"),
    ],
)
def test_a_bad_selection_is_refused(explore, choice, message):
    with pytest.raises(kv.KernelvizError, match=message):
        settled(explore(transpose())).select(**choice)


def test_shuffles_are_stepped_through_with_their_lines(explore):
    explorer = settled(explore(row_sum(8)))

    def arrows():
        (panel,) = (panel for title, panel in panels(explorer).items() if title.startswith("Shuffles"))
        return len({line.y1 for line in panel["lines"] if "arrow" in line.style})

    assert arrows() == 3
    for pick, step, offset in (("step next", 0, 4), ("step next", 1, 2), ("step 2", 2, 1), ("step previous", 1, 2)):
        click(explorer, pick)
        assert (explorer.selection.step, arrows()) == (step, step + 1)
        assert listing(explorer)["chosen"] == line_with(explorer, f"acc, {offset}, 8)")
    click(explorer, "tab memory")
    click(explorer, f"line {line_with(explorer, 'acc, 4, 8)')}")
    assert (explorer.selection.step, arrows()) == (0, 1)
    click(explorer, "step all")
    assert arrows() == 3


@pytest.mark.nvrtc
def test_the_lane_view_shows_groups_masks_and_undefined_lanes(explore):
    source = """__global__ void f(int* y) {
      int v = threadIdx.x;
      if (v < 12) v = __shfl_down_sync(0xfff, v, 2, 8);
      if (threadIdx.x < 10) y[threadIdx.x] = __shfl_sync(0x3ff, v, 0);
    }"""
    explorer = settled(explore(kv.from_cuda(source, grid=1, block=32).with_args(np.zeros(32, np.int32))))
    panel = panels(explorer)["Shuffles in warp 0 of block 0"]
    assert {"mask 0x00000fff", "down 2, width 8"} <= {text.text for text in panel["texts"]}
    assert sum(line.style == "alert arrow" for line in panel["lines"]) == 2  # lanes 10 and 11 read 12 and 13
    assert sum(line.style == "rule" for line in panel["lines"]) == 3
    assert marked(panel, "cross")[:20] == list(range(12, 32))


def test_a_block_too_long_to_simulate_shows_its_start(explore):
    X = kv.placeholder((2000, 2000), name="X")
    explorer = settled(explore(kv.compute(X.shape, lambda i, j: X[j, i], name="T")))
    assert "only its start was simulated" in messages(explorer)[0] and not explorer.findings
    assert "at least" in panels(explorer)["X, read"]["caption"]
    assert all("the start of this block" in p["footer"] for p in panels(explorer).values() if p["footer"])
    assert drawn_buttons(explorer)["tab memory"]["detail"] == "one lane at a time"
    assert "too long to simulate to its end" in panels(explorer)["Memory traffic by line"]["caption"]


def test_a_long_block_is_simulated_in_part_and_then_whole(explore, monkeypatch):
    seen, study = [], inspection.study_block
    monkeypatch.setattr(inspection, "study_block", lambda *args: seen.append(study(*args)) or seen[-1])
    explorer = settled(explore(row_sum(1, 1, (1, 8000))))
    assert [one.is_complete for one in seen] == [False, True]
    assert panels(explorer)["A, read"]["caption"].startswith("the block reads 8,000 elements")


def test_a_stale_result_never_replaces_a_newer_one(explore, monkeypatch):
    finished, released, study = threading.Event(), threading.Event(), inspection.study_block

    def held_back(call, *rest):
        found = study(call, *rest)
        if call.launches[0].block[0] == 32:
            finished.set()
            released.wait(30)
        return found

    monkeypatch.setattr(inspection, "study_block", held_back)
    explorer, shown = explore(transpose()), []
    explorer._board.pictures.tensor_view.observe(lambda change: shown.append(change.new), "content")
    assert finished.wait(30)
    explorer.controls["j_1"].value = 4  # returns, with the code and grid, while the worker is still held
    assert "threadIdx.x = 4" in explorer.kernel.source and panels(explorer)["Block (0, 0)"]["caption"].startswith(
        "4 × 8"
    )
    released.set()
    explorer.wait()
    assert [content["panels"][0]["caption"] for content in shown] == ["the block reads 32 elements"]


@pytest.mark.nvrtc
def test_occupancy_follows_the_device_and_the_block(explore):
    explorer = explore(transpose())
    click(settled(explorer), "tab limits")
    explorer.controls["device"].value = "RTX 4090"
    explorer.controls["i_1"].value = 32
    assert "Occupancy on RTX 4090: 67%, limited by warps" in panels(settled(explorer))
    assert "1,024 of 1,024" in {text.text for text in panels(explorer)["Launch limits"]["texts"]}


def test_every_view_is_a_figure(explore):
    explorer = settled(explore(row_sum(64)))
    explorer.pin()
    explorer.sweep("k_1", [32, 64])
    explorer.select(loop="k_1", warp=1)
    expected = {
        "loops": "threadIdx.x",
        "code": "__shfl_down_sync",
        "grid": "64 × 4 threads",
        "tensors": "warp 1 reads",
        "memory": "Memory traffic",
        "shared tiles": "partials, read",
        "lanes": "Shuffles in warp 1",
        "limits": "Launch limits",
        "compare": "Side by side",
        "times": "Global sectors against k_1",
    }
    assert {f"tab {name}" for name in list(expected)[4:]} == {p for p in drawn_buttons(explorer) if p.startswith("tab")}
    for view, text in expected.items():
        assert text in words(explorer.figure(view))
    with pytest.raises(kv.ArgumentError, match="Did you mean 'lanes'"):
        explorer.figure("lane")


def test_a_click_on_a_dimmed_picture_does_no_harm(explore):
    explorer = settled(explore(transpose()))
    explorer.select(warp=7)
    with explorer._worker.lock:  # so that the new pictures cannot come yet
        explorer.controls["i_1"].value = 2
        click(explorer, "thread 230")
        click(explorer, "element X 3")
    assert (explorer.error, messages(explorer), button(explorer, "Run").disabled) == (None, [], False)


def test_an_unexpected_error_in_a_click_is_shown_until_the_next_click(explore, monkeypatch):
    explorer = settled(explore(transpose()))
    with monkeypatch.context() as patch:
        patch.setattr(inspection, "footprint", lambda *_: 1 / 0)
        click(explorer, "block 1")
    assert explorer.error.startswith("ZeroDivisionError") and messages(explorer) == [explorer.error]
    click(explorer, "block 2")
    assert (explorer.error, explorer.selection.block) == (None, 2)


def test_pictures_do_not_wait_for_a_long_job(explore, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(kv.Kernel, "check", lambda _: released.wait(30) and 1 / 0)
    explorer = settled(explore(transpose()))
    explorer.run()
    explorer.select(block=-1)
    explorer._worker.wait_until(lambda: not explorer._board.pictures.is_waiting, 20)
    assert (panels(explorer)["X, read"]["caption"], explorer.status) == ("the block reads 12 elements", "Checking…")
    button(explorer, "Stop").click()
    released.set()


def test_an_example_size_is_named(explore):
    assert listing(explore(kv.examples.vector_add(kv.size("n"))))["heading"].endswith("with the example size n = 1001")


def lane_arrows(panel):
    """Return the number of solid arrows in each step."""
    tops = sorted({line.y1 for line in panel["lines"] if "arrow" in line.style})
    return [sum(line.style == "arrow" and line.y1 == top for line in panel["lines"]) for top in tops]


def test_a_maximum_shows_its_whole_tree(explore):
    A, k = kv.placeholder((32,), name="A"), kv.reduce_axis(32, name="k")
    explorer = settled(
        explore(kv.Schedule(kv.compute((), lambda: kv.max(A[k], axis=k), name="M")).bind("k", "threadIdx.x"))
    )
    assert lane_arrows(panels(explorer)["Shuffles in warp 0 of block 0"]) == [16, 8, 4, 2, 1]


@pytest.mark.nvrtc
def test_two_values_shuffled_alternately_are_not_drawn_as_one(explore):
    source = """__global__ void f(int* y) {
      int s = threadIdx.x + 1, q = 1000 * s * s;
      for (int d = 2; d; d /= 2) { s += __shfl_down_sync(~0u, s, d); q += __shfl_down_sync(~0u, q, d); }
      if (threadIdx.x == 0) { y[0] = s; y[1] = q; }
    }"""
    explorer = settled(explore(kv.from_cuda(source, grid=1, block=32).with_args(np.zeros(2, np.int32))))
    panel = panels(explorer)["Shuffles in warp 0 of block 0"]
    assert [text.text for text in panel["texts"] if text.style == "plain"] == ["holds", "receives"] * 4 + ["stores"]
    assert not any(line.style == "faint arrow" for line in panel["lines"])


@pytest.mark.nvrtc
def test_a_cheap_but_wasteful_request_is_not_hidden_by_a_costly_one(explore):
    source = """__global__ void f(int* y) {
      for (int s = 1; s <= 8; s *= 8) if (threadIdx.x * s < 32) y[threadIdx.x * s] = 1;
    }"""
    explorer = settled(explore(kv.from_cuda(source, grid=1, block=32).with_args(np.zeros(32, np.int32))))
    assert drawn_buttons(explorer)["tab memory"]["detail"] == "4 sectors where 1 would do"


@pytest.mark.nvrtc
def test_a_field_of_a_struct_gets_its_own_advice(explore):
    source = "struct P { float x, y; int id; }; __global__ void f(P* p) { p[threadIdx.x].y = 1; }"
    kernel = kv.from_cuda(source, grid=1, block=32).with_args(np.zeros(32, "f4,f4,i4"))
    (panel,) = (panel for title, panel in panels(settled(explore(kernel))).items() if title.startswith("Store of p"))
    assert "4 bytes of a 12-byte struct" in panel["footer"]


@pytest.mark.nvrtc
def test_a_finding_leads_to_its_own_launch(explore):
    source = """__global__ void first(int* y) {
      // [thread_extent] blockIdx.x = 3
      // [thread_extent] threadIdx.x = 16
      y[blockIdx.x * 16 + threadIdx.x] = 1;
    }
    __global__ void second(int* y) {
      // [thread_extent] blockIdx.x = 4
      // [thread_extent] threadIdx.x = 32
    }"""
    explorer = settled(explore(kv.from_cuda(source).with_args(y=np.zeros(40, np.int32))))
    assert explorer.selection.launch == 1 and not marked(panels(explorer)["Block 0"], "alert")
    click(explorer, "finding 4")
    assert (explorer.selection.launch, explorer.selection.block, explorer.selection.thread) == (0, 2, 8)
    click(settled(explorer), "line 8")
    assert explorer.selection.launch == 1
