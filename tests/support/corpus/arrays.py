"""Stencils, normalisations, sorting, and sparse and dense linear algebra."""

import numpy as np

from .case import case, floats, ints, writes


@case(5, 64)
def stencil_halo():
    x = ints(300)
    return writes(np.correlate(x, [1, -4, 6, 3, -2], "same"), "int32", x=x, n=300)


@case((3, 3), (10, 7), atol=5e-6)
def convolution_2d():
    x = floats((19, 27))
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, 1, "edge"), (3, 3))
    return writes((windows * [[1, 2, -1], [0.5, 4, 0], [-3, 0.25, 2]]).sum((2, 3)), "float32", x=x, h=19, w=27)


@case((2, 2, 3), (8, 4, 2), atol=1e-14)
def stencil_3d():
    x = floats((7, 9, 13), dtype="float64")
    result = sum(np.roll(x, step, axis) for step in (-1, 1) for axis in range(3)) - 6 * x
    return writes(np.pad(result[1:-1, 1:-1, 1:-1], 1), "float64", x=x, d=7, h=9, w=13)


@case(3, (32, 3), rtol=5e-6)
def softmax():
    x = floats((9, 75), -4, 4)
    e = np.exp(x.astype(float))
    return writes(e / e.sum(1, keepdims=True), "float32", x=x, w=75)


@case(5, 64, atol=3e-6)
def layer_norm():
    x, gain = floats((5, 150)), floats(150, seed=1)
    centred = x - x.mean(1, float, keepdims=True)
    result = centred / np.sqrt(centred.var(1, keepdims=True) + 1e-3) * gain
    return writes(result, "float32", x=x, gain=gain, w=150, epsilon=1e-3)


@case(5, 64)
def merge_search():
    a, b = np.sort(ints(300)), np.sort(ints(171, seed=1))
    return writes(np.sort(np.concatenate([a, b])), "int32", a=a, m=300, b=b, n=171)


@case(3, 128)
def bitonic_sort():
    x = floats((3, 101))
    return {"x": x, "n": 101}, {"x": np.sort(x)}


def _spmv(n, longest):
    lengths = np.arange(n) * 7 % longest
    starts = np.cumsum([0, *lengths]).astype("int32")
    cols, values, x = ints(starts[-1], 0, 90), floats(starts[-1], seed=1), floats(90, seed=2)
    result = np.bincount(np.repeat(np.arange(n), lengths), values * x[cols], n)
    return writes(result, "float32", starts=starts, cols=cols, values=values, x=x, n=n)


@case(4, 64, atol=3e-6)
def spmv_scalar():
    return _spmv(201, 12)


@case(6, 128, atol=1e-5)
def spmv_warp():
    return _spmv(21, 80)


def _matmul(m, n, k):
    a, b = floats((m, k)), floats((k, n), seed=1)
    return writes(a.astype(float) @ b, "float32", a=a, b=b, m=m, n=n, k=k)


@case((2, 3), (16, 8), atol=1e-5)
def matmul_naive():
    return _matmul(21, 29, 13)


@case((3, 2), (16, 16), atol=1e-5, defines={"TILE": 16})
def matmul_tiled():
    return _matmul(27, 35, 37)


@case((2, 2), (8, 8), atol=1e-5, name="matmul<3>")
def matmul_registers():
    return _matmul(37, 41, 9)


@case(3, 64, atol=1e-5)
def matmul_generated():
    a, b = floats((24, 24)), floats((24, 32), seed=1)
    return writes(a.astype(float) @ b, "float32", A=a, B=b)


@case((3, 2), (32, 8))
def transpose_padded():
    x = floats((45, 70))
    return writes(np.ascontiguousarray(x.T), "float32", x=x, h=45, w=70)
