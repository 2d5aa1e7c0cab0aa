"""A vector copy counts as one access in every engine and build, and a copy member by member counts as several."""

import numpy as np
import pytest

import kernelviz as kv
from kernelviz.sim.ptx.read.vector_types import VectorTypes

pytestmark = pytest.mark.nvrtc

TYPES = """
#define AS_FLOAT2(element) (reinterpret_cast<float2*>(&(element))[0])
#define ALIGNED(n) __align__(n)
struct Pair { float a, b; };
struct __align__(8) Mixed { float a; int b; };
struct ALIGNED(16) Shorts { short at[8]; };
struct Trailing { short a, b, c, d; } __attribute__((aligned(8)));
typedef struct __align__(8) { short a, b, c, d; } Four;
template <typename T, int N> struct alignas(sizeof(T) * N) Pack { T at[N]; };
template <typename T> struct alignas(sizeof(T)) Loose { T at[2]; };
struct Body { float2 position; float mass; Pair spin; };
using Real2 = float2;
__device__ float2 fetch(const float2* p) { return *p; }
__device__ Pair pair_of(float a) { return {a, a}; }
__device__ float total(float2 v) { return v.x + v.y; }
__device__ float add(float a, float b) { return a + b; }
template <typename T> __device__ void copy(const float* x, float* y, int t) { ((T*)y)[t] = ((const T*)x)[t]; }
"""

# Each case has the type that x and y point to, a statement, and how many loads of x and stores to y it makes.
CASES = [
    ("float2", "y[t] = x[t];", 1, 1),
    ("int2", "int2 v = x[t]; y[t] = make_int2(v.y, v.x);", 1, 1),
    ("float4", "y[t] = make_float4(1, 2, 3, x[t].x);", 1, 1),
    ("double2", "y[t] = make_double2(1, x[t].y);", 1, 1),
    ("char4", "y[t] = make_char4(1, 2, 3, x[t].x);", 1, 1),
    ("short4", "y[t] = x[t];", 1, 1),
    ("Mixed", "y[t] = x[t];", 1, 1),
    ("Shorts", "Shorts v = x[t]; v.at[3] += 1; y[t] = v;", 1, 1),
    ("Trailing", "y[t] = x[t];", 1, 1),
    ("Pack<char, 16>", "y[t] = x[t];", 1, 1),
    ("Pack<float, 8>", "y[t] = x[t];", 2, 2),
    ("float2", "y[t] = fetch(x + t);", 1, 1),
    ("float2", "y[t] = {total(x[t]), 2.0f};", 1, 1),
    ("float2", "y[t] = t % 2 ? x[t] : x[0];", 2, 2),
    ("float2", "(y + t)[32] = make_float2(1, x[t].x);", 1, 1),
    ("float2", "float2 *q = y + t, v = x[t];\nq[32] = v;\nq[64] = v;", 1, 2),
    ("float4", "float4 *q = y + t, v = make_float4(1, 2, 3, x[t].x);\nq[0] = v;\nq[32] = {1, 2, 3, 4};", 1, 2),
    ("Body", "y[t].position = x[t].position;", 1, 1),
    ("float", "((float2*)y)[t] = ((const float2*)x)[t];", 1, 1),
    ("float", "((Real2*)y)[t] = *reinterpret_cast<const Real2*>(\n&x[2 * t]);", 1, 1),
    ("float", "AS_FLOAT2(y[2 * t]) = AS_FLOAT2(x[2 * t]);", 1, 1),
    ("float", "((Four*)y)[t] = ((Four*)x)[t];", 1, 1),
    ("float", "((Pack<short, 4>*)y)[t] = ((Pack<short, 4>*)x)[t];", 1, 1),
    ("float", "copy<float2>(x, y, t);", 1, 1),
    ("float", "auto p = (float2*)x + t, q = (float2*)y + t;\nfor (int n = 2; n--;) *q = *p, p += 32, q += 32;", 2, 2),
    ("Pair", "((float2*)y)[t] = ((float2*)x)[t];", 1, 1),
    ("Pair", "y[t] = x[t];", 2, 2),
    ("Pair", "y[t] = pair_of(x[t].a);", 1, 2),
    ("Loose<float>", "y[t] = x[t];", 2, 2),
    ("float3", "y[t] = x[t];", 3, 3),
    ("Body", "y[t].spin = x[t].spin;", 2, 2),
    ("float", "((Pair*)y)[t] = ((Pair*)x)[t];", 2, 2),
    ("float", "copy<Pair>(x, y, t);", 2, 2),
    ("float2", "float2 *p = x + t, *q = y + t; q->x = p->x; q->y = p->y;", 2, 2),
    ("float2", "float2 *p = x + t, *q = y + t; q->x = p->x * p->y;", 2, 1),
    ("float2", "float2 *p = x + t, *q = y + t; q->x = add(p->x, p->y);", 2, 1),
    ("float2", "float2 *p = x + t, *q = y + t; float a = p->x, b = p->y; q->y = a; q->x = b;", 2, 2),
    ("float", "float2 v = ((float2*)x)[t]; float* q = y + 2 * t; q[1] = 0; q[0] = 0;", 1, 2),
]  # fmt: skip


