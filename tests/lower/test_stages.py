import numpy as np
import pytest
from kernels_under_test import assert_gives, on_threads, whole_numbers

import kernelviz as kv


def squares_then(formula, n=100, halo=0):
    A = kv.placeholder(n + halo, name="A")
    P = kv.compute(A.shape, lambda i: A[i] * A[i], name="P")
    return on_threads(kv.compute(n, lambda i: formula(P, i), name="B"), 32)


def centred(rows, columns):
    A, k = kv.placeholder((rows, columns), name="A"), kv.reduce_axis(columns)
    top = kv.compute(rows, lambda i: kv.max(A[i, k], axis=k), name="top")
    return kv.Schedule(kv.compute(A.shape, lambda i, j: A[i, j] - top[i], name="B"))


def test_each_root_stage_is_a_launch_and_inline_removes_one():
    schedule, a = squares_then(lambda P, i: P[i] + 1), whole_numbers(100)
    assert [launch.name for launch in schedule.build().launches] == ["P_kernel", "B_kernel"]
    kernel = schedule.inline("P").build()
    assert "B[i] = A[i] * A[i] + 1.0f;" in kernel.source and len(kernel.launches) == 1
    assert_gives(kernel, a * a + 1, a)


def test_compute_at_uses_registers_when_each_thread_needs_its_own():
    kernel, a = squares_then(lambda P, i: P[i] + 1).compute_at("P", "i_0").build(), whole_numbers(100)
    assert "__shared__" not in kernel.source and len(kernel.launches) == 1
    assert_gives(kernel, a * a + 1, a)


def test_compute_at_uses_shared_memory_when_threads_overlap():
    kernel, a = squares_then(lambda P, i: P[i] + P[i + 2], halo=2).compute_at("P", "i_0").build(), whole_numbers(102)
    assert "__shared__ __align__(16) float P[34];" in kernel.source
    assert_gives(kernel, a[:-2] ** 2 + a[2:] ** 2, a)


@pytest.mark.parametrize(("threads", "rows"), [(32, 1), (8, 4), (11, 1), (11, 3), (100, 2), (128, 1), (1, 5)])
def test_a_cross_thread_reduction_reaches_every_reader(threads, rows):
    schedule = centred(7, 150).split("i", rows).split("j", threads).bind("i_0", "blockIdx.x").bind("i_1", "threadIdx.y")
    schedule = schedule.bind("j_1", "threadIdx.x").compute_at("top", "i_1").split("top.k", threads)
    kernel, a = (
        schedule.bind("top.k_1", "threadIdx.x").build(),
        whole_numbers(7, 150) - np.arange(150, dtype=np.float32) % 7 - 20,
    )
    assert len(kernel.launches) == 1
    assert_gives(kernel, a - a.max(1, keepdims=True), a)


def test_an_attached_stage_can_bring_its_own_threads():
    schedule = centred(3, 100).bind("i", "blockIdx.x").compute_at("top", "i").split("top.k", 64)
    kernel, a = schedule.bind("top.k_1", "threadIdx.x").build(), whole_numbers(3, 100)
    assert kernel.block == (64, 1, 1)
    assert_gives(kernel, a - a.max(1, keepdims=True), a)


