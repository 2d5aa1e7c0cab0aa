"""The meaning of expressions, checked against the same formulas in NumPy."""

import math
import operator
import re

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from strategies import DTYPES

import kernelviz as kv


def result(output, *arrays, inputs=None):
    return kv.Schedule(output, inputs=inputs).build().simulate(*arrays).arrays[output.name]


def mapped(function, *arrays):
    """Return `function` of each element, computed by one thread per element."""
    inputs = [kv.placeholder(a.shape, a.dtype, name=f"X{n}") for n, a in enumerate(arrays)]
    out = kv.compute(len(arrays[0]), lambda i: function(*(x[i] for x in inputs)), name="out")
    return kv.Schedule(out, inputs=inputs).bind("i", "threadIdx.x").build().simulate(*arrays).arrays["out"]


def element(dtype):
    return kv.placeholder(1, dtype)[0]


def reduced(combine, array, **options):
    A, k = kv.placeholder(array.shape, array.dtype, name="A"), kv.reduce_axis(len(array))
    return result(kv.compute((), lambda: combine(A[k], axis=k, **options), name="out"), array)


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("int64", "float16", "float16"),
        ("int32", "float32", "float32"),
        ("uint8", "bfloat16", "bfloat16"),
        ("float16", "float32", "float32"),
        ("float16", "bfloat16", "float32"),
        ("float32", "float64", "float64"),
        ("int8", "uint8", "int16"),
        ("int32", "uint32", "int64"),
        ("bool", "bool", "int32"),
        ("bool", "uint8", "uint8"),
        ("int64", 0.5, "float32"),
        ("int32", np.float64(0.5), "float32"),
        ("float16", 0.5, "float16"),
        ("bfloat16", ml_dtypes.bfloat16(0.5), "bfloat16"),
        ("uint8", 3, "uint8"),
        ("int8", np.int64(3), "int8"),
    ],
)
def test_promotion(a, b, expected):
    other = element(b) if isinstance(b, str) else b
    assert (element(a) * other).dtype == (other + element(a)).dtype == expected


def test_integer_division_and_math_give_float32():
    assert (element("int64") / element("int64")).dtype == kv.sqrt(element("int64")).dtype == "float32"
    assert_array_equal(mapped(lambda x: x / 2, np.int32([-3, 7])), np.float32([-1.5, 3.5]), strict=True)


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_computes_and_reduces(dtype):
    a = np.array([0, 1, 5, 9]).astype(dtype)
    assert_array_equal(
        mapped(lambda x: kv.where(x > 0, x * x + x, 7).astype(dtype), a),
        np.where(a, a * a + a, 7).astype(dtype),
        strict=True,
    )
    assert_array_equal(reduced(kv.max, a), a.max(), strict=True)


@pytest.mark.parametrize(
    ("spec", "name"), [(np.float16, "float16"), (np.dtype("i8"), "int64"), (float, "float32"), ("double", "float64")]
)
def test_dtype_spellings(spec, name):
    assert kv.placeholder(1, spec).dtype == name


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "float32", "float64"])
def test_floor_division_of_data(dtype):
    a, b = np.array([7, -7, 7, -7, 6, -6, 0], dtype), np.array([2, 2, -2, -2, -3, 3, -5], dtype)
    assert_array_equal(mapped(operator.floordiv, a, b), [3, -4, -4, 3, -2, -2, 0])
    assert_array_equal(mapped(operator.mod, a, b), [1, 1, -1, -1, 0, 0, 0])


@pytest.mark.parametrize(
    "formula",
    [
        lambda i: (i - 3) // 2,
        lambda i: (i - 5) % 3,
        lambda i: i // -3,
        lambda i: i % -3,
        lambda i: (i - 2**21) // 7,
        lambda i: -9 % (i + 1),
    ],
)
def test_floor_division_of_indices(formula):
    assert_array_equal(result(kv.compute(8, lambda i: formula(i), name="out")), [formula(i) for i in range(8)])  # noqa: PLW0108


def test_a_negative_index_wraps_with_modulo():
    A, a = kv.placeholder(8, name="A"), np.arange(8, dtype="f4")
    assert_array_equal(result(kv.compute(8, lambda i: A[(i - 1) % 8], name="out"), a), np.roll(a, 1))


