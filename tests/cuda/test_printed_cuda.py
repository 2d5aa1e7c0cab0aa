"""The printed CUDA: golden texts, C's pitfalls, and names. conftest.py compiles every source that is built."""

import importlib.metadata
import re
import site
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from strategies import matmul

import kernelviz as kv
from kernelviz.cuda.compile import nvrtc

DOUBLED = """\
extern "C" __global__ void __launch_bounds__(256) B_kernel(const float* __restrict__ A, float* __restrict__ B) {
  // [thread_extent] blockIdx.x = 4
  // [thread_extent] threadIdx.x = 256
  const int i = blockIdx.x * 256 + threadIdx.x;
  if (i < 1000) {
    B[i] = A[i] * 2.0f;
  }
}
"""
MATMUL = """\
extern "C" __global__ void __launch_bounds__(128) out_kernel(
    const float* __restrict__ A,
    const float* __restrict__ B,
    float* __restrict__ out) {
  // [thread_extent] blockIdx.x = 3
  // [thread_extent] threadIdx.x = 16
  // [thread_extent] threadIdx.y = 8
  const int i = blockIdx.x * 8 + threadIdx.y;
  const int j = threadIdx.x;
  if (i < 20) {
    float acc = 0.0f;
    #pragma unroll
    for (int k = 0; k < 8; ++k) {
      acc += A[i * 8 + k] * B[k * 16 + j];
    }
    out[i * 16 + j] = acc;
  }
}
"""
ROW_SUM = """\
extern "C" __global__ void __launch_bounds__(128) S_kernel(const float* __restrict__ A, float* __restrict__ S) {
  // [thread_extent] blockIdx.x = 3
  // [thread_extent] threadIdx.x = 128
  __shared__ __align__(16) float partials[4];
  const int lane = threadIdx.x % 32;
  const int i = blockIdx.x;
  float acc = 0.0f;
  for (int k_0 = 0; k_0 < 3; ++k_0) {
    const int k = k_0 * 128 + threadIdx.x;
    if (k < 300) {
      acc += A[i * 300 + k];
    }
  }
  // Combine within each warp: every step halves the lanes that matter.
  acc += __shfl_down_sync(0xffffffff, acc, 16);
  acc += __shfl_down_sync(0xffffffff, acc, 8);
  acc += __shfl_down_sync(0xffffffff, acc, 4);
  acc += __shfl_down_sync(0xffffffff, acc, 2);
  acc += __shfl_down_sync(0xffffffff, acc, 1);
  // Combine the warps' results through shared memory.
  if (lane == 0) {
    partials[threadIdx.x / 32] = acc;
  }
  __syncthreads();
  if (threadIdx.x < 32) {
    acc = lane < 4 ? partials[lane] : 0.0f;
    acc += __shfl_down_sync(0xffffffff, acc, 2);
    acc += __shfl_down_sync(0xffffffff, acc, 1);
  }
  if (threadIdx.x == 0) {
    S[i] = acc;
  }
}
"""


def over_a_grid(tensor, threads=256):
    return kv.Schedule(tensor).split("i", threads).bind("i_0", "blockIdx.x").bind("i_1", "threadIdx.x").build()


def test_golden_elementwise():
    A = kv.placeholder(1000, name="A")
    a = np.arange(1000, dtype="f4")
    kernel = over_a_grid(kv.compute(1000, lambda i: A[i] * 2, name="B"))
    assert kernel.source == DOUBLED
    assert_array_equal(kernel.simulate(a).arrays["B"], a * 2)


def test_golden_matmul():
    case = matmul(20, 16, 8)
    schedule = case.schedule().split("i", 8).bind("i_0", "blockIdx.x").bind("i_1", "threadIdx.y")
    kernel = schedule.bind("j", "threadIdx.x").unroll("k").build()
    a, b = case.arrays()
    assert kernel.source == MATMUL
    assert_array_equal(kernel.simulate(a, b).arrays["out"], a @ b)


