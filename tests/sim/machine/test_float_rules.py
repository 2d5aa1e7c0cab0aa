"""Where a GPU's floats differ from NumPy's, on CUDA source."""

import ml_dtypes
import numpy as np
import pytest

import kernelviz as kv

pytestmark = pytest.mark.nvrtc

NAN = 0x7FFFFFFF
SIGNALLING, NEGATIVE_NAN = np.uint32([0x7F800001, 0xFFC00123]).view(np.float32)


def compute(statement, *rows, ctype="float", dtype=np.float32, start=0, header="", **options):
    """Run `statement` in a thread for each row, whose values are `a` and `b`, and return the array `y`."""
    source = f"""{header}
    __global__ void one(const {ctype}* x, {ctype}* y) {{
      int t = threadIdx.x;
      {ctype} a = x[2 * t], b = x[2 * t + 1];
      {statement};
    }}"""
    y = np.full(len(rows), start, dtype)
    kv.from_cuda(source, grid=1, block=len(rows), **options).simulate(np.array(rows, dtype).ravel(), y)
    return y


def bits(values, dtype=np.float32):
    values = np.asarray(values, dtype)
    return values.view(f"u{values.itemsize}").tolist()


@pytest.mark.parametrize(("ctype", "dtype"), [("float", np.float32), ("double", np.float64)])
@pytest.mark.parametrize(("name", "expected"), [("fmin", [-0.0, -0.0, 0.0, 2]), ("fmax", [0.0, 0.0, 0.0, 3])])
def test_minus_zero_is_less_than_zero(name, expected, ctype, dtype):
    y = compute(f"y[t] = {name}(a, b)", (0.0, -0.0), (-0.0, 0.0), (0.0, 0.0), (2, 3), ctype=ctype, dtype=dtype)
    assert bits(y, dtype) == bits(expected, dtype)


@pytest.mark.parametrize("name", ["fminf", "fmaxf"])
def test_a_number_beats_any_nan(name):
    rows = [(SIGNALLING, np.float32(1)), (np.float32(-2), SIGNALLING), (NEGATIVE_NAN, SIGNALLING)]
    assert bits(compute(f"y[t] = {name}(a, b)", *rows)) == [*bits([1, -2]), NAN]


@pytest.mark.parametrize("value", ["a + b", "a * b", "a / b", "fmaf(a, b, b)", "sqrtf(a)", "__expf(a)", "floorf(a)"])
@pytest.mark.parametrize("threads", [1, 3])
def test_arithmetic_gives_one_nan(value, threads):
    assert bits(compute(f"y[t] = {value}", *[(NEGATIVE_NAN, np.float32(1))] * threads)) == [NAN] * threads


def test_a_new_nan_leaves_the_other_lanes_alone():
    assert bits(compute("y[t] = a - b", (3, 1), (np.inf, np.inf), (np.inf, 1))) == [*bits([2]), NAN, *bits([np.inf])]


def test_a_copy_keeps_the_bits_of_a_nan():
    assert bits(compute("y[t] = b > 0 ? a : b", (NEGATIVE_NAN, np.float32(1)))) == [0xFFC00123]


def test_a_double_carries_its_nan_along():
    marked = np.uint64(0x7FF8000000000123).view(np.float64)
    y = compute("y[t] = a - b", (marked, 1), (np.inf, np.inf), ctype="double", dtype=np.float64)
    assert bits(y, np.float64) == [0x7FF8000000000123, 0xFFF8000000000000]


@pytest.mark.parametrize(("name", "dtype"), [("f16", np.float16), ("bf16", ml_dtypes.bfloat16)])
def test_sixteen_bit_floats_follow_the_same_rules(name, dtype):
    def run(instruction, *rows):
        statement = f'asm("{instruction}.{name} %0, %1, %2;" : "=h"(y[t]) : "h"(a), "h"(b))'
        return compute(statement, *bits(rows, dtype), ctype="unsigned short", dtype=np.uint16, device="H100").tolist()

    assert run("add", (np.inf, -np.inf), (1, 2)) == [0x7FFF, *bits([3], dtype)]
    assert run("max", (0.0, -0.0), (-0.0, 0.0), (np.nan, 2)) == bits([0, 0, 2], dtype)
    assert run("min.NaN", (-np.nan, 2)) == [0x7FFF]


def test_global_atomics_flush_subnormals_and_shared_ones_do_not():
    rows = [(1e-40, 0)] * 3
    assert compute("atomicAdd(y, a)", *rows)[0] == 0
    in_shared = "__shared__ float s; s = 0; __syncthreads(); atomicAdd(&s, a); __syncthreads(); y[t] = s"
    assert compute(in_shared, *rows)[0] == 3 * np.float32(1e-40)
    assert compute("atomicAdd(y, a)", (1e-310, 0), ctype="double", dtype=np.float64)[0] == 1e-310


def test_a_subnormal_sum_is_flushed_before_the_next_atomic():
    assert compute("atomicAdd(y, a)", (2e-38, 0), (-1.5e-38, 0), (2e-38, 0))[0] == np.float32(2e-38)


def test_an_atomic_returns_the_subnormal_that_it_found():
    assert compute("y[t] = atomicAdd(y + t, a)", (1, 0), start=1e-40)[0] == np.float32(1e-40)


def test_an_atomic_sum_gives_the_one_nan():
    assert bits(compute("atomicAdd(y, a)", (np.inf, 0), (-np.inf, 0)))[0] == NAN


def test_fast_division_by_a_huge_number():
    y = compute("y[t] = __fdividef(a, b)", (1e38, 1e38), (1e38, -1e38), (np.inf, 1e38), (2.0**126, 2.0**126), (1, 4))
    assert bits(y) == [*bits([0.0, -0.0]), NAN, *bits([1, 0.25])]
    assert compute("y[t] = a / b", (1e38, 1e38))[0] == 1


@pytest.mark.parametrize(
    ("form", "mask", "expected"),
    [("max", 15, 3), ("min", 15, -5), ("max.abs", 15, 5), ("max.NaN", 15, np.nan), ("max.NaN", 3, -0.0)],
)
def test_float_warp_reduction(form, mask, expected):
    statement = f'if ({mask} >> t & 1) asm volatile("redux.sync.{form}.f32 %0, %1, {mask};" : "=f"(y[t]) : "f"(a))'
    y = compute(statement, (-0.0, 0), (-5, 0), (np.nan, 0), (3, 0))
    assert bits(y[:2]) == ([NAN] * 2 if np.isnan(expected) else bits([expected] * 2))


@pytest.mark.parametrize("name", ["__ballot", "__any", "__all"])
def test_votes_without_a_mask_are_refused_with_their_replacement(name):
    with pytest.raises(kv.SourceError, match=rf"does not compile for compute capability 7.0.*{name}_sync\(0xf"):
        compute(f"y[t] = {name}(a > b)", (1, 2))
