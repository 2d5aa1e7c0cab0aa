import re

import numpy as np
import pytest
from kernels_under_test import (
    assert_gives,
    matmul,
    on_threads,
    per_request,
    tiled_matmul,
    whole_numbers,
    with_shared_tiles,
)

import kernelviz as kv


@pytest.mark.parametrize("shape", [(64, 64, 16), (100, 64, 64), (70, 33, 21), (1, 1, 1)])
@pytest.mark.parametrize("options", [{}, {"vector": 4}, {"pad": 1, "order": (1, 0)}], ids=str)
def test_shared_tiles_are_right_at_any_size(shape, options):
    m, n, depth = shape
    a, b = whole_numbers(m, depth), whole_numbers(depth, n, seed=1)
    schedule = with_shared_tiles(tiled_matmul(*shape), **options).cache_write("C", "local", at="j_1")
    assert_gives(schedule.build(), a @ b, a, b)


def test_no_guard_encloses_a_barrier():
    source = with_shared_tiles(tiled_matmul(100, 64, 64, each=1)).build().source
    assert re.findall(r"^( *)__syncthreads", source, re.M) == ["    ", "    "]  # directly inside the k_0 loop


@pytest.mark.nvrtc
@pytest.mark.parametrize(
    "schedule",
    [
        with_shared_tiles(tiled_matmul(32, 32, 16, each=2)),
        kv.examples.transpose("padded", 64, 64),
        kv.examples.softmax(2, 300),
        kv.examples.convolution(16, 40),
    ],
    ids=["matmul", "transpose", "softmax", "convolution"],
)
def test_every_barrier_is_needed(schedule, tmp_path):
    kernel = schedule.build()
    kernel.save(tmp_path / "kernel.cu")
    parts = (tmp_path / "kernel.cu").read_text().split("__syncthreads();")
    assert len(parts) > 1
    for gap in range(1, len(parts)):
        without = "__syncthreads();".join(parts[:gap]) + "__syncthreads();".join(parts[gap:])
        assert "race" in {finding.kind for finding in kv.from_cuda(without).simulate(strict=False).findings}


def test_a_thread_that_reads_only_its_own_copy_needs_no_barrier():
    A = kv.placeholder(1000, name="A")
    kernel = on_threads(kv.compute(1000, lambda i: A[i] + 1, name="B"), 128).cache_read(A, "shared", at="i_0").build()
    assert "__shared__" in kernel.source and "__syncthreads" not in kernel.source
    assert_gives(kernel, np.arange(1000) + 1, np.arange(1000, dtype=np.float32))


def test_a_stencil_fetches_its_halo_once():
    A = kv.placeholder(258, name="A")
    B = kv.compute(256, lambda i: A[i] + A[i + 1] + A[i + 2], name="B")
    kernel, a = on_threads(B, 128).cache_read("A", "shared", at="i_0").build(), whole_numbers(258)
    assert "A_shared[130]" in kernel.source
    assert_gives(kernel, a[:-2] + a[1:-1] + a[2:], a)


def test_a_strided_thread_tile_keeps_only_its_own_elements():
    schedule = (
        matmul(64, 64, 8)
        .split("i", [4, 16])
        .split("j", [4, 16])
        .reorder("i_1", "j_1", "k", "i_0", "j_0")
        .bind("i_1", "threadIdx.y")
        .bind("j_1", "threadIdx.x")
        .cache_read("A", "local", at="k")
        .cache_write("C", "local", at="j_1")
    )
    kernel, a, b = schedule.build(), whole_numbers(64, 8), whole_numbers(8, 64, seed=1)
    assert "float A_local[4];" in kernel.source and "float C_local[16];" in kernel.source
    assert_gives(kernel, a @ b, a, b)


def test_a_copy_under_a_fused_loop_is_no_larger_than_the_block():
    A = kv.placeholder((300, 1000), name="A")
    schedule = kv.Schedule(kv.compute(A.shape, lambda i, j: A[i, j] * 2, name="B")).fuse("i", "j").split("i_j", 256)
    kernel = (
        schedule.bind("i_j_0", "blockIdx.x").bind("i_j_1", "threadIdx.x").cache_read("A", "shared", at="i_j_0").build()
    )
    assert "A_shared[256]" in kernel.source
    assert_gives(kernel, 2 * whole_numbers(300, 1000), whole_numbers(300, 1000))


