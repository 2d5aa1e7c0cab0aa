"""The verifier rejects each kind of broken IR, and names the pass that broke it."""

from dataclasses import replace

import pytest

import kernelviz as kv
from kernelviz.ir.dtypes import FLOAT32, INDEX, INT32
from kernelviz.ir.expr import TRUE, Buffer, Const, Interval, Load, Op, Reduce, Select, Var, op
from kernelviz.ir.stmt import Allocate, For, Function, If, Jump, Let, Store, VectorLoad, VectorStore, While
from kernelviz.ir.verify import InvalidIRError, verify
from kernelviz.lower import passes

X, Y = Buffer("X", FLOAT32, (4, 4)), Buffer("Y", FLOAT32, (4,))
TILE, PAIR = Buffer("tile", FLOAT32, (4,), "shared"), Buffer("pair", FLOAT32, (2,), "local")
i = Var("i", INDEX, Interval(0, 3))
ZERO, HALF = Const(0), Const(0.5, FLOAT32)


def function(*body):
    return Function("kernel", (X, Y), {}, body)


def loop(*body):
    return For(i, ZERO, Const(4), body)


def store(value, index=ZERO):
    return Store(Y, (index,), value)


def test_a_well_formed_function_passes():
    copy = loop(Store(TILE, (i,), Load(X, (i, i))), If(op("<", i, 2), (Jump("break"),)))
    verify(function(Allocate(TILE), copy, store(Load(TILE, (ZERO,))), Jump("return")), is_flat=False)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ([store(HALF, i)], "variable i is used where it is not declared"),
        ([store(HALF, i), Let(i, ZERO)], "variable i is used where it is not declared"),
        ([Let(i, op("+", i, 1))], "variable i is used where it is not declared"),
        ([loop(), store(HALF, i)], "variable i is used where it is not declared"),
        ([If(TRUE, (Let(i, ZERO),), (store(HALF, i),))], "variable i is used where it is not declared"),
        ([store(HALF, Var("j"))], "index j has no bounds"),
        ([store(Load(TILE, (ZERO,)))], "tile is used where it is neither a parameter nor allocated"),
        ([loop(Allocate(TILE)), Store(TILE, (ZERO,), HALF)], "tile is used where it is neither"),
        ([Allocate(TILE), loop(Allocate(TILE))], "tile is allocated again"),
        ([Allocate(replace(TILE, scope="global"))], "a global buffer must be a parameter"),
        ([Store(X, (ZERO, ZERO), HALF)], "X is stored to, but it is a read-only parameter"),
        ([store(Load(X, (ZERO,)))], "X has 1 indices, but should have 2"),
        ([store(HALF, HALF)], "index of Y is not an integer"),
        ([store(ZERO)], "stored to Y has type index, but should have float32"),
        ([VectorStore(Y, ZERO, (HALF, ZERO))], "stored to Y has type index"),
        ([VectorLoad(replace(PAIR, dtype=INT32), Y, ZERO, TRUE)], "vector pair has type int32"),
        ([VectorLoad(PAIR, Y, ZERO, ZERO)], "condition of a vector load of Y has type index"),
        ([Let(i, HALF)], "value of i has type float32"),
        ([Allocate(replace(PAIR, shape=()), ZERO)], "initial value of pair has type index"),
        ([store(op("+", HALF, 1))], r"operand of '\+' has type index"),
        ([store(Op("<", (HALF, HALF), FLOAT32))], "result of '<' has type float32, but should have bool"),
        ([store(Select(TRUE, HALF, ZERO))], "second branch of a select has type index"),
        ([store(Select(ZERO, HALF, HALF))], "condition of a select has type index"),
        ([If(ZERO, ())], "condition of an if has type index"),
        ([While(HALF, ())], "condition of a while loop has type float32"),
        ([For(i, ZERO, HALF, ())], "loop over i does not count in integers"),
        ([store(Reduce("sum", HALF, ()))], "reduction has not been turned into loops"),
        ([If(TRUE, (Jump("continue"),))], "continue is outside every loop"),
        ([Jump("return", HALF)], "return has type float32, but should have None"),
    ],
)
def test_broken_ir_is_rejected(body, message):
    with pytest.raises(InvalidIRError, match=message):
        verify(function(*body), is_flat=False)


def test_a_flat_access_has_one_index():
    with pytest.raises(InvalidIRError, match="X has 2 indices, but should have 1"):
        verify(function(store(Load(X, (ZERO, ZERO)))), is_flat=True)


def build_schedule():
    A, picks = kv.placeholder((8, 8), "float16", name="A"), kv.placeholder(8, "int32", name="picks")
    B = kv.compute((8, 8), lambda i, j: kv.exp(A[i, picks[j]]), name="B")
    kv.Schedule(B).vectorize("j").build()


def build_one_tile():
    A, k = kv.placeholder((16, 16), "float16", name="A"), kv.reduce_axis(16, name="k")
    C = kv.compute(A.shape, lambda i, j: kv.sum(A[i, k].astype("float32") * A[k, j].astype("float32"), axis=k))
    kv.Schedule(C).tensorize("i").build()


def build_script():
    @kv.script
    def fill(Y: kv.array((4, 4))):
        for thread in kv.thread_binding(4, "threadIdx.x"):
            Y[thread, thread] = 1.0


@pytest.mark.parametrize(
    ("name", "build", "leftover"),
    [
        ("flatten_script_indices", build_script, "a script's unflattened indices"),
        ("simplify_statements", build_one_tile, "a variable that can have only one value"),
        ("vectorize", build_schedule, "a loop marked for vectorizing"),
        ("settle_index_checks", build_schedule, "an unsettled index check"),
        ("choose_c_integers", build_schedule, "an index with no C type"),
        ("widen_narrow_floats", build_schedule, "an operation that CUDA lacks"),
    ],
)
def test_a_pass_that_leaves_its_work_undone_is_named(monkeypatch, name, build, leftover):
    monkeypatch.setattr(passes, "run_passes", passes.run_passes_verified)
    build()
    monkeypatch.setattr(getattr(passes, name), "__code__", (lambda function: function).__code__)
    with pytest.raises(InvalidIRError, match=f"is invalid after {name}. The function still contains {leftover}"):
        build()


def test_the_tests_verify_every_build():
    assert passes.run_passes is passes.run_passes_verified
