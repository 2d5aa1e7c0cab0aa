"""Pictures that could mislead: which request is drawn, which values are greyed, and what a small grid fills."""

import numpy as np
import pytest
from view_helpers import drawn_buttons, settled, words

import kernelviz as kv
from kernelviz.scenes.scene import pale, warp_colour
from kernelviz.scenes.shuffles import shuffle_panel
from kernelviz.sim.record.shuffle_log import ShuffleRecorder

# Warp 0 takes 4 sectors where it needs 4. Warp 1 takes only 2, but needs 1.
GLOBAL = """__global__ void k(const float* x, float* y) {
  int t = threadIdx.x;
  if (t < 34) y[t] = x[t < 32 ? t : 8 * t];
}"""
# Warp 0 takes 4 wavefronts where it needs 4, and warp 1 takes 4 where it needs 2.
SHARED = """__global__ void k(const float* x, float* y) {
  __shared__ float4 tile[64];
  int t = threadIdx.x;
  tile[t] = make_float4(x[t], 0, 0, 0);
  __syncthreads();
  float4 v = tile[t < 32 ? t : t / 2 % 2 * 8];
  y[t] = v.x + v.y + v.z + v.w;
}"""


@pytest.mark.parametrize(("source", "buffer"), [(GLOBAL, "x"), (SHARED, "tile")], ids=["global", "shared"])
def test_plot_memory_draws_the_request_that_the_explorer_does(source, buffer):
    kernel = kv.from_cuda(source, grid=1, block=64).with_args(np.zeros(512, "float32"), np.zeros(64, "float32"))
    explorer = kv.explore(kernel)
    try:
        titles = [ax.get_label() for ax in explorer.figure("Memory").axes]
    finally:
        explorer.close()
    for drawn in (kernel, kernel.simulate()):
        figure = kv.plot_memory(drawn, buffer=buffer, op="load")
        assert figure.axes[0].get_label() in titles
        assert "would do" in figure.axes[0].get_label() and "Warp 1 of" in words(figure)


def first_row(trace):
    """Return the boxes of the values that the lanes hold before the first shuffle."""
    boxes = [box for box in shuffle_panel(trace.result.recorded(ShuffleRecorder).steps, 0, "0").boxes if box.label]
    return [box for box in boxes if box.y == boxes[0].y]


@pytest.mark.parametrize("reduce", [kv.max, kv.min, kv.sum])
@pytest.mark.parametrize("values", [[6, 7, 8, 9], [9, 8, 7, 6], [7, 9, 6, 8], [5, 5, 5, 5], [3, 0, 0, 0]])
def test_no_input_of_a_reduction_is_greyed(reduce, values):
    X = kv.placeholder(4, name="X")
    k = kv.reduce_axis(4, name="k")
    top = kv.compute(1, lambda i: reduce(X[k], axis=k), name="top")
    kernel = kv.Schedule(top).split("k", 8).bind("k_1", "threadIdx.x").build()
    row = first_row(kernel.simulate(np.float32(values)))[:4]
    assert [(box.label, box.fill) for box in row] == [(str(value), warp_colour(0)) for value in values]


def test_no_input_is_greyed_where_the_values_choose_the_winner():
    source = """__global__ void k(const float* x, float* y) {
      float v = x[threadIdx.x];
      for (int d = 16; d; d /= 2) {
        float other = __shfl_down_sync(0xffffffff, v, d);
        if (fabsf(other) > fabsf(v)) v = other;
      }
      if (threadIdx.x == 0) y[0] = v;
    }"""
    x = np.random.default_rng(0).permutation(32).astype(np.float32) - 15.5
    trace = kv.from_cuda(source, grid=1, block=32).simulate(x, np.zeros(1, np.float32))
    assert {box.fill for box in first_row(trace)} == {warp_colour(0)}


def test_values_that_a_broadcast_drops_are_still_greyed():
    @kv.script
    def broadcast(X: kv.array(32), Y: kv.array(32)):
        for lane in kv.thread_binding(32, "threadIdx.x"):
            Y[lane] = kv.shfl(X[lane], 3)

    row = first_row(broadcast.simulate(np.arange(32, dtype=np.float32)))
    assert [lane for lane, box in enumerate(row) if box.fill != pale(warp_colour(0))] == [3]


def blocks_of_256(blocks):
    Y = kv.compute((blocks, 256), lambda b, t: t, name="Y")
    return kv.Schedule(Y).bind("b", "blockIdx.x").bind("t", "threadIdx.x")


@pytest.mark.parametrize(
    ("blocks", "resident", "remark"),
    [
        (1, 1, "107 of the 108 multiprocessors would have nothing to do. Over the whole GPU it fills under 1%"),
        (216, 2, "at most 2 on each of the 108 multiprocessors. Over the whole GPU it fills 25%"),
        (864, 8, None),
        (10_000, 8, None),
    ],
)
def test_occupancy_shows_only_the_blocks_that_the_grid_has(blocks, resident, remark):
    figure = kv.plot_limits(blocks_of_256(blocks), device="A100")
    (ax,) = (ax for ax in figure.axes if ax.get_label().startswith("Occupancy"))
    texts = [text.get_text() for text in ax.texts]
    assert [text for text in texts if text.isdigit()] == [str(block) for block in range(resident) for _ in range(8)]
    assert remark in " ".join(texts) if remark else "This grid" not in " ".join(texts)

    explorer = settled(kv.explore(blocks_of_256(blocks), device="A100"))
    assert drawn_buttons(explorer)["tab limits"]["detail"].endswith("too few blocks") == bool(remark)
    explorer.close()
