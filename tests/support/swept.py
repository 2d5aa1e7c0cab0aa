"""Small kernels to sweep. Every time in these tests is made up by the stand-in for CuPy."""

import json
import sys

import numpy as np

import kernelviz as kv

QUICK = {"warmup": 0, "repeat": 3, "graph": False}
H100, T4 = "NVIDIA H100 80GB HBM3", "Tesla T4"

SCALE = """
#ifndef FACTOR
#define FACTOR 2
#endif
__global__ void scale(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = FACTOR * x[i];
}
"""


def doubled(threads, n=256, by=2):
    A = kv.placeholder((n,), "float32", name="A")
    B = kv.compute((n,), lambda i: A[i] * by, name="B")
    return kv.Schedule(B).split("i", threads).bind("i_0", "blockIdx.x").bind("i_1", "threadIdx.x")


def scale(threads, n=128, source=SCALE, x=None, reference=lambda x: 2 * x, **options):
    x = np.arange(128, dtype=np.float32) if x is None else x
    kernel = kv.from_cuda(source, grid=lambda n: -(-n // threads), block=threads, **options)
    return kernel.with_args(x, np.zeros_like(x), n, reference=reference)


def name_the_gpu(name):
    cupy = sys.modules["cupy"]
    properties = cupy.cuda.runtime.getDeviceProperties(0)
    cupy.cuda.runtime.getDeviceProperties = lambda _: {**properties, "name": name.encode()}


def lines_of(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
