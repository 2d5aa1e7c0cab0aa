"""Hypothesis strategies: small ragged algorithms with random schedules, and random expressions."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies as st

import kernelviz as kv

THREAD_AXES = ["threadIdx.x", "threadIdx.y", "threadIdx.z"]
BLOCK_AXES = ["blockIdx.x", "blockIdx.y", "blockIdx.z"]
DTYPES = [
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "bfloat16", "float32", "float64"),
]
STORAGE_DTYPES = [
    *("float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu", "float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"),
    *("int4", "uint4"),
]


@dataclass(repr=False)
class Case:
    """An algorithm, steps that may be refused, and the algorithm in NumPy. The output is called "out"."""

    output: kv.Tensor
    inputs: list[kv.Tensor]
    reference: Callable
    steps: tuple = ()

    def schedule(self):
        schedule = kv.Schedule(self.output, inputs=self.inputs)
        for method, *args in self.steps:
            schedule = getattr(schedule, method)(*args)
        return schedule

    def arrays(self):
        """Small whole numbers, so that every order of addition gives exactly the same sum."""
        random = np.random.default_rng(0)
        return [random.integers(-9, 10, tensor.shape).astype(tensor.dtype) for tensor in self.inputs]

    def __repr__(self):
        return f"{self.inputs}\n{self.output}\n{self.steps}"


def transpose(m, n, _):
    A = kv.placeholder((m, n), name="A")
    return Case(kv.compute((n, m), lambda i, j: A[j, i], name="out"), [A], np.transpose)


def rolled(m, n, p):
    A = kv.placeholder((m, n), "int32", name="A")
    out = kv.compute((m, n), lambda i, j: A[(i - p) % m, j] + (j - p) // 3, name="out")
    return Case(out, [A], lambda a: np.roll(a, p, 0) + (np.arange(n) - p) // 3)


def matmul(m, n, p):
    A, B = kv.placeholder((m, p), name="A"), kv.placeholder((p, n), name="B")
    k = kv.reduce_axis(p)
    return Case(kv.compute((m, n), lambda i, j: kv.sum(A[i, k] * B[k, j], axis=k), name="out"), [A, B], np.matmul)


def row_max(m, n, p):
    A, k = kv.placeholder((m, n * p), name="A"), kv.reduce_axis(n * p)
    return Case(kv.compute(m, lambda i: kv.max(A[i, k] - 10, axis=k) * 2, name="out"), [A], lambda a: a.max(1) * 2 - 20)


def plane_sum(m, n, p):
    A = kv.placeholder((n, m, p + 2), "int32", name="A")
    k, r = kv.reduce_axis(n), kv.reduce_axis((2, p + 2), name="r")
    out = kv.compute(m, lambda i: kv.sum(A[k, i, r], axis=[k, r]) + i, name="out")
    return Case(out, [A], lambda a: a[:, :, 2:].sum((0, 2)) + np.arange(m))


def causal_sum(m, n, p):
    A, k = kv.placeholder((m, n), name="A"), kv.reduce_axis(p)
    out = kv.compute((m, n), lambda i, j: kv.sum(kv.where(j >= k, A[i, j - k], 0), axis=k), name="out")
    return Case(out, [A], lambda a: np.array([np.convolve(row, np.ones(p))[:n] for row in a]))


def centred(m, n, _):
    A, k = kv.placeholder((m, n), name="A"), kv.reduce_axis(n)
    low = kv.compute(m, lambda i: kv.min(A[i, k], axis=k), name="low")
    return Case(kv.compute((m, n), lambda i, j: A[i, j] - low[i], name="out"), [A], lambda a: a - a.min(1)[:, None])


ALGORITHMS = [matmul, row_max, plane_sum, causal_sum, centred, transpose, rolled]


@st.composite
def _steps(draw, loops, free_axes):
    method = draw(st.sampled_from(["split", "bind", "reorder", "fuse", "split", "bind", "unroll"]))
    loop = draw(st.sampled_from(loops))
    factor = st.sampled_from([3, 2, 4, 5, 8, 1, 7, 32])
    if method == "split":
        return (
            method,
            loop,
            draw(factor | st.permutations([None, draw(factor), draw(factor)]) | st.tuples(factor, st.none())),
        )
    if method == "fuse":
        return method, *loops[loops.index(loop) :][: draw(st.sampled_from([2, 2, 3]))]
    if method == "reorder":
        stage = loop.rpartition(".")[0]
        return method, *draw(st.permutations([other for other in loops if other.rpartition(".")[0] == stage]))
    if method == "bind":
        return method, loop, draw(st.sampled_from(free_axes or THREAD_AXES))
    return method, loop, draw(st.sampled_from([None, 1, 2]))


@st.composite
def schedules(draw, max_steps=8):
    """A `Case`. Most steps that would be refused are left out, so that chains grow long; a few are kept."""
    extent = st.sampled_from([5, 3, 7, 4, 11, 1, 2, 13])
    case = draw(st.sampled_from(ALGORITHMS))(draw(extent), draw(extent), draw(extent))
    schedule = case.schedule()
    for _ in range(draw(st.sampled_from(range(max_steps, 1, -1)))):
        free_axes = [axis for axis in THREAD_AXES + BLOCK_AXES if all(axis not in step for step in case.steps)]
        method, *args = step = draw(_steps(schedule.loops, free_axes))
        try:
            schedule = getattr(schedule, method)(*args)
        except kv.ScheduleError:
            if draw(st.sampled_from(range(24))) < 23:
                continue
            case.steps += (step,)
            break
        case.steps += (step,)
    return case


_UNARY = [operator.neg, operator.invert, abs, kv.exp, kv.floor, kv.isnan, kv.sigmoid, kv.round]
_BINARY = [
    *(getattr(operator, name) for name in "add sub mul truediv floordiv mod and_ or_ xor lt le gt ge eq ne".split()),  # noqa: SIM905
    *(kv.maximum, kv.minimum, kv.power),
]
_NUMBERS = [3, -2, 1, 0, 100, True, 0.1, -2.5, -0.0, float("inf"), float("nan")]


@st.composite
def expressions(draw, dtypes=DTYPES, depth=3, columns=5):
    """A tensor "out" of 3 rows with a random formula, which mixes types, literals and loop variables.

    With `STORAGE_DTYPES` it also reinterprets, and `columns` must be even.
    """
    kinds = ["binary", "binary", "number", "cast", "unary", "where", "shift", "const"]
    has_storage_types = not set(dtypes).isdisjoint(STORAGE_DTYPES)
    if has_storage_types:
        kinds += ["cast", "reinterpret"]
    shape = (3, columns)
    inputs = {dtype: kv.placeholder(shape, dtype, name=f"x_{dtype}") for dtype in dtypes}
    dtype = st.sampled_from(dtypes)

    def value(i, j, depth):
        kind = draw(st.sampled_from(kinds))
        if not depth:
            return draw(
                st.sampled_from([inputs[draw(dtype)][i, j], j, i - j, inputs[draw(dtype)][i, (j - 2) % columns]])
            )
        a, function = value(i, j, depth - 1), draw(st.sampled_from(_BINARY))
        try:
            if kind == "unary":
                return draw(st.sampled_from(_UNARY))(a)
            if kind == "cast":
                return a.astype(draw(dtype))
            if kind == "reinterpret":
                alike = [name for name in dtypes if np.dtype(name).itemsize == np.dtype(a.dtype).itemsize]
                return a.reinterpret(draw(st.sampled_from(alike or dtypes)))
            if kind == "shift":
                return draw(st.sampled_from([operator.lshift, operator.rshift]))(a, draw(st.integers(0, 5)))
            b = value(i, j, draw(st.integers(0, depth - 1))) if kind in ("binary", "where") else None
            b = draw(st.sampled_from(_NUMBERS)) if b is None else b
            b = kv.const(b, draw(dtype)) if kind == "const" else b
            if kind == "where":
                return kv.where(value(i, j, depth - 1), a, b)
            left, right = (a, b) if draw(st.booleans()) else (b, a)
            result = function(left, right)
            if function in (operator.floordiv, operator.mod) and "float" not in result.dtype:
                return kv.where(right != 0, result, 0)  # a division by zero is a finding
            return result
        except kv.AlgorithmError:  # such as `&` on floats
            return a

    if draw(st.booleans()):
        stored = (lambda x: x.astype(draw(dtype))) if has_storage_types else (lambda x: x)
        return kv.compute(shape, lambda i, j: stored(value(i, j, depth)), name="out")
    k, combine = kv.reduce_axis(columns), draw(st.sampled_from([kv.sum, kv.max, kv.min]))
    return kv.compute(shape, lambda i, j: combine(value(i, k, depth), axis=k), name="out")