def test_narrow_integers_wrap_and_floats_truncate():
    assert_array_equal(mapped(lambda x: (x + 100) // 2, np.uint8([200, 10])), [22, 55])
    assert_array_equal(mapped(lambda x: x.astype("int32"), np.float32([-1.9, 1.9, 1e20])), [-1, 1, 2**31 - 1])


def test_float64_is_rounded_once_to_float16():
    a = np.array([1 + 2**-11 + 2**-40])
    assert mapped(lambda x: x.astype("float16"), a)[0] == np.float16(1 + 2**-10)


def test_bits_and_conditions():
    a = np.int32([-8, -1, 0, 5, 12])
    for formula in (
        lambda x: (x & 6 | 1) ^ ~x,
        lambda x: (x << 2) + (x >> 1),
        lambda x: (x > 0) & ~(x == 5) | (x < -1),
    ):
        assert_array_equal(mapped(formula, a), formula(a), strict=True)


MATH = {
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt")},
    **{name: getattr(np, name) for name in ("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh")},
    **{name: getattr(np, name) for name in ("abs", "floor", "ceil", "trunc", "round", "isnan", "isinf")},
    "rsqrt": lambda x: x**-0.5,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf),
}
PAIRWISE = {"power": np.power, "atan2": np.arctan2, "maximum": np.fmax, "minimum": np.fmin}


@pytest.mark.parametrize(
    ("dtype", "rtol"), [("float16", 2e-3), ("bfloat16", 2e-2), ("float32", 1e-6), ("float64", 1e-14)]
)
def test_every_math_function(dtype, rtol):
    a = np.array([-1.5, -0.25, 0.125, 0.75, 2.5, np.inf, np.nan]).astype(dtype)
    A = kv.placeholder(7, dtype, name="A")
    outputs = [kv.compute(7, lambda i, f=f: getattr(kv, f)(A[i]), name=f) for f in MATH]
    outputs += [kv.compute(7, lambda i, f=f: getattr(kv, f)(A[i], 0.5), name=f) for f in PAIRWISE]
    arrays = kv.Schedule(outputs).build().simulate(a).arrays
    with np.errstate(all="ignore"):
        for name, function in {**MATH, **PAIRWISE}.items():
            expected = function(a.astype("f8"), 0.5) if name in PAIRWISE else function(a.astype("f8"))
            assert_allclose(arrays[name].astype("f8"), expected, rtol=rtol, err_msg=name)


def test_small_powers_are_exact():
    assert_array_equal(mapped(lambda x: x**3, np.int32([-1001, 2])), np.int32([-(1001**3), 8]), strict=True)
    assert_allclose(mapped(lambda x: 2**x + x**-1, np.float32([1, 4])), [3, 16.25])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_literals_are_kept_bit_for_bit(dtype):
    numbers = [math.pi, 1e-20, math.inf, -math.inf, -0.0, 0.0, 1 / 3, 1e-45, 65504.0]
    outputs = [kv.compute((), lambda x=x: kv.const(x, dtype), name=f"c{n}") for n, x in enumerate(numbers)]
    kernel = kv.Schedule(outputs).build()
    arrays, expected = kernel.simulate().arrays, np.array(numbers).astype(dtype)
    assert b"".join(arrays[out.name].tobytes() for out in outputs) == expected.tobytes()
    printed = [
        re.search(r"-?(inf|\d+\.\d+(e.\d+)?|\de.\d+)", text)[0] for text in re.findall(r"\] = (.*)", kernel.source)
    ]
    assert np.array([float(text) for text in printed]).astype(dtype).tobytes() == expected.tobytes()


def test_where_loads_only_the_branch_taken():
    A = kv.placeholder(4, name="A")
    kernel = kv.Schedule(kv.compute(6, lambda i: kv.where((i >= 1) & (i < 5), A[i - 1], -1), name="out")).build()
    trace = kernel.simulate(np.float32([1, 2, 3, 4]))
    assert_array_equal(trace.arrays["out"], [-1, 1, 2, 3, 4, -1])
    assert trace.counters.query("op == 'load'").requests.sum() == 4


@pytest.mark.parametrize(
    ("widths", "numpy_widths"), [(1, 1), (0, 0), ([(2, 0), 1], [(2, 0), (1, 1)]), (np.array([0, 3]), [(0, 0), (3, 3)])]
)
def test_pad(widths, numpy_widths):
    a = np.arange(6, dtype="f4").reshape(2, 3)
    padded = kv.pad(kv.placeholder((2, 3), name="A"), widths, value=-np.inf)
    assert_array_equal(result(padded, a), np.pad(a, numpy_widths, constant_values=-np.inf))


def test_reduction_over_a_list_of_axes_with_ranges():
    a = np.arange(60, dtype="i4").reshape(3, 4, 5)
    A, k, r = kv.placeholder(a.shape, "int32", name="A"), kv.reduce_axis((1, 3)), kv.reduce_axis((-2, 1), name="r")
    out = kv.compute(4, lambda i: kv.sum(A[k, i, r + 3] * r, axis=[k, r]), name="out")
    assert_array_equal(result(out, a), (a[1:3, :, 1:4] * [-2, -1, 0]).sum((0, 2)))


@pytest.mark.parametrize(
    ("combine", "array", "options", "expected"),
    [
        (kv.sum, np.float16([2048] + [1] * 8), {}, np.float16(2056)),
        (kv.sum, np.array([256] + [1] * 8, ml_dtypes.bfloat16), {}, ml_dtypes.bfloat16(264)),
        (kv.sum, np.float16([60000, 60000]), {"dtype": "float32"}, np.float32(120000)),
        (kv.sum, np.float32([2**24, 1]), {"dtype": "float64"}, np.float64(2**24 + 1)),
        (kv.sum, np.int8([100, 100]), {}, np.int32(200)),
        (kv.sum, np.array([True, False, True]), {}, np.int32(2)),
        (kv.sum, np.int32([2**30] * 4), {"dtype": "int64"}, np.int64(2**32)),
        (kv.max, np.float32([-np.inf, -np.inf]), {}, np.float32(-np.inf)),
        (kv.min, np.float64([np.inf]), {}, np.float64(np.inf)),
        (kv.max, np.int32([-(2**31)]), {}, np.int32(-(2**31))),
        (kv.max, np.int64([-(2**63)]), {}, np.int64(-(2**63))),
        (kv.min, np.uint64([2**64 - 1]), {}, np.uint64(2**64 - 1)),
        (kv.min, np.uint32([2**32 - 1]), {}, np.uint32(2**32 - 1)),
    ],
)
def test_reduction_types_and_identities(combine, array, options, expected):
    assert_array_equal(reduced(combine, array, **options), expected, strict=True)


def test_a_reduction_under_where_loads_only_where_it_is_used():
    a = np.arange(6, dtype="f4").reshape(2, 3)
    A, k = kv.placeholder((2, 3), name="A"), kv.reduce_axis(3)
    assert_array_equal(
        result(kv.compute(4, lambda i: kv.where(i < 2, kv.sum(A[i, k], axis=k), -1), name="out"), a), [3, 12, -1, -1]
    )


def test_an_epilogue_can_use_its_reduction_twice():
    a = np.float32([[1, 2], [-3, 1]])
    A, k = kv.placeholder((2, 2), name="A"), kv.reduce_axis(2)

    def leaky(i):
        total = kv.sum(A[i, k], axis=k)
        return kv.where(total > 0, total, total / 4) + A[i, 0]

    assert_array_equal(result(kv.compute(2, leaky, name="out"), a), [4, -3.5])


def test_softmax_of_rows_near_minus_ten_thousand():
    a = np.random.default_rng(0).normal(-10000, 2, (3, 11)).astype("f4")
    A, k = kv.placeholder(a.shape, name="A"), kv.reduce_axis(11)
    top = kv.compute(3, lambda i: kv.max(A[i, k], axis=k), name="top")
    total = kv.compute(3, lambda i: kv.sum(kv.exp(A[i, k] - top[i]), axis=k), name="total")
    out = kv.compute(a.shape, lambda i, j: kv.exp(A[i, j] - top[i]) / total[i], name="out")
    kernel = (
        kv.Schedule(out).bind("top.k", "threadIdx.x").bind("total.k", "threadIdx.y").bind("j", "threadIdx.x").build()
    )
    powers = np.exp(a - a.max(1, keepdims=True))
    assert_allclose(kernel.simulate(a).arrays["out"], powers / powers.sum(1, keepdims=True), rtol=1e-5)
    assert [launch.name for launch in kernel.launches] == ["top_kernel", "total_kernel", "out_kernel"]


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "uint64"])
def test_gather(dtype):
    a, rows = np.arange(400, dtype="f4").reshape(100, 4), np.array([99, 0, 70], dtype)
    A, R = kv.placeholder(a.shape, name="A"), kv.placeholder(3, dtype, name="R")
    out = kv.compute((3, 4), lambda i, j: A[R[i], j], name="out")
    assert_array_equal(result(out, a, rows), a[rows])
    with pytest.raises(kv.KernelFault, match="out-of-bounds"):
        result(out, a, rows + 1)


