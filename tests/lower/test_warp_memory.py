import numpy as np
import pytest
from kernels_under_test import assert_gives, on_threads, whole_numbers

import kernelviz as kv


def rotation(inputs, outputs, group):
    B = kv.placeholder(inputs, name="B")
    return kv.compute(outputs, lambda w: B[w // group * group + (w % group + 1) % group], name="A")


def rotated(b, group):
    return np.roll(b.reshape(-1, group), -1, axis=1).ravel()


def in_groups_of_four(n, y, z, at="w_2"):
    schedule = kv.Schedule(rotation(n, n, 4)).split("w", [None, z, y, 4]).bind("w_0", "blockIdx.x")
    return (
        schedule.bind("w_1", "threadIdx.z")
        .bind("w_2", "threadIdx.y")
        .bind("w_3", "threadIdx.x")
        .cache_read("B", "warp", at=at)
    )


@pytest.mark.parametrize("shuffle", ["width", "warp"])
@pytest.mark.parametrize(
    ("n", "y", "z", "at"), [(128, 4, 4, "w_2"), (100, 3, 5, "w_2"), (40, 2, 1, "w_0"), (256, 8, 4, "w_0")]
)
def test_both_lowerings_rotate(shuffle, n, y, z, at):
    kernel, b = in_groups_of_four(n, y, z, at).build(shuffle=shuffle), np.arange(n, dtype=np.float32)
    assert "__shared__" not in kernel.source and "__activemask" not in kernel.source
    assert_gives(kernel, rotated(b, 4), b)


def test_the_narrow_form_names_its_group():
    kernel = in_groups_of_four(64, 4, 4).build()
    assert "(threadIdx.x + 1) % 4, 4);" in kernel.source
    shuffles = kernel.simulate().shuffles
    assert (shuffles.width == 4).all()
    assert (shuffles["mask"] == 0xF * 2 ** (shuffles.lane // 4 * 4)).all()


def test_the_whole_warp_form_computes_the_absolute_lane():
    kernel = in_groups_of_four(32, 4, 2).build(shuffle="warp")
    assert "0xffffffff, B_warp, threadIdx.z * 16 + threadIdx.y * 4 + (threadIdx.x + 1) % 4);" in kernel.source
    assert kernel.simulate().shuffles.source_lane.tolist() == rotated(np.arange(32), 4).tolist()


def test_the_whole_warp_form_of_a_reduction_has_no_width_either():
    A, k = kv.placeholder((4, 8), name="A"), kv.reduce_axis(8)
    schedule = kv.Schedule(kv.compute(4, lambda i: kv.sum(A[i, k], axis=k), name="S"))
    kernel = schedule.bind("i", "threadIdx.y").bind("k", "threadIdx.x").build(shuffle="warp")
    assert (kernel.simulate().shuffles.width == 32).all()
    assert_gives(kernel, whole_numbers(4, 8).sum(1), whole_numbers(4, 8))


def test_lanes_past_the_output_still_take_part():
    kernel = on_threads(rotation(128, 100, 32), 32, "w").cache_read("B", "warp", at="w_0").build()
    assert kernel.source.index("__shfl_sync") < kernel.source.index("if (w < 100)")
    assert len(kernel.simulate(blocks=[3]).shuffles) == 32
    assert_gives(kernel, rotated(np.arange(128), 32)[:100], np.arange(128, dtype=np.float32))


def test_a_lane_can_hold_several_elements():
    X, W, k = kv.placeholder((64, 96), name="X"), kv.placeholder(96, name="W"), kv.reduce_axis(96)
    Y = kv.compute(64, lambda i: kv.sum(X[i, k] * W[k], axis=k), name="Y")
    kernel, x, w = on_threads(Y, 32).cache_read("W", "warp", at="i_0").build(), whole_numbers(64, 96), whole_numbers(96)
    assert "float W_warp[3];" in kernel.source
    assert_gives(kernel, x @ w, x, w)


def test_lanes_can_read_different_registers_at_once():
    A = kv.placeholder(66, name="A")
    B = kv.compute(64, lambda i: A[i] + A[i + 2], name="B")
    a = whole_numbers(66)
    assert_gives(on_threads(B, 32).cache_read("A", "warp", at="i_0").build(), a[:-2] + a[2:], a)


def test_a_read_that_leaves_its_warp_is_refused():
    with pytest.raises(kv.ScheduleError, match=r"leaves its warp: thread 31 \(warp 0\).*thread 32 \(warp 1\)"):
        on_threads(rotation(64, 64, 64), 64, "w").cache_read("B", "warp", at="w_0").build()


def test_a_copy_needs_thread_loops_inside_its_loop():
    with pytest.raises(kv.ScheduleError, match="there are none"):
        in_groups_of_four(32, 4, 2, at="w_3").build()


def test_an_unknown_form_is_refused():
    with pytest.raises(kv.ScheduleError, match='"width" or "warp"'):
        in_groups_of_four(32, 4, 2).build(shuffle="narrow")


def test_a_fetch_that_is_bound_by_hand_gives_the_same_kernel():
    automatic, b = in_groups_of_four(100, 3, 2), np.arange(100, dtype=np.float32)
    kernel = automatic.bind("B_warp.fetch", "threadIdx.x").build()
    assert kernel.source == automatic.build().source
    assert_gives(kernel, rotated(b, 4), b)


@pytest.mark.parametrize("shuffle", ["width", "warp"])
def test_a_fetch_split_by_hand_over_two_axes(shuffle):
    schedule, b = in_groups_of_four(100, 3, 2, at="w_1"), np.arange(100, dtype=np.float32)
    schedule = schedule.split("B_warp.fetch", [None, 3, 4]).bind("B_warp.fetch_1", "threadIdx.y")
    assert_gives(schedule.bind("B_warp.fetch_2", "threadIdx.x").build(shuffle=shuffle), rotated(b, 4), b)


@pytest.mark.parametrize("axes", [("x", "y"), ("z", "x"), (None, "x")])
def test_a_fetch_that_gives_elements_to_other_lanes_is_refused(axes):
    schedule = in_groups_of_four(64, 4, 4, at="w_1").split("B_warp.fetch", 4)
    for part, axis in enumerate(axes):
        schedule = schedule.bind(f"B_warp.fetch_{part}", f"threadIdx.{axis}") if axis else schedule
    with pytest.raises(kv.ScheduleError, match=r"lane e % 16.*\[None, 4, 4\].*threadIdx.y, threadIdx.x"):
        schedule.build()
