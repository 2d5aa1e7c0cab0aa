"""Slices, vectors and the narrow types in scripts."""

import ml_dtypes
import numpy as np
import pytest
from number_kernels import WAYS, as_float64, assert_same_numbers
from numpy.testing import assert_array_equal

import kernelviz as kv

X_VALUES = np.random.default_rng(0).integers(-9, 10, 256).astype("f4")


def threads(count=32):
    return kv.thread_binding(count, "threadIdx.x")


def requests(trace):
    return trace.counters[trace.counters.space == "global"].groupby("buffer").requests.sum().to_dict()


@kv.script
def blend(X: kv.array(256), scale: kv.array(32), Y: kv.array(256, "float16")):
    for t in threads():
        v = X[8 * t : 8 * t + 8]
        w = kv.where(v > 0, kv.sqrt(v * v) + v[0], 1 - max(v, -5) * scale[t])
        Y[8 * t : 8 * t + 8] = w.astype("float16") * 2 + kv.vector(range(8))


def expected_blend():
    v = X_VALUES.reshape(32, 8)
    return (np.where(v > 0, v + v[:, :1], 1 - np.maximum(v, -5) * 3) * 2 + np.arange(8)).astype("f2").ravel()


@pytest.mark.nvrtc
@pytest.mark.parametrize("way", WAYS, ids=str)
def test_arithmetic_choice_math_and_casts(way):
    assert_same_numbers(blend.simulate(X_VALUES, np.full(32, 3, "f4"), **way).arrays["Y"], expected_blend())


@pytest.mark.gpu
def test_vectors_on_a_gpu():
    assert_same_numbers(blend.run(X_VALUES, np.full(32, 3, "f4")), expected_blend())


def test_a_slice_is_one_access_and_a_number_is_read_once():
    @kv.script
    def scaled(X: kv.array((2, 128)), scale: kv.array(1), Y: kv.array(128)):
        for t in threads():
            Y[4 * t : 4 * t + 4] += X[1, 4 * t : 4 * t + 4] * scale[0]

    trace = scaled.simulate(X_VALUES.reshape(2, 128), np.float32([2]), np.ones(128, "f4"))
    assert_array_equal(trace.arrays["Y"], 1 + 2 * X_VALUES[128:])
    assert requests(trace) == {"X": 1, "scale": 1, "Y": 2}


@pytest.mark.nvrtc
@pytest.mark.parametrize("way", WAYS, ids=str)
def test_a_vector_accumulates_and_its_lanes_can_be_picked(way):
    @kv.script
    def sums(X: kv.array(256), Y: kv.array((8, 4)), Z: kv.array(8)):
        for t in threads(8):
            staged = kv.shared(32)
            total, i = kv.vector(0.0, 4), 4 * t
            while i < 256:
                total += X[i : i + 4]
                i += 32
            first = total
            total = total[::-1]
            total = kv.where(kv.vector(range(4)) == 1, first[0] * 2, total)
            staged[4 * t : 4 * t + 4] = total
            kv.syncthreads()
            Y[t, :] = staged[28 - 4 * t : 32 - 4 * t]
            Z[t] = sum(first) + first[t % 4]

    arrays, totals = sums.simulate(X_VALUES, **way).arrays, X_VALUES.reshape(8, 8, 4).sum(0)
    assert_array_equal(arrays["Y"], totals[::-1, [3, 0, 1, 0]] * [1, 2, 1, 1])
    assert_array_equal(arrays["Z"], totals.sum(1) + totals[range(8), np.arange(8) % 4])


def test_a_condition_that_all_lanes_share_guards_the_load():
    @kv.script
    def padded(X: kv.array(16), Y: kv.array(128)):
        for t in threads():
            Y[4 * t : 4 * t + 4] = kv.where(t < 4, X[4 * t : 4 * t + 4], -1)

    trace = padded.simulate(X_VALUES[:16])
    assert_array_equal(trace.arrays["Y"], np.pad(X_VALUES[:16], (0, 112), constant_values=-1))
    assert requests(trace) == {"X": 1, "Y": 1}


def test_a_store_does_not_change_what_its_other_lanes_read():
    @kv.script
    def rotate(X: kv.array(4)):
        for _ in threads(1):
            X[:3] = X[1:] + X[0]
            X[1:] = X[:3]

    assert rotate.simulate(np.float32([1, 2, 3, 4])).arrays["X"].tolist() == [3, 3, 4, 5]