def test_arguments_come_in_order_of_first_use_unless_listed():
    A, B = kv.placeholder(1, name="A"), kv.placeholder(1, name="B")
    out, one, five = kv.compute(1, lambda i: B[i] - A[i], name="out"), np.float32([1]), np.float32([5])
    assert result(out, five, one)[0] == 4
    assert result(out, five, one, inputs=[A, B])[0] == -4


def test_numpy_integers_serve_as_ints():
    n = np.int64(6)
    A, k = kv.placeholder(np.array([2, 6]), name="A"), kv.reduce_axis((np.uint8(1), n))
    out = kv.compute(np.int32(1), lambda i: kv.sum(np.int8(2) * A[np.int64(1), k], axis=k), name="out")
    schedule = kv.Schedule(out).split("k", np.array([2, 3])).unroll("k_1", np.int16(3))
    assert schedule.build().simulate(np.ones((2, 6), "f4")).arrays["out"][0] == 10
    assert "np." not in schedule.to_python()


A, K = kv.placeholder(8, name="A"), kv.reduce_axis(8)


def nested(depth):
    value = A[0]
    for _ in range(depth):
        value = value + 1
    return value


def test_the_deepest_expression_builds():
    assert result(kv.compute((), lambda: nested(148), name="out"), np.zeros(8, "f4")) == 148


