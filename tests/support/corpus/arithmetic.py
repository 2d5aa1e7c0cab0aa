"""Integers of every width, narrow floats, and the math library."""

import math

import ml_dtypes
import numpy as np

from .case import bits, case, floats, ints, writes


def _quotient(a, b):
    """C's division, which rounds toward zero."""
    return (a - np.fmod(a, b)) // b


def _wrapped(table, width):
    return np.array([[value % 2**width for value in row] for row in table], f"uint{width}")


@case(3, 64)
def narrow_integers():
    types = {"a": "int8", "b": "uint8", "c": "int16", "d": "uint16"}
    inputs = {name: bits(150, dtype, seed) for seed, (name, dtype) in enumerate(types.items())}
    a, b, c, d = (value.astype("int64") for value in inputs.values())
    a = (a * 3 + b).astype("int8")
    b = (b - 200) % 256
    c = (c * a >> 3).astype("int16")
    d = (d + _quotient(c, 5)) % 65536
    arguments, expected = writes(b + d + a + c, "int64", **inputs, n=150)
    return arguments, {**expected, "a": a, "b": b, "c": c, "d": d}


@case(3, 64)
def signed_division():
    x, y = bits(150, "int32"), ints(150, seed=1)
    y[y == 0] = 1
    u, v = x.view("uint32"), y.view("uint32")
    result = [_quotient(x, y), np.fmod(x, y), _quotient(x, 8), np.fmod(x, 8), _quotient(x, -7)]
    return writes([*result, x >> (y & 31), u >> (v & 31), u // v, u % 10, u < v], "int32", a=x, b=y, n=150)


@case(3, 64)
def wide_integers():
    a, b = bits(150, "int64"), bits(150, "int64", 1) >> np.arange(150) % 60 | 1
    a[::4] >>= 35  # the compiler has a shorter path for operands that fit 32 bits
    table = []
    for i, (x, y) in enumerate(zip(a.tolist(), b.tolist(), strict=True)):
        u, v, q = x % 2**64, y % 2**64, int(_quotient(x, y))
        row = [q, x - q * y, int(_quotient(x, 1000)), u * v, x * y >> 64, u * v >> 64, x >> i % 64, u << i % 64]
        table.append([*row, u.bit_count() * 100 + 64 - v.bit_length()])
    return writes(_wrapped(table, 64).view("int64"), "int64", a=a, b=b, n=150)


@case(3, 64)
def bit_intrinsics():
    a, b = bits(150), bits(150, seed=1)
    table = []
    for i, (x, y) in enumerate(zip(a.tolist(), b.tolist(), strict=True)):
        by, pair = i % 32, y << 32 | x
        shifted = (x << by) % 2**32
        table.append(
            [
                int(a.view("int32")[i]) * int(b.view("int32")[i]) >> 32,
                x * y >> 32,
                32 - (x >> by).bit_length(),
                (shifted & -shifted).bit_length(),
                int(f"{x:032b}"[::-1], 2),
                int.from_bytes([pair.to_bytes(8, "little")[k] for k in (0, 5, 2, 7)], "little"),
                pair << by >> 32,
                pair >> by,
                abs(x - y) + 9,
            ]
        )
    return writes(_wrapped(table, 32), "uint32", a=a, b=b, n=150)


@case(3, 64)
def hashes():
    x, seed = bits((150, 4), "uint8"), 0xFEDCBA9876543210
    h = np.full(150, seed, "uint64")
    for byte in x.T:
        h = (h ^ byte) * np.uint64(0xD1342543DE82EF95)
        h = (h << 23 | h >> 41) ^ h >> 41
    return writes(h, "uint64", x=x, n=150, seed=seed)


@case(3, 64)
def half_scalar():
    x, y = floats(150, -8, 8, "float16"), floats(150, -8, 8, "float16", 1)
    result = [x + y, x * y, np.where(x > y, -x, abs(y)), x.astype("float32") * np.float32(1.7)]
    return writes(result, "float16", a=x, b=y, n=150)


@case(3, 64)
def half_pairs():
    a, b = floats((150, 2), -8, 8, "float16"), floats((150, 2), -8, 8, "float16", 1)
    wide = a.astype("float32")
    result = [a.astype(float) * b + 0.5, a[:, ::-1] - b, np.stack([wide.sum(1), wide.prod(1)], 1)]
    return writes(result, "float16", a=a, b=b, n=150)


@case(3, 64)
def bfloat16_axpy():
    a, b = floats(150, -8, 8, ml_dtypes.bfloat16), floats(150, seed=1)
    wide = a.astype("float32")
    return writes([2 * wide + b, wide * wide], ml_dtypes.bfloat16, a=a, b=b, n=150)


def _math_library(dtype):
    a, b = floats(150, -6, 6, dtype), floats(150, 0.1, 5, dtype, 1)
    x, y = a.astype(float), b.astype(float)
    result = [np.sin(x), np.cos(x), np.tan(x), np.exp(x), np.log(y), y**x, [math.erf(v) for v in x], np.tanh(x)]
    result += [np.arctan2(x, y), np.fmod(x, y), np.cbrt(x), np.sqrt(y), x / y, np.sin(y), np.cos(y)]
    return writes(result, dtype, a=a, b=b, n=150)


@case(3, 64, rtol=1e-6)
def math_float():
    return _math_library("float32")


@case(3, 64, rtol=2e-15)
def math_double():
    return _math_library("float64")


@case(2, 64, atol=3e-7)
def math_large_angles():
    x = (10 ** floats(100, 0, 30, "float64")).astype("float32")
    return writes([np.sin(x.astype(float)), np.cos(x.astype(float))], "float64", x=x, n=100)


@case(3, 64, rtol=2e-6, atol=1e-6)
def math_fast():
    a = floats(150, 0.1, 3)
    x = a.astype(float)
    result = [np.sin(x), np.cos(x), np.exp(x), np.log(x), x**1.5, 3 / x, 1 / x, x**-0.5, np.clip(x - 1, 0, 1)]
    return writes(result, "float32", a=a, n=150)


@case(3, 64)
def rounding():
    x, b = (np.arange(-75, 75) / 4).astype("float32"), bits(150, "int32")  # quarters include every kind of tie
    near = b.astype("float32")
    down = np.where(near > b, np.nextafter(near, np.float32(-np.inf)), near)
    up = np.where(near < b, np.nextafter(near, np.float32(np.inf)), near)
    result = [np.trunc(x), np.rint(x), np.floor(x), np.ceil(x), np.trunc(x).clip(0), np.trunc(x + np.copysign(0.5, x))]
    result += [np.floor(x), np.rint(x), near, down, up, np.copysign(2, x)]
    return writes(np.stack(result, 1), "float64", a=x, b=b, n=150)


@case(2, 64)
def special_values():
    x = np.array([0, -0.0, 1, -2.5, np.inf, -np.inf, np.nan, 3e38, 1e-42], "float32")
    a, b = np.meshgrid(x, x, indexing="ij")
    with np.errstate(all="ignore"):
        flags = [a < b, ~(a >= b), a != b, np.isnan(a + b), np.isinf(a * b), np.fmin(a, b) == b]
    return writes(sum(flag * 2**bit for bit, flag in enumerate(flags)), "int32", x=x, n=9)
