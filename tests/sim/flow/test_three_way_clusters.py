"""Scripts with clusters and grid barriers: NumPy = IR = PTX, and the same findings from both engines."""

import functools
import math
import os

import numpy as np
import pytest

import kernelviz as kv

pytestmark = pytest.mark.nvrtc

EXAMPLES = int(os.environ.get("KERNELVIZ_CLUSTER_EXAMPLES", "6"))
CLUSTERS = [shape for shape in np.ndindex(9, 5, 5) if 0 < math.prod(shape) <= 8]


def exchange(grid, cluster, threads, rounds, shift):
    """Each round, a block takes the values of the next in its cluster along x. Last, that of `shift` blocks on."""
    (gx, gy, gz), blocks = grid, math.prod(grid)
    table = kv.array((blocks, threads), "int32")

    @kv.script
    def script(X: table, spare: table, Y: table):
        for z in kv.thread_binding(gz, "blockIdx.z"):
            kv.cluster(cluster)
            for y in kv.thread_binding(gy, "blockIdx.y"):
                for x in kv.thread_binding(gx, "blockIdx.x"):
                    for t in kv.thread_binding(threads, "threadIdx.x"):
                        row = (z * gy + y) * gx
                        beside = kv.cluster_index("x") * cluster[0] + (kv.block_in_cluster("x") + 1) % cluster[0]
                        place = 10 * kv.cluster_index("y") + 100 * kv.cluster_index("z") + kv.block_in_cluster("z")
                        value = X[row + x, t] + place
                        for _ in range(rounds):
                            spare[row + x, t] = value * 2 + kv.cluster_rank()
                            kv.cluster_sync()
                            value = spare[row + beside, threads - 1 - t]
                            kv.cluster_sync()
                        spare[row + x, t] = value
                        if shift:
                            kv.grid_sync()
                        Y[row + x, t] = spare[(row + x + shift) % blocks, t]

    return script


def exchanged(X, grid, cluster, rounds, shift):
    z, y, x = np.indices(grid[::-1]).reshape(3, -1)
    rank = x % cluster[0] + cluster[0] * (y % cluster[1] + cluster[1] * (z % cluster[2]))
    beside = np.arange(len(X)) - x % cluster[0] + (x + 1) % cluster[0]
    value = X + (10 * (y // cluster[1]) + 100 * (z // cluster[2]) + z % cluster[2])[:, None]
    for _ in range(rounds):
        value = (value * 2 + rank[:, None])[beside, ::-1]
    return np.roll(value, -shift, axis=0)


@pytest.mark.parametrize("seed", range(EXAMPLES))
def test_three_ways_agree(seed):
    random = np.random.default_rng(seed)
    cluster = CLUSTERS[random.integers(len(CLUSTERS))]
    grid = tuple(int(size * random.integers(1, 4)) for size in cluster)
    threads, rounds, shift = (int(random.integers(1, end)) for end in (100, 4, 50))
    shift *= seed % 6 == 1  # a grid barrier's header takes seconds to compile
    X = random.integers(-99, 99, (math.prod(grid), threads), np.int32)
    kernel, expected = (
        exchange(grid, cluster, threads, rounds, shift).build(),
        exchanged(X, grid, cluster, rounds, shift),
    )
    chosen = [int(random.integers(len(X)))] if shift else None
    traces = [kernel.simulate(X, blocks=chosen, **how) for how in ({}, {"engine": "ptx"}, {"optimize": True})]
    for trace in traces:
        np.testing.assert_array_equal(trace.arrays["Y"], expected)
    assert traces[0].counters.equals(traces[1].counters)


@kv.script
def faulty(X: kv.array((4, 64), "int32"), Y: kv.array((4, 64), "int32"), fault: int):
    for b in kv.thread_binding(4, "blockIdx.x"):
        kv.cluster(2)
        kv.launch_bounds(min_blocks=2)
        for t in kv.thread_binding(64, "threadIdx.x"):
            if fault == 1 and t == 9:
                return
            X[b, t] = b
            if fault != 2 and (fault != 3 or b != 3):
                kv.cluster_sync()
            Y[b, t] = X[b ^ 1, t]
            if fault != 4 and (fault != 5 or b != 2):
                kv.grid_sync()
            X[b, t] = Y[3 - b, t]


faulty_kernel = functools.cache(faulty.build)


@pytest.mark.parametrize("engine", ["ir", "ptx"])
@pytest.mark.parametrize(
    ("fault", "kind", "words"),
    [
        (1, "divergent-barrier", "grid barrier, but thread 9 of block 0 does not reach it"),
        (2, "race", "put a cluster barrier between them"),
        (3, "divergent-barrier", "cluster barrier, but thread 0 of block 3 does not reach it"),
        (4, "race", "except at the grid barrier"),
        (5, "divergent-barrier", "grid barrier, but thread 0 of block 2 does not reach it"),
    ],
)
def test_both_engines_find_a_missed_barrier(engine, fault, kind, words):
    first = faulty_kernel().simulate(fault=fault, engine=engine, strict=False).findings[0]
    assert first.kind == kind and words in first.message


def test_a_saved_script_is_launched_as_the_original(tmp_path):
    kernel = faulty_kernel()
    assert "__launch_bounds__(64, 2) __cluster_dims__(2, 1, 1)" in kernel.source
    kernel.save(path := tmp_path / "faulty.cu")
    assert kv.read_extents(path.read_text())[0].cooperative
    loaded = kv.load(path)
    assert loaded.launches == kernel.launches
    assert loaded.simulate(fault=0).arrays["X"][:, 0].tolist() == [2, 3, 0, 1]


@pytest.mark.gpu
def test_a_gpu_agrees():
    grid, cluster = (4, 2, 2), (2, 2, 1)
    X, Y = np.arange(16 * 40, dtype=np.int32).reshape(16, 40), np.zeros((16, 40), np.int32)
    try:
        exchange(grid, cluster, 40, 2, 5).build().run(X, Y=Y)
    except kv.LaunchError as error:
        if "needs compute capability" not in str(error):
            raise
        pytest.skip("needs clusters")
    np.testing.assert_array_equal(Y, exchanged(X, grid, cluster, 2, 5))
