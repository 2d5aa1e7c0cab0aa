"""What the explorer says about pasted CUDA and scripts is true, and is in their author's terms."""

import html
import inspect
import threading

import numpy as np
import pytest
from pasted_kernels import ADD, HELLO, TILED, add, naive, random, tiled
from view_helpers import button, listing, messages, panels, settled, tips, views, widgets_in

import kernelviz as kv
from kernelviz.check.checking import Check
from kernelviz.sim.machine.pace import report_progress
from kernelviz.sweeps.running import Sweep

needs_nvrtc = pytest.mark.nvrtc
M = kv.size("m")


def verdict(explorer):
    message = settled(explorer)._board.pictures.status_view.content["message"]
    return message["tone"], message["text"]


def pane(explorer, css_class):
    (view,) = (view for view in views(explorer, "listing") if css_class in view._dom_classes)
    shown = view.content["listing"]
    return view, shown, ["".join(text for _, text in line).strip() for line in shown["lines"]]


def warnings(explorer):
    return [html.unescape(widget.value) for widget in widgets_in(explorer) if "kv-stays" in widget._dom_classes]


def shapes(explorer):
    return {name: array.shape for name, array in explorer.kernel.simulate(strict=False).arrays.items()}


def endless(started):
    def run(*_):
        started.set()
        while True:
            report_progress(0)

    return run


@needs_nvrtc
class TestValues:
    def test_a_right_kernel_is_green_for_all_its_blocks(self, explore):
        tone, text = verdict(explore(add()))
        assert tone == "good" and "4 of 4 blocks, 100 elements" in text

    @pytest.mark.parametrize(
        ("kernel", "tone", "words"),
        [
            (lambda: add(ADD.replace("+ b[i]", "- b[i]")), "bad", "Wrong values: c differs from NumPy in 100 of"),
            (lambda: add(grid=3), "bad", "c[96], which was never written"),
            (lambda: add(ADD.replace("c[i]", "c[i == 70 ? 40 : i]")), "bad", "Simulated more blocks: 1 finding"),
            (lambda: add(reference=lambda a: a.missing), "unsure", "could not be checked against reference="),
            (lambda: add(reference=lambda a: a[:5]), "unsure", "gives shape (5,) for c"),
        ],
        ids=["wrong", "too few blocks", "a race between later blocks", "a broken reference", "a misshapen one"],
    )
    def test_a_kernel_that_is_not_right_never_says_no_findings(self, explore, kernel, tone, words):
        explorer = explore(kernel())
        assert "no findings" not in str(messages(explorer))
        said = verdict(explorer)
        assert said[0] == tone and words in said[1] and "no findings" not in said[1]
        assert bool(explorer.findings) == ("finding" in words)

    def test_a_sample_is_amber(self, explore, monkeypatch):
        monkeypatch.setattr("kernelviz.run.sampling.BUDGET", 1)
        tone, text = verdict(explore(add()))
        assert tone == "unsure" and "2 of 4 blocks. The rest are unchecked" in text and "no findings" not in text

    def test_with_no_reference_it_says_that_they_are_not_checked(self, explore):
        explorer = explore(add(reference=None))
        assert verdict(explorer)[0] == "plain"
        assert any("values are not checked" in view.content["message"]["text"] for view in views(explorer, "message"))

    def test_a_verdict_does_not_stand_beside_controls_that_do_not_build(self, explore):
        explorer = settled(explore(add()))
        explorer.controls["blockDim.x"].value = 2000
        assert messages(explorer) == [explorer.error]
        explorer.undo()
        assert verdict(explorer)[0] == "good"

    def test_a_stopped_check_is_amber(self, explore, monkeypatch):
        monkeypatch.setattr(Check, "within_budget", endless(started := threading.Event()))
        explorer = explore(add())
        assert started.wait(30)
        button(explorer, "Stop").click()
        tone, text = verdict(explorer)
        assert tone == "unsure" and "Stopped before the values were checked" in text


def test_the_next_edit_clears_the_stopped_message(explore, monkeypatch):
    monkeypatch.setattr(Sweep, "run", endless(started := threading.Event()))
    explorer = settled(explore(lambda n: kv.examples.vector_add(64 * n), n=[1, 2]))
    explorer.sweep("n")
    assert started.wait(30)
    button(explorer, "Stop").click()
    assert messages(settled(explorer)) == ["Stopped."]
    explorer.controls["n"].value = 2
    assert not messages(settled(explorer))


