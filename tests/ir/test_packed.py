"""Tensors of int4 and uint4, which are packed two to a byte."""

import numpy as np
import pytest
from number_kernels import WAYS, as_float64, elementwise, every_code
from numpy.testing import assert_array_equal

import kernelviz as kv
from kernelviz.errors import ArgumentError, WrongResultError
from kernelviz.run.work import work_of

VALUES = np.random.default_rng(0).integers(-8, 8, (6, 64))


def transposed():
    W = kv.placeholder(VALUES.shape, "int4", name="W")
    out = kv.compute(VALUES.shape[::-1], lambda i, j: W[j, i], name="out")
    return kv.Schedule(out).bind("i", "threadIdx.y").bind("j", "threadIdx.x")


@pytest.mark.nvrtc
@pytest.mark.parametrize("way", WAYS, ids=str)
def test_one_thread_writes_each_byte(way):
    kernel, out = transposed().build(), np.zeros((6, 64), "int4").T
    trace = kernel.simulate(VALUES.astype("int4"), out, **way)
    assert kernel.block == (3, 64, 1)
    assert_array_equal(trace.arrays["out"], VALUES.T.astype("int4"), strict=True)
    assert_array_equal(out.astype(int), VALUES.T)


def test_memory_holds_half_a_byte_for_each():
    kernel = transposed().build()
    assert work_of(kernel.call).bytes_moved == VALUES.size
    packed = (VALUES[:, 0::2] & 15 | (VALUES[:, 1::2] & 15) << 4).astype("u1")
    out = kernel.simulate(packed, np.zeros((64, 3), "u1")).arrays["out"]
    assert_array_equal(out, (VALUES[0::2] & 15 | (VALUES[1::2] & 15) << 4).T.astype("u1"), strict=True)


