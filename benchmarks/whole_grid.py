"""Time the simulation of every block of a large matmul, against version 0.1.0 in the same run.

    pip install ".[nvrtc]"
    python benchmarks/whole_grid.py

It takes 0.1.0 from this repository's history. These are CPU times. They say nothing about the kernel's speed on a GPU.
"""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

import kernelviz as kv

ROOT = Path(__file__).resolve().parents[1]
RELEASE = "a639628"
SIZE = 1024
ROUNDS = 3  # the versions alternate, and the least time counts: a busy machine only ever adds to it


def matmul(rows, columns, depth):
    """Return a matmul with 64 × 64 results for each block and 4 × 4 for each thread, in shared and register tiles."""
    A = kv.placeholder((rows, depth), name="A")
    B = kv.placeholder((depth, columns), name="B")
    k = kv.reduce_axis(depth, name="k")
    schedule = (
        kv.Schedule(kv.compute((rows, columns), lambda i, j: kv.sum(A[i, k] * B[k, j], axis=k), name="C"))
        .split("i", [None, 16, 4])
        .split("j", [None, 16, 4])
        .split("k", 16)
        .reorder("i_0", "j_0", "i_1", "j_1", "k_0", "k_1", "i_2", "j_2")
        .bind("i_0", "blockIdx.y")
        .bind("j_0", "blockIdx.x")
        .bind("i_1", "threadIdx.y")
        .bind("j_1", "threadIdx.x")
        .cache_write("C", "local", at="j_1")
    )
    for scope, loop in (("shared", "k_0"), ("local", "k_1")):
        schedule = schedule.cache_read(A, scope, at=loop).cache_read(B, scope, at=loop)
    return schedule.build()


def operands(rows, columns, depth):
    random = np.random.default_rng(0)
    a = random.random((rows, depth), np.float32)
    b = random.random((depth, columns), np.float32)
    return a, b, np.zeros((rows, columns), np.float32)


def cpu_seconds(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def measure():
    """Print the times of whichever version is imported, as JSON."""
    kernel = matmul(SIZE, SIZE, SIZE)
    times = {}
    for engine in ("ptx", "ir"):
        a, b, c = operands(SIZE, SIZE, SIZE)
        # 0.1.0 takes this loop for an endless one unless it is given more steps.
        times[engine] = cpu_seconds(lambda: kernel.simulate(a, b, c, engine=engine, max_steps=10**9))  # noqa: B023
        np.testing.assert_allclose(c, a @ b, rtol=1e-5)
    times["check"] = cpu_seconds(lambda: matmul(512, 512, 512).check("all"))
    print(json.dumps(times))


def times_of(folder):
    environment = {**os.environ, "PYTHONPATH": str(folder), "TQDM_DISABLE": "1", "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, __file__, "--measure"]
    return json.loads(subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout)


def compare_with_release():
    archive = subprocess.run(["git", "archive", RELEASE, "kernelviz"], cwd=ROOT, check=True, stdout=subprocess.PIPE)
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
        rounds = [(times_of(folder), times_of(ROOT)) for _ in range(ROUNDS)]
    names = {"ptx": f"{SIZE}³, PTX engine", "ir": f"{SIZE}³, IR engine", "check": 'check("all") at 512³'}
    for key, name in names.items():
        before, now = (min(times[key] for times in version) for version in zip(*rounds, strict=True))
        print(f"{name:22} 0.1.0 {before:5.1f} s, now {now:5.2f} s: {before / now:4.1f} times faster")


def show_memory():
    print("\nTen times the blocks, at a depth of 64:")
    for engine in ("ptx", "ir"):
        for rows in (SIZE, 10 * SIZE):
            kernel = matmul(rows, SIZE, 64)
            arrays = operands(rows, SIZE, 64)
            tracemalloc.start()
            kernel.simulate(*arrays, engine=engine)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            print(
                f"  {engine:3} {kernel.launches[0].blocks:5} blocks: peak {peak / 2**20:4.0f} MiB, "
                f"for an output of {arrays[2].nbytes / 2**20:.0f} MiB"
            )


if __name__ == "__main__":
    if "--measure" in sys.argv:
        measure()
    else:
        compare_with_release()
        show_memory()
