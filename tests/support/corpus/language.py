"""C++ features, control flow and address spaces."""

import numpy as np

from .case import bits, case, floats, ints, writes


@case(3, 64)
def struct_particles():
    dtype = np.dtype([("position", "f8"), ("speed", "f4"), ("bounces", "i2"), ("kind", "u1")], align=True)
    before = np.zeros(150, dtype)
    before["position"], before["speed"] = floats(150, 0, 1, "float64"), floats(150, -4, 4, seed=1)
    before["bounces"], before["kind"] = ints(150, seed=2), ints(150, 0, 3, seed=3)
    after = before.copy()
    moved = before["position"] + np.where(before["kind"] > 0, before["speed"] * 0.25, 0)
    after["position"] = abs(moved)
    after["bounces"] += moved < 0
    return {"particles": before, "n": 150, "dt": 0.25}, {"particles": after}


@case(3, 64)
def local_pointers():
    x, i = ints(150), np.arange(150)
    r = np.fmod(x, 7)
    return writes((x - r) // 7 * 1000 + r + np.where(i % 3, 1000 * i, i), "int32", x=x, n=150)


@case(3, 64)
def recursion():
    x = ints(150, 0, 1000)
    return writes(1000 * np.array([0, 1, 1, 2, 3, 5, 8])[x % 7] + np.gcd(x, 360), "int32", x=x, n=150)


@case(3, 64)
def function_pointers():
    x, i = ints(150), np.arange(150)
    first = np.choose(i % 3, [x + i, x * i, np.maximum(x, i)])
    return writes(np.where(x & 1, first + 3, first * 3), "int32", x=x, n=150)


@case(5, 64)
def switch_cases():
    x, i = ints(300), np.arange(300)
    arms = {0: x + 5, 1: x * 3 - i, 2: x - i, 3: 0, 4: abs(x), 5: x ^ i, 6: x ^ i, 7: x >> 2, 9: i}
    return writes(np.select([x & 15 == label for label in arms], list(arms.values()), ~x), "int32", x=x, n=300)


@case(2, 48)
def divergent_loops():
    v, odd = np.arange(1, 251), 0
    for _ in range(30):
        odd = odd + ((v > 1) & (v % 2 == 1))
        v = np.select([v == 1, v % 2 == 0], [v, v // 2], 3 * v + 1)
    return writes(v * 100 + odd, "int32", n=250)


@case(3, 96)
def early_return():
    x = ints(233)
    return writes(np.concatenate([part[::-1] for part in np.split(x, [96, 192])]), "int32", x=x, n=233)


@case(3, 64)
def local_array():
    x = bits(150)
    counts = sum((x >> shift & 3) == np.arange(150) % 4 for shift in range(0, 32, 2))
    return writes(counts * np.array([7, -2, 300, 11])[x % 4], "int32", x=x, n=150)


@case(3, 64)
def generic_pointer():
    x, i = ints(192), np.arange(192)
    space = i % 64 % 3
    arguments, expected = writes(3 * np.choose(space, [x, i ^ 63, -i]), "int32", x=x)
    return arguments, {**expected, "x": np.where(space == 0, 3 * x, x)}


@case(4, 50, shared_bytes=50 * (8 + 2 + 1))
def dynamic_carved():
    x = ints((4, 50))
    return writes(np.roll(x * 0.5, -1, 1) + np.roll(x * x, -2, 1) + np.roll(x, -3, 1), "float64", x=x)


@case(3, 64)
def device_variables():
    letters = list(b"kernel") * 32
    i = np.arange(192) ^ 33
    return writes(np.array([2, 3, 5, 7, 11])[i % 5] * i * -0.25 + letters, "float64")
