"""`check` fails on wrong kernels, and only on those."""

from dataclasses import replace

import numpy as np
import pytest

import kernelviz as kv
from kernelviz.check.reference import Reference
from kernelviz.ir.expr import TRUE, Const, Load, Reduce, constant, op, rewrite
from kernelviz.ir.stmt import For, If, map_own_expressions, map_statements
from kernelviz.lang.tensor import buffer_of
from kernelviz.lower import passes
from kernelviz.sim.machine.sources import GivenArray


@pytest.fixture(autouse=True)
def on_the_simulator(monkeypatch):
    """Some of these kernels write out of bounds, which must not reach a GPU."""
    monkeypatch.setattr("kernelviz.check.checking.has_gpu", lambda: False)


@pytest.fixture
def miscompile(monkeypatch):
    """Adds a first pass, which applies a change to every statement."""

    def install(change):
        def broken(function):
            return replace(function, body=map_statements(function.body, change))

        monkeypatch.setattr(passes, "PASSES", (broken, *passes.PASSES))

    return install


def rows(length, term=lambda x: x, combine=kv.sum, dtype="float32", lanes=32):
    A, k = kv.placeholder((4, length), dtype, name="A"), kv.reduce_axis(length)
    schedule = kv.Schedule(kv.compute(4, lambda i: combine(term(A[i, k]), axis=k), name="out"))
    return schedule.bind("i", "blockIdx.x").split("k", lanes).bind("k_1", "threadIdx.x")


def elementwise(formula, dtype="float32", size=4096):
    A, B = kv.placeholder(size, dtype, name="A"), kv.placeholder(size, dtype, name="B")
    schedule = kv.Schedule(kv.compute(size, lambda i: formula(A[i], B[i]), name="out"))
    return schedule.split("i", 256).bind("i_0", "blockIdx.x").bind("i_1", "threadIdx.x")


def one_short(limit):
    def change(stmt):
        is_guard = isinstance(stmt, If) and stmt.condition.args[1] == Const(limit)
        return replace(stmt, condition=op("<", stmt.condition.args[0], limit - 1)) if is_guard else stmt

    return change


@pytest.mark.parametrize(
    ("length", "term", "dtype"),
    [
        (50001, lambda x: x, "float32"),
        (16001, abs, "float32"),
        (4001, lambda x: x, "float16"),
        (50001, lambda x: x, "int32"),
    ],
)
def test_one_missing_term_of_a_long_sum(miscompile, length, term, dtype):
    schedule = rows(length, term, dtype=dtype, lanes=256)
    assert schedule.build().check().elements == 4
    miscompile(one_short(length))
    with pytest.raises(kv.WrongResultError, match=r"differs from NumPy in \d of 4 elements. The first is out\[\d\]"):
        schedule.build().check()


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("combine", [kv.max, kv.min, kv.sum])
def test_a_wrong_identity(monkeypatch, combine, dtype):
    monkeypatch.setattr(Reduce, "identity", property(lambda self: constant(self.combiner == "sum", self.dtype)))
    kernel = rows(100, combine=combine, dtype=dtype).build()
    monkeypatch.undo()
    with pytest.raises(kv.WrongResultError):
        kernel.check()


def swap_indices(stmt):
    def swapped(node):
        return Load(node.buffer, node.indices[::-1]) if isinstance(node, Load) and node.buffer.name == "A" else node

    return map_own_expressions(stmt, lambda expr: rewrite(expr, swapped))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "bfloat16", "float32"])
def test_a_wrong_index(miscompile, dtype):
    A = kv.placeholder((8, 8), dtype, name="A")
    miscompile(swap_indices)
    with pytest.raises(kv.WrongResultError):
        kv.Schedule(kv.compute((8, 8), lambda i, j: A[j, i])).build().check()


def gathers():
    A, P, Q = (
        kv.placeholder((8, 8), name="A"),
        kv.placeholder(8, "int32", name="P"),
        kv.placeholder(8, "int64", name="Q"),
    )
    doubled = kv.compute(8, lambda i: P[i] * 2 + 1)
    indices = [lambda i: P[i], lambda i: P[Q[i]], lambda i: P[i] + Q[i], lambda i: doubled[i]]
    return [kv.Schedule(kv.compute(8, lambda i, index=index: A[index(i), 0])) for index in indices]


