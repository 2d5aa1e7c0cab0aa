"""A check allows this kernel's rounding on this data: a correct kernel passes, and a dropped term fails."""

import cupy_stand_in
import ml_dtypes
import numpy as np
import pytest

import kernelviz as kv
from kernelviz.check import expectation, tolerance
from kernelviz.check.widened_runs import WidenedRuns

pytestmark = pytest.mark.nvrtc

HEADERS = {"__half": "#include <cuda_fp16.h>\n", "__nv_bfloat16": "#include <cuda_bf16.h>\n"}
TYPES = {"float": np.float32, "double": np.float64, "__half": np.float16, "__nv_bfloat16": ml_dtypes.bfloat16}


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def uniform(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).random(shape).astype(dtype)


def check(source, arguments, reference, grid=1, block=256, **options):
    headers = "".join(header for name, header in HEADERS.items() if name in source)
    kernel = kv.from_cuda(headers + source, grid=grid, block=block, **options)
    return kernel.with_args(*arguments, reference=reference).check()


def assert_right_but_not_without_a_term(source, arguments, reference, **options):
    """`DROPPED` in the source is 0, and then 1."""
    assert check(source, arguments, reference, defines={"DROPPED": 0}, **options).status == "ok"
    with pytest.raises(kv.WrongResultError):
        check(source, arguments, reference, defines={"DROPPED": 1}, **options)


PARTIAL_SUM = "T s = 0; for (int i = threadIdx.x; i < n - DROPPED; i += 256) s += x[i];"
ENDINGS = {
    "atomics": "atomicAdd(y, s);",
    "shuffles": """for (int d = 16; d; d /= 2) s += __shfl_down_sync(~0u, s, d);
        if (threadIdx.x % 32 == 0) atomicAdd(y, s);""",
    "a tree": """__shared__ T p[256]; int t = threadIdx.x; p[t] = s;
        for (int d = 128; d; d /= 2) { __syncthreads(); if (t < d) p[t] += p[t + d]; }
        if (t == 0) *y = p[0];""",
    "swaps": """for (int old = 0, seen = 1; old != seen;) {
          seen = old;
          old = atomicCAS((int*)y, seen, __float_as_int(__int_as_float(seen) + s));
        }""",
}
DATA = {
    "ones": np.ones,
    "tenths": lambda n, dtype: np.full(n, 0.1, dtype),
    "uniform": lambda n, dtype: uniform(n, dtype=dtype) / 2 + 0.5,
    "centred": lambda n, dtype: (x := normal(n, dtype=dtype)) - x.mean(),
}


def sum_of(ending, name="float"):
    return f"typedef {name} T; __global__ void f(const T* x, T* y, int n) {{ {PARTIAL_SUM} {ENDINGS[ending]} }}"


@pytest.mark.parametrize("data", DATA)
@pytest.mark.parametrize(("ending", "name"), [*((ending, "float") for ending in ENDINGS), ("atomics", "double")])
def test_a_long_sum(ending, name, data):
    arguments = DATA[data](2**15, TYPES[name]), np.zeros(1, TYPES[name]), 2**15
    assert_right_but_not_without_a_term(sum_of(ending, name), arguments, lambda x: x.sum())


@pytest.mark.parametrize(("name", "n"), [("__half", 2048), ("__nv_bfloat16", 256)])
@pytest.mark.parametrize("ending", ["atomics", "a tree"])
def test_an_exact_sum_of_narrow_floats_must_be_exact(name, n, ending):
    arguments = np.ones(n, TYPES[name]), np.zeros(1, TYPES[name]), n
    assert_right_but_not_without_a_term(sum_of(ending, name), arguments, lambda x: x.astype("f4").sum(), device="A100")


PRODUCT = """__global__ void f(const IN* a, const IN* b, OUT* c) {
  int i = blockIdx.x, j = threadIdx.x;
  SUM s = 0;
  for (int k = 0; k < 96 - DROPPED; ++k) s += (SUM)a[i * 96 + k] * (SUM)b[k * 64 + j];
  c[i * 64 + j] = (OUT)s;
}"""
REFERENCES = {
    "cast to float32": lambda a, b: lambda a, b: a.astype("f4") @ b.astype("f4"),
    "kept in float32": lambda a, b: lambda a, b: np.array(a, "f4") @ np.array(b, "f4"),
    "worked out before": lambda a, b: lambda: (a.astype("f4") @ b.astype("f4")).astype("f8"),
}


