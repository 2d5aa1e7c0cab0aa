"""Styles that libraries and production code have, and textbooks do not."""

import numpy as np

from .case import bits, case, floats, ints, writes


@case(3, 96)
def block_reduce_class():
    x = floats((3, 96), dtype="float64")
    return writes(x.argmax(1) * 100 + (x > 0).sum(1), "int32", x=x)


@case(2, 64, device="sm_80")
def warp_reduce_intrinsics():
    x = ints(107)
    warps = np.split(x, [32, 64, 96])
    results = [w.sum() * 1000 + w.min() + sum(1 << bit for bit in range(3) if bit in w & 31) for w in warps]
    return writes(np.repeat(results, [32, 32, 32, 11]), "int32", x=x, n=107)


@case(3, 40)
def atomic_ref():
    x = ints((3, 40))
    arguments = {"x": x, "partial": np.zeros(3, "int32"), "state": np.zeros(2, "int32")}
    return arguments, {"partial": x.max(1), "state": [3, x.max(1).sum()]}


@case(2, 64)
def pixels():
    rgb, shifts = bits((100, 3), "uint8"), bits((100, 4), "int8", seed=1)
    colours = np.clip(rgb.astype(int) + shifts[:, :3], 0, 255)
    return writes(np.column_stack([colours, shifts[:, 3]]), "uint8", rgb=rgb, shifts=shifts, n=100)


@case(2, 32)
def copy_and_fill():
    x = floats((64, 4))
    words = np.where(np.arange(6) < np.arange(64)[:, None] % 5, np.pad(x.view("u4"), [(0, 0), (0, 2)]), 0xABABABAB)
    return writes(words[np.arange(64) ^ 31], "uint32", x=x)


@case(2, 32)
def jumps():
    def result(v):
        pairs = [a * 100 + b for a in range(2, 8) for b in range(a, 8) if a * b == v]
        return pairs[0] if pairs else 1 + len(range(v - 3, 0, -7)) if v % 2 else len(range(v, 0, -7))

    x = ints(150, 0, 50)
    return writes([*map(result, x), 5 + 2], "int32", x=x, n=150)


@case(2, 64, rtol=1e-12)
def shuffle_wide():
    x, partner = floats(128, 0, 1, "float64"), np.arange(128) ^ 1
    arguments = {"x": x, "sums": np.zeros(128), "swapped": np.zeros(128, "int64")}
    return arguments, {"sums": x.reshape(4, 32).sum(1).repeat(32), "swapped": (partner << 40) - partner}


@case(2, 48)
def aggregated_atomics():
    x = ints(250)
    arguments, expected = writes(np.arange(250) < (x > 0).sum(), "int32", x=x, n=250, counter=np.zeros(1, "int32"))
    return arguments, {**expected, "counter": [(x > 0).sum()]}


@case(2, 128, device="sm_80")
def group_kinds():
    x = ints(256)
    tile_sums, is_kept = x.reshape(4, 64).sum(1).repeat(64), x > 0
    arguments = {"x": x, "counter": np.zeros(1, "int32"), "slots": np.zeros(256, "int32"), "sums": np.zeros_like(x)}
    return arguments, {"counter": [is_kept.sum()], "slots": np.arange(256) < is_kept.sum(), "sums": tile_sums}