@pytest.mark.parametrize("schedule", gathers())
def test_seeded_indices_stay_inside_and_vary(schedule):
    assert schedule.build().check().max_error == 0
    assert len(np.unique(schedule.build().simulate().arrays["output"])) > 1


def test_an_element_that_is_never_written(miscompile):
    miscompile(lambda stmt: replace(stmt, start=Const(1)) if isinstance(stmt, For) else stmt)
    with pytest.raises(kv.WrongResultError):
        kv.Schedule(kv.compute(8, lambda i: i * 0.0)).build().check()


def test_sampling_reaches_the_ragged_last_block(miscompile):
    schedule = elementwise(lambda a, b: a + b, size=10**8 + 7)
    miscompile(lambda stmt: replace(stmt, condition=TRUE) if isinstance(stmt, If) else stmt)
    with pytest.raises(kv.KernelFault, match="out-of-bounds"):
        schedule.build().check()


def test_a_constant_that_lost_digits(miscompile):
    def rounded(node):
        return constant(3.1416, node.dtype) if isinstance(node, Const) and node.dtype.is_float else node

    miscompile(lambda stmt: map_own_expressions(stmt, lambda expr: rewrite(expr, rounded)))
    with pytest.raises(kv.WrongResultError):
        elementwise(lambda a, _: a * np.pi).build().check()


RIGHT = {
    "cancellation": lambda a, b: (a + 1000) - 1000 - a + b,
    "overflow": lambda a, b: kv.exp(a * 100) * b,
    "overflow on the way": lambda a, b: 1 / (1 + kv.exp(a * 200)) + b,
    "underflow": lambda a, b: a * 1e-30 * b * 1e-12,
    "threshold": lambda a, b: kv.where(a * 3 * b > b * a * 3, 1.0, -1.0),
    "floor": lambda a, b: kv.floor(a * 1000 / 3) + b % 0.1 + a // (b * 0.3),
    "to integer": lambda a, b: (a * 1000).astype("int32") % 7 + b,
    "pole": lambda a, b: kv.tan(a * 50) / (a * 3 - b * 3),
    "domain edge": lambda a, b: kv.sqrt(a * 3 / 3 - a) + kv.log(b),
    "wave": lambda a, b: kv.sin(a * 3000) + kv.cos(b * 700),
    "remainder": lambda a, b: (a * 100) % (b * 0.3),
    "to bool": lambda a, b: (a + 100 - 100).astype("bool") + b,
    "NaN": lambda a, b: kv.maximum(kv.asin(a * 1.7), b),
    "NaN compared": lambda a, b: kv.where(kv.asin(a * 1.7) > b, kv.acos(a * 1.7), 2),
    "infinity compared": lambda a, b: kv.where(kv.isinf(kv.exp(a * 100)), b, -np.inf),
}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_no_false_alarm(dtype):
    A, B = kv.placeholder(8192, dtype, name="A"), kv.placeholder(8192, dtype, name="B")
    for name, formula in RIGHT.items():
        schedule = kv.Schedule(kv.compute(8192, lambda i, f=formula: f(A[i], B[i]), name=name)).split("i", 256)
        assert schedule.bind("i_0", "blockIdx.x").bind("i_1", "threadIdx.x").build().check().elements == 8192


@pytest.mark.parametrize(
    ("term", "dtype"),
    [
        (lambda x: x * 0 + 0.1, "float32"),
        (lambda x: kv.exp(x * 20), "float32"),
        (lambda x: x * 3000, "float16"),
        (lambda x: x * 10**7, "uint32"),
    ],
)
def test_no_false_alarm_on_sums(term, dtype):
    assert rows(4000, term, dtype=dtype, lanes=2).build().check().elements == 4