class TestOutput:
    @needs_nvrtc
    def test_every_block_is_shown_and_a_line_selects_its_thread(self, explore, capsys):
        explorer = settled(explore(kv.from_cuda(HELLO, grid=2, block=4)))
        view, shown, lines = pane(explorer, "kv-output")
        assert lines == [f"thread {thread} of block {block}" for block in range(2) for thread in range(3)]
        assert shown["heading"] == "Printed by 2 blocks: 6 lines" and not capsys.readouterr().out
        assert {"thread 2: warp 0, lane 2; prints", "thread 3: warp 0, lane 3; idle"} <= tips(
            panels(explorer)["Block 0"]
        )
        view._handle_custom_msg({"pick": "line 5"}, [])
        assert (explorer.selection.block, explorer.selection.thread) == (1, 1)
        assert pane(settled(explorer), "kv-output")[1]["lit"] == [5]

    @needs_nvrtc
    def test_long_output_is_cut_to_the_selected_block(self, explore):
        explorer = explore(kv.from_cuda(HELLO, grid=200, block=4))
        explorer.select(block=150)
        _, shown, lines = pane(settled(explorer), "kv-output")
        assert shown["heading"] == "Printed by block 150 of 200: 3 lines" and lines[0] == "thread 0 of block 150"

    def test_the_output_of_a_scripts_print_is_shown(self, explore, no_nvrtc):
        @kv.script
        def count(n: int = 2):
            for t in kv.thread_binding(4, "threadIdx.x"):
                if t < n:
                    print("thread", t)

        explorer = settled(explore(count))
        assert pane(explorer, "kv-output")[2] == ["thread 0", "thread 1"]
        assert panels(explorer)["Block 0"]["caption"].endswith("2 idle")
        explorer.controls["n"].value = 0
        assert not [view for view in views(settled(explorer), "listing") if "kv-output" in view._dom_classes]