@pytest.mark.nvrtc
@pytest.mark.parametrize("way", [WAYS[0], WAYS[2]], ids=str)
def test_a_misaligned_slice_is_a_finding(way):
    @kv.script
    def shifted(X: kv.array(256), Y: kv.array(128)):
        for t in threads():
            staged = kv.shared(256)
            staged[8 * t : 8 * t + 8] = X[8 * t : 8 * t + 8]
            kv.syncthreads()
            Y[4 * t : 4 * t + 4] = staged[3 * t : 3 * t + 4]

    assert [(one.kind, one.buffer) for one in shifted.simulate(strict=False, **way).findings] == [
        ("misaligned", "staged")
    ]


@pytest.mark.nvrtc
@pytest.mark.parametrize("way", WAYS, ids=str)
def test_narrow_types_in_a_script(way):
    @kv.script(device="H100")
    def requantise(
        W: kv.array((2, 256), "int4"), by: ml_dtypes.float8_e8m0fnu, Q: kv.array(256, "uint4"), F: kv.array(32, "e4m3")
    ):
        for t in threads():
            Q[8 * t : 8 * t + 8] = (W[1, 8 * t : 8 * t + 8] * by).astype("uint4")
            F[t] = kv.shfl_xor(W[0, t].astype("e4m3"), 1)

    w = np.resize(X_VALUES.clip(-8, 7), (2, 256))
    arrays = requantise.simulate(w.astype("int4"), 4, **way).arrays
    assert_array_equal(arrays["Q"], (w[1] * 4).clip(0, 15).astype("uint4"), strict=True)
    assert_array_equal(as_float64(arrays["F"]), w[0, np.arange(32) ^ 1])


def test_a_vector_prints_as_a_list():
    @kv.script
    def show(X: kv.array(4, "e4m3")):
        for _ in threads(1):
            print(X[:], f"{X[:2] * 2:.1f}")

    assert show.simulate(np.array([1, 2, 0.5, -3], "float8_e4m3fn")).printed == "[1, 2, 0.5, -3] [2.0, 4.0]\n"


def store(array, key, value):
    array[key] = value


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda X, W, t: X[0, t : 2 * t], "length of a slice"),
        (lambda X, W, t: X[0, 0:8:2], "no step"),
        (lambda X, W, t: X[0:2, 0], "last dimension"),
        (lambda X, W, t: X[0, 4:4], "0 lanes"),
        (lambda X, W, t: X[0, :], "128 lanes"),
        (lambda X, W, t: X[0, 126:130], "ends at 130"),
        (lambda X, W, t: X[0, t / 2 : 4], "sliced with a float32"),
        (lambda X, W, t: X[0, :4] + X[0, :2], "2 and 4 lanes"),
        (lambda X, W, t: X[0, :4][4], "no lane 4"),
        (lambda X, W, t: X[0, :4][t], r"v\[k % 4\]"),
        (lambda X, W, t: bool(X[0, :4] > 0), "neither true nor false"),
        (lambda X, W, t: store(X, (0, 0), X[0, :4]), "one number, not a vector"),
        (lambda X, W, t: store(X, np.s_[0, :4], [1, 2]), "takes 4 lanes"),
        (lambda X, W, t: store(W, np.s_[:4], X[0, :4]), "astype"),
        (lambda X, W, t: store(W, t, 1), "half a byte"),
        (lambda X, W, t: W[t : t + 2], "even indices"),
        (lambda X, W, t: kv.vector(1.0), "needs the lanes"),
        (lambda X, W, t: kv.vector([1, 2], 4), "2 values for 4 lanes"),
    ],
)
def test_mistakes_are_explained(mistake, message):
    with pytest.raises(kv.AlgorithmError, match=message):

        @kv.script
        def wrong(X: kv.array((2, 128)), W: kv.array(64, "int4")):
            for t in threads():
                mistake(X, W, t)


def test_a_slice_given_to_a_python_function_is_loaded_once():
    def ends(v):
        return v[0] - v[-1]

    @kv.script
    def differences(X: kv.array(128), Y: kv.array(32)):
        for t in threads():
            Y[t] = ends(X[4 * t : 4 * t + 4])

    trace = differences.simulate(X_VALUES[:128])
    assert_array_equal(trace.arrays["Y"], X_VALUES[:128:4] - X_VALUES[3:128:4])
    assert requests(trace) == {"X": 1, "Y": 1}
