"""A user's own CUDA functions, and a hook on the source."""

import numpy as np
import pytest
from script_helpers import assert_gives

import kernelviz as kv

SQUARE = "__device__ float square(float x) { return x * x; }"
X = np.arange(64, dtype=np.float32)


def mapped(function, name="Y", size=64):
    A = kv.placeholder(size, name="square")
    return kv.Schedule(kv.compute(size, lambda i: function(A[i]), name=name)).split("i", 32).bind("i_1", "threadIdx.x")


def test_a_function_is_printed_once_and_keeps_its_name():
    square, again = (kv.device_function(text, numpy=np.square) for text in (SQUARE, f"\ufeff\r\n  {SQUARE}  \r\n"))
    kernel = mapped(lambda x: square(x) + again(x + 1)).build()
    assert kernel.source.count("__device__") == 1 and "square(square_[i])" in kernel.source
    assert_gives(kernel, X**2 + (X + 1) ** 2, X)
    assert kernel.check().status == "ok"


def test_two_bodies_under_one_name_are_refused():
    first, second = kv.device_function(SQUARE), kv.device_function(SQUARE.replace("x * x", "x + x"))
    with pytest.raises(kv.AlgorithmError, match="Two device functions are called 'square'"):
        mapped(lambda x: first(x) + second(x)).build()
    with pytest.raises(kv.AlgorithmError, match="Two device functions are called 'square'"):

        @kv.script
        def kernel(Y: kv.array(1)):
            for t in kv.thread_binding(1, "threadIdx.x"):
                Y[t] = first(t) + second(t)


@pytest.mark.nvrtc
def test_with_no_numpy_function_it_runs_as_ptx_and_is_unchecked():
    schedule = mapped(kv.device_function(SQUARE), size=kv.size("n"))
    kernel, namespace = schedule.build(), {}
    np.testing.assert_array_equal(kernel.simulate(X).arrays["Y"], X**2)
    assert kernel.check().status == "unchecked"
    assert kernel.with_args(reference=lambda square: square**2).check().status == "ok"
    with pytest.raises(kv.ArgumentError, match="square is written in CUDA, and has no numpy= function"):
        kernel.simulate(X, engine="ir")
    exec(schedule.to_python(), namespace)
    assert namespace["schedule"].build().source == kernel.source


@pytest.mark.nvrtc
def test_a_check_on_the_simulator_runs_the_cuda_and_not_its_numpy_twin():
    kernel = mapped(kv.device_function(SQUARE, numpy=lambda x: x + x)).build()
    with pytest.raises(kv.WrongResultError):
        kernel.check()


@pytest.mark.nvrtc
def test_a_script_passes_pointers():
    add_up = kv.device_function(
        """
        __device__ __forceinline__ unsigned int lane() { return threadIdx.x % 32; }
        // __device__ void unused(float x) {
        static __device__ void add_up(const __half* __restrict__ from, float *to, int count = 1) {
          for (int i = 0; i < count; ++i) *to += __half2float(from[i]) + lane();
        }
        """
    )

    @kv.script
    def kernel(X: kv.array(64, "float16"), Y: kv.array(32)):
        for t in kv.thread_binding(32, "threadIdx.x"):
            add_up(X[2 * t], Y[t], 2)
            add_up(X, Y[t], 1)

    result = kernel.simulate(X.astype(np.float16)).arrays["Y"]
    np.testing.assert_array_equal(result, X[::2] + X[1::2] + 3 * np.arange(32))


@pytest.mark.parametrize(
    ("text", "options", "arguments", "message"),
    [
        ("float f(float x) { return x; }", {}, (), "defines no function"),
        ("__global__ void f() {}", {}, (), "kv.from_cuda"),
        (SQUARE, {"name": "sqare"}, (), "Did you mean 'square'"),
        (SQUARE + SQUARE, {}, (), "defines square 2 times"),
        ("__device__ float f(float4 v) { return v.x; }", {}, (), "f takes 'float4 v'"),
        ("__device__ float* f(int v) { return 0; }", {}, (), r"f returns 'float\*'"),
        ("__device__ void f(int v) {}", {"numpy": abs}, (), "numpy= is for a function from numbers to a number"),
        ("__device__ void f(int v) {}", {}, (1,), "only a @kv.script can call it"),
        ("__device__ int f(int v) { return v; }", {}, (0.5,), "would lose its fraction"),
        (SQUARE, {}, (1, 2), "takes 1 argument, but got 2"),
    ],
)
def test_a_bad_function_or_call(text, options, arguments, message):
    with pytest.raises(kv.AlgorithmError, match=message):
        kv.device_function(text, **options)(*arguments)


@pytest.mark.nvrtc
def test_the_rewritten_source_is_what_runs_and_is_saved(tmp_path):
    kernel = mapped(lambda x: x * 2, size=kv.size("n")).build()
    commented = kernel.rewrite_source(lambda source: "// mine\n" + source)
    assert commented.check().status == "ok" and "mine" not in kernel.source
    tripled = commented.with_args(X).rewrite_source(lambda source: source.replace("2.0f", "3.0f"))
    tripled.save(tmp_path / "k.cu")
    for changed in (tripled, kv.load(tmp_path / "k.cu")):
        np.testing.assert_array_equal(changed.simulate(X).arrays["Y"], 3 * X)
    with pytest.raises(kv.WrongResultError):
        tripled.check()
    with pytest.raises(kv.ArgumentError, match="its source was rewritten"):
        tripled.simulate(engine="ir")


@pytest.mark.nvrtc
def test_a_hook_can_take_a_barrier_out_of_a_script():
    kernel = kv.examples.histogram(512, blocks=1).rewrite_source(lambda text: text.replace("__syncthreads();", "", 1))
    assert "race" in {finding.kind for finding in kernel.simulate(strict=False).findings}


@pytest.mark.parametrize(
    ("hook", "error", "message"),
    [
        ("text", kv.ArgumentError, "takes a function"),
        (lambda source: None, kv.ArgumentError, "returned NoneType"),
        (lambda source: source.replace("x = 32", "x = 16"), kv.SourceError, "the launch of Y_kernel"),
        (lambda source: source.replace("Y_kernel", "mine"), kv.SourceError, "the name, the parameters"),
        (lambda source: source.replace("Y) {", "Y, int more) {"), kv.SourceError, "the name, the parameters"),
    ],
)
def test_a_bad_hook(hook, error, message):
    with pytest.raises(error, match=message):
        mapped(lambda x: x).build().rewrite_source(hook)
