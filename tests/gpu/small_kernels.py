"""Kernels small enough for the stand-in to run many times."""

import numpy as np

import kernelviz as kv

SHAPE = (5, 12)
DATA = np.arange(60, dtype=np.float32).reshape(SHAPE)


def scaled(by=2, dtype="float32"):
    A = kv.placeholder(SHAPE, dtype, name="A")
    B = kv.compute(SHAPE, lambda i, j: A[i, j] * by, name="B")
    return (
        kv.Schedule(B).fuse("i", "j").split("i_j", 32).bind("i_j_0", "blockIdx.x").bind("i_j_1", "threadIdx.x").build()
    )


def two_stages():
    A = kv.placeholder(SHAPE, "float32", name="A")
    k = kv.reduce_axis(12, name="k")
    B = kv.compute(SHAPE, lambda i, j: A[i, j] + 1, name="B")
    S = kv.compute((5,), lambda i: kv.sum(B[i, k], axis=k), name="S")
    return kv.Schedule(S).bind("B.j", "threadIdx.x").bind("i", "blockIdx.x").bind("k", "threadIdx.x").build()


def gpu_name(cupy):
    return cupy.cuda.runtime.getDeviceProperties(cupy.cuda.runtime.getDevice())["name"].decode()