def requests(trace, buffer):
    return trace.counters.query(f"buffer == '{buffer}'").requests.sum()


# CUDA 13 compiles for the newest GPUs with another back end, whose PTX differs.
@pytest.mark.parametrize("device", ["T4", "B200"])
@pytest.mark.parametrize(("element", "statement", "loads", "stores"), CASES)
def test_requests(element, statement, loads, stores, device):
    source = f"{TYPES}__global__ void f({element}* x, {element}* y) {{\nint t = threadIdx.x;\n{statement}\n}}"
    kernel = kv.from_cuda(source, grid=1, block=32, device=device)
    dtype = kernel.call.program.parameters[0].dtype
    x = (np.arange(512 * dtype.itemsize) % 61).astype("uint8").view(dtype)
    trace, optimized = (kernel.simulate(x, np.zeros_like(x), optimize=optimize) for optimize in (False, True))
    assert (requests(trace, "x"), requests(trace, "y")) == (loads, stores)
    assert (trace.arrays["y"] == optimized.arrays["y"]).all()


def kinds(body):
    source = f"{TYPES}__global__ void f(float* x, float* y) {{\nint t = threadIdx.x;\n{body}\n}}"
    trace = kv.from_cuda(source, grid=1, block=32).simulate(np.ones(80, "f4"), np.ones(80, "f4"), strict=False)
    return {finding.kind for finding in trace.findings}


@pytest.mark.parametrize(
    "body",
    [
        "((float2*)y)[t] = ((const float2*)(x + 1))[t];",
        "const int2* p = (const int2*)(x + 1);\nint2 v = p[t];\ny[t] = v.x + v.y;",
        "((float2*)(y + 1))[t] = make_float2(1, 2);",
        "*(float2*)(y + 2 * t + 1) = make_float2(1, 2);",
        "AS_FLOAT2(y[2 * t + 1]) = AS_FLOAT2(x[2 * t]);",
        "*(Four*)&y[2 * t] = *(Four*)&x[t];",
        "__shared__ float s[66]; *(float2*)&s[2 * t + 1] = make_float2(1, 2);",
    ],
)
def test_an_eight_byte_vector_at_a_four_byte_address_is_misaligned(body):
    assert kinds(body) == {"misaligned"}


@pytest.mark.parametrize(
    "body",
    [
        "((Pair*)(y + 1))[t] = ((const Pair*)(x + 1))[t];",
        "float2 v; memcpy(&v, x + 1, sizeof v); memcpy(y + 2 * t + 1, &v, sizeof v);",
        "((float2*)y)[t] = make_float2(x[2 * t + 1], x[2 * t + 2]);",
        "((float2*)x)[t] = make_float2(1, 2); ((Pair*)(y + 1))[t] = pair_of(1);",
        "float odd[3] = {1, 2, 3}; char c[1] = {1}; ((float2*)y)[t] = t ? float2{odd[t % 3], 1.0f * c[0]} : float2{};",
    ],
)
def test_what_needs_only_four_bytes_of_alignment_is_not(body):
    assert not kinds(body)


def test_vectors_in_shared_memory():
    source = """__global__ void f(float* y) {
      __shared__ float2 s[32];
      s[threadIdx.x] = make_float2(1, 2);
      __syncthreads();
      s[31 - threadIdx.x] = s[31 - threadIdx.x];
    }"""
    counters = kv.from_cuda(source, grid=1, block=32).simulate(np.zeros(1, "float32")).counters
    assert counters[["requests", "wavefronts", "conflicts"]].to_numpy().tolist() == [[1, 2, 0]] * 3


@pytest.mark.parametrize(
    ("dtype", "lanes"),
    [("float16", 8), ("float16", 4), ("float16", 2), ("bfloat16", 8), ("float32", 2), ("int8", 16), ("int16", 4)],
)
def test_a_vectorized_schedule_counts_alike_after_save_and_load(dtype, lanes, tmp_path):
    X = kv.placeholder(64 * lanes, dtype, name="X")
    schedule = kv.Schedule(kv.compute(64 * lanes, lambda i: X[i] + X[i], name="Y")).split("i", lanes)
    kernel = schedule.bind("i_0", "threadIdx.x").vectorize("i_1").build()
    kernel.save(tmp_path / "k.cu")
    loaded = kv.load(tmp_path / "k.cu")
    for trace in (kernel.simulate(), loaded.simulate(), loaded.simulate(optimize=True)):
        assert trace.counters.requests.tolist() == [2, 2]
        assert trace.counters.sectors.tolist() == [2 * lanes * trace.arrays["X"].itemsize] * 2


def test_a_long_run_of_angle_brackets_is_no_cast():
    assert not VectorTypes(f"f({'a<b>' * 40});").casts_on(1)
