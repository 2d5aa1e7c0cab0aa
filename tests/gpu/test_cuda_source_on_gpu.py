"""CUDA that we did not write, on the stand-in and on a real GPU."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kernelviz as kv

X = np.arange(32, dtype=np.float32)
AXPY = """
extern "C" __global__ void axpy(float a, const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}"""


def one_warp(source, **options):
    return kv.from_cuda(source, grid=1, block=32, **options)


def test_python_scalars_take_the_declared_types(cupy):
    kernel = one_warp("""
    #include <cuda_bf16.h>
    #include <cuda_fp16.h>
    __global__ void f(double* out, float a, char b, double c, bool d, long long e, unsigned short g, __half h,
                      __nv_bfloat16 k) {
      double values[] = {a, (double)b, c, (double)d, (double)e, (double)g, __half2float(h), __bfloat162float(k)};
      if (threadIdx.x < 8) out[threadIdx.x] = values[threadIdx.x];
    }""")
    values = [5.0, 100, 3, True, -(2**40), 65535.0, 1.5, 2.5]
    assert_array_equal(kernel.run(np.zeros(8), *values), values)
    assert kernel.run(np.zeros(8), *values[:-1], ml_dtypes.bfloat16(7))[-1] == 7


def test_cupy_itself_passes_a_python_float_as_a_double(cupy, tmp_path):
    arch = "sm_{major}{minor}".format_map(cupy.cuda.runtime.getDeviceProperties(0))
    (tmp_path / "k.cubin").write_bytes(one_warp(AXPY).call.program.cubin(arch)[0])
    axpy, y = cupy.RawModule(path=str(tmp_path / "k.cubin")).get_function("axpy"), cupy.zeros(32, np.float32)
    axpy((1,), (32,), (5.0, cupy.asarray(X), y, 32))
    assert not y.get().any()  # the low half of the double 5.0 is zero
    axpy((1,), (32,), (np.float32(5), cupy.asarray(X), y, 32))
    assert_array_equal(y.get(), 5 * X)


def test_the_grid_follows_a_scalar(cupy):
    kernel = kv.from_cuda(AXPY, grid=lambda n: -(-n // 8), block=8)
    assert_array_equal(kernel.run(2, X, np.ones_like(X), 27), np.where(X < 27, 2 * X + 1, 1))


@pytest.mark.parametrize("floats", [32, 15_000])  # past 48 KiB, a kernel must opt in
def test_dynamic_shared_memory(cupy, floats):
    source = """__global__ void reverse(float* x, int n) {
      extern __shared__ float staged[];
      staged[n - 1 - threadIdx.x] = x[threadIdx.x];
      __syncthreads();
      x[threadIdx.x] = staged[n - 32 + threadIdx.x];
    }"""
    kernel = one_warp(source, shared_bytes=lambda n: 4 * n, device="T4")
    assert_array_equal(kernel.run(X.copy(), floats), X[::-1])


def test_structs_by_value(cupy):
    kernel = one_warp("""
    struct Line { char sign; double slope; short steps[2]; };
    struct Gain { float value; };
    __global__ void f(Line line, Gain gain, float2 shift, float* y) {
      y[threadIdx.x] = gain.value * (line.sign * line.slope * threadIdx.x + line.steps[1]) + shift.y;
    }""")
    result = kernel.run({"sign": 2, "slope": 0.5, "steps": (1, 7)}, (3,), (0, 100), np.zeros_like(X))
    assert_array_equal(result, 3 * (X + 7) + 100)


@pytest.mark.parametrize("on_device", [False, True])
def test_structs_that_hold_pointers(cupy, on_device):
    kernel = one_warp("""
    struct View { int stride; const float* data; float scale; };
    struct Out { float* data; };
    __global__ void f(View v, Out out) { out.data[threadIdx.x] = v.scale * v.data[threadIdx.x * v.stride]; }""")
    make = cupy.asarray if on_device else np.array
    data, out = make(np.arange(70, dtype=np.float32))[4:], make(np.zeros_like(X))
    kernel.run({"stride": 2, "data": data, "scale": 3}, {"data": out})
    assert_array_equal(out.get() if on_device else out, 3 * (2 * X + 4))


@pytest.mark.parametrize("linkage", ["", "static"])
def test_variables_are_set_by_name_and_start_afresh(cupy, linkage):
    kernel = one_warp(f"""
    {linkage} __constant__ float weights[2][2] = {{1, 2, 3, 4}};
    {linkage} __device__ int offset = 10;
    {linkage} __device__ int calls;
    __global__ void f(float* y) {{
      y[threadIdx.x] = weights[1][threadIdx.x % 2] + offset + calls;
      __syncthreads();
      if (threadIdx.x == 0) calls += 1;
    }}""")
    y = np.zeros_like(X)
    assert_array_equal(kernel.run(y, weights=X[4:8], offset=np.array(100, np.int32))[:2], [106, 107])
    assert_array_equal(kernel.run(y)[:2], [13, 14])


@pytest.mark.parametrize("on_device", [False, True])
def test_one_array_given_twice_is_one_array(cupy, on_device):
    kernel = one_warp("""__global__ void f(float* a, float* b) {
      a[threadIdx.x] += 1;
      b[threadIdx.x] *= 2;
    }""")
    x = cupy.asarray(X) if on_device else X.copy()
    kernel.run(x, x)
    assert_array_equal(x.get() if on_device else x, 2 * (X + 1))


def test_launches_share_arguments_and_variables(cupy):
    kernel = kv.from_cuda("""
    __device__ float total;
    __global__ void add_up(const float* x) {
      // [thread_extent] blockIdx.x = 4
      // [thread_extent] threadIdx.x = 8
      atomicAdd(&total, x[blockIdx.x * 8 + threadIdx.x]);
    }
    __global__ void subtract(float* y, const float* x) {
      // [thread_extent] threadIdx.x = 32
      y[threadIdx.x] = x[threadIdx.x] - total;
    }""")
    assert_array_equal(kernel.run(x=X, y=np.zeros_like(X)), X - X.sum())


def test_a_template_instance(cupy):
    source = "template <class T, int N> __global__ void fill(T* y) { y[threadIdx.x] = N; }"
    assert_array_equal(one_warp(source, name="fill<short, 7>").run(np.zeros(32, np.int16)), np.full(32, 7))


def test_check_with_and_without_a_reference(cupy):
    kernel = one_warp(AXPY).with_args(5.0, X, np.ones_like(X), 32)
    assert kernel.check().status == "unchecked"
    result = kernel.with_args(reference=lambda a, x, y: a * x + y).check()
    assert (result.status, result.elements) == ("ok", 32)
    assert result.device == kernel.time(warmup=0, repeat=1).device
    with pytest.raises(kv.WrongResultError, match="y differs from NumPy in 32 of 32"):
        kernel.with_args(reference=lambda a, x: a * x).check()
