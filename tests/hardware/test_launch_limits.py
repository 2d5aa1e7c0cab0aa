"""A launch that cannot fit is refused when it is built, with a suggested fix."""

import re

import pytest

import kernelviz as kv


def bound(extents, axes):
    schedule = kv.Schedule(kv.compute(extents, lambda *_: 1.0, name="out"))
    for loop, axis in zip(schedule.loops, axes.split(), strict=True):
        schedule = schedule.bind(loop, axis)
    return schedule


@pytest.mark.parametrize(
    ("axis", "limit"),
    [
        ("blockIdx.x", 2**31 - 1),
        ("blockIdx.y", 65535),
        ("blockIdx.z", 65535),
        ("threadIdx.x", 1024),
        ("threadIdx.y", 1024),
        ("threadIdx.z", 64),
    ],
)
def test_each_axis_at_its_limit_and_past_it(axis, limit):
    kernel = bound(limit, axis).build()
    assert max(kernel.grid + kernel.block) == limit
    with pytest.raises(
        kv.LaunchError, match=re.escape(f"{axis} (loop 'i') has extent {limit + 1}, above its limit of {limit}.")
    ):
        bound(limit + 1, axis).build()


@pytest.mark.parametrize(
    ("extents", "axes", "message", "fitting"),
    [
        (
            (8, 150000),
            "blockIdx.x blockIdx.z",
            "fit with loop 'j' on blockIdx.x and loop 'i' on blockIdx.z.",
            "blockIdx.z blockIdx.x",
        ),
        ((70000,), "blockIdx.y", "fit with loop 'i' on blockIdx.x.", "blockIdx.x"),
        ((2, 128), "threadIdx.x threadIdx.z", "fit with loop 'j' on threadIdx.y", "threadIdx.x threadIdx.y"),
        (
            (32, 64),
            "threadIdx.x threadIdx.y",
            "2048 threads, above the limit of 1024. It would fit with loop 'j' on blockIdx.x",
            "threadIdx.x blockIdx.x",
        ),
    ],
)
def test_the_suggested_rebinding_fits(extents, axes, message, fitting):
    with pytest.raises(kv.LaunchError, match=re.escape(message)):
        bound(extents, axes).build()
    assert bound(extents, fitting).build().check(blocks=[0]).elements > 0


def test_when_no_rebinding_fits_it_says_to_split():
    with pytest.raises(kv.LaunchError, match="split loop 'j' so that at most 65535 of it is on blockIdx.y"):
        bound((70000, 70000), "blockIdx.x blockIdx.y").build()


def test_a_reduce_loop_is_never_sent_to_a_block_axis():
    k = kv.reduce_axis(2048)
    total = kv.compute((), lambda: kv.sum(k, axis=k), name="total")
    with pytest.raises(kv.LaunchError, match="split loop 'total.k' so that at most 1024 of it is on threadIdx.x"):
        kv.Schedule(kv.compute(1, lambda i: total[()])).bind("total.k", "threadIdx.x").build()


@pytest.mark.parametrize(
    ("fits", "refused", "message"),
    [
        (((8, 1, 65535), 32), ((8, 1, 150000), 32), "the extent 150000 on blockIdx.x"),
        ((1, (32, 32)), (1, (32, 33)), "1056 threads"),
        ((1, 1), (0, 1), "at least 1, not 0"),
        ((1, (1, 1, 1)), (1, (1, 1, 1, 1)), "1 to 3 extents"),
        ((2, 1), (2.0, 1), "must be an integer"),
        (
            (1, 1, None, 49152),
            (1, 1, None, 49153),
            "49,153 bytes of shared memory, but the limit that all GPUs share is 49,152",
        ),
        ((1, 1, "Tesla T4", 65536), (1, 1, "t4", 65537), "T4 allows 65,536"),
        ((1, 1, "sm_90", 227 * 1024), (1, 1, "H100", 228 * 1024), "H100 allows 232,448. Use smaller tiles."),
    ],
)
def test_check_launch(fits, refused, message):
    kv.check_launch(*fits)
    with pytest.raises(kv.LaunchError, match=re.escape(message)):
        kv.check_launch(*refused)


def test_devices_do_not_change_the_source():
    schedule = bound(8, "threadIdx.x")
    assert schedule.build("T4").source == schedule.build("sm_90").source == schedule.build().source
    with pytest.raises(kv.KernelvizError, match="Unknown device 'H10'. Did you mean 'H100'"):
        schedule.build("H10")
