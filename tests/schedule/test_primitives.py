"""Schedule methods: what they make, what they refuse, and how they are shown."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from strategies import centred, matmul

import kernelviz as kv

CASE = matmul(10, 6, 50)
PLAIN = CASE.schedule()


def rebuilt(schedule):
    scope = {}
    exec(schedule.to_python(), scope)
    return scope["schedule"]


@pytest.mark.parametrize(
    ("schedule", "loops"),
    [
        (PLAIN, "i j k"),
        (PLAIN.split("i", 4), "i_0 i_1 j k"),
        (PLAIN.split("i", 64), "i_0 i_1 j k"),
        (PLAIN.split("i", [3, None, 2]), "i_0 i_1 i_2 j k"),
        (PLAIN.split("j", [4, 4]), "i j_0 j_1 k"),
        (PLAIN.split("k", 12).split("k_1", 5), "i j k_0 k_1_0 k_1_1"),
        (PLAIN.split("k", 12).split("k_0", 2), "i j k_0_0 k_0_1 k_1"),
        (PLAIN.fuse("i", "j").split("i_j", 7), "i_j_0 i_j_1 k"),
        (PLAIN.split("i", 3).fuse("i_1", "j").split("i_1_j", 4), "i_0 i_1_j_0 i_1_j_1 k"),
        (PLAIN.split("k", 7).reorder("k_1", "k_0").fuse("k_1", "k_0").split("k_1_k_0", 5), "i j k_1_k_0_0 k_1_k_0_1"),
        (PLAIN.reorder("k", "i"), "k j i"),
        (PLAIN.reorder(["j", "i"]).unroll("out.k"), "j i k"),
    ],
)
def test_loops_and_values(schedule, loops):
    a, b = CASE.arrays()
    assert schedule.loops == loops.split()
    assert_array_equal(schedule.build().simulate(a, b, np.full((10, 6), np.nan, "f4")).arrays["out"], a @ b)


def test_a_method_leaves_its_schedule_unchanged():
    before = repr(PLAIN), PLAIN.to_python()
    PLAIN.split("i", 2).bind("j", "threadIdx.x")
    assert (repr(PLAIN), PLAIN.to_python()) == before


def test_bindings_set_the_launch_shape():
    kernel = PLAIN.split("i", 4).bind("i_0", "blockIdx.z").bind("i_1", "threadIdx.y").bind("j", "threadidx.X").build()
    assert (kernel.grid, kernel.block) == ((1, 1, 3), (6, 4, 1))
    assert re.findall(r"// \[thread_extent\] (.*)", kernel.source) == [
        "blockIdx.z = 3",
        "threadIdx.x = 6",
        "threadIdx.y = 4",
    ]
    assert "__launch_bounds__(24)" in kernel.source


@pytest.mark.parametrize(
    ("count", "pragma"), [(None, "#pragma unroll"), (1, "#pragma unroll 1"), (5, "#pragma unroll 5")]
)
def test_unroll_marks_its_loop(count, pragma):
    assert re.search(rf"{pragma}\n +for \(int k ", PLAIN.unroll("k", count).build().source)


def test_other_stages_loops_carry_the_stage_name():
    assert centred(3, 4, 1).schedule().split("low.k", 2).loops == ["low.i", "low.k_0", "low.k_1", "i", "j"]


def test_a_reduce_axis_can_stand_for_its_loop():
    k = kv.reduce_axis(4)
    assert kv.Schedule(kv.compute((), lambda: kv.sum(k, axis=k))).split(k, 2).loops == ["k_0", "k_1"]


REFUSALS = {
    "Unknown loop 'ii'. Did you mean 'i'? The loops are: i, j, k.": lambda: PLAIN.split("ii", 2),
    "Loop 'i' was split into i_0, i_1": lambda: PLAIN.split("i", 2).bind("i", "blockIdx.x"),
    "Loop 'j' was fused into i_j": lambda: PLAIN.fuse("i", "j").unroll("j"),
    "given by its name, not as 0": lambda: PLAIN.split(0, 2),
    "Did you mean 'threadIdx.": lambda: PLAIN.bind("i", "thread.x"),
    "at least 1, not 0": lambda: PLAIN.split("i", 0),
    "at least 1, not -4": lambda: PLAIN.split("i", [None, -4]),
    "an integer, not 2.0": lambda: PLAIN.split("i", 2.0),
    "an integer, not True": lambda: PLAIN.split("i", True),
    "at most one None": lambda: PLAIN.split("i", [None, None]),
    "two or more factors": lambda: PLAIN.split("i", [4]),
    "cover 9 of the 10 iterations": lambda: PLAIN.split("i", [3, 3]),
    "2**63 iterations": lambda: PLAIN.split("i", 2**62),
    "64 loops": lambda: PLAIN.split("i", [None] + [1] * 64),
    "already bound to blockIdx.x. Move the split": lambda: PLAIN.bind("i", "blockIdx.x").split("i", 2),
    "already marked for unrolling": lambda: PLAIN.unroll("i").fuse("i", "j"),
    "Cannot bind loop 'i': it is already bound": lambda: PLAIN.bind("i", "blockIdx.x").bind("i", "blockIdx.y"),
    "two or more loops; it got 1": lambda: PLAIN.fuse("i"),
    "directly nested, outermost first": lambda: PLAIN.fuse("j", "i"),
    "fuses only with other reduce loops": lambda: PLAIN.fuse("j", "k"),
    "given loop 'i' twice": lambda: PLAIN.reorder("i", "j", "i"),
    "it got none": PLAIN.reorder,
    "loops of low and out": lambda: centred(3, 4, 1).schedule().reorder("low.i", "j"),
    "only the diagonal": lambda: PLAIN.bind("i", "threadIdx.x").bind("j", "threadIdx.x"),
    "rfactor('k_0')": lambda: PLAIN.split("k", 8).bind("k_0", "blockIdx.x"),
    "not a serial loop": lambda: PLAIN.bind("i", "threadIdx.x").unroll("i"),
    "An unroll count must be at least 1": lambda: PLAIN.unroll("k", 0),
    "5000 times, above the limit of 4096": lambda: matmul(1, 1, 5000).schedule().unroll("k"),
    "would make a loop 'i_0'": lambda: kv.Schedule(kv.compute((2, 2), lambda i, i_0: i)).split("i", 2),
    "1,048,576 partial results": lambda: (
        matmul(1024, 1024, 64)
        .schedule()
        .split("k", 8)
        .bind("k_1", "threadIdx.x")
        .reorder("k_0", "i")
        .reorder("k_0", "j", "i")
        .build()
    ),
    "from kv.compute, not the tensor 'A'": lambda: kv.Schedule(CASE.inputs[0]),
    "at least one tensor": lambda: kv.Schedule([]),
    "'out' twice": lambda: kv.Schedule([CASE.output] * 2),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusal(message):
    with pytest.raises(kv.ScheduleError, match=re.escape(message)):
        REFUSALS[message]()


SHOWN = PLAIN.split("i", 4).bind("i_0", "blockIdx.x").unroll("k", 2)


def test_text_forms():
    formula = "out[i, j] = kv.sum(A[i, k] * B[k, j], axis=k)  # 0 <= k < 50"
    assert repr(CASE.inputs[0]) == "A: float32[10, 50]"
    assert repr(CASE.output) == f"out: float32[10, 6]\n{formula}"
    assert repr(SHOWN).splitlines() == [
        "for i_0 in range(3):       # blockIdx.x",
        "  for i_1 in range(4):",
        "    for j in range(6):",
        "      for k in range(50):  # reduce, unrolled by 2",
        f"        {formula}",
    ]


def test_to_python_text():
    assert SHOWN.to_python().splitlines() == [
        "import kernelviz as kv",
        "",
        'A = kv.placeholder((10, 50), "float32", name="A")',
        'B = kv.placeholder((50, 6), "float32", name="B")',
        'k = kv.reduce_axis(50, name="k")',
        'out = kv.compute((10, 6), lambda i, j: kv.sum(A[i, k] * B[k, j], axis=k), name="out")',
        "",
        "schedule = (",
        "    kv.Schedule(out)",
        '    .split("i", 4)',
        '    .bind("i_0", "blockIdx.x")',
        '    .unroll("k", 2)',
        ")",
    ]


def test_html_is_escaped():
    A = kv.placeholder(2, name="<img src=x>")
    out = kv.compute(2, lambda i: A[i], name="<script>")
    for shown in (A, out, kv.Schedule(out)):
        html = shown._repr_html_()
        assert "&lt;" in html and "<img" not in html and "<script" not in html


A, UNUSED, K = kv.placeholder(4, name="A"), kv.placeholder(1), kv.reduce_axis(4, name="lambda")


def squared(value):
    return value * value


@pytest.mark.parametrize(
    "formula",
    [
        lambda kv_, float: A[kv_] + np.inf,
        lambda kv, A_: A[kv] ** 0.5,
        lambda schedule, j: kv.const(3, "float32") < A[j],
        lambda i, j: kv.sum(i.astype("int32") < K.astype("int32"), axis=K),
        lambda i, j: squared(kv.max(kv.where(i < K, A[K], np.nan), axis=K)),
        lambda i, j: kv.const(7, "int32") // kv.const(2, "int32") - (-A[i]) - (A[j] - 1),
        lambda *indices: kv.sum(A[K].astype("float16"), axis=K) + indices[1],
    ],
)
def test_to_python_gives_the_same_cuda(formula):
    out = kv.compute((4, 4), formula)
    schedule = kv.Schedule([out, kv.compute(4, lambda i: out[i, i])], inputs=[UNUSED, A])
    assert rebuilt(schedule).build().source == schedule.build().source
    assert rebuilt(schedule).to_python() == schedule.to_python()