@pytest.mark.parametrize("length", [60, 1000, 2**18])
def test_the_bound_on_a_sum_holds_for_any_order(length):
    random = np.random.default_rng(0)
    ones, noise = np.ones(length), random.random(length)
    families = [c * ones for c in (0.1, 1 / 3, 0.7, *random.random(8))]
    families += [
        noise,
        noise - 0.5,
        0.1 + noise * 1e-6,
        np.exp(30 * noise),
        np.r_[1e4, ones[1:] * 1e-4],
        np.where(noise > 0.5, 0.1, 0.7),
    ]
    a = np.float32(families)
    A, k = kv.placeholder(a.shape, name="A"), kv.reduce_axis(length)
    out = kv.compute(len(a), lambda i: kv.sum(A[i, k], axis=k))
    value, error = Reference({"A": GivenArray.of(a)}).at(buffer_of(out), np.arange(len(a)))
    for lanes in (1, 2, 4):
        for order in (a, a[:, ::-1]):
            total = np.cumsum(order.reshape(len(a), -1, lanes), axis=1)[:, -1].sum(1)
            assert (np.abs(total - value) <= error).all()


def test_a_conversion_that_cpp_leaves_undefined_is_not_compared():
    A, a = kv.placeholder(4, name="A"), np.float32([np.nan, 1e30, -3, -0.5])
    out = kv.compute(4, lambda i: A[i].astype("uint64"))
    assert list(Reference({"A": GivenArray.of(a)}).at(buffer_of(out), np.arange(4)).error) == [np.inf] * 3 + [0]


def products(A, B, order):
    """Sums of products of two (48, 48) tensors, by the way that their factors share the output's axes."""
    k, m = kv.reduce_axis(48), kv.reduce_axis(5, name="m")
    return {
        "matmul": kv.compute((48, 48), lambda i, j: kv.sum(A[i, k] * B[k, j], axis=k)),
        "swapped": kv.compute((48, 40), lambda i, j: kv.sum(B[j, k] * kv.exp(A[k, i]), axis=k)),
        "batched": kv.compute((3, 16, 16), lambda b, i, j: kv.sum(A[16 * b + i, k] * B[k, 16 * b + j], axis=k)),
        "two axes": kv.compute((40, 40), lambda i, j: kv.sum(A[i + m, k] * B[k, j + m], axis=[k, m])),
        "convolution": kv.compute((40, 40), lambda i, j: kv.sum(A[i, j + m] * B[0, m], axis=m)),
        "no reduced axis": kv.compute((48, 48), lambda i, j: kv.sum(A[i, 0] * B[k, j], axis=k)),
        "shared axes": kv.compute((48, 48), lambda i, j: kv.sum(A[i, k] * kv.where(k <= i, B[k, j], 0), axis=k)),
        "gathered": kv.compute((48, 48), lambda i, j: kv.sum(A[order[i], k] * B[order[k], j], axis=k)),
        "then scaled": kv.compute((48, 48), lambda i, j: kv.sum(A[i, k] * B[k, j] * 0.5, axis=k)),
        "one element": kv.compute(1, lambda i: kv.sum(A[k, m] * B[m, k], axis=[k, m])),
    }


@pytest.mark.parametrize("seed", range(3))
def test_blas_agrees_with_the_plain_evaluation(monkeypatch, seed):
    monkeypatch.setattr("kernelviz.check.reference._CHUNK_OF_PRODUCT", [2**20, 1000, 300][seed])
    random = np.random.default_rng(seed)
    arrays = {"A": random.standard_normal((48, 48)), "B": random.standard_normal((48, 48))}
    arrays["order"] = random.permutation(48).astype("int32")
    sources = {name: GivenArray.of(array) for name, array in arrays.items()}
    tensors = (kv.placeholder(array.shape, array.dtype.name, name=name) for name, array in arrays.items())
    for name, tensor in products(*tensors).items():
        size = buffer_of(tensor).size
        for positions in (np.arange(size), random.integers(0, size, 500), random.integers(0, size, 3)):
            quick, plain = (Reference(sources, has_bounds=b).at(buffer_of(tensor), positions) for b in (False, True))
            np.testing.assert_allclose(quick.value, plain.value, rtol=0, atol=1e-11, err_msg=name)