@needs_nvrtc
class TestFollowing:
    @pytest.mark.parametrize("shape", [(24 * 24,), (24, 24)], ids=["flat", "square"])
    def test_a_right_product_stays_right(self, explore, shape):
        explorer = explore(tiled(shape=shape))
        for name, value, grid, block in [("N", 35, 5, 8), ("TILE_WIDTH", 16, 3, 16), ("N", 10, 1, 16)]:
            explorer.controls[name].value = value
            assert (explorer.kernel.grid, explorer.kernel.block) == ((grid, grid, 1), (block, block, 1))
            assert verdict(explorer)[0] == "good" and not warnings(explorer)
        assert explorer.controls["blockDim.y"].value == 16

    def test_a_missing_guard_is_still_found(self, explore):
        explorer = explore(tiled(TILED.replace("if (row < N && col < N) ", "")))
        assert verdict(explorer)[0] == "good"
        explorer.controls["N"].value = 20
        assert verdict(explorer)[0] == "bad" and "out-of-bounds" in {finding.kind for finding in explorer.findings}

    def test_the_subscripts_tell_equal_sizes_apart(self, explore):
        explorer = explore(naive(16, 16, 16))
        for name, value in {"M": 9, "N": 20, "K": 5}.items():
            explorer.controls[name].value = value
        assert shapes(explorer) == {"A": (45,), "B": (100,), "C": (180,)}
        assert explorer.kernel.grid == (3, 3, 1) and verdict(explorer)[0] == "good"

    def test_a_reduction_has_its_shared_bytes_and_one_sum_for_each_block(self, explore):
        source = """#define THREADS 32
        __global__ void total(const float* x, float* sums, int n) {
          extern __shared__ float s[];
          int i = blockIdx.x * THREADS + threadIdx.x;
          s[threadIdx.x] = i < n ? x[i] : 0;
          __syncthreads();
          if (threadIdx.x == 0) for (int k = 0; k < THREADS; k++) sums[blockIdx.x] += s[k];
        }"""
        kernel = kv.from_cuda(source, grid=4, block=32, shared_bytes=128)
        explorer = explore(kernel.with_args(random(128), np.zeros(4, np.float32), 128))
        explorer.controls["THREADS"].value = 64
        explorer.controls["n"].value = 300
        assert shapes(explorer) == {"x": (300,), "sums": (5,)} and explorer.kernel.launches[0].shared_bytes == 256
        assert not settled(explorer).findings

    def test_a_square_with_no_guard_has_its_width_along_x(self, explore):
        source = """__global__ void flip(const float* in, float* out, int width, int height) {
          int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
          out[x * height + y] = in[y * width + x];
        }"""
        kernel = kv.from_cuda(source, grid=(2, 2), block=(8, 8)).with_args(random(256), random(256), 16, 16)
        explorer = explore(kernel)
        explorer.controls["width"].value = 40
        assert explorer.kernel.grid == (5, 2, 1) and shapes(explorer) == {"in": (640,), "out": (640,)}

    def test_a_note_beside_the_control_says_what_is_not_resized(self, explore):
        explorer = explore(add(grid=9))
        explorer.controls["n"].value = 200
        assert explorer.kernel.grid == (9, 1, 1) and "The grid stays: it did not open as n" in warnings(explorer)[0]

        explorer = explore(tiled())
        explorer.controls["blockDim.x"].value = 4
        explorer.controls["TILE_WIDTH"].value = 2
        assert explorer.kernel.block == (4, 8, 1) and "The block stays as you set it" in warnings(explorer)[0]

        n = 100
        explorer = explore(add(reference=lambda a, b: (a + b)[:n]))
        explorer.controls["n"].value = 50
        assert "reference= uses the notebook's n" in warnings(explorer)[0]

    def test_an_array_of_indices_is_not_resized(self, explore):
        source = "__global__ void f(const int* at, float* y, int n) { if (threadIdx.x < n) y[at[threadIdx.x]] = 1; }"
        order = np.arange(20, dtype=np.int32)[::-1]
        explorer = explore(kv.from_cuda(source, grid=1, block=32).with_args(order, np.zeros(20, np.float32), 20))
        explorer.controls["n"].value = 10
        assert shapes(explorer) == {"at": (20,), "y": (20,)} and not settled(explorer).findings
        assert warnings(explorer) == ["The arrays keep their sizes: at holds indices into y."]

    @pytest.mark.parametrize("size", [0, 10**9])
    def test_a_size_that_no_array_should_have_is_refused(self, explore, size):
        explorer = explore(add())
        explorer.controls["n"].value = size
        assert f"a would follow to shape ({size},)" in explorer.error


def test_a_scripts_given_arrays_follow_its_sizes(explore):
    @kv.script(reference=lambda X: 2 * X)
    def twice(X: kv.array(M), Y: kv.array(M)):
        for t in kv.thread_binding(64, "threadIdx.x"):
            if t < M:
                Y[t] = 2 * X[t]

    explorer = explore(twice.with_args(random(10)))
    explorer.controls["m"].value = 50
    assert explorer.error is None and "50 elements" in verdict(explorer)[1]

    @kv.script
    def gather(At: kv.array(M, "int32"), X: kv.array(M), Y: kv.array(M)):
        for t in kv.thread_binding(M, "blockIdx.x"):
            Y[t] = X[At[t]]

    explorer = explore(gather.with_args(np.arange(10, dtype=np.int32)[::-1]))
    explorer.controls["m"].value = 5
    assert warnings(explorer) == ["Your arrays keep their sizes: At holds indices."]
    assert explorer.error == "For other sizes, give with_args new arrays: At."