def test_cache_write_takes_the_accumulator_out_of_global_memory():
    def stores(schedule):
        counters = schedule.build().simulate().counters
        return counters[(counters.buffer == "C") & (counters.op == "store")].requests.sum()

    plain = tiled_matmul(64, 64, 16)
    assert (stores(plain), stores(plain.cache_write("C", "local", at="j_1"))) == (17 * 64 * 64 // 32, 64 * 64 // 32)


def test_what_follows_a_reduction_does_not_read_a_copy_from_inside_it():
    A, k = kv.placeholder((6, 8), name="A"), kv.reduce_axis(8)
    S = kv.compute(6, lambda i: kv.sum(A[i, k], axis=k) * A[i, 0], name="S")
    schedule, a = kv.Schedule(S).split("i", 3).split("k", 4), whole_numbers(6, 8)
    assert_gives(schedule.cache_read("A", "local", at="k_0").build(), a.sum(1) * a[:, 0], a)
    assert_gives(
        schedule.cache_write("S", "local", at="i_0").cache_read("A", "shared", at="i_1").build(), a.sum(1) * a[:, 0], a
    )


def cooperative_copy(fetch_threads):
    A = kv.placeholder((4, 512), name="A")
    B = kv.compute((4, 128), lambda i, j: A[i, 4 * j] + A[i, 511 - j], name="B")
    schedule = kv.Schedule(B).bind("i", "blockIdx.x").bind("j", "threadIdx.x").cache_read("A", "shared", at="j")
    return schedule.split("A_shared.fetch", fetch_threads).bind("A_shared.fetch_1", "threadIdx.x")


def test_a_cooperative_fetch_counts_its_threads_once():
    kernel, a = cooperative_copy(128).require_threads(128, 128).build(), whole_numbers(4, 512)
    assert kernel.block == (128, 1, 1) and "__launch_bounds__(128)" in kernel.source
    assert kernel.source.count("[thread_extent] threadIdx.x") == 1
    assert any("128 threads in 4 warps" in text.get_text() for ax in kv.plot_grid(kernel).axes for text in ax.texts)
    assert_gives(kernel, a[:, ::4] + a[:, :-129:-1], a)


def test_two_extents_for_one_axis_name_both_loops():
    with pytest.raises(kv.ScheduleError, match=r"128 from loop 'j' and 16 from loop 'A_shared.fetch_1'"):
        cooperative_copy(16).build()


@pytest.mark.parametrize(("low", "high"), [(129, 1024), (1, 127)])
def test_a_required_range_of_threads_is_enforced(low, high):
    with pytest.raises(kv.LaunchError, match=f"128 threads .* requires {low} to {high}"):
        cooperative_copy(128).require_threads(low, high).build()


def test_a_fetch_bound_to_some_axes_is_done_by_one_thread_along_the_others():
    schedule = with_shared_tiles(tiled_matmul(20, 20, 8, threads=4, each=2))
    kernel = schedule.split("A_shared.fetch", 4).bind("A_shared.fetch_1", "threadIdx.x").build()
    a, b = whole_numbers(20, 8), whole_numbers(8, 20, seed=1)
    assert "threadIdx.y == 0" in kernel.source
    assert_gives(kernel, a @ b, a, b)


def test_past_48_kib_shared_memory_is_dynamic_where_the_device_allows():
    schedule = with_shared_tiles(tiled_matmul(128, 128, 64, each=8, step=64)).cache_write("C", "local", at="j_1")
    with pytest.raises(kv.LaunchError, match="65,536 bytes .*A_shared: 32,768, B_shared: 32,768.* device="):
        schedule.build()
    kernel, a, b = schedule.build("H100"), whole_numbers(128, 64), whole_numbers(64, 128, seed=1)
    assert kernel.launches[0].shared_bytes == 65_536 and "extern __shared__" in kernel.source
    assert_gives(kernel, a @ b, a, b)


def test_a_transposed_layout_changes_the_banks_and_not_the_values():
    def wavefronts(**options):
        schedule = kv.examples.transpose("naive", 32, 32).cache_read("A", "shared", at="j_0", **options)
        counters = schedule.build().simulate().counters
        return [per_request(counters, "A_shared", op, "wavefronts") for op in ("store", "load")]

    assert (wavefronts(), wavefronts(order=(1, 0)), wavefronts(order=(1, 0), pad=1)) == ([1, 32], [32, 1], [1, 1])


def test_steps_with_options_survive_to_python():
    schedule = with_shared_tiles(tiled_matmul(70, 33, 21), pad=np.int64(4), vector=4, order=[1, 0])
    schedule = schedule.cache_write("C", "LOCAL", at="j_1").vectorize("j_2").require_threads(32, 256)
    namespace = {}
    exec(schedule.to_python(), namespace)
    assert namespace["schedule"].build().source == schedule.build().source
    assert {"A_shared.fetch", "B_shared.fetch"} < set(schedule.loops)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda s: s.cache_read("a", "shared", at="k_0"), "Unknown tensor 'a'. Did you mean 'A'"),
        (lambda s: s.cache_read("A", "share", at="k_0"), "Did you mean 'shared'"),
        (lambda s: s.cache_read("C", "shared", at="k_0"), "Nothing under loop 'k_0' reads C"),
        (lambda s: s.cache_read("A", "shared", at="k_0", vector=3), "1, 2, 4, 8 or 16, not 3"),
        (lambda s: s.cache_read("A", "shared", at="k_0", pad=-1), "at least 0"),
        (lambda s: s.cache_read("A", "shared", at="k_0", order=(0, 0)), "each dimension of A once"),
        (lambda s: s.cache_read("A", "local", at="k_0", pad=1), "A local copy has none"),
        (lambda s: s.cache_read("A", "local", at="k_0").cache_read("A", "shared", at="k_1"), "one thread's registers"),
        (lambda s: s.cache_read("A", "local", at="k_0").bind("A_local.fetch", "threadIdx.z"), "its own part"),
        (lambda s: with_shared_tiles(s).bind("A_shared.fetch", "blockIdx.z"), "inside one block"),
        (lambda s: with_shared_tiles(s).split("k_0", 2), "A_shared is attached to it"),
        (lambda s: with_shared_tiles(s, vector=4).split("A_shared.fetch", 2), "already scheduled by vector="),
        (lambda s: s.cache_read(kv.placeholder(3, name="A"), "shared", at="k_0"), "not part of this algorithm"),
        (lambda s: s.cache_write("C", "shared", at="j_1"), 'its scope is "local"'),
        (lambda s: s.cache_write("A", "local", at="j_1"), "A is an input"),
        (lambda s: s.cache_write("C", "local", at="k_1").build(), "before reduce loop 'k_0' is done"),
        (lambda s: with_shared_tiles(s).split("A_shared.fetch", [2, 2]).build(), "cover 4 of the 512 iterations"),
        (lambda s: s.require_threads(64, 32), "the least and then the most"),
    ],
)
def test_refusals(step, message):
    with pytest.raises(kv.ScheduleError, match=message):
        step(tiled_matmul(64, 64, 16))


