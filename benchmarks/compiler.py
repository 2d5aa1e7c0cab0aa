"""Time the compiler, from algorithm to CUDA text, against Apache TVM on the same schedule, and compare the two texts.

    pip install ".[nvrtc,bench]"
    python benchmarks/compiler.py
    python benchmarks/compiler.py headers    # only what CUDA's headers cost a file of several kernels; needs no TVM

Neither side caches: every run describes the algorithm again. No GPU is needed.
"""

import os
import platform
import re
import statistics
import sys
import time

import numpy as np

import kernelviz as kv
from kernelviz.cuda.compile.nvrtc import compile_cuda

DEPTH = 512
ARCH = "sm_90"
RUNS = 15
KERNELS_IN_A_FILE = 8
HEADERS_AND_USES = {
    "cooperative groups": (
        "#include <cooperative_groups.h>\n#include <cooperative_groups/reduce.h>\nnamespace cg = cooperative_groups;",
        "cg::reduce(cg::tiled_partition<32>(cg::this_thread_block()), x, cg::plus<float>())",
    ),
    "fp16, and std::cerr in a host macro": (
        "#include <cuda_fp16.h>\n#include <iostream>\n#define CHECK(call) if (call) std::cerr << #call;",
        "__half2float(hexp(__float2half(x)))",
    ),
    "fp16 and std::min": ("#include <cuda_fp16.h>\n#include <algorithm>", "std::min(__half2float(x), 1.0f)"),
    "CUB": ("#include <cub/warp/warp_reduce.cuh>", "x + sizeof(cub::WarpReduce<float>::TempStorage)"),
}


def with_kernelviz(size):
    A = kv.placeholder((size, DEPTH), name="A")
    B = kv.placeholder((DEPTH, size), name="B")
    k = kv.reduce_axis(DEPTH, name="k")
    C = kv.compute((size, size), lambda i, j: kv.sum(A[i, k] * B[k, j], axis=k), name="C")
    schedule = (
        kv.Schedule(C)
        .split("i", [None, 16, 4])
        .split("j", [None, 16, 4])
        .split("k", 8)
        .reorder("i_0", "j_0", "i_1", "j_1", "k_0", "k_1", "i_2", "j_2")
        .bind("i_0", "blockIdx.y")
        .bind("j_0", "blockIdx.x")
        .bind("i_1", "threadIdx.y")
        .bind("j_1", "threadIdx.x")
        .cache_read("A", "shared", at="k_0")
        .cache_read("B", "shared", at="k_0")
        .cache_write("C", "local", at="j_1")
    )
    return schedule.build().source


def with_tvm(size):
    import tvm
    from tvm import te

    A = te.placeholder((size, DEPTH), name="A")
    B = te.placeholder((DEPTH, size), name="B")
    k = te.reduce_axis((0, DEPTH), name="k")
    C = te.compute((size, size), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
    s = tvm.s_tir.Schedule(te.create_prim_func([A, B, C]))
    product = s.get_sblock("C")
    i, j, k = s.get_loops(product)
    (i_0, i_1, i_2) = s.split(i, [None, 16, 4])
    (j_0, j_1, j_2) = s.split(j, [None, 16, 4])
    k_0, k_1 = s.split(k, [None, 8])
    s.reorder(i_0, j_0, i_1, j_1, k_0, k_1, i_2, j_2)
    for loop, axis in ((i_0, "blockIdx.y"), (j_0, "blockIdx.x"), (i_1, "threadIdx.y"), (j_1, "threadIdx.x")):
        s.bind(loop, axis)
    s.reverse_compute_at(s.cache_write(product, 0, "local"), j_1)
    for operand in (0, 1):
        copy = s.cache_read(product, operand, "shared")
        s.compute_at(copy, k_0)
        _, y, x = s.split(s.fuse(*s.get_loops(copy)[-2:]), [None, 16, 16])
        s.bind(y, "threadIdx.y")
        s.bind(x, "threadIdx.x")
    s.decompose_reduction(product, k_0)
    return tvm.compile(s.mod, target={"kind": "cuda", "arch": ARCH}).mod.imports[0].inspect_source()


def compiled(source):
    """Return the number of registers that a kernel uses, and the number of instructions in its optimised PTX."""
    kernel = source[source.rindex('extern "C" __global__') :]
    result = compile_cuda(kernel, ARCH, ["--ptxas-options=-v"])
    registers = int(re.search(r"Used (\d+) registers", result.log)[1])
    return registers, len(re.findall(r"^\s+[@a-z].*;$", result.ptx, re.M))


def cost_of_headers():
    """Print how long it takes to load and simulate each kernel of a file, for several sets of headers."""
    print(f"CPU seconds for a file of {KERNELS_IN_A_FILE} kernels")
    for title, (head, use) in HEADERS_AND_USES.items():
        source = head + "".join(
            f"\n__global__ void k{n}(float* y) {{ float x = y[threadIdx.x] + {n}; y[threadIdx.x] = {use}; }}"
            for n in range(KERNELS_IN_A_FILE)
        )
        seconds = []
        for n in range(KERNELS_IN_A_FILE):
            start = time.process_time()
            kv.from_cuda(source, name=f"k{n}", grid=1, block=32).simulate(np.zeros(32, np.float32))
            seconds.append(time.process_time() - start)
        later = statistics.mean(seconds[1:])
        print(f"  {title:36} first {seconds[0]:5.2f}  each later one {later:5.2f}  all {sum(seconds):5.2f}")


def against_tvm():
    import tvm

    print(f"Python {platform.python_version()}, TVM {tvm.__version__}, {os.cpu_count()} cores, {platform.machine()}")
    for size in (1024, 1000):
        times = {with_kernelviz: [], with_tvm: []}
        for _ in range(RUNS + 1):  # they alternate, so that both meet the same load; the first run warms up
            for make, found in times.items():
                start = time.perf_counter()
                make(size)
                found.append(time.perf_counter() - start)
        ours, theirs = (statistics.median(found[1:]) for found in times.values())
        print(f"\n{size} x {size} x {DEPTH}: kernelviz is {theirs / ours:.1f} times faster")
        for name, make, seconds in (("kernelviz", with_kernelviz, ours), ("TVM", with_tvm, theirs)):
            registers, instructions = compiled(make(size))
            print(f"  {name:9} {seconds * 1e3:6.1f} ms  {registers:3} registers  {instructions:4} PTX instructions")


if __name__ == "__main__":
    cost_of_headers()
    if sys.argv[1:] != ["headers"]:
        against_tvm()
