"""Vectors of every type, from `vectorize`."""

import re

import numpy as np
import pytest
from number_kernels import WAYS, assert_same_numbers, edge_values, elementwise

import kernelviz as kv


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "bfloat16", "float64", "float8_e5m2", "float6_e2m3fn"])
def test_a_request_moves_sixteen_bytes_for_each_lane(dtype):
    a = np.resize(edge_values(dtype), 1024)
    schedule = elementwise(lambda a, b: kv.where(a < b, a, b), a, a, lanes=16 // a.itemsize)
    trace = schedule.build().simulate(a, a[::-1])
    assert (trace.counters.sectors == 16 * trace.counters.requests).all()
    with np.errstate(invalid="ignore"):
        assert_same_numbers(trace.arrays["out"], np.where(a < a[::-1], a, a[::-1]))


@pytest.mark.nvrtc
@pytest.mark.parametrize(("dtype", "instruction"), [("float16", "mul.f16x2"), ("bfloat16", "mul.bf16x2")])
def test_pairs_give_the_values_of_single_lanes(dtype, instruction):
    def formula(a, b):
        return -(a - b) * (kv.floor(b) - (a + 2))

    a, b = (np.random.default_rng(seed).choice(edge_values(dtype), 512) for seed in (0, 1))
    kernel = elementwise(formula, a, b, lanes=8).build(device="H100")
    expected = elementwise(formula, a, b).build().simulate(a, b).arrays["out"]
    for way in WAYS:
        assert_same_numbers(kernel.simulate(a, b, **way).arrays["out"], expected)
    assert instruction in kernel.call.program.code.builds()["optimized"]["ptx"]


@pytest.mark.nvrtc
def test_a_widening_cast_compiles_to_wide_accesses_on_both_sides():
    kernel = elementwise(lambda a: a * 2, np.zeros(1024, "float8_e4m3fn"), lanes=16).build(device="H100")
    counters = kernel.simulate(optimize=True).counters
    assert counters.groupby("buffer").requests.sum().to_dict() == {"A": 2, "out": 8}


@pytest.mark.parametrize(
    ("read", "loads"),
    [
        (lambda A, i: A[2 * i + 1] - A[2 * i], ["float4"] * 2),
        (lambda A, i: A[i // 2], ["float2"]),
        (lambda A, i: A[255 - i], ["float4"]),
        (lambda A, i: A[2 * i + 2] - A[2 * i + 1], []),
        (lambda A, i: A[2 * i], []),
    ],
)
def test_reads_that_together_fill_an_aligned_run_share_loads(read, loads):
    A, a = kv.placeholder(256, name="A"), np.arange(256, dtype="f4") ** 2
    out = kv.compute(102, lambda i: read(A, i), name="out")
    kernel = kv.Schedule(out).split("i", 4).bind("i_0", "threadIdx.x").vectorize("i_1").build()
    assert re.findall(r"\*\(const (\w+)\*\)&A", kernel.source) == loads
    assert_same_numbers(kernel.simulate(a).arrays["out"], read(a, np.arange(102)))
