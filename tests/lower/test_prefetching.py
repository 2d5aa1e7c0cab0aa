"""Shared copies that are loaded an iteration early, or that alternate between two buffers."""

import re

import pytest
from kernels_under_test import assert_gives, matmul, on_threads, tiled_matmul, whole_numbers, with_shared_tiles

import kernelviz as kv
from kernelviz.cuda.compile.nvrtc import compile_cuda

BOTH = {"prefetch": True, "double_buffer": True}
EACH = pytest.mark.parametrize("options", [{"prefetch": True}, {"double_buffer": True}, BOTH], ids="+".join)


def tiled(m, n, depth, **options):
    return with_shared_tiles(tiled_matmul(m, n, depth, threads=4, each=2, step=4), **options)


@EACH
@pytest.mark.parametrize("vector", [1, 4])
@pytest.mark.parametrize("shape", [(8, 8, 16), (11, 9, 10), (8, 12, 3)], ids=["whole", "ragged", "one iteration"])
def test_the_product_is_right(options, vector, shape):
    m, n, depth = shape
    a, b = whole_numbers(m, depth), whole_numbers(depth, n, seed=1)
    assert_gives(tiled(*shape, vector=vector, **options).build(), a @ b, a, b)


@EACH
def test_a_symbolic_number_of_iterations(options):
    kernel = tiled(8, 8, kv.size("depth"), **options).build()
    for depth in (1, 9):
        a, b = whole_numbers(8, depth), whole_numbers(depth, 8, seed=1)
        assert_gives(kernel, a @ b, a, b)


@EACH
def test_an_odd_number_of_iterations_inside_another_loop(options):
    """The last iteration of one row and the first of the next use the same half."""
    a, b = whole_numbers(3, 12), whole_numbers(12, 8, seed=1)
    schedule = with_shared_tiles(matmul(3, 8, 12).bind("j", "threadIdx.x").split("k", 4), **options)
    assert_gives(schedule.build(), a @ b, a, b)


def test_only_a_double_buffer_saves_the_second_barrier():
    def barriers(schedule):
        return schedule.build().source.count("__syncthreads")

    assert [barriers(tiled(8, 8, 16, **options)) for options in ({}, {"prefetch": True}, BOTH)] == [2, 2, 1]
    only_a = tiled_matmul(8, 8, 16, 4, 2, 4).cache_read("A", "shared", at="k_0", **BOTH)
    assert barriers(only_a.cache_read("B", "shared", at="k_0")) == 2
    assert "float A_shared[64];" in only_a.build().source


def test_the_next_tile_is_loaded_before_this_one_is_used_and_none_twice():
    plain, early = (tiled(8, 8, 16, prefetch=prefetch).build() for prefetch in (False, True))
    assert re.search(r"if \(k_0 \+ 1 < 4\) \{.*A_next\[\w+\] = A\[.*\+= A_shared", early.source, re.S)
    before, after = (kernel.simulate().counters.groupby(["buffer", "op"]).requests.sum() for kernel in (plain, early))
    assert before.equals(after)


@pytest.mark.nvrtc
def test_a_prefetch_is_not_a_load_that_the_compiler_may_move_past_a_barrier():
    plain, early = (compile_cuda(tiled(8, 8, 16, prefetch=p).build().source, "compute_90").ptx for p in (False, True))
    assert "ld.global.nc" in plain and "ld.global.nc" not in early


def test_a_double_buffer_unrolls_its_loop_twice_unless_told_otherwise():
    schedule = tiled_matmul(8, 8, 16, 4, 2, 4)
    for own, count in ((schedule, 2), (schedule.unroll("k_0", 1), 1)):
        assert f"#pragma unroll {count}\n  for (int k_0 " in with_shared_tiles(own, **BOTH).build().source


def test_with_one_iteration_the_cuda_says_so():
    assert "// This copy is fetched only once" in tiled(8, 8, 4, **BOTH).build().source


def test_the_options_survive_export_and_show_in_the_outline():
    schedule, scope = tiled(8, 8, 16, **BOTH), {}
    exec(schedule.to_python(), scope)
    assert scope["schedule"].build().source == schedule.build().source
    assert "a shared copy, prefetched, double-buffered" in repr(schedule)


def test_refusals():
    with pytest.raises(kv.ScheduleError, match="for a shared copy, not a local one"):
        tiled_matmul(8, 8, 16).cache_read("A", "local", at="k_0", prefetch=True)
    with pytest.raises(kv.ScheduleError, match="double_buffer= is True or False, not 2"):
        tiled(8, 8, 16, double_buffer=2)
    X, k = kv.placeholder(32, name="X"), kv.reduce_axis(32)
    twice = on_threads(kv.compute(8, lambda i: kv.sum(X[k] * i, axis=k), name="Y"), 8).split("k", 8)
    twice = twice.cache_read(X, "shared", at="i_0").cache_read(X, "shared", at="k_0", prefetch=True)
    with pytest.raises(kv.ScheduleError, match="filled from X_shared, which is not in global memory"):
        twice.build()
