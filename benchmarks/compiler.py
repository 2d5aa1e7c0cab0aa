"""From algorithm to CUDA text, as a ratio to Apache TVM on the same schedule, with what each text compiles to.

    pip install ".[nvrtc,bench]"
    python benchmarks/compiler.py

Neither side caches: every run describes the algorithm again. No GPU is needed.
"""

import os
import platform
import re
import statistics
import time

import tvm
from tvm import te

import kernelviz as kv
from kernelviz.cuda.nvrtc import compile_cuda

DEPTH, ARCH, RUNS = 512, "sm_90", 15


def with_kernelviz(size):
    A, B = kv.placeholder((size, DEPTH), name="A"), kv.placeholder((DEPTH, size), name="B")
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
    A, B = te.placeholder((size, DEPTH), name="A"), te.placeholder((DEPTH, size), name="B")
    k = te.reduce_axis((0, DEPTH), name="k")
    C = te.compute((size, size), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
    s = tvm.s_tir.Schedule(te.create_prim_func([A, B, C]))
    product = s.get_sblock("C")
    i, j, k = s.get_loops(product)
    (i_0, i_1, i_2), (j_0, j_1, j_2) = s.split(i, [None, 16, 4]), s.split(j, [None, 16, 4])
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
    """Registers, and instructions in the optimised PTX."""
    kernel = source[source.rindex('extern "C" __global__') :]
    result = compile_cuda(kernel, ARCH, ["--ptxas-options=-v"])
    registers = int(re.search(r"Used (\d+) registers", result.log)[1])
    return registers, len(re.findall(r"^\s+[@a-z].*;$", result.ptx, re.M))


def main():
    print(f"Python {platform.python_version()}, TVM {tvm.__version__}, {os.cpu_count()} cores, {platform.machine()}")
    for size in (1024, 1000):
        times = {with_kernelviz: [], with_tvm: []}
        for _ in range(RUNS + 1):  # in turns, so that both meet the same load; the first warms up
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
    main()