REFUSALS = {
    "Unsupported dtype 'complex64'": lambda: kv.placeholder(4, "complex64"),
    "Did you mean 'float32'": lambda: kv.placeholder(4, "flaot32"),
    "must be at least 1, not 0": lambda: kv.placeholder((4, 0)),
    "must be an integer, not 2.5": lambda: kv.placeholder(2.5),
    "2**60 elements": lambda: kv.placeholder((2**31, 2**31)),
    "16 dimensions": lambda: kv.placeholder((1,) * 17),
    "one line of text": lambda: kv.placeholder(4, name="a\nb"),
    "must be an identifier": lambda: kv.reduce_axis(4, name="k; }"),
    "runs from 3 to 3": lambda: kv.reduce_axis((3, 3)),
    "at i = 7, index 0 is 8, not in 0 to 7": lambda: kv.compute(8, lambda i: A[i + 1]),
    "index 0 is -1": lambda: kv.compute(8, lambda i: A[-1]),
    "at i = 8, index 0 is 8": lambda: kv.compute(10, lambda i: kv.where(i < 9, A[i], 0)),
    "at i = 0, index 0 is -1": lambda: kv.compute(8, lambda i: kv.where(A[i] > 0, A[i - 1], 0)),
    "at i = 1, k = 7": lambda: kv.compute(2, lambda i: kv.sum(A[i + K], axis=K)),
    "at i = 1099511627775": lambda: kv.compute(2**40, lambda i: A[(i + 1) // 2**37]),
    "not 2": lambda: A[0, 0],
    "cannot be sliced": lambda: A[:],
    "Divide with //": lambda: A[K / 2],
    "cannot be iterated": lambda: list(A),
    "not on whole tensors": lambda: 2 * A,
    "Index a tensor": lambda: kv.exp(A),
    "(a < b) & (b < c)": lambda: 0 < K < 4,
    "kv.maximum for max()": lambda: max(A[0], 0),
    "in place of the math module": lambda: math.exp(A[0]),
    "put parentheses around each one": lambda: A[0] > 0 & A[1],
    "300 does not fit uint8": lambda: element("uint8") + 300,
    "fits no float": lambda: A[0] * 10**400,
    "No integer type holds both": lambda: element("uint64") + element("int8"),
    "divides an integer by zero": lambda: K % 0,
    "a shift must be from 0 to 31": lambda: element("int32") << 32,
    "can shift by 64 or more": lambda: kv.compute(100, lambda i: 5 >> i),
    "can exceed 64 bits": lambda: kv.compute(10**5, lambda i: i**4 % 7),
    "must take 2 arguments": lambda: kv.compute((2, 2), lambda i: A[i]),
    "not NoneType": lambda: kv.compute(2, lambda i: None),
    "belongs inside its reduction": lambda: kv.compute(8, lambda i: A[K]),
    "two loops called 'k'": lambda: kv.compute(8, lambda k: kv.sum(A[K], axis=K)),
    "2 different reductions": lambda: kv.compute(1, lambda i: kv.sum(A[K], axis=K) + kv.max(A[K], axis=K)),
    "holds another reduction": lambda: kv.sum(kv.sum(A[K], axis=K), axis=K),
    "one axis twice": lambda: kv.sum(A[K], axis=[K, K]),
    "use kv.maximum": lambda: kv.max(A[0], 0),
    "nested 150 deep": lambda: kv.compute((), lambda: nested(5000)),
    "A pad width must be at least 0": lambda: kv.pad(A, -1),
    "cannot put 0.5 in a tensor of int32": lambda: kv.pad(kv.placeholder(3, "int32"), 1, 0.5),
    "Wrap it in a lambda": lambda: kv.compute((2, 2), max),
    "Two tensors are called 'A'": lambda: kv.Schedule(kv.compute(8, lambda i: A[i], name="A")),
    "inputs= leaves out A": lambda: kv.Schedule(kv.compute(8, lambda i: A[i]), inputs=[]),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusal(message):
    with pytest.raises(kv.AlgorithmError, match=re.escape(message)):
        REFUSALS[message]()