@pytest.mark.parametrize("reference", REFERENCES)
@pytest.mark.parametrize(
    ("inputs", "total", "device"),
    [
        ("float", "float", "A100"),
        ("float", "double", "A100"),
        ("__half", "float", "A100"),
        ("__half", "__half", "A100"),
        ("__nv_bfloat16", "float", "A100"),
        ("__nv_bfloat16", "__nv_bfloat16", "A100"),
        ("__nv_bfloat16", "__nv_bfloat16", "T4"),
    ],
)
def test_a_product_whose_terms_cancel(inputs, total, device, reference):
    a, b = normal(48, 96, dtype=TYPES[inputs]), normal(96, 64, dtype=TYPES[inputs], seed=1)
    source = PRODUCT.replace("IN", inputs).replace("OUT", inputs).replace("SUM", total)
    arguments = a, b, np.zeros((48, 64), TYPES[inputs])
    assert_right_but_not_without_a_term(
        source, arguments, REFERENCES[reference](a, b), grid=48, block=64, device=device
    )


def test_pairs_of_halves():
    source = """__global__ void f(const __half2* x, __half2* y) {
      __half2 s = __float2half2_rn(0);
      for (int k = 0; k < 64 - DROPPED; ++k) s = __hfma2(x[k * 32 + threadIdx.x], x[k * 32 + threadIdx.x], s);
      s = __hadd2(s, __shfl_xor_sync(~0u, s, 1));
      atomicAdd(y + threadIdx.x / 4, __lowhigh2highlow(s));
    }"""
    arguments = normal(64, 8, 4, 2, dtype=np.float16), np.zeros((8, 2), np.float16)
    reference = lambda x: 2 * (x * x).sum((0, 2))[:, ::-1]  # noqa: E731
    assert_right_but_not_without_a_term(source, arguments, reference, block=32, device="A100")


@pytest.mark.parametrize("reference", REFERENCES)
def test_a_tensor_core_that_rounds_less_than_the_reference(reference):
    a, b = normal(64, 16, dtype=np.float16), normal(16, 64, dtype=np.float16, seed=1)
    source = """#include <mma.h>
    using namespace nvcuda::wmma;
    __global__ void f(const __half* a, const __half* b, float* c) {
      fragment<matrix_a, 16, 16, 16, __half, row_major> x;
      fragment<matrix_b, 16, 16, 16, __half, row_major> y;
      fragment<accumulator, 16, 16, 16, float> z;
      fill_fragment(z, DROPPED * 1e-4f);
      load_matrix_sync(x, a + 256 * blockIdx.y, 16);
      load_matrix_sync(y, b + 16 * blockIdx.x, 64);
      mma_sync(z, x, y, z);
      store_matrix_sync(c + 1024 * blockIdx.y + 16 * blockIdx.x, z, 64, mem_row_major);
    }"""
    arguments = a, b, np.zeros((64, 64), "f4")
    assert_right_but_not_without_a_term(source, arguments, REFERENCES[reference](a, b), grid=(4, 4), block=32)


def test_a_rounding_that_the_reference_asks_for_must_be_made():
    source = "__global__ void f(const float* x, float* y) { y[0] = DROPPED ? x[0] : (float)(__half)x[0]; }"
    arguments = np.float32([0.1]), np.zeros(1, "f4")
    assert_right_but_not_without_a_term(source, arguments, lambda x: x.astype("f2").astype("f4"), block=1)


