"""Clusters and the grid barrier in CUDA source, on the PTX engine."""

import functools

import numpy as np
import pytest

import kernelviz as kv

pytestmark = pytest.mark.nvrtc

# One source and one compilation for many cases, since cooperative groups take a second to compile.
GRID = """
#include <cooperative_groups.h>
namespace cg = cooperative_groups;
__device__ void meet(cg::grid_group& everyone) { everyone.sync(); }
__global__ void rotate(int* data, int* spare, int rounds, int fault) {
  cg::grid_group grid = cg::this_grid();
  const int i = grid.thread_rank(), n = grid.size();
  if (fault == 1 && blockIdx.x == 2) return;
  if (fault == 2 && threadIdx.x == 5) return;
  for (int step = 0; step < rounds; ++step) {
    spare[i] = data[i] + 1;
    if (fault != 3 && (fault != 4 || blockIdx.x != 1) && (fault != 5 || threadIdx.x < 32)) meet(grid);
    data[i] = spare[(i + blockDim.x) % n];
    if (fault != 6) grid.barrier_wait(grid.barrier_arrive());
  }
}
"""
CLUSTER = """
__device__ void meet() { __cluster_barrier_arrive(); __cluster_barrier_wait(); }
__global__ void __cluster_dims__(2, 2, 1) swap(int* spare, int* out, int fault) {
  const int x = blockIdx.x, y = blockIdx.y, t = threadIdx.x;
  if (fault == 1 && t >= 40) return;
  spare[(y * gridDim.x + x) * 64 + t] = 100 * (y * gridDim.x + x) + t;
  if (fault == 2) {
    __cluster_barrier_arrive_relaxed();
    __cluster_barrier_wait();
  } else if (fault == 3) {
    __cluster_barrier_arrive();
    spare[(y * gridDim.x + x) * 64 + t] = x;
    __cluster_barrier_wait();
  } else if (fault != 4 && (fault != 5 || x != 1) && (fault != 6 || t < 32)) {
    meet();
  }
  out[(y * gridDim.x + x) * 64 + t] = spare[((y ^ 1) * gridDim.x + (x ^ (fault == 7 ? 2 : 1))) * 64 + t];
}
"""
DISTRIBUTED = """
__device__ void meet() { __cluster_barrier_arrive(); __cluster_barrier_wait(); }
__global__ void __cluster_dims__(2, 2, 1) share(int* out, int* counts, int fault) {
  __shared__ int tile[64], count;
  const int rank = __clusterRelativeBlockRank(), t = threadIdx.x, block = blockIdx.y * gridDim.x + blockIdx.x;
  if (fault != 1 || rank != 2) tile[t] = 100 * block + t;
  if (t == 0) count = 0;
  if (fault != 2) meet(); else __syncthreads();
  int* next = (int*)__cluster_map_shared_rank(tile, (rank + 1) % (fault == 3 ? 5 : 4));
  out[block * 64 + t] = next[63 - t + (fault == 4)];
  if (fault == 5) tile[t] = 0;
  atomicAdd((int*)__cluster_map_shared_rank(&count, t % 3), 1);
  if (fault == 6) return;
  meet();
  if (t == 0) counts[block] = count;
}
"""


@functools.cache
def kernel_of(source, grid):
    return kv.from_cuda(source, grid=grid, block=64)


def zeros(size):
    return np.zeros(size, np.int32)


def findings_of(kernel, *args):
    return kernel.simulate(*args, strict=False).findings


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("blocks", [4, 70])  # the second is more than a first batch holds
def test_a_grid_barrier_hands_values_between_blocks(blocks, optimize):
    kernel, data = kernel_of(GRID, blocks), np.arange(blocks * 64, dtype=np.int32)
    trace = kernel.simulate(data.copy(), zeros(data.size), 3, 0, optimize=optimize)
    np.testing.assert_array_equal(trace.arrays["data"], np.roll(data, -3 * 64) + 3)
    assert kernel.launches[0].cooperative
    assert set(trace.counters.buffer) == {"data", "spare"}


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        (1, "divergent-barrier", "grid barrier, but thread 0 of block 2 does not reach it"),
        (2, "divergent-barrier", "thread 5 of block 0 does not reach it. Every thread of the grid must, so none may"),
        (3, "race", "except at the grid barrier"),
        (4, "divergent-barrier", "grid barrier, but thread 0 of block 1"),
        (5, "divergent-barrier", "thread 32"),
        (6, "race", "spare"),
    ],
)
def test_a_grid_barrier_that_is_missed_is_a_finding(fault, kind, words):
    found = findings_of(kernel_of(GRID, 4), np.arange(256, dtype=np.int32), zeros(256), 2, fault)
    assert any(finding.kind == kind and words in finding.message for finding in found), found