def test_golden_row_sum():
    A = kv.placeholder((3, 300), name="A")
    k = kv.reduce_axis(300)
    a = np.arange(900, dtype="f4").reshape(3, 300)
    schedule = kv.Schedule(kv.compute(3, lambda i: kv.sum(A[i, k], axis=k), name="S")).split("k", 128)
    kernel = schedule.bind("i", "blockIdx.x").bind("k_1", "threadIdx.x").build()
    assert kernel.source == ROW_SUM
    assert_array_equal(kernel.simulate(a).arrays["S"], a.sum(1))


X = kv.placeholder(8, name="X")
N = kv.placeholder(8, "int32", name="N")
U = kv.placeholder(8, "uint16", name="U")
D = kv.placeholder(8, "float64", name="D")
PITFALLS = {
    "X[i] - (X[0] - X[1]) / (X[2] * X[3])": lambda i: X[i] - (X[0] - X[1]) / (X[2] * X[3]),
    "X[i] + (X[0] + X[1])": lambda i: X[i] + (X[0] + X[1]),
    "-(-X[i])": lambda i: -(-X[i]),  # noqa: B002
    "(N[i] & 1) == 0": lambda i: N[i] & 1 == 0,
    "(N[i] < 0) == (N[0] < 0)": lambda i: (N[i] < 0) == (N[0] < 0),
    "(i < 2 ? 1.0f : X[i]) * 2.0f": lambda i: kv.where(i < 2, 1, X[i]) * 2,
    "(float)(i - 1)": lambda i: (i - 1).astype("float32"),
    "floor_div(N[i], 2)": lambda i: N[i] // 2,
    "X[(i + 7) % 8]": lambda i: X[(i - 1) % 8],
    "(long long)i * 1000000000": lambda i: i * 10**9,
    "max(N[i], -2147483647 - 1)": lambda i: kv.maximum(N[i], -(2**31)),
    "(unsigned short)((unsigned)U[i] * U[i])": lambda i: U[i] * U[i],
    "__double2half(D[i])": lambda i: D[i].astype("float16"),
}


@pytest.mark.parametrize("text", PITFALLS)
def test_c_reads_it_as_python_does(text):
    source = kv.Schedule(kv.compute(8, PITFALLS[text], name="out")).bind("i", "threadIdx.x").build().source
    assert f"  out[i] = {text};\n" in source


def test_no_guard_where_a_split_divides():
    assert "if (" not in over_a_grid(kv.compute(512, lambda i: i)).source


@pytest.mark.nvrtc
@pytest.mark.parametrize("bits", [0x40490FDB, 0x00000001, 0x7F7FFFFF, 0xFF800000, 0x80000000, 0x15AE43FD, 0x15AE43FE])
def test_nvrtc_reads_a_literal_bit_for_bit(bits):
    # 7.038531e-26 lies so near the tie between the last two that Python and C round it differently.
    (number,) = struct.unpack("<f", struct.pack("<I", bits))
    ptx = nvrtc.compile_cuda(kv.Schedule(kv.compute((), lambda: number)).build().source, "compute_75").ptx
    as_int = struct.unpack("<i", struct.pack("<I", bits))[0]
    assert re.search(rf", (0f{bits:08X}|{as_int});", ptx), ptx


@pytest.mark.parametrize("size", [2**31 - 1, 2**31, 2**31 + 5, 2**33 + 5])
def test_indices_past_32_bits_on_the_last_block(size):
    A = kv.placeholder(size, "int8", name="A")
    kernel = over_a_grid(kv.compute(size, lambda i: A[size - 1 - i] + i, name="out"), 1000)
    assert "const long long i = (long long)blockIdx.x * 1000 + threadIdx.x;" in kernel.source
    assert kernel.check(blocks=[kernel.grid[0] - 1]).elements == size % 1000


def test_small_indices_whose_product_passes_32_bits():
    schedule = kv.Schedule(kv.compute((2**23, 1000), lambda i, j: i * 1000 + j, name="out"))
    kernel = schedule.bind("i", "blockIdx.x").bind("j", "threadIdx.x").build()
    assert "out[(long long)i * 1000 + j]" in kernel.source
    positions, values = kernel.simulate(blocks=[2**23 - 1]).result.buffers["out"].written()
    assert list(positions) == list(values) == list(range((2**23 - 1) * 1000, 2**23 * 1000))