@pytest.mark.parametrize("rounding", ["__float_to_tf32", ""])
def test_a_tf32_product(rounding):
    source = f"""#include <mma.h>
    using namespace nvcuda::wmma;
    __global__ void f(const float* A, const float* B, float* C) {{
      fragment<matrix_a, 16, 16, 8, precision::tf32, row_major> a;
      fragment<matrix_b, 16, 16, 8, precision::tf32, row_major> b;
      fragment<accumulator, 16, 16, 8, float> c;
      fill_fragment(c, 0.0f);
      for (int k = 0; k < 64; k += 8) {{
        load_matrix_sync(a, A + k, 64);
        load_matrix_sync(b, B + 16 * k, 16);
        for (int i = 0; i < a.num_elements; i++) a.x[i] = {rounding}(a.x[i]) * (1 + DROPPED * 0.002f);
        mma_sync(c, a, b, c);
      }}
      store_matrix_sync(C, c, 16, mem_row_major);
    }}"""
    arguments = normal(16, 64), normal(64, 16, seed=1), np.zeros((16, 16), "f4")
    assert_right_but_not_without_a_term(source, arguments, lambda A, B: A @ B, block=32, device="A100")


def softmax(x):
    return (e := np.exp(x - x.max(1, keepdims=True))) / e.sum(1, keepdims=True)


def stepped(x):
    for _ in range(300):
        x = x * 0.99 + 0.2 * (0.1 - x)
    return x


