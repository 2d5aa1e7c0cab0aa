"""The explorer and the figures on the user's own CUDA source."""

import threading

import cupy_stand_in
import numpy as np
import pytest
from view_helpers import button, click, marked, messages, notes, panels, row_sum, settled, shown_code, tips, words

import kernelviz as kv
from kernelviz.analysis import inspection
from kernelviz.sim.machine.pace import report_progress
from kernelviz.widgets.tabs.times import TimesTab

X = np.arange(128, dtype=np.float32)
TWICE = """__global__ void twice(const float* x, float* y, int n) {
  // [thread_extent] blockIdx.x = (n + 63) / 64
  // [thread_extent] threadIdx.x = 64
  int i = blockIdx.x * 64 + threadIdx.x;
  if (i < n) y[n - 1 - i] = 2 * x[i];
}
"""
REVERSE = """__global__ void reverse(float* x) {
  __shared__ float staged[64];
  staged[threadIdx.x] = x[blockIdx.x * 64 + threadIdx.x];
  if (blockIdx.x != RACY) __syncthreads();
  x[blockIdx.x * 64 + threadIdx.x] = staged[63 - threadIdx.x];
}
"""
TWO_LAUNCHES = """__device__ int shift;
__global__ void first(int* order) {
  // [thread_extent] blockIdx.x = 4
  // [thread_extent] threadIdx.x = 8
  int i = blockIdx.x * 8 + threadIdx.x;
  order[i] = 31 - __shfl_xor_sync(0xff, i, 0);
  if (i == 31) shift = 32;
}
__global__ void second(const int* order, int* y) {
  // [thread_extent] threadIdx.x = 32
  y[order[threadIdx.x] + shift] = __shfl_down_sync(~0u, order[threadIdx.x], 3);
}
"""


def twice(reference=None):
    return kv.from_cuda(TWICE).with_args(X[:100], np.zeros(100, np.float32), 100, reference=reference)


def reverse(racy_block):
    return kv.from_cuda(REVERSE, grid=3, block=64, defines={"RACY": racy_block}).with_args(np.resize(X, 192))


def two_launches():
    return kv.from_cuda(TWO_LAUNCHES).with_args(order=np.zeros(32, np.int32), y=np.zeros(64, np.int32))


@pytest.mark.parametrize("lacks", [pytest.param("a value for x, y, n", marks=pytest.mark.nvrtc), "NVRTC"])
def test_source_and_grid_show_with_a_note_on_the_rest(explore, request, lacks):
    if lacks == "NVRTC":
        request.getfixturevalue("no_nvrtc")
    kernel = kv.from_cuda(TWICE)
    explorer = settled(explore(kernel))
    assert (explorer.error, shown_code(explorer)) == (None, TWICE)
    assert panels(explorer)["Grid"]["caption"].startswith("(n + 63) / 64 blocks")
    assert panels(explorer)["Block 0"]["caption"] == "64 threads in 2 warps"
    (note,) = messages(explorer)
    assert f"needs {lacks}" in note
    assert button(explorer, "Run").disabled
    for plot in (kv.plot_grid, kv.plot_shuffle, kv.plot_memory):
        assert note in words(plot(kernel))


def test_a_block_given_as_a_function_is_shown_as_an_expression(explore):
    explorer = explore(kv.from_cuda(TWICE, grid=(3, 2), block=lambda n: n))
    click(explorer, "block 4")
    assert explorer.error is None
    assert panels(explorer)["Block"]["caption"].startswith("block(n) threads")


@pytest.mark.nvrtc
def test_the_selected_block_shows_who_writes_what(explore):
    explorer = settled(explore(twice()))
    assert "y[99]: thread 0, warp 0" in tips(panels(explorer)["y, written"])
    click(explorer, "block 1")
    shown = panels(settled(explorer))
    assert shown["y, written"]["caption"] == "the block writes 36 elements"
    assert "y[0]: thread 35, warp 1" in tips(shown["y, written"])
    assert "thread 36: warp 1, lane 4; idle" in tips(shown["Block 1"])
    assert messages(explorer) == ["Simulated block 1: no findings."]
    assert "the block writes 36 elements" in words(kv.plot_grid(twice(), block=-1))


@pytest.mark.nvrtc
def test_atomics_vectors_and_several_outputs(explore):
    source = """__global__ void f(int* count, float4* v) {
      atomicAdd(count + (threadIdx.x > 0), 1);
      v[threadIdx.x] = make_float4(1, 2, 3, 4);
    }"""
    kernel = kv.from_cuda(source, grid=1, block=8).with_args(np.zeros(2, np.int32), np.zeros((8, 4), np.float32))
    shown = panels(settled(explore(kernel)))
    assert tips(shown["count, written"]) == {
        "count[0]: thread 0, warp 0",
        "count[1]: 7 threads from 1 to 7, warp 0",
    } | {""}
    assert {f"v[7, {part}]: thread 7, warp 0" for part in range(4)} <= tips(shown["v, written"])


@pytest.mark.nvrtc
def test_findings_are_marked_and_follow_the_block(explore):
    explorer = settled(explore(reverse(racy_block=0)))
    assert set(notes(explorer)) == {3, 5}
    assert "race: " in notes(explorer)[5]
    race = next(finding for finding in explorer.findings if finding.kind == "race")
    named = {thread for finding in explorer.findings for _, thread in finding.threads}
    assert set(marked(panels(explorer)["Block 0"], "alert")) == named and len(named) > 1
    for line, (_, thread) in zip((race.line, race.other_line), race.threads, strict=True):
        click(explorer, f"finding {line}")
        assert settled(explorer).selection.thread == thread
    click(explorer, "block 1")
    assert not notes(settled(explorer))
    assert not explorer.findings