def test_choosing_a_block_of_a_cooperative_launch_runs_them_all():
    data = np.arange(256, dtype=np.int32)
    trace = kernel_of(GRID, 4).simulate(data.copy(), zeros(256), 1, 0, blocks=[2])
    assert "4 of 4 blocks" in repr(trace)
    np.testing.assert_array_equal(trace.arrays["data"], np.roll(data, -64) + 1)


def swapped(width, height):
    y, x, t = np.indices((height, width, 64))
    return (100 * ((y ^ 1) * width + (x ^ 1)) + t).ravel()


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("grid", [(4, 2), (22, 6)])
def test_a_cluster_barrier_hands_values_within_a_cluster(grid, optimize):
    size = grid[0] * grid[1] * 64
    trace = kernel_of(CLUSTER, grid).simulate(zeros(size), zeros(size), 0, optimize=optimize)
    np.testing.assert_array_equal(trace.arrays["out"], swapped(*grid))


def test_choosing_a_block_runs_its_cluster():
    trace = kernel_of(CLUSTER, (4, 2)).simulate(zeros(512), zeros(512), 0, blocks=[(3, 1)])
    assert "4 of 8 blocks" in repr(trace)
    expected = swapped(4, 2).reshape(2, 4, 64) * (np.arange(4) >= 2)[:, None]
    np.testing.assert_array_equal(trace.arrays["out"], expected.ravel())


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        (2, "race", "put a cluster barrier between them"),
        (3, "race", "put a cluster barrier between them"),
        (4, "race", "put a cluster barrier between them"),
        (5, "divergent-barrier", "cluster barrier, but thread 0 of block (1, 0) does not reach it"),
        (6, "divergent-barrier", "cluster barrier, but thread 32 of block (0, 0) does not reach it"),
        (7, "race", "Blocks cannot wait for each other"),
    ],
)
def test_what_a_cluster_barrier_does_not_order_is_a_finding(fault, kind, words):
    found = findings_of(kernel_of(CLUSTER, (4, 2)), zeros(512), zeros(512), fault)
    assert any(finding.kind == kind and words in finding.message for finding in found), found


def test_a_cluster_barrier_lets_off_threads_that_returned():
    assert not findings_of(kernel_of(CLUSTER, (4, 2)), zeros(512), zeros(512), 1)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("blocks", [None, [7, 1]])
def test_a_block_reaches_its_neighbours_shared_memory(optimize, blocks):
    trace = kernel_of(DISTRIBUTED, (4, 2)).simulate(zeros(512), zeros(8), 0, optimize=optimize, blocks=blocks)
    following = np.array([1, 4, 3, 6, 5, 0, 7, 2])
    np.testing.assert_array_equal(trace.arrays["out"], (100 * following[:, None] + np.arange(64)[::-1]).ravel())
    np.testing.assert_array_equal(trace.arrays["counts"], [88, 84, 88, 84, 84, 0, 84, 0])


@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        (1, "uninitialized", "tile"),
        (2, "race", "may not have started yet"),
        (2, "race", "put a cluster barrier between them"),
        (3, "out-of-bounds", "the cluster has 4 blocks"),
        (4, "out-of-bounds", "tile[64]"),
        (5, "race", "put a cluster barrier between them"),
        (6, "race", "may have exited by then"),
    ],
)
def test_faults_in_distributed_shared_memory(fault, kind, words):
    found = findings_of(kernel_of(DISTRIBUTED, (4, 2)), zeros(512), zeros(8), fault)
    assert any(finding.kind == kind and words in finding.message for finding in found), found


@pytest.mark.parametrize("optimize", [False, True])
def test_the_special_registers_of_a_cluster(optimize):
    source = """
    __device__ int packed(dim3 d) { return d.x + 10 * d.y + 100 * d.z; }
    __global__ void __cluster_dims__(2, 1, 3) places(int* out) {
      out += 7 * ((blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x);
      out[0] = packed(__clusterIdx()), out[1] = packed(__clusterRelativeBlockIdx());
      out[2] = packed(__clusterDim()), out[3] = packed(__clusterGridDimInClusters());
      out[4] = __clusterRelativeBlockRank(), out[5] = __clusterSizeInBlocks(), out[6] = __clusterDimIsSpecified();
    }"""
    out = kv.from_cuda(source, grid=(4, 3, 6), block=1).simulate(zeros(72 * 7), optimize=optimize).arrays["out"]
    expected = [
        [x // 2 + 10 * y + 100 * (z // 3), x % 2 + 100 * (z % 3), 312, 232, x % 2 + 2 * (z % 3), 6, 1]
        for z, y, x in np.ndindex(6, 3, 4)
    ]
    np.testing.assert_array_equal(out.reshape(72, 7), expected)