@pytest.mark.parametrize("n", [4096, 4000, 50])
def test_rfactor_spreads_a_sum_over_blocks(n):
    A, k = kv.placeholder(n, name="A"), kv.reduce_axis(n)
    schedule = kv.Schedule(kv.compute((), lambda: kv.sum(A[k], axis=k) * 2, name="S")).split("k", 256)
    with pytest.raises(kv.ScheduleError, match="rfactor"):
        schedule.bind("k_0", "blockIdx.x")
    schedule = schedule.rfactor("k_0")
    assert schedule.loops == ["S_rf.k_0", "S_rf.k_1", "k_0"]
    kernel, a = schedule.bind("S_rf.k_0", "blockIdx.x").bind("S_rf.k_1", "threadIdx.x").build(), whole_numbers(n)
    assert [launch.grid[0] for launch in kernel.launches] == [-(-n // 256), 1]
    assert_gives(kernel, 2 * a.sum(), a)
    assert kernel.check().blocks == -(-n // 256) + 1


def test_rfactor_keeps_narrow_partial_sums_in_float32():
    A, k = kv.placeholder(8192, "float16", name="A"), kv.reduce_axis(8192)
    schedule = kv.Schedule(kv.compute((), lambda: kv.sum(A[k], axis=k), name="S")).split("k", 2).rfactor("k_1")
    a = np.tile(np.float16([1, -1]), 4096) * np.float16(20)  # each partial sum is past float16's range
    assert_gives(schedule.bind("S_rf.k_1", "threadIdx.x").build(), 0, a)


def test_partial_results_can_stay_in_one_launch():
    A, k = kv.placeholder((5, 70), name="A"), kv.reduce_axis(70)
    schedule = kv.Schedule(kv.compute(5, lambda i: kv.min(A[i, k], axis=k), name="M")).split("k", 32).rfactor("k_1")
    kernel = schedule.bind("i", "blockIdx.x").bind("k_1", "threadIdx.x").compute_at("M_rf", "k_1").build()
    a = whole_numbers(5, 70) + 20
    assert len(kernel.launches) == 1
    assert_gives(kernel, a.min(1), a)


def test_a_stage_that_is_read_outside_its_loop_is_refused():
    A = kv.placeholder(8, name="A")
    P = kv.compute(8, lambda i: A[i] + 1, name="P")
    Q, R = (kv.compute(8, lambda i: P[i] * 2, name=name) for name in "QR")
    with pytest.raises(kv.ScheduleError, match="P is computed under loop 'i', but Q reads it outside"):
        kv.Schedule([Q, R]).compute_at("P", "i").build()


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda s: s.inline("top"), "a reduction needs loops of its own"),
        (lambda s: s.inline("B"), "it is an output"),
        (lambda s: s.inline("A"), "A is an input"),
        (lambda s: s.compute_at("top", "top.k"), "does not come after it"),
        (lambda s: s.compute_at("top", "i").compute_at("top", "j"), "already computed at loop 'i'"),
        (lambda s: s.bind("top.i", "blockIdx.x").compute_at("top", "i"), "inside one block"),
        (lambda s: s.compute_at("top", "i").bind("top.i", "threadIdx.x").build(), "the only one on threadIdx.x"),
        (lambda s: s.rfactor("j"), "takes a reduce loop"),
        (lambda s: s.compute_at("top", "i").rfactor("top.k"), "Move the rfactor before"),
    ],
)
def test_refusals(step, message):
    with pytest.raises(kv.ScheduleError, match=message):
        step(centred(4, 6))


def matmul_then_relu(m, n, depth):
    A, B, k = kv.placeholder((m, depth), name="A"), kv.placeholder((depth, n), name="B"), kv.reduce_axis(depth)
    C = kv.compute((m, n), lambda i, j: kv.sum(A[i, k] * B[k, j], axis=k), name="C")
    schedule = kv.Schedule(kv.compute((m, n), lambda i, j: kv.maximum(C[i, j], 0), name="D"))
    schedule = schedule.split("i", [None, 4, 2]).split("j", [None, 4, 2]).reorder("j_0", "i_1", "j_1", "i_2")
    return (
        schedule.bind("i_0", "blockIdx.y")
        .bind("j_0", "blockIdx.x")
        .bind("i_1", "threadIdx.y")
        .bind("j_1", "threadIdx.x")
    )


@pytest.mark.parametrize("at", ["j_0", "j_1"])
def test_a_matmul_with_shared_tiles_inside_its_epilogue(at):
    schedule = matmul_then_relu(11, 13, 10).compute_at("C", at).split("C.k", 4).reorder("C.k_0", "C.k_1", "C.i", "C.j")
    kernel = schedule.cache_read("A", "shared", at="C.k_0").cache_read("B", "shared", at="C.k_0").build()
    a, b = whole_numbers(11, 10), whole_numbers(10, 13, seed=1)
    assert len(kernel.launches) == 1
    assert_gives(kernel, np.maximum(a @ b, 0), a, b)


def test_a_copy_for_a_stage_in_another_launch_names_that_stage():
    with pytest.raises(kv.ScheduleError, match="C reads A: choose one of its loops, or compute_at"):
        matmul_then_relu(8, 8, 8).cache_read("A", "shared", at="j_0")


def test_partial_results_join_a_stage_that_was_bound_before_its_rfactor():
    A, k, a = kv.placeholder((10, 100), name="A"), kv.reduce_axis(100), whole_numbers(10, 100)
    schedule = kv.Schedule(kv.compute(10, lambda i: kv.sum(A[i, k], axis=k), name="S")).split("i", 4)
    schedule = schedule.bind("i_0", "blockIdx.x").bind("i_1", "threadIdx.y").split("k", 32).rfactor("k_1")
    kernel = schedule.bind("k_1", "threadIdx.x").compute_at("S_rf", "k_1").build()
    assert kernel.block == (32, 4, 1) and "__shared__" not in kernel.source
    assert_gives(kernel, a.sum(1), a)