@needs_nvrtc
class TestPictures:
    def test_each_flat_array_has_its_own_width_marked_as_a_guess(self, explore):
        shown = panels(settled(explore(naive(12, 40, 20))))
        for title, width, name in [("A, read", 20, "K"), ("B, read", 40, "N"), ("C, written", 40, "N")]:
            assert shown[title]["texts"][0].text == f"index, {width} to a row (a guess)"
            assert f"rows guessed from {name}: the array is flat" in [entry.label for entry in shown[title]["legend"]]
        assert "C[41]: thread (1, 1), warp 0" in tips(shown["C, written"])

    def test_a_width_that_has_no_name_comes_from_the_accesses(self, explore):
        source = "__global__ void f(float* y) { y[threadIdx.y * 50 + threadIdx.x] = 1; }"
        explorer = settled(explore(kv.from_cuda(source, grid=1, block=(8, 4)).with_args(random(500))))
        assert panels(explorer)["y, written"]["texts"][0].text == "index, 50 to a row (a guess)"

    def test_a_row_of_pixels_has_all_their_channels(self, explore):
        source = """__global__ void f(float* rgb, int w) {
          for (int c = 0; c < 3; c++) rgb[(threadIdx.y * w + threadIdx.x) * 3 + c] = 1;
        }"""
        explorer = settled(explore(kv.from_cuda(source, grid=1, block=(8, 4)).with_args(random(600), 20)))
        assert panels(explorer)["rgb, written"]["texts"][0].text == "index, 60 to a row (a guess)"

    def test_a_vector_gets_no_guessed_width(self, explore):
        assert "guess" not in str(panels(settled(explore(add())))["a, read"])

    def test_the_selected_threads_elements_are_large_and_nothing_lies_over_them(self, explore):
        explorer = settled(explore(naive(64, 64, 64)))
        explorer.select(thread=(3, 2))
        for title in ("A, read", "B, read", "C, written"):
            (patch,) = (box for box in panels(explorer)[title]["boxes"] if box.mark)
            assert patch.mark == "chosen" and min(patch.width, patch.height) >= 9
        cells = panels(explorer)["C, written"]["cells"]
        middle = cells.x + 3.5 * cells.width, cells.y + 2.5 * cells.height
        assert (patch.x + patch.width / 2, patch.y + patch.height / 2) == pytest.approx(middle)


@kv.script
def mirror(X: kv.array((8, 64)), Y: kv.array((8, 64))):
    for thread in kv.thread_binding(64, "threadIdx.x"):
        kept = kv.shared(64)
        for row in range(8):
            kept[thread] = X[row, thread]
            kv.syncthreads()
            Y[row, thread] = kept[thread] + kept[63 - thread]
        low, high = X[0, thread], X[1, thread]
        Y[0, thread] = low + high


def number_of(text):
    lines = inspect.getsource(inspect.getmodule(number_of)).split("\n")
    return next(number for number, line in enumerate(lines, 1) if line.strip().startswith(text))


class TestScripts:
    def test_a_finding_and_its_barrier_are_in_pythons_lines(self):
        store, load = number_of("kept[thread] = X"), number_of("Y[row, thread] = kept")
        (race,) = mirror.simulate(strict=False).findings
        assert str(race).startswith(f"race at Python line {store}: ") and race.python_line == store
        assert f"reads it at Python line {load}," in race.message
        assert f"put kv.syncthreads() after Python line {load}" in race.message and "between" not in race.message
        assert "kept[thread] = " in mirror.source.split("\n")[race.line - 1]

    def test_the_pane_has_the_files_numbers_and_the_whole_finding(self, explore):
        explorer = settled(explore(mirror))
        view, shown, lines = pane(explorer, "kv-python")
        store, load = (lines.index(line) + 1 for line in lines if "kept[thread]" in line)
        assert shown["numbers"][store - 1] == str(number_of("kept[thread] = X"))
        assert "put kv.syncthreads() after" in shown["notes"][store] and "other side" in shown["notes"][load]
        assert explorer.figure("python").axes[0].get_label() == "Python"
        view._handle_custom_msg({"pick": f"finding {load}"}, [])
        assert explorer.selection.thread == explorer.findings[0].threads[1][1]

    def test_a_python_line_highlights_all_its_cuda(self, explore):
        explorer = settled(explore(mirror))
        view, _, lines = pane(explorer, "kv-python")
        pick = {"pick": f"line {lines.index('low, high = X[0, thread], X[1, thread]') + 1}"}
        view._handle_custom_msg(pick, [])
        cuda = explorer.kernel.source.split("\n")
        lit = " ".join(cuda[line - 1] for line in listing(explorer)["lit"])
        assert "low = " in lit and "high = " in lit and "Y[" not in lit
        assert listing(explorer)["lit_means"] == f"from Python line {number_of('low, high')}"
        view._handle_custom_msg(pick, [])
        assert not listing(explorer)["lit"]
