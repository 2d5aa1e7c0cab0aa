"""Reductions, scans, histograms, warp exchanges and atomics."""

import numpy as np

from .case import bits, case, floats, ints, rows, writes


@case(6, 128)
def reduce_interleaved():
    x = ints(700)
    return writes(rows(x, 128).sum(1), "int32", x=x, n=700)


@case(6, 128, atol=1e-5, shared_bytes=512)
def reduce_sequential():
    x = floats(700)
    return writes(rows(x, 128).sum(1, dtype=float), "float32", x=x, n=700)


@case(3, 256, atol=2e-5, name="reduce<float, 256>")
def reduce_unrolled():
    x = floats(1300)
    return writes(rows(x, 512).sum(1, dtype=float), "float32", x=x, n=1300)


@case(3, 96)
def reduce_shuffle():
    x = ints(1001)
    return writes([x.sum()], "int32", x=x, n=1001)


@case(5, 64)
def reduce_tiles():
    x = ints(300)
    return writes(np.stack([rows(x, 16).sum(1), rows(x, 16).max(1)], 1), "int32", x=x, n=300)


@case(5, 64)
def reduce_last_block():
    x = ints(300)
    arguments, expected = writes([x.sum()], "int32", x=x, n=300, partial=np.zeros(5, "int32"))
    return arguments, {**expected, "partial": rows(x, 64).sum(1)}


@case(3, 128)
def scan_hillis_steele():
    x = ints(300)
    return writes(rows(x, 128).cumsum(1).ravel()[:300], "int32", x=x, n=300)


@case(3, 64)
def scan_blelloch():
    x = ints(300)
    return writes(rows(x, 128).cumsum(1).ravel()[:300] - x, "int32", x=x, n=300)


@case(5, 64)
def scan_warp():
    x = ints(300, -(2**50), 2**50, "int64")
    return writes(rows(x, 32).cumsum(1).ravel()[:300], "int64", x=x, n=300)


@case(6, 128)
def histogram_global():
    x = floats(700, 0, 0.99)
    return writes(np.bincount((x * 16).astype(int), minlength=16), "int32", x=x, n=700)


@case(3, 96)
def histogram_bytes():
    x = bits(1501, "uint8")
    return writes(np.bincount(x, minlength=256), "uint32", x=x, n=1501)


@case(5, 64)
def compact_ballot():
    x = ints(300)
    return writes([np.pad(r[r > 0], (0, (r <= 0).sum())) for r in rows(x, 32)], "int32", x=x, n=300)


@case(3, 64)
def shuffle_widths():
    x, i = bits(192, "int32"), np.arange(192)
    sources = [i - i % 8 + (i + 3) % 8, np.where(i % 16 >= 2, i - 2, i), np.where(i % 4 < 3, i + 1, i), i ^ 5]
    return writes(x[np.stack(sources, 1)], "int32", x=x)


@case(5, 64)
def votes():
    x = ints(300, 0, 40)
    warps = np.split(x, range(32, 300, 32))
    result = [[0 in w, 1 not in w, sum(1 << int(j) for j in np.flatnonzero(w == v))] for w in warps for v in w]
    return writes(result, "uint32", x=x, n=300)


@case(8, 80)
def barrier_votes():
    x = ints((8, 80), 0, 100)
    return writes((x & 1).sum(1) * 4 + (x != 7).all(1) * 2 + (x == 9).any(1), "int32", x=x)


@case(5, 64)
def atomics_integer():
    x, slots = ints(300), ints(300, seed=1)
    arguments = {"x": x, "n": 300, "s": np.zeros(5, "int32"), "u": np.array([0, 0xFFFF, 0, 0], "uint32")}
    return {**arguments, "wide": np.zeros(1, "uint64"), "slots": slots}, {
        "s": [-x.sum(), x.min(), x.max(), np.bitwise_xor.reduce(x), slots.sum()],
        "u": [0xFFFFF, 0xFE00, 300 % 17, -300 % 17],
        "wide": [sum(range(300)) << 30],
        "slots": x,
    }


@case(3, 64)
def atomics_float():
    x = (ints(150, 1, 1000) / 8).astype("float32")  # eighths add exactly in any order
    outputs = {"top": np.zeros(5, "float32"), "sum": np.zeros(1, "float32"), "squares": np.zeros(1)}
    expected = {"top": rows(x, 5).max(0), "sum": [x.sum()], "squares": [(x.astype(float) ** 2).sum()]}
    return {"x": x, "n": 150, **outputs}, expected


@case(3, 64)
def spin_lock():
    x = ints(192)
    arguments, expected = writes([x[::16].sum()], "int32", x=x, lock=np.zeros(1, "int32"))
    return arguments, {**expected, "lock": [0]}
