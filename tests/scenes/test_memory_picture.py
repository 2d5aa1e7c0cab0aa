"""The picture of one memory request."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from view_helpers import transpose, words

import kernelviz as kv
from kernelviz.hardware.warp import count_sectors_and_least, count_wavefronts
from kernelviz.scenes.memory import memory_panel, wavefronts_of
from kernelviz.sim.record.counters import Request, Site

GATHER = """template <class T> __global__ void gather(const T* a, T* b) {
  __shared__ T s[1100];
  int t = threadIdx.x;
  for (int i = t; i < 1100; i += blockDim.x) s[i] = a[i];
  __syncthreads();
  b[t] = READ;  // $x^$ is not mathematics
}"""


def gather(read, c_type="float", threads=32):
    kernel = kv.from_cuda(GATHER, grid=1, block=threads, name=f"gather<{c_type}>", defines={"READ": read})
    array = np.zeros(4400, np.float64 if c_type == "double" else np.float32)
    return kernel.with_args(array, array.copy())


def title(figure):
    return figure.axes[0].get_label()


@st.composite
def requests(draw, space):
    size = draw(st.sampled_from([1, 2, 4, 8, 16]))
    op = draw(st.sampled_from(["load", "store", "atomic"]))
    indices = np.array(draw(st.lists(st.integers(0, 80), min_size=32, max_size=32)))
    indices = indices[np.arange(32) & ~draw(st.sampled_from([0, 1, 2, 31]))] * draw(st.sampled_from([1, 2, 8, 32]))
    addresses = indices * size
    addresses[list(draw(st.sets(st.integers(1, 31))))] = -1
    addresses[draw(st.sampled_from([32, 32, 20, 5])) :] = -1
    if space == "shared":
        (cost,), (least,) = count_wavefronts(addresses[None], size, op == "load")
    else:
        (cost,), _ = count_sectors_and_least(addresses[None], size)
        least = -(-len(set(addresses) - {-1}) * size // 32)
    return Request(Site(1, "a", space, op), 0, 0, tuple(addresses.tolist()), size, size, int(cost), int(least))


@settings(max_examples=300)
@given(requests("shared"))
def test_wavefronts_are_as_counted_and_serve_each_lane_once(access):
    wavefronts = wavefronts_of(access)
    unit = max(access.size, 4)
    assert len(wavefronts) == access.cost
    served = [(lane, at) for wavefront in wavefronts for at, lanes in wavefront.items() for lane in lanes]
    assert sorted(served) == [(lane, at // unit * unit) for lane, at in enumerate(access.addresses) if at >= 0]
    for wavefront in wavefronts:
        banks = [(address + at) // 4 % 32 for address in wavefront for at in range(0, unit, 4)]
        assert len(banks) == len(set(banks))


@given(requests("global"))
def test_each_arrow_ends_on_its_lanes_bytes(access):
    panel = memory_panel(access, "0")
    sectors = {int(box.tip.split()[-1]): box for box in panel.boxes if box.tip.startswith("the sector")}
    assert len(sectors) == access.cost
    for arrow, address in zip(panel.lines, [at for at in access.addresses if at >= 0], strict=True):
        box = sectors[address // 32 * 32]
        assert arrow.x2 == pytest.approx(box.x + box.width / 2)
        (used,) = (b for b in panel.boxes if b.tip.startswith(f"element {address // access.size}:"))
        assert used.x == box.x
        assert [(used.y - box.y) / box.height * 32, used.height / box.height * 32] == pytest.approx(
            [address % 32, access.size]
        )
    assert sum(box.mark == "cross" for box in panel.boxes) == access.addresses.count(-1)
    assert all(0 < box.width <= panel.width - box.x and box.y + box.height <= panel.height for box in panel.boxes)


@pytest.mark.nvrtc
@pytest.mark.parametrize(
    ("arguments", "cost", "explanation"),
    [
        (["a[t]"], "4 sectors, the least possible", "is coalesced"),
        (["a[t + 1]"], "5 sectors, where 4 would do", "partway into a sector"),
        (["a[8 * t]"], "32 sectors, where 4 would do", "128 of the 1,024 bytes"),
        (["a[8 * t]", "float", 12], "12 sectors, where 2 would do", "takes no part"),
        (["a[7]"], "1 sector, the least possible", "every lane reads element 7"),
        (["s[32 * t]"], "32 wavefronts, where 1 would do", "must queue"),
        (["s[33 * t]"], "1 wavefront, the least possible", "no bank conflict"),
        (["s[t / 16]"], "1 wavefront, the least possible", "a broadcast"),
        (["s[t]", "double"], "2 wavefronts, the least possible", "16 at a time"),
        (["s[t / 2]", "double"], "1 wavefront, the least possible", "a broadcast"),
        (["s[2 * t]", "float4"], "8 wavefronts, where 4 would do", "8 at a time"),
    ],
)
def test_textbook_patterns(arguments, cost, explanation):
    figure = kv.plot_memory(gather(*arguments), line=6, op="load")
    assert title(figure).endswith(cost)
    assert explanation in words(figure)


@pytest.mark.nvrtc
def test_the_default_is_the_most_wasteful_request():
    figure = kv.plot_memory(gather("s[2 * t]", "float4").simulate())  # its global requests take 16 sectors
    assert title(figure) == "Load of s in shared memory: 8 wavefronts, where 4 would do"
    assert "line 6 b[t] = READ;  // $x^$ is not mathematics" in words(figure)
    assert figure._repr_png_()[0].startswith(b"\x89PNG")


def test_a_schedule_and_a_chosen_block():
    assert title(kv.plot_memory(transpose())) == "Load of X in global memory: 32 sectors, where 4 would do"
    edge = kv.plot_memory(transpose().build().simulate(blocks=[(2, 1)]), buffer="X")
    assert title(edge).endswith("6 sectors, where 1 would do")
    assert "block (2, 1)" in words(edge)


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"buffer": "Y"}, "buffer='Y'.* T, X"),
        ({"buffer": "X", "op": "store"}, "buffer='X' and op='store'.*: load"),
        ({"line": 1}, r"line=1\. The lines to choose from are: \d+"),
        ({"line": "3"}, "line must be an integer"),
    ],
)
def test_a_choice_with_no_request_lists_the_choices(choice, message):
    with pytest.raises(kv.ArgumentError, match=message):
        kv.plot_memory(transpose(), **choice)


@pytest.mark.nvrtc
def test_a_kernel_with_no_requests():
    assert "neither global nor shared" in words(kv.plot_memory(kv.from_cuda("__global__ void f() {}", grid=1, block=1)))


@pytest.mark.parametrize(("buffer", "op"), [("A", "load"), ("C", "store")])
def test_a_block_too_long_to_run_shows_what_a_short_one_does(buffer, op):
    long, short = (kv.examples.matmul("naive", 64, 64, depth) for depth in (2**24, 64))
    assert title(kv.plot_memory(long, buffer=buffer, op=op)) == title(kv.plot_memory(short, buffer=buffer, op=op))
    assert "does not shuffle" in words(kv.plot_shuffle(long))
