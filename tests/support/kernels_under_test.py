"""Small schedules, and one way to show that a kernel is right."""

import numpy as np

import kernelviz as kv
from kernelviz.cuda.compile import nvrtc


def whole_numbers(*shape, dtype=np.float32, seed=0):
    """Every order of adding these gives the same sum."""
    return np.random.default_rng(seed).integers(-9, 10, shape).astype(dtype)


def assert_gives(kernel, expected, *arrays, output=None, rtol=0):
    """On the IR engine and, where NVRTC is installed, on both kinds of PTX. A finding raises."""
    name = output or next(p.name for p in kernel.call.program.parameters if p.role == "output")
    for options in [{}, {"engine": "ptx"}, {"optimize": True}] if nvrtc.is_available() else [{}]:
        actual = kernel.simulate(*arrays, **options).arrays[name]
        np.testing.assert_allclose(actual.astype(np.float64), expected, rtol=rtol, err_msg=str(options))


def matmul(m, n, depth):
    A, B = kv.placeholder((m, depth), name="A"), kv.placeholder((depth, n), name="B")
    k = kv.reduce_axis(depth)
    return kv.Schedule(kv.compute((m, n), lambda i, j: kv.sum(A[i, k] * B[k, j], axis=k), name="C"))


def tiled_matmul(m, n, depth, threads=16, each=4, step=8):
    return (
        matmul(m, n, depth)
        .split("i", [None, threads, each])
        .split("j", [None, threads, each])
        .split("k", step)
        .reorder("i_0", "j_0", "i_1", "j_1", "k_0", "k_1", "i_2", "j_2")
        .bind("i_0", "blockIdx.y")
        .bind("j_0", "blockIdx.x")
        .bind("i_1", "threadIdx.y")
        .bind("j_1", "threadIdx.x")
    )


def with_shared_tiles(schedule, **options):
    return schedule.cache_read("A", "shared", at="k_0", **options).cache_read("B", "shared", at="k_0", **options)


def on_threads(tensor, threads, loop="i"):
    return kv.Schedule(tensor).split(loop, threads).bind(f"{loop}_0", "blockIdx.x").bind(f"{loop}_1", "threadIdx.x")


def per_request(counters, buffer, op, cost):
    rows = counters[(counters.buffer == buffer) & (counters.op == op)]
    return rows[cost].sum() / rows.requests.sum()
