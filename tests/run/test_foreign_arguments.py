"""The arguments of a user's CUDA source, and `check` against the user's reference."""

from dataclasses import replace

import numpy as np
import pytest

import kernelviz as kv
from kernelviz.ir.expr import op
from kernelviz.ir.stmt import If, map_statements
from kernelviz.lower import passes

pytestmark = pytest.mark.nvrtc
X = np.arange(1, 9, dtype=np.float32)
AXPY = "if (i < n) y[i] += a * x[i];"


@pytest.fixture(autouse=True)
def on_the_simulator(monkeypatch):
    monkeypatch.setattr("kernelviz.check.checking.has_gpu", lambda: False)


def kernel(parameters, body, head="", grid=1, block=8):
    source = f"{head}\n__global__ void k({parameters}) {{ int i = blockIdx.x * blockDim.x + threadIdx.x; {body} }}"
    return kv.from_cuda(source, grid=grid, block=block)


def axpy(body=AXPY, **shape):
    return kernel("const float* x, float* y, float a, int n", body, **shape)


def test_scalars_take_the_declared_type():
    assert list(axpy().simulate(X, X * 0, 5.0, 8.0).arrays["y"]) == list(5 * X)
    for n in (2**31, 1.5, "8"):
        with pytest.raises(kv.ArgumentError, match="n is a"):
            axpy().simulate(X, X * 0, 5, n)
    with pytest.raises(kv.ArgumentError, match="astype"):
        axpy().simulate(np.zeros(8), X * 0, 5, 8)
    with pytest.raises(kv.ArgumentError, match="needs a value for a, n"):
        axpy().simulate(X, X * 0)


def test_views_are_read_and_written_as_the_user_sees_them():
    y = np.zeros((4, 2), np.float32)
    axpy().simulate(X.reshape(4, 2).T, y.T, 1, 8)
    assert np.array_equal(y, X.reshape(4, 2))


def test_one_array_given_twice():
    x = X.copy()
    axpy().simulate(x, x, 2, 8)
    assert np.array_equal(x, 3 * X)
    assert axpy("y[i] = x[7 - i];").simulate(x, x, 2, 8, strict=False).findings[0].kind == "race"


def test_void_vector_and_half_pointers():
    mixed = kernel(
        "const void* raw, const float4* x, half* y, half h",
        "y[i] = ((const short*)raw)[i] + x[i].w + (float)h;",
        "#include <cuda_fp16.h>",
        block=2,
    )
    assert list(mixed.simulate(np.int16([10, 20]), X, np.zeros(2, np.float16), 0.5).arrays["y"]) == [14.5, 28.5]


def test_structs_by_value():
    head = "struct P { char c; double d; int v[2]; }; struct M { int width; float* cells; };"
    structs = kernel("P p, M m, int2 q", "m.cells[i] = p.c + p.d + p.v[1] + m.width + q.y;", head, block=1)
    cells = np.zeros(1, np.float32)
    structs.simulate({"c": 1, "d": 0.5, "v": [0, 20]}, {"width": 300, "cells": cells}, (0, 4000))
    assert cells[0] == 4321.5


def test_variables_and_clashing_names():
    head = "__constant__ float weights[2] = {1, 2}; __device__ int calls;"
    weighted = kernel("float* y, int blocks", "y[i] = weights[i % 2] * blocks; atomicAdd(&calls, 1);", head)
    assert weighted.simulate(X * 0, args={"blocks": 3}).arrays["y"][1] == 6
    arrays = weighted.simulate(X * 0, 3, weights=X[3:5], calls=np.array(5, np.int32)).arrays
    assert (arrays["y"][1], arrays["calls"]) == (15, 13)


@pytest.mark.parametrize(
    "reference",
    [
        lambda y, a, x: y + a * x,
        lambda p, q, r, s: q + r * p,
        lambda x, y, a=0: y + a * x,
        lambda x, *, y, a: (y + a * x,),
        lambda y, **rest: {"y": y + rest["a"] * rest["x"]},
    ],
)
def test_references_pass_right_kernels_and_fail_wrong_ones(reference):
    assert axpy().with_args(X, X[::-1].copy(), 3, 8, reference=reference).check().elements == 8
    for body in (AXPY.replace("< n", "< n - 1"), AXPY.replace("a *", "1.001f * a *"), "y[i] = NAN;", ""):
        with pytest.raises(kv.WrongResultError):
            axpy(body).with_args(X, X[::-1].copy(), 3, 8, reference=reference).check()


def test_numpy_functions_and_several_outputs():
    scan = kernel("float* x, float* out, int n", "for (int j = 0; j <= i; ++j) out[i] += x[j];")
    assert scan.with_args(X, X * 0, 8, reference=np.cumsum).check().max_error == 0
    with pytest.raises(kv.WrongResultError):
        scan.with_args(X, X * 0, 8, reference=np.square).check()
    both = kernel("float* x, float* a, float* b", "a[i] = x[i] + 1; b[i] = -x[i];").with_args(X, X * 0, X * 0)
    assert both.check().status == "unchecked" and "unchecked" in repr(both.check())
    assert both.with_args(reference=lambda x: (x + 1, -x)).check().elements == 16
    for reference in (lambda x: x, lambda x: None, lambda x: {"c": x}, lambda x: {"a": x[:3]}):
        with pytest.raises(kv.ArgumentError, match="reference"):
            both.with_args(reference=reference).check()


def test_a_reference_for_an_array_of_structs():
    moved = kernel("P* p", "p[i].at[1] = p[i].id = i;", "struct P { int id; float at[2]; };")
    start = np.zeros(8, [("id", "i4"), ("at", "f4", 2)])
    expected = np.array([(i, (0, i)) for i in range(8)], start.dtype)
    assert moved.with_args(start, reference=lambda p: expected).check().elements == 24
    expected["at"][3, 0] = 1
    with pytest.raises(kv.WrongResultError, match=r"p\.at"):
        moved.with_args(start, reference=lambda p: expected).check()


def test_a_sample_of_a_built_kernel_sees_a_short_guard(monkeypatch):
    monkeypatch.setattr("kernelviz.run.sampling.BUDGET", 1)
    A = kv.placeholder(10_001, name="A")
    schedule = kv.Schedule(kv.compute(10_001, lambda i: A[i] * 2)).split("i", 100)
    built = schedule.bind("i_0", "blockIdx.x").bind("i_1", "threadIdx.x").build()
    assert built.check().blocks < 10

    def shorten(stmt):
        return replace(stmt, condition=op("<", stmt.condition.args[0], 10_000)) if isinstance(stmt, If) else stmt

    broken = (lambda function: replace(function, body=map_statements(function.body, shorten)), *passes.PASSES)
    monkeypatch.setattr(passes, "PASSES", broken)
    with pytest.raises(kv.WrongResultError, match=r"output\[10000\], which was never written"):
        schedule.bind("i_0", "blockIdx.x").bind("i_1", "threadIdx.x").build().check()


@pytest.mark.nvrtc
def test_variables_in_namespaces_go_by_their_own_names():
    source = """
    namespace { __device__ int hidden = 3; }
    namespace filters { __constant__ int taps[2]; }
    __global__ void add(int* out) { out[0] = hidden + filters::taps[1]; }
    """
    trace = kv.from_cuda(source, grid=1, block=1).simulate(
        np.zeros(1, np.int32), hidden=np.int32([40]), taps=np.int32([1, 2])
    )
    assert trace.arrays["out"] == [42]
