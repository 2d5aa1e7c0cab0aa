"""What the exercises compute."""

from __future__ import annotations

from kernelviz.lang import functions
from kernelviz.lang.tensor import Tensor, compute, placeholder

WINDOW, GROUP, STRETCH, BINS = 9, 8, 256, 10


def doubled(n: int) -> Tensor:
    X = placeholder(n, name="X")
    return compute(n, lambda i: 2 * X[i], name="Y")


def brightened(m: int, n: int) -> Tensor:
    X = placeholder((m, n), name="X")
    return compute((m, n), lambda i, j: X[i, j] + 1, name="Y")


def transposed(m: int, n: int) -> Tensor:
    X = placeholder((m, n), name="X")
    return compute((n, m), lambda i, j: X[j, i], name="Y")


def moving_sum(n: int) -> Tensor:
    X, k = placeholder(n + WINDOW - 1, name="X"), functions.reduce_axis(WINDOW, name="k")
    return compute(n, lambda i: functions.sum(X[i + k], axis=k), name="Y")


def swapped_pairs(n: int) -> Tensor:
    X = placeholder(n, name="X")
    return compute(n, lambda i: X[i] - X[i + 1 - i % 2 * 2], name="Y")


def group_sums(n: int) -> Tensor:
    X, k = placeholder(n, name="X"), functions.reduce_axis(GROUP, name="k")
    return compute(n, lambda i: functions.sum(X[i // GROUP * GROUP + k], axis=k), name="Y")


def row_sums(m: int, n: int = STRETCH) -> Tensor:
    X, k = placeholder((m, n), name="X"), functions.reduce_axis(n, name="k")
    return compute(m, lambda i: functions.sum(X[i, k], axis=k), name="Y")


def total(n: int) -> Tensor:
    X, k = placeholder(n, name="X"), functions.reduce_axis(n, name="k")
    return compute((), lambda: functions.sum(X[k], axis=k), name="Y")


def product(m: int, n: int, k: int, dtype: str = "float32") -> Tensor:
    A, B = placeholder((m, k), dtype, name="A"), placeholder((k, n), dtype, name="B")
    r = functions.reduce_axis(k, name="k")
    return compute((m, n), lambda i, j: functions.sum(A[i, r].astype("float32") * B[r, j], axis=r), name="C")


def half_product(m: int, n: int, k: int) -> Tensor:
    return product(m, n, k, "float16")


def mirrored_rows(m: int) -> Tensor:
    X = placeholder((m, 128), name="X")
    return compute((m, 128), lambda i, j: X[i, j] + X[i, 127 - j], name="Y")


def digit_counts(n: int) -> Tensor:
    X, k = placeholder(n, "int32", name="X"), functions.reduce_axis(n, name="k")
    return compute(BINS, lambda i: functions.sum(X[k] == i, axis=k), name="Y")
