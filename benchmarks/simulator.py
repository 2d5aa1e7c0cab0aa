"""Time the simulator against Numba's CUDA simulator on the same kernel, and show how it scales.

    pip install ".[nvrtc,bench]"
    python benchmarks/simulator.py

These are CPU times. They say nothing about the kernel's speed on a GPU.
"""

import functools
import os
import platform
import statistics
import time
import tracemalloc

import numpy as np

import kernelviz as kv

SIZE = 64
TILE = 16

MATMUL = """
__global__ void matmul(const float* A, const float* B, float* C) {
  __shared__ float a[TILE][TILE], b[TILE][TILE];
  const int x = threadIdx.x, y = threadIdx.y;
  const int row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
  float total = 0.0f;
  for (int start = 0; start < SIZE; start += TILE) {
    a[y][x] = A[row * SIZE + start + x];
    b[y][x] = B[(start + y) * SIZE + column];
    __syncthreads();
    for (int k = 0; k < TILE; ++k) total += a[y][k] * b[k][x];
    __syncthreads();
  }
  C[row * SIZE + column] = total;
}
"""


def seconds(work, repeat=1):
    """Return the median time of `work`."""
    times = []
    for _ in range(repeat):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def from_source(rows):
    grid = (SIZE // TILE, rows // TILE)
    return kv.from_cuda(MATMUL, grid=grid, block=(TILE, TILE), defines={"SIZE": SIZE, "TILE": TILE})


def from_a_schedule(rows):
    """Return MATMUL's kernel, built by a schedule: one result for each thread, and both tiles in shared memory."""
    A = kv.placeholder((rows, SIZE), name="A")
    B = kv.placeholder((SIZE, SIZE), name="B")
    k = kv.reduce_axis(SIZE)
    schedule = kv.Schedule(kv.compute((rows, SIZE), lambda i, j: kv.sum(A[i, k] * B[k, j], axis=k), name="C"))
    for loop, axis in (("i", "y"), ("j", "x")):
        schedule = (
            schedule.split(loop, TILE).bind(f"{loop}_0", f"blockIdx.{axis}").bind(f"{loop}_1", f"threadIdx.{axis}")
        )
    return schedule.split("k", TILE).cache_read(A, "shared", at="k_0").cache_read(B, "shared", at="k_0").build()


def numba_matmul(a, b, c):
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
    global cuda  # noqa: PLW0603 (Numba's simulator swaps this global for one with thread indices)
    from numba import cuda, float32

    @cuda.jit
    def matmul(A, B, C):
        a = cuda.shared.array((TILE, TILE), float32)
        b = cuda.shared.array((TILE, TILE), float32)
        x, y = cuda.threadIdx.x, cuda.threadIdx.y
        row, column = cuda.blockIdx.y * TILE + y, cuda.blockIdx.x * TILE + x
        total = 0.0
        for start in range(0, SIZE, TILE):
            a[y, x] = A[row, start + x]
            b[y, x] = B[start + y, column]
            cuda.syncthreads()
            for k in range(TILE):
                total += a[y, k] * b[k, x]
            cuda.syncthreads()
        C[row, column] = total

    return lambda: matmul[(SIZE // TILE, SIZE // TILE), (TILE, TILE)](a, b, c)


def operands(rows):
    random = np.random.default_rng(0)
    return *(random.random((r, SIZE), np.float32) for r in (rows, SIZE)), np.zeros((rows, SIZE), np.float32)


def timed_and_checked(work, arrays, repeat):
    a, b, c = arrays
    c[:] = 0
    elapsed = seconds(work, repeat)
    np.testing.assert_allclose(c, a @ b, rtol=1e-5)
    return elapsed


def main():
    print(f"Python {platform.python_version()}, NumPy {np.__version__}, {os.cpu_count()} cores, {platform.machine()}")
    arrays = operands(SIZE)
    peer = timed_and_checked(numba_matmul(*arrays), arrays, 3)
    print(f"\n{SIZE}x{SIZE}x{SIZE} matmul, all checks and counters on. Numba's simulator: {peer:.2f} s")
    engines = {"ir": from_a_schedule, "ptx": from_source}
    for engine, make in engines.items():
        start = time.perf_counter()
        kernel = make(SIZE)
        compiling = time.perf_counter() - start
        run = functools.partial(kernel.simulate, *arrays, engine=engine)
        first = seconds(run)
        ours = timed_and_checked(run, arrays, 21)
        print(
            f"  {engine:3}  {ours * 1e3:5.1f} ms, {peer / ours:5.0f} times faster "
            f"(compiling {compiling * 1e3:.0f} ms, first run {first * 1e3:.0f} ms)"
        )

    print("\nTen times the blocks:")
    for engine, make in engines.items():
        for rows in (SIZE * 64, SIZE * 640):
            kernel = make(rows)
            arrays = operands(rows)
            run = functools.partial(kernel.simulate, *arrays, engine=engine)
            elapsed = timed_and_checked(run, arrays, 3)
            tracemalloc.start()
            run()
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            print(
                f"  {engine:3}  {kernel.launches[0].blocks:5} blocks  {elapsed:5.2f} s  "
                f"peak {peak / 2**20:5.1f} MiB, arrays {sum(a.nbytes for a in arrays) / 2**20:.1f} MiB"
            )


if __name__ == "__main__":
    main()