ROW = "const float* r = x + 64 * blockIdx.x; float v = r[threadIdx.x], s = 0, q = 0;"
# Each is the code that sets `v`, and its reference.
FORMULAS = {
    "softmax": (
        "for (int k = 0; k < 64; ++k) q = fmaxf(q, r[k]); for (int k = 0; k < 64; ++k) s += expf(r[k] - q);"
        "v = __expf(v - q) / s;",
        softmax,
    ),
    "layer norm": (
        "for (int k = 0; k < 64; ++k) { s += r[k]; q += r[k] * r[k]; } s *= 1.0f / 64;"
        "v = (v - s) * rsqrtf(q / 64 - s * s + 1e-5f);",
        lambda x: (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5),
    ),
    "gelu": (
        "v = 0.5f * v * (1 + tanhf(0.797885f * (v + 0.044715f * v * v * v)));",
        lambda x: 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    ),
    "thirds that cancel": ("v = v * (1.0f / 3) - r[0] * 0.7f + 0.1f;", lambda x: x / 3 - x[:, :1] * 0.7 + 0.1),
    "a long recurrence": ("for (int k = 0; k < 300; ++k) v = v * 0.99f + 0.2f * (0.1f - v);", stepped),
    "a large angle": ("v = sinf(1000 * v) + cospif(v);", lambda x: np.sin(1000 * x) + np.cos(np.pi * x)),
    "other library functions": (
        "v = cbrtf(v) + hypotf(v, 2) - asinhf(v) + exp10f(v) * powf(fabsf(v), 1.5f);",
        lambda x: np.cbrt(x) + np.hypot(x, 2) - np.arcsinh(x) + 10**x * np.abs(x) ** 1.5,
    ),
    "in double": ("v = exp((double)v) - log(2.0 + v * v);", lambda x: np.exp(x) - np.log(2 + x * x)),
    "rounding by a large constant": ("v = (8 * v + 12582912.0f) - 12582912.0f + v;", lambda x: np.rint(8 * x) + x),
    "a compensated sum": (
        "for (int k = 0; k < 64; ++k) { float a = r[k] * v - q, b = s + a; q = (b - s) - a; s = b; } v = s;",
        lambda x: x * x.sum(1, keepdims=True),
    ),
    "a reference that rounds as the kernel does": (
        "for (int k = 0; k < 64; ++k) s += (float)(__half)r[k] * v; v = s;",
        lambda x: x * x.astype("f2").astype("f8").sum(1, keepdims=True),
    ),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula_is_right_and_a_thousandth_more_is_not(name):
    body, reference = FORMULAS[name]
    source = f"""__global__ void f(const float* x, float* y) {{
      {ROW} {body}
      y[64 * blockIdx.x + threadIdx.x] = DROPPED ? v * 1.001f : v;
    }}"""
    assert_right_but_not_without_a_term(
        source, (normal(64, 64), np.zeros((64, 64), "f4")), reference, grid=64, block=64
    )


def test_large_values_do_not_excuse_errors_in_small_ones():
    source = """__global__ void f(const float* x, float* y) {
      int i = threadIdx.y, j = threadIdx.x;
      y[i * 32 + j] = j < i ? x[i * 32 + j] * 0.3f + DROPPED * 1e-4f : -1e9f;
    }"""
    reference = lambda x: np.where(np.tri(32, k=-1), x * 0.3, -1e9)  # noqa: E731
    assert_right_but_not_without_a_term(source, (uniform(32, 32), np.zeros((32, 32), "f4")), reference, block=(32, 32))


def test_a_count_that_rounding_changes():
    source = """__global__ void f(const float* x, int* y) {
      float z = x[threadIdx.x];
      for (int k = 0; k < 22; ++k) { z = 4 * z - 4 * z * z; y[threadIdx.x] += (z > 0.5f) + (DROPPED && !k); }
    }"""

    def reference(x):
        return sum((x := 4 * x * (1 - x)) > 0.5 for _ in range(22))

    assert_right_but_not_without_a_term(source, (uniform(256), np.zeros(256, "i4")), reference)


def test_an_overflow_is_not_rounding():
    source = "__global__ void f(const float* x, float* y) { y[0] = expf(x[0]) / (expf(x[0]) + 1); }"
    with pytest.raises(kv.WrongResultError, match="nan"):
        check(source, (np.float32([100]), np.zeros(1, "f4")), lambda x: 1 / (1 + np.exp(-x)), block=1)


def test_an_overflow_that_ends_in_a_finite_number_is_not_rounding():
    source = """__global__ void f(const __half* x, float* y) {
      __half squares = 0;
      for (int k = 0; k < 64; ++k) squares += x[k] * x[k];
      y[0] = (float)x[0] * rsqrtf(squares);
    }"""
    with pytest.raises(kv.WrongResultError, match=r"= 0\.0, where 0\.125"):
        check(source, (np.full(64, 50, "f2"), np.zeros(1, "f4")), lambda x: 0.125, block=1)


def test_a_reference_that_needs_float32_is_still_used():
    source = (
        "__global__ void f(const float* x, float* y) { y[threadIdx.x] = fabsf(x[threadIdx.x]) * 0.3f / (7 + DROPPED); }"
    )
    reference = lambda x: (x.view("u4") & 0x7FFFFFFF).view("f4") / 7 * np.float32(0.3)  # noqa: E731
    assert_right_but_not_without_a_term(source, (normal(256), np.zeros(256, "f4")), reference)


@pytest.mark.parametrize("dropped", [0, 1])
def test_the_rounding_of_a_script_is_measured_too(dropped):
    @kv.script(reference=lambda X: X.sum(1))
    def row_sums(X: kv.array((32, 500)), Y: kv.array(32)):
        for t in kv.thread_binding(32, "threadIdx.x"):
            total = 0.0
            for k in range(500 - dropped):
                total += X[t, k]
            Y[t] = total

    x = normal(32, 500)
    x[:, -1] = 1e-3
    if dropped:
        with pytest.raises(kv.WrongResultError):
            row_sums.with_args(x).check()
    else:
        result = row_sums.with_args(x).check()
        assert 0 < result.max_error <= result.allowed < 2 * result.max_error


@pytest.mark.parametrize("step", ["register tile", "wmma", "pipelined mma"])
def test_a_schedule_is_allowed_little_more_than_it_rounds(step):
    result = kv.examples.matmul(step, 128, 128, 128).build("A100").check()
    assert result and 0 < result.max_error <= result.allowed < 2 * result.max_error


def test_the_maximum_of_a_row_of_nans_is_nan():
    X, k = kv.placeholder((2, 40), name="X"), kv.reduce_axis(40, name="k")
    schedule = kv.Schedule(kv.compute(2, lambda i: kv.max(X[i, k], axis=k), name="M")).bind("k", "threadIdx.x")
    with pytest.raises(kv.WrongResultError, match=r"M\[1\] = -inf"):
        schedule.build().with_args(np.float32([[1], [np.nan]]).repeat(40, 1)).check()


def elementwise(body, name="float", result=None):
    """`body` sets `out` from `v`."""
    return f"""__global__ void f(const {name}* x, {result or name}* y) {{
      int i = blockIdx.x * 256 + threadIdx.x; {name} v = x[i]; {result or name} out; {body} y[i] = out;
    }}"""


WEIGHTS = normal(2**16, seed=1)
# Each is the code that sets `out`, the input, and the reference.
EDGES = {
    "a term that float64 loses too": ("out = logf(1 + expf(v));", 20 * normal(256), lambda x: np.logaddexp(0, x)),
    "a function that levels off": ("out = (1 + tanhf(v / 2)) / 2;", 20 * normal(256), lambda x: 1 / (1 + np.exp(-x))),
    "a reference that loses digits": ("out = log1pf(expf(v));", -35 * uniform(256), lambda x: np.log(1 + np.exp(x))),
    "a constant for each thread": (
        "out = 0.1f; if (i % 2) out = 0.3f; out += v;",
        normal(4096),
        lambda x: np.tile([0.1, 0.3], 2048) + x,
    ),
    "a constant that is cut off": ("out = v * 3.141592f;", normal(256), lambda x: x.astype("f8") * np.pi),
    "a loop until nothing changes": (
        "out = 0; for (float term = 1, k = 1; out + term != out; term *= v / k++) out += term;",
        uniform(256),
        np.exp,
    ),
}


@pytest.mark.parametrize("name", EDGES)
def test_a_formula_at_the_edge_of_its_digits(name):
    body, x, reference = EDGES[name]
    source = elementwise(f"{body} out += DROPPED * 1e-4f;")
    assert_right_but_not_without_a_term(source, (x, np.zeros_like(x)), reference, grid=len(x) // 256)


@pytest.mark.parametrize(("right", "wrong"), [(1, 0.99999), (1, 1.0001), (273.15, 273.16), (np.pi, 3.1415)])
def test_a_constant_that_is_wrong_in_its_last_digit(right, wrong):
    source, x = elementwise(f"out = v * (DROPPED ? {wrong}f : (float){right});"), normal(256)
    assert_right_but_not_without_a_term(source, (x, np.zeros_like(x)), lambda x: x * right)


def test_a_tie_that_a_constant_decides():
    body = """float least = 9;
      for (int k = 0; k < 10 - DROPPED; ++k) if (float d = fabsf(v - k * 0.1f); d < least) { least = d; out = k; }"""
    arguments = np.float32(np.arange(256) % 20 * 0.05), np.zeros(256, "i4")
    reference = lambda x: np.abs(x[:, None] - np.arange(10) * 0.1).argmin(1)  # noqa: E731
    assert_right_but_not_without_a_term(elementwise(body, result="int"), arguments, reference)


@pytest.mark.parametrize("first", [lambda x: x, lambda x: np.where(x < 99, x, 0)], ids=["direct", "after np.where"])
def test_a_reference_that_is_partly_in_float32(first):
    source = """__global__ void f(const float* x, const float* w, float* y) {
      int i = blockIdx.x * 256 + threadIdx.x;
      y[i] = x[i] * expf(w[i]) - w[i] / 3 + DROPPED * 1e-5f;
    }"""
    arguments = normal(2**16), WEIGHTS, np.zeros(2**16, "f4")
    assert_right_but_not_without_a_term(source, arguments, lambda x: first(x) * np.exp(WEIGHTS) - WEIGHTS / 3, grid=256)


def test_a_stored_result_that_rounds_more_than_the_kernel_is_pointed_out():
    x = np.full(2**14, 0.1, "f4")
    with pytest.raises(kv.WrongResultError, match="The reference's result is rounded to float32"):
        check(sum_of("a tree"), (x[:4096], np.zeros(1, "f4"), 4096), lambda: x.cumsum()[4095], defines={"DROPPED": 0})


def test_equal_doubles_all_round_one_way():
    source = "__global__ void f(const double* x, double* y) { atomicAdd(y, x[DROPPED && !threadIdx.x]); }"
    arguments = np.array([0.1, 0.1001]), np.zeros(1)
    assert_right_but_not_without_a_term(source, arguments, lambda x: x[0] * 400 * 256, grid=400, device="A100")


@pytest.mark.skipif(np.finfo(np.longdouble).nmant == 52, reason="needs a long double")
def test_a_float64_reference_that_rounds_more_than_the_kernel():
    arguments = np.full(2**15, 0.1), np.zeros(1), 2**15
    assert_right_but_not_without_a_term(sum_of("a tree", "double"), arguments, lambda x: x.cumsum()[-1])


def test_integers_that_float32_cannot_hold_must_be_exact():
    source, x = elementwise("out = DROPPED ? (int)((float)v * v) : v * v;", "int"), np.arange(256, dtype="i4") * 101
    assert_right_but_not_without_a_term(source, (x, np.zeros_like(x)), lambda x: x * x)


def test_a_large_schedule_is_never_jittered_for_its_reference(monkeypatch):
    monkeypatch.setattr("kernelviz.check.checking.has_gpu", lambda: False)
    monkeypatch.setattr(tolerance, "_MOST_JITTERED_RESULTS", 1000)
    monkeypatch.delattr(WidenedRuns, "jittered")
    a, b = normal(64, 64), normal(64, 64, seed=1)
    kernel = kv.examples.matmul("naive", 64, 64, 64).build().with_args(a, b)
    assert kernel.with_args(reference=lambda: a[:, ::-1] @ b[::-1]).check()
    with pytest.raises(kv.WrongResultError):
        kernel.with_args(reference=lambda: a @ b + 1e-3).check()


class TestOnTheStandInForCuPy:
    @pytest.fixture(autouse=True, params=["small", "large"])
    def size(self, request, monkeypatch):
        cupy_stand_in.install(monkeypatch).capability = 80
        if request.param == "large":
            monkeypatch.setattr(expectation, "_QUICK_REPEAT", 0)

    @pytest.mark.parametrize("name", ["a function that levels off", "a term that float64 loses too"])
    def test_a_formula_that_cancels(self, name):
        test_a_formula_at_the_edge_of_its_digits(name)

    def test_a_script_of_two_launches(self):
        @kv.script(reference=lambda X: 1 / (1 + np.exp(-20 * X)))
        def sigmoid(X: kv.array(256), Y: kv.array(256)):
            between = kv.scratch(256, "float32")
            for i in kv.thread_binding(256, "threadIdx.x"):
                between[i] = kv.tanh(10 * X[i])
            for i in kv.thread_binding(256, "threadIdx.x"):
                Y[i] = (1 + between[i]) / 2

        assert len(sigmoid.launches) == 2 and sigmoid.check()

    def test_grey_pixels(self):
        source = elementwise("out = 0.299f * v + 0.587f * v + 0.114f * v + 2 * DROPPED;", "unsigned char")
        arguments = np.arange(256, dtype="u1") % 200, np.zeros(256, "u1")
        assert_right_but_not_without_a_term(
            source, arguments, lambda x: (0.299 * x + 0.587 * x + 0.114 * x).astype("u1")
        )

    def test_a_sum_of_ones_that_is_too_long_to_simulate(self, monkeypatch):
        monkeypatch.setattr(expectation, "_LONGEST_REPEAT", 0)
        test_a_long_sum("atomics", "float", "ones")

    def test_tf32_that_cuts_off_positive_numbers(self):
        source = """#include <mma.h>
        using namespace nvcuda::wmma;
        __global__ void f(const float* A, const float* B, float* C) {
          fragment<matrix_a, 16, 16, 8, precision::tf32, row_major> a;
          fragment<matrix_b, 16, 16, 8, precision::tf32, row_major> b;
          fragment<accumulator, 16, 16, 8, float> c;
          fill_fragment(c, DROPPED * 1.0f);
          for (int k = 0; k < 512; k += 8) {
            load_matrix_sync(a, A + k, 512);
            load_matrix_sync(b, B + 16 * k, 16);
            mma_sync(c, a, b, c);
          }
          store_matrix_sync(C, c, 16, mem_row_major);
        }"""
        arguments = uniform(16, 512), uniform(512, 16, seed=1), np.zeros((16, 16), "f4")
        assert_right_but_not_without_a_term(source, arguments, lambda A, B: A @ B, block=32)
