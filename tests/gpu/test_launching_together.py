"""Cooperative and clustered launches through CuPy."""

import numpy as np
import pytest

import kernelviz as kv
from kernelviz.gpu.device import current_gpu, multiprocessors
from kernelviz.hardware.devices import DEVICES

COOPERATIVE = """
#include <cooperative_groups.h>
__device__ int step;
__global__ void prepare(int blocks) {
  // [thread_extent] blockIdx.x = 200
  step = 7;
}
__global__ void hand_on(int* spare, int* out, int blocks) {
  // [thread_extent] blockIdx.x = blocks
  // [thread_extent] threadIdx.x = 1024
  if (threadIdx.x == 0) spare[blockIdx.x] = step * blockIdx.x;
  cooperative_groups::this_grid().sync();
  if (threadIdx.x == 1) out[blockIdx.x] = spare[(blockIdx.x + 1) % blocks];
}
"""
CLUSTERED = """
__global__ void __cluster_dims__(2, 2) ranks(int* out) {
  __shared__ int own;
  own = 10 * __clusterIdx().x + __clusterRelativeBlockRank();
  __cluster_barrier_arrive(), __cluster_barrier_wait();
  out[blockIdx.y * gridDim.x + blockIdx.x] = *(int*)__cluster_map_shared_rank(&own, __clusterRelativeBlockRank() ^ 1);
  __cluster_barrier_arrive(), __cluster_barrier_wait();
}
"""


def arguments(blocks):
    return {"spare": np.zeros(blocks, np.int32), "out": np.zeros(blocks, np.int32), "blocks": blocks}


def test_only_the_launch_with_a_grid_barrier_is_cooperative(cupy):
    blocks = multiprocessors(current_gpu())
    kernel, given = kv.from_cuda(COOPERATIVE), arguments(blocks)
    assert [launch.cooperative for launch in kernel.launches] == [False, True]
    kernel.run(args=given)
    np.testing.assert_array_equal(given["out"], 7 * np.roll(np.arange(blocks), -1))
    assert kernel.time(args=given, warmup=0, repeat=1, graph=False).median_ms > 0


def test_a_grid_that_the_card_cannot_hold_is_refused_and_not_shrunk(cupy):
    given = arguments(2 * multiprocessors(current_gpu()) + 1)
    with pytest.raises(kv.LaunchError, match=f"all its {given['blocks']} blocks must be resident at once"):
        kv.from_cuda(COOPERATIVE).run(args=given)
    assert not given["out"].any()


def test_a_cluster_runs_where_the_card_has_them(cupy):
    kernel, out = kv.from_cuda(CLUSTERED, grid=(4, 2), block=1), np.zeros(8, np.int32)
    if int(current_gpu().arch.removeprefix("sm_")) < 90:
        with pytest.raises(kv.LaunchError, match=r"cluster, which needs compute capability 9\.0, but this GPU"):
            kernel.run(out)
        if not hasattr(cupy, "capability"):
            return
        cupy.capability = 90
    np.testing.assert_array_equal(kernel.run(out), [1, 0, 11, 10, 3, 2, 13, 12])


@pytest.mark.gpu
def test_no_card_has_more_multiprocessors_than_the_table_allows_its_capability():
    gpu = current_gpu()
    if gpu.arch not in DEVICES:
        pytest.skip(f"the table has no {gpu.arch}")
    assert multiprocessors(gpu) <= DEVICES[gpu.arch].multiprocessors
