"""The float8, float6 and float4 types, in every place that accepts a dtype."""

import re

import ml_dtypes
import numpy as np
import pytest
from number_kernels import WAYS, as_float64, assert_same_numbers, elementwise, every_code

import kernelviz as kv
from kernelviz.errors import ArgumentError, WrongResultError

E4M3 = ml_dtypes.float8_e4m3fn


def element(dtype):
    return kv.placeholder(2, dtype, name="A")[0]


@pytest.mark.parametrize(
    ("spelling", "name"),
    [
        *(
            (text, "float8_e4m3fn")
            for text in ("float8_e4m3", " FP8 E4M3", "e4m3", "__nv_fp8_e4m3", E4M3, np.dtype(E4M3))
        ),
        ("torch.float8_e5m2", "float8_e5m2"),
        ("float8_e8m0", "float8_e8m0fnu"),
        ("fp6_e3m2", "float6_e3m2fn"),
        ("fp4", "float4_e2m1fn"),
        ("__nv_bfloat16", "bfloat16"),
        (ml_dtypes.uint4, "uint4"),
    ],
)
def test_spellings(spelling, name):
    assert kv.placeholder(2, spelling).dtype == name


@pytest.mark.parametrize(
    ("spelling", "message"),
    [
        (ml_dtypes.float8_e4m3, "ends at 240.*float8_e4m3fn"),
        (np.dtype(ml_dtypes.float8_e4m3), "ends at 240"),
        ("fp8", "float8_e4m3fn, float8_e5m2 or"),
        ("float4", "vectorize"),
        ("float8_e4m3fnuz", "Unsupported dtype"),
    ],
)
def test_other_formats_are_refused(spelling, message):
    with pytest.raises(kv.AlgorithmError, match=message):
        kv.placeholder(2, spelling)


def test_an_array_of_the_other_e4m3_is_refused():
    kernel = elementwise(lambda a: a, np.zeros(64, E4M3)).build()
    with pytest.raises(ArgumentError, match="ends at 240"):
        kernel.simulate(np.zeros(64, ml_dtypes.float8_e4m3))


def test_arithmetic_is_float32_and_a_choice_keeps_the_type():
    a, k = element("e4m3"), kv.reduce_axis(2)
    assert {x.dtype for x in (a * a, -a, a + 1, a * element("half"), kv.exp(a), kv.max(a, axis=k))} == {"float32"}
    assert kv.where(a > 0, a, 0).dtype == kv.sum(a, axis=k, dtype="e4m3").dtype == "float8_e4m3fn"
    assert kv.where(a > 0, a, float("-inf")).dtype == kv.where(a > 0, a, element("e5m2")).dtype == "float32"
    assert repr(kv.const(1000, "e4m3")) == 'kv.const(448.0, "float8_e4m3fn")'
    assert repr(a + E4M3(1.5)) == "A[0] + 1.5"


@pytest.mark.parametrize(
    ("dtype", "headers"), [("int4", []), ("half", ["fp16"]), ("e8m0", ["fp8"]), ("e3m2", ["fp6"]), ("e2m1", ["fp4"])]
)
def test_only_the_needed_headers_are_included(dtype, headers):
    source = elementwise(lambda a: a.astype(dtype), np.zeros(128, "f4")).build().source
    assert re.findall(r"#include <cuda_(\w+)\.h>", source) == headers


@pytest.mark.nvrtc
@pytest.mark.parametrize("dtype", ["float8_e5m2", "float4_e2m1fn"])
def test_every_code_passes_through_caches_and_shuffles(dtype):
    a = np.resize(every_code(dtype), (8, 32))
    A, B = kv.placeholder(a.shape, dtype, name="A"), kv.placeholder(a.shape, dtype, name="B")
    out = kv.compute(a.shape, lambda i, j: kv.where(j < 20, A[i, 31 - j], B[i, (j + 1) % 32]), name="out")
    schedule = kv.Schedule(out).bind("i", "blockIdx.x").bind("j", "threadIdx.x")
    kernel = schedule.cache_read(A, "warp", at="i").cache_read(B, "shared", at="i", vector=4).build()
    for way in WAYS:
        trace = kernel.simulate(a, a, **way)
        assert trace.arrays["out"].tobytes() == np.hstack([a[:, ::-1][:, :20], np.roll(a, -1, 1)[:, 20:]]).tobytes()
    shuffles = kernel.simulate(a, a).shuffles
    assert shuffles.sent.tolist() == as_float64(a[0]).tolist()
    assert kv.plot_shuffle(kernel).axes


