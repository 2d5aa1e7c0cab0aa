"""Small kernels and telling values, for the tests of number types."""

import ml_dtypes
import numpy as np

import kernelviz as kv

SMALL_FLOATS = {
    "float8_e4m3fn": "__nv_fp8_e4m3",
    "float8_e5m2": "__nv_fp8_e5m2",
    "float8_e8m0fnu": "__nv_fp8_e8m0",
    "float6_e2m3fn": "__nv_fp6_e2m3",
    "float6_e3m2fn": "__nv_fp6_e3m2",
    "float4_e2m1fn": "__nv_fp4_e2m1",
}
NARROW_FLOATS = {"float16": "__half", "bfloat16": "__nv_bfloat16", **SMALL_FLOATS}
C_TYPES = {
    "bool": "bool",
    **{f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "float32": "float",
    "float64": "double",
    **NARROW_FLOATS,
}
WAYS = [{"engine": "ir"}, {"engine": "ptx"}, {"optimize": True}]


def every_code(dtype):
    bits = ml_dtypes.finfo(dtype).bits
    return np.arange(2**bits, dtype=f"u{np.dtype(dtype).itemsize}").view(dtype)


def as_float64(array):
    with np.errstate(invalid="ignore"):
        return array.astype(np.float64)


def edge_values(dtype):
    """Every code of a small type. Of a wider one, each number and tie of the small floats, with its neighbours."""
    dtype = np.dtype(dtype)
    if dtype.name in SMALL_FLOATS:
        return every_code(dtype)
    if dtype.itemsize == 1:
        return np.arange(2 if dtype.kind == "b" else 256).astype(dtype)
    ladders = [np.unique(as_float64(every_code(name))) for name in SMALL_FLOATS]
    ladders += [as_float64(every_code(name).reshape(-1, 256)[::4, :3]).ravel() for name in ("float16", "bfloat16")]
    with np.errstate(all="ignore"):
        points = np.concatenate([[65504, 65520, 464, 61440], *ladders, *((x[1:] + x[:-1]) / 2 for x in ladders)])
        if dtype.kind in "iu":
            ties = [2**n + 2 ** (n - kept) for n in range(24, 64) for kept in (8, 24)]
            whole = {*ties, *(int(x) for x in points[np.abs(points) <= 2.0**64])}
            near = {sign * x + step for x in whole for sign in (1, -1) for step in (-1, 0, 1)}
            return np.array(sorted(x for x in near if np.iinfo(dtype).min <= x <= np.iinfo(dtype).max), dtype)
        codes = np.concatenate([points, -points]).astype(dtype).view(f"u{dtype.itemsize}")
        return np.unique([codes - 1, codes, codes + 1]).view(dtype)


def assert_same_numbers(actual, expected, message=""):
    """The same bits, so that -0.0 is not 0.0; but any NaN will do for another."""
    assert actual.dtype == expected.dtype and actual.shape == expected.shape, message
    bits = f"u{actual.itemsize}"
    same = (actual.view(bits) == expected.view(bits)) | (np.isnan(as_float64(actual)) & np.isnan(as_float64(expected)))
    assert same.all(), f"{message} at {np.argwhere(~same)[:5].tolist()}: {actual[~same][:5]} != {expected[~same][:5]}"


def elementwise(function, *arrays, lanes=1):
    """The schedule of out[i] = function(A[i], B[i], ...), for arrays like these."""
    inputs = [kv.placeholder(len(a), a.dtype, name=name) for a, name in zip(arrays, "ABCD", strict=False)]
    out = kv.compute(len(arrays[0]), lambda i: function(*(tensor[i] for tensor in inputs)), name="out")
    schedule = kv.Schedule(out, inputs=inputs).split("i", [None, 64, lanes])
    schedule = schedule.bind("i_0", "blockIdx.x").bind("i_1", "threadIdx.x")
    return schedule.vectorize("i_2") if lanes > 1 else schedule