@pytest.mark.parametrize(("factors", "on_x", "barriers"), [([None, 32, 2], 1, 0), ([None, 2, 32], 2, 1)])
def test_a_fetch_bound_by_hand_has_a_barrier_only_if_elements_change_threads(factors, on_x, barriers):
    A, a = kv.placeholder(100, name="A"), whole_numbers(100)
    schedule = kv.Schedule(kv.compute(100, lambda i: A[i] + 1, name="B")).split("i", [None, 32, 2])
    schedule = schedule.bind("i_0", "blockIdx.x").bind("i_1", "threadIdx.x").cache_read(A, "shared", at="i_0")
    kernel = schedule.split("A_shared.fetch", factors).bind(f"A_shared.fetch_{on_x}", "threadIdx.x").build()
    assert kernel.source.count("__syncthreads") == barriers
    assert_gives(kernel, a + 1, a)


def test_two_levels_at_one_loop_can_be_asked_for_in_either_order():
    schedule = tiled_matmul(20, 20, 12, threads=4, each=2)
    local_first = schedule.cache_read("A", "local", at="k_0").cache_read("A", "shared", at="k_0")
    shared_first = schedule.cache_read("A", "shared", at="k_0").cache_read("A", "local", at="k_0")
    assert local_first.build().source == shared_first.build().source


@pytest.mark.parametrize("shape", [(64, 64, 32), (70, 67, 19)])
def test_a_fetch_split_bound_and_vectorized_by_hand(shape):
    schedule = with_shared_tiles(tiled_matmul(*shape, step=16)).cache_write("C", "local", at="j_1")
    for fetch in ("A_shared.fetch", "B_shared.fetch"):
        schedule = schedule.split(fetch, [None, 16, 16, 4]).vectorize(f"{fetch}_3")
        schedule = schedule.bind(f"{fetch}_1", "threadIdx.y").bind(f"{fetch}_2", "threadIdx.x")
    kernel, a, b = schedule.build(), whole_numbers(*shape[::2]), whole_numbers(shape[2], shape[1], seed=1)
    assert "*(float4*)&A_shared[" in kernel.source and kernel.block == (16, 16, 1)
    assert_gives(kernel, a @ b, a, b)
