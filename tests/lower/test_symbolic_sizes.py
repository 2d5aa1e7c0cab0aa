import pickle

import numpy as np
import pytest
from kernels_under_test import assert_gives, on_threads, whole_numbers

import kernelviz as kv


def doubled(axis="blockIdx.x"):
    n = kv.size("n")
    A = kv.placeholder((n,), name="A")
    return (
        kv.Schedule(kv.compute((n,), lambda i: A[i] * 2, name="B"))
        .split("i", 128)
        .bind("i_0", axis)
        .bind("i_1", "threadIdx.x")
    )


def test_one_kernel_serves_every_size():
    kernel = doubled().build()
    assert "// [thread_extent] blockIdx.x = (n + 127) / 128" in kernel.source
    assert kernel.grid == ("(n + 127) / 128", 1, 1) == kv.read_extents(kernel.source)[0].grid
    for n in (1, 127, 128, 1000):
        assert_gives(kernel, 2 * whole_numbers(n), whole_numbers(n))
        assert kernel.with_args(n=np.int32(n)).grid == (-(-n // 128), 1, 1)


def test_a_call_replaces_the_size_from_with_args():
    kernel = doubled().build().with_args(n=1000)
    assert kernel.simulate().arrays["B"].shape == (1000,)
    assert kernel.simulate(whole_numbers(5)).arrays["B"].shape == (5,)


def test_check_tries_a_ragged_size_unless_one_is_set():
    kernel = doubled().build()
    assert (kernel.check().elements, kernel.with_args(n=7).check().elements) == (1001, 7)


@pytest.mark.parametrize("step", ["coalesced", "shared", "warp tile"])
def test_matmul_with_three_sizes(step):
    kernel = kv.examples.matmul(step, *map(kv.size, ["m", "n", "depth"])).build()
    for m, n, depth in [(1, 1, 1), (130, 37, 21)]:
        a, b = whole_numbers(m, depth), whole_numbers(depth, n, seed=1)
        assert_gives(kernel, a @ b, a, b)


def test_sizes_in_shapes_formulas_fused_loops_and_intermediates():
    m, n = kv.size("m"), kv.size("n")
    A, k = kv.placeholder((m, 2 * n + 1), name="A"), kv.reduce_axis((1, n + 1))
    total = kv.compute((m,), lambda i: kv.sum(A[i, 2 * k], axis=k), name="total")
    P = kv.pad(A, [0, 1], name="P")
    B = kv.compute((m, n), lambda i, j: P[i, j] + total[i] * n + A[(i - 1) % m, 0], name="B")
    schedule = (
        kv.Schedule(B)
        .inline(P)
        .fuse("i", "j")
        .split("i_j", 32)
        .bind("i_j_0", "blockIdx.x")
        .bind("i_j_1", "threadIdx.x")
    )
    a = whole_numbers(5, 15)
    expected = np.pad(a, [(0, 0), (1, 0)])[:, :7] + (a[:, 2::2].sum(1) * 7 + np.roll(a[:, 0], 1))[:, None]
    assert_gives(schedule.build(), expected, a)
    namespace = {}
    exec(schedule.to_python(), namespace)
    assert namespace["schedule"].build().source == schedule.build().source
    assert pickle.loads(pickle.dumps(schedule)).build().source == schedule.build().source


def test_rfactor_with_a_symbolic_length():
    kernel = kv.examples.reduction("vectorised", kv.size("n")).build()
    for n in (3, 20_001):
        assert_gives(kernel, whole_numbers(n).sum(), whole_numbers(n))


def test_the_last_block_of_a_size_past_32_bits():
    assert doubled().build().with_args(n=2**33 + 5).check(blocks=[-1]).elements == 5


@pytest.mark.nvrtc
def test_a_saved_kernel_keeps_its_sizes(tmp_path):
    kernel = kv.examples.reduction("many blocks", kv.size("n")).build()
    kernel.save(tmp_path / "sum.cu")
    loaded = kv.load(tmp_path / "sum.cu")
    assert loaded.launches == kernel.launches and loaded.max_size("n") == kernel.max_size("n")
    assert loaded.simulate(whole_numbers(9000)).arrays["S"] == whole_numbers(9000).sum()
    assert loaded.simulate(n=77).arrays["S"] == kernel.simulate(n=77).arrays["S"]


def test_limits_are_checked_at_each_call():
    kernel = doubled("blockIdx.z").build()
    assert kernel.simulate(n=8_388_480, blocks=[-1]).findings == []
    with pytest.raises(
        kv.LaunchError, match=r"With n = 8388481, blockIdx.z \(loop 'i_0'\) has extent 65536.*blockIdx.x"
    ):
        kernel.simulate(n=8_388_481)


def test_max_size_names_the_axis_and_a_better_order():
    limit = doubled("blockIdx.z").build().max_size("n")
    assert (limit.value, limit.axis, limit.best_order, limit.best_value) == (
        8_388_480,
        "blockIdx.z",
        "zyx",
        128 * (2**31 - 1),
    )
    assert "8,388,480" in repr(limit) and "z to x" in repr(limit)
    assert doubled().build().max_size("n").best_order == "xyz"


def test_max_size_of_any_function():
    limit = kv.max_size(lambda n: ((-(-n // 4096), 1, -(-n // 128)), 256))
    assert (limit.value, limit.axis, limit.best_order, limit.best_value) == (
        8_388_480,
        "blockIdx.z",
        "zyx",
        4096 * 65_535,
    )
    assert kv.max_size(lambda n: (1, (n, 2))).axis == "threads per block"
    assert kv.max_size(lambda n: (4, 32)).axis is None


def test_the_worst_of_several_launches_decides():
    limit = kv.max_size(lambda n: [((1, -(-n // 512)), 32), ((1, -(-n // 2)), 32), (n, 32)])
    assert (limit.value, limit.launch) == (2 * 65_535, 1)


def test_a_block_size_that_is_not_a_constant_is_refused():
    A = kv.placeholder((kv.size("n"),), name="A")
    schedule = kv.Schedule(kv.compute(A.shape, lambda i: A[i], name="B"))
    for step in (lambda: schedule.bind("i", "threadIdx.x"), lambda: schedule.split("i", 4).bind("i_0", "threadIdx.y")):
        with pytest.raises(kv.ScheduleError, match="a block's size must be a constant"):
            step()


def test_a_copy_of_no_fixed_size_is_refused():
    with pytest.raises(kv.ScheduleError, match="no fixed size"):
        kv.examples.matmul("coalesced", 8, 8, kv.size("depth")).cache_read("A", "shared", at="j_0").build()


def test_reads_are_checked_for_large_sizes_at_once_and_for_small_ones_at_the_call():
    n = kv.size("n")
    A = kv.placeholder((n,), name="A")
    with pytest.raises(kv.AlgorithmError, match=r"reads A\[i \+ 1\] outside"):
        kv.compute((n,), lambda i: A[i + 1], name="B")
    kernel = on_threads(kv.compute((n,), lambda i: A[i] - A[3], name="B"), 32).build()
    with pytest.raises(kv.AlgorithmError, match=r"With n = 3, B reads A\[3\] outside"):
        kernel.simulate(whole_numbers(3))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda k: k.simulate(), "needs a value for n"),
        (lambda k: k.simulate(whole_numbers(5), whole_numbers(6)), r"B must have shape \(5,\) with n = 5"),
        (lambda k: k.simulate(whole_numbers(5), n=6), r"A must have shape \(6,\) with n = 6"),
        (lambda k: k.simulate(whole_numbers(5, 2)), "A must have shape"),
        (lambda k: k.simulate(whole_numbers(0)), "A is empty"),
        (lambda k: k.simulate(n=0), "would be empty"),
        (lambda k: k.max_size("m"), "no size 'm'"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(kv.ArgumentError, match=message):
        call(doubled().build())


@pytest.mark.parametrize(
    ("describe", "message"),
    [
        (lambda: kv.size("n); evil("), "plain name"),
        (lambda: kv.placeholder((kv.size("n") / 2,)), "must be an integer, or kv.size values"),
        (lambda: kv.Schedule(kv.compute((kv.size("int"),), lambda i: i, name="B")).build(), "CUDA reserves"),
        (lambda: kv.Schedule(kv.compute((kv.size("B"),), lambda i: i, name="B")), "both called 'B'"),
    ],
)
def test_bad_sizes(describe, message):
    with pytest.raises(kv.AlgorithmError, match=message):
        describe()