@pytest.mark.nvrtc
def test_one_access_brings_32_weights():
    W, x = kv.placeholder((4, 1024), "uint4", name="W"), kv.placeholder(1024, "int8", name="x")
    scale, k = kv.placeholder((4, 32), name="scale"), kv.reduce_axis(1024)
    out = kv.compute(4, lambda i: kv.sum((W[i, k] - 8) * x[k] * scale[i, k // 32], axis=k), name="out")
    kernel = kv.Schedule(out).bind("i", "blockIdx.x").split("k", 32).bind("k_0", "threadIdx.x").vectorize("k_1").build()
    random = np.random.default_rng(0)
    w, v, s = random.integers(0, 16, W.shape), random.integers(-9, 9, 1024), random.integers(1, 4, scale.shape)
    for way in (WAYS[0], WAYS[2]):
        trace = kernel.simulate(w.astype("uint4"), v.astype("i1"), s.astype("f4"), **way)
        assert_array_equal(trace.arrays["out"], (w - 8) * s.repeat(32, 1) @ v)
        totals = trace.counters.groupby("buffer")[["requests", "sectors"]].sum()
        assert totals.loc["W"].tolist() == [4, 64] and totals.loc["scale"].requests == 4


def test_quantising_reads_and_writes_whole_vectors():
    A = kv.placeholder(1024, name="A")
    out = kv.compute(1024, lambda i: kv.round(A[i] * 10).astype("int4"), name="out")
    kernel = kv.Schedule(out).split("i", 16).bind("i_0", "threadIdx.x").vectorize("i_1").build()
    a = np.linspace(-1, 1, 1024, dtype="f4")
    trace = kernel.simulate(a)
    assert_array_equal(trace.arrays["out"].astype(int), np.clip(np.rint(a * 10), -8, 7))
    assert trace.counters.groupby("buffer").requests.sum().to_dict() == {"A": 8, "out": 1}
    assert kernel.check().elements == 512


@pytest.mark.parametrize(
    "arrange",
    [
        lambda s: s,
        lambda s: s.inline("W_padded"),
        lambda s: s.compute_at("W_padded", "i"),
        lambda s: s.inline("W_padded").cache_read("W", "shared", at="i"),
    ],
)
def test_a_4_bit_stage_can_be_placed_anywhere(arrange):
    P = kv.pad(kv.placeholder(VALUES.shape, "int4", name="W"), [0, (1, 1)], value=-3)
    out = kv.compute((6, 65), lambda i, j: P[i, j + 1] * P[i, j], name="out")
    kernel = arrange(kv.Schedule(out).bind("i", "blockIdx.x").bind("j", "threadIdx.x")).build()
    padded = np.pad(VALUES, [(0, 0), (1, 1)], constant_values=-3)
    assert_array_equal(kernel.simulate(VALUES.astype("int4")).arrays["out"], padded[:, 1:] * padded[:, :-1])
    kernel.check()


def test_codes_can_index_a_table_or_stand_for_float4():
    W, table = kv.placeholder(256, "uint4", name="W"), kv.placeholder(16, name="table")
    out = kv.compute(256, lambda i: table[W[i]] - W[i].reinterpret("fp4"), name="out")
    arrays = kv.Schedule(out).build().simulate(table=as_float64(every_code("float4_e2m1fn")).astype("f4")).arrays
    assert not arrays["out"].any()
    assert set(arrays["W"][1::2].astype(int)) == set(range(16))


def test_a_size_is_read_off_the_values():
    W = kv.placeholder(2 * kv.size("n"), "int4", name="W")
    out = kv.compute(W.shape, lambda i: (W[i] + 1).astype("int4"), name="out")
    kernel = kv.Schedule(out).split("i", 32).bind("i_0", "blockIdx.x").bind("i_1", "threadIdx.x").build()
    assert_array_equal(kernel.simulate(VALUES[0].astype("int4")).arrays["out"], (VALUES[0] + 1).astype("int4"))
    kernel.check()


def test_it_is_shown_and_exported_as_written():
    schedule, rebuilt = transposed(), {}
    assert 'kv.compute((64, 6), lambda i, j: W[j, i], name="out")' in schedule.to_python()
    exec(schedule.to_python(), rebuilt)
    assert rebuilt["schedule"].build().source == schedule.build().source
    assert repr(rebuilt["out"]) == "out: int4[64, 6]\nout[i, j] = W[j, i]"


@pytest.mark.nvrtc
def test_a_saved_kernel_takes_and_gives_values(tmp_path):
    transposed().build().save(tmp_path / "transpose.cu")
    kernel = kv.load(tmp_path / "transpose.cu")
    assert_array_equal(kernel.simulate(VALUES.astype("int4")).arrays["out"].astype(int), VALUES.T)
    assert kernel.with_args(VALUES.astype("int4"), reference=lambda W: W.T).check().elements == VALUES.size // 2
    with pytest.raises(WrongResultError, match="two 4-bit values"):
        kernel.with_args(reference=lambda W: W.reshape(W.T.shape)).check()


@pytest.mark.parametrize(
    ("describe", "message"),
    [
        (lambda W, k: kv.placeholder((4, 7), "int4", name="V"), r"V holds int4.*even.*\(4, 7\)"),
        (lambda W, k: kv.placeholder((), "uint4"), "even"),
        (lambda W, k: kv.placeholder(kv.size("n"), "int4"), r"2 \* kv.size"),
        (lambda W, k: kv.compute(2, lambda i: kv.max(W[k], axis=k).astype("int4")), "its own kv.compute"),
        (lambda W, k: kv.compute(8, lambda i: W[i + 1]), r"W\[i \+ 1\].*\(8,\).*is 8, not in 0 to 7"),
        (lambda W, k: kv.const(8, "int4"), "8 does not fit int4"),
    ],
)
def test_refusals(describe, message):
    with pytest.raises(kv.AlgorithmError, match=message):
        describe(kv.placeholder(8, "int4", name="W"), kv.reduce_axis(8))


@pytest.mark.parametrize(
    "array", [np.zeros(128, "i1"), np.zeros(128, "u1"), np.zeros(64, "int4"), np.zeros(128, "uint4")]
)
def test_a_wrong_array_is_told_both_forms(array):
    with pytest.raises(
        ArgumentError, match=r"shape \(128,\) and .astype\(ml_dtypes.int4\); or uint8 with shape \(64,\)"
    ):
        elementwise(lambda a: a + 1, np.zeros(128, "int4")).build().simulate(array)


def test_loops_and_pictures_say_that_they_count_bytes():
    assert "out[i, j * 2], out[i, j * 2 + 1] = W[j * 2, i], W[j * 2 + 1, i]" in repr(transposed())
    words = [text.get_text() for ax in kv.plot_grid(transposed()).axes for text in ax.texts]
    assert "the block writes 192 bytes of int4" in " ".join(words).replace("\n", " ")