@pytest.mark.nvrtc
def test_a_later_launch_reads_what_the_earlier_ones_wrote(explore):
    explorer = settled(explore(two_launches()))
    shown = panels(explorer)
    assert {"y[63]: thread 0, warp 0", "y[32]: thread 31, warp 0"} <= tips(shown["y, written"])
    assert any("lane 20 holds 11 and reads 8" in tip for tip in tips(shown["Shuffles in warp 0 of block 0"]))
    assert not explorer.findings
    click(explorer, "launch 0")
    assert panels(settled(explorer))["order, written"]["caption"] == "the block writes 8 elements"
    assert "xor 0" in words(kv.plot_shuffle(two_launches()))


@pytest.mark.nvrtc
def test_a_saved_kernel_needs_no_arguments(explore, tmp_path):
    row_sum().build().save(tmp_path / "sum.cu")
    shown = panels(settled(explore(kv.load(tmp_path / "sum.cu"))))
    assert shown["S, written"]["caption"] == "the block writes 4 elements"
    assert shown["Shuffles in warp 0 of block 0"]["caption"].startswith("5 steps")


@pytest.mark.nvrtc
def test_a_long_simulation_can_be_stopped(explore, monkeypatch):
    def endless(*_):
        started.set()
        while True:
            report_progress(0)

    started = threading.Event()
    monkeypatch.setattr(inspection, "study_block", endless)
    explorer = explore(twice())
    assert started.wait(10)
    assert (messages(explorer), shown_code(explorer)) == (["Simulating block 0…"], TWICE)
    button(explorer, "Stop").click()
    assert messages(settled(explorer)) == ["Stopped. Click a block to simulate it."]


@pytest.mark.nvrtc
@pytest.mark.parametrize(("limit", "verdict", "tone"), [(10**8, "Matches", "good"), (10**4, "Only sampled", "unsure")])
def test_run_is_green_only_for_every_block(explore, monkeypatch, limit, verdict, tone):
    monkeypatch.setattr("kernelviz.sim.machine.pace.MAX_WORK", limit)
    monkeypatch.setattr("kernelviz.widgets.tabs.times._PROGRESS_DELAY_SECONDS", -1)
    kernel = kv.from_cuda("__global__ void f(int* y) { y[blockIdx.x * 256 + threadIdx.x] = 1; }", grid=4096, block=256)
    explorer = settled(explore(kernel.with_args(np.zeros(2**20, "int32"), reference=lambda y: y + 1)))
    said = []
    say = TimesTab._set_status

    def record(self, kind, text, tone="plain"):
        said.append((text, tone))
        say(self, kind, text, tone)

    monkeypatch.setattr(TimesTab, "_set_status", record)
    explorer.run()
    assert settled(explorer).status.startswith(verdict) and said[-1][1] == tone
    assert any(message.startswith("Checking… ") and message.endswith("%") for message, _ in said)


@pytest.mark.nvrtc
@pytest.mark.parametrize("has_gpu", [False, True])
class TestRun:
    @pytest.fixture(autouse=True)
    def cupy(self, explore, monkeypatch, has_gpu):
        return cupy_stand_in.install(monkeypatch) if has_gpu else None

    @pytest.mark.parametrize(("reference", "verdict"), [(None, "unchecked"), (lambda x: 2 * x[::-1], "Matches")])
    def test_a_result_that_is_not_wrong_is_timed(self, explore, has_gpu, reference, verdict):
        explorer = explore(twice(reference))
        explorer.run()
        assert verdict in settled(explorer).status
        assert list(explorer.runs.device) == ([cupy_stand_in.NAME] if has_gpu else [])
        click(explorer, "tab times")
        labels = [text.text for panel in panels(explorer).values() for text in panel["texts"]]
        assert ("run 1 (unchecked)" in labels) == (has_gpu and not reference)

    def test_a_wrong_result_is_not_timed(self, explore):
        explorer = explore(twice(lambda x: 2 * x))
        explorer.run()
        with pytest.raises(kv.WrongResultError):
            explorer.wait()
        assert "y differs from NumPy" in explorer.status
        assert explorer.runs.empty

    def test_a_finding_in_another_block_is_marked_and_never_launched(self, explore, cupy):
        explorer = settled(explore(reverse(racy_block=1)))
        assert not notes(explorer)
        explorer.run()
        with pytest.raises(kv.KernelFault):
            explorer.wait()
        assert "race at line 5" in explorer.status
        assert "block 1" in notes(explorer)[5]
        assert explorer.runs.empty and not (cupy and cupy.launched)


@pytest.mark.nvrtc
@pytest.mark.parametrize(("fence", "kinds"), [("__threadfence", []), ("__threadfence_block", ["race"])])
def test_a_block_that_waits_for_another_is_shown(fence, kinds):
    source = f"""__global__ void hand_over(int* flag, int* data, int* out) {{
      if (blockIdx.x == 0) {{ data[0] = 1; {fence}(); atomicExch(flag, 1); }}
      else {{ while (!atomicAdd(flag, 0)) {{}} out[0] = data[0]; }}
    }}"""
    kernel = kv.from_cuda(source, grid=2, block=1).with_args(*(np.zeros(1, "int32") for _ in range(3)))
    study = inspection.study_block(kernel.call, 0, 1)
    assert [finding.kind for finding in study.findings] == kinds
    assert {(site.buffer, site.op) for site in study.totals} == {("flag", "atomic"), ("data", "load"), ("out", "store")}