@pytest.mark.parametrize("dtype", ["float8_e4m3fn", "float8_e8m0fnu", "float4_e2m1fn"])
def test_check_passes_a_sum_and_its_seeded_inputs_vary(dtype):
    A, k = kv.placeholder((4, 64), dtype, name="A"), kv.reduce_axis(64)
    out = kv.compute(4, lambda i: (kv.sum(A[i, k] * A[i, k], axis=k) / 200).astype(dtype), name="out")
    kernel = kv.Schedule(out).bind("i", "blockIdx.x").bind("k", "threadIdx.x").build()
    assert kernel.check().elements == 4
    seeded = as_float64(kernel.simulate().arrays["A"])
    assert np.isfinite(seeded).all() and len(np.unique(seeded)) >= 6


def test_check_sees_a_result_that_is_one_code_off(monkeypatch):
    kernel = elementwise(lambda a: (a * 3).astype(E4M3), np.zeros(64, "f4")).build()
    monkeypatch.setattr("kernelviz.sim.ir.expressions.convert", lambda x, to: (x.astype(to).view("u1") ^ 1).view(to))
    with pytest.raises(WrongResultError, match="64 of 64"):
        kernel.check()


@pytest.mark.nvrtc
def test_a_saved_kernel_loads_with_its_types(tmp_path):
    a = every_code("float6_e3m2fn")
    kernel = elementwise(lambda a: (a * 20).astype(E4M3), a).build(device="H100")
    kernel.save(tmp_path / "scale.cu")
    expected = np.clip(as_float64(a) * 20, -448, 448).astype(E4M3)
    assert_same_numbers(kv.load(tmp_path / "scale.cu").simulate(a).arrays["out"], expected)
    assert kernel.resources().registers > 0


@pytest.mark.nvrtc
def test_cuda_source_takes_arrays_scalars_and_vectors_of_them():
    source = """
        #include <cuda_fp8.h>
        __global__ void scale(const __nv_fp8x2_e4m3* x, __nv_fp8_e8m0 by, __nv_fp8_e5m2* y) {
          const float2 pair = (float2)x[threadIdx.x];
          y[threadIdx.x] = __nv_fp8_e5m2((pair.x + pair.y) * (float)by);
        }"""
    x = np.linspace(-448, 448, 64).astype(E4M3)
    kernel = kv.from_cuda(source, grid=1, block=32, device="L4").with_args(x, 100, np.zeros(32, "float8_e5m2"))
    assert kernel.with_args(reference=lambda x: as_float64(x).reshape(-1, 2).sum(1) * 128).check().elements == 32
    with pytest.raises(WrongResultError):
        kernel.with_args(reference=lambda x: as_float64(x).reshape(-1, 2).sum(1) * 100).check()


@pytest.mark.nvrtc
def test_reinterpreting_keeps_the_bits():
    pairs = [("f4", "i4"), ("u4", "f4"), ("f8", "u8"), ("f2", "bfloat16"), ("i2", "f2"), ("i1", "u1"), (E4M3, "i1")]
    pairs += [("u1", "float8_e8m0fnu"), ("float8_e5m2", E4M3), ("u1", "float6_e2m3fn")]
    random = np.random.default_rng(0)
    arrays = [np.frombuffer(random.bytes(256), source)[:32] for source, _ in pairs]
    inputs = [kv.placeholder(32, array.dtype) for array in arrays]
    outputs = [
        kv.compute(32, lambda i, A=A, to=to: A[i].reinterpret(np.dtype(to)), name=f"y{n}")
        for n, (A, (_, to)) in enumerate(zip(inputs, pairs, strict=True))
    ]
    schedule = kv.Schedule(outputs, inputs=inputs)
    for output in outputs:
        schedule = schedule.bind(f"{output.name}.i", "threadIdx.x")
    expected = [array.tobytes() for array in (*arrays[:-1], arrays[-1] & 63)]
    for way in WAYS:
        results = schedule.build().simulate(*arrays, **way).arrays
        assert [results[output.name].tobytes() for output in outputs] == expected


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("float32", "int16", r"32 bits, as int16, which has 16.*\(int32, uint32, float32\)"),
        ("int4", "int8", "4 bits"),
        ("e4m3", "e2m1", "8 bits"),
        ("bool", "uint8", "astype"),
    ],
)
def test_reinterpreting_needs_one_size(source, target, message):
    with pytest.raises(kv.AlgorithmError, match=message):
        element(source).reinterpret(target)


def test_the_picture_of_types_has_their_bits_and_values():
    figure = kv.plot_dtypes("fp4", "e8m0", "int4", "half")
    bits, values = figure.axes
    assert [text.get_text() for text in bits.texts] == ["1", "2", "1", "8", "1", "3", "1", "5", "10"]
    assert values.texts[0].get_text() == "0.5 to 6, then it saturates; NaN becomes 6"
    lines = [2 ** segment[0, 0] for segment in values.collections[0].get_segments()]
    assert lines == pytest.approx([0.5, 1, 1.5, 2, 3, 4, 6])