def test_a_loop_counter_does_not_overflow():
    assert "for (long long i = 0; i < 2147483648LL;" in kv.Schedule(kv.compute(2**31, lambda i: True)).build().source


NAMES = [
    *("max", "max_", "float", "int4", "threadIdx", "NULL", "INT_MAX", "CUDART_INF_FP16", "__half", "expf", "floor_mod"),
    *("acc", "lane", "mask", "other", "partials", "i", "k", "k_0", "out_kernel", "kv", "schedule", "None", "_", "2x"),
    *(
        "a b",
        "a.b",
        "a_b",
        "größe",
        "行列",
        "ﬁ",
        "x); } //",
        "*/ #error",
        '"); raise SystemExit #',
        "\\",
        "'''",
        "{0}",
        "??/",
    ),
]


def test_odd_tensor_names_are_renamed_without_clashes():
    inputs = [kv.placeholder(100, "float16", name=name) for name in NAMES]
    k = kv.reduce_axis(100)
    out = kv.compute(2, lambda i: kv.max(sum(x[k] for x in inputs) % 1000, axis=k) + kv.exp(i * 0), name="out")
    schedule = kv.Schedule(out).split("k", 50).bind("k_1", "threadIdx.x")
    kernel = schedule.build()
    scope = {}
    parameters = re.findall(r"__restrict__ (.*?)[,)]", kernel.source)
    assert len(set(parameters)) == len(NAMES) + 1
    assert all(re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII) and "__" not in name for name in parameters)
    arrays = {name: np.full(100, number, "f2") for number, name in enumerate(NAMES)}
    assert_array_equal(kernel.simulate(args=arrays).arrays["out"], [sum(range(len(NAMES))) + 1] * 2)
    exec(schedule.to_python(), scope)
    assert scope["schedule"].build().source == kernel.source


def test_odd_stage_and_loop_names():
    tensor = kv.placeholder((2, 2), "int32", name="A")
    k = kv.reduce_axis(2, name="for")
    for name in ("行", "列", 'x"); } //', "main", "a.b"):
        tensor = kv.compute((2, 2), lambda int, threadIdx, x=tensor: kv.sum(x[k, int], axis=k) + threadIdx, name=name)
    schedule = kv.Schedule(tensor).bind('x"); } //.for', "threadIdx.x").bind("threadIdx", "threadIdx.x")
    kernel = schedule.build()
    expected = np.eye(2, dtype="i4")
    scope = {}
    actual = kernel.simulate(expected).arrays["a.b"]
    for _ in range(5):
        expected = expected.sum(0)[:, None] + np.arange(2)
    assert_array_equal(actual, expected)
    assert len({launch.name for launch in kernel.launches}) == 5
    exec(schedule.to_python(), scope)
    assert scope["schedule"].build().source == kernel.source


@pytest.mark.nvrtc
def test_what_a_test_builds_is_queued_for_nvrtc(printed_sources):
    source = kv.Schedule(kv.compute(1, lambda i: i)).build().source
    assert (source, "compute_75") in printed_sources


@pytest.mark.nvrtc
def test_nvrtc_and_its_headers_come_from_wheels():
    from cuda.pathfinder import load_nvidia_dynamic_lib

    if (Path(sys.prefix) / "conda-meta").is_dir():
        pytest.skip("a conda environment has its own NVRTC package")
    if not any(importlib.metadata.distributions(name="kernelviz")):
        pytest.skip("kernelviz is not installed, so its extras did not choose these wheels")
    paths = [load_nvidia_dynamic_lib("nvrtc").abs_path, *nvrtc.include_directories()]
    wheels = [Path(directory).resolve() for directory in site.getsitepackages()]
    assert len(paths) > 1
    assert [path for path in paths if not any(Path(path).resolve().is_relative_to(wheel) for wheel in wheels)] == []
