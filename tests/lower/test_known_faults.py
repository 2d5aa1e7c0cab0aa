"""Faults that other kernel tools have shipped, each with its own small case.

The other kinds are tested beside their subject:

- simulator/test_findings.py: a missing barrier, a divergent barrier, a wrong mask
- compiler/test_cross_thread.py: absent lanes, the masks of groups within a warp
- compiler/test_describing.py: floor division, literals, the identity of a maximum
- compiler/test_printed_cuda.py: 64-bit indices, reserved names
- expert/test_warp_memory.py: a shuffle under a guard
- expert/test_caches.py: too much shared memory
- expert/test_vectors.py: a misaligned vector
- sources/test_foreign_arguments.py, gpu/: a scalar passed as a double, strides on a GPU
- views/test_explorer.py: a callback that raises
"""

import numpy as np
import pytest
from kernels_under_test import assert_gives, matmul, on_threads, tiled_matmul, whole_numbers, with_shared_tiles

import kernelviz as kv


def total(n):
    A, k = kv.placeholder(n, name="A"), kv.reduce_axis(n)
    return kv.Schedule(kv.compute((), lambda: kv.sum(A[k], axis=k), name="S"))


def copy(*shape):
    A = kv.placeholder(shape, name="A")
    return kv.compute(shape, (lambda i: A[i], lambda i, j: A[i, j], lambda i, j, z: A[i, j, z])[len(shape) - 1], "B")


def test_threads_past_the_last_row_still_fetch_and_reach_each_barrier():
    a, b = whole_numbers(100, 64), whole_numbers(64, 64, seed=1)
    assert_gives(with_shared_tiles(tiled_matmul(100, 64, 64, each=1)).build(), a @ b, a, b)


def test_a_ragged_split_of_an_inner_loop_adds_each_point_once():
    assert_gives(total(50).split("k", 12).split("k_1", 5).build(), 1275, np.arange(1, 51, dtype=np.float32))


@pytest.mark.nvrtc
def test_four_rows_through_one_shared_buffer_race_without_either_barrier():
    schedule = matmul(4, 1, 64).bind("k", "threadIdx.x")
    kernel, a, b = schedule.build(), whole_numbers(4, 64), whole_numbers(64, 1)
    assert_gives(kernel, a @ b, a, b)
    first, second, third = kernel.source.split("__syncthreads();")
    for text in (f"{first}{second}__syncthreads();{third}", f"{first}__syncthreads();{second}{third}"):
        trace = kv.from_cuda(text).simulate(a, b, np.zeros((4, 1), np.float32), strict=False)
        assert "race" in {finding.kind for finding in trace.findings}


def test_a_fetch_on_16_threads_inside_32_names_both_loops():
    schedule = on_threads(copy(64), 32).cache_read("A", "shared", at="i_0").split("A_shared.fetch", 16)
    with pytest.raises(kv.ScheduleError, match=r"32 from loop 'i_1' and 16 from loop 'A_shared.fetch_1'"):
        schedule.bind("A_shared.fetch_1", "threadIdx.x").build()


def test_both_loops_of_a_copy_on_one_axis():
    with pytest.raises(kv.ScheduleError, match="only the diagonal"):
        kv.Schedule(copy(16, 16)).bind("i", "threadIdx.x").bind("j", "threadIdx.x")


def test_a_sum_over_blocks_points_to_rfactor():
    with pytest.raises(kv.ScheduleError, match=r"rfactor\('k_0'\)"):
        total(4096).split("k", 256).bind("k_0", "blockIdx.x")


def test_a_grid_that_is_too_deep_points_to_x():
    def build(depth):
        schedule = kv.Schedule(copy(8, 1, depth))
        return schedule.bind("i", "blockIdx.x").bind("j", "blockIdx.y").bind("z", "blockIdx.z").build()

    assert build(65_535).grid == (8, 1, 65_535)
    with pytest.raises(kv.LaunchError, match=r"'z' on blockIdx\.x"):
        build(150_000)


def test_a_transposed_view_is_read_as_the_user_sees_it():
    view = np.arange(12, dtype=np.float32).reshape(4, 3).T
    assert_gives(kv.Schedule(copy(3, 4)).bind("j", "threadIdx.x").build(), view, view)
